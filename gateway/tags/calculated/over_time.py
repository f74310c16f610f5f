"""Keeps a calculated tag's figure over time: a total, or whether a condition has held.

A value holds from when it was taken until the next, and only time in which it is known counts. A figure is
told those times, and knows nothing of backlogs or of devices' clocks.
"""

import math
from abc import ABC, abstractmethod
from math import frexp
from typing import ClassVar, Literal, TypeAlias

import msgspec

from connectors.contract import Json
from gateway.core.clock import Instant
from gateway.core.cron import CLOCK_CORRECTION, next_time
from gateway.tags.calculated.settings import Reset

LONG_AGO = Instant(0.0, -1e12)
"""Before any sample."""

Newness: TypeAlias = Literal["event", "found", "unsettled"]
"""Whether a value is an event to a trigger.

    found       it may have come about at any time in a gap, so it is no event
    unsettled   it may differ from the value before a gap only because of that gap, so it proves no change
"""

_SCALES = {power: float(10 ** (12 - math.ceil(power * math.log10(2)))) for power in range(-33, 40)}
"""By a number's power of two, the power of ten that leaves it 11 or 12 digits before the point."""


def rounded(value: float) -> float:
    """Without binary noise, which would make the mean of a steady value seem to change."""
    scale = _SCALES.get(frexp(value)[1])
    return round(value * scale) / scale if scale else float(f"{value:.12g}")


class Snapshot(msgspec.Struct, kw_only=True):
    """A figure at one moment, to be stored or to go back to."""

    at: Instant = LONG_AGO
    held: float | bool | None = None


class Figure(ABC):
    """Keeps one figure. Call `advance` with each new time, and then `hold` with the value from then on."""

    __slots__ = ("at", "has_reset", "held", "jump", "must_save", "should_save", "span")
    stored_as: ClassVar[type[Snapshot]]
    why_no_result: ClassVar[str]
    """Of a figure whose `result` can be None."""

    def __init__(self, span: float) -> None:
        self.span = span
        self.at = LONG_AGO
        self.held: float | None = None
        """None while it is not known."""
        self.must_save = self.should_save = False
        """Whether it has changed in a way that a crash must not lose, or had better not."""
        self.has_reset = False
        """Set by a reset, which cannot be taken back."""
        self.jump = 0.0
        """How much of the last published change was a reset, and took no time."""

    def advance(self, to: Instant) -> None:
        """Take in the time for which `held` has lasted."""
        self.at = to

    def hold(self, value: float | None, newness: Newness, jump: float = 0.0) -> None:
        """`jump` is how much of the change to this value took no time. NaN if that is not known."""
        self.held = value

    def due(self) -> float:
        """The time at which it will next change at a stroke, if `held` lasts."""
        return math.inf

    def publish(self) -> tuple[Json, Newness]:
        """What the tag is to show now."""
        assert self.held is not None
        return self.result(self.held), "event"

    def needs_whole_span(self, value: float) -> bool:
        """Whether a guard that has just read `value` needs a span of good data to rely on the result."""
        return True

    @abstractmethod
    def result(self, value: float) -> Json:
        """The figure, if `value` is the present one. None if there is none yet."""

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    def go_back(self, to: Snapshot) -> None:
        """Undo the time and the values since a snapshot."""
        self.at, self.held = to.at, to.held

    def restore(self, stored: Snapshot, now: Instant) -> None:
        """Take up a snapshot of the figure that this one replaces."""
        self.go_back(stored)


class TotalSnapshot(Snapshot, tag="total"):
    """Of a `Total`. `wall` is the time up to which it has made its resets."""

    area: float
    wall: float | None
    is_resetting: bool | None
    is_unknown: bool = False


def is_total(saved: bytes) -> bool:
    return "area" in msgspec.json.decode(saved)


