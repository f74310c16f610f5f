"""A field that a device has renamed turns bad. One that it merely leaves out keeps its value."""

import json

import pytest
from mqtt5 import PublishPacket

from connectors.mqtt.renames import ENOUGH, RenameWatch
from support.payloads import Decoding, decoding

OLD, NEW = {"temp": 20, "rh": 40, "ts": 1}, {"celsius": 20, "rh": 40, "ts": 1}


def turned_bad(heard, payloads):
    return [name for payload in payloads for name, value in heard.hear(payload) if value is None]


@pytest.mark.parametrize("new", [NEW, {"data": {"temp": 20}, "rh": 40, "ts": 1}], ids=["renamed", "moved"])
@pytest.mark.parametrize(
    ("tags", "name"),
    [
        ({"x": {"valuePath": "temp"}}, "x"),
        ({"x": {"valuePath": "temp", "address": "+"}}, "t"),
        ({"x": {"fields": {"temp": "temp", "rh": "rh"}}}, "x.temp"),
        ({"x": {"valuePath": "temp"}, "y": {"valuePath": "rh"}}, "x"),
    ],
)
def test_a_renamed_field_turns_bad_once_and_is_good_when_it_is_back(tags, name, new):
    heard = Decoding(tags)
    assert turned_bad(heard, [OLD] * ENOUGH + [new] * (ENOUGH - 1)) == []
    assert turned_bad(heard, [new]) == [name]
    assert "no longer have temp" in heard.samples[-1].cause
    assert turned_bad(heard, [new] * ENOUGH) == []
    assert heard.drops["field renamed"] == 1
    assert (name, 20) in heard.hear(OLD)


@pytest.mark.parametrize(
    "payloads",
    [
        pytest.param([OLD] * ENOUGH + [{"rh": 41, "ts": 2}] * 2 * ENOUGH, id="it has stopped changing"),
        pytest.param([{"temp": 20}] * 3 + [{"rh": 41}] * 2 * ENOUGH, id="it seldom changes"),
        pytest.param([{"temp": 20}] * ENOUGH + [OLD] + [{"rh": 41}] * 2 * ENOUGH, id="another changes"),
        pytest.param(([OLD] * ENOUGH + [{"battery": 3}]) * 2 + [{"battery": 3}] * ENOUGH, id="two kinds"),
        pytest.param([OLD] * ENOUGH + [OLD | {"rssi": -70}] * ENOUGH, id="a field is added"),
    ],
)
def test_a_field_that_is_merely_left_out_keeps_its_value(payloads):
    assert turned_bad(decoding(valuePath="temp"), payloads) == []


def test_devices_that_share_a_topic_may_take_turns():
    heard = decoding(keyPath="id", valuePath="temp")
    assert turned_bad(heard, [OLD | {"id": 1}] * ENOUGH + [OLD | {"id": 2, "rssi": -70}] * ENOUGH) == []


def test_on_a_busy_link_few_messages_are_decoded_again_and_a_rename_is_still_found():
    heard, looks = decoding(address="+", valuePath="temp"), []
    for topic in "abcdefghij":
        heard.hear(OLD, topic)

    def decoder_of(topic):
        looks.append(topic)
        return heard.router.decoders[topic]

    watch, found = RenameWatch(decoder_of, heard), []
    for second in range(400):
        payloads = dict.fromkeys("abcdefghij", OLD) | ({"j": NEW} if second >= 200 else {})
        batch = [PublishPacket(topic, json.dumps(each).encode()) for topic, each in payloads.items()] * 20
        found += watch.look(batch, second)
    assert [sample.tag.name for sample in found] == ["j"]
    assert len(looks) < 400 * 200 / 20
