"""Commissioning: listens under a client id of its own, publishes nothing and leaves no session."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from itertools import islice

from connectors.contract import Batch, ConnectorError, Finding, Found, Json, LinkDown, Sample, Tag
from connectors.json_paths import format_path, leaves
from connectors.mqtt import topics
from connectors.mqtt.commands import write_objection
from connectors.mqtt.dialling import dial
from connectors.mqtt.intake import Intake
from connectors.mqtt.link import BrokerLink, ConnectOptions, MqttMessage, Receiver
from connectors.mqtt.payloads import Dropped, time_of, whole_value
from connectors.mqtt.receipts import Receipts
from connectors.mqtt.routing import TopicRouter
from connectors.mqtt.settings import MqttConnection, MqttTag
from connectors.mqtt.subscriptions import Subscriptions
from connectors.mqtt.terms import shortfalls
from connectors.mqtt.trials import LinkOnDemand

_PROBE_SECONDS = 2.0
_MAX_FIELDS = 100
_ROLES = {
    "valuePath": ("value", "val", "v"),
    "timePath": ("ts", "time", "timestamp", "t"),
    "qualityPath": ("quality", "q"),
}
_TYPE_NAMES = {bool: "boolean", int: "number", float: "number", str: "text"}


def _guess(topic: str, payload: bytes) -> Iterator[Found]:
    """The entry that would read a plain payload."""
    path, entry = tuple(topic.split("/")), {"address": topic}
    try:
        value = whole_value(payload)
    except Dropped:
        yield Found(path, entry, data_type="unreadable")
        return
    if not isinstance(value, dict):
        yield Found(path, entry, value, _TYPE_NAMES.get(type(value), "json"))
        return
    keys = {key.lower(): key for key in value}
    roles = {role: keys[name] for role, names in _ROLES.items() for name in reversed(names) if name in keys}
    if "timePath" in roles and time_of(value[roles["timePath"]], None, 0) < 1e8:  # `t` may be a temperature
        del roles["timePath"]
    if "qualityPath" in roles and "valuePath" not in roles and roles["qualityPath"] != "quality":
        del roles["qualityPath"]  # on a meter, `q` is reactive power
    others = value.keys() - roles.values()
    if roles.get("valuePath", "").lower() == "v" and others - {"id", "unit"}:  # and `v` is volts
        roles = {role: key for role, key in roles.items() if role == "timePath"}
    guessed: dict[str, Json] = entry | {role: format_path((key,)) for role, key in roles.items()}
    if "valuePath" in roles:
        unit = value.get("unit") if isinstance(value.get("unit"), str) else None
        reading = value[roles["valuePath"]]
        guessed |= {"unit": unit} if unit else {}
        yield Found(path, guessed, reading, _TYPE_NAMES.get(type(reading), "json"), unit)
        return
    places = islice((steps for steps, _ in leaves(value) if steps[0] not in roles.values()), _MAX_FIELDS)
    fields = {
        re.sub(r"\W+", "_", "_".join(map(str, steps))): {"path": format_path(steps)} for steps in places
    }
    yield Found(path, guessed | {"fields": fields} if fields else entry, value, "json")


class _Browser:
    """A receiver that suggests a tag entry for each thing that it hears."""

    def __init__(self, limit: int, max_payload_bytes: int) -> None:
        self._max_payload_bytes = max_payload_bytes
        self.found: dict[tuple[str, ...], Found] = {}
        self.done = asyncio.Event()
        self._limit = limit

    def receive(self, link: BrokerLink, messages: Sequence[MqttMessage]) -> None:
        for message in messages:
            for found in self._describe(message):
                if len(self.found) < self._limit:
                    self.found.setdefault(found.path, found)
        if len(self.found) >= self._limit:
            self.done.set()

    def unreadable(self, link: BrokerLink, packet_id: int | None, why: str, detail: str) -> None:
        """There is nothing to show of it."""

    def _describe(self, message: MqttMessage) -> Iterator[Found]:
        if not topics.is_sparkplug(message.topic):
            return _guess(message.topic, message.payload)
        from connectors.mqtt.sparkplug import browsing  # protobuf is loaded only where it is needed

        return browsing.describe(message.topic, message.payload, self._max_payload_bytes)


class _Prober:
    """A sink that keeps the last sample of each entry."""

    def __init__(self, entries: int) -> None:
        self.samples: dict[str, Sample] = {}
        self.faults: dict[str, str] = {}
        self.done = asyncio.Event()
        self._entries = entries
        self.deliver([])

    def subscribed(self) -> None:
        """The probe knows."""

    def deliver(self, batch: Batch, acknowledge: Callable[[], None] | None = None, messages: int = 0) -> None:
        for item in batch:
            self.samples |= {
                sample.tag.entry: sample for sample in (item if isinstance(item, list) else [item])
            }
        if acknowledge:
            acknowledge()
        if len(self.samples) == self._entries:
            self.done.set()

    def holds(self, tag: Tag) -> bool:
        return tag.entry in self.samples and self.samples[tag.entry].tag is tag

    def dropped(self, reason: str, detail: str, count: int = 1) -> None:
        if reason not in ("own topic", "no such tag", "Sparkplug birth missing"):
            self.faults.setdefault(reason, detail)

    def problem(self, subject: str, text: str | None) -> None:
        if text:
            self.faults[subject] = text


async def _listen(
    link: BrokerLink, subscriptions: Subscriptions, done: asyncio.Event, seconds: float
) -> None:
    if len(subscriptions.refusals) < len(subscriptions.filters):
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), seconds)
    if link.lost:
        raise LinkDown(link.lost)


class MqttInspector:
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
        browser, subscriptions = (
            _Browser(limit, self._settings.max_payload_bytes),
            Subscriptions([wanted], qos=0),
        )
        async with self._subscribed(browser, subscriptions) as link:
            await _listen(link, subscriptions, browser.done, seconds)
        if refused := subscriptions.refusals:
            raise ConnectorError(f"the broker refused {wanted}: {refused[wanted]}; try a narrower root")
        return [found for _, found in sorted(browser.found.items())]

    async def probe(self, write_targets: Sequence[str]) -> list[Finding]:
        router, prober = TopicRouter(self._settings, self._tags), _Prober(len(self._tags))
        if router.sparkplug:
            router.sparkplug.start(prober)
        intake = Intake(router, prober, self._settings.max_payload_bytes, Receipts())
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
            elif (sample := prober.samples.get(entry)) is None:
                findings.append(Finding(entry, True, f"subscribed, but no value came in {seconds:g} s"))
            elif sample.quality == "bad":
                findings.append(Finding(entry, False, f"its value is bad: {sample.cause}"))
            else:
                findings.append(Finding(entry, True, f"{sample.tag.name} is {sample.value!r:.60}"))
        findings += [Finding(subject, False, text) for subject, text in prober.faults.items()]
        for name in write_targets:
            objection = write_objection(self._tags.get(name))
            text = "set up for writing; only a real write shows whether the broker allows it"
            findings.append(
                Finding(name, not objection, f"cannot be written: {objection}" if objection else text)
            )
        return findings
