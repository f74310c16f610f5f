"""Generates a JSON Schema of each settings class, for the editors' schema and for the reference."""

import ast
import inspect
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from connectors.catalog import CONNECTION_TYPES
from connectors.settings import ConnectionSettings, Secret, Settings, TagSettings, WithShortForm
from gateway.config.document import COPIED_SECTIONS
from gateway.config.model import Config
from gateway.config.pipelines import default_keys
from gateway.config.tag_list import LIST_OPTIONS
from gateway.functions.base import FunctionSettings
from gateway.functions.catalog import FUNCTION_TYPES
from gateway.nodes.base import NodeSettings
from gateway.nodes.catalog import NODE_TYPES
from gateway.tags.calculated.settings import CalculatedSettings
from gateway.triggers.base import TriggerSettings
from gateway.triggers.catalog import TRIGGER_TYPES

Schema: TypeAlias = dict[str, Any]

DURATION = "duration-with-unit"
_KINDS: Mapping[type[BaseModel], Mapping[str, type[BaseModel]]] = {
    ConnectionSettings: CONNECTION_TYPES,
    TagSettings: {
        **{name: each.tag_settings for name, each in CONNECTION_TYPES.items() if each.tag_settings},
        "calculated": CalculatedSettings,
    },
    FunctionSettings: FUNCTION_TYPES,
    TriggerSettings: TRIGGER_TYPES,
    NodeSettings: NODE_TYPES,
}
"""The classes that stand for one of several, chosen by a `type`."""

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


def duration_text(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds % size == 0), None) if seconds else "s"
    return f"{seconds / _UNITS[unit]:.0f}{unit}" if unit else f"{seconds * 1000:g}ms"


def forms_of(schema: Schema) -> Iterable[Schema]:
    if isinstance(schema.get("type"), list):
        return [{**schema, "type": kind} for kind in schema["type"]]
    options = schema.get("anyOf") or schema.get("oneOf")
    return [form for option in options for form in forms_of(option)] if options else [schema]


@cache
def _classes_in(module: str) -> dict[str, ast.ClassDef]:
    """By name. `inspect` would parse the whole module again for each class."""
    statements = ast.parse(inspect.getsource(sys.modules[module])).body
    return {each.name: each for each in statements if isinstance(each, ast.ClassDef)}


def _field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """The docstring under each field of a settings class, inherited ones included.

    pydantic can read them too, but does so as each class is defined, which slows every start by a fifth.
    """
    docstrings: dict[str, str] = {}
    for base in reversed(model.__bases__):
        if issubclass(base, Settings):
            docstrings |= _field_docstrings(base)
    definition = _classes_in(model.__module__)[model.__name__]
    for statements in pairwise(ast.iter_child_nodes(definition)):
        match statements:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docstrings[name] = inspect.cleandoc(text)
    return docstrings


