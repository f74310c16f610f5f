"""Writes and publishes that change the plant: what is sent, and to which topic."""

from dataclasses import dataclass

from connectors.contract import (
    Json,
    LastCheck,
    NotSent,
    Request,
    Target,
    Unsuitable,
)
from connectors.json_paths import format_path, leaves
from connectors.mqtt.command_connection import CommandConnection, CommandSender
from connectors.mqtt.routing import TopicRouter
from connectors.mqtt.settings import MqttConnection
from connectors.mqtt.tag_settings import VALUE_PLACEHOLDER, MqttTag
from connectors.values import as_number, as_text, in_message, to_engineering, to_raw


@dataclass(frozen=True)
class _Publish:
    """The message of a `publish` function, ready to leave."""

    sender: CommandSender
    endpoint: str
    address: str
    payload: bytes

    async def send(self, last_check: LastCheck) -> None:
        await self.sender.send(self.address, self.payload, last_check)


def _filled(shape: Json, value: Json) -> Json:
    if isinstance(shape, dict):
        return {key: _filled(inner, value) for key, inner in shape.items()}
    if isinstance(shape, list):
        return [_filled(inner, value) for inner in shape]
    return value if shape == VALUE_PLACEHOLDER else shape


@dataclass(frozen=True)
class TopicTarget:
    """A tag that is written by publishing to its `commandTopic`."""

    is_enumeration = False

    sender: CommandSender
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
            raise Unsuitable(f"{in_message(value)} is not a number, a boolean or text")
        raw = to_raw(self.tag, as_number(value) if isinstance(value, float) else value)
        # A scaled value is usually a register, whose parser may not take 1850.0.
        return int(raw) if self.tag.scale and raw == int(raw) else raw

    def convert(self, value: Json) -> Json:
        convert = to_engineering(self.tag)
        return convert(self._raw(value)) if convert else self._raw(value)

    async def write(self, value: Json, last_check: LastCheck) -> None:
        try:
            payload = _filled(self.tag.command_payload or VALUE_PLACEHOLDER, self._raw(value))
            data = _encoded(payload)
        except Unsuitable as error:
            raise NotSent(str(error)) from None
        await self.sender.send(self.topic, data, last_check)


def _encoded(payload: Json) -> bytes:
    try:
        return as_text(payload).encode()
    except UnicodeEncodeError:
        raise Unsuitable("the text is not valid Unicode") from None


class MqttCommands:
    """Prepares writes to command topics and Sparkplug metrics, and the messages of `publish` functions."""

    def __init__(
        self,
        settings: MqttConnection,
        router: TopicRouter,
        connection: CommandConnection,
    ) -> None:
        self._settings = settings
        self._endpoint = settings.endpoint
        self._router = router
        self._connection = connection

    async def target(self, tag: str) -> Target:
        settings = self._router.directory.entries.get(tag)
        if objection := write_objection(settings):
            raise Unsuitable(f"{tag} cannot be written: {objection}")
        assert settings
        sender = await self._connection.sender()
        if settings.command_topic:
            return TopicTarget(sender, self._endpoint, settings, settings.command_topic)
        from connectors.mqtt.sparkplug.target import MetricTarget

        assert self._router.sparkplug
        return MetricTarget(sender, self._router.sparkplug, settings)

    async def request(self, address: str, payload: Json) -> Request:
        if objection := self._settings.request_objection(address):
            raise Unsuitable(objection)
        data = _encoded(payload)
        return _Publish(await self._connection.sender(), self._endpoint, address, data)


def write_objection(tag: MqttTag | None) -> str | None:
    return tag.write_objection() if tag else "only a tag with an entry of its own under `tags` can be"
