"""Follows each edge node: its births, the order of its messages, and whether it is alive."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TypeAlias

from connectors.contract import Json, Report, Sample, Sink, Tag, TagChange
from connectors.mqtt import topics
from connectors.mqtt.packets import MqttMessage
from connectors.mqtt.payloads import Decoded, Decoder, Dropped
from connectors.mqtt.settings import MqttConnection
from connectors.mqtt.sparkplug import codec
from connectors.mqtt.sparkplug.births import Birth, Metric, conversion_of, lower_quality
from connectors.mqtt.sparkplug.codec import DataType, Protobuf, SparkplugAddress
from connectors.mqtt.sparkplug.sequence import COUNTER_SPAN, Sequencer
from connectors.mqtt.tag_directory import TagDirectory

MAX_NODES = 20_000
MAX_DEVICES_PER_NODE = 10_000
_DEVICE_BIRTH_SECONDS = 1.0


_Message: TypeAlias = tuple[SparkplugAddress, str, Protobuf]
"""Its sender, its kind and its payload."""


@dataclass(slots=True)
class _Node:
    """What is known of one edge node: its births, its order of messages, and any request for a rebirth."""

    births: dict[str | None, Birth] = field(default_factory=dict)
    """By device, and the node's own under None. Empty unless the node is alive."""
    former: dict[str | None, Birth] = field(default_factory=dict)
    """Births that the node's latest one has voided, and that have not been renewed yet."""
    session: int | None = None
    order: Sequencer[_Message] = field(default_factory=lambda: Sequencer(None, 0))
    reorder_timer: asyncio.TimerHandle | None = None
    next_request: float = 0.0
    request: asyncio.TimerHandle | None = None

    def take_birth(self, device: str | None) -> Birth:
        return self.births.pop(device, None) or self.former.pop(device, None) or Birth()

    def take_births(self) -> dict[str | None, Birth]:
        births = self.former | self.births
        self.order.waiting.clear()
        self.cancel_reorder_timer()
        self.former.clear()
        self.births.clear()
        return births

    def cancel_request(self) -> None:
        if self.request:
            self.request.cancel()
        self.request = None

    def cancel_reorder_timer(self) -> None:
        if self.reorder_timer:
            self.reorder_timer.cancel()
        self.reorder_timer = None


def _session_number(payload: Protobuf) -> int | None:
    numbers = [codec.raw_value(metric) for metric in payload.metrics if metric.name == "bdSeq"]
    return numbers[0] if numbers and isinstance(numbers[0], int) else None


def _in_steps(samples: list[Sample]) -> tuple[list[Sample], ...]:
    """A message may hold several values of a metric. A new step begins where a tag comes again."""
    if len({sample.tag for sample in samples}) == len(samples):
        return (samples,) if samples else ()
    steps: list[dict[Tag, Sample]] = [{}]
    for sample in samples:
        if sample.tag in steps[-1]:
            steps.append({})
        steps[-1][sample.tag] = sample
    return tuple([*step.values()] for step in steps)


