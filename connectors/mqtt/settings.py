"""The settings of an MQTT connection. No MQTT library is imported here."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar, Literal, Self, TypeVar, cast
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from connectors.broker import BrokerSettings
from connectors.contract import Connector
from connectors.mqtt import topics
from connectors.mqtt.tag_settings import MqttTag, Topic, TopicFilter
from connectors.mqtt.topics import SPARKPLUG
from connectors.settings import (
    ConfigPath,
    ConnectionSettings,
    Duration,
    Period,
    Secret,
    Settings,
    TagSettings,
    is_one_host,
)
from connectors.sockets import host_and_port

T = TypeVar("T")

_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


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
    """A connection to an MQTT broker, for plain topics or Sparkplug B."""

    tag_settings: ClassVar[type[TagSettings]] = MqttTag
    scheme: ClassVar[str] = "mqtts"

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
    forward_topics: list[TopicFilter] = Field(default_factory=list)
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
        return (
            f"{urlsplit(self.url).scheme}://{host_and_port(self.host, self.port)}{self.websocket_path or ''}"
        )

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
        for allowed in self.forward_topics:
            if topics.matches(allowed, topic):
                return None
        return f"{topic!r:.200} is outside the connection's forwardTopics"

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
