"""MQTT 5 over TCP or TLS on the `mqtt5` codec: one call a socket read, one write a turn of the loop."""

import asyncio
import math
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import mqtt5

from connectors.contract import Report
from connectors.mqtt.link import (
    PUBLISH,
    SEND_BUFFER_BYTES,
    UNSUPPORTED_VERSION,
    BrokerLink,
    ConnectOptions,
    Credentials,
    measure,
    pubacks,
)
from connectors.mqtt.settings import MqttConnection

_HEADER_BYTES = 5 + 2 + 65_535 + 2  # enough of any PUBLISH to reach its packet id
_OLD_CONNACK = b"\x20\x02"  # too short for MQTT 5, so the broker speaks an earlier version
_SILENT_TICKS = 4


async def refuses_version_5(settings: MqttConnection, credentials: Credentials) -> bool:
    """Ask with the barest CONNECT, which an older broker cannot misread."""
    with suppress(OSError, EOFError):
        async with asyncio.timeout(settings.timeout):
            reader, writer = await asyncio.open_connection(settings.host, settings.port, ssl=credentials.tls)
            try:
                writer.write(mqtt5.ConnectPacket("", clean_start=True).write())
                return await reader.readexactly(2) == _OLD_CONNACK
            finally:
                writer.transport.abort()
    return False


