"""Score the `anomaly` trigger on recorded plant data and on synthetic noise.

    python benchmarks/anomaly.py SKAB_FOLDER [NAB_FILE] [--robustness]

docs/anomaly.md has the results, and says where the data comes from.
"""

import argparse
import csv
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean, median
from types import SimpleNamespace
from typing import NamedTuple, cast

from connectors.contract import Sample, Tag
from gateway.backtest import scoring
from gateway.core.clock import Instant
from gateway.core.message import Message
from gateway.core.steps import FileLine
from gateway.core.timers import Timers
from gateway.triggers import anomaly, chart

LABELS = ("anomaly", "changepoint")
GRACE_ROWS = 60
NAB_FAILURES = [
    ("2013-12-10 06:25", "2013-12-12 05:35"),
    ("2013-12-15 17:50", "2013-12-17 17:00"),
    ("2014-01-27 14:20", "2014-01-29 13:30"),
    ("2014-02-07 14:55", "2014-02-09 14:05"),
]
"""Numenta's labels for machine_temperature_system_failure."""
NEIGHBOURS = {
    "FAST_SPAN": (7, 15),
    "RECENT_SPAN": (70, 150),
    "JUMP_SIGMAS": (6, 12),
    "STEP_SIGMAS": (3, 4),
    "CREEP_SIGMAS": (5, 7),
    "NOISE_SIGMAS": (4.5, 5.5),
    "MOST_WIDENING": (3, 20),
    "QUIET": (30, 100),
    "WORSENING": (2, 5),
    "SIDE_EFFECT": (1.5, 3),
}
STARTS = [(400, 0), (300, 0), (350, 0), (450, 0), (500, 0), (400, 50), (400, 100), (300, 100), (300, 200)]
"""Samples to learn from, and the row to start at."""


@dataclass(frozen=True)
class Run:
    name: str
    tags: list[str]
    times: list[float]
    rows: list[list[float]]
    fault: range


class Total(NamedTuple):
    scores: list[scoring.Score]
    firings: int

    def __str__(self) -> str:
        caught, false = sum(s.caught for s in self.scores), sum(s.false for s in self.scores)
        return f"{caught} caught, {false} false, {self.firings} firings"


def epoch(text: str) -> float:
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def read(path: Path, delimiter: str) -> Run:
    with path.open(newline="") as file:
        header, *lines = csv.reader(file, delimiter=delimiter)
    columns = [index for index, name in enumerate(header) if index and name not in LABELS]
    label = header.index("anomaly") if "anomaly" in header else None
    faulty = [row for row, line in enumerate(lines) if label and float(line[label])]
    return Run(
        path.stem,
        [header[index] for index in columns],
        [epoch(line[0]) for line in lines],
        [[float(line[index]) for index in columns] for line in lines],
        range(faulty[0], faulty[-1] + 1) if faulty else range(0),
    )


def firings(run: Run, learn: int = 400, rows: range | None = None, sensitivity: float = 1.0) -> list[int]:
    """The rows at which the trigger fires."""
    messages: list[Message] = []
    timers = Timers()
    place = SimpleNamespace(
        emit=lambda sent, now: messages.append(sent), changed=lambda key: None, at=timers.at
    )
    config = {"type": "anomaly", "tags": run.tags, "learn": learn, "sensitivity": sensitivity}
    trigger = anomaly.AnomalySettings.model_validate(config).build(cast(FileLine, place))
    tags = [Tag(name, name) for name in run.tags]
    receivers = [trigger.receiver(tag) for tag in tags]
    fired: list[int] = []
    for row in rows or range(len(run.rows)):
        now = Instant(run.times[row], run.times[row])
        timers.run_due(now)
        for tag, receive, value in zip(tags, receivers, run.rows[row], strict=True):
            receive(Sample(tag, value, "good", now.wall, now.wall), now)
        fired += [row] * (len(messages) - len(fired))
    return fired


