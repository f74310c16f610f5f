"""What a model and a person are told of the past, by the real daemon on Mosquitto.

Hours pass by setting both of the process's clocks forward. The model's replies are scripted.
"""

import asyncio
import csv
import io
from contextlib import asynccontextmanager
from datetime import datetime
from itertools import groupby

import aiomqtt
import pytest

from gateway.api.card_trends import CardTrendStore
from gateway.core.failure import Failure
from gateway.core.identity import OWNER
from support.api import over_socket, over_tcp, token_for
from support.command import ForkedCommand
from support.gateway import finished, running, start
from support.model import ACCOUNT, MODEL, accounts_yaml, call, scripted, text
from support.waiting import eventually

HOUR = 3600
PLANT = """
history: {exclude: ["debug*"]}
connections:
  broker: {type: mqtt, url: "@URL@"}
tags:
  level: {connection: broker, address: level, unit: cm}
  mode: {connection: broker, address: mode}
  debug: {connection: broker, address: debug}
  field: {connection: broker, address: "field/#"}
  oven: {connection: broker, address: oven, unit: °C, commandTopic: set/oven, maxAge: 2d}
functions:
  set_oven: {type: write, tag: oven, limits: {min: 150, max: 220}, readBack: {settle: 10ms}}
roles:
  Automation: {execute: [set_oven]}
  Viewer: {permissions: ["tag:read"]}
  Engineer: {permissions: ["agent_approval:read", "agent_approval:decide"]}
pipelines:
  set: &setting
    runAs: Automation
    trigger: {type: manual}
    variables: {value: {default: 200}}
    nodes:
      call: &call
        {type: tool, function: set_oven, inputs: {value: "{{ $vars.value }}", reason: Wet.}, writeMode: allow}
  high:
    <<: *setting
    trigger: {type: threshold, tags: level, above: 90, leadUp: 10m, send: raised}
    nodes: {call: {<<: *call, writeMode: approval}}
"""
ASKING = f"""
  ask:
    trigger: {{type: manual}}
    nodes:
      ai:
        type: ai.agent
        account: {ACCOUNT}
        model: {MODEL}
        userMessage: How was it?
        toolNames: [tag_history, tag_statistics, write_effects]
"""
WATCHING = """
  watch:
    trigger: {type: threshold, tags: field, above: 5}
    nodes: {tell: {type: notify, text: Hot}}
"""
NO_PLANT = 'roles: {Engineer: {permissions: ["agent_approval:read"]}}'


class Site:
    def __init__(self, gateway, devices, api):
        self.gateway, self.devices, self.api = gateway, devices, api

    async def send(self, **values):
        expected = self.gateway.lane.tally() + len(values)
        for topic, value in values.items():
            await self.devices.publish(topic, value)
        await eventually(lambda: self.gateway.lane.tally() >= expected)

    async def write(self, value):
        run = await finished(self.gateway, await start(self.gateway, "set", value=value))
        [write] = await self.gateway.writes.list(run=run.id)
        assert write.state == "confirmed", write.detail
        return write.id

    async def get(self, path, **query):
        reply = await self.api.get(f"/api/{path}", params=query)
        assert reply.status_code == 200, reply.text
        return reply.json()


@asynccontextmanager
async def site_on(folder, broker, more=""):
    """The oven is a device that reports each value that it is sent."""

    async def obey():
        async for command in devices.messages:
            await devices.publish("oven", command.payload)

    async with (
        running(folder, PLANT.replace("@URL@", broker.url) + more) as gateway,
        aiomqtt.Client("127.0.0.1", broker.port) as devices,
        over_socket(gateway) as api,
    ):
        await devices.subscribe("set/oven")
        oven = asyncio.create_task(obey())
        try:
            yield Site(gateway, devices, api)
        finally:
            oven.cancel()


def changes(points):
    return [value for value, _ in groupby(value for _, value in points)]


def epoch(text):
    return datetime.fromisoformat(text).timestamp()


