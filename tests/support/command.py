"""The `plantgate` command, run as a user would run it."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from gateway.cli.client import DaemonClient
from support.fork_server import fork
from support.waiting import eventually

PLANTGATE = str(Path(sys.executable).parent / "plantgate")


@dataclass
class Ran:
    status: int
    out: str
    err: str


class Command:
    """The installed program."""

    def __init__(self, config):
        self.config = config

    async def __call__(self, *arguments):
        with TemporaryFile("w+", encoding="utf-8") as out, TemporaryFile("w+", encoding="utf-8") as err:
            status = await (await self.spawn(*arguments, stdout=out, stderr=err)).wait()
            out.seek(0)
            err.seek(0)
            return Ran(status, out.read(), err.read())

    async def json(self, *arguments, status=0):
        ran = await self(*arguments, "--json")
        assert ran.status == status, ran
        return json.loads(ran.out)

    async def spawn(self, *arguments, env=None, **options):
        environment = {**os.environ, "PLANTGATE_CONFIG": str(self.config), **(env or {})}
        return await self._start([*map(str, arguments)], environment, **options)

    async def _start(self, arguments, environment, **streams):
        return await asyncio.create_subprocess_exec(PLANTGATE, *arguments, env=environment, **streams)

    @asynccontextmanager
    async def daemon(self, env=None, is_awaited=True, **options):
        """Yields the process, if `is_awaited` once every connection is subscribed. Its log is `self.log`."""
        self.log = self.config.with_suffix(".log")
        with self.log.open("w") as log:
            process = await self.spawn("run", env=env, stdout=sys.__stdout__, stderr=log, **options)

        async def is_ready():
            assert process.returncode is None, self.log.read_text()
            if '"started"' not in self.log.read_text():
                return False
            return (await asyncio.to_thread(DaemonClient(self.config).get, "/api/status"))["ready"]

        try:
            if is_awaited:
                await eventually(is_ready, timeout=60)
            yield process
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()


class ForkedCommand(Command):
    """The same program with its imports done already: for a test that starts it many times."""

    async def _start(self, arguments, environment, **options):
        return await fork(arguments, environment, **options)
