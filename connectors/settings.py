"""The base of every settings model, and the field types that they share."""

import ipaddress
import os
import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeAlias
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from connectors.compaction import Compactable
from connectors.contract import BitSpan, Connector, ConnectorError, Json, Tag, spans_meet


class Settings(BaseModel):
    """The base of every block in the config: frozen, and strict about unknown keys.

    Keys are camelCase in YAML. The docstring under a field is its entry in the reference.
    """

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )

    def __eq__(self, other: object) -> bool:
        """Unlike in Python, 0 is not false and 1 is not 1.0, or a reload would pass over such an edit."""
        return self is other or (super().__eq__(other) is True and _have_same_types(vars(self), vars(other)))


def _have_same_types(one: Any, other: Any) -> bool:
    """Of two values that are equal."""
    if isinstance(one, dict):
        return all(
            item is other.get(key, item) or _have_same_types(item, other[key]) for key, item in one.items()
        )
    if isinstance(one, list | tuple):
        return all(map(_have_same_types, one, other))
    return not isinstance(one, int | float) or type(one) is type(other)


class WithShortForm(Settings):
    """Settings for which the value of one key may stand alone, as in `scale: 0.1`."""

    short_key: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _written_out(cls, data: Any) -> Any:
        return data if isinstance(data, Mapping | cls) else {cls.short_key: data}


def is_unset(given: object) -> bool:
    """The `exclude_if` of a setting that is added after a release. Approvals rest on a digest of the rest."""
    return given is None


def never_blank(*fields: str) -> Any:
    """A validator for optional safeguards, which an unfinished line must not switch off."""

    def require_value(given: object) -> object:
        if given is None:
            raise ValueError("has no value; give one, or remove the key")
        return given

    return field_validator(*fields, mode="before")(require_value)


WILDCARDS = "x-wildcards"


def with_wildcards(characters: str) -> Any:
    """Marks text in which these characters match many things, so that no asset's value brings one in."""
    return Field(json_schema_extra={WILDCARDS: characters})


_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_DURATION = r"^(\d+(?:\.\d+)?) ?(ms|s|m|h|d)$"


