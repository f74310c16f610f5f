"""The `forward` node, which sends telemetry to a broker, or samples and summaries to a historian."""

from typing import Literal

import msgspec
from pydantic import Field

from connectors.contract import Report
from gateway.core.clock import Instant
from gateway.core.expressions import MessageTemplate
from gateway.core.failure import Failure
from gateway.core.message import Message, plain
from gateway.core.names import OutletName
from gateway.core.shapes import MessageShape
from gateway.core.steps import StepHost
from gateway.nodes.base import NodeSettings, StreamNode
from gateway.nodes.message_text import MessageText
from gateway.nodes.rows import RowMaker
from gateway.nodes.services import Outlet, RowOutlet, Services

_encode = msgspec.json.Encoder().encode


class ForwardSettings(NodeSettings):
    """Sends telemetry to a broker or a historian, and passes its input on. It cannot reach a command."""

    type: Literal["forward"]
    connection: OutletName
    """The broker or the historian. A historian takes only samples and a buffer's output."""
    table: str | None = Field(default=None, min_length=1)
    """For a historian: the table or measurement. Default: `samples`, or `summaries` for a buffer's."""
    topic: MessageTemplate | None = None
    """Required for a broker: a template. The result must be within the connection's `forwardTopics`."""
    payload: MessageShape | None = None
    """A template, or a mapping of them. Text is sent as it is, the rest as JSON. Default: the input."""
    qos: Literal[0, 1] = 1
    """At 1 it is stored through an outage and delivered at least once, in order. At 0 it is never stored."""
    retain: bool = False
    """Ask the broker to keep it as the topic's last value."""

    @property
    def passes_input(self) -> bool:
        return True

    def build(self, host: StepHost, services: Services) -> StreamNode:
        if self.connection in services.historians:
            return ForwardRows(self, host, services.historians[self.connection])
        return Forward(self, host, services.outlets[self.connection])


class Forward(StreamNode):
    """Publishes each message to a broker: through the outbox at QoS 1, and at once or never at QoS 0."""

    def __init__(self, settings: ForwardSettings, host: StepHost, outlet: Outlet) -> None:
        assert settings.topic
        self._topic, self._payload = MessageText(settings.topic, host.tag), settings.payload
        self._is_kept, self._retain = settings.qos == 1, settings.retain
        self._host, self._name, self._tags = host, host.name, host.tag
        self._outlet = outlet

    def process(self, message: Message, now: Instant) -> Message | None:
        topic = self._topic.of(message, now)
        if objection := self._outlet.objection(topic):
            raise Failure("TOPIC_REFUSED", objection)
        if self._payload is None:
            payload = _encode(plain(message.result))
        else:
            value = self._payload.value(message, self._tags, None, now)
            payload = value.encode() if isinstance(value, str) else _encode(value)
        report = Report(topic, payload, self._retain)
        if self._is_kept:
            self._outlet.keep(report, len(topic) + len(payload))
        elif not self._outlet.send(report):
            self._host.drop("link down or behind")
            return None
        return message.then(self._name, message.result)


class ForwardRows(StreamNode):
    """Hands each sample or summary to a historian's outlet, as rows."""

    def __init__(self, settings: ForwardSettings, host: StepHost, outlet: RowOutlet) -> None:
        self._name = host.name
        self._rows = RowMaker(settings.table, outlet, host)

    def process(self, message: Message, now: Instant) -> Message | None:
        self._rows.add(message, now)
        return message.then(self._name, message.result)
