"""Writes, judged by the requests that libmodbus received."""

import asyncio
from contextlib import closing, suppress

import pytest

from connectors.contract import NoReply, NotSent, Rejected, Unsuitable, unchecked
from connectors.modbus import link
from support.proxy import Proxy
from support.waiting import eventually

AT = {"address": "holding:16"}
WRITES = [
    (AT, 513, "06 00 10 02 01"),
    (AT | {"encoding": "int16", "scale": 0.1}, -12.3, "06 00 10 ff 85"),
    (AT | {"dataType": "boolean"}, True, "06 00 10 00 01"),
    (AT | {"encoding": "float32", "byteOrder": "CDAB"}, 12.5, "10 00 10 00 02 04 00 00 41 48"),
    (AT | {"encoding": "int64", "byteOrder": "DCBA"}, -2, "10 00 10 00 04 08 fe ff ff ff ff ff ff ff"),
    (AT | {"encoding": "text", "length": 4, "byteOrder": "BADC"}, "Rye", "10 00 10 00 02 04 79 52 00 65"),
    (AT | {"bit": 9}, True, "16 00 10 fd ff 02 00"),
    (AT | {"bit": 0}, False, "16 00 10 ff fe 00 00"),
    (AT | {"encoding": "uint32", "bit": 2}, True, "16 00 11 ff fb 00 04"),
    (AT | {"byteOrder": "BADC", "bit": 2}, True, "16 00 10 fb ff 04 00"),
    ({"address": "00004"}, True, "05 00 03 ff 00"),
]


@pytest.mark.parametrize("device", ["tcp", "rtu+tcp", "serial"], indirect=True)
async def test_each_value_goes_in_one_request_and_reads_back(device, polling):
    tags = {f"t{number}": settings for number, (settings, _, _) in enumerate(WRITES)}
    async with polling(device.url, tags, polling="1h") as (connector, _):
        for name, (_, value, _) in zip(tags, WRITES, strict=True):
            target = await connector.commands.target(name)
            assert target.convert(value) == value
            await target.write(value, unchecked)
            assert [sample.value for sample in await connector.reader.read([name])] == [value]
    assert device.writes == [request for _, _, request in WRITES]


async def test_a_bit_leaves_what_the_device_did_to_its_word_meanwhile(device, polling):
    async with polling(device.url, {"bit": AT | {"bit": 0}, "word": AT}) as (connector, sink):
        target = await connector.commands.target("bit")
        device.set(16, 0x8000)
        await target.write(True, unchecked)
        await eventually(lambda: sink.values("word")[-1] == 0x8001)
        assert target.address == "unit 1 holding:16 bit 0"


async def test_a_device_without_single_writes_is_served(device, polling):
    async with polling(device.url, {"a": AT, "b": "coil:3"}, alwaysWriteMultiple=True) as (connector, _):
        for name, value in {"a": 7, "b": True}.items():
            await (await connector.commands.target(name)).write(value, unchecked)
    assert device.writes == ["10 00 10 00 01 02 00 07", "0f 00 03 00 01 01 01"]


async def test_what_does_not_fit_is_never_sent(device, polling):
    unfit = {
        "word": (AT, [-1, 65536, 1.5, True, None, "x", [1]]),
        "tenths": (AT | {"encoding": "int16", "scale": 0.1}, [3276.8, 0.15]),
        "float": (AT | {"encoding": "float32"}, [1e39, 10**400, float("nan")]),
        "text": (AT | {"encoding": "text", "length": 2}, ["abc", "é", "\0", 12]),
        "coil": ("coil:0", [2, "", 0.5]),
    }
    fixed = {"input": "input:0", "field": AT | {"bits": [0, 3]}, "hole": "holding:900"}
    device.tell("hole", 900, 901)
    async with polling(device.url, {name: tag for name, (tag, _) in unfit.items()} | fixed) as (connector, _):
        for name, (_, values) in unfit.items():
            target = await connector.commands.target(name)
            for value in values:
                with pytest.raises(Unsuitable):
                    target.convert(value)
                with pytest.raises(NotSent):
                    await target.write(value, unchecked)
        for name in fixed:
            with pytest.raises(Unsuitable):
                await connector.commands.target(name)
    assert device.writes == []


async def test_only_an_exception_that_says_nothing_was_done_is_a_refusal(device, polling):
    outcomes = dict.fromkeys((1, 2, 3, 6, 10), Rejected) | dict.fromkeys((4, 5, 8, 11), NoReply)
    async with polling(device.url, {"a": AT}) as (connector, _):
        for code, outcome in outcomes.items():
            device.tell("refuse", 6, code)
            with pytest.raises(outcome, match=f"exception {code},"):
                await (await connector.commands.target("a")).write(code, unchecked)
    assert len(device.writes) == len(outcomes)


