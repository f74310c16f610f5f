"""Times a wait by when samples were taken, for when a batch or a backlog brings them all at once.

A clock that has been seen live is known, however wrong it is, and a `Timeline` places its samples. Until
then, as after a restart, a tag's times are compared with its own earlier ones.
"""

import math

import msgspec

from connectors.contract import Sample
from gateway.core.clock import Instant
from gateway.tags.calculated.timeline import LONGEST_BACKLOG, PLAINLY_LATE, Timeline
from gateway.tags.dating import Dating
from gateway.tags.fast_clocks import LONGEST_REPEAT

_COARSEST_STAMP = 1.0
"""Seconds. Live samples that are stamped in whole seconds can seem this much further apart than they are."""
_JITTER = 0.5
"""A sample that takes about as long to come as its tag's usually do is on time, and teaches nothing."""


class _Arrival(msgspec.Struct, array_like=True, gc=False):
    """A sample's tag and own time, the steady time at which it came, and whether it was old news."""

    tag: str
    time: float
    came: float
    is_replayed: bool

    def gain_since(self, earlier: "_Arrival") -> float:
        """How much further apart two samples were taken than they came."""
        return (self.time - earlier.time) - (self.came - earlier.came)


class Stopwatch(msgspec.Struct):
    """Says when a wait is over by the devices' clocks, though not yet by the gateway's.

    It is shown every sample, also between waits, since that is how it comes to know each clock.
    """

    timeline: Timeline = msgspec.field(default_factory=Timeline)
    ends: float = math.inf
    """By the timeline."""
    due: float = math.inf
    """The steady time at which the wait is over anyway."""
    last: _Arrival | None = None
    """The last sample, if it had a time of its own and may have been late."""
    usual_delays: dict[str, float] = {}
    """By tag, from a sample's own time to its arrival, while only the gateway's timer can end the wait."""
    unknown: dict[str, _Arrival] = {}
    """The tags whose clocks are not known yet, each with a sample that may have come on time."""
    firsts: dict[str, _Arrival] = {}
    """The sample that began the wait, and the first in it of each of those tags."""

    def note(self, sample: Sample, now: Instant, dating: Dating) -> bool:
        """Take in a sample, and return whether the wait was over by the time that it was taken."""
        name, delay = sample.tag.name, sample.received - sample.time
        is_prompt = -_JITTER < delay - self.usual_delays.get(name, math.inf) < _JITTER and not sample.replayed
        if is_prompt or not _is_timed(sample, dating):
            self.last = None
            return False
        timeline, is_bunched = self.timeline, sample.replayed or dating.comes_in_batches
        arrival = self.last = _Arrival(name, sample.time, now.steady, sample.replayed)
        is_known = name in timeline.devices and name not in self.unknown
        is_over = not is_known and self._is_over_by_own_times(arrival, sample, is_bunched)
        is_over |= self._is_over_by_timeline(arrival, now, is_bunched)
        began_late = now.steady < self.due and self.ends + timeline.behind < self.due - _JITTER
        if is_known and timeline.heard == now.steady and not (timeline.late or began_late):
            self.usual_delays[name] = delay
        elif timeline.late > PLAINLY_LATE:
            self.usual_delays.pop(name, None)
        return is_over

    def start(self, seconds: float, now: Instant, most_late: float = math.inf) -> None:
        """Begin a wait when the last sample was taken, but no more than `most_late` before now."""
        late = min(self.lateness(now), most_late)
        if late > _JITTER:
            self.usual_delays.clear()
        self.ends = now.steady - self.timeline.behind - late + seconds
        self.due, last = now.steady + seconds, self.last
        self.firsts = {last.tag: last} if last and last.came == now.steady and most_late == math.inf else {}

    def lateness(self, now: Instant) -> float:
        """How far behind the present the samples are."""
        timeline = self.timeline
        if self.last is None or self.last.tag not in timeline.devices:
            return 0.0
        reached = max(timeline.present(now, may_leap=True).steady, timeline.taken.steady)
        return now.steady - timeline.behind - reached

    def cut(self) -> None:
        """The gateway has lost sight of the tags."""
        if self.timeline.devices and not self.timeline.is_cut:
            self.timeline.cut()
        self.usual_delays.clear()

    @property
    def has_bridged_gap(self) -> bool:
        """Whether the last sample is of a backlog, which tells what has happened since the `cut`."""
        timeline = self.timeline
        if self.last is None or self.last.tag not in timeline.devices:
            return bool(self.last and self.last.is_replayed)
        return not timeline.is_cut and (timeline.is_unbroken or timeline.late > PLAINLY_LATE)

    def forget(self, tag: str) -> None:
        for by_tag in self.timeline.devices, self.usual_delays, self.unknown, self.firsts:
            by_tag.pop(tag, None)

    def _is_over_by_timeline(self, arrival: _Arrival, now: Instant, is_bunched: bool) -> bool:
        timeline, device = self.timeline, self.timeline.devices.get(arrival.tag)
        if arrival.is_replayed if device is None else 0 <= device.time - arrival.time < LONGEST_REPEAT:
            return False  # nothing says how late it is, or it has come before
        timeline.place((arrival.tag, arrival.time), arrival.is_replayed, False, now)
        if (overrun := timeline.taken.steady - self.ends) < 0:
            return False
        return is_bunched or now.steady > self.due or overrun + self.due - now.steady > _COARSEST_STAMP

    def _is_over_by_own_times(self, arrival: _Arrival, sample: Sample, is_bunched: bool) -> bool:
        """A tag that may send only changes is compared with another, but only in a broker's backlog."""
        before = self.unknown.setdefault(arrival.tag, arrival)
        first = self.firsts.setdefault(arrival.tag, arrival)
        began_in_backlog = first is not arrival and first.is_replayed and arrival.came < self.due
        if before.is_replayed or arrival.gain_since(before) > _COARSEST_STAMP:
            self.unknown[arrival.tag] = arrival
        elif arrival.came - before.came >= _COARSEST_STAMP and not began_in_backlog:
            del self.unknown[arrival.tag]
            return False
        if first is arrival and arrival.is_replayed:
            first = next(iter(self.firsts.values()))
        if not self.due - first.came <= arrival.time - first.time <= LONGEST_BACKLOG or first is arrival:
            return False
        # A bridge's backlog has no mark. It catches up with the present, which a clock that is set passes.
        may_be_backlog = first.is_replayed or sample.time - sample.received < _COARSEST_STAMP
        return is_bunched or (may_be_backlog and arrival.gain_since(first) > _COARSEST_STAMP)


def _is_timed(sample: Sample, dating: Dating) -> bool:
    """A state that is retained, or that a server tells on connecting, may be of any age."""
    if sample.retained or not (dating.is_dated or sample.replayed):
        return False
    if dating.is_figure:
        return sample.value is not None or sample.time != sample.received
    return sample.time != sample.received and not sample.initial
