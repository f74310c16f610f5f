"""Feeds tags by reading them all at a fixed period, and those that the gateway has written again at once."""

import asyncio
import math
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from asyncua import ua

from connectors.contract import REREAD_AFTER, Json, Sample, Sink
from connectors.opcua.causes import GONE, status_name
from connectors.opcua.feed import Feed, Located
from connectors.opcua.points import Point
from connectors.opcua.resolver import Resolver
from connectors.problems import Problems

_UNREADABLE = {*GONE, "BadAttributeIdInvalid", "BadNotReadable", "BadUserAccessDenied"}
_LONGEST_STEP = 1.0
"""So that a missing tag is back for the next round."""


class PollingFeed(Feed):
    """Reads its tags in one request each period. Every reading is a sample, changed or not."""

    def __init__(
        self, resolver: Resolver, points: Sequence[Point], sink: Sink, problems: Problems, period: float
    ) -> None:
        super().__init__(resolver, points, sink, problems)
        self._period = period
        self._due = 0.0
        self._overlapping: dict[ua.NodeId, list[Point]] = {}
        """The tags that show all or part of each variable that has been written."""
        self._shown: dict[Point, Json] = {}
        """The value that each of those last delivered."""
        self._overtaken: set[Point] = set()
        """Written since the latest read began. What that brings would look like someone else's move."""
        self._stale: set[Point] = set()
        self._reread_at = math.inf
        self._has_stale = asyncio.Event()
        self._model.on_written.append(self._note_write)

    def note_readings(self, readings: Mapping[Point, Sample]) -> None:
        """See what was read outside the polls. A PLC may take a value late, or throw it back."""
        self._doubt(
            [each for each, read in readings.items() if self._shown.get(each, read.value) != read.value]
        )

    def _note_write(self, node: ua.NodeId) -> None:
        outermost = self._resolver.members.outermost
        if (whole := outermost(node)[0]) not in self._overlapping:
            self._overlapping[whole] = [each for each, own in self._fed.items() if outermost(own)[0] == whole]
        self._shown |= dict.fromkeys(points := self._overlapping[whole])
        self._overtaken.update(points)
        self._doubt(points)

    def _doubt(self, points: Collection[Point]) -> None:
        if points:
            self._stale.update(points)
            self._reread_at = min(self._reread_at, time.monotonic() + REREAD_AFTER)
            self._has_stale.set()

    def _forget(self, point: Point) -> None:
        super()._forget(point)
        self._shown.pop(point, None)

    async def _add(self, points: list[Located]) -> list[str | None]:
        values = await self._model.values([node for _, node in points])
        self._overlapping.clear()
        names = [status_name(value.status) for value in values]
        return [name if name in _UNREADABLE else None for name in names]

    async def _step(self) -> None:
        self._has_stale.clear()
        with suppress(TimeoutError):
            wait = min(self._due, self._reread_at) - time.monotonic()
            async with asyncio.timeout(min(wait, _LONGEST_STEP)):
                await self._has_stale.wait()
        if time.monotonic() >= self._reread_at:
            stale, self._stale, self._reread_at = self._stale, set(), math.inf
            await self._read({point: self._fed[point] for point in stale if point in self._fed})
        if (started := time.monotonic()) >= self._due:
            self._due = max(self._due + self._period, started + self._period / 2)
            await self._read(dict(self._fed))
            slow = time.monotonic() - started > self._period
            warning = "reading all tags takes longer than `polling`; lengthen it, or remove tags"
            self._problems.report("polling interval", warning if slow else None)

    async def _read(self, nodes: Mapping[Point, ua.NodeId]) -> None:
        self._overtaken.clear()
        values = await self._model.live_values(list(nodes.values()))
        self.follow_cpu()
        now = time.time()
        arrivals = [
            (point, value.status, point.sample(*value, now))
            for point, value in zip(nodes, values, strict=True)
            if point in self._fed and point not in self._overtaken
        ]
        self._review(each for each in arrivals if each[0].needs_review)
        if self._shown:
            self._shown |= {point: sample.value for point, _, sample in arrivals if point in self._shown}
        if arrivals:
            self._sink.deliver([sample for _, _, sample in arrivals])
