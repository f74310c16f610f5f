"""The checks ask the base settings, so they hold for a protocol that they have never heard of."""

import pytest

from connectors.catalog import CONNECTION_TYPES
from support.fieldbus import Fieldbus

LIMITS = "limits: {min: 0, max: 9}"
PLANT = """
connections:
  bus: {type: fieldbus, url: "bus://127.0.0.1:502"}
  same_bus: {type: fieldbus, url: "bus://localhost:502"}
  other_bus: {type: fieldbus, url: "bus://127.0.0.1:503"}
  same_plc: {type: opcua, url: "opc.tcp://127.0.0.1/", security: none}
  same_broker: {type: mqtt, url: "ws://localhost:9001"}
tags:
  speed: {connection: bus, address: "1", maxAge: 5s}
  speed.shown: {connection: bus, address: "2", maxAge: 5s}
  door: {connection: bus, address: "3", bit: 0, maxAge: 5s}
  ageless: {connection: bus, address: "4"}
  valve: {connection: broker, address: v, valuePath: at, maxAge: 5s,
    commandTopic: v/set, commandPayload: {at: $value}}
  beat: %s
functions:
  set_speed: {type: write, tag: speed, LIMITS, readBack: {tag: speed.shown}, interlocks: [$tags.door.value]}
  set_valve: {type: write, tag: valve, LIMITS}
  alive: {type: heartbeat, tag: beat}
""".replace("LIMITS", LIMITS)
SOUND = PLANT % "{connection: bus, address: '9'}"


@pytest.fixture(autouse=True)
def third_protocol(monkeypatch):
    monkeypatch.setitem(CONNECTION_TYPES, "fieldbus", Fieldbus)


@pytest.mark.parametrize(
    ("tag", "rival"),
    [
        ("connection: bus, address: '1'", "set_speed writes to"),
        ("connection: same_bus, address: '1'", "set_speed writes to"),
        ("connection: same_bus, address: '2'", "the guard of set_speed reads"),
        ("connection: same_bus, address: '3'", "the guard of set_speed reads"),
        ("connection: same_plc, address: 'nsu=urn:oven;s=Setpoint'", "set_oven writes to"),
        ("connection: same_plc, address: 'ns=3;s=Auto'", "the guard of set_oven reads"),
        ("connection: same_broker, address: b, commandTopic: v/set", "set_valve writes to"),
        ("connection: same_broker, address: b, commandTopic: v", "set_valve writes to"),
        ("connection: same_broker, address: v, valuePath: $.at, commandTopic: b", "set_valve writes to"),
    ],
)
def test_a_heartbeat_on_an_address_that_a_function_uses_is_refused(folder, tag, rival):
    [error] = folder.errors(PLANT % f"{{{tag}}}")
    assert f"functions.alive.tag: {rival} the address of beat too" in error


@pytest.mark.parametrize(
    "tag",
    [
        "connection: bus, address: '9'",
        "connection: other_bus, address: '1'",
        "connection: same_plc, address: 'nsu=urn:other;s=Setpoint'",
        "connection: broker, address: v, valuePath: n, commandTopic: v/set, commandPayload: {n: $value}",
    ],
)
def test_a_heartbeat_with_an_address_of_its_own_loads(folder, tag):
    assert "alive" in folder.load(PLANT % f"{{{tag}}}").functions


def on_change(deadband, node):
    trigger = f"{{type: onChange, tags: [speed], deadband: {deadband}}}"
    return f"pipelines: {{p: {{trigger: {trigger}, nodes: {{n: {node}}}}}}}"


NO_TOPICS = "'bus' is of type fieldbus, which has no topics to publish to; name a connection of type mqtt"


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        (on_change(1, "{type: forward, connection: bus, topic: out/x}"), "fieldbus, which takes no forwards"),
        ("  f: {type: publish, connection: bus, topic: x}", NO_TOPICS),
        ("notifications: {channels: {c: {type: mqtt, connection: bus, topic: out/x}}}", NO_TOPICS),
        ("  f: {type: invoke, connection: bus, method: m}", "bus is of type fieldbus, which has no methods"),
        (f"  f: {{type: write, tag: ageless, {LIMITS}}}", "the guard cannot rely on ageless"),
        ("  f: {type: pulse, tag: door}", "one bit of a word cannot be written"),
        (on_change("2%", "{type: end}"), "a percentage needs a range"),
    ],
)
def test_what_a_protocol_does_not_offer_fails_the_check(folder, more, expected):
    [error] = folder.errors(SOUND + more)
    assert expected in error


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("{changing: sped}", "liveWhen: there is no tag 'sped'; did you mean 'speed'?"),
        ("{changing: moisture}", "moisture is on broker; name a tag of bus itself"),
        ("$tags.door.value ==", "cannot read"),
        ("$value == 1", "it may read only tags"),
        ("{within: 5s}", "give a condition under `if`, a tag under `changing`, or both"),
        ("{changing: beat}", "the liveWhen of bus reads the address of beat too"),
    ],
)
def test_a_live_when_that_could_not_work_fails_the_check(folder, rule, expected):
    [error] = folder.errors(SOUND.replace(':502"}', f':502", liveWhen: {rule}}}', 1))
    assert expected in error


def test_no_forward_can_fake_a_sign_of_life(folder):
    rule = {"qos: 1": "liveWhen: $tags.up.value"}
    [error] = folder.errors("tags: {up: {connection: broker, address: out/up}}", rule)
    assert "out/# reaches out/up, which the liveWhen of broker reads" in error
