"""Runs one session with an OPC UA server: starts the feeds of its tags, and watches its health."""

import asyncio
from collections.abc import Mapping, Sequence

from connectors.contract import (
    ConnectorError,
    LinkDown,
    Sample,
    Sink,
    Tag,
    TagChange,
    Unsuitable,
)
from connectors.opcua.alarm_memory import AlarmMemory
from connectors.opcua.alarms import memory_key
from connectors.opcua.certificates import Keystore
from connectors.opcua.feed import Feed
from connectors.opcua.points import Point, point_for
from connectors.opcua.polling import PollingFeed
from connectors.opcua.resolver import Resolver, open_resolver
from connectors.opcua.settings import OpcUaConnection, OpcUaTag
from connectors.opcua.subscribing import SubscribingFeed
from connectors.problems import Problems

HEARTBEAT_SECONDS = 1.0


class OpcUaSource:
    """Holds the session while `run` runs, feeds the tags from it and watches over it."""

    def __init__(
        self,
        settings: OpcUaConnection,
        tags: Mapping[str, OpcUaTag],
        methods: Sequence[str],
        keystore: Keystore,
    ) -> None:
        self.tags = dict(tags)
        self.points = {name: point_for(name, tag) for name, tag in tags.items()}
        """Both are changed in place, since the connector's other sides hold them."""
        self.last_subscribed: Resolver | None = None
        """The latest session that came up, which may have ended since."""
        self._settings = settings
        self._methods = methods
        self._keystore = keystore
        self._feeds: list[Feed] = []
        self._alarms = AlarmMemory(keystore.folder / "alarms.jsonl", self._alarm_keys())
        self._is_up = False

    @property
    def resolver(self) -> Resolver:
        if not self._is_up or self.last_subscribed is None:
            raise LinkDown(f"{self._settings.url} is not connected")
        return self.last_subscribed

    async def round_trip(self) -> None:
        await self.resolver.model.check_health()

    def standing_alarms(self) -> dict[Tag, list[Sample]]:
        """None while the link is down, since any of them may have cleared."""
        return next((feed.standing_alarms() for feed in self._feeds if isinstance(feed, SubscribingFeed)), {})

    def note_readings(self, readings: Mapping[Point, Sample]) -> None:
        for feed in self._feeds:
            if isinstance(feed, PollingFeed):
                feed.note_readings(readings)

    def can_retag(self, change: TagChange) -> bool:
        """Not if the session would need its first subscription, which the server may have no room for."""
        return any(map(self._is_subscribed, self.tags.values())) or not any(
            map(self._is_subscribed, change.entries.values())
        )

    def retag(self, change: TagChange) -> None:
        for name in change.leaving:
            del self.tags[name], self.points[name]
        for name, tag in change.entries.items():
            if name in change.coming:
                self.tags[name], self.points[name] = tag, point_for(name, tag)
        self._alarms.keep_for(self._alarm_keys())
        for feed in self._feeds:
            feed.retag(self._points(subscribed=isinstance(feed, SubscribingFeed)))

    async def run(self, sink: Sink) -> None:
        problems, task = Problems(sink), asyncio.current_task()
        assert task
        cancellations = task.cancelling()
        async with open_resolver(self._settings, self._keystore, remember=True) as resolver:
            session = resolver.model.session
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(session.renew_channel())
                    await resolver.recall(list(self._methods))
                    self._feeds = feeds = self._new_feeds(resolver, sink, problems)
                    for feed in feeds:
                        await feed.start()
                        tasks.create_task(feed.run())
                    tasks.create_task(self._watch_methods(resolver, problems))
                    session.timeout = self._settings.timeout
                    self.last_subscribed, self._is_up = resolver, True
                    sink.subscribed()
                    await _watch_session(resolver, feeds, problems)
            except* ConnectorError as failures:
                failure = failures.exceptions[0]
            finally:
                self._is_up, self._feeds = False, []
                problems.clear()
        # A task group that is cancelled as one of its tasks fails reports only the failure.
        raise asyncio.CancelledError if task.cancelling() > cancellations else failure

    def _is_subscribed(self, tag: OpcUaTag) -> bool:
        return tag.events or not self._settings.polling

    def _points(self, subscribed: bool) -> list[Point]:
        return [point for point in self.points.values() if self._is_subscribed(point.settings) == subscribed]

    def _alarm_keys(self) -> list[str]:
        return [memory_key(self._settings.url, each) for each in self.points.values() if each.settings.events]

    def _new_feeds(self, resolver: Resolver, sink: Sink, problems: Problems) -> list[Feed]:
        feeds: list[Feed] = []
        if watched := self._points(subscribed=True):
            feeds.append(SubscribingFeed(resolver, watched, sink, problems, self._alarms))
        if period := self._settings.polling:
            feeds.append(PollingFeed(resolver, self._points(subscribed=False), sink, problems, period))
        return feeds

    async def _watch_methods(self, resolver: Resolver, problems: Problems) -> None:
        """Resolve each method before its first call, so that a download before then is noticed too."""
        troubles: dict[str, str | None] = {}
        while True:
            methods, troubles = list(self._methods), dict.fromkeys(troubles)
            for method, found in zip(methods, await resolver.recall(methods), strict=True):
                troubles[method] = str(found) if isinstance(found, Unsuitable) else None
            for method, text in troubles.items():
                problems.report(f"method {method}", text)
            await asyncio.sleep(self._settings.retry_interval)


async def _watch_session(resolver: Resolver, feeds: Sequence[Feed], problems: Problems) -> None:
    """For ever, or until it raises LinkDown. Subscriptions notice their own silence."""
    model = resolver.model
    while True:
        await model.check_health()
        for subject, text in model.warnings.items():
            problems.report(subject, text)
        for feed in feeds:
            feed.follow_cpu()
        await resolver.spot_check()
        await asyncio.wait([model.session.lost], timeout=HEARTBEAT_SECONDS)