class _Generator(GenerateJsonSchema):
    """Generates schemas that show settings as they are typed, such as durations with their units."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """A default is shown as it would be written."""
        written = self.generate_inner(schema["schema"])
        default = schema.get("default")
        if default is None:
            return written
        if any(form.get("format") == DURATION for form in forms_of(written)):
            return {**written, "default": duration_text(default)}
        if isinstance(default, BaseModel):
            return written
        return {**written, "default": getattr(default, "source", None) or self.encode_default(default)}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        written = super().model_schema(schema)
        written.pop("title", None)
        if issubclass(model := schema["cls"], WithShortForm):
            written["x-short-form"] = model.short_key
        for name, text in _field_docstrings(model).items():
            if (field := model.model_fields.get(name)) and field.alias in written["properties"]:
                written["properties"][field.alias]["description"] = text
        for setting in written["properties"].values():
            for form in forms_of(setting):
                if form.get("format") == DURATION:  # bounds in seconds mean nothing on text
                    for bound in ("ge", "gt", "le", "lt", "minimum", "maximum", "exclusiveMaximum"):
                        form.pop(bound, None)
        return written


class ModelSchemas(NamedTuple):
    """The schema of every settings class, and which classes each `type` chooses between."""

    schemas: dict[str, Schema]
    """Each settings class by a name, as it is once `defaults:` and includes have been merged in."""
    kinds: dict[str, dict[str, str]]
    """For each that stands for one of several: their names, by `type`."""


def model_schemas() -> ModelSchemas:
    models: list[type[BaseModel]] = [
        Config,
        *_KINDS,
        *(model for each in _KINDS.values() for model in each.values()),
    ]
    refs, top = models_json_schema([(model, "validation") for model in models], schema_generator=_Generator)
    names = {model: ref["$ref"].rpartition("/")[2] for (model, _), ref in refs.items()}
    kinds = {
        names[base]: {kind: names[model] for kind, model in each.items()} for base, each in _KINDS.items()
    }
    schemas: dict[str, Schema] = top["$defs"]
    for base, each in kinds.items():
        schemas[base].pop("description", None)
        if base != names[TagSettings]:  # a tag is of its connection's type
            choice = {"enum": list(each), "description": "Which kind it is. Each adds the settings below."}
            shared = {key: setting for key, setting in schemas[base]["properties"].items() if key != "type"}
            schemas[base] |= {"properties": {"type": choice, **shared}, "required": ["type"]}
        for kind, name in each.items():
            if "type" in (settings := schemas[name]["properties"]):
                settings["type"] = {"const": kind, "description": schemas[name].get("description", kind)}
    for name in kinds[names[ConnectionSettings]].values():
        url = schemas[name]["properties"]["url"]
        url["anyOf"] = [{"type": url.pop("type")}, {"$ref": f"#/$defs/{Secret.__name__}"}]
    list_keys = {"file": "The tag list, as a path or a glob."} | LIST_OPTIONS
    tag_list = {
        "type": "object",
        "required": ["file"],
        "additionalProperties": False,
        "properties": {key: {"type": "string", "description": text} for key, text in list_keys.items()},
    }
    included = {"anyOf": [{"type": "string"}, tag_list]}
    sections = schemas["Config"]["properties"]
    schemas |= _asset_schemas(sections)
    sections |= {
        "templates": _entries("AssetTemplate", "Kinds of machine, each described once, by name."),
        "assets": _entries("ListedAsset", "The machines, by name. Each gets its own copy of a template."),
        "include": {
            "description": "Further YAML files and CSV lists of tags or assets, as paths or globs.",
            "anyOf": [*included["anyOf"], {"type": "array", "items": included}],
        },
        "defaults": {
            "description": "Settings for every `ai.*` node that has them and does not set them itself.",
            "type": "object",
            "additionalProperties": False,
            "properties": {
                key: schemas[names[model]]["properties"][key] for key, model in default_keys().items()
            },
        },
    }
    return ModelSchemas(schemas, kinds)


def _entries(definition: str, description: str) -> Schema:
    entry = {"$ref": f"#/$defs/{definition}"}
    return {"type": "object", "additionalProperties": entry, "description": description}


def _asset_schemas(sections: Schema) -> dict[str, Schema]:
    """Templates and assets are expanded before validation, so they have no settings classes."""
    parameters = {
        "type": "object",
        "description": "Each name for `${NAME}`, with its default, or `null` if every asset must give it.",
    }
    template = {"type": "string", "description": "The template to copy."}
    return {
        "AssetTemplate": {
            "description": "Sections in which `${asset}` and the parameters are filled in for each asset.",
            "type": "object",
            "additionalProperties": False,
            "properties": {"parameters": parameters, **{name: sections[name] for name in COPIED_SECTIONS}},
        },
        "ListedAsset": {
            "description": "One machine. Its other keys give values to its template's parameters.",
            "type": "object",
            "required": ["template"],
            "properties": {"template": template},
        },
    }
