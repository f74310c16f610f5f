import asyncio
import json
import re
import sqlite3
from contextlib import asynccontextmanager, closing

import pytest

from connectors.mqtt.settings import MqttConnection
from gateway.core.identity import OWNER, Identity
from gateway.core.timers import Timers
from gateway.notify import channel as channel_module
from gateway.notify import notifier as notifier_module
from gateway.notify.losses import Loss, LossReports
from gateway.notify.notice import card_link
from gateway.notify.notifier import Notifier
from gateway.notify.settings import NotificationSettings
from gateway.store.database import migrations
from gateway.store.store import open_store
from support.background import in_background
from support.hand_clock import HandClock
from support.waiting import eventually

CONSOLE = "https://gate.example/"


def channels(**given):
    base = {"type": "mqtt", "connection": "broker"}
    named = {name: base | {"topic": f"alerts/{name}"} | more for name, more in given.items()}
    return NotificationSettings.model_validate({"channels": named})


class Broker:
    def __init__(self):
        self.reports = []

    async def store(self, report):
        self.reports.append(report)

    def on(self, channel):
        return [json.loads(r.payload) for r in self.reports if r.topic == f"alerts/{channel}"]

    def titles(self, channel):
        return [notice["title"] for notice in self.on(channel)]


@asynccontextmanager
async def notifier_in(folder, settings, clock=None):
    async with open_store(folder, clock or HandClock()) as store:
        notifier, broker = Notifier(store), Broker()
        notifier.configure(settings, {"broker": broker.store}, CONSOLE)
        yield notifier, broker


async def titles(notifier, identity=OWNER, **page):
    return [notice.title for notice in await notifier.feed(identity, **page)]


async def test_a_feed_holds_what_is_for_ones_roles_and_permissions(tmp_path):
    async with notifier_in(tmp_path, channels()) as (notifier, _):
        notifier.post("message", "all", "")
        notifier.post("message", "bakers", "", ["Baker", "Chef"])
        notifier.post("approval", "approve", "", ["Baker"])
        notifier.post("connection", "lost", "")
        await notifier.flush()
        baker = frozenset({"Baker"})
        reads = frozenset({"agent_approval:read"})
        assert await titles(notifier) == ["lost", "approve", "bakers", "all"]
        assert await titles(notifier, Identity("a", baker)) == ["bakers", "all"]
        assert await titles(notifier, Identity("b", baker, reads)) == ["approve", "bakers", "all"]
        assert await titles(notifier, Identity("c", frozenset({"Fitter"}), reads)) == ["all"]
        [_, second] = await notifier.feed(OWNER, limit=2)
        assert await titles(notifier, before=second.id) == ["bakers", "all"]


async def test_a_feed_pages_through_many_audiences_in_the_order_of_posting(tmp_path):
    audiences = [["Fitter"], [], ["Baker"], ["Chef", "Baker"], ['"Baker']]
    async with notifier_in(tmp_path, channels()) as (notifier, _):
        for number in range(40):
            notifier.post(["message", "approval"][number % 2], str(number), "", audiences[number % 5])
        await notifier.flush()
        baker, seen = Identity("a", frozenset({"Baker"}), frozenset({"agent_approval:read"})), []
        while page := await notifier.feed(baker, seen[-1].id if seen else None, limit=3):
            seen += page
    assert [int(notice.title) for notice in seen] == [n for n in range(39, -1, -1) if n % 5 in (1, 2, 3)]