class NodeTracker:
    """Decodes Sparkplug messages into samples, and asks for a rebirth when it has lost track."""

    def __init__(self, settings: MqttConnection, directory: TagDirectory, sink: Sink) -> None:
        self._options = settings.sparkplug
        self._directory = directory
        self._max_payload_bytes = settings.max_payload_bytes
        self._send: Callable[[Report], bool] | None = None
        self._sink = sink
        self._nodes: dict[SparkplugAddress, _Node] = {}
        self._follow_wanted_nodes()

    def _follow_wanted_nodes(self) -> None:
        filters = {tag.topic_filter for tag in self._directory.entries.values() if tag.is_sparkplug}
        self._wanted = topics.tree_of(filters)
        known, self._nodes = self._nodes, {}
        for _, group, _, name, _ in (topic_filter.split("/") for topic_filter in filters):
            if "+" not in (group, name):
                edge = SparkplugAddress(group, name)
                self._nodes[edge] = known.pop(edge, _Node())
        self._named_nodes = len(self._nodes)
        for edge, node in known.items():
            if self._wanted.overlapping(edge.command_topic):
                self._nodes[edge] = node
            else:
                node.cancel_request()
                node.take_births()

    def retag(self, change: TagChange) -> None:
        """Give no more samples of the entries that leave. Those that come wait for the next birth."""
        births = (birth for node in self._nodes.values() for birth in (node.former | node.births).values())
        for metric in (metric for birth in births for metric in birth.metrics.values()):
            metric.tags = [each for each in metric.tags if each[0].entry not in change.leaving]
        self._follow_wanted_nodes()

    def request_births(
        self, send: Callable[[Report], bool], under: topics.FilterTree[str] | None = None
    ) -> None:
        """Ask the known nodes, or those under some filters, for births: a steady value needs one."""
        self._send = send
        for address, node in self._nodes.items():
            if under is None or under.overlapping(address.command_topic):
                self._request_birth(address, node)

    def stop(self) -> list[Birth]:
        """Forget every birth, since aliases may change while the link is down, and return them."""
        self._send = None
        for node in self._nodes.values():
            node.cancel_request()
        return [birth for node in self._nodes.values() for birth in node.take_births().values()]

    def turn_bad(self, births: list[Birth], cause: str) -> None:
        if samples := lower_quality(births, "bad", cause, time.time()):
            self._sink.deliver([samples])

    def birth(self, address: SparkplugAddress) -> Birth | None:
        """None unless this node or device is alive."""
        node = self._nodes.get(address.edge)
        return node.births.get(address.device) if node else None

    def decoder(self, topic: str) -> Decoder:
        parsed = codec.parse_topic(topic) if self._wanted.overlapping(topic) else None
        return partial(self._decode, *parsed) if parsed else lambda message, now: []

    def _decode(self, address: SparkplugAddress, kind: str, message: MqttMessage, now: float) -> Decoded:
        return _in_steps(self._take(address, kind, message, now))

    def _take(self, address: SparkplugAddress, kind: str, message: MqttMessage, now: float) -> list[Sample]:
        if message.retain:
            raise Dropped("retained Sparkplug message", "it cannot show that the node is alive now")
        node = self._node(address.edge)
        if kind == "DEATH" and address.device is None:
            return self._node_died(address, node, message.payload, now)
        try:
            payload = codec.parse(message.payload, self._max_payload_bytes)
        except Dropped as drop:
            self._sink.dropped(drop.reason, f"{message.topic:.200}: {drop.detail}")
            return self._unreadable(address, kind, node, now)
        number = payload.seq % COUNTER_SPAN if payload.HasField("seq") else None
        if kind == "BIRTH" and address.device is None:
            return self._node_born(address, node, payload, number, now)
        if not node.births:
            raise self._birth_missing(address, node)
        if message.duplicate and (number == node.order.number or number in node.order.waiting):
            return []
        if not node.order.take(number, payload.timestamp):
            return self._out_of_turn(node, (address, kind, payload), now)
        samples = self._apply(node, address, kind, payload, now)
        return samples + self._release(address.edge, node, now) if node.order.waiting else samples

    def _apply(
        self, node: _Node, address: SparkplugAddress, kind: str, payload: Protobuf, now: float
    ) -> list[Sample]:
        if kind == "DATA":
            return self._data(address, node, payload, now)
        if kind == "BIRTH":
            return self._born(address, node, payload, now)
        return lower_quality([node.take_birth(address.device)], "bad", f"{address} is offline", now)

    def _node_born(
        self, edge: SparkplugAddress, node: _Node, payload: Protobuf, number: int | None, now: float
    ) -> list[Sample]:
        if waiting := len(node.order.waiting):  # there is no telling which birth's aliases they use
            self._sink.dropped("Sparkplug sequence gap", f"{edge} was born again during a gap", waiting)
        node.cancel_request()
        # Its devices' births follow at once. Waiting for them spares every tag a moment of bad quality.
        node.former = node.take_births()
        node.session, node.order = _session_number(payload), Sequencer(number, payload.timestamp)
        asyncio.get_running_loop().call_later(_DEVICE_BIRTH_SECONDS, self._give_up_on, edge, node.former)
        return self._born(edge, node, payload, now)

    def _give_up_on(self, edge: SparkplugAddress, former: dict[str | None, Birth]) -> None:
        self.turn_bad(list(former.values()), f"{edge} was born again without this device")
        former.clear()

    def _node(self, edge: SparkplugAddress) -> _Node:
        if edge not in self._nodes:
            if len(self._nodes) >= MAX_NODES:
                self._forget_a_dead_node()
            if len(self._nodes) >= MAX_NODES:
                raise Dropped("too many Sparkplug nodes", f"the limit is {MAX_NODES:,}")
            self._nodes[edge] = _Node()
        return self._nodes[edge]

    def _forget_a_dead_node(self) -> None:
        """The first that was found. Those that the config names come before it, and stay."""
        found = islice(self._nodes.items(), self._named_nodes, None)
        if dead := next((edge for edge, node in found if not node.births), None):
            self._nodes.pop(dead).cancel_request()

    def _node_died(self, edge: SparkplugAddress, node: _Node, payload: bytes, now: float) -> list[Sample]:
        """Believe any death but one that is clearly older than the birth: a will can come that late."""
        try:
            session = _session_number(codec.parse(payload, self._max_payload_bytes))
        except Dropped:
            session = None
        if session is not None and node.session is not None:
            age = (node.session - session) % COUNTER_SPAN
            if 0 < age < COUNTER_SPAN / 2:
                return []
        samples = self._release(edge, node, now, skip_gaps=True)
        return samples + lower_quality(node.take_births().values(), "bad", f"{edge} is offline", now)

    def _out_of_turn(self, node: _Node, message: _Message, now: float) -> list[Sample]:
        """Hold a message that came early. One that comes too late never becomes a current value."""
        address, kind, payload = message
        number, order = payload.seq % COUNTER_SPAN, node.order
        if order.is_late(number, payload.timestamp):
            self._sink.dropped(
                "Sparkplug message late", f"{address.edge}: {number} came after {order.number}"
            )
            samples = self._doubt(address, node, now)
            if kind == "DATA":
                return samples + self._data(address, node, payload, now, late=True)
            cause = f"a birth or death of {address} came out of order"
            return samples + lower_quality([node.take_birth(address.device)], "bad", cause, now)
        samples = self._release(address.edge, node, now, skip_gaps=True) if number in order.waiting else []
        order.waiting[number] = payload.timestamp, message
        # A repeated number waits for nothing, and a broker's backlog would pass for live if it were held.
        if number == order.number or self._send is None:
            return samples + self._release(address.edge, node, now, skip_gaps=True)
        if node.reorder_timer is None:
            wait = self._options.reorder_timeout
            node.reorder_timer = asyncio.get_running_loop().call_later(
                wait, self._stop_waiting, address.edge, node
            )
        return samples

    def _stop_waiting(self, edge: SparkplugAddress, node: _Node) -> None:
        if samples := self._release(edge, node, time.time(), skip_gaps=True):
            self._sink.deliver(_in_steps(samples))

    def _release(
        self, edge: SparkplugAddress, node: _Node, now: float, skip_gaps: bool = False
    ) -> list[Sample]:
        samples = []
        for is_after_gap, message in node.order.release(skip_gaps):
            if is_after_gap:
                self._sink.dropped(
                    "Sparkplug sequence gap", f"{edge}: nothing came just before {message[2].seq}"
                )
                samples += self._doubt(edge, node, now)
            try:
                samples += self._apply(node, *message, now)
            except Dropped as drop:
                self._sink.dropped(drop.reason, drop.detail)
        if not node.order.waiting:
            node.cancel_reorder_timer()
        return samples

    def _doubt(self, address: SparkplugAddress, node: _Node, now: float) -> list[Sample]:
        """After a lost message any value may be out of date, until it is reported again."""
        self._request_birth(address.edge, node)
        return lower_quality(
            node.births.values(), "uncertain", f"a message from {address.edge} was lost", now
        )

    def _unreadable(self, address: SparkplugAddress, kind: str, node: _Node, now: float) -> list[Sample]:
        """What a message that cannot be read costs. A node that reports changes will not say it again."""
        void = []
        if kind != "DATA":
            void = [node.take_birth(address.device)] if address.device else list(node.take_births().values())
        cause = f"the {kind.lower()} of {address} could not be read"
        return lower_quality(void, "bad", cause, now) + self._doubt(address, node, now)

    def _born(self, address: SparkplugAddress, node: _Node, payload: Protobuf, now: float) -> list[Sample]:
        if address.device not in node.births and len(node.births) > MAX_DEVICES_PER_NODE:
            raise Dropped("too many Sparkplug devices", f"the limit is {MAX_DEVICES_PER_NODE:,} a node")
        entries: dict[str | None, list[str]] = {}
        for entry in self._directory.matching(str(address)):
            if (settings := self._directory.entries[entry]).is_sparkplug:
                entries.setdefault(settings.metric, []).append(entry)
        birth, samples = Birth(), []
        birth.aliases = {each.alias: str(each.name) for each in payload.metrics if each.HasField("alias")}
        for labels, declared in codec.members(payload.metrics):
            name = codec.full_name(labels)
            wanted_by = entries.get(name, []) + ([] if codec.is_control(name) else entries.get(None, []))
            metric = Metric(declared.datatype, labels, self._tags_of(address, name, declared, wanted_by))
            birth.add(name, metric)
            samples += metric.update(declared, payload, now)
        for sample in samples:
            sample.initial = True
        for wanted, named_by in entries.items():
            for entry in named_by:
                if not self._directory.entries[entry].is_family:
                    text = f"{address} has no metric {wanted!r}; check the name with `plantgate browse`"
                    self._sink.problem(entry, None if wanted in birth.metrics else text)
        before = node.take_birth(address.device)
        node.births[address.device] = birth
        gone = Birth({name: metric for name, metric in before.metrics.items() if name not in birth.metrics})
        return lower_quality([gone], "bad", f"{address} was born again without this metric", now) + samples

    def _tags_of(
        self, address: SparkplugAddress, name: str, declared: Protobuf, entries: list[str]
    ) -> list[tuple[Tag, Callable[[Json], Json] | None]]:
        tags = []
        for entry in entries:
            try:
                if tag := self._directory.tag(entry, str(address), name, codec.unit_of(declared)):
                    tags.append((tag, conversion_of(self._directory.entries[entry], declared.datatype)))
            except Dropped as drop:
                self._sink.dropped(drop.reason, drop.detail)
        return tags

    def _data(
        self, address: SparkplugAddress, node: _Node, payload: Protobuf, now: float, late: bool = False
    ) -> list[Sample]:
        birth = node.births.get(address.device) or Birth()
        samples, complete = [], True
        for outer in payload.metrics:
            name = outer.name or (birth.aliases.get(outer.alias) if outer.HasField("alias") else None)
            named = [(name, outer)]
            if outer.HasField("template_value"):
                named = list(codec.reported_members(outer, str(name), birth.member_aliases))
            for name, reported in named:
                if metric := birth.metrics.get(name or ""):
                    samples += metric.update(reported, payload, now, late or outer.is_historical)
                else:
                    complete = False
        if not complete:
            drop = self._birth_missing(address, node)
            self._sink.dropped(drop.reason, drop.detail)
        return samples

    def _birth_missing(self, address: SparkplugAddress, node: _Node) -> Dropped:
        self._request_birth(address.edge, node)
        return Dropped("Sparkplug birth missing", f"{address} sent data that no birth has declared")

    def _request_birth(self, edge: SparkplugAddress, node: _Node) -> None:
        if not (self._options.rebirth and self._send) or node.request:
            return
        loop = asyncio.get_running_loop()
        if loop.time() < node.next_request:
            node.request = loop.call_at(node.next_request, self._send_request, self._send, edge, node)
        else:
            self._send_request(self._send, edge, node)

    def _send_request(self, send: Callable[[Report], bool], edge: SparkplugAddress, node: _Node) -> None:
        node.request = None
        node.next_request = asyncio.get_running_loop().time() + self._options.rebirth_interval
        payload = codec.command(
            [codec.Label("Node Control/Rebirth")], DataType.Boolean, "boolean_value", True, time.time()
        )
        send(Report(edge.command_topic, payload))
