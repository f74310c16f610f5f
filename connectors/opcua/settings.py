"""The settings of an OPC UA connection and of its tags."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import ClassVar, Literal, Self, cast
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from connectors.contract import Connector, ConnectorError
from connectors.json_paths import JsonPath, Steps, parse_path
from connectors.opcua.address import BrowsePath, parse_address
from connectors.settings import (
    ConfigPath,
    ConnectionSettings,
    Duration,
    Period,
    Place,
    Secret,
    TagSettings,
    is_unset,
)

DEFAULT_PORT = 4840


class OpcUaTag(TagSettings):
    """A variable on an OPC UA server, a part of one, or the events of one of its objects."""

    address: str
    """The node's id, as `nsu=urn:oven;s=Temp`, or where ids are numbers its browse path, as `/Oven/Temp`."""
    value_path: JsonPath | None = Field(default=None, exclude_if=is_unset)
    """An element or a member of the node's value, such as `[2]`, `[1][0]` or `Drives[0].Speed`."""
    trust_index_range: bool | None = Field(default=None, exclude_if=is_unset)
    """Write this element of a node-opcua array even if the array may have a setter. Test it first."""
    events: bool = False
    """The samples are the node's alarms and events. `i=2253`, the Server object, has all of them."""
    sampling_interval: Duration | None = None
    """Replaces the connection's `samplingInterval` for this tag."""
    server_deadband: float | None = Field(default=None, gt=0)
    """Ask the server to hold back changes up to this size, in its own units, to spare a slow link."""

    @field_validator("address")
    @classmethod
    def _a_node(cls, address: str) -> str:
        parse_address(address)
        return address

    @model_validator(mode="after")
    def _events_are_not_numbers(self) -> Self:
        if self.events and (self.scale or self.data_type or self.server_deadband or self.bit is not None):
            raise ValueError("an event is not a number; remove `scale`, `bit`, `dataType`, `serverDeadband`")
        if self.events and self.value_path:
            raise ValueError("an event is always whole; remove `valuePath`")
        return self

    @property
    def path(self) -> Steps:
        """The steps of `valuePath`, with the 0 of `Zones.0` as an index."""
        steps = parse_path(self.value_path or "$")
        return tuple(int(step) if isinstance(step, str) and step.isdecimal() else step for step in steps)

    @property
    def fixed_path(self) -> Steps:
        """As much of `path` as leads to the same place whatever the value is."""
        return tuple(takewhile(lambda step: isinstance(step, str) or str(step).isdecimal(), self.path))

    @property
    def device_name(self) -> str:
        return f"{self.address}{'' if self.value_path is None else _suffix(self.value_path)}"

    @property
    def device_tells_range(self) -> bool:
        """An array's range is that of each element, but a structure's is not that of its members."""
        return not any(isinstance(step, str) for step in self.path)

    @property
    def is_found_on_connecting(self) -> bool:
        return not self.events

    @property
    def is_told_on_connecting(self) -> bool:
        return True

    @property
    def carries_events(self) -> bool:
        return self.events

    def place(self, entry: str, name: str) -> Place:
        return Place(str(parse_address(self.address)), tuple(map(str, self.fixed_path)))

    def guard_objection(self) -> str | None:
        return "it carries events, which have no current value to read" if self.events else None

    def write_objection(self) -> str | None:
        if self.events:
            return "it carries events"
        if self.path != self.fixed_path:
            return "its valuePath can lead to another element at any moment; give the index, counted from 0"
        if self.bit is not None:
            return (
                "it is one bit of a word, and writing the word back could undo a change that the PLC "
                "made meanwhile; give the bit a Boolean of its own in the PLC"
            )
        return None


def _suffix(path: str) -> str:
    path = path.removeprefix("$")
    return path if path[:1] in "[." else f".{path}"


