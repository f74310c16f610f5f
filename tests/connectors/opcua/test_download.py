"""A download gives numeric node ids to other variables. Writes are judged by the PLC's own record."""

import pytest
from asyncua import ua

from connectors.contract import LinkDown, NotSent, Unsuitable, unchecked
from connectors.opcua.certificates import Keystore
from connectors.opcua.node_memory import NodeMemory
from connectors.opcua.resolver import can_be_renumbered, find_changes
from connectors.opcua.settings import OpcUaConnection
from support.waiting import eventually

BOTH_MODES = pytest.mark.parametrize("mode", [{}, {"polling": "20ms"}], ids=["subscribed", "polled"])


@pytest.fixture
async def tags(plc):
    """After a download, the id that was Heat's is Belt's."""
    heat = await plc.add("Heat", 180.0, numbered=True)
    await plc.add("Belt", 1.2, numbered=True)
    return {"heat": {"address": heat}, "by_path": {"address": "/Oven/Heat"}, "Temp": {}}


async def accept_all(gateway, plc, tags):
    settings = OpcUaConnection(type="opcua", url=plc.url, security="none")
    keystore = Keystore(gateway.data_dir, "plc")
    for change in (await find_changes(settings, keystore, {"heat": tags["heat"]["address"]})).values():
        NodeMemory(keystore.folder, plc.url, keep=False).accept(change)


async def rename_in_place(plc, name, new_name):
    """What a server does that keeps its monitored items over a download, and says nothing."""
    node, qualified = plc.node(name), ua.QualifiedName(new_name, 2)
    await plc.services.write_attribute_value(node, ua.DataValue(qualified), ua.AttributeIds.BrowseName)
    for reference in plc.services.aspace[ua.NodeId(1, 2)].references:
        if reference.NodeId == node:
            reference.BrowseName = qualified


@BOTH_MODES
async def test_after_a_restart_a_changed_id_is_bad_and_a_path_follows_its_variable(gateway, plc, tags, mode):
    async with gateway.connected(plc.url, tags, **mode) as link:
        await link.latest("heat", 180)
        assert (await link.commands.target("by_path")).address == tags["heat"]["address"]
        assert link.locator.locate("by_path") == link.locator.locate("heat")
    await plc.download()
    async with gateway.connected(plc.url, tags, **mode) as link:
        await link.latest("by_path", 180)
        await link.latest("Temp", 180)
        for sample in (await link.latest("heat", None), *await link.reader.read(["heat"])):
            assert sample.cause.endswith("was /Oven/Heat (Double) and is now /Oven/Belt (Double)")
        assert "write the address as /Oven/Heat, or" in link.sink.problems["heat"]
        with pytest.raises(Unsuitable, match="plantgate accept plc 'nsu=urn:oven;i=1001'"):
            await link.write("heat", 185)
        await link.write("by_path", 186)
        assert link.locator.locate("by_path").address == plc.address("Heat")
        assert link.sink.values("heat") == [None]
    assert [(write.name, write.value) for write in plc.writes] == [("Heat", 186)]


@pytest.mark.parametrize("tag", ["heat", "by_path"])
@pytest.mark.parametrize("use", ["write", "read"])
async def test_a_download_under_a_live_session_is_caught_at_once(gateway, plc, tags, tag, use):
    async with gateway.connected(plc.url, tags, polling="1h") as link:
        held = await link.commands.target(tag)
        await plc.download()
        with pytest.raises(LinkDown, match="not the same as on connecting"):
            await (link.write(tag, 185) if use == "write" else link.reader.read([tag]))
        with pytest.raises(NotSent):
            await held.write(185, unchecked)
        await eventually(link.task.done)
    assert (plc.writes, plc.sessions) == ([], 0)


async def test_a_subscription_never_shows_the_other_variable(gateway, plc, tags):
    async with gateway.connected(plc.url, tags) as link:
        await link.latest("by_path", 180)
        await plc.download()
        await eventually(link.task.done)
    assert 1.2 not in [sample.value for sample in link.sink.samples]


@pytest.mark.parametrize("tag", ["heat", "by_path"])
@pytest.mark.usefixtures("hurried")
async def test_a_change_that_nothing_announces_is_found_without_a_write(gateway, plc, tags, tag):
    async with gateway.connected(plc.url, {tag: tags[tag]}) as link:
        await rename_in_place(plc, "Heat", "Fan")
        await eventually(link.task.done)
        assert "not the same as on connecting" in str(link.task.exception())


async def test_a_new_type_is_a_change_too(gateway, plc, tags):
    async with gateway.connected(plc.url, tags):
        await plc.remove("Heat")
    await plc.add("Heat", 1800, "Int16", numbered=True)
    async with gateway.connected(plc.url, tags) as link:
        assert "is now /Oven/Heat (Int16)" in (await link.latest("heat", None)).cause


def test_only_the_standards_own_numbers_are_fixed():
    """open62541 gives a program's nodes ids from 50000 in namespace 0."""
    nodes = (ua.NodeId(2258), ua.NodeId(50021), ua.NodeId(2258, 2), ua.NodeId(b"x", 2), ua.NodeId("Temp", 2))
    assert [can_be_renumbered(node) for node in nodes] == [False, True, True, True, False]


