"""Ways round a rule that ordinary events could open, tried on the whole daemon."""

import asyncio
import threading

import aiomqtt
import pytest

from connectors.contract import Sample
from gateway.api.tokens import AccessTokens
from gateway.api.users import Users
from gateway.config.load import load
from gateway.core.calls import Caller
from gateway.core.failure import Failure
from gateway.core.identity import OWNER
from gateway.core.message import Origin
from support import model as scripted
from support.api import PASSWORD, log_in, over_socket, over_tcp, token_for
from support.gateway import finished, running, start, write_config
from support.plc import running_plc
from support.sparkplug import Tahu
from support.waiting import eventually

PLC = """
connections:
  plc: {type: opcua, url: "URL", security: none, publishingInterval: 20ms}
tags:
  sp: {connection: plc, address: "nsu=urn:oven;s=Setpoint"}
  alias: {connection: plc, address: "ns=INDEX;s=Setpoint"}
functions:
  set: {type: write, tag: sp, description: Heat., limits: {min: 150, max: 220}, readBack: {settle: 0s}}
  both: {type: write, tag: sp, limits: {min: 150, max: 220}, readBack: {settle: 0s}, approval: {count: 2}}
roles:
  Robot: {execute: [set]}
  Engineer: {permissions: ["agent_approval:read", "agent_approval:decide"]}
"""

MQTT = """
connections:
  broker: {type: mqtt, url: "URL"}
tags:
  speed: {connection: broker, address: belt/state, valuePath: speed, commandTopic: belt/set, maxAge: 1m}
  load: {connection: broker, address: belt/state, valuePath: load}
  belt: {connection: broker, address: "belt/#"}
functions:
  set: {type: write, tag: speed, limits: {min: 0, max: 10}, readBack: {settle: 0s, tolerance: 0.1}}
  blind: {type: write, tag: speed, limits: {min: 0, max: 10, maxStep: 3}, readBack: false}
"""


@pytest.fixture
async def plc():
    async with running_plc() as plc:
        yield plc


def config_for(plc, more=""):
    return PLC.replace("URL", plc.url).replace("INDEX", str(plc.node("Setpoint").NamespaceIndex)) + more


async def call(gateway, name, mode="allow", trigger=None, **arguments):
    caller = Caller(OWNER, mode, Origin(gateway.clock.now()), trigger=trigger)
    return await gateway.writes.get((await gateway.functions[name].call(arguments, caller)).write)


def unpaused(config):
    return config.replace("description: Heat.,", "description: Heat., operatorPause: 0s,")


async def turn_down(gateway, plc):
    """An operator's change. The value found on connecting starts nothing."""
    await eventually(lambda: gateway.tags.get("sp").value and gateway.tags.get("alias").value)
    await plc.set("Setpoint", 175.0)


async def first_refusal(gateway):
    return (await eventually(lambda: gateway.writes.list(["refused"])))[-1]


async def test_a_loop_through_a_second_tag_on_the_address_is_broken(tmp_path, plc):
    creep = """
pipelines:
  creep:
    runAs: Robot
    trigger: {type: onChange, tags: [alias]}
    nodes:
      up: {type: tool, function: set, inputs: {value: "{{ trigger.value + 1 }}"}, writeMode: allow}
"""
    async with running(tmp_path, unpaused(config_for(plc, creep))) as gateway:
        await turn_down(gateway, plc)
        assert ((await first_refusal(gateway)).code, plc.written("Setpoint")) == ("LOOP", [176])


async def test_a_loop_through_a_started_pipeline_is_broken(tmp_path, plc):
    """The real SDK, with scripted replies."""
    pipelines = """  Starter: {start: [raise]}
pipelines:
  watch:
    runAs: Starter
    trigger: {type: onChange, tags: [sp]}
    nodes:
      ai: {type: ai.agent, model: llm-prod/claude-sonnet-5-6, toolNames: [start_raise], writeMode: allow}
  raise:
    public: true
    runAs: Robot
    trigger: {type: manual}
    nodes:
      up: {type: tool, function: set, inputs: {value: "{{ $tags.sp.value + 1 }}"}, writeMode: allow}
"""
    with scripted.scripted(scripted.call("start_raise"), scripted.answer(answer="Done.")) as model:
        config = unpaused(config_for(plc, pipelines + scripted.accounts_yaml(model)))
        async with running(tmp_path, config) as gateway:
            await turn_down(gateway, plc)
            assert ((await first_refusal(gateway)).code, plc.written("Setpoint")) == ("LOOP", [176])


