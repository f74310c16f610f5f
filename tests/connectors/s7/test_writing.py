"""Judged by the memory and the event log of the C Snap7 library's server, and by the bytes on the wire."""

import asyncio

import pytest

from connectors.contract import LinkDown, NoReply, NotSent, Rejected, Unsuitable, unchecked
from support.gateway import finished, running, start
from support.s7 import WRITE, frame
from support.waiting import eventually

TAGS = {
    "force": {"address": "DB1.DBD4", "encoding": "float32"},
    "count": {"address": "DB1.DBW8", "encoding": "int16"},
    "start": "DB1.DBX10.3",
    "ninth": {"address": "DB1.DBW10", "bit": 9},
    "recipe": {"address": "P#DB1.DBX20.0", "encoding": "text", "length": 6},
    "note": {"address": "P#DB1.DBX100.0", "encoding": "text", "length": 254},
}


@pytest.fixture
async def link(relay, connected, monkeypatch):
    """Nothing is read on it unasked."""
    monkeypatch.setattr("connectors.registers.rereading.REREAD_AFTER", 3600)
    async with connected(relay.url, TAGS, polling="1h") as connection:
        yield connection


async def test_a_value_goes_in_one_request_and_touches_only_its_own_bytes(server, link):
    server.put("DB1", 0, b"\xaa" * 12)
    await link.write("force", 123.456)
    await link.write("count", -5)
    assert server.get("DB1", 0, 12).hex() == "aaaaaaaa42f6e979fffbaaaa"
    assert server.tell("writes") == [[1, 4, 4], [1, 8, 2]]


async def test_a_bit_is_written_as_a_bit(server, relay, link):
    start, ninth = await link.commands.target("start"), await link.commands.target("ninth")
    server.put("DB1", 10, bytes([0b1000_0010, 0xFF]))
    relay.requests.clear()
    await start.write(True, unchecked)
    await ninth.write(False, unchecked)
    assert server.get("DB1", 10, 2) == bytes([0b1000_1000, 0xFF])
    # The unit is a bit, and there is one of it: DB1, from bit 83 and from bit 81.
    assert [request[15:].hex() for request in relay.requests] == [
        "010001" "0001" "84" "000053" "00030001" "01",
        "010001" "0001" "84" "000051" "00030001" "00",
    ]  # fmt: skip


async def test_a_string_keeps_its_declared_length(server, link):
    server.put("DB1", 20, b"\x06\x06Ginger!")
    await link.write("recipe", "Oat ")
    assert server.get("DB1", 20, 9) == b"\x06\x04Oat er!"
    await link.write("recipe", "")
    assert (await link.reader.read(["recipe"]))[0].value == ""
    assert server.tell("writes") == [[1, 21, 5], [1, 21, 1]]


async def test_what_does_not_fit_is_never_sent(server, relay, link):
    server.put("DB1", 100, b"\xfe\x00")
    for header in (b"\x04\x00", b"\x00\x00"):
        server.put("DB1", 20, header)
        with pytest.raises(Unsuitable, match="STRING"):
            await link.commands.target("recipe")
    server.put("DB1", 20, b"\x06\x00")
    for tag, value in [("recipe", "Digestive"), ("recipe", 5), ("count", 32768), ("note", "a" * 212)]:
        with pytest.raises(NotSent):
            await link.write(tag, value)
    assert relay.sent(WRITE) == []
    await link.write("note", "a" * 211)
    assert [len(request) for request in relay.sent(WRITE)] == [240]


async def test_nothing_is_sent_to_a_cpu_that_has_stopped_since_it_was_resolved(server, relay, link):
    target = await link.commands.target("force")
    server.tell("set_mode", 4)
    await link.reader.read(["count"])
    with pytest.raises(NotSent, match="STOP"):
        await target.write(1, unchecked)
    assert relay.sent(WRITE) == []


async def test_a_lost_reply_is_unknown_and_nothing_is_sent_again(server, relay, link):
    target = await link.commands.target("force")
    relay.cut_after = bytes.fromhex("42f6e979")
    with pytest.raises(NoReply):
        await target.write(123.456, unchecked)
    with pytest.raises(NotSent):
        await target.write(1, unchecked)
    assert len(relay.sent(WRITE)) == 1