async def test_another_spelling_or_tag_name_does_not_forget(gateway, plc, tags):
    async with gateway.connected(plc.url, tags):
        await plc.download()
    async with gateway.connected(plc.url, {"new": {"address": "ns=2;i=1001"}}) as link:
        assert "has changed" in link.sink.problems["new"]


@pytest.mark.usefixtures("hurried")
async def test_an_acceptance_is_taken_up_while_running_and_is_for_that_change_alone(gateway, plc, tags):
    async with gateway.connected(plc.url, tags):
        await plc.download()
    async with gateway.connected(plc.url, tags) as link:
        await link.latest("heat", None)
        await accept_all(gateway, plc, tags)
        await link.latest("heat", 1.2)
        await link.write("heat", 1.5)
        assert "heat" not in link.sink.problems
    assert plc.written("Belt") == [1.5]

    await plc.download()
    await accept_all(gateway, plc, tags)  # Belt to Heat,
    await rename_in_place(plc, "Heat", "Fan")  # which is no longer what the server has.
    async with gateway.connected(plc.url, tags) as link:
        assert "was /Oven/Belt (Double) and is now /Oven/Fan" in link.sink.problems["heat"]


async def test_a_method_is_known_before_its_first_call(gateway, plc):
    purge = await plc.add_method("Purge", lambda: None, numbered=True)
    await plc.add_method("Drain", lambda: None, numbered=True)
    connector = gateway.open(plc.url)
    connector.expect_methods([purge, "/Oven/Purge"])
    async with gateway.running(connector):
        pass
    await plc.download()
    async with gateway.running(connector) as link:
        with pytest.raises(Unsuitable, match="was /Oven/Purge and is now /Oven/Drain"):
            await link.commands.request(purge, [])
        await link.until(lambda: f"method {purge}" in link.sink.problems)
        request = await link.commands.request("/Oven/Purge", [])
        await request.send(unchecked)
        assert request.address == plc.address("Purge")
        findings = await link.inspector.probe([])
        assert [(each.subject, each.ok) for each in findings[-2:]] == [(purge, False), ("/Oven/Purge", True)]
        connector.expect_methods([])
        await link.until(lambda: not link.sink.problems)
    assert plc.calls == [("Purge", [])]


async def test_an_unreadable_memory_blocks_only_the_numbered_tags(gateway, plc, tags):
    folder = Keystore(gateway.data_dir, "plc").folder
    folder.mkdir(parents=True)
    (folder / "nodes.json").write_text('{"opc')
    async with gateway.connected(plc.url, tags) as link:
        await link.latest("by_path", 180)
        assert list(link.sink.problems) == ["heat"]
        with pytest.raises(Unsuitable, match=r"cannot read .*nodes\.json"):
            await link.write("heat", 185)


async def test_the_first_releases_memory_of_namespaces_still_holds(gateway, plc):
    folder = gateway.data_dir / "opcua" / "servers" / "plc"
    folder.mkdir(parents=True)
    (folder / "namespaces.json").write_text(f'{{"{plc.url}":{{"2":"urn:mixer"}}}}')
    async with gateway.connected(plc.url, {"X": {"address": "ns=2;s=Temp"}}) as link:
        assert "ns=2 used to be urn:mixer" in link.sink.problems["X"]


@pytest.mark.usefixtures("hurried")
async def test_browse_gives_a_path_only_where_it_names_one_node(gateway, plc, tags):
    await plc.add("In/Out & Co", 1.0, numbered=True)
    await plc.add("Fan", 2.0, numbered=True)
    await rename_in_place(plc, "Fan", "Belt")
    found = await gateway.open(plc.url).inspector.browse("/Oven", 60, 99)
    addresses = {each.path[-1]: each.entry["address"] for each in found}
    expected = {"Heat": "/Oven/Heat", "In/Out & Co": "/Oven/In&/Out && Co", "Belt": plc.address("Belt")}
    assert addresses.items() >= (expected | {"Temp": "nsu=urn:oven;s=Temp"}).items()

    paths = {"odd": "/Oven/In&/Out && Co", "twin": "/Oven/Belt", "late": "/Oven/Late"}
    async with gateway.connected(plc.url, {name: {"address": path} for name, path in paths.items()}) as link:
        await link.latest("odd", 1.0)
        assert "more than one /Oven/Belt" in link.sink.problems["twin"]
        assert "has no /Oven/Late" in link.sink.problems["late"]
        await plc.add("Late", 3.0, numbered=True)
        await link.latest("late", 3.0)


async def test_a_server_that_does_not_say_what_a_node_is_under_is_held_to_the_name(gateway, plc, tags):
    def hide_parents():
        for name in ("Heat", "Belt"):
            data = plc.services.aspace[plc.node(name)]
            data.references = [each for each in data.references if each.IsForward]

    hide_parents()
    async with gateway.connected(plc.url, tags) as link:
        assert [each.value for each in await link.reader.read(["heat", "by_path"])] == [180, 180]
    await rename_in_place(plc, "Heat", "Fan")
    async with gateway.connected(plc.url, tags) as link:
        assert "was Heat (Double) and is now Fan (Double)" in link.sink.problems["heat"]
