"""What a host knows of each edge node: its births, its message counter, and whether it is alive."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from connectors.contract import Json, Quality, Report, Sample, Sink, Tag
from connectors.mqtt import topics
from connectors.mqtt.link import BrokerLink, MqttMessage
from connectors.mqtt.payloads import Decoder, Dropped, sample_of, time_of
from connectors.mqtt.settings import MqttConnection
from connectors.mqtt.sparkplug import codec
from connectors.mqtt.sparkplug.codec import DataType, Protobuf, SparkplugAddress
from connectors.mqtt.tag_directory import TagDirectory
from connectors.values import quality_of, to_engineering

MAX_NODES = 20_000
MAX_DEVICES_PER_NODE = 10_000
_COUNTER_SPAN = 256
_DEVICE_BIRTH_SECONDS = 1.0


@dataclass(slots=True)
class Metric:
    datatype: int
    alias: int | None
    in_template: bool
    tags: list[tuple[Tag, Callable[[Json], Json] | None]]
    carrier: str | None = None
    """The protobuf field that the node puts the value in."""
    value: Json = None
    quality: Quality = "good"

    def mark(self, quality: Quality, now: float) -> list[Sample]:
        self.quality = quality
        return [sample_of(tag, self.value, convert, quality, now, now) for tag, convert in self.tags]


@dataclass(slots=True)
class Birth:
    """What a node or a device declared. Each birth replaces the last one whole."""

    metrics: dict[str, Metric] = field(default_factory=dict)
    aliases: dict[int, str] = field(default_factory=dict)


@dataclass(slots=True)
class _Node:
    births: dict[str | None, Birth] = field(default_factory=dict)
    """By device, and the node's own under None. Empty unless the node is alive."""
    former: dict[str | None, Birth] = field(default_factory=dict)
    """Births that the node's latest one has voided, and that have not been renewed yet."""
    session: int | None = None
    sequence: int | None = None
    next_request: float = 0.0
    request: asyncio.TimerHandle | None = None

    def take_birth(self, device: str | None) -> Birth:
        return self.births.pop(device, None) or self.former.pop(device, None) or Birth()

    def take_births(self) -> dict[str | None, Birth]:
        births = self.former | self.births
        self.former.clear()
        self.births.clear()
        return births

    def cancel_request(self) -> None:
        if self.request:
            self.request.cancel()
        self.request = None


def _session_number(payload: Protobuf) -> int | None:
    numbers = [codec.raw_value(metric) for metric in payload.metrics if metric.name == "bdSeq"]
    return numbers[0] if numbers and isinstance(numbers[0], int) else None


def _marked(births: Iterable[Birth], quality: Quality, now: float) -> list[Sample]:
    """Samples for the metrics whose quality this lowers."""
    metrics = (metric for birth in births for metric in birth.metrics.values())
    lowered = [metric for metric in metrics if metric.quality not in ("bad", quality)]
    return [sample for metric in lowered for sample in metric.mark(quality, now)]