@pytest.mark.parametrize(
    ("old", "new", "written"),
    [("allow", "shadow", []), ("runAs: Robot", "runAs: Other", []), ("Heat.", "Warm.", [185])],
)
async def test_a_reload_reaches_an_agent_that_is_still_thinking(tmp_path, plc, old, new, written):
    """The real SDK, with scripted replies."""
    pipelines = """  Other: {execute: [set]}
pipelines:
  ask:
    runAs: Robot
    trigger: {type: manual}
    nodes:
      ai: {type: ai.agent, model: llm-prod/claude-sonnet-5-6, toolFunctionIDs: [set], writeMode: allow}
"""
    reloaded = threading.Event()
    replies = scripted.each_turn(scripted.call("set", value=185), *[scripted.answer(answer="Done.")] * 2)
    with scripted.scripted(lambda request: reloaded.wait(30) and replies(request)) as model:
        config = config_for(plc, pipelines + scripted.accounts_yaml(model))
        async with running(tmp_path, config) as gateway:
            run = await start(gateway, "ask")
            await eventually(lambda: model.requests)
            await gateway.reload(load(write_config(tmp_path, config.replace(old, new))))
            reloaded.set()
            await finished(gateway, run)
            [write] = await gateway.writes.list()
    assert (plc.written("Setpoint"), write.code) == (written, None if written else "RECONFIGURED")


async def test_rewording_a_function_does_not_void_its_proposal(tmp_path, plc):
    async with running(tmp_path, config_for(plc)) as gateway:
        write = await call(gateway, "set", "approval", value=185)
        await gateway.reload(load(write_config(tmp_path, config_for(plc).replace("Heat.", "Warm."))))
        assert (await gateway.writes.approve(write.id, OWNER)).state == "confirmed"


async def test_two_people_approve_what_they_saw_and_are_told_of_each_value_once(tmp_path, plc):
    async with running(tmp_path, config_for(plc)) as gateway:
        approve = f"/api/approvals/{(await call(gateway, 'both', value=185)).id}/approve"
        await Users(gateway.store).add("ann", PASSWORD, ["Engineer"])
        _, token = await AccessTokens(gateway.store).create("ANN")
        async with (
            over_tcp(gateway, token) as ann,
            over_tcp(gateway) as console,
            over_tcp(gateway, await token_for(gateway, "bob", "Engineer")) as bob,
            over_socket(gateway) as owner,
        ):
            await log_in(console, "Ann")
            assert (await ann.post(approve)).json()["state"] == "pending"
            assert "a different person" in (await console.post(approve)).text
            assert (await bob.post(approve, json={"value": "215.50"})).json()["state"] == "pending"
            assert "bob changed the value to 215.5" in (await owner.post(approve)).text
            assert plc.writes == []
            assert (await owner.post(approve, json={"value": 215.5})).json()["state"] == "confirmed"
        await gateway.notifier.flush()
        titles = [notice.title for notice in await gateway.notifier.feed(OWNER) if notice.kind == "approval"]
    assert titles == ["Approval needed: both = 215.5", "Approval needed: both = 185.0"]


@pytest.fixture
async def belt(tmp_path, broker):
    async with (
        aiomqtt.Client("127.0.0.1", broker.port) as device,
        running(tmp_path, MQTT.replace("URL", broker.url)) as gateway,
    ):

        async def report(speed):
            await device.publish("belt/state", f'{{"speed": {speed}, "load": 1}}', qos=1)
            await eventually(lambda: gateway.tags.get("speed").value == speed)

        await device.subscribe("belt/set", 1)
        await report(5)
        yield gateway, device, report


async def test_a_setpoint_that_wavers_within_its_tolerance_can_be_approved(belt):
    gateway, device, report = belt
    write = await call(gateway, "set", "approval", value=6)
    await report(5.02)
    assert (await call(gateway, "set", "approval", value=6)).id == write.id
    approving = asyncio.create_task(gateway.writes.approve(write.id, OWNER))
    await report(float((await asyncio.wait_for(anext(device.messages), 10)).payload))
    assert (await approving).state == "confirmed"


async def test_a_number_typed_as_text_reaches_a_topic_that_has_no_type(belt):
    gateway, device, _ = belt
    write = await call(gateway, "blind", "approval", value=6)
    assert (await gateway.writes.approve(write.id, OWNER, "6.50")).value == 6.5
    assert (await anext(device.messages)).payload == b"6.5"


