"""Feeds tags from subscriptions: the changes of variables, and the events of objects."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from asyncua import ua
from asyncua.common.utils import Buffer

from connectors.contract import Json, LinkDown, Sample, Sink, Tag
from connectors.opcua import alarms, events
from connectors.opcua.alarm_memory import AlarmMemory
from connectors.opcua.feed import Arrival, Feed, Located
from connectors.opcua.points import PartPoint, Point
from connectors.opcua.resolver import Resolver
from connectors.opcua.server_model import NodeValue
from connectors.opcua.session import parse, parse_list
from connectors.opcua.subscriptions import MonitoredItem, SkippedMessages, Subscriptions
from connectors.problems import Problems

_DATA_CHANGES = ua.NodeId(ua.ObjectIds.DataChangeNotification_Encoding_DefaultBinary)
_EVENTS = ua.NodeId(ua.ObjectIds.EventNotificationList_Encoding_DefaultBinary)
_STATUS_CHANGE = ua.NodeId(ua.ObjectIds.StatusChangeNotification_Encoding_DefaultBinary)
_OVERFLOW = 0x480
_BUSY = {"BadRefreshInProgress", "BadServerTooBusy", "BadTooManyOperations", "BadTimeout"}


@dataclass(frozen=True)
class _WhenKept:
    """A `Receipt` that holds nothing up at the server, so any commit of the next few seconds will do."""

    acknowledge: Callable[[], None]

    def hold(self, hurry: Callable[[], None]) -> float:
        return 4.0


@dataclass
class _SharedItem:
    """A monitored item that feeds the parts of one value, and the whole of it if that is a tag too."""

    node: ua.NodeId
    shown: dict[Point, tuple[Json, str | None] | None] = field(default_factory=dict)
    """The value and the cause that each tag was last given."""

    def changes(self, value: Json, status: int, ticks: int, now: float) -> list[Arrival]:
        """A part that is as it was gives no sample, just as a variable of its own would not."""
        arrivals, shown = [], self.shown
        for point, before in shown.items():
            sample = point.sample(value, status, ticks, now)
            if (state := (sample.value, sample.cause)) != before or type(point) is not PartPoint:
                shown[point] = state
                arrivals.append((point, status, sample))
        return arrivals


class SubscribingFeed(Feed):
    """Gives each tag a monitored item, and turns the server's notifications into samples."""

    def __init__(
        self, resolver: Resolver, points: Sequence[Point], sink: Sink, problems: Problems, memory: AlarmMemory
    ) -> None:
        super().__init__(resolver, points, sink, problems)
        self._subscriptions = Subscriptions(self._model.session)
        self._memory = memory
        self._handles: dict[Point, int] = {}
        self._watched: list[Point | None] = []
        """By handle, the tag of each item that has only one."""
        self._shared: dict[int, _SharedItem] = {}
        """By handle, the other items."""
        self._sharing: dict[Point, int] = {}
        self._items: dict[Point, MonitoredItem] = {}
        self._dropped: list[MonitoredItem] = []
        """Still to be deleted on the server."""
        self._trackers: dict[Point, alarms.AlarmTracker] = {}
        self._confirmed: set[alarms.AlarmTracker] = set()
        """As of the last step."""
        self._slowed: dict[str, str] = {}

    async def start(self) -> None:
        await self._subscriptions.start()
        asked, interval = self._settings.publishing_interval, self._subscriptions.interval
        warning = f"the server sends every {interval * 1000:g} ms, not every {asked * 1000:g} ms"
        self._problems.report("publishing interval", warning if interval > asked * 1.01 else None)
        await super().start()
        await self._refresh_alarms()

    def standing_alarms(self) -> dict[Tag, list[Sample]]:
        return {
            point.tag: tracker.standing(time.time())
            for point, tracker in self._trackers.items()
            if tracker.is_confirmed and point in self._fed
        }

    def _request(self, point: Point, node: ua.NodeId) -> ua.MonitoredItemCreateRequest:
        if point not in self._handles:
            self._handles[point] = len(self._watched)
            self._watched.append(None)
        tag, connection, handle = point.settings, self._settings, self._handles[point]
        if tag.events:
            return events.event_request(node, handle)
        intervals = (tag.sampling_interval, connection.sampling_interval, connection.publishing_interval)
        interval = next(each for each in intervals if each is not None)
        parameters = ua.MonitoringParameters(handle, interval * 1000, None, connection.queue_size, True)
        if tag.server_deadband:
            trigger = ua.DataChangeTrigger.StatusValue
            parameters.Filter = ua.DataChangeFilter(trigger, ua.DeadbandType.Absolute, tag.server_deadband)
        item = ua.ReadValueId(node, ua.AttributeIds.Value)
        return ua.MonitoredItemCreateRequest(item, ua.MonitoringMode.Reporting, parameters)

    async def _add(self, points: list[Located]) -> list[str | None]:
        await self._delete_dropped()
        groups = _by_item(points)
        requests = [self._request(group[0], node) for node, group in groups]
        items = await self._subscriptions.monitor(requests)
        refusals: dict[Point, str] = {}
        for (node, group), request, item in zip(groups, requests, items, strict=True):
            if item.refusal:
                refusals |= dict.fromkeys(group, item.refusal)
                continue
            point, handle = group[0], request.RequestedParameters.ClientHandle
            self._items |= dict.fromkeys(group, item)
            if any(isinstance(each, PartPoint) for each in group):
                self._shared[handle] = _SharedItem(node, dict.fromkeys(group))
                self._sharing |= dict.fromkeys(group, handle)
            else:
                self._watched[handle] = point
            if not point.settings.events:
                self._note_revision(point, request.RequestedParameters, item)
            elif point in self._wanted:  # or a reload has taken it away meanwhile, and its memory with it
                key = alarms.memory_key(self._settings.url, point)
                patience = self._settings.connect_timeout + self._subscriptions.interval
                self._trackers[point] = alarms.AlarmTracker(point, self._memory, key, patience)
        self._report_revisions()
        return [refusals.get(point) for point, _ in points]

    def _drop(self, point: Point) -> None:
        """Not every server revives an item when its node comes back, so it will be made afresh."""
        super()._drop(point)
        item = self._items.pop(point)
        if (handle := self._sharing.pop(point, None)) is None:
            self._watched[self._handles[point]] = None
        else:
            del self._shared[handle].shown[point]
            if self._shared[handle].shown:
                return
            del self._shared[handle]
        self._dropped.append(item)

    def _forget(self, point: Point) -> None:
        was_fed = point in self._fed
        super()._forget(point)
        if was_fed:  # Any other may be in the middle of being added.
            self._handles.pop(point, None)
        self._trackers.pop(point, None)
        self._slowed.pop(point.tag.name, None)
        self._report_revisions()

    async def _delete_dropped(self) -> None:
        if self._dropped:
            dropped, self._dropped = self._dropped, []
            await self._subscriptions.forget(dropped)

    def _note_revision(self, point: Point, asked: ua.MonitoringParameters, granted: MonitoredItem) -> None:
        if granted.is_simplified:
            self._slowed[point.tag.name] = "has no serverDeadband, so every change is sent"
        elif 0 < asked.SamplingInterval * 1.01 < granted.sampling_interval:
            interval, wish = granted.sampling_interval, asked.SamplingInterval
            self._slowed[point.tag.name] = f"is sampled every {interval:g} ms, not every {wish:g} ms"
        elif granted.queue_size < asked.QueueSize:
            self._slowed[point.tag.name] = f"has a queue of {granted.queue_size}, not {asked.QueueSize}"

    def _report_revisions(self) -> None:
        warning = None
        if self._slowed:
            name, revision = next(iter(self._slowed.items()))
            warning = f"the server grants less than asked for {len(self._slowed)} tag(s): {name} {revision}"
        self._problems.report("sampling interval", warning)

    async def _step(self) -> None:
        await self._delete_dropped()
        await self._refresh_alarms()
        try:
            notifications = await self._subscriptions.next_message()
        except SkippedMessages as skipped:
            self._sink.dropped("lost-notification", "the server skipped messages", skipped.count)
            raise
        self.follow_cpu()
        for notification in notifications:
            body = notification.Body or b""
            if notification.TypeId == _DATA_CHANGES:
                await self._deliver_changes(body)
            elif notification.TypeId == _EVENTS:
                await self._deliver_events(body)
            elif notification.TypeId == _STATUS_CHANGE:
                raise LinkDown(
                    f"the server ended the subscription ({parse(ua.StatusCode, Buffer(body)).name})"
                )
        if self._trackers:
            self._follow_refreshes()

    def _follow_refreshes(self) -> None:
        for tracker in self._trackers.values():
            self._deliver_alarms(tracker.tick(time.monotonic(), time.time()))
        before, self._confirmed = self._confirmed, {t for t in self._trackers.values() if t.is_confirmed}
        if self._confirmed - before:
            self._sink.alarms_confirmed()

    async def _deliver_changes(self, body: bytes) -> None:
        now = time.time()
        samples, unusual, wholes = await self._model.decode(partial(self._data_changes, body, now))
        overflowed = [point for point, status, _ in unusual if status & _OVERFLOW == _OVERFLOW]
        for shared, value in wholes:  # Only now, since decoding may take several tries.
            if value.status & _OVERFLOW == _OVERFLOW:
                overflowed += islice(shared.shown, 1)
            if arrivals := shared.changes(*value, now):
                samples.append([sample for _, _, sample in arrivals])
                unusual += [each for each in arrivals if value.status or each[0].needs_review]
        if overflowed:
            detail = f"{overflowed[0].tag.name} changes faster than it is sent; raise `queueSize`"
            self._sink.dropped("server-overflow", detail, len(overflowed))
        self._review(unusual)
        if samples:
            self._sink.deliver(samples)

    def _data_changes(
        self, body: bytes, now: float
    ) -> tuple[list[Sample | list[Sample]], list[Arrival], list[tuple[_SharedItem, NodeValue]]]:
        """The hot loop. Also gives the samples that need a second look, and the values of shared items."""
        samples: list[Sample | list[Sample]] = []
        unusual, wholes, watched, handles = [], [], self._watched, len(self._watched)
        for handle, value, status, ticks in self._model.decoder.data_changes(body, self._node_of):
            if handle < handles and (point := watched[handle]):
                samples.append(sample := point.sample(value, status, ticks, now))
                if status or point.needs_review:
                    unusual.append((point, status or 0, sample))
            elif shared := self._shared.get(handle):
                wholes.append((shared, NodeValue(value, status or 0, ticks)))
        return samples, unusual, wholes

    def _point_of(self, handle: int) -> Point | None:
        return self._watched[handle] if handle < len(self._watched) else None

    def _node_of(self, handle: int) -> ua.NodeId | None:
        if point := self._point_of(handle):
            return self._fed[point]
        return shared.node if (shared := self._shared.get(handle)) else None

    async def _deliver_events(self, body: bytes) -> None:
        # All are read before any is noted, so that a link lost half-way leaves none known but undelivered.
        arrived = [
            (each.ClientHandle, await events.read_event(self._model, each.EventFields or []))
            for each in parse_list(ua.EventFieldList, Buffer(body))
        ]
        samples, now = [], time.time()
        for handle, event in arrived:
            if (point := self._point_of(handle)) in self._trackers:
                if event.value["type"] == alarms.OVERFLOW:
                    self._sink.dropped("server-overflow", f"the server lost events of {point.tag.name}")
                samples += self._trackers[point].take(event, now)
        self._deliver_alarms(samples)

    def _deliver_alarms(self, samples: list[Sample]) -> None:
        save = self._memory.saver(partial(self._sink.problem, "alarm memory"))
        if samples or save:
            self._sink.deliver(samples, _WhenKept(save) if save else None)

    async def _refresh_alarms(self) -> None:
        """One request refreshes all tags of a subscription. A busy server is asked again after a step."""
        wanting = {
            self._items[point].subscription for point, each in self._trackers.items() if each.wants_refresh
        }
        for subscription in wanting:
            refusal = await self._subscriptions.refresh_alarms(subscription)
            for point, tracker in self._trackers.items():
                if self._items[point].subscription != subscription or refusal in _BUSY:
                    continue
                tracker.expect_refresh()
                if refusal:
                    self._deliver_alarms(tracker.give_up(time.time()))
                warning = f"the server will not give the alarms that came while the link was down ({refusal})"
                self._problems.report(point.tag.name, warning if refusal and tracker.has_met_alarms else None)


def _by_item(points: list[Located]) -> list[tuple[ua.NodeId, list[Point]]]:
    """The tags of each monitored item. Those on a node that has parts share one if they ask alike."""
    parted = {node for point, node in points if isinstance(point, PartPoint)}
    groups: dict[object, tuple[ua.NodeId, list[Point]]] = {}
    for point, node in points:
        tag = point.settings
        key = (
            (node, tag.sampling_interval, tag.server_deadband) if node in parted and not tag.events else point
        )
        groups.setdefault(key, (node, []))[1].append(point)
    return list(groups.values())
