"""Figures a day are of the time for which there is data."""

import json

import pytest

from gateway.core.clock import iso

CONFIG = """
connections:
  broker: {type: mqtt, url: "mqtt://127.0.0.1:1"}
accounts:
  ai: {baseUrl: "http://127.0.0.1:1", models: [{name: m, prices: {input: 3, output: 15}}]}
tags:
  a: {connection: broker, address: a}
  b: {connection: broker, address: b}
pipelines:
  high:
    trigger: {type: threshold, tags: [a], above: 5, send: raised}
    nodes: {ask: {type: ai.agent, model: ai/m, userMessage: Why}}
  daily:
    trigger: {type: schedule, every: 24h}
    nodes: {ask: {type: ai.agent, model: ai/m, userMessage: Why}}
  reports:
    trigger: {type: sample, tags: [a]}
    nodes:
      window: {type: buffer, window: 30m, emitEmpty: true, next: ask}
      ask: {type: ai.agent, model: ai/m, userMessage: Why}
"""
START, HOUR, DAY = 1_710_288_000, 3600, 86_400


def hours(since, count=2, b="1"):
    """A row a minute, in which `a` goes high twice an hour."""
    return [(since + 60 * n, 9 * (n % 30 == 10), b) for n in range(60 * count + 1)]


def bad(since, until, step):
    return [(time, "Bad", "Bad") for time in range(since, until, step)]


@pytest.fixture
def backtest(plantgate, tmp_path):
    def run(rows):
        lines = [f"{iso(START + time)},{a},{b}\n" for time, a, b in rows]
        (tmp_path / "x.csv").write_text("".join(["time,a,b\n", *lines]))
        return json.loads(plantgate(CONFIG, "backtest", "x.csv", "--json").stdout)

    return run


@pytest.mark.parametrize(
    "rows",
    [
        bad(0, 1, 1) + hours(2 * DAY),
        hours(0) + bad(2 * HOUR + 1, 2 * DAY + 2 * HOUR, 1800),
        hours(0) + bad(2 * HOUR + 1, 2 * DAY, 1800) + hours(2 * DAY),
        hours(0) + hours(DAY) + hours(2 * DAY),
    ],
    ids=["bad before", "bad after", "bad between", "no rows between"],
)
def test_a_long_gap_neither_dilutes_what_data_causes_nor_swells_what_the_clock_does(backtest, rows):
    found = backtest(rows)
    costs = [each["nodes"][-1]["model"] for each in found["pipelines"]]
    calls_a_day = [cost["usdPerDay"] / cost["usd"] * cost["calls"] for cost in costs]
    assert calls_a_day == pytest.approx([48, 1, 48], rel=0.05)
    assert found["pipelines"][0]["firingsPerDay"] == pytest.approx(48, rel=0.01)
    assert found["model"]["usdPerDay"] == pytest.approx(sum(cost["usdPerDay"] for cost in costs))
    assert [note for note in found["notes"] if "no data" in note]


@pytest.mark.parametrize(
    ("rows", "a_day"),
    [(hours(0, b="Bad"), 48), ([(n * 4 * HOUR, 9 * (n % 2), 1) for n in range(31)], 3)],
    ids=["one tag is bad", "rows are always far apart"],
)
def test_what_is_no_gap(backtest, rows, a_day):
    found = backtest(rows)
    assert found["pipelines"][0]["firingsPerDay"] == pytest.approx(a_day)
    assert not [note for note in found["notes"] if "no data" in note]
