import pytest

from connectors.contract import Tag
from support.virtual_host import triggered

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
