"""Keeps every calculated tag up to date, in the stream lane.

Each is evaluated after all that it reads, and once for inputs that change together, so none ever sees
a mix of old and new. It is a `Step`, so its totals are saved and restored as a trigger's state is.
"""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter

import msgspec

from connectors.contract import Sample
from connectors.settings import TagSettings
from gateway.core.clock import Instant
from gateway.core.expressions import Expression
from gateway.core.steps import Step, StepHost
from gateway.tags.calculated.calculation import Calculation
from gateway.tags.calculated.feed import Feed, Result
from gateway.tags.calculated.over_time import Total, is_total
from gateway.tags.calculated.settings import CalculatedSettings, sources_of, with_inputs
from gateway.tags.table import TagState, TagTable

MOST_LEFT_BEHIND = 10_000


class _Placed:
    """A calculation at its place in the order of evaluation."""

    __slots__ = ("calculation", "due", "place", "readers", "state")

    def __init__(self, calculation: Calculation, state: TagState, place: int) -> None:
        self.calculation, self.state, self.place = calculation, state, place
        self.readers: Sequence[_Placed] = ()
        """Those that read its tag directly, which all come later."""
        self.due = math.inf
        """The steady time of its next tick."""

    @property
    def has_one_input(self) -> bool:
        return len(self.calculation.settings.inputs) == 1


_place = attrgetter("place")


