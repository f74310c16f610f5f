"""Knows which topics a connection subscribes to, and finds the decoder for each, once."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from connectors.contract import Sample, Sink, Tag, TagChange
from connectors.mqtt import topics
from connectors.mqtt.decoders import Tags, decoder_maker, keyed_decoder, together
from connectors.mqtt.packets import MqttMessage
from connectors.mqtt.payloads import Decoded, Decoder, Dropped
from connectors.mqtt.presence import Presence
from connectors.mqtt.settings import MqttConnection
from connectors.mqtt.tag_directory import MAX_NAME_LENGTH, TagDirectory
from connectors.mqtt.tag_settings import MqttTag

if TYPE_CHECKING:
    from connectors.mqtt.sparkplug.tracker import NodeTracker

_MAX_TAGLESS_TOPICS = 20_000


def _dropping(reason: str, detail: str) -> Decoder:
    def decode(message: MqttMessage, now: float) -> Sample:
        raise Dropped(reason, detail)

    return decode


class TopicRouter:
    """Maps each topic to the function that decodes its messages, and keeps that map through reloads."""

    def __init__(self, settings: MqttConnection, entries: Mapping[str, MqttTag], sink: Sink) -> None:
        """`sink` takes what Sparkplug gives or drops between messages."""
        self._sink = sink
        self.decoders: dict[str, Decoder] = {}
        self.status_topic: str | None = None
        self.presence: Presence | None = None
        self._host_state = settings.status_topic_for("") if settings.sparkplug.host_id else None
        self.filters = self.filters_for(entries)
        self.sparkplug: NodeTracker | None = None
        self._settings = settings
        self.directory = TagDirectory(entries, settings.max_tags_per_family)
        self._command_topics = {tag.command_topic for tag in entries.values()}
        self._tagless: list[str] = []
        self._makers: dict[str, Callable[[Tags], Decoder]] = {}
        """By the entry of each family, whose topics all decode alike."""
        self._track_sparkplug()

    def filters_for(self, entries: Mapping[str, MqttTag]) -> list[str]:
        wanted = [tag.topic_filter for tag in entries.values()]
        return topics.disjoint([*wanted, self._host_state] if self._host_state else wanted)

    def retag(self, change: TagChange) -> None:
        """Forget the decoders that the change touches, which are found again with the next message."""
        changed = [self.directory.entries[entry] for entry in change.leaving]
        changed += (change.entries[entry] for entry in change.coming)
        touched = topics.tree_of(each for tag in changed for each in (tag.pattern, tag.command_topic) if each)
        stale = [*self.directory.retag(change), *self._tagless, *filter(touched.overlapping, self.decoders)]
        for topic in stale:
            self.decoders.pop(topic, None)
        self._tagless.clear()
        self._makers.clear()
        self.filters = self.filters_for(change.entries)
        self._command_topics = {tag.command_topic for tag in change.entries.values()}
        if self.sparkplug:
            self.sparkplug.retag(change)
        self._track_sparkplug()

    def _track_sparkplug(self) -> None:
        if self.sparkplug is None and any(tag.is_sparkplug for tag in self.directory.entries.values()):
            from connectors.mqtt.sparkplug import tracker

            self.sparkplug = tracker.NodeTracker(self._settings, self.directory, self._sink)

    def route(self, topic: str) -> Decoder:
        """Find and remember a topic's decoder: for as long as its tags are known, if it has any."""
        if topic == self._host_state:
            return self._remember_briefly(topic, self._host_state_decoder(topic))
        if self.sparkplug and topics.is_sparkplug(topic):
            return self._remember_briefly(topic, self.sparkplug.decoder(topic))
        try:
            decode = self._tag_decoder(topic)
        except Dropped as refusal:
            return self._remember_briefly(topic, _dropping(refusal.reason, refusal.detail))
        self.decoders[self.directory.shared_text(topic)] = decode
        return decode

    def in_doubt(self, topic: str) -> list[Tag]:
        """The tags whose values a garbled payload leaves unknown."""
        self.decoders.pop(topic, None)  # so that a keyed member is found anew when it next speaks
        return self.directory.take_tags_of(topic)

    def sweep(self, is_held: Callable[[Tag], bool]) -> None:
        for topic in self.directory.sweep(is_held):
            self.decoders.pop(topic, None)

    def _host_state_decoder(self, topic: str) -> Decoder:
        try:
            read = self._tag_decoder(topic)
        except Dropped:
            read = None

        def decode(message: MqttMessage, now: float) -> Decoded:
            if self.presence:
                self.presence.correct(message)
            return read(message, now) if read else []

        return decode

    def _remember_briefly(self, topic: str, decode: Decoder) -> Decoder:
        if len(self._tagless) >= _MAX_TAGLESS_TOPICS:
            while self._tagless:
                self.decoders.pop(self._tagless.pop(), None)
        if len(topic) <= MAX_NAME_LENGTH:
            self._tagless.append(topic)
            self.decoders[topic] = decode
        return decode

    def _tag_decoder(self, topic: str) -> Decoder:
        if topics.is_sparkplug(topic):
            raise Dropped("no such tag", "only a tag with a Sparkplug address reads Sparkplug messages")
        decoders, own = [], False
        for entry in self.directory.matching(topic):
            settings = self.directory.entries[entry]
            if settings.is_sparkplug:
                continue
            is_family = settings.is_family
            if is_family and self._is_own_output(topic, settings.pattern):
                own = True
                continue
            if settings.key_path:
                self.directory.expect_keys(topic)
                decoders.append(keyed_decoder(settings, partial(self.directory.keyed_tags, entry, topic)))
                continue
            tags = [self.directory.tag(entry, topic, field) for field in settings.fields or (None,)]
            if None not in tags:
                make = self._makers.get(entry) or decoder_maker(settings)
                if is_family:
                    self._makers[entry] = make
                decoders.append(make(tags))
        if decoders:
            return together(decoders)
        if own:
            raise Dropped("own topic", "a wider family does not read what this gateway may publish")
        raise Dropped("no such tag", "no tag has this address")

    def _is_own_output(self, topic: str, family: str) -> bool:
        """Whether a family must skip this topic. One within forwardTopics is there to read forwards."""
        if topic == self.status_topic or topic in self._command_topics:
            return True
        forwards = [allowed for allowed in self._settings.forward_topics if topics.matches(allowed, topic)]
        return bool(forwards) and not any(topics.covers(allowed, family) for allowed in forwards)
