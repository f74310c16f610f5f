"""Which fields of an alarm or event are asked for, and their JSON form."""

from datetime import datetime

from asyncua import ua

from connectors.contract import Json
from connectors.opcua.model import NodeValue, ServerModel

_Id = ua.ObjectIds
_FIELDS = {
    "type": (_Id.BaseEventType, "EventType"),
    "source": (_Id.BaseEventType, "SourceName"),
    "message": (_Id.BaseEventType, "Message"),
    "severity": (_Id.BaseEventType, "Severity"),
    "condition": (_Id.ConditionType, "ConditionName"),
    "active": (_Id.AlarmConditionType, "ActiveState/Id"),
    "acknowledged": (_Id.AcknowledgeableConditionType, "AckedState/Id"),
    "id": (_Id.BaseEventType, "EventId"),
    "time": (_Id.BaseEventType, "Time"),
}
QUEUE_SIZE = 1000
"""Alarms come in floods, and each one counts."""


def event_filter() -> ua.EventFilter:
    return ua.EventFilter(
        [
            ua.SimpleAttributeOperand(
                ua.NodeId(owner), [ua.QualifiedName(name) for name in path.split("/")], ua.AttributeIds.Value
            )
            for owner, path in _FIELDS.values()
        ]
    )


async def read_event(model: ServerModel, fields: list[ua.Variant]) -> NodeValue:
    """A field that the event's type lacks is null."""
    event: dict[str, Json] = dict.fromkeys(_FIELDS) | dict(
        zip(_FIELDS, await model.to_json(fields), strict=False)
    )
    raw = dict(zip(_FIELDS, (each.Value for each in fields), strict=False))
    if isinstance(kind := raw.get("type"), ua.NodeId) and kind.NamespaceIndex == 0:
        event["type"] = ua.ObjectIdNames.get(kind.Identifier, event["type"])
    ticks = ua.datetime_to_win_epoch(raw["time"]) if isinstance(raw.get("time"), datetime) else 0
    return NodeValue(event, 0, ticks)


def is_overflow(event: NodeValue) -> bool:
    return bool(event.value["type"] == "EventQueueOverflowEventType")
