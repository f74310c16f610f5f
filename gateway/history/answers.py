"""Defines what history answers with. Times are epoch seconds, and a span includes both of its ends."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from connectors.contract import Json, Quality

AnswerSource: TypeAlias = Literal["samples", "rollups"]
"""`rollups` if any part of an answer came from quarter-hour roll-ups, and not from the samples."""

ROLLUP_SECONDS = 900


class Point(NamedTuple):
    """One value of a tag, which holds until the next point. A bad one is None, and begins a gap."""

    time: float
    value: Json
    quality: Quality


class Figures(msgspec.Struct, frozen=True):
    """A tag's statistics over one span. True counts as 1, and a figure is None if there was no number."""

    since: float
    until: float
    """The span that the figures are of. Where only roll-ups are left it is widened to whole ones."""
    source: AnswerSource = "samples"
    covered: float = 0.0
    """The share of the span, from 0 to 1, in which the tag had a value that was not bad."""
    count: int = 0
    """The samples that were not bad."""
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    deviation: float | None = None
    slope: float | None = None
    """Per second. Like the mean and the deviation, it is weighted by time and leaves out the gaps."""
    first: float | None = None
    last: float | None = None
    min_time: float | None = None
    max_time: float | None = None
    """When each was first reached."""

    def is_accounted_for(self, states: Iterable[tuple[Json, float]]) -> bool:
        """Whether the seconds in some states make up all of the good time. Roll-ups hold no states."""
        return sum(seconds for _, seconds in states) > self.covered * (self.until - self.since) - 1


class Trend(msgspec.Struct, frozen=True):
    """A tag's points over a span. The first is what held at its start, and the last holds to its end."""

    points: list[Point]
    is_thinned: bool
    figures: Figures
    """Of all the samples in the span, whatever was thinned out."""


class StoredTag(msgspec.Struct, frozen=True):
    """A tag that history holds, as it was last configured."""

    name: str
    entry: str
    unit: str | None = None
    labels: dict[str, str] = {}
    carries_events: bool = False
    """Its samples are occurrences, which hold for no time."""
    scale: tuple[float, float] | None = None
    """The factor and the offset that were applied before its values were stored."""
    bit: int | None = None
    converted_since: float = 0.0
    """When `scale` or `bit` last changed, if ever."""


class Extent(NamedTuple):
    """The times that history holds anything of."""

    since: float
    exact_since: float
    """Before this only roll-ups are sure to be left."""
    until: float

    @property
    def has_rollups(self) -> bool:
        """Whether it begins with a time of which only they are left."""
        return self.since < self.exact_since

    def exact_part(self, since: float, until: float) -> tuple[float, float]:
        """The part of a span that has samples. If there is none, it ends no later than it begins."""
        # The very first sample was an event, which one at the span's start would not be.
        first = self.exact_since if self.has_rollups else self.since - 0.001
        return max(since, first), min(until, self.until)


class Replayed(NamedTuple):
    """A sample as it was recorded, or the start of a gap as a bad one."""

    time: float
    tag: str
    value: Json
    quality: Quality
    initial: bool = False
    """Also set on a value that was held when the span began."""
    replayed: bool = False
    retained: bool = False
    historical: bool = False
    is_gap: bool = False
    """No device sent it: the link was lost, its maxAge passed, or recording stopped."""
