import pytest

from connectors.contract import LinkDown, NoReply, NotSent, Rejected, Unsuitable, unchecked
from gateway.sim.profiles import PROFILES, Profile
from support.proxy import Proxy
from support.waiting import eventually


async def test_a_write_carries_no_timestamp_and_no_status(gateway, plc):
    plc.profile = PROFILES["strict"]
    async with gateway.connected(plc.url) as link:
        await link.write("Setpoint", 185)
    [write] = plc.writes
    assert (write.has_timestamp, write.has_status, write.status) == (False, False, "Good")


@pytest.mark.parametrize("kind", ["SByte", "Byte", "Int16", "UInt16", "Int32", "UInt64", "Float", "Double"])
async def test_the_type_comes_from_the_node(gateway, plc, kind):
    await plc.add("X", 0, kind)
    async with gateway.connected(plc.url, ["X"]) as link:
        await link.write("X", 42)
    assert [(write.type, write.value, write.status) for write in plc.writes] == [(kind, 42, "Good")]


@pytest.mark.parametrize(
    ("kind", "initial", "values"),
    [
        ("Int16", 0, [40000, 1.5, True, "", None, [1]]),
        ("UInt16", 0, [-1, 65536]),
        ("Float", 0.0, [1e39, float("nan"), "inf", 10**400]),
        ("Boolean", False, ["", 2, "maybe", None]),
        ("String", "", [None, {"a": 1}]),
        ("Double", [0.0], [1.0, [[1.0]], [None]]),
    ],
)
async def test_a_value_that_does_not_fit_never_leaves(gateway, plc, kind, initial, values):
    await plc.add("X", initial, kind)
    async with gateway.connected(plc.url, ["X"]) as link:
        target = await link.commands.target("X")
        for value in values:
            with pytest.raises(Unsuitable):
                target.convert(value)
            with pytest.raises(NotSent):
                await target.write(value, unchecked)
    assert plc.writes == []


async def test_text_for_zero_switches_nothing_on(gateway, plc):
    async with gateway.connected(plc.url, ["Auto"]) as link:
        for text in ("0", "false", "off"):
            await link.write("Auto", text)
    assert plc.written("Auto") == [False] * 3


async def test_a_scaled_register_is_written_raw(gateway, plc):
    await plc.add("X", 0, "Int16")
    async with gateway.connected(plc.url, {"X": {"scale": {"factor": 0.1, "offset": -40}}}) as link:
        target = await link.commands.target("X")
        await target.write(185.3, unchecked)
        assert target.convert(185.3) == (await link.reader.read(["X"]))[0].value == 185.3
        with pytest.raises(Unsuitable, match="whole number"):
            target.convert(185.35)
    assert plc.written("X") == [2253]


async def test_a_bit_of_a_word_is_not_a_target(gateway, plc):
    await plc.add("Word", 4, "UInt16")
    async with gateway.connected(plc.url, {"Word": {"bit": 2}}) as link:
        await link.latest("Word", True)
        with pytest.raises(Unsuitable, match="one bit of a word"):
            await link.commands.target("Word")


@pytest.mark.parametrize(
    ("status", "outcome"),
    [
        ("BadOutOfRange", Rejected),
        ("BadUserAccessDenied", Rejected),
        ("BadTimeout", NoReply),
        ("BadCommunicationError", NoReply),
        ("BadInternalError", NoReply),
        ("Uncertain", NoReply),
    ],
)
async def test_only_a_clear_refusal_is_rejected(gateway, plc, status, outcome):
    plc.profile = Profile(write_status=status)
    async with gateway.connected(plc.url) as link:
        with pytest.raises(outcome, match=status):
            await link.write("Setpoint", 185)
    assert len(plc.writes) == 1


async def test_a_write_whose_reply_is_lost_is_never_repeated(gateway, plc):
    await plc.add("Note", "")
    async with Proxy(plc.port) as proxy:
        connector = gateway.open(f"opc.tcp://127.0.0.1:{proxy.port}", ["Note"])
        async with gateway.running(connector) as link:
            target = await link.commands.target("Note")
            proxy.cut_after = b"just once"
            with pytest.raises(NoReply):
                await target.write("just once", unchecked)
        async with gateway.running(connector) as link:
            await link.latest("Note", "just once")
            with pytest.raises(NotSent):
                await target.write("on another session", unchecked)
    assert plc.written("Note") == ["just once"]


async def test_a_write_into_silence_has_no_reply_and_ends_the_link(gateway, plc):
    async with (
        Proxy(plc.port) as proxy,
        gateway.connected(f"opc.tcp://127.0.0.1:{proxy.port}", timeout="1s") as link,
    ):
        target = await link.commands.target("Setpoint")
        proxy.silent = True
        with pytest.raises(NoReply, match="no answer"):
            await target.write(185, unchecked)
        await eventually(link.task.done)


async def test_nothing_waits_for_a_link_that_is_down(gateway, plc):
    connector = gateway.open(plc.url)
    for call in (
        connector.commands.target("Setpoint"),
        connector.commands.request("i=1", []),
        connector.reader.read(["Temp"]),
    ):
        with pytest.raises(LinkDown):
            await call


@pytest.mark.parametrize(("profile", "held"), [("reverting", 180.0), ("clamping", 185.0)])
async def test_a_read_shows_what_the_plc_really_holds(gateway, plc, profile, held):
    plc.profile = PROFILES[profile]
    async with gateway.connected(plc.url) as link:
        await link.write("Setpoint", 190)
        await eventually(lambda: plc.get("Setpoint") == held)
        assert (await link.reader.read(["Setpoint"]))[0].value == held


async def swap_namespaces(plc):
    await plc.reset(["urn:decoy", "urn:oven"])
    await plc.add("Setpoint", 0.0, namespace="urn:decoy")


async def test_a_uri_follows_its_namespace_and_an_index_is_blocked(gateway, plc):
    tags = {"Setpoint": {}, "indexed": {"address": "ns=2;s=Setpoint"}}
    async with gateway.connected(plc.url, tags) as link:
        assert (await link.commands.target("indexed")).address == "nsu=urn:oven;s=Setpoint"
    await swap_namespaces(plc)
    async with gateway.connected(plc.url, tags) as link:
        await link.write("Setpoint", 185)
        with pytest.raises(Unsuitable, match="used to be urn:oven and is now urn:decoy"):
            await link.commands.target("indexed")
        assert "nsu=urn:oven;s=Setpoint" in link.sink.problems["indexed"]
        assert (await link.reader.read(["indexed"]))[0].quality == "bad"
    assert [write.namespace for write in plc.writes] == ["urn:oven"]


async def test_renumbering_under_a_live_session_is_caught_before_a_write(gateway, plc):
    async with gateway.connected(plc.url) as link:
        await swap_namespaces(plc)
        with pytest.raises(LinkDown):
            await link.commands.target("Setpoint")
        await eventually(link.task.done)
    assert plc.writes == []
