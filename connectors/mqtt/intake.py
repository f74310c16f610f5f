"""Turns one link's messages into batches, marks old news, and acknowledges what has been kept."""

import time
from collections.abc import Sequence, Set
from functools import partial

from connectors.contract import Sample, Sink, Tag
from connectors.mqtt.link import BrokerLink
from connectors.mqtt.packets import MqttMessage
from connectors.mqtt.payloads import Decoded, Dropped, Garbled, samples_in
from connectors.mqtt.repeats import RepeatFilter
from connectors.mqtt.routing import TopicRouter
from connectors.mqtt.window import BrokerWindow

_SMALL_WINDOW_SECONDS = 1.0
"""How long reading goes without a pause, which would choke a small window, once that has been full."""


def _without(entries: Set[str], item: Decoded) -> Decoded:
    groups = (
        each if isinstance(each, list) else [each] for each in (item if isinstance(item, tuple) else [item])
    )
    return tuple([sample for sample in group if sample.tag.entry not in entries] for group in groups)


class Intake:
    """The `Receiver` of the link that carries tags. It passes each batch on to the sink."""

    def __init__(
        self, router: TopicRouter, sink: Sink, max_payload_bytes: int, repeats: RepeatFilter
    ) -> None:
        self.heard_before: Set[str] = frozenset()
        """Entries whose retained messages come again only because another has joined their subscription."""
        self._router = router
        self._sink = sink
        self._max_payload_bytes = max_payload_bytes
        self._repeats = repeats
        self._window = BrokerWindow()

    def receive(self, link: BrokerLink, messages: Sequence[MqttMessage]) -> None:
        now, limit = time.time(), self._max_payload_bytes
        known, route = self._router.decoders.get, self._router.route
        is_backlog = self._window.has_backlog and link.session_present
        batch: list[Sample | list[Sample]] = []
        unsent: set[Tag] = set()  # the tags in batch[:listed], of which the sink has yet to hear
        listed = 0
        packet_ids = self._repeats.note(messages)
        if self._repeats.in_doubt:
            messages = [message for message in messages if not self._repeats.is_repeat(message)]
        for message in messages:
            try:
                if len(message.payload) > limit:
                    raise Garbled("payload too large", f"it is over maxPayloadBytes, {limit:,}")
                item = (known(message.topic) or route(message.topic))(message, now)
            except Dropped as drop:
                self._sink.dropped(drop.reason, f"{message.topic:.200}: {drop.detail}", drop.count)
                item = drop.rest or []
                if isinstance(drop, Garbled):
                    unsent.update(sample.tag for sample in samples_in(tuple(batch[listed:])))
                    item, listed = self._with_bad_samples(message.topic, drop, now, unsent), len(batch)
            if message.retain or message.duplicate or is_backlog:
                for sample in samples_in(item):
                    sample.replayed, sample.retained = True, message.retain
                if message.retain and self.heard_before:
                    item = _without(self.heard_before, item)
            if isinstance(item, Sample):
                batch.append(item)
            elif item:
                batch += item if isinstance(item, tuple) else [item]
        self._deliver(link, batch, packet_ids)
        if self._router.directory.is_due_a_sweep:
            self._router.sweep(self._sink.holds)

    def _with_bad_samples(self, topic: str, drop: Garbled, now: float, unsent: Set[Tag]) -> list[Sample]:
        """What some entries could read of a garbled payload, and a bad sample for each tag of the others."""
        samples = samples_in(drop.rest or [])
        spared = {sample.tag for sample in samples}
        cause = f"its latest message cannot be read: {drop.detail}"
        return samples + [
            Sample(tag, None, "bad", now, now, cause=cause)
            for tag in self._router.in_doubt(topic)
            if tag not in spared and (tag in unsent or self._sink.holds(tag))
        ]

    def unreadable(self, link: BrokerLink, packet_id: int | None, why: str, topic: str, size: int) -> None:
        drop = Garbled(why, f"{size:,} bytes")
        self._sink.dropped(why, f"{topic:.200}: {drop.detail}")
        packet_ids = self._repeats.note_unreadable(packet_id) if packet_id else []
        self._deliver(link, [*self._with_bad_samples(topic, drop, time.time(), set())], packet_ids)

    def _deliver(self, link: BrokerLink, batch: list[Sample | list[Sample]], packet_ids: list[int]) -> None:
        if packet_ids:
            if self._window.is_filled_by(len(packet_ids)):
                link.wire.hurry(_SMALL_WINDOW_SECONDS)
            acknowledge = partial(self._acknowledge, link, packet_ids)
            self._sink.deliver(batch, self._window.opened(len(packet_ids), acknowledge))
        elif batch:
            self._sink.deliver(batch)

    def _acknowledge(self, link: BrokerLink, packet_ids: list[int]) -> None:
        self._repeats.acknowledged(len(packet_ids))
        link.acknowledge(packet_ids)

    async def outlast_backlog(self, link: BrokerLink) -> None:
        """Return once all that follows is live."""
        if link.session_present:
            await self._window.outlast_backlog(link.round_trip)
        self._window.has_backlog = False
        self._repeats.in_doubt.clear()
