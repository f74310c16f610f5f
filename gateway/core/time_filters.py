"""The filters of expressions for times and durations.

A time is RFC 3339 text, as everywhere in a message, or epoch seconds. No filter reads the machine's
clock or its time zone.
"""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from connectors.contract import Json
from connectors.settings import parse_duration
from gateway.core.clock import iso
from gateway.core.number_filters import number, shown

ZONE_ARGUMENTS = {"epoch": 0, "iso": 0, "local": 0, "strftime": 1}
"""The filters that take a time zone, each with the place of that argument."""

_LAST_SECOND = 32_503_680_000
"""Of the year 2999. A larger number is in milliseconds, or is no time."""
_CODES = "aAbBdfGHIjmMpSuVyYzZ%"
"""Those of strftime that mean the same on every machine and take no width."""
_FORMAT = re.compile(f"(?:[^%\0]|%[{_CODES}]){{0,200}}")


def zone_named(name: Any) -> ZoneInfo:
    try:
        if name != "localtime":  # the machine's own, on some systems
            return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        pass
    raise ValueError(f"{shown(name)} is not a time zone; give one such as Europe/Berlin or UTC")


def epoch(time: Any, zone: Any = None) -> float:
    """A time in epoch seconds. `zone` is that of text which has no offset of its own."""
    if type(time) is int or type(time) is float:
        if not 0 <= time < _LAST_SECOND:
            raise ValueError(f"{shown(time)} is not a time in epoch seconds; divide milliseconds by 1000")
        return time
    try:
        moment = datetime.fromisoformat(time)
    except (ValueError, TypeError):
        raise ValueError(f"{shown(time)} is not a time, such as 2026-03-01T06:00:00Z") from None
    if moment.tzinfo:
        return moment.timestamp()
    if zone is None:
        raise ValueError(f'{shown(time)} has no time zone; read it with | epoch("Europe/Berlin")')
    first, second = (moment.replace(tzinfo=zone_named(zone), fold=fold).timestamp() for fold in (0, 1))
    if first != second:
        raise ValueError(f"{shown(time)} comes twice or never in {zone}, since the clocks change then")
    return first


def seconds(duration: Any) -> float:
    return parse_duration(duration) if isinstance(duration, str) else number(duration)


def _in_zone(time: Any, zone: Any) -> datetime:
    return datetime.fromtimestamp(epoch(time), UTC if zone is None else zone_named(zone))


def _iso(time: Any, zone: Any = None) -> str:
    return iso(epoch(time)) if zone is None else _in_zone(time, zone).isoformat()


def _local(time: Any, zone: Any = None) -> dict[str, Json]:
    if zone is None:
        raise ValueError('local needs a time zone, as in local("Europe/Berlin")')
    moment = _in_zone(time, zone)
    parts = {part: getattr(moment, part) for part in ("year", "month", "day", "hour", "minute", "second")}
    return parts | {"weekday": moment.isoweekday(), "date": f"{moment:%Y-%m-%d}", "time": f"{moment:%H:%M}"}


def _strftime(time: Any, form: Any, zone: Any = None) -> str:
    if not isinstance(form, str) or not _FORMAT.fullmatch(form):
        codes = " ".join(f"%{code}" for code in _CODES)
        raise ValueError(f"{shown(form)} is not a format for times; use up to 200 characters, with {codes}")
    return _in_zone(time, zone).strftime(form)


FILTERS: Mapping[str, Callable[..., Json]] = {
    "epoch": epoch,
    "iso": _iso,
    "local": _local,
    "strftime": _strftime,
    "seconds": seconds,
    "since": lambda time, earlier: round(epoch(time) - epoch(earlier), 6),
    "plus": lambda time, duration: _iso(epoch(time) + seconds(duration)),
    "minus": lambda time, duration: _iso(epoch(time) - seconds(duration)),
}
