import time
from datetime import datetime

import pytest

from gateway.core.clock import iso
from gateway.core.failure import Failure
from gateway.core.spans import read_span

NOW = datetime.fromisoformat("2026-03-29T10:00:00Z").timestamp()
"""Noon in Berlin, on the day that its clocks went forward."""


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        ("8h", None, ("03-29T02:00", "03-29T10:00")),
        ("8h", "1h", ("03-29T02:00", "03-29T09:00")),
        ("2026-03-28", "2026-03-29 06:00", ("03-27T23:00", "03-29T04:00")),
        ("2026-03-28T06:00+05:30", "2030-01-01T00:00Z", ("03-28T00:30", "03-29T10:00")),
        ("22:00", "06:00", ("03-28T21:00", "03-29T04:00")),
        ("06:00", "14:00", ("03-29T04:00", "03-29T10:00")),
        ("14:00", "22:00", ("03-28T13:00", "03-28T21:00")),
        ("22:00", "14:00", ("03-28T21:00", "03-29T10:00")),
        ("6:00", "24:00", ("03-29T04:00", "03-29T10:00")),
        ("16:00", "24:00", ("03-28T15:00", "03-28T23:00")),
        ("2h", "14:00", ("03-29T08:00", "03-29T10:00")),
        ("3d", "14:00", ("03-26T10:00", "03-28T13:00")),
        ("2026-03-20 22:00", "06:00", ("03-20T21:00", "03-21T05:00")),
        ("22:00", "2026-03-21 06:00", ("03-20T21:00", "03-21T05:00")),
    ],
)
def test_a_span_as_a_person_types_it(since, until, expected):
    assert tuple(iso(end)[5:16] for end in read_span(since, until, NOW, is_local=True)) == expected


@pytest.mark.parametrize("since", ["2026-03-28 06:00", "06:00", "8", "", "9999-12-31T23:59-23:00"])
def test_from_another_machine_a_time_needs_its_zone(since):
    with pytest.raises(Failure, match="a time with its zone"):
        read_span(since, None, NOW)


@pytest.mark.parametrize(("since", "until"), [("1h", "2h"), ("2030-01-01T00:00Z", None), ("0s", None)])
def test_a_span_must_hold_some_of_the_past(since, until):
    with pytest.raises(Failure, match="is not before"):
        read_span(since, until, NOW)


def test_a_span_reaches_back_no_further_than_times_can_be_written():
    assert read_span("9999999999d", None, NOW).since == 0


@pytest.mark.parametrize("until", ["24:01", "25:00", "06:60"])
def test_a_time_of_day_that_no_clock_shows_is_refused(until):
    with pytest.raises(Failure, match="cannot read"):
        read_span("06:00", until, NOW, is_local=True)
