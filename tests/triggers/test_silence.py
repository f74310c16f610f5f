from datetime import datetime

import pytest

from connectors.contract import Tag
from connectors.mqtt.tag_settings import MqttTag
from support.virtual_host import MIDNIGHT, VirtualHost, trigger_settings, triggered

QUIET = {"type": "silence", "tags": "t", "for": "10s"}


def story(host):
    return [(m.origin.at.steady - 1000, m.result["tag"], m.result["state"]) for m in host.messages]


def test_raises_once_and_clears_and_raises_again():
    host = triggered(QUIET, ["t"])
    host.feed("t", [1, 1, 1], every=9)
    assert host.explain() == "The quietest tag is t, at 9 s of 10 s."
    host.advance(73)
    host.feed("t", [2], every=20)
    assert story(host) == [(28, "t", "raised"), (100, "t", "cleared"), (110, "t", "raised")]
    assert [(r["reason"], r["seconds"]) for r in host.take()[:2]] == [("noData", 10), ("noData", 82)]


def test_bad_and_retained_samples_are_not_data():
    host = triggered(QUIET, ["t"])
    host.feed("t", [None] * 6)
    host.feed("t", [1] * 6, retained=True)
    assert story(host) == [(10, "t", "raised")]


def test_a_backlog_clears_as_old_news():
    host = triggered(QUIET, ["t"])
    host.advance(11)
    host.send("t", 1, replayed=True)
    assert [message.origin.replayed for message in host.messages] == [False, True]


def test_a_frozen_value():
    host = triggered(QUIET | {"frozen": True}, ["t"])
    host.feed("t", [1, 2, *[3] * 20, 4])
    assert story(host) == [(12, "t", "raised"), (22, "t", "cleared")]
    assert [(result["reason"], result["value"]) for result in host.take()] == [("frozen", 3), ("frozen", 4)]


@pytest.mark.parametrize("selector", ["plant/a", "plant/*", "field"])
def test_a_family_that_never_spoke(selector):
    host = triggered(QUIET | {"tags": selector})
    host.advance(15)
    host.feed(Tag("plant/a", "field"), [1, 2])
    host.advance(60)
    assert story(host) == [(10, selector, "raised"), (15, selector, "cleared"), (26, "plant/a", "raised")]


def test_a_family_that_speaks_in_time_is_watched_by_its_members():
    host = triggered(QUIET | {"tags": "field", "send": "raised"})
    host.advance(5)
    host.send(Tag("plant/a", "field"), 1, retained=True)
    host.advance(60)
    assert story(host) == [(15, "plant/a", "raised")]


def test_a_restart_does_not_raise_again():
    before = triggered(QUIET, ["t"])
    before.advance(20)
    host = triggered(QUIET, ["t"], after=before)
    host.advance(30)
    assert "Already raised" in host.explain()
    host.send("t", 1)
    host.commit()
    assert story(host) == [(50, "t", "cleared")]
    assert not host.disk


def test_a_member_that_never_speaks_after_a_restart_is_missed():
    dead, alive = Tag("plant/dead", "field"), Tag("plant/alive", "field")
    host = triggered(QUIET | {"tags": "field"})
    host.send(dead, 1)
    for _ in range(2):
        host = triggered(QUIET | {"tags": "field"}, after=host)
    host.feed(alive, [1, 1, 1], every=5)
    host.send(dead, 1)
    assert story(host) == [(10, "plant/dead", "raised"), (15, "plant/dead", "cleared")]


def test_a_step_of_the_wall_clock_changes_nothing():
    host = triggered(QUIET, ["t"])
    host.set_clock(-86_400)
    host.advance(10)
    assert story(host) == [(10, "t", "raised")]


def with_dated_tag(config, after=None, away=0.0):
    host = VirtualHost()
    host.declared["t"] = MqttTag(connection="b", address="t", valuePath="v", timePath="ts")
    return host.host(trigger_settings(config).build(host), ["t"], after, away)


