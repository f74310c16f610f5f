"""Writes that fall due after the plant has moved on, played as scenarios on the whole gateway."""

import pytest

CONFIG = """
connections:
  plc: {type: opcua, url: "opc.tcp://127.0.0.1:1", security: none}
tags:
  ph: {connection: plc, address: "ns=2;s=Ph"}
  foam: {connection: plc, address: "ns=2;s=Foam"}
  level: {connection: plc, address: "ns=2;s=Level"}
  eye: {connection: plc, address: "ns=2;s=Eye"}
  flow: {connection: plc, address: "ns=2;s=Flow"}
  batch: {connection: plc, address: "ns=2;s=Batch"}
  rate: {connection: plc, address: "ns=2;s=Rate"}
  dose: {connection: plc, address: "ns=2;s=Dose"}
  heat: {connection: plc, address: "ns=2;s=Heat"}
  alarms: {connection: plc, address: i=2253, events: true}
accounts:
  a: {apiKey: {env: KEY}, models: [claude-sonnet-5-6], dailyUsd: 5}
defaults: {account: a, model: claude-sonnet-5-6}
functions:
  dose: {type: pulse, tag: dose}
  set_rate: {type: write, tag: rate, limits: {min: 0, max: 100}}
  boost: {type: write, tag: rate, limits: {min: 0, max: 100}, revertAfter: 10m}
roles:
  Auto: {execute: [dose, set_rate, boost]}
x-agent: &agent {type: ai.agent, toolFunctionIDs: [dose, set_rate], writeMode: allow}
x-press: &press {type: tool, function: dose, writeMode: allow}
pipelines:
  ph:
    runAs: Auto
    trigger: {type: threshold, tags: [ph], above: 9, below: 5, send: raised}
    nodes: {it: *agent}
  trip: {runAs: Auto, trigger: {type: event, tags: [alarms], active: true}, nodes: {it: *agent}}
  quiet: {runAs: Auto, trigger: {type: silence, tags: [flow], for: 1h, send: raised}, nodes: {it: *agent}}
  odd: {runAs: Auto, trigger: {type: anomaly, tags: [heat], learn: 100}, nodes: {it: *agent}}
  foam:
    runAs: Auto
    trigger: {type: threshold, if: '$tags.foam.value > 5', send: cleared}
    nodes: {think: {type: ai.agent, next: it}, it: *press}
  level:
    runAs: Auto
    trigger: {type: threshold, tags: [level], above: 5, send: raised}
    nodes: {think: {type: ai.agent, next: ask}, ask: {type: review, title: Dose, next: it}, it: *press}
  eye:
    runAs: Auto
    trigger: {type: threshold, tags: [eye], above: 0, send: raised}
    nodes: {it: {<<: *press, next: again}, again: *press}
  batch: {runAs: Auto, trigger: {type: onChange, tags: [batch]}, nodes: {it: *press}}
  boost:
    runAs: Auto
    trigger: {type: manual}
    nodes: {it: {type: tool, function: boost, inputs: {value: 70}, writeMode: allow}}
"""
AT_REST = "set: {ph: 7, foam: 0, level: 0, eye: false, flow: 1, rate: 10, dose: false}"
DOSES = "model: {calls: [dose: {reason: r}], answer: done, takes: 20s}"
THINKS = "model: {answer: done, takes: 20s}"
SENT = ["wait: 1m", "expect: {writes: [{state: confirmed}]}"]
REFUSED = ["wait: 1m", "expect: {sent: [], refusals: [{code: OUTDATED}]}"]
TRIP = "set: {{alarms: {{source: Skid, condition: Trip, active: {}}}}}".format
HEAT = "play: {{for: {}, every: 100ms, tags: {{heat: {{value: {}, noise: 1}}}}}}".format
STORIES = {
    "an alarm that stands": [DOSES, "set: {ph: 10}", "set: {ph: 11}", *SENT],
    "an alarm that clears": [DOSES, "set: {ph: 10}", "set: {ph: 7}", *REFUSED],
    "an alarm that goes to its other limit": [DOSES, "set: {ph: 10}", THINKS, "set: {ph: 4}", *REFUSED],
    "an alarm that clears and is back": [
        *(DOSES, "set: {ph: 10}", "set: {ph: 7}", THINKS, "set: {ph: 10}"),
        *SENT,
    ],
    "an all-clear that holds": [THINKS, "set: {foam: 9}", "set: {foam: 0}", *SENT],
    "an all-clear that does not": [THINKS, "set: {foam: 9}", "set: {foam: 0}", "set: {foam: 9}", *REFUSED],
    "a PLC alarm that stands": [DOSES, TRIP("true"), *SENT],
    "a PLC alarm that goes": [DOSES, TRIP("true"), TRIP("false"), *REFUSED],
    "a tag that stays silent": [DOSES, "wait: 1h", *SENT],
    "a tag that speaks again": [DOSES, "wait: 3605s", "set: {flow: 2}", *REFUSED],
    "an anomaly that stands": [DOSES, HEAT("30s", 50), HEAT("3s", 70), *SENT],
    "an anomaly that passes": [DOSES, HEAT("30s", 50), HEAT("1s", 70), HEAT("18s", 50), *REFUSED],
    "a person who says yes all the same": [
        *(THINKS, "set: {level: 9}", "set: {level: 0}", "wait: 30s", "review: approve"),
        *SENT,
    ],
    "a pump that was started is stopped though the alarm has cleared": [
        "model: {calls: [set_rate: {value: 90}, set_rate: {value: 10}], answer: done, takes: 20s}",
        *("set: {ph: 10}", "wait: 20100ms", "set: {ph: 7}", "wait: 1m"),
        "expect: {sent: [{value: 90}, {value: 10}]}",
    ],
    "a passing part with no model to wait for": [
        "play: {for: 20ms, every: 10ms, tags: {eye: {value: 1, to: 0}}}",
        *("wait: 1m", "expect: {writes: [{state: confirmed}, {state: confirmed}]}"),
    ],
    "a server's first value is a baseline": ["set: {batch: 41}", "set: {batch: 42}", *SENT],
    "a lease that ends in a cable blip": [
        *("start: boost", "wait: 598s", "disconnect: plc", "wait: 5s", "reconnect: plc", "wait: 1s"),
        "expect: {sent: [{value: 70}, {value: 10}]}",
    ],
    "a lease that ends in an outage": [
        *("start: boost", "wait: 598s", "disconnect: plc", "wait: 33s", "reconnect: plc", "wait: 1m"),
        "expect: {sent: [{value: 70}], refusals: [{code: LINK_DOWN}]}",
    ],
}


@pytest.mark.parametrize("name", STORIES)
def test_in_a_scenario(plantgate, tmp_path, name):
    steps = "".join(f"      - {step}\n" for step in [AT_REST, *STORIES[name]])
    (tmp_path / "one.test.yaml").write_text(f"scenarios:\n  - name: it\n    steps:\n{steps}")
    result = plantgate(CONFIG, "test")
    assert result.exit_code == 0, result.output
