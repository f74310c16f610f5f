"""Sparkplug B through Mosquitto, with payloads from Eclipse Tahu."""

import asyncio
import json
import struct
import zlib

import pytest

from connectors.contract import LinkDown, NotSent, Unsuitable, unchecked
from connectors.mqtt.sparkplug import codec
from connectors.mqtt.sparkplug.schema import Payload
from support.sparkplug import Tahu, TahuNode
from support.waiting import eventually

TEMP = {"address": "spBv1.0/Plant/Edge/Oven", "metric": "Temp"}


@pytest.fixture(scope="module")
def tahu():
    with Tahu() as tahu:
        yield tahu


def metric(name, value, kind="Int16", **more):
    return {"value": value, "type": kind, **more} | ({"name": name} if name else {})


class Edge:
    def __init__(self, client, tahu, name):
        self.client, self._tahu, self._name = client, tahu, name
        self.sequence = 0

    async def send(self, kind, *metrics, payload=None):
        self.sequence = 0 if kind == "NBIRTH" else (self.sequence + 1) % 256
        kind, _, device = kind.partition(" ")
        topic = f"spBv1.0/Plant/{kind}/{self._name}" + (f"/{device or 'Oven'}" if kind[0] == "D" else "")
        if payload:
            payload.seq = self.sequence
        data = payload.SerializeToString() if payload else self._tahu.encode(metrics, seq=self.sequence)
        await self.client.publish(topic, data)

    async def born(self, *metrics):
        await self.send("NBIRTH", metric("bdSeq", 2, "Int64", alias=99))
        await self.send("DBIRTH", *metrics)

    async def commands(self, count):
        return [self._tahu.decode(payload)["metrics"][0] for payload in await self.client.payloads(count)]


@pytest.fixture
def edge(broker, device, tahu):
    async def connect(name="Edge", hears="NCMD"):
        return Edge(await device(broker, f"spBv1.0/Plant/{hears}/{name}/#"), tahu, name)

    return connect


def readings(gate, tag):
    return [(sample.value, sample.quality) for sample in gate.sink.samples if sample.tag.name == tag]


TABLE = {"numOfColumns": 2, "columns": ["a", "b"], "types": ["Int32", "String"], "rows": [[-1, "x"]]}


@pytest.mark.parametrize(
    ("kind", "sent", "value"),
    [
        *((f"Int{bits}", -(2 ** (bits - 1)), -(2 ** (bits - 1))) for bits in (8, 16, 32, 64)),
        *((f"UInt{bits}", 2**bits - 1, 2**bits - 1) for bits in (8, 16, 32)),
        ("UInt64", 2**63, 2**63),
        ("Float", 0.1, 0.1),
        ("Double", 1 / 3, 1 / 3),
        ("Boolean", False, False),
        *((kind, "0042", "0042") for kind in ("String", "Text", "UUID")),
        ("DateTime", 1_700_000_000_123, "2023-11-14T22:13:20.123+00:00"),
        *((kind, [1, 2, 3], "AQID") for kind in ("Bytes", "File")),
        ("DataSet", TABLE, [{"a": -1, "b": "x"}]),
        ("Int32", None, None),
    ],
)
def test_data_types(tahu, kind, sent, value):
    [decoded] = codec.parse(tahu.encode([metric("m", sent, kind)]), 1000).metrics
    assert codec.value_of(decoded, decoded.datatype) == value


@pytest.mark.parametrize(
    ("datatype", "packed", "value"),
    [
        (23, struct.pack("<2h", -5, 7), [-5, 7]),
        (29, struct.pack("<Q", 2**64 - 1), [2**64 - 1]),
        (30, struct.pack("<2f", 0.1, float("nan")), [0.1, None]),
        (32, b"\x03\0\0\0\xa0", [True, False, True]),
        (33, b"a\0\0", ["a", ""]),
        (34, bytes(8), ["1970-01-01T00:00:00.000+00:00"]),
        (24, b"\x01", None),
        (32, b"\xff\xff\xff\xff", None),
        (10, b"", None),
    ],
)
def test_arrays_which_tahu_for_node_cannot_encode(datatype, packed, value):
    assert codec.value_of(Payload().metrics.add(bytes_value=packed), datatype) == value


