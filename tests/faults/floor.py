"""What a site has on MQTT beside the gateway: a device, a sender of numbers, a control room, a bad link."""

import json
import threading
import time
from collections import defaultdict

from paho.mqtt.client import CallbackAPIVersion, Client

from support.proxy import Proxy

_PUBACK = 4


class _Peer:
    """A client on a thread of its own, which comes back by itself when the broker does."""

    def __init__(self, port, name, topics, clean):
        self.is_subscribed = False
        self._port = port
        self._client = client = Client(CallbackAPIVersion.VERSION2, name, clean_session=clean)
        client.reconnect_delay_set(0.05, 0.05)
        client.max_inflight_messages_set(0)
        client.on_connect = lambda *_: client.subscribe(topics, qos=1)
        client.on_subscribe = lambda *_: setattr(self, "is_subscribed", True)
        client.on_disconnect = lambda *_: setattr(self, "is_subscribed", False)
        client.on_message = lambda _, __, message: self.receive(message.topic, json.loads(message.payload))

    def __enter__(self):
        self._client.connect("127.0.0.1", self._port)
        self._client.loop_start()
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()

    def publish(self, topic, value, qos=1):
        self._client.publish(topic, json.dumps(value), qos)


class Device(_Peer):
    """Obeys every command on `set/NAME`, keeps its own record of them, and reports on `state`."""

    def __init__(self, port, values):
        super().__init__(port, "device", "set/+", clean=True)
        self.values = dict(values)
        self.writes = []
        self._reporting = threading.Lock()

    def receive(self, topic, value):
        name = topic.removeprefix("set/")
        self.writes.append((name, value))
        self.values[name] = value
        self.report()

    def report(self):
        with self._reporting:  # two threads report, and an old state after a new one looks like an operator
            self.publish("state", dict(self.values), qos=0)


class Counter(_Peer):
    """Sends numbers that the gateway should forward, one stream at once and one through a buffer."""

    STREAMS = ("direct", "buffered")

    def __init__(self, port):
        super().__init__(port, "counter", "out/+", clean=False)
        self.sent = 0
        self._awaited = defaultdict(set)

    def count(self):
        for stream in self.STREAMS:
            self.sent += 1
            self._awaited[stream].add(self.sent)
            self.publish(f"count/{stream}", self.sent)

    def receive(self, topic, result):
        samples = result.get("samples", [result])
        self._awaited[topic.removeprefix("out/")].difference_update([each["value"] for each in samples])

    def has_heard_the_last(self):
        return all(self.sent - back not in self._awaited[s] for back, s in enumerate(self.STREAMS[::-1]))

    def missing(self):
        return sorted(number for stream in self.STREAMS for number in self._awaited[stream].copy())

    def give_up(self):
        self._awaited.clear()


class ControlRoom(_Peer):
    """Reads the notification channel."""

    def __init__(self, port, hear):
        super().__init__(port, "room", "told", clean=False)
        self.last_loss = defaultdict(float)
        """When it last heard of each pipeline's failed runs."""
        self._hear = hear

    def receive(self, topic, notice):
        if notice["kind"] == "run_failed":
            self.last_loss[notice["title"].partition(":")[0]] = time.monotonic()
        self._hear(notice)


class BrokerLink(Proxy):
    """While `loses_acks`, the broker never hears that the gateway has a message, and so delivers it again."""

    loses_acks = False
    acks = lost_acks = 0

    async def _pump(self, reader, writer, upward):
        await super()._pump(_Packets(reader, self) if upward else reader, writer, upward)


class _Packets:
    def __init__(self, reader, link):
        self._reader, self._link = reader, link

    async def read(self, _):
        try:
            while True:
                head = await self._reader.readexactly(2)
                while head[-1] & 0x80:
                    head += await self._reader.readexactly(1)
                length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(head[1:]))
                packet = head + await self._reader.readexactly(length)
                is_ack = head[0] >> 4 == _PUBACK
                if not (is_ack and self._link.loses_acks):
                    self._link.acks += is_ack
                    return packet
                self._link.lost_acks += 1
        except EOFError:
            return b""
