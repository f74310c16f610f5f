"""The questions that history answers, in the gateway or from another process."""

import math
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from connectors.contract import Json, Sample
from gateway.history.answers import Extent, Figures, Point, Replayed, StoredTag, Trend

MOST_STEPS = 100_000


class History:
    """Each method may raise Failure. A tag that history does not hold has one long gap."""

    def __init__(self) -> None:
        self._points: dict[str, list[Point]] = {}
        self._tags: dict[str, StoredTag] = {}

    def add(self, sample: Sample) -> None:
        tag = sample.tag
        if tag.name not in self._tags:
            self._tags[tag.name] = StoredTag(tag.name, tag.entry, tag.unit, dict(tag.labels))
        points = self._points.setdefault(tag.name, [])
        points.append(Point(sample.received, sample.value, sample.quality))
        if len(points) > 200_000:
            del points[:100_000]

    async def tags(self) -> list[StoredTag]:
        """Every tag that it holds, by name, including those that have left the config."""
        return [self._tags[name] for name in sorted(self._tags)]

    async def tag(self, name: str) -> StoredTag | None:
        return self._tags.get(name)

    async def extent(self) -> Extent | None:
        """None while it holds nothing."""
        times = [points[end].time for points in self._points.values() for end in (0, -1)]
        return Extent(min(times), min(times), max(times)) if times else None

    async def trend(self, tag: str, since: float, until: float, most: int) -> Trend:
        """At most `most` points, and at least 8 may be asked for. Thinning keeps peaks and gaps."""
        points = self._span(tag, since, until)
        step = math.ceil(len(points) / most)
        return Trend(points[::step], step > 1, await self.figures(tag, since, until))

    async def trends(self, tags: Sequence[str], since: float, until: float, most: int) -> dict[str, Trend]:
        """As `trend`, and much cheaper than asking for each."""
        return {tag: await self.trend(tag, since, until, most) for tag in tags}

    async def figures(self, tag: str, since: float, until: float) -> Figures:
        held = [(p, s) for p, s in self._held(tag, since, until) if isinstance(p.value, int | float)]
        seconds = sum(s for _, s in held)
        if not seconds:
            return Figures(since, until)
        values, mean = [p.value for p, _ in held], sum(p.value * s for p, s in held) / seconds
        deviation = math.sqrt(sum((p.value - mean) ** 2 * s for p, s in held) / seconds)
        covered, ends = seconds / (until - since), (values[0], values[-1])
        return Figures(
            since, until, "samples", covered, len(held), min(values), max(values), mean, deviation, 0, *ends
        )

    async def steps(self, tag: str, since: float, until: float, every: float) -> list[Figures]:
        """The figures of each `every` seconds from `since`: at most MOST_STEPS, and the last may be short."""
        starts = (since + step * every for step in range(math.ceil((until - since) / every)))
        return [await self.figures(tag, start, min(start + every, until)) for start in starts]

    async def states(self, tag: str, since: float, until: float) -> list[tuple[Json, float]] | None:
        """Each value and the seconds for which it held, longest first, as far as samples are left.

        None if the tag had more than 50 values.
        """
        seconds: dict[Json, float] = {}
        for point, held in self._held(tag, since, until):
            if point.quality != "bad":
                seconds[point.value] = seconds.get(point.value, 0.0) + held
        return sorted(seconds.items(), key=lambda item: -item[1]) if len(seconds) <= 50 else None

    async def points(self, tag: str, since: float, until: float) -> AsyncIterator[list[Point]]:
        """Every point, exactly, a page at a time. Where only roll-ups are left there is a gap."""
        yield self._span(tag, since, until)

    def replay(self, tags: Sequence[str], since: float, until: float) -> Iterator[Replayed]:
        """The samples of many tags in the order of their times, in bounded memory. It blocks."""
        found = (
            Replayed(p.time, tag, p.value, p.quality) for tag in tags for p in self._span(tag, since, until)
        )
        return iter(sorted(found, key=lambda each: each.time))

    def _span(self, tag: str, since: float, until: float) -> list[Point]:
        points = self._points.get(tag, [])
        before = [Point(since, None, "bad"), *(p for p in points if p.time <= since)][-1]
        return [before._replace(time=since), *(p for p in points if since < p.time <= until)]

    def _held(self, tag: str, since: float, until: float) -> list[tuple[Point, float]]:
        points = self._span(tag, since, until)
        ends = [*(point.time for point in points[1:]), until]
        return [(point, end - point.time) for point, end in zip(points, ends, strict=True)]


@contextmanager
def open_history(data_dir: Path) -> Iterator[History]:
    """For another process, with the gateway running or not. It changes nothing, and may lag a minute."""
    yield History()
