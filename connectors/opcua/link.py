"""The one session that a connection's source, reader and commands share."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from connectors.contract import (
    Connector,
    ConnectorError,
    Json,
    LinkDown,
    Location,
    Request,
    Sample,
    Sink,
    Target,
    Unsuitable,
)
from connectors.opcua.certificates import Keystore
from connectors.opcua.commands import resolve_call, resolve_variable
from connectors.opcua.feed import Feed, Polling, Problems
from connectors.opcua.inspector import OpcUaInspector
from connectors.opcua.model import ServerModel, open_model
from connectors.opcua.points import Point
from connectors.opcua.settings import OpcUaConnection, OpcUaTag
from connectors.opcua.subscription import Subscription

_HEARTBEAT_SECONDS = 1.0


class Link:
    def __init__(self, settings: OpcUaConnection, tags: Mapping[str, OpcUaTag], keystore: Keystore) -> None:
        self.points = {name: Point(name, tag) for name, tag in tags.items()}
        self._settings = settings
        self._keystore = keystore
        self._model: ServerModel | None = None
        self._last_model: ServerModel | None = None

    def locate(self, tag: str) -> Location | None:
        if (model := self._last_model) is None or tag not in self.points:
            return None
        settings = self.points[tag].settings
        try:
            address = model.namespaces.spell(model.namespaces.resolve(settings.address))
        except Unsuitable:
            return None
        part = () if settings.bit is None else (f"bit {settings.bit}",)
        return Location(self._settings.url, model.session.peer, address, part)

    @property
    def model(self) -> ServerModel:
        if self._model is None:
            raise LinkDown(f"{self._settings.url} is not connected")
        return self._model

    async def run(self, sink: Sink) -> None:
        problems, task = Problems(sink), asyncio.current_task()
        assert task
        cancellations = task.cancelling()
        async with open_model(self._settings, self._keystore, remember=True) as model:
            self._last_model = model
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(model.session.renew_channel())
                    for feed in self._feeds(model, sink, problems):
                        await feed.start()
                        tasks.create_task(feed.run())
                    model.session.timeout = self._settings.timeout
                    self._model = model
                    sink.subscribed()
                    await self._watch(model, problems)
            except* ConnectorError as failures:
                failure = failures.exceptions[0]
            finally:
                self._model = None
                problems.clear()
        # A task group that is cancelled as one of its tasks fails reports only the failure.
        raise asyncio.CancelledError if task.cancelling() > cancellations else failure

    def _feeds(self, model: ServerModel, sink: Sink, problems: Problems) -> list[Feed]:
        period, points = self._settings.polling, list(self.points.values())
        feeds: list[Feed] = []
        if watched := [point for point in points if point.settings.events or not period]:
            feeds.append(Subscription(model, watched, sink, problems))
        if period:
            polled = [point for point in points if not point.settings.events]
            feeds.append(Polling(model, polled, sink, problems, period))
        return feeds

    async def _watch(self, model: ServerModel, problems: Problems) -> None:
        """The session's own supervision. A subscription can die while it lives, and has its own."""
        while True:
            problems.report("server clock", await model.check_health())
            await asyncio.wait([model.session.lost], timeout=_HEARTBEAT_SECONDS)


class _Source:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def run(self, sink: Sink) -> None:
        await self._link.run(sink)


class _Reader:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def read(self, tags: Sequence[str]) -> list[Sample]:
        model, points = self._link.model, [self._link.points[name] for name in tags]
        nodes = {}
        for point in points:
            if not point.settings.events:
                with suppress(Unsuitable):
                    nodes[point] = model.namespaces.resolve(point.settings.address)
        readings = dict(zip(nodes, await model.values(list(nodes.values())), strict=True))
        now = time.time()
        return [
            point.sample(*readings[point], now) if point in readings else point.bad(now) for point in points
        ]


class _Locator:
    def __init__(self, link: Link) -> None:
        self._link = link

    def locate(self, tag: str) -> Location | None:
        return self._link.locate(tag)


class _Commands:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def target(self, tag: str) -> Target:
        return await resolve_variable(self._link.model, self._link.points[tag].settings)

    async def request(self, address: str, payload: Json) -> Request:
        return await resolve_call(self._link.model, address, payload)


def build_connector(
    name: str, settings: OpcUaConnection, tags: Mapping[str, OpcUaTag], data_dir: Path
) -> Connector:
    # Every failure reaches the caller in our words; asyncua would log it again, with tracebacks.
    logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)
    keystore = Keystore(data_dir, name)
    link = Link(settings, tags, keystore)
    inspector = OpcUaInspector(settings, tags, keystore)
    return Connector(_Source(link), _Commands(link), inspector, _Reader(link), locator=_Locator(link))
