import subprocess
import sys

import pytest
from pydantic import ValidationError

from connectors.mqtt.settings import MqttConnection
from connectors.mqtt.tag_settings import MqttTag


def connection(**settings):
    return MqttConnection.model_validate({"type": "mqtt", "url": "mqtt://broker", **settings})


def tag(address, **settings):
    return MqttTag.model_validate({"connection": "broker", "address": address, **settings})


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"url": "mqtt://me:hunter2@broker"}, "cannot hold credentials"),
        ({"url": "broker:1883"}, "mqtt://HOST:PORT"),
        ({"url": "mqtt://broker/plant"}, "topics belong under"),
        ({"tls": {"ca": "ca.pem"}}, "use mqtts://"),
        ({"password": {"env": "PASSWORD"}}, "needs a username"),
        ({"forwardTopics": ["#"]}, "Sparkplug commands"),
        ({"forwardTopics": ["+/plant/DCMD/#"]}, "Sparkplug commands"),
        ({"forwardTopics": ["plantgate/#"]}, "status"),
        ({"forwardTopics": ["out/#"], "statusTopic": "out/gw-{clientId}"}, "status"),
        ({"forwardTopics": ["spBv1.0/STATE/gw"], "sparkplug": {"hostId": "gw"}}, "status"),
        ({"forwardTopics": ["out/#/x"]}, "last level"),
    ],
)
def test_a_wrong_connection_names_the_fix(settings, advice):
    with pytest.raises(ValidationError, match=advice) as error:
        connection(**settings)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("address", "settings", "advice"),
    [
        ("plant/line+", {}, "whole levels"),
        ("plant/line{n}", {}, "whole level"),
        ("a", {"valuePath": "x..y"}, "not a path"),
        ("a", {"valuePath": "x", "fields": {"y": "y"}}, "under each field"),
        ("a", {"commandTopic": "a"}, "must differ"),
        ("a", {"commandTopic": "b", "commandPayload": {"sp": 1}}, "exactly once"),
        ("a", {"metric": "Temp"}, "needs a Sparkplug address"),
        ("spBv1.0/Plant/DDATA/Edge", {}, "without the message type"),
    ],
)
def test_a_wrong_tag_names_the_fix(address, settings, advice):
    with pytest.raises(ValidationError, match=advice):
        tag(address, **settings)


def test_a_forward_is_checked_after_rendering():
    broker = connection(forwardTopics=["out/#"])
    assert broker.forward_objection("out/oven") is None
    assert "outside" in broker.forward_objection("oven/set")
    assert "wildcards" in broker.forward_objection("out/#")


def test_names_of_entries_and_of_family_members():
    assert tag("a").names("x") == ["x"]
    assert tag("a", fields={"kw": "p"}).names("x") == ["x.kw"]
    meter = tag("power/{line}/+", fields={"kw": {"path": "p", "unit": "kW"}})
    assert meter.names("meter") == []
    assert not meter.may_give("meter", "power/1/m.2")
    member = meter.tag_named("meter", "power/1/m.2.kw")
    assert (member.name, member.entry, member.unit, member.labels) == (
        "power/1/m.2.kw",
        "meter",
        "kW",
        {"line": "1"},
    )
    assert tag("spBv1.0/Plant/Edge").may_give("edge", "spBv1.0/Plant/Edge.Oven/Temp")


def test_what_a_guard_may_read_and_a_function_may_write():
    assert "maxAge" in tag("a").guard_objection()
    assert tag("a", maxAge="5s").guard_objection() is None
    assert "commandTopic" in tag("a").write_objection()
    assert "several" in tag("a/+", commandTopic="b").write_objection()
    metric = tag("spBv1.0/Plant/Edge", metric="Temp")
    assert metric.guard_objection() is metric.write_objection() is None


def test_settings_import_no_protocol_library():
    code = "import sys, connectors.mqtt.settings; print({'mqtt5', 'paho', 'google'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