async def test_a_step_is_not_measured_from_a_value_that_the_last_write_overtook(belt):
    gateway, _, report = belt
    assert (await call(gateway, "blind", value=8)).state == "accepted"
    assert (await call(gateway, "blind", value=2)).code == "BAD_QUALITY"
    await report(8)
    assert (await call(gateway, "blind", value=2)).code == "STEP"


async def test_a_loop_through_a_family_is_broken_but_another_field_is_news(belt):
    gateway, _, report = belt
    await call(gateway, "blind", value=6)
    await report(6)
    for tag, code in [("belt/state", "LOOP"), ("load", None)]:
        assert (await call(gateway, "blind", trigger={"tag": tag, "value": 1}, value=7)).code == code


async def test_a_redelivered_report_from_before_a_write_is_no_operator(belt):
    gateway, _, report = belt
    before = gateway.tags.get("speed")
    await call(gateway, "blind", value=6)
    await report(6)
    redelivered = Sample(before.tag, before.value, "good", before.time, before.received, replayed=True)
    gateway.lane.deliver([redelivered], gateway.clock.now())
    await report(6)
    assert (await call(gateway, "blind", value=7)).code is None


async def test_an_old_retained_value_is_no_operator(tmp_path, broker):
    config = MQTT.replace('"URL"', f'"{broker.url}", qos: 0')
    async with aiomqtt.Client("127.0.0.1", broker.port) as device:
        await device.publish("belt/state", '{"speed": 2}', qos=1, retain=True)
        async with running(tmp_path, config) as gateway:
            await eventually(lambda: gateway.tags.get("speed").value == 2)
            await device.publish("belt/state", '{"speed": 5}', qos=1)
            await eventually(lambda: gateway.tags.get("speed").value == 5)
            assert (await call(gateway, "blind", value=6)).code is None


async def test_a_sparkplug_write_is_confirmed_by_its_echo_and_blocked_by_a_death(tmp_path, broker):
    config = f"""
        connections:
          broker: {{type: mqtt, url: "{broker.url}", sparkplug: {{rebirth: false}}}}
        tags:
          sp: {{connection: broker, address: spBv1.0/Plant/Edge/Oven, metric: Setpoint}}
          oven: {{connection: broker, address: spBv1.0/Plant/Edge/Oven}}
        functions:
          set: {{type: write, tag: sp, limits: {{min: 150, max: 220, maxStep: 10}}, readBack: {{settle: 0s}}}}
          hasty: {{type: write, tag: sp, limits: {{min: 150, max: 220}}, readBack: {{within: 300ms}}}}
    """
    with Tahu() as tahu:
        async with aiomqtt.Client("127.0.0.1", broker.port) as edge, running(tmp_path, config) as gateway:

            async def send(topic, seq, **metric):
                await edge.publish(f"spBv1.0/Plant/{topic}", tahu.encode([metric], seq=seq))

            await edge.subscribe("spBv1.0/Plant/DCMD/Edge/Oven")
            assert (await call(gateway, "set", value=185)).code == "LINK_DOWN"
            await send("NBIRTH/Edge", 0, name="bdSeq", type="Int64", value=1)
            await send("DBIRTH/Edge/Oven", 1, name="Setpoint", alias=7, type="Float", value=180)
            await eventually(lambda: gateway.tags.get("sp").value == 180)

            writing = asyncio.create_task(call(gateway, "set", value=185.1))
            [command] = tahu.decode((await anext(edge.messages)).payload)["metrics"]
            assert (command["alias"], command["value"]) == ("7", pytest.approx(185.1))
            await send("DDATA/Edge/Oven", 2, alias=7, type="Float", value=command["value"])
            assert (await writing).state == "confirmed"
            echo = {"tag": "spBv1.0/Plant/Edge/Oven.Setpoint", "value": 185.1}
            assert (await call(gateway, "set", trigger=echo, value=186)).code == "LOOP"

            # A node reports only changes, so it says nothing of a value that it already holds.
            assert (await call(gateway, "hasty", value=185.1)).state == "confirmed"
            await anext(edge.messages)

            parked = await call(gateway, "set", "approval", value=190)
            await send("NDEATH/Edge", 3, name="bdSeq", type="Int64", value=1)
            await eventually(lambda: gateway.tags.get("sp").quality == "bad")
            with pytest.raises(Failure, match="is offline"):
                await gateway.writes.approve(parked.id, OWNER)
            assert len(edge.messages) == 0
