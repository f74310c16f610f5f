"""The `event` trigger, for OPC UA Alarms & Conditions."""

from typing import Annotated, Literal

from pydantic import Field

from connectors.contract import Json, Sample, Tag
from gateway.core.clock import Instant
from gateway.core.message import Message
from gateway.core.names import ONE_OR_MANY
from gateway.core.selection import Selection
from gateway.core.steps import StepHost
from gateway.triggers.base import Receiver, Trigger
from gateway.triggers.tagged import TagTrigger, TagTriggerSettings, is_number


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

    def build(self, host: StepHost) -> Trigger:
        return Event(self, host)


class Event(TagTrigger):
    def __init__(self, settings: EventSettings, host: StepHost) -> None:
        super().__init__(settings, host)
        names = {"type": settings.types, "source": settings.sources, "condition": settings.conditions}
        flags = {"active": settings.active, "acknowledged": settings.acknowledged}
        self._names = {field: Selection(wanted) for field, wanted in names.items() if wanted}
        self._flags = {field: wanted for field, wanted in flags.items() if wanted is not None}
        self._min_severity = settings.min_severity
        self._last_refused: tuple[str, Json] | None = None

    def watch(self, tag: Tag) -> Receiver:
        return self._receive

    def _receive(self, sample: Sample, now: Instant) -> None:
        event = sample.value
        if sample.quality == "bad" or event is None:
            return
        if not isinstance(event, dict):
            self.host.drop("not an event")
        elif field := self._unwanted_field(event):
            self._last_refused = (field, event.get(field))
        else:
            self._last_refused = None
            self.emit(Message.of_sample(sample, now), now)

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
