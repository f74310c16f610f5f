"""Puts the samples of a figure's inputs on one line of time, at the moments when they were taken.

Each input's `DeviceClock` says how late a sample is. This adds what only the figure knows: which samples it
has had already, and whether any can be missing.
"""

import math

import msgspec

from connectors.contract import Sample
from gateway.core.clock import Instant
from gateway.core.device_clock import (
    LONGEST_BACKLOG,
    LONGEST_PAUSE,
    ON_TIME,
    OVERDUE,
    PLAINLY_LATE,
    DeviceClock,
)
from gateway.tags.calculated.over_time import LONG_AGO

LONGEST_REDELIVERY = 5.0
"""Times that go on repeating earlier ones for longer are from a clock that was set back."""


class _Input(msgspec.Struct, gc=False):
    """What a figure has had of one dated input. After a crash that is less than its clock has seen."""

    time: float
    """Of its latest sample."""
    revised: float | None = None
    """Its clock's, at that sample."""
    interval: float = 0.0
    """The seconds between its last two samples."""
    interval_before: float = LONGEST_BACKLOG
    repeats_since: float | None = None

    @property
    def pace(self) -> float | None:
        """The seconds from one sample to the next, if the last two intervals were alike."""
        short, long = sorted((self.interval, self.interval_before))
        return long if long <= OVERDUE * short else None

    def note(self, time: float, revised: float) -> None:
        if time > self.time:
            self.interval, self.interval_before = time - self.time, self.interval
        self.time, self.revised, self.repeats_since = time, revised, None


class Timeline(msgspec.Struct, gc=False):
    """Places one tag's samples in time. The steady time that it gives runs `behind` the gateway's."""

    inputs: dict[str, _Input] = {}
    taken: Instant = LONG_AGO
    """Of the latest sample. No later one is placed before it."""
    heard: float = LONG_AGO.steady
    """When the latest dated sample came."""
    late: float = 0.0
    """By how much."""
    is_replayed: bool = False
    behind: float = 0.0
    """The seconds that never passed, since they were put down to a backlog and were a clock's error."""
    is_guess: bool = False
    """Whether the latest may be of a backlog or a batch, from a clock that has not been seen on time."""
    is_cut: bool = False
    """Whether the gateway has lost sight of the inputs since their last sample."""
    is_unbroken: bool = True
    """Whether no sample can be missing between the latest and the one before."""

    def place(
        self, clock: DeviceClock, stamp: Sample, is_replayed: bool, may_repeat: bool, now: Instant
    ) -> Instant | None:
        """When a sample was taken. None if it has come before, as only one that `may_repeat` can have."""
        late, earlier = clock.lateness(stamp, now), self.inputs.get(stamp.tag.name)
        if earlier and may_repeat and self._is_repeat(earlier, stamp.time, now):
            return None
        if late is None:  # its clock is coarse, stands still, or has been set back
            late = self.late if is_replayed or not self.is_cut else 0.0
        elif late <= ON_TIME and not 0.0 < late < self.late - ON_TIME:
            late = 0.0
        self.is_guess = not clock.is_known and (is_replayed or late > 0 or now.steady == self.heard)
        if earlier:
            self._follow_revision(earlier, clock)
            self.is_unbroken = self._follows_on(earlier, stamp.time, late, is_replayed)
            earlier.note(stamp.time, clock.revised)
        else:
            self.inputs[stamp.tag.name], self.is_unbroken = _Input(stamp.time, clock.revised), not self.is_cut
        self.heard, self.late, self.is_replayed, self.is_cut = now.steady, late, is_replayed, False
        return self.settle(Instant(now.wall - late, now.steady - late - self.behind, now.boot))

    def follow(self, clock: DeviceClock, stamp: Sample, last: float, now: Instant) -> Instant | None:
        """The short way to `place` a live sample after another, where the figure has got as far as `last`.

        None if it is from before then or comes with a leap, and then it has not been noted.
        """
        late, earlier, steady = clock.lateness(stamp, now), self.inputs.get(stamp.tag.name), now.steady
        if late is None or not earlier or stamp.time <= earlier.time:
            return None
        if earlier.revised != clock.revised and (steady == self.heard or self.late):
            return None
        if late <= ON_TIME:
            late = 0.0
        taken = now
        if late or self.late or self.behind:
            taken = Instant(now.wall - late, steady - late - self.behind, now.boot)
            if taken.steady < last or self.late - late > PLAINLY_LATE:
                return None
        earlier.note(stamp.time, clock.revised)
        self.heard, self.late, self.taken = steady, late, taken
        return taken

    def is_next(self, stamp: Sample) -> bool:
        """Whether its clock has dated an earlier sample, and none as late."""
        earlier = self.inputs.get(stamp.tag.name)
        return earlier is not None and stamp.time > earlier.time

    def settle(self, taken: Instant) -> Instant:
        """Note that all is known up to then."""
        if taken.steady >= self.taken.steady:
            self.taken = taken
        return self.taken

    def present(self, now: Instant, may_leap: bool) -> Instant:
        """The time that has been reached between samples. While a backlog drains, that is in the past.

        Once it is over, a figure that can bear to be wrong about the clock `may_leap` to now.
        """
        if not self.late:
            return Instant(now.wall, now.steady - self.behind, now.boot) if self.behind else now
        paces = (OVERDUE * (each.pace or 0.0) for each in self.inputs.values())
        is_over = now.steady - self.heard > max([LONGEST_PAUSE, *paces])
        late = 0.0 if is_over and may_leap and not self.is_guess else self.late
        return Instant(now.wall if is_over else now.wall - late, now.steady - late - self.behind, now.boot)

    def cut(self) -> None:
        self.is_cut = True
        for each in self.inputs.values():
            each.repeats_since = None

    def resume(self, saved_at: Instant, now: Instant) -> None:
        """Go on after it was saved. Steady time leaves out how long the power was off."""
        unseen = now.most_since(saved_at) - now.least_since(saved_at)
        if unseen == math.inf:
            unseen, self.inputs = 2 * LONGEST_BACKLOG, {}
        self.behind -= unseen
        for each in self.inputs.values():
            each.revised = None
            if each.pace is None:  # so none can be in time: others may have come after it was saved
                each.interval = each.interval_before = 0.0

    def _is_repeat(self, earlier: _Input, time: float, now: Instant) -> bool:
        is_in_same_second = not self.is_cut and now.steady - self.heard < PLAINLY_LATE
        if time > earlier.time or (time == earlier.time and is_in_same_second):
            return False
        if earlier.repeats_since is None:
            earlier.repeats_since = now.steady
        return now.steady - earlier.repeats_since < LONGEST_REDELIVERY

    def _follow_revision(self, earlier: _Input, clock: DeviceClock) -> None:
        """The figure cannot move what it has counted, so its own time moves."""
        by = 0.0 if earlier.revised is None else clock.revised - earlier.revised
        if by < 0:
            self.behind = max(self.behind, self.heard - self.taken.steady)
        elif self.is_guess or clock.dating.comes_in_batches:
            self.behind -= by

    def _follows_on(self, earlier: _Input, time: float, late: float, is_replayed: bool) -> bool:
        """A broker that is full drops one end of a backlog. That shows if the device keeps a pace."""
        pace = earlier.pace
        is_in_time = pace is None or time - earlier.time < OVERDUE * pace
        if not self.is_cut:
            is_end_of_backlog = self.is_replayed and self.late > PLAINLY_LATE >= late
            return is_in_time or not is_end_of_backlog
        return (is_replayed and late > PLAINLY_LATE) if pace is None else (is_in_time and late > 0)
