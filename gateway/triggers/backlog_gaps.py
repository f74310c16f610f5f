"""Finds where a tag was silent while the gateway was stopped, by the times in its broker's backlog."""

import math
from typing import NamedTuple

from connectors.contract import Sample
from gateway.core.device_clock import PLAINLY_LATE

MOST_GAPS = 100


class Gap(NamedTuple):
    """Two samples with none between them."""

    since: float
    """When the first was taken, by the gateway's clock."""
    before: Sample
    after: Sample


class BacklogGaps:
    """Collects the long gaps in one tag's backlog. Only its end shows which of them are sure."""

    def __init__(self, first: Sample, shortest: float, lag: float) -> None:
        """`lag` is how far the tag's clock was behind the gateway's before the backlog."""
        self._first = self._last = first
        self._shortest, self._lag = shortest, lag
        self._least_delay = math.inf
        self._gaps: list[Gap] = []

    def note(self, sample: Sample) -> bool:
        """Take the next sample. False if it ends a gap for which there is no room."""
        last, self._last = self._last, sample
        self._least_delay = min(self._least_delay, sample.received - sample.time)
        # The first may be a redelivery, from before a start that a full broker has dropped.
        if sample.time - last.time < self._shortest or last.time <= self._first.time:
            return True
        if has_room := len(self._gaps) < MOST_GAPS:
            self._gaps.append(Gap(last.time + self._lag, last, sample))
        return has_room

    def sure(self, started: float) -> list[Gap]:
        """Those that ended before the gateway `started`. A later one may be an end that was dropped."""
        if abs(self._least_delay - self._lag) > PLAINLY_LATE:  # the clock may have been set
            return []
        return [gap for gap in self._gaps if gap.after.time + self._lag < started - PLAINLY_LATE]
