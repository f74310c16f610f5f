"""Builds and checks JSON Schemas, and checks inputs against them whatever a provider has promised."""

from collections.abc import Mapping
from typing import Annotated, TypeAlias

import msgspec
from pydantic import AfterValidator

from connectors.contract import Json
from gateway.core.failure import Failure
from gateway.core.sandbox import to_json

MOST_ARGUMENT_BYTES = 1_048_576

REASON = {"type": "string", "description": "Why, in a sentence or two, for the person who checks it."}


def object_schema(properties: Mapping[str, Json], *required: str) -> dict[str, Json]:
    schema = {"type": "object", "properties": dict(properties), "additionalProperties": False}
    return schema | {"required": list(required)} if required else schema


def check_arguments(schema: Mapping[str, Json], arguments: Mapping[str, Json]) -> None:
    """Check inputs against a schema. Raises Failure, with the code INVALID_INPUT."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        if len(msgspec.json.encode(arguments)) > MOST_ARGUMENT_BYTES:
            raise Failure("INVALID_INPUT", f"the inputs are over {MOST_ARGUMENT_BYTES:,} bytes")
        # The default registry would fetch a `$ref` from the network.
        error = best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(arguments))
    except (ValueError, TypeError, RecursionError, Unresolvable) as cause:
        raise Failure("INVALID_INPUT", f"the inputs cannot be checked: {cause!s:.200}") from None
    if error:
        place = ".".join(map(str, error.absolute_path))
        raise Failure("INVALID_INPUT", f"{place or 'inputs'}: {error.message:.300}")


def check_finite(arguments: Mapping[str, Json]) -> None:
    """Refuse NaN and infinity: NaN passes every `minimum` and `maximum`, and would be sent as null."""
    try:
        to_json(arguments)
    except (ValueError, RecursionError):
        raise Failure("INVALID_INPUT", "the inputs hold a number that is not finite") from None


def check_schema(schema: dict[str, Json]) -> dict[str, Json]:
    """Raises ValueError unless it is a JSON Schema of an object."""
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"not a JSON Schema: {error.message:.200}") from None
    if schema.get("type", "object") != "object":
        raise ValueError("the schema must describe an object; give it `type: object`")
    return schema


ObjectSchema: TypeAlias = Annotated[dict[str, Json], AfterValidator(check_schema)]
