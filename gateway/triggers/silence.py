"""The `silence` trigger, which raises an alarm for a tag that sends no data or whose value is frozen."""

import math
from typing import Literal, Self

import msgspec
from pydantic import Field

from connectors.contract import Json, Sample, Tag
from connectors.settings import Period
from gateway.core.clock import Instant, iso
from gateway.core.device_clock import DeviceClock
from gateway.core.selection import Selection, is_glob
from gateway.core.steps import StepHost
from gateway.core.timers import Timer
from gateway.triggers.backlog_gaps import BacklogGaps
from gateway.triggers.base import Receiver, Trigger, alarm_key, tag_of
from gateway.triggers.tagged import (
    CONNECTED_WITHIN,
    State,
    States,
    TagTrigger,
    TagTriggerSettings,
    same,
    some_of,
)


class SilenceSettings(TagTriggerSettings):
    """Raises an alarm for a tag that has gone quiet, and clears it when the tag is back."""

    type: Literal["silence"]
    for_: Period = Field(alias="for")
    """How long a tag may go without data. Bad and retained samples are not data."""
    frozen: bool = False
    """Count a value that stays the same as silence too."""
    send: States = Field(default=["raised", "cleared"])
    """Which messages to send: `raised`, `cleared` or both."""

    @property
    def watches_silence(self) -> bool:
        return True

    def most_per_hour(self, tags: float) -> float:
        return tags * len(set(self.send)) * 3600 / self.for_

    def build(self, host: StepHost) -> Trigger:
        return Silence(self, host)


class _Saved(msgspec.Struct):
    """A raised alarm, as it is kept across a restart."""

    since: Instant
    value: Json
    reason: str


class _SilenceTimer:
    """Times the silence of one tag, or of a glob or family of which no tag has spoken."""

    __slots__ = (
        "backlog",
        "clock",
        "family",
        "frozen",
        "has_been_live",
        "heard",
        "name",
        "owner",
        "raised_for",
        "replayed",
        "since",
        "timer",
        "value",
    )

    def __init__(self, owner: "Silence", name: str) -> None:
        self.owner = owner
        self.name = name
        self.family: str | None = None
        """Saved for a member, since after a restart nothing else says that it should be speaking."""
        self.frozen = owner.settings.frozen
        self.value: Json = None
        self.since = self.heard = Instant(0.0, 0.0)
        """The last sign of life, and the last data even if it was the same again."""
        self.replayed = False
        self.raised_for: str | None = None
        self.timer: Timer | None = None
        self.clock: DeviceClock | None = None
        """Of a tag whose backlog can show a silence."""
        self.has_been_live = False
        self.backlog: BacklogGaps | None = None

    def begin(self, now: Instant, earlier: "_SilenceTimer | None" = None) -> None:
        if self.timer is None and self.raised_for is None:
            self.since = self.heard = now
            if earlier:
                self.since, self.heard = earlier.since, earlier.heard
                self.value, self.replayed = earlier.value, earlier.replayed
            if self.family:
                self.owner.host.changed_lazily(self.name, now)
            self._check(now)

    def receive(self, sample: Sample, now: Instant) -> None:
        # Finding the same state again on connecting is no sign of life.
        if sample.quality == "bad" or sample.retained or (sample.initial and same(sample.value, self.value)):
            self.begin(now)
            return
        if clock := self.clock:
            clock.lateness(sample, now)
            if sample.replayed or self.backlog:
                self._follow_backlog(clock, sample, now)
            self.has_been_live = self.has_been_live or not sample.replayed
        self.heard, self.replayed = now, sample.replayed
        if self.frozen and sample.value == self.value and same(sample.value, self.value):
            self.begin(now)
            return
        self.value = sample.value
        if self.timer is None:
            self.clear(sample, now)
            self.begin(now)
        self.since = now

    def clear(self, sample: Sample, now: Instant) -> None:
        if reason := self.raised_for:
            self.raised_for, self.value = None, sample.value
            self._announce("cleared", reason, now, sample.replayed or sample.initial)

    def stand_down(self, now: Instant, replayed: bool) -> None:
        assert self.raised_for
        reason, self.raised_for = self.raised_for, None
        self._announce("cleared", reason, now, replayed)

    def _follow_backlog(self, clock: DeviceClock, sample: Sample, now: Instant) -> None:
        owner = self.owner
        if self.backlog:
            if not self.backlog.note(sample):
                owner.host.drop("too many silences in a backlog")
            if not sample.replayed:
                self._end_backlog(now)
        elif not self.has_been_live:
            self.backlog = BacklogGaps(sample, owner.settings.for_, clock)

    def _end_backlog(self, now: Instant) -> None:
        """Raise and clear each silence that came and went while the gateway was stopped."""
        owner, backlog, self.backlog = self.owner, self.backlog, None
        for since, before, after in backlog.sure(owner.first_started) if backlog else ():
            self._send("raised", "noData", before.value, since, owner.settings.for_, now, True)
            self._send("cleared", "noData", after.value, since, after.time - before.time, now, True)

    def _check(self, now: Instant) -> None:
        """Raise the alarm if it is due. The timer is moved on here, so that no sample pays for that."""
        gate = self.owner.gate
        due = (
            max(self.since.steady, gate.watched_since(now) if gate else -math.inf) + self.owner.settings.for_
        )
        if now.steady < due:
            self.timer = self.owner.host.at(due, self._check)
            return
        self.timer = None
        self._end_backlog(now)
        is_frozen = now.least_since(self.heard) <= self.owner.settings.for_ / 2
        self.raised_for = "frozen" if is_frozen else "noData"
        self.announce_raised(now)

    def announce_raised(self, now: Instant) -> None:
        assert self.raised_for
        self._announce("raised", self.raised_for, now, self.raised_for == "frozen" and self.replayed)

    def _announce(self, state: State, reason: str, now: Instant, replayed: bool) -> None:
        self.owner.host.changed(self.name)
        self._send(state, reason, self.value, self.since.wall, now.least_since(self.since), now, replayed)

    def _send(
        self,
        state: State,
        reason: str,
        value: Json,
        since: float,
        lasted: float,
        now: Instant,
        replayed: bool,
    ) -> None:
        if state in self.owner.settings.send:
            result = {
                "state": state,
                "tag": self.name,
                "reason": reason,
                "value": value,
                "since": iso(since),
                "seconds": round(lasted, 3),
            }
            self.owner.report(result, [self.name], now, replayed)


