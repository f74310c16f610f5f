"""The `schedule` trigger: an interval, or a cron expression in a time zone."""

import math
from datetime import datetime
from typing import Literal, Self
from zoneinfo import ZoneInfo

import msgspec
from pydantic import model_validator

from connectors.settings import Period
from gateway.core.clock import Instant, iso
from gateway.core.cron import (
    CLOCK_CORRECTION,
    LOOK_EVERY,
    CronText,
    most_times_an_hour,
    next_time,
    previous_time,
)
from gateway.core.message import TRIGGER, Message, Origin
from gateway.core.steps import StepHost
from gateway.triggers.base import Trigger, TriggerSettings

_LAST, _DUE = "last", "due"
_JUMPED = "since the clock was set forward or the gateway was held up"


class ScheduleSettings(TriggerSettings):
    """Fires at an interval, or at times of the day."""

    type: Literal["schedule"]
    every: Period | None = None
    """The interval. Setting the clock does not affect it, and a restart does not reset it."""
    cron: CronText | None = None
    """Instead of `every`: minute, hour, day, month and weekday, such as `0 6,14,22 * * MON-FRI`."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The time zone of `cron`, such as `Europe/Berlin`."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.every is None) == (self.cron is None):
            raise ValueError("give either `every` or `cron`")
        return self

    def most_per_hour(self, tags: float) -> float:
        return 3600 / self.every if self.every else most_times_an_hour(self.cron or "")

    def build(self, host: StepHost) -> Trigger:
        return Interval(self, host) if self.every else Cron(self, host)


class _Schedule(Trigger):
    """The base of both schedules: it sends the time, and keeps when it last fired across restarts."""

    def __init__(self, settings: ScheduleSettings, host: StepHost) -> None:
        self._every = settings.every or 0.0
        self._cron = settings.cron or ""
        self._zone = settings.timezone
        self._host = host
        self._last: Instant | None = None

    def save(self, key: str) -> bytes | None:
        return msgspec.json.encode(self._last) if key == _LAST else None

    def restore(self, key: str, saved: bytes, now: Instant) -> None:
        if key == _LAST:
            self._last = msgspec.json.decode(saved, type=Instant)

    def _remember(self, last: Instant) -> None:
        self._last = last
        self._host.changed(_LAST)

    def _local(self, wall: float) -> str:
        return datetime.fromtimestamp(wall, self._zone).isoformat(timespec="seconds")

    def _fire(self, wall: float, now: Instant, replayed: bool = False) -> None:
        result = {"time": iso(wall), "localTime": self._local(wall)}
        self._host.emit(Message(TRIGGER, result, Origin(now, replayed)), now)


class Interval(_Schedule):
    """Fires every so many seconds of steady time, and counts the turns that it has missed."""

    _due = math.inf

    def take_over(self, earlier: Self) -> None:
        self._due = earlier._due - earlier._every + self._every

    def start(self, now: Instant) -> None:
        if self._last is None:
            self._remember(now)
        assert self._last
        if self._due < math.inf:
            self._wait(max(self._due, now.steady))
            return
        # One that fell due while the gateway was off waits a little, for the tags to come in.
        self._wait(now.steady + max(self._every - now.most_since(self._last), min(self._every, LOOK_EVERY)))

    def _wait(self, due: float) -> None:
        self._due = due
        self._host.at(due, self._tick)

    def _tick(self, now: Instant) -> None:
        if missed := int((now.steady - self._due) // self._every):
            self._host.drop("missed", missed)
        self._wait(self._due + (missed + 1) * self._every)
        if self._every > LOOK_EVERY:
            self._remember(now)
        self._fire(now.wall, now)

    def explain(self, now: Instant) -> str:
        return f"Next in {self._due - now.steady:.0f} s."


class Cron(_Schedule):
    """Fires at the times of a cron expression, and tells people of those that it has to skip.

    It looks at the clock often, in case that is set.
    """

    _done_until = _due = math.inf

    def save(self, key: str) -> bytes | None:
        return msgspec.json.encode(self._due) if key == _DUE and self._due < math.inf else super().save(key)

    def restore(self, key: str, saved: bytes, now: Instant) -> None:
        if key == _DUE:
            self._due = msgspec.json.decode(saved, type=float)
        super().restore(key, saved, now)

    def start(self, now: Instant) -> None:
        self._skip(self._due, now, "while the gateway was stopped")
        self._plan(max(now.wall, self._last.wall) if self._last else now.wall)
        self._look(now)

    def _next(self, after: float) -> float:
        return next_time(self._cron, self._zone, after)

    def _plan(self, after: float) -> None:
        self._done_until = after
        self._due = self._next(after)
        self._host.changed(_DUE)

    def _look(self, now: Instant) -> None:
        due, late = self._due, now.wall - self._due
        if late >= 0 or now.wall < self._done_until - CLOCK_CORRECTION:
            self._plan(now.wall)
        # At least a millisecond, or rounding could leave the timer due for ever and the time not yet come.
        self._host.at(now.steady + min(max(self._due - now.wall, 0.001), LOOK_EVERY), self._look)
        if late > CLOCK_CORRECTION:
            # A box that boots without the date has planned for times that it had fired at long before.
            self._skip(max(due, self._next(self._last.wall)) if self._last else due, now, _JUMPED)
        elif late >= 0:
            self._remember(now)
            self._fire(due, now, replayed=late > LOOK_EVERY)
            self._skip(self._next(due), now, _JUMPED)

    def _skip(self, first: float, now: Instant, why: str) -> None:
        """Tell people of the times from `first` until now, if there are any."""
        if first <= now.wall:
            last = previous_time(self._cron, self._zone, now.wall)
            at, to = self._local(first), self._local(last)
            times = f"from {at} to {to}" if last > first else f"at {at}"
            self._host.lose("missed", f"It did not fire when it was due {times}, {why}.")

    def explain(self, now: Instant) -> str:
        return f"Next at {self._local(self._due)}." if self._due < math.inf else "No time is left to come."
