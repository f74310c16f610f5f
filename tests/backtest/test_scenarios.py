import json
import re
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]
SETPOINT = (ROOT / "configs/setpoint.yaml").read_text(encoding="utf-8")
CONFIG = """
connections:
  plc: {type: opcua, url: "opc.tcp://127.0.0.1:1", security: none}
  broker: {type: mqtt, url: "mqtt://127.0.0.1:1"}
tags:
  sp: {connection: plc, address: "ns=2;s=SP"}
  button: {connection: plc, address: "ns=2;s=B"}
  beat: {connection: plc, address: "ns=2;s=H"}
  valve: {connection: broker, address: v/state, commandTopic: v/set, maxAge: 1m}
files: {folder: notes}
accounts:
  c: {apiKey: {env: PLANTGATE_UNSET_KEY}, models: [claude-sonnet-5-6]}
functions:
  set_sp: {type: write, tag: sp, limits: {min: 0, max: 9}, revertAfter: 1h}
  set_valve: {type: write, tag: valve, limits: {min: 0, max: 9}, approval: {count: 2}}
  press: {type: pulse, tag: button, clearedBy: plc}
  alive: {type: heartbeat, tag: beat}
  look: {type: http, url: "http://127.0.0.1:1/", headers: {Authorization: {env: PLANTGATE_UNSET_KEY}}}
  act: {type: command, argv: [touch, acted]}
roles:
  Auto: {execute: [set_sp, set_valve, press, look, act]}
pipelines:
  ask:
    runAs: Auto
    trigger: {type: manual}
    nodes:
      ai:
        type: ai.agent
        model: c/claude-sonnet-5-6
        toolFunctionIDs: [set_sp, set_valve, press, look, act]
        toolNames: [write_file]
        writeMode: allow
        memoryKey: one
  fetch:
    trigger: {type: schedule, every: 1d}
    nodes:
      get: {type: tool, function: look}
"""
READY = "set: {sp: 1, button: false, valve: 1}"


def calling(*calls):
    return f"model: {{calls: [{', '.join(f'{{{call}}}' for call in calls)}], answer: done}}"


@pytest.fixture
def play(plantgate, tmp_path):
    """The first step is on line 4."""

    def run(*steps, options=()):
        (tmp_path / "notes").mkdir(exist_ok=True)
        listed = "".join(f"      - {step}\n" for step in steps)
        (tmp_path / "one.test.yaml").write_text(f"scenarios:\n  - name: <it>\n    steps:\n{listed}")
        return plantgate(CONFIG, "test", *options)

    return run


@pytest.mark.parametrize(
    "steps",
    [
        [
            calling("set_sp: {value: 5}"),
            "start: ask",
            "wait: 59m",
            "expect: {tags: {sp: 5}}",
            "wait: 2m",
            "expect: {sent: [{value: 5}, {value: 1}]}",
        ],
        [calling("set_sp: {value: 5}"), "plc: reject", "start: ask", "expect: {writes: [{state: failed}]}"],
        [calling("set_sp: {value: 5}"), "plc: ignore", "start: ask", "expect: {writes: [{state: mismatch}]}"],
        [
            calling("set_sp: {value: 5}"),
            "writes: stop",
            "start: ask",
            "expect: {refusals: [{code: STOPPED}]}",
        ],
        [
            calling("set_sp: {value: 5}"),
            "disconnect: plc",
            "start: ask",
            "expect: {refusals: 1, sent: 0, tags: {sp: null}}",
            "reconnect: plc",
            "expect: {tags: {sp: 1}}",
        ],
        [calling("press: {}"), "start: ask", "expect: {writes: [{state: confirmed}], sent: 1}"],
        [
            calling("set_valve: {value: 2}"),
            "start: ask",
            "approve: set_valve",
            "expect: {sent: 0}",
            "approve: {function: set_valve, by: second}",
            "expect: {writes: [{state: confirmed}]}",
        ],
        [
            "wait: 61s",
            calling("set_valve: {value: 2}"),
            "start: ask",
            "expect: {refusals: [{code: BAD_QUALITY}]}",
        ],
        [
            "results: {look: {status: 200, body: 7}}",
            "wait: 2d",
            "expect: {runs: [{nodes: {get: {body: {min: 6, max: 7}}}}, {status: succeeded}]}",
        ],
        [
            "model: {answer: late, takes: 10m}",
            "start: ask",
            "wait: 3m",
            "expect: {runs: [{error: {code: TIMEOUT}}]}",
        ],
        [
            "model: {answer: again, always: true}",
            "start: ask",
            "start: ask",
            "expect: {runs: [{status: succeeded}, {nodes: {ai: {answer: again}}}]}",
        ],
    ],
)
def test_what_a_scenario_can_do(play, steps):
    result = play(READY, *steps)
    assert (result.stdout, result.exit_code) == ("pass  <it>\n1 passed, 0 failed\n", 0)


