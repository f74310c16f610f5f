"""A rehearsal holds a write to the tag's `encoding`, as the gateway does."""

import json

import pytest

CONFIG = """
connections:
  drive: {type: modbus, url: "tcp://127.0.0.1:1"}
  cpu: {type: s7, url: "s7://127.0.0.1:1"}
tags:
  speed: {connection: drive, address: "holding:0", encoding: int16, scale: 0.1}
  force: {connection: cpu, address: DB1.DBD0, encoding: float32}
  recipe: {connection: cpu, address: "P#DB1.DBX4.0", encoding: text, length: 4}
functions:
  speed: {type: write, tag: speed, limits: {min: 0, max: 5000}}
  force: {type: write, tag: force, limits: {min: 0, max: 100}}
  recipe: {type: write, tag: recipe, limits: {values: [Rusk, Shortbread]}}
roles:
  Auto: {execute: [speed, force, recipe]}
pipelines:
  p:
    runAs: Auto
    trigger: {type: manual}
    nodes:
      it: {type: tool, function: %s, inputs: {value: %s}, writeMode: allow}
"""


@pytest.mark.parametrize(
    ("tag", "value", "write"),
    [
        ("speed", 33.3, {"state": "confirmed", "after": 33.3}),
        ("speed", 33.35, {"state": "refused", "detail": {"contains": "33.3 or 33.4"}}),
        ("speed", 4000, {"state": "refused", "detail": {"contains": "beyond the range of int16"}}),
        ("force", 33.333333333, {"state": "confirmed", "after": 33.333332}),
        ("recipe", "Rusk", {"state": "confirmed"}),
        ("recipe", "Shortbread", {"state": "refused", "code": "UNSUITABLE"}),
    ],
)
def test_a_scenario_writes_only_what_the_encoding_holds(plantgate, tmp_path, tag, value, write):
    steps = [
        {"set": {"speed": 1, "force": 1, "recipe": "Rye"}},
        {"start": "p"},
        {"expect": {"writes": [write]}},
    ]
    (tmp_path / "one.test.yaml").write_text(json.dumps({"scenarios": [{"name": "it", "steps": steps}]}))
    result = plantgate(CONFIG % (tag, value), "test")
    assert result.exit_code == 0, result.output
