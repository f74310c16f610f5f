"""The connection that subscribes. It also carries telemetry and the gateway's status."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from connectors.contract import LinkDown, Report, Sink
from connectors.mqtt.command_connection import CommandConnection
from connectors.mqtt.dialling import dial
from connectors.mqtt.intake import Intake
from connectors.mqtt.link import BrokerLink, ConnectOptions, ConnectRefused
from connectors.mqtt.locator import MqttLocator
from connectors.mqtt.routing import TopicRouter
from connectors.mqtt.session_files import SessionFiles
from connectors.mqtt.settings import MqttConnection

_WILL_REFUSALS = (0x87, 0x90, 0x9A, 0x9B)
_BACKLOG_WAIT_SECONDS = 1.0
_STEADY_SECONDS = 60.0
_FLAPS_BEFORE_HINT = 3


class _StatusRefused(Exception):
    pass


async def _announce(link: BrokerLink, online: Report) -> None:
    try:
        refusals = await link.publish_all([online])
        await link.round_trip()
    except LinkDown:  # hanging up, before or after the answer, is how some brokers refuse
        refusals = [f"{online.topic}: it closed the connection"]
    if refusals:
        raise _StatusRefused(refusals[0])


class MqttTelemetry:
    def __init__(self) -> None:
        self.link: BrokerLink | None = None

    def use(self, link: BrokerLink) -> None:
        self.link = link

    def send(self, report: Report) -> bool:
        return self.link is not None and self.link.send(report)

    async def deliver(self, reports: Sequence[Report]) -> list[str]:
        if self.link is None:
            raise LinkDown("the broker is not connected")
        return await self.link.publish_all(reports)


class MqttSource:
    def __init__(
        self,
        settings: MqttConnection,
        router: TopicRouter,
        files: SessionFiles,
        telemetry: MqttTelemetry,
        command_connection: CommandConnection,
        locator: MqttLocator,
    ) -> None:
        self._settings = settings
        self._router = router
        self._files = files
        self._telemetry = telemetry
        self._command_connection = command_connection
        self._locator = locator
        self._short_sessions = 0

    async def run(self, sink: Sink) -> None:
        try:
            await self._session(sink, status_refusal=None)
        except _StatusRefused as refusal:  # data matters more than the status message
            await self._session(sink, str(refusal))

    async def _session(self, sink: Sink, status_refusal: str | None) -> None:
        settings, sparkplug = self._settings, self._router.sparkplug
        client_id = settings.client_id or self._files.client_id()
        intake = Intake(self._router, sink, settings.max_payload_bytes)
        online, offline = (None, None) if status_refusal else self._status_messages(client_id)
        expiry = math.ceil(settings.session_expiry) if settings.qos else 0
        if sparkplug:
            sparkplug.start(sink)
        try:
            link = await dial(settings, ConnectOptions(client_id, expiry, offline, intake, self._accepted))
        except ConnectRefused as refusal:
            if offline and refusal.code in _WILL_REFUSALS:
                raise _StatusRefused(f"{offline.topic}: it refused the last will") from None
            raise
        steady = asyncio.get_running_loop().call_later(_STEADY_SECONDS, self._steady, sink)
        try:
            await self._subscribe(link, sink)
            if online:
                await _announce(link, online)
            advice = f"the broker refused {status_refusal}; allow that topic, or set statusTopic: null"
            sink.problem("status topic", advice if status_refusal else None)
            self._command_connection.enable(client_id)
            await self._catch_up(link, intake, sink)
            if sparkplug:
                sparkplug.request_births(link)
            raise LinkDown(await link.wait_lost())
        except LinkDown as error:
            raise LinkDown(f"{settings.endpoint}: {error}{self._flapping_hint(link, sink)}") from None
        finally:
            steady.cancel()
            self._telemetry.link = None
            if sparkplug:
                sparkplug.stop()
            # A clean goodbye cancels the will.
            if offline and not link.lost and link.has_room:
                link.publish(offline)
            await asyncio.gather(link.aclose(), self._command_connection.disable())

    def _accepted(self, link: BrokerLink) -> None:
        self._telemetry.use(link)
        self._locator.server = link.server or self._locator.server

    def _status_messages(self, client_id: str) -> tuple[Report, Report] | tuple[None, None]:
        topic = self._router.status_topic = self._settings.status_topic_for(client_id)
        if topic is None:
            return None, None
        online, offline = b"online", b"offline"
        if self._settings.sparkplug.host_id:
            now = round(time.time() * 1000)  # the same in both, which is how a node pairs them
            online, offline = (msgspec.json.encode({"online": up, "timestamp": now}) for up in (True, False))
        return Report(topic, online, retain=True), Report(topic, offline, retain=True)

    async def _subscribe(self, link: BrokerLink, sink: Sink) -> None:
        wanted, before = self._router.filters, self._files.filters()
        if link.session_present:
            await link.unsubscribe(sorted(set(before) - set(wanted)))
        if wanted != before:
            self._files.keep_filters(wanted)
        refused = await link.subscribe(wanted, self._settings.qos)
        text = None
        if refused:
            examples = "; ".join(f"{topic} ({why})" for topic, why in list(refused.items())[:5])
            text = f"the broker refused {len(refused)} of {len(wanted)} subscriptions: {examples}"
        sink.problem("subscriptions", text)
        if refused and len(refused) == len(wanted):
            raise LinkDown(text)

    async def _catch_up(self, link: BrokerLink, intake: Intake, sink: Sink) -> None:
        """Report the link as up once what follows is live, but do not wait long for a deep backlog."""
        backlog = asyncio.create_task(intake.outlast_backlog(link))
        try:
            await asyncio.wait([backlog], timeout=_BACKLOG_WAIT_SECONDS)
            if not link.lost:
                sink.subscribed()
            await backlog
        finally:
            backlog.cancel()
            with suppress(asyncio.CancelledError, LinkDown):
                await backlog

    def _steady(self, sink: Sink) -> None:
        self._short_sessions = -1  # the end of this session will not count
        sink.problem("client id", None)

    def _flapping_hint(self, link: BrokerLink, sink: Sink) -> str:
        self._short_sessions += bool(link.lost)
        if self._short_sessions < _FLAPS_BEFORE_HINT:
            return ""
        hint = (
            f"the link keeps dropping soon after it connects; if another client uses the id "
            f"{link.options.client_id!r}, give each a clientId of its own"
        )
        sink.problem("client id", hint)
        return f"; {hint}"