async def test_the_birth_decides_the_type(broker, gateway, edge, protocol):
    gate, node = await gateway(broker, {"temp": TEMP}, protocol=protocol).start(), await edge()
    await node.born(metric("Temp", 1, alias=0, properties={"engUnit": {"type": "String", "value": "°C"}}))
    for raw in (0xFFFB, 0xFFFFFFFB):
        for name in ({}, {"name": "Temp"}):
            await node.send("DDATA", payload=Payload(metrics=[{"alias": 0, "int_value": raw, **name}]))
    assert await gate.values("temp", 5) == [1, -5, -5, -5, -5]
    assert gate.sink.samples[0].tag.unit == "°C"


async def test_aliases_wait_for_a_birth_and_follow_the_latest(broker, gateway, edge):
    first, second = await edge(), await edge("Other")
    gate = await gateway(
        broker, {"all": "spBv1.0/Plant/{node}/#"}, sparkplug={"rebirthInterval": "1h"}
    ).start()
    for _ in range(3):
        await first.send("DDATA", metric(None, 9, alias=0))
    await second.born(metric("A", 20, alias=0))
    for aliases in (0, 1), (1, 0):
        await first.born(metric("A", 1, alias=aliases[0]), metric("B", 2, alias=aliases[1]))
        await first.send("DDATA", metric(None, 5, alias=0))
    assert await gate.values("spBv1.0/Plant/Edge/Oven.B", 3) == [2, 2, 5]
    assert gate.sink.values("spBv1.0/Plant/Edge/Oven.A") == [1, 5, 1]
    assert (gate.sink.samples[0].value, gate.sink.samples[0].tag.labels) == (20, {"node": "Other"})
    assert gate.sink.drops == {"Sparkplug birth missing": 3}
    [request] = await first.commands(1)
    assert (request["name"], request["value"]) == ("Node Control/Rebirth", True)


async def test_a_declared_node_is_asked_for_its_birth_on_every_connection(broker, gateway, edge):
    node = await edge()
    gate = await gateway(broker, {"temp": TEMP}, sparkplug={"rebirthInterval": "300ms"}).start()
    await node.born(metric("Temp", 1))
    await gate.values("temp", 1)
    await gate.stop()
    await gate.start()
    assert len(await node.commands(2)) == 2
    with pytest.raises(LinkDown, match="birth"):
        await gate.commands.target("temp")


async def test_what_a_new_birth_leaves_out_turns_bad(broker, gateway, edge):
    tags = {"temp": TEMP, "fan": TEMP | {"address": "spBv1.0/Plant/Edge/Fan"}}
    gate, node = await gateway(broker, tags).start(), await edge()
    await node.born(metric("Temp", 1))
    await node.send("DBIRTH Fan", metric("Temp", 2))
    await node.born(metric("Other", 1))
    assert await gate.values("fan", 2) == [2, None]
    assert gate.sink.values("temp") == [1, None]


async def test_one_counter_a_node_and_one_gap_a_skip(broker, gateway, edge):
    tags = {"temp": TEMP, "steady": TEMP | {"metric": "Steady"}}
    gate, node = await gateway(broker, tags, sparkplug={"rebirth": False}).start(), await edge()
    await node.born(metric("Temp", 0), metric("Steady", 7))
    await node.send("DBIRTH Fan", metric("Temp", 0))
    for _ in range(90):
        await node.send("NDATA")
        await node.send("DDATA Fan", metric("Temp", 1))
        await node.send("DDATA", metric("Temp", 2))
    await gate.values("temp", 91)
    assert not gate.sink.drops
    node.sequence += 1
    for value in (3, 4):
        await node.send("DDATA", metric("Temp", value))
    await eventually(lambda: 4 in gate.sink.values("temp"))
    assert gate.sink.drops == {"Sparkplug sequence gap": 1}
    assert readings(gate, "steady") == [(7, "good"), (7, "uncertain")]
    assert await node.commands(0) == []


