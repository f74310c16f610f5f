"""An OPC UA enumeration whose limits list its names, or its numbers, judged by the PLC's own record."""

from contextlib import asynccontextmanager

import pytest
from asyncua.common.structures104 import new_enum

from gateway.core.calls import Caller
from gateway.core.identity import OWNER
from gateway.core.message import Origin
from support.gateway import running
from support.plc import running_plc
from support.waiting import eventually

CONFIG = """
connections:
  plc: {{type: opcua, url: "{url}", security: none, publishingInterval: 20ms}}
tags:
  mode: {{connection: plc, address: "nsu=urn:oven;s=Mode"}}
functions:
  set: {{type: write, tag: mode, limits: {{values: {values}}}, readBack: {{settle: 0s}}, {more}}}
"""
NAMES = "[Off, Manual, Auto]"


@pytest.fixture
async def plc():
    async with running_plc() as plc:
        mode = await new_enum(plc.server, 2, "Duty", ["Off", "Manual", "Auto", "Service"])
        await plc.add("Mode", 1, "Int32", data_type=mode.nodeid)
        yield plc


@pytest.fixture
def site(tmp_path, plc):
    @asynccontextmanager
    async def start(values, more=""):
        async with running(tmp_path, CONFIG.format(url=plc.url, values=values, more=more)) as gateway:
            await eventually(lambda: gateway.tags.get("mode").value)
            yield gateway

    return start


async def call(gateway, value, mode="allow"):
    caller = Caller(OWNER, mode, Origin(gateway.clock.now()))
    return await gateway.writes.get((await gateway.functions["set"].call({"value": value}, caller)).write)


@pytest.mark.parametrize("values", [NAMES, "[0, 1, 2]"])
async def test_a_listed_choice_is_written_by_name_or_by_number_and_no_other(site, plc, values):
    async with site(values) as gateway:
        states = [(await call(gateway, value)).state for value in ("Off", 2, "1")]
        codes = [(await call(gateway, value)).code for value in ("Service", 3, "Of", False)]
    assert (states, plc.written("Mode")) == (["confirmed"] * 3, [0, 2, 1])
    assert codes == ["LIMIT", "LIMIT", "UNSUITABLE", "UNSUITABLE"]


async def test_a_proposal_is_approved_or_edited_within_the_names(site, plc):
    async with site(NAMES, "approval: {holdOff: 0s}") as gateway:
        assert gateway.functions["set"].schema_now()["properties"]["value"]["enum"] == [
            "Off",
            "Manual",
            "Auto",
        ]
        await gateway.writes.approve((await call(gateway, "Auto", "approval")).id, OWNER)
        for proposed, edited in ("Manual", "Off"), ("Auto", 1):
            proposal = await call(gateway, proposed, "approval")
            with pytest.raises(Exception, match="may only be one of"):
                await gateway.writes.approve(proposal.id, OWNER, value="Service")
            await gateway.writes.approve(proposal.id, OWNER, value=edited)
    assert plc.written("Mode") == [2, 0, 1]


async def test_a_lease_goes_back_to_a_listed_name(site, plc):
    async with site(NAMES, "revertAfter: 100ms") as gateway:
        assert (await call(gateway, "Auto")).state == "confirmed"
        await eventually(lambda: plc.written("Mode") == [2, 1])


async def test_a_lease_is_not_begun_from_a_choice_that_is_not_listed(site, plc):
    async with site("[Off, Auto]", "revertAfter: 1h") as gateway:
        assert ((await call(gateway, "Auto")).code, plc.writes) == ("LIMIT", [])
