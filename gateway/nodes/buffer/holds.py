"""Tracks the value that a tag holds between its samples, and the moment from which each sample holds."""

from dataclasses import dataclass

import msgspec

from connectors.contract import Json, Quality, Sample
from gateway.tags.calculated.over_time import OVERDUE

ON_TIME = 0.1
"""A sample that took no more than this longer to arrive than the one before holds from its arrival."""
LONGEST_FALTER = 2.0
"""Seconds for which a backlog may fail to catch up. After that, its delay is a clock that has been set."""


class HeldValue(msgspec.Struct, array_like=True, gc=False):
    """One value, and the steady times between which it was held."""

    value: Json
    since: float
    until: float
    is_retained: bool


@dataclass(slots=True)
class Hold:
    """A tag's latest value, as one group of a buffer has been told it."""

    value: Json = None
    """None after a bad sample."""
    quality: Quality = "bad"
    unit: str | None = None
    since: float = 0.0
    until: float | None = None
    """When it ceased to be known, other than by a sample that reached the buffer."""
    is_gone: bool = False
    """The tag has left the group, so later windows do not list it."""
    is_retained: bool = False
    is_usual: bool = False
    """A good, live value that is not the tag's first and has no fields: the next can go the short way."""
    time: float = 0.0
    """The device's time of the last usable sample."""
    pace: float = 0.0
    """The seconds from the sample before to that one. 0 if no backlog may carry the value on."""
    lapsed: Json = None
    """The value that was ended by a bad sample which no device sent, such as that of a lost link."""
    offset: float | None = None
    """Steady time less the device's, at the last sample that came on time. Neither clock need be right."""
    late: float = 0.0
    """How much later than that the last sample came, while a backlog drains."""
    lead: float | None = 0.0
    """While the tag's very first samples come at one instant, how long before it the earliest was taken."""
    gain: tuple[float, float] = (0.0, 0.0)
    """The steady time at which that backlog began or last caught up plainly, and how late it was then."""

    @property
    def is_known(self) -> bool:
        return self.value is not None and self.until is None

    def held_until(self, until: float) -> HeldValue:
        ends = until if self.until is None else min(until, self.until)
        return HeldValue(self.value, self.since, ends, self.is_retained)

    def lateness(self, sample: Sample, steady: float) -> float:
        """How long before `steady` a sample was taken, if it is part of a backlog. Otherwise 0."""
        if self.offset is None or sample.time == sample.received or sample.initial or sample.retained:
            return 0.0
        late = steady - sample.time - self.offset
        if late <= ON_TIME or sample.time < self.time:
            return 0.0
        if not self.late:
            return 0.0 if sample.time == self.time else late  # its clock may be standing still
        is_draining = sample.replayed or late < self.late or steady - self.gain[0] < LONGEST_FALTER
        return late if is_draining else 0.0

    def resume(self, sample: Sample) -> None:
        """Let a value that an outage ended hold on, if its backlog begins with the sample that was due.

        A longer wait for that sample may mean that the broker has lost some.
        """
        is_of_backlog = sample.replayed and not (sample.retained or sample.historical)
        is_next = sample.time != sample.received and 0.0 < sample.time - self.time < OVERDUE * self.pace
        if is_of_backlog and is_next:
            self.value, self.until = self.lapsed if self.value is None else self.value, None

    def place(self, sample: Sample, steady: float) -> tuple[float, bool]:
        """The steady time at which a sample was taken, and whether it replaces the value that is held."""
        time = sample.time
        late = sample.received - time if self.offset is None else steady - time - self.offset
        if sample.historical:
            return steady - max(late, 0.0), False
        if sample.quality == "bad":
            self.lapsed = self.value if time == sample.received and not sample.replayed else None
            return steady - self.lateness(sample, steady), True
        is_found = sample.initial or sample.retained  # current, however old its time
        is_overtaken = time < self.time and time != sample.received and self.is_known and not is_found
        self.pace = time - self.time if self.time and self.is_known and not is_found else 0.0
        taken = self._follow_clock(sample, steady)
        return (steady - max(late, 0.0), False) if is_overtaken else (taken, True)

    def place_usual(self, sample: Sample, steady: float, may_be_late: bool) -> float | None:
        """The short way of `place`, for a good, live sample after another. None if it must go the long."""
        time, offset, is_late = sample.time, self.offset, self.late > 0.0
        if is_dated := time != sample.received:
            if offset is None or time < self.time:
                return None
            is_late = is_late or steady - time - offset > ON_TIME
        if is_late and not may_be_late:
            return None
        self.pace = time - self.time
        if is_late:
            return self._follow_clock(sample, steady)
        self.time = time
        if is_dated:
            self.offset = steady - time
        return steady

    def _follow_clock(self, sample: Sample, steady: float) -> float:
        """Note a sample's time and how late it is. Returns the steady time at which it was taken."""
        late = self.lateness(sample, steady)
        if not late:
            self.offset = steady - sample.time
        elif not (self.late and late > self.gain[1] - ON_TIME):
            self.gain = steady, late
        self.late, self.time = late, sample.time
        return steady - late

    def lead_gained(self, sample: Sample, steady: float, earliest: float) -> float:
        """How much earlier than they seemed a tag's first samples were, now that a newer came with them.

        There was no sample before them to tell that they were late.
        """
        if self.lead is None or steady != self.since or sample.time == sample.received or sample.historical:
            self.lead = None
            return 0.0
        gained = min(sample.time - self.time, steady - self.lead - earliest) if self.is_known else 0.0
        self.lead += max(gained, 0.0)
        return max(gained, 0.0)

    def shift(self, seconds: float) -> None:
        self.since += seconds
        if self.late:
            self.gain = self.gain[0] + seconds, self.gain[1]
        if self.until is not None:
            self.until += seconds
        if self.offset is not None:
            self.offset += seconds
