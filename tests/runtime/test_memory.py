"""The stream lane makes no cycles, a reload leaves nothing behind, and what is unused is not loaded."""

import gc
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, suppress

import pytest
from mqtt5 import PublishPacket

from connectors.mqtt.payloads import Dropped
from connectors.mqtt.routing import TopicRouter
from connectors.mqtt.settings import MqttConnection
from connectors.mqtt.sink_relay import SinkRelay
from connectors.mqtt.tag_settings import MqttTag
from gateway.config.tree import Bare
from gateway.nodes.catalog import NODE_TYPES
from gateway.triggers.catalog import TRIGGER_TYPES
from support.gateway import write_config
from support.virtual_gateway import PLANT, on_virtual_time, pipeline

TRIGGERS = [
    "{type: sample, tags: [field], leadUp: 1m}",
    "{type: onChange, tags: [field], deadband: 1, rate: {change: 5, within: 2s}, heartbeat: 1s}",
    "{type: threshold, tags: [field], above: 100, onDelay: 100ms, repeat: 1s}",
    """{type: threshold, if: '$tags["field/a"].value > 100'}""",
    "{type: silence, tags: [field], for: 500ms}",
    "{type: anomaly, tags: [field], learn: 50}",
    "{type: spc, tags: [field], learn: 10}",
    """{type: threshold, tags: [field], above: 100, while: '$tags["field/a"].value > 1', settle: 1s}""",
    "{type: event, tags: [field]}",
    "{type: schedule, every: 1s}",
]
FAILS_AT_TIMES = "{{ 1 / trigger.value }}"
NODES = [
    "{type: condition, if: 'trigger.value > 100'}",
    "{type: throttle, interval: 2s, by: 'trigger.value + 1'}",
    f"{{type: set, values: {{a: ['{FAILS_AT_TIMES}']}}}}",
    f"{{type: forward, connection: broker, topic: out/x, payload: {{a: ['{FAILS_AT_TIMES}']}}}}",
    "{type: forward, connection: broker, topic: 'out/{{ trigger.value }}', qos: 0}",
    "{type: forward, connection: broker, topic: 'out/{{ trigger.tag }}/+'}",
    "{type: buffer, maxCount: 3, by: 'trigger.value + 1'}",
    "{type: buffer, window: 2s}",
    "{type: end, outcome: done}",
    "{type: set, values: '{% set a = trigger %}{% for b in [a] %}{{ loop.index + a.value }}{% endfor %}'}",
    "{type: set, values: '{% macro m(a) %}{{ a.value + 1 }}{% endmacro %}{{ m(trigger) }}'}",
    "{type: set, values: '{% for a in [[trigger]] recursive %}{{ loop(a) if loop.depth < 2 }}{% endfor %}'}",
    """{type: set, values: '{{ "{:.1f}".format([trigger.value] | map("abs") | sum) }}'}""",
]
VALUES = [1, 0, 150, 150.5, "text", None, {"active": True, "source": "x"}, 3]


@contextmanager
def collector_off():
    """Yields a function that counts, by type, the garbage made since."""

    def garbage():
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        return Counter(type(each).__name__ for each in gc.garbage)

    gc.disable()
    gc.freeze()  # what is older is not looked at, which is quicker than collecting it
    try:
        yield garbage
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.unfreeze()
        gc.enable()


async def play(site):
    for number in range(40):
        await site.send(f"field/{'ab'[number % 5 == 0]}", VALUES[number % len(VALUES)])
        await site.wait(0.7)


def test_every_trigger_and_stream_node_is_tried():
    def types(steps):
        return {step.split()[1].rstrip(",") for step in steps}

    assert types(TRIGGERS) == TRIGGER_TYPES.keys() - {"manual"}
    assert types(NODES) == {k for k in NODE_TYPES if not k.startswith("ai.")} - {"tool", "review", "notify"}


@pytest.mark.parametrize(
    ("trigger", "node"), [*((each, NODES[4]) for each in TRIGGERS), *((TRIGGERS[0], each) for each in NODES)]
)
@on_virtual_time
async def test_no_message_is_left_in_a_cycle(site, trigger, node):
    await site.start(pipeline(trigger, node=node))
    await play(site)  # first uses import modules and fill caches
    with collector_off() as garbage:
        await play(site)
        assert garbage() == {}
    assert site.step()["in"] or site.step()["out"]


