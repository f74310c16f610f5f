"""The settings of an MQTT tag, and the names and places of the tags that an entry gives."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from connectors.contract import Tag
from connectors.json_paths import JsonPath, leaves
from connectors.mqtt import topics
from connectors.mqtt.layout import KEY, has_filter, part_of
from connectors.mqtt.topics import SPARKPLUG
from connectors.registers.numbers import RegisterSettings
from connectors.settings import (
    Place,
    TagSettings,
    ValueSettings,
    WithShortForm,
    is_unset,
    with_wildcards,
)
from connectors.values import as_text

VALUE_PLACEHOLDER = "$value"

_PLACEHOLDER = re.compile(rf"{re.escape(VALUE_PLACEHOLDER)}\b")
_LABEL = re.compile(r"(?<![^/])\{([^{}/]+)\}(?![^/])")
_SPARKPLUG_KINDS = {"NBIRTH", "NDATA", "NDEATH", "NCMD", "DBIRTH", "DDATA", "DDEATH", "DCMD"}


def _accept(text: str, objection: str | None) -> str:
    if objection:
        raise ValueError(objection)
    return text


Topic: TypeAlias = Annotated[str, AfterValidator(lambda text: _accept(text, topics.publish_objection(text)))]
TopicFilter: TypeAlias = Annotated[
    str, AfterValidator(lambda text: _accept(text, topics.filter_objection(text))), with_wildcards("+#")
]


class PayloadField(RegisterSettings, WithShortForm):
    """One value of a payload that carries several. A bare path will do."""

    path: JsonPath | None = None
    """Where the value is, such as `p.total`. With an `encoding`, the tag's `valuePath` or whole payload."""
    quality_path: JsonPath | None = None
    """Where its quality is, if it has one of its own."""
    time_path: JsonPath | None = Field(default=None, exclude_if=is_unset)
    """Where its timestamp is, if it has one of its own."""
    error_path: JsonPath | None = Field(default=None, exclude_if=is_unset)
    """Where the device says that this value has failed, if it says so for each."""

    short_key = "path"

    @model_validator(mode="after")
    def _has_a_place(self) -> Self:
        if not (self.path or self.encoding):
            raise ValueError("give a `path`, or an `encoding` for a number inside the tag's bytes")
        return self