def parse_duration(text: object) -> float:
    match = re.match(_DURATION, text.strip()) if isinstance(text, str) else None
    if match is None:
        raise ValueError(f"{text!r} is not a duration; give a number and a unit: 500ms, 30s, 5m, 1h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


def _longer_than_zero(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("must be longer than zero")
    return seconds


Duration: TypeAlias = Annotated[
    float,
    BeforeValidator(parse_duration),
    WithJsonSchema({"type": "string", "pattern": _DURATION, "format": "duration-with-unit"}),
]
"""Seconds, written with a unit."""

Period: TypeAlias = Annotated[Duration, AfterValidator(_longer_than_zero)]


def from_config_folder(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL character")
    named = os.path.expanduser(path)  # noqa: PTH111  (Path's own raises for an unknown ~user)
    original: Path | None = (info.context or {}).get("original")
    return (original if original and not os.path.lexists(folder / named) else folder) / named


ConfigPath: TypeAlias = Annotated[Path, AfterValidator(from_config_folder)]
"""A path that, if relative, starts at the file that names it."""


def is_among_files_of(folder: Path, file: Path) -> bool:
    """Whether a file is in the folder or below it, or is another name for one that is in it."""
    if Path(os.path.realpath(file)).is_relative_to(os.path.realpath(folder)):
        return True
    with suppress(OSError):
        return file.stat().st_nlink > 1 and any(map(file.samefile, folder.iterdir()))
    return False


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_one_host(first: str, second: str) -> bool:
    return first == second or (is_loopback(first) and is_loopback(second))


class SecretUnavailable(ConnectorError):
    """The variable or file that should hold a secret is missing, empty or unreadable."""


class Secret(Settings):
    """Where a secret is. The secret itself is never held, so it cannot be logged or stored."""

    env: str | None = None
    """The environment variable that holds it."""
    file: ConfigPath | None = None
    """The file that holds it."""

    @model_validator(mode="before")
    @classmethod
    def _one_place(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or len(data) != 1 or None in data.values():
            raise ValueError("a secret is not written in the config; give {env: NAME} or {file: PATH}")
        return data

    def reveal(self) -> str:
        if self.file is None:
            secret, place = os.environ.get(self.env or "", ""), f"the environment variable {self.env}"
        else:
            try:
                secret, place = self.file.read_text(encoding="utf-8-sig"), f"the file {self.file}"
            except OSError as error:
                raise SecretUnavailable(f"cannot read the file {self.file}: {error.strerror}") from None
            except UnicodeDecodeError:
                raise SecretUnavailable(f"the file {self.file} is not UTF-8 text") from None
        if not secret.strip():
            raise SecretUnavailable(f"{place} is empty or not set")
        return secret.strip("\r\n")


class Scale(WithShortForm):
    """Engineering value = raw value × factor + offset. A bare number is the factor."""

    factor: float = 1.0
    """What the raw value is multiplied by."""
    offset: float = 0.0
    """What is then added."""

    short_key = "factor"

    @model_validator(mode="after")
    def _invertible(self) -> Self:
        if self.factor == 0:
            raise ValueError("a factor of zero would erase the value")
        return self


class ValueSettings(Settings):
    """How a raw value becomes an engineering value."""

    unit: str | None = None
    """Shown beside the value, to people and to the model."""
    range: tuple[float, float] | None = None
    """The lowest and highest value. A percent deadband is a share of it."""
    data_type: Literal["number", "integer", "boolean", "text", "json"] | None = None
    """Read the value as this type; `text` keeps a code such as 0042 whole."""
    scale: Scale | None = None
    """A factor, or `{factor, offset}`, applied to the raw value."""
    bit: int | None = Field(default=None, ge=0, le=63)
    """Take this bit of a status word, counted from 0, as a boolean."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range is [lowest, highest]")
        if self.scale and self.bit is not None:
            raise ValueError("a bit cannot be scaled; remove `scale` or `bit`")
        return self

    @property
    def holds_text(self) -> bool:
        """Whether its values are known to be text, whatever they look like."""
        return self.data_type == "text"


class Place(NamedTuple):
    """Where on its server a value is, as far as the config can tell. A `Location` is what the link found."""

    address: str
    part: tuple[str, ...] = ()
    """The path to the value, where an address holds several."""
    span: BitSpan | None = None
    """Where the address is an area of memory: the stretch of it that holds the value."""

    def overlaps(self, other: "Place") -> bool:
        """Whether they are the same, one is a part of the other, or they share memory."""
        is_on_path = self.address == other.address and all(map(str.__eq__, self.part, other.part))
        return is_on_path and spans_meet(self.span, other.span)


def entries_naming(name: str) -> Iterator[str]:
    """Each ENTRY for which a name is ENTRY.KEY, the longest first: the first such family owns the name."""
    while name := name.rpartition(".")[0]:
        yield name


class TagSettings(Compactable, ValueSettings):
    """The settings that the tags of every protocol have.

    Its methods are all that the gateway may ask about a tag. Each default is the cautious answer.
    """

    connection: str
    """The connection that carries it."""
    address: str
    """Where it is, in the protocol's terms."""
    description: str | None = None
    """What it measures."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Carried on every sample."""
    max_age: Period | None = None
    """The tag turns bad when no sample has come for this long."""

    _given = never_blank("max_age")

    def names(self, entry: str) -> list[str]:
        """The tags that this entry always gives. A family's are known only as they arrive."""
        return [entry]

    def may_give(self, entry: str, name: str) -> bool:
        """Whether a tag of this name could arrive as a member of this family."""
        return False

    def name_prefix(self, entry: str) -> str:
        """What the names of all this family's members start with."""
        return ""

    def tag_named(self, entry: str, name: str) -> Tag | None:
        """The tag of this name, if this entry could give it."""
        return Tag(name, entry, self.unit, self.labels, self.range) if name in self.names(entry) else None

    def value_settings(self, name: str | None = None) -> list[ValueSettings]:
        """How the tag of this name is converted, or without a name each that the entry gives."""
        return [self]

    @property
    def device_name(self) -> str:
        """What the device calls it, and so what a historian's export is likely to."""
        return self.address

    @property
    def device_tells_range(self) -> bool:
        """Whether the device can supply a `range` that the config leaves out."""
        return False

    @property
    def is_found_on_connecting(self) -> bool:
        """Whether it is a state that the device tells on connecting, in a sample marked `initial`."""
        return False

    @property
    def is_dated(self) -> bool:
        """Whether a sample's `time` is when it was sent, so that an old one is old news."""
        return False

    @property
    def comes_in_batches(self) -> bool:
        """Whether one message can bring several of its samples, which only their `time` then sets apart."""
        return False

    @property
    def shares_messages(self) -> bool:
        """Whether one message can bring several of the entry's tags."""
        return False

    @property
    def is_told_on_connecting(self) -> bool:
        """Whether each new link begins with its present value, so that nothing of it need be kept."""
        return False

    @property
    def carries_events(self) -> bool:
        """Whether its samples are occurrences, such as alarms, and not values that hold until the next."""
        return False

    def place(self, entry: str, name: str) -> Place:
        """Where the tag of this name is read."""
        return Place(self.address)

    @property
    def command_place(self) -> Place | None:
        """Where a write goes, if not to the place that is read."""
        return None

    @property
    def topic_filter(self) -> str | None:
        """What is subscribed to, on a broker."""
        return None

    def names_fed_by(self, entry: str, topic: str, known: Iterable[str]) -> list[str]:
        """The tags that a message on that topic could set. Where its payload names them: of those `known`."""
        return []

    @property
    def may_fall_silent(self) -> bool:
        """Whether it would keep its last value for ever if its device died."""
        return self.max_age is None and not (self.is_found_on_connecting or self.carries_events)

    def guard_objection(self) -> str | None:
        """Why a guard could not rely on this tag being current, if it could not."""
        if self.may_fall_silent:
            return "it keeps its last value when its device falls silent; give the tag a maxAge"
        return None

    @property
    def reports_only_changes(self) -> bool:
        """Whether the device says nothing when it is given the value that it holds already."""
        return False

    def write_objection(self) -> str | None:
        """Why this tag cannot be written, if it cannot."""
        if self.bit is not None:
            return "one bit of a word cannot be written without overwriting the others"
        return None

    def as_held(self, value: Json) -> Json:
        """What a read gives after this value is written; None if only the device knows. Raises Unsuitable."""
        return None


class LiveWhen(WithShortForm):
    """What shows that the device behind a connection is running. A bare condition will do."""

    condition: str | None = Field(
        default=None, alias="if", min_length=1, json_schema_extra={"format": "expression"}
    )
    """An expression over this connection's `$tags`. Only `true` counts as live."""
    changing: str | None = None
    """A tag of this connection that the device's own program keeps changing."""
    within: Period = 5.0
    """The longest that `changing` may stay the same, and how long a new link has to show that it is live."""

    short_key = "if"

    @model_validator(mode="after")
    def _has_a_sign(self) -> Self:
        if not (self.condition or self.changing):
            raise ValueError("give a condition under `if`, a tag under `changing`, or both")
        return self


class ConnectionSettings(Settings):
    """The settings that all connections have. A protocol's library is imported only by `open`.

    Its methods are all that the gateway may ask about a connection. Each default is the cautious answer.
    """

    tag_settings: ClassVar[type[TagSettings] | None]
    """None if it has no tags."""
    scheme: ClassVar[str]
    """One that its `url` may have, whatever its other settings are."""
    has_reader: ClassVar[bool] = False
    """Whether values can be asked for, so that its `Connector` has a `reader`."""
    has_methods: ClassVar[bool] = False
    """Whether `Commands.request` calls a method, as an `invoke` function needs."""

    type: str
    live_when: LiveWhen | None = None
    """While this does not hold, the connection's other tags are bad and nothing is written to it."""

    _given = never_blank("live_when")

    @property
    @abstractmethod
    def endpoint(self) -> str:
        """The server as a URL without credentials, as a `Target` spells it."""

    @property
    def family_limit(self) -> int | None:
        """The most members that the gateway keeps of each family. None for a protocol without families."""
        return None

    @property
    def file(self) -> Path | None:
        """The file on this machine that it opens in place of a server, if any."""
        return None

    def is_one_server(self, other: "ConnectionSettings") -> bool:
        """Whether the config shows that both connections reach the same server."""
        ours, theirs = urlsplit(self.endpoint), urlsplit(other.endpoint)
        is_same_host = is_one_host(ours.hostname or ours.path, theirs.hostname or theirs.path)
        return self.type == other.type and is_same_host and ours.port == theirs.port

    def may_overlap(self, first: Place, second: Place) -> bool:
        """Whether two places on this server could be one."""
        return first.overlaps(second)

    def request_objection(self, address: str) -> str | None:
        """Why `Commands.request` refuses this topic or method whatever the server says, if it does."""
        return None

    def query_objection(self, query: str, inputs: Collection[str]) -> str | None:
        """Why its `Queries` could not be asked this. None only if its `Connector` has `queries`."""
        return f"a connection of type {self.type} takes no queries; name one of type sql"

    @abstractmethod
    def open(self, name: str, tags: Mapping[str, TagSettings], data_dir: Path) -> Connector:
        """Build the connector without touching the network. It keeps its files under `data_dir`."""
