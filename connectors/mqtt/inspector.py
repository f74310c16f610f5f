"""Commissioning: listens under a client id of its own, with a clean session, and publishes nothing."""

import asyncio
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from itertools import islice

from connectors.contract import Batch, ConnectorError, Finding, Found, Json, LinkDown, Sample
from connectors.json_paths import format_path, leaves
from connectors.mqtt import topics
from connectors.mqtt.commands import write_objection
from connectors.mqtt.dialling import dial
from connectors.mqtt.intake import Intake
from connectors.mqtt.link import BrokerLink, ConnectOptions, MqttMessage, Receiver
from connectors.mqtt.payloads import Dropped, time_of, whole_value
from connectors.mqtt.routing import TopicRouter
from connectors.mqtt.settings import MqttConnection, MqttTag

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
    def __init__(self, limit: int) -> None:
        self.found: dict[tuple[str, ...], Found] = {}
        self.done = asyncio.Event()
        self._limit = limit

    def receive(self, link: BrokerLink, messages: Sequence[MqttMessage]) -> None:
        for message in messages:
            describe: Callable[[str, bytes], Iterator[Found]] = _guess
            if topics.is_sparkplug(message.topic):
                from connectors.mqtt.sparkplug.browsing import describe
            for found in describe(message.topic, message.payload):
                if len(self.found) < self._limit:
                    self.found.setdefault(found.path, found)
        if len(self.found) >= self._limit:
            self.done.set()

    def unreadable(self, link: BrokerLink, packet_id: int | None, why: str, detail: str) -> None:
        """There is nothing to show of it."""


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
        if len(self.samples) == self._entries:
            self.done.set()

    def dropped(self, reason: str, detail: str, count: int = 1) -> None:
        if reason not in ("own topic", "no such tag", "Sparkplug birth missing"):
            self.faults.setdefault(reason, detail)

    def problem(self, subject: str, text: str | None) -> None:
        if text:
            self.faults[subject] = text


class MqttInspector:
    def __init__(self, settings: MqttConnection, tags: Mapping[str, MqttTag]) -> None:
        self._settings = settings
        self._tags = tags

    async def _listen(
        self, receiver: Receiver, filters: Sequence[str], done: asyncio.Event, seconds: float
    ) -> tuple[str, dict[str, str]]:
        """Returns the protocol version, and the filters that were refused."""
        client_id = f"{self._settings.client_id or 'plantgate'}-look{secrets.token_hex(4)}"
        async with aclosing(await dial(self._settings, ConnectOptions(client_id, receiver=receiver))) as link:
            refused = await link.subscribe(filters, qos=0)
            if len(refused) < len(filters):
                with suppress(TimeoutError):
                    await asyncio.wait_for(done.wait(), seconds)
            if link.lost:
                raise LinkDown(f"{self._settings.endpoint}: {link.lost}")
            return link.version, refused

    async def browse(self, root: str | None, seconds: float, limit: int) -> list[Found]:
        wanted = root or "#"
        if not topics.has_wildcard(wanted):
            wanted = f"{wanted.removesuffix('/')}/#"
        if objection := topics.filter_objection(wanted):
            raise ConnectorError(f"cannot browse {root!r}: {objection}")
        browser = _Browser(limit)
        _, refused = await self._listen(browser, [wanted], browser.done, seconds)
        if refused:
            raise ConnectorError(f"the broker refused {wanted}: {refused[wanted]}; try a narrower root")
        return [found for _, found in sorted(browser.found.items())]

    async def probe(self, write_targets: Sequence[str]) -> list[Finding]:
        router, prober = TopicRouter(self._settings, self._tags), _Prober(len(self._tags))
        if router.sparkplug:
            router.sparkplug.start(prober)
        intake = Intake(router, prober, self._settings.max_payload_bytes)
        seconds = min(_PROBE_SECONDS, self._settings.timeout)
        try:
            version, refused = await self._listen(intake, router.filters, prober.done, seconds)
        except ConnectorError as error:
            return [Finding("connection", False, str(error))]
        refusals: topics.FilterTree[str] = topics.FilterTree()
        for topic_filter, why in refused.items():
            refusals.add(topic_filter, f"the broker refused the subscription to {topic_filter}: {why}")
        findings = [Finding("connection", True, f"connected to {self._settings.endpoint} on MQTT {version}")]
        for entry, tag in self._tags.items():
            if why_not := refusals.overlapping(tag.topic_filter):
                findings.append(Finding(entry, False, why_not[0]))
            elif (sample := prober.samples.get(entry)) is None:
                findings.append(Finding(entry, True, f"subscribed, but no value came in {seconds:g} s"))
            elif sample.quality == "bad":
                findings.append(Finding(entry, False, "its value is bad; check the device and dataType"))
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
