"""Elements and members as tags, on node-opcua and on the simulator, judged by what the servers received."""

import math

import pytest
from asyncua import ua
from asyncua.server import address_space

from connectors.contract import LinkDown, Misapplied, Rejected, Unsuitable
from connectors.opcua.settings import OpcUaTag
from gateway.sim.profiles import Profile

FEEDS = pytest.mark.parametrize("mode", [{}, {"polling": "20ms"}], ids=["subscribed", "polled"])


def part(node, path, **more):
    return {"address": f"nsu=urn:oven;s={node}", "valuePath": path} | more


def monitored_items(plc):
    return sum(len(plc.services.items[id]) for id in plc.services.subscription_service.subscriptions)


@FEEDS
async def test_elements_and_members_are_tags(gateway, node_plc, mode):
    expected = {
        "cell": (part("Grid", "[1][0]"), 4),
        "row": (part("Grid", "[0]", scale=0.5), [0.5, 1, 1.5]),
        "speed": (part("Sealed", "Speed", scale=0.1, unit="Hz"), 90),
        "ready": (part("Sealed", "$.Status", bit=2), True),
        "gain": (part("Sealed", "Tuning.Gain"), 0.5),
        "last": (part("Drives", "[-1].Tuning.Gain"), 0.5),
        "slow": (part("Drives", "[?@.Speed==100].Status"), 4),
        "second": (part("Drives", "[1].Speed"), 200),
    }
    async with gateway.connected(node_plc.url, {n: tag for n, (tag, _) in expected.items()}, **mode) as link:
        for name, (_, value) in expected.items():
            await link.latest(name, value)
        fresh = await link.reader.read(list(expected))
        assert link.sink.problems.keys().isdisjoint(expected)

    assert [sample.value for sample in fresh] == [value for _, value in expected.values()]
    assert fresh[2].tag.unit == "Hz"


@FEEDS
async def test_a_part_that_is_not_there_is_bad_with_its_cause(gateway, node_plc, mode):
    causes = {
        "past": (part("Profile", "[3]"), "the value has 3 element(s), counted from 0, and so no [3]"),
        "typo": (part("Drives", "[0].Sped"), "[0] has no member Sped, only Speed, Status, Tuning"),
        "none": (part("Drives", "[?@.Speed==1].Status"), "the value has no item that passes [?@.Speed==1]"),
        "deep": (part("Sealed", "Speed.x"), "Speed is neither an array nor a structure, and so has no x"),
    }
    async with gateway.connected(node_plc.url, {n: tag for n, (tag, _) in causes.items()}, **mode) as link:
        for name, (_, cause) in causes.items():
            assert (await link.latest(name, None)).cause == cause
            assert link.sink.problems[name] == f"{cause}; check the tag's `valuePath`"
        assert [sample.cause for sample in await link.reader.read(list(causes))] == [
            c for _, c in causes.values()
        ]
        findings = await link.inspector.probe([])

    assert [(each.ok, each.text.partition(";")[0]) for each in findings[1:]] == [
        (False, c) for _, c in causes.values()
    ]


async def test_parts_share_one_monitored_item_and_only_those_that_change_give_samples(gateway, plc):
    await plc.add("Zones", [1.0, 2.0, 3.0], "Double", unit="°C", range=(0, 300))
    tags = {"a": part("Zones", "[0]"), "b": part("Zones", "[1]"), "c": part("Zones", "[2]"), "Zones": {}}
    async with gateway.connected(plc.url, tags) as link:
        first = await link.latest("a", 1)
        assert (monitored_items(plc), first.initial, first.tag.unit) == (1, True, "°C")
        await plc.set("Zones", [1.0, 5.0, 3.0])
        assert not (await link.latest("b", 5)).initial
        await plc.set("Zones", [1.0, math.nan])
        await link.latest("b", None)
        assert "has 2 element(s)" in link.sink.problems["c"]
        await plc.set("Zones", [1.0, 5.0, 3.0])
        assert (await link.latest("c", 3)).initial
        assert link.sink.problems == {}
        assert [link.sink.values(name) for name in "abc"] == [[1], [2, 5, None, 5], [3, None, 3]]
        assert link.sink.values("Zones") == [[1, 2, 3], [1, 5, 3], None, [1, 5, 3]]

        await plc.set("Zones", [1.0, math.nan, 3.0], "UncertainSubstituteValue")
        await link.until(lambda: len(link.sink.values("a")) == 2)
        assert (await link.latest("a", 1)).quality == "uncertain"
        await plc.set("Zones", None, "BadSensorFailure")
        assert "sensor failure" in (await link.latest("a", None)).cause


