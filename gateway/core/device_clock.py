"""Follows the clock that dates a tag's samples, and says how late each one came. No clock need be right.

A sample is *late* by as much as it took longer to come than those that were on time, as in a backlog or a
batch. None is taken after it arrives, so one that seems to be shows that the estimate is out:

    the clock was known     it has been set, which takes no time, and the estimate is a guess again
    it was a guess          the samples before were later than they seemed, and are `revised`

Lateness that is never caught up was a clock that was set back.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from connectors.contract import Sample
from gateway.core.clock import Instant

ON_TIME = 0.1
"""Seconds of lateness that are only the network's."""
COARSEST_STAMP = 1.0
"""Many devices stamp in whole seconds."""
PLAINLY_LATE = 2.0
"""More than that and the network can account for."""
LONGEST_BACKLOG = 7 * 86_400.0
LONGEST_PAUSE = 5.0
"""A backlog that has brought nothing for longer is over."""
LONGEST_REPEAT = 60.0
"""A broker sends no older live message again. A longer step back is the clock being set."""
LONGEST_STANDSTILL = 30.0
"""So is lateness that stays the same for longer."""
OVERDUE = 1.5
"""A value that takes this many times as long as the one before may have been lost, or may never come."""
_DRIFT = 1e-4
"""Seconds that a clock may lose in a second."""
_REVIEW_EVERY = 600.0


def marks_lost_value(sample: Sample) -> bool:
    """Whether it is the gateway's word that a tag has no value, as when a link drops, and not a device's."""
    return sample.value is None and sample.time == sample.received


class Dating(NamedTuple):
    """What a tag's times say. `TagSettings` explains the first two."""

    is_dated: bool
    comes_in_batches: bool
    is_figure: bool
    """Whether it is calculated over time, and so dated by the gateway's own clock."""


class SavedClock(NamedTuple):
    """A clock as it is kept across a restart: its `lag`, and its time at the last sample."""

    lag: float
    time: float


