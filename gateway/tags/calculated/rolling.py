"""Keeps the mean, an extreme or the rate of a value over the last so many seconds, in bounded memory."""

import math
from abc import abstractmethod
from collections import deque
from copy import copy
from itertools import islice

import msgspec

from connectors.contract import Json
from gateway.core.clock import Instant
from gateway.core.counters import LEAST_WRAP, unwrapped
from gateway.core.device_clock import OVERDUE
from gateway.tags.calculated.over_time import LONG_AGO, Figure, Newness, Snapshot, rounded

SLICES = 100
"""Changes closer than the span over this share a slice. Any two slices are longer, so 200 are the most."""
LEAST_FOR_A_RATE = 0.1
"""The share of the span that must be known. Over less, noise would pass for a steep slope."""
PACE_MEMORY = 0.9
"""The share of a rate's pace that outlasts a quicker change, so that uneven arrivals are no stop."""
MOST_WEAR = 20
"""A running sum keeps the rounding errors of all that has left it, so once that is this many times what
remains, it is added up afresh."""
SAVE_EVERY = 3600.0
"""For a span that is longer. A shorter one is saved only at a stop, to spare the flash."""


class _Slice(msgspec.Struct, array_like=True, gc=False):
    """A stretch of time, and what the value did in the part of it that is known."""

    start: float
    end: float
    known: float
    area: float
    low: float
    high: float
    rise: float = 0.0
    is_flat: bool = True
    """One value held throughout, and any rise came at the end. Such a slice can be cut exactly."""


_NO_SLICE = _Slice(-math.inf, -math.inf, 0.0, 0.0, math.inf, -math.inf, is_flat=False)


class _Steps(msgspec.Struct, gc=False):
    """The pace at which a rate's value changes."""

    pace: float = 0.0
    """The seconds from one change to the next. Zero if changes are too rare to be steps of a ramp."""
    changed_at: float = LONG_AGO.steady
    """Or when the last gap ended, while `is_first`."""
    is_first: bool = True
    first: tuple[float, float] | None = None
    """The slice's start and the seconds of the first change after a gap, until a pace can judge it."""
    rise: float = 0.0
    rise_before: float = 0.0
    """The last two changes, by which a counter's wrap is known."""


class _RollingSnapshot(Snapshot, tag="rolling"):
    """Of any `Rolling` figure, with the expression that it was kept for."""

    source: str
    began: float | None
    slices: list[_Slice]
    has_rises: bool = True
    steps: _Steps | None = None


