"""Judges a broker's backlog by what the gate was when each sample was taken.

A backlog brings the changes of a `while` on its own connection with it, in order. One that reads another
connection, or only the time, has moved on meanwhile, so the gate keeps a record of its spells:

    open       the sample is judged, as old news, and the end of the spell ends its alarm
    shut       it waits for the next spell that is open, as it would have live
    unknown    the gate's present state decides, and people are told if that may cost an alarm
"""

import math
from bisect import bisect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Protocol

from connectors.contract import Sample
from gateway.core.clock import Instant
from gateway.core.device_clock import LONGEST_PAUSE, PLAINLY_LATE, DeviceClock, marks_lost_value
from gateway.core.steps import StepHost
from gateway.core.timers import Timer

MOST_SPELLS = 200


@dataclass(slots=True, eq=False)
class Spell:
    """A stretch of steady time in which a gate was open or shut. None if its `while` had no answer."""

    is_open: bool | None
    since: float
    until: float = math.inf


class GatePast:
    """A gate's latest spells. All that is before them is unknown."""

    def __init__(self) -> None:
        self._spells = [Spell(None, -math.inf)]

    @property
    def present(self) -> Spell:
        return self._spells[-1]

    def note(self, is_open: bool | None, steady: float) -> None:
        spells = self._spells
        if is_open is not self.present.is_open:
            self.present.until = steady
            spells.append(Spell(is_open, steady))
            if len(spells) > MOST_SPELLS:
                spells[:2] = [Spell(None, -math.inf, spells[1].until)]

    def between(self, start: float, end: float) -> list[Spell]:
        """From the spell at `start` to the one at `end`."""
        first, last = (bisect(self._spells, each, key=attrgetter("since")) for each in (start, end))
        return self._spells[first - 1 : last]


@dataclass(slots=True)
class Progress:
    """How far one alarm's tags have been followed. It is handed on over a reload. Times are steady."""

    reached: float = -math.inf
    """When the last sample whose time is known was taken."""
    values: dict[str, Sample] = field(default_factory=dict)
    """By tag, the sample before the one that is being shown. A lost link is none."""
    lost: Sample | None = None
    """The last sample before the link was lost. It holds until the first of a backlog."""
    noticed: float = -math.inf
    """Until then `lost` was judged live. A pulled cable is noticed long after the backlog has begun."""


class PastJudge(Protocol):
    """The trigger behind the gate. `TagTrigger` explains each method."""

    host: StepHost

    def begin_past(self, last: Sample, spell: Spell, values: Mapping[str, Sample], now: Instant) -> None: ...

    def resume_past(self, last: Sample, spell: Spell, values: Mapping[str, Sample], now: Instant) -> None: ...

    def judge_past(self, sample: Sample, taken: float, spell: Spell, now: Instant) -> None: ...

    def end_past(self, tag: str, now: Instant) -> None: ...

    def tell_if_lost(self, sample: Sample, now: Instant) -> bool: ...