class Silence(TagTrigger):
    """Keeps a timer for each tag, and one for each glob or family until a tag of it speaks."""

    hears_while_shut = True

    def __init__(self, settings: SilenceSettings, host: StepHost) -> None:
        super().__init__(settings, host)
        self.settings = settings
        self._watches: dict[str, _SilenceTimer] = {}
        self._restored: dict[str, _Saved] = {}
        self._restored_members: list[Tag] = []
        self._unmatched = set(settings.tags)
        """Selectors that no tag has matched. Each is watched in its tags' stead."""
        self._globs = {name: Selection([name]) for name in settings.tags if is_glob(name)}
        self._earlier: dict[str, _SilenceTimer] = {}
        self._started = 0.0
        self.first_started = math.inf
        """A wall time that a reload keeps. From then on, the timers have seen every silence."""

    def take_over(self, earlier: Self) -> None:
        super().take_over(earlier)
        self._earlier, self.first_started = earlier._watches, earlier.first_started

    def start(self, now: Instant) -> None:
        self._started, self.first_started = now.steady, min(self.first_started, now.wall)
        for name in sorted(self._unmatched):
            self._watch_of(name)
        for tag in self._restored_members:
            if tag in self._selection and self.host.is_member(tag):
                self._watch_of(tag.name).family = tag.entry
        for watch in self._watches.values():
            self._take_up(watch)
            watch.begin(now, self._earlier.get(watch.name))
        self._earlier, self._restored_members = {}, []

    def watch(self, tag: Tag) -> Receiver:
        matched = {tag.name, tag.entry, *(name for name, glob in self._globs.items() if tag in glob)}
        stand_ins = [self._watches.get(name) for name in sorted(matched & self._unmatched - {tag.name})]
        self._unmatched -= matched
        watch = self._watch_of(tag.name)
        watch.family = tag.entry if self.host.is_member(tag) else None
        if self.gate is None and (clock := self.host.clock_of(tag.name)).dating.is_dated:
            watch.clock = clock  # a gate's past is not known
        self._take_up(watch)
        raised = [stand_in for stand_in in stand_ins if stand_in and not self._retire(stand_in)]
        if not raised:
            return watch.receive

        def receive(sample: Sample, now: Instant) -> None:
            while raised and sample.quality != "bad" and not sample.retained:
                raised[-1].clear(sample, now)
                self._retire(raised.pop())
            watch.receive(sample, now)

        return receive

    def forget(self, tag: Tag) -> bool:
        """A silent tag's alarm is always either raised or being timed."""
        super().forget(tag)
        saved, watch = self._restored.pop(tag.name, None), self._watches.pop(tag.name, None)
        if watch and watch.timer:
            watch.timer.cancel()
        return bool(saved or watch)

    def stand_down(self, now: Instant, replayed: bool) -> None:
        unheard = {name: _SilenceTimer(self, name) for name in self._restored if name not in self._watches}
        for watch in [*self._watches.values(), *unheard.values()]:
            self._take_up(watch)
            if watch.raised_for:
                watch.stand_down(now, replayed)
                if watch.name not in unheard:
                    watch.begin(now)

    def unheard(self) -> list[str]:
        raised = sorted(self._restored, key=lambda name: self._restored[name].since.wall)
        members = (
            name for name, watch in self._watches.items() if watch.family and name not in self._unmatched
        )
        return [*raised, *(name for name in members if self.host.tag(name) is None)]

    def _watch_of(self, name: str) -> _SilenceTimer:
        if name not in self._watches:
            self._watches[name] = _SilenceTimer(self, name)
        return self._watches[name]

    def _retire(self, stand_in: _SilenceTimer) -> bool:
        """Stop watching a selector in its tags' stead. False if it is raised, and has yet to be cleared."""
        if stand_in.timer:
            stand_in.timer.cancel()
        if stand_in.raised_for is None:
            del self._watches[stand_in.name]
        return stand_in.raised_for is None

    def _take_up(self, watch: _SilenceTimer) -> None:
        if saved := self._restored.pop(watch.name, None):
            watch.since, watch.value, watch.raised_for = saved.since, saved.value, saved.reason

    def raised(self) -> list[tuple[str | None, float | None]]:
        return [(name, watch.since.wall) for name, watch in self._watches.items() if watch.raised_for]

    def alarm_of(self, result: Json) -> str | None:
        return alarm_key(result.get("tag", ""), result["since"]) if result.get("state") == "raised" else None

    def is_outdated(self, result: Json) -> bool:
        name = result.get("tag", "")
        watch, saved = self._watches.get(name), self._restored.get(name)
        is_raised = (watch and watch.raised_for) or (saved and saved.reason)
        return bool(result.get("state") == ("cleared" if is_raised else "raised"))

    def fire_standing_again(self, alarm: str, now: Instant) -> bool | None:
        name = tag_of(alarm)
        if not self.is_watching or now.steady - self._started < min(self.settings.for_, CONNECTED_WITHIN):
            return None
        if name in self._restored:  # a member of a family, silent since before the restart
            self._take_up(self._watch_of(name))
        watch = self._watches.get(name)
        if watch is None or not watch.raised_for or alarm != alarm_key(name, iso(watch.since.wall)):
            return False
        watch.announce_raised(now)
        return True

    def save_own(self, key: str) -> bytes | None:
        if key in self._restored:
            return msgspec.json.encode(self._restored[key])
        watch = self._watches.get(key)
        if watch and watch.raised_for:
            return msgspec.json.encode(_Saved(watch.since, watch.value, watch.raised_for))
        return msgspec.json.encode(watch.family) if watch and watch.family else None

    def restore_own(self, key: str, saved: bytes, now: Instant) -> None:
        match msgspec.json.decode(saved, type=_Saved | str):
            case str(family):
                self._restored_members.append(Tag(key, family))
            case alarm:
                self._restored[key] = alarm

    def explain(self, now: Instant) -> str | None:
        if raised := [name for name, watch in self._watches.items() if watch.raised_for]:
            return f"Already raised for {some_of(raised)}, and waiting for that to clear."
        timed = [watch for watch in self._watches.values() if watch.timer]
        if not timed:
            return None
        quietest = min(timed, key=lambda watch: watch.since.steady)
        seconds = now.least_since(quietest.since)
        return f"The quietest tag is {quietest.name}, at {seconds:.0f} s of {self.settings.for_:g} s."
