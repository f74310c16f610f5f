"""Catching up on alarms. test_contract.py has the same against node-opcua."""

import json
import time
from functools import partial

import pytest

from connectors.contract import TagChange
from connectors.opcua.alarm_memory import AlarmMemory, KnownAlarm
from connectors.opcua.alarms import OVERFLOW, AlarmTracker
from connectors.opcua.events import Event
from connectors.opcua.points import Point
from connectors.opcua.settings import OpcUaTag
from gateway.config.load import load
from gateway.core.identity import OWNER
from gateway.sim.profiles import Profile
from gateway.sim.services import PlcSession
from support.gateway import running, write_config
from support.waiting import eventually

ALARMS = {"alarms": {"address": "i=2253", "events": True}}


async def heard(link, plc):
    """All that came before a last, live event."""
    await plc.alarm("Last", "", active=False)
    await link.until(lambda: any(each["message"] == "" for each in link.sink.values("alarms")))
    assert not link.sink.samples[-1].replayed
    return [(each.value["condition"], each.value["active"], each.replayed) for each in link.sink.samples[:-1]]


async def test_only_what_changed_while_the_link_was_down_is_announced(gateway, plc):
    connector = gateway.open(plc.url, ALARMS)
    async with gateway.running(connector) as link:
        for name in ("Stays", "Clears"):
            await plc.alarm(name, "text")
        assert await heard(link, plc) == [("Stays", True, False), ("Clears", True, False)]
    await plc.alarm("Stays", "text")  # With a new id, as after the server's restart.
    await plc.alarm("Clears", "text", active=False)
    await plc.alarm("Comes", "text")
    async with gateway.running(connector) as link:
        assert await heard(link, plc) == [("Comes", True, True), ("Clears", False, True)]


async def test_a_pipeline_hears_of_each_alarm_once_through_restarts_and_a_reload(tmp_path, plc):
    config = f"""
        connections:
          plc: {{type: opcua, url: "{plc.url}", security: none, publishingInterval: 20ms}}
        tags:
          alarms: {{connection: plc, address: "i=2253", events: true}}
        pipelines:
          tell:
            trigger: {{type: event, tags: [alarms]}}
            nodes:
              say:
                type: notify
                title: "Alarm {{{{ trigger.value.condition }}}} {{{{ trigger.value.active }}}}"
                text: See to it.
    """

    async def told_before(gateway, marker):
        async def titles():
            notices = reversed(await gateway.notifier.feed(OWNER))
            found = [each.title.lower().split()[1:] for each in notices if each.title.startswith("Alarm")]
            return [marker, "false"] in found and [" ".join(each) for each in found if len(each[0]) > 1]

        await plc.alarm(marker, "text", active=False)
        return await eventually(titles)

    await plc.alarm("jam", "text")
    async with running(tmp_path, config) as gateway:
        assert await told_before(gateway, "a") == ["jam true"]
    async with running(tmp_path, config) as gateway:
        assert await told_before(gateway, "b") == ["jam true"]
        await gateway.reload(load(write_config(tmp_path, config.replace("20ms", "21ms"))))
        await eventually(lambda: gateway.status()["ready"])
        assert await told_before(gateway, "c") == ["jam true"]
    await plc.alarm("jam", "text", active=False)
    async with running(tmp_path, config) as gateway:
        assert await told_before(gateway, "d") == ["jam true", "jam false"]


def watching(plc, interval="20ms", **least_severities):
    pipelines = {
        name: {
            "trigger": {"type": "event", "tags": ["alarms"], "minSeverity": least, "active": True},
            "nodes": {"say": {"type": "notify", "text": "See to it."}},
        }
        for name, least in least_severities.items()
    }
    connection = {"type": "opcua", "url": plc.url, "security": "none", "publishingInterval": interval}
    return (
        f"connections: {{plc: {json.dumps(connection)}}}\n"
        "tags: {alarms: {connection: plc, address: i=2253, events: true}}\n"
        f"pipelines: {json.dumps(pipelines)}"
    )


