"""The real executor, functions and journal, on a device held in memory whose faults can be timed exactly."""

import asyncio
import textwrap
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

import yaml

from connectors.contract import Connector, LinkDown, Location, NotSent, Sample, Tag
from connectors.settings import TagSettings
from connectors.values import as_boolean, as_number
from gateway.core.calls import Caller
from gateway.core.clock import SystemClock
from gateway.core.identity import Identity, RoleSettings
from gateway.core.message import Origin
from gateway.functions.build import build_functions, heartbeats_of, operations_of
from gateway.functions.catalog import FUNCTION_TYPES
from gateway.store.store import open_store
from gateway.tags.table import TagTable
from gateway.writes.executor import Executor
from gateway.writes.operation import NodeRights, Setup
from support.commits import full_disk
from support.waiting import eventually

QUICK = "{settle: 0s, within: 50ms}"


def person(name, *roles):
    return Identity(name, frozenset(roles), frozenset(["agent_approval:decide"]))


class SkippingClock(SystemClock):
    """Real time, plus whatever the test has skipped."""

    skipped = 0.0

    def now(self):
        return super().now().after(self.skipped)


class Device:
    """It outlasts a restart of the rig, and keeps its own record of writes."""

    def __init__(self):
        self.values = {"sp": 180.0, "fan": 50.0, "temp": 20.0, "auto": True, "start": False}
        self.writes = []
        self.endpoint = "device"
        self.is_up = True
        self.on_write = {}
        """By tag: an async function that takes the place of storing the value."""
        self.clock = SkippingClock()

    async def read(self, tags):
        self.need_link(LinkDown)
        await asyncio.sleep(0)
        return [self.sample(tag) for tag in tags]

    async def target(self, tag):
        self.need_link(LinkDown)
        return _Target(self, self.endpoint, tag)

    def locate(self, tag):
        return Location(self.endpoint, self.endpoint, tag)

    def sample(self, tag):
        value = self.values[tag]
        return Sample(Tag(tag, tag), value, "bad" if value is None else "good", 0, 0)

    def need_link(self, error):
        if not self.is_up:
            raise error("the link is down")


@dataclass
class _Target:
    is_enumeration = False

    device: Device
    endpoint: str
    address: str

    def convert(self, value):
        return as_boolean(value) if self.address in ("auto", "start") else float(as_number(value))

    async def write(self, value, last_check):
        last_check()
        self.device.need_link(NotSent)
        self.device.writes.append((self.address, value))
        if instead := self.device.on_write.get(self.address):
            await instead(value)
        else:
            self.device.values[self.address] = value


class Rig:
    def __init__(self, store, device):
        self.store, self.device, self.alerts, self.problems = store, device, [], {}
        self.tags = TagTable()
        entries = {tag: TagSettings(connection="plc", address=tag) for tag in device.values}
        self.tags.configure(entries, store.clock.now())
        self.writes = Executor(store, self.tags, self.problems.__setitem__, lambda caller: False)
        self.writes.on_alert.append(lambda write, text: self.alerts.append(text))

    def configure(self, text, node="allow", permissions=(), built_in=(), withdrawn=()):
        given = yaml.safe_load(textwrap.dedent(text))
        settings = {name: FUNCTION_TYPES[each["type"]].model_validate(each) for name, each in given.items()}
        roles = {"Auto": RoleSettings(execute=list(given), permissions=list(permissions))}
        self.identity = Identity.holding("pipeline", ["Auto"], roles)
        self.functions = build_functions(settings, self.tags, self.writes, {}) | {f.name: f for f in built_in}
        setup = Setup(
            operations=operations_of(self.functions.values()),
            heartbeats=heartbeats_of(settings.values()),
            roles=roles,
            nodes={"p.n": NodeRights("Auto", node, frozenset(self.functions) - set(withdrawn))},
            config="c1",
        )
        connectors = {"plc": Connector(None, self.device, None, self.device, None, self.device)}
        self._apply_setup = partial(self.writes.configure, setup, connectors)
        self._apply_setup()

    def caller(self, mode="allow", **changed):
        usual = {"identity": self.identity, "origin": Origin(self.store.clock.now()), "max_age": 300}
        return Caller(mode=mode, **usual | {"pipeline": "p", "node": "n", "run": "r1"} | changed)

    async def call(self, name, mode="allow", caller=None, **arguments):
        answer = await self.functions[name].call(arguments, caller or self.caller(mode))
        return await self.writes.get(answer.write) if answer.write else answer.result

    def show(self, tag, value=None):
        """Set a value, if one is given, and let the subscription report the tag."""
        if value is not None:
            self.device.values[tag] = value
        now = self.store.clock.now()
        state = self.tags.state_of(Tag(tag, tag), now)
        state.sample, state.seen = self.device.sample(tag), now
        self.writes.observe(state.sample, now)

    def skip(self, seconds):
        self.device.clock.skipped += seconds
        self._apply_setup()  # which wakes the executor, whose sleep is in real time

    async def until(self, write, **fields):
        async def reached():
            found = await self.writes.get(write.id)
            return all(getattr(found, name) == value for name, value in fields.items()) and found

        return await eventually(reached)

    def fail_journal(self):
        self.store.journal.before_commit.append(full_disk)

    def mend_journal(self):
        self.store.journal.before_commit.remove(full_disk)


@asynccontextmanager
async def rig_of(folder, functions, device=None, follows_up=True, **configured):
    """Entering it again with the same folder and device is a restart.

    Without `follows_up`, nothing is expired or read back in the background.
    """
    device = device or Device()
    async with open_store(folder, device.clock) as store:
        rig = Rig(store, device)
        rig.configure(functions, **configured)
        await rig.writes.recover()
        running = asyncio.create_task(rig.writes.run() if follows_up else asyncio.Event().wait())
        try:
            yield rig
        finally:
            await rig.writes.drain()
            running.cancel()
            with suppress(asyncio.CancelledError):
                await running


def setpoint(more="", limits="", name="set", tag="sp"):
    return f"""
{name}:
  type: write
  tag: {tag}
  limits: {{min: 0, max: 220, {limits}}}
  readBack: {QUICK}
  {more}
"""
