"""One subscription for all of a connection's tags, and the loop that drains it."""

import math
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from asyncua import ua
from asyncua.common.utils import Buffer

from connectors.contract import LinkDown, Sample, Sink
from connectors.opcua import events
from connectors.opcua.decoding import scalar_value
from connectors.opcua.feed import Feed, Located, Problems
from connectors.opcua.model import ServerModel
from connectors.opcua.points import Point
from connectors.opcua.session import ServiceFault, parse, parse_list

_DATA_CHANGES = ua.NodeId(ua.ObjectIds.DataChangeNotification_Encoding_DefaultBinary)
_EVENTS = ua.NodeId(ua.ObjectIds.EventNotificationList_Encoding_DefaultBinary)
_STATUS_CHANGE = ua.NodeId(ua.ObjectIds.StatusChangeNotification_Encoding_DefaultBinary)
_KEEP_ALIVE_SECONDS = 1.0
_MAX_PER_MESSAGE = 5000
_OVERFLOW = 0x480
_UINT32 = struct.Struct("<I").unpack_from


@dataclass
class _Published:
    """A publish response up to its notifications, which asyncua would decode into objects."""

    subscription: ua.UInt32
    unacknowledged: list[ua.UInt32]
    more: ua.Boolean
    sequence: ua.UInt32
    time: ua.Int64