class Total(Figure):
    """Adds a value up over time, and resets it by a cron or a condition. `span` is the time in its unit."""

    stored_as: ClassVar[type[Snapshot]] = TotalSnapshot
    counts_time: ClassVar[bool] = True
    why_no_result = "it was reset in a backlog, by a message that does not say which values came after"

    def __init__(self, span: float, reset: Reset | None) -> None:
        super().__init__(span)
        self._reset = reset
        self._area = 0.0
        """In value × seconds, so that it stays right if `span` is edited."""
        self._to_show: list[float] = []
        """After a reset: the final area and then zero, until each has been published."""
        self._is_after_gap = False
        self._unshown_jump = 0.0
        """The `jump` from what was last published to the present area."""
        self.is_resetting: bool | None = None
        """The last value of the reset's `if`."""
        self._is_unknown = False
        """Whether the last reset was at a time that is not known."""
        self._planned_from: float | None = None
        self._resets_at = math.inf

    def advance(self, to: Instant) -> None:
        value = (self.held or 0.0) if self.counts_time else 0.0
        seconds, self.at = to.least_since(self.at), to
        self._is_after_gap = False
        if to.wall >= self._resets_at:
            after = min(seconds, to.wall - self._resets_at)
            self._area += value * (seconds - after)
            self._close()
            self._plan(to.wall)
            seconds = after
        elif self._planned_from is None or to.wall < self._planned_from - CLOCK_CORRECTION:
            self._plan(to.wall)
        elif to.wall > self._planned_from:
            self._planned_from = to.wall
        if value and seconds:
            self._area += value * seconds
            self.should_save = True

    def hold(self, value: float | None, newness: Newness, jump: float = 0.0) -> None:
        self.held, self._is_after_gap = value, self.held is None

    def note_condition(self, is_resetting: bool, is_placed: bool) -> None:
        """Take the value of the reset's `if`, which `is_placed` if it is known to have come about just now.

        It is saved, so a restart does not see it turn true.
        """
        if is_resetting == self.is_resetting:
            return
        if is_resetting and self.is_resetting is False:
            self._close()
            self._is_unknown = not is_placed
        self.is_resetting, self.must_save = is_resetting, True

    def due(self) -> float:
        # At least a millisecond, or rounding could leave the timer due for ever and the time not yet come.
        return self.at.steady + (0.0 if self._to_show else max(self._resets_at - self.at.wall, 0.001))

    def publish(self) -> tuple[Json, Newness]:
        if self._is_after_gap:  # so the reset is a state that was found, and no event
            self._to_show.clear()
        area = self._to_show.pop(0) if self._to_show else self._area
        behind = self._area - area
        self.jump, self._unshown_jump = (self._unshown_jump - behind) / self.span, behind
        return None if self._is_unknown else rounded(area / self.span), "event"

    def needs_whole_span(self, value: float) -> bool:
        return False

    def result(self, value: float) -> float | None:
        return None if self._is_unknown else rounded(self._area / self.span)

    def snapshot(self) -> Snapshot:
        return TotalSnapshot(
            self._area, self._planned_from, self.is_resetting, self._is_unknown, at=self.at, held=self.held
        )

    def go_back(self, to: Snapshot) -> None:
        assert isinstance(to, TotalSnapshot)
        super().go_back(to)
        self._area = to.area

    def restore(self, stored: Snapshot, now: Instant) -> None:
        assert isinstance(stored, TotalSnapshot)
        self.go_back(stored)
        self.is_resetting, self._is_unknown = stored.is_resetting, stored.is_unknown
        if stored.wall is not None:
            self._plan(stored.wall)
            if self.at == LONG_AGO:  # stored with only its wall time
                self.at = now.after(min(stored.wall - now.wall, 0.0))

    def _plan(self, wall: float) -> None:
        reset, self._planned_from = self._reset, wall
        self._resets_at = next_time(reset.cron, reset.timezone, wall) if reset and reset.cron else math.inf

    def _close(self) -> None:
        self._unshown_jump -= self._area
        self._to_show = [0.0] if self._is_unknown else [self._area, 0.0]
        self._area, self._is_unknown = 0.0, False
        self.must_save = self.has_reset = True


class _HeldSnapshot(Snapshot, tag="held"):
    """Of a `HeldFor`."""

    was_true: bool
    since: float = 0.0
    is_found: bool = False


class HeldFor(Figure):
    """Says whether a condition has been true for `span` without a break.

    The count starts again after any gap, though the condition may have held throughout. So if it was true
    before the gap, or any of the count rests on old news, then neither the false meanwhile nor the true at
    the end is an event.
    """

    stored_as = _HeldSnapshot

    def __init__(self, span: float) -> None:
        super().__init__(span)
        self._since = 0.0
        """When the condition turned true."""
        self._is_found = False
        self._was_true = False

    def hold(self, value: float | None, newness: Newness, jump: float = 0.0) -> None:
        if not value:
            self._is_found = False
            if value is not None and self._was_true and newness != "unsettled":
                self._was_true, self.should_save = False, True
        elif not self.held:
            self._since, self._is_found = self.at.steady, self._was_true or newness != "event"
        elif newness != "event" and not self._was_true:
            self._is_found = True
        self.held = value

    def due(self) -> float:
        return self._since + self.span if self.held and not self.result(True) else math.inf

    def publish(self) -> tuple[Json, Newness]:
        if not self.result(True):
            return False, "unsettled" if self._is_found else "event"
        is_found, self._is_found = self._is_found, False
        if not self._was_true:
            self._was_true = self.must_save = True
        return True, "found" if is_found else "event"

    def needs_whole_span(self, value: float) -> bool:
        """Not if it is surely false."""
        return bool(value) and (self.held is None or self._is_found or self.result(value))

    def result(self, value: float) -> bool:
        return bool(value and self.held) and self.at.steady >= self._since + self.span

    def snapshot(self) -> Snapshot:
        return _HeldSnapshot(self._was_true, self._since, self._is_found, at=self.at, held=self.held)

    def go_back(self, to: Snapshot) -> None:
        assert isinstance(to, _HeldSnapshot)
        super().go_back(to)
        self._since, self._is_found = to.since, bool(to.held) and (to.is_found or self._was_true)

    def restore(self, stored: Snapshot, now: Instant) -> None:
        assert isinstance(stored, _HeldSnapshot)
        self._was_true = stored.was_true
        self.go_back(stored)
