"""Gathers each tag's running statistics, in a size that does not grow with the number of samples."""

from dataclasses import dataclass, field, replace

from connectors.contract import Json, Quality
from connectors.values import LARGEST_SUMMED, as_text
from gateway.nodes.buffer.holds import HeldValue

MOST_VALUES = 50
MOST_STATES = 20
LONGEST_STATE = 64
LARGEST_CODE = 999

TAG_BYTES = 300
"""About what one tag takes in the output, less its name."""
_VALUE_BYTES = 100
_LEAST_SUMMED = -LARGEST_SUMMED


@dataclass(slots=True)
class DistinctValue:
    """A value that is not a number, with how often it came, and when first and last."""

    value: Json
    count: int
    first: float
    last: float


@dataclass(slots=True)
class TimeWeighted:
    """A tag's values, each weighted by the seconds for which it was held."""

    seconds: float = 0.0
    """Of numbers, which the mean and the squares are of."""
    mean: float = 0.0
    squares: float = 0.0
    other_seconds: float = 0.0
    states: dict[str, float] | None = field(default_factory=dict)
    """Seconds by value. None once the values have shown that they are no states."""

    def add(self, value: Json, seconds: float) -> None:
        if seconds <= 0.0 or value is None:
            return
        if (type(value) is float or type(value) is int) and _LEAST_SUMMED < value < LARGEST_SUMMED:
            self.seconds = total = self.seconds + seconds
            step = (value - self.mean) * seconds
            self.mean = mean = self.mean + step / total
            self.squares += step * (value - mean)
        else:
            self.other_seconds += seconds
        if self.states is not None:
            self._add_state(_state_name(value), seconds)

    def _add_state(self, name: str | None, seconds: float) -> None:
        states = self.states
        if states is None or name is None or (name not in states and len(states) == MOST_STATES):
            self.states = None
        else:
            states[name] = states.get(name, 0.0) + seconds

    def absorb(self, other: "TimeWeighted") -> None:
        if other.seconds:
            share, step = other.seconds / (self.seconds + other.seconds), other.mean - self.mean
            self.squares += other.squares + step * step * self.seconds * share
            self.mean += step * share
            self.seconds += other.seconds
        self.other_seconds += other.other_seconds
        if other.states is None:
            self.states = None
        else:
            for name, seconds in other.states.items():
                self._add_state(name, seconds)


def _state_name(value: Json) -> str | None:
    if type(value) is str:
        return value if len(value) <= LONGEST_STATE else None
    if type(value) is bool:
        return "true" if value else "false"
    return str(value) if type(value) is int and abs(value) <= LARGEST_CODE else None


@dataclass(slots=True)
class TagSummary:
    """The counts, extremes and moments of one tag's samples in one pane.

    Moments are updated by Welford's method, which stays exact for a small ripple on a large value.
    """

    unit: str | None = None
    quality: Quality = "good"
    first: Json = None
    last: Json = None
    bad: int = 0
    uncertain: int = 0
    numbers: int = 0
    low: float | int = LARGEST_SUMMED
    high: float | int = _LEAST_SUMMED
    mean: float = 0.0
    squares: float = 0.0
    mean_time: float = 0.0
    time_squares: float = 0.0
    products: float = 0.0
    values: dict[str, DistinctValue] = field(default_factory=dict)
    unlisted: int = 0
    before: HeldValue | None = None
    """What was held until the pane's first sample. Each window that has the pane takes its own part of it."""
    weighted: TimeWeighted | None = None
    """From the first sample that was taken in the pane to the last. None if none has taken hold."""

    @property
    def usable(self) -> int:
        count = self.numbers + self.unlisted
        for seen in self.values.values():
            count += seen.count
        return count

    def add(self, value: Json, quality: Quality, steady: float, wall: float) -> int:
        """Returns the bytes by which the summary grew."""
        self.quality = quality
        if quality != "good":
            if quality == "bad":
                self.bad += 1
                return 0
            self.uncertain += 1
        if not (type(value) is float or type(value) is int) or not _LEAST_SUMMED < value < LARGEST_SUMMED:
            return self._add_other(value, wall)
        self.numbers = count = self.numbers + 1
        self.last = value
        if value < self.low:
            self.low = value
            if count == 1 and not self.values:
                self.first = value
        if value > self.high:
            self.high = value
        step, wait = value - self.mean, steady - self.mean_time
        self.mean = mean = self.mean + step / count
        self.mean_time = mean_time = self.mean_time + wait / count
        deviation = value - mean
        self.squares += step * deviation
        self.products += wait * deviation
        self.time_squares += wait * (steady - mean_time)
        return 0

    def start_again(self, quality: Quality) -> None:
        """A late sample has replaced the value that was held at the start."""
        self.quality, self.before, self.weighted = quality, None, None

    def _add_other(self, value: Json, wall: float) -> int:
        text = as_text(value)
        if not self.numbers and not self.values:
            self.first = value
        self.last = value
        if seen := self.values.get(text):
            seen.count, seen.last = seen.count + 1, wall
        elif len(self.values) < MOST_VALUES:
            self.values[text] = DistinctValue(value, 1, wall, wall)
            return _VALUE_BYTES + len(text)
        else:
            self.unlisted += 1
        return 0

    def absorb(self, later: "TagSummary") -> None:
        """Take in the samples of a later pane."""
        if not self.numbers and not self.values:
            self.first = later.first
        if later.numbers or later.values:
            self.last = later.last
        self.unit, self.quality = later.unit, later.quality
        self.bad += later.bad
        self.uncertain += later.uncertain
        self.unlisted += later.unlisted
        if later.numbers:
            self._absorb_numbers(later)
        for text, new in later.values.items():
            if seen := self.values.get(text):
                seen.count, seen.last = seen.count + new.count, new.last
            elif len(self.values) < MOST_VALUES:
                self.values[text] = replace(new)
            else:
                self.unlisted += new.count

    def _absorb_numbers(self, later: "TagSummary") -> None:
        share = later.numbers / (self.numbers + later.numbers)
        weight = self.numbers * share
        step, wait = later.mean - self.mean, later.mean_time - self.mean_time
        self.numbers += later.numbers
        self.low, self.high = min(self.low, later.low), max(self.high, later.high)
        self.mean += step * share
        self.mean_time += wait * share
        self.squares += later.squares + step * step * weight
        self.products += later.products + step * wait * weight
        self.time_squares += later.time_squares + wait * wait * weight

    def shift(self, seconds: float) -> None:
        self.mean_time += seconds
        if self.before:
            self.before.since += seconds
            self.before.until += seconds
