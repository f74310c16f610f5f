"""Polling libmodbus. The bytes of each value are written out here, not worked out by the code under test."""

import asyncio
import struct
from collections import Counter

import pytest

from connectors.contract import ConnectorError, LinkDown
from connectors.registers import polling as poller
from support.background import in_background
from support.libmodbus import LibmodbusServer
from support.programs import free_port
from support.sink import RecordingSink
from support.waiting import eventually

EVERY_LINK = pytest.mark.parametrize("device", ["tcp", "rtu+tcp", "serial"], indirect=True)
VALUES = [
    ({}, [0xFFFE], 65534),
    ({"encoding": "int16", "scale": 0.1}, [0xFF85], -12.3),
    ({"byteOrder": "BADC"}, [0x3412], 0x1234),
    ({"bit": 9}, [0x0200], True),
    ({"bit": 1}, [0x0200], False),
    ({"bits": [4, 11]}, [0x1234], 0x23),
    ({"encoding": "uint32", "byteOrder": "CDAB", "bit": 16}, [0, 1], True),
    ({"encoding": "int32"}, [0xFFFF, 0xFFFE], -2),
    ({"encoding": "uint32", "byteOrder": "CDAB"}, [0x5678, 0x1234], 0x12345678),
    ({"encoding": "float32"}, [0x47F1, 0x2064], 123456.78),
    ({"encoding": "float32", "byteOrder": "CDAB"}, [0x2064, 0x47F1], 123456.78),
    ({"encoding": "float32", "byteOrder": "BADC"}, [0xF147, 0x6420], 123456.78),
    ({"encoding": "float32", "byteOrder": "DCBA"}, [0x6420, 0xF147], 123456.78),
    ({"encoding": "float32"}, [0x7FC0, 0], None),
    ({"encoding": "uint64", "byteOrder": "CDAB"}, [0x0708, 0x0506, 0x0304, 0xF102], 0xF102030405060708),
    ({"encoding": "int64"}, [0xFFFF, 0xFFFF, 0xFFFF, 0xFFFD], -3),
    ({"encoding": "float64", "byteOrder": "DCBA"}, [0x182D, 0x4454, 0xFB21, 0x0940], 3.141592653589793),
    ({"encoding": "text", "length": 6}, [0x3030, 0x3420, 0x0041], "004"),
    ({"encoding": "text", "length": 4, "byteOrder": "BADC"}, [0x7550, 0x706D], "Pump"),
]


def reads(device, since=0):
    """As (function, first, count)."""
    return [struct.unpack(">xBHH", request) for request in device.requests[since:]]


async def value_of(connector, tag):
    [sample] = await connector.reader.read([tag])
    return sample.value


async def cycles(device, count=3, request=None):
    """Returns the reads that were made meanwhile."""
    since = len(device.requests)
    await eventually(lambda: sum(request in (None, each) for each in reads(device, since)) >= count)
    return reads(device, since)


@EVERY_LINK
async def test_every_kind_of_value_is_read_and_neighbours_share_a_request(device, polling):
    tags, first = {}, 100
    for number, (settings, registers, _) in enumerate(VALUES):
        device.set(first, *registers)
        tags[f"v{number}"] = {"address": f"holding:{first}", **settings}
        first += len(registers)
    device.set(9, 7)
    others = {"manual": "40101", "input": "300010", "on": "coil:9", "off": "00001", "seen": "discrete:9"}
    async with polling(device.url, tags | others) as (connector, sink):
        expected = [value for _, _, value in VALUES] + [65534, 7, True, False, True]
        asked = await connector.reader.read([*tags, *others])
        assert repr([sink.values(name)[0] for name in tags | others]) == repr(expected)
        assert [sample.value for sample in asked] == expected
        assert all(sample.initial for sample in sink.samples) and sink.subscriptions == 1
    assert set(reads(device)) == {(3, 100, first - 100), (4, 9, 1), (1, 0, 10), (2, 9, 1)}


async def test_no_value_is_divided_between_requests_and_far_tags_are_read_apart(device, polling):
    tags = {f"f{n}": {"address": f"holding:{2 * n}", "encoding": "float32"} for n in range(70)}
    async with polling(device.url, tags | {"near": "holding:150", "far": "holding:162"}):
        assert set(reads(device)) == {(3, 0, 124), (3, 124, 27), (3, 162, 1)}