class Rolling(Figure):
    """Keeps the last `span` seconds as slices of time, and a running sum of all but the newest."""

    __slots__ = (
        "_began",
        "_first",
        "_gone",
        "_known",
        "_last",
        "_save_at",
        "_slices",
        "_source",
        "_sum",
        "_wear",
        "_width",
    )
    stored_as = _RollingSnapshot

    def __init__(self, span: float, source: str) -> None:
        """`source` is the expression, since what was saved of another is of no use."""
        super().__init__(span)
        self._source = source
        self._width = span / SLICES
        self._slices: deque[_Slice] = deque()
        self._first = self._last = _NO_SLICE
        self._gone = 0.0
        """The share of the first slice that has left the span."""
        self._began: float | None = None
        """When it first had a value."""
        self._save_at = -math.inf
        self._known = self._sum = self._wear = 0.0
        self._add_up()

    def advance(self, to: Instant) -> None:
        start, end, value, last = self.at.steady, to.steady, self.held, self._last
        self.at = to
        if value is not None:
            is_flat = last.is_flat and last.low == value and last.end == start and not last.rise
            if is_flat or end - last.start <= self._width:
                last.end, last.is_flat = end, is_flat
                last.known += end - start
                last.area += value * (end - start)
                if value < last.low:
                    last.low = value
                elif value > last.high:
                    last.high = value
            else:
                self._open(_Slice(start, end, end - start, value * (end - start), value, value))
        if self._first.start < end - self.span:
            self._cut(end - self.span)

    def hold(self, value: float | None, newness: Newness, jump: float = 0.0) -> None:
        self.held = value
        if self.at.steady >= self._save_at and value is not None:
            self._began = self.at.steady if self._began is None else self._began
            self._save_at = self.at.steady + SAVE_EVERY if self.span > SAVE_EVERY else math.inf
            self.should_save = True

    def publish(self) -> tuple[Json, Newness]:
        """While it is mostly gap, it may cross a limit only because it knows so little."""
        assert self.held is not None and self._began is not None
        twice = 2 * (self._known + self._last.known - self._first.known * self._gone)
        is_thin = twice < self.span and twice < self.at.steady - self._began
        return self.result(self.held), "found" if is_thin else "event"

    def snapshot(self) -> _RollingSnapshot:
        slices = _apart(self._slices)
        return _RollingSnapshot(self._source, self._began, slices, False, at=self.at, held=self.held)

    def go_back(self, to: Snapshot) -> None:
        assert isinstance(to, _RollingSnapshot)
        super().go_back(to)
        self._slices = deque(_apart(to.slices))
        self._last = self._slices[-1] if to.slices else _NO_SLICE
        self._add_up()
        self._cut(self.at.steady - self.span)

    def restore(self, stored: Snapshot, now: Instant) -> None:
        assert isinstance(stored, _RollingSnapshot)
        if stored.source == self._source:
            self._began = stored.began
            self.go_back(stored)

    def _open(self, new: _Slice) -> None:
        if self._slices:
            self._known += self._last.known
            self._include(self._last)
        else:
            self._first = new
        self._slices.append(new)
        self._last = new

    def _cut(self, start: float) -> None:
        """Leave out all that is before the span's new start."""
        slices, is_exact = self._slices, True
        while slices and slices[0].end <= start:
            self._known -= (gone := slices.popleft()).known
            is_exact = is_exact and self._exclude(gone)
        if slices:
            first = self._first = slices[0]
            self._gone = (start - first.start) / (first.end - first.start) if first.start < start else 0.0
        else:
            self._first, self._last, self._gone = _NO_SLICE, _NO_SLICE, 0.0
        if not is_exact or (len(slices) < 2 and self._known):
            self._add_up()

    def _add_up(self) -> None:
        self._known = self._sum = self._wear = 0.0
        for full in islice(self._slices, max(len(self._slices) - 1, 0)):
            self._known += full.known
            self._include(full)

    def _subtract(self, amount: float) -> bool:
        self._sum -= amount
        self._wear += abs(amount)
        return self._wear <= MOST_WEAR * abs(self._sum)

    @abstractmethod
    def _include(self, full: _Slice) -> None:
        """Add a slice to the running sum."""

    @abstractmethod
    def _exclude(self, gone: _Slice) -> bool:
        """Take a slice out of the running sum. False if that must now be added up afresh."""


def _apart(slices: deque[_Slice] | list[_Slice]) -> list[_Slice]:
    """A copy that does not share the last slice, which alone goes on changing."""
    copied = list(slices)
    copied[-1:] = map(copy, copied[-1:])
    return copied


class Mean(Rolling):
    """The mean over the span, weighted by time."""

    __slots__ = ()

    def result(self, value: float) -> float:
        first, last = self._first, self._last
        if first is last and last.is_flat:
            return rounded(last.low) if last.known else value
        gone = self._gone
        known = self._known + last.known - first.known * gone
        return rounded((self._sum + last.area - first.area * gone) / known) if known > 0 else value

    def _include(self, full: _Slice) -> None:
        self._sum += full.area

    def _exclude(self, gone: _Slice) -> bool:
        return self._subtract(gone.area)


class Extreme(Rolling):
    """The highest value in the span, or the lowest."""

    __slots__ = ("_high", "_is_highest", "_low")

    def __init__(self, span: float, source: str, is_highest: bool) -> None:
        self._is_highest = is_highest
        super().__init__(span, source)

    def result(self, value: float) -> float:
        if self._is_highest:
            return max(value, self._high, self._last.high)
        return min(value, self._low, self._last.low)

    def _add_up(self) -> None:
        self._low, self._high = math.inf, -math.inf
        super()._add_up()

    def _include(self, full: _Slice) -> None:
        if full.low < self._low:
            self._low = full.low
        if full.high > self._high:
            self._high = full.high

    def _exclude(self, gone: _Slice) -> bool:
        return gone.high < self._high if self._is_highest else gone.low > self._low


