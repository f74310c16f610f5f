"""Tags that come in a keyed list, through the whole gateway: alarms, buffers, guards and scenarios."""

import asyncio
import json
import time

import aiomqtt
import pytest

from gateway.config.load import load
from gateway.config.problems import ConfigError
from gateway.core.calls import Caller
from gateway.core.identity import OWNER
from gateway.core.message import Origin
from support.command import ForkedCommand
from support.gateway import running, write_config
from support.waiting import eventually

CONFIG = """
connections:
  broker: {type: mqtt, url: "URL", forwardTopics: ["out/#"]}
tags:
  kiln: {connection: broker, address: kiln, each: rows, keyPath: id, valuePath: v, timePath: t, maxAge: 1m}
  kiln.shut: {connection: broker, address: kiln, valuePath: 'rows[?@.id=="shut"].v', maxAge: 1m}
  kiln.fan:
    connection: broker
    address: kiln
    valuePath: 'rows[?@.id=="fan"].v'
    maxAge: 1m
    commandTopic: set/fan
pipelines:
  hot:
    trigger: {type: threshold, tags: kiln.temp, above: 900}
    nodes:
      out: {type: forward, connection: broker, topic: out/alarm, payload: "{{ trigger.state }}"}
functions:
  set_fan:
    type: write
    tag: kiln.fan
    limits: {min: 0, max: 100}
    interlocks: ['$tags["kiln.shut"].value == true']
    readBack: {settle: 0s}
"""


async def test_a_peak_in_a_batch_alarms_and_keys_guard_and_confirm_a_write(tmp_path, broker):
    async with (
        running(tmp_path, CONFIG.replace("URL", broker.url)) as gateway,
        aiomqtt.Client("127.0.0.1", broker.port) as device,
    ):
        await device.subscribe([("out/#", 1), ("set/#", 1)])

        async def report(*rows):
            items = [{"id": key, "v": value, "t": time.time() - age} for key, value, age in rows]
            await device.publish("kiln", json.dumps({"rows": items}), qos=1)

        async def heard():
            return (await anext(device.messages)).payload

        async def set_fan():
            caller = Caller(OWNER, "allow", Origin(gateway.clock.now()))
            result = await gateway.functions["set_fan"].call({"value": 40}, caller)
            return (await gateway.writes.get(result.write)).state

        await report(("temp", 880, 0), ("temp", 950, 1), ("temp", 870, 2), ("fan", 30, 0), ("shut", False, 0))
        assert [await heard(), await heard()] == [b"raised", b"cleared"]
        assert gateway.tags.get("kiln.temp").value == 880
        assert await set_fan() == "refused"
        await report(("shut", True, 0))
        await eventually(lambda: gateway.tags.get("kiln.shut").value)
        writing = asyncio.create_task(set_fan())
        assert await heard() == b"40"
        await report(("temp", 40, 0))
        await eventually(lambda: gateway.tags.get("kiln.temp").value == 40)
        assert gateway.tags.get("kiln.fan").value == 30
        await report(("temp", 41, 0), ("fan", 40, 0))
        assert await writing == "confirmed"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "functions:",
            "functions:\n  p: {type: publish, connection: broker, topic: kiln}",
            "feeds kiln.*, which a guard",
        ),
        ("tag: kiln.fan", "tag: kiln.temp", "member of the family 'kiln'"),
        ("tag: kiln.fan", "tag: kiln", "like 'kiln.KEY'"),
        ("each: rows", "each: 'rows['", r"is not a path.*\n1 error"),
    ],
)
def test_check_understands_members(tmp_path, old, new, message):
    with pytest.raises(ConfigError, match=message):
        load(write_config(tmp_path, CONFIG.replace("URL", "mqtt://broker").replace(old, new)))


async def test_a_scenario_sets_members_by_name(tmp_path):
    command = ForkedCommand(write_config(tmp_path, CONFIG.replace("URL", "mqtt://127.0.0.1:1")))
    steps = [{"set": {"kiln.temp": 950}}, {"expect": {"forwards": [{"payload": "raised"}]}}]
    (tmp_path / "a.test.yaml").write_text(json.dumps({"scenarios": [{"name": "Hot", "steps": steps}]}))
    ran = await command("test")
    assert (ran.status, "1 passed" in ran.out) == (0, True), ran
