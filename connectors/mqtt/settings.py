"""The settings of an MQTT connection and its tags. No MQTT library is imported here."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self, TypeAlias, TypeVar, cast
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from connectors.broker import BrokerSettings
from connectors.contract import Connector, Tag
from connectors.json_paths import JsonPath, leaves
from connectors.mqtt import topics
from connectors.mqtt.layout import KEY, part_of
from connectors.mqtt.topics import SPARKPLUG
from connectors.registers import RegisterSettings
from connectors.settings import (
    ConfigPath,
    ConnectionSettings,
    Duration,
    Period,
    Place,
    Secret,
    Settings,
    TagSettings,
    ValueSettings,
    bare_value_means,
    is_one_host,
    is_unset,
    with_wildcards,
)

T = TypeVar("T")

VALUE_PLACEHOLDER = "$value"

_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
_LABEL = re.compile(r"(?<![^/])\{([^{}/]+)\}(?![^/])")
_SPARKPLUG_KINDS = {"NBIRTH", "NDATA", "NDEATH", "NCMD", "DBIRTH", "DDATA", "DDEATH", "DCMD"}


def _accept(text: str, objection: str | None) -> str:
    if objection:
        raise ValueError(objection)
    return text


Topic: TypeAlias = Annotated[str, AfterValidator(lambda text: _accept(text, topics.publish_objection(text)))]
Filter: TypeAlias = Annotated[
    str, AfterValidator(lambda text: _accept(text, topics.filter_objection(text))), with_wildcards("+#")
]


class PayloadField(RegisterSettings):
    """One value of a payload that carries several. A bare path will do."""

    path: JsonPath | None = None
    """Where the value is, such as `p.total`. With an `encoding`, the tag's `valuePath` or whole payload."""
    quality_path: JsonPath | None = None
    """Where its quality is, if it has one of its own."""
    time_path: JsonPath | None = Field(default=None, exclude_if=is_unset)
    """Where its timestamp is, if it has one of its own."""
    error_path: JsonPath | None = Field(default=None, exclude_if=is_unset)
    """Where the device says that this value has failed, if it says so for each."""

    _bare_path = bare_value_means("path")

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
            if [value for _, value in leaves(self.command_payload)].count(VALUE_PLACEHOLDER) != 1:
                raise ValueError("commandPayload must hold $value exactly once, as in {setpoint: $value}")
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
            levels = zip(self.address.split("/"), topic.split("/"), strict=False)
            if from_topic := {key[1:-1]: level for key, level in levels if key.startswith("{")}:
                labels = labels | from_topic
        if member is not None and (self.fields or self.is_family):
            name = f"{name}.{member}"
        own = self._key_and_settings(member)[1]
        return Tag(name, entry, own.unit or self.unit, labels, own.range or self.range)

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

    def guard_objection(self) -> str | None:
        return None if self.is_sparkplug else super().guard_objection()

    @property
    def is_found_on_connecting(self) -> bool:
        return self.is_sparkplug

    @property
    def is_dated(self) -> bool:
        if self.time_path or self.format == "lineProtocol":
            return True
        return any(own.time_path for own in self.fields.values())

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


class Tls(Settings):
    """Certificates for `mqtts://` and `wss://`, as PEM files. The broker's is always checked."""

    ca: ConfigPath | None = None
    """The authority that signed the broker's certificate. Without it the system's authorities are trusted."""
    certificate: ConfigPath | None = None
    """The gateway's own certificate, for a broker that asks for one."""
    key: ConfigPath | None = None
    """The private key of `certificate`, unless that file holds it too."""
    key_password: Secret | None = None
    """The password of the key, if it is encrypted."""

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        if (self.key or self.key_password) and not self.certificate:
            raise ValueError("a key needs its `certificate`")
        return self


class SparkplugOptions(Settings):
    """How the gateway acts as a Sparkplug B host."""

    host_id: str | None = Field(default=None, pattern=r"^[^/+#\x00-\x1f]+$")
    """Publish STATE under this host id, in place of the status message, for nodes that wait for a host."""
    rebirth: bool = True
    """Ask a node to send its births again when they are needed."""
    rebirth_interval: Period = 5.0
    """The shortest time between two such requests to one node."""
    reorder_timeout: Duration = Field(default=0.25, le=10)
    """How long a message that overtook another waits for it, before the other counts as lost."""


