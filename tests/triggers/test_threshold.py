import pytest
from pydantic import ValidationError

from gateway.core.failure import Failure
from support.virtual_host import trigger_settings, triggered

HOT = {"type": "threshold", "tags": "t", "above": 100}
DRY = {"type": "threshold", "if": "$tags.pump.value == true and $tags.flow.value < 1"}


def story(host):
    return [(message.origin.at.steady - 1000, message.result["state"]) for message in host.messages]


def test_raises_once_and_clears_past_the_hysteresis():
    host = triggered(HOT | {"hysteresis": 0.3})
    host.feed("t", [100, 100.1, 120, 99.9, 101, 99.7, 99.9])
    assert story(host) == [(1, "raised"), (5, "cleared")]
    raised, cleared = host.take()
    assert raised.items() >= {"tag": "t", "value": 100.1, "side": "above", "limit": 100}.items()
    assert cleared["since"] == raised["since"] == "2026-01-01T00:00:01Z"


def test_each_tag_and_each_side_is_its_own_alarm():
    host = triggered(HOT | {"below": 0, "send": "raised"})
    for tag, value in [("a", 101), ("b", 101), ("a", -1), ("a", 50)]:
        host.send(tag, value)
    assert [(r["tag"], r["side"]) for r in host.take()] == [("a", "above"), ("b", "above"), ("a", "below")]


def test_delays_need_an_unbroken_time_but_no_further_sample():
    host = triggered(HOT | {"onDelay": "3s", "offDelay": "5s"})
    host.feed("t", [101, 101, 99, 101])
    assert "delay" in host.explain()
    host.advance(6)
    host.feed("t", [99, 101, 99])
    host.advance(60)
    assert story(host) == [(6, "raised"), (17, "cleared")]


def test_bad_data_breaks_a_delay_and_clears_nothing():
    host = triggered(HOT | {"onDelay": "3s"})
    host.feed("t", [101, None, None, None, 101, 101, 101, 101, None, 101])
    assert story(host) == [(7, "raised")]


def test_repeats_while_raised_and_known():
    host = triggered(HOT | {"repeat": "10s"})
    host.feed("t", [101, None, 102, 99], every=12)
    assert story(host) == [(0, "raised"), (10, "raised"), (30, "raised"), (36, "cleared")]
    assert [result["repeat"] for result in host.take()] == [False, True, True, False]


def test_a_retained_sample_raises_nothing_and_uses_nothing_up():
    host = triggered(HOT)
    host.feed("t", [101], retained=True)
    host.send("t", 101)
    assert story(host) == [(1, "raised")]
    assert not host.messages[0].origin.replayed


def test_old_news_stays_old_through_a_delay_and_a_repeat():
    host = triggered(HOT | {"onDelay": "1s", "repeat": "5s"})
    host.feed("t", [101], every=7, replayed=True)
    host.feed("t", [101], every=5)
    assert [message.origin.replayed for message in host.messages] == [True, True, False]


def test_what_is_not_a_number_is_counted_and_a_problem_until_a_number_comes():
    host = triggered(HOT)
    host.feed("t", ["high", True, None])
    assert not host.messages
    assert host.drops == {"not a number": 2}
    assert host.problems == ['t gives "high", which is not a number, so the trigger cannot fire for it.']
    host.send("t", 5)
    assert host.problems[-1] is None


def test_a_problem_that_recurs_ends_only_once_it_has_stayed_away():
    host = triggered(HOT)
    host.feed("t", ["high", 5] * 100)
    assert host.problems.count(None) == 1
    host.advance(60)
    assert (host.problems.count(None), host.unusable.text) == (2, None)


@pytest.mark.parametrize(
    ("rule", "raising"),
    [
        ({"tags": "t", "above": 0}, True),
        ({"tags": "t", "above": 0.5, "hysteresis": 0.2}, True),
        ({"tags": "t", "below": 1}, False),
        ({"value": "$tags.t.value", "above": 0.5}, True),
    ],
)
def test_a_boolean_is_0_or_1_where_the_limit_lies_between(rule, raising):
    host = triggered({"type": "threshold", **rule})
    host.feed("t", [not raising, raising, raising, not raising])
    assert story(host) == [(1, "raised"), (3, "cleared")]
    assert not host.problems