@pytest.mark.parametrize("device", ["tcp", "rtu+tcp", "serial"], indirect=True)
async def test_a_write_without_a_reply_is_not_sent_again(device, polling):
    async with polling(device.url, {"a": AT}, timeout="300ms", polling="1h") as (connector, _):
        target = await connector.commands.target("a")
        device.tell("lose", 6)
        with pytest.raises(NoReply, match="did not answer"):
            await target.write(5, unchecked)
        if device.scheme != "tcp":  # The reply to the first would pass for the reply to the second.
            with pytest.raises(NotSent):
                await target.write(5, unchecked)
        assert [sample.value for sample in await connector.reader.read(["a"])] == [5]
        await target.write(6, unchecked)
    assert device.writes == ["06 00 10 00 05", "06 00 10 00 06"]


async def test_a_target_dies_with_its_link(device, polling):
    async with polling(device.url, {"a": AT}) as (connector, _):
        target = await connector.commands.target("a")
    with pytest.raises(NotSent):
        await target.write(5, unchecked)
    assert device.writes == []


async def test_a_write_does_not_wait_long_for_its_turn(device, polling, monkeypatch):
    monkeypatch.setattr(link, "LONGEST_WAIT_TO_WRITE", 0.01)
    proxy = Proxy(device.ports[0])
    async with proxy, polling(f"tcp://127.0.0.1:{proxy.port}", {"a": AT}, polling="1h") as (connector, _):
        target, proxy.silent = await connector.commands.target("a"), True
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(connector.reader.read(["a"]), 0.01)
        proxy.silent = False
        with pytest.raises(NotSent, match="still busy"):
            await target.write(5, unchecked)
    assert device.writes == []


async def test_what_was_read_before_a_write_is_delivered_before_it_returns(device, polling):
    """Delivered after the read-back, the old value would look like an operator's move."""
    async with polling(device.url, {"a": AT, "slow": "input:0", "last": "input:500"}) as (connector, sink):
        connector.expect_repeats({"a"})
        target = await connector.commands.target("a")
        device.tell("late", 4, 150)
        await eventually(lambda: device.requests[-1][1:4] == b"\x04\0\0")
        await target.write(99, unchecked)
        since = len(sink.values("a"))
        assert set(await eventually(lambda: sink.values("a")[since:])) == {99}


@pytest.mark.parametrize("reply", ["06 00 10 00 06", "06 00 11 00 05", "06 00", "86"])
async def test_a_reply_that_is_not_the_echo_leaves_the_write_in_doubt(polling, reply):
    async def attend(reader, writer):
        with suppress(ConnectionError), closing(writer):
            while request := await reader.read(260):
                answer = b"\x01" + bytes.fromhex(reply if request[7] == 6 else "03 02 00 00")
                writer.write(request[:4] + len(answer).to_bytes(2) + answer)
        gone.set()

    gone = asyncio.Event()
    async with await asyncio.start_server(attend, "127.0.0.1", 0) as server:
        url = f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with polling(url, {"a": AT}) as (connector, _):
            with pytest.raises(NoReply):
                await (await connector.commands.target("a")).write(5, unchecked)
        await gone.wait()


@pytest.mark.parametrize("device", ["tcp", "serial"], indirect=True)
async def test_written_memory_shows_before_the_next_poll_and_nothing_else_does(device, polling):
    """A reading of `near` could start the run that wrote, and so speed its loop up."""
    tags = {"word": AT, "on": AT | {"bit": 0}, "off": AT | {"bit": 1}, "near": "holding:17", "coil": "coil:3"}
    async with polling(device.url, tags, polling="1h") as (connector, sink):
        connector.expect_repeats(tags)
        device.set(17, 9)
        for name, value in {"word": 5, "coil": True}.items():
            await (await connector.commands.target(name)).write(value, unchecked)
        await eventually(lambda: sink.values("coil")[-1])
    assert [sink.values(name) for name in tags] == [[0, 5], [False, True], [False], [0], [False, True]]


async def test_a_written_value_that_is_thrown_back_shows_once_that_has_been_read(device, polling):
    async with polling(device.url, {"a": AT}, polling="1h") as (connector, sink):
        await (await connector.commands.target("a")).write(5, unchecked)
        await eventually(lambda: sink.values("a") == [0, 5])
        device.set(16, 0)
        await connector.reader.read(["a"])
        await eventually(lambda: sink.values("a") == [0, 5, 0])


async def test_the_next_poll_sees_a_written_value_go_back_to_that_of_the_last(device, polling):
    async with polling(device.url, {"a": AT, "near": "holding:17"}, polling="600ms") as (connector, sink):
        await (await connector.commands.target("a")).write(5, unchecked)
        await eventually(lambda: sink.values("a") == [0, 5])
        device.set(16, 0)
        await eventually(lambda: sink.values("a") == [0, 5, 0])
    assert sink.values("near") == [0]  # so it did not wait for the refresh of every value
