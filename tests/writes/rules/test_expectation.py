import pytest

from gateway.writes.rules.expectation import judge
from gateway.writes.settings import Expect


@pytest.mark.parametrize(
    ("timing", "elapsed", "true_from", "expected"),
    [
        ({}, 0, 0, ("waiting", 100)),
        ({}, 99.5, 10, ("waiting", 0.5)),
        ({}, 100, 10, ("met", 0)),
        ({}, 100, 100, ("waiting", 20)),
        ({}, 120, 100, ("met", 0)),
        ({}, 99, None, ("waiting", 1)),
        ({}, 100, None, ("missed", 0)),
        ({}, 200, 101, ("missed", 0)),
        ({"after": "10s", "hold": "5s"}, 14, 0, ("waiting", 1)),
        ({"after": "10s", "hold": "5s"}, 35, 30, ("met", 0)),
    ],
)
def test_it_is_judged_after_a_delay_and_over_a_hold(timing, elapsed, true_from, expected):
    expect = Expect.model_validate({"if": "true", "within": "100s"} | timing)
    assert judge(expect, elapsed, true_from, is_visible=True) == expected


def test_what_could_not_be_seen_was_not_missed():
    expect = Expect.model_validate({"if": "true", "within": "100s"})
    assert judge(expect, 100, None, is_visible=False) == ("unknown", 0)