@on_virtual_time
async def test_calculated_tags_leave_nothing_in_a_cycle(site):
    kinds = ["", "mean: 5s", "rate: 5s", "heldFor: 1s", "integral: 1s, reset: {if: $tags.c0.value > 0.5}"]
    entries = [
        f"""  c{n}: {{expr: '1 / $tags["field/a"].value', {kind}}}\n""" for n, kind in enumerate(kinds)
    ]
    await site.start("".join(entries) + pipeline("{type: onChange, tags: 'c*'}", node=NODES[4]))
    await play(site)
    with collector_off() as garbage:
        await play(site)
        assert garbage() == {}
    assert site.step()["out"]


@on_virtual_time
async def test_a_forgotten_member_and_a_lost_link_leave_no_routes_in_cycles(site):
    await site.start("")
    await site.reload("", PLANT.replace('["out/#"]}', '["out/#"], maxTagsPerFamily: 5}'))
    with collector_off() as garbage:
        for number in range(20):
            await site.send(f"field/{number}", 1)
        await site.blip("broker")
        assert not {"_Route", "TagState"} & garbage().keys()


def test_a_payload_that_some_tags_cannot_read_is_not_left_in_a_cycle():
    tags = {path: MqttTag(connection="broker", address="t", valuePath=path) for path in "ab"}
    decode = TopicRouter(MqttConnection(type="mqtt", url="mqtt://broker"), tags, SinkRelay()).route("t")
    with collector_off() as garbage:
        for payload in (b'{"a": 1}', b'{"c": 1}', b"{", b"\xff"):
            with suppress(Dropped):
                decode(PublishPacket("t", payload), 0.0)
        assert garbage() == {}


EVERYTHING = """
accounts:
  claude: {models: [claude-haiku-5-5], baseUrl: "http://127.0.0.1:1"}
functions:
  set: {type: write, tag: word, limits: {min: 0, max: EDIT}}
roles:
  bot: {execute: [set]}
pipelines:
  beat:
    trigger: {type: onChange, tags: [field], deadband: EDIT, heartbeat: 1h, leadUp: 1m}
    nodes:
      out: {type: forward, connection: broker, topic: out/x, next: all}
      all: {type: buffer, window: EDITh}
  high:
    runAs: bot
    trigger: {type: threshold, tags: [field], above: EDIT, repeat: 1h, onDelay: 1h}
    nodes: {ask: {type: ai.agent, model: claude/claude-haiku-5-5, userMessage: Look, toolFunctionIDs: [set]}}
  quiet:
    trigger: {type: silence, tags: [field], for: EDITh}
    nodes: {tell: {type: notify, text: Look}}
  nightly:
    trigger: {type: schedule, every: EDITh}
    nodes: {tell: {type: notify, text: Look}}
"""


@on_virtual_time
async def test_reloads_leave_no_object_behind(site):
    async def reload(edit):
        plant = PLANT.replace('"field/#"', f'"field/#", maxAge: {edit}h') if edit % 3 == 0 else PLANT
        await site.reload(EVERYTHING.replace("EDIT", str(edit)), plant)
        for name in "abc":
            await site.send(f"field/{name}", 10_000 + edit)
        await site.wait(2)
        site.forwarded.clear()

    def census():
        gc.collect()
        # The numbers that were read last are kept on purpose, in a cache of a fixed size.
        kinds = (type(each) for each in gc.get_objects() if type(each) is not Bare)
        return Counter(kind for kind in kinds if str(kind.__module__).startswith(("gateway", "connectors")))

    await site.start("")
    for edit in range(1, 7):
        await reload(edit)
    before = census()
    for edit in range(7, 19):
        await reload(edit)
    assert census() - before == {}


def test_a_run_loads_no_command_protocol_or_trigger_that_it_does_not_use(tmp_path):
    config = """
connections: {broker: {type: mqtt, url: "mqtt://127.0.0.1", forwardTopics: ["out/#"]}}
tags: {field: {connection: broker, address: "field/#"}}
pipelines:
  thin:
    trigger: {type: onChange, tags: [field]}
    nodes: {out: {type: forward, connection: broker, topic: out/x}}
"""
    program = """
import sys, typer, gateway.cli.main, gateway.daemon, gateway.runtime.reloading
typer.main.get_command(gateway.cli.main.app).get_command(None, "run")
gateway.runtime.reloading.load_to_run(sys.argv[1])
print(*sys.modules)
"""
    command = [sys.executable, "-c", program, write_config(tmp_path, config)]
    loaded = set(subprocess.check_output(command, text=True).split())
    used = {"gateway.cli.run", "connectors.mqtt", "gateway.triggers.on_change"}
    unused = {"gateway.cli.backtest", "connectors.opcua", "connectors.sql", "gateway.triggers.threshold"}
    unused |= {"gateway.nodes.buffer.buffering", "gateway.nodes.throttle", "gateway.functions.command"}
    assert loaded & (used | unused) == used
