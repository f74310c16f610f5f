"""Calculated tags are worked out in backtests and scenarios, never taken from their data."""

import json

CONFIG = """
connections:
  plc: {type: opcua, url: "opc.tcp://127.0.0.1:1", security: none}
tags:
  flow: {connection: plc, address: "ns=2;s=F"}
  volume: {expr: $tags.flow.value, integral: 1h, reset: {cron: "0 6 * * *"}}
pipelines:
  full:
    trigger: {type: threshold, tags: volume, above: 45, send: raised}
    nodes:
      tell: {type: notify, text: "Full at {{ $now | strftime('%H:%M') }}"}
"""


def test_a_column_of_its_name_is_not_used_and_the_report_says_so(plantgate, tmp_path):
    rows = [f"2026-03-02T0{hour}:00:00Z,30,999" for hour in (4, 9)]
    (tmp_path / "day.csv").write_text("\n".join(["time,flow,volume", *rows]))
    report = json.loads(plantgate(CONFIG, "backtest", "day.csv", "--json").stdout)
    assert report["pipelines"][0]["firings"] == 2  # at 05:30 and 07:30, between the rows
    assert "Calculated afresh, whatever the data has under that name: volume." in report["notes"]
    assert not any("not in the" in note or "maxAge" in note for note in report["notes"])


def scenario(folder, steps):
    (folder / "a.test.yaml").write_text(
        f"scenarios:\n  - {{name: a, start: 2026-03-02T00:00:00Z, steps: {steps}}}\n"
    )


def test_a_scenario_sets_its_inputs_and_expects_its_value(plantgate, tmp_path):
    told = "notifications: [{text: Full at 01:30}]"
    scenario(tmp_path, f"[{{set: {{flow: 30}}}}, {{wait: 2h}}, {{expect: {{tags: {{volume: 60}}, {told}}}}}]")
    ran = plantgate(CONFIG, "test")
    assert ran.exit_code == 0, ran.output


def test_a_scenario_cannot_set_it(plantgate, tmp_path):
    scenario(tmp_path, "[{set: {volume: 1}}, {expect: {writes: 0}}]")
    ran = plantgate(CONFIG, "test")
    assert ran.exit_code != 0
    assert "volume is calculated; set what it is worked out from: flow" in " ".join(ran.output.split())


def test_a_counter_is_totalled_through_its_wrap_in_a_backtest_and_a_scenario(plantgate, tmp_path):
    config, readings = CONFIG.replace("integral: 1h", "counter: true"), (65_500, 65_520, 4, 24)
    rows = [f"2026-03-02T04:0{minute}:00Z,{reading}" for minute, reading in enumerate(readings)]
    (tmp_path / "day.csv").write_text("\n".join(["time,flow", *rows]))
    assert (
        json.loads(plantgate(config, "backtest", "day.csv", "--json").stdout)["pipelines"][0]["firings"] == 1
    )
    steps = [{"set": {"flow": reading}} for reading in readings]
    scenario(tmp_path, json.dumps([*steps, {"expect": {"tags": {"volume": 60}}}]))
    ran = plantgate(config, "test")
    assert ran.exit_code == 0, ran.output
