"""The `event` trigger, which passes a PLC's own alarms and events (OPC UA Alarms & Conditions)."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from pydantic import Field

from connectors.contract import Json, Sample, Tag
from connectors.settings import TagSettings, ValueSettings
from connectors.values import in_message
from gateway.core.clock import Instant
from gateway.core.message import TRIGGER, Message, Origin
from gateway.core.names import GLOBS, ONE_OR_MANY
from gateway.core.selection import Selection
from gateway.core.steps import StepHost
from gateway.triggers.base import Receiver, Trigger, alarm_key
from gateway.triggers.tagged import CONNECTED_WITHIN, TagTrigger, TagTriggerSettings, is_number

MOST_STANDING = 10_000
"""Past it, the oldest is forgotten."""
_MOST_BYTES = 4_000
_HELD = "held "
"""Begins the key under which a held alarm is saved."""
_CAUGHT_UP = "caught up "
"""Begins the key that marks a tag whose standing alarms it has been offered."""


class EventSettings(TagTriggerSettings):
    """Passes the alarms and events of OPC UA tags with `events: true` that meet every filter given."""

    type: Literal["event"]
    min_severity: int = Field(default=0, ge=0, le=1000)
    """The least severity, on OPC UA's scale of 1 to 1000."""
    types: Annotated[list[str], ONE_OR_MANY, GLOBS] = Field(default_factory=list)
    """Only these event types: names or globs."""
    sources: Annotated[list[str], ONE_OR_MANY, GLOBS] = Field(default_factory=list)
    """Only events from these sources: names or globs."""
    conditions: Annotated[list[str], ONE_OR_MANY, GLOBS] = Field(default_factory=list)
    """Only these conditions: names or globs."""
    active: bool | None = None
    """Only alarms that are active (`true`) or have gone (`false`)."""
    acknowledged: bool | None = None
    """Only alarms that someone has acknowledged (`true`) or nobody has (`false`)."""

    def objection_to(self, tag: TagSettings, value: ValueSettings) -> str | None:
        is_plain = (
            tag.is_found_on_connecting or value.bit is not None or value.data_type not in (None, "json")
        )
        return "it gives values and no events; use `onChange` or `threshold`" if is_plain else None

    def build(self, host: StepHost) -> Trigger:
        return EventTrigger(self, host)


def _condition_of(tag: str, event: dict[str, Json]) -> str:
    """Which alarm an event tells of."""
    return alarm_key(tag, *(f"{event.get(field)!s:.200}" for field in ("source", "type", "condition")))


def _time_of(event: dict[str, Json]) -> str:
    """What tells one event of an alarm from the next."""
    return f"{event.get('time')!s:.50}"


def _shortened(event: dict[str, Json]) -> dict[str, Json]:
    """An event of bounded size. One that is too large keeps its message and what filters read."""
    if len(msgspec.json.encode(event)) <= _MOST_BYTES:
        return event
    texts = {
        field: f"{event.get(field)!s:.500}" for field in ("source", "type", "condition", "time", "message")
    }
    flags = {field: event[field] for field in ("active", "acknowledged") if type(event.get(field)) is bool}
    return texts | flags | {"severity": severity if is_number(severity := event.get("severity")) else None}