class OpcUaConnection(ConnectionSettings):
    """A PLC or other OPC UA server."""

    tag_settings: ClassVar[type[TagSettings]] = OpcUaTag
    scheme: ClassVar[str] = "opc.tcp"
    has_reader: ClassVar[bool] = True
    has_methods: ClassVar[bool] = True

    type: Literal["opcua"]
    url: str
    """The server, as `opc.tcp://HOST:4840`. This host and port are dialled, whatever it advertises."""
    security: Literal["sign-and-encrypt", "sign", "none"] = "sign-and-encrypt"
    """How messages are protected. With `none`, anyone on the network can read and forge them."""
    server_certificate: ConfigPath | None = None
    """The only certificate that the server may show (DER or PEM). Without it, use `plantgate trust`."""
    certificate: ConfigPath | None = None
    """The gateway's own certificate (DER or PEM). Without it, one is made once in the data directory."""
    private_key: ConfigPath | None = None
    """The key of `certificate`, without a passphrase."""
    application_uri: str | None = None
    """The name that the gateway gives the server. By default, the URI in its certificate."""
    username: str | None = Field(default=None, min_length=1)
    """Log in as this user."""
    password: Secret | None = None
    """The user's password. It is only ever sent encrypted, and to a trusted server."""
    user_certificate: ConfigPath | None = None
    """Log in with this certificate (DER or PEM) instead of a user name."""
    user_private_key: ConfigPath | None = None
    """The key of `userCertificate`, without a passphrase."""
    require_run: bool = True
    """While a Siemens CPU is not in RUN, its tags are bad and nothing is written to it."""
    publishing_interval: Period = 0.5
    """How often the server sends the changes that it has collected."""
    sampling_interval: Duration | None = None
    """How often the server looks at each value: by default `publishingInterval`; 0ms is its fastest."""
    queue_size: int = Field(default=10, ge=1, le=10_000)
    """How many changes of one tag the server keeps between two sendings."""
    polling: Period | None = None
    """Read every tag this often instead of subscribing, for a server whose subscriptions are poor."""
    timeout: Period = 4.0
    """How long the server may take to answer before the link counts as lost."""
    connect_timeout: Period = 15.0
    """The same while logging in and subscribing, which a small PLC does slowly."""
    session_timeout: Period = 20.0
    """How long the server keeps the session of a gateway that has vanished."""
    retry_interval: Period = 5.0
    """How often a tag that the server does not have is tried again."""

    @field_validator("url")
    @classmethod
    def _opc_tcp(cls, url: str) -> str:
        parts = urlsplit(url)
        if "@" in parts.netloc:
            raise ValueError("a login is not written in the URL; use `username` and `password`")
        if parts.scheme != "opc.tcp" or not parts.hostname or parts.port == 0:
            raise ValueError("write the URL as opc.tcp://HOST:PORT")
        netloc = parts.netloc if parts.port else f"{parts.netloc.rstrip(':')}:{DEFAULT_PORT}"
        return parts._replace(netloc=netloc).geturl()

    @model_validator(mode="after")
    def _credentials_are_whole(self) -> Self:
        for names, first, second in (
            ("`certificate` and `privateKey`", self.certificate, self.private_key),
            ("`username` and `password`", self.username, self.password),
            ("`userCertificate` and `userPrivateKey`", self.user_certificate, self.user_private_key),
        ):
            if (first is None) != (second is None):
                raise ValueError(f"{names} go together; give both or neither")
        if self.username and self.user_certificate:
            raise ValueError("log in with `username` or with `userCertificate`, not both")
        return self

    @model_validator(mode="after")
    def _uri_matches_certificate(self) -> Self:
        if self.certificate and self.application_uri:
            from connectors.opcua.certificates import load_certificate, uri_objection

            with suppress(ConnectorError):  # An unreadable file is reported on connecting.
                if objection := uri_objection(load_certificate(self.certificate), self.application_uri):
                    raise ValueError(objection)
        return self

    @property
    def endpoint(self) -> str:
        return self.url

    def may_overlap(self, first: Place, second: Place) -> bool:
        """Only the server knows which URI a namespace's index stands for.

        A browse path could lead to any id, so that pair is left to the `Locator` of the running link.
        """
        if not first._replace(address=second.address).overlaps(second):
            return False
        a, b = parse_address(first.address), parse_address(second.address)
        if isinstance(a, BrowsePath) or isinstance(b, BrowsePath):
            return a == b
        is_open = type(a.namespace) is not type(b.namespace) and bool(a.namespace and b.namespace)
        return a.identifier == b.identifier and (a.namespace == b.namespace or is_open)

    def open(self, name: str, tags: Mapping[str, TagSettings], data_dir: Path) -> Connector:
        from connectors.opcua.connector import build_connector

        return build_connector(name, self, cast(Mapping[str, OpcUaTag], tags), data_dir)
