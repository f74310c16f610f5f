"""The functions that write tags: `write` for a setpoint, `writeGroup` for a recipe, `pulse` for a button."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias

from pydantic import BeforeValidator, Field, model_validator

from connectors.contract import Json, Unsuitable
from connectors.settings import Duration, Period, Settings, WithShortForm, never_blank
from connectors.values import as_number
from gateway.core.calls import Function
from gateway.core.failure import Failure
from gateway.core.names import FixedTagName
from gateway.functions.base import GuardedSettings, Wiring
from gateway.functions.proposing import proposing
from gateway.functions.schemas import REASON, check_arguments, object_schema
from gateway.writes.operation import Button, Member, Operation
from gateway.writes.rules.compare import is_number
from gateway.writes.settings import Expect, Limits, ReadBack, Scalar

MOST_ELEMENTS = 2_048
"""Each is checked, and journaled, within the second that a write has to leave."""

_ReadBackOrNot: TypeAlias = Annotated[
    ReadBack | None,
    BeforeValidator(
        lambda given: ({} if given else None) if isinstance(given, bool) else given,
        json_schema_input_type=ReadBack | bool,
    ),
]


class TagFacts(NamedTuple):
    """What is known of a written tag so far. Only its value shows that it is an array, and how long."""

    value: Json = None
    unit: str | None = None
    description: str | None = None


class MemberSettings(Settings):
    """One tag to set."""

    tag: FixedTagName
    """The tag to write."""
    limits: Limits
    """The values that it may be given, and how fast it may move."""
    read_back: _ReadBackOrNot = Field(default_factory=ReadBack)
    """How the write is confirmed. With `false` nothing is read, and it ends as `accepted`."""

    @property
    def member(self) -> Member:
        return Member(self.tag, self.limits, self.read_back)

    def value_schema(self, tag: TagFacts) -> dict[str, Json]:
        """A hint to the caller. It is the guard that holds a value to it, so that a refusal is journaled."""
        limits, current = self.limits, tag.value
        name = f"{self.tag} ({tag.description})" if tag.description else self.tag
        name += f", in {tag.unit}" if tag.unit else ""
        step = f", at most {limits.max_step:.12g} from its current value" if limits.max_step else ""
        one: dict[str, Json] = {"type": "number", "minimum": limits.min, "maximum": limits.max}
        if limits.values:
            one = {"enum": limits.values}
        if not isinstance(current, list):
            return one | {"description": f"The new value of {name}{step}."}
        length = len(current)
        description = f"All {length} elements of {name}, in order{step and ', each' + step[1:]}."
        return {
            "type": "array",
            "items": one,
            "minItems": length,
            "maxItems": length,
            "description": description,
        }

    def meant(self, value: Json) -> Json:
        """Where only numbers are allowed, "185.50" is one, even if the tag has no type to say so."""
        if isinstance(value, list):
            if len(value) > MOST_ELEMENTS:
                raise Failure(
                    "INVALID_INPUT", f"{self.tag}: at most {MOST_ELEMENTS:,} elements are written at once"
                )
            return [each if isinstance(each, list) else self.meant(each) for each in value]
        if isinstance(value, str) and all(map(is_number, self.limits.values or ())):
            with suppress(Unsuitable):
                return as_number(value)
        return value


class ButtonSettings(WithShortForm):
    """A bit that is set and then cleared."""

    tag: FixedTagName
    """A boolean tag. It must be off beforehand."""
    length: Period = Field(default=0.5, le=60)
    """How long it stays on; with `clearedBy: plc`, how long the PLC has to clear it."""
    cleared_by: Literal["gateway", "plc"] = "gateway"
    """Who clears it. If the PLC fails to, the gateway does and reports a mismatch."""
    within: Period = 2.0
    """How long it may take to read as off once cleared."""

    short_key = "tag"

    @property
    def button(self) -> Button:
        return Button(self.tag, self.length, self.cleared_by == "plc", self.within)


class _TagWriter(GuardedSettings):
    """The settings that `write`, `writeGroup` and `pulse` share."""

    min_interval: Duration = 0.0
    """The shortest time since the gateway last wrote to any of its tags."""
    expect: Expect | None = None
    """What the process should do afterwards."""

    _expect_given = never_blank("expect")

    def build(self, name: str, wiring: Wiring) -> Function:
        def current(tag: str) -> TagFacts:
            sample, settings = wiring.tags.get(tag), wiring.tags.settings_of(tag)
            return (
                TagFacts(sample.value, sample.tag.unit, settings.description)
                if sample and settings
                else TagFacts()
            )

        function = proposing(self.operation(name), self.for_callers, self.input_schema, wiring.executor)
        return replace(function, learn_schema=lambda: self.schema_for(current))

    @property
    def for_callers(self) -> str:
        """Its description, as a model is shown it."""
        return self.description or f"Write {', '.join(self.written_tags)}."

    @property
    def input_schema(self) -> Mapping[str, Json]:
        return self.schema_for(lambda tag: TagFacts())

    @abstractmethod
    def schema_for(self, current: Callable[[str], TagFacts]) -> Mapping[str, Json]:
        """Its inputs, given what is known of each tag."""

    @abstractmethod
    def operation(self, name: str) -> Operation: ...

    def _operation(self, name: str, **particulars: Any) -> Operation:
        return Operation(
            name,
            digest=self.digest,
            interlocks=self.interlocks,
            approval=self.approval,
            min_interval=self.min_interval,
            expect=self.expect,
            supersedes=True,
            **particulars,
        )


class _SetpointWriter(_TagWriter):
    """The settings of a function whose tags an operator may move too."""

    operator_pause: Duration = 600.0
    """How long writes without approval pause after someone else has moved the value."""


class WriteSettings(_SetpointWriter, MemberSettings):
    """Writes one tag. Its inputs are `value` and `reason`."""

    type: Literal["write"]
    revert_after: Period | None = None
    """Put the earlier value back after this long, unless someone else has changed it."""

    _given = never_blank("revert_after")

    @property
    def for_callers(self) -> str:
        lease = (
            f" The earlier value is put back after {self.revert_after:,.10g} s." if self.revert_after else ""
        )
        return super().for_callers + lease

    def schema_for(self, current: Callable[[str], TagFacts]) -> Mapping[str, Json]:
        return object_schema({"value": self.value_schema(current(self.tag)), "reason": REASON}, "value")

    @property
    def written_tags(self) -> Sequence[str]:
        return [self.tag]

    @property
    def guard_tags(self) -> Sequence[str]:
        return [self.tag, self.member.shown_by, *super().guard_tags]

    def operation(self, name: str) -> Operation:
        return self._operation(
            name,
            accept=self._accept,
            edit=lambda value: {"value": value},
            members=[self.member],
            operator_pause=self.operator_pause,
            revert_after=self.revert_after,
        )

    def _accept(self, arguments: Mapping[str, Json]) -> Json:
        check_arguments(object_schema({"value": {}, "reason": REASON}, "value"), arguments)
        return self.meant(arguments["value"])


class WriteGroupSettings(_SetpointWriter):
    """Writes a recipe under one approval. Its inputs are `values` or `preset`, and `reason`."""

    type: Literal["writeGroup"]
    members: list[MemberSettings] = Field(min_length=1, max_length=200)
    """The tags to set, in the order that they are sent."""
    presets: dict[str, dict[str, Scalar | list[Scalar]]] = Field(default_factory=dict)
    """Named recipes, each with a value for every member's tag."""
    presets_only: bool = False
    """Accept only the name of a preset, never values."""
    commit: ButtonSettings | None = None
    """A bit to pulse once every member is confirmed. A bare tag will do."""

    _given = never_blank("commit")

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        tags = [member.tag for member in self.members]
        if len(set(self.written_tags)) < len(self.written_tags):
            raise ValueError("a tag is listed twice among `members` and `commit`")
        for name, values in self.presets.items():
            if set(values) != set(tags):
                raise ValueError(f"preset {name!r} must give a value for exactly these: {', '.join(tags)}")
        if self.presets_only and not self.presets:
            raise ValueError("presetsOnly needs `presets`")
        if self.commit and not all(member.read_back for member in self.members):
            raise ValueError("`commit` follows only confirmed members, so none can have `readBack: false`")
        return self

    def schema_for(self, current: Callable[[str], TagFacts]) -> Mapping[str, Json]:
        return self._schema({member.tag: member.value_schema(current(member.tag)) for member in self.members})

    @property
    def written_tags(self) -> Sequence[str]:
        return [member.tag for member in self.members] + ([self.commit.tag] if self.commit else [])

    @property
    def guard_tags(self) -> Sequence[str]:
        return [*self.written_tags, *(each.member.shown_by for each in self.members), *super().guard_tags]

    def operation(self, name: str) -> Operation:
        return self._operation(
            name,
            accept=self._accept,
            edit=lambda value: {"preset" if isinstance(value, str) else "values": value},
            members=[each.member for each in self.members],
            is_group=True,
            button=self.commit.button if self.commit else None,
            operator_pause=self.operator_pause,
        )

    def _schema(self, values: Mapping[str, Json]) -> dict[str, Json]:
        inputs: dict[str, Json] = {} if self.presets_only else {"values": object_schema(values, *values)}
        if self.presets:
            inputs["preset"] = {"enum": list(self.presets), "description": "A recipe, in place of values."}
        return object_schema(inputs | {"reason": REASON}, *(inputs if len(inputs) == 1 else ()))

    def _accept(self, arguments: Mapping[str, Json]) -> Json:
        check_arguments(self._schema({member.tag: {} for member in self.members}), arguments)
        if ("preset" in arguments) == ("values" in arguments):
            raise Failure("INVALID_INPUT", "give either `preset` or `values`")
        values = arguments["values"] if "values" in arguments else self.presets[arguments["preset"]]
        return {member.tag: member.meant(values[member.tag]) for member in self.members}


class PulseSettings(_TagWriter, ButtonSettings):
    """Presses a pushbutton. Its only input is `reason`."""

    type: Literal["pulse"]

    @property
    def for_callers(self) -> str:
        return self.description or f"Press the pushbutton {self.tag}."

    def schema_for(self, current: Callable[[str], TagFacts]) -> Mapping[str, Json]:
        return object_schema({"reason": REASON})

    @property
    def written_tags(self) -> Sequence[str]:
        return [self.tag]

    @property
    def guard_tags(self) -> Sequence[str]:
        return [self.tag, *super().guard_tags]

    def operation(self, name: str) -> Operation:
        return self._operation(name, accept=self._accept, button=self.button)

    def _accept(self, arguments: Mapping[str, Json]) -> Json:
        check_arguments(self.input_schema, arguments)
        return True
