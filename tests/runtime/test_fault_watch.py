"""What is dropped or wrong outside runs reaches people too. The broker is Mosquitto."""

import pytest

from gateway.core.identity import OWNER
from support.alarms import TELL, alarm_config, site_with
from support.mosquitto import Mosquitto
from support.programs import free_port
from support.waiting import eventually

pytestmark = pytest.mark.usefixtures("hurried")

BROKEN = {"type": "set", "values": "{{ trigger.nothing }}"}


async def test_a_stream_node_that_fails_is_told_of_unless_it_has_on_error(tmp_path, broker):
    nodes = {
        "fork": {"type": "condition", "if": "true", "next": ["mended", "broken"]},
        "mended": BROKEN | {"onError": "done"},
        "broken": BROKEN,
        "done": {"type": "end"},
    }
    async with site_with(tmp_path, broker, alarm_config(broker, None, nodes)) as site:
        await site.send("a")
        told = await eventually(lambda: site.told("dropped"))
    assert told == ["p.broken: 1 message dropped (EXPRESSION_ERROR)"]


async def test_a_failed_run_is_told_of_once_with_a_link_to_it(tmp_path, broker):
    config = alarm_config(broker, None, {"tell": TELL | {"next": "broken"}, "broken": BROKEN})
    async with site_with(tmp_path, broker, config) as site:
        await site.send("a")
        await site.reaches(failed=1)
        assert await site.told("run_failed") == ["p: 1 run failed with EXPRESSION_ERROR"]
        site.gateway.faults.look()
        assert await site.told("dropped") == []
        [run], [notice, _] = await site.gateway.run_log.list(), await site.gateway.notifier.feed(OWNER)
    assert (notice.subject, notice.link) == (run.id, f"/#/runs/{run.id}")


async def test_forwards_shed_from_a_full_backlog_are_told_of(tmp_path, broker):
    connections = {
        "broker": {"type": "mqtt", "url": broker.url},
        "site": {
            "type": "mqtt",
            "url": f"mqtt://127.0.0.1:{free_port()}",
            "forwardTopics": ["up"],
            "forwardLimitMb": 1,
        },
    }
    nodes = {"up": {"type": "forward", "connection": "site", "topic": "up"}}
    has = {"trigger": {"type": "sample", "tags": ["m"]}}
    config = alarm_config(broker, None, nodes, has, connections=connections)
    async with site_with(tmp_path, broker, config, subscribed=False) as site:
        await eventually(lambda: site.gateway.connections.links["broker"].is_up)
        await site.send(*"a" * 60, value=f'"{"x" * 50_000}"')
        [first, *_] = await eventually(lambda: site.told("dropped"))
    assert first.startswith("Connection site: ") and first.endswith("dropped (backlog full)")


async def test_a_connections_problem_is_told_of_once(tmp_path, broker):
    async with site_with(tmp_path, broker, alarm_config(broker, None, {"tell": TELL})) as site:
        site.gateway.connections.links["broker"].problem("m/+", "the broker refuses this subscription")
        assert await eventually(lambda: site.told("problem")) == ["Connection broker: 1 problem found"]
    async with site_with(tmp_path, broker, alarm_config(broker, None, {"tell": TELL})) as site:
        assert len(await site.told("problem")) == 1


async def test_a_channel_that_cannot_send_is_a_standing_problem(tmp_path, broker, monkeypatch):
    monkeypatch.setenv("HOOK", f"json://127.0.0.1:{free_port()}/")
    channels = {"channels": {"hook": {"type": "apprise", "url": {"env": "HOOK"}}}}
    async with site_with(
        tmp_path, broker, alarm_config(broker, None, {"tell": TELL}, notifications=channels)
    ) as site:
        await site.send("a")
        assert list(await eventually(site.problems)) == ["channel hook"]


async def test_a_buffer_with_no_room_for_another_group_is_told_of(tmp_path, broker):
    nodes = {"window": {"type": "buffer", "window": "1h", "by": "trigger.tag", "maxGroups": 1}}
    config = alarm_config(broker, None, nodes, {"trigger": {"type": "sample", "tags": ["m"]}})
    async with site_with(tmp_path, broker, config) as site:
        await site.send("a", "b")
        told = await eventually(lambda: site.told("dropped"))
    assert told == ["p.window: 1 message dropped (too many groups)"]


async def test_notices_that_a_broker_refuses_do_not_feed_on_themselves(tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.notify.losses.PAUSES", (0.0,))
    (tmp_path / "acl").write_text("topic m/#\ntopic plantgate/#\n")
    with Mosquitto(tmp_path, f"allow_anonymous true\nacl_file {tmp_path / 'acl'}") as broker:
        sections = {
            "connections": {"broker": {"type": "mqtt", "url": broker.url, "forwardTopics": ["alerts"]}},
            "notifications": {
                "channels": {"room": {"type": "mqtt", "connection": "broker", "topic": "alerts"}}
            },
        }
        async with site_with(
            tmp_path, broker, alarm_config(broker, None, {"tell": TELL}, **sections)
        ) as site:
            await site.send("a")
            await eventually(lambda: site.gateway.connections.outboxes["broker"].drops.counts.total() >= 2)
            site.gateway.faults.look()
            assert len(await site.told("dropped")) == 1


async def test_a_denied_status_topic_does_not_hide_a_denied_forward(tmp_path):
    """With no queue limit, as here, some versions of Mosquitto hang up on what they deny."""
    (tmp_path / "acl").write_text("topic m/#\n")
    with Mosquitto(tmp_path, f"allow_anonymous true\nacl_file {tmp_path / 'acl'}") as broker:
        connections = {"broker": {"type": "mqtt", "url": broker.url, "forwardTopics": ["alerts"]}}
        nodes = {"out": {"type": "forward", "connection": "broker", "topic": "alerts"}}
        config = alarm_config(broker, None, nodes, connections=connections)
        async with site_with(tmp_path, broker, config) as site:
            await site.send("a", "b")
            await eventually(lambda: site.gateway.connections.outboxes["broker"].drops.counts.total() == 2)
            await eventually(lambda: site.gateway.status()["ready"])


async def test_failed_runs_that_are_held_back_as_a_count_are_told_once_after_a_crash(
    tmp_path, broker, monkeypatch
):
    monkeypatch.setattr("gateway.notify.losses.PAUSES", (3600.0,))
    config = alarm_config(broker, None, {"tell": TELL | {"next": "broken"}, "broken": BROKEN})
    with monkeypatch.context() as crash:
        crash.setattr("gateway.notify.losses.LossReports.tell_all", lambda _: None)
        async with site_with(tmp_path, broker, config) as site:
            await site.send(*"abcd")
            await site.reaches(failed=4)
    for _ in range(2):
        async with site_with(tmp_path, broker, config) as site:
            assert await site.told("run_failed") == [
                "p: 1 run failed with EXPRESSION_ERROR",
                "p: 3 runs failed with EXPRESSION_ERROR",
            ]
