"""Against the server of the C Snap7 library."""

import pytest

from connectors.contract import LinkDown
from support.s7 import READ, S7Relay, Snap7Server

FORCE = {"address": "DB1.DBD4", "encoding": "float32"}
STOP, RUN = 4, 8


def string_at(byte, length):
    return {"address": f"P#DB1.DBX{byte}.0", "encoding": "text", "length": length}


async def test_every_type_in_every_area(server, connected):
    cases = [
        ("DB1", 0, "08", {"address": "DB1.DBX0.3"}, True),
        ("DB1", 1, "fb", {"address": "DB1.DBB1", "encoding": "int8"}, -5),
        ("DB1", 2, "fffb", {"address": "DB1.DBW2", "encoding": "int16", "scale": 0.1}, -0.5),
        ("DB1", 4, "42f6e979", FORCE, 123.456),
        ("DB1", 100, "3fb999999999999a", {"address": "P#DB1.DBX100.0", "encoding": "float64"}, 0.1),
        ("DB1", 200, "0805" + b"Gr\xfc\xdfeold".hex(), string_at(200, length=8), "Grüße"),
        ("DB2", 9, "c8", {"address": "DB2.DBB9"}, 200),
        ("M", 3, "fffffffe", {"address": "%MD3", "encoding": "int32"}, -2),
        ("I", 1, "0200", {"address": "EW1", "bit": 9}, True),
        ("Q", 5, "fd", {"address": "A5.1"}, False),
    ]  # fmt: skip
    for area, start, data, _, _ in cases:
        server.put(area, start, bytes.fromhex(data))
    tags = {f"t{index}": case[3] for index, case in enumerate(cases)}
    async with connected(server.url, tags) as link:
        assert [link.sink.values(name) for name in tags] == [[case[4]] for case in cases]
        server.put("DB1", 4, bytes.fromhex("3fc00000"))
        assert not (await link.latest("t3", 1.5)).initial


@pytest.mark.parametrize(("pdu_size", "requests"), [(240, 9), (480, 5), (960, 3)])
async def test_a_long_block_fills_each_reply(connected, pdu_size, requests):
    tags = {str(index): {"address": f"DB1.DBW{2 * index}", "encoding": "uint16"} for index in range(999)}
    with Snap7Server(pdu_size, DB1=1998) as server:
        server.put("DB1", 0, b"".join(index.to_bytes(2) for index in range(999)))
        async with S7Relay(server.port) as relay, connected(relay.url, tags, polling="1h") as link:
            assert {s.tag.name: s.value for s in link.sink.samples} == {name: int(name) for name in tags}
    assert len(relay.sent(READ)) == requests
    assert max(map(len, relay.replies)) == pdu_size


async def test_scattered_tags_share_requests_and_a_missing_one_costs_only_itself(server, relay, connected):
    for number in range(100, 150):
        server.put(f"DB{number}", 3, bytes([number]))
    tags = {str(number): f"DB{number}.DBB3" for number in range(100, 150)}
    absent = {"no block": "DB1200.DBB0", "beyond": "DB2.DBB10", "marker": "MB16"}
    async with connected(relay.url, tags | absent, polling="1h") as link:
        assert [link.sink.values(name) for name in tags] == [[int(name)] for name in tags]
        assert [request[11] for request in relay.sent(READ)] == [19, 19, 15]
        assert max(map(len, relay.requests)) <= 240
        assert link.sink.problems.keys() == absent.keys()
        assert link.sink.problems["no block"].startswith("DB1200 is not in the CPU")
        assert link.sink.problems["beyond"].startswith("DB2 ends before this address")
        assert link.sink.problems["marker"] == "the CPU's M area ends before this address"


async def test_a_tag_past_the_end_of_its_block_spares_its_neighbour(server, connected):
    server.put("DB2", 9, b"\x07")
    async with connected(server.url, {"last": "DB2.DBB9", "beyond": "DB2.DBB10"}) as link:
        assert (link.sink.values("last"), link.sink.values("beyond")) == ([7], [None])


async def test_a_string_is_read_only_where_the_cpu_has_one_of_that_length(server, connected):
    server.put("DB1", 0, b"\x14\x02ok")
    server.put("DB1", 100, b"\x04\x09abcd")
    tags = {
        "other": string_at(0, length=10),
        "broken": string_at(100, length=4),
        "none": string_at(200, length=4),
    }
    async with connected(server.url, tags) as link:
        causes = {sample.tag.name: sample.cause for sample in link.sink.samples}
    assert "STRING[20]" in causes["other"]
    assert "no STRING" in causes["broken"] and "no STRING" in causes["none"]


async def test_a_string_longer_than_the_pdu_is_never_pieced_together(server, connected):
    server.put("DB1", 0, bytes([254, 220]) + b"a" * 254)
    async with connected(server.url, {"name": string_at(0, length=254)}) as link:
        await link.latest("name", "a" * 220)
        server.put("DB1", 1, bytes([221]))
        assert "longer than the 220 characters" in (await link.latest("name", None)).cause


async def test_a_cpu_in_stop_is_not_live(server, connected):
    async with connected(server.url, {"force": FORCE}) as link:
        server.tell("set_mode", STOP)
        assert (await link.latest("force", None)).cause == "the CPU is in STOP"
        await link.until(lambda: link.sink.problems == {"operating mode": "the CPU is in STOP"})
        server.tell("set_mode", RUN)
        assert (await link.latest("force", 0)).initial
        await link.until(lambda: not link.sink.problems)
        assert link.sink.subscriptions == 1


async def test_a_guard_and_a_write_learn_of_a_stop_before_the_next_poll(server, connected):
    async with connected(server.url, {"force": FORCE}, polling="1h") as link:
        server.tell("set_mode", STOP)
        [reading] = await link.reader.read(["force"])
        assert (reading.quality, reading.cause) == ("bad", "the CPU is in STOP")
        server.tell("set_mode", RUN)
        assert (await link.reader.read(["force"]))[0].value == 0
        server.tell("set_mode", STOP)
        with pytest.raises(LinkDown, match="STOP"):
            await link.commands.target("force")


async def test_without_require_run_a_stopped_cpu_is_read_and_written(server, connected):
    server.tell("set_mode", STOP)
    async with connected(server.url, {"force": FORCE}, requireRun=False) as link:
        await link.write("force", 2.5)
        await link.latest("force", 2.5)
