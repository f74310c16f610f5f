"""Holds what a buffer has gathered for one group. All of it can be saved.

A window changes only by `add` and `apply`, which need no settings, so a log of those calls restores it.
`add_streak` does what several calls of `add` would.
"""

import heapq
from bisect import bisect_right
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter

import msgspec

from connectors.contract import Json, Quality, Sample
from gateway.core.clock import Instant
from gateway.core.device_clock import ON_TIME, PLAINLY_LATE
from gateway.core.message import Message, Origin, plain, strictest
from gateway.nodes.buffer.earlier import EARLIER_BYTES, EarlierSamples
from gateway.nodes.buffer.figures import SummarySpan, TagFigures
from gateway.nodes.buffer.holds import HeldValue, Hold
from gateway.nodes.buffer.pane import Pane
from gateway.nodes.buffer.readings import NamedValue, SourceTag, is_plain, readings, source_of
from gateway.nodes.buffer.summary import TAG_BYTES, TagSummary, TimeWeighted
from gateway.nodes.buffer.window_changes import Begin, Close, NextPane, ProductionBatch, Release, WindowChange
from gateway.tags.calculated.over_time import LONG_AGO

LONGEST_REACH = 86_400.0

_opened_at = attrgetter("opened.steady")


class WindowFigures(msgspec.Struct, frozen=True, gc=False):
    """What a summary says of a window's tags."""

    tags: dict[str, Json]
    steady_unlisted: int
    used_retained: bool


