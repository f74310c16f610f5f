"""The installed command on brokers that hang up on whatever their access rules deny."""

import json
from contextlib import asynccontextmanager
from uuid import uuid4

import pytest

from support.command import Command
from support.gateway import write_config
from support.guarded_brokers import LOGIN
from support.listener import listening
from support.sparkplug import TahuNode
from support.waiting import eventually


def installed(folder, broker, tags, connection=(), **sections):
    site = {"type": "mqtt", "url": broker.url, "forwardTopics": ["out/#"], **LOGIN, **dict(connection)}
    tags = {name: {"connection": "site", **tag} for name, tag in tags.items()}
    config = {"connections": {"site": site}, "tags": tags, **sections}
    return Command(
        write_config(folder, "".join(f"{key}: {json.dumps(value)}\n" for key, value in config.items()))
    )


def forwarding(topic, qos=1):
    node = {"type": "forward", "connection": "site", "topic": topic, "qos": qos}
    return {"trigger": {"type": "sample", "tags": ["x"]}, "nodes": {"out": node}}


async def connection_of(plantgate):
    """`status` fails while there is a problem, and before the daemon answers."""
    ran = await plantgate("status", "--json")
    return json.loads(ran.out or "{}").get("connections", {}).get("site", {})


@asynccontextmanager
async def running(plantgate):
    async def is_subscribed():
        assert daemon.returncode is None, log_file.read_text()
        return (await connection_of(plantgate)).get("state") == "subscribed"

    log_file = plantgate.config.with_suffix(".log")
    with log_file.open("a") as log:
        daemon = await plantgate.spawn("run", stderr=log)
    try:
        await eventually(is_subscribed, timeout=60)
        yield
    finally:
        if daemon.returncode is None:
            daemon.terminate()
        await daemon.wait()


async def problems(plantgate, subject):
    async def once_raised():
        site = await connection_of(plantgate)
        return site["state"] == "subscribed" and subject in site["problems"] and site["problems"]

    return await eventually(once_raised)


async def tag_is(plantgate, name, value):
    async def is_so():
        return any((tag["tag"], tag["value"]) == (name, value) for tag in await plantgate.json("tags"))

    await eventually(is_so)


@pytest.mark.parametrize("qos", [1, 0])
async def test_a_denied_forward_costs_only_itself_restarts_included(tmp_path, broker, qos):
    pipelines = {"denied": forwarding("out/denied", qos), "allowed": forwarding("out/allowed")}
    plantgate = installed(tmp_path, broker, {"x": {"address": "lab/x"}}, pipelines=pipelines)
    async with listening(broker.port, "out/#") as plant:

        def arrived():
            return list(
                dict.fromkeys(each["value"] for each in plant.payloads() if each["value"] is not None)
            )

        async def is_named():
            await plant.publish("lab/x", 0)
            return "denied topics" in (await connection_of(plantgate))["problems"]

        for start in (0, 40):
            async with running(plantgate):
                for value in range(start, start + 40):
                    await plant.publish("lab/x", value)
                await eventually(lambda: arrived() == list(range(start + 40)))  # noqa: B023
                await eventually(is_named)
                [(_, text)] = (await problems(plantgate, "denied topics")).items()
                assert "to out/denied, so" in text
                await plant.publish("lab/x", 1)
                await tag_is(plantgate, "x", 1)
    assert "clientId" not in plantgate.config.with_suffix(".log").read_text()


async def test_a_denied_notification_does_not_hold_up_forwards(tmp_path, broker):
    tell = {"trigger": {"type": "sample", "tags": ["x"]}, "nodes": {"n": {"type": "notify", "text": "Hot"}}}
    plantgate = installed(
        tmp_path,
        broker,
        {"x": {"address": "lab/x"}},
        pipelines={"tell": tell, "pass": forwarding("out/allowed")},
        notifications={
            "channels": {"pager": {"type": "mqtt", "connection": "site", "topic": "out/denied/pager"}}
        },
    )
    async with listening(broker.port, "out/#") as plant, running(plantgate):
        await plant.publish("lab/x", 1)
        assert "out/denied/pager" in (await problems(plantgate, "denied topics"))["denied topics"]
        await plant.publish("lab/x", 2)
        await eventually(lambda: 2 in [each["value"] for each in plant.payloads()])


@pytest.mark.parametrize("protocol", [None, "3.1.1"])
async def test_a_denied_subscription_and_status_topic_cost_only_themselves(tmp_path, broker, protocol):
    tags = {name: {"address": f"lab/{name}"} for name in ("before", "denied", "after")}
    plantgate = installed(tmp_path, broker, tags, {"statusTopic": "readonly/status", "protocol": protocol})
    checked = await plantgate("check", "--connect")
    assert (checked.status, checked.out.count("refused the subscription")) == (1, 1), checked
    async with listening(broker.port) as plant:
        for value in (1, 2):
            async with running(plantgate):
                found = await problems(plantgate, "subscriptions")
                assert set(found) == {"subscriptions", "status topic"}
                assert "1 of 3 subscriptions: lab/denied " in found["subscriptions"]
                for name in ("before", "after"):
                    await plant.publish(f"lab/{name}", value)
                    await tag_is(plantgate, name, value)


async def test_a_denied_rebirth_request_or_command_leaves_other_nodes_working(tmp_path, broker):
    groups = {"locked": "readonly", "open": f"Plant{uuid4().hex[:6]}"}
    tags = {
        name: {"address": f"spBv1.0/{group}/Edge/Oven", "metric": "Setpoint"}
        for name, group in groups.items()
    }
    functions = {name: {"type": "write", "tag": name, "limits": {"min": 150, "max": 220}} for name in tags}
    call = {"type": "tool", "inputs": {"value": 186, "reason": "wet"}, "writeMode": "allow"}
    pipelines = {
        name: {"runAs": "Baker", "trigger": {"type": "manual"}, "nodes": {"set": call | {"function": name}}}
        for name in tags
    }
    sections = {"functions": functions, "roles": {"Baker": {"execute": list(tags)}}, "pipelines": pipelines}
    plantgate = installed(tmp_path, broker, tags, {"sparkplug": {"hostId": "gw"}}, **sections)
    with TahuNode(broker, groups["open"], compression="GZIP") as node:
        async with running(plantgate):
            found = await problems(plantgate, "denied topics")
            assert list(found) == ["denied topics"]
            assert "to spBv1.0/readonly/NCMD/Edge, so" in found["denied topics"]
            await tag_is(plantgate, "open", 180)
            with TahuNode(broker, groups["locked"]) as locked:
                await tag_is(plantgate, "locked", 180)
                for name in tags:
                    await plantgate("start", name, "--wait")
            writes = {write["function"]: write["state"] for write in await plantgate.json("writes", "list")}
    assert writes == {"locked": "unknown", "open": "confirmed"}
    assert (locked.commands, node.commands) == ([], [{"alias": 1, "value": 186}])


async def test_a_session_expiry_that_rabbitmq_cuts_short_is_reported(tmp_path, rabbitmq):
    plantgate = installed(tmp_path, rabbitmq, {"x": {"address": "lab/x"}}, {"sessionExpiry": "7d"})
    checked = await plantgate("check", "--connect")
    assert (checked.status, "sessionExpiry: 86400s" in checked.out) == (1, True), checked
    async with running(plantgate):
        assert "for 86,400 s" in (await problems(plantgate, "session expiry"))["session expiry"]
