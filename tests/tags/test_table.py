from connectors.contract import Sample, Tag
from connectors.mqtt.tag_settings import MqttTag
from connectors.opcua.settings import OpcUaTag
from gateway.core.clock import Instant
from gateway.tags.table import TagTable

START = Instant(0, 0)


def table_of(**addresses):
    table = TagTable()
    table.configure({name: MqttTag(connection="b", address=a) for name, a in addresses.items()}, START)
    return table


def test_a_topic_cannot_pose_as_a_fixed_tag():
    table = table_of(auto="plc/auto", everything="#")
    impostor = Tag("auto", "everything")
    table.state_of(impostor, START).sample = Sample(impostor, True, "good", 0, 0)
    assert (table.get("auto").value, table.get("auto").quality) == (None, "bad")


def test_a_tag_of_events_is_not_listed_as_bad_for_having_had_none():
    table = TagTable()
    given = {"alarms": {"address": "i=2253", "events": True}, "temp": {"address": "ns=2;s=Temp"}}
    table.configure({name: OpcUaTag(connection="plc", **each) for name, each in given.items()}, Instant(0, 0))
    assert [sample.tag.name for sample in table.of_quality("bad")] == ["temp"]