class TunedLink(BrokerLink, asyncio.Protocol):
    version = "5"

    def __init__(self, settings: MqttConnection, options: ConnectOptions, credentials: Credentials) -> None:
        super().__init__(settings, options, credentials)
        self._transport: asyncio.Transport | None = None
        self._partial = bytearray()
        self._needed = 0
        self._to_skip = 0
        self._outgoing = bytearray()
        self._send_allowance = SEND_BUFFER_BYTES
        self._last_id = 0
        self._keepalive = settings.keepalive
        self._silent_ticks = 0
        self._timer: asyncio.TimerHandle | None = None

    async def _open(self) -> None:
        settings, options, password = self._settings, self.options, self._credentials.password
        await self._loop.create_connection(
            lambda: self, settings.host, settings.port, ssl=self._credentials.tls
        )
        will = None
        if options.will:
            will = mqtt5.Will(
                options.will.topic, payload=options.will.payload, qos=mqtt5.QoS.AT_LEAST_ONCE, retain=True
            )
        connect = mqtt5.ConnectPacket(
            options.client_id,
            username=settings.username,
            password=password.encode() if password else None,
            clean_start=not options.session_expiry,
            will=will,
            keep_alive=math.ceil(settings.keepalive),
            session_expiry_interval=options.session_expiry,
            # The largest but one: the codec leaves the default out, and Mosquitto then assumes 20.
            receive_max=65_534,
        )
        self._write(connect.write())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self._credentials.tls:
            # Or pausing would stop only the decrypting, and the loop would still wake for each record.
            cast(Any, transport).set_read_buffer_limits(high=1, low=0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        if exc is None or isinstance(exc, ConnectionError):
            self.closed_by_broker()
        else:
            self.abort(f"the connection broke: {exc}")

    def data_received(self, data: bytes) -> None:
        self._silent_ticks = 0
        self._take(data)
        if self._transport and (pause := self._pacer.pause_after(len(data))) is not None:
            self._transport.pause_reading()
            self._loop.call_later(pause, self._resume_reading)

    def _take(self, data: bytes) -> None:
        if self._to_skip:
            data, self._to_skip = data[self._to_skip :], max(0, self._to_skip - len(data))
        if self._partial:
            self._partial += data
            if len(self._partial) < self._needed:
                return
            data = bytes(self._partial)
            self._partial.clear()
        rest = memoryview(data)
        while rest and not self.lost:
            rest = self._read_packets(rest)
            if rest:
                rest = self._keep_or_skip(rest)

    def _resume_reading(self) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.resume_reading()

    def _read_packets(self, data: memoryview) -> memoryview:
        """Return the rest, from the first packet that is incomplete or that the codec refuses."""
        read, publish_packet = mqtt5.read, mqtt5.PublishPacket
        messages, others = [], []
        try:
            while data:
                packet, size = read(data)
                data = data[size:]
                if type(packet) is publish_packet:
                    messages.append(packet)
                else:
                    others.append(packet)
        except (IndexError, ValueError):
            pass
        for packet in others:  # first, since CONNACK says whether the messages behind it are a backlog
            self._handle(packet)
        self._hand_over(messages)
        return data

    def _keep_or_skip(self, data: memoryview) -> memoryview:
        """Wait for the rest of a packet, or pass over one that would otherwise end every session."""
        try:
            header, size = measure(data)
        except IndexError:
            header, size = 0, len(data) + 1
        is_publish = data[0] >> 4 == PUBLISH
        too_large = size > self._settings.max_payload_bytes + _HEADER_BYTES
        self._needed = _HEADER_BYTES if too_large else size
        if data[:2] == _OLD_CONNACK:
            self.connection_answered(UNSUPPORTED_VERSION)
        elif len(data) < self._needed:
            self._partial += data
        elif is_publish and self.options.receiver:
            topic_end = header + 2 + int.from_bytes(data[header : header + 2])
            topic = bytes(data[header + 2 : topic_end]).decode(errors="replace")
            packet_id = int.from_bytes(data[topic_end : topic_end + 2]) if data[0] & 0b110 else None
            why = "payload too large" if too_large else "malformed message"
            self.options.receiver.unreadable(self, packet_id, why, topic, size)
            self._to_skip = max(0, size - len(data))
            return data[size:]
        else:
            self.abort("the far end sent something that is not MQTT 5")
        return data[:0]

    def _handle(self, packet: mqtt5.Packet) -> None:
        if isinstance(packet, mqtt5.PubAckPacket):
            self._answered(packet.packet_id, [packet.reason_code.value])
        elif isinstance(packet, mqtt5.SubAckPacket | mqtt5.UnsubAckPacket):
            self._answered(packet.packet_id, [code.value for code in packet.reason_codes])
        elif isinstance(packet, mqtt5.DisconnectPacket):
            self.closed_by_broker(packet.reason_code.value)
        elif isinstance(packet, mqtt5.ConnAckPacket):
            self.session_present = packet.session_present
            if packet.session_expiry_interval is not None:
                self.session_expiry = packet.session_expiry_interval
            self._window = min(self._window, packet.receive_max)
            self._largest_packet = packet.max_packet_size or self._largest_packet
            self._takes_retained = packet.retain_available
            self._takes_qos_1 = packet.max_qos != mqtt5.QoS.AT_MOST_ONCE
            self._keepalive = min(self._keepalive, packet.server_keep_alive or math.inf)
            self._timer = self._loop.call_later(self._keepalive / 2, self._tick)
            self.connection_answered(packet.reason_code.value)

    def _tick(self) -> None:
        # Ticks are counted, not seconds, so that a stall of this process is not taken for a dead link.
        self._silent_ticks += 1
        if self._silent_ticks > _SILENT_TICKS:
            self.abort("the broker stopped answering")
        else:
            self._write(mqtt5.PingReqPacket().write())
            self._timer = self._loop.call_later(self._keepalive / 2, self._tick)

    def send(self, report: Report) -> bool:
        packet = mqtt5.PublishPacket(report.topic, report.payload, retain=report.retain).write()
        if self.lost or len(packet) > self._largest_packet or (report.retain and not self._takes_retained):
            return False
        if self._outgoing and len(self._outgoing) < self._send_allowance:
            self._outgoing += packet
            return True
        self.flush()
        if self._send_allowance > 0:
            self._write(packet)
        return self._send_allowance > 0

    def acknowledge(self, packet_ids: Sequence[int]) -> None:
        self._write(pubacks(packet_ids))

    def flush(self) -> None:
        outgoing, self._outgoing = self._outgoing, bytearray()
        if self._transport and not self._transport.is_closing():
            self._transport.write(outgoing)
            self._send_allowance = SEND_BUFFER_BYTES - self._transport.get_write_buffer_size()

    def _write(self, packet: bytes) -> None:
        if not self._outgoing:
            self._loop.call_soon(self.flush)
        self._outgoing += packet

    def _new_id(self) -> int:
        while True:
            self._last_id = self._last_id % 65_535 + 1
            if self._last_id not in self._answers:
                return self._last_id

    def _publish(self, report: Report, expiry: int | None) -> int:
        packet = mqtt5.PublishPacket(
            report.topic,
            report.payload,
            qos=mqtt5.QoS.AT_LEAST_ONCE,
            retain=report.retain,
            packet_id=self._new_id(),
            message_expiry_interval=expiry,
        )
        self._write(packet.write())
        return self._last_id

    def _subscribe(self, filters: Sequence[str], qos: int) -> int:
        level = mqtt5.QoS.AT_LEAST_ONCE if qos else mqtt5.QoS.AT_MOST_ONCE
        # Without `retain_as_published`, the retain flag marks only what the broker had in store.
        wanted = [mqtt5.TopicFilter(each, max_qos=level, retain_as_published=False) for each in filters]
        self._write(mqtt5.SubscribePacket(self._new_id(), wanted).write())
        return self._last_id

    def _unsubscribe(self, filters: Sequence[str]) -> int:
        self._write(mqtt5.UnsubscribePacket(self._new_id(), list(filters)).write())
        return self._last_id

    def _disconnect(self) -> None:
        self._write(mqtt5.DisconnectPacket().write())

    def _raw_socket(self) -> socket.socket | None:
        return self._transport.get_extra_info("socket") if self._transport else None

    def _drop_socket(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._transport:
            self._transport.abort()
            self._transport = None
