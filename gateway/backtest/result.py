"""What a backtest found. Its JSON form is these structs."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import count, repeat
from typing import Literal

import msgspec

from connectors.contract import Json
from gateway.backtest.scoring import LabelledFault
from gateway.backtest.trends import Trends


def in_zone(time: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(time, UTC).astimezone(zone)


class _JsonStruct(msgspec.Struct, rename="camel"):
    """A part of the result, as its JSON has it."""


class Cost(_JsonStruct):
    """What the model calls of a node, or of all nodes, came to."""

    calls: int
    tokens: int
    usd: float | None
    """None for a model of no known price."""
    usd_per_day: float | None
    estimated: bool


class NodeResult(_JsonStruct):
    """How many messages one trigger or node took in, passed on and dropped."""

    name: str
    type: str
    received: int | None = msgspec.field(name="in")
    """None where it follows an answer that is not known."""
    passed: int | None = msgspec.field(name="out")
    dropped: dict[str, int]
    last_error: str | None
    model: Cost | None


class ScoreResult(_JsonStruct):
    """How a pipeline's firings compare with the faults that `--label` marks."""

    faults: int
    caught: int
    missed: int
    false: int
    delay_seconds: list[float]

    @property
    def mean_delay(self) -> float | None:
        return sum(self.delay_seconds) / self.caught if self.caught else None


class PipelineResult(_JsonStruct):
    """How often a pipeline fired, and what became of its messages and runs."""

    name: str
    firings: int
    firings_per_day: float | None
    runs: dict[str, int]
    nodes: list[NodeResult]
    """The trigger first."""
    score: ScoreResult | None


class Proposal(_JsonStruct):
    """A write that was proposed during the backtest. None is sent."""

    time: datetime
    pipeline: str | None
    function: str
    value: Json
    state: str
    reason: str
    detail: str | None


class BadCells(_JsonStruct):
    """How many of one tag's cells gave no value, and the first of them."""

    tag: str
    count: int
    first_line: int
    first_text: str


class ExportReading(_JsonStruct):
    """How an export was read. Columns are named as the options name them."""

    shape: Literal["wide", "long"]
    header_line: int | None
    separator: str
    time: list[str]
    tag: str | None
    value: list[str]
    quality: list[str]
    good_quality: list[str]
    timezone: str | None
    """That of the times which name none: `local` for the machine's. None if all name one."""
    date_order: str | None
    decimal: str | None


class HistoryCoverage(_JsonStruct):
    """What was asked of history, and which of the config's tags it could not give as they were."""

    asked_from: datetime
    asked_to: datetime
    lacking: list[str]
    rollups_only: list[str]
    rescaled: list[str]


class Summary(_JsonStruct):
    """All that a backtest prints: what was read, what each pipeline did, and the cost."""

    file: str
    reading: ExportReading | None
    """None in a replay of history, as `history` is for an export."""
    history: HistoryCoverage | None
    start: datetime
    end: datetime
    gap_seconds: float
    """The time in long gaps, which the figures a day leave out."""
    samples: int
    tags: int
    unused_columns: list[str]
    bad_cells: int
    bad_cells_by_tag: list[BadCells]
    skipped_rows: int
    sorted: bool
    pipelines: list[PipelineResult]
    model: Cost
    writes: dict[str, int]
    """By state."""
    proposals: list[Proposal]
    notes: list[str]


@dataclass(frozen=True)
class Result:
    """The summary, with the bulky series that only the page of trends and `--json` need."""

    summary: Summary
    firing_times: Mapping[str, Sequence[float]]
    """By pipeline. Empty unless they were asked for."""
    firing_summaries: Mapping[str, Mapping[int, str]]
    """By pipeline and by place in its `firing_times`."""
    faults: Sequence[LabelledFault]
    trends: Trends | None
    zone: tzinfo | None
    """None is the machine's."""

    def firings(self) -> Iterator[dict[str, Json]]:
        streams = [zip(times, repeat(pipeline), count()) for pipeline, times in self.firing_times.items()]
        for time, pipeline, number in heapq.merge(*streams):
            firing: dict[str, Json] = {"pipeline": pipeline, "time": in_zone(time, self.zone)}
            if summary := self.firing_summaries.get(pipeline, {}).get(number):
                firing["summary"] = summary
            yield firing