class NodeTracker:
    def __init__(self, settings: MqttConnection, directory: TagDirectory) -> None:
        self._options = settings.sparkplug
        self._directory = directory
        self._link: BrokerLink | None = None
        self._sink: Sink
        self._nodes: dict[SparkplugAddress, _Node] = {}
        self._wanted: topics.FilterTree[str] = topics.FilterTree()
        for topic_filter in {tag.topic_filter for tag in directory.entries.values() if tag.is_sparkplug}:
            self._wanted.add(topic_filter, topic_filter)
            _, group, _, node, _ = topic_filter.split("/")
            if "+" not in (group, node):
                self._nodes[SparkplugAddress(group, node)] = _Node()

    def start(self, sink: Sink) -> None:
        self._sink = sink

    def request_births(self, link: BrokerLink) -> None:
        """Nodes report only changes, so without a new birth a steady value would never arrive."""
        self._link = link
        for address, node in self._nodes.items():
            self._request_birth(address, node)

    def stop(self) -> None:
        """Aliases may change while the link is down, so every birth is forgotten."""
        self._link = None
        for node in self._nodes.values():
            node.cancel_request()
            node.take_births()

    def birth(self, address: SparkplugAddress) -> Birth | None:
        """None unless this node or device is alive."""
        node = self._nodes.get(address.edge)
        return node.births.get(address.device) if node else None

    def decoder(self, topic: str) -> Decoder:
        parsed = codec.parse_topic(topic) if self._wanted.overlapping(topic) else None
        return partial(self._decode, *parsed) if parsed else lambda message, now: []

    def _decode(self, address: SparkplugAddress, kind: str, message: MqttMessage, now: float) -> list[Sample]:
        if message.retain:
            raise Dropped("retained Sparkplug message", "it cannot show that the node is alive now")
        node = self._node(address.edge)
        if kind == "DEATH" and address.device is None:
            return self._node_died(node, message.payload, now)
        payload = codec.parse(message.payload)
        sequence = payload.seq if payload.HasField("seq") else None
        if kind == "BIRTH" and address.device is None:
            node.cancel_request()
            node.session, node.sequence = _session_number(payload), sequence
            # Its devices' births follow at once. Waiting for them spares every tag a moment of bad quality.
            node.former = node.take_births()
            asyncio.get_running_loop().call_later(_DEVICE_BIRTH_SECONDS, self._give_up_on, node.former)
            return self._born(address, node, payload, now)
        if not node.births:
            raise self._birth_missing(address, node)
        if message.duplicate and sequence == node.sequence:
            return []
        samples = self._count(address, node, sequence, now)
        if kind == "BIRTH":
            return samples + self._born(address, node, payload, now)
        if kind == "DEATH":
            return samples + _marked([node.take_birth(address.device)], "bad", now)
        return samples + self._data(address, node, payload, now)

    def _give_up_on(self, former: dict[str | None, Birth]) -> None:
        if samples := _marked(former.values(), "bad", time.time()):
            self._sink.deliver([samples])
        former.clear()

    def _node(self, edge: SparkplugAddress) -> _Node:
        if edge not in self._nodes:
            if len(self._nodes) >= MAX_NODES:
                raise Dropped("too many Sparkplug nodes", f"the limit is {MAX_NODES:,}")
            self._nodes[edge] = _Node()
        return self._nodes[edge]

    def _node_died(self, node: _Node, payload: bytes, now: float) -> list[Sample]:
        """A will can arrive after the node is back. Any death not clearly that old is believed."""
        try:
            session = _session_number(codec.parse(payload))
        except Dropped:
            session = None
        if session is not None and node.session is not None:
            age = (node.session - session) % _COUNTER_SPAN
            if 0 < age < _COUNTER_SPAN / 2:
                return []
        return _marked(node.take_births().values(), "bad", now)

    def _count(
        self, address: SparkplugAddress, node: _Node, sequence: int | None, now: float
    ) -> list[Sample]:
        """After a gap any value may be out of date, until it is reported again."""
        previous, node.sequence = node.sequence, sequence
        if sequence is None or previous is None or sequence == (previous + 1) % _COUNTER_SPAN:
            return []
        self._sink.dropped("Sparkplug sequence gap", f"{address.edge}: {sequence} came after {previous}")
        self._request_birth(address.edge, node)
        return _marked(node.births.values(), "uncertain", now)

    def _born(self, address: SparkplugAddress, node: _Node, payload: Protobuf, now: float) -> list[Sample]:
        if address.device not in node.births and len(node.births) > MAX_DEVICES_PER_NODE:
            raise Dropped("too many Sparkplug devices", f"the limit is {MAX_DEVICES_PER_NODE:,} a node")
        entries: dict[str | None, list[str]] = {}
        for entry in self._directory.matching(str(address)):
            if (settings := self._directory.entries[entry]).is_sparkplug:
                entries.setdefault(settings.metric, []).append(entry)
        birth, samples = Birth(), []
        birth.aliases = {each.alias: str(each.name) for each in payload.metrics if each.HasField("alias")}
        for name, declared in codec.members(payload.metrics):
            wanted_by = entries.get(name, []) + ([] if codec.is_control(name) else entries.get(None, []))
            metric = birth.metrics[name] = self._declare(address, name, declared, wanted_by)
            samples += self._update(metric, declared, payload, now)
        for wanted, named_by in entries.items():
            for entry in named_by:
                if not self._directory.entries[entry].is_family:
                    text = f"{address} has no metric {wanted!r}; check the name with `plantgate browse`"
                    self._sink.problem(entry, None if wanted in birth.metrics else text)
        before = node.take_birth(address.device)
        node.births[address.device] = birth
        gone = Birth({name: metric for name, metric in before.metrics.items() if name not in birth.metrics})
        return _marked([gone], "bad", now) + samples

    def _declare(
        self, address: SparkplugAddress, name: str, declared: Protobuf, entries: list[str]
    ) -> Metric:
        alias = declared.alias if declared.HasField("alias") else None
        metric = Metric(declared.datatype, alias, in_template=name != declared.name, tags=[])
        for entry in entries:
            try:
                if tag := self._directory.tag(entry, str(address), name, codec.unit_of(declared)):
                    metric.tags.append((tag, to_engineering(self._directory.entries[entry])))
            except Dropped as drop:
                self._sink.dropped(drop.reason, drop.detail)
        return metric

    def _data(self, address: SparkplugAddress, node: _Node, payload: Protobuf, now: float) -> list[Sample]:
        birth = node.births.get(address.device) or Birth()
        samples, complete = [], True
        for outer in payload.metrics:
            name = outer.name or (birth.aliases.get(outer.alias) if outer.HasField("alias") else None)
            named = [(name, outer)]
            if outer.HasField("template_value"):
                named = list(codec.members(outer.template_value.metrics, f"{name}/"))
            for name, reported in named:
                if metric := birth.metrics.get(name or ""):
                    samples += self._update(metric, reported, payload, now, outer.is_historical)
                else:
                    complete = False
        if not complete:
            drop = self._birth_missing(address, node)
            self._sink.dropped(drop.reason, drop.detail)
        return samples

    def _update(
        self, metric: Metric, reported: Protobuf, payload: Protobuf, now: float, historical: bool = False
    ) -> list[Sample]:
        if not metric.tags:
            return []
        metric.carrier = reported.WhichOneof("value") or metric.carrier
        value = codec.value_of(reported, metric.datatype)
        code = codec.property_of(reported, "Quality") if reported.HasField("properties") else None
        quality = "good" if code is None else quality_of(code)
        stamp = time_of(reported.timestamp or payload.timestamp or None, "ms", now)
        samples = [sample_of(tag, value, convert, quality, stamp, now) for tag, convert in metric.tags]
        if historical or reported.is_historical:
            for sample in samples:
                sample.replayed = sample.historical = True
        else:
            metric.value, metric.quality = value, quality
        return samples

    def _birth_missing(self, address: SparkplugAddress, node: _Node) -> Dropped:
        self._request_birth(address.edge, node)
        return Dropped("Sparkplug birth missing", f"{address} sent data that no birth has declared")

    def _request_birth(self, edge: SparkplugAddress, node: _Node) -> None:
        if not (self._options.rebirth and self._link) or node.request:
            return
        loop = asyncio.get_running_loop()
        if loop.time() < node.next_request:
            node.request = loop.call_at(node.next_request, self._send_request, self._link, edge, node)
        else:
            self._send_request(self._link, edge, node)

    def _send_request(self, link: BrokerLink, edge: SparkplugAddress, node: _Node) -> None:
        node.request = None
        node.next_request = asyncio.get_running_loop().time() + self._options.rebirth_interval
        payload = codec.command(
            "Node Control/Rebirth", None, DataType.Boolean, "boolean_value", True, time.time()
        )
        link.send(Report(edge.command_topic, payload))
