"""The long fault campaign: PYTHONPATH=tests python -m faults --faults 10000 --seed 1"""

import argparse
import asyncio
import gc
import multiprocessing
import queue
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import uvloop

from faults import campaign
from faults.daemon import launching
from faults.kinds import KINDS
from faults.layout import JOBS, SIDES
from faults.oracle import RULES
from support.plc import running_plc

RECOVERY_TARGET = 5.0
PROGRESS_EVERY, REPORT_EVERY = 100, 2000


def report(findings, planned, seconds):
    """Prints it, and returns whether the gateway passed."""
    struck, counts = findings.struck, findings.counts
    print(f"\n{len(struck):,} of {planned:,} faults struck in {seconds:.0f} s.")
    print(", ".join(f"{count:,} {name}" for name, count in counts.items()))
    print("\n| Fault | Struck | Mean length | Data back after: median | longest |\n|---|---|---|---|---|")
    for kind in KINDS:
        if trials := [trial for trial in struck if trial.kind == kind]:
            times = [trial.recovery for trial in trials if trial.recovery is not None]
            timing = f"{statistics.median(times):.1f} s | {max(times):.1f} s" if times else "|"
            print(
                f"| {kind} | {len(trials)} | {statistics.mean(t.seconds for t in trials):.1f} s | {timing} |"
            )
    print("\n| Finding | Times |\n|---|---|")
    broken = Counter(rule for rule, _ in findings.broken)
    for rule in RULES:
        print(f"| {rule} | {broken[rule]} |")
    print(f"| no data for over {RECOVERY_TARGET:g} s after a return | {len(slow(findings))} |")
    print("\nIn the journal:", ", ".join(f"{n} {state}" for state, n in findings.outcomes.most_common()))
    return len(struck) == planned and not complaints(findings)


def slow(findings):
    return [trial for trial in findings.struck if (trial.recovery or 0) > RECOVERY_TARGET]


def complaints(findings):
    return [
        *map(": ".join, findings.broken),
        *(f"slow: {trial.recovery:.1f} s after {trial}" for trial in slow(findings)),
        *(f"never placed: {trial}" for trial in findings.missed),
    ]


def shared(trials, taken):
    """Yields the trials that no other process has taken."""
    while True:
        with taken.get_lock():
            place, taken.value = taken.value, taken.value + 1
        if place >= len(trials):
            return
        yield trials[place]


def be_site(*arguments):
    with suppress(KeyboardInterrupt), launching() as launch:
        uvloop.run(campaign.work(launch, *arguments))


def results(folder, trials, sites):
    """Yields Findings as they come. Each site is a process, so that none holds up another's machines."""
    forking = multiprocessing.get_context("fork")
    taken, reports = forking.Value("i"), forking.Queue()
    workers = [
        forking.Process(
            target=be_site,
            args=(folder / str(n), shared(trials, taken), ("5", "3.1.1")[n % 2], reports.put),
        )
        for n in range(sites)
    ]
    for worker in workers:
        worker.start()
    while any(worker.is_alive() for worker in workers) or not reports.empty():
        with suppress(queue.Empty, KeyboardInterrupt):  # the sites get the interrupt too, and end
            yield reports.get(timeout=0.5)


async def build_address_space():
    """It takes seconds, so it is done once, before the sites are forked."""
    async with running_plc():
        gc.freeze()


def main(options):
    sys.stdout.reconfigure(line_buffering=True)
    began, findings, kinds = time.monotonic(), campaign.Findings(), options.only or campaign.possible_kinds()
    if "full disk" not in campaign.possible_kinds():
        print("This user may not mount a tmpfs, so NO FULL DISK IS TRIED. Run it as root for that kind.")
    jobs = [job for job in JOBS if job.side in (options.side or SIDES)]
    trials = campaign.plan(options.faults, options.seed, options.longest_outage, kinds, jobs)
    asyncio.run(build_address_space())
    with tempfile.TemporaryDirectory() as folder:
        for more in results(Path(folder), campaign.rehearsals(jobs) + trials, options.sites):
            findings.add(more)
            done, seconds = len(findings.struck), time.monotonic() - began
            for line in complaints(more):
                print(line)
            if more.struck and done % PROGRESS_EVERY == 0:
                print(f"{seconds:5.0f} s: {done:,} struck, {len(complaints(findings))} findings")
            if more.struck and done % REPORT_EVERY == 0 and done < len(trials):
                report(findings, len(trials), seconds)
    return report(findings, len(trials), time.monotonic() - began)


parser = argparse.ArgumentParser(prog="python -m faults", description=__doc__)
parser.add_argument("--faults", type=int, default=10_000)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--sites", type=int, default=14, help="gateways side by side")
parser.add_argument("--longest-outage", type=float, default=4.0, help="seconds that a server may stay away")
parser.add_argument("--only", action="append", choices=KINDS, metavar="KIND", help="may be repeated")
parser.add_argument("--side", action="append", choices=SIDES, help="whose jobs are struck; may be repeated")
sys.exit(0 if main(parser.parse_args()) else 1)
