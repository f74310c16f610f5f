"""Browses and probes a broker, under a client id of its own. It publishes nothing and leaves no session."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from itertools import chain, islice
from operator import attrgetter

from connectors.contract import Batch, ConnectorError, Finding, Found, LinkDown, Receipt, Sample, Tag
from connectors.mqtt import topics
from connectors.mqtt.commands import write_objection
from connectors.mqtt.dialling import dial
from connectors.mqtt.intake import Intake
from connectors.mqtt.link import BrokerLink, ConnectOptions, Receiver
from connectors.mqtt.packets import MqttMessage
from connectors.mqtt.payloads import samples_in
from connectors.mqtt.repeats import RepeatFilter
from connectors.mqtt.routing import TopicRouter
from connectors.mqtt.settings import MqttConnection
from connectors.mqtt.subscriptions import Subscriptions
from connectors.mqtt.suggestions import suggest
from connectors.mqtt.tag_settings import MqttTag
from connectors.mqtt.terms import shortfalls
from connectors.mqtt.trials import LinkOnDemand
from connectors.values import in_message

_PROBE_SECONDS = 2.0
_TAGS_AN_ENTRY = 10_000
_MESSAGES_A_TOPIC = 50
_BYTES_A_TOPIC = 65_536
_BYTES_IN_ALL = 64 * 1024 * 1024


class _Browser:
    """A receiver that keeps some messages of each topic, since one alone may not show the payload's shape."""

    def __init__(self, limit: int, max_payload_bytes: int) -> None:
        self.done = asyncio.Event()
        self._limit = limit
        self._max_payload_bytes = max_payload_bytes
        self._metrics: dict[tuple[str, ...], Found] = {}
        self._payloads: dict[str, list[bytes]] = {}
        self._bytes = 0

    def receive(self, link: BrokerLink, messages: Sequence[MqttMessage]) -> None:
        for message in messages:
            if topics.is_sparkplug(message.topic):
                self._note_metrics(message)
            elif kept := self._payloads.get(message.topic):
                has_room = len(kept) < _MESSAGES_A_TOPIC and sum(map(len, kept)) < _BYTES_A_TOPIC
                if has_room and self._bytes < _BYTES_IN_ALL:
                    self._keep(message)
            elif not self._is_full:
                self._keep(message)
        if self._is_full:
            self.done.set()

    def unreadable(self, link: BrokerLink, packet_id: int | None, why: str, topic: str, size: int) -> None:
        """There is nothing to show of it."""

    def found(self) -> list[Found]:
        plain = (found for topic, payloads in self._payloads.items() for found in suggest(topic, payloads))
        return sorted(islice(chain(self._metrics.values(), plain), self._limit), key=attrgetter("path"))

    @property
    def _is_full(self) -> bool:
        return len(self._metrics) + len(self._payloads) >= self._limit

    def _keep(self, message: MqttMessage) -> None:
        self._payloads.setdefault(message.topic, []).append(message.payload)
        self._bytes += len(message.payload)

    def _note_metrics(self, message: MqttMessage) -> None:
        from connectors.mqtt.sparkplug import browsing  # protobuf is loaded only where it is needed

        for found in browsing.describe(message.topic, message.payload, self._max_payload_bytes):
            if not self._is_full:
                self._metrics.setdefault(found.path, found)


class _Prober:
    """A sink that keeps the last sample of each tag, by entry."""

    def __init__(self, entries: int) -> None:
        self.samples: dict[str, dict[str, Sample]] = {}
        self.faults: dict[str, str] = {}
        self.done = asyncio.Event()
        self._entries = entries
        self.deliver([])

    def subscribed(self) -> None:
        """The probe knows."""

    def deliver(self, batch: Batch, receipt: Receipt | None = None) -> None:
        for item in batch:
            for sample in samples_in(item):
                tags = self.samples.setdefault(sample.tag.entry, {})
                if len(tags) < _TAGS_AN_ENTRY or sample.tag.name in tags:
                    tags[sample.tag.name] = sample
        if receipt:
            receipt.acknowledge()
        if len(self.samples) == self._entries:
            self.done.set()

    def alarms_confirmed(self) -> None:
        """A broker keeps no alarms."""

    def holds(self, tag: Tag) -> bool:
        return tag.name in self.samples.get(tag.entry, ())

    def dropped(self, reason: str, detail: str, count: int = 1) -> None:
        if reason not in ("own topic", "no such tag", "Sparkplug birth missing"):
            self.faults.setdefault(reason, detail)

    def problem(self, subject: str, text: str | None) -> None:
        if text:
            self.faults[subject] = text


def _finding(entry: str, settings: MqttTag, samples: Sequence[Sample]) -> Finding:
    """What an entry gave. In a family, one failed device is no fault of the config."""
    usable, bad = (
        [each for each in samples if (each.quality == "bad") == is_bad] for is_bad in (False, True)
    )
    if bad and not (usable and settings.is_family):
        whose = "its value" if bad[0].tag.name == entry else bad[0].tag.name
        return Finding(entry, False, f"{whose} is bad: {bad[0].cause}")
    name, value = usable[-1].tag.name, usable[-1].value
    text = f"{name} is {in_message(value)}"
    if len(samples) > 1:
        text += f"; {len(samples):,} tags came"
    return Finding(entry, True, text + (f", and {bad[0].tag.name} is bad: {bad[0].cause}" if bad else ""))