class Retracer:
    """Takes the late samples of one alarm's tags through the spells in which they were taken."""

    __slots__ = ("_has_told", "_heard", "_judge", "_last", "_past", "_timer", "progress")

    def __init__(self, past: Callable[[], GatePast | None], judge: PastJudge, progress: Progress) -> None:
        """`past` gives None if the gate turns out to read the tags' own connection."""
        self._past, self._judge, self.progress = past, judge, progress
        self._last: Sample | None = None
        """The sample that has been reached, while it is of a spell that is over."""
        self._heard = -math.inf
        """When it came."""
        self._timer: Timer | None = None
        self._has_told = False

    @property
    def is_retracing(self) -> bool:
        return self._last is not None

    def takes(self, clock: DeviceClock, sample: Sample, now: Instant) -> bool:
        """Deal with a sample if it is from a spell that is over, and say whether it was."""
        late = clock.lateness(sample, now) if clock.dating.is_dated else None
        progress, is_taken, is_lost = self.progress, False, marks_lost_value(sample)
        if not (sample.replayed or self._last or (late and late > PLAINLY_LATE)):
            self._has_told = False
            if not is_lost:
                progress.reached, progress.lost = now.steady, None
            elif progress.lost is None:
                progress.lost = progress.values.get(sample.tag.name)
                # Just before now, because a start at this same moment has judged nothing.
                progress.noticed = math.nextafter(now.steady, -math.inf)
        elif past := self._past():
            if clock.is_repeat and progress.reached > -math.inf:
                late = now.steady - progress.reached
            if late is not None:
                is_taken = self._retrace(past, sample, now.steady - late, now)
            else:
                self._take_untimed(past, sample, now)
        if not is_lost:
            progress.values[sample.tag.name] = sample
        return is_taken

    def forget(self, tag: str) -> None:
        progress = self.progress
        progress.values.pop(tag, None)
        self._last, progress.lost = (
            each if each and each.tag.name != tag else None for each in (self._last, progress.lost)
        )

    def _take_untimed(self, past: GatePast, sample: Sample, now: Instant) -> None:
        if not sample.retained:
            self._end_retracing(past, now)
            present = past.present
            if sample.replayed and (present.since > self.progress.reached or present.is_open is None):
                self._tell_if_lost(sample, now)
        elif (lost := self.progress.lost) and (lost.tag, lost.value) == (sample.tag, sample.value):
            self._bridge_outage(past, now.steady, now)
            self._end_retracing(past, now)

    def _bridge_outage(self, past: GatePast, until: float, now: Instant) -> None:
        """Go on from the last sample before the link was lost, unless that was too old by `until`."""
        progress = self.progress
        lost, progress.lost = progress.lost, None
        if lost is None:
            return
        progress.reached = max(progress.reached, min(progress.noticed, until))
        settings = self._judge.host.tag_settings(lost.tag.name)
        if (
            settings
            and settings.max_age
            and now.after(until - now.steady).wall > lost.received + settings.max_age
        ):
            return
        self._last, [spell] = lost, past.between(progress.reached, progress.reached)
        if spell.is_open and spell is not past.present:
            self._judge.resume_past(lost, spell, progress.values, now)

    def _retrace(self, past: GatePast, sample: Sample, taken: float, now: Instant) -> bool:
        self._bridge_outage(past, taken, now)
        reached = max(taken, self.progress.reached)
        spell = self._move_on(past, reached, now)
        if spell.is_open is None or taken < spell.since - PLAINLY_LATE:  # there is no going back
            self._tell_if_lost(sample, now)
        if spell.is_open is None or spell is past.present:
            return False
        self._last, self._heard = sample, now.steady
        if self._timer is None:
            self._end_in_a_pause(past, now)
        if spell.is_open:
            self._judge.judge_past(sample, reached, spell, now)
        else:
            self._judge.host.drop("not watching")
        return True

    def _move_on(self, past: GatePast, until: float, now: Instant) -> Spell:
        """Returns the spell at `until`. The last sample holds until then, so each that opens judges it."""
        progress = self.progress
        spells, last = past.between(progress.reached, until), self._last
        progress.reached, self._last = until, None
        for ended, spell in pairwise(spells):
            if last and ended.is_open:
                self._judge.end_past(last.tag.name, now)
            if last and spell.is_open:
                self._judge.begin_past(last, spell, progress.values, now)
        return spells[-1]

    def _end_retracing(self, past: GatePast, now: Instant) -> None:
        if self._last:
            self._move_on(past, now.steady, now)

    def _end_in_a_pause(self, past: GatePast, now: Instant) -> None:
        """A device that sends only changes may have no later sample."""
        self._timer, due = None, self._heard + LONGEST_PAUSE
        if now.steady < due:
            self._timer = self._judge.host.at(due, partial(self._end_in_a_pause, past))
        else:
            self._end_retracing(past, now)

    def _tell_if_lost(self, sample: Sample, now: Instant) -> None:
        self._has_told = self._has_told or self._judge.tell_if_lost(sample, now)
