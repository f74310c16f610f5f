import pytest

from gateway.writes.rules.operators import Echo
from gateway.writes.rules.trust import Reading, unless_in_doubt, vetted, vetted_after_write
from support.write_cases import NOW, ago, at, before_a_reboot, sample


@pytest.mark.parametrize(
    ("reading", "after", "cause"),
    [
        (Reading(sample(5)), NOW, None),
        (Reading(sample(5), ago(1e6)), None, None),
        (Reading(sample(5), ago(60), max_age=60), ago(60.1), None),
        (Reading(sample(None, cause="sensor"), objection="unfit"), None, "sensor"),
        (Reading(sample(5), objection="unfit"), None, "unfit"),
        (Reading(sample(5, replayed=True), NOW), None, "old news"),
        (Reading(sample(5), ago(60.1), max_age=60), None, "maxAge"),
        (Reading(sample(5), before_a_reboot(surely=1, by_the_wall=61), max_age=60), None, "maxAge"),
        (Reading(sample(5), ago(1)), ago(1), "not reported since"),
    ],
)
def test_which_readings_a_guard_may_rely_on(reading, after, cause):
    seen = vetted(reading, NOW, after)
    if cause is None:
        assert (seen.quality, seen.value) == ("good", 5)
    else:
        assert (seen.quality, seen.value) == ("bad", None) and cause in seen.cause


@pytest.mark.parametrize(
    ("value", "arrived", "written", "quality"),
    [(5, 3, None, "good"), (5, 3, 2, "bad"), (5, 1, 2, "good"), (8.1, 3, 2, "good"), (5, 11, 10, "good")],
)
def test_a_value_that_was_only_just_overwritten_must_be_reported_again(value, arrived, written, quality):
    echo = written and Echo(8, 0.1, ago(written), 10, ())
    assert vetted_after_write(Reading(sample(value), ago(arrived)), NOW, echo).quality == quality


def test_a_place_that_another_write_may_be_changing_is_in_doubt():
    doubts = [("w-1", at("fan")), ("w-2", at("sp"))]
    assert unless_in_doubt(sample(5), at("sp", "bit 3"), doubts).cause == "write w-2 may be changing it"
    assert unless_in_doubt(sample(5), at("temp"), doubts).quality == "good"
