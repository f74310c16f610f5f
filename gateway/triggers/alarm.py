"""One alarm of a `threshold`: its delays and its reminders, through bad data, outages and restarts.

Bad data ends a running delay, but a lost link or a restart only interrupts it. What comes next decides:

    a dated backlog     the delay goes on from where it began, as if nothing had happened
    any other sample    it starts again, if the condition still holds
    nothing             a device that sends only changes has had none, so the alarm is raised as old news
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias

import msgspec

from connectors.contract import Json, Sample, Tag
from gateway.core.clock import Instant
from gateway.core.device_clock import PLAINLY_LATE, DeviceClock, marks_lost_value
from gateway.core.message import plain
from gateway.core.steps import StepHost
from gateway.core.timers import Timer
from gateway.tags.table import is_unheard
from gateway.triggers.base import Receiver
from gateway.triggers.stopwatch import SavedWait, Stopwatch
from gateway.triggers.tagged import State

Side: TypeAlias = Literal["normal", "above", "below", "if"]

BACKLOG_WITHIN = 5.0
"""Seconds for which a link must have been up again before its silence means that nothing has changed."""


class Timing(NamedTuple):
    """What an alarm hands on over a reload. The alarm itself would keep its whole trigger alive."""

    seen: Side | None
    seen_since: float
    began_replayed: bool
    reminded: float | None


class SavedDelay(msgspec.Struct):
    """A delay that was running or interrupted, as it is kept across a restart."""

    side: Side
    evidence: Json
    wait: SavedWait
    entry: str


class _Interruption(msgspec.Struct):
    """A delay towards `side` that is neither running nor over, since its tags have no values."""

    side: Side
    evidence: Json
    timer: Timer | None = None
    heard: set[str] = set()
    """The tags that have spoken since."""
    is_bridged: bool = True
    """Whether a backlog has told all that they did meanwhile."""


class AlarmOwner(Protocol):
    """The trigger that an alarm belongs to."""

    host: StepHost
    is_watching: bool
    earlier: dict[str, Timing]
    repeat: float | None

    def delay_before(self, side: Side) -> float: ...

    def tags_of(self, alarm: "Alarm") -> Sequence[str]: ...

    def is_unchanged_by(self, sample: Sample, tag: str) -> bool: ...

    def announce(
        self, alarm: "Alarm", state: State, side: Side, now: Instant, replayed: bool, is_repeat: bool = False
    ) -> None: ...


def _bridges_gap(clock: DeviceClock, sample: Sample, now: Instant) -> bool:
    """Whether a tag's first sample after an outage is of a backlog, which tells what happened meanwhile."""
    if not (clock.dating.is_dated or sample.replayed):
        return False
    if (late := clock.lateness(sample, now)) is None:
        return sample.replayed and clock.is_repeat
    return late > PLAINLY_LATE or (sample.replayed and (clock.keeps_pace or not clock.is_known))


