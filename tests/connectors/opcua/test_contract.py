"""The same expectations of the simulator and of node-opcua, which shares no code with the client."""

import pytest
from asyncua import ua
from asyncua.common.structures104 import new_enum

from connectors.contract import LinkDown, Unsuitable, unchecked
from connectors.opcua.certificates import Keystore
from gateway.sim.profiles import Profile
from support.plc import NodePlc, running_plc


@pytest.fixture
async def simulator():
    async with running_plc() as plc:
        await plc.add("Real", 0.1, "Float")
        await plc.add("Int", -5, "Int16")
        await plc.add("Batch", "0042")
        await plc.add("Zones", [1.0, 2.0], "Double")
        mode = await new_enum(plc.server, 2, "Mode", ["Off", "Bake"])
        await plc.add("Mode", 1, data_type=mode.nodeid)
        await plc.add_method("Add", lambda a, b: [a + b], ["Int16", "Float"], ["Double"])
        yield plc


@pytest.fixture(params=["simulator", "node_plc"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("mode", [{}, {"polling": "20ms"}], ids=["subscribed", "polled"])
async def test_samples_carry_the_servers_unit_and_range(gateway, server, mode):
    async with gateway.connected(server.url, ["Temp", "Absent"], **mode) as link:
        sample = await link.latest("Temp", 180.0)
        assert (sample.quality, sample.tag.unit, sample.tag.range) == ("good", "°C", (0, 300))
        assert 0 <= sample.received - sample.time + 1 < 3600
        assert "has no nsu=urn:oven;s=Absent" in link.sink.problems["Absent"]
        assert [each.quality for each in await link.reader.read(["Absent", "Temp"])] == ["bad", "good"]


@pytest.mark.parametrize(
    ("tag", "proposed", "held"),
    [
        ("Setpoint", 185, 185.0),
        ("Real", 0.7, 0.7),
        ("Real", 1 / 3, 0.33333334),
        ("Int", "42", 42),
        ("Auto", "off", False),
        ("Batch", "0043 °", "0043 °"),
        ("Zones", [3, 4.5], [3.0, 4.5]),
        ("Mode", "Off", 0),
    ],
)
async def test_what_is_written_reads_back_as_convert_said(gateway, server, tag, proposed, held):
    async with gateway.connected(server.url, [tag]) as link:
        before = len(server.written(tag))
        target = await link.commands.target(tag)
        assert (target.endpoint, target.address) == (server.url, f"nsu=urn:oven;s={tag}")
        assert target.is_enumeration == (tag == "Mode")
        assert repr(target.convert(proposed)) == repr(held)
        await target.write(held, unchecked)
        assert (await link.reader.read([tag]))[0].value == held
        await link.latest(tag, held)
        assert len(server.written(tag)) == before + 1


async def test_unwritable_targets_are_unsuitable(gateway, server):
    async with gateway.connected(server.url, ["Temp", "Absent", "Mode"]) as link:
        with pytest.raises(Unsuitable, match="read-only"):
            await link.commands.target("Temp")
        with pytest.raises(Unsuitable, match="has no"):
            await link.commands.target("Absent")
        with pytest.raises(Unsuitable, match=r"Off \(0\), Bake \(1\)"):
            (await link.commands.target("Mode")).convert(2)


async def test_a_method_gets_its_declared_types(gateway, server):
    async with gateway.connected(server.url, []) as link:
        request = await link.commands.request("nsu=urn:oven;s=Add", ["2", 0.5])
        assert await request.send(unchecked) == [2.5]
        for arguments, complaint in (([40000, 1], "Int16"), ([1], "2 argument"), ({"a": 1}, "a list")):
            with pytest.raises(Unsuitable, match=complaint):
                await link.commands.request("nsu=urn:oven;s=Add", arguments)
        with pytest.raises(Unsuitable, match="not a method"):
            await link.commands.request("nsu=urn:oven;s=Temp", [])


async def test_a_standard_structure_is_an_object(gateway, server):
    async with gateway.connected(server.url, {"status": {"address": "i=2260"}}) as link:
        [sample] = await link.reader.read(["status"])
        assert {"ProductName", "BuildDate"} <= sample.value.keys()


@pytest.mark.parametrize("security", ["sign-and-encrypt", "sign", "none"])
async def test_a_password_login_to_a_trusted_server(gateway, server, security, monkeypatch):
    monkeypatch.setenv("PLC_PASSWORD", "biscuit")
    server.profile = Profile(users={"gateway": "biscuit"})
    login = {"security": security, "username": "gateway", "password": {"env": "PLC_PASSWORD"}}
    assert f"plantgate trust plc {server.thumbprint.upper()}" in await gateway.refusal(server.url, **login)
    Keystore(gateway.data_dir, "plc").trust(server.thumbprint)
    async with gateway.connected(server.url, **login) as link:
        await link.latest("Temp", 180.0)
    monkeypatch.setenv("PLC_PASSWORD", "cracker")
    assert "login was refused" in await gateway.refusal(server.url, **login)


async def test_browse_lists_variables_as_tag_entries(gateway, server):
    inspector = gateway.open(server.url).inspector
    found = {each.path: each for each in await inspector.browse(None, 60, 5000)}
    temp, real = found["Oven", "Temp"], found["Oven", "Real"]
    assert temp.entry == {"address": "nsu=urn:oven;s=Temp", "unit": "°C", "range": [0, 300]}
    assert (temp.value, temp.data_type, temp.writable) == (180.0, "Double", False)
    assert (real.data_type, real.writable) == ("Float", True)
    assert not any("EURange" in path or "Server" in path for path in found)
    assert len(await inspector.browse(None, 60, 3)) == 3
    assert [each.path for each in await inspector.browse("nsu=urn:oven;s=Temp", 60, 9)] == [("Temp",)]
    with pytest.raises(Unsuitable, match="has no"):
        await inspector.browse("nsu=urn:oven;s=Absent", 60, 9)


async def test_probe_says_what_to_fix_and_writes_nothing(gateway, server):
    before = server.written("Setpoint")
    tags = {"Temp": {}, "Setpoint": {}, "Absent": {}, "alarms": {"address": "i=2253", "events": True}}
    findings = await gateway.open(server.url, tags).inspector.probe(["Setpoint", "Temp"])
    assert [(each.subject, each.ok) for each in findings] == [
        *[("plc", True), ("Temp", True), ("Setpoint", True), ("Absent", False), ("alarms", True)],
        *[("Setpoint", True), ("Temp", False)],
    ]
    assert server.written("Setpoint") == before


async def test_an_alarm_is_a_sample(gateway, server):
    async with gateway.connected(server.url, {"alarms": {"address": "i=2253", "events": True}}) as link:
        if isinstance(server, NodePlc):
            await (await link.commands.request("nsu=urn:oven;s=OpenDoor", [])).send(unchecked)
        else:
            await server.alarm("DoorOpen", "Door open", 700, source="Server")
        [event] = await link.until(
            lambda: [each for each in link.sink.values("alarms") if each["severity"] == 700]
        )
    expected = {
        "type": "AlarmConditionType",
        "source": "Server",
        "message": "Door open",
        "condition": "DoorOpen",
    }
    assert event.items() >= (expected | {"active": True, "acknowledged": False}).items()


async def test_more_tags_than_fit_one_call_or_one_subscription(gateway, node_plc):
    async with gateway.connected(node_plc.url, [f"T{i}" for i in range(1200)]) as link:
        await link.until(lambda: len(link.sink.samples) >= 1200)
        assert {(each.tag.name, each.value) for each in link.sink.samples} == {
            (f"T{i}", i) for i in range(1200)
        }


async def test_a_queue_that_overflows_is_counted(gateway, node_plc):
    settings = {"publishingInterval": "1s", "samplingInterval": "0ms", "queueSize": 2}
    async with gateway.connected(node_plc.url, ["T1199", "Int"], **settings) as link:
        target = await link.commands.target("Int")
        for value in range(1, 20_000):
            await target.write(value, unchecked)
            if link.sink.drops:
                break
        assert link.sink.drops.keys() == {"server-overflow"}
        assert {each.quality for each in link.sink.samples} == {"good"}


async def call(gateway, server, method):
    """On a session of its own, as someone else in the plant would."""
    async with gateway.connected(server.url, []) as link:
        await (await link.commands.request(f"nsu=urn:oven;s={method}", [])).send(unchecked)


async def test_alarms_are_caught_up_on_once(gateway, server):
    async def door(is_open):
        if isinstance(server, NodePlc):
            await call(gateway, server, "OpenDoor" if is_open else "CloseDoor")
        else:
            await server.alarm("DoorOpen", "Door open", 700, active=is_open)

    async def found_on_starting():
        tags = {"alarms": {"address": "i=2253", "events": True}, "Auto": {}}
        async with gateway.connected(server.url, tags) as link:
            for value in (False, True, False, True):  # Each arrives behind what was queued before it.
                await link.write("Auto", value)
                await link.latest("Auto", value)
            found = [each for each in link.sink.samples if each.tag.name == "alarms"]
        assert all(each.replayed and not each.initial and each.quality == "good" for each in found)
        return [(each.value["condition"], each.value["active"]) for each in found]

    await door(is_open=False)
    assert await found_on_starting() == []
    await door(is_open=True)
    assert await found_on_starting() == [("DoorOpen", True)]
    assert await found_on_starting() == []
    await door(is_open=False)
    assert await found_on_starting() == [("DoorOpen", False)]
    assert await found_on_starting() == []


async def test_setpoints_of_one_name_and_type_that_exchange_their_ids_are_told_apart(gateway, node_plc):
    tags = {"by_id": {"address": "nsu=urn:oven;i=7001"}, "by_path": {"address": "/Oven/Zone1/Setpoint"}}
    connector = gateway.open(node_plc.url, tags)
    async with gateway.running(connector) as link:
        assert (await link.commands.target("by_path")).address == "nsu=urn:oven;i=7001"
        await (await link.commands.request("nsu=urn:oven;s=Download", [])).send(unchecked)
        with pytest.raises(LinkDown, match="not the same as on connecting"):
            await link.write("by_id", 185)
    async with gateway.running(connector) as link:
        with pytest.raises(Unsuitable, match=r"was /Oven/Zone1/Setpoint \(Double\) and is now /Oven/Zone2/"):
            await link.write("by_id", 185)
        await link.write("by_path", 186)
    assert (node_plc.written("Zone1"), node_plc.written("Zone2")) == ([186], [])
    found = await connector.inspector.browse("/Oven/Zone2", 60, 9)
    assert [each.entry["address"] for each in found] == ["/Oven/Zone2/Setpoint"]


async def test_a_vendors_subtype_is_written_as_its_built_in_type(gateway, simulator):
    subtype = await simulator.server.get_node(ua.ObjectIds.Int16).add_data_type(2, "INT")
    await simulator.add("Count", 0, "Int16", data_type=subtype.nodeid)
    async with gateway.connected(simulator.url, ["Count"]) as link:
        await link.write("Count", 42)
    assert [(each.type, each.status) for each in simulator.writes] == [("Int16", "Good")]
