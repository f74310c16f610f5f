from fractions import Fraction

import pytest
from msgspec.structs import replace

from gateway.writes.rules.compare import differences, distance, in_raw_steps, overlap, same, time_left
from support.write_cases import NOW, ago, at, before_a_reboot


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (2, 2.0, True),
        (2, 2.5, False),
        (True, 1, False),
        (1, True, False),
        ("a", "a", True),
        ("a", "b", False),
    ],
)
def test_sameness(a, b, expected):
    assert same(a, b) is expected


def test_distance_is_as_written_and_not_in_binary():
    assert same(1.3, 1.0, 0.3) and same(1.0, 1.3, 0.3)
    assert not same(1.31, 1.0, 0.3) and not same(1.0, 1.31, 0.3)
    assert distance(0.1, 0.4) * 10 == 3 and distance("1", 1) is distance(float("inf"), 1) is None


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (at("state", "belt", "speed"), True),
        (at("state"), True),
        (at("state", "belt", "speed", "0"), True),
        (at("state", "belt", "load"), False),
        (at("other", "belt", "speed"), False),
        (at("state", endpoint="another name"), True),
        (at("state", server="another address"), True),
        (at("state", endpoint="another name", server="another address"), False),
    ],
)
def test_which_places_overlap(other, expected):
    speed = at("state", "belt", "speed")
    assert overlap(speed, other) is overlap(other, speed) is expected


def test_a_wait_counts_only_time_that_has_surely_passed():
    since = [None, ago(20), ago(60), ago(61), before_a_reboot(surely=1, by_the_wall=3e7)]
    assert [time_left(60, each, NOW) for each in since] == [0, 40, 0, 0, 59]


def test_arrays_are_compared_element_by_element():
    assert same([1, 2.0], [1.0, 2.25], 0.25) and same([], [])
    assert not same([1, 2], [1, 2, 3]) and not same([True], [1]) and not same([1], 1) and not same("a", ["a"])
    assert not same(["a"], "a")
    assert [*differences([1, 2, 3], [1, 5, 3.5], 0.5)] == [("[1]", 2, 5)]


def test_stretches_of_one_memory_overlap_where_they_share_a_bit():
    own, others = replace(at(), span=(16, 48)), [(0, 16), (0, 24), (47, 48), (48, 49), None]
    assert [overlap(own, replace(own, span=span)) for span in others] == [False, True, True, False, True]


@pytest.mark.parametrize(
    ("limit", "raw_step", "rounded"),
    [
        (10, 0.003, "10.002"),
        (10, 0.67, "10.05"),
        (10, 0.6701, "10"),
        (0.3, 0.1, "0.3"),
        (0.7, 0.3, "0.7"),
        (0.201, 0.003, "0.201"),
        (0.2, 0.067, "0.201"),
        (0.07, 0.0001, "0.07"),
        (0.6, 0.201, "0.603"),
        (1.11, 0.005, "1.11"),
    ],
)
def test_a_limit_on_a_step_is_rounded_up_only_to_a_fine_raw_step(limit, raw_step, rounded):
    assert in_raw_steps(limit, raw_step) == Fraction(rounded) * Fraction("1.000001")
    assert in_raw_steps(limit, 0.0) == Fraction(str(limit))