def score(runs: Sequence[Run], learn: int = 400, start: int = 0, sensitivity: float = 1.0) -> Total:
    scores, total = [], 0
    for run in runs:
        fired = firings(run, learn, range(start, len(run.rows)), sensitivity)
        first, last = run.fault[0], run.fault[-1]
        scores.append(scoring.score(fired, [scoring.Fault(first, last, last + GRACE_ROWS)]))
        total += len(fired)
    return Total(scores, total)


@contextmanager
def constant(name: str, value: float) -> Iterator[None]:
    """Run with one constant changed. Others are derived from it, so the modules are executed afresh."""

    def execute(edit: Callable[[str], str]) -> None:
        for module in (chart, anomaly):
            lines = Path(module.__file__ or "").read_text(encoding="utf-8").splitlines()
            exec("\n".join(map(edit, lines)), vars(module))

    execute(lambda line: f"{name} = {value}" if line.startswith(f"{name} = ") else line)
    try:
        yield
    finally:
        execute(str)


def report_faults(runs: Sequence[Run]) -> None:
    for run in runs:
        rows = [f"{row - run.fault.start:+}" for row in firings(run)]
        print(f"  {run.name:12} fault of {len(run.fault)} rows; fired at {', '.join(rows) or 'none'}")
    result = score(runs)
    delays = [delay for each in result.scores for delay in each.delays]
    print(f"{len(runs)} runs: {result}; median delay {median(delays or [0])} rows")


def report_healthy(run: Run) -> None:
    stretches = [range(start, start + 1100) for start in range(0, len(run.rows) - 1100, 500)]
    in_stretches = fmean(len(firings(run, rows=rows)) for rows in stretches)
    print(f"{run.name}: {len(firings(run))} firings in {len(run.rows)} rows;", end=" ")
    print(f"{in_stretches:.1f} in a stretch of 1,100 rows, on average over {len(stretches)}")


def report_nab(run: Run, sensitivity: float) -> None:
    faults = [scoring.Fault(epoch(start), epoch(end), epoch(end)) for start, end in NAB_FAILURES]
    times = sorted(run.times[row] for row in firings(run, sensitivity=sensitivity))
    result = Total([scoring.score(times, faults)], len(times))
    print(f"{run.name}, {len(faults)} faults, sensitivity {sensitivity}: {result}")


def report_robustness(runs: Sequence[Run], healthy: Sequence[Run]) -> None:
    for learn, start in STARTS:
        print(f"learn {learn} from row {start}: {score(runs, learn, start)}")
    for sensitivity in (0.5, 0.8, 0.9, 1.1, 1.25, 1.5):
        in_healthy = sum(len(firings(run, sensitivity=sensitivity)) for run in healthy)
        print(f"sensitivity {sensitivity}: {score(runs, sensitivity=sensitivity)}; {in_healthy} when healthy")
    for name, values in NEIGHBOURS.items():
        for value in values:
            with constant(name, value):
                print(f"{name} = {value}: {score(runs)}")
    generator = random.Random(1)
    rows = [[generator.gauss(0, 1) for _ in range(8)] for _ in range(125_000)]
    noise = Run("noise", list("abcdefgh"), [float(row) for row in range(len(rows))], rows, range(0))
    print(f"white noise: {len(firings(noise))} firings in a million samples")


def main() -> None:
    parser = argparse.ArgumentParser(description="Score the anomaly trigger.")
    parser.add_argument("skab", type=Path, help="a folder of runs in SKAB's format")
    parser.add_argument("nab", type=Path, nargs="?", help="NAB's machine temperature file")
    parser.add_argument("--robustness", action="store_true", help="also vary the start and each constant")
    options = parser.parse_args()
    runs = [read(path, ";") for path in sorted(options.skab.rglob("*.csv"))]
    if not runs:
        sys.exit(f"There are no CSV files in {options.skab}.")
    faulty, healthy = [run for run in runs if run.fault], [run for run in runs if not run.fault]
    report_faults(faulty)
    for run in healthy:
        report_healthy(run)
    for sensitivity in (1.0, 2.0, 4.0) if options.nab else ():
        report_nab(read(options.nab, ","), sensitivity)
    if options.robustness:
        report_robustness(faulty, healthy)


if __name__ == "__main__":
    main()