@pytest.mark.parametrize(
    ("kind", "metrics", "alive"),
    [
        ("NDEATH", [metric("bdSeq", 1, "Int64")], True),
        ("NDEATH", [metric("bdSeq", 2, "Int64")], False),
        ("NDEATH", [metric("bdSeq", 3, "Int64")], False),
        ("NDEATH", [metric(None, 1, "Int64", alias=99)], False),
        ("NDEATH", [], False),
        ("DDEATH", [], False),
    ],
)
async def test_a_death_turns_tags_bad_and_blocks_writes(broker, gateway, edge, kind, metrics, alive):
    gate, node = await gateway(broker, {"temp": TEMP, "end": "end"}).start(), await edge(hears="DCMD")
    await node.born(metric("Temp", 1))
    await gate.values("temp", 1)
    target = await gate.commands.target("temp")
    await node.send(kind, *metrics)
    await node.client.publish("end", "1")
    await gate.values("end", 1)
    assert readings(gate, "temp")[-1] == ((1, "good") if alive else (None, "bad"))
    if alive:
        await target.write(2, unchecked)
    else:
        with pytest.raises(NotSent):
            await target.write(2, unchecked)
        with pytest.raises(LinkDown, match="offline"):
            await gate.commands.target("temp")
    assert len(await node.commands(alive)) == alive


async def test_quality_history_templates_and_missing_metrics(broker, gateway, edge):
    tags = {"temp": TEMP, "rpm": TEMP | {"metric": "Motor/rpm"}, "typo": TEMP | {"metric": "Tmp"}}
    gate, node = await gateway(broker, tags).start(), await edge()

    def motor(name, rpm):
        return metric(name, {"isDefinition": False, "metrics": [metric("rpm", rpm)]}, "Template", alias=5)

    await node.born(metric("Temp", 1), motor("Motor", 900))
    await node.send("DDATA", metric("Temp", 2, properties={"Quality": {"type": "Int32", "value": 500}}))
    await node.send("DDATA", metric("Temp", 3, isHistorical=True, timestamp=5000), motor(None, 950))
    assert await gate.values("rpm", 2) == [900, 950]
    assert readings(gate, "temp") == [(1, "good"), (None, "bad"), (3, "good")]
    assert [(sample.value, sample.time) for sample in gate.sink.samples if sample.replayed] == [(3, 5)]
    assert "no metric 'Tmp'" in gate.sink.problems["typo"]
    await node.send("DDATA", metric("Temp", 4))
    await gate.values("temp", 4)
    assert gate.sink.samples[-1].initial


async def test_writes_are_read_by_tahu_as_meant(broker, gateway, edge):
    writes = {"Int16": -5, "Int64": -5, "UInt32": 70_000, "Float": 0.5, "Boolean": False, "String": "auto"}
    gate = await gateway(broker, {kind: TEMP | {"metric": kind} for kind in writes}).start()
    node = await edge(hears="DCMD")
    declared = [metric(kind, value, kind) for kind, value in writes.items()]
    await node.born(*declared)
    await gate.values("String", 1)
    targets = {kind: await gate.commands.target(kind) for kind in writes}
    for kind, value in writes.items():
        await targets[kind].write(targets[kind].convert(value), unchecked)
    assert {each["name"]: each["value"] for each in await node.commands(6)} == writes | {"Int64": "-5"}
    for kind, value in ("Int16", 40_000), ("Int16", 1.5), ("UInt32", -1), ("Float", 1e39), ("Boolean", 2):
        with pytest.raises(Unsuitable):
            targets[kind].convert(value)
    await node.send("DBIRTH", *declared)
    await gate.values("String", 2)
    with pytest.raises(NotSent, match="restarted"):
        await targets["Int16"].write(1, unchecked)


async def test_a_node_metric_is_written_by_ncmd(broker, gateway, edge):
    tags = {"rate": {"address": "spBv1.0/Plant/Edge", "metric": "Rate", "scale": 0.1}}
    gate, node = await gateway(broker, tags, sparkplug={"rebirth": False}).start(), await edge()
    await node.send("NBIRTH", metric("Rate", 15, alias=0))
    assert await gate.values("rate", 1) == [1.5]
    await (await gate.commands.target("rate")).write(2.5, unchecked)
    [command] = await node.commands(1)
    assert (command["alias"], command["value"], "name" in command) == ("0", 25, False)
    assert [(message.qos, message.retain) for message in await node.client.heard()] == [(0, False)]