@pytest.mark.parametrize("rule", [{"above": 1}, {"below": 0}, {"below": 5}, {"above": 0, "hysteresis": 1}])
def test_a_boolean_that_could_never_raise_or_never_clear_is_a_problem(rule):
    host = triggered({"type": "threshold", "tags": "t", **rule})
    host.feed("t", [False, True])
    assert not host.messages
    assert "not a number" in host.unusable.text


@pytest.mark.parametrize("fixed", [["t"], []])
def test_a_restart_does_not_raise_again_but_still_clears(fixed):
    before = triggered(HOT, fixed)
    before.send("t", 101)
    host = triggered(HOT | {"repeat": "10s"}, fixed, after=before)
    host.feed("t", [102, 99], every=11)
    assert story(host) == [(10, "raised"), (11, "cleared")]
    host.commit()
    assert not host.disk


def test_an_alarm_whose_limit_was_removed_is_forgotten():
    before = triggered(HOT)
    before.send("t", 101)
    host = triggered({"type": "threshold", "tags": "t", "below": 0}, after=before)
    host.send("t", 101)
    host.commit()
    assert not host.messages
    assert not host.disk


def test_an_expression_over_several_tags():
    assert trigger_settings(DRY).selectors() == ["pump", "flow"]
    host = triggered(DRY)
    host.send("pump", True)
    host.send("flow", 0)
    assert host.take()[0]["tags"] == {"pump": True, "flow": 0}
    again = triggered(DRY, ["pump", "flow"], after=host)
    again.send("pump", True)
    again.feed("flow", [0, 5])
    assert story(again) == [(1, "cleared")]


def test_a_lost_link_neither_raises_nor_clears_an_expression():
    host = triggered({"type": "threshold", "if": "$tags.mode.value != 1"})
    host.feed("mode", [1, None, 2, None, 2])
    assert story(host) == [(2, "raised")]


def test_an_expression_can_ask_for_quality():
    host = triggered({"type": "threshold", "if": "$tags.t.quality == 'bad'"})
    host.feed("t", [1, None, 1])
    assert story(host) == [(1, "raised"), (2, "cleared")]


def test_an_expression_that_read_old_news_is_replayed():
    host = triggered(DRY)
    host.send("pump", True, retained=True)
    host.send("flow", 0)
    origin = host.messages[0].origin
    assert (origin.replayed, origin.retained) == (True, False)


def test_clear_if_is_hysteresis():
    host = triggered({"type": "threshold", "if": "$tags.t.value > 10", "clearIf": "$tags.t.value < 5"})
    host.feed("t", [7, 11, 7, 11, 4])
    assert story(host) == [(1, "raised"), (4, "cleared")]


def test_a_failing_expression_leaves_the_alarm_as_it_was():
    host = triggered({"type": "threshold", "value": "10 / $tags.t.value", "above": 1})
    host.send("t", 5)
    with pytest.raises(Failure, match="division"):
        host.send("t", 0)
    host.feed("t", [5, 20])
    assert [(result["state"], result["value"]) for result in host.take()] == [
        ("raised", 2),
        ("cleared", 0.5),
    ]


@pytest.mark.parametrize("rule", [{"if": "$tags.t.value"}, {"value": "$tags.t.value", "above": 1}])
def test_an_expression_of_the_wrong_type_fails(rule):
    host = triggered({"type": "threshold", **rule})
    with pytest.raises(Failure, match="gave 'idle'"):
        host.send("t", "idle")
    assert "gave 'idle'" in host.unusable.text
    host.send("t", False if "if" in rule else 0)
    assert host.unusable.text is None


def test_explains_each_stage():
    host = triggered(HOT, ["t"])
    assert "good, live data" in host.explain()
    host.send("t", 1)
    assert host.explain() == "Waiting for t to go above 100."
    host.send("t", 101)
    assert "Already raised for t" in host.explain()


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"tags": "t"}, "give a limit"),
        ({"above": 1}, "give `tags`"),
        ({"if": "$tags.t.value", "above": 1}, "replaces"),
        ({"tags": "t", "above": 1, "clearIf": "true"}, "goes with"),
        ({"tags": "t", "above": 1, "below": 2}, "lower than"),
        ({"if": "$tags[$tags.chosen.value].value"}, "list them"),
        ({"if": "trigger.value > 1"}, "means nothing here"),
    ],
)
def test_bad_settings(settings, text):
    with pytest.raises(ValidationError, match=text):
        trigger_settings({"type": "threshold", **settings})