class Rate(Rolling):
    """The change over the span. While changes keep their pace, it is measured from one change to another.

    A span with fixed ends would hold now one step more of a steady ramp, and now one less.
    """

    __slots__ = ("_is_stepwise", "_per", "_steps")
    why_no_result = "too little of its span is known yet to give a rate"

    def __init__(self, span: float, source: str, per: float, is_stepwise: bool = True) -> None:
        """A value `is_stepwise` if a device gives it. A total, say, has truly risen until each sample."""
        super().__init__(span, source)
        self._per, self._is_stepwise = per, is_stepwise
        self._steps = _Steps()

    def hold(self, value: float | None, newness: Newness, jump: float = 0.0) -> None:
        """A change across a gap is left out, as is its time."""
        if value is not None and self.held is None:
            self._note_end_of_gap()
        rise = 0.0 if value is None or self.held is None else value - self.held - jump
        if not -LEAST_WRAP < rise < LEAST_WRAP and value is not None:
            rise = 0.0 if math.isnan(rise) else rise if jump else self._rise_to(value)
        if rise:
            self._last.rise += rise
            self._note_step(rise)
        Rolling.hold(self, value, newness)  # quicker than `super()`

    def result(self, value: float) -> float | None:
        first, last, gone, now = self._first, self._last, self._gone, self.at.steady
        known = self._known + last.known - first.known * gone
        rise = 0.0 if value == self.held else self._rise_to(value)
        still, patience = 0.0 if rise else now - self._steps.changed_at, OVERDUE * self._steps.pace
        rise += self._sum + last.rise - (0.0 if first.is_flat else first.rise * gone)
        if still < patience:
            if not first.is_flat:
                known -= still
            elif now - self.span - first.start < patience:
                known += first.known * gone - still
        return rounded(rise / known * self._per) if known >= self.span * LEAST_FOR_A_RATE else None

    def snapshot(self) -> _RollingSnapshot:
        snapshot = super().snapshot()
        snapshot.has_rises, snapshot.steps = True, copy(self._steps)
        return snapshot

    def go_back(self, to: Snapshot) -> None:
        assert isinstance(to, _RollingSnapshot)
        super().go_back(to)
        self._steps = copy(to.steps) or _Steps()

    def restore(self, stored: Snapshot, now: Instant) -> None:
        if isinstance(stored, _RollingSnapshot) and stored.has_rises:
            super().restore(stored, now)

    def _include(self, full: _Slice) -> None:
        self._sum += full.rise

    def _exclude(self, gone: _Slice) -> bool:
        return self._subtract(gone.rise)

    def _rise_to(self, value: float) -> float:
        steps = self._steps
        return 0.0 if self.held is None else unwrapped(self.held, value, steps.rise, steps.rise_before)

    def _note_step(self, rise: float) -> None:
        """Follow the pace of the changes. The first after a gap began in the gap, so it took a whole pace."""
        steps, now = self._steps, self.at.steady
        seconds, steps.changed_at = now - steps.changed_at, now
        steps.rise, steps.rise_before = rise, steps.rise
        pace, is_first = steps.pace, steps.is_first
        if is_first:
            steps.first, steps.is_first = (self._last.start, seconds) if self._is_stepwise else None, False
        if seconds >= self.span / 2:
            steps.pace, steps.first = 0.0, None
        elif seconds and not (is_first and pace):
            steps.pace = seconds if seconds > pace * PACE_MEMORY else pace * PACE_MEMORY
        if steps.first and pace:
            (start, seconds), steps.first = steps.first, None
            self._lengthen(start, max(steps.pace - seconds, 0.0))

    def _note_end_of_gap(self) -> None:
        """The step that the gap cut short is left out, so its time must be too."""
        steps, last = self._steps, self._last
        steps.changed_at, steps.is_first = self.at.steady, True
        if last.is_flat and not last.rise and last.known < OVERDUE * steps.pace:
            self._lengthen(last.start, -last.known)

    def _lengthen(self, start: float, seconds: float) -> None:
        if part := next((each for each in reversed(self._slices) if each.start == start), None):
            part.known, part.area = part.known + seconds, part.area + part.low * seconds
            self._add_up()
