"""MQTT 3.1.1, and either version over WebSocket, through aiomqtt.

aiomqtt sets the client up and ties its socket to the event loop. It hides reason codes, the DUP and
session flags and manual acknowledgement, and queues without bound, so packets go to and from the
paho client beneath it. Nothing else reaches in there, and pyproject.toml pins the version.
"""

import asyncio
import io
import math
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import aiomqtt
import msgspec
from paho.mqtt.client import PUBACK, ConnectFlags, MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from connectors.contract import Report
from connectors.mqtt.link import (
    PUBLISH,
    SEND_BUFFER_BYTES,
    BrokerLink,
    ConnectOptions,
    Credentials,
    measure,
    pubacks,
)
from connectors.mqtt.settings import MqttConnection

_KEEP_ALIVE_TIMED_OUT = 0x8D
_READ_BYTES = 64 * 1024
_SEND_BUFFER_PACKETS = 10_000


class _PahoMessage(msgspec.Struct, gc=False):
    topic: str
    payload: bytes
    retain: bool
    duplicate: bool
    packet_id: int | None


def _take_publishes(data: bytes, at: int, messages: list[_PahoMessage]) -> int:
    """Read a run of whole MQTT 3.1.1 messages, which cost paho ten times as much. Returns where it ends."""
    with suppress(IndexError, UnicodeDecodeError):  # paho takes over, and knows what to do
        while (first := data[at]) >> 4 == PUBLISH and not first & 0b100:
            header, size = (2, 2 + data[at + 1]) if data[at + 1] < 0x80 else measure(data[at : at + 5])
            topic_at, end = at + header + 2, at + size
            id_at = topic_at + (data[topic_at - 2] << 8 | data[topic_at - 1])
            payload_at = id_at + (first & 0b10)  # QoS 1 has two bytes of packet id
            if not topic_at < id_at <= payload_at <= end <= len(data):
                break
            topic, packet_id = data[topic_at:id_at].decode(), int.from_bytes(data[id_at:payload_at]) or None
            messages.append(
                _PahoMessage(topic, data[payload_at:end], first & 1 > 0, first & 8 > 0, packet_id)
            )
            at = end
    return at


def _properties(packet_type: int, **values: int) -> Properties:
    properties = Properties(packet_type)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(properties, name, value)
    return properties


