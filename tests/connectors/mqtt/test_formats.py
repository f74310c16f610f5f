"""Bytes, line protocol, and the ways in which a device says that a value has failed."""

import struct

import pytest
from pydantic import ValidationError

from support.payloads import decoding

T = 1_700_000_000
PI = struct.pack(">f", 3.14).hex()


@pytest.mark.parametrize(
    ("data", "tag", "value"),
    [
        ("03E8", {"encoding": "int16", "scale": 0.1}, 100),
        ("2200", {"encoding": "uint16"}, 0x2200),
        ("0x03 0xe8", {"encoding": "uint16"}, 1000),
        ("03:E8", {"encoding": "uint16", "byteOrder": "DCBA"}, 0xE803),
        ("FF9C", {"encoding": "int16"}, -100),
        ("AAFFFF9C", {"encoding": "int24", "byteOffset": 1}, -100),
        ("FE71", {"encoding": "int16", "bits": [2, 15]}, -100),
        ("FE71", {"encoding": "uint16", "bits": [4, 7]}, 7),
        ("0010", {"encoding": "uint16", "bit": 4}, True),
        (PI, {"encoding": "float32"}, 3.14),
        (PI[4:] + PI[:4], {"encoding": "float32", "byteOrder": "CDAB"}, 3.14),
        ("02010403", {"encoding": "uint32", "byteOrder": "BADC"}, 0x01020304),
        ("0708050603040102", {"encoding": "uint64", "byteOrder": "CDAB"}, 0x0102030405060708),
        (struct.pack("<d", 0.1).hex(), {"encoding": "float64", "byteOrder": "DCBA"}, 0.1),
        ("A+g=", {"encoding": "uint16", "binary": "base64"}, 1000),
        ([3, 232], {"encoding": "uint16"}, 1000),
        ("7FC00000", {"encoding": "float32"}, None),
        *((bad, {"encoding": "uint16"}, None) for bad in ("03", "3E8", "03G8", [3, 256], "1.5")),
        *((hex_text, {"dataType": "integer"}, None) for hex_text in ("03E2", "13E2")),
        ("03E2", {"scale": 0.1}, None),
        ("1.3E+02", {"dataType": "integer"}, 130),
    ],
)
def test_bytes_inside_json_and_as_the_whole_payload(data, tag, value):
    assert decoding(valuePath="d", **tag).hear({"d": data}) == [("x", value)]
    assert decoding(**tag).hear(data) == [("x", value)]


def test_several_numbers_in_one_string_of_bytes():
    fields = {"mm": {"encoding": "int16"}, "near": {"encoding": "uint8", "byteOffset": 2, "bit": 0}}
    expected = [("x.mm", 1000), ("x.near", True)]
    assert decoding(valuePath="d", fields=fields).hear({"d": "03E801"}) == expected
    assert decoding(binary="raw", fields=fields).hear(b"\x03\xe8\x01") == expected
    assert decoding(fields=fields).hear("03E8") == [("x.mm", 1000), ("x.near", None)]


@pytest.mark.parametrize(
    ("tag", "message"),
    [
        ({"byteOffset": 2}, "need an `encoding`"),
        ({"binary": "hex"}, "needs an `encoding`"),
        ({"encoding": "uint8", "bit": 8}, "bits 0 to 7"),
        ({"encoding": "uint8", "bits": [3, 1]}, "lowest, highest"),
        ({"encoding": "float32", "bit": 1}, "no bits"),
        ({"encoding": "int24", "byteOrder": "CDAB"}, "16-bit words"),
        ({"encoding": "int16", "binary": "raw", "valuePath": "v"}, "no paths"),
        ({"fields": {"a": {"unit": "V"}}}, "give a `path`"),
        ({"keyPath": "$key"}, "as `each`"),
        ({"keyPath": "id", "fields": {"a.b": "a"}}, "cannot hold a dot"),
        ({"address": "spBv1.0/G/N", "each": "a"}, "no paths"),
    ],
)
def test_settings_that_do_not_fit_are_refused(tag, message):
    with pytest.raises(ValidationError, match=message):
        decoding(**tag)


@pytest.mark.parametrize("tag", [{"encoding": "int16"}, {"keyPath": "id"}])
def test_bytes_and_keyed_families_cannot_be_written(tag):
    assert decoding(commandTopic="set", **tag).entries["x"].write_objection()


