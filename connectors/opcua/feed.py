"""Keeping tags current: standing problems, retries of missing tags, and polling."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from asyncua import ua

from connectors.contract import Sample, Sink, Unsuitable
from connectors.opcua.model import ServerModel
from connectors.opcua.points import GONE, Point, describe, explain, status_name
from connectors.opcua.session import ServiceFault

Located = tuple[Point, ua.NodeId]
_UNREADABLE = {*GONE, "BadAttributeIdInvalid", "BadNotReadable", "BadUserAccessDenied"}


class Problems:
    """One session's standing warnings, passed on only when they change."""

    def __init__(self, sink: Sink) -> None:
        self.standing: dict[str, str] = {}
        self._sink = sink

    def report(self, subject: str, text: str | None) -> None:
        if self.standing.get(subject) != text:
            self._sink.problem(subject, text)
            if text is None:
                del self.standing[subject]
            else:
                self.standing[subject] = text

    def clear(self) -> None:
        for subject in list(self.standing):
            self.report(subject, None)


class Feed(ABC):
    def __init__(self, model: ServerModel, points: Sequence[Point], sink: Sink, problems: Problems) -> None:
        self._model = model
        self._settings = model.session.settings
        self._sink = sink
        self._problems = problems
        self._missing = list(points)
        self._announced: set[Point] = set()
        self._retry_at = 0.0

    async def start(self) -> None:
        await self._retry()

    async def run(self) -> None:
        while True:
            await self._step()
            if self._missing and time.monotonic() >= self._retry_at:
                await self._retry()

    @abstractmethod
    async def _add(self, points: list[Located]) -> list[str | None]:
        """Start on these tags. For each, the status that it was refused with, if it was."""

    @abstractmethod
    async def _step(self) -> None:
        """Wait for one round of values, and deliver it."""

    async def _retry(self) -> None:
        points, self._missing = self._missing, []
        located, failures = [], []
        for point in points:
            try:
                located.append((point, self._model.namespaces.resolve(point.settings.address)))
            except Unsuitable as error:
                failures.append((point, str(error)))
        added = []
        for (point, node), refusal in zip(located, await self._add(located), strict=True):
            if refusal:
                failures.append((point, explain(point.settings.address, refusal)))
            else:
                added.append((point, node))
                self._announced.discard(point)
                self._problems.report(point.tag.name, None)
        with suppress(ServiceFault):  # Values matter more than their units, and some logins may not browse.
            await describe(self._model, added)
        self._set_aside(failures)

    def _set_aside(self, failures: Sequence[tuple[Point, str]]) -> None:
        """Name these tags, make them bad, and try them again later."""
        for point, text in failures:
            self._problems.report(point.tag.name, text)
            self._missing.append(point)
        if news := [point for point, _ in failures if point not in self._announced]:
            self._announced.update(news)
            self._sink.deliver([point.bad(time.time()) for point in news])
        self._retry_at = time.monotonic() + self._settings.retry_interval

    def _review(self, point: Point, status: int) -> bool:
        """Raise or clear a tag's problem after a sample. True if its node has gone from the server."""
        if status and (name := status_name(status)) in GONE:
            self._announced.add(point)
            self._set_aside([(point, explain(point.settings.address, name))])
            return True
        self._problems.report(point.tag.name, point.fault)
        return False


class Polling(Feed):
    """Every reading is a sample, changed or not."""

    def __init__(
        self, model: ServerModel, points: Sequence[Point], sink: Sink, problems: Problems, period: float
    ) -> None:
        super().__init__(model, points, sink, problems)
        self._period = period
        self._due = 0.0
        self._nodes: dict[Point, ua.NodeId] = {}

    async def _add(self, points: list[Located]) -> list[str | None]:
        readings = await self._model.values([node for _, node in points])
        names = [status_name(reading.status) for reading in readings]
        refusals = [name if name in _UNREADABLE else None for name in names]
        self._nodes.update(each for each, refusal in zip(points, refusals, strict=True) if not refusal)
        return refusals

    async def _step(self) -> None:
        await asyncio.sleep(self._due - time.monotonic())
        started = time.monotonic()
        self._due = max(self._due + self._period, started + self._period / 2)
        points = list(self._nodes)
        readings = await self._model.values(list(self._nodes.values()))
        now = time.time()
        samples: list[Sample] = []
        for point, reading in zip(points, readings, strict=True):
            samples.append(point.sample(*reading, now))
            if self._review(point, reading.status):
                del self._nodes[point]
        if samples:
            self._sink.deliver(samples)
        slow = time.monotonic() - started > self._period
        warning = "reading all tags takes longer than `polling`; lengthen it, or remove tags"
        self._problems.report("polling interval", warning if slow else None)
