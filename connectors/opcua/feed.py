"""The base of subscribing and polling: it takes tags on, sets failed ones aside, and tries them again."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress

from asyncua import ua

from connectors.contract import Sample, Sink, Unsuitable
from connectors.opcua.causes import GONE, explain, status_name
from connectors.opcua.points import Point, describe
from connectors.opcua.resolver import Resolver
from connectors.opcua.session import ServiceFault
from connectors.problems import Problems

Located = tuple[Point, ua.NodeId]
Arrival = tuple[Point, int, Sample]
"""A sample with its tag and the status that it came with."""


class Feed(ABC):
    """Keeps some tags current on one session. Each of them is fed, missing or paused."""

    def __init__(self, resolver: Resolver, points: Sequence[Point], sink: Sink, problems: Problems) -> None:
        self._resolver = resolver
        self._model = resolver.model
        self._settings = resolver.model.session.settings
        self._sink = sink
        self._problems = problems
        self._wanted = set(points)
        self._fed: dict[Point, ua.NodeId] = {}
        self._missing = list(points)
        self._paused: list[Point] = []
        """Until the CPU is in RUN again."""
        self._unheard: set[Point] = set()
        """With no value since they were taken on or turned bad, so that their next is no change."""
        self._announced: dict[Point, str] = {}
        """Why each missing tag was last said to be bad."""
        self._retry_at = 0.0

    async def start(self) -> None:
        await self._retry()

    async def run(self) -> None:
        while True:
            await self._step()
            if self._missing and time.monotonic() >= self._retry_at:
                await self._retry()

    def retag(self, points: Sequence[Point]) -> None:
        """Feed these from now on. Those that it has already carry on, and the rest start after a step."""
        before, self._wanted = self._wanted, set(points)
        for point in before - self._wanted:
            self._forget(point)
        self._paused = [point for point in self._paused if point in self._wanted]
        self._missing = [point for point in self._missing if point in self._wanted]
        self._missing += (point for point in points if point not in before)
        self._retry_at = 0.0

    def follow_cpu(self) -> None:
        """Make the program's tags bad while its CPU is not in RUN, and start them afresh once it is."""
        if cause := self._model.standstill:
            fed = (each for each in self._fed.items() if each[0] in self._wanted)
            frozen = [point for point, node in fed if self._model.is_frozen(point.settings, node)]
            for point in frozen:
                self._drop(point)
            self._paused += frozen
            self._deliver_bad((point, cause) for point in frozen)
        elif self._paused:
            self._missing, self._paused, self._retry_at = self._missing + self._paused, [], 0.0

    @abstractmethod
    async def _add(self, points: list[Located]) -> list[str | None]:
        """Start on these tags. For each, the status that it was refused with, if it was."""

    @abstractmethod
    async def _step(self) -> None:
        """Wait for one round of values, and deliver it."""

    def _drop(self, point: Point) -> None:
        """Stop feeding a tag, at once."""
        del self._fed[point]

    def _forget(self, point: Point) -> None:
        """Let go of a tag that has left the config."""
        if point in self._fed:
            self._drop(point)
        self._unheard.discard(point)
        self._announced.pop(point, None)
        self._problems.report(point.tag.name, None)

    async def _retry(self) -> None:
        points, self._missing = self._missing, []
        self._retry_at = time.monotonic() + self._settings.retry_interval
        located, failures = [], []
        resolutions = await self._resolver.resolve_tags([point.settings for point in points])
        for point, found in zip(points, resolutions, strict=True):
            if isinstance(found, Unsuitable):
                failures.append((point, str(found)))
            else:
                located.append((point, found))
        await self._resolver.members.trace([node for _, node in located])
        added = []
        for (point, node), refusal in zip(located, await self._add(located), strict=True):
            if refusal:
                failures.append((point, explain(point.settings.address, refusal)))
                continue
            added.append((point, node))
            self._fed[point], point.needs_review = node, True
            self._unheard.add(point)
            self._announced.pop(point, None)
            self._problems.report(point.tag.name, None)
        with suppress(ServiceFault):  # Values matter more than their units, and some logins may not browse.
            await describe(self._model, added)
        self._set_aside([failure for failure in failures if failure[0] in self._wanted])
        for point in set(points) - self._wanted:  # A reload came meanwhile.
            self._forget(point)
        self.follow_cpu()

    def _set_aside(self, failures: Sequence[tuple[Point, str]]) -> None:
        """Name these tags, make them bad, and try them again later."""
        for point, text in failures:
            self._problems.report(point.tag.name, text)
            self._missing.append(point)
        self._deliver_bad(each for each in failures if self._announced.get(each[0]) != each[1])
        self._announced.update(failures)

    def _deliver_bad(self, failures: Iterable[tuple[Point, str]]) -> None:
        now = time.time()
        if samples := [point.bad(text, now) for point, text in failures]:
            self._sink.deliver(samples)

    def _review(self, arrivals: Iterable[Arrival]) -> None:
        """Before delivery: mark first values, raise and clear problems, drop nodes that have gone."""
        for point, status, sample in arrivals:
            if point not in self._fed:
                # Its node went earlier in this batch, so the id may be another variable's by now.
                sample.value, sample.quality, sample.cause = None, "bad", "the node was replaced"
            elif status and (name := status_name(status)) in GONE:
                self._drop(point)
                self._announced[point] = text = explain(point.settings.address, name)
                self._set_aside([(point, text)])
            else:
                point.needs_review = sample.quality == "bad"
                self._problems.report(point.tag.name, point.fault if point.needs_review else None)
                sample.initial = point in self._unheard
                if point.needs_review:
                    self._unheard.add(point)
                else:
                    self._unheard.discard(point)