class DeviceClock:
    """The estimate of one tag's clock. All who ask share it, and it takes in each sample only once."""

    __slots__ = (
        "_adjusted",
        "_backlog_began",
        "_came",
        "_floor",
        "_is_placed",
        "_late",
        "_level",
        "_offset",
        "_on_change",
        "_review_at",
        "_sample",
        "_step",
        "_step_before",
        "_time",
        "_told",
        "_usual_until",
        "dating",
        "doubt",
        "is_known",
        "is_repeat",
        "revised",
    )

    def __init__(self, dating: Dating, on_change: Callable[[str, bool, Instant], None]) -> None:
        """`on_change` hears the tag's name when there is news to save, and whether that is urgent."""
        self.dating = dating
        self.is_known = False
        """Whether samples have been seen on time. Otherwise their lateness is a guess."""
        self.is_repeat = False
        """Whether the last sample's time was not past the one before."""
        self.doubt = 0.0
        """How much less late the last sample may have been, if it came with a setting of the clock."""
        self.revised = 0.0
        """Grows by as much as all samples so far turn out to have been taken earlier."""
        self._on_change = on_change
        self._sample: Sample | None = None
        self._is_placed = False
        self._time, self._came, self._late = math.inf, Instant(0.0, 0.0), 0.0
        """Of the last sample that it could place."""
        self._step = self._step_before = 0.0
        """The last two intervals between samples."""
        self._backlog_began = math.inf
        """The time of the first sample of a recent backlog, all of which a broker may send again."""
        self._offset = 0.0
        """Steady time less the device's, for a sample that is on time."""
        self._floor = 0.0
        """An offset below this has moved by more than coarse stamps explain."""
        self._adjusted = 0.0
        """When the offset was last worked out."""
        self._review_at = math.inf
        self._usual_until = -math.inf
        """Until then, a sample that is on time teaches nothing."""
        self._level: tuple[float, float] | None = None
        """Since what steady time samples have been about as plainly late as now, and how late."""
        self._told: float | None = None
        """The lag at the last `on_change`."""

    @property
    def lag(self) -> float:
        """How far it is behind the gateway's wall clock. Negative if it is ahead."""
        return self._offset + self._came.wall - self._came.steady

    @property
    def keeps_pace(self) -> bool:
        """Whether the last two intervals between samples were alike."""
        return self._step / OVERDUE < self._step_before < self._step * OVERDUE

    def lateness(self, sample: Sample, now: Instant) -> float | None:
        """How long before now the tag's latest sample was taken. None if its time does not say.

        A state that is retained, or that is found on connecting, may be of any age.
        """
        if sample is self._sample:
            return self._late + (now.steady - self._came.steady) if self._is_placed else None
        self._sample, time, steady = sample, sample.time, now.steady
        if time == sample.received or sample.retained or sample.initial or sample.historical:
            self._is_placed, self.is_repeat, self._usual_until = False, False, -math.inf
            return None
        step, late = time - self._time, steady - time - self._offset
        if 0.0 <= late <= ON_TIME and step > 0.0 and steady < self._usual_until:
            self._time, self._came, self._late = time, now, late
            self._step, self._step_before = step, self._step
            return late
        self._is_placed, self.is_repeat, self._usual_until = False, False, -math.inf
        self.doubt = 0.0
        if late < PLAINLY_LATE:
            self._level = None
        elif steady != self._came.steady and self._stands_still(late, steady, step < 0.0):
            self.revised -= late
            late, step = 0.0, math.inf
        if step <= 0.0:  # as for the first sample too
            if step > -LONGEST_REPEAT or (time >= self._backlog_began and not self._is_draining(steady)):
                self.is_repeat = True
                return None
            late, step = self._guess(sample, now), 0.0
        elif late >= PLAINLY_LATE:
            if self._late < PLAINLY_LATE:
                self._backlog_began = time
        elif late >= 0.0:  # only drift may raise the offset, or falling slowly behind would never show
            if late < (drift := _DRIFT * (steady - self._adjusted)) + ON_TIME:
                late = late - drift if late > drift else 0.0
        elif self._were_later(sample, steady, -late):
            self.revised -= late
            late = 0.0
        elif late > -PLAINLY_LATE:
            late = 0.0
        else:
            late, step = self._guess(sample, now), 0.0
        was_late = self._late
        self._time, self._came, self._offset = time, now, steady - time - late
        self._step, self._step_before = step, self._step
        self._late, self._is_placed, self._adjusted = late, True, steady
        if step == 0.0 or self._offset < self._floor:
            self._begin_guess(sample, now)
        elif steady >= self._review_at and min(late, was_late) < PLAINLY_LATE:
            self._confirm(sample, now)
        elif late <= ON_TIME:
            self._usual_until = self._review_at
        return late

    def saved(self) -> SavedClock | None:
        """None if it has only been guessed from a backlog, as well as it can be from the next."""
        return None if self._told is None else SavedClock(round(self.lag, 3), self._time)

    def restore(self, saved: SavedClock, now: Instant) -> None:
        """Steady time leaves out how long the power was off, so this goes by the wall clock."""
        self._time, self._came, self._offset = saved.time, now, saved.lag + now.steady - now.wall
        self._floor, self._review_at = self._offset - COARSEST_STAMP, now.steady
        self.is_known, self._told, self._adjusted = True, saved.lag, now.steady

    def _is_draining(self, steady: float) -> bool:
        return self._late >= PLAINLY_LATE and steady - self._came.steady < LONGEST_PAUSE

    def _stands_still(self, late: float, steady: float, is_behind: bool) -> bool:
        """Whether lateness has stayed level for too long to be a backlog's.

        A sample may be behind an earlier one. That needs less patience, since repeats come at once.
        """
        if self._level is None or abs(late - self._level[1]) > COARSEST_STAMP:
            self._level = steady, late
        elif steady - self._level[0] > (PLAINLY_LATE if is_behind else LONGEST_STANDSTILL):
            self._level, self._review_at = None, steady
        return self._level is None

    def _were_later(self, sample: Sample, steady: float, early: float) -> bool:
        """Whether a sample that seems `early` shows those before to have been late, and no clock set."""
        if self.dating.comes_in_batches and steady == self._came.steady:
            return early < LONGEST_BACKLOG
        if self.is_known or early >= LONGEST_BACKLOG:
            return False
        # A bridge's backlog has no mark. It catches up with the present, which a clock that is set passes.
        return early < PLAINLY_LATE or sample.replayed or sample.time - sample.received < COARSEST_STAMP

    def _guess(self, sample: Sample, now: Instant) -> float:
        """The lateness of the first sample, or of the first since the clock was set."""
        age, is_first = sample.received - sample.time, self._time == math.inf
        if not (sample.replayed or self._is_draining(now.steady)):
            # A server sends a change some time after it, with its next publish.
            return age if 0.0 < age < COARSEST_STAMP and not self.dating.is_dated else 0.0
        most = LONGEST_BACKLOG if is_first else max(0.0, now.steady - self._time - self._offset)
        if -PLAINLY_LATE < age < most + COARSEST_STAMP:  # a clock is mostly right, or set right
            return min(max(age, 0.0), most)
        if is_first:
            return 0.0
        if self.keeps_pace:
            return max(0.0, most - self._step)
        self.doubt = most
        return most

    def _begin_guess(self, sample: Sample, now: Instant) -> None:
        self.is_known, self._level = False, None
        self._floor, self._review_at = self._offset - COARSEST_STAMP, now.steady + PLAINLY_LATE
        if not (sample.replayed or self._late >= PLAINLY_LATE):  # a tag may not speak again for days
            self._tell(sample, now)

    def _confirm(self, sample: Sample, now: Instant) -> None:
        self.is_known = True
        if self._late < PLAINLY_LATE and self._time - self._backlog_began > _REVIEW_EVERY:
            self._backlog_began = math.inf
        self._floor, self._review_at = self._offset - COARSEST_STAMP, now.steady + _REVIEW_EVERY
        self._tell(sample, now)

    def _tell(self, sample: Sample, now: Instant) -> None:
        told, lag = self._told, self.lag
        if self.dating.is_dated and (told is None or abs(lag - told) > COARSEST_STAMP):
            self._told = lag
            self._on_change(sample.tag.name, told is None and abs(lag) > PLAINLY_LATE, now)


class OwnClock(DeviceClock):
    """The gateway's clock, by which a calculated figure is dated."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(Dating(is_dated=True, comes_in_batches=True, is_figure=True), lambda *_: None)
        self.is_known = True

    def lateness(self, sample: Sample, now: Instant) -> float | None:
        is_untimed = sample.retained or marks_lost_value(sample)
        return None if is_untimed else max(0.0, sample.received - sample.time)
