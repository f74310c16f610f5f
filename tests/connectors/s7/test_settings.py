import subprocess
import sys

import pytest
from pydantic import ValidationError

from connectors.s7.settings import S7Connection, S7Tag


def tag(address, **settings):
    return S7Tag.model_validate({"connection": "press", "address": address} | settings)


def connection(url="s7://127.0.0.1", **settings):
    return S7Connection.model_validate({"type": "s7", "url": url} | settings)


@pytest.mark.parametrize(
    ("spelling", "forms", "settings"),
    [
        ("DB1.DBD4", ["%DB1.DBD4", "db1.dbd4", " DB 01.DBD  4", "P#DB1.DBX4.0"], {"encoding": "float32"}),
        ("DB1.DBX0.3", ["%DB1.DBX0.3", "DB1.DBX 0.3"], {}),
        ("DB1.DBX5.3", ["DB1.DBB5", "DB1.DBW4", "DB1.DBD2"], {"bit": 3}),
        ("DB1.DBX4.1", ["DB1.DBW4"], {"bit": 9}),
        ("I0.1", ["E0.1", "%I0.1", "E 0.1", "%IX0.1"], {}),
        ("QB2", ["AB2", "%QB2"], {}),
        ("IW64", ["EW 64", "%IW64"], {"encoding": "int16"}),
        ("MD20", ["%MD20", "P#M20.0"], {"encoding": "int32"}),
        ("P#DB1.DBX8.0 BYTE 8", ["P#DB1.DBX8.0"], {"encoding": "float64"}),
        ("P#DB1.DBX8.0 BYTE 256", ["p#db1.dbx8.0"], {"encoding": "text", "length": 254}),
    ],
)
def test_each_place_has_one_spelling(spelling, forms, settings):
    assert {tag(form, **settings).spelling for form in forms} == {spelling}


@pytest.mark.parametrize(
    ("address", "settings", "words"),
    [
        ("DB1,REAL4", {}, "write it as DB1.DBD4"),
        ("DB1.DB4.0", {}, "not an S7 address"),
        ("MW٣", {}, "not an S7 address"),
        ('"Press".Force', {}, "is a symbol"),
        ("%IW64:P", {}, "process image"),
        ("PEW256", {}, "process image"),
        ("T5", {}, "timer"),
        ("DB0.DBB0", {}, "numbered from 1"),
        ("DB65536.DBB0", {}, "numbered from 1"),
        ("MB2097152", {}, "last byte"),
        ("M0.8", {}, "a bit from 0 to 7"),
        ("M10", {}, "MW10"),
        ("DB1.DBW2.1", {}, "both a size and a bit"),
        ("P#DB1.DBX8.1", {"encoding": "text"}, "starts at bit 0"),
        ("DB1.DBD4", {}, "float32 for a REAL"),
        ("MW4", {}, "int16 for an INT"),
        ("P#DB1.DBX8.0", {}, "text for a STRING"),
        ("DB1.DBW4", {"encoding": "float32"}, "write DB1.DBD4"),
        ("DB1.DBD4", {"encoding": "float64"}, "write P#DB1.DBX4.0"),
        ("DB1.DBB4", {"encoding": "text", "length": 8}, "write P#DB1.DBX4.0"),
        ("P#DB1.DBX8.0", {"encoding": "text"}, "declared `length`"),
        ("DB1.DBX4.0", {"encoding": "float32"}, "is one bit"),
        ("DB1.DBX4.0", {"bit": 2}, "is one bit"),
        ("DB1.DBW4", {"bit": 16}, "bits 0 to 15"),
        ("P#DB1.DBX8.0", {"encoding": "text", "length": 255}, "254"),
        ("P#DB1.DBX8.0", {"encoding": "text", "byteOrder": "BADC"}, "a STRING has no"),
    ],
)
def test_a_wrong_tag_is_told_what_to_write(address, settings, words):
    with pytest.raises(ValidationError, match=words):
        tag(address, **settings)


def test_tags_overlap_where_they_share_a_bit():
    def overlap(first, second):
        return first.place("a", "a").overlaps(second.place("b", "b"))

    real = tag("DB1.DBD4", encoding="float32")
    assert overlap(real, tag("DB1.DBW6", encoding="int16")) and overlap(real, tag("DB1.DBX7.7"))
    assert not overlap(real, tag("DB1.DBB8")) and not overlap(real, tag("DB2.DBB4"))
    assert overlap(tag("A0.1"), tag("%QW0", bit=9)) and not overlap(tag("Q0.1"), tag("Q0.2"))


def test_an_input_is_not_written():
    assert "input" in tag("E0.1").write_objection()
    assert tag("A0.1").write_objection() is None


@pytest.mark.parametrize("url", ["127.0.0.1", "tcp://a", "s7://", "s7://a:0", "s7://a/0/2", "s7://me@a"])
def test_a_url_is_a_host_alone(url):
    with pytest.raises(ValidationError, match="s7://HOST"):
        connection(url)


def test_another_slot_is_another_endpoint():
    assert connection("s7://PRESS/").endpoint == "s7://press:102/0/1"
    assert connection("s7://press:102", slot=3).endpoint == "s7://press:102/0/3"


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "snap7", None)
    with pytest.raises(ValidationError, match=r'pip install "\.\[s7\]"'):
        connection()


def test_reading_a_config_does_not_import_the_library():
    code = """
import sys, connectors.catalog as catalog
catalog.CONNECTION_TYPES["s7"](type="s7", url="s7://127.0.0.1")
sys.exit("snap7" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