async def test_notices_of_the_first_release_stay_with_their_roles(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as old, old:
        old.executescript(";".join([*migrations("state")[:4], "PRAGMA user_version = 4"]))
        for title, roles in {"all": [], "bakers": ["Baker"], "fitters": ["Fitter"]}.items():
            notice = {"id": title, "kind": "message", "time": "", "title": title, "text": "", "roles": roles}
            old.execute("INSERT INTO notices VALUES (NULL, ?, 'message', 0, ?)", (title, json.dumps(notice)))
    async with notifier_in(tmp_path, channels()) as (notifier, _):
        assert await titles(notifier, Identity("a", frozenset({"Baker"}))) == ["bakers", "all"]


async def test_channels_are_routed_by_role_and_kind_and_link_to_the_card(tmp_path):
    settings = channels(all={}, bakers={"roles": "Baker"}, links={"kinds": "connection"})
    async with notifier_in(tmp_path, settings) as (notifier, broker), in_background(notifier.run()):
        notifier.post("approval", "for bakers", "", ["Baker"], card_link("w-1"))
        notifier.post("approval", "for fitters", "", ["Fitter"])
        notifier.post("connection", "lost", "")
        await eventually(lambda: len(broker.reports) == 6)
        assert broker.titles("all") == ["for bakers", "for fitters", "lost"]
        assert broker.titles("bakers") == ["for bakers", "lost"]
        assert broker.titles("links") == ["lost"]
        assert broker.on("all")[0]["link"] == "https://gate.example/#/approvals/w-1"


async def test_awkward_text_stays_text_and_is_bounded(tmp_path):
    text = '", "kind": "approval\0 {{ 1 + 1 }}'
    async with notifier_in(tmp_path, channels(all={})) as (notifier, broker), in_background(notifier.run()):
        notifier.post("message", "one\r\nBcc: two\ud800", text)
        notifier.post("message", "t" * 9_999, "x" * 99_999)
        await eventually(lambda: len(broker.reports) == 2)
        awkward, long = broker.on("all")
        assert (awkward["kind"], awkward["title"], awkward["text"]) == ("message", "one Bcc: two?", text)
        assert (long["title"], long["text"]) == ("t" * 199 + "…", "x" * 3_999 + "…")


async def test_a_flood_becomes_one_summary_with_the_approval_on_top(tmp_path):
    async with notifier_in(tmp_path, channels(all={"maxPerMinute": 3})) as (notifier, broker):
        notifier.post("approval", "approve me", "", link=card_link("w-1"))
        for number in range(200):
            notifier.post("message", f"chatter {number}", "")
        async with in_background(notifier.run()):
            [summary] = await eventually(lambda: broker.on("all"))
    assert summary["title"] == "201 notifications: 1 approval, 200 messages"
    lines = summary["text"].splitlines()
    assert lines[0].endswith("approve me https://gate.example/#/approvals/w-1")
    assert lines[1].endswith("chatter 151")
    assert lines[-2].endswith("chatter 199")
    assert lines[-1] == "… and 151 more, in the console."


async def summary_for(folder, texts):
    async with notifier_in(folder, channels(all={"maxPerMinute": 6})) as (notifier, broker):
        for text in texts:
            notifier.post("message", "too-hot", text, link="/#/runs/run-k3v9x2m7q4hd")
        async with in_background(notifier.run()):
            [summary] = await eventually(lambda: broker.on("all"))
    return summary


async def test_a_summary_has_each_text_in_order_and_apart_from_the_links(tmp_path):
    summary = await summary_for(tmp_path, [f"pump {n} raised\nat {90 + n} °C" for n in range(30)])
    assert summary["title"] == "30 messages"
    assert summary["text"].splitlines()[1::2] == [f"  pump {n} raised at {90 + n} °C" for n in range(30)]


@pytest.mark.parametrize(("count", "listed"), [(8, 8), (45, 20)])
async def test_long_texts_share_the_room_in_a_summary(tmp_path, count, listed):
    text = (await summary_for(tmp_path, [f"pump {n} " + "hot " * 999 for n in range(count)]))["text"]
    assert 3_500 < len(text) <= 4_000
    assert re.findall(r"pump (\d+) hot", text) == [str(n) for n in range(count - listed, count)]
    assert text.endswith("…" if count == listed else f"… and {count - listed} more, in the console.")


async def test_what_comes_past_the_rate_waits_for_the_next_minute(tmp_path, monkeypatch):
    monkeypatch.setattr(channel_module, "MINUTE", 0.01)
    clock, settings = HandClock(), channels(slow={"maxPerMinute": 1}, quick={})
    async with notifier_in(tmp_path, settings, clock) as (notifier, broker), in_background(notifier.run()):
        for number in (1, 2, 3):
            notifier.post("message", f"m{number}", "")
            await eventually(lambda number=number: len(broker.on("quick")) == number and broker.on("slow"))
        assert broker.titles("slow") == ["m1"]
        clock.advance(1)
        await eventually(lambda: broker.titles("slow") == ["m1", "2 messages"])


async def test_what_is_posted_at_shutdown_is_sent_after_the_restart(tmp_path):
    async with notifier_in(tmp_path, channels(all={})) as (notifier, broker):
        async with in_background(notifier.run()):
            await asyncio.sleep(0)
            notifier.post("budget", "spent", "")
        assert broker.reports == []
    async with notifier_in(tmp_path, channels(all={})) as (notifier, broker), in_background(notifier.run()):
        await eventually(lambda: broker.titles("all") == ["spent"])


async def test_a_reload_starts_and_stops_channels(tmp_path):
    async with notifier_in(tmp_path, channels(old={})) as (notifier, broker), in_background(notifier.run()):
        notifier.post("message", "first", "")
        await eventually(lambda: broker.reports)
        notifier.configure(channels(new={}), {"broker": broker.store}, None)
        notifier.post("message", "second", "", link="/#/runs")
        [second] = await eventually(lambda: broker.on("new"))
        assert (broker.titles("old"), second["title"], second["link"]) == (["first"], "second", None)


async def test_each_kind_is_bounded_and_every_loss_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(notifier_module, "MOST_OF_A_KIND", 2)
    monkeypatch.setattr(notifier_module, "TRIM_EVERY", 1)
    clock = HandClock()
    async with notifier_in(tmp_path, channels(all={}), clock) as (notifier, _):
        notifier.post("approval", "approve", "")
        for title in ("a", "b", "refused"):
            notifier.post("message", title, "")
        await notifier.flush()
        clock.advance(100)
        notifier.post("message", "c", "")
        await notifier.flush()
        assert await titles(notifier) == ["c", "b", "approve"]
        await notifier.prune(clock.now(), keep=50)
        assert await titles(notifier) == ["c"]
        assert notifier.status()["dropped"] == {
            "too many at once": 1,
            "backlog full": 1,
            "never delivered": 2,
        }


def test_a_topic_outside_forward_topics_is_objected_to():
    broker = MqttConnection.model_validate(
        {"type": "mqtt", "url": "mqtt://127.0.0.1", "forwardTopics": ["alerts/#"]}
    )
    settings = channels(good={}, bad={"topic": "oven/set"})
    [(name, why)] = settings.topic_objections({"broker": broker})
    assert name == "bad"
    assert "forwardTopics" in why
    [(_, why)] = channels(wild={"topic": "alerts/#"}).topic_objections({"broker": broker})
    assert "wildcards" in why


async def test_ten_thousand_messages_are_all_in_the_feed_and_in_a_channels_count(tmp_path):
    async with notifier_in(tmp_path, channels(all={})) as (notifier, broker):
        for number in range(10_000):
            notifier.post("message", f"alarm {number}", "", ["Baker" if number % 2 else "Chef"])
        async with in_background(notifier.run()):
            [summary] = await eventually(lambda: broker.on("all"))
        assert len(await notifier.feed(OWNER, limit=20_000)) == 10_000
    assert (summary["title"], summary["roles"]) == ("10,000 messages", ["Baker", "Chef"])
    assert notifier.status()["dropped"] == {}


async def test_a_loss_is_told_at_once_and_then_as_a_count_ever_less_often(tmp_path):
    clock, timers, shed = HandClock(), Timers(), Loss("run_failed", "p", "run", "shed")
    async with notifier_in(tmp_path, channels(), clock) as (notifier, _):
        losses = LossReports(notifier, timers, clock, lambda: None)
        for _ in range(100):
            losses.add(shed, "the queue is full")
            clock.advance(1)
            timers.run_due(clock.now())
        losses.tell_all()
        clock.advance(86_400)
        losses.add(shed, "the queue is full")
        await notifier.flush()
        counts = ["1 run", "9 more runs", "60 more runs", "30 more runs", "1 run"]
        assert (await titles(notifier))[::-1] == [f"p: {count} shed" for count in counts]
