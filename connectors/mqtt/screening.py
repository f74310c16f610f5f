"""Finds the topic that a broker hangs up on, and keeps such topics off the connection that carries tags.

1. A hang-up soon after the first message to some topics casts doubt on them.
2. On the next link each is tried alone, between two round trips. A hang-up there is a strike.
3. After a strike, trials move to a spare link, where a hang-up costs no tags. Without one they go on
   across reconnects. Only hang-ups in a row, from a broker that answers in between, set a topic aside.
4. Once a topic has been set aside, every new topic is tried before it is used.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from connectors.contract import ConnectorError, LinkDown, Report, Sink
from connectors.mqtt.denials import DeniedTopics
from connectors.mqtt.link import BrokerLink
from connectors.mqtt.session_files import SessionFiles
from connectors.mqtt.trials import HANG_UPS_AS_PROOF, HANGS_UP, LinkOnDemand, hangs_up_on

MAX_REMEMBERED_TOPICS = 32_768
_EXTRA_TRIALS = 100  # a topic that holds a batch number never comes twice, so the next new ones are tried too
_SPARE_PAUSE_SECONDS = 600.0


class TopicScreen:
    """Decides which topics need a trial before they are published to, and runs those trials."""

    def __init__(self, files: SessionFiles, spare: LinkOnDemand, sink: Sink) -> None:
        self.denied = DeniedTopics()
        self._files = files
        self._spare = spare
        self._sink = sink
        self._passed: set[str] = set()
        self._trials_left = 0
        self._strikes: Counter[str] = Counter()
        self._on_trial: str | None = None
        """The topic being tried on the link that carries tags."""
        self._has_offender = False
        self._spare_paused_until = 0.0
        self._turn = asyncio.Lock()

    def recall_offender(self) -> None:
        if not self._has_offender and self._files.read("denied-topics"):
            self._has_offender = True  # so a restart costs no hang-up. Finding one again renews the file
            self._files.keep("denied-topics", [])

    def doubts(self, topic: str) -> bool:
        """Whether the next message to this topic needs a trial."""
        is_wary = self._has_offender or self._trials_left > 0 or bool(self._strikes)
        return is_wary and topic not in self._passed

    def link_lost(self, link: BrokerLink, new_topics: Sequence[str]) -> bool:
        """Doubt the topics first used just before a hang-up. Returns whether a publish may explain it."""
        topic, self._on_trial = self._on_trial, None
        if topic and link.hung_up:
            self._strikes = Counter(dict(self._strikes.most_common(_EXTRA_TRIALS)))  # bounds it
            self._strikes[topic] += 1
            return True
        self._strikes.clear()
        if not (link.hung_up and new_topics):
            return False
        were_untried = not self._passed.issuperset(new_topics)
        self._passed.difference_update(new_topics)
        self._trials_left = len(new_topics) + _EXTRA_TRIALS
        return were_untried

    def broker_away(self) -> None:
        """The broker cannot be reached, so the last hang-up was the start of an outage."""
        self._strikes.clear()
        self._trials_left = 0

    async def trial(self, link: BrokerLink, report: Report, qos: int) -> str | None:
        """Publish one message alone, and return why it was refused, if it was. Raises LinkDown."""
        refusal: str | None = None

        async def publish(on: BrokerLink) -> None:
            nonlocal refusal
            refusal = await on.publish_alone(report, qos)

        async with self._turn:
            if await self._can_use_spare(link, report.topic):
                try:
                    is_denied = await hangs_up_on(publish, self._spare)
                except ConnectorError as error:
                    raise LinkDown(str(error)) from None
                if is_denied:
                    await link.round_trip()  # an outage would have taken this link too
            else:
                await link.round_trip()
                is_denied = self.denied.covers(report) or self._strikes[report.topic] >= HANG_UPS_AS_PROOF
                if not is_denied:
                    self._on_trial = report.topic
                    try:
                        await publish(link)
                    finally:
                        if not link.lost:
                            self._on_trial = None
        self._record(report, is_denied)
        return HANGS_UP if is_denied else refusal

    async def _can_use_spare(self, link: BrokerLink, topic: str) -> bool:
        # An access rule that is written with the client id would not hold for the spare link's.
        is_useful = (self._has_offender or self._strikes) and link.options.client_id not in topic
        if not is_useful or time.monotonic() < self._spare_paused_until:
            return False
        if self._spare.link and not self._spare.link.lost:
            return True
        with suppress(ConnectorError):
            await self._spare.answering()
            await link.round_trip()  # a broker that allows one connection a login may have dropped this one
            return True
        self._spare_paused_until = time.monotonic() + _SPARE_PAUSE_SECONDS
        return False

    def _record(self, report: Report, is_denied: bool) -> None:
        topic, topics = report.topic, self.denied.topics
        was_denied = topic in topics
        del self._strikes[topic]
        self._trials_left -= 1
        if is_denied:
            self._has_offender = True
            self._passed.discard(topic)
            self.denied.add(report)
        else:
            self.denied.accepted(report)
        if topic not in topics:
            if len(self._passed) >= MAX_REMEMBERED_TOPICS:
                self._passed.clear()
            self._passed.add(topic)
        if was_denied != (topic in topics):
            self._report()

    def _report(self) -> None:
        topics = self.denied.topics
        examples = list(islice(topics, 5))
        if len(topics) <= 1:
            self._files.keep("denied-topics", examples)
        more = " and other topics" if len(topics) > len(examples) else ""
        text = (
            f"the broker closes the connection on messages to {', '.join(examples):.1000}{more}, so they are "
            "dropped; check its access rules and its limit on size"
        )
        self._sink.problem("denied topics", text if topics else None)
