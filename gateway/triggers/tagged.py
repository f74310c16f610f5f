"""The base of triggers on tags: choosing the tags, comparing values, and the lead-up to an event."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Literal, Self, TypeAlias, TypeGuard, TypeVar

import msgspec
from pydantic import Field

from connectors.contract import Json, Sample, Tag
from connectors.settings import Period, TagSettings, ValueSettings
from connectors.values import quoted_number
from gateway.core.clock import Instant
from gateway.core.message import TRIGGER, Message, Origin, plain
from gateway.core.names import ONE_OR_MANY, TagSelectors
from gateway.core.steps import StepHost
from gateway.triggers.base import Receiver, Trigger, TriggerSettings
from gateway.triggers.lead_up import LeadUp

CONNECTED_WITHIN = 60.0
"""For this long, a tag that says nothing may only be waiting for its link."""
_LARGEST = 1e100

_Thing = TypeVar("_Thing")
State: TypeAlias = Literal["raised", "cleared"]
States: TypeAlias = Annotated[list[State], ONE_OR_MANY, Field(min_length=1)]


def is_number(value: Json) -> TypeGuard[float]:
    """Whether it is a number: not a boolean, and not so large that arithmetic on it would overflow."""
    return (type(value) is float or type(value) is int) and -_LARGEST < value < _LARGEST


def same(one: Json, other: Json) -> bool:
    """Whether two values are equal. Unlike in Python, true is not 1."""
    return bool(one == other) and (type(one) is bool) == (type(other) is bool)


def slack(value: float, distance: float) -> float:
    """How far binary rounding may put a number from one that is exactly `distance` from `value`."""
    return 1e-9 * distance + 1e-15 * abs(value)


def declared_kind(tag: TagSettings, value: ValueSettings) -> str | None:
    """What the config says that a tag's values are, where that is no number."""
    if tag.carries_events:
        return "events"
    if value.bit is not None or value.data_type == "boolean":
        return "booleans"
    return "text" if value.data_type == "text" else None


def some_of(things: Iterable[_Thing], describe: Callable[[_Thing], str] = str) -> str:
    listed = list(things)
    return ", ".join(map(describe, listed[:3])) + (f" and {len(listed) - 3} more" if len(listed) > 3 else "")


class TagTriggerSettings(TriggerSettings):
    tags: Annotated[TagSelectors, Field(min_length=1)]
    """The tags to watch: names, globs or families."""
    lead_up: Period | None = None
    """Add the values of this long before to each message, as `leadUp`: up to 60 points a tag."""

    def selectors(self) -> Sequence[str]:
        return self.tags


class TagTrigger(Trigger, ABC):
    def __init__(self, settings: TagTriggerSettings, host: StepHost) -> None:
        self.host = host
        self.lead_up = LeadUp(settings.lead_up) if settings.lead_up else None
        self.emit = self._emit_with_lead_up if self.lead_up else host.emit
        """Sends a message whose result is a sample."""

    @abstractmethod
    def watch(self, tag: Tag) -> Receiver:
        """What judges each sample of one tag. `receiver` adds the recording of the lead-up to it."""

    def receiver(self, tag: Tag) -> Receiver:
        receive = self.watch(tag)
        return self.lead_up.recording(tag, receive, self.comes_in_batches(tag)) if self.lead_up else receive

    def take_over(self, earlier: Self) -> None:
        if self.lead_up and earlier.lead_up:
            self.lead_up.take_over(earlier.lead_up, self.host.tag)

    def forget(self, tag: Tag) -> bool:
        if self.lead_up:
            self.lead_up.forget(tag.name)
        return False

    def comes_in_batches(self, tag: Tag) -> bool:
        entry = self.host.tag_settings(tag.name)
        return entry is not None and entry.comes_in_batches

    def is_declared_text(self, tag: Tag) -> bool:
        entry = self.host.tag_settings(tag.name)
        return entry is not None and entry.value_settings(tag.name)[0].data_type == "text"

    def unquoted(self, sample: Sample) -> Sample:
        """A sample whose text plainly is a number, with that number. Any other as it is."""
        number = quoted_number(sample.value) if type(sample.value) is str else None
        if number is None or self.is_declared_text(sample.tag):
            return sample
        return msgspec.structs.replace(sample, value=number)

    def refuse(self, sample: Sample, wanted: str) -> None:
        """Count a value that it cannot use, and make that a problem until `host.unusable.remove`."""
        name = sample.tag.name
        self.host.drop(f"not {wanted}")
        if name not in self.host.unusable.tags:
            shown = msgspec.json.encode(sample.value).decode()
            text = f"{name} gives {shown:.60}, which is not {wanted}, so the trigger cannot fire for it."
            self.host.unusable.add(name, text)

    def report(self, result: dict[str, Json], tags: Iterable[str], now: Instant, replayed: bool) -> None:
        """Send a finding about some tags."""
        if self.lead_up:
            result["leadUp"] = self.lead_up.of(tags, now)
        self.host.emit(Message(TRIGGER, result, Origin(now, replayed)), now)

    def _emit_with_lead_up(self, message: Message, now: Instant, /) -> None:
        assert self.lead_up
        result = plain(message.result)
        result["leadUp"] = self.lead_up.of([result["tag"]], now)
        self.host.emit(Message(TRIGGER, result, message.origin, metadata=message.metadata), now)
