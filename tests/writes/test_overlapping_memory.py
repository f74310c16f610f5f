"""The whole daemon on libmodbus: registers that overlap are one address, and steady values stay current."""

import asyncio

import pytest

from connectors.registers.turn import RequestTurn
from gateway.config.load import load
from gateway.config.problems import ConfigError
from gateway.config.repeats import tags_needing_repeats
from gateway.core.calls import Caller
from gateway.core.identity import OWNER
from gateway.core.message import Origin
from support.gateway import running, write_config
from support.libmodbus import LibmodbusServer
from support.waiting import eventually

CONFIG = """
connections:
  drive: {type: modbus, url: "URL", polling: 20ms}
tags:
  speed: {connection: drive, address: "holding:10", encoding: float32}
  low: {connection: drive, address: "40012"}
  word: {connection: drive, address: "holding:12"}
  run: {connection: drive, address: "holding:12", bit: 0}
  fan: {connection: drive, address: "holding:12", bit: 1}
  beat: {connection: drive, address: "holding:13"}
functions:
  speed: {type: write, tag: speed, limits: {min: 0, max: 50, WAIT}, QUICK}
  low: {type: write, tag: low, limits: {min: 0, max: 9, WAIT}, QUICK}
  word: {type: write, tag: word, limits: {min: 0, max: 9, WAIT}, QUICK}
  run: {type: write, tag: run, limits: {values: [true, false], WAIT}, QUICK}
  fan: {type: write, tag: fan, limits: {values: [true, false], WAIT}, QUICK}
  wary: {type: write, tag: beat, limits: {min: 0, max: 9}, interlocks: ["$tags.low.value == 0"], QUICK}
  both:
    type: writeGroup
    members: [{tag: speed, limits: {min: 0, max: 50}}, {tag: low, limits: {min: 0, max: 9}}]
""".replace("QUICK", "readBack: {settle: 0s}, operatorPause: 0s")


@pytest.fixture
def drive():
    with LibmodbusServer() as server:
        yield server


def config_for(url, wait="0s"):
    return CONFIG.replace("URL", url).replace("WAIT", f"minInterval: {wait}")


async def outcome(gateway, name, **arguments):
    answer = await gateway.functions[name].call(
        arguments, Caller(OWNER, "allow", Origin(gateway.clock.now()))
    )
    write = await gateway.writes.get(answer.write)
    return write.code if write.state == "refused" else write.state


async def test_an_interval_holds_for_all_that_overlap_even_after_a_restart(tmp_path, drive):
    async with running(tmp_path, config_for(drive.url, "1h")) as gateway:
        assert await outcome(gateway, "both", values={"speed": 1, "low": 1}) == "UNSUITABLE"
        assert await outcome(gateway, "speed", value=12.5) == "confirmed"
        assert await outcome(gateway, "run", value=True) == "confirmed"
    async with running(tmp_path, config_for(drive.url, "1h")) as gateway:
        assert await outcome(gateway, "low", value=1) == "INTERVAL"
        assert await outcome(gateway, "word", value=2) == "INTERVAL"
        assert await outcome(gateway, "fan", value=True) == "confirmed"
    assert drive.writes == ["10 00 0a 00 02 04 41 48 00 00", "16 00 0c ff fe 00 01", "16 00 0c ff fd 00 02"]


async def test_a_write_in_doubt_locks_what_it_overlaps_and_nothing_else(tmp_path, drive):
    async with running(tmp_path, config_for(drive.url)) as gateway:
        drive.tell("refuse", 16, 11)
        assert await outcome(gateway, "speed", value=12.5) == "unknown"
        assert await outcome(gateway, "low", value=1) == "LOCKED"
        assert await outcome(gateway, "wary", value=1) == "INTERLOCK"
        drive.tell("refuse", 22, 4)
        assert await outcome(gateway, "run", value=True) == "unknown"
        assert await outcome(gateway, "word", value=1) == "LOCKED"
        assert await outcome(gateway, "fan", value=True) == "confirmed"
    assert len(drive.writes) == 3


def test_a_heartbeat_may_not_overlap_a_guarded_value(tmp_path):
    config = config_for("tcp://127.0.0.1") + "  alive: {type: heartbeat, tag: pulse, countTo: 9}\n"
    at = "  pulse: {connection: drive, address: 'holding:%d', encoding: uint32}\nfunctions:"
    assert load(write_config(tmp_path, config.replace("functions:", at % 8)))
    with pytest.raises(ConfigError, match="speed writes to the address of pulse too"):
        load(write_config(tmp_path, config.replace("functions:", at % 9)))


STEADY = """
connections:
  drive: {type: modbus, url: "URL", polling: 10ms}
tags:
  aged: {connection: drive, address: "holding:0", maxAge: 1h}
  watched: {connection: drive, address: "holding:1"}
  input: {connection: drive, address: "holding:2"}
  timed: {connection: drive, address: "holding:3"}
  plain: {connection: drive, address: "holding:4"}
  double: {expr: "2 * $tags.input.value"}
  old: {expr: "$tags.timed.age > 5"}
pipelines:
  changes: {trigger: {type: onChange, tags: ["*"]}, nodes: {end: {type: end}}}
  high: {trigger: {type: threshold, tags: [plain], above: 5}, nodes: {end: {type: end}}}
  quiet: {trigger: {type: silence, tags: ["w*", double], for: 1h}, nodes: {end: {type: end}}}
"""


async def test_every_reading_is_delivered_where_its_absence_would_mean_something(tmp_path, drive):
    async with running(tmp_path, STEADY.replace("URL", drive.url)) as gateway:
        assert tags_needing_repeats(gateway.config) == {"aged", "watched", "input", "timed"}
        first = await eventually(lambda: gateway.tags.heard("plain"))
        await eventually(lambda: gateway.tags.heard("watched").steady > first.steady + 0.05)
        assert gateway.tags.heard("plain") == first and gateway.tags.get("plain").quality == "good"


async def test_a_write_that_waits_for_the_line_is_not_sent_after_a_stop(tmp_path, drive):
    async def stop_once_it_waits():
        await asyncio.sleep(0)
        await gateway.writes.stop(OWNER)

    def take_the_line(write):
        if write.state == "sending":
            tasks.create_task(gateway.connections.links["drive"].connector.reader.read(["beat"]))
            tasks.create_task(stop_once_it_waits())

    async with running(tmp_path, config_for(drive.url)) as gateway, asyncio.TaskGroup() as tasks:
        gateway.writes.on_change.append(take_the_line)
        assert await outcome(gateway, "speed", value=12.5) == "failed"
    assert drive.writes == []


async def test_a_heartbeat_that_waits_for_the_line_is_not_sent_after_a_stop(tmp_path, drive, monkeypatch):
    async def stop_while_it_waits(turn, *arguments):
        await (await started).writes.stop(OWNER)
        try:
            await acquire(turn, *arguments)
        finally:
            has_waited.set()

    acquire, has_waited, started = RequestTurn.acquire_to_write, asyncio.Event(), asyncio.Future()
    monkeypatch.setattr(RequestTurn, "acquire_to_write", stop_while_it_waits)
    tags = config_for(drive.url).partition("functions:")[0]
    async with running(
        tmp_path, tags + "functions: {alive: {type: heartbeat, tag: beat, every: 1s, countTo: 9}}"
    ) as gateway:
        started.set_result(gateway)
        await has_waited.wait()
        await gateway.connections.links["drive"].connector.reader.read(["beat"])  # it queues behind any write
    assert drive.writes == []