async def _listen(
    link: BrokerLink, subscriptions: Subscriptions, done: asyncio.Event, seconds: float
) -> None:
    if len(subscriptions.refusals) < len(subscriptions.filters):
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), seconds)
    if link.lost:
        raise LinkDown(link.lost)


class MqttInspector:
    """Serves `browse` and `check --connect`, by subscribing for a while and describing what comes."""

    def __init__(self, settings: MqttConnection, tags: Mapping[str, MqttTag]) -> None:
        self._settings = settings
        self._tags = tags

    @asynccontextmanager
    async def _subscribed(
        self, receiver: Receiver, subscriptions: Subscriptions, session_expiry: int = 0
    ) -> AsyncIterator[BrokerLink]:
        """A link with all the subscriptions that the broker allows. It leaves no session behind."""
        client_id = f"{self._settings.client_id or 'plantgate'}-look{secrets.token_hex(4)}"
        connect = partial(dial, self._settings, ConnectOptions(client_id))
        options = ConnectOptions(client_id, session_expiry, receiver=receiver)
        link = await dial(self._settings, options)
        try:
            try:
                await subscriptions.place(link)
            except LinkDown:
                if not link.hung_up:
                    raise
                async with aclosing(LinkOnDemand(connect)) as links:
                    await subscriptions.find_offenders(links)
                link = await dial(self._settings, options)
                await subscriptions.place(link)
            yield link
        except LinkDown as error:
            raise LinkDown(f"{self._settings.endpoint}: {error}") from None
        finally:
            await link.aclose()
            if session_expiry:
                with suppress(ConnectorError):
                    await (await connect()).aclose()

    async def _try_command_connection(self, first: BrokerLink, is_needed: bool) -> Finding:
        """Some brokers allow a login only one connection at a time."""
        options = ConnectOptions(f"{first.options.client_id}-cmd")
        try:
            async with aclosing(await dial(self._settings, options)) as second:
                await second.round_trip()
                await first.round_trip()
        except ConnectorError as error:
            text = f"writes and `publish` functions need a second connection at once, and it failed: {error}"
            return Finding("command connection", not is_needed, text)
        return Finding("command connection", True, "the broker allows a second connection, for commands")

    async def browse(self, root: str | None, seconds: float, limit: int) -> list[Found]:
        wanted = root or "#"
        if not topics.has_wildcard(wanted):
            wanted = f"{wanted.removesuffix('/')}/#"
        if objection := topics.filter_objection(wanted):
            raise ConnectorError(f"cannot browse {root!r}: {objection}")
        browser = _Browser(limit, self._settings.max_payload_bytes)
        subscriptions = Subscriptions([wanted], qos=0)
        async with self._subscribed(browser, subscriptions) as link:
            await _listen(link, subscriptions, browser.done, seconds)
        if refused := subscriptions.refusals:
            raise ConnectorError(f"the broker refused {wanted}: {refused[wanted]}; try a narrower root")
        return browser.found()

    async def probe(self, write_targets: Sequence[str]) -> list[Finding]:
        prober = _Prober(len(self._tags))
        router = TopicRouter(self._settings, self._tags, prober)
        intake = Intake(router, prober, self._settings.max_payload_bytes, RepeatFilter())
        seconds = min(_PROBE_SECONDS, self._settings.timeout)
        subscriptions = Subscriptions(router.filters, self._settings.qos)
        expiry = self._settings.session_seconds(self._tags.values())
        try:
            async with self._subscribed(intake, subscriptions, expiry) as link:
                await _listen(link, subscriptions, prober.done, seconds)
                for_commands = await self._try_command_connection(link, is_needed=bool(write_targets))
        except ConnectorError as error:
            return [Finding("connection", False, str(error))]
        refusals: topics.FilterTree[str] = topics.FilterTree()
        for topic_filter, why in subscriptions.refusals.items():
            refusals.add(topic_filter, f"the broker refused the subscription to {topic_filter}: {why}")
        connected = f"connected to {self._settings.endpoint} on MQTT {link.version}"
        findings = [Finding("connection", True, connected), for_commands]
        findings += [
            Finding(term, False, text) for term, text in shortfalls(link, subscriptions).items() if text
        ]
        for entry, tag in self._tags.items():
            if why_not := refusals.overlapping(tag.topic_filter):
                findings.append(Finding(entry, False, why_not[0]))
            elif samples := prober.samples.get(entry):
                findings.append(_finding(entry, tag, [*samples.values()]))
            else:
                findings.append(Finding(entry, True, f"subscribed, but no value came in {seconds:g} s"))
        findings += [Finding(subject, False, text) for subject, text in prober.faults.items()]
        for name in write_targets:
            objection = write_objection(self._tags.get(name))
            text = "set up for writing; only a real write shows whether the broker allows it"
            findings.append(
                Finding(name, not objection, f"cannot be written: {objection}" if objection else text)
            )
        return findings
