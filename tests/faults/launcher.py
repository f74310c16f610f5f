"""A fork server for the real daemon, which stops at each step of a write and asks whether to go on.

It imports the daemon once, and forks one for each line on its input. A daemon's log and its steps share
one Unix socket. The answer to a step is how far off the wall clock is from then on, and whether the
write is to wait there for a reload.
"""

import asyncio
import gc
import importlib
import json
import os
import signal
import socket
import sys
import time
import traceback
from functools import lru_cache
from pathlib import Path

import uvloop

from connectors.mqtt import window
from connectors.mqtt.commands import TopicTarget
from connectors.opcua.commands import Variable
from connectors.registers.commands import MemoryTarget
from faults.sabotage import SABOTAGE
from gateway.cli.logs import configure_logging
from gateway.config.problems import ConfigError
from gateway.daemon import serve
from gateway.runtime.gateway import Gateway
from gateway.runtime.reloading import load_to_run
from gateway.store import store
from gateway.writes.journal.writes import Journal
from gateway.writes.reader import PlantReader
from support.fork_server import IMPORTED_ON_FIRST_USE

INTO_THE_RELOAD = 0.1
"""Seconds. It cannot wait for the end of the reload, which may be waiting for the write."""


class Leash:
    def __init__(self, path, wall_offset):
        self.wall_offset = wall_offset
        self.reloading = asyncio.Event()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(path)
        self._answers = self._socket.makefile()
        for stream in (sys.stdout, sys.stderr):
            os.dup2(self._socket.fileno(), stream.fileno())
        self.say(pid=os.getpid())

    def say(self, **fields):
        self._socket.sendall(json.dumps(fields).encode() + b"\n")

    async def step(self, name, write=None):
        """The whole daemon stands still until it is answered."""
        self.say(step=name, write=write)
        self.wall_offset, awaits_reload = json.loads(self._answers.readline())
        if awaits_reload:
            self.reloading.clear()
            await self.reloading.wait()
            await asyncio.sleep(INTO_THE_RELOAD)


def hook_steps(leash):
    commit, watch_for, reload = Journal.commit, PlantReader.watch_for, Gateway.reload

    async def reloading(*arguments):
        leash.reloading.set()
        await reload(*arguments)

    async def committing(journal, write, *arguments, **options):
        await leash.step(f"before commit {write.state}", write.id)
        committed = await commit(journal, write, *arguments, **options)
        await leash.step(f"after commit {write.state}", write.id)
        return committed

    async def watching(*arguments):
        await leash.step("before read-back")
        seen = await watch_for(*arguments)
        await leash.step("after read-back")
        return seen

    def sending_by(write):
        async def sending(*arguments):
            await leash.step("before send")
            reply = asyncio.create_task(write(*arguments))
            for _ in range(2):  # one turn of the loop to queue the bytes, and one to flush them
                await asyncio.sleep(0)
            await leash.step("after send")
            await reply
            await leash.step("after reply")

        return sending

    Journal.commit, PlantReader.watch_for, Gateway.reload = committing, watching, reloading
    Variable.write, TopicTarget.write = sending_by(Variable.write), sending_by(TopicTarget.write)
    MemoryTarget.write = sending_by(MemoryTarget.write)


def hook_clocks(leash, boot_file, booted):
    wall, clock = time.time, time.clock_gettime
    time.time = lambda: wall() + leash.wall_offset
    time.clock_gettime = lambda which: clock(which) - booted
    store.BOOT_ID_FILE = Path(boot_file)


def be_daemon(config, order):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        leash = Leash(order["leash"], order["wallOffset"])
        if order["sabotage"]:
            SABOTAGE[order["sabotage"]]()
        window.PATIENT = order["holdsAcksFor"]
        hook_steps(leash)
        hook_clocks(leash, order["bootFile"], order["booted"])
        configure_logging()
        uvloop.run(serve(config))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main():
    for module in IMPORTED_ON_FIRST_USE:
        importlib.import_module(module)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.unfreeze = lambda: None  # or each daemon walks, and so copies, all that it shares with the launcher
    config_at = lru_cache(8)(load_to_run)
    try:
        for line in sys.stdin:
            order = json.loads(line)
            try:
                config = config_at(Path(order["config"]))
            except ConfigError as error:  # such as that of a site that has given up waiting
                print(error, file=sys.stderr)
                continue
            gc.freeze()
            if os.fork() == 0:
                be_daemon(config, order)
    except Exception:
        traceback.print_exc()
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)  # its own group, so that no daemon outlives the campaign


if __name__ == "__main__":
    main()
