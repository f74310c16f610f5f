"""An array and its elements are overlapping places. The whole daemon, judged by what the PLC received."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from gateway.agent.toolbox import definitions
from gateway.api.typed_number import read_edit
from gateway.config.load import load
from gateway.core.calls import Caller
from gateway.core.failure import Failure
from gateway.core.identity import OWNER
from gateway.core.message import Origin
from gateway.sim.profiles import Profile
from gateway.writes.kinds import lease
from support.command import Command
from support.gateway import running, write_config
from support.plc import running_plc
from support.waiting import eventually

TAGS = """
connections:
  plc: {type: opcua, url: "URL", security: none, publishingInterval: 20ms}
tags:
  zones: {connection: plc, address: "nsu=urn:oven;s=Zones"}
  z0: {connection: plc, address: "nsu=urn:oven;s=Zones", valuePath: "[0]"}
  z1: {connection: plc, address: "ns=2;s=Zones", valuePath: "$.1"}
  own1: {connection: plc, address: "nsu=urn:oven;s=Own1"}
  tenths: {connection: plc, address: "nsu=urn:oven;s=Zones", scale: 0.1}
  dampers: {connection: plc, address: "nsu=urn:oven;s=Dampers", scale: 0.1}
  sp: {connection: plc, address: "nsu=urn:oven;s=Setpoint"}
