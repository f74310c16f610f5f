"""All of `plantgate run` in the test's own process, with its chores and its repairs."""

import asyncio
import signal
from contextlib import asynccontextmanager

import pytest

from gateway import daemon
from gateway.config.load import load
from gateway.core.identity import OWNER
from gateway.runtime import upkeep
from support.gateway import write_config
from support.waiting import eventually


class Served:
    def __init__(self):
        self.gateway = None
        """The latest to have started. A repair starts another."""

    async def told(self, words):
        """The first notice that has these words in its title, once there is one."""

        async def found():
            return [n for n in await self.gateway.notifier.feed(OWNER, limit=1000) if words in n.title]

        return (await eventually(found))[-1]

    async def started_afresh(self, before):
        await eventually(lambda: self.gateway is not before and self.gateway.connections.links)
        await self.subscribed()

    async def subscribed(self):
        await eventually(lambda: all(link.is_up for link in self.gateway.connections.links.values()))


@asynccontextmanager
async def served(folder, text):
    now = Served()

    def take_pulse(gateway):
        now.gateway = gateway
        return upkeep.take_pulse(gateway)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(daemon, "take_pulse", take_pulse)
        patch.setattr(daemon, "spare_the_collector", lambda: None)
        patch.setattr(daemon, "LOOK_EVERY", 0.02)
        patch.setattr(upkeep, "TEND_DISK_EVERY", 0.05)
        serving = asyncio.create_task(daemon.serve(load(write_config(folder, text))))
        try:
            await eventually(lambda: now.gateway or (serving.done() and serving.result()))
            await now.subscribed()
            yield now
        finally:
            if not serving.done():
                signal.raise_signal(signal.SIGTERM)
            await serving
            for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
                asyncio.get_running_loop().remove_signal_handler(number)