@dataclass(slots=True)
class Window:
    """The panes and held values for one value of `by`. It is open while it has a pane."""

    key: Json
    panes: list[Pane]
    due: float | None
    """The steady time at which its newest pane ends."""
    touched: Instant
    last: Message | None = None
    count: int = 0
    size: int = 0
    overdue: float = 0.0
    """How long the gateway was away after `due`: downtime for the windows that overlap this one."""
    follows_tags: bool = False
    """Whether its messages come of samples, whose values hold until the next."""
    holds: dict[str, Hold] = field(default_factory=dict)
    fields: dict[str, list[str]] = field(default_factory=dict)
    """The names that a tag's last message gave values for, unless that is only its own."""
    closed: float | None = None
    """The steady time at which it was last closed."""
    batch: ProductionBatch | None = None
    earlier: dict[str, EarlierSamples] = field(default_factory=dict)
    """What has come since the last summary, and too late for it. Each name has a hold."""
    earliest: float = LONG_AGO.steady
    """A sample that was taken before this steady time belongs to a window that is over."""

    @property
    def is_worth_keeping(self) -> bool:
        return bool(self.count or self.holds or self.batch)

    def add(self, message: Message, now: Instant, summarises: bool) -> int:
        """Returns the bytes by which the window grew. A closed one takes only the values to hold."""
        self.touched = now
        if not self.panes:
            return self._summarise(None, message, now)
        pane, origin, sample = self.panes[-1], message.origin, message.result
        if not summarises:
            encoded = msgspec.json.encode(plain(sample))
            pane.samples.append(msgspec.Raw(encoded))
            grown = len(encoded) + 1
        elif type(sample) is not Sample or (
            (grown := self._add_usual(pane, sample.tag.name, sample.value, sample, now)) < 0
        ):
            grown = self._summarise(pane, message, now)
        if origin.replayed or origin.retained or origin.depth or origin.ceiling != "allow":
            pane.note(origin)
        pane.count += 1
        self.count += 1
        self.last = message
        if grown:
            pane.size += grown
            self.size += grown
        return grown

    def _add_usual(self, pane: Pane, name: str, value: Json, sample: Sample, now: Instant) -> int:
        """The short way, for a good, plain value that comes in order after another. -1 if it is not one."""
        hold = self.holds.get(name)
        if (
            hold is None
            or not hold.is_usual
            or sample.quality != "good"
            or sample.replayed
            or not (type(value) is float or is_plain(value))
            or (taken := hold.place_usual(sample, now.steady, self.earliest)) is None
        ):
            return -1
        since = taken if taken > hold.since else hold.since
        summary, grown = pane.tags.get(name), 0
        if summary is None:
            summary = pane.tags[name] = TagSummary(sample.tag.unit)
            grown = TAG_BYTES + len(name)
        if (weighted := summary.weighted) is None:
            if since >= pane.opened.steady:
                summary.before, summary.weighted = hold.held_until(taken), TimeWeighted()
            else:
                since = self._weigh(name, hold.held_until(taken), since)
        seconds = taken - hold.since
        if hold.patience:
            if seconds > hold.patience:
                seconds = hold.end_silence()
        elif value == hold.value and value is sample.value and hold.is_relayed:
            hold.note_repeat(seconds)
        if weighted:
            weighted.add(hold.value, seconds)
        hold.value, hold.since = value, since
        return grown + summary.add(value, "good", taken, now.wall)

    def can_take_streak(self, name: str) -> bool:
        """Whether this is its only tag, and the tag's next number could go the short way and add no size."""
        if len(self.holds) != 1 or not (hold := self.holds.get(name)) or not hold.is_usual:
            return False
        summary = self.panes[-1].tags.get(name)
        return summary is not None and summary.weighted is not None

    def add_streak(self, values: list[float], times: list[float], last: Message, now: Instant) -> None:
        """Take in numbers of its only tag, with the steady times at which a `Streak` has placed them."""
        [(name, hold)], pane = self.holds.items(), self.panes[-1]
        summary, held, since, wall = pane.tags[name], hold.value, hold.since, now.wall
        weighted = summary.weighted
        assert weighted
        for value, taken in zip(values, times, strict=True):
            seconds = taken - since
            if hold.patience:
                if seconds > hold.patience:
                    seconds = hold.end_silence()
            elif value == held and hold.is_relayed:
                hold.note_repeat(seconds)
            weighted.add(held, seconds)
            summary.add(value, "good", taken, wall)
            held, since = value, taken if taken > since else since
        hold.value, hold.since = held, since
        pane.count += len(values)
        self.count += len(values)
        self.last, self.touched = last, now

    def _summarise(self, pane: Pane | None, message: Message, now: Instant) -> int:
        source = source_of(message) if self.follows_tags else None
        origin, grown, names = message.origin, 0, []
        own = source.sample if source and source.sample is message.result else None
        for reading in readings(message):
            name, value, quality, unit = reading
            if pane and own and (usual := self._add_usual(pane, name, value, own, now)) >= 0:
                names.append(name)
                grown += usual
                continue
            summary, steady = None, now.steady
            if pane and (summary := pane.tags.get(name)) is None:
                summary = pane.tags[name] = TagSummary()
                grown += TAG_BYTES + len(name)
            if source and (quality != "bad" or (name in self.holds and not source.is_outage)):
                names.append(name)
                steady = self._hold(reading, source, summary, origin.retained and origin.replayed, steady)
            if summary:
                summary.unit = unit
            is_late = origin.replayed or now.steady - steady > PLAINLY_LATE
            if is_late and steady < min(self.earliest, now.steady):
                grown += self._add_earlier(name, value, quality, now.after(steady - now.steady))
            elif summary:
                grown += summary.add(value, quality, steady, now.wall)
        if source:
            self._release_absent(source, names, now)
        return grown

    def _add_earlier(self, name: str, value: Json, quality: Quality, taken: Instant) -> int:
        """Keep a sample out of the figures, for the next summary to tell of. Returns the bytes grown."""
        grown = 0
        if quality != "bad":
            grown = 0 if name in self.earlier else EARLIER_BYTES
            earlier = self.earlier.setdefault(name, EarlierSamples(taken.wall, taken.wall))
            grown += earlier.add(value, quality, taken)
        if not self.panes:
            return 0
        if self.holds[name].since <= self.panes[-1].opened.steady:
            self.panes[-1].tags[name].start_again(quality)
        return grown

    def _hold(
        self,
        reading: NamedValue,
        source: SourceTag,
        summary: TagSummary | None,
        is_retained: bool,
        steady: float,
    ) -> float:
        """Weigh what was held, and hold this instead. Returns the steady time at which it was taken."""
        name, value, quality, unit = reading
        hold = self.holds.get(name)
        if hold is None:
            hold = self.holds[name] = Hold(since=steady, until=steady, is_gone=True)
        taken, is_latest, pane = steady, True, self.panes[-1] if self.panes else None
        if sample := source.sample:
            hold.resume(sample, steady)
            gained = hold.lead_gained(sample, steady, pane.opened.steady - pane.reach if pane else steady)
            if gained and pane and summary and summary.weighted:
                summary.weighted.add(hold.value, gained)
                summary.mean_time -= gained
                pane.admit(steady - (hold.lead or 0.0))
            taken, is_latest = hold.place(sample, value, steady)
            hold.is_relayed = sample.tag.is_relayed
        if not is_latest:
            return taken
        past = hold.held_until(taken)
        if hold.is_known and hold.is_silent(taken):
            hold.end_silence()
        elif hold.is_known and sample and value == hold.value and value is sample.value and hold.is_relayed:
            hold.note_repeat(taken - hold.since)
        since = max(taken, hold.since)
        hold.since = self._weigh(name, past, since) if pane else since
        hold.value = None if quality == "bad" else value
        hold.quality, hold.unit, hold.is_retained = quality, unit, is_retained
        hold.until, hold.is_gone = None, False
        hides_fields = name in self.fields
        hold.is_usual = hold.lead is None and quality == "good" and not (is_retained or hides_fields)
        return taken

    def _weigh(self, name: str, past: HeldValue, taken: float) -> float:
        """Weigh a value in the pane in which its successor was taken. Returns from when that one counts."""
        pane = self.panes[bisect_right(self.panes, taken, lo=1, key=_opened_at) - 1]
        if (summary := pane.tags.get(name)) is None:
            summary = pane.tags[name] = TagSummary()
        if summary.weighted:
            summary.weighted.add(past.value, past.until - past.since)
        else:
            summary.before, summary.weighted = past, TimeWeighted()
        return taken if taken >= pane.opened.steady else pane.admit(taken)

    def _release_absent(self, source: SourceTag, names: list[str], now: Instant) -> None:
        """End the values that a tag's message has not replaced. After a bad one they are still listed.

        They are not weighed yet: an outage is noticed late, and its backlog may show that they ended sooner.
        """
        known = self.names_of(source.name)
        if known == names:
            return
        if source.sample and source.sample.historical:
            self._prune_if_closed(names)
            return
        absent, is_bad = [name for name in known if name not in names], source.quality == "bad"
        for name in absent:
            ended = now.steady
            if source.sample and (hold := self.holds.get(name)):
                hold.resume(source.sample, now.steady)
                ended -= hold.lateness(source.sample, now.steady)
            self._release([name], ended, is_gone=not is_bad, is_by_outage=source.is_outage)
        names += [name for name in absent if is_bad and name in self.holds]
        if names and names != [source.name]:
            self.fields[source.name] = names
            if own := self.holds.get(source.name):
                own.is_usual = False
        else:
            self.fields.pop(source.name, None)

    def names_of(self, source: str) -> list[str]:
        return self.fields.get(source) or [source]

    def holds_of(self, source: str) -> Iterator[Hold]:
        """Those of a tag's holds that have not left the group."""
        return (hold for name in self.names_of(source) if (hold := self.holds.get(name)) and not hold.is_gone)

    def sources(self) -> list[str]:
        """The tags that it holds values of."""
        named = {*chain.from_iterable(self.fields.values()), *self.fields}
        return [*self.fields, *(n for n, hold in self.holds.items() if n not in named and not hold.is_gone)]

    def _release(self, names: list[str], steady: float, is_gone: bool, is_by_outage: bool) -> None:
        for name in names:
            if hold := self.holds.get(name):
                hold.pace = hold.pace if is_by_outage else 0.0
                hold.until = steady if hold.until is None else min(steady, hold.until)
                hold.is_gone, hold.is_usual = hold.is_gone or is_gone, False
        self._prune_if_closed(names)

    def _prune_if_closed(self, names: list[str]) -> None:
        for name in () if self.panes else names:
            if name in self.holds and self.holds[name].is_gone:
                del self.holds[name]
                self.earlier.pop(name, None)

    def apply(self, change: WindowChange, now: Instant) -> None:
        self.touched = now
        if type(change) is NextPane:
            self._keep(self.panes[len(self.panes) - change.kept :])
            since_closed = LONGEST_REACH if self.closed is None else change.opened.steady - self.closed
            reach = min(since_closed, LONGEST_REACH) if change.reaches_back else 0.0
            self.panes.append(Pane(change.opened, change.downtime, reach=reach))
            self.earliest = (
                self.panes[0].opened.steady - ON_TIME if change.has_fixed_start else LONG_AGO.steady
            )
            self.due, self.batch = change.due, change.batch
        elif type(change) is Close:
            self._keep([])
            ended = now.steady - change.ago
            self.closed = ended if self.due is None else min(self.due, ended)
            self.earliest, self.due, self.batch = self.closed - ON_TIME, None, None
        elif type(change) is Begin:
            self.key, self.follows_tags = change.key, change.follows_tags
        elif type(change) is Release:
            names = self.names_of(change.source)
            self._release(names, change.steady, change.is_gone, change.is_by_outage)
            if change.is_gone:
                self.fields.pop(change.source, None)

    def _keep(self, panes: list[Pane]) -> None:
        """Drop the other panes, and the holds that only they had a part in."""
        self.count = self.size = 0
        for pane in panes:
            pane.downtime -= self.overdue
            self.count, self.size = self.count + pane.count, self.size + pane.size
        dropped, self.panes, self.overdue = self.panes, panes, 0.0
        if not self.count:
            self.last = None
        if dropped:
            self.earlier.clear()
        for name, hold in [*self.holds.items()] if dropped else ():
            if hold.is_gone and (not panes or (hold.until or 0.0) <= panes[0].opened.steady):
                del self.holds[name]

    def shift(self, seconds: float, boot: int) -> None:
        """Move every steady time. Steady time leaves out a power cut, which a window must count."""
        if self.due is not None:
            self.due += seconds
        self.earliest += seconds
        if self.closed is not None:
            self.closed += seconds
        for pane in self.panes:
            pane.opened = Instant(pane.opened.wall, pane.opened.steady + seconds, boot)
            for summary in pane.tags.values():
                summary.shift(seconds)
        for hold in self.holds.values():
            hold.shift(seconds)

    def origin(self, now: Instant) -> Origin:
        """The most cautious of its messages' origins."""
        first = self.panes[0]
        replayed, retained, ceiling, depth = first.replayed, first.retained, first.ceiling, first.depth
        for pane in self.panes[1:]:
            replayed, retained = replayed or pane.replayed, retained + pane.retained
            ceiling, depth = strictest(ceiling, pane.ceiling), max(depth, pane.depth)
        echo_of = self.last.origin.echo_of if self.last else ()
        return Origin(now, replayed, 0 < self.count == retained, ceiling, depth, echo_of)

    def figures(self, span: SummarySpan, most_steady: int) -> WindowFigures:
        """Of each tag that spoke, and of so many that did not, those heard most lately."""
        spoke: dict[str, list[TagSummary]] = {}
        for pane in self.panes:
            for name, summary in pane.tags.items():
                spoke.setdefault(name, []).append(summary)
        holds = self.holds
        has_steady = most_steady and not holds.keys() <= spoke.keys()
        steady, unlisted = self._steady(spoke, span, most_steady) if has_steady else ((), 0)
        tags, used_retained = {}, False
        for name in [*spoke, *steady]:
            summaries, hold = spoke.get(name, []), holds.get(name)
            figures = TagFigures(summaries, hold, span)
            tags[name] = figures.as_json(hold is not None or (self.follows_tags and not summaries[0].values))
            if name in self.earlier:
                tags[name]["earlier"] = self.earlier[name].as_json()
            used_retained |= figures.used_retained
        return WindowFigures(tags, unlisted, used_retained)

    def _steady(self, spoke: Container[str], span: SummarySpan, most: int) -> tuple[Sequence[str], int]:
        """The tags to list though they did not speak, and how many more there are."""
        holds = self.holds
        steady = [
            name
            for name, hold in holds.items()
            if name not in spoke
            and not (hold.is_gone and (hold.until or 0.0) <= span.start)
            and (span.keeps_retained or not hold.is_retained)
        ]
        if len(steady) <= most:
            return steady, 0
        return heapq.nlargest(most, steady, key=lambda name: holds[name].since), len(steady) - most

    def samples(self) -> list[Json]:
        return [msgspec.json.decode(sample) for pane in self.panes for sample in pane.samples]
