"""The base of `publish`, `invoke`, `http`, `command` and `sql`, which turn declared inputs into a request."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Self, TypeAlias, TypeVar

from pydantic import AfterValidator, Field, JsonValue, model_validator

from connectors.contract import Json, Request, unchecked
from connectors.settings import Duration
from gateway.core.calls import Function
from gateway.core.expressions import Sees, Template
from gateway.core.failure import Failure
from gateway.core.shapes import Shape, ShapeSees
from gateway.functions.base import GuardedSettings, Wiring
from gateway.functions.proposing import proposing, without_reason
from gateway.functions.reading import reading
from gateway.functions.schemas import REASON, ObjectSchema, check_arguments, check_finite
from gateway.writes.operation import Command, Operation

_Fillable = TypeVar("_Fillable", Template, Shape)


def _templates(part: object) -> list[Template]:
    if isinstance(part, Shape):
        return list(part.templates())
    if isinstance(part, dict):
        return [template for item in part.values() for template in _templates(item)]
    return [part] if isinstance(part, Template) else []


def _inputs_alone(part: _Fillable) -> _Fillable:
    for template in _templates(part):
        if changing := "$tags" if "$tags" in template.names else template.uses_time and "the time":
            raise ValueError(
                f"{changing} could change between approval and sending; pass the value as an input"
            )
    return part


def _not_json_as_text(shape: Shape) -> Shape:
    if isinstance(shape.source, str):
        [template] = shape.templates()
        ends = template.literal_prefix.lstrip()[:1] + shape.source.rstrip()[-1:]
        if template.names and ends in ("{}", "[]", "<>"):
            raise ValueError("an input could break out of this text; write it as a YAML mapping or list")
    return shape


InputTemplate: TypeAlias = Annotated[
    Template, Sees(message=False, extra=("$args",)), AfterValidator(_inputs_alone)
]
InputShape: TypeAlias = Annotated[
    Shape,
    ShapeSees(message=False, extra=("$args",)),
    AfterValidator(_inputs_alone),
    AfterValidator(_not_json_as_text),
]


def no_tags(_: str) -> None:
    return None


class RequestSettings(GuardedSettings):
    """The settings of a function that checks its inputs against a schema and makes one request of them."""

    declared_inputs: ObjectSchema = Field(default_factory=dict, alias="inputSchema")
    """A JSON Schema of its inputs, which templates read as `$args.NAME`. Other inputs are refused."""
    locked: dict[str, JsonValue] = Field(default_factory=dict)
    """Inputs with a fixed value, which no caller can see or set."""
    min_interval: Duration = 0.0
    """The shortest time between two calls."""

    @model_validator(mode="after")
    def _fits_its_inputs(self) -> Self:
        known = [*self._properties, *self.locked]
        for template in _templates(dict(self)):
            for name in template.keys_of("$args"):
                if name not in known and name != "get":
                    raise ValueError(f"$args.{name} is not under inputSchema.properties or `locked`")
        guards = {"interlocks", "approval", "min_interval"} & self.model_fields_set
        if guards and not self.changes_world:
            raise ValueError("it only reads, so interlocks, approval and minInterval would have no effect")
        return self

    @property
    def input_schema(self) -> Mapping[str, Json]:
        properties = {name: part for name, part in self._properties.items() if name not in self.locked}
        if self.changes_world and "reason" not in self.locked:
            properties.setdefault("reason", REASON)
        required = [name for name in self.declared_inputs.get("required", ()) if name not in self.locked]
        own = {"type": "object", "properties": properties, "required": required}
        # `additionalProperties` does not see the inputs that a branch declares, and would refuse them.
        has_branches = self.declared_inputs.keys() & {"allOf", "anyOf", "oneOf", "$ref"}
        return (
            {"unevaluatedProperties" if has_branches else "additionalProperties": False}
            | self.declared_inputs
            | own
        )

    @abstractmethod
    async def request(self, inputs: Mapping[str, Json], wiring: Wiring) -> Request | Command:
        """What to send, with nothing sent. Raises Failure, Unsuitable or LinkDown."""

    def canned_objection(self, given: Json) -> str | None:
        """Why a scenario or a backtest cannot give it this in place of a real answer, if it cannot."""
        return None

    def canned_result(self, given: Json) -> Json:
        """What the caller would get if this were the real answer. Raises what the real request would."""
        return given

    def build(self, name: str, wiring: Wiring) -> Function:
        async def fetch(arguments: Mapping[str, Json]) -> Json:
            request = await self.request(self._accept(arguments) | self.locked, wiring)
            assert not isinstance(request, Command), "a command always changes the world"
            return await request.send(unchecked)

        description = self.description or name
        if self.changes_world:
            return proposing(self.operation(name, wiring), description, self.input_schema, wiring.executor)
        return reading(name, description, self.input_schema, fetch)

    def operation(self, name: str, wiring: Wiring) -> Operation:
        return Operation(
            name,
            self._accept,
            edit=lambda inputs: inputs,
            digest=self.digest,
            prepare=lambda arguments, _: self.request(self._accept(arguments) | self.locked, wiring),
            interlocks=self.interlocks,
            approval=self.approval,
            min_interval=self.min_interval,
        )

    @property
    def _properties(self) -> dict[str, Json]:
        return dict(self.declared_inputs.get("properties", {}))

    def _accept(self, arguments: Mapping[str, Json]) -> dict[str, Json]:
        """The caller's inputs, with the schema's defaults."""
        if isinstance(arguments, Mapping) and (taken := self.locked.keys() & arguments.keys()):
            raise Failure("INVALID_INPUT", f"{', '.join(sorted(taken))} is locked and cannot be set")
        check_arguments(self.input_schema, arguments)
        check_finite(arguments)
        defaults = {
            name: part["default"]
            for name, part in self._properties.items()
            if isinstance(part, dict) and "default" in part and name not in self.locked
        }
        return defaults | without_reason(arguments, self.input_schema)
