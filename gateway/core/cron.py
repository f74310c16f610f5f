"""Cron expressions: the setting, and the times that it means in a time zone."""

import math
from datetime import UTC, datetime
from typing import Annotated, TypeAlias
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator

CLOCK_CORRECTION = 3 * 3600.0
"""A step larger than this means that the clock was wrong before, so a schedule starts afresh."""
LOOK_EVERY = 60.0
"""Timers run on steady time, so a step of the wall clock is noticed only by looking."""
_ANY_TIME = datetime(2000, 1, 1, tzinfo=UTC)


def _readable(cron: str) -> str:
    try:
        if next(CronSim(cron, _ANY_TIME), None) is None:
            raise ValueError(f"{cron!r:.80} never comes round")
    except CronSimError as error:
        hint = "give minute, hour, day, month and weekday, such as '0 6 * * MON-FRI'"
        raise ValueError(f"cannot read {cron!r:.80}: {str(error).lower()}; {hint}") from None
    return cron


CronText: TypeAlias = Annotated[str, AfterValidator(_readable)]


def next_time(cron: str, zone: ZoneInfo, after: float) -> float:
    """The first time that is later than `after`, both in epoch seconds. Infinite if none is left."""
    times = (time.timestamp() for time in CronSim(cron, datetime.fromtimestamp(after, zone)))
    return next((time for time in times if time > after), math.inf)


def previous_time(cron: str, zone: ZoneInfo, wall: float) -> float:
    """The last time that is not later than `wall`, or `wall` itself if there has been none."""
    earlier = CronSim(cron, datetime.fromtimestamp(math.floor(wall) + 1, zone), reverse=True)
    return next((time for time in map(datetime.timestamp, earlier) if time <= wall), wall)


def most_times_an_hour(cron: str) -> int:
    times = CronSim(cron, _ANY_TIME)
    return len(times.minutes) * len(times.seconds)
