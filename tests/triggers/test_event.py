import pytest

from connectors.contract import Sample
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


GATED = {"type": "event", "tags": "alarms", "active": True, "while": '$tags["run"].value'}


def holding_a_trip(leads_to_run=False):
    host = triggered(GATED, ["alarms", "run"], leads_to_run=leads_to_run)
    host.send("run", False)
    host.send("alarms", TRIP)
    assert not host.messages
    return host


@pytest.mark.parametrize("leads_to_run", [False, True])
@pytest.mark.parametrize("shut_for", [0, 600])
def test_a_held_alarm_survives_restarts_and_passes_once_as_old_news(leads_to_run, shut_for):
    host = holding_a_trip(leads_to_run)
    for _ in range(2):
        host = triggered(GATED, ["alarms", "run"], after=host, away=30, leads_to_run=leads_to_run)
    host.advance(shut_for)
    host.feed("run", [True], every=60)
    assert [message.origin.replayed for message in host.messages] == [True]
    assert [result["value"] for result in host.take()] == [TRIP]

    again = triggered(GATED, ["alarms", "run"], after=host, leads_to_run=leads_to_run)
    again.feed("run", [True], every=600)
    assert not again.messages


@pytest.mark.parametrize("opens_first", [False, True])
def test_a_held_alarm_that_cleared_during_a_restart_does_not_pass(opens_first):
    host = triggered(GATED, ["alarms", "run"], after=holding_a_trip(), away=30)
    host.feed("run", [opens_first], every=5)
    host.send("alarms", TRIP | {"active": False}, replayed=True)
    host.feed("run", [True], every=600)
    host.commit()
    assert not host.messages and [*host.disk] == ["(gate)"]


@pytest.mark.parametrize(("tags", "passed"), [("alarms", [TRIP]), ("others", [])])
def test_taking_the_gate_away_passes_the_held_alarms_of_tags_that_are_still_watched(tags, passed):
    host = triggered({"type": "event", "tags": tags}, [tags], after=holding_a_trip())
    host.advance(60)
    assert [result["value"] for result in host.take()] == passed


def test_a_held_alarm_too_large_to_keep_whole_still_meets_its_filters():
    host = triggered(GATED | {"minSeverity": 500, "acknowledged": False}, ["alarms", "run"])
    host.send("run", False)
    host.send("alarms", TRIP | {"message": "Too hot. " * 1000})
    host.feed("run", [True])
    assert [result["value"]["severity"] for result in host.take()] == [700]


def test_standing_alarms_are_taken_once_and_again_only_after_an_edit():
    def started(after=None, **filters):
        return triggered({"type": "event", "tags": "alarms", **filters}, ["alarms"], after, leads_to_run=True)

    def missed(host):
        tag = host.tag("alarms").tag
        standing = [Sample(tag, each, "good", 0, 0, replayed=True) for each in (TRIP, minor)]
        return [alarm.value for alarm in host.step.take_missed(tag, standing)]

    minor = TRIP | {"condition": "Door", "severity": 100}
    host = started(minSeverity=500)
    assert missed(host) == [TRIP]
    host.feed("alarms", [TRIP, TRIP | {"active": False}])  # another alarm of the same name has cleared
    assert missed(host) == []
    host = started(host, minSeverity=500)
    assert missed(host) == []
    host.send("alarms", TRIP)
    assert missed(started(host)) == [minor]