async def test_a_pipeline_added_with_a_restart_or_a_new_link_gets_each_standing_alarm_once(tmp_path, plc):
    async def passed(gateway):
        """By pipeline, once the refresh is over, which a live event shows."""
        await eventually(lambda: gateway.status()["ready"])
        marker = f"Marker {time.monotonic()}"
        await plc.alarm(marker, "text", active=False)
        await eventually(lambda: (gateway.tags.get("alarms").value or {}).get("condition") == marker)
        return {each["name"]: each["trigger"]["out"] for each in gateway.pipelines()}

    for name in ("Stays", "Clears"):
        await plc.alarm(name, "text", 900)
    async with running(tmp_path, watching(plc, old=500)) as gateway:
        assert await passed(gateway) == {"old": 2}
    await plc.alarm("Clears", "text", 900, active=False)
    async with running(tmp_path, watching(plc, old=500, new=500)) as gateway:
        assert await passed(gateway) == {"old": 0, "new": 1}
        await eventually(lambda: gateway.runs.counts("new")["succeeded"] == 1)
    async with running(tmp_path, watching(plc, old=500, new=500)) as gateway:
        assert await passed(gateway) == {"old": 0, "new": 0}
        await gateway.reload(load(write_config(tmp_path, watching(plc, "21ms", old=400, new=500, last=500))))
        with gateway.live.tap("last", "trigger", (sent := []).append):
            assert await passed(gateway) == {"old": 0, "new": 0, "last": 1}
    assert [(each.result.value["condition"], each.origin.replayed) for each in sent] == [("Stays", True)]


async def test_a_reload_gives_a_pipeline_the_standing_alarms_that_it_has_not_had(tmp_path, plc):
    config = partial(watching, plc)
    await plc.alarm("Minor", "text", 300)
    await plc.alarm("Major", "text", 900)
    async with running(tmp_path, config(old=500)) as gateway:
        await eventually(lambda: gateway.pipelines()[0]["trigger"]["in"] == 2)
        for edit in ({"old": 200, "new": 500}, {"old": 100, "new": 400}):
            await gateway.reload(load(write_config(tmp_path, config(**edit))))
            assert [each["trigger"]["out"] for each in gateway.pipelines()] == [2, 1]
        await eventually(lambda: gateway.runs.counts("new")["succeeded"] == 1)


async def test_a_tag_of_events_is_not_called_bad_for_having_had_none(tmp_path, plc):
    config = f"""
        connections: {{plc: {{type: opcua, url: "{plc.url}", security: none}}}}
        tags: {{alarms: {{connection: plc, address: "i=2253", events: true}}}}
        pipelines:
          p: {{trigger: {{type: event, tags: [alarms]}}, nodes: {{say: {{type: notify, text: Look.}}}}}}
    """
    async with running(tmp_path, config) as gateway:
        assert gateway.pipelines()[0]["trigger"]["explanation"] == "Waiting for the next event."


async def test_an_alarm_that_the_gateway_had_not_yet_kept_is_news_after_a_crash(gateway, plc):
    async with gateway.connected(plc.url, ALARMS) as link:
        link.sink.acknowledging = False
        await plc.alarm("Jam", "text")
        await heard(link, plc)
    async with gateway.connected(plc.url, ALARMS) as link:
        assert await heard(link, plc) == [("Jam", True, True)]


async def test_a_server_without_alarms_gives_the_base_fields_and_check_says_so(gateway, plc):
    plc.profile = Profile(knows_alarms=False)
    async with gateway.connected(plc.url, ALARMS) as link:
        await plc.alarm("Jam", "Belt jam", 900)
        [event] = await link.until(lambda: link.sink.values("alarms"))
        [_, finding] = await link.inspector.probe([])
        assert link.sink.problems == {}
    assert (
        event.items() >= {"message": "Belt jam", "severity": 900, "condition": None, "active": None}.items()
    )
    assert (finding.ok, "knows no alarms" in finding.text) == (True, True)


async def test_check_fails_where_the_subscription_would(gateway, plc):
    plc.profile = Profile(max_items=0)
    [_, finding] = await gateway.open(plc.url, ALARMS).inspector.probe([])
    assert (finding.ok, "limit of monitored items" in finding.text) == (False, True)


async def test_an_alarm_that_cannot_be_asked_about_is_uncertain(gateway, plc):
    async with gateway.connected(plc.url, ALARMS) as link:
        await plc.alarm("Jam", "text")
        await heard(link, plc)
    plc.profile = Profile(knows_alarms=False)
    async with gateway.connected(plc.url, ALARMS) as link:
        [sample] = link.sink.samples
        assert "BadMethodInvalid" in link.sink.problems["alarms"]
    assert (sample.value["condition"], sample.value["active"], sample.quality) == ("Jam", None, "uncertain")


