"""Writes and publishes that change the plant: sent once, on a link that keeps nothing."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from connectors.contract import (
    ConnectorError,
    Json,
    LinkDown,
    NoReply,
    NotSent,
    Rejected,
    Report,
    Request,
    Target,
    Unsuitable,
)
from connectors.json_paths import format_path, leaves
from connectors.mqtt.dialling import dial
from connectors.mqtt.link import FAILURE, NO_SUBSCRIBERS, Hello, Link, reason
from connectors.mqtt.settings import VALUE_PLACEHOLDER, MqttConnection, MqttTag
from connectors.values import as_number, as_text, to_engineering, to_raw

if TYPE_CHECKING:
    from connectors.mqtt.sparkplug.host import Host

_LATEST_DEPARTURE_SECONDS = 1.0


class CommandLine:
    """Keeps a clean-session link for commands while the source is connected. A lost one is thrown away."""

    def __init__(self, settings: MqttConnection) -> None:
        self._settings = settings
        self._hello: Hello | None = None
        self._link: Link | None = None
        self._turn = asyncio.Lock()

    def enable(self, client_id: str) -> None:
        self._hello = Hello(f"{client_id}-cmd")

    async def disable(self) -> None:
        link, self._link, self._hello = self._link, None, None
        if link:
            await link.aclose()

    async def outlet(self) -> "Outlet":
        """On a link that has only just answered, so that nothing is sent into one that has gone silent."""
        async with self._turn:
            if self._link:
                with suppress(LinkDown):
                    await self._link.round_trip()
            if self._hello and (self._link is None or self._link.lost):
                try:
                    self._link = await dial(self._settings, self._hello)
                except ConnectorError as error:
                    raise LinkDown(str(error)) from None
                self._link.give_up_sending_after(_LATEST_DEPARTURE_SECONDS)
            if not (self._hello and self._link):
                await self.disable()
                raise LinkDown(f"{self._settings.endpoint} is not connected")
            return Outlet(self._settings, self._link)


@dataclass(frozen=True)
class Outlet:
    """One link's ability to send a command."""

    settings: MqttConnection
    link: Link

    async def send(self, topic: str, payload: bytes) -> bool:
        """Whether anyone may have been listening. Raises NotSent, Rejected or NoReply."""
        link, report = self.link, Report(topic, payload)
        if objection := link.lost or link.objection(report, qos=1):
            raise NotSent(objection)
        if not link.has_room:
            raise NotSent("the broker has not answered earlier commands yet")
        answer = link.publish(report, expiry=math.ceil(self.settings.command_expiry))
        link.flush()
        try:
            async with asyncio.timeout(self.settings.timeout):
                [code] = await link.codes(answer)
        except (TimeoutError, LinkDown):
            raise NoReply(f"the broker did not acknowledge the command to {topic}") from None
        finally:
            if answer.cancelled():  # what is still on its way must not arrive later
                link.abort("a command went unanswered")
        if code >= FAILURE:
            raise Rejected(f"the broker refused the command to {topic}: {reason(code)}")
        return code != NO_SUBSCRIBERS

    async def write(self, topic: str, payload: bytes) -> None:
        if not await self.send(topic, payload):
            raise Rejected(f"no device is subscribed to {topic}")


@dataclass(frozen=True)
class _Publish:
    outlet: Outlet
    endpoint: str
    address: str
    payload: bytes

    async def send(self) -> None:
        await self.outlet.send(self.address, self.payload)


def _filled(shape: Json, value: Json) -> Json:
    if isinstance(shape, dict):
        return {key: _filled(inner, value) for key, inner in shape.items()}
    if isinstance(shape, list):
        return [_filled(inner, value) for inner in shape]
    return value if shape == VALUE_PLACEHOLDER else shape


@dataclass(frozen=True)
class _TopicTarget:
    outlet: Outlet
    endpoint: str
    tag: MqttTag
    topic: str

    @property
    def address(self) -> str:
        """The topic, and after a # the value's place, since one topic may set several things."""
        places = [steps for steps, value in leaves(self.tag.command_payload) if value == VALUE_PLACEHOLDER]
        return f"{self.topic}#{format_path(places[0])}" if any(places) else self.topic

    def _raw(self, value: Json) -> Json:
        if not isinstance(value, int | float | str) and self.tag.data_type != "json":
            raise Unsuitable(f"{value!r:.60} is not a number, a boolean or text")
        raw = to_raw(self.tag, as_number(value) if isinstance(value, float) else value)
        # A scaled value is usually a register, whose parser may not take 1850.0.
        return int(raw) if self.tag.scale and raw == int(raw) else raw

    def convert(self, value: Json) -> Json:
        convert = to_engineering(self.tag)
        return convert(self._raw(value)) if convert else self._raw(value)

    async def write(self, value: Json) -> None:
        try:
            payload = _filled(self.tag.command_payload or VALUE_PLACEHOLDER, self._raw(value))
            data = _encoded(payload)
        except Unsuitable as error:
            raise NotSent(str(error)) from None
        await self.outlet.write(self.topic, data)


def _encoded(payload: Json) -> bytes:
    try:
        return as_text(payload).encode()
    except UnicodeEncodeError:
        raise Unsuitable("the text is not valid Unicode") from None


class MqttCommands:
    def __init__(
        self,
        settings: MqttConnection,
        tags: Mapping[str, MqttTag],
        line: CommandLine,
        sparkplug: "Host | None",
    ) -> None:
        self._settings = settings
        self._endpoint = settings.endpoint
        self._tags = tags
        self._line = line
        self._sparkplug = sparkplug

    async def target(self, tag: str) -> Target:
        settings = self._tags.get(tag)
        if objection := write_objection(settings):
            raise Unsuitable(f"{tag} cannot be written: {objection}")
        assert settings
        outlet = await self._line.outlet()
        if settings.command_topic:
            return _TopicTarget(outlet, self._endpoint, settings, settings.command_topic)
        from connectors.mqtt.sparkplug.target import MetricTarget

        assert self._sparkplug
        return MetricTarget(outlet, self._sparkplug, settings)

    async def request(self, address: str, payload: Json) -> Request:
        if objection := self._settings.request_objection(address):
            raise Unsuitable(objection)
        data = _encoded(payload)
        return _Publish(await self._line.outlet(), self._endpoint, address, data)


def write_objection(tag: MqttTag | None) -> str | None:
    return tag.write_objection() if tag else "only a tag with an entry of its own under `tags` can be"