class Calculator(Step):
    """Updates the calculated tags that a sample or a timer affects, each after those that it reads."""

    def __init__(
        self, table: TagTable, deliver: Callable[[Sequence[Sample], Instant], None], host: StepHost
    ) -> None:
        """`deliver` takes calculated samples to the table, to history and to the triggers."""
        self.fed_by: Mapping[str, Sequence[Calculation]] = {}
        """For each device's tag that is an input, all that is calculated from it, however indirectly."""
        self.joined: frozenset[str] = frozenset()
        """The devices' tags that are calculated with another."""
        self.is_ahead = False
        """Set while the fields of a payload are delivered, for which `take` has been called already."""
        self._table = table
        self._deliver = deliver
        self._host = host
        self._current = table.get
        self._order: list[_Placed] = []
        self._readers: Mapping[str, Sequence[_Placed]] = {}
        """Those that read a tag directly, in order."""
        self._sole_readers: Mapping[str, Calculation] = {}
        """By the name of a tag whose samples change just one other, which may then go the short way."""
        self._new: set[Calculation] = set()
        self._ticks: dict[float, list[_Placed]] = {}
        """Those that each timer is to update."""
        self._totals: dict[str, Total] = {}
        self._left_behind: dict[str, bytes] = {}
        """The saved totals of tags that have left the config, since that may have been a slip."""

    def configure(self, now: Instant) -> None:
        """Follow the table's settings. A tag carries on untouched unless it or an input has been edited."""
        table, earlier = self._table, self._table.calculations
        entries = {
            name: each for name, each in table.settings.items() if isinstance(each, CalculatedSettings)
        }
        table.calculations, self._order, self._new, self._totals = {}, [], set(), {}
        readers, fed_by, joined = defaultdict(list), defaultdict(list), set[str]()
        for place, name in enumerate(filter(entries.__contains__, with_inputs(entries, entries))):
            calculation = table.calculations[name] = self._carried_on(
                name, entries[name], earlier.get(name), now
            )
            self._order.append(placed := _Placed(calculation, table.state_of(calculation.tag, now), place))
            for each in calculation.settings.inputs:
                readers[each].append(placed)
            for source in (sources := sources_of([name], entries)):
                fed_by[source].append(calculation)
            joined.update(sources if len(sources) > 1 else ())
        self._readers = {name: tuple(each) for name, each in readers.items()}
        self.fed_by, self.joined, self._ticks = dict(fed_by), frozenset(joined), {}
        for placed in self._order:
            placed.readers = self._readers.get(placed.calculation.tag.name, ())
            if feed := placed.calculation.feed:
                feed.is_read = bool(placed.readers)
                if isinstance(feed.figure, Total):
                    self._totals[placed.calculation.tag.name] = feed.figure
        self._sole_readers = {
            name: first.calculation
            for name, (first, *others) in self._readers.items()
            if not (others or first.readers or first.calculation.settings.expr.uses_time)
        }
        for name in self._left_behind.keys() & table.calculations.keys():
            self.restore(name, self._left_behind.pop(name), now)
        for name, calculation in earlier.items():
            if calculation.feed and table.calculations.get(name) is not calculation:
                calculation.feed.stop(now)
                self.restore(name, calculation.feed.saved(), now)
                self._host.changed(name)

    def start(self, now: Instant) -> None:
        """Called after each `configure`, once the triggers are ready. What it finds is no event."""
        changed = {}
        for placed in self._order:
            inputs = placed.calculation.settings.inputs if placed.calculation in self._new else ()
            changed[placed] = list(filter(None, map(self._current, inputs)))
        self._deliver(self._update(changed, now, found=self._new), now)

    def stop(self, now: Instant) -> None:
        """Count up to now, and have all of it saved."""
        for calculation in self._table.calculations.values():
            if calculation.feed:
                calculation.feed.stop(now)
                self._host.changed(calculation.tag.name)

    def receive(self, sample: Sample, now: Instant) -> None:
        """Deliver what an input changes before its triggers get it, so that `$tags` is all of one moment."""
        if self.is_ahead:
            return
        deliver, sole = self._deliver, self._sole_readers.get(sample.tag.name)
        result = sole and sole.usual(sample, self._current, now)
        if sole and result and sole.feed:
            result = sole.feed.usual(result, sample, now)
        deliver((result,) if result else self.take((sample,), now), now)

    def take(self, samples: Sequence[Sample], now: Instant) -> list[Sample]:
        """Work out all that these inputs change. The table has it at once; the caller delivers it."""
        changed: dict[_Placed, list[Sample]] = {}
        for sample in {each.tag.name: each for each in samples}.values() if len(samples) > 1 else samples:
            for reader in self._readers[sample.tag.name]:
                if reader in changed:
                    changed[reader].append(sample)
                else:
                    changed[reader] = [sample]
        return self._update(changed, now)

    def save(self, key: str) -> bytes | None:
        feed = self._feed(key)
        return feed.saved() if feed else self._left_behind.get(key)

    def unreported_changes(self) -> Iterator[str]:
        """The short way leaves it to the next tick to report a total's change."""
        return (name for name, total in self._totals.items() if total.should_save)

    def restore(self, key: str, saved: bytes, now: Instant) -> None:
        if feed := self._feed(key):
            with suppress(msgspec.ValidationError):  # it has been edited into another kind
                feed.restore(saved, now)
        elif is_total(saved):
            self._left_behind[key] = saved
            if len(self._left_behind) > MOST_LEFT_BEHIND:
                del self._left_behind[oldest := next(iter(self._left_behind))]
                self._host.changed(oldest)

    def _feed(self, name: str) -> Feed | None:
        calculation = self._table.calculations.get(name)
        return calculation.feed if calculation else None

    def _carried_on(
        self, name: str, settings: CalculatedSettings, earlier: Calculation | None, now: Instant
    ) -> Calculation:
        upstream = list(filter(None, map(self._table.calculations.get, settings.inputs)))
        if earlier and earlier.settings == settings and self._new.isdisjoint(upstream):
            return earlier
        current = self._table.get(name)
        assert current
        sources = partial(self._sources_of, settings.expr)
        self._new.add(
            calculation := Calculation(current.tag, settings, upstream, sources, self._host.clock_of, now)
        )
        return calculation

    def _sources_of(self, expression: Expression) -> Iterator[TagSettings]:
        names = sources_of(expression.keys_of("$tags"), self._table.settings)
        return filter(None, map(self._table.settings_of, names))

    def _update(
        self, changed: dict[_Placed, list[Sample]], now: Instant, found: Container[Calculation] = ()
    ) -> list[Sample]:
        news: list[Sample] = []
        waiting = [*changed]
        if len(waiting) > 1:
            waiting.sort(key=_place)
        made: dict[str, Result] = {}
        for placed in waiting:  # it grows, but only after this place
            calculation, inputs = placed.calculation, changed[placed]
            results = calculation.update(inputs, made, self._current, now, calculation in found)
            if calculation.follows_time:
                self._follow_up(placed, now)
            if not results:
                continue
            result = results.pop()
            for earlier in results:
                self._pass_down(placed, earlier, news, now)
                if earlier.jump and not all(each.has_one_input for each in placed.readers):
                    result.jump = math.nan
            if not result.is_hidden and _note_news(placed, result, bool(inputs)):
                news.append(result.sample)
                made[calculation.tag.name] = result
                for reader in placed.readers:
                    if reader not in changed:
                        insort(waiting, reader, key=_place)
                    changed.setdefault(reader, []).append(result.sample)
            elif result.is_hidden or (result.stamp and not result.is_assumed):
                result.is_hidden = True
                self._pass_down(placed, result, news, now)
        return news

    def _pass_down(self, placed: _Placed, result: Result, news: list[Sample], now: Instant) -> None:
        """Give a sample from within a backlog to its readers, but for those with inputs of another time."""
        state, sample = placed.state, result.sample
        before, state.sample = state.sample, sample
        is_news = not result.is_hidden and not sample.quality == before.quality == "bad"
        if is_news:
            news.append(sample)
        for reader in (each for each in placed.readers if each.has_one_input):
            for each in reader.calculation.update([sample], {sample.tag.name: result}, self._current, now):
                self._pass_down(reader, each, news, now)
            self._follow_up(reader, now)
        if not is_news:
            state.sample = before

    def _follow_up(self, placed: _Placed, now: Instant) -> None:
        """Arrange its next tick, and the saving of its figure."""
        calculation = placed.calculation
        if (due := calculation.due(now)) < placed.due:
            placed.due = due
            if (waiting := self._ticks.get(due)) is None:
                waiting = self._ticks[due] = []
                self._host.at(due, partial(self._tick, due))
            waiting.append(placed)
        if figure := calculation.feed and calculation.feed.figure:
            if figure.must_save:
                self._host.changed(calculation.tag.name)
            elif figure.should_save:
                self._host.changed_lazily(calculation.tag.name, now)
            figure.must_save = figure.should_save = False

    def _tick(self, due: float, now: Instant) -> None:
        changed: dict[_Placed, list[Sample]] = {}
        for placed in self._ticks.pop(due, ()):
            if placed.due == due:
                placed.due = math.inf
                if placed.calculation.skips_tick(now):
                    self._follow_up(placed, now)
                else:
                    changed[placed] = []
        self._deliver(self._update(changed, now), now)


def _note_news(placed: _Placed, result: Result, has_new_input: bool) -> bool:
    """Make a result the tag's current sample, if it is news."""
    sample, before = result.sample, placed.state.sample
    if sample.quality == "bad" and before.quality == "bad":
        # Only a new error is news. An input that stays bad, or another that turns bad, is not.
        is_news = has_new_input and sample.cause != before.cause and not placed.calculation.lacks_an_input
        placed.state.sample = msgspec.structs.replace(before, cause=sample.cause)
    else:
        is_news = (
            (has_new_input and not sample.retained) or bool(result.jump) or not _is_repeat(sample, before)
        )
    if is_news:
        placed.state.sample = sample
    return is_news


def _is_repeat(sample: Sample, before: Sample) -> bool:
    is_same = sample.value == before.value and type(sample.value) is type(before.value)
    return is_same and (sample.quality, sample.replayed) == (before.quality, before.replayed)