async def test_an_agent_is_told_true_figures_of_a_day(tmp_path, broker, skip):
    looks = (
        call("tag_statistics", tag="level", seconds=24 * HOUR)
        + call("tag_statistics", tag="level", since="1h", compareEarlier=[HOUR], compareTags=["mo*"])
        + call("tag_statistics", tag="level", seconds=48 * HOUR, every=24 * HOUR)
        + call("tag_history", tag="level", since="48h", points=20)
        + call("write_effects", tags=["level", "mode"])
        + call("tag_history", tag="debug")
        + call("tag_history", tag="levle")
        + call("tag_statistics", tag="level", since="2026-01-01 06:00")
    )
    with scripted(looks, text("Done.")) as model:
        async with site_on(tmp_path, broker, ASKING + accounts_yaml(model)) as site:
            await site.send(level=10, mode="idle", oven=180, debug=1)
            skip(23 * HOUR)
            await site.write(190)
            for minute in range(60):
                await site.send(level=50, mode="bake" if minute < 45 else "cool")
                skip(60)
            await finished(site.gateway, await start(site.gateway, "ask"))
    day, hour, two_days, trend, [effect], *errors = model.requests[-1].results

    assert (round(day["mean"], 1), day["min"], day["max"], day["covered"]) == (11.7, 10, 50, 1)
    assert epoch(day["to"]) - epoch(day["from"]) == 24 * HOUR
    mode, earlier = hour["compared"]
    assert [hour["mean"], earlier["mean"]] == pytest.approx([50, 10], abs=0.5)
    assert dict(mode["secondsInState"]) == pytest.approx({"bake": 2700, "cool": 900}, abs=60)
    assert two_days["covered"] == pytest.approx(0.5, abs=0.002)
    assert [row[1] for row in two_days["steps"]["rows"]] == pytest.approx([0, 1], abs=0.002)
    assert changes(trend["points"]) == [None, 10, 50]
    level = effect["tags"]["level"]
    assert (effect["value"], level["before"]["mean"], level["after"]["last"]) == (190, 10, 50)
    assert effect["tags"]["mode"]["after"]["secondsInState"][0][0] == "bake"
    for error, words in zip(errors, ("history.exclude", "did you mean level?", "its zone"), strict=True):
        assert words in error["error"]["message"]


async def test_among_3000_tags_each_of_three_quick_writes_shows(tmp_path, broker, skip):
    async with site_on(tmp_path, broker) as site:
        await site.send(oven=180, **{f"field/{number}": 1 for number in range(3000)})
        first = await site.write(190)
        skip(2)
        await site.write(200)
        for _ in range(450):  # the device also reports ten times a second
            skip(0.1)
            await site.devices.publish("oven", 200)
        last = await site.write(187)
        chart = await site.get("chart", tag="oven")
        shown = [
            (await site.get("trend", tag="oven"))["points"],
            (await site.get("trends", search="oven"))["rows"][0]["points"],
            chart["trends"][0]["points"],
            (await site.get(f"approvals/{first}"))["trends"][0]["points"],
            (await site.get(f"approvals/{last}"))["trends"][0]["points"],
        ]
    for points in shown:
        assert changes(points)[-4:] == [180, 190, 200, 187]
    assert [mark["changes"][0]["value"] for mark in chart["marks"]] == [190, 200, 187]


async def test_the_past_outlasts_a_restart_and_a_card_outlasts_history(tmp_path, broker, skip):
    async def card_in(gateway):
        async with over_tcp(gateway, token) as engineer:
            assert (await engineer.get("/api/history", params={"tag": "level"})).status_code == 403
            card = (await engineer.get(f"/api/approvals/{write.id}")).json()
        shown = {trend["tag"]: (trend["unit"], changes(trend["points"])) for trend in card["trends"]}
        return epoch(card["trendsFrom"]), epoch(card["trendsTo"]), shown

    async with site_on(tmp_path, broker) as site:
        token = await token_for(site.gateway, "engineer", "Engineer")
        for level in (20, 85, 30):
            await site.send(level=level, oven=180)
            skip(60)
    skip(60)
    async with site_on(tmp_path, broker) as site:
        await site.send(oven=180, level=95)
        [write] = await eventually(lambda: site.gateway.writes.list(["pending"]))
        assert changes(write.caller.trigger["leadUp"]["level"]) == [20, 85, 30, None, 95]
        skip(60)
        write = await site.gateway.writes.approve(write.id, OWNER)
        await site.send(level=40)
        skip(HOUR)
        await site.send(level=5)
        seen = await card_in(site.gateway)
        marks = (await site.get("chart", tag="level", since="2h"))["marks"]
    assert [mark["kind"] for mark in marks] == ["firing", "write"]
    assert seen[:2] == pytest.approx((write.created.wall - 1800, write.sent.wall + 1800), abs=0.01, rel=0)
    assert seen[2] == {
        "level": ("cm", [None, 20, 85, 30, None, 95, 40]),
        "oven": ("°C", [None, 180, None, 180, 200]),
    }

    async with running(tmp_path, NO_PLANT) as gateway, over_socket(gateway) as api:
        trend = (await api.get("/api/history", params={"tag": "level", "since": "2h"})).json()
        assert [point["value"] for point in trend["points"]] == [None, 20, 85, 30, None, 95, 40, 5, None]
        await eventually(lambda: gateway.store.state.all("SELECT 1 FROM card_trends WHERE due IS NULL"))
    for file in (tmp_path / "data").glob("history.db*"):
        file.unlink()
    skip(400 * 24 * HOUR)
    async with running(tmp_path, NO_PLANT) as gateway:
        assert await card_in(gateway) == seen