@pytest.mark.usefixtures("hurried")
async def test_parts_start_afresh_together_after_a_stop_of_the_cpu(gateway, plc):
    await plc.add("Zones", [1.0, 2.0], "Double")
    async with gateway.connected(plc.url, {"a": part("Zones", "[0]"), "b": part("Zones", "[1]")}) as link:
        await link.latest("b", 2)
        await plc.stop_cpu()
        await link.reader.read(["a"])
        await link.latest("b", None)
        await plc.run_cpu()
        await link.reader.read(["a"])
        assert (await link.latest("a", 1)).initial
        assert (await link.latest("b", 2)).initial
        assert monitored_items(plc) == 1


async def test_an_element_is_written_by_index_range_and_a_member_at_its_own_node(gateway, node_plc):
    tags = {
        "step": part("Profile", "[1]", scale=0.1),
        "cell": part("Grid", "[1][2]"),
        "gain": part("Fan", "Tuning.Gain"),
        "speed": part("Fan", "Speed"),
    }
    async with gateway.connected(node_plc.url, tags) as link:
        for name, value in {"step": 2.5, "cell": 9, "gain": 0.75, "speed": 1500}.items():
            await link.write(name, value)
            await link.latest(name, value)
        with pytest.raises(Unsuitable, match="does not fit"):
            (await link.commands.target("cell")).convert(40_000)

    assert node_plc.received("Profile") == [("1", [25], [10, 25, 30])]
    assert node_plc.received("Grid") == [("1,2", [9], [1, 2, 3, 4, 5, 9])]
    assert (node_plc.written("Fan.Speed"), node_plc.written("Fan.Tuning"), node_plc.written("Fan")) == (
        [1500],
        [],
        [],
    )


async def test_what_could_only_be_written_with_its_whole_is_refused(gateway, node_plc):
    refusals = {
        "member": (part("Sealed", "Speed"), "no node of its own"),
        "inner": (part("Drives", "[0].Speed"), "no node of its own"),
        "structure": (part("Drives", "[0]"), "write its members one by one"),
        "row": (
            part("Grid", "[1]"),
            r"\[1\] is not one element of the variable, which is an array of 2 by 3",
        ),
        "past": (part("Profile", "[3]"), "not one element"),
        "last": (part("Profile", "[-1]"), "give the index, counted from 0"),
        "scalar": (part("Batch", "[0]"), "which is no array"),
        "bound": (part("Bound", "[1]"), "may have a setter"),
    }
    async with gateway.connected(node_plc.url, {name: tag for name, (tag, _) in refusals.items()}) as link:
        for name, (_, cause) in refusals.items():
            with pytest.raises(Unsuitable, match=cause):
                await link.commands.target(name)
        assert not any(each.ok for each in (await link.inspector.probe(list(refusals)))[-len(refusals) :])

    assert node_plc.written("Sealed") == node_plc.written("Drives") == node_plc.written("Bound") == []


async def test_a_server_that_replaces_the_array_after_all_is_caught_and_not_asked_again(gateway, node_plc):
    async with gateway.connected(node_plc.url, {"a": part("Trusted", "[0]", trustIndexRange=True)}) as link:
        with pytest.raises(Misapplied, match=r"from \[3\] to \[1\]"):
            await link.write("a", 5)
        with pytest.raises(Unsuitable, match="has replaced this array"):
            await link.write("a", 6)

    assert node_plc.received("Trusted") == [("0", [5], [5])]


async def test_asyncua_writes_an_element_of_an_array_but_not_of_a_matrix(gateway, plc):
    await plc.add("Zones", [1.0, 2.0, 3.0], "Double")
    await plc.add("Grid", [[1, 2], [3, 4]], "Int16")
    async with gateway.connected(
        plc.url, {"b": part("Zones", "[1]"), "cell": part("Grid", "[1][0]")}
    ) as link:
        await link.latest("cell", 3)
        await link.write("b", 7)
        assert plc.get("Zones") == [1, 7, 3]
        with pytest.raises(Unsuitable, match="refuses an index range"):
            await link.write("cell", 7)
        plc.profile = Profile(write_status="BadWriteNotSupported")
        with pytest.raises(Rejected, match="BadWriteNotSupported to write one element"):
            await link.write("b", 8)
        await plc.set("Zones", [1.0, 7.0, 3.0], "BadNoCommunication")
        with pytest.raises(LinkDown, match="lost contact"):  # which holds an approval, and does not end it
            await link.write("b", 9)

    assert [write.value for write in plc.writes] == [[7], [8]]


