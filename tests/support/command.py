"""The installed `plantgate` command, run as a user would run it."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from support.waiting import eventually

PLANTGATE = str(Path(sys.executable).parent / "plantgate")


@dataclass
class Ran:
    status: int
    out: str
    err: str


class Command:
    def __init__(self, config):
        self.config = config

    async def __call__(self, *arguments):
        process = await self.spawn(*arguments, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.PIPE)
        out, err = await process.communicate()
        return Ran(process.returncode, out.decode(), err.decode())

    async def json(self, *arguments, status=0):
        ran = await self(*arguments, "--json")
        assert ran.status == status, ran
        return json.loads(ran.out)

    async def spawn(self, *arguments, env=None, **streams):
        environment = {**os.environ, "PLANTGATE_CONFIG": str(self.config), **(env or {})}
        return await asyncio.create_subprocess_exec(
            PLANTGATE, *map(str, arguments), env=environment, **streams
        )

    @asynccontextmanager
    async def daemon(self, env=None):
        """Yields the process once every connection is subscribed. Its log is `self.log`."""
        self.log = self.config.with_suffix(".log")
        with self.log.open("w") as log:
            process = await self.spawn("run", env=env, stderr=log)

        async def is_ready():
            assert process.returncode is None, self.log.read_text()
            if '"started"' not in self.log.read_text():
                return False
            return json.loads((await self("status", "--json")).out or "{}").get("ready")

        try:
            await eventually(is_ready, timeout=60)
            yield process
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()
