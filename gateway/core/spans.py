"""Spans of the past, as people and models name them: `8h`, `06:00` or `2026-03-01T06:00Z`."""

import re
from contextlib import suppress
from datetime import datetime, time, timedelta
from typing import NamedTuple

from connectors.settings import parse_duration
from gateway.core.clock import iso
from gateway.core.failure import Failure

MOST_STEPS = 10_000_000
_CENTURY = 36_525 * 86_400
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]|24(?=[:0]+$)):([0-5]\d)(?::([0-5]\d))?")


class Span(NamedTuple):
    """A stretch of the past, in epoch seconds."""

    since: float
    until: float


def read_span(since: str, until: str | None, now: float, *, is_local: bool = False) -> Span:
    """A span that ends by now. Raises Failure.

    Each end is a duration before now, or a time. Only with `is_local` may a time lack its zone, and so be
    this machine's. It may then be a time of day too, and two of those are the last such span to have begun.
    """
    opens, closes = (_time_of_day(text) if is_local and text else None for text in (since, until))
    end = min(now, read_time(until, now, is_local)) if until and closes is None else now
    start = read_time(since, now, is_local) if opens is None else _last_before(end, opens)
    if closes is not None:
        end = min(now, _first_after(start, closes))
        if _seconds_ago(since) is not None:  # which names no day, so it is the latest that counts
            end = max(end, _last_before(now, closes))
    if start >= end:
        raise Failure("INVALID_INPUT", f"the span begins at {iso(start)}, which is not before {iso(end)}")
    return Span(start, end)


def read_time(text: str, now: float, is_local: bool = False) -> float:
    """A duration before now, or a date and time. Raises Failure."""
    text = text.strip()
    if (seconds := _seconds_ago(text)) is not None:
        return max(0.0, now - seconds)
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        if (moment.tzinfo or is_local) and moment.year < 9000:
            return max(0.0, moment.timestamp())
    times = "such as 06:00, '2026-03-01 06:00' or" if is_local else "with its zone, such as"
    raise Failure(
        "INVALID_INPUT",
        f"cannot read {text!r:.60}: give a duration such as 8h, or a time {times} 2026-03-01T06:00:00Z",
    )


def _seconds_ago(text: str) -> float | None:
    with suppress(ValueError):
        return parse_duration(text.strip())
    return None


def _time_of_day(text: str) -> timedelta | None:
    """How far past midnight a clock shows that, if it is one. 24:00 ends a day."""
    if not (found := _TIME_OF_DAY.fullmatch(text.strip())):
        return None
    hours, minutes, seconds = map(int, found.groups("0"))
    return timedelta(hours=hours, minutes=minutes, seconds=seconds)


def _last_before(moment: float, time_of_day: timedelta) -> float:
    return max(each for each in _on_days_around(moment, time_of_day) if each < moment)


def _first_after(moment: float, time_of_day: timedelta) -> float:
    return min(each for each in _on_days_around(moment, time_of_day) if each > moment)


def _on_days_around(moment: float, time_of_day: timedelta) -> list[float]:
    midnight = datetime.combine(datetime.fromtimestamp(moment).astimezone().date(), time())
    return [(midnight + timedelta(days) + time_of_day).timestamp() for days in range(-2, 2)]


def read_duration(text: str) -> float:
    """Seconds, more than none. Raises Failure."""
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise Failure("INVALID_INPUT", str(error)) from None
    if not 0 < seconds < _CENTURY:
        raise Failure("INVALID_INPUT", f"{text!r:.60} is too {'long' if seconds else 'short'} a time")
    return seconds


def read_step(text: str, span: Span, most: int = MOST_STEPS) -> float:
    """The seconds in each of the steps that a span is to be cut into. Raises Failure."""
    seconds = read_duration(text)
    if seconds * most < span.until - span.since:
        raise Failure("INVALID_INPUT", f"steps of {text} would be more than {most:,} rows; make them longer")
    return seconds
