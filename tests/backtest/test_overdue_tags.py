"""A device or a bridge dies behind a broker that stays up, played as scenarios on the whole gateway."""

import pytest

CONFIG = """
connections:
  plc: {type: opcua, url: "opc.tcp://127.0.0.1:1", security: none}
  broker: {type: mqtt, url: "mqtt://127.0.0.1:1"}
tags:
  stop: {connection: plc, address: "ns=2;s=Stop"}
  door: {connection: broker, address: door}
  hatch: {connection: broker, address: hatch, maxAge: 1h}
  lid: {connection: broker, address: lid}
  lid_left_open: {expr: '$tags.lid.value > 0', heldFor: 5m}
  flap: {connection: broker, address: flap}
  pulse: {connection: broker, address: pulse}
  heat: {connection: broker, address: heat}
  spare: {connection: broker, address: spare}
  pulse_age: {expr: '$tags.pulse.age'}
functions:
  stop: {type: pulse, tag: stop}
roles:
  Auto: {execute: [stop]}
x-press: &press {it: {type: tool, function: stop, writeMode: allow}}
pipelines:
  open:
    runAs: Auto
    trigger: {type: threshold, tags: [door, hatch], above: 0, onDelay: 5m, send: raised}
    nodes: *press
  held: {runAs: Auto, trigger: {type: threshold, if: $tags.lid_left_open.value, send: raised}, nodes: *press}
  asks:
    runAs: Auto
    trigger: {type: threshold, tags: flap, above: 0, onDelay: 5m}
    nodes: {it: {type: tool, function: stop, writeMode: approval}}
  either:
    runAs: Auto
    trigger: {type: threshold, if: $tags.heat.value > 90 or $tags.spare.value > 90, send: raised}
    nodes: *press
  quiet: {runAs: Auto, trigger: {type: threshold, tags: pulse_age, above: 60, send: raised}, nodes: *press}
"""
SENDS = "play: {{for: {}, every: {}, tags: {{{}}}}}".format
SENT = "expect: {writes: [{state: confirmed}]}"
REFUSED = "expect: {sent: [], refusals: [{code: SILENT}]}"
STORIES = {
    "it stops reporting in the delay": [SENDS("1m", "1s", "door: 1"), "wait: 5m", REFUSED],
    "it stops in the span of a figure": [SENDS("1m", "1s", "lid: 1"), "wait: 5m", REFUSED],
    "it keeps reporting": [SENDS("6m", "7s", "door: 1"), SENT],
    "it has a maxAge": [SENDS("1m", "1s", "hatch: 1"), "wait: 5m", SENT],
    "it sends only changes": [SENDS("1m", "1s", "door: {value: 1, to: 9}"), "wait: 5m", SENT],
    "it sends each change several times": [SENDS("2s", "100ms", "door: 1"), "wait: 5m", SENT],
    "it has been as quiet before": [
        *(SENDS("1m", "1s", "door: 0"), "wait: 4m", SENDS("1m", "1s", "door: 1")),
        *("wait: 5m", SENT),
    ],
    "it was as quiet long ago": [
        *(SENDS("1m", "1s", "door: 0"), "wait: 4m", SENDS("1h", "10s", "door: 0")),
        *(SENDS("1m", "1s", "door: 1"), "wait: 5m", REFUSED),
    ],
    "its link was down before": [
        *(SENDS("1m", "1s", "door: 0"), "disconnect: broker", "wait: 1h", "reconnect: broker"),
        *(SENDS("1m", "1s", "door: 1"), "wait: 5m", REFUSED),
    ],
    "the alarm does not need it": [SENDS("1m", "1s", "spare: 1"), "wait: 5m", "set: {heat: 95}", SENT],
    "a person decides": [SENDS("1m", "1s", "flap: 1"), "wait: 5m", "approve: stop", SENT],
    "its age is what is watched": [SENDS("1m", "1s", "pulse: 1"), "wait: 5m", SENT],
}


@pytest.mark.parametrize("name", STORIES)
def test_in_a_scenario(plantgate, tmp_path, name):
    steps = "".join(f"      - {step}\n" for step in ["set: {stop: false}", *STORIES[name]])
    (tmp_path / "one.test.yaml").write_text(f"scenarios:\n  - name: it\n    steps:\n{steps}")
    result = plantgate(CONFIG, "test")
    assert result.exit_code == 0, result.output
