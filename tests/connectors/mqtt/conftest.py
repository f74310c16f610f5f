import asyncio
import socket
from contextlib import AsyncExitStack, ExitStack, suppress

import aiomqtt
import pytest

from connectors.contract import ConnectorError
from connectors.mqtt.settings import MqttConnection
from connectors.mqtt.tag_settings import MqttTag
from support.mosquitto import Mosquitto
from support.programs import free_port
from support.sink import RecordingSink
from support.waiting import eventually


class Gateway:
    """A connector and its sink, run one session at a time as the daemon would."""

    def __init__(self, data_dir, tags, settings):
        connection = MqttConnection.model_validate({"type": "mqtt", **settings})
        entries = {
            name: MqttTag.model_validate(
                {"connection": "broker"} | ({"address": tag} if isinstance(tag, str) else tag)
            )
            for name, tag in tags.items()
        }
        connector = connection.open("broker", entries, data_dir)
        self.source, self.telemetry = connector.source, connector.telemetry
        self.commands, self.inspector = connector.commands, connector.inspector
        self.locator = connector.locator
        self.sink = RecordingSink()
        self.task = None
        self.losses = []

    async def keep_up(self):
        """Start, and reconnect as the daemon would. `losses` has the cause of each lost link."""

        async def for_ever(sink):
            while True:
                try:
                    await self.source.run(sink)
                except ConnectorError as error:
                    self.losses.append(str(error))
                await asyncio.sleep(0.01)

        return await self.start(for_ever)

    async def start(self, run=None):
        before = self.sink.subscriptions
        self.task = asyncio.create_task((run or self.source.run)(self.sink))
        await eventually(
            lambda: self.sink.subscriptions > before or (self.task.done() and self.task.result())
        )
        return self

    async def stop(self):
        if self.task:
            self.task.cancel()
            with suppress(asyncio.CancelledError, ConnectorError):
                await self.task

    async def values(self, tag, count):
        """The tag's values, once there are at least `count`."""
        await eventually(lambda: len(self.sink.values(tag)) >= count)
        return self.sink.values(tag)


class Device:
    """A client that shares no code with the connector."""

    def __init__(self, client):
        self._client = client
        self._heard = []
        client.pending_calls_threshold = 10_000

    async def publish(self, topic, payload, qos=1, **options):
        await self._client.publish(topic, payload, qos, **options)

    async def heard(self):
        """All that the broker has had for it so far."""
        await self._client.unsubscribe("nothing")
        while len(self._client.messages):
            self._heard.append(await anext(self._client.messages))
        return self._heard

    async def payloads(self, count):
        async def enough():
            return len(await self.heard()) >= count

        await eventually(enough)
        return [message.payload for message in self._heard]


@pytest.fixture
def mosquitto(tmp_path):
    """Starts brokers, each with a WebSocket listener too if asked."""
    with ExitStack() as stack:

        def start(config="allow_anonymous true", acl=None, websocket=False):
            if acl:
                (tmp_path / "acl").write_text(acl)
                # With no queue limit, Debian's Mosquitto 2.0.11 hangs up after each publish that it denies.
                config = f"max_queued_messages 1000\n{config}\nacl_file {tmp_path / 'acl'}"
            port = free_port()
            if websocket:
                config += f"\nlistener {port} 127.0.0.1\nprotocol websockets\nsocket_domain ipv4"
            broker = stack.enter_context(Mosquitto(tmp_path, config))
            broker.websocket_port = port
            return broker

        yield start


@pytest.fixture
async def stack(mosquitto):
    """Unwinds before the brokers stop."""
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def broker(mosquitto):
    return mosquitto()


@pytest.fixture(params=["5", "3.1.1"])
def protocol(request):
    return request.param


@pytest.fixture
def gateway(stack, tmp_path):
    def make(server, tags=(), folder="data", **settings):
        made = Gateway(tmp_path / folder, dict(tags), {"url": f"mqtt://127.0.0.1:{server.port}", **settings})
        stack.push_async_callback(made.stop)
        return made

    return make


@pytest.fixture
def device(stack):
    async def connect(broker, *filters, protocol=aiomqtt.ProtocolVersion.V5, **options):
        no_delay = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
        client = aiomqtt.Client(
            "127.0.0.1", broker.port, protocol=protocol, socket_options=no_delay, **options
        )
        await stack.enter_async_context(client)
        for topic_filter in filters:
            await client.subscribe(topic_filter, qos=1)
        return Device(client)

    return connect
