"""Schemas that the Messages API would refuse as written still work, and mean the same."""

import json

import pytest
from jsonschema import Draft202012Validator

from gateway.agent.tool_schemas import WRAPPER, offered_schema, own_input
from gateway.sim.api_rules import objections
from support.model import MODEL, answer, asking, call, text

TEXT = {"type": "string"}
FAULT = {
    "type": "object",
    "properties": {"Störung": TEXT, "root cause": TEXT, "root_cause": {"type": "integer"}},
    "required": ["Störung"],
    "dependentRequired": {"root_cause": ["root cause"]},
    "additionalProperties": False,
}
EITHER = {"type": "object", "anyOf": [{"$ref": "#/$defs/a b"}, {"required": ["ok"]}], "$defs": {"a b": FAULT}}
NESTED = {
    "properties": {
        "温度": {"type": "array", "items": FAULT},
        "压力": {"$ref": "#/properties/%E6%B8%A9%E5%BA%A6/items"},
        "a/b": {"enum": [{"Störung": "x"}]},
        "c": {"$ref": "#/properties/a~1b"},
        "$ref": True,
        "properties": {"const": "root cause"},
        "x" * 70: TEXT,
        "x" * 71: {"type": "integer"},
    },
}
TREE = {"$id": "urn:tree", "oneOf": [{"required": ["a b"]}], "properties": {"a b": {}, "next": {"$ref": "#"}}}
CASES = {
    "names": (
        FAULT,
        [{"Störung": "x"}, {"Störung": "x", "root cause": "y", "root_cause": 1}],
        [{}, {"Störung": 1}, {"Störung": "x", "root_cause": 1}],
    ),
    "anyOf": (EITHER, [{"ok": 1}, {"Störung": "x"}], [{}, {"Störung": 1}]),
    "allOf": ({"allOf": [FAULT]}, [{"Störung": "x"}], [{}]),
    "oneOf": (TREE, [{"a b": 1, "next": {"a b": 2}}], [{"a b": 1, "next": {}}]),
    "nested": (
        NESTED,
        [
            {
                "温度": [{"Störung": "x"}],
                "压力": {"Störung": "y"},
                "c": {"Störung": "x"},
                "$ref": 1,
                "x" * 71: 1,
            }
        ],
        [{"温度": [{}]}, {"压力": {}}, {"c": {}}, {"x" * 70: 1}, {"properties": "other"}],
    ),
}


def as_offered(schema, value):
    """What a model would write for `value`, going by the titles in the schema that it was offered."""
    aliases = {}

    def note_titles(part):
        for key, described in part.items():
            if isinstance(described, dict) and isinstance(described.get("title"), str):
                aliases[described["title"]] = key
        return part

    json.loads(json.dumps(schema), object_hook=note_titles)
    value = json.loads(json.dumps(value), object_hook=lambda o: {aliases.get(k, k): v for k, v in o.items()})
    return {WRAPPER: value} if WRAPPER in schema["properties"] else value


@pytest.mark.parametrize(("schema", "valid", "invalid"), CASES.values(), ids=CASES)
def test_the_offered_schema_is_accepted_and_allows_the_same_inputs(schema, valid, invalid):
    written, offered = json.dumps(schema), offered_schema(schema)
    tools, messages = [{"name": "t", "input_schema": offered}], [{"role": "user", "content": "?"}]
    assert list(objections({"model": MODEL, "tools": tools, "messages": messages}, True, False)) == []
    assert json.dumps(schema) == written
    Draft202012Validator.check_schema(offered)
    for value in valid + invalid:
        given = as_offered(offered, value)
        verdicts = Draft202012Validator(schema).is_valid(value), Draft202012Validator(offered).is_valid(given)
        assert verdicts == (value in valid,) * 2, value
        assert own_input(schema, given) == own_input(schema, value) == value


def test_a_schema_that_the_api_takes_is_left_as_it_is():
    schema = {
        "type": "object",
        "properties": {"a.b-c": {"anyOf": [TEXT, {"$ref": "#/properties/d"}]}, "d": {}},
    }
    assert offered_schema(schema) == schema


@pytest.mark.parametrize("as_text", [False, True])
async def test_tools_and_later_nodes_see_the_names_as_written(tmp_path, as_text):
    found = {"Störung": "Lager", "root cause": "Verschleiß"}

    def script(request):
        schemas = {tool["name"]: tool["input_schema"] for tool in request.body["tools"]}
        if request.step < 2:
            return call(
                "report", **as_offered(schemas["report"], found if request.step else {"undeclared": 1})
            )
        final = as_offered(schemas["answer"], found)
        return text(json.dumps(final)) if as_text else answer(**final)

    inputs = {"allOf": [{"properties": FAULT["properties"]}]}
    report = {"type": "command", "argv": ["tee", "got"], "inputSchema": inputs}
    config = {
        "functions": {"report": report},
        "roles": {"Reporter": {"execute": ["report"]}},
        "pipeline_has": {"runAs": "Reporter"},
    }
    node = {"outputSchema": EITHER, "toolFunctionIDs": ["report"], "writeMode": "allow"}
    async with asking(tmp_path, node, script, **config) as bench:
        asked = await bench.run()
    assert asked.result == found, asked.message
    assert [bool(used["error"]) for used in asked.metadata["toolCalls"]] == [True, False]
    assert json.loads((tmp_path / "got").read_text()) == found
