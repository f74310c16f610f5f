from connectors.contract import Sample, Tag
from connectors.mqtt.tag_settings import MqttTag
from connectors.opcua.settings import OpcUaTag
from gateway.core.clock import Instant
from gateway.tags.table import MOST_POINTS_A_TAG, TagTable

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


def test_history_is_bounded_and_keeps_recent_points_whole():
    table, tag = table_of(temp="t"), Tag("temp", "temp")
    state = table.state_of(tag, START)
    for second in range(20_000):
        state.sample = Sample(tag, second, "good", second, second)
        table.remember(state, START.after(second))
    values = [value for _, value in table.history("temp")]
    assert len(values) <= MOST_POINTS_A_TAG
    assert values[-900:] == list(range(19_100, 20_000))
    assert values[0] < 20_000 - 2 * MOST_POINTS_A_TAG


def test_a_tag_of_events_is_not_listed_as_bad_for_having_had_none():
    table = TagTable()
    given = {"alarms": {"address": "i=2253", "events": True}, "temp": {"address": "ns=2;s=Temp"}}
    table.configure({name: OpcUaTag(connection="plc", **each) for name, each in given.items()}, Instant(0, 0))
    assert [sample.tag.name for sample in table.of_quality("bad")] == ["temp"]
