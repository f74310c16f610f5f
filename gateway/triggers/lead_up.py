"""The lead-up of a trigger: a few points of each tag's recent past, ready for when it fires.

A trigger fires in the stream lane, which may not wait for history. So it keeps these points itself, and is
given those from before its own start once, by `recall`.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import dropwhile, islice
from typing import Self

from connectors.contract import Json, Sample, Tag
from gateway.core.clock import Instant
from gateway.core.device_clock import DeviceClock
from gateway.triggers.base import Receiver

LEAD_UP_POINTS = 60
LEAD_UP_TAGS = 50
_SLOTS = 18
"""A span touches one more. At three points each, they and the value held at the start just fit."""
_THIN_AT = 3 * LEAD_UP_POINTS


class _Points:
    """One tag's values, on a time line that follows the device's clock where it can, and else steady time."""

    __slots__ = ("ahead", "times", "values")

    def __init__(self) -> None:
        self.times: list[float] = []
        self.values: list[Json] = []
        self.ahead = 0.0
        """How far the time line is ahead of steady time, given that the latest point is at its arrival."""

    def move_to(self, steady: float, ahead: float) -> None:
        """Set `ahead` for a sample that comes now."""
        times, place, self.ahead = self.times, steady + ahead, ahead
        if times and times[-1] > place:  # such as the gap that began when a lost link was noticed
            times[:] = [min(each, place) for each in times]

    def cut_down(self, span: float) -> None:
        """The span counts back from the last sample, so that a tag which fell silent still has a past."""
        times, values = self.times, self.values
        held = max(0, bisect_right(times, times[-1] - span) - 1) if times else 0
        del times[:held], values[:held]
        width = span / _SLOTS
        while len(times) > LEAD_UP_POINTS:
            kept, first = [0], 1
            while first < len(times):
                end = bisect_left(times, (times[first] // width + 1) * width, first + 1)
                kept += [first + index for index in _notable(values[first:end])]
                first = end
            times[:], values[:] = [times[index] for index in kept], [values[index] for index in kept]
            width *= 2


def _notable(values: list[Json]) -> Sequence[int]:
    """Where the lowest, the highest, a gap and the last of a slot's values are."""
    if len(values) <= 3:
        return range(len(values))
    try:
        notable = [min(values), max(values)]
    except TypeError:  # a gap, or values that have no order
        usable = [value for value in values if value is not None]
        ordered = [value for value in usable if isinstance(value, int | float)] or usable[:1]
        notable = [min(ordered), max(ordered)] if ordered else []
        notable += [None] * (len(usable) < len(values))
    return sorted({*map(values.index, notable), len(values) - 1})


class LeadUp:
    """Keeps the recent values of one trigger's tags, thinned in a way that keeps peaks and gaps."""

    def __init__(self, span: float) -> None:
        self._span = span
        self._points: defaultdict[str, _Points] = defaultdict(_Points)

    def recording(self, tag: Tag, receive: Receiver, clock: DeviceClock) -> Receiver:
        """A receiver that notes each sample, and then gives it to `receive`."""
        points, span = self._points[tag.name], self._span
        times, values = points.times, points.values

        def record(sample: Sample, now: Instant) -> None:
            if not sample.historical:
                if (late := clock.lateness(sample, now)) is not None:
                    points.move_to(now.steady, clock.revised - late)
                times.append(now.steady + points.ahead)
                values.append(sample.value)
                if len(times) >= _THIN_AT:
                    points.cut_down(span)
            receive(sample, now)

        return record

    def recall(self, name: str, past: Iterable[tuple[float, Json]], now: Instant) -> None:
        """Take in a tag's points from history, by wall time, as far as they are older than its own."""
        past = list(dropwhile(lambda point: point[1] is None, past))
        if not past:
            return
        points = self._points[name]
        present = now.steady + points.ahead
        until = points.times[0] - 1e-3 if points.times else present
        dated = ((present - (now.wall - wall), value) for wall, value in past)
        earlier = [(steady, value) for steady, value in dated if steady <= until]
        points.times[:0] = [steady for steady, _ in earlier]
        points.values[:0] = [value for _, value in earlier]

    def take_over(self, earlier: Self, is_tag: Callable[[str], object]) -> None:
        self._points.update({name: points for name, points in earlier._points.items() if is_tag(name)})

    def forget(self, name: str) -> None:
        self._points.pop(name, None)

    def of(self, tags: Iterable[str], now: Instant) -> dict[str, list[list[Json]]]:
        """By tag, pairs of seconds from now and value."""
        return {name: self._pairs(name, now) for name in islice(tags, LEAD_UP_TAGS)}

    def _pairs(self, name: str, now: Instant) -> list[list[Json]]:
        points = self._points.get(name) or _Points()
        points.cut_down(self._span)
        pairs = zip(points.times, points.values, strict=True)
        present = now.steady + points.ahead
        return [[round(time - present, 3) + 0.0, value] for time, value in pairs]  # never -0.0
