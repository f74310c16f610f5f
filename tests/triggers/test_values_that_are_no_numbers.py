"""A deadband or a limit either works on a value, or a person is told."""

import pytest

from connectors.contract import Tag
from connectors.settings import TagSettings
from support.virtual_host import triggered

DEADBAND = {"type": "onChange", "tags": ["x"], "deadband": 2}
RATE = {"type": "onChange", "tags": ["x"], "rate": {"change": 2, "within": "5s"}}
LIMIT = {"type": "threshold", "tags": ["x"], "above": 80}
TEXT = TagSettings.model_validate({"connection": "c", "address": "a", "dataType": "text"})


def passed(host, values):
    host.feed("x", values)
    return [result["value"] for result in host.take()]


@pytest.mark.parametrize("leads_to_run", [False, True])
@pytest.mark.parametrize(
    ("trigger", "expected"), [(DEADBAND, [70.1, 90]), (RATE, [70.1, 90]), (LIMIT, [90])], ids=range(3)
)
def test_numbers_in_quotes_are_numbers(trigger, expected, leads_to_run):
    host = triggered(trigger, leads_to_run=leads_to_run)
    assert (passed(host, ["70.10", "070.11", " 70.2", "90", "9.01e+1"]), host.problems) == (expected, [])


def test_a_heartbeat_keeps_the_deadband_on_a_number_in_quotes():
    host = triggered(DEADBAND | {"heartbeat": "2s"})
    assert passed(host, ["1.0", "1.1", "1.2"]) == [1.0, 1.1]


def test_without_a_deadband_text_stays_text():
    assert passed(triggered({"type": "onChange", "tags": ["x"]}), ["1.1", "1.10"]) == ["1.1", "1.10"]


def test_declared_text_is_never_a_number_and_no_problem():
    host = triggered(DEADBAND)
    host.declared["x"] = TEXT
    assert (passed(host, ["41", "42"]), host.problems) == (["41", "42"], [])


def test_a_deadband_holds_for_each_number_of_a_list():
    host = triggered(DEADBAND)
    assert passed(host, [[1, 5], [2, 6], [1, 7], [1, 7, 0]]) == [[1, 5], [1, 7], [1, 7, 0]]
    assert not host.problems


@pytest.mark.parametrize("trigger", [DEADBAND, RATE, LIMIT], ids=range(3))
@pytest.mark.parametrize("value", ["0042", "1E2", "81,5", "high", {"v": 81}, [{"v": 81}]], ids=range(6))
def test_any_other_value_is_a_standing_problem_until_a_number_comes(trigger, value):
    host = triggered(trigger)
    host.feed("x", [1.0, value, None])
    [problem] = host.problems
    assert "x gives" in problem
    assert "not a number" in problem
    host.send("x", 1.0)
    assert host.problems[-1] is None


def test_a_rate_cannot_use_a_list():
    host = triggered(RATE)
    host.send("x", [1, 2])
    assert "passes the rate" in host.problems[0]


def test_a_percent_deadband_on_a_list_needs_a_range():
    host = triggered(DEADBAND | {"deadband": "1%"})
    host.send("x", [1])
    host.send(Tag("x", "x", range=(0, 100)), [2])
    assert ("needs a `range`" in host.problems[0], host.problems[1:]) == (True, [None])


def test_a_glob_may_take_in_states_and_constants_but_not_readings_as_text():
    host = triggered(DEADBAND | {"tags": ["*"], "heartbeat": "1s"})
    host.feed("mode", ["AUTO", "MANUAL"])
    host.feed("firmware", ["1.2.3", "1.2.3"])
    host.feed("on", [True, False])
    assert not host.problems
    host.feed("temp", ["20.1 C", "20.2 C"])
    assert host.problems[0].startswith("temp gives")