async def test_a_metric_is_located_at_its_node_or_device(broker, gateway, edge):
    gate, node = await gateway(broker, {"temp": TEMP, "all": "spBv1.0/Plant/#"}).start(), await edge("E.1")
    await node.born(metric("a.b", 1))
    await gate.values("spBv1.0/Plant/E.1/Oven.a.b", 1)
    places = [gate.locator.locate(name) for name in ("temp", "spBv1.0/Plant/E.1/Oven.a.b")]
    assert [(place.address, place.part) for place in places] == [
        ("spBv1.0/Plant/Edge/Oven", ("Temp",)),
        ("spBv1.0/Plant/E.1/Oven", ("a.b",)),
    ]


async def test_a_primary_host_announces_itself_first_and_corrects_a_late_will(
    broker, gateway, device, protocol
):
    node, earlier_link = await device(broker, "spBv1.0/#"), await device(broker)
    late_will = json.dumps({"online": False, "timestamp": 1})
    gate = await gateway(broker, {"temp": TEMP}, protocol=protocol, sparkplug={"hostId": "gw"}).start()
    await node.payloads(2)
    await earlier_link.publish("spBv1.0/STATE/gw", late_will, retain=True)
    await node.payloads(4)
    [retained] = await (await device(broker, "spBv1.0/STATE/gw")).payloads(1)
    await gate.stop()
    await node.payloads(5)
    states = [each.payload for each in await node.heard() if "STATE" in each.topic.value]
    birth, will, correction, death, *later = states
    assert not any(json.loads(each)["online"] for each in later)  # the broker may send the last will too
    assert (will, correction, retained) == (late_will.encode(), birth, birth)
    birth, death = json.loads(birth), json.loads(death)
    assert (birth["online"], death["online"]) == (True, False)
    assert death["timestamp"] >= birth["timestamp"]
    assert not gate.sink.drops


@pytest.mark.parametrize(("others", "is_clean"), [({}, True), ({"plain": "plain"}, False)])
async def test_a_host_starts_clean_unless_plain_tags_need_a_backlog(broker, gateway, others, is_clean):
    await gateway(broker, {"temp": TEMP, **others}, clientId="gw").start()
    await eventually(lambda: " as gw (" in broker.log.read_text())
    assert f"as gw (p5, c{is_clean:d}," in broker.log.read_text()


async def in_this_order(node, *messages):
    for number, kind, *metrics in messages:
        node.sequence = number - 1
        await node.send(kind, *metrics)


async def test_messages_that_overtake_are_put_back_in_order(broker, gateway, edge):
    gate = await gateway(broker, {"temp": TEMP}, sparkplug={"reorderTimeout": "10s"}).start()
    node = await edge()
    await node.send("NBIRTH")
    data = {number: (number, "DDATA", metric("Temp", number)) for number in range(2, 6)}
    await in_this_order(node, data[2], (1, "DBIRTH", metric("Temp", 1)), data[5], data[4], data[3])
    await gate.values("temp", 5)
    assert readings(gate, "temp") == [(number, "good") for number in range(1, 6)]
    assert [sample.initial for sample in gate.sink.samples] == [True, False, False, False, False]
    assert not gate.sink.drops


@pytest.mark.parametrize(("kind", "left"), [("DDATA", (3, "uncertain")), ("DDEATH", (None, "bad"))])
async def test_a_message_that_comes_too_late_never_becomes_the_value(broker, gateway, edge, kind, left):
    options = {"reorderTimeout": "10ms", "rebirth": False}
    gate, node = await gateway(broker, {"temp": TEMP}, sparkplug=options).start(), await edge()
    await node.born(metric("Temp", 1))
    await in_this_order(node, (3, "DDATA", metric("Temp", 3)))
    await eventually(lambda: 3 in gate.sink.values("temp"))
    await in_this_order(node, (2, kind, metric("Temp", 2)))
    await eventually(lambda: gate.sink.drops["Sparkplug message late"])
    *_, last = (sample for sample in gate.sink.samples if not sample.historical)
    assert (last.value, last.quality) == left
    assert "spBv1.0/Plant/Edge" in last.cause