async def test_a_silent_cpu_ends_the_link(relay, connected):
    async with connected(relay.url, TAGS, polling="1h", timeout="500ms") as link:
        target = await link.commands.target("force")
        relay.silent = True
        with pytest.raises(NoReply, match="no answer in time"):
            await target.write(1, unchecked)
        with pytest.raises(LinkDown, match="no answer in time"):
            await link.task


async def test_the_reply_to_an_abandoned_read_is_not_taken_for_the_next(server, relay, link):
    server.put("DB1", 4, bytes.fromhex("3fc00000 0007"))
    target, has_come, may_pass = await link.commands.target("count"), asyncio.Event(), asyncio.Event()

    async def hold_values(reply):
        if reply[1] == 3:
            has_come.set()
            await may_pass.wait()
        return frame(reply)

    relay.on_reply = hold_values
    abandoned = asyncio.create_task(link.reader.read(["force"]))
    await has_come.wait()
    abandoned.cancel()
    with pytest.raises(NotSent, match="busy"):
        await target.write(1, unchecked)
    following = asyncio.create_task(link.reader.read(["count"]))
    may_pass.set()
    assert [sample.value for sample in await following] == [7]
    assert relay.sent(WRITE) == []


async def test_a_repeated_acknowledgement_does_not_answer_the_next_write(relay, link):
    target = await link.commands.target("count")
    await target.write(1, unchecked)
    first = relay.replies[-1]

    async def repeat_and_refuse(reply):
        return frame(first) + frame(reply[:-1] + b"\x05")

    relay.on_reply = repeat_and_refuse
    with pytest.raises(Rejected):
        await target.write(2, unchecked)


async def test_a_reply_may_come_in_fragments(relay, link):
    async def divide(reply):
        return frame(b"", False) + frame(reply[:5], False) + frame(reply[5:13], False) + frame(reply[13:])

    relay.on_reply = divide
    await link.write("count", 9)
    assert (await link.reader.read(["count"]))[0].value == 9


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        (lambda reply: reply[:-1] + b"\x03", Rejected),
        (lambda reply: reply[:-1] + b"\x0a", Rejected),
        (lambda reply: reply[:-1] + b"\x01", NoReply),
        (lambda reply: b"\x32\x02" + reply[2:6] + bytes(4) + b"\x81\x04", Rejected),
        (lambda reply: b"\x32\x02" + reply[2:6] + bytes(4) + b"\x84\x04", NoReply),
        (lambda reply: b"\x32\x02" + reply[2:6] + bytes(6), NoReply),
        (lambda reply: reply[:12] + b"\x04" + reply[13:], NoReply),
        (lambda reply: reply + b"\xff", NoReply),
        (lambda reply: b"HTTP/1.1 400 Bad Request", NoReply),
    ],
)
async def test_only_a_plain_refusal_says_that_nothing_was_written(relay, link, change, outcome):
    async def changed(reply):
        return frame(change(reply))

    target = await link.commands.target("count")
    relay.on_reply = changed
    with pytest.raises(outcome):
        await target.write(1, unchecked)


async def test_a_write_shows_before_the_next_poll(server, connected):
    server.put("DB1", 20, bytes([6, 0]))
    written = {"force": 1.5, "start": True, "recipe": "Rye"}
    async with connected(server.url, TAGS, polling="1h") as link:
        for name, value in written.items():
            await link.write(name, value)
        await eventually(lambda: {name: link.sink.values(name)[-1] for name in written} == written)


async def test_a_write_through_the_gateway(tmp_path, server):
    config = f"""
        connections:
          press: {{type: s7, url: "{server.url}", rack: 0, slot: 1, polling: 50ms}}
        tags:
          force: {{connection: press, address: DB1.DBD4, encoding: float32}}
        functions:
          set_force: {{type: write, tag: force, limits: {{min: 0, max: 200}}}}
        roles:
          Automation: {{execute: [set_force]}}
        pipelines:
          follow:
            runAs: Automation
            trigger: {{type: manual}}
            nodes:
              act: {{type: tool, function: set_force, inputs: {{value: 123.456}}, writeMode: allow}}
        """
    async with running(tmp_path, config) as gateway:
        server.tell("set_mode", 4)
        assert "STOP" in str((await finished(gateway, await start(gateway, "follow"))).error)
        assert server.tell("writes") == []
        server.tell("set_mode", 8)
        await eventually(lambda: not gateway.status()["connections"]["press"]["problems"])
        run = await finished(gateway, await start(gateway, "follow"))
    assert "confirmed" in str(run)
    assert server.tell("writes") == [[1, 4, 4]]