class MqttConnection(BrokerSettings):
    """An MQTT broker."""

    tag_settings: ClassVar[type[TagSettings]] = MqttTag

    type: Literal["mqtt"]
    """The protocol."""
    url: str
    """The broker: `mqtt://HOST:1883`, `mqtts://`, `ws://` or `wss://`."""
    qos: Literal[0, 1] = 1
    """At 1 the broker keeps messages until the gateway has dealt with them; at 0 they can be lost."""
    protocol: Literal[5, "5", "3.1.1"] | None = None
    """Speak only this MQTT version. Without it, 5 is tried and then 3.1.1."""
    client_id: Topic | None = None
    """The name the broker knows this gateway by. The default is made once and kept in the data directory."""
    username: str | None = None
    """The user to log in as."""
    password: Secret | None = None
    """That user's password."""
    tls: Tls | None = None
    """Certificates for an encrypted connection."""
    forward_topics: list[Filter] = Field(default_factory=list)
    """The only topics that `forward` nodes may publish to, such as `alerts/#`."""
    forward_limit_mb: float = Field(default=100, gt=0)
    """Disk space for forwards that wait for the broker. Past it the oldest are dropped."""
    status_topic: Topic | None = "plantgate/{clientId}/status"
    """Where a retained `online` or `offline` shows the gateway's state. `null` publishes none."""
    session_expiry: Duration = Field(default=86_400.0, lt=2**32)
    """How long the broker keeps QoS 1 messages for an absent gateway. With only Sparkplug tags: `0s`."""
    keepalive: Period = Field(default=5.0, le=65_535)
    """A broker that answers nothing for about twice this long counts as lost."""
    timeout: Period = 5.0
    """How long to wait for the broker to accept a connection or a command."""
    command_expiry: Period = Field(default=2.0, lt=2**32)
    """How long an MQTT 5 broker may hold a command for a device that is away."""
    max_payload_bytes: int = Field(default=4_194_304, gt=0)
    """A larger message is dropped and counted."""
    max_tags_per_family: int = Field(default=200_000, gt=0)
    """When a family is this full, its longest-silent members are forgotten to make room for new ones."""
    sparkplug: SparkplugOptions = Field(default_factory=SparkplugOptions)
    """How the gateway acts towards Sparkplug B nodes."""

    @field_validator("url")
    @classmethod
    def _valid_url(cls, url: str) -> str:
        if "@" in url or "?" in url:
            raise ValueError("a URL cannot hold credentials or a query; use `username` and `password`")
        parts = urlsplit(url)
        if parts.scheme not in _PORTS or not parts.hostname or parts.port == 0:
            raise ValueError("give the broker as mqtt://HOST:PORT, or with mqtts://, ws:// or wss://")
        if parts.path.strip("/") and parts.scheme.startswith("mqtt"):
            raise ValueError("only ws:// and wss:// take a path; topics belong under `tags`")
        return url

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.tls and not self.encrypted:
            raise ValueError("`tls` has no effect on this url; use mqtts:// or wss://")
        if self.password and self.username is None:
            raise ValueError("a password needs a username")
        reserved = {f"{SPARKPLUG}/+/{kind}/#": "Sparkplug commands" for kind in ("NCMD", "DCMD")}
        if status := self.status_topic_for(self.client_id or "+"):
            levels = ("+" if "+" in level else level for level in status.split("/"))
            reserved["/".join(levels)] = "the gateway's status"
        for allowed in self.forward_topics:
            for topic, use in reserved.items():
                if topics.overlaps(allowed, topic):
                    raise ValueError(f"forwardTopics {allowed!r} reaches {use} ({topic}); narrow it")
        return self

    @property
    def encrypted(self) -> bool:
        return urlsplit(self.url).scheme in ("mqtts", "wss")

    @property
    def websocket_path(self) -> str | None:
        parts = urlsplit(self.url)
        return (parts.path or "/mqtt") if parts.scheme in ("ws", "wss") else None

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def port(self) -> int:
        parts = urlsplit(self.url)
        return parts.port or _PORTS[parts.scheme]

    @property
    def family_limit(self) -> int:
        return self.max_tags_per_family

    @property
    def endpoint(self) -> str:
        """The url in one spelling."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{urlsplit(self.url).scheme}://{host}:{self.port}{self.websocket_path or ''}"

    def session_seconds(self, tags: Iterable[MqttTag]) -> int:
        """The session expiry to ask for. A Sparkplug host starts clean, unless plain tags need a backlog."""
        kinds = {tag.is_sparkplug for tag in tags} | ({True} if self.sparkplug.host_id else set())
        is_host_only = kinds == {True} and "session_expiry" not in self.model_fields_set
        return 0 if is_host_only or not self.qos else math.ceil(self.session_expiry)

    def status_topic_for(self, client_id: str) -> str | None:
        if self.sparkplug.host_id:
            return f"{SPARKPLUG}/STATE/{self.sparkplug.host_id}"
        return self.status_topic and self.status_topic.replace("{clientId}", client_id)

    def is_one_server(self, other: ConnectionSettings) -> bool:
        """One broker has a port for each kind of transport, so only two ports of one kind suggest two."""
        if not isinstance(other, MqttConnection):
            return False
        transports = {(each.encrypted, each.websocket_path is None) for each in (self, other)}
        return is_one_host(self.host, other.host) and (self.port == other.port or len(transports) > 1)

    def request_objection(self, address: str) -> str | None:
        if address.startswith((f"{SPARKPLUG}/", "$")):
            return f"{address!r:.200} belongs to Sparkplug or to the broker"
        return topics.publish_objection(address)

    @property
    def forward_limit_bytes(self) -> float:
        return self.forward_limit_mb * 1_000_000

    def forward_objection(self, topic: str) -> str | None:
        if objection := topics.publish_objection(topic):
            return objection
        if not any(topics.matches(allowed, topic) for allowed in self.forward_topics):
            return f"{topic!r:.200} is outside the connection's forwardTopics"
        return None

    def forward_template_objection(self, start: str, is_whole: bool) -> str | None:
        if (start or is_whole) and (objection := topics.publish_objection(start)):
            return objection
        fits = topics.matches if is_whole else topics.could_start
        if any(fits(allowed, start) for allowed in self.forward_topics):
            return None
        topic = f"{start!r:.200}" if is_whole else f"a topic that starts {start!r:.200}"
        listed = ", ".join(self.forward_topics) or "none so far"
        return f"{topic} is outside the connection's forwardTopics ({listed}); change it, or add it there"

    def forwards_reaching(self, filters: Iterable[tuple[str, T]]) -> Iterator[tuple[str, list[T]]]:
        tree: topics.FilterTree[T] = topics.FilterTree()
        for topic_filter, value in filters if self.forward_topics else ():
            tree.add(topic_filter, value)
        return ((allowed, tree.overlapping(allowed)) for allowed in self.forward_topics)

    def open(self, name: str, tags: Mapping[str, TagSettings], data_dir: Path) -> Connector:
        from connectors.mqtt.connector import build

        return build(name, self, cast(Mapping[str, MqttTag], tags), data_dir)
