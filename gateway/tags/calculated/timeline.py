"""Says when each sample of a calculated tag was taken, so that a backlog or a batch counts for its true time.

No device's clock need be right. A sample is *late* by as much as it took longer to come than the last one
that was on time, and was taken that long before it came. Nothing is ever placed after its arrival, so a
clock that is set forward gains no time. Lateness that is never caught up was a clock that was set back.
"""

import math
from typing import TypeAlias

import msgspec

from gateway.core.clock import Instant
from gateway.core.device_clock import (
    LONGEST_BACKLOG,
    LONGEST_PAUSE,
    LONGEST_STANDSTILL,
    ON_TIME,
    OVERDUE,
    PLAINLY_LATE,
)
from gateway.tags.calculated.over_time import LONG_AGO

LONGEST_REDELIVERY = 5.0
"""Times that go on repeating earlier ones for longer are from a clock that was set back."""

Stamp: TypeAlias = tuple[str, float]
"""The name of the tag whose clock has dated a sample, and the time by that clock."""


class _Device(msgspec.Struct, gc=False):
    """What is known of the clock that dates one input."""

    time: float
    """Of its latest sample."""
    offset: float
    """Steady time less the device's, for a sample that is on time."""
    late: float = 0.0
    interval: float = 0.0
    """The seconds between its last two samples."""
    interval_before: float = LONGEST_BACKLOG
    level: tuple[float, float] | None = None
    """While it is plainly late: since what steady time it has been about as late as now, and how late."""
    repeats_since: float | None = None

    @property
    def pace(self) -> float | None:
        """The seconds from one sample to the next, if the last two intervals were alike."""
        short, long = sorted((self.interval, self.interval_before))
        return long if long <= OVERDUE * short else None

    def note(self, time: float, late: float, steady: float) -> None:
        if time > self.time:
            self.interval, self.interval_before = time - self.time, self.interval
        self.time, self.late = time, late
        self.offset = steady - time - late