@pytest.mark.parametrize(
    ("fields", "value"),
    [
        ("v=1.5e2", 150.0),
        ("v=-12i", -12),
        ("v=18446744073709551615u", 2**64 - 1),
        ("v=F", False),
        (r'v="a \"b\", c=\\"', 'a "b", c=\\'),
        ('v="two\nlines"', "two\nlines"),
        ('w="x=nan,",v=1', 1.0),
        ("w=nan,v=1", 1.0),
        ("v=-NaN,w=1", None),
    ],
)
def test_line_protocol_values(fields, value):
    heard = decoding(format="lineProtocol", valuePath="v")
    assert heard.hear(f'tank,note=6"\\ pipe {fields} {T}000000000\n') == [("x", value)]
    assert (type(heard.samples[0].value), heard.times, heard.drops) == (type(value), [T], {})


def test_lines_are_items_and_a_broken_one_costs_only_itself():
    heard = decoding(
        format="lineProtocol", keyPath=["_measurement", "no"], fields={"a": "a b"}, timeFormat="s"
    )
    lines = [
        f"t\\,1,no=x\\=y a\\ b=1 {T}",
        "# note",
        "",
        "tank a=",
        f"t2,no=2 a\\ b=2 {T + 1}",
        "t2,no=3 c=1",
    ]
    assert heard.hear("\r\n".join(lines)) == [("x.t,1.x=y.a", 1), ("x.t2.2.a", 2)]
    assert (heard.times, heard.drops) == ([T, T + 1], {"unreadable item": 1})


def test_a_line_is_picked_by_its_tags_and_may_have_no_time():
    heard = decoding(format="lineProtocol", each="[?@.cpu=='b']", valuePath="idle")
    assert heard.hear("cpu,cpu=a idle=1\ncpu,cpu=b idle=2") == [("x", 2)]
    assert heard.times == [heard.samples[0].received]
    assert heard.entries["x"].is_dated


def test_a_wrong_field_name_in_line_protocol_is_told():
    heard = decoding(format="lineProtocol", valuePath="idel")
    assert (heard.hear("cpu idle=1"), heard.drops) == ([], {"path not found": 1})


@pytest.mark.parametrize("tag", [{}, {"errorPath": "T.StatusCode"}, {"qualityPath": "T.StatusCode"}])
@pytest.mark.parametrize(
    ("reading", "quality"),
    [
        ({"Value": 1}, "good"),
        ({"Value": 1, "StatusCode": {"Code": 0}}, "good"),
        ({"Value": 1, "StatusCode": {"Code": 0x00960000, "Symbol": "GoodLocalOverride"}}, "good"),
        ({"Value": 1, "StatusCode": 0x40900000}, "uncertain"),
        ({"Value": 1, "StatusCode": {"Code": 0x808C0000}}, "bad"),
        ({"StatusCode": {"Symbol": "BadSensorFailure"}}, "bad"),
    ],
)
def test_opc_uas_status_is_sent_only_when_it_is_not_good(tag, reading, quality):
    heard = decoding(valuePath="T.Value", **tag)
    heard.hear({"T": reading})
    assert heard.qualities == [quality]


def test_a_status_that_is_not_opc_uas_means_nothing_unless_the_config_says_so():
    heard, told = (
        decoding(valuePath="Value"),
        decoding(valuePath="Value", qualityPath="StatusCode", goodQuality=[200]),
    )
    for payload in {"Value": 1, "Status": "Running", "StatusCode": 200}, {"Value": 1, "StatusCode": 503}:
        heard.hear(payload)
        told.hear(payload)
    assert (heard.qualities, told.qualities) == (["good", "good"], ["good", "bad"])


@pytest.mark.parametrize(
    "tag",
    [
        {"fields": {"a": "values.a", "b": "values.b"}},
        {"fields": {"a": {"path": "values.a", "qualityPath": "errors.a"}, "b": "values.b"}},
        {"each": "values", "keyPath": "$key"},
        {"each": "values", "keyPath": "$key", "errorPath": "$root.errors"},
    ],
)
def test_a_value_that_moves_to_the_errors_is_bad(tag):
    heard = decoding(**tag)
    assert heard.hear({"values": {"a": 1, "b": 2}, "errors": {}}) == [("x.a", 1), ("x.b", 2)]
    assert dict(heard.hear({"values": {"b": 3}, "errors": {"a": 3008}})) == {"x.a": None, "x.b": 3}
    assert heard.qualities.count("good") == 3
    assert heard.hear({"values": {"b": 4}, "errors": {}}) == [("x.b", 4)]


