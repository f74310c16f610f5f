"""A trigger that pauses for the gateway's own writes: as it runs, as it learns, and in a backtest.

A control chart stands in for `anomaly`, since its limits say exactly what it has seen.
"""

import shutil

import pytest

from gateway.backtest.history_source import HistorySource
from gateway.backtest.playback import Backtest
from gateway.config.load import load
from gateway.core.spans import Span
from gateway.triggers.spc.settings import SpcSettings
from support.virtual_gateway import VirtualGateway, on_virtual_time
from support.virtual_host import MIDNIGHT

PUMPS = """
templates:
  pump:
    tags:
      "${asset}.dose": {connection: plc, address: "nsu=urn:line;s=${asset}.Dose"}
      "${asset}.flow": {connection: plc, address: "nsu=urn:line;s=${asset}.Flow"}
    pipelines:
      "${asset}":
        trigger: {type: spc, tags: ["${asset}.flow"], learn: 10, settle: 20s}
        nodes: {e: {type: end}}
assets: {p: {template: pump}, q: {template: pump}}
functions: {dose: {type: write, tag: p.dose, limits: {min: 0, max: 100}}}
roles: {Line: {execute: [dose]}}
pipelines:
  near: {trigger: {type: spc, tags: [word], learn: 10, settle: 20s}, nodes: {e: {type: end}}}
  far: {trigger: {type: spc, tags: [dated], learn: 10, settle: 20s}, nodes: {e: {type: end}}}
  order:
    runAs: Line
    trigger: {type: sample, tags: [plain]}
    nodes:
      set: {type: tool, function: dose, writeMode: allow, inputs: {value: "{{ trigger.value }}", reason: x}}
"""


@pytest.fixture(autouse=True)
def charts_pause(monkeypatch):
    monkeypatch.setattr(SpcSettings, "pauses_for_writes", True)


def paused(site):
    triggers = {each["name"]: each["trigger"] for each in site.gateway.pipelines()}
    return {name: each["explanation"] for name, each in triggers.items() if not each["watching"]}


async def flow(site, level, seconds):
    for second in range(seconds):
        await site.send("p.flow", level + (-1) ** second)
        await site.wait(1)


async def dose_and_swing(site):
    await site.start(PUMPS)
    site.plant.set({"p.dose": 1})
    await flow(site, 10, 20)
    await site.send("plain", 2)
    await flow(site, 90, 10)
    await flow(site, 10, 14)


@on_virtual_time
async def test_a_write_pauses_its_own_asset_and_connection_from_sending_until_it_has_settled(site):
    await site.start(PUMPS)
    site.plant.set({"p.dose": 1})
    seen = {}
    site.gateway.writes.on_change.append(lambda write: seen.update({write.state: paused(site)}))
    await site.send("plain", 2)
    await site.wait(5)
    assert seen["sending"].keys() == paused(site).keys() == {"p", "near"}
    assert seen["sending"]["p"].startswith("Not watching: the gateway is sending a write.")
    assert seen["confirmed"]["p"].startswith("Not watching: settling after the gateway wrote p.dose")
    await site.wait(20)
    assert not paused(site)


@on_virtual_time
async def test_a_write_that_the_plant_rejects_leaves_nothing_to_settle(site):
    await site.start(PUMPS)
    site.plant.set({"p.dose": 1})
    site.plant.conduct = "reject"
    await site.send("plain", 2)
    await site.wait(1)
    assert site.plant.sent and not paused(site)


@on_virtual_time
async def test_people_are_told_of_writes_so_frequent_that_it_never_watches(site):
    await site.start(PUMPS)
    site.plant.set({"p.dose": 1})
    for value in range(2, 12):
        await site.send("plain", value)
        await flow(site, 10, 12)
    assert "writes more often than `settle`" in site.problems()["p.trigger"]


@on_virtual_time
async def test_the_response_to_a_write_neither_fires_nor_is_learned_from_history(site):
    await dose_and_swing(site)
    found = await site.gateway.learning.relearn("p", Span(MIDNIGHT, MIDNIGHT + 44))
    assert not site.sent and {row.value for row in found.rows} == {9, 11}


def test_a_backtest_of_history_knows_of_the_writes_that_were_made(tmp_path):
    site, kept = VirtualGateway(tmp_path), tmp_path / "kept"

    async def record():
        await dose_and_swing(site)
        await site.gateway.history.work(append=True)
        shutil.copytree(site.gateway.config.data_dir, kept)
        await site.stop()

    def firings():
        source = HistorySource(kept, Span(MIDNIGHT - 1, MIDNIGHT + 44))
        result = Backtest(source).run(load(tmp_path / "plantgate.yaml"))
        return next(each.firings for each in result.summary.pipelines if each.name == "p")

    site.loop.run(record())
    assert firings() == 0
    (kept / "journal.db").unlink()
    assert firings() == 1


DOSING = """
functions: {dose: {type: write, tag: word, limits: {min: 0, max: 100}, readBack: {tag: SHOWN}}}
roles: {Line: {execute: [dose]}}
pipelines:
  order:
    runAs: Line
    trigger: {type: sample, tags: [plain]}
    nodes: {set: {type: tool, function: dose, writeMode: allow, inputs: {value: "{{ trigger.value }}"}}}
"""


@pytest.mark.parametrize("shown", ["word", "actual"])
def test_a_backtest_tells_the_writes_that_were_made_from_an_operators_moves(tmp_path, shown):
    site, kept, live = VirtualGateway(tmp_path), tmp_path / "kept", {}

    async def record():
        actual = '  actual: {connection: plc, address: "nsu=urn:line;s=Actual"}\n'
        await site.start(actual + DOSING.replace("SHOWN", shown))
        site.gateway.writes.on_change.append(lambda write: live.update({write.id: write.state}))
        site.plant.set({"word": 1, "actual": 1})
        for order in 2, 3, 4:
            await site.wait(20)
            if order == 4:
                site.plant.set({shown: 50})
                await site.wait(20)
            await site.send("plain", order)
        await site.wait(1)
        await site.gateway.history.work(append=True)
        shutil.copytree(site.gateway.config.data_dir, kept)
        await site.stop()

    site.loop.run(record())
    source = HistorySource(kept, Span(MIDNIGHT - 1, MIDNIGHT + 81))
    result = Backtest(source).run(load(tmp_path / "plantgate.yaml"))
    assert [*live.values()] == ["confirmed", "confirmed", "refused"]
    assert result.summary.writes == {"shadow": 2, "refused": 1}