def event(kind="AlarmConditionType", alarm=None, active=True, id="1", is_branch=False):
    value = {"type": kind, "message": "", "severity": 1, "active": active, "acknowledged": False, "id": id}
    return Event(value, 0, alarm, is_branch, is_retained=True)


@pytest.fixture
def tracker(tmp_path):
    point = Point("alarms", OpcUaTag(connection="plc", address="i=2253", events=True))
    tracker = AlarmTracker(point, AlarmMemory(tmp_path / "alarms", ["key"]), "key", patience=10)
    tracker.take(event(alarm="jam"), 0)
    tracker.expect_refresh()
    return tracker


def test_a_refresh_that_lost_events_clears_nothing(tracker):
    tracker.take(event(OVERFLOW), 0)
    assert [each.value["active"] for each in tracker.take(event("RefreshEndEventType"), 0)] == [None]
    assert not tracker.wants_refresh


def test_events_are_live_again_when_a_refresh_never_ends(tracker):
    assert tracker.tick(100, 0) == tracker.tick(110, 0) == []
    assert [each.quality for each in tracker.tick(111, 0)] == ["uncertain"]
    assert [each.replayed for each in tracker.take(event(alarm="door"), 0)] == [False]


@pytest.mark.parametrize("kind", [OVERFLOW, "RefreshRequiredEventType"])
def test_lost_events_call_for_a_refresh(tracker, kind):
    tracker.take(event("RefreshEndEventType"), 0)
    assert (tracker.take(event(kind), 0), tracker.wants_refresh) == ([], True)


def test_an_earlier_state_that_goes_does_not_clear_the_alarm(tracker):
    tracker.take(event(alarm="jam"), 0)
    tracker.take(event(alarm="jam, branch", is_branch=True), 0)
    tracker.take(event("RefreshEndEventType"), 0)
    tracker.expect_refresh()
    assert tracker.take(event(alarm="jam"), 0) == tracker.take(event("RefreshEndEventType"), 0) == []


def test_an_alarm_that_came_and_went_once_more_is_news(tracker):
    assert tracker.take(event(alarm="jam", active=False, id="2"), 0)
    assert not tracker.take(event(alarm="jam", active=False, id="2"), 0)
    assert tracker.take(event(alarm="jam", active=False, id="3"), 0)


def test_the_file_stays_small_under_chatter_and_outlives_a_torn_line(tmp_path):
    path, complaints = tmp_path / "alarms", []
    path.write_bytes(b'\n["key","torn",[{"mess')
    memory, state = AlarmMemory(path, ["key"]), KnownAlarm({"message": "text"}, False)
    memory.note("key", "stands", state)
    for turn in range(3000):
        memory.note("key", "chatters", None if turn % 2 else state)
        memory.saver(complaints.append)()
    assert AlarmMemory(path, ["key"]).of("key") == {"stands": state}
    assert (len(path.read_bytes().splitlines()) < 1100, any(complaints)) == (True, False)


def test_a_file_that_cannot_be_written_is_reported(tmp_path):
    memory, complaints = AlarmMemory(tmp_path, ["key"]), []
    memory.note("key", "jam", KnownAlarm({"message": "text"}, False))
    memory.saver(complaints.append)()
    assert "cannot keep the standing alarms" in complaints[0]


async def test_a_tag_of_events_may_leave_while_it_is_being_subscribed_to(gateway, plc, monkeypatch):
    connector, create = gateway.open(plc.url, {"Temp": {}} | ALARMS), PlcSession.create_monitored_items

    async def reload_meanwhile(session, call):
        connector.retagging.retag(TagChange({}, leaving=frozenset(ALARMS), coming=frozenset()))
        return await create(session, call)

    monkeypatch.setattr(PlcSession, "create_monitored_items", reload_meanwhile)
    async with gateway.running(connector) as link:
        await plc.alarm("Door", "text")
        await plc.set("Temp", 181.0)
        await link.latest("Temp", 181.0)
        assert not link.sink.values("alarms")