class Timeline(msgspec.Struct, gc=False):
    """Places one tag's samples in time. The steady time that it gives runs `behind` the gateway's."""

    devices: dict[str, _Device] = {}
    """By input."""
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
    """Whether it began with a backlog or a batch, so that it has not seen what is on time."""
    is_cut: bool = False
    """Whether the gateway has lost sight of the inputs since their last sample."""
    is_unbroken: bool = True
    """Whether no sample can be missing between the latest and the one before."""

    def place(self, stamp: Stamp, is_replayed: bool, may_repeat: bool, now: Instant) -> Instant | None:
        """When a sample was taken. None if it has come before, as only one that `may_repeat` can have."""
        name, time = stamp
        if (device := self.devices.get(name)) is None:
            device, self.is_unbroken = self._meet(stamp, may_repeat, now), not self.is_cut
        elif may_repeat and self._is_repeat(device, time, now):
            return None
        else:
            if now.steady != self.heard:
                was_live = not (self.is_replayed or device.late) and now.steady - self.heard > LONGEST_PAUSE
                self.is_guess = self.is_guess and (is_replayed or device.late > 0) and not was_live
                self._notice_standstill(device)
            late = self._lateness(device, time, is_replayed, now)
            self.is_unbroken = self._follows_on(device, time, late, is_replayed)
            device.note(time, late, now.steady)
            device.repeats_since = None
        self.heard, self.late, self.is_replayed, self.is_cut = now.steady, device.late, is_replayed, False
        return self.settle(Instant(now.wall - self.late, now.steady - self.late - self.behind, now.boot))

    def follow(self, name: str, time: float, last: float, now: Instant) -> Instant | None:
        """The short way to `place` a live sample after another, where the figure has got as far as `last`.

        None if it is from before then or comes with a leap, and then it has not been noted.
        """
        device, steady = self.devices.get(name), now.steady
        if not device or time <= device.time:
            return None
        if (device.level or device.late >= PLAINLY_LATE) and steady != self.heard:
            self._notice_standstill(device)
        if (late := steady - time - device.offset) <= ON_TIME:
            late = 0.0
        taken = now
        if late or self.late or self.behind:
            taken = Instant(now.wall - late, steady - late - self.behind, now.boot)
            if taken.steady < last or self.late - late > PLAINLY_LATE:
                return None
        device.note(time, late, steady)
        self.heard, self.late, self.taken = steady, late, taken
        return taken

    def is_next(self, stamp: Stamp) -> bool:
        """Whether its clock has dated an earlier sample, and none as late."""
        name, time = stamp
        return name in self.devices and time > self.devices[name].time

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
        paces = (OVERDUE * (device.pace or 0.0) for device in self.devices.values())
        is_over = now.steady - self.heard > max([LONGEST_PAUSE, *paces])
        late = 0.0 if is_over and may_leap and not self.is_guess else self.late
        return Instant(now.wall if is_over else now.wall - late, now.steady - late - self.behind, now.boot)

    def cut(self) -> None:
        self.is_cut = True
        for device in self.devices.values():
            device.repeats_since = device.level = None

    def resume(self, saved_at: Instant, now: Instant) -> None:
        """Go on after it was saved. Steady time leaves out how long the power was off."""
        unseen = now.most_since(saved_at) - now.least_since(saved_at)
        if unseen == math.inf:
            unseen, self.devices = 2 * LONGEST_BACKLOG, {}
        self.behind -= unseen
        for device in self.devices.values():
            device.offset -= unseen
            if device.pace is None:  # so none can be in time: others may have come after it was saved
                device.interval = device.interval_before = 0.0

    def _meet(self, stamp: Stamp, may_be_late: bool, now: Instant) -> _Device:
        """With nothing to compare it with, a time is taken at its word if it may be late, or else as now."""
        name, time = stamp
        late = now.wall - time if may_be_late and 0 < now.wall - time < LONGEST_BACKLOG else 0.0
        self.is_guess = self.is_cut and not self.devices
        device = self.devices[name] = _Device(time, now.steady - time - late, late)
        return device

    def _is_repeat(self, device: _Device, time: float, now: Instant) -> bool:
        is_in_same_second = not self.is_cut and now.steady - self.heard < PLAINLY_LATE
        if time > device.time or (time == device.time and is_in_same_second):
            return False
        if device.repeats_since is None:
            device.repeats_since = now.steady
        return now.steady - device.repeats_since < LONGEST_REDELIVERY

    def _notice_standstill(self, device: _Device) -> None:
        if device.late < PLAINLY_LATE:
            device.level = None
        elif device.level is None or abs(device.late - device.level[1]) > PLAINLY_LATE / 2:
            device.level = self.heard, device.late
        elif self.heard - device.level[0] > LONGEST_STANDSTILL:
            device.offset, device.late, device.level = device.offset + device.late, 0.0, None
            self.behind = max(self.behind, self.heard - self.taken.steady)
            self.late, self.is_guess = 0.0, False

    def _lateness(self, device: _Device, time: float, is_replayed: bool, now: Instant) -> float:
        late = now.steady - time - device.offset
        if time <= device.time:  # its clock is coarse, stands still, or has been set back
            return self.late if is_replayed or not self.is_cut else 0.0
        if late > ON_TIME or 0 < late < device.late - ON_TIME:
            return late
        if self.is_guess and (is_replayed or now.steady == self.heard):  # those before were earlier
            self.behind += min(late, 0.0) if late > -LONGEST_BACKLOG else 0.0
        elif late < -PLAINLY_LATE and min(self.late, device.late) > PLAINLY_LATE:
            return self.late + now.steady - self.heard  # set forward in a backlog, which takes no time
        return 0.0

    def _follows_on(self, device: _Device, time: float, late: float, is_replayed: bool) -> bool:
        """A broker that is full drops one end of a backlog. That shows if the device keeps a pace."""
        pace = device.pace
        is_in_time = pace is None or time - device.time < OVERDUE * pace
        if not self.is_cut:
            is_end_of_backlog = self.is_replayed and self.late > PLAINLY_LATE >= late
            return is_in_time or not is_end_of_backlog
        return (is_replayed and late > PLAINLY_LATE) if pace is None else (is_in_time and late > 0)