async def test_a_chart_marks_only_its_own_tags_and_what_the_reader_may_see(tmp_path, broker):
    async with site_on(tmp_path, broker, WATCHING) as site:
        await site.send(oven=180, **{"field/a": 9, "field/b": 1})
        await site.write(190)
        await eventually(lambda: site.gateway.run_log.list("watch"))
        charts = [await site.get("chart", tag=tag) for tag in ("field/a", "field/b", "oven")]
        assert [[mark["kind"] for mark in chart["marks"]] for chart in charts] == [["firing"], [], ["write"]]
        async with over_tcp(site.gateway, await token_for(site.gateway, "viewer", "Viewer")) as viewer:
            chart = (await viewer.get("/api/chart", params={"tag": ["field/a", "oven"]})).json()
        assert (len(chart["trends"]), chart["marks"]) == (2, [])


async def test_the_copies_for_cards_are_bounded_and_those_that_a_person_decided_go_last(
    tmp_path, broker, skip
):
    async def kept():
        gateway = site.gateway
        parts = gateway.writes, gateway.history, gateway.tags, gateway.live
        await CardTrendStore(gateway.store, gateway.current_config, *parts).prune()
        return [id for (id,) in await state.all("SELECT write FROM card_trends ORDER BY number")]

    async def has_copies(count):
        return len(await kept()) == count

    async with site_on(tmp_path, broker, "retention: {audit: 1h}") as site:
        state = site.gateway.store.state
        await site.send(oven=180, level=95)
        [asked] = await eventually(lambda: site.gateway.writes.list(["pending"]))
        _, newest = await site.write(190), await site.write(191)
        await eventually(lambda: has_copies(3))
        await state.execute("UPDATE card_trends SET size = 200e6")
        assert await kept() == [asked.id, newest]
        skip(HOUR)
        assert await kept() == []


async def test_cards_and_current_values_do_not_depend_on_history(tmp_path, broker, monkeypatch):
    async def fail(*_):
        raise Failure("STORE_ERROR", "the disk is failing")

    async with site_on(tmp_path, broker) as site:
        monkeypatch.setattr(site.gateway.history, "trends", fail)
        await site.send(oven=180, level=95)
        [write] = await eventually(lambda: site.gateway.writes.list(["pending"]))
        card = await site.get(f"approvals/{write.id}")
        assert (card["mayDecide"], "the disk is failing" in card["trendsProblem"]) == (True, True)
        assert (await site.get("trend", tag="level"))["value"] == 95


async def test_the_command_says_the_same_with_the_daemon_running_or_stopped(tmp_path, broker):
    plantgate = ForkedCommand(tmp_path / "plantgate.yaml")
    async with site_on(tmp_path, broker) as site:
        for level, mode in (10, "idle"), (-0.25, "=1+1"), (50, "\x1b[2J"):
            await site.send(level=level, mode=mode, debug=1)
            await asyncio.sleep(0.01)
        span = "--since", "2020-01-01", "--until", datetime.now().astimezone().isoformat()
        live, rows, table = await asyncio.gather(
            plantgate.json("history", "level", *span),
            plantgate("history", "level", "mo*", "--csv", *span),
            plantgate("history", "mode", "level"),
        )
        steps = await site.get("history", tag="l*", since="1h", every="20m")
    stopped, excluded = await asyncio.gather(
        plantgate.json("history", "level", *span), plantgate("history", "debug")
    )

    assert live.keys() >= {"tag", "from", "to", "covered", "min", "max", "mean", "points"}
    assert [(p["value"], p["quality"]) for p in live["points"]] == [
        (None, "bad"),
        *((level, "good") for level in (10, -0.25, 50)),
    ]
    assert (stopped["points"], stopped["mean"]) == (live["points"], pytest.approx(live["mean"]))
    values = [row["value"] for row in csv.DictReader(io.StringIO(rows.out)) if row["quality"] == "good"]
    assert values == ["10", "-0.25", "50", "idle", "'=1+1", "\x1b[2J"]
    assert "min -0.25, max 50" in table.out and "\\x1b[2J" in table.out and "\x1b" not in table.out
    assert [(step["quality"], step["max"]) for step in steps[0]["points"]] == [
        *[("bad", None)] * 2,
        ("good", 50),
    ]
    assert (excluded.status, "history.exclude" in excluded.err) == (1, True)