async def test_only_changes_are_delivered_unless_every_reading_is_wanted(device, polling):
    tags = {"word": "holding:0", "bit": {"address": "holding:0", "bit": 8}, "steady": "holding:1"}
    async with polling(device.url, tags) as (connector, sink):
        device.set(0, 5)
        await cycles(device)
        assert [sink.values(name) for name in tags] == [[0, 5], [False], [0]]
        assert not sink.samples[-1].initial
        connector.expect_repeats({"steady"})
        await eventually(lambda: len(sink.values("steady")) > 5)
        assert len(sink.values("word")) <= 3


async def test_a_steady_value_is_delivered_again_now_and_then(device, polling, monkeypatch):
    monkeypatch.setattr(poller, "REFRESH", 0.03)
    tags = {"steady": "holding:1", "rare": {"address": "input:1", "polling": "1h"}}
    async with polling(device.url, tags) as (_, sink):
        await eventually(lambda: len(sink.values("steady")) > 2)
        assert Counter(reads(device))[4, 1, 1] == 1


async def test_a_link_with_only_slow_tags_is_kept_in_use(device, polling, monkeypatch):
    monkeypatch.setattr(poller, "REFRESH", 0.01)
    async with polling(device.url, {"rare": {"address": "input:1", "polling": "1h"}}) as (_, sink):
        await cycles(device)
        assert sink.values("rare") == [0]


async def test_a_hole_costs_only_its_tags_until_it_closes(device, polling, monkeypatch):
    device.tell("hole", 13, 15)
    tags = {f"r{n}": f"holding:{n}" for n in range(40)}
    async with polling(device.url, tags) as (connector, sink):
        assert set(await cycles(device, 6)) == {(3, 0, 13), (3, 15, 25)}
        assert {sample.tag.name for sample in sink.samples if sample.quality == "bad"} == {"r13", "r14"}
        assert sink.problems["r13"] == "unit 1 holding:13 cannot be read: exception 2, illegal data address"
        assert [sample.value for sample in await connector.reader.read(["r12", "r13", "r15"])] == [0, None, 0]
    monkeypatch.setattr(poller, "REFRESH", 0.03)
    async with polling(device.url, tags) as (_, sink):
        device.tell("hole", 0, 0)
        await eventually(lambda: sink.values("r13")[-1] == 0 and "r13" not in sink.problems)
        await cycles(device, request=(3, 0, 40))


async def test_a_hole_between_tags_costs_nothing(device, polling):
    device.tell("hole", 3, 4)
    async with polling(device.url, {f"r{n}": f"holding:{n}" for n in (0, 1, 2, 4, 9)}) as (_, sink):
        assert set(await cycles(device, 6)) == {(3, 0, 3), (3, 4, 6)}
        assert {sample.quality for sample in sink.samples} == {"good"}


@pytest.mark.parametrize(("code", "values"), [(4, {0}), (6, {0, None})])
async def test_a_passing_refusal_leaves_the_plan_whole(device, polling, code, values):
    async with polling(device.url, {"a": "holding:0", "b": "holding:1"}) as (_, sink):
        device.tell("refuse", 3, code)
        await cycles(device, 5, request=(3, 0, 2))
        assert set(await cycles(device)) == {(3, 0, 2)}
        assert set(sink.values("a")) == values and sink.values("a")[-1] == 0


async def test_a_slow_device_skips_cycles_and_people_are_told(device, polling):
    async with polling(device.url, {"a": "holding:0"}, polling="0.001ms") as (_, sink):
        await eventually(lambda: any("cycles are skipped" in text for text in sink.problems.values()))
    assert sink.problems == {}


async def test_the_cycles_that_a_stall_took_are_not_made_up(device, polling):
    async with polling(device.url, {"a": "holding:0"}, polling="50ms") as (connector, sink):
        connector.expect_repeats({"a"})
        device.tell("late", 3, 400)
        await cycles(device, 5)
        times = [sample.time for sample in sink.samples]
        assert len(times) <= (times[-1] - times[0] - 0.4) / 0.05 + 5


@pytest.mark.parametrize(("device", "unit"), [("tcp", 2), ("tcp", 7), ("serial", 2)], indirect=["device"])
async def test_a_silent_unit_costs_only_its_own_tags(device, polling, unit):
    device.tell("mute", 2, 1)
    tags = {"gone": {"address": "holding:0", "unitId": unit}, "here": "holding:0"}
    async with polling(device.url, tags, timeout="300ms") as (connector, sink):
        await eventually(lambda: f"unit {unit}" in sink.problems.get(f"unit {unit}", ""))
        device.set(0, 4)
        await eventually(lambda: sink.values("here")[-1] == 4)
        assert sink.values("gone") == [None] and sink.subscriptions == 1
        assert [sample.value for sample in await connector.reader.read(list(tags))] == [None, 4]
        with pytest.raises(LinkDown, match=f"unit {unit}"):
            await connector.commands.target("gone")
        if (device.scheme, unit) == ("tcp", 2):
            device.tell("mute", 2, 0)
            await eventually(lambda: sink.values("gone") == [None, 4] and "unit 2" not in sink.problems)


