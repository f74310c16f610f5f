"""A gateway whose pipeline `p` is fed by threshold alarms on a family of MQTT tags, `m/NAME`."""

import json
from contextlib import asynccontextmanager

from gateway.core.identity import OWNER
from support.gateway import running
from support.listener import listening
from support.model import ACCOUNT, MODEL, account
from support.waiting import eventually

AGENT = {
    "type": "ai.agent",
    "model": f"{ACCOUNT}/{MODEL}",
    "userMessage": "{{ trigger.tag }}",
    "maxRetries": 0,
}
TELL = {"type": "notify", "text": "{{ trigger.tag }}"}
HIGH = {"type": "threshold", "tags": ["m"], "above": 100, "send": "raised"}


def alarm_config(broker, model, nodes, pipeline_has=None, **sections):
    config = {
        "connections": {"broker": {"type": "mqtt", "url": broker.url}},
        "tags": {"m": {"connection": "broker", "address": "m/+"}},
        "accounts": {ACCOUNT: account(model)} if model else {},
        "pipelines": {"p": {"trigger": HIGH, "nodes": nodes, **(pipeline_has or {})}},
    }
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in (config | sections).items())


class Site:
    def __init__(self, gateway, sensors):
        self.gateway = gateway
        self._sensors = sensors

    async def send(self, *machines, value=150):
        for machine in machines:
            await self._sensors.publish(f"m/{machine}", value)

    def counts(self):
        return {status: count for status, count in self.gateway.runs.counts("p").items() if count}

    async def reaches(self, **counts):
        """Wait until the runs of `p` are these, and no others."""
        try:
            await eventually(lambda: self.counts() == counts)
        except AssertionError:
            assert self.counts() == counts

    async def told(self, kind):
        """The titles of the notices of one kind, oldest first."""
        await self.gateway.notifier.flush()
        return [n.title for n in await self.gateway.notifier.feed(OWNER, limit=1000) if n.kind == kind][::-1]

    def problems(self):
        return self.gateway.status()["problems"]


@asynccontextmanager
async def site_with(folder, broker, config, subscribed=True):
    async with running(folder, config, subscribed) as gateway, listening(broker.port) as sensors:
        yield Site(gateway, sensors)
