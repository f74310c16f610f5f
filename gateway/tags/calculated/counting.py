"""Adds up the increases of a device's counter, through its wraps and resets."""

from collections.abc import Callable

import msgspec

from gateway.core.clock import Instant
from gateway.core.counters import MOST_STEPS, rise_across_wrap
from gateway.tags.calculated.over_time import Newness, Snapshot, Total, TotalSnapshot, rounded
from gateway.tags.calculated.settings import Reset

_FEW = 128
"""A counter may get this far from zero between any two readings."""


class _Reading(msgspec.Struct, frozen=True, gc=False):
    """The value that a counter has been counted up to, and how it has been moving."""

    value: float
    changed: Instant
    step: float = 0.0
    """Its last rise."""
    speed: float = 0.0
    """Of that rise, per second."""
    fell_from: float = 0.0
    """Its value before, if it has just fallen to zero."""


class _CountSnapshot(TotalSnapshot, tag="count", kw_only=True):
    """Of a `Count`."""

    reading: _Reading | None
    counter: str
    lost_at: Instant | None


class Count(Total):
    """A total of a counter's increases. The counter goes on through a gap, so the total makes that up."""

    stored_as = _CountSnapshot
    counts_time = False

    def __init__(self, wraps_at: float | None, reset: Reset | None, describe: Callable[[], str]) -> None:
        """`describe` gives another text once an edit has pointed it at another counter."""
        super().__init__(1.0, reset)
        self._wraps_at, self._describe = wraps_at, describe
        self._reading: _Reading | None = None
        self._counter = ""
        """The description of the counter that `_reading` is of."""
        self._lost_at: Instant | None = None
        """When the gap began that no reading has yet been counted across."""

    def hold(self, value: float | None, newness: Newness, jump: float = 0.0) -> None:
        if value is None:
            self._lost_at = self._lost_at or self.at
        else:
            if self.held is None and (counter := self._describe()) != self._counter:
                self._counter, self._reading = counter, None
            rise, reading = self._step(value, newness)
            if reading is not self._reading:
                self._area, self._reading, self.should_save = self._area + rise, reading, True
            if newness != "unsettled":
                self._lost_at = None
        super().hold(value, newness)

    def result(self, value: float) -> float | None:
        is_new = self.held is not None and value != self.held
        rise = self._step(value, "event")[0] if is_new else 0.0
        return None if self._is_unknown else rounded(self._area + rise)

    def snapshot(self) -> _CountSnapshot:
        total = msgspec.structs.asdict(super().snapshot())
        return _CountSnapshot(**total, reading=self._reading, counter=self._counter, lost_at=self._lost_at)

    def go_back(self, to: Snapshot) -> None:
        assert isinstance(to, _CountSnapshot)
        super().go_back(to)
        self._reading, self._counter, self._lost_at = to.reading, to.counter, to.lost_at

    def _close(self) -> None:
        """Nothing says how much of a gap's increase came after a reset in that gap, so none of it counts."""
        super()._close()
        if self.held is None:
            self._reading = None

    def _step(self, value: float, newness: Newness) -> tuple[float, _Reading]:
        """How much the counter has counted to get to this value, and the reading to go on from."""
        last, now = self._reading, self.at
        if last is None:
            return 0.0, _Reading(value, now)
        before = last.value
        if value == before or (value < before and newness == "unsettled"):  # retained, so of any age
            return 0.0, last
        unseen = now.least_since(self._lost_at) if self._lost_at else 0.0
        usual = MOST_STEPS * last.step
        reach = max(usual, 2 * last.speed * unseen)
        if value < before:
            rise = rise_across_wrap(before, value, reach, self._wraps_at)
        elif value >= last.fell_from > max(usual, _FEW):  # its zero was a glitch, as when a PLC starts
            return value - last.fell_from, _Reading(value, now, last.step, last.speed)
        else:  # a counter that has wrapped below zero is reset upwards
            rise = None if before < 0 <= value and value - before > max(reach, _FEW) else value - before
        if rise is not None:
            seconds = now.least_since(last.changed)
            step = last.step if self._lost_at else rise
            return rise, _Reading(value, now, step, rise / seconds if seconds else last.speed)
        if before < 0 <= value or 0 <= value <= max(reach, before / 2):  # it was reset
            return value, _Reading(value, now, last.step, last.speed, 0.0 if value else before)
        # It has stepped back, unless this is an old reading that has come again.
        return 0.0, _Reading(value, now, last.step, last.speed) if newness == "event" else last