class AiomqttLink(BrokerLink):
    def __init__(
        self, settings: MqttConnection, options: ConnectOptions, credentials: Credentials, five: bool
    ) -> None:
        super().__init__(settings, options, credentials)
        self._five = five
        self._messages: list[_PahoMessage] = []
        self._unread = io.BytesIO()
        self._queued_bytes = 0
        self._socket: socket.socket | None = None
        self._connecting: asyncio.Future[None] | None = None
        clean = not options.session_expiry
        terms = _properties(
            PacketTypes.CONNECT, SessionExpiryInterval=options.session_expiry, ReceiveMaximum=65_535
        )
        self._client = aiomqtt.Client(
            settings.host,
            settings.port,
            username=settings.username,
            password=credentials.password,
            identifier=options.client_id,
            protocol=aiomqtt.ProtocolVersion.V5 if five else aiomqtt.ProtocolVersion.V311,
            will=aiomqtt.Will(options.will.topic, options.will.payload, 1, True) if options.will else None,
            transport="websockets" if settings.websocket_path else "tcp",
            websocket_path=settings.websocket_path,
            keepalive=math.ceil(settings.keepalive),
            tls_context=credentials.tls,
            max_inflight_messages=0,  # the link keeps the window; paho would hold messages back to send later
            **cast(Any, {"clean_start": clean, "properties": terms} if five else {"clean_session": clean}),
        )
        paho: Any = self._client._client
        self._paho = paho
        paho.manual_ack_set(True)
        paho.disable_logger()
        paho.connect_timeout = settings.timeout
        # paho would take a proxy from the environment, and leave the socket open when a handshake fails.
        paho._create_socket_connection, paho._ssl_wrap_socket = self._open_socket, lambda sock: sock
        paho.on_connect, paho.on_disconnect = self._on_connect, self._on_disconnect
        paho.on_subscribe = paho.on_unsubscribe = self._on_answers
        paho.on_publish, paho.on_message = self._on_answer, self._on_message
        # aiomqtt's own version would watch a socket that has been closed in the meantime.
        paho.on_socket_register_write = lambda *_: self._loop.call_soon_threadsafe(self._watch_writable)
        # paho makes three system calls a packet, and aiomqtt takes one packet a turn of the loop.
        self._recv, paho._sock_recv = paho._sock_recv, self._recv_buffered
        self._read_packet, paho.loop_read = paho.loop_read, self._read_socket

    @property
    def version(self) -> str:
        return "5" if self._five else "3.1.1"

    async def _open(self) -> None:
        self._connecting = self._loop.run_in_executor(None, self._client._client_connect)
        self._connecting.add_done_callback(self._opened)
        await asyncio.shield(self._connecting)

    def _open_socket(self) -> socket.socket:
        settings = self._settings
        sock = socket.create_connection((settings.host, settings.port), settings.timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tls = self._credentials.tls
        self._socket = tls.wrap_socket(sock, server_hostname=settings.host) if tls else sock
        return self._socket

    def _opened(self, connecting: asyncio.Future[None]) -> None:
        if connecting.exception() or self.lost:  # a thread cannot be cancelled, so it may connect too late
            self._paho._sock_close()
            if self._socket:
                self._socket.close()

    def _watch_writable(self) -> None:
        if not self.lost and self._paho.want_write() and (sock := self._paho.socket()):
            self._loop.add_writer(sock.fileno(), self.flush)

    def _read_socket(self) -> None:
        chunks, size, ended = [], 0, False
        try:
            while size < _READ_BYTES and not ended:
                chunks.append(self._recv(_READ_BYTES))
                size, ended = size + len(chunks[-1]), not chunks[-1]
        except BlockingIOError:
            pass
        except OSError:
            ended = True
        data = b"".join(chunks)
        self._unread = io.BytesIO(data)
        try:
            while self._unread.tell() < size and not self.lost:
                if not (self._five or self._paho._in_packet["command"]):
                    self._unread.seek(_take_publishes(data, self._unread.tell(), self._messages))
                if self._unread.tell() < size:
                    self._read_packet()
            messages, self._messages = self._messages, []
            self._hand_over(messages)
        except Exception as error:  # aiomqtt would swallow it, and leave a link that looks alive
            self.abort(f"a packet from the broker could not be read: {error!r}")
        if ended:
            self.closed_by_broker()
        elif (pause := self._pacer.pause_after(size)) and (sock := self._paho.socket()):
            self._loop.remove_reader(sock.fileno())
            self._loop.call_later(pause, self._resume_reading)

    def _resume_reading(self) -> None:
        if not self.lost and (sock := self._paho.socket()):
            self._loop.add_reader(sock.fileno(), self._read_socket)

    def _recv_buffered(self, size: int) -> bytes:
        if data := self._unread.read(size):
            return data
        raise BlockingIOError

    def _on_connect(self, _: Any, __: Any, flags: ConnectFlags, code: ReasonCode, offer: Properties) -> None:
        self.session_present = flags.session_present
        self.session_expiry = getattr(offer, "SessionExpiryInterval", self.session_expiry)
        self._window = min(self._window, getattr(offer, "ReceiveMaximum", self._window))
        self._largest_packet = getattr(offer, "MaximumPacketSize", self._largest_packet)
        self._takes_retained = bool(getattr(offer, "RetainAvailable", True))
        self._takes_qos_1 = bool(getattr(offer, "MaximumQoS", 1))
        self.connection_answered(code.value)

    def _on_disconnect(self, _: Any, __: Any, flags: Any, code: ReasonCode, ___: Any) -> None:
        if flags.is_disconnect_packet_from_server:
            self.closed_by_broker(code.value)
        elif code.value == _KEEP_ALIVE_TIMED_OUT:
            self.abort("the broker stopped answering")
        elif code.is_failure:  # a write failed
            self.closed_by_broker()
        else:
            self._socket = None  # paho closes it, and lets the goodbye leave first
            self.abort("the connection was closed")

    def _on_answer(self, _: Any, __: Any, packet_id: int, code: ReasonCode, ___: Any) -> None:
        self._answered(packet_id, [code.value])

    def _on_answers(self, _: Any, __: Any, packet_id: int, codes: list[ReasonCode], ___: Any) -> None:
        self._answered(packet_id, [code.value for code in codes])

    def _on_message(self, _: Any, __: Any, message: MQTTMessage) -> None:
        packet_id = message.mid if message.qos else None
        self._messages.append(
            _PahoMessage(message.topic, bytes(message.payload), message.retain, message.dup, packet_id)
        )

    def send(self, report: Report) -> bool:
        waiting = len(self._paho._out_packet)
        if not waiting:
            self._queued_bytes = 0
        behind = waiting >= _SEND_BUFFER_PACKETS or self._queued_bytes >= SEND_BUFFER_BYTES
        if self.lost or behind or self.objection(report, qos=0):
            return False
        self._queued_bytes += len(report.payload)
        self._skip_ids_in_use()
        self._paho.publish(report.topic, report.payload, 0, report.retain)
        return True

    def _skip_ids_in_use(self) -> None:
        """Step paho past awaited packet ids: it numbers QoS 0 messages too, which would pass for answers."""
        while self._paho._last_mid % 65_535 + 1 in self._answers:
            self._paho._mid_generate()

    def acknowledge(self, packet_ids: Sequence[int]) -> None:
        if not self.lost:
            self._paho._packet_queue(PUBACK, pubacks(packet_ids), 0, 1)

    def flush(self) -> None:
        if not self.lost:
            self._paho.loop_write()

    def _publish(self, report: Report, expiry: int | None) -> int:
        terms = (
            _properties(PacketTypes.PUBLISH, MessageExpiryInterval=expiry) if expiry and self._five else None
        )
        self._skip_ids_in_use()
        return int(self._paho.publish(report.topic, report.payload, 1, report.retain, terms).mid)

    def _subscribe(self, filters: Sequence[str], qos: int) -> int:
        self._skip_ids_in_use()
        return int(self._paho.subscribe([(topic_filter, qos) for topic_filter in filters])[1])

    def _unsubscribe(self, filters: Sequence[str]) -> int:
        self._skip_ids_in_use()
        return int(self._paho.unsubscribe(list(filters))[1])

    def _disconnect(self) -> None:
        self._paho.disconnect()

    def _raw_socket(self) -> socket.socket | None:
        return self._socket

    def _drop_socket(self) -> None:
        if self._connecting is None or self._connecting.done():
            self._loop.call_soon(self._paho._sock_close)  # later, as this may be one of paho's callbacks
