"""`liveWhen` on the virtual clock, where its timing can be held to the second."""

import json

import pytest

CONFIG = """
connections:
  plc: {type: opcua, url: "opc.tcp://127.0.0.1:1", security: none, liveWhen: {changing: scans, within: 5s}}
  broker: {type: mqtt, url: "mqtt://127.0.0.1:1", liveWhen: '$tags.state.value == "up"'}
tags:
  scans: {connection: plc, address: "ns=2;s=Scans"}
  temp: {connection: plc, address: "ns=2;s=Temp"}
  alarms: {connection: plc, address: i=2253, events: true}
  state: {connection: broker, address: state, maxAge: 1m}
  level: {connection: broker, address: level, maxAge: 10s}
  button: {connection: plc, address: "ns=2;s=Button"}
functions:
  heat: {type: write, tag: temp, limits: {min: 0, max: 300}}
  press: {type: pulse, tag: button, length: 6s}
  purge: {type: invoke, connection: plc, method: "ns=2;s=Purge"}
  tell: {type: publish, connection: broker, topic: orders}
roles:
  Auto: {execute: [heat, press, purge, tell]}
pipelines:
  p: {trigger: {type: sample, tags: [temp]}, nodes: {done: {type: end}}}
"""
for function, inputs in {"heat": "{value: 185}", "press": "{}", "purge": "{}", "tell": "{}"}.items():
    node = f"{{type: tool, function: {function}, inputs: {inputs}, writeMode: allow}}"
    CONFIG += f"  {function}: {{runAs: Auto, trigger: {{type: manual}}, nodes: {{it: {node}}}}}\n"
RUNNING = ["set: {state: up, scans: 1, temp: 180}", "expect: {tags: {temp: null}}", "set: {scans: 2}"]
STORIES = {
    "a counter that stops, and starts again": [
        *RUNNING,
        "wait: 4s",
        "set: {scans: 2}",
        "expect: {tags: {temp: 180}, notifications: 0}",
        "wait: 1s",
        "set: {temp: 190, alarms: {message: STOP}}",
        "expect: {tags: {temp: null, scans: 2, alarms: {message: STOP}}}",
        "expect: {notifications: [{title: 'Problem: plc is not live'}]}",
        "set: {scans: 3}",
        "expect: {tags: {temp: 190}, notifications: 2}",
    ],
    "nothing is written to a connection that is not live": [
        *RUNNING,
        "set: {state: down}",
        "wait: 5s",
        *(f"start: {function}" for function in ("heat", "press", "purge", "tell")),
        f"expect: {{sent: [], refusals: [{', '.join(['{detail: {contains: is not live}}'] * 4)}]}}",
        "set: {state: up, scans: 3}",
        *(f"start: {function}" for function in ("heat", "purge", "tell")),
        "expect: {sent: 3}",
    ],
    "a button that is down when the PLC stops is released": [
        *RUNNING,
        "set: {button: false}",
        "start: press",
        "expect: {tags: {button: null}, sent: [{value: true}, {value: false}, {value: false}]}",
        "set: {scans: 3}",
        "wait: 2s",
        "expect: {tags: {button: false}}",
    ],
    "a counter that keeps going": [
        *RUNNING,
        "play: {for: 50s, every: 4s, tags: {scans: {value: 3, to: 99}}}",
        "expect: {tags: {temp: 180}, notifications: 0}",
    ],
    "a counter that never moved": [
        "set: {state: up, scans: 1, temp: 180}",
        "wait: 4s",
        "expect: {notifications: 0}",
        "wait: 1s",
        "expect: {tags: {temp: null}, notifications: 1}",
    ],
    "a new link must show life afresh": [
        *RUNNING,
        "disconnect: plc",
        "reconnect: plc",
        "expect: {tags: {temp: null, scans: 2}}",
        "set: {scans: 3}",
        "expect: {tags: {temp: 180}}",
    ],
    "a held value keeps its age": [
        "set: {state: down, level: 1}",
        "wait: 8s",
        "set: {state: up}",
        "expect: {tags: {level: 1}}",
        "wait: 2s",
        "expect: {tags: {level: null}}",
    ],
    "a held value that is too old stays bad": [
        "set: {state: down, level: 1}",
        "wait: 10s",
        "set: {state: up}",
        "expect: {tags: {level: null}}",
    ],
    "a sign past its maxAge is no sign": [
        "set: {state: up}",
        "wait: 59s",
        "set: {level: 1}",
        "expect: {tags: {level: 1}}",
        "wait: 1s",
        "expect: {tags: {level: null}}",
    ],
}


@pytest.mark.parametrize("name", STORIES)
def test_in_a_scenario(plantgate, tmp_path, name):
    steps = "".join(f"      - {step}\n" for step in STORIES[name])
    (tmp_path / "one.test.yaml").write_text(f"scenarios:\n  - name: it\n    steps:\n{steps}")
    result = plantgate(CONFIG, "test")
    assert result.exit_code == 0, result.output


def test_in_a_backtest(plantgate, tmp_path):
    rows = [(0, 1, 180), (1, 2, 181), (2, 3, 182), (8, 3, 183), (9, 3, 184), (20, 4, "")]
    lines = [f"2024-03-13 10:00:{second:02},{scans},{temp}" for second, scans, temp in rows]
    (tmp_path / "data.csv").write_text("\n".join(["time,scans,temp", *lines]))
    found = json.loads(plantgate(CONFIG, "backtest", "data.csv", "--json").stdout)
    assert [firing["time"][17:19] for firing in found["firings"]] == ["01", "02", "07", "20"]
    assert any("scans has not changed within 5 s" in note for note in found["notes"])