@pytest.mark.parametrize("compression", [None, "DEFLATE", "GZIP"])
async def test_a_node_on_tahus_client_is_read_written_and_missed(broker, gateway, compression):
    tags = {name: TEMP | {"metric": name} for name in ("Setpoint", "Mode")}
    with TahuNode(broker, compression=compression) as node:
        gate = await gateway(broker, tags).start()
        await gate.values("Mode", 1)
        for name, value in ("Setpoint", -5), ("Mode", "cool"):
            await (await gate.commands.target(name)).write(value, unchecked)
        assert await gate.values("Mode", 2) == ["bake", "cool"]
    assert node.commands == [{"alias": 1, "value": -5}, {"name": "Mode", "value": "cool"}]
    assert await gate.values("Setpoint", 3) == [180, -5, None]
    assert gate.sink.samples[-1].cause == "spBv1.0/Plant/Edge is offline"
    assert not gate.sink.drops


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (zlib.compress(bytes(5_000_000)), "payload too large"),
        (zlib.compress(b"\x18\x02")[:-2], "undecodable payload"),
        (b"plain", "undecodable payload"),
    ],
    ids=["bomb", "cut short", "not compressed"],
)
async def test_a_payload_that_cannot_be_read_is_counted_and_casts_doubt(broker, gateway, edge, body, reason):
    gate, node = await gateway(broker, {"temp": TEMP}).start(), await edge()
    await node.born(metric("Temp", 1))
    await node.send("DDATA", payload=Payload(uuid="SPBV1.0_COMPRESSED", body=body))
    await gate.values("temp", 2)
    assert (readings(gate, "temp"), gate.sink.drops) == ([(1, "good"), (1, "uncertain")], {reason: 1})


async def test_browsing_lists_the_metrics_of_a_birth(broker, gateway, edge):
    node = await edge()
    browsing = asyncio.create_task(gateway(broker).inspector.browse("spBv1.0", 30, limit=1))

    async def overheard():
        await node.born(metric("Temp", -5))
        return browsing.done()

    await eventually(overheard)
    [found] = browsing.result()
    assert (found.entry, found.value, found.data_type) == (TEMP, -5, "Int16")
    assert await node.commands(0) == []


async def test_a_member_is_written_inside_its_templates_with_no_other_member(broker, gateway):
    tags = {name: TEMP | {"metric": f"Fan/{name}"} for name in ("rpm", "Tuning/gain", "Tuning/reset")}
    with TahuNode(broker) as node:
        gate = await gateway(broker, tags).start()
        await gate.values("Tuning/reset", 1)
        targets = [await gate.commands.target(name) for name in ("rpm", "Tuning/gain")]
        await targets[0].write(-5, unchecked)
        await targets[1].write(0.25, unchecked)
        assert await gate.values("Tuning/gain", 2) == [0.5, 0.25]
        assert (gate.sink.values("rpm"), gate.sink.values("Tuning/reset")) == ([900, -5], [30])

    def instance(kind, member):
        usual = {"version": "v2", "isDefinition": False, "parameters": []}
        return usual | {"templateRef": kind, "metrics": [member]}

    tuning = {"name": "Tuning", "value": instance("Pid", {"alias": 3, "value": 0.25})}
    assert node.commands == [
        {"alias": 2, "value": instance("Motor", member)} for member in ({"name": "rpm", "value": -5}, tuning)
    ]
    assert targets[0].address != targets[1].address
    assert not gate.sink.drops


async def test_each_value_of_a_metric_in_one_message_is_a_step_of_its_own(broker, gateway, edge):
    """Fields that change together give a calculated tag one value, so it would miss the peak."""
    tags = {"temp": TEMP, "fan": {**TEMP, "metric": "Fan"}}
    gate, node = await gateway(broker, tags).start(), await edge()
    await node.born(metric("Temp", 1), metric("Fan", 0))
    await node.send("DDATA", metric("Temp", 99), metric("Fan", 1), metric("Temp", 2), metric("Fan", 0))
    await gate.values("fan", 3)
    assert [[sample.value for sample in step] for step in gate.sink.steps] == [[1, 0], [99, 1], [2, 0]]


async def test_a_bit_that_the_metrics_type_lacks_is_bad(broker, gateway, edge):
    tags = {"sign": TEMP | {"bit": 15}, "beyond": TEMP | {"bit": 16}}
    gate, node = await gateway(broker, tags).start(), await edge()
    await node.born(metric("Temp", -1))
    await eventually(lambda: readings(gate, "beyond"))
    assert (readings(gate, "sign"), readings(gate, "beyond")) == ([(True, "good")], [(None, "bad")])
    assert gate.sink.samples[-1].cause == "its type, Int16, has the bits 0 to 15, and so no bit 16"
