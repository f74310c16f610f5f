"""A value that only seems to hold, since its link or device has fallen silent, moves nothing by itself."""

from contextlib import asynccontextmanager

import pytest

from gateway.core.identity import OWNER
from gateway.runtime import held_values
from support.gateway import running
from support.listener import listening
from support.plc import running_plc
from support.proxy import Proxy
from support.sparkplug import Tahu
from support.waiting import eventually

CONFIG = """
connections:
  plc: {{type: opcua, url: 'opc.tcp://127.0.0.1:{plc}', security: none, publishingInterval: 20ms}}
  far_plc: {{type: opcua, url: 'opc.tcp://127.0.0.1:{far_plc}', security: none, publishingInterval: 20ms}}
  broker: {{type: mqtt, url: 'mqtt://127.0.0.1:{broker}'}}
tags:
  stop: {{connection: plc, address: 'nsu=urn:oven;s=Stop'}}
  count: {{connection: plc, address: 'nsu=urn:oven;s=Count'}}
  far: {{connection: far_plc, address: 'nsu=urn:oven;s=Open'}}
  door: {{connection: broker, address: door}}
  shut: {{connection: broker, address: spBv1.0/Plant/Edge, metric: Shut}}
  ajar: {{expr: '$tags.door.value == 1'}}
functions:
  stop: {{type: pulse, tag: stop, length: 50ms, interlocks: {interlocks}}}
roles: {{Line: {{execute: [stop]}}}}
pipelines:
  p:
    runAs: Line
    trigger: {trigger}
    nodes: {{{first}it: {{type: tool, function: stop, writeMode: allow}}}}
"""
COUNTED = "{type: onChange, tags: count}"
WAYS_TO_HOLD = {
    "a gate": ("{type: onChange, tags: count, while: '$tags.door.value == 1'}", ""),
    "an expression": ("{type: threshold, if: '$tags.count.value > 0 and $tags.door.value == 1'}", ""),
    "a calculated tag": ("{type: threshold, if: '$tags.count.value > 0 and $tags.ajar.value'}", ""),
    "a node": (COUNTED, "open: {type: condition, if: '$tags.door.value == 1', next: {true: it}}, "),
    "another PLC": ("{type: onChange, tags: count, while: '$tags.far.value'}", ""),
}


@pytest.fixture
async def plc():
    async with running_plc() as plc:
        await plc.add("Count", 0, "Int32")
        await plc.add("Open", True)
        await plc.add("Stop", False)
        yield plc


@pytest.fixture
def site(tmp_path, plc, broker):
    @asynccontextmanager
    async def start(trigger, first="", interlocks=()):
        async with Proxy(broker.port) as cable, Proxy(plc.port) as far, listening(broker.port) as device:
            ports = {"plc": plc.port, "far_plc": far.port, "broker": cable.port}
            config = CONFIG.format(trigger=trigger, first=first, interlocks=[*interlocks], **ports)
            async with running(tmp_path, config) as gateway:
                await eventually(
                    lambda: gateway.tags.get("far").value and gateway.tags.get("count").value == 0
                )

                def pull_cables():
                    cable.silent = far.silent = True

                yield gateway, device, pull_cables
                cable.cut()
                far.cut()

    return start


@pytest.fixture
def impatient(monkeypatch):
    """Call it once no answer can come."""
    return lambda: monkeypatch.setattr(held_values, "ANSWER_WITHIN", 0.05)


async def outcome(gateway):
    async def ended():
        return [write for write in await gateway.writes.list() if write.state != "sending"]

    [write] = await eventually(ended)
    return write


@pytest.mark.parametrize("way", WAYS_TO_HOLD)
@pytest.mark.parametrize("is_pulled", [False, True])
async def test_a_value_that_is_taken_to_hold_needs_its_link_to_answer(site, plc, impatient, way, is_pulled):
    async with site(*WAYS_TO_HOLD[way]) as (gateway, device, pull_cables):
        await device.publish("door", 1)
        await eventually(lambda: gateway.tags.get("door").value)
        if is_pulled:
            pull_cables()
            impatient()
        await plc.set("Count", 1)
        write = await outcome(gateway)
    assert (write.code, plc.written("Stop")) == (("SILENT", []) if is_pulled else (None, [True, False]))


async def test_a_delay_that_runs_out_behind_a_pulled_cable_presses_nothing(site, plc, impatient):
    async with site("{type: threshold, tags: door, above: 0, onDelay: 500ms}") as (gateway, device, pull):
        gateway.live["p"].entrance.taps.append(lambda _: (pull(), impatient()))
        await device.publish("door", 1)
        write = await outcome(gateway)
    assert (write.code, plc.written("Stop")) == ("SILENT", [])
    assert "broker did not answer" in write.detail


async def test_a_link_that_has_answered_is_not_doubted_after_a_restart(site, plc):
    trigger, review = (
        "{type: threshold, tags: door, above: 0, onDelay: 100ms}",
        "ask: {type: review, next: it}, ",
    )
    async with site(trigger, review) as (gateway, device, _):
        await device.publish("door", 1)
        await eventually(lambda: gateway.runs.counts("p")["waiting"])
    async with site(trigger, review) as (gateway, _, _):
        [pending] = await gateway.reviews.awaiting(OWNER)
        await gateway.reviews.decide(pending.id, OWNER, True)
        assert (await outcome(gateway)).state == "confirmed"


async def test_a_stop_before_the_answer_leaves_the_doubt(site, plc):
    trigger, review = (
        "{type: threshold, tags: door, above: 0, onDelay: 100ms}",
        "ask: {type: review, next: it}, ",
    )
    async with site(trigger, review) as (gateway, device, pull_cables):
        gateway.live["p"].entrance.taps.append(lambda _: pull_cables())
        await device.publish("door", 1)
        await eventually(lambda: gateway.runs.counts("p")["running"])
        await gateway.runs.close()
    async with site(trigger, review) as (gateway, _, _):
        [pending] = await eventually(lambda: gateway.reviews.awaiting(OWNER))
        await gateway.reviews.decide(pending.id, OWNER, True)
        assert (await outcome(gateway)).code == "SILENT"


async def test_a_silence_alarm_still_acts_behind_a_pulled_cable(site, plc):
    async with site("{type: silence, tags: door, for: 500ms}") as (gateway, _, pull_cables):
        pull_cables()
        assert (await outcome(gateway)).state == "confirmed"


async def test_a_sparkplug_interlock_does_not_hold_behind_a_pulled_cable(site, plc):
    """The payload is Eclipse Tahu's."""
    async with site(COUNTED, interlocks=["$tags.shut.value"]) as (gateway, node, pull_cables):
        with Tahu() as tahu:
            birth = tahu.encode([{"name": "Shut", "type": "Boolean", "value": True}], seq=0)
        await node.publish("spBv1.0/Plant/NBIRTH/Edge", birth)
        await eventually(lambda: gateway.tags.get("shut").value)
        await plc.set("Count", 1)
        assert (await outcome(gateway)).state == "confirmed"
        pull_cables()
        await plc.set("Count", 2)

        async def refusals():
            return [write.code for write in await gateway.writes.list() if write.code]

        assert await eventually(refusals) == ["INTERLOCK"]
    assert plc.written("Stop") == [True, False]
