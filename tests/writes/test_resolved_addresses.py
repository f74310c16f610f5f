"""Locks, limits, doubt and pauses follow the place in the plant, whatever the config calls it."""

import asyncio

import pytest

from gateway.config.load import load
from gateway.core.calls import Caller
from gateway.core.identity import OWNER
from gateway.core.message import Origin
from gateway.writes.kinds import heartbeat
from support.gateway import running, write_config
from support.plc import running_plc
from support.waiting import eventually

SETPOINT = "nsu=urn:oven;s=Setpoint"
SET = "{type: write, tag: TAG, limits: {min: 150, max: 220}, readBack: {settle: 0s}"


@pytest.fixture
async def plc():
    async with running_plc() as plc:
        yield plc


def config(plc, tags, functions):
    """`plc` and `twin` are one server, as only its address shows."""
    connections = {"plc": plc.url, "twin": plc.url.replace("127.0.0.1", "localhost")}
    lines = [
        "connections:",
        *(f'  {n}: {{type: opcua, url: "{url}", security: none}}' for n, url in connections.items()),
    ]
    lines += [
        "tags:",
        *(f'  {name}: {{connection: {on}, address: "{at}"}}' for name, (on, at) in tags.items()),
    ]
    return "\n".join([*lines, "functions:", *(f"  {name}: {text}" for name, text in functions.items())])


def setter(tag, more=""):
    return f"{SET.replace('TAG', tag)}, {more}}}"


async def call(gateway, name, trigger=None, **arguments):
    caller = Caller(OWNER, "allow", Origin(gateway.clock.now()), trigger=trigger)
    return await gateway.writes.get((await gateway.functions[name].call(arguments, caller)).write)


@pytest.mark.parametrize("connection", ["plc", "twin"])
async def test_a_heartbeat_never_lands_on_a_guarded_setpoint(tmp_path, plc, monkeypatch, connection):
    monkeypatch.setattr(heartbeat, "PATIENCE_AT_START", 0.0)
    monkeypatch.setattr(
        "connectors.opcua.settings.OpcUaConnection.may_overlap", lambda *_: False
    )  # past `check`
    tags = {"sp": ("plc", SETPOINT), "alive": (connection, SETPOINT)}
    functions = {"set": setter("sp"), "beat": "{type: heartbeat, tag: alive, every: 50ms, countTo: 100}"}
    async with running(tmp_path, config(plc, tags, functions)) as gateway:
        await eventually(lambda: "is the same address as sp" in str(gateway.status()["problems"]))
    assert plc.writes == []


@pytest.mark.parametrize("connection", ["plc", "twin"])
async def test_a_second_tag_on_an_address_in_doubt_satisfies_no_interlock(tmp_path, plc, connection):
    tags = {"sp": ("plc", SETPOINT), "alias": (connection, SETPOINT), "auto": ("plc", "nsu=urn:oven;s=Auto")}
    functions = {
        "set": setter("sp"),
        "other": "{type: write, tag: auto, limits: {values: [false]}, interlocks: [$tags.alias.value < 200]}",
    }
    async with running(tmp_path, config(plc, tags, functions)) as gateway:
        # As a crash leaves it: committed as `sending`, and perhaps still on its way.
        gateway.writes.on_change.append(lambda w: w.state == "sending" and asyncio.current_task().cancel())
        await asyncio.gather(call(gateway, "set", value=210), return_exceptions=True)
        await eventually(lambda: plc.writes)
    await plc.set("Setpoint", 180.0)
    renamed = config(plc, tags, functions).replace("sp", "renamed")
    async with running(tmp_path, renamed) as gateway:
        [lost] = await gateway.writes.list(["unknown"])
        refused = await call(gateway, "other", value=False)
        assert refused.code == "INTERLOCK" and lost.id in refused.detail
        await gateway.writes.settle(lost.id, OWNER, "failed")
        assert (await call(gateway, "other", value=False)).state == "confirmed"


async def test_one_variable_cannot_have_two_sets_of_limits_under_two_host_names(tmp_path, plc):
    tags = {"sp": ("plc", SETPOINT), "again": ("twin", SETPOINT)}
    async with running(tmp_path, config(plc, tags, {"a": setter("sp"), "b": setter("again")})) as gateway:
        assert [(await call(gateway, name, value=185)).code for name in "ab"] == ["ALIASED"] * 2
    assert plc.writes == []


async def test_a_loop_through_a_second_connection_is_broken(tmp_path, plc):
    tags = {"sp": ("plc", SETPOINT), "alias": ("twin", SETPOINT)}
    async with running(tmp_path, config(plc, tags, {"set": setter("sp")})) as gateway:
        await call(gateway, "set", value=185)
        assert (await call(gateway, "set", {"tag": "alias", "value": 185}, value=186)).code == "LOOP"


async def test_a_write_under_one_name_is_no_operator_under_another(tmp_path, plc):
    tags = {"sp": ("plc", SETPOINT), "again": ("plc", SETPOINT)}
    async with running(tmp_path, config(plc, tags, {"a": setter("sp"), "b": setter("again")})) as gateway:
        await eventually(lambda: gateway.tags.get("again").value == 180)
        await call(gateway, "a", value=185)
        await eventually(lambda: gateway.tags.get("again").value == 185)
        assert (await call(gateway, "b", value=186)).state == "confirmed"


async def test_renaming_a_tag_does_not_end_the_operators_pause(tmp_path, plc):
    async with running(tmp_path, config(plc, {"sp": ("plc", SETPOINT)}, {"set": setter("sp")})) as gateway:
        await eventually(lambda: gateway.tags.get("sp").value == 180)
        await plc.set("Setpoint", 170.0)
        await eventually(lambda: gateway.tags.get("sp").value == 170)
        renamed = config(plc, {"oven": ("plc", SETPOINT)}, {"set": setter("oven")})
        await gateway.reload(load(write_config(tmp_path, renamed)))
        await eventually(lambda: gateway.tags.get("oven").value == 170)
        assert (await call(gateway, "set", value=175)).code == "OPERATOR"


async def test_limits_stay_with_a_browse_path_through_a_download(tmp_path, plc):
    for name in ("Fan", "Belt"):
        await plc.add(name, 180.0, numbered=True)
    daily = {"set": setter("fan", "minInterval: 1d")}
    async with running(tmp_path, config(plc, {"fan": ("plc", "/Oven/Fan")}, daily)) as gateway:
        first = await call(gateway, "set", value=185)
    await plc.download()
    async with running(tmp_path, config(plc, {"fan": ("plc", "/Oven/Fan")}, daily)) as gateway:
        second = await call(gateway, "set", value=186)
    assert (first.state, second.code) == ("confirmed", "INTERVAL") and first.targets != second.targets
