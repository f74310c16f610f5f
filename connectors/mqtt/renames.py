"""Notices that a device has renamed a field, whose tag would otherwise keep its last value for ever.

A message that lacks a field proves nothing: a device may send only what has changed, or several kinds of
message. So a rename is taken to be only this: a topic whose messages all had the same keys changes over, once
and for good, to other keys, among them a new one. Any other change shows that its messages vary.

A busy link's messages are only spot-checked, until one of a topic differs.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from connectors.contract import Json, Sample, Sink, Tag
from connectors.mqtt import topics
from connectors.mqtt.packets import MqttMessage
from connectors.mqtt.payloads import Decoder, Dropped, document_of, samples_in

ENOUGH = 20
"""Messages that must be alike, before the change and after it."""
_PERIOD, _CHECKS_A_PERIOD = 10.0, 50
_MOST_TOPICS = 5_000
_MOST_BYTES, _MOST_PATH_TEXT, _MOST_DEPTH = 8_192, 2_048, 8


class _Shape(NamedTuple):
    """The paths of a message's values, one a line, and the tags that it gave a sample."""

    paths: str
    tags: frozenset[Tag]

    def paths_beyond(self, other: "_Shape") -> str:
        return ", ".join(sorted({*self.paths.splitlines()}.difference(other.paths.splitlines())))


@dataclass(slots=True)
class _Run:
    """Successive messages of one shape."""

    shape: _Shape
    count: int = 1


class _SpotChecks:
    """Picks a few messages a second, at random so that it cannot fall into step with a device's cycle."""

    def __init__(self) -> None:
        self._began = -_PERIOD
        self._heard = self._next = self._left = 0
        self._stride = 1

    def among(self, count: int, now: float) -> list[int]:
        """The positions of those to check, among the next so many messages."""
        if not 0 <= now - self._began < _PERIOD:
            self._stride, self._left = 1 + self._heard // _CHECKS_A_PERIOD, 2 * _CHECKS_A_PERIOD
            self._began, self._heard, self._next = now, 0, random.randrange(self._stride)
        picked, first = [], self._heard
        self._heard += count
        while self._next < self._heard and self._left:
            picked.append(self._next - first)
            self._next += random.randrange(1, 2 * self._stride)
            self._left -= 1
        return picked


class RenameWatch:
    """Follows the shape of each topic's JSON messages, and makes the tags of a renamed field bad."""

    def __init__(self, decoder_of: Callable[[str], Decoder | None], sink: Sink) -> None:
        self._decoder_of = decoder_of
        self._sink = sink
        self._checks = _SpotChecks()
        self._usual: dict[str, _Run | None] = {}
        """By topic. None once its messages have been seen to vary."""
        self._changed: dict[str, _Run] = {}
        """The topics that may be changing over. Each of their messages is looked at."""

    def look(self, messages: Sequence[MqttMessage], now: float) -> list[Sample]:
        """Take in messages that have been decoded, and return the bad samples that are to follow theirs."""
        picked, changed = self._checks.among(len(messages), now), self._changed
        if not (picked or changed):
            return []
        chosen, noted = set(picked), set()
        for position, message in enumerate(messages):
            if position in chosen or message.topic in changed:
                self._note(message, now)
                noted.add(message.topic)
        ended = [topic for topic in noted & changed.keys() if changed[topic].count >= ENOUGH]
        return [sample for topic in ended for sample in self._judge(topic, now)]

    def forget(self, topic: str) -> None:
        """The topic's tags are no longer the same."""
        self._usual.pop(topic, None)
        self._changed.pop(topic, None)

    def _note(self, message: MqttMessage, now: float) -> None:
        topic = message.topic
        usual = self._usual.get(topic)
        is_new = topic not in self._usual and len(self._usual) < _MOST_TOPICS
        if not (usual or is_new) or (shape := self._shape_of(message, now)) is None:
            return
        if usual is None:
            self._usual[topic] = _Run(shape)
        elif (latest := self._changed.get(topic, usual)).shape == shape:
            latest.count += 1
        elif latest is usual and usual.count >= ENOUGH:
            self._changed[topic] = _Run(shape)
        else:
            self._usual[topic] = None
            self._changed.pop(topic, None)

    def _shape_of(self, message: MqttMessage, now: float) -> _Shape | None:
        """None for what is no JSON object of a modest size. Sparkplug must not be decoded twice."""
        payload, decode = message.payload, self._decoder_of(message.topic)
        if payload[:1] != b"{" or len(payload) > _MOST_BYTES or message.topic.startswith(topics.SPARKPLUG):
            return None
        try:
            paths = "\n".join(sorted(_paths(document_of(payload), "", _MOST_DEPTH)))
        except Dropped:
            return None
        if decode is None or len(paths) > _MOST_PATH_TEXT:
            return None
        try:
            decoded = decode(message, now)
        except Dropped as drop:
            decoded = drop.rest or []
        return _Shape(paths, frozenset(sample.tag for sample in samples_in(decoded)))

    def _judge(self, topic: str, now: float) -> list[Sample]:
        usual, new = self._usual[topic], self._changed.pop(topic).shape
        assert usual
        self._usual[topic], old = None, usual.shape
        gone, come = old.paths_beyond(new), new.paths_beyond(old)
        lost = [tag for tag in old.tags - new.tags if self._sink.holds(tag)]
        if not (gone and come and lost):
            return []
        cause = f"its messages no longer have {gone:.200}, but {come:.200}"
        self._sink.dropped("field renamed", f"{topic:.200}: {cause}")
        return [Sample(tag, None, "bad", now, now, cause=cause) for tag in lost]


def _paths(node: Json, start: str, depth: int) -> Iterator[str]:
    for key, value in node.items():
        if isinstance(value, dict) and depth:
            yield from _paths(value, f"{start}{key}.", depth - 1)
        else:
            yield start + key