@EVERY_LINK
async def test_a_late_reply_is_never_taken_for_the_next_requests(device, polling):
    """The two reads have replies of one shape, and the first comes while the second is awaited."""
    device.set(0, 111)
    device.set(500, 222)
    tags = {"a": "holding:0", "b": "holding:500"}
    async with polling(device.url, tags, timeout="300ms", polling="1h") as (connector, _):
        device.tell("late", 3, 450)
        await connector.reader.read(["a"])
        assert await eventually(lambda: value_of(connector, "b")) == 222


@pytest.mark.parametrize("device", ["serial"], indirect=True)
async def test_nor_is_it_taken_by_the_next_link(device, polling):
    device.set(0, 111)
    device.set(500, 222)
    async with polling(device.url, {"a": "holding:0", "b": "holding:500"}, polling="1h") as (connector, _):
        device.tell("late", 3, 200)
        async with in_background(connector.reader.read(["b"])):
            await eventually(lambda: len(device.requests) == 3)
    async with in_background(connector.source.run(sink := RecordingSink())):
        await eventually(lambda: sink.samples)
    assert [sample.value for sample in sink.samples] == [111, 222]


@pytest.mark.parametrize("device", ["rtu+tcp"], indirect=True)
async def test_the_reply_to_an_abandoned_read_goes_to_nobody(device, polling):
    device.set(0, 111)
    async with polling(device.url, {"a": "holding:0", "b": "holding:500"}, polling="1h") as (connector, _):
        device.tell("late", 3, 100)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(connector.reader.read(["a"]), 0.01)
        assert [sample.value for sample in await connector.reader.read(["b"])] == [0]


@pytest.mark.parametrize("scheme", ["tcp", "serial"])
async def test_a_link_that_goes_is_noticed_between_polls(scheme, connector_for):
    with LibmodbusServer(scheme) as device:
        connector, sink = connector_for(device.url, {"a": "holding:0"}, polling="1h"), RecordingSink()
        running = asyncio.create_task(connector.source.run(sink))
        await eventually(lambda: sink.samples)
    with pytest.raises(LinkDown, match="closed the connection"):
        await running
    with pytest.raises(LinkDown):
        await connector.reader.read(["a"])


@pytest.mark.parametrize("device", ["serial"], indirect=True)
async def test_what_keeps_a_link_from_opening_is_named(device, polling, connector_for, tmp_path):
    (tmp_path / "file").touch()
    async with polling(device.url, {"a": "holding:0"}):
        for url, cause in {
            device.url: "another connection or program has this port open",
            f"serial://{tmp_path}/absent": "No such file",
            f"serial://{tmp_path}/file": "Could not configure port",
            f"tcp://127.0.0.1:{free_port()}": "Connection refused",
        }.items():
            with pytest.raises(LinkDown, match=cause):
                await connector_for(url, {}).source.run(RecordingSink())


async def test_a_check_shows_each_raw_value_under_every_byte_order(device, connector_for):
    device.set(100, 0x0000, 0x4148)
    device.tell("hole", 7, 8)
    tags = {
        "kw": {"address": "holding:100", "encoding": "float32", "byteOrder": "CDAB", "unit": "kW"},
        "word": {"address": "40102", "scale": 0.1},
        "on": "coil:101",
        "absent": "holding:7",
    }
    inspector = connector_for(device.url, tags).inspector
    assert [(finding.ok, finding.text) for finding in await inspector.probe([])][1:] == [
        (
            True,
            "unit 1 holding:100-101 is 12.5 kW; "
            "raw 0x00004148 is ABCD 2.34185e-41, DCBA 197632.0, CDAB 12.5, BADC 2.59198e-41",
        ),
        (True, "unit 1 holding:101 is 1671.2; raw 0x4148 is ABCD/CDAB 16712, DCBA/BADC 18497"),
        (True, "unit 1 coil:101 is true"),
        (False, "unit 1 holding:7 cannot be read: exception 2, illegal data address"),
    ]
    with pytest.raises(ConnectorError, match="check --connect"):
        await inspector.browse(None, 1, 1)
    assert device.writes == []
