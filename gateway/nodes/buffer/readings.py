"""Splits any message into the named values that a buffer summarises."""

from collections.abc import Iterator
from itertools import islice
from typing import TypeAlias

import msgspec

from connectors.contract import Json, Quality, Sample
from connectors.values import LARGEST_SUMMED, as_text
from gateway.core.message import TRIGGER, Message

LONGEST_VALUE = 500
MOST_FIELDS = 100
DEEPEST_FIELD = 3


NamedValue: TypeAlias = tuple[str, Json, Quality, str | None]
"""Name, value, quality and unit."""


class SourceTag(msgspec.Struct, frozen=True, gc=False):
    """The tag whose sample a message came of."""

    name: str
    quality: Quality
    sample: Sample | None
    """None if the trigger sent it as JSON, as it does with a lead-up."""

    @property
    def is_outage(self) -> bool:
        """Whether it is bad as of now and no device has dated that, as after a lost link or a `maxAge`."""
        if self.quality != "bad" or (sample := self.sample) is None:
            return False
        return sample.time == sample.received and not sample.replayed


def source_of(message: Message) -> SourceTag | None:
    """None for an alarm event or a start by hand, which bring no value that lasts."""
    first = message.find(TRIGGER)
    result = first and first.result
    if type(result) is Sample:
        return None if _is_alarm(result.value) else SourceTag(result.tag.name, result.quality, result)
    if isinstance(result, dict) and result.keys() >= {"tag", "value", "quality"}:
        return None if _is_alarm(result["value"]) else SourceTag(result["tag"], result["quality"], None)
    return None


def readings(message: Message) -> Iterator[NamedValue]:
    """An object gives one reading for each field, and an array one for each element."""
    result = message.result
    if type(result) is Sample:
        name, value, quality, unit = result.tag.name, result.value, result.quality, result.tag.unit
    elif isinstance(result, dict) and isinstance(result.get("tag"), str) and "value" in result:
        name, value, unit = result["tag"][:LONGEST_VALUE], result["value"], result.get("unit")
        quality = result["quality"] if result.get("quality") in ("bad", "uncertain") else "good"
        unit = unit if isinstance(unit, str) else None
        if "state" in result:
            yield f"{name}.state", _short(result["state"]), "good", None
    else:
        name, value, quality, unit = message.node, result, "good", None
    if is_plain(value):
        yield name, value, quality, unit
        return
    if _is_alarm(value):
        # In an alarm flood, what matters is which source said what first.
        yield name, _short(f"{value['source']}: {value['message']}"), quality, None
    fields = fields_of(name, value, DEEPEST_FIELD)
    for path, part in islice(fields, MOST_FIELDS):
        yield path, part if type(part) is float else _short(part), quality, unit
    if next(fields, None):
        parts = "elements" if isinstance(value, list) else "fields"
        yield name, f"(only its first {MOST_FIELDS} {parts} are summarised)", quality, None


def is_plain(value: Json) -> bool:
    """Whether a sample with this value is one reading, just as it is."""
    if type(value) is str:
        return len(value) <= LONGEST_VALUE
    return (
        type(value) is int or type(value) is bool or type(value) is float
    ) and -LARGEST_SUMMED < value < LARGEST_SUMMED


def _is_alarm(value: Json) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(key), str) for key in ("source", "message"))


def fields_of(name: str, value: Json, depth: int) -> Iterator[tuple[str, Json]]:
    """The named parts of an object or an array, to that depth. Any other value is its own one part."""
    if isinstance(value, dict) and value and depth:
        for key, part in value.items():
            yield from fields_of(f"{name}.{key:.100}", part, depth - 1)
    elif isinstance(value, list) and value and depth:
        for index, part in enumerate(value):
            yield from fields_of(f"{name}[{index}]", part, depth - 1)
    else:
        yield name, value


def _short(value: Json) -> Json:
    if is_plain(value) or len(text := as_text(value)) <= LONGEST_VALUE:
        return value
    return text[:LONGEST_VALUE] + "…"