def test_no_program_runs_and_no_file_is_edited(play, tmp_path):
    turn = calling("act: {}", "write_file: {path: note.txt, content: hello}")
    result = play(
        turn,
        "start: ask",
        "expect: {writes: [{state: accepted}, {state: accepted}], sent: [{function: act}]}",
    )
    assert result.exit_code == 0, result.output
    assert not (tmp_path / "acted").exists()
    assert not list((tmp_path / "notes").iterdir())


def test_a_failure_shows_expected_beside_actual_in_every_form(play, tmp_path):
    steps = [READY, calling("set_sp: {value: 5}"), "start: ask", "expect: {sent: [{value: 6}, {value: 7}]}"]
    result = play(*steps, options=["--junit", "out.xml"])
    table = """\
        sent:
          EXPECTED    │ ACTUAL
        ✗ {value: 6}  │ {value: 5, tag: sp}
        ✗ {value: 7}  │ (nothing)"""
    assert result.exit_code == 1
    assert "one.test.yaml:7: not as expected" in result.stdout
    assert textwrap.indent(textwrap.dedent(table), " " * 6) in result.stdout
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite[0].get("name")) == ("1", "1", "<it>")
    assert textwrap.dedent(table) in suite[0].find("failure").text
    found = json.loads(play(*steps, options=["--json"]).stdout)
    assert (found["failed"], found["scenarios"][0]["line"]) == (1, 7)


@pytest.mark.parametrize(
    ("steps", "status", "cause"),
    [
        (["wait: 1h"], 1, ":2: it expects nothing"),
        (["start: ask", "expect: {runs: 1}"], 1, ":4: ask.ai asked the model"),
        (["model: {answer: x}", "expect: {runs: 0}"], 1, ":4: the model was never asked"),
        (["approve: set_sp"], 1, "none was proposed"),
        (["expect: {runs: 1}"], 1, "1 in all  │ 0 in all"),
        (["set: {sp: 1}", "expect: {tags: {sp: true}}"], 1, "{sp: true}  │ {sp: 1}"),
        (["model: {answer: x}", "start: ask", "expect: {runs: [{state: failed}]}"], 1, "has no `state`"),
        (["expect: {}"], 2, "say what to expect"),
        (["expect: {runs: 0, writes: }"], 2, "say what to expect"),
        (["expect: {write: 0}"], 2, "did you mean 'writes'"),
        (["wait: 1s", "set: {valv: 1}"], 2, "did you mean 'valve'"),
        (["wait: 5"], 2, ":4: scenarios[0].steps[0].wait: '5' is not a duration"),
        (["{wait: 5s, plc: reject}"], 2, "one thing"),
    ],
)
def test_what_is_no_pass(play, steps, status, cause):
    result = play(*steps)
    assert cause in result.output
    assert result.exit_code == status


def test_finding_no_scenarios_is_no_pass(plantgate, play):
    assert plantgate(CONFIG, "test").exit_code == 1
    assert play("expect: {runs: 0}", options=["--only", "other"]).exit_code == 1
    assert play("expect: {runs: 0}", options=["missing.yaml"]).exit_code == 2


def test_the_scenarios_in_the_docs_pass(plantgate, tmp_path):
    pages = [page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md")]
    blocks = [
        block for page in pages for block in re.findall(r"```yaml\n(# scenario\n.*?)```", page, re.DOTALL)
    ]
    for number, block in enumerate(blocks):
        (tmp_path / f"{number}.test.yaml").write_text(block, encoding="utf-8")
    result = plantgate(SETPOINT, "test")
    assert result.exit_code == 0, result.output


def test_an_array_and_its_element_follow_each_others_writes(plantgate, tmp_path):
    config = CONFIG.replace("set_valve, press", "set_all, set_one, set_valve, press").replace(
        "files: {folder: notes}\n",
        '  all: {connection: plc, address: "ns=2;s=A"}\n'
        '  one: {connection: plc, address: "ns=2;s=A", valuePath: "[1]"}\n'
        "files: {folder: notes}\n",
    )
    limits = "limits: {min: 0, max: 9}"
    setters = "".join(f"  set_{tag}: {{type: write, tag: {tag}, {limits}}}\n" for tag in ("all", "one"))
    steps = [
        "set: {all: [1, 2], one: 2}",
        calling(
            "set_one: {value: 3}", "set_all: {value: 4}", "set_all: {value: [5, 4]}", "set_one: {value: 6}"
        ),
        "start: ask",
        "expect: {sent: 3, refusals: [{code: UNSUITABLE}], tags: {all: [5, 6], one: 6}}",
    ]
    listed = "".join(f"      - {step}\n" for step in steps)
    (tmp_path / "notes").mkdir()
    (tmp_path / "one.test.yaml").write_text(f"scenarios:\n  - name: parts\n    steps:\n{listed}")
    result = plantgate(config.replace("functions:\n", f"functions:\n{setters}"), "test")
    assert result.exit_code == 0, result.output
