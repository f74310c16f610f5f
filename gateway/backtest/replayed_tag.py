"""Turns what history recorded of a tag into samples, whether it comes from the store or from an export."""

import math
from collections.abc import Callable

from connectors.contract import Json, Sample, Tag, Unsuitable
from connectors.settings import TagSettings
from gateway.history.answers import Replayed


class ReplayedTag:
    """Gives the samples of one tag that this config would have had."""

    def __init__(
        self, tag: Tag, entry: TagSettings, rescale: Callable[[Json], Json] | None, rescales_from: float = 0.0
    ) -> None:
        self.tag, self.rescale, self.rescales_from = tag, rescale, rescales_from
        self._max_age, self._carries_events = entry.max_age or math.inf, entry.carries_events
        self._bad_from = -math.inf
        """When the rehearsed gateway takes it for bad by itself, with no further sample."""

    def sample(self, record: Replayed, start: float) -> Sample | None:
        time, _, value, quality, initial, replayed, retained, historical, is_gap = record
        if (is_gap and time >= self._bad_from) or (initial and time <= start and self._carries_events):
            return None  # it is bad already, or it is an event from before the span
        if self.rescale and quality != "bad" and time >= self.rescales_from:
            try:
                value = self.rescale(value)
            except Unsuitable:
                value, quality = None, "bad"
        if not historical:
            self._bad_from = time if quality == "bad" else time + self._max_age
        return Sample(self.tag, value, quality, time, time, replayed, retained, historical, None, initial)
