import pytest

from support.virtual_host import triggered

TRIP = {
    "type": "ExclusiveLevelAlarmType",
    "source": "Oven.Zone1",
    "message": "Too hot",
    "severity": 700,
    "condition": "HighTemp",
    "active": True,
    "acknowledged": False,
}


@pytest.mark.parametrize(
    ("filters", "refused_for"),
    [
        ({}, None),
        ({"minSeverity": 700, "sources": "Oven.*", "types": "*Alarm*", "conditions": ["HighTemp"]}, None),
        ({"active": True, "acknowledged": False}, None),
        ({"minSeverity": 701}, "severity"),
        ({"sources": ["Mixer*"]}, "source"),
        ({"types": "BaseEventType"}, "type"),
        ({"conditions": "Low*"}, "condition"),
        ({"active": False}, "active"),
        ({"acknowledged": True}, "acknowledged"),
    ],
)
def test_filters(filters, refused_for):
    host = triggered({"type": "event", "tags": "alarms", **filters})
    host.feed("alarms", [TRIP, TRIP])
    assert [result["value"] for result in host.take()] == ([] if refused_for else [TRIP, TRIP])
    assert (f"`{refused_for}`" if refused_for else "next event") in host.explain()


def test_a_lost_link_and_a_plain_value_are_no_events():
    host = triggered({"type": "event", "tags": "alarms"})
    host.feed("alarms", [None, 7])
    assert not host.messages
    assert host.drops == {"not an event": 1}


def test_an_alarm_that_stood_before_connecting_stays_marked():
    host = triggered({"type": "event", "tags": "alarms"})
    host.send("alarms", TRIP, retained=True)
    assert host.messages[0].origin.retained