async def test_a_server_that_ignores_index_ranges_is_found_out_before_anything_is_sent(
    gateway, plc, monkeypatch
):
    monkeypatch.setattr(address_space, "read_index_range", lambda whole, _: whole)
    await plc.add("Zones", [1.0, 2.0], "Double")
    async with gateway.connected(plc.url, {"b": part("Zones", "[1]")}) as link:
        with pytest.raises(Unsuitable, match="ignores an index range"):
            await link.write("b", 7)

    assert plc.writes == []


async def test_an_array_that_says_it_is_only_written_whole_is_believed(gateway, plc):
    await plc.add("Zones", [1.0, 2.0], "Double")
    flag = ua.DataValue(ua.Variant(3 | ua.AccessLevelExType.WriteFullArrayOnly, ua.VariantType.UInt32))
    plc.services.aspace[plc.node("Zones")].attributes[ua.AttributeIds.AccessLevelEx] = (
        address_space.AttributeValue(flag)
    )
    async with gateway.connected(plc.url, {"b": part("Zones", "[1]")}) as link:
        with pytest.raises(Unsuitable, match="can only be written whole"):
            await link.write("b", 7)


async def test_a_members_own_node_is_the_same_place_as_its_path(gateway, node_plc):
    tags = {"path": part("Fan", "Tuning.Gain"), "Fan-Tuning-Gain": {}, "Fan": {}}
    async with gateway.connected(node_plc.url, tags) as link:
        by_path, by_node, whole = map(link.locator.locate, tags)

    assert by_path == by_node
    assert (by_node.address, by_node.part, whole.part) == (whole.address, ("Tuning", "Gain"), ())


@pytest.mark.parametrize(
    ("name", "expected"), [("1", ("1",)), ("Zones[1]", ("1",)), ("[1,0]", ("1", "0")), ("Max1", ())]
)
async def test_a_variable_under_an_array_is_an_element_only_if_named_as_one(gateway, plc, name, expected):
    await plc.add("Zones", [1.0, 2.0], "Double")
    for parent in ("Zones", "Setpoint"):
        child = ua.NodeId(f"{parent}Child", 2)
        await plc.server.get_node(plc.node(parent)).add_variable(child, ua.QualifiedName(name, 2), 2.0)
    async with gateway.connected(plc.url, ["ZonesChild", "SetpointChild"]) as link:
        assert (link.locator.locate("ZonesChild").part, link.locator.locate("SetpointChild").part) == (
            expected,
            (),
        )


async def test_browse_suggests_the_members_that_have_no_node(gateway, node_plc):
    inspector = gateway.open(node_plc.url).inspector
    found = await inspector.browse("/Oven", 20, 1000)
    members = {".".join(each.path): each.entry["valuePath"] for each in found if "valuePath" in each.entry}

    assert {name.partition(".")[0] for name in members} == {"Sealed", "Drives"}
    assert (members["Sealed.Tuning.Gain"], members["Drives.1.Speed"]) == ("Tuning.Gain", "[1].Speed")


def test_a_path_does_not_change_the_digest_of_a_tag_that_has_none():
    plain = OpcUaTag.model_validate({"connection": "plc", "address": "i=1"}).model_dump()
    assert plain.keys().isdisjoint({"value_path", "trust_index_range"})


@FEEDS
async def test_a_bit_that_the_type_lacks_is_bad_wherever_it_is_read(gateway, plc, node_plc, mode):
    await plc.add("Word", -1, "Int16")
    await plc.add("Bytes", [255, 255], "Byte")
    await plc.add("Any", 8, "UInt16", data_type=ua.NodeId(ua.ObjectIds.BaseDataType))
    own = [("Word", "$", 16), ("Bytes", "[1]", 8), ("Any", "$", 16)]
    for url, words in (plc.url, own), (node_plc.url, [("Drives", "[1].Status", 16)]):
        fitting = {f"{node} top": part(node, path, bit=width - 1) for node, path, width in words}
        beyond = {node: part(node, path, bit=width) for node, path, width in words}
        async with gateway.connected(url, fitting | beyond, **mode) as link:
            for name, tag in beyond.items():
                assert f"and so no bit {tag['bit']}" in (await link.latest(name, None)).cause
                assert set(link.sink.values(name)) == {None}
                assert "check the tag's `bit`" in link.sink.problems[name]
            fresh = await link.reader.read([*fitting, *beyond])
            findings = (await link.inspector.probe([]))[1:]
        expected = [True] * len(words) + [False] * len(words)
        assert [each.quality == "good" for each in fresh] == [each.ok for each in findings] == expected
