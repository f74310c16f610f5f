"""The connection that subscribes. It also carries what the gateway publishes, except commands."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import replace

from connectors.contract import ConnectorError, LinkDown, Sink, TagChange
from connectors.mqtt import topics
from connectors.mqtt.command_connection import CommandConnection
from connectors.mqtt.denials import RETRY_SECONDS
from connectors.mqtt.intake import Intake
from connectors.mqtt.link import SESSION_TAKEN_OVER, BrokerLink
from connectors.mqtt.locator import MqttLocator
from connectors.mqtt.presence import Presence
from connectors.mqtt.publisher import Publisher
from connectors.mqtt.repeats import RepeatFilter
from connectors.mqtt.routing import TopicRouter
from connectors.mqtt.screening import TopicScreen
from connectors.mqtt.session import BrokerSession
from connectors.mqtt.session_files import SessionFiles
from connectors.mqtt.settings import MqttConnection
from connectors.mqtt.sink_relay import SinkRelay
from connectors.mqtt.subscriptions import Subscriptions
from connectors.mqtt.terms import shortfalls
from connectors.mqtt.trials import HANGS_UP, LinkOnDemand, hangs_up_on

_BACKLOG_WAIT_SECONDS = 1.0
_FLAPS_BEFORE_WITNESS = 2


class _HungUpOnSetUp(LinkDown):
    """The broker hung up on the subscriptions or the status message, or an outage began just then."""


async def _was_ousted(link: BrokerLink, witness: BrokerLink | None) -> bool:
    """Whether another client took the id: the broker says so, or drops this link and keeps the witness."""
    if link.disconnect_code == SESSION_TAKEN_OVER:
        return True
    if witness and link.hung_up:
        with suppress(LinkDown):
            await witness.round_trip()
            return True
    return False


class MqttSource:
    """Connects, subscribes and feeds the sink until the link ends, and then works out why it ended."""

    def __init__(
        self,
        settings: MqttConnection,
        router: TopicRouter,
        files: SessionFiles,
        commands: CommandConnection,
        relay: SinkRelay,
    ) -> None:
        self._settings = settings
        self._router = router
        self._files = files
        self._commands = commands
        self._subscriptions = Subscriptions(router.filters, settings.qos)
        self._session = BrokerSession(
            settings, files, settings.session_seconds(router.directory.entries.values()), relay
        )
        self.locator = MqttLocator(settings.endpoint, router.directory)
        self.publisher = Publisher(TopicScreen(files, self._session.spare, relay), settings.timeout, relay)
        self._status_refusal: str | None = None
        self._repeats = RepeatFilter()
        self._reinstated: set[str] = set()
        self._flaps = 0
        """Links in a row that the broker closed early, and for no reason that is known."""
        self._unsubscribed: set[str] = set()
        """Entries that a reload has brought since the link's subscriptions were placed."""
        self._retagged = asyncio.Event()
        self._relay = relay
        self._link: BrokerLink | None = None
        """The latest, which may have ended."""

    async def round_trip(self) -> None:
        if self._link is None:
            raise LinkDown(f"{self._settings.endpoint} is not connected")
        await self._link.round_trip()

    def can_retag(self, change: TagChange) -> bool:
        """Not if the session must last longer, or if a tag that stays moves to another subscription.

        With both in place a broker may send its messages twice, and with neither it sends none.
        """
        if self._settings.session_seconds(change.entries.values()) > self._session.options.session_expiry:
            return False
        leaving = topics.tree_of(
            set(self._router.filters).difference(self._router.filters_for(change.entries))
        )
        staying = (tag for entry, tag in change.entries.items() if entry not in change.coming)
        return not any(leaving.overlapping(tag.topic_filter) for tag in staying)

    def retag(self, change: TagChange) -> None:
        self._router.retag(change)
        self._unsubscribed = (self._unsubscribed - change.leaving) | change.coming
        self._retagged.set()

    async def run(self, sink: Sink) -> None:
        self._relay.target = sink
        self._session.take_client_id()
        try:
            await self._retry_denied()
            try:
                await self._serve(sink)
            except _HungUpOnSetUp:
                await self._find_offenders()
                await self._serve(sink)
        finally:
            self.publisher.drop_held()
            await self._session.spare.aclose()

    async def _serve(self, sink: Sink) -> None:
        """Connect, subscribe, and feed `sink` until the link is lost."""
        presence = self._new_presence()
        intake = Intake(self._router, sink, self._settings.max_payload_bytes, self._repeats)
        link = await self._connect(intake, presence)
        tasks: list[asyncio.Task[None]] = []
        witness = None
        try:
            await self._set_up(link, sink, presence)
            self._commands.enable(self._session.options.client_id)
            tasks += map(asyncio.create_task, (self.publisher.run(link), self._keep_watch(link, sink)))
            witness = await self._call_witness(link)
            await self._catch_up(link, intake, sink)
            if self._router.sparkplug:
                self._router.sparkplug.request_births(self.publisher.send)
            tasks.append(asyncio.create_task(self._follow_reloads(link, intake, sink)))
            raise LinkDown(await link.wait_lost())
        except LinkDown as error:
            cause = f"{self._settings.endpoint}: {error}"
        finally:
            self._repeats = self._repeats.for_next_link()
            for task in tasks:
                task.cancel()
            is_explained = self.publisher.detach(link)
            sparkplug = self._router.sparkplug
            forgotten = sparkplug.stop() if sparkplug else []
            if presence:
                presence.withdraw()
            await asyncio.gather(link.aclose(), self._commands.disable())
        if link.hung_up and not tasks:
            if sparkplug:  # the gateway will not hear of this link's end, and a node may die before the next
                sparkplug.turn_bad(forgotten, cause)
            raise _HungUpOnSetUp(cause)
        self._flaps = self._flaps + 1 if link.hung_up and not is_explained else 0
        if await _was_ousted(link, None if is_explained else witness):
            hint = f"if another client has the id {link.options.client_id!r}, give each its own clientId"
            sink.problem("client id", f"the broker drops this connection and no other; {hint}")
            cause = f"{cause}; {hint}"
        raise LinkDown(cause)

    def _new_presence(self) -> Presence | None:
        topic = self._router.status_topic = self._settings.status_topic_for(self._session.options.client_id)
        self._router.presence = (
            Presence(self._settings, topic) if topic and not self._status_refusal else None
        )
        return self._router.presence

    async def _connect(self, intake: Intake, presence: Presence | None) -> BrokerLink:
        options = replace(self._session.options, receiver=intake, on_accepted=self._accepted)
        try:
            link = await self._session.open(options, presence.will if presence else None)
        except ConnectorError:
            self._flaps = 0
            self.publisher.broker_away()
            raise
        if presence and not link.options.will:
            self._status_refusal = "it refuses a last will there"
        return link

    def _accepted(self, link: BrokerLink) -> None:
        self._link = link
        self.publisher.attach(link)
        self.locator.server = link.server or self.locator.server

    async def _set_up(self, link: BrokerLink, sink: Sink, presence: Presence | None) -> None:
        wanted, before = self._router.filters, self._files.read("subscriptions")
        self._subscriptions.filters = wanted
        self._unsubscribed.clear()
        self._retagged.clear()
        if link.session_present:
            await link.unsubscribe(sorted(set(before) - set(wanted)))
        if wanted != before:
            self._files.keep("subscriptions", wanted)
        await self._subscriptions.place(link)
        if presence and not self._status_refusal:
            self._status_refusal = await presence.announce(link)
        self._report(link, sink)

    async def _follow_reloads(self, link: BrokerLink, intake: Intake, sink: Sink) -> None:
        with suppress(LinkDown):  # the next link places every subscription
            while await self._retagged.wait():
                self._retagged.clear()
                await self._resubscribe(link, intake)
                self._report(link, sink)

    async def _resubscribe(self, link: BrokerLink, intake: Intake) -> None:
        """A filter that a new entry shares with others is asked for again, for its retained messages."""
        entries, new, self._unsubscribed = self._router.directory.entries, self._unsubscribed, set()
        before, wanted = set(self._subscriptions.filters), self._router.filters
        of_new = topics.tree_of(entries[entry].topic_filter for entry in new)
        coming = [each for each in wanted if each not in before or of_new.overlapping(each)]
        leaving, asked = sorted(before.difference(wanted)), topics.tree_of(coming)
        sharing = {entry for entry, tag in entries.items() if asked.overlapping(tag.topic_filter)}
        intake.heard_before = (sharing | (entries.keys() & intake.heard_before)) - new
        self._files.keep("subscriptions", [*wanted, *leaving])
        self._subscriptions.filters = wanted
        await self._subscriptions.change(link, leaving, coming)
        self._files.keep("subscriptions", wanted)
        if self._router.sparkplug:
            self._router.sparkplug.request_births(self.publisher.send, of_new)

    def _report(self, link: BrokerLink, sink: Sink) -> None:
        refused, text = self._subscriptions.refusals, None
        if refused:
            examples = "; ".join(f"{topic} ({why})" for topic, why in list(refused.items())[:5])
            text = (
                f"the broker refused {len(refused)} of {len(self._router.filters)} subscriptions: {examples}"
            )
        sink.problem("subscriptions", text)
        remedy = "remove sparkplug.hostId" if self._settings.sparkplug.host_id else "set statusTopic: null"
        text = (
            f"the broker refused {self._router.status_topic}: {self._status_refusal}; allow it, or {remedy}"
        )
        sink.problem("status topic", text if self._status_refusal else None)
        for subject, text in shortfalls(link, self._subscriptions).items():
            sink.problem(subject, text)
        if (set_aside := sorted(self._subscriptions.set_aside)) != self._files.read("denied-filters"):
            self._files.keep("denied-filters", set_aside)

    async def _find_offenders(self) -> None:
        """Try the set-up piece by piece, and set aside what the broker hangs up on."""
        async with aclosing(self._session.trial_links()) as links:
            await self._subscriptions.find_offenders(links)
            await self._try_status_topic(links)

    async def _try_status_topic(self, links: LinkOnDemand) -> None:
        if (presence := self._new_presence()) and await hangs_up_on(
            lambda link: link.publish_alone(presence.will, qos=1), links
        ):
            self._status_refusal = HANGS_UP

    async def _retry_denied(self) -> None:
        """Try alone what the broker has hung up on before: the status topic, and filters after a restart.

        Met again in the set-up, they would pass for an outage and void the search for a denied forward.
        """
        status_refusal, self._status_refusal = self._status_refusal, None
        unknown = set(self._router.filters) - self._subscriptions.set_aside
        async with aclosing(self._session.trial_links()) as links:
            for topic_filter in unknown.intersection(self._files.read("denied-filters")):
                await self._subscriptions.try_out(links, [topic_filter])
            if status_refusal == HANGS_UP:
                await self._try_status_topic(links)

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

    async def _keep_watch(self, link: BrokerLink, sink: Sink) -> None:
        """While the link lasts, clear what it disproves, and take up filters that are allowed by now."""
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            self._flaps = 0
            sink.problem("client id", None)
            with suppress(ConnectorError):
                await self._reinstate_filters(link)
            self._report(link, sink)

    async def _reinstate_filters(self, link: BrokerLink) -> None:
        # Each only once: a limit on their number would pass the trial, and end the link every time.
        for topic_filter in self._subscriptions.set_aside - self._reinstated:
            async with aclosing(LinkOnDemand(self._session.dial_spare)) as links:
                if await self._subscriptions.try_out(links, [topic_filter]):
                    self._reinstated.add(topic_filter)
                    await self._subscriptions.add(link, topic_filter)

    async def _call_witness(self, link: BrokerLink) -> BrokerLink | None:
        """If links keep dropping, open a second one beside this. An outage will take both."""
        if self._flaps < _FLAPS_BEFORE_WITNESS or not await self._session.has_spare():
            return None
        self._flaps = 0  # on a broker that allows one connection a login, the witness may end this link
        await link.round_trip()  # both were up at once
        self._flaps = _FLAPS_BEFORE_WITNESS
        return self._session.spare.link
