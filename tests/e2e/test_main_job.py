"""Tags in and a guarded setpoint out, by the command. The model is a scripted stand-in."""

import asyncio
import json
import os
import signal
import socket
import sqlite3
from contextlib import closing, suppress

import pytest

from support.bakery import bakery
from support.command import Command, ForkedCommand
from support.gateway import write_config
from support.listener import listening
from support.model import KEY, answer, call, scripted
from support.plc import running_plc
from support.waiting import eventually


@pytest.fixture
async def site(tmp_path, broker):
    with scripted(call("look"), call("heat", value=186, reason="wet\x1b[2J"), answer(answer="wet")) as model:
        async with running_plc() as plc, listening(broker.port, "alerts/#") as plant:
            yield ForkedCommand(write_config(tmp_path, bakery(plc, broker, model))), plc, plant


async def drift(plant, *values):
    for value in values or (3.0, 3.1, 3.6, 3.7, 4.2):
        await plant.publish("lab/moisture", value)
    await eventually(lambda: plant.payloads() == [{"answer": "wet"}])


async def test_samples_become_one_proposal_that_survives_a_crash_and_is_written_once(site):
    forked, plc, plant = site
    plantgate = Command(forked.config)  # the main job is done by the installed program itself
    assert (await plantgate("status")).status == 1
    async with plantgate.daemon() as daemon:
        second = await plantgate("run")
        assert (second.status, "another plantgate" in second.err) == (1, True)
        await drift(plant)
        samples = {sample["tag"]: sample for sample in await plantgate.json("tags")}
        assert (samples["setpoint"]["value"], samples["setpoint"]["unit"]) == (180, "°C")
        [run] = await plantgate.json("runs", "list")
        [pending] = await plantgate.json("approvals", "list")
        assert run["nodes"]["window"]["result"]["tags"]["moisture"]["count"] == 3
        assert [write["id"] for write in run["nodes"]["triage"]["_metadata"]["pendingApprovals"]] == [
            pending["id"]
        ]
        assert "180.0 → 186.0 °C" in (shown := (await plantgate("approvals", "list")).out)
        assert "\x1b" not in shown
        daemon.kill()
    assert plc.writes == []
    async with plantgate.daemon() as daemon:
        assert (await plantgate.json("approvals", "approve", pending["id"]))["state"] == "confirmed"
        assert (await plantgate("approvals", "approve", pending["id"])).status == 1
        assert "confirmed" in (await plantgate("writes", "list")).out
        assert "succeeded" in (await plantgate("runs", "show", run["id"])).out
        assert (await plantgate.json("start", "sum", "--set", "n=41", "--wait"))["nodes"]["add"][
            "result"
        ] == 42
        assert (await plantgate("start", "sum", "--set", "n=text", "--wait")).status == 1
    assert (daemon.returncode, plc.written("Setpoint")) == (0, [186])
    assert all(json.loads(line)["event"] for line in plantgate.log.read_text().splitlines())
    assert not [
        path
        for path in plantgate.config.parent.rglob("*")
        if path.is_file() and KEY.encode() in path.read_bytes()
    ]

    assert (await plantgate.json("audit", "verify"))["ok"]
    with closing(sqlite3.connect(plantgate.config.parent / "data/journal.db")) as journal, journal:
        journal.execute("UPDATE audit SET actor = 'someone else' WHERE number = 2")
    assert not (await plantgate.json("audit", "verify", status=1))["ok"]


async def test_an_acknowledged_sample_in_a_buffer_survives_a_crash(site):
    plantgate, _, plant = site
    state = plantgate.config.parent / "data/state.db"

    def is_kept():
        with closing(sqlite3.connect(state)) as database:
            return database.execute("SELECT 1 FROM step_log").fetchone()

    async with plantgate.daemon() as daemon:
        await plant.publish("lab/moisture", 1)
        await eventually(is_kept)
        daemon.kill()
    async with plantgate.daemon():
        await drift(plant, 2, 3)
        [run] = await plantgate.json("runs", "list")
    assert run["nodes"]["window"]["result"]["tags"]["moisture"]["first"] == 1


async def test_a_restored_backup_starts_with_writes_stopped_and_proposals_void(site, tmp_path):
    plantgate, plc, plant = site
    async with plantgate.daemon():
        await drift(plant)
        assert (await plantgate("backup", tmp_path / "copy")).status == 0
        assert (await plantgate("backup", tmp_path / "copy")).status == 1
        assert (await plantgate("restore", tmp_path / "copy")).status == 1
    assert (await plantgate("restore", tmp_path / "copy")).status == 0
    async with plantgate.daemon():
        assert (await plantgate.json("status"))["writesStopped"]
        assert [write["state"] for write in await plantgate.json("writes", "list")] == ["void"]
        assert len(await plantgate.json("runs", "list")) == 1
        assert (await plantgate("writes", "resume")).status == 0
        assert not (await plantgate.json("status"))["writesStopped"]
    assert plc.writes == []


async def test_it_speaks_the_notify_protocol_and_the_stop_switch_works_under_a_broken_config(tmp_path):
    plantgate, heard = ForkedCommand(write_config(tmp_path, "")), []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0plantgate-test-{os.getpid()}")
        manager.setblocking(False)

        def said(start, times=1):
            with suppress(BlockingIOError):
                heard.extend(manager.recv(4096).decode().split("\n"))
            return sum(line.startswith(start) for line in heard) >= times

        async with plantgate.daemon({"NOTIFY_SOCKET": f"@plantgate-test-{os.getpid()}"}) as daemon:
            await eventually(lambda: said("WATCHDOG=1"))
            write_config(tmp_path, "tags: {unclosed")
            daemon.send_signal(signal.SIGHUP)
            await eventually(lambda: said("READY=1", 2))
            assert "old config is still running" in (await plantgate("status")).out
            assert (await plantgate.json("writes", "stop"))["writesStopped"]
        await eventually(lambda: said("STOPPING=1"))
    steps = [line.partition("=")[0] for line in heard if line != "WATCHDOG=1"]
    assert steps == ["READY", "RELOADING", "MONOTONIC_USEC", "READY", "STATUS", "STOPPING"]
    assert (await plantgate("run")).status == 2


async def test_tap_shows_messages_as_they_pass(tmp_path, broker):
    config = f"""
        connections: {{broker: {{type: mqtt, url: "{broker.url}"}}}}
        tags: {{t: {{connection: broker, address: t}}}}
        pipelines: {{a.b: {{trigger: {{type: sample, tags: t}}, nodes: {{n: {{type: set, values: seen}}}}}}}}
        """
    plantgate = ForkedCommand(write_config(tmp_path, config))
    async with plantgate.daemon(), listening(broker.port) as plant:
        tapped = asyncio.create_task(plantgate.json("tap", "a.b.n", "--count", "1"))

        async def is_seen():
            await plant.publish("t", 1)
            return tapped.done()

        await eventually(is_seen)
        assert tapped.result()["result"] == "seen"
