from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from connectors.contract import Tag
from support.virtual_host import trigger_settings, triggered


def on_change(**settings):
    return triggered({"type": "onChange", "tags": ["*"], **settings})


def passed(values, tag="t", **settings):
    host = on_change(**settings)
    host.feed(tag, values)
    return [result["value"] for result in host.take()]


@pytest.mark.parametrize(
    ("band", "values", "expected"),
    [
        (1.0, [0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0], [0, 1.0, 2.0]),
        (1.0, [5, 50, 50, 50.5], [5, 50]),
        (0.2, [0.1, 0.3, 0.1, 0.2999999], [0.1, 0.3, 0.1]),
        (0.1, [1e9, 1e9 + 0.1], [1e9, 1e9 + 0.1]),
        (5, [None, 10, None, 20], [None, 10, None, 20]),
        (5, [10, None, None, 11, 12], [10, None, 11]),
        (0, [1.0, 1, 1.0000000000000002], [1.0, 1.0000000000000002]),
        (0, [2**63, 2**63, 2**63 + 1], [2**63, 2**63 + 1]),
        (1, [10**400, 10**400, 3], [10**400, 3]),
        (5, ["a", "a", "b", {"x": 1}, {"x": 1}, [1]], ["a", "b", {"x": 1}, [1]]),
    ],
)
def test_what_passes(band, values, expected):
    assert passed(values, deadband=band) == expected


def test_booleans_are_not_numbers():
    assert repr(passed([1, True, True, False, 0, 1], deadband=5)) == "[1, True, False, 0]"


@given(st.lists(st.integers(-300, 300), max_size=30), st.integers(1, 100), st.sampled_from([0, 1000, 10**6]))
def test_agrees_with_decimal_arithmetic(hundredths, band, offset):
    values, expected = [Decimal(number) / 100 + offset for number in hundredths], []
    for value in values:
        if not expected or abs(value - expected[-1]) >= Decimal(band) / 100:
            expected.append(value)
    assert passed(map(float, values), deadband=band / 100) == [float(value) for value in expected]


def test_each_tag_has_its_own_reference():
    host = on_change(deadband=1)
    for tag, value in [("a", 0), ("b", 10), ("a", 0.5), ("b", 10.5), ("a", 1), ("b", 10.9)]:
        host.send(tag, value)
    assert [(result["tag"], result["value"]) for result in host.take()] == [("a", 0), ("b", 10), ("a", 1)]


def test_a_change_of_quality_passes():
    host = on_change(deadband=10)
    for value, quality in [(50, "good"), (None, "bad"), (51, "uncertain"), (52, "good"), (53, "good")]:
        host.send("t", value, quality)
    assert [result["value"] for result in host.take()] == [50, None, 51, 52]


def test_percent_is_of_the_range_at_and_below_zero():
    tag = Tag("t", "t", range=(-100, 100))
    assert passed([0, 3.9, -4, -7, -8], tag, deadband="2%") == [0, -4, -8]


def test_percent_without_a_range_complains_once_and_loses_nothing():
    host = on_change(deadband="10%")
    host.feed("t", [1, 2])
    [problem] = host.problems
    assert "needs a `range` on t" in problem
    assert "range" in host.explain()
    host.feed(Tag("t", "t", range=(0, 100)), [3, 4, 13])
    assert [result["value"] for result in host.take()] == [1, 2, 3, 13]
    assert host.problems == [problem, None]


def test_a_retained_sample_passes_marked_and_uses_nothing_up():
    host = on_change(deadband=1)
    host.send("t", 5, retained=True)
    host.send("t", 5)
    host.send("t", 5)
    host.send("t", 9, replayed=True)
    origins = [(message.origin.retained, message.origin.replayed) for message in host.messages]
    assert origins == [(True, True), (False, False), (False, True)]


def test_the_heartbeat_sends_the_current_sample_after_a_quiet_time():
    host = on_change(deadband=1, heartbeat="10s")
    host.feed("t", [0, 5, 5.5], every=4)
    host.advance(12)
    sent = [(m.origin.at.steady - 1000, m.result.value, m.metadata) for m in host.messages]
    beat = {"heartbeat": True}
    assert sent == [(0, 0, None), (4, 5, None), (14, 5.5, beat), (24, 5.5, beat)]


def test_a_heartbeat_of_old_news_is_old_news():
    host = on_change(heartbeat="10s")
    host.send("t", 1, retained=True)
    host.advance(10)
    assert [message.origin.retained for message in host.messages] == [True, True]


def test_rate_passes_fast_moves_only():
    slow, fast = [n * 0.1 for n in range(101)], [12, 14, 16, 18]
    assert passed(slow + fast, rate={"change": 5, "within": "10s"}) == [0, 16]


def test_rate_sees_a_jump_after_a_long_steady_time():
    host = on_change(rate={"change": 5, "within": "10s"})
    host.feed("t", [0, 4, 9], every=3600)
    assert [result["value"] for result in host.take()] == [0, 9]


def test_rate_and_deadband_each_suffice():
    values = [*range(11), 4]
    assert passed(values, deadband=10, rate={"change": 6, "within": "2s"}) == [0, 10, 4]


def test_explains_what_it_waits_for():
    host = on_change(deadband=0.5)
    assert "No live sample" in host.explain()
    host.send("moisture", 3)
    assert host.explain() == "Waiting for moisture to move 0.5 from 3."
    host.send("moisture", None)
    assert "good data" in host.explain()


@pytest.mark.parametrize("band", [-1, "2", "two%", True, float("nan")])
def test_a_bad_deadband_is_refused(band):
    with pytest.raises(ValidationError, match="not a deadband"):
        trigger_settings({"type": "onChange", "tags": "t", "deadband": band})
