"""What a historian is sent, in scenarios and backtests."""

import json

import pytest

CONFIG = """
connections:
  broker: {type: mqtt, url: "mqtt://127.0.0.1:1"}
  trends: {type: influx, url: "http://127.0.0.1:1", database: plant, token: {env: PLANTGATE_UNSET_KEY}}
tags:
  flow: {connection: broker, address: flow, unit: l/min, labels: {line: one}}
  any: {connection: broker, address: any}
pipelines:
  log:
    trigger: {type: sample, tags: ["*"]}
    nodes: %s
"""
DIRECT = "{out: {type: forward, connection: trends}}"


def buffered(more):
    return f"{{b: {{type: buffer, next: out, {more}}}, out: {{type: forward, connection: trends}}}}"


def at(second):
    return f"2026-03-02T08:{second}Z"


@pytest.fixture
def expect(plantgate, tmp_path):
    def play(nodes, steps, forwards, trigger="type: sample"):
        scenario = {"name": "it", "start": at("00:00"), "steps": [*steps, {"expect": {"forwards": forwards}}]}
        (tmp_path / "one.test.yaml").write_text(json.dumps({"scenarios": [scenario]}))
        result = plantgate(CONFIG.replace("type: sample", trigger) % nodes, "test")
        assert result.exit_code == 0, result.output

    return play


def test_rows_wait_out_a_cut_link_with_their_times_and_the_stop_switch_does_not_halt_them(expect):
    steps = [
        {"writes": "stop"},
        {"set": {"flow": 1}},
        {"disconnect": "trends"},
        {"wait": "1m"},
        {"set": {"flow": None}},
        {"expect": {"forwards": 1}},
        {"reconnect": "trends"},
    ]
    first = {"table": "samples", "tag": "flow", "value": 1, "unit": "l/min", "labels": {"line": "one"}}
    expect(DIRECT, steps, [first, {"value": None, "quality": "bad", "time": at("01:00")}])


def test_samples_of_one_moment_each_get_a_time_of_their_own(expect):
    steps = [{"set": {"flow": value}} for value in (1, 1, 2)]
    times = ["00:00", "00:00.000001", "00:00.000002"]
    expect(DIRECT, steps, [{"time": at(time)} for time in times])


def test_a_heartbeat_gives_a_steady_tag_a_row_each_time(expect):
    rows = [{"value": 1, "time": at(time)} for time in ("00:00", "01:00", "02:00")]
    expect(DIRECT, [{"set": {"flow": 1}}, {"wait": "150s"}], rows, "type: onChange, heartbeat: 1m")


def test_objects_and_arrays_are_split_unless_they_are_large(expect):
    steps = [{"set": {"any": {"a": [1, "x"], "b": 2**64}}}, {"set": {"any": [0] * 101}}]
    rows = [("any.a[0]", 1), ("any.a[1]", "x"), ("any.b", str(2**64)), ("any", f"[{'0,' * 100}0]")]
    expect(DIRECT, steps, [{"tag": tag, "value": value} for tag, value in rows])


def test_a_summary_is_a_row_for_each_tag_at_the_end_of_its_window(expect):
    steps = [{"set": {"flow": 10}}, {"wait": "45s"}, {"set": {"flow": 50}}, {"wait": "20s"}]
    row = {"table": "summaries", "start": at("00:00"), "time": at("01:00"), "key": "one", "value": 50}
    figures = {"mean": 20, "max": 50, "count": 2, "integral": 20, "integralUnit": "l"}
    expect(buffered("window: 1m, by: trigger.labels.line"), steps, [row | figures])


def test_a_summary_names_its_buffer_whatever_comes_between_that_and_the_forward(expect):
    nodes = """{
      any: {type: condition, if: "true", next: {true: [all, high]}},
      all: {type: buffer, window: 1m, next: out},
      high: {type: condition, if: "trigger.value > 20", next: {true: some}},
      some: {type: buffer, window: 1m, next: pass},
      pass: {type: condition, if: "true", next: {true: out}},
      out: {type: forward, connection: trends}}"""
    steps = [{"set": {"flow": 30}}, {"set": {"flow": 10}}, {"set": {"flow": 50}}, {"wait": "70s"}]
    rows = [{"buffer": "log.all", "count": 3}, {"buffer": "log.some", "count": 2}]
    expect(nodes, steps, [row | {"time": at("01:00")} for row in rows])


def test_two_pipelines_that_log_one_tag_give_each_sample_one_row(expect):
    changes = f"{DIRECT}\n  changes: {{trigger: {{type: onChange, tags: [flow]}}, nodes: {DIRECT}}}"
    steps = [{"set": {"flow": value}} for value in (1, 1, 2)]
    rows = [(1, "00:00"), (1, "00:00.000001"), (2, "00:00.000002")]
    expect(changes, steps, [{"value": value, "time": at(time)} for value, time in rows])


def test_a_buffer_that_lists_samples_which_were_logged_already_repeats_their_rows(expect):
    late = buffered("window: 1s, emit: samples")
    both = f"{DIRECT}\n  late: {{trigger: {{type: sample, tags: [flow]}}, nodes: {late}}}"
    rows = [{"value": 1, "time": at("00:00")}, {"value": 2, "time": at("00:00.000001")}]
    expect(both, [{"set": {"flow": 1}}, {"set": {"flow": 2}}, {"wait": "2s"}], rows * 2)


def test_the_samples_that_a_buffer_lists_keep_their_own_times(expect):
    steps = [{"set": {"flow": 1}}, {"wait": "5s"}, {"set": {"flow": 2}}]
    rows = [{"table": "samples", "value": 1, "time": at("00:00")}, {"value": 2, "time": at("00:05")}]
    expect(buffered("maxCount: 2, emit: samples"), steps, rows)


def test_a_backtest_counts_rows_and_needs_no_server(plantgate, tmp_path):
    (tmp_path / "x.csv").write_text(f"time,flow\n{at('00:00')},1\n{at('00:01')},2\n")
    result = plantgate(CONFIG % DIRECT, "backtest", "x.csv", "--json")
    assert result.exit_code == 0, result.output
    node = json.loads(result.stdout)["pipelines"][0]["nodes"][-1]
    assert (node["name"], node["in"], node["out"]) == ("out", 2, 2)
