from datetime import datetime

import pytest
from pydantic import ValidationError

from support.virtual_host import trigger_settings, triggered

HOUR, DAY = 3600, 86_400


def cron(expression, start="2026-01-01T00:00:30Z", zone="UTC", **options):
    config = {"type": "schedule", "cron": expression, "timezone": zone}
    return triggered(config, wall=datetime.fromisoformat(start).timestamp(), **options)


def times(host):
    return [result["localTime"][5:] for result in host.take()]


def test_an_interval_ignores_the_wall_clock():
    host = triggered({"type": "schedule", "every": "10s"})
    host.advance(15)
    host.set_clock(-DAY)
    host.advance(16)
    assert [message.origin.at.steady for message in host.messages] == [1010, 1020, 1030]
    assert host.explain() == "Next in 9 s."


@pytest.mark.parametrize(("away", "wait"), [(HOUR, 3 * HOUR), (3 * DAY, 60)])
def test_an_interval_carries_on_after_a_restart(away, wait):
    config = {"type": "schedule", "every": "1d"}
    before = triggered(config)
    before.advance(20 * HOUR)
    host = triggered(config, after=before, away=away)
    started = host.now.steady
    host.advance(4 * HOUR)
    assert [message.origin.at.steady - started for message in host.messages] == [wait]


def test_a_time_that_spring_skips_fires_once_right_after():
    host = cron("30 2 * * *", "2026-03-28T00:00Z", "Europe/Berlin")
    host.advance(3 * DAY)
    assert times(host) == ["03-28T02:30:00+01:00", "03-29T03:00:00+02:00", "03-30T02:30:00+02:00"]


def test_a_time_that_autumn_repeats_fires_once():
    host = cron("30 2 * * *", "2026-10-24T12:00Z", "Europe/Berlin")
    host.advance(2 * DAY)
    assert times(host) == ["10-25T02:30:00+02:00", "10-26T02:30:00+01:00"]


def test_starting_within_the_repeated_hour_does_not_fire_again():
    host = cron("30 2 * * *", "2026-10-25T01:10Z", "Europe/Berlin")
    host.advance(HOUR)
    assert host.explain() == "Next at 2026-10-26T02:30:00+01:00."
    assert not host.messages


def test_hourly_stays_hourly_through_autumn():
    host = cron("0 * * * *", "2026-10-24T23:30Z", "Europe/Berlin")
    host.advance(3 * HOUR)
    assert times(host) == ["10-25T02:00:00+02:00", "10-25T02:00:00+01:00", "10-25T03:00:00+01:00"]


def test_a_small_step_back_repeats_nothing_even_across_a_restart():
    before = cron("0 * * * *")
    before.advance(HOUR)
    before.set_clock(-600)
    before.advance(120)
    assert times(before) == ["01-01T01:00:00+00:00"]
    host = cron("0 * * * *", after=before)
    host.advance(HOUR + 600)
    assert times(host) == ["01-01T02:00:00+00:00"]


def test_a_step_forward_makes_up_one_firing_as_old_news():
    host = cron("*/10 * * * *")
    host.set_clock(HOUR)
    host.advance(120)
    assert [message.origin.replayed for message in host.messages] == [True]
    [told] = host.told
    assert "from 2026-01-01T00:20:00+00:00 to 2026-01-01T01:00:00+00:00" in told


@pytest.mark.parametrize("ran_for", [60, DAY], ids=["never fired", "has fired"])
@pytest.mark.parametrize(("away", "said"), [(HOUR, None), (7 * HOUR, "at 2026"), (3 * DAY, "from 2026")])
def test_people_are_told_once_of_the_times_that_a_stop_skipped(ran_for, away, said):
    before = cron("0 6 * * *")
    before.advance(ran_for)
    host = cron("0 6 * * *", after=before, away=away)
    again = cron("0 6 * * *", after=host, away=60)
    again.advance(120)
    assert [said in text and "T06:00:00" in text for text in host.told] == ([True] if said else [])
    assert not (host.messages or again.messages or again.told)


@pytest.mark.parametrize("edit", [{"cron": "0 * * * *"}, {"every": "1d"}])
def test_an_edited_schedule_has_not_missed_the_times_before_the_edit(edit):
    before = cron("0 6 * * *")
    before.advance(12 * HOUR)
    host = triggered({"type": "schedule", **edit}, after=before)
    host.advance(60)
    assert not (host.told or host.messages)


@pytest.mark.parametrize(("off_for", "notices"), [(HOUR, 0), (DAY, 1)])
def test_a_box_that_boots_without_the_date_tells_only_of_times_that_it_did_miss(off_for, notices):
    before = cron("0 6 * * *")
    before.advance(7 * HOUR)
    before.set_clock(-3650 * DAY)
    host = cron("0 6 * * *", after=before)
    host.advance(60)
    host.set_clock(3650 * DAY + off_for)
    host.advance(60)
    assert (len(host.told), host.messages) == (notices, [])


@pytest.mark.parametrize("step", [3650 * DAY, -3650 * DAY])
def test_a_clock_that_was_plainly_wrong_starts_afresh(step):
    host = cron("0 6 * * *")
    host.set_clock(step)
    host.advance(7 * HOUR)
    assert [time[6:] for time in times(host)] == ["06:00:00+00:00"]


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({}, "either"),
        ({"every": "1h", "cron": "* * * * *"}, "either"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 30 2 *"}, "day-of-month"),
        ({"cron": "* * * * *", "timezone": "Mars/Olympus"}, "timezone"),
    ],
)
def test_bad_settings(settings, text):
    with pytest.raises(ValidationError, match=text):
        trigger_settings({"type": "schedule", **settings})
