"""What `browse` suggests for some messages gives their values, also once their items have moved."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.mqtt.suggestions import suggest
from support.payloads import Decoding

T = 1_700_000_000_000
PDIN = "/iolinkmaster/port[1]/iolinkdevice/pdin"
BAD = {"StatusCode": {"Code": 0x808C0000}}

SHAPES = {
    "a keyed list": (
        [
            {
                "timestamp": T,
                "values": [{"id": "a", "v": 1, "q": True, "t": T}, {"id": "b", "v": 2, "q": True, "t": T}],
            },
            {"timestamp": T, "values": [{"id": "b", "v": 3, "q": False, "t": T}]},
        ],
        {"t.a": [1], "t.b": [2, None]},
    ),
    "an unusual key, and times that differ": (
        [[{"point": "a", "v": 1, "ts": T}, {"point": "b", "v": 2, "ts": T + 1}]],
        {"t.a": [1], "t.b": [2]},
    ),
    "a list of one": ([{"d": [{"point": "a", "value": 1}]}], {"t.a": [1]}),
    "numbered channels": (
        [{"d": [{"ch": 2, "ma": 4.5}, {"ch": 1, "ma": 9.0}]}],
        {"t.2.ma": [4.5], "t.1.ma": [9.0]},
    ),
    "named pairs": ([[["a", 1], ["b", 2]]], {"t.a": [1], "t.b": [2]}),
    "timed pairs": ([{"d": [[T + 1, 2], [T, 1]]}], {"t": [1, 2]}),
    "timed samples": (
        [[{"ts": T, "values": {"a": 1}, "s": "run"}, {"ts": T + 1, "values": {"a": 2}, "s": "off"}]],
        {"t.values_a": [1, 2], "t.s": ["run", "off"]},
    ),
    "a list beside other values": (
        [{"device": "d", "rssi": -7, "tags": [{"name": "a", "value": 1}, {"name": "b", "error": 3}]}],
        {"t.tags.d.a": [1], "t.tags.d.b": [None], "t.d.rssi": [-7]},
    ),
    "a list in a list": (
        [
            [
                {"id": "d", "tags": [{"id": "a", "v": 1}, {"id": "b", "v": 2}]},
                {"id": "e", "tags": [{"id": "b", "v": 3}]},
            ]
        ],
        {"t.d.a": [1], "t.d.b": [2], "t.e.b": [3]},
    ),
    "items that only their position tells apart": ([{"n": 1, "d": [{"x": 1}, {"x": 2}]}], {"t.n": [1]}),
    "a list of numbers": ([{"u": [230, 231]}], {"t.u_0": [230], "t.u_1": [231]}),
    "devices on one topic": ([{"id": 5, "rh": 1}, {"id": 9, "rh": 2}], {"t.5.rh": [1], "t.9.rh": [2]}),
    "devices whose id is nested": (
        [{"deviceInfo": {"devEui": eui}, "object": {"rh": rh}} for eui, rh in (("a1", 1), ("b2", 2))],
        {"t.a1.object_rh": [1], "t.b2.object_rh": [2]},
    ),
    "a nested id beside a list": (
        [{"meta": {"device": {"id": n}}, "d": [{"name": "a", "value": n}]} for n in (5, 9)],
        {"t.5.a": [5], "t.9.a": [9]},
    ),
    "a nested id that differs, and a plain one that does not": (
        [{"id": "gw", "src": {"mac": mac}, "value": n} for n, mac in enumerate("ab")],
        {"t.a": [0], "t.b": [1]},
    ),
    "the id and the name of something that is no device": (
        [{"order": {"id": n, "name": f"o{n}", "serial": n}, "value": n} for n in (1, 2)],
        {"t": [1, 2]},
    ),
    "numbered messages": ([{"id": n, "value": n} for n in range(4)], {"t": [0, 1, 2, 3]}),
    "an object keyed by id": (
        [{"s": {"28-0a": {"c": 1}, "28-0b": {"c": 2}}}],
        {"t.28-0a.c": [1], "t.28-0b.c": [2]},
    ),
    "values and errors": (
        [
            {"node": "n", "values": {"a": 1}, "errors": {"b": 1}},
            {"node": "n", "values": {"b": 2}, "errors": {"a": 1}},
        ],
        {"t.a": [1, None], "t.b": [None, 2]},
    ),
    "OPC UA PubSub": (
        [
            {
                "MessageType": "ua-data",
                "Messages": [{"DataSetWriterId": 4, "Payload": {"P": {"Value": 1}, "Q": BAD}}],
            },
            {"Messages": [{"DataSetWriterId": 4, "Status": 0x80000000, "Payload": {"P": {"Value": 1}}}]},
        ],
        {"t.4.P": [1, None], "t.4.Q": [None, None]},
    ),
    "IO-Link": (
        [{PDIN: {"code": 200, "data": "FF9C"}}, {PDIN: {"code": 503}}],
        {"t._iolinkmaster_port_1_iolinkdevice_pdin": [-100, None]},
    ),
    "numbers in quotes, and a code": ([{"m3": "07.50", "lot": "0042"}], {"t.m3": [7.5], "t.lot": ["0042"]}),
    "line protocol": ([f"pump,host=h bar=1.5,n=2i {T}"], {"t.bar": [1.5], "t.n": [2]}),
    "several series": (
        ["cpu,cpu=a idle=1\ncpu,cpu=b idle=2", "mem,host=h free=3i"],
        {"t.cpu.a.idle": [1], "t.cpu.b.idle": [2], "t.mem.free": [3]},
    ),
    "series that only their labels tell apart": (
        [{"fields": {"bar": bar}, "tags": {"host": host}} for host, bar in (("a", 6), ("b", 1))],
        {"t.a.fields_bar": [6], "t.b.fields_bar": [1]},
    ),
    "the same in a list": (
        [[{"name": "m", "fields": {"bar": n}, "tags": {"line": f"l{n}", "host": "h"}} for n in (1, 2)]],
        {"t.m.l1.bar": [1], "t.m.l2.bar": [2]},
    ),
    "a flag beside the value": (
        [{"value": 4, "valid": True}, {"value": 0, "valid": False}],
        {"t": [4, None]},
    ),
    "a flag of success": ([{"value": 4, "success": True}, {"value": 0, "success": False}], {"t": [4, None]}),
    "a quality code": (
        [[{"id": "a", "val": 4, "qc": 192}, {"id": "b", "val": 0, "qc": 0}]],
        {"t.a": [4], "t.b": [None]},
    ),
    "a sentence": (["Motor speed=5"], {"t": ["Motor speed=5"]}),
}


def replayed(messages):
    payloads = [(each if isinstance(each, str) else json.dumps(each)).encode() for each in messages]
    heard = Decoding({".".join(found.path): found.entry for found in suggest("t", payloads)})
    for payload in payloads:
        heard.hear(payload)
    return heard


@pytest.mark.parametrize(("messages", "expected"), SHAPES.values(), ids=SHAPES)
def test_suggested_entries_give_the_right_values(messages, expected):
    heard = replayed(messages)
    assert {sample.tag.name: heard.values(sample.tag.name) for sample in heard.samples} == expected
    assert not heard.drops


KEYS = st.sampled_from(
    ["id", "v", "t", "q", "values", "errors", "Value", "code", "pdin", "a.b", "$key", "1", "2", ""]
)
JSON = st.recursive(
    st.sampled_from([None, True, 1, 2.5, T, "a", "1.5"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)


@given(st.lists(JSON.map(json.dumps), min_size=1, max_size=3))
def test_any_messages_give_entries_that_load(messages):
    assert replayed(messages).entries
