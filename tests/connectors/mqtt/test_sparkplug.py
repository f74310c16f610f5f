"""Sparkplug B through Mosquitto, with payloads from Eclipse Tahu."""

import asyncio
import json
import struct

import pytest

from connectors.contract import LinkDown, NotSent, Unsuitable
from connectors.mqtt.sparkplug import codec
from connectors.mqtt.sparkplug.schema import Payload
from support.sparkplug import Tahu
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
    [decoded] = codec.parse(tahu.encode([metric("m", sent, kind)])).metrics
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
        await target.write(2)
    else:
        with pytest.raises(NotSent):
            await target.write(2)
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


async def test_writes_are_read_by_tahu_as_meant(broker, gateway, edge):
    writes = {"Int16": -5, "Int64": -5, "UInt32": 70_000, "Float": 0.5, "Boolean": False, "String": "auto"}
    gate = await gateway(broker, {kind: TEMP | {"metric": kind} for kind in writes}).start()
    node = await edge(hears="DCMD")
    declared = [metric(kind, value, kind) for kind, value in writes.items()]
    await node.born(*declared)
    await gate.values("String", 1)
    targets = {kind: await gate.commands.target(kind) for kind in writes}
    for kind, value in writes.items():
        await targets[kind].write(targets[kind].convert(value))
    assert {each["name"]: each["value"] for each in await node.commands(6)} == writes | {"Int64": "-5"}
    for kind, value in ("Int16", 40_000), ("Int16", 1.5), ("UInt32", -1), ("Float", 1e39), ("Boolean", 2):
        with pytest.raises(Unsuitable):
            targets[kind].convert(value)
    await node.send("DBIRTH", *declared)
    await gate.values("String", 2)
    with pytest.raises(NotSent, match="restarted"):
        await targets["Int16"].write(1)


async def test_a_node_metric_is_written_by_ncmd(broker, gateway, edge):
    tags = {"rate": {"address": "spBv1.0/Plant/Edge", "metric": "Rate", "scale": 0.1}}
    gate, node = await gateway(broker, tags, sparkplug={"rebirth": False}).start(), await edge()
    await node.send("NBIRTH", metric("Rate", 15, alias=0))
    assert await gate.values("rate", 1) == [1.5]
    await (await gate.commands.target("rate")).write(2.5)
    [command] = await node.commands(1)
    assert (command["alias"], command["value"]) == ("0", 25)


async def test_a_metric_is_located_at_its_node_or_device(broker, gateway, edge):
    gate, node = await gateway(broker, {"temp": TEMP, "all": "spBv1.0/Plant/#"}).start(), await edge("E.1")
    await node.born(metric("a.b", 1))
    await gate.values("spBv1.0/Plant/E.1/Oven.a.b", 1)
    places = [gate.locator.locate(name) for name in ("temp", "spBv1.0/Plant/E.1/Oven.a.b")]
    assert [(place.address, place.part) for place in places] == [
        ("spBv1.0/Plant/Edge/Oven", ("Temp",)),
        ("spBv1.0/Plant/E.1/Oven", ("a.b",)),
    ]


async def test_host_state(broker, gateway, device):
    node = await device(broker, "spBv1.0/STATE/gw")
    await (await gateway(broker, {"temp": TEMP}, sparkplug={"hostId": "gw"}).start()).stop()
    up, down = map(json.loads, await node.payloads(2))
    assert up["online"] is True
    assert down == up | {"online": False}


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
