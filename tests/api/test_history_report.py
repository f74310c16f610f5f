"""What is told of a span whose first part is left only as roll-ups."""

import csv
import json

import pytest

from gateway.agent.history_tools import HistoryTools
from gateway.agent.plant_view import WHOLE_PLANT
from gateway.api.history_report import HistoryReport
from gateway.core.spans import Span
from gateway.history.lookup import TagFinder
from support.history_rig import START, HistoryRig

HOUR = 3600


@pytest.fixture
async def rig(tmp_path):
    """Two days of a level that is 0 and 10 by turns, and a mode. The first hours' samples are gone."""
    rig = HistoryRig(tmp_path)
    for turn in range(48 * 8):
        rig.send("level", 10 * (turn % 2))
        rig.send("mode", "run")
        await rig.wait(HOUR / 8)
        if rig.now == START + 14.5 * HOUR:
            rig.send_ballast()
    await rig.shrink()
    yield rig
    await rig.stop()


async def report_of(rig, tag, every=None, hours=48):
    lookup = TagFinder(rig.history, rig.table.get)
    return await HistoryReport.prepare(lookup, [tag], Span(START, START + hours * HOUR), every, None)


async def joined(pieces):
    return "".join([piece async for piece in pieces])


async def test_an_export_gives_quarter_hours_where_the_samples_are_gone(rig):
    *rows, end = csv.DictReader((await joined((await report_of(rig, "level")).as_csv())).splitlines())
    steps = [row for row in rows if row["covered"]]
    assert rows[: len(steps)] == steps
    assert ({row["flags"] for row in steps}, end["flags"]) == ({"rollup"}, "end")
    assert {tuple(float(row[key]) for key in ("value", "min", "max", "covered")) for row in steps} == {
        (5, 0, 10, 1)
    }
    assert 2 * len(steps) + len(rows[len(steps) :]) == 48 * 8


async def test_no_step_comes_twice_where_two_pages_share_a_roll_up(rig):
    """A page is 5,000 steps, so the first ends within a quarter hour."""
    report = json.loads(await joined((await report_of(rig, "level", "10s", hours=15)).as_json()))
    times = [point["time"] for point in report["points"]]
    assert (times, report["mean"]) == (sorted(set(times)), pytest.approx(5))


async def test_time_in_each_state_says_that_it_is_only_of_the_samples(rig):
    assert json.loads(await joined((await report_of(rig, "mode")).as_json()))["statesArePartial"]
    _, statistics, _ = HistoryTools(
        TagFinder(rig.history, rig.table.get), None, rig.clock, lambda _: WHOLE_PLANT
    ).tools()
    whole, late = [(await statistics.call({"tag": "mode", "since": s}, None)).result for s in ("48h", "1h")]
    assert "only of the later part" in whole["note"]
    assert (late["secondsInState"], "note" in late) == ([["run", HOUR]], False)


async def test_steps_of_text_are_not_asked_of_history_one_by_one(rig, monkeypatch):
    asked, ask = [], rig.history.ask
    monkeypatch.setattr(rig.history, "ask", lambda question: asked.append(question) or ask(question))
    rows = list(csv.DictReader((await joined((await report_of(rig, "mode", "1m")).as_csv())).splitlines()))
    assert {row["value"] for row in rows[-1440:]} == {"run"}
    assert len(asked) < len(rows) / 50
