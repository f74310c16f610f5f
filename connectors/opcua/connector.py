"""Builds the `Connector` of an OPC UA server, whose reader and commands use the source's session."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from asyncua import ua

from connectors.contract import (
    Connector,
    Json,
    LinkDown,
    Location,
    Request,
    Sample,
    Target,
    Unsuitable,
)
from connectors.opcua.certificates import Keystore
from connectors.opcua.commands import resolve_call, resolve_variable
from connectors.opcua.inspector import OpcUaInspector
from connectors.opcua.points import Point
from connectors.opcua.resolver import Resolver
from connectors.opcua.settings import OpcUaConnection, OpcUaTag
from connectors.opcua.source import OpcUaSource


class OpcUaReader:
    """Reads tags afresh from the server, and checks that their addresses still mean the same nodes."""

    def __init__(self, source: OpcUaSource, points: Mapping[str, Point]) -> None:
        self._source = source
        self._points = points

    async def read(self, tags: Sequence[str]) -> list[Sample]:
        if gone := next((name for name in tags if name not in self._points), None):
            raise LinkDown(f"a reload has taken {gone} off this connection")
        resolver, points = self._source.resolver, [self._points[name] for name in tags]
        model, tags_read = resolver.model, [point.settings for point in points]
        resolutions = dict(zip(points, await resolver.recall_tags(tags_read), strict=True))
        nodes = {point: node for point, node in resolutions.items() if isinstance(node, ua.NodeId)}
        await resolver.members.trace(nodes.values())
        values = dict(zip(nodes, await model.live_values(list(nodes.values())), strict=True))
        now = time.time()
        frozen = {point: model.standstill for point in nodes if model.is_frozen(point.settings, nodes[point])}
        # After the values, so that a download just before them is caught.
        resolutions.update(
            zip(nodes, await resolver.resolve([p.settings.address for p in nodes]), strict=True)
        )

        def sample(point: Point) -> Sample:
            if isinstance(resolutions[point], Unsuitable):
                return point.bad(str(resolutions[point]), now)
            if cause := frozen.get(point) or point.settings.guard_objection():
                return point.bad(cause, now)
            return point.sample(*values[point], now)

        readings = {point: sample(point) for point in points}
        self._source.note_readings(readings)
        return [readings[point] for point in points]


class OpcUaCommands:
    """Resolves the target of a write or a method call, while the server and its CPU are running."""

    def __init__(self, source: OpcUaSource, tags: Mapping[str, OpcUaTag]) -> None:
        self._source = source
        self._tags = tags

    async def target(self, tag: str) -> Target:
        if (settings := self._tags.get(tag)) is None:
            raise Unsuitable(f"a reload has taken {tag} off this connection")
        return await resolve_variable(await self._running(), settings)

    async def request(self, address: str, payload: Json) -> Request:
        return await resolve_call(await self._running(), address, payload)

    async def _running(self) -> Resolver:
        """The session, after asking afresh whether the CPU is in RUN and its namespaces are in place."""
        resolver = self._source.resolver
        await resolver.model.check_health()
        if resolver.model.standstill:
            raise LinkDown(resolver.model.standstill)
        return resolver


class OpcUaLocator:
    """Says where a tag was last found, so that two tags at one variable are known to overlap."""

    def __init__(self, source: OpcUaSource, tags: Mapping[str, OpcUaTag]) -> None:
        self._source = source
        self._tags = tags

    def locate(self, tag: str) -> Location | None:
        resolver, settings = self._source.last_subscribed, self._tags.get(tag)
        if resolver is None or settings is None or settings.address not in resolver.nodes:
            return None
        session, node = resolver.model.session, resolver.nodes[settings.address]
        node, path = resolver.members.outermost(node)
        part = tuple(map(str, (*path, *settings.fixed_path)))
        if settings.bit is not None and settings.path == settings.fixed_path:
            part += (f"bit {settings.bit}",)
        return Location(session.settings.url, session.peer, resolver.model.namespaces.spell(node), part)


def build_connector(
    name: str, settings: OpcUaConnection, tags: Mapping[str, OpcUaTag], data_dir: Path
) -> Connector:
    keystore = Keystore(data_dir, name)
    methods: list[str] = []

    def expect_methods(addresses: Sequence[str]) -> None:
        methods[:] = addresses

    source = OpcUaSource(settings, tags, methods, keystore)
    return Connector(
        source,
        OpcUaCommands(source, source.tags),
        OpcUaInspector(settings, source.tags, methods, keystore),
        OpcUaReader(source, source.points),
        locator=OpcUaLocator(source, source.tags),
        expect_methods=expect_methods,
        standing_alarms=source.standing_alarms,
        retagging=source,
        round_trip=source.round_trip,
    )
