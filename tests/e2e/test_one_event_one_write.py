"""One event in the plant presses a button once, whatever befalls the gateway. The PLC's record judges."""

import sqlite3
import time
from contextlib import closing

import pytest

from gateway.daemon import reload
from support.command import ForkedCommand
from support.gateway import running, write_config
from support.listener import listening
from support.model import accounts_yaml, answer, scripted
from support.plc import running_plc
from support.proxy import Proxy
from support.sparkplug import Tahu
from support.waiting import eventually

TRIGGERS = {
    "Change": "{type: onChange, tags: count}",
    "Sample": "{type: sample, tags: count}",
    "Limit": "{type: threshold, tags: count, above: 7, send: raised}",
}


def opcua(port):
    return f"{{type: opcua, url: 'opc.tcp://127.0.0.1:{port}', security: none, publishingInterval: 20ms}}"


def line(port, triggers=TRIGGERS, reason="A batch is done.", broker=None, tags="", guard=""):
    """Each trigger has a button of its name."""
    return "\n".join(
        [
            "connections:",
            f"  plc: {opcua(port)}",
            f"  broker: {{type: mqtt, url: '{broker.url}'}}" if broker else "",
            "tags:",
            "  count: {connection: plc, address: 'nsu=urn:oven;s=Count'}",
            *(f"  {name}: {{connection: plc, address: 'nsu=urn:oven;s={name}'}}" for name in triggers),
            tags,
            "functions:",
            *(f"  press{name}: {{type: pulse, tag: {name}, length: 50ms, {guard}}}" for name in triggers),
            f"roles: {{Line: {{execute: [{', '.join(f'press{name}' for name in triggers)}]}}}}",
            "pipelines:",
            *(
                f"  {name}: {{runAs: Line, trigger: {trigger}, nodes: {{press: {{type: tool, "
                f"function: press{name}, writeMode: allow, inputs: {{reason: {reason}}}}}}}}}"
                for name, trigger in triggers.items()
            ),
        ]
    )


@pytest.fixture
async def plc():
    async with running_plc() as plc:
        await plc.add("Count", 7, "Int32")
        for name in TRIGGERS:
            await plc.add(name, False)
        yield plc


def presses(plc):
    return [plc.written(name).count(True) for name in TRIGGERS]


async def settled(gateway, value, tag="count"):
    """Wait until the gateway has that value, and every run that it caused has ended."""

    def is_idle():
        runs = [pipeline["runs"] for pipeline in gateway.pipelines()]
        return not any(counts["queued"] or counts["running"] or counts["waiting"] for counts in runs)

    await eventually(lambda: gateway.tags.get(tag).value == value and is_idle())


async def refusals(gateway):
    return [write.code for write in await gateway.writes.list() if write.state == "refused"]


async def test_one_change_then_a_blip_two_reloads_and_a_restart_is_one_press(tmp_path, plc):
    async with Proxy(plc.port) as cable:
        async with running(tmp_path, line(cable.port)) as gateway:
            await settled(gateway, 7)
            assert presses(plc) == [0, 0, 0]
            await plc.set("Count", 8)
            await settled(gateway, 8)
            assert presses(plc) == [1, 1, 1]

            before = gateway.tags.get("count")
            cable.cut()
            await eventually(lambda: gateway.tags.get("count") is not before)
            await settled(gateway, 8)

            edited = {name: trigger.replace("}", ", leadUp: 1m}") for name, trigger in TRIGGERS.items()}
            more_tags = "  temp: {connection: plc, address: 'nsu=urn:oven;s=Temp'}"
            for config in (line(cable.port, reason="Done."), line(cable.port, edited, tags=more_tags)):
                write_config(tmp_path, config)
                await reload(gateway)
                assert gateway.status()["problems"] == {}
                await settled(gateway, 8)

        async with running(tmp_path, line(cable.port)) as gateway:
            await settled(gateway, 8)
            assert (presses(plc), await refusals(gateway)) == ([1, 1, 1], [])

        await plc.set("Count", 9)
        async with running(tmp_path, line(cable.port)) as gateway:
            await settled(gateway, 9)
            assert (presses(plc), await refusals(gateway)) == ([1, 1, 1], ["REPLAYED"] * 2)
            await plc.set("Count", 10)
            await settled(gateway, 10)
            assert presses(plc) == [2, 2, 1]


async def test_a_kill_during_the_press_is_followed_by_no_other(tmp_path, plc, broker):
    """The device says the same again, live, so only the trigger's memory can hold it back."""
    tags = "  batch: {connection: broker, address: batch}"
    config = line(plc.port, {"Change": "{type: onChange, tags: batch}"}, broker=broker, tags=tags)
    async with listening(broker.port) as device:
        async with ForkedCommand(write_config(tmp_path, config)).daemon() as daemon:
            await device.publish("batch", 8)
            await eventually(lambda: plc.written("Change"))
            daemon.kill()
        with closing(sqlite3.connect(tmp_path / "data/state.db")) as state:
            assert state.execute("SELECT count(*) FROM runs, step_state").fetchone() == (1,)
        async with running(tmp_path, config) as gateway:
            await device.publish("batch", 8)
            await settled(gateway, 8, "batch")
            assert gateway.pipelines()[0]["trigger"]["out"] == 1
            assert len(await gateway.store.state.all("SELECT 1 FROM runs")) == 1
    assert plc.written("Change").count(True) == 1


