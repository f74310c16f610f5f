import json
import socket
import sqlite3

import pytest

CONFIG = """
connections:
  plc: {type: opcua, url: "opc.tcp://127.0.0.1:1", security: none}
  mes: {type: sql, url: "sqlite:///mes.db"}
tags:
  a: {connection: plc, address: "ns=2;s=A"}
accounts:
  c: {apiKey: {env: PLANTGATE_UNSET_KEY}, models: [claude-sonnet-5-6]}
functions:
  order: {type: sql, connection: mes, query: select product from orders, maxRows: 2}
  weather: {type: http, url: "http://127.0.0.1:1/"}
  part: {type: command, argv: [touch, called], readOnly: true}
  act: {type: command, argv: [touch, called]}
  read_a: {type: read, tags: [a]}
roles:
  Auto: {execute: [act]}
pipelines:
  p:
    trigger: {type: onChange, tags: [a]}
    nodes:
      one: {type: tool, function: order, pick: {product: rows.0.product}, next: two}
      two: {type: tool, function: weather, next: three}
      three: {type: tool, function: part, next: rusk}
      rusk: {type: condition, if: '$vars.product == "rusk"', next: ai}
      ai: {type: ai.agent, model: c/claude-sonnet-5-6}
  do:
    runAs: Auto
    trigger: {type: manual}
    nodes:
      it: {type: tool, function: act, writeMode: allow}
"""
RESULTS = "{order: [{product: rusk}], weather: {status: 200, body: dry}, part: {stdout: '', exitCode: 0}}"
FIRE = ["set: {a: 1}", "set: {a: 2}"]


@pytest.fixture(autouse=True)
def _nothing_real_is_reached(tmp_path, monkeypatch):
    opened, connect = [], sqlite3.connect
    monkeypatch.delattr(socket, "socket")
    monkeypatch.setattr(sqlite3, "connect", lambda file, **more: opened.append(file) or connect(file, **more))
    yield
    assert not any("mes.db" in str(file) for file in opened)
    assert not (tmp_path / "called").exists()


@pytest.fixture
def backtest(plantgate, tmp_path):
    def run(results=None):
        (tmp_path / "data.csv").write_text(
            "time,a\n" + "".join(f"2024-03-13 10:0{n},{n}\n" for n in range(4))
        )
        (tmp_path / "results.yaml").write_text(f"results: {results}")
        options = ["--results", "results.yaml"] if results else []
        return plantgate(CONFIG, "backtest", "data.csv", "--json", *options)

    return run


def test_look_ups_ahead_of_an_agent_let_it_be_costed(backtest):
    found = json.loads(backtest(RESULTS).stdout)
    assert found["model"]["calls"] == 3
    assert [node["out"] for node in found["pipelines"][0]["nodes"][1:5]] == [3, 3, 3, 3]
    assert "Not called, and given the same result every time: order, weather, part." in found["notes"]
    assert json.loads(backtest(RESULTS.replace("rusk", "wafer")).stdout)["model"]["calls"] == 0


def test_a_look_up_without_a_result_says_how_to_give_it_one(backtest):
    _, one, two, *_ = json.loads(backtest().stdout)["pipelines"][0]["nodes"]
    assert "--results" in one["lastError"] and two["in"] is None


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (
            "{ordr: []}",
            "results.yaml:1: results.ordr: the config has no function 'ordr'; did you mean 'order'?",
        ),
        ("{order: {product: rusk}}", "a list of mappings"),
        ("{read_a: 1}", "read_a works on tags"),
        ("[]", "expected settings"),
    ],
)
def test_a_mistake_in_the_results_is_named(backtest, results, expected):
    result = backtest(results)
    assert (result.exit_code, expected in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    "steps",
    [
        [
            "results: {order: [{product: a}, {product: b}, {product: c}]}",
            *FIRE,
            "expect: {runs: [{nodes: {one: {rows: [{product: a}, {product: b}], truncated: true}}}]}",
        ],
        ["disconnect: mes", *FIRE, "expect: {runs: [{error: {message: {contains: mes is down}}}]}"],
        [
            "results: {weather: {status: 503}}",
            *FIRE,
            "expect: {runs: [{error: {message: {contains: '503'}}}]}",
        ],
        ["results: {act: {stdout: '', exitCode: 3}}", "start: do", "expect: {writes: [{state: failed}]}"],
    ],
)
def test_in_a_scenario_a_canned_result_fares_as_a_real_one_would(plantgate, tmp_path, steps):
    listed = "".join(f"      - {step}\n" for step in [f"results: {RESULTS.replace('rusk', 'b')}", *steps])
    (tmp_path / "one.test.yaml").write_text(f"scenarios:\n  - name: it\n    steps:\n{listed}")
    result = plantgate(CONFIG, "test")
    assert result.exit_code == 0, result.output
