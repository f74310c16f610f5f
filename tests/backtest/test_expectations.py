"""A scenario sees how a write's `expect` ends."""

import pytest

CONFIG = """
connections:
  plc: {type: opcua, url: "opc.tcp://127.0.0.1:1", security: none}
tags:
  setpoint: {connection: plc, address: "ns=2;s=Setpoint"}
  temp: {connection: plc, address: "ns=2;s=Temp"}
functions:
  heat:
    type: write
    tag: setpoint
    limits: {min: 0, max: 300}
    expect: {if: '($tags.temp.value - $value) | abs < 2', within: 10m}
roles:
  Auto: {execute: [heat]}
pipelines:
  heat:
    runAs: Auto
    trigger: {type: manual}
    nodes:
      it: {type: tool, function: heat, inputs: {value: 190}, writeMode: allow}
"""
SCENARIO = """
scenarios:
  - name: it
    steps:
      - set: {setpoint: 180, temp: 180}
      - start: heat
      - expect: {writes: [{state: confirmed, expectation: waiting}]}
      - %s
      - wait: 2m
      - expect: {writes: [{state: confirmed, expectation: %s}]}
"""


@pytest.mark.parametrize(
    ("step", "ending"),
    [
        ("play: {for: 9m, every: 10s, tags: {temp: {value: 180, to: 191}}}", "met"),
        ("play: {for: 9m, every: 10s, tags: {temp: {value: 180, to: 220}}}", "missed"),
        ("play: {for: 9m, every: 10s, tags: {temp: 180}}", "missed"),
        ("disconnect: plc\n      - wait: 9m", "unknown"),
    ],
)
def test_it_ends_as_the_process_responded(plantgate, tmp_path, step, ending):
    (tmp_path / "one.test.yaml").write_text(SCENARIO % (step, ending))
    result = plantgate(CONFIG, "test")
    assert result.exit_code == 0, result.output