functions:
"""


def setter(tag, limits="max: 100", more=""):
    read_back = "readBack: {settle: 0s, within: 100ms}"
    return f"  {tag}: {{type: write, tag: {tag}, limits: {{min: 0, {limits}}}, {read_back}, {more}}}\n"


def all_three(limits="max: 100"):
    return setter("zones", limits) + setter("z0", limits) + setter("z1", limits)


class Plant:
    def __init__(self, gateway, plc):
        self.gateway, self.plc = gateway, plc

    async def call(self, name, value, mode="allow", origin=None, **trigger):
        origin = origin or Origin(self.gateway.clock.now())
        answer = await self.gateway.functions[name].call(
            {"value": value}, Caller(OWNER, mode, origin, **trigger)
        )
        return await self.gateway.writes.get(answer.write)

    async def outcomes(self, *calls):
        """For each call in turn, its code or else its state."""
        writes = [await self.call(*each) for each in calls]
        return [write.code or write.state for write in writes]

    async def shows(self, value, tag="zones"):
        await eventually(lambda: (sample := self.gateway.tags.get(tag)) and sample.value == value)


@pytest.fixture
async def plc():
    async with running_plc() as plc:
        yield plc


@pytest.fixture
async def plant(tmp_path, plc):
    await plc.add("Zones", [10.0, 20.0, 30.0], "Double")
    await plc.add("Dampers", [100, 200], "Int16")
    # As a Siemens CPU has for each element. This one does not follow its array.
    own = await plc.server.get_node(plc.node("Zones")).add_variable(plc.node("Own1"), "2:1", 20.0)
    await own.set_writable()

    @asynccontextmanager
    async def start(functions):
        async with running(tmp_path, TAGS.replace("URL", plc.url) + functions) as gateway:
            await Plant(gateway, plc).shows(plc.get("Zones"))
            yield Plant(gateway, plc)

    return start


async def test_a_whole_array_is_written_only_if_every_element_is_within_the_limits(plant):
    async with plant(setter("zones", "max: 100, maxStep: 10, maxMovement: {total: 12, within: 1h}")) as p:
        refusals = {
            "zones[2] must be a number of at most 100": [10, 20, 101],
            "zones[1] is 20.0 and may move 10 at a time": [10, 31, 30],
            "zones has 3 elements, not 2": [10, 20],
            "zones has 3 elements, not 4": [10, 20, 30, 40],
            "zones must be a number of at least 0": [],
            "10 is not a list, and this is an array of Double": 10,
            "null is not a finite number": [10, float("nan"), 30],
            "[20] is not a finite number": [10, [20], 30],
        }
        assert [(await p.call("zones", value)).detail for value in refusals.values()] == list(refusals)
        with pytest.raises(Failure, match="at most 2,048 elements"):
            await p.call("zones", [10] * 2049)
        write = await p.call("zones", [20, "29.5", 30])
        assert (write.state, write.as_json()["after"]) == ("confirmed", [20, 29.5, 30])
        assert (await p.call("zones", [17, 29.5, 30])).detail == "zones[0] has used 10 of 12 movement"
        assert (await p.call("zones", [20, 29.5, 40])).state == "confirmed"
        [tool] = definitions([p.gateway.functions["zones"]], "allow")
        schema = tool["input_schema"]["properties"]["value"]

    assert p.plc.written("Zones") == [[20, 29.5, 30], [20, 29.5, 40]]
    assert (schema["type"], schema["minItems"], schema["maxItems"]) == ("array", 3, 3)
    assert schema["items"] == {"type": "number", "minimum": 0, "maximum": 100}


async def test_a_scaled_array_is_edited_by_its_approver_and_read_back_element_by_element(plant):
    async with plant(setter("tenths")) as p:
        pending = await p.call("tenths", [1, 2, 4], "approval")
        with pytest.raises(Failure, match=r"tenths\[0\] must be a number of at most 100"):
            await p.gateway.writes.approve(pending.id, OWNER, [101, 2, 4])
        edit = read_edit(["1,5", 2, 4], pending.value)
        assert (await p.gateway.writes.approve(pending.id, OWNER, edit)).state == "confirmed"
        assert p.plc.written("Zones") == [[15, 20, 40]]

    async with plant(setter("tenths").replace("settle: 0s", "settle: 200ms")) as p:
        p.plc.profile = Profile(reverts_after=0.0)
        assert (await p.call("tenths", [1.5, 3, 4])).detail == "tenths[1] reads 2.0, not 3.0"


async def test_a_value_that_a_scaled_register_cannot_hold_is_refused_with_the_scale(plant):
    async with plant(setter("dampers")) as p:
        detail = (await p.call("dampers", [10, 20.04])).detail
    assert detail == "200.4 is not a whole number (that is the device's raw value, on a scale of 0.1)"


async def test_the_command_line_shows_the_elements_that_change(plant):
    async with plant(setter("zones")) as p:
        await p.call("zones", [11, 20, 33], "approval")
        shown = (await Command(p.gateway.config.path)("approvals", "list")).out
    assert "[0] 10.0 → 11.0, [2] 30.0 → 33.0 " in shown and "20.0" not in shown


async def test_elements_do_not_share_an_interval_but_each_shares_its_arrays(plant):
    async with plant(all_three("max: 100, minInterval: 1h")) as p:
        calls = ("z0", 11), ("z1", 21), ("z0", 12), ("zones", [11, 21, 31])
        assert await p.outcomes(*calls) == ["confirmed", "confirmed", "INTERVAL", "INTERVAL"]
    assert (p.plc.written("Zones"), p.plc.get("Zones")) == ([[11], [21]], [11, 21, 30])


async def test_a_write_to_the_array_starts_each_elements_interval_even_across_a_restart(plant):
    async with plant(setter("zones")) as p:
        assert await p.outcomes(("zones", [10, 20, 31])) == ["confirmed"]
    async with plant(setter("z0", "max: 100, minInterval: 1h")) as p:
        assert await p.outcomes(("z0", 11)) == ["INTERVAL"]


async def test_movement_adds_up_by_element_whichever_way_it_is_written(plant):
    async with plant(all_three("max: 100, maxMovement: {total: 10, within: 1h}")) as p:
        assert await p.outcomes(("z0", 16), ("zones", [21, 20, 30]), ("zones", [19, 29, 30])) == [
            *("confirmed", "MOVEMENT", "confirmed")
        ]
        assert await p.outcomes(("z0", 21), ("z1", 31), ("z1", 30)) == ["MOVEMENT", "MOVEMENT", "confirmed"]


async def test_neither_way_of_writing_gets_round_the_limits_of_the_other(plant):
    async with plant(setter("zones", "max: 50") + setter("z0", "max: 15") + setter("z1")) as p:
        assert (await p.call("zones", [16, 20, 30])).detail == (
            "zones[0] must be a number of at most 15, by the limits of z0"
        )
        assert (await p.call("z1", 51)).detail == "z1 must be a number of at most 50, by the limits of zones"
        assert await p.outcomes(("zones", [15, 50, 50])) == ["confirmed"]
    async with plant(setter("tenths") + setter("z0")) as p:
        assert await p.outcomes(("z0", 11), ("tenths", [1, 5, 5])) == ["ALIASED", "ALIASED"]
    assert len(p.plc.writes) == 1


@pytest.mark.parametrize(
    ("lost", "expected"),
    [
        (("z1", 21), ["LOCKED", "confirmed", "LOCKED", "INTERLOCK"]),
        (("own1", 21), ["LOCKED", "confirmed", "LOCKED", "INTERLOCK"]),
        (("z0", 11), ["LOCKED", "LOCKED", "confirmed", "confirmed"]),
        (("zones", [11, 21, 31]), ["LOCKED", "LOCKED", "LOCKED", "INTERLOCK"]),
    ],
)
async def test_a_lock_and_doubt_cover_what_overlaps_and_nothing_else(plant, lost, expected):
    guarded = setter("sp", "max: 200", """interlocks: ['$tags["z1"].value > 0']""")
    async with plant(all_three() + setter("own1") + guarded) as p:
        p.plc.profile = Profile(write_status="BadTimeout")
        assert await p.outcomes(lost) == ["unknown"]
        p.plc.profile = Profile()
        assert await p.outcomes(("zones", [1, 2, 3]), ("z0", 1), ("z1", 2), ("sp", 190)) == expected


async def test_a_newer_decision_wins_between_an_array_and_its_element_only(plant):
    async with plant(all_three()) as p:
        old, writes = Origin(p.gateway.clock.now()), p.gateway.writes
        first, second = await p.call("z0", 11, "approval"), await p.call("z1", 21, "approval")
        assert [write.id for write in await writes.awaiting(OWNER)] == [first.id, second.id]
        assert (await p.call("zones", [1, 2, 3], origin=old)).code == "OVERTAKEN"
        old = Origin(p.gateway.clock.now())
        whole = await p.call("zones", [1, 2, 3], "approval")
        assert [write.id for write in await writes.awaiting(OWNER)] == [whole.id]
        assert (await p.call("z0", 12, origin=old)).code == "OVERTAKEN"
        await p.call("z0", 12)
        assert (await writes.get(whole.id)).state == "superseded"


async def test_the_gateways_own_writes_are_no_operators_move_but_an_operators_pauses_what_it_touched(plant):
    async with plant(all_three()) as p:
        both = await asyncio.gather(p.call("z0", 11), p.call("z1", 21))
        await p.shows([11, 21, 30])
        assert [write.state for write in both] + await p.outcomes(("zones", [12, 22, 32])) == [
            "confirmed"
        ] * 3
        await p.shows([12, 22, 32])
        p.plc.profile = Profile(write_status="BadOutOfRange")
        assert await p.outcomes(("z1", 50)) == ["failed"]
        p.plc.profile = Profile()
        await p.plc.set("Zones", [12.0, 50.0, 32.0])
        await p.shows([12, 50, 32])
        calls = ("zones", [12, 50, 33]), ("z1", 23), ("z0", 13)
        assert await p.outcomes(*calls) == ["OPERATOR", "OPERATOR", "confirmed"]


async def test_a_write_to_an_element_does_not_set_off_one_to_its_array(plant):
    async with plant(all_three()) as p:
        await p.call("z0", 11)
        trigger = {"trigger": {"tag": "zones", "value": [11, 20, 30]}}
        assert (await p.call("zones", [12, 20, 30], **trigger)).code == "LOOP"
        assert (await p.call("z1", 21, **trigger)).state == "confirmed"


async def test_a_lease_is_not_undercut_from_the_other_side(plant):
    async with plant(setter("zones") + setter("z0", more="revertAfter: 1h") + setter("z1")) as p:
        calls = ("z0", 11), ("zones", [11, 21, 31]), ("z1", 21), ("z0", 12)
        assert await p.outcomes(*calls) == ["confirmed", "LOCKED", "confirmed", "confirmed"]


async def test_an_array_is_put_back_or_a_person_is_told_that_a_part_of_it_was_moved(plant, monkeypatch):
    async with plant(setter("zones", more="revertAfter: 100ms")) as p:
        await p.call("zones", [11, 21, 31])
        await eventually(lambda: p.plc.written("Zones") == [[11, 21, 31], [10, 20, 30]])
    async with plant(setter("zones", more="revertAfter: 1h")) as p:
        alerts = []
        p.gateway.writes.on_alert.append(lambda _, text: alerts.append(text))
        await p.call("zones", [12, 22, 32])
        await p.plc.set("Zones", [12.0, 22.0, 50.0])
        monkeypatch.setattr(lease, "seconds_left", lambda *_: 0.0)
        await p.gateway.reload(p.gateway.config)  # so that it looks at the lease again
        assert "was not put back to [10.0,20.0,30.0]" in (await eventually(lambda: alerts))[0]


async def test_a_heartbeat_may_have_an_element_that_nothing_else_covers(plant, tmp_path):
    beat = "  beat: {type: heartbeat, tag: z0, every: 50ms, countTo: 9}\n"
    async with plant(setter("z1") + beat) as p:
        await eventually(lambda: p.plc.written("Zones")[:2] == [[1], [2]])
    with pytest.raises(Exception, match="give the heartbeat one of its own"):
        load(write_config(tmp_path, TAGS.replace("URL", p.plc.url) + setter("zones") + beat))