class EventTrigger(TagTrigger):
    """Filters events, and remembers the active alarms that it has passed or that its gate holds back."""

    has_one_alarm_a_tag = False
    hears_while_shut = True

    def __init__(self, settings: EventSettings, host: StepHost) -> None:
        super().__init__(settings, host)
        names = {"type": settings.types, "source": settings.sources, "condition": settings.conditions}
        flags = {"active": settings.active, "acknowledged": settings.acknowledged}
        self._names = {field: Selection(wanted) for field, wanted in names.items() if wanted}
        self._flags = {field: wanted for field, wanted in flags.items() if wanted is not None}
        self._min_severity = settings.min_severity
        self._last_refused: tuple[str, Json] | None = None
        self._standing: dict[str, dict[str, Json]] = {}
        """The event of each active alarm that was passed towards a run, the most recent last."""
        self._held: dict[str, Sample] = {}
        """The active alarms that came while it was not watching."""
        self._caught_up: set[str] = set()
        """The tags whose standing alarms it has been offered since its filters were last edited."""
        self._filters = msgspec.json.encode([settings.tags, settings.min_severity, names, flags])
        self._in_doubt_until = self._connected_by = 0.0

    def start(self, now: Instant) -> None:
        self._in_doubt_until = self._connected_by = now.steady + CONNECTED_WITHIN
        if self._held:
            self.host.at(now.steady, self._pass_held)
            self.host.at(self._connected_by, self._pass_held)

    def resume(self, now: Instant) -> None:
        self._pass_held(now)

    def _pass_held(self, now: Instant) -> None:
        """After a restart, a source that has not spoken is given time to say which of them have cleared."""
        for sample in list(self._held.values()) if self.is_watching else ():
            current = self.host.tag(sample.tag.name)
            if now.steady >= self._connected_by or (current and current.quality != "bad"):
                self._receive(msgspec.structs.replace(sample, tag=(current or sample).tag), now)

    def expect_current(self, tag: Tag, settings: TagSettings) -> bool:
        """The last event is no state: it is over and done with."""
        return False

    def take_missed(self, tag: Tag, standing: Sequence[Sample]) -> list[Sample]:
        """Only towards a run does it remember what it has passed, and so what it has not.

        It looks once, since alarms that share their names can make one that it had seem missed.
        """
        if not self.host.leads_to_run or not self.selects(tag) or tag.name in self._caught_up:
            return []
        self._caught_up.add(tag.name)
        self.host.changed(_CAUGHT_UP + tag.name)
        had = self._standing.keys() | self._held.keys()
        wanted = (alarm for alarm in standing if not self._unwanted_field(alarm.value))
        return [alarm for alarm in wanted if _condition_of(tag.name, alarm.value) not in had]

    def watch(self, tag: Tag) -> Receiver:
        return self._receive

    def _receive(self, sample: Sample, now: Instant) -> None:
        event, name = sample.value, sample.tag.name
        if sample.quality == "bad":
            self._in_doubt_until = now.steady + CONNECTED_WITHIN
        if event is None:
            return
        if not isinstance(event, dict):
            self.refuse(sample, "an event")
            return
        self.host.unusable.remove(name, now)
        field, is_old = self._unwanted_field(event), sample.replayed or sample.initial
        self._last_refused = (field, event.get(field)) if field else None
        if self._held:
            self._let_go(_condition_of(name, event))
        if not self.is_watching:
            self._hold(sample, is_standing=event.get("active") is True and not field)
            return
        if self.host.leads_to_run and not sample.retained:
            condition = _condition_of(name, event)
            if is_old and self._standing.get(condition) == _shortened(event):
                return  # a crash came between the run and the acknowledgement
            self._note(condition, event if event.get("active") is True and not field else None)
        if not field:
            self.emit(Message(TRIGGER, sample, Origin(now, is_old, sample.retained)), now)

    def _hold(self, sample: Sample, is_standing: bool) -> None:
        condition = _condition_of(sample.tag.name, sample.value)
        self.host.drop("not watching")
        if is_standing:
            self._held[condition] = msgspec.structs.replace(sample, value=_shortened(sample.value))
            self.host.changed(_HELD + condition)
        elif not sample.retained:
            self._note(condition, None)
        if len(self._held) > MOST_STANDING:
            self._let_go(next(iter(self._held)))

    def _let_go(self, condition: str) -> None:
        if self._held.pop(condition, None):
            self.host.changed(_HELD + condition)

    def _note(self, condition: str, standing: dict[str, Json] | None) -> None:
        if self._standing.pop(condition, None) or standing:
            self.host.changed(condition)
        if standing:
            self._standing[condition] = _shortened(standing)
        if len(self._standing) > MOST_STANDING:
            self._note(next(iter(self._standing)), None)

    def save_own(self, key: str) -> bytes | None:
        if key.startswith(_CAUGHT_UP):
            return self._filters if key.removeprefix(_CAUGHT_UP) in self._caught_up else None
        kept = self._held.get(key.removeprefix(_HELD)) if key.startswith(_HELD) else self._standing.get(key)
        return None if kept is None else msgspec.json.encode(kept)

    def restore_own(self, key: str, saved: bytes, now: Instant) -> None:
        if key.startswith(_HELD):
            sample = msgspec.json.decode(saved, type=Sample)
            if self.selects(sample.tag):
                self._held[key.removeprefix(_HELD)] = msgspec.structs.replace(sample, replayed=True)
        elif key.startswith(_CAUGHT_UP):
            if self.host.leads_to_run and saved == self._filters:
                self._caught_up.add(key.removeprefix(_CAUGHT_UP))
        elif self.host.leads_to_run:
            self._standing[key] = msgspec.json.decode(saved)

    def alarm_of(self, result: Json) -> str | None:
        event = result.get("value")
        if not isinstance(event, dict) or event.get("active") is not True:
            return None
        return alarm_key(result["tag"], _condition_of(result["tag"], event), _time_of(event))

    def is_outdated(self, result: Json) -> bool:
        if self.alarm_of(result) is None:
            return False
        return _condition_of(result["tag"], result["value"]) not in self._standing

    def fire_standing_again(self, alarm: str, now: Instant) -> bool | None:
        """On connecting, a source tells of the alarms that went meanwhile, and not of those that stand."""
        name, condition, *time = msgspec.json.decode(alarm)
        event, current = self._standing.get(condition), self.host.tag(name)
        if event is None or [_time_of(event)] != time:
            return False
        is_unsure = current and current.quality == "bad" and now.steady < self._in_doubt_until
        if current is None or is_unsure or not self.is_watching:
            return None
        sample = Sample(current.tag, event, "good", now.wall, now.wall, replayed=True)
        self.emit(Message.of_sample(sample, now), now)
        return True

    def _unwanted_field(self, event: dict[str, Json]) -> str | None:
        severity = event.get("severity")
        if self._min_severity and not (is_number(severity) and severity >= self._min_severity):
            return "severity"
        for field, selection in self._names.items():
            if not selection.has_name(str(event.get(field) or "")):
                return field
        return next((field for field, wanted in self._flags.items() if event.get(field) is not wanted), None)

    def explain(self, now: Instant) -> str:
        if self._last_refused is None:
            return "Waiting for the next event."
        field, value = self._last_refused
        return f"The last event was held back because its `{field}` was {in_message(value)}."
