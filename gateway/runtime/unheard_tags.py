"""Tells people of alarms and calculated tags that wait for a tag which has not spoken since an outage.

A device that sends only changes, and does not retain them, may say nothing for days. Nothing shows that its
last value still holds, so the tag stays bad, and all that rests on it stands still. A retained value raises
and clears no alarm, so one that would is waited on in the same way.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from gateway.core.clock import Instant
from gateway.notify.losses import Loss, LossReports
from gateway.notify.standing import StandingProblems
from gateway.runtime.live_pipelines import LivePipelines
from gateway.tags.calculated.settings import sources_of
from gateway.tags.table import TagTable, is_unheard
from gateway.triggers.base import Awaited
from gateway.triggers.gate import PATIENCE
from gateway.triggers.tagged import some_of

LOOK_EVERY = 10.0
REMEMBERED_FOR = 600.0
"""A tag that is needed on and off, as in `a and b`, is not told of anew each time."""
MOST_NEEDS = 2_000
"""So that a look holds up no samples. The rest have their turn as these tags speak."""
SUBJECT = "missing values"
_MISSING = Loss("problem", "Missing values", "tag", "not sent since an outage or a start")


@dataclass(slots=True)
class _Wait:
    """The wait for one tag. Times are steady."""

    heard: Instant | None
    """When the tag last spoke. The wait is over once that changes."""
    tell_at: float
    needed_at: float
    waiting: dict[str, None] = field(default_factory=dict)
    """The pipelines and calculated tags, in order."""
    is_holding_up: bool = False
    is_told: bool = False


class UnheardTags:
    """Sends one notice for the tags that an outage leaves without values, however many wait for them."""

    def __init__(
        self, tags: TagTable, live: LivePipelines, problems: StandingProblems, losses: LossReports
    ) -> None:
        self._tags, self._live = tags, live
        self._problems, self._losses = problems, losses
        self._waits: dict[str, _Wait] = {}
        self._due = -math.inf

    def look(self, now: Instant) -> None:
        if now.steady < self._due:
            return
        self._due = now.steady + LOOK_EVERY
        for waiter, awaited, wait in islice(self._needs(now), MOST_NEEDS):
            wait.waiting[waiter], wait.needed_at = None, now.steady
            wait.is_holding_up |= awaited.is_holding_up
        self._waits = {name: wait for name, wait in self._waits.items() if self._goes_on(name, wait, now)}
        due = {name: wait for name, wait in self._waits.items() if now.steady >= wait.tell_at}
        if new := {name: wait for name, wait in due.items() if not wait.is_told}:
            self._losses.add(_MISSING, _in_words(new), len(new))
        for wait in new.values():
            wait.is_told = True
        standing = {name: wait for name, wait in due.items() if wait.is_holding_up}
        self._problems.report(SUBJECT, _in_words(standing) if standing else None, is_told=True)

    def _needs(self, now: Instant) -> Iterator[tuple[str, Awaited, _Wait]]:
        for waiter, awaited in self._awaited(now):
            for name in sources_of([awaited.tag], self._tags.settings):
                if wait := self._wait_for(name, awaited.needs_live, now):
                    yield waiter, awaited, wait

    def _awaited(self, now: Instant) -> Iterator[tuple[str, Awaited]]:
        for name, pipeline in self._live.items():
            yield from ((f"pipeline {name}", each) for each in pipeline.trigger.awaited(now))
        for name, calculation in self._tags.calculations.items():
            if calculation.lacks_an_input and (sample := self._tags.get(name)) and sample.quality == "bad":
                yield f"tag {name}", Awaited(name, is_holding_up=True)

    def _wait_for(self, name: str, needs_live: bool, now: Instant) -> _Wait | None:
        tags, sample = self._tags, self._tags.get(name)
        if not (is_unheard(sample) or (needs_live and sample and sample.retained)):
            return None
        if name not in self._waits or self._waits[name].heard != tags.heard(name):
            settings = tags.settings_of(name)
            if settings and settings.carries_events:
                return None
            patience = max(PATIENCE, (settings and settings.max_age) or 0.0)
            self._waits[name] = _Wait(tags.heard(name), now.steady + patience, now.steady)
        return self._waits[name]

    def _goes_on(self, name: str, wait: _Wait, now: Instant) -> bool:
        """One that people know of lasts through the next outage too."""
        unneeded_for = now.steady - wait.needed_at
        is_needed = unneeded_for < REMEMBERED_FOR if wait.is_told else not unneeded_for
        sample = self._tags.get(name)
        is_link_down = wait.is_told and sample is not None and not (sample.retained or is_unheard(sample))
        return wait.heard == self._tags.heard(name) and (is_needed or is_link_down)


def _in_words(waits: Mapping[str, _Wait]) -> str:
    waiting = dict.fromkeys(each for wait in waits.values() for each in wait.waiting)
    return (
        f"No live value has come for {some_of(waits)} since the gateway started or the link came back. "
        f"Until one does, an alarm can be missed or stay raised in {some_of(waiting)}, so look at the plant. "
        "A device that sends only changes should retain them, and send them at QoS 1."
    )