@pytest.mark.parametrize(
    ("error", "value"),
    [(None, 1), (0, 1), ("", 1), ("OK", 1), ([], 1), (True, None), (7, None), ("open", None)],
)
def test_anything_at_the_error_path_is_a_failure(error, value):
    assert decoding(valuePath="v", errorPath="e").hear({"v": 1, "e": error}) == [("x", value)]


@pytest.mark.parametrize(
    "word",
    ["nan", "-nan", "NAN", "-nan(ind)", "inf", "+Inf", "-INFINITY", "ovf", "1.#QNAN0", "-1.#IND", '"NaN"'],
)
def test_a_failed_number_in_any_spelling_is_bad_and_costs_no_other(word):
    heard = decoding(fields={"a": "a", "b": "b", "c": "c"})
    assert heard.hear(f'{{"a": {word} ,"b":"x:nan,","c":2}}') == [
        ("x.a", None),
        ("x.b", "x:nan,"),
        ("x.c", 2),
    ]
    assert decoding().hear(word) == decoding(valuePath="a").hear(f'{{"a":{word}}}') == [("x", None)]


@pytest.mark.parametrize("blank", ["", " ", "None", "undefined", "NULL"])
def test_a_value_that_is_left_out_is_bad(blank):
    assert decoding(valuePath="a").hear(f'{{"a":{blank},"b":1}}') == [("x", None)]


@pytest.mark.parametrize("text", ["INF", "0042", "1.10.2", "None"])
def test_text_in_quotes_stays_text(text):
    assert decoding(valuePath="a").hear({"a": text}) == [("x", text)]


def test_a_null_in_place_of_an_object_makes_its_values_bad():
    heard = decoding(fields={"a": "probe.t.c", "b": "other.t"})
    assert heard.hear({"probe": None}) == [("x.a", None)]


def test_an_io_link_port_without_a_device_is_bad():
    heard = decoding(valuePath="port1/pdin.data", encoding="uint8")
    for port in {"code": 200, "data": "01"}, {"code": 503}, {"code": 530, "data": "01"}:
        heard.hear({"port1/pdin": port})
    assert heard.values("x") == [1, None, None]


def test_true_is_not_1_and_false_is_not_0_in_a_quality():
    codes = [0, False, 1, True]
    for good in codes:
        heard = decoding(valuePath="v", qualityPath="q", goodQuality=[good])
        for code in codes:
            heard.hear({"v": 5, "q": code})
        assert heard.qualities == ["good" if code is good else "bad" for code in codes]
    assert decoding(valuePath="v", qualityPath="q").hear({"v": 5, "q": {"Code": False}}) == [("x", None)]


def test_filters_on_true_and_on_1_pick_different_items():
    heard = decoding(fields={"a": "[?@.q==true].v", "b": "[?@.q==1].v"})
    assert heard.hear([{"q": True, "v": 5}, {"q": 1, "v": 6}]) == [("x.a", 5), ("x.b", 6)]


@pytest.mark.parametrize(
    ("tag", "payload"),
    [
        ({"valuePath": "v"}, '{"v": %s}'),
        ({"valuePath": "a.v"}, '{"a": {"v": %s}, "other": nan}'),
        ({"valuePath": "[?@.id==1.5].v"}, '[{"id": 1.5, "v": %s}]'),
        ({"each": "$", "keyPath": "id", "valuePath": "v"}, '[{"id": 1.0, "v": %s}]'),
    ],
)
def test_text_keeps_a_number_as_it_was_written(tag, payload):
    heard = decoding(dataType="text", **tag)
    for written in "1.10", "2.0", "1e3", "12E4", "7", "0.12345678901234567890":
        assert [value for _, value in heard.hear(payload % written)] == [written]


def test_one_place_can_be_both_text_and_a_number():
    heard = decoding(fields={"lot": {"path": "v", "dataType": "text"}, "number": "v", "other": "w"})
    assert heard.hear('{"v": 1.10, "w": 2.50}') == [("x.lot", "1.10"), ("x.number", 1.1), ("x.other", 2.5)]
    assert heard.hear('{"v": 3, "w": 2.50}') == [("x.lot", "3"), ("x.number", 3), ("x.other", 2.5)]
