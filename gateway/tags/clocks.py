"""Keeps the clocks of the tags that anything has asked about, also across a restart."""

from collections.abc import Callable

import msgspec

from connectors.contract import Sample
from connectors.settings import TagSettings
from gateway.core.clock import Instant
from gateway.core.device_clock import PLAINLY_LATE, DeviceClock, OwnClock, SavedClock
from gateway.core.steps import Step, StepHost
from gateway.tags.dating import dating_of

MOST_UNCLAIMED = 50_000


class Clocks:
    """Gives each tag's `DeviceClock`. A tag has none until it is asked for, and costs nothing."""

    def __init__(self, settings_of: Callable[[str], TagSettings | None]) -> None:
        self.by_tag: dict[str, DeviceClock] = {}
        self.unclaimed: dict[str, tuple[SavedClock, Instant]] = {}
        """Those that were saved and have not been asked for, each with when it was restored."""
        self.on_change: list[Callable[[str, bool, Instant], None]] = []
        self._settings_of = settings_of

    def of(self, tag: str) -> DeviceClock:
        if (clock := self.by_tag.get(tag)) is None:
            dating = dating_of(tag, self._settings_of)
            clock = self.by_tag[tag] = OwnClock() if dating.is_figure else DeviceClock(dating, self._changed)
            if saved := self.unclaimed.pop(tag, None):
                clock.restore(*saved)
        return clock

    def age(self, sample: Sample) -> float:
        """How old a tag's latest sample was when it arrived, by the stricter of its own time and its clock.

        A slow clock is not allowed for: that its samples seem old refuses, and never permits.
        """
        clock, age = self.by_tag.get(sample.tag.name), sample.received - sample.time
        return age - clock.lag if clock and age and clock.lag < -PLAINLY_LATE else age

    def follow_reload(self, now: Instant) -> None:
        """Forget the clocks of removed tags, and note what the times of edited ones now say."""
        for tag, clock in list(self.by_tag.items()):
            dating = dating_of(tag, self._settings_of)
            if self._settings_of(tag) and dating.is_figure == clock.dating.is_figure:
                clock.dating = dating
            else:
                self.forget(tag, now)

    def forget(self, tag: str, now: Instant) -> None:
        if self.by_tag.pop(tag, None):
            self._changed(tag, False, now)

    def _changed(self, tag: str, is_urgent: bool, now: Instant) -> None:
        for listener in self.on_change:
            listener(tag, is_urgent, now)


class ClockSaver(Step):
    """Saves a clock when it is first seen and when it has moved by a second, as a trigger's state is."""

    def __init__(self, clocks: Clocks, host: StepHost) -> None:
        self._clocks = clocks
        self._host = host
        clocks.on_change.append(self._changed)

    def start(self, now: Instant) -> None:
        """Forget the longest-silent of too many that nothing has asked for."""
        unclaimed = self._clocks.unclaimed
        by_silence = sorted(unclaimed, key=lambda tag: unclaimed[tag][0].time + unclaimed[tag][0].lag)
        for tag in by_silence[:-MOST_UNCLAIMED]:
            del unclaimed[tag]
            self._host.changed(tag)

    def save(self, key: str) -> bytes | None:
        clock, unclaimed = self._clocks.by_tag.get(key), self._clocks.unclaimed.get(key)
        saved = clock.saved() if clock else unclaimed and unclaimed[0]
        return msgspec.json.encode(saved) if saved else None

    def restore(self, key: str, saved: bytes, now: Instant) -> None:
        state = msgspec.json.decode(saved, type=SavedClock)
        if clock := self._clocks.by_tag.get(key):
            clock.restore(state, now)
        else:
            self._clocks.unclaimed[key] = state, now

    def _changed(self, tag: str, is_urgent: bool, now: Instant) -> None:
        if is_urgent:
            self._host.changed(tag)
        else:
            self._host.changed_lazily(tag, now)
