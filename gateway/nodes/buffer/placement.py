"""Says when each of a tag's samples was taken, from the times that its device gives. No clock need be right.

A sample is *late* by as much as it took longer to come than the last one that was on time.
"""

from dataclasses import dataclass

from connectors.contract import Sample
from gateway.core.device_clock import LONGEST_REPEAT, ON_TIME, PLAINLY_LATE

LONGEST_FALTER = 2.0
"""Seconds for which a backlog may fail to catch up, or times may repeat. After that, the clock was set."""
_PLAINLY_EARLY = -PLAINLY_LATE


@dataclass(slots=True)
class Placement:
    """What is known of the clock that dates one tag's samples."""

    time: float = 0.0
    """The device's time of the last usable sample."""
    received: float = 0.0
    """The wall time at which that came, if it was late."""
    pace: float = 0.0
    """The seconds from the sample before to that one. 0 if no backlog may carry the value on."""
    offset: float | None = None
    """Steady time less the device's, for a sample that comes on time."""
    late: float = 0.0
    """How much later than that the last sample came, while a backlog drains."""
    gain: tuple[float, float] = (0.0, 0.0)
    """The steady time at which that backlog began or last caught up plainly, and how late it was then."""
    is_guess: bool = False
    """Whether the clock was set during that backlog, by an amount that is not known."""
    went_back: tuple[float, float] | None = None
    """The steady time since which samples have come that are not past `time`, and what that was."""

    def since_last(self, steady: float) -> float:
        """The seconds from when the last sample was taken."""
        return steady - self.time - (self.offset or 0.0)

    def lateness(self, sample: Sample, steady: float) -> float:
        """How long before `steady` a sample was taken, if it is part of a backlog. Otherwise 0."""
        if not self._can_place(sample):
            return 0.0
        if (once_set := self._lateness_if_set(sample, steady)) is not None:
            return once_set if once_set > ON_TIME else 0.0
        late = self.since_last(steady) - (sample.time - self.time)
        if late <= ON_TIME or sample.time < self.time:
            return 0.0
        is_same_again = sample.received == self.received and late > self.late + ON_TIME
        if sample.time == self.time and (is_same_again or not self.late):
            return 0.0  # the clock stands still, or a heartbeat repeats the sample
        if not self.late:
            return late
        is_draining = sample.replayed or late < self.late or steady - self.gain[0] < LONGEST_FALTER
        return late if is_draining else 0.0

    def must_guess(self, sample: Sample, steady: float) -> bool:
        """Whether a sample is of a backlog, and a setting of the clock hides when it was taken."""
        if self._has_jumped(sample, steady):
            return self._is_in_backlog(steady) and self._lateness_if_right(sample, steady) is None
        return self.is_guess and self.lateness(sample, steady) > 0.0

    def place_usual(self, sample: Sample, steady: float, earliest: float) -> float | None:
        """The short way to place a good, live sample after another. None if it must go the long."""
        time, offset, late = sample.time, self.offset, 0.0
        if is_dated := time != sample.received:
            if offset is None or time < self.time:
                return None
            if (late := steady - time - offset) < _PLAINLY_EARLY:
                return None
        if late > ON_TIME or self.late:
            if steady - late < earliest or (time == self.time and late > PLAINLY_LATE > self.late):
                return None
            self.pace = time - self.time
            return self._follow(sample, steady, self.lateness(sample, steady))
        self.pace = time - self.time
        self.time = time
        if is_dated:
            self.offset = steady - time
        return steady

    def _follow(self, sample: Sample, steady: float, late: float) -> float:
        """Note a sample's time and how late it is. Returns the steady time at which it was taken."""
        if late or sample.time != self.time or self.offset is None:
            self.offset = steady - sample.time - late
        if not late:
            self.is_guess = False
        elif not (self.late and late > self.gain[1] - ON_TIME):
            self.gain = steady, late
        self.late, self.time, self.received = late, sample.time, sample.received
        return steady - late

    def _is_out_of_turn(self, steady: float) -> bool:
        """Note a sample that is not past the last. It is a repeat or was overtaken, unless that goes on."""
        if self.went_back is None or self.went_back[1] != self.time:
            self.went_back = steady, self.time
        return steady - self.went_back[0] < LONGEST_FALTER

    def _can_place(self, sample: Sample) -> bool:
        is_found = sample.initial or sample.retained
        return self.offset is not None and sample.time != sample.received and not is_found

    def _has_jumped(self, sample: Sample, steady: float) -> bool:
        """Whether a sample seems plainly from before the last one, or from after its own arrival."""
        step = sample.time - self.time
        return not -PLAINLY_LATE <= step <= self.since_last(steady) + PLAINLY_LATE and self._can_place(sample)

    def _is_in_backlog(self, steady: float) -> bool:
        return self.late > PLAINLY_LATE and self.since_last(steady) - self.late < LONGEST_FALTER

    def _lateness_if_set(self, sample: Sample, steady: float) -> float | None:
        """None unless the clock has been set. One that was set wrong is taken to have kept its pace."""
        if not self._has_jumped(sample, steady):
            return None
        if (late := self._lateness_if_right(sample, steady)) is not None:
            return late
        if self._is_in_backlog(steady) and not 0.0 < self.time - sample.time < LONGEST_REPEAT:
            return self.since_last(steady) - self.pace
        return None

    def _lateness_if_right(self, sample: Sample, steady: float) -> float | None:
        """A clock that is set is mostly set right. None if that cannot be, after the sample before."""
        late, most = sample.received - sample.time, self.since_last(steady)
        has_followed = self.pace or self.late  # the time of a value that was only found may be any age
        return min(late, most) if has_followed and -PLAINLY_LATE < late < most + PLAINLY_LATE / 2 else None

    def shift(self, seconds: float) -> None:
        if self.late:
            self.gain = self.gain[0] + seconds, self.gain[1]
        if self.offset is not None:
            self.offset += seconds
        if self.went_back:
            self.went_back = self.went_back[0] + seconds, self.went_back[1]
