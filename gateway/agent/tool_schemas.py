"""Rewrites a JSON Schema into one that the Messages API takes for a tool, and a tool's input back.

The API refuses `anyOf`, `oneOf` and `allOf` at the top of a schema, so such a schema is offered as the
one property of an object. It refuses most characters in a property's name, so such a name gets an alias.
Inputs are always checked against the schema as it was written.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

import msgspec

from connectors.contract import Json
from gateway.functions.schemas import object_schema

WRAPPER = "all-fields"
_REFUSED_AT_THE_TOP = ("anyOf", "oneOf", "allOf")
_LEGAL_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_KEYED_BY_NAME = ("properties", "dependentRequired", "dependentSchemas")
_HOLDING_VALUES = ("const", "default", "enum", "examples")


def offered_schema(schema: Mapping[str, Json]) -> dict[str, Json]:
    """The schema as a model is shown it."""
    offered: dict[str, Json] = msgspec.json.decode(msgspec.json.encode({"type": "object", **schema}))
    aliases, is_wrapped = _aliases(schema), _needs_wrapping(schema)
    for part in list(_parts(offered)):
        _rename_properties(part, aliases)
        if (reference := part.get("$ref", "")) == "#" or reference.startswith("#/"):
            part["$ref"] = _moved(reference, aliases, f"#/properties/{WRAPPER}" if is_wrapped else "#")
    if not is_wrapped:
        return offered
    inner = {key: value for key, value in offered.items() if key not in ("$id", "$schema")}
    return object_schema({WRAPPER: inner}, WRAPPER)


def own_input(schema: Mapping[str, Json], given: Json) -> Json:
    """What a model gave for `offered_schema(schema)`, in the terms of `schema`."""
    if _needs_wrapping(schema) and isinstance(given, dict) and list(given) == [WRAPPER]:
        given = given[WRAPPER]
    names = {alias: name for name, alias in _aliases(schema).items()}
    return _with_keys(given, names) if names else given


def _needs_wrapping(schema: Mapping[str, Json]) -> bool:
    return any(keyword in schema for keyword in _REFUSED_AT_THE_TOP)


def _parts(schema: Json) -> Iterator[Json]:
    """The schema and every schema within it, but those that are only `true` or `false`."""
    from referencing.jsonschema import DRAFT202012

    if isinstance(schema, Mapping):
        yield schema
        for part in DRAFT202012.subresources_of(schema):
            yield from _parts(part)


def _aliases(schema: Mapping[str, Json]) -> dict[str, str]:
    names = (name for part in _parts(schema) for name in part.get("properties", ()))
    return {name: _alias(name) for name in names if not _LEGAL_NAME.fullmatch(name)}


def _alias(name: str) -> str:
    """What can be kept of the name, and a digest that tells it from every other name and key."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    kept = "_".join(re.findall(r"[a-zA-Z0-9]+", letters))
    return f"{kept:.55}-{hashlib.sha256(name.encode()).hexdigest():.8}"


def _rename_properties(part: dict[str, Json], aliases: Mapping[str, str]) -> None:
    for name, described in part.get("properties", {}).items():
        if name in aliases and isinstance(described, dict):
            described["title"] = ": ".join(filter(None, [name, described.get("title")]))
    for names in (part.get("required", []), *part.get("dependentRequired", {}).values()):
        names[:] = [aliases.get(name, name) for name in names]
    for keyword in part.keys() & _KEYED_BY_NAME:
        part[keyword] = {aliases.get(name, name): value for name, value in part[keyword].items()}
    for keyword in part.keys() & _HOLDING_VALUES:
        part[keyword] = _with_keys(part[keyword], aliases)


def _moved(reference: str, aliases: Mapping[str, str], root: str) -> str:
    """A JSON Pointer to the same place, once the schema lies at `root` and its properties are renamed."""
    steps = unquote(reference).split("/")[1:]
    for at, step in enumerate(steps):
        name = step.replace("~1", "/").replace("~0", "~")
        is_renamed = at > 0 and steps[at - 1] in _KEYED_BY_NAME and name in aliases
        root += "/" + (aliases[name] if is_renamed else quote(step, safe="$"))
    return root


def _with_keys(value: Json, renamed: Mapping[str, str]) -> Json:
    if isinstance(value, list):
        return [_with_keys(item, renamed) for item in value]
    if isinstance(value, dict):
        return {renamed.get(key, key): _with_keys(item, renamed) for key, item in value.items()}
    return value
