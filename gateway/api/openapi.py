"""Describes the API's endpoints as an OpenAPI document, from their functions' signatures and docstrings."""

import inspect
import re
from collections.abc import Iterable, Iterator
from importlib.metadata import version

from pydantic import BaseModel

from connectors.contract import Json
from gateway.api.replies import JsonReply
from gateway.api.router import Endpoint

DESCRIPTION = (
    "Send a token from `plantgate tokens create` as `Authorization: Bearer TOKEN`. "
    'An error is `{"error": {"code", "message"}}`.'
)
_TEXT = {"type": "string"}


def describe(endpoints: Iterable[Endpoint]) -> Json:
    paths: dict[str, dict[str, Json]] = {}
    schemas: dict[str, Json] = {}
    for endpoint in endpoints:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "plantgate", "description": DESCRIPTION, "version": version("plantgate")},
        "paths": paths,
        "components": {"schemas": schemas},
    }


def _operation(endpoint: Endpoint, schemas: dict[str, Json]) -> Json:
    name = endpoint.handler.__name__
    is_json = inspect.signature(endpoint.handler).return_annotation is JsonReply
    operation: dict[str, Json] = {
        "tags": [endpoint.subject],
        "summary": name.replace("_", " ").title(),
        "description": inspect.getdoc(endpoint.handler) or "",
        "operationId": re.sub(r"\W", "_", f"{name}{endpoint.path}_{endpoint.method.lower()}"),
        "parameters": [
            *({"name": key, "in": "path", "required": True, "schema": _TEXT} for key in endpoint.path_names),
            *(
                {"name": key, "in": "query", "required": is_required, "schema": schema}
                | {"description": schema.get("description", "")}
                for query in endpoint.parameters.queries()
                for key, is_required, schema in _fields(query, schemas)
            ),
        ],
        "responses": {
            "200": {"description": "The answer", **(_as_json({}) if is_json else {})},
            "default": {"description": "An error", **_as_json({"type": "object", "required": ["error"]})},
        },
    }
    if body := endpoint.parameters.body:
        [(_, is_required, schema)] = _fields(body, schemas)
        operation["requestBody"] = {"required": is_required, **_as_json(schema)}
    return operation


def _fields(model: type[BaseModel], schemas: dict[str, Json]) -> Iterator[tuple[str, bool, Json]]:
    """Each field's name, whether it is required, and its schema. What that refers to goes in `schemas`."""
    whole = model.model_json_schema(ref_template="#/components/schemas/{model}")
    schemas |= whole.get("$defs", {})
    for name, schema in whole["properties"].items():
        yield name, name in whole.get("required", ()), schema


def _as_json(schema: Json) -> dict[str, Json]:
    return {"content": {"application/json": {"schema": schema}}}