class Alarm:
    """One alarm. `side` is what has been announced, and follows `seen` once that has held for the delay."""

    def __init__(self, owner: AlarmOwner, key: str) -> None:
        self.owner = owner
        self.key = key
        self.side: Side = "normal"
        self.since = 0.0
        self.seen: Side | None = None
        """None while there is no usable data, which neither raises nor clears."""
        self.is_expected = False
        """Whether its tag is in the config by name. A family's member may never come back."""
        self.is_contradicted = False
        """Whether its latest value is a retained one that would raise or clear it, and so was not judged."""
        self.evidence: Json = None
        self.replayed = self.began_replayed = False
        self.delay: Timer | None = None
        self.interruption: _Interruption | None = None
        self.stopwatch = Stopwatch()
        self._seen_since = self._reminded = 0.0
        """The steady times from which the delay and the reminder count."""
        self._reminder: Timer | None = None
        self._kept_for: str | None = None
        """The entry of a tag that will not tell its value after a restart, so that delays must be saved."""
        self._last_change = Instant(0.0, 0.0)

    @property
    def is_timed(self) -> bool:
        return bool(self.delay or self.interruption)

    @property
    def is_held_up(self) -> bool:
        """Whether a delay or a reminder cannot go on without a value."""
        return bool(self.interruption or (self.owner.repeat and self.side != "normal"))

    def timing(self) -> Timing:
        reminded = self._reminded if self._reminder else None
        return Timing(self.seen, self._seen_since, self.began_replayed, reminded)

    def heeds_retained(self, seen: Side | None) -> bool:
        """A retained value raises nothing. It resumes a delay, or confirms an alarm that is raised."""
        return bool(self.interruption) or seen == self.side != "normal"

    def observe(
        self, seen: Side | None, evidence: Json, replayed: bool, is_found: bool, now: Instant
    ) -> None:
        """A side that `is_found` on connecting was reached at some unknown time, which is old news too."""
        self.evidence, self.replayed, self.is_contradicted = evidence, replayed, False
        if seen == self.seen:
            return
        self.seen, self.began_replayed, self._seen_since = seen, replayed or is_found, now.steady
        earlier = self.owner.earlier.pop(self.key, None)
        if earlier and earlier.seen == seen:
            self.began_replayed, self._seen_since = earlier.began_replayed, earlier.seen_since
        self._cancel_delay(now)
        if seen is None:
            return
        gap = self._end_interruption(now)
        if seen == self.side:
            self._remind_after(earlier.reminded if earlier and earlier.reminded is not None else now.steady)
        elif delay := self.owner.delay_before(seen):
            self._start_delay(delay, now, goes_on=bool(gap and gap.is_bridged and gap.side == seen))
        else:
            self.switch(now)

    def timed(self, receive: Receiver, tag: Tag, clock: DeviceClock, is_told_on_connecting: bool) -> Receiver:
        """A receiver for which a delay also runs out by the samples' own times, and outlasts an outage."""
        if not is_told_on_connecting:
            self._kept_for = tag.entry

        def receive_timed(sample: Sample, now: Instant) -> None:
            if marks_lost_value(sample):
                self._lose_value(receive, sample, now)
                return
            if self.interruption:
                self._hear_again(clock, sample, now)
            elif self.stopwatch.note(clock, sample, now) and self.delay:
                self.switch(now)
            receive(sample, now)

        return receive_timed

    def end_delay_by(self, clock: DeviceClock, sample: Sample, now: Instant) -> None:
        """End a delay that was over when a sample, of whatever tag, was taken."""
        gap, owner = self.interruption, self.owner
        if self.delay and self.stopwatch.note(clock, sample, now):
            self.switch(now)
        elif gap and gap.side != "normal" and not gap.heard:
            is_unchanged = all(owner.is_unchanged_by(sample, tag) for tag in owner.tags_of(self))
            if is_unchanged and self.stopwatch.note(clock, sample, now):
                self._complete(gap, now)

    def pause(self, now: Instant) -> None:
        """Like bad data, that ends a delay and holds back reminders."""
        self.observe(None, self.evidence, self.replayed, False, now)
        self._end_interruption(now)

    def stand_down(self, now: Instant, replayed: bool) -> None:
        was, self.side = self.side, "normal"
        self._note_new_side()
        self.owner.announce(self, "cleared", was, now, replayed)

    def cancel_timers(self) -> None:
        listening = self.interruption.timer if self.interruption else None
        for timer in filter(None, (self.delay, self._reminder, listening)):
            timer.cancel()

    def saved_delay(self) -> SavedDelay | None:
        gap = self.interruption
        side, evidence = (gap.side, gap.evidence) if gap else (self.seen, self.evidence)
        if not (self.is_timed and side and self._kept_for) or (gap and gap.heard):
            return None
        return SavedDelay(side, plain(evidence), self.stopwatch.saved(self._last_change), self._kept_for)

    def restore_delay(self, saved: SavedDelay, now: Instant) -> None:
        if self.seen:
            return
        self._kept_for, self._last_change = saved.entry, now
        self.stopwatch.restore(saved.wait, now)
        self.interruption = _Interruption(saved.side, saved.evidence)
        self._listen(now)

    def _start_delay(self, seconds: float, now: Instant, goes_on: bool) -> None:
        due = self._seen_since + seconds
        self.delay = self.owner.host.at(due, self.switch)
        if goes_on:
            self.stopwatch.due, self.began_replayed = due, True
        else:
            self.stopwatch.start(due - now.steady, now)
        self._save_delay(now)

    def _cancel_delay(self, now: Instant) -> None:
        if self.delay:
            self.delay.cancel()
            self.delay = None
            self._save_delay(now)

    def _save_delay(self, now: Instant) -> None:
        if self._kept_for:
            self._last_change = now
            self.owner.host.changed(self.key)

    def _lose_value(self, receive: Receiver, sample: Sample, now: Instant) -> None:
        """Interrupt a running delay, unless an expression can be judged without this tag."""
        gap = _Interruption(self.seen, self.evidence) if self.delay and self.seen else None
        receive(sample, now)
        if gap and self.seen is None:
            self.interruption = gap
            self._listen(now)

    def _hear_again(self, clock: DeviceClock, sample: Sample, now: Instant) -> None:
        gap = self.interruption
        assert gap
        is_over, is_bridged = self.stopwatch.note(clock, sample, now), _bridges_gap(clock, sample, now)
        if sample.tag.name in gap.heard:  # it has moved on unjudged, for want of another tag
            self._end_interruption(now)
        elif is_over and is_bridged and not gap.heard:
            self._complete(gap, now)
        else:
            gap.heard.add(sample.tag.name)
            gap.is_bridged &= is_bridged
            self._save_delay(now)

    def _listen(self, now: Instant, downtime: float | None = None) -> None:
        """Raise the alarm once its link has been up for a while, and no word has come against it."""
        gap, owner = self.interruption, self.owner
        assert gap
        if gap.side == "normal" or gap.heard:
            return  # only data clears an alarm
        down, gap.timer = owner.host.downtime(now), None
        if down != downtime or now.steady < self.stopwatch.due or not owner.is_watching:
            gap.timer = owner.host.at(now.steady + BACKLOG_WITHIN, lambda then: self._listen(then, down))
        elif all(map(self._would_still_hold, owner.tags_of(self))):
            self._complete(gap, now)

    def _would_still_hold(self, tag: str) -> bool:
        settings = self.owner.host.tag_settings(tag)
        return is_unheard(self.owner.host.tag(tag)) and not (settings and settings.max_age)

    def _complete(self, gap: _Interruption, now: Instant) -> None:
        self._end_interruption(now)
        self.seen, self.evidence, self.replayed = gap.side, gap.evidence, True
        self.switch(now)
        self.seen = None

    def _end_interruption(self, now: Instant) -> _Interruption | None:
        gap, self.interruption = self.interruption, None
        if gap:
            if gap.timer:
                gap.timer.cancel()
            gap.is_bridged &= bool(gap.heard)
            self._save_delay(now)
        return gap

    def switch(self, now: Instant) -> None:
        assert self.seen
        self._cancel_delay(now)
        was, self.side = self.side, self.seen
        self._note_new_side()
        replayed = self.replayed or self.began_replayed
        if self.side == "normal":
            self.owner.announce(self, "cleared", was, now, replayed)
        else:
            self.since = now.wall
            self._remind_after(now.steady)
            self.owner.announce(self, "raised", self.side, now, replayed)

    def _note_new_side(self) -> None:
        if self._reminder:
            self._reminder.cancel()
            self._reminder = None
        self.owner.host.changed(self.key)

    def _remind_after(self, steady: float) -> None:
        if (repeat := self.owner.repeat) and self.side != "normal" and not self._reminder:
            self._reminded, self._reminder = steady, self.owner.host.at(steady + repeat, self._remind)

    def _remind(self, now: Instant) -> None:
        self._reminder = None
        self._remind_after(now.steady)
        if self.seen == self.side:
            self.owner.announce(self, "raised", self.side, now, self.replayed, is_repeat=True)
