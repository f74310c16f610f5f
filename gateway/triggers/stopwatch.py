"""Times a wait by when samples were taken, for when a batch or a backlog brings them all at once."""

import math
from typing import NamedTuple, Self

from connectors.contract import Sample
from gateway.core.clock import Instant
from gateway.core.device_clock import COARSEST_STAMP, LONGEST_PAUSE, DeviceClock, OwnClock

_GATEWAY = OwnClock()


class SavedWait(NamedTuple):
    """A wait as it is kept across a restart: the wall time at which it ends, and its `due`."""

    ends: float
    due: float


class Stopwatch:
    """Says when a wait is over by the devices' clocks, though not yet by the gateway's.

    It is shown every sample, also between waits, since a wait begins no earlier than the latest of them.
    A moment is kept with the clock that gave it, and with that clock's `revised` added, so it moves with it.
    """

    __slots__ = ("_ends", "_ends_by", "_heard", "_reached", "_reached_by", "due")

    def __init__(self) -> None:
        self.due = math.inf
        """The steady time at which the wait is over anyway."""
        self._ends, self._reached = math.inf, -math.inf
        self._ends_by: DeviceClock = _GATEWAY
        self._reached_by: DeviceClock = _GATEWAY
        self._heard = -math.inf
        """When the last sample came, if it said when it was taken."""

    @property
    def ends(self) -> float:
        """The steady time at which the wait is over by the samples."""
        return self._ends - self._ends_by.revised

    def note(self, clock: DeviceClock, sample: Sample, now: Instant) -> bool:
        """Take in a sample, and return whether the wait was over by the time that it was taken."""
        is_dated = clock.dating.is_dated or sample.replayed
        if (late := clock.lateness(sample, now) if is_dated else None) is None:
            if not (sample.initial or (is_dated and clock.is_repeat)):
                self._heard = -math.inf
            return False
        steady = self._heard = now.steady
        taken = steady - late
        if clock is self._reached_by or taken >= self._reached - self._reached_by.revised:
            self._reached, self._reached_by = taken + clock.revised, clock
        if (overrun := taken + clock.doubt - self._ends + self._ends_by.revised) < 0.0:
            return False
        is_comparable = clock is self._ends_by or (clock.is_known and self._ends_by.is_known)
        if sample.replayed:  # two clocks of which one is a guess are trusted to agree only here
            return is_comparable or late > 0.0
        # Live samples that are stamped in whole seconds can seem further apart than they are.
        is_plain = clock.dating.comes_in_batches or overrun + self.due - steady > COARSEST_STAMP
        return is_comparable and (is_plain or steady > self.due)

    def start(self, seconds: float, now: Instant) -> None:
        """Begin a wait where the samples have got to. While a backlog drains, that is in the past."""
        self.due = now.steady + seconds
        if (waited := now.steady - self._heard) > LONGEST_PAUSE:
            self._ends, self._ends_by = self.due, _GATEWAY
        else:
            self._ends, self._ends_by = self._reached + waited + seconds, self._reached_by

    def catch_up(self, other: Self) -> None:
        """Go on from where another's samples have got to."""
        self._reached, self._reached_by, self._heard = other._reached, other._reached_by, other._heard

    def go_to(self, steady: float, now: Instant) -> None:
        """Go on from a moment by the gateway's clock that a backlog has passed."""
        self._reached, self._reached_by, self._heard = steady, _GATEWAY, now.steady

    def saved(self, at: Instant) -> SavedWait:
        return SavedWait(at.wall + self.ends - at.steady, self.due)

    def restore(self, saved: SavedWait, now: Instant) -> None:
        self._ends, self._ends_by, self.due = now.steady + saved.ends - now.wall, _GATEWAY, saved.due