async def test_steady_bits_wake_no_model_at_the_start(tmp_path, plc):
    bits = "".join(
        f"  bit{n}: {{connection: plc, address: 'nsu=urn:oven;s=Count', bit: {n % 31}}}\n" for n in range(500)
    )
    with scripted(answer(answer="seen")) as model:
        config = accounts_yaml(model) + (
            f"connections: {{plc: {opcua(plc.port)}}}\n"
            f"tags:\n{bits}"
            "pipelines: {p: {trigger: {type: onChange, tags: 'bit*'},"
            " nodes: {ask: {type: ai.agent, model: llm-prod/claude-sonnet-5-6}}}}\n"
        )
        async with running(tmp_path, config) as gateway:
            await eventually(lambda: gateway.pipelines()[0]["trigger"]["out"] == 500)
            assert not any(gateway.pipelines()[0]["runs"].values())
    assert model.requests == []


async def test_a_backlog_that_looks_live_presses_nothing_and_satisfies_no_interlock(tmp_path, plc, broker):
    tags = """\
  batch: {connection: broker, address: batch, valuePath: v, timePath: t}
  shut: {connection: broker, address: shut, valuePath: v, timePath: t, maxAge: 1m}"""
    trigger, guard = "{type: onChange, tags: batch}", "interlocks: ['$tags.shut.value == true']"
    config = line(plc.port, {"Change": trigger}, broker=broker, tags=tags, guard=guard)
    async with listening(broker.port) as bridge, running(tmp_path, config) as gateway:
        for batch, (shut_age, batch_age) in enumerate([(0, 3600), (3600, 0), (0, 0)]):
            assert plc.written("Change") == []
            await bridge.publish("shut", {"v": True, "t": time.time() - shut_age})
            await bridge.publish("batch", {"v": batch, "t": time.time() - batch_age})
            await settled(gateway, batch, "batch")
            assert "sample times" in gateway.status()["problems"] or batch == 2
        assert sorted(await refusals(gateway)) == ["INTERLOCK", "REPLAYED"]
    assert plc.written("Change") == [True, False]


async def test_a_standing_alarm_is_not_news_after_a_restart_but_one_raised_meanwhile_is(tmp_path, plc):
    tags = "  alarms: {connection: plc, address: 'i=2253', events: true}"
    config = line(plc.port, {"Change": "{type: event, tags: alarms, active: true}"}, tags=tags)
    async with running(tmp_path, config) as gateway:
        await settled(gateway, 7)
        await plc.alarm("Jam", "The belt has jammed")
        await eventually(lambda: plc.written("Change") == [True, False])
        await settled(gateway, 7)
    await plc.alarm("Hot", "Zone 1 is hot")
    async with running(tmp_path, config) as gateway:
        assert await eventually(lambda: refusals(gateway)) == ["REPLAYED"]
        assert gateway.pipelines()[0]["trigger"]["out"] == 1
    assert plc.written("Change") == [True, False]


async def test_an_alarm_that_a_shut_gate_held_before_a_restart_passes_when_it_opens(tmp_path, plc):
    tags = "  alarms: {connection: plc, address: 'i=2253', events: true}"
    trigger = """{type: event, tags: alarms, active: true, while: '$tags["count"].value == 8'}"""
    config = line(plc.port, {"Change": trigger}, tags=tags)

    async def raise_alarm(gateway, name):
        await settled(gateway, 7)
        await plc.alarm(name, "Look at the belt")
        await eventually(lambda: (gateway.tags.get("alarms").value or {}).get("condition") == name)

    async with running(tmp_path, config) as gateway:
        await raise_alarm(gateway, "Jam")
    async with running(tmp_path, config) as gateway:
        await raise_alarm(gateway, "Hot")
        await plc.set("Count", 8)
        await settled(gateway, 8)
        assert (plc.written("Change"), await refusals(gateway)) == ([True, False], ["REPLAYED"])


async def test_a_value_that_changed_while_the_server_had_lost_its_plc_presses_nothing(tmp_path, plc):
    async with running(tmp_path, line(plc.port)) as gateway:
        await settled(gateway, 7)
        await plc.set("Count", None, "BadNoCommunication")
        await settled(gateway, None)
        await plc.set("Count", 8)
        await settled(gateway, 8)
        assert (presses(plc), await refusals(gateway)) == ([0, 0, 0], ["REPLAYED"] * 3)


async def test_a_sparkplug_birth_is_no_event(tmp_path, plc, broker):
    """The payloads are Eclipse Tahu's."""
    tags = "  batch: {connection: broker, address: spBv1.0/Plant/Edge, metric: Batch}"
    config = line(plc.port, {"Sample": "{type: sample, tags: batch}"}, broker=broker, tags=tags)

    async def report(kind, value, sequence):
        before, metric = gateway.tags.get("batch"), {"name": "Batch", "type": "Int32", "value": value}
        await node.publish(f"spBv1.0/Plant/{kind}/Edge", tahu.encode([metric], seq=sequence))
        await eventually(lambda: gateway.tags.get("batch") is not before)
        await settled(gateway, value, "batch")

    with Tahu() as tahu:
        async with listening(broker.port) as node:
            async with running(tmp_path, config) as gateway:
                await settled(gateway, 7)
                for message in [("NBIRTH", 1, 0), ("NDATA", 2, 1), ("NBIRTH", 2, 0)]:
                    await report(*message)
            async with running(tmp_path, config) as gateway:
                await report("NBIRTH", 2, 0)
                assert (plc.written("Sample"), await refusals(gateway)) == ([True, False], [])
