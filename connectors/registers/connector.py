"""Builds the `Connector` of a polled device, whose source, reader and commands share one link."""

from collections.abc import Collection, Mapping, Sequence

from connectors.contract import (
    Connector,
    Json,
    LinkDown,
    Location,
    Request,
    Sample,
    Sink,
    Tag,
    Target,
    Unsuitable,
)
from connectors.registers.blocks import Point
from connectors.registers.commands import resolve_target
from connectors.registers.device import Dial
from connectors.registers.inspector import MemoryInspector
from connectors.registers.polling import Poller, read_once
from connectors.registers.settings import PolledConnection, PolledTag


class PolledSource:
    """Holds the link while `run` runs. It is the connector's reader and locator too."""

    def __init__(self, settings: PolledConnection, tags: Mapping[str, PolledTag], dial: Dial) -> None:
        self._settings = settings
        self._entries = tags
        self._dial = dial
        self._tags = {name: Tag(name, name, tag.unit, tag.labels, tag.range) for name, tag in tags.items()}
        self._repeating: Collection[str] = ()
        self._points: list[Point] = []
        self._poller: Poller | None = None
        self._server = settings.endpoint

    @property
    def poller(self) -> Poller:
        if self._poller is None or not self._poller.is_up:
            raise LinkDown(f"{self._settings.endpoint} is not connected")
        return self._poller

    def expect_repeats(self, tags: Collection[str]) -> None:
        self._repeating = tags
        changed = [point for point in self._points if point.repeats != (point.tag.name in tags)]
        for point in changed:
            point.repeats = not point.repeats
        if changed and self._poller:
            self._poller.replan()

    async def run(self, sink: Sink) -> None:
        async with self._dial() as device:
            self._server, self._points = device.server, list(map(self._new_point, self._tags))
            self.expect_repeats(self._repeating)
            usual = self._settings.polling
            periods = {point: self._entries[point.tag.name].polling or usual for point in self._points}
            self._poller = Poller(device, periods, self._settings.timeout, sink)
            await self._poller.run()

    async def read(self, tags: Sequence[str]) -> list[Sample]:
        if gone := next((name for name in tags if name not in self._tags), None):
            raise LinkDown(f"a reload has taken {gone} off this connection")
        poller = self.poller
        samples = await read_once(poller.device, list(map(self._new_point, tags)), poller.silent)
        poller.note_readings(samples)
        return samples

    def locate(self, tag: str) -> Location | None:
        if (settings := self._entries.get(tag)) is None:
            return None
        return Location(self._settings.endpoint, self._server, *settings.place(tag, tag))

    def _new_point(self, name: str) -> Point:
        return Point(self._tags[name], self._entries[name])


class PolledCommands:
    """Prepares writes on the link that the source has open."""

    def __init__(self, endpoint: str, source: PolledSource, tags: Mapping[str, PolledTag]) -> None:
        self._endpoint = endpoint
        self._source = source
        self._tags = tags

    async def target(self, tag: str) -> Target:
        if (settings := self._tags.get(tag)) is None:
            raise Unsuitable(f"a reload has taken {tag} off this connection")
        return await resolve_target(self._endpoint, self._source.poller, settings)

    async def request(self, address: str, payload: Json) -> Request:
        raise Unsuitable(f"{self._endpoint} has no topics and no methods")


def build_connector(settings: PolledConnection, tags: Mapping[str, PolledTag], dial: Dial) -> Connector:
    source = PolledSource(settings, tags, dial)
    return Connector(
        source,
        PolledCommands(settings.endpoint, source, tags),
        MemoryInspector(settings.endpoint, tags, dial),
        reader=source,
        locator=source,
        expect_repeats=source.expect_repeats,
    )