class Subscription(Feed):
    def __init__(self, model: ServerModel, points: Sequence[Point], sink: Sink, problems: Problems) -> None:
        super().__init__(model, points, sink, problems)
        self._session = model.session
        self._handles = {point: handle for handle, point in enumerate(points)}
        self._watched: list[Point | None] = [None] * len(points)
        """By handle."""
        self._nodes: dict[Point | None, ua.NodeId] = {}
        self._item_ids: dict[Point, int] = {}
        self._slowed: dict[str, str] = {}
        self._id = 0
        self._patience = 0.0
        self._sequence = 0
        self._acknowledgements: list[ua.SubscriptionAcknowledgement] = []

    async def start(self) -> None:
        settings = self._settings
        asked = settings.publishing_interval
        keep_alive = math.ceil(_KEEP_ALIVE_SECONDS / asked)
        # Long, as nothing is fetched while tags are being added. Closing the session ends it sooner.
        lifetime = max(3 * keep_alive, math.ceil(600 / asked))
        parameters = ua.CreateSubscriptionParameters(
            asked * 1000, lifetime, keep_alive, _MAX_PER_MESSAGE, True
        )
        try:
            answer = await self._session.ask(ua.CreateSubscriptionRequest(Parameters=parameters))
        except ServiceFault as refusal:
            raise LinkDown(f"cannot subscribe: {refusal}; close another client, or use `polling`") from None
        granted = parse(ua.CreateSubscriptionResult, answer)
        interval = granted.RevisedPublishingInterval / 1000
        self._id = granted.SubscriptionId
        self._patience = interval * (granted.RevisedMaxKeepAliveCount + 1) + settings.timeout
        warning = f"the server sends every {interval * 1000:g} ms, not every {asked * 1000:g} ms"
        self._problems.report("publishing interval", warning if interval > asked * 1.01 else None)
        await super().start()

    def _item(self, point: Point, node: ua.NodeId, filtered: bool) -> ua.MonitoredItemCreateRequest:
        tag, connection = point.settings, self._settings
        intervals = (tag.sampling_interval, connection.sampling_interval, connection.publishing_interval)
        interval = next(each for each in intervals if each is not None)
        attribute = ua.AttributeIds.Value
        parameters = ua.MonitoringParameters(
            self._handles[point], interval * 1000, None, connection.queue_size, True
        )
        if tag.events:
            attribute = ua.AttributeIds.EventNotifier
            parameters.SamplingInterval, parameters.QueueSize = 0, events.QUEUE_SIZE
            parameters.Filter = events.event_filter()
        elif filtered and tag.server_deadband:
            trigger = ua.DataChangeTrigger.StatusValue
            parameters.Filter = ua.DataChangeFilter(trigger, ua.DeadbandType.Absolute, tag.server_deadband)
        return ua.MonitoredItemCreateRequest(
            ua.ReadValueId(node, attribute), ua.MonitoringMode.Reporting, parameters
        )

    async def _monitor(
        self, items: list[ua.MonitoredItemCreateRequest]
    ) -> list[ua.MonitoredItemCreateResult]:
        parameters = ua.CreateMonitoredItemsParameters(self._id, ua.TimestampsToReturn.Both, items)
        try:
            request = ua.CreateMonitoredItemsRequest(Parameters=parameters)
            return await self._session.results(request, ua.MonitoredItemCreateResult)
        except ServiceFault as refusal:
            if refusal.status.name != "BadTooManyMonitoredItems":
                raise
            return [ua.MonitoredItemCreateResult(refusal.status)] * len(items)

    async def _add(self, points: list[Located], filtered: bool = True) -> list[str | None]:
        items = [self._item(point, node, filtered) for point, node in points]
        results = await self._session.batched("monitor", items, self._monitor)
        refusals: list[str | None] = []
        for (point, node), item, result in zip(points, items, results, strict=True):
            if result.StatusCode.is_bad():
                refusals.append(result.StatusCode.name)
                continue
            refusals.append(None)
            self._watched[self._handles[point]], self._nodes[point] = point, node
            self._item_ids[point] = result.MonitoredItemId
            self._note_revision(point, item.RequestedParameters, result)
        if filtered:
            again = [
                at
                for at, refusal in enumerate(refusals)
                if refusal and points[at][0].settings.server_deadband
            ]
            for at, refusal in zip(again, await self._add([points[at] for at in again], False), strict=True):
                refusals[at] = refusal
            self._report_revisions()
        return refusals

    def _note_revision(
        self, point: Point, asked: ua.MonitoringParameters, granted: ua.MonitoredItemCreateResult
    ) -> None:
        if 0 < asked.SamplingInterval * 1.01 < granted.RevisedSamplingInterval:
            interval, wish = granted.RevisedSamplingInterval, asked.SamplingInterval
            self._slowed[point.tag.name] = f"is sampled every {interval:g} ms, not every {wish:g} ms"
        elif not point.settings.events and granted.RevisedQueueSize < asked.QueueSize:
            self._slowed[point.tag.name] = f"has a queue of {granted.RevisedQueueSize}, not {asked.QueueSize}"

    def _report_revisions(self) -> None:
        warning = None
        if self._slowed:
            name, revision = next(iter(self._slowed.items()))
            warning = f"the server grants less than asked for {len(self._slowed)} tag(s): {name} {revision}"
        self._problems.report("sampling interval", warning)

    async def _step(self) -> None:
        request = ua.PublishRequest()
        request.Parameters.SubscriptionAcknowledgements, self._acknowledgements = self._acknowledgements, []
        try:
            data = await self._session.reply(
                self._session.send(request, expires=False), self._patience, vital=False
            )
        except ServiceFault as refusal:
            if refusal.status.name == "BadTimeout":  # Some servers hold a request only so long.
                return
            raise LinkDown(f"the subscription has ended: {refusal}") from None
        sequence = parse(_Published, data).sequence
        notifications = parse_list(ua.ExtensionObject, data)
        self._follow(sequence, is_keep_alive=not notifications)
        samples: list[Sample] = []
        for notification in notifications:
            samples += await self._samples(notification)
        if samples:
            self._sink.deliver(samples)

    def _follow(self, sequence: int, is_keep_alive: bool) -> None:
        """A keep-alive carries the number of the next message. Numbers wrap from 2³² − 1 to 1."""
        if self._sequence and sequence > self._sequence:
            self._sink.dropped("lost-notification", "the server skipped messages", sequence - self._sequence)
            raise LinkDown("the server skipped part of the subscription, so values may be out of date")
        if not is_keep_alive:
            self._sequence = sequence % 0xFFFFFFFF + 1
            self._acknowledgements.append(ua.SubscriptionAcknowledgement(self._id, sequence))

    async def _samples(self, notification: ua.ExtensionObject) -> list[Sample]:
        body, now = notification.Body or b"", time.time()
        if notification.TypeId == _DATA_CHANGES:
            samples, unusual = await self._model.decode(partial(self._data_changes, body, now))
            await self._attend(unusual)
            return samples
        if notification.TypeId == _EVENTS:
            return await self._events(body, now)
        if notification.TypeId == _STATUS_CHANGE:
            raise LinkDown(f"the server ended the subscription ({parse(ua.StatusCode, Buffer(body)).name})")
        return []

    def _data_changes(self, body: bytes, now: float) -> tuple[list[Sample], list[tuple[Point, int]]]:
        """The hot loop. Also gives the tags that need a second look, with their statuses."""
        watched, data_value, standing = self._watched, self._model.decoder.data_value, self._problems.standing
        samples, unusual, at, handles = [], [], 4, len(watched)
        for _ in range(int.from_bytes(body[:4], "little", signed=True)):
            (handle,), at = _UINT32(body, at), at + 4
            point = watched[handle] if handle < handles else None
            value, status, ticks, at = scalar_value(body, at) or data_value(body, at, self._nodes.get(point))
            if point:
                samples.append(point.sample(value, status, ticks, now))
                if status or point.fault or (standing and point.tag.name in standing):
                    unusual.append((point, status or 0))
        return samples, unusual

    async def _attend(self, unusual: list[tuple[Point, int]]) -> None:
        if overflowed := [point for point, status in unusual if status & _OVERFLOW == _OVERFLOW]:
            detail = f"{overflowed[0].tag.name} changes faster than it is sent; raise `queueSize`"
            self._sink.dropped("server-overflow", detail, len(overflowed))
        # Not every server revives an item when its node comes back, so it is made afresh.
        gone = [point for point, status in dict(unusual).items() if self._review(point, status)]
        for point in gone:
            self._watched[self._handles[point]] = None
        await self._session.batched("monitor", [self._item_ids.pop(point) for point in gone], self._forget)

    async def _forget(self, items: list[int]) -> list[ua.StatusCode]:
        request = ua.DeleteMonitoredItemsRequest(
            Parameters=ua.DeleteMonitoredItemsParameters(self._id, items)
        )
        return await self._session.results(request, ua.StatusCode)

    async def _events(self, body: bytes, now: float) -> list[Sample]:
        samples = []
        for each in parse_list(ua.EventFieldList, Buffer(body)):
            point = self._watched[each.ClientHandle] if each.ClientHandle < len(self._watched) else None
            event = await events.read_event(self._model, each.EventFields or [])
            if point and events.is_overflow(event):
                self._sink.dropped("server-overflow", f"the server lost events of {point.tag.name}")
            elif point:
                samples.append(point.sample(*event, now))
        return samples
