"""OPC UA's JSON, in the forms of 1.04 and 1.05: no value is good unless each status around it is."""

import json

import pytest

from connectors.mqtt.suggestions import suggest
from support.payloads import Decoding, decoding

BAD, UNCERTAIN = 0x808C0000, 0x40900000
VARIANT = {"Type": 10, "Body": 3.5}
FORMS = {
    "reversible": ("Value.Body", lambda code: {"Value": VARIANT} | ({"Status": code} if code else {})),
    "StatusCode": ("Value.Body", lambda code: {"Value": VARIANT, "StatusCode": code}),
    "non-reversible": ("Value", lambda code: {"Value": 3.5, "Status": {"Code": code, "Symbol": ""}}),
    "compact": ("Value", lambda code: {"UaType": 10, "Value": 3.5, "Status": {"Code": code} if code else {}}),
}
PARTS = {
    "element": ("Value.Body[1]", lambda code: {"Value": {"Type": 10, "Body": [1, 3.5]}, "Status": code}),
    "member": ("Value.Level", lambda code: {"Value": {"Level": 3.5}, "Status": code}),
    "item": ("Value[?@.id==1].v", lambda code: {"Value": [{"id": 1, "v": 3.5}], "Status": code}),
}
READINGS = [(3.5, "good"), (3.5, "uncertain"), (None, "bad")]


def message(field, **header):
    return {"MessageType": "ua-data", "Messages": [{"DataSetWriterId": 1, **header, "Payload": {"L": field}}]}


def readings(heard):
    return [(sample.value, sample.quality) for sample in heard.samples]


def entries(path):
    return [
        {"valuePath": f"Messages[0].Payload.L.{path}"},
        {"valuePath": f"Messages[?@.DataSetWriterId==1].Payload.L.{path}"},
        {"each": "Messages[*].Payload", "keyPath": "$key", "valuePath": path},
        {"each": "Messages", "keyPath": "DataSetWriterId", "fields": {"level": f"Payload.L.{path}"}},
    ]


@pytest.mark.parametrize(("path", "field"), (FORMS | PARTS).values(), ids=FORMS | PARTS)
def test_the_status_of_a_value_or_of_its_data_set_counts_for_all_inside(path, field):
    for tag in entries(path):
        own, shared, bare = decoding(**tag), decoding(**tag), decoding(valuePath=path)
        for code in 0, UNCERTAIN, BAD:
            own.hear(message(field(code)))
            shared.hear(message(field(0), Status=code))
            bare.hear(field(code))
        assert readings(own) == readings(shared) == readings(bare) == READINGS, tag


def test_the_status_of_one_data_set_costs_no_other():
    heard = decoding(each="Messages[*].Payload", keyPath="$key")
    sets = [{"Status": BAD, "Payload": {"a": 1}}, {"MessageType": "ua-keepalive"}, {"Payload": {"b": 2}}]
    assert (heard.hear({"Messages": sets}), heard.drops) == ([("x.a", None), ("x.b", 2)], {})


@pytest.mark.parametrize(
    ("path", "field", "quality"),
    [
        (".Body", {"Type": 19, "Body": BAD}, "bad"),
        (".Body", {"Type": 23, "Body": {"Value": VARIANT, "Status": UNCERTAIN}}, "uncertain"),
        (".Body", {"Type": 7, "Body": BAD}, "good"),
        (".Value", {"UaType": 19, "Value": {"Code": BAD}}, "bad"),
        ("", {"Code": BAD, "Symbol": "BadSensorFailure"}, "bad"),
        ("", {"Code": BAD, "Name": "a structure"}, "good"),
    ],
)
def test_a_status_may_come_in_place_of_the_value(path, field, quality):
    heard = decoding(valuePath=f"Messages[0].Payload.L{path}")
    heard.hear(message(field))
    assert heard.qualities == [quality]


def test_a_field_with_no_body_is_bad():
    heard = decoding(**entries("Value.Body")[2])
    assert heard.hear(message({"Status": UNCERTAIN})) == [("x.L", None)]


def test_a_part_of_a_value_that_has_moved_to_errors_is_bad():
    heard = decoding(valuePath="values.a[0]")
    assert heard.hear({"values": {}, "errors": {"a": 3002}}) == [("x", None)]


def suggested(payloads):
    [found] = suggest("t", [json.dumps(each).encode() for each in payloads])
    heard = Decoding({"t": found.entry})
    for each in payloads:
        heard.hear(each)
    return readings(heard)


@pytest.mark.parametrize("wrap", [message, lambda field: {"L": field}, lambda field: field])
@pytest.mark.parametrize("field", [field for _, field in FORMS.values()], ids=FORMS)
def test_browse_suggests_the_value_itself(field, wrap):
    times = {"SourceTimestamp": "2026-01-01T00:00:00Z", "SourcePicoseconds": 1}
    for more in {}, times:
        assert suggested([wrap(field(code) | more) for code in (0, UNCERTAIN, BAD)]) == READINGS


@pytest.mark.parametrize("fields", [(VARIANT, {"Type": 19, "Body": BAD}), (3.5, {"Code": BAD})])
def test_browse_sees_through_a_status_in_place_of_the_value(fields):
    assert suggested(list(map(message, fields))) == [(3.5, "good"), (None, "bad")]
