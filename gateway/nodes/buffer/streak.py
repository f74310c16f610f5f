"""Gathers the usual samples of a tag that has a window to itself, to be summarised many at a time.

With thousands of windows, each has left the processor's cache before its next sample comes. Fetching it
then costs more than the arithmetic, so it is fetched once for a streak of samples.
"""

import math

from connectors.contract import Sample
from connectors.values import LARGEST_SUMMED
from gateway.core.clock import Instant
from gateway.core.message import Message
from gateway.nodes.buffer.window import Window

MOST_WAITING = 16
_LEAST_SUMMED = -LARGEST_SUMMED


class Streak:
    """Good, live numbers that came in order, and that can neither close nor grow their window.

    After `settle`, the window is as if each had been given to its `add`. Nothing else may happen to the
    window before that.
    """

    __slots__ = (
        "_due",
        "_earliest",
        "_hold",
        "_last",
        "_now",
        "_waiting",
        "_window",
        "group",
        "series",
        "tag",
    )

    def __init__(self, group: str, window: Window, series: int | None, now: Instant) -> None:
        """It follows the window's last message, which `Window.can_take_streak` must allow."""
        assert window.last
        self.group, self.tag = group, window.last.result.tag
        self.series = series
        """The number that the log has for the tag's usual samples, if it is known."""
        self._earliest = window.earliest
        self._window, self._hold = window, window.holds[self.tag.name]
        self._due = math.inf if window.due is None else window.due
        self._last, self._now = window.last, now
        self._waiting: list[float] = []
        """Each value and its steady time, with no tuple to collect."""

    @property
    def count(self) -> int:
        """Of the samples that wait."""
        return len(self._waiting) // 2

    def takes(self, message: Message, sample: Sample, now: Instant) -> bool:
        """Add the message, if it is one of the streak."""
        value, steady, origin = sample.value, now.steady, message.origin
        if (
            not ((type(value) is float or type(value) is int) and _LEAST_SUMMED < value < LARGEST_SUMMED)
            or sample.quality != "good"
            or sample.replayed
            or origin.replayed
            or origin.retained
            or origin.depth
            or origin.ceiling != "allow"
            or steady >= self._due
        ):
            return False
        if (taken := self._hold.place_usual(sample, steady, self._earliest)) is None:
            return False
        self._last, self._now, waiting = message, now, self._waiting
        waiting += (value, taken)
        if len(waiting) == 2 * MOST_WAITING:
            self.settle()
        return True

    def settle(self) -> None:
        """Put the waiting samples into the window."""
        if waiting := self._waiting:
            self._window.add_streak(waiting[::2], waiting[1::2], self._last, self._now)
            waiting.clear()
