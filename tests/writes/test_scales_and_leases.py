"""Scales, leases, shadow mode and reloads as plants really have them, judged by the PLC's own record."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from gateway.core.calls import Caller
from gateway.core.identity import OWNER
from gateway.core.message import Origin
from gateway.daemon import reload
from support.gateway import running, write_config
from support.plc import running_plc
from support.waiting import eventually

CONFIG = """
connections:
  plc: {{type: opcua, url: "{url}", security: none, publishingInterval: 20ms}}
tags:
  valve: {{connection: plc, address: "nsu=urn:oven;s=Valve", scale: 0.0036168981481481, unit: "%"}}
  tenths: {{connection: plc, address: "nsu=urn:oven;s=Valve", scale: 0.1}}
  mash:
    connection: plc
    address: "nsu=urn:oven;s=Mash"
    scale: {{factor: 1.8, offset: 32}}
    unit: °F
    description: The mash tun's jacket
  pump: {{connection: plc, address: "nsu=urn:oven;s={pump}"}}
  auto: {{connection: plc, address: "nsu=urn:oven;s=Auto"}}
functions:
  set: {{{function}}}
"""


@pytest.fixture
async def plc():
    async with running_plc() as plc:
        await plc.add("Valve", 0, "Int16")
        await plc.add("Mash", 20.0, "Float")
        await plc.add("Pump", False)
        await plc.add("Spare", False)
        yield plc


def writing(tag, limits, more=""):
    return f"type: write, tag: {tag}, limits: {{{limits}}}, readBack: {{settle: 0s}}, {more}"


@pytest.fixture
def site(tmp_path, plc):
    @asynccontextmanager
    async def start(function):
        async with running(tmp_path, CONFIG.format(url=plc.url, pump="Pump", function=function)) as gateway:
            await eventually(lambda: gateway.tags.get("mash").value)
            yield gateway

    return start


async def call(gateway, mode="allow", **arguments):
    answer = await gateway.functions["set"].call(arguments, Caller(OWNER, mode, Origin(gateway.clock.now())))
    return await gateway.writes.get(answer.write)


async def test_a_percentage_goes_to_the_nearest_raw_step_within_the_limits(site, plc):
    async with site(writing("valve", "min: 10, max: 60")) as gateway:
        outcomes = [await call(gateway, value=value) for value in (40, 33.3, 60, 10, 60.001, 9.999)]
    assert [each.state for each in outcomes] == ["confirmed"] * 4 + ["refused"] * 2
    assert plc.written("Valve") == [11059, 9207, 16588, 2765]  # 60 % is 16588.8, and 10 % is 2764.8


async def test_a_digit_that_the_plc_cannot_hold_is_refused_with_the_values_that_it_can(site, plc):
    async with site(writing("tenths", "min: 0, max: 200")) as gateway:
        write = await call(gateway, value=185.33)
    assert (write.code, plc.writes) == ("UNSUITABLE", [])
    assert "185.3 or 185.4" in write.detail


async def test_a_scaled_float_takes_its_own_limits_and_never_passes_them(site, plc):
    async with site(writing("mash", "min: 33, max: 100")) as gateway:
        outcomes = [await call(gateway, value=value) for value in (100, 33, 100.00001)]
    assert [each.state for each in outcomes] == ["confirmed", "confirmed", "refused"]
    assert all(33 <= raw * 1.8 + 32 <= 100 for raw in plc.written("Mash"))


@pytest.mark.parametrize(
    ("tag", "values", "allowed", "other"),
    [("mash", [68, 100], 100, 101), ("valve", [40], 40, 41), ("pump", [1], 1, 0)],
)
async def test_a_listed_value_is_allowed_however_the_plc_holds_it(site, plc, tag, values, allowed, other):
    async with site(writing(tag, f"values: {values}")) as gateway:
        assert (await call(gateway, value=other)).code == "LIMIT"
        proposal = await call(gateway, "approval", value=allowed)
        assert (await gateway.writes.evidence(proposal.id))["blockedBy"] is None
        assert (await gateway.writes.approve(proposal.id, OWNER)).state == "confirmed"
    assert len(plc.writes) == 1


@pytest.mark.parametrize(
    ("tag", "limits", "interlock", "value", "code"),
    [
        ("tenths", "min: 5, max: 20", "true", 10, "LIMIT"),
        ("pump", "values: [true]", "true", True, "LIMIT"),
        ("pump", "values: [true, false]", "not $tags.pump.value", True, "INTERLOCK"),
        ("tenths", "min: 0, max: 20", "$value > $current", 10, "INTERLOCK"),
        ("tenths", "min: 0, max: 20", "$value > $current or not $tags.auto.value", 10, None),
    ],
)
async def test_a_lease_that_could_never_be_undone_is_not_begun(
    site, plc, tag, limits, interlock, value, code
):
    async with site(writing(tag, limits, f"revertAfter: 1h, interlocks: ['{interlock}']")) as gateway:
        write = await call(gateway, value=value)
    assert (write.code, len(plc.writes)) == (code, code is None)


async def test_an_operators_move_hides_no_proposal_in_shadow(site, plc):
    async with site(writing("tenths", "min: 0, max: 200")) as gateway:
        await plc.set("Valve", 50)
        await eventually(lambda: gateway.tags.get("tenths").value == 5)
        assert (await call(gateway, "shadow", value=10)).state == "shadow"
        assert (await call(gateway, value=10)).code == "OPERATOR"


async def test_a_reload_that_moves_a_button_waits_for_its_release(site, plc, tmp_path):
    function = "type: pulse, tag: pump, length: 500ms"
    async with site(function) as gateway:
        pressing = asyncio.create_task(call(gateway))
        await eventually(lambda: plc.writes)
        write_config(tmp_path, CONFIG.format(url=plc.url, pump="Spare", function=function))
        assert await reload(gateway) is None
        assert (await pressing).state == "confirmed"
    assert (plc.written("Pump"), plc.written("Spare")) == ([True, False], [])


async def test_a_model_is_told_the_unit_the_tags_description_and_the_lease(site):
    async with site(writing("mash", "min: 33, max: 100", "revertAfter: 20m")) as gateway:
        function = gateway.functions["set"]
        value = function.schema_now()["properties"]["value"]["description"]
    assert value == "The new value of mash (The mash tun's jacket), in °F."
    assert function.description == "Write mash. The earlier value is put back after 1,200 s."


async def test_rounding_to_a_raw_step_does_not_break_a_step_of_just_the_limit(site):
    async with site(writing("valve", "min: 0, max: 100, maxStep: 10")) as gateway:
        codes = [(await call(gateway, value=value)).code for value in (10, 5, 15, 25, 35.01)]
    assert codes == [None, None, None, None, "STEP"]


async def test_a_new_unit_does_not_keep_a_lease_from_being_put_back(site, plc, tmp_path):
    function = writing("tenths", "min: 0, max: 20", "revertAfter: 700ms")
    async with site(function) as gateway:
        await call(gateway, value=10)
        config = CONFIG.format(url=plc.url, pump="Pump", function=function)
        write_config(tmp_path, config.replace("scale: 0.1}", "scale: 0.1, unit: Hz, range: [0, 50]}"))
        assert await reload(gateway) is None
        await eventually(lambda: plc.written("Valve") == [100, 0])
