"""A setpoint of an OPC UA server that is polled shows the gateway's writes, and never as an operator's."""

import asyncio
from contextlib import asynccontextmanager

from gateway.core.calls import Caller
from gateway.core.identity import OWNER
from gateway.core.message import Origin
from gateway.sim.profiles import Profile
from support.gateway import running
from support.plc import running_plc
from support.waiting import eventually

CONFIG = """
connections:
  plc: {{type: opcua, url: "{url}", security: none, polling: {polling}}}
functions:
  set: {{type: write, tag: sp, limits: {{min: 0, max: 200, minInterval: 0s}}, readBack: {read_back}}}
tags:
  sp: {{connection: plc, address: "nsu=urn:oven;s=Setpoint"}}
  same: {{connection: plc, address: "nsu=urn:oven;s=Setpoint"}}
"""


@asynccontextmanager
async def polled(folder, plc, polling, read_back="{settle: 0s}", more=()):
    config = CONFIG.format(url=plc.url, polling=polling, read_back=read_back)
    config += "".join(f'  {name}: {{connection: plc, address: "nsu=urn:oven;s={name}"}}\n' for name in more)
    async with running(folder, config) as gateway:
        await eventually(lambda: gateway.tags.get("sp").value == 180)
        yield gateway


async def write(gateway, value):
    caller = Caller(OWNER, "allow", Origin(gateway.clock.now()))
    answer = await gateway.functions["set"].call({"value": value}, caller)
    return await gateway.writes.get(answer.write)


async def test_a_written_value_shows_however_slow_the_polling_is(tmp_path):
    async with running_plc() as plc, polled(tmp_path, plc, "1h") as gateway:
        assert (await write(gateway, 181)).state == "confirmed"
        await eventually(lambda: gateway.tags.get("sp").value == gateway.tags.get("same").value == 181)


async def test_so_does_one_that_the_plc_takes_up_late(tmp_path):
    profile = Profile(clamps=(0, 185))
    async with (
        running_plc(profile) as plc,
        polled(tmp_path, plc, "1h", "{settle: 0s, within: 20s}") as gateway,
    ):
        writing = asyncio.create_task(write(gateway, 190))
        await eventually(lambda: gateway.tags.get("sp").value == 185)
        await plc.set("Setpoint", 190.0)
        assert (await writing).state == "confirmed"
        await eventually(lambda: gateway.tags.get("sp").value == 190)


async def test_a_long_poll_that_a_write_overtakes_is_no_operators_move(tmp_path):
    async with running_plc(Profile(max_per_call=4)) as plc:
        for name in (more := [f"T{number}" for number in range(100)]):
            await plc.add(name, 1.0)
        async with polled(tmp_path, plc, "10ms", more=more) as gateway:
            outcomes = [await write(gateway, value) for value in range(181, 187)]
    assert [(each.state, each.code) for each in outcomes] == [("confirmed", None)] * 6
