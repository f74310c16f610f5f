"""The base of every settings model, and the field types that they share."""

import os
import re
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

from connectors.contract import Connector, ConnectorError


class Settings(BaseModel):
    """Keys are camelCase in YAML. The docstring under a field is its entry in the reference."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        defer_build=True,
    )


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


def _from_config_folder(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL character")
    return folder / os.path.expanduser(path)  # noqa: PTH111  (Path's own raises for an unknown ~user)


ConfigPath: TypeAlias = Annotated[Path, AfterValidator(_from_config_folder)]
"""A path that, if relative, starts at the file that names it."""


class SecretUnavailable(ConnectorError):
    pass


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


class Scale(Settings):
    """Engineering value = raw value × factor + offset. A bare number is the factor."""

    factor: float = 1.0
    """What the raw value is multiplied by."""
    offset: float = 0.0
    """What is then added."""

    @model_validator(mode="before")
    @classmethod
    def _bare_factor(cls, data: Any) -> Any:
        return data if isinstance(data, Mapping) else {"factor": data}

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


class TagSettings(ValueSettings):
    """What every protocol's tags have."""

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

    def names(self, entry: str) -> list[str]:
        """The tags that this entry always gives. A family's are known only as they arrive."""
        return [entry]

    def may_give(self, name: str) -> bool:
        """Whether a tag of this name could arrive as a member of this family."""
        return False

    def guard_objection(self) -> str | None:
        """Why a guard could not rely on this tag being current, if it could not."""
        return None

    @property
    def reports_only_changes(self) -> bool:
        """Whether the device says nothing when it is given the value that it holds already."""
        return False

    def write_objection(self) -> str | None:
        """Why this tag cannot be written, if it cannot."""
        return None


class ConnectionSettings(Settings):
    """What every protocol's connections have. A protocol's library is imported only by `open`."""

    tag_settings: ClassVar[type[TagSettings]]
    type: str

    @abstractmethod
    def open(self, name: str, tags: Mapping[str, TagSettings], data_dir: Path) -> Connector:
        """Build the connector without touching the network. It keeps its files under `data_dir`."""
