"""What a backtest asks of the past that it replays: an export, or the gateway's own history."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Protocol, TypeAlias

from connectors.contract import Sample, Tag
from gateway.backtest.result import BadCells, ExportReading, HistoryCoverage
from gateway.backtest.scoring import Labels
from gateway.backtest.tag_maker import TagMaker
from gateway.writes.record import Write

Moment: TypeAlias = tuple[float, list[Sample]]
"""Epoch seconds, and the samples that arrive together then."""

MOST_TOGETHER = 10_000


class OutOfOrder(Exception):
    """A line goes back in time, so the replay must start again. The next pass will be sorted."""

    def __init__(self, line: int) -> None:
        self.line = line


@dataclass(frozen=True)
class ReadProgress:
    """Where a source reports while it is read."""

    reached: Callable[[float], None] = lambda share: None
    new_tags: list[Tag] = field(default_factory=list)
    """Each tag is added before its first sample is given."""


@dataclass(frozen=True)
class SourceReport:
    """What a source says of itself once it has been read."""

    tags: set[str]
    zone: tzinfo | None
    """In which times are shown. None is the machine's."""
    unused: list[str]
    notes: list[str]
    reading: ExportReading | None = None
    history: HistoryCoverage | None = None
    bad_cells: list[BadCells] = field(default_factory=list)
    skipped_rows: int = 0
    is_sorted: bool = False


class SourcePass(Protocol):
    """One reading of a source, from its first sample to its last."""

    @property
    def labels(self) -> Labels | None: ...

    @property
    def marks_gaps(self) -> bool:
        """Whether every time without data begins with bad samples, so that a silence is a steady plant."""

    def moments(self) -> Generator[Moment, None, None]:
        """In order of time. Raises Unreadable or OutOfOrder."""

    def writes(self) -> list[Write]:
        """Those that a gateway really made in the replayed time, and whose effects the samples show."""

    def report(self) -> SourceReport: ...


class ReplaySource(Protocol):
    """Gives a backtest its samples, as often as asked."""

    @property
    def name(self) -> str: ...

    def open(self, maker: TagMaker, progress: ReadProgress) -> SourcePass:
        """Raises Unreadable."""
