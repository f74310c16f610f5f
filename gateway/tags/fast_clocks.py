"""Learns how far ahead devices' clocks are, so that an old sample from one cannot pass for new.

A slow clock needs no such care: its samples seem older than they are, which refuses and never permits.
"""

from collections.abc import Callable

import msgspec

from connectors.contract import Sample
from gateway.core.clock import Instant
from gateway.tags.calculated.timeline import LONGEST_STANDSTILL

CLOCK_TOLERANCE = 2.0
"""Many devices stamp in whole seconds, and no two clocks quite agree."""
LONGEST_REPEAT = 60.0
"""A broker sends no older message again. A longer step back is the device's clock being set."""


class _FastClock(msgspec.Struct, gc=False):
    """What one tag's samples have shown of its device's clock."""

    ahead: float
    latest: float
    """The latest time that it has given."""
    since: float
    """The steady time since which it has been about this far ahead."""
    level: tuple[float, float] | None = None
    """Since what steady time its samples have been about as late as now, and how late that is."""


class FastClocks:
    """Knows the tags whose samples have been dated in the future, and by how much."""

    def __init__(self) -> None:
        self.by_tag: dict[str, _FastClock] = {}

    def age(self, sample: Sample) -> float:
        """How old a sample that has been noted was when it arrived."""
        clock, age = self.by_tag.get(sample.tag.name), sample.received - sample.time
        return age + clock.ahead if clock and age else age

    def is_known(self, tag: str, now: Instant) -> bool:
        """Whether a fast clock has kept its lead for a while. Until then its samples may be a backlog."""
        return now.steady - self.by_tag[tag].since > CLOCK_TOLERANCE

    def note(self, sample: Sample, now: Instant) -> None:
        name, ahead = sample.tag.name, sample.time - sample.received
        clock = self.by_tag.get(name)
        if not ahead:
            return
        if clock is None or ahead > clock.ahead + CLOCK_TOLERANCE / 2:
            clock = self.by_tag[name] = _FastClock(ahead, sample.time, now.steady)
        elif self._was_set_back(clock, sample, now):
            clock.ahead, clock.latest, clock.level = ahead, sample.time, None
        if clock.ahead <= CLOCK_TOLERANCE:
            del self.by_tag[name]

    def keep_only(self, is_kept: Callable[[str], object]) -> None:
        self.by_tag = {name: clock for name, clock in self.by_tag.items() if is_kept(name)}

    def _was_set_back(self, clock: _FastClock, sample: Sample, now: Instant) -> bool:
        if sample.replayed:
            return False
        if sample.time < clock.latest - LONGEST_REPEAT:
            return True
        clock.latest, late = max(clock.latest, sample.time), self.age(sample)
        if clock.level is None or abs(late - clock.level[1]) > CLOCK_TOLERANCE / 2:
            clock.level = now.steady, late
        return now.steady - clock.level[0] > LONGEST_STANDSTILL
