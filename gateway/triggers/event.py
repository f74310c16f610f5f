"""The `event` trigger, for OPC UA Alarms & Conditions."""

from typing import Annotated, Literal, Self

import msgspec
from pydantic import Field

from connectors.contract import Json, Sample, Tag
from connectors.settings import TagSettings, ValueSettings
from gateway.core.clock import Instant
from gateway.core.message import TRIGGER, Message, Origin
from gateway.core.names import ONE_OR_MANY
from gateway.core.selection import Selection
from gateway.core.steps import StepHost
from gateway.triggers.base import Receiver, Trigger, alarm_key
from gateway.triggers.tagged import TagTrigger, TagTriggerSettings, is_number

MOST_CONDITIONS = 20_000
"""Past it, the one that has been quiet for longest is forgotten."""


class EventSettings(TagTriggerSettings):
    """Passes the alarms and events of OPC UA tags with `events: true` that meet every filter given."""

    type: Literal["event"]
    min_severity: int = Field(default=0, ge=0, le=1000)
    """The least severity, on OPC UA's scale of 1 to 1000."""
    types: Annotated[list[str], ONE_OR_MANY] = Field(default_factory=list)
    """Only these event types: names or globs."""
    sources: Annotated[list[str], ONE_OR_MANY] = Field(default_factory=list)
    """Only events from these sources: names or globs."""
    conditions: Annotated[list[str], ONE_OR_MANY] = Field(default_factory=list)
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
        return Event(self, host)


def _condition_of(tag: str, event: dict[str, Json]) -> str | None:
    """Which alarm an event tells of. None for a mere occurrence, which has no state to find again."""
    if event.get("condition") is None and event.get("active") is None:
        return None
    return alarm_key(tag, *(f"{event.get(field)!s:.200}" for field in ("source", "type", "condition")))


def _state_of(event: dict[str, Json]) -> str:
    return " ".join(f"{event.get(field)!s:.50}" for field in ("time", "active", "acknowledged"))


class Event(TagTrigger):
    has_one_alarm_a_tag = False

    def __init__(self, settings: EventSettings, host: StepHost) -> None:
        super().__init__(settings, host)
        names = {"type": settings.types, "source": settings.sources, "condition": settings.conditions}
        flags = {"active": settings.active, "acknowledged": settings.acknowledged}
        self._names = {field: Selection(wanted) for field, wanted in names.items() if wanted}
        self._flags = {field: wanted for field, wanted in flags.items() if wanted is not None}
        self._min_severity = settings.min_severity
        self._last_refused: tuple[str, Json] | None = None
        self._states: dict[str, str] = {}
        """The last known state of each condition, the most recent last. Saved if it leads to runs."""
        self._active: dict[str, Sample] = {}
        """The event of each active alarm, as told since the link was last lost."""

    def take_over(self, earlier: Self) -> None:
        super().take_over(earlier)
        self._states, self._active = dict(earlier._states), earlier._active

    def start(self, now: Instant) -> None:
        for condition in self._states:
            self._keep(condition, now)

    def expect_current(self, tag: Tag, settings: TagSettings) -> bool:
        """The last event is no state: it is over and done with."""
        return False

    def watch(self, tag: Tag) -> Receiver:
        return self._receive

    def _receive(self, sample: Sample, now: Instant) -> None:
        event, name = sample.value, sample.tag.name
        if sample.quality == "bad":
            self._active = {key: told for key, told in self._active.items() if told.tag.name != name}
        if event is None:
            return
        if not isinstance(event, dict):
            self.refuse(sample, "an event")
            return
        self.host.unusable.remove(name, now)
        is_known = not sample.retained and self._note(sample, now)
        is_old = sample.replayed or sample.initial
        if field := self._unwanted_field(event):
            self._last_refused = (field, event.get(field))
        elif not (is_known and is_old):
            self._last_refused = None
            self.emit(Message(TRIGGER, sample, Origin(now, is_old, sample.retained)), now)

    def _note(self, sample: Sample, now: Instant) -> bool:
        """Remember the state of the event's condition, and say whether it was known already."""
        condition, state = _condition_of(sample.tag.name, sample.value), _state_of(sample.value)
        if condition is None:
            return False
        known, self._states[condition] = self._states.pop(condition, None), state
        if sample.value.get("active") is True:
            self._active[condition] = sample
        else:
            self._active.pop(condition, None)
        if len(self._states) > MOST_CONDITIONS:
            del self._states[quietest := next(iter(self._states))]
            self._active.pop(quietest, None)
            self._keep(quietest, now)
        if known != state:
            self._keep(condition, now)
        return known == state

    def _keep(self, condition: str, now: Instant) -> None:
        """Any run that the event starts brings on the commit."""
        if self.host.leads_to_run:
            self.host.changed_lazily(condition, now)

    def save(self, key: str) -> bytes | None:
        return self._states[key].encode() if key in self._states and self.host.leads_to_run else None

    def restore(self, key: str, saved: bytes, now: Instant) -> None:
        self._states[key] = saved.decode()

    def alarm_of(self, result: Json) -> str | None:
        event = result.get("value")
        if not isinstance(event, dict) or event.get("active") is not True:
            return None
        return alarm_key(result["tag"], _condition_of(result["tag"], event), _state_of(event))

    def fire_standing_again(self, alarm: str, now: Instant) -> bool | None:
        """One that went while the link was down is never told of, so it stays in doubt."""
        _, condition, *state = msgspec.json.decode(alarm)
        if [self._states.get(condition)] != state:
            return False
        if condition not in self._active:
            return None
        self.emit(Message(TRIGGER, self._active[condition], Origin(now, replayed=True)), now)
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
        return f"The last event was held back because its `{field}` was {value!r:.60}."