class MqttTag(RegisterSettings, TagSettings):
    """A topic. With wildcards or a `keyPath`, a family of tags that are named by topic or by key."""

    address: Annotated[str, with_wildcards("+#{")]
    """The topic. `+`, `#` and `{label}` levels make a family. Sparkplug: `spBv1.0/GROUP/NODE[/DEVICE]`."""
    value_path: JsonPath | None = None
    """Where the value is in a JSON payload, such as `p.total`. Without it the whole payload is the value."""
    time_path: JsonPath | None = None
    """Where the device's timestamp is in a JSON payload. A sample older than a `maxAge` is old news."""
    time_format: str | None = None
    """`s`, `ms`, `us`, `ns`, `iso` or a pattern such as `%d.%m.%Y %H:%M:%S`. Only a pattern must be given."""
    quality_path: JsonPath | None = None
    """Where the quality is in a JSON payload."""
    good_quality: list[bool | int | str] | None = None
    """The values at `qualityPath` that mean good, for a device with codes of its own. All others are bad."""
    fields: dict[str, PayloadField] = Field(default_factory=dict)
    """Several values from one JSON payload, each a tag named TAG.FIELD."""
    command_topic: Topic | None = None
    """Where a write is published. The device confirms it by reporting the value on `address`."""
    command_payload: JsonValue = None
    """The JSON that a write sends, with `$value` where the value goes. Without it the bare value is sent."""
    metric: str | None = Field(default=None, min_length=1)
    """The name of a Sparkplug metric. Without it a Sparkplug address is a family of all its metrics."""
    format: Literal["json", "lineProtocol"] | None = Field(default=None, exclude_if=is_unset)
    """What the paths look into: JSON by default, or InfluxDB's line protocol, with an item for each line."""
    each: JsonPath | None = Field(default=None, exclude_if=is_unset)
    """The path of a list, or `$`. The other paths then start at each item, or with `$root` at the payload."""
    key_path: JsonPath | Annotated[list[JsonPath], Field(min_length=1)] | None = Field(
        default=None, exclude_if=is_unset
    )
    """Where an id is, or its parts. Each id is a tag named TAG.ID. `$key` is an item's name in an object."""
    error_path: JsonPath | None = Field(default=None, exclude_if=is_unset)
    """Where the device sends a status or an error only when the value is not good."""
    binary: Literal["hex", "base64", "raw"] | None = Field(default=None, exclude_if=is_unset)
    """How the bytes of an `encoding` are sent: as hex text by default, as base64, or as the raw payload."""

    @field_validator("time_format")
    @classmethod
    def _known_time_format(cls, name: str | None) -> str | None:
        if name not in (None, "s", "ms", "us", "ns", "iso") and "%" not in (name or ""):
            raise ValueError("give s, ms, us, ns, iso or a pattern such as %d.%m.%Y %H:%M:%S")
        return name

    @field_validator("address")
    @classmethod
    def _valid_address(cls, address: str) -> str:
        pattern = _LABEL.sub("+", address)
        if "{" in pattern and "}" in pattern:
            raise ValueError("a {label} stands for a whole level, as in power/{line}/meter")
        if address.startswith("$share/"):
            raise ValueError(
                "a shared subscription would give this gateway only some samples; name the topic"
            )
        return _accept(address, topics.filter_objection(pattern))

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.is_sparkplug:
            self._check_sparkplug()
        elif self.metric:
            raise ValueError(
                "`metric` needs a Sparkplug address: spBv1.0/GROUP/NODE or spBv1.0/GROUP/NODE/DEVICE"
            )
        self._check_payload()
        if self.command_topic == self.address:
            raise ValueError("commandTopic must differ from address, or the broker would confirm every write")
        if self.command_payload is not None:
            if not self.command_topic:
                raise ValueError("commandPayload needs a commandTopic")
            is_whole = any(value == VALUE_PLACEHOLDER for _, value in leaves(self.command_payload))
            if not is_whole or len(_PLACEHOLDER.findall(as_text(self.command_payload))) != 1:
                raise ValueError(
                    "commandPayload must hold $value exactly once, as in {setpoint: $value}; "
                    "it is not filled in within other text, or as a key"
                )
        return self

    def _check_payload(self) -> None:
        if fields := self.fields.values():
            has_spare_path = self.value_path and all(own.path for own in fields)
            if has_spare_path or self.scale or self.data_type or self.encoding or self.bit is not None:
                raise ValueError(
                    "with `fields`, the path, dataType, scale, encoding and bit belong under each field"
                )
            if self.key_path and any("." in name for name in self.fields):
                raise ValueError("with a keyPath, a field's name cannot hold a dot, since a key may")
        if self.time_format and not self.is_dated:
            raise ValueError("timeFormat needs a timePath")
        if self.binary and not (self.encoding or any(own.encoding for own in fields)):
            raise ValueError("`binary` needs an `encoding`, such as uint16")
        if self.binary == "raw" and self.has_paths:
            raise ValueError("a raw payload has no paths; place each number with byteOffset")
        if self.key_path and KEY in self.key_paths and not self.each:
            raise ValueError(f"{KEY} is an item's name in an object; give that object's path as `each`")

    def _check_sparkplug(self) -> None:
        levels = self.pattern.split("/")
        too_short = len(levels) < 3 and levels[-1] != "#"
        if too_short or len(levels) > 4 or _SPARKPLUG_KINDS.intersection(levels[2:3]):
            raise ValueError("a Sparkplug address is spBv1.0/GROUP/NODE[/DEVICE], without the message type")
        if self.has_paths or self.fields or self.encoding or self.command_topic:
            raise ValueError("a Sparkplug tag takes `metric`, and no paths, fields, encoding or commandTopic")

    @property
    def pattern(self) -> str:
        """The address with + for each {label}."""
        return _LABEL.sub("+", self.address) if "{" in self.address else self.address

    @property
    def is_sparkplug(self) -> bool:
        return topics.is_sparkplug(self.address)

    @property
    def is_family(self) -> bool:
        return self.key_path is not None or self._is_named_by_topic

    @property
    def _is_named_by_topic(self) -> bool:
        return topics.has_wildcard(self.pattern) or (self.is_sparkplug and not self.metric)

    @property
    def key_paths(self) -> tuple[str, ...]:
        return (self.key_path,) if isinstance(self.key_path, str) else tuple(self.key_path or ())

    @property
    def items_path(self) -> str | None:
        return self.each or ("$" if self.format == "lineProtocol" else None)

    @property
    def has_paths(self) -> bool:
        """Whether values are looked for inside the payload, and are not the whole of it."""
        if self.value_path or self.items_path or self.key_path:
            return True
        if self.time_path or self.quality_path or self.error_path:
            return True
        return any(f.path or f.time_path or f.quality_path or f.error_path for f in self.fields.values())

    def path_of(self, own: "MqttTag | PayloadField") -> str:
        """The path of its one value, or of one of its fields."""
        return (own.path if isinstance(own, PayloadField) else None) or self.value_path or "$"

    @property
    def topic_filter(self) -> str:
        """What is subscribed to. A Sparkplug node numbers its devices' messages too, so all are needed."""
        if not self.is_sparkplug:
            return self.pattern
        group, node = (level.replace("#", "+") for level in [*self.pattern.split("/"), "+"][1:3])
        return f"{SPARKPLUG}/{group}/+/{node}/#"

    def names(self, entry: str) -> list[str]:
        if self.is_family:
            return []
        return [f"{entry}.{field}" for field in self.fields] or [entry]

    def may_give(self, entry: str, name: str) -> bool:
        return self.is_family and self._split(entry, name) is not None

    def name_prefix(self, entry: str) -> str:
        return re.split("[+#]", self.pattern)[0] if self._is_named_by_topic else f"{entry}."

    def value_settings(self, name: str | None = None) -> list[ValueSettings]:
        fields = [own for field, own in self.fields.items() if name is None or name.endswith(f".{field}")]
        return [*fields] or [self]

    @property
    def device_name(self) -> str:
        return self.metric or self.address

    @property
    def device_tells_range(self) -> bool:
        return self.is_sparkplug

    def place(self, entry: str, name: str) -> Place:
        if self.is_family:
            topic, member = self._split(entry, name) or (self.address, self.metric)
        else:
            topic, member = self.address, name[len(entry) + 1 :] if self.fields else self.metric
        return Place(topic, self.part(member))

    def part(self, member: str | None) -> tuple[str, ...]:
        """Where a member is within its topic."""
        if self.is_sparkplug:
            return (member or "",)
        key, own = self._key_and_settings(member)
        part = part_of(self.items_path, self.key_paths, key, self.path_of(own))
        return (*part, f"byte {own.byte_offset or 0}") if own.encoding else part

    @property
    def command_place(self) -> Place | None:
        if self.command_topic is None:
            return None
        paths = (steps for steps, value in leaves(self.command_payload) if value == VALUE_PLACEHOLDER)
        return Place(self.command_topic, tuple(map(str, next(paths, ()))))

    def names_fed_by(self, entry: str, topic: str, known: Iterable[str]) -> list[str]:
        if not topics.matches(self.pattern, topic):
            return []
        if self.key_path:
            start = f"{topic if self._is_named_by_topic else entry}."
            return [name for name in known if name.startswith(start) and self.may_give(entry, name)]
        return [self.tag(entry, topic, field).name for field in self.fields or (None,)]

    def tag(self, entry: str, topic: str, member: str | None = None) -> Tag:
        """The tag for a topic that the address matches. `member` is a FIELD, METRIC, KEY or KEY.FIELD."""
        name, labels = entry, self.labels
        if self._is_named_by_topic:
            name = topic
            if "{" in self.address:
                levels = zip(self.address.split("/"), topic.split("/"), strict=False)
                labels = labels | {key[1:-1]: level for key, level in levels if key.startswith("{")}
        if member is not None and (self.fields or self.is_family):
            name = f"{name}.{member}"
        own = self._key_and_settings(member)[1]
        return Tag(name, entry, own.unit or self.unit, labels, own.range or self.range, is_relayed=True)

    def tag_named(self, entry: str, name: str) -> Tag | None:
        if self.is_family:
            parts = self._split(entry, name)
            return self.tag(entry, *parts) if parts else None
        return self.tag(entry, self.address, name[len(entry) + 1 :]) if name in self.names(entry) else None

    def _key_and_settings(self, member: str | None) -> "tuple[str, MqttTag | PayloadField]":
        """A member's key, if it has one, and its field or else the entry itself."""
        if not (self.fields and member):
            return member or "", self
        key, _, field = member.rpartition(".") if self.key_path else ("", "", member)
        return key, self.fields.get(field, self)

    def _split(self, entry: str, name: str) -> tuple[str, str | None] | None:
        """The topic and the member of a name in this family. None if the name is not of it."""
        if not self._is_named_by_topic:
            member = name.removeprefix(f"{entry}.")
            return (self.address, member) if member != name and self._has_member(member) else None
        if not (self.fields or self.key_path or self.is_sparkplug):
            return (name, None) if topics.matches(self.pattern, name) else None
        for dot in re.finditer(r"\.", name):
            topic, member = name[: dot.start()], name[dot.end() :]
            if self._has_member(member) and topics.matches(self.pattern, topic):
                return topic, member
        return None

    def _has_member(self, member: str) -> bool:
        key, own = self._key_and_settings(member)
        if self.key_path and not key:
            return False
        return own is not self if self.fields else self.metric in (None, member)

    @property
    def is_found_on_connecting(self) -> bool:
        return self.is_sparkplug

    @property
    def is_dated(self) -> bool:
        if self.time_path or self.format == "lineProtocol":
            return True
        return any(own.time_path for own in self.fields.values())

    @property
    def comes_in_batches(self) -> bool:
        paths = map(self.path_of, self.fields.values() or [self])
        return self.is_dated and (self.items_path is not None or any(map(has_filter, paths)))

    @property
    def shares_messages(self) -> bool:
        return bool(self.fields or self.key_path)

    @property
    def is_told_on_connecting(self) -> bool:
        return self.is_sparkplug

    @property
    def reports_only_changes(self) -> bool:
        return self.is_sparkplug

    def write_objection(self) -> str | None:
        if self.is_family or self.fields:
            return "it stands for several tags; declare the one to write as a tag of its own"
        if self.encoding:
            return "it is read from bytes; write a tag without an `encoding`, and name this one in `readBack`"
        if self.bit is None and not (self.command_topic or self.is_sparkplug):
            return "it has no commandTopic to publish a write to"
        return super().write_objection()
