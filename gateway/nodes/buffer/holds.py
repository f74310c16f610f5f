"""Tracks the value that a tag holds between its samples, and the moment from which each sample holds."""

from dataclasses import dataclass

import msgspec

from connectors.contract import Json, Quality, Sample
from gateway.core.device_clock import OVERDUE, PLAINLY_LATE
from gateway.nodes.buffer.placement import Placement

SHORTEST_BEAT = 1.0
"""Seconds. A faster pace is lost in the network's jitter."""
STEADY_BEATS = 10
"""So many beats show that a tag keeps a pace."""
MOST_MISSED_BEATS = 5


class HeldValue(msgspec.Struct, array_like=True, gc=False):
    """One value, and the steady times between which it was held."""

    value: Json
    since: float
    until: float
    is_retained: bool


@dataclass(slots=True)
class Hold(Placement):
    """A tag's latest value, as one group of a buffer has been told it."""

    value: Json = None
    """None after a device's bad sample."""
    quality: Quality = "bad"
    unit: str | None = None
    since: float = 0.0
    until: float | None = None
    """When it ceased to be known, if no new value says so. A backlog may yet move that either way."""
    is_gone: bool = False
    """The tag has left the group, so later windows do not list it."""
    is_retained: bool = False
    is_relayed: bool = False
    """See `Tag.is_relayed`."""
    is_usual: bool = False
    """A good, live value that is not the tag's first and has no fields: the next can go the short way."""
    lead: float | None = 0.0
    """While the tag's very first samples come at one instant, how long before it the earliest was taken."""
    beat: float = 0.0
    """The seconds after which it last sent an unchanged value, as no tag does that sends only changes."""
    repeated: float = 0.0
    """The seconds of all such waits since one that was unlike them."""
    patience: float = 0.0
    """Once that is a steady pace, the longest silence through which the value is known. Until then 0."""

    @property
    def is_known(self) -> bool:
        return self.value is not None and self.until is None

    def is_silent(self, steady: float) -> bool:
        """Whether a tag that keeps a pace has missed too many beats by then."""
        return 0.0 < self.patience < steady - self.since

    def held_until(self, until: float) -> HeldValue:
        ends = until if self.until is None else min(until, self.until)
        ends = self.since + self.beat if self.is_silent(ends) else ends
        return HeldValue(self.value, self.since, ends, self.is_retained)

    def held_into_backlog(self, until: float) -> HeldValue:
        """As `held_until`, where a backlog has got that far without a sample of this tag."""
        if self._outlasts_outage(until):
            return HeldValue(self.value, self.since, until, self.is_retained)
        return self.held_until(until)

    def note_repeat(self, seconds: float) -> None:
        """Learn the pace of a relayed tag, whose sample has the same value as the one so long before.

        Only a whole value shows one: a field also repeats when the device sends a change in another.
        """
        if not self.patience:
            beat = seconds if seconds > SHORTEST_BEAT else SHORTEST_BEAT
            is_alike = self.beat / OVERDUE < beat < self.beat * OVERDUE
            self.beat, self.repeated = beat, seconds + (self.repeated if is_alike else 0.0)
            self.patience = (MOST_MISSED_BEATS + 1) * beat if self.repeated >= STEADY_BEATS * beat else 0.0

    def end_silence(self) -> float:
        """Forget the pace that the tag has not kept. Returns the seconds for which its value was known."""
        self.repeated = self.patience = 0.0
        return self.beat

    def resume(self, sample: Sample, steady: float) -> None:
        """Let a value that an outage ended hold on, if its backlog begins with the sample that was due."""
        is_of_backlog = sample.replayed and not (sample.retained or sample.historical)
        is_dated = sample.time != sample.received
        if is_of_backlog and is_dated and self._outlasts_outage(steady - self.lateness(sample, steady)):
            self.until = None

    def _outlasts_outage(self, steady: float) -> bool:
        """Whether its next sample was not overdue by then. Otherwise the broker may have lost some."""
        return not self.is_known and 0.0 < self.since_last(steady) < OVERDUE * self.pace

    def place(self, sample: Sample, value: Json, steady: float) -> tuple[float, bool]:
        """The steady time at which a sample was taken, and whether `value` replaces the one that is held."""
        time = sample.time
        age = max(sample.received - time if self.offset is None else steady - time - self.offset, 0.0)
        if sample.historical:
            return steady - age, False
        late = self.lateness(sample, steady)
        if sample.quality == "bad":
            return steady - late, True
        if self._lateness_if_set(sample, steady) is not None:
            self.is_guess = self.must_guess(sample, steady)
            return self._follow(sample, steady, late), True
        is_found = sample.initial or sample.retained  # current, however old its time
        if self.is_known and not is_found and time != sample.received:
            is_repeat = time == self.time and value == self.value and age > PLAINLY_LATE > self.late
            if (time < self.time or (is_repeat and self.is_usual)) and self._is_out_of_turn(steady):
                return steady if is_repeat else steady - age, False  # a heartbeat is such a repeat too
        self.pace = time - self.time if self.time and self.is_known and not is_found else 0.0
        return self._follow(sample, steady, late), True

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
        Placement.shift(self, seconds)  # a dataclass with slots has no bare `super`
        self.since += seconds
        if self.until is not None:
            self.until += seconds
