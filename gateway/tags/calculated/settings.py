"""Defines the settings of a calculated tag, and finds which tags it rests on."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated, ClassVar, Self, TypeAlias
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, model_validator

from connectors.contract import Json
from connectors.settings import Period, Settings, TagSettings, never_blank
from gateway.core.cron import CronText
from gateway.core.expressions import Expression, Sees


def _names_its_tags(expression: Expression) -> Expression:
    if expression.computes_keys_of("$tags"):
        raise ValueError('name each tag outright, as in $tags["pump.flow"], so that its inputs are known')
    return expression


OfNamedTags: TypeAlias = Annotated[Expression, Sees(message=False), AfterValidator(_names_its_tags)]

_OVER_TIME = ("mean", "min", "max", "rate", "integral", "counter", "held_for")


class Reset(Settings):
    """When a total starts again from zero."""

    cron: CronText | None = None
    """At these times: minute, hour, day, month and weekday, such as `0 6,14,22 * * *`."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The time zone of `cron`, such as `Europe/Berlin`."""
    condition: OfNamedTags | None = Field(default=None, alias="if")
    """Each time that this expression over `$tags` turns true."""

    @model_validator(mode="after")
    def _says_when(self) -> Self:
        if not (self.cron or self.condition):
            raise ValueError("give `cron`, `if` or both")
        return self


class CalculatedSettings(TagSettings):
    """A tag that is worked out from other tags. It has `expr` in place of `connection` and `address`."""

    # These belong to a device's tags. Here they are no settings, and "" is the name of no connection.
    connection: ClassVar[str] = ""  # type: ignore[misc]
    address: ClassVar[str] = ""  # type: ignore[misc]
    max_age: ClassVar[None] = None  # type: ignore[misc]
    data_type: ClassVar[None] = None  # type: ignore[misc]
    scale: ClassVar[None] = None  # type: ignore[misc]
    bit: ClassVar[None] = None  # type: ignore[misc]

    expr: OfNamedTags
    """An expression over `$tags`. It is the tag's value, unless one of the settings below is given."""
    mean: Period | None = None
    """Its mean over this long, weighted by time."""
    min: Period | None = None
    """Its lowest value in this long."""
    max: Period | None = None
    """Its highest value in this long."""
    rate: Period | None = None
    """How fast it has changed over this long, per second unless `per` is given."""
    per: Period | None = None
    """With `rate`: the time that the change is given for, such as `1m` for degrees a minute."""
    integral: Period | None = None
    """Its total over time. Give the time in its unit: `1h` turns m³/h into m³, and true into hours."""
    counter: bool | None = None
    """The total of its increases, for a counter that wraps or is reset."""
    wraps_at: float | None = Field(default=None, gt=0)
    """With `counter`: the value at which it is back at zero, such as 10000. By default, an integer's."""
    reset: Reset | None = None
    """With `integral` or `counter`: when the total starts again from zero."""
    held_for: Period | None = None
    """True once it has been true for this long without a break."""

    _given = never_blank(*_OVER_TIME, "per", "wraps_at", "reset")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(bool(getattr(self, name)) for name in _OVER_TIME) > 1:
            raise ValueError(
                "give only one of mean, min, max, rate, integral, counter and heldFor; "
                "to combine them, let a second tag read this one"
            )
        if self.reset and not (self.integral or self.counter):
            raise ValueError("`reset` goes with `integral` or `counter`")
        if self.wraps_at and not self.counter:
            raise ValueError("`wrapsAt` goes with `counter`")
        if self.per and not self.rate:
            raise ValueError("`per` goes with `rate`")
        return self

    @property
    def is_over_time(self) -> bool:
        """Whether its value rests on the past of its inputs, and not only on their present."""
        return any(getattr(self, name) for name in _OVER_TIME)

    @property
    def is_dated(self) -> bool:
        """A figure's samples say when their inputs were taken, by the gateway's clock."""
        return self.is_over_time

    @property
    def comes_in_batches(self) -> bool:
        return self.is_over_time

    @property
    def reset_condition(self) -> Expression | None:
        return self.reset.condition if self.reset else None

    @cached_property
    def inputs(self) -> list[str]:
        """The tags that it reads, those of `reset` included."""
        expressions = filter(None, (self.expr, self.reset_condition))
        return list(dict.fromkeys(name for each in expressions for name in each.keys_of("$tags")))

    @property
    def formula(self) -> dict[str, Json]:
        """How it is calculated, for people and agents. Spans are in seconds."""
        return self.model_dump(
            mode="json", by_alias=True, exclude_none=True, exclude={*TagSettings.model_fields}
        )

    def write_objection(self) -> str:
        return "it is calculated; write to the tag that it is worked out from"


def is_calculated(name: str, entries: Mapping[str, TagSettings]) -> bool:
    return isinstance(entries.get(name), CalculatedSettings)


def inputs_of(name: str, entries: Mapping[str, TagSettings]) -> list[str]:
    """The tags that a tag is calculated from directly. A device's tag has none."""
    settings = entries.get(name)
    return settings.inputs if isinstance(settings, CalculatedSettings) else []


def with_inputs(names: Iterable[str], entries: Mapping[str, TagSettings]) -> list[str]:
    """These tags and all that they rest on, each once and after its own inputs."""
    ordered: dict[str, None] = {}
    begun: set[str] = set()
    waiting = [(name, False) for name in names][::-1]
    while waiting:
        name, has_inputs = waiting.pop()
        if has_inputs:
            ordered[name] = None
        elif name not in begun:
            begun.add(name)
            waiting += [(name, True), *((each, False) for each in reversed(inputs_of(name, entries)))]
    return list(ordered)


def sources_of(names: Iterable[str], entries: Mapping[str, TagSettings]) -> list[str]:
    """The devices' tags behind these tags. A device's tag is its own source."""
    return [name for name in with_inputs(names, entries) if not is_calculated(name, entries)]
