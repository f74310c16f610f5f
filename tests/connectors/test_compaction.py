"""A tag's settings read, compare and dump the same once they are compacted."""

import copy

import pytest
from pydantic import ValidationError

from connectors.modbus.settings import ModbusTag
from connectors.mqtt.tag_settings import MqttTag
from connectors.opcua.settings import OpcUaTag
from connectors.s7.settings import S7Tag

TAGS = [
    (MqttTag, {"address": "oven/1"}),
    (MqttTag, {"address": "oven/1", "bit": 0, "labels": {}, "unit": None}),
    (MqttTag, {"address": "oven/1", "fields": {"a": {"path": "a", "scale": 1e-7}}, "maxAge": "5s"}),
    (MqttTag, {"address": "oven/1", "commandTopic": "set", "commandPayload": {"v": "$value", "on": 1}}),
    (MqttTag, {"address": "oven/1", "commandTopic": "set", "commandPayload": {"v": "$value", "on": True}}),
    (OpcUaTag, {"address": "ns=2;s=Zone", "range": (0, 400)}),
    (ModbusTag, {"address": "holding:1", "encoding": "float32"}),
    (S7Tag, {"address": "DB1.DBD4", "encoding": "float32"}),
]


def settings(case, is_compact):
    model, given = case
    made = model.model_validate({"connection": "plc", **given})
    if is_compact:
        made.compact()
    return made


@pytest.mark.parametrize("case", TAGS)
def test_it_reads_and_dumps_the_same(case):
    plain, compact = settings(case, False), settings(case, True)
    for each in (compact, compact.model_copy(), copy.deepcopy(compact)):
        assert all(getattr(each, name) == value for name, value in plain)
        for options in ({}, {"exclude": {"description"}}, {"exclude_unset": True}, {"by_alias": True}):
            assert each.model_dump_json(**options) == plain.model_dump_json(**options)


@pytest.mark.parametrize("forms", [(True, True), (True, False), (False, True)])
def test_it_is_equal_to_the_same_settings_and_to_no_others(forms):
    for number, one in enumerate(TAGS):
        equal = [settings(one, forms[0]) == settings(other, forms[1]) for other in TAGS]
        assert equal == [place == number for place in range(len(TAGS))]
    spelt_out = (MqttTag, {"address": "oven/1", "unit": None, "labels": {}})
    assert settings(TAGS[0], forms[0]) == settings(spelt_out, forms[1])


def test_a_subclass_keeps_the_rules_of_a_field_with_a_default():
    class Derived(MqttTag):
        pass

    with pytest.raises(ValidationError, match="less than or equal to 63"):
        Derived(connection="plc", address="oven/1", bit=64)