def send_live(host, values, clock):
    for value in values:
        host.send("t", value, time=host.now.wall - 0.1 + clock)
        host.advance(1)


def stopped_from_10_to_100(clock, config=QUIET):
    before = with_dated_tag(config)
    send_live(before, range(10), clock)
    return with_dated_tag(config, before, away=90)


def send_backlog(host, times, clock):
    for time in times:
        host.send("t", time, replayed=True, time=MIDNIGHT + time - 0.1 + clock)


@pytest.mark.parametrize("clock", [0, 180, -180])
def test_silences_inside_a_backlog_are_raised_and_cleared_as_old_news(clock):
    host = stopped_from_10_to_100(clock)
    send_backlog(host, [*range(10, 20), *range(37, 50), 58, *range(70, 100)], clock)
    send_live(host, range(30), clock)
    assert all(message.origin.replayed for message in host.messages)
    results = host.take()
    told = [("raised", 10, 19), ("cleared", 18, 37), ("raised", 10, 58), ("cleared", 12, 70)]
    assert [(r["state"], r["seconds"], r["value"]) for r in results] == told
    since = [datetime.fromisoformat(r["since"]).timestamp() - MIDNIGHT for r in results]
    assert since == pytest.approx([19, 19, 58, 58], abs=0.2)


def test_a_backlogs_silence_is_told_before_one_that_follows_it():
    host = stopped_from_10_to_100(0)
    send_backlog(host, [*range(10, 20), *range(37, 101)], 0)
    host.advance(10)
    assert [(m.result["state"], m.origin.replayed) for m in host.messages] == [
        ("raised", True),
        ("cleared", True),
        ("raised", False),
    ]


@pytest.mark.parametrize("clock", [0, 180, -180])
@pytest.mark.parametrize(
    "times",
    [range(60, 100), [9, *range(60, 100)], range(10, 40), [*range(10, 40), 100]],
    ids=["start", "start, after a redelivery", "end", "end, before a live one that is still marked"],
)
def test_what_a_full_broker_dropped_is_no_silence(clock, times):
    host = stopped_from_10_to_100(clock)
    send_backlog(host, times, clock)
    send_live(host, range(30), clock)
    assert not host.messages


@pytest.mark.parametrize("clock", [0, 180, -180])
def test_what_a_full_broker_dropped_behind_the_redeliveries_of_a_crash_is_no_silence(clock):
    host = stopped_from_10_to_100(clock)  # as far as the disk knows: it ran on until 25
    send_backlog(host, [*range(20, 25), *range(50, 60), *range(80, 100)], clock)
    send_live(host, range(30), clock)
    assert [(each["state"], each["value"]) for each in host.take()] == [("raised", 59), ("cleared", 80)]


@pytest.mark.parametrize(("before", "after"), [(0, 20), (0, 300), (-200, 0)])
def test_a_clock_that_was_set_forward_in_a_backlog_is_no_silence(before, after):
    host = stopped_from_10_to_100(before)
    send_backlog(host, range(10, 40), before)
    send_backlog(host, range(40, 100), after)
    send_live(host, range(30), after)
    assert not host.messages


def test_a_silence_that_was_raised_while_the_link_was_down_is_not_raised_again():
    host = with_dated_tag(QUIET)
    send_live(host, range(10), 0)
    host.advance(90)
    send_backlog(host, [*range(10, 20), *range(37, 100)], 0)
    send_live(host, range(30), 0)
    assert story(host) == [(19, "t", "raised"), (100, "t", "cleared")]


def test_a_backlog_raises_nothing_where_it_is_not_known_whether_the_trigger_was_watching():
    host = stopped_from_10_to_100(0, QUIET | {"while": '$tags["t"].value >= 30'})
    send_backlog(host, [*range(10, 20), *range(37, 100)], 0)
    send_live(host, range(30, 60), 0)
    assert not host.messages
