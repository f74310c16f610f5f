"""Finds where a tag was silent while the gateway was stopped, by the times in its broker's backlog."""

import math
from typing import NamedTuple

from connectors.contract import Sample
from gateway.core.device_clock import LONGEST_REPEAT, PLAINLY_LATE, DeviceClock

MOST_GAPS = 100


class Gap(NamedTuple):
    """Two samples with none between them."""

    since: float
    """When the first was taken, by the gateway's clock."""
    before: Sample
    after: Sample


class BacklogGaps:
    """Collects the long gaps in one tag's backlog. Only its end shows which of them are sure."""

    def __init__(self, first: Sample, shortest: float, clock: DeviceClock) -> None:
        """The `clock` must have had each sample already."""
        self._last, self._shortest = first, shortest
        self._clock, self._lag = clock, clock.lag
        self._news = int(not clock.is_repeat)
        self._repeats_until = first.time + LONGEST_REPEAT
        """Samples up to then may be redeliveries, from before a start that a full broker has dropped."""
        self._least_delay = math.inf
        self._gaps: list[Gap] = []

    def note(self, sample: Sample) -> bool:
        """Take the next sample. False if it ends a gap for which there is no room."""
        last, self._last = self._last, sample
        self._least_delay = min(self._least_delay, sample.received - sample.time)
        self._news += not self._clock.is_repeat
        if self._news == 2 and self._clock.keeps_pace:  # it began with the sample that was due at a stop
            self._repeats_until = -math.inf
        if sample.time - last.time < self._shortest:
            return True
        if last.time <= self._repeats_until:
            self._repeats_until = -math.inf
            return True
        if has_room := len(self._gaps) < MOST_GAPS:
            self._gaps.append(Gap(last.time + self._lag, last, sample))
        return has_room

    def sure(self, started: float) -> list[Gap]:
        """Those that ended before the gateway `started`. A later one may be an end that was dropped."""
        if abs(self._least_delay - self._lag) > PLAINLY_LATE:  # the clock may have been set
            return []
        return [gap for gap in self._gaps if gap.after.time + self._lag < started - PLAINLY_LATE]
