"""Works out one calculated tag's sample from the samples of its inputs.

Its sample is an event in the plant only if what changed it was one:

    old news   any input is
    retained   so is each input that has just changed, or its figure is unsettled
    initial    an input that has just changed is, or has only now become known beside others

A figure that has had live data goes on from a retained value as old news, so that it can raise its alarm.
"""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from operator import attrgetter

import msgspec

from connectors.contract import Json, Sample, Tag, Unsuitable
from connectors.settings import TagSettings
from connectors.values import LARGEST_SUMMED, as_boolean, quoted_number
from gateway.core.clock import Instant
from gateway.core.conditions import why_not_good
from gateway.core.device_clock import DeviceClock
from gateway.core.expressions import LOOK_EVERY, Expression
from gateway.core.failure import Failure
from gateway.core.number_filters import shown
from gateway.core.sandbox import TagLookup
from gateway.tags.calculated.counting import Count
from gateway.tags.calculated.feed import Feed, Result, spoiled
from gateway.tags.calculated.over_time import Figure, HeldFor, Total
from gateway.tags.calculated.rolling import Extreme, Mean, Rate
from gateway.tags.calculated.settings import CalculatedSettings

_LEAST_SUMMED = -LARGEST_SUMMED
_NUMBER: tuple[type, ...] = (float, int)
_TRUTH: tuple[type, ...] = (bool,)
_NUMBER_OR_TRUTH = _NUMBER + _TRUTH
_NONE = frozenset[str]()
"""Shared, since an empty set for each tag would be one more fetch from memory for each sample."""


class _Formula:
    """An expression and the tags that it reads. It gives its results as samples of the calculated tag."""

    __slots__ = ("_expression", "_tag", "inputs", "uses_time")

    def __init__(self, expression: Expression, tag: Tag) -> None:
        self._expression, self._tag = expression, tag
        self.uses_time = expression.uses_time
        self.inputs = tuple(expression.keys_of("$tags"))

    def evaluate(self, tags: TagLookup, now: Instant) -> Sample:
        """A member of a family that has not spoken is left to the expression, which may have a default."""
        result, heard = Sample(self._tag, None, "good", now.wall, now.wall), False
        for name in self.inputs:
            if (sample := tags(name)) is None:
                continue
            heard = True
            if sample.quality != "good":
                result.quality, result.cause = sample.quality, f"its input {name} is {sample.quality}"
                if sample.quality == "bad":
                    result.replayed = sample.replayed and not sample.retained
                    return result
            if sample.replayed:
                result.replayed = True
        if not heard and self.inputs:
            return spoiled(result, f"its input {self.inputs[0]} has not spoken")
        try:
            result.value = self._expression.value(None, tags, None, now if self.uses_time else None)
        except Failure as failure:
            return spoiled(result, failure.message)
        return self._unfit(result, "a value") if result.value is None else result

    def _unfit(self, result: Sample, wanted: str) -> Sample:
        return spoiled(result, f"{self._expression.source:.120} gives {shown(result.value)}, not {wanted}")

    def number(self, tags: TagLookup, now: Instant) -> Sample:
        result = self.evaluate(tags, now)
        value = result.value
        if value is None or (
            (type(value) is float or type(value) is int) and _LEAST_SUMMED < value < LARGEST_SUMMED
        ):
            return result
        number = int(value) if type(value) is bool else quoted_number(value) if type(value) is str else None
        if number is None or abs(number) >= LARGEST_SUMMED:
            return self._unfit(result, "a number")
        result.value = number
        return result

    def jump(self, jumps: Mapping[str, float], tags: TagLookup, now: Instant) -> float:
        """How much of its value is down to these jumps in its inputs. NaN if that cannot be told."""

        def without_jump(name: str) -> Sample | None:
            if (sample := tags(name)) is None or name not in jumps or isinstance(sample.value, str | None):
                return sample
            return msgspec.structs.replace(sample, value=sample.value - jumps[name])

        value, without = self.number(tags, now).value, self.number(without_jump, now).value
        return 0.0 if value is None else math.nan if without is None else float(value - without)

    def truth(self, tags: TagLookup, now: Instant) -> Sample:
        result = self.evaluate(tags, now)
        try:
            result.value = None if result.value is None else as_boolean(result.value)
        except Unsuitable:
            return self._unfit(result, "true or false")
        return result


def _live_values(names: Sequence[str], tags: TagLookup) -> list[Json] | None:
    """The values of these tags, if each is good and no old news."""
    values = []
    for name in names:
        sample = tags(name)
        if sample is None or sample.quality != "good" or sample.replayed:
            return None
        values.append(sample.value)
    return values


def _describe(expressions: Sequence[str], sources: Callable[[], Iterable[TagSettings]]) -> str:
    """What a value is read from, and how it is converted."""
    remarks = {"description", "labels", "max_age"}
    return repr(
        [*expressions, *(each.model_dump_json(exclude_defaults=True, exclude=remarks) for each in sources())]
    )


def _figure_of(settings: CalculatedSettings, is_stepwise: bool, describe: Callable[[], str]) -> Figure | None:
    source = settings.expr.source
    if settings.mean:
        return Mean(settings.mean, source)
    if span := settings.min or settings.max:
        return Extreme(span, source, is_highest=settings.max is not None)
    if settings.rate:
        return Rate(settings.rate, source, settings.per or 1.0, is_stepwise)
    if settings.integral:
        return Total(settings.integral, settings.reset)
    if settings.counter:
        return Count(settings.wraps_at, settings.reset, describe)
    return HeldFor(settings.held_for) if settings.held_for else None


def _stamp_of(changed: Sequence[Sample], made: Mapping[str, Result]) -> Sample | None:
    """The sample that says when these inputs changed. What is found on connecting may be of any age."""
    name = changed[0].tag.name
    if name in made:
        return made[name].stamp
    if any(each.time == each.received or each.retained or each.initial for each in changed):
        return None
    return max(changed, key=attrgetter("time"))


def _is_assumed(sample: Sample, made: Mapping[str, Result]) -> bool:
    """Neither a lost link nor a retained message says what has happened since the last sample."""
    if sample.tag.name in made:
        return made[sample.tag.name].is_assumed
    is_lost = sample.quality == "bad" and sample.time == sample.received and not sample.replayed
    return is_lost or sample.retained


class _LastValues:
    """Remembers the inputs of a figure that has several, for a backlog of one to be held against the rest."""

    __slots__ = ("_count", "good", "have_repeated")

    def __init__(self, count: int) -> None:
        self._count = count
        self.good: dict[str, Sample] = {}
        """The last usable sample of each. A link that is lost for all of them takes none away."""
        self.have_repeated = False
        """Whether only some of them have just come, and as they were."""

    def note(self, changed: Sequence[Sample], unknown: Container[str]) -> None:
        """`unknown` has the inputs that had no usable value until now."""
        is_whole = len(changed) == self._count
        self.have_repeated = not is_whole
        for each in changed:
            name = each.tag.name
            before = None if name in unknown else self.good.get(name)
            self.have_repeated &= (before and before.value) == each.value
            if each.quality != "bad":
                self.good[name] = each
            elif not (is_whole and _is_assumed(each, {})):
                self.good.pop(name, None)

    def note_usual(self, changed: Sample) -> None:
        """The short way to `note` a good sample after another. It may be shown twice."""
        before, self.good[changed.tag.name] = self.good.get(changed.tag.name), changed
        if before is not changed:
            self.have_repeated = before is not None and before.value == changed.value


class Calculation:
    """Evaluates one calculated tag, and remembers enough of its inputs to tell an event from old news."""

    __slots__ = (
        "_evaluate",
        "_formula",
        "_has_upstream",
        "_is_retained",
        "_kinds",
        "_last",
        "_of_values",
        "_operands",
        "_reset",
        "_sources",
        "_unknown",
        "_upstream_feeds",
        "_uses_time",
        "can_go_back",
        "feed",
        "follows_time",
        "last_feed",
        "moves",
        "settings",
        "tag",
    )

    def __init__(
        self,
        tag: Tag,
        settings: CalculatedSettings,
        upstream: Sequence["Calculation"],
        sources: Callable[[], Iterable[TagSettings]],
        clock_of: Callable[[str], DeviceClock],
        now: Instant,
    ) -> None:
        """`upstream` has its calculated inputs, and `sources` gives the devices' tags that it rests on."""
        self.tag = tag
        self.settings = settings
        moving = [each for each in upstream if each.moves]
        is_stepwise = all(each.settings.counter for each in moving)
        expressions = [each.settings.expr.source for each in (self, *upstream)]
        figure = _figure_of(settings, is_stepwise, partial(_describe, expressions, sources))
        leader = upstream[0].last_feed if upstream and len(settings.inputs) == 1 else None
        self.feed = Feed(figure, settings.expr.source, sources, clock_of, now, leader) if figure else None
        self.last_feed: Feed | None = self.feed or leader
        """Its own, or that of the one figure that it is an expression of."""
        self._formula = _Formula(settings.expr, tag)
        of_time = _Formula.truth if settings.held_for else _Formula.number
        self._evaluate = of_time if figure else _Formula.evaluate
        self._reset = _Formula(settings.reset_condition, tag) if settings.reset_condition else None
        self._uses_time = self._formula.uses_time or bool(self._reset and self._reset.uses_time)
        self.follows_time = bool(figure) or self._uses_time
        """Whether it can change though no input has."""
        self.moves: bool = self.follows_time or bool(moving)
        """Whether it can change though no device's tag has."""
        is_in_chain = len(settings.inputs) == 1 and all(each.can_go_back for each in moving)
        self.can_go_back: bool = not self._formula.uses_time and (is_in_chain or not moving)
        """Whether a backlog would bring again all the changes that time alone has made in its expression."""
        self._unknown = frozenset(self._formula.inputs)
        """The inputs that have no usable value."""
        self._is_retained = False
        self._of_values = None if self._reset else settings.expr.of_tag_values
        self._operands = self._formula.inputs if len(self._formula.inputs) > 1 else None
        """None if it has only the one."""
        self._last = _LastValues(len(self._operands)) if figure and self._operands else None
        self._has_upstream = bool(upstream)
        self._sources = sources
        follows = is_in_chain and isinstance(figure, Rate)
        self._upstream_feeds = tuple(each.feed for each in upstream if each.feed) if follows else ()
        """Of a rate, the figure whose backlog it waits for."""
        self._kinds = _TRUTH if settings.held_for else _NUMBER if figure else _NUMBER_OR_TRUTH
        """The types of result that it can take as they are."""

    def usual(self, changed: Sample, tags: TagLookup, now: Instant) -> Sample | None:
        """The short way to its expression's sample, for an event in one input while all are good and live.

        None if anything else is the case, or the result is no plain number or truth.
        """
        of_values = self._of_values
        if not of_values or self._unknown or changed.quality != "good" or changed.replayed or changed.initial:
            return None
        try:
            if self._operands is None:
                value, time = of_values(changed.value), changed.time
            elif values := _live_values(self._operands, tags):
                if self._last:
                    self._last.note_usual(changed)
                value, time = of_values(*values), now.wall
            else:
                return None
        except Exception:
            return None  # `update` words the error
        if type(value) in self._kinds and _LEAST_SUMMED < value < LARGEST_SUMMED:
            return Sample(self.tag, value, "good", time, now.wall)
        return None

    def update(
        self,
        changed: Sequence[Sample],
        made: Mapping[str, Result],
        tags: TagLookup,
        now: Instant,
        is_found: bool = False,
    ) -> list[Result]:
        """Its samples, now that these inputs have changed. With none, only time has passed.

        `made` has those of the inputs that are calculated. There is one sample, but for a figure in a
        backlog: that first gives what it has been since the last, and nothing for a redelivery.
        """
        if self._reset:
            changed = [sample for sample in changed if sample.tag.name in self._formula.inputs]
        result = self._result(changed, made, tags, now, is_found)
        if (feed := self.feed) is None:
            return [result]
        if (earlier := feed.take(result, now)) is None:
            return []
        return [*earlier, feed.show(result, self._look_at_reset(feed, tags, now, bool(changed)))]

    @property
    def lacks_an_input(self) -> bool:
        return bool(self._unknown)

    def due(self, now: Instant) -> float:
        """The steady time at which it needs an `update` though no input has changed."""
        due = self.feed.due(now) if self.feed else math.inf
        return min(due, (now.steady // LOOK_EVERY + 1) * LOOK_EVERY) if self._uses_time else due

    def skips_tick(self, now: Instant) -> bool:
        """Whether it needs no `update` though one is due.

        Samples may keep it up to date. Or its input is retracing a backlog, and shows no value meanwhile.
        """
        if self.feed is None or self._uses_time:
            return False
        return self.feed.skips_tick(now) or any(map(Feed.is_retracing, self._upstream_feeds))

    def afresh(self, samples: Mapping[str, Sample], now: Instant, for_guard: bool) -> Sample:
        """Its sample on inputs that have just been read. For a guard it is bad unless it is sure."""
        sample = self._evaluate(self._formula, samples.get, now)
        doubts = (why_not_good(name, samples.get(name)) for name in self.settings.inputs)
        doubt = next(filter(None, doubts), None) if for_guard else None
        if sample.value is not None and (feed := self.feed):
            feed.count_until(now)
            if for_guard:
                doubt = (
                    doubt or feed.objection(sample.value, now) or self._reset_objection(feed, samples, now)
                )
            sample.value = feed.figure.result(sample.value)
            doubt = doubt or (feed.figure.why_no_result if sample.value is None else None)
        return spoiled(sample, doubt) if doubt else sample

    def _result(
        self,
        changed: Sequence[Sample],
        made: Mapping[str, Result],
        tags: TagLookup,
        now: Instant,
        is_found: bool,
    ) -> Result:
        """Of its expression alone."""
        formula = self._formula
        if len(changed) == 1 and not is_found and (sample := self.usual(changed[0], tags, now)):
            time, sample.time = None if self._operands else sample.time, now.wall
        else:
            if self._last:
                self._last.note(changed, self._unknown)
            sample = self._evaluate(formula, self._as_in_backlog(changed, tags), now)
            sample.initial = is_found
            time = self._note(changed, sample, tags) if changed else None
            goes_on = self._uses_time or (self.feed is not None and self.feed.has_been_live)
            if sample.replayed and self._is_retained and (changed or not goes_on):
                sample.retained = True
        if time is not None and not self.follows_time:
            sample.time = time
        result = Result(sample, is_assumed=all(_is_assumed(each, made) for each in changed))
        if not self.can_go_back and sample.value is not None and (changed or formula.uses_time):
            result.is_assumed = False
        if changed and not (is_found or formula.uses_time):
            result.stamp = _stamp_of(changed, made)
            if result.stamp is None and self.can_go_back and self._last and self._last.have_repeated:
                result.is_assumed = True
        if upstream := [made[name] for name in formula.inputs if name in made]:
            result.is_hidden = upstream[0].is_hidden
            if jumps := {each.sample.tag.name: each.jump for each in upstream if each.jump}:
                result.jump = formula.jump(jumps, tags, now)
        return result

    def _as_in_backlog(self, changed: Sequence[Sample], tags: TagLookup) -> TagLookup:
        """A broker's backlog is in order, so an input that has yet to speak in it had its last value."""
        if (last := self._last) is None or self._has_upstream:
            return tags
        if not (changed and all(each.replayed for each in changed) and _stamp_of(changed, {})):
            return tags
        sources = list(self._sources())
        if len({each.connection for each in sources}) > 1 or any(each.max_age for each in sources):
            return tags
        return lambda name: last.good.get(name) or tags(name)

    def _note(self, changed: Sequence[Sample], result: Sample, tags: TagLookup) -> float | None:
        """Note what has changed, and mark the result if that is a state that was found, and so no event.

        Returns the device's time of the change. Inputs that come apart may be dated by different clocks.
        """
        is_whole, time = len(changed) == len(self._formula.inputs), changed[0].time
        self._is_retained = True
        for sample in changed:
            if sample.time > time:
                time = sample.time
            if sample.initial:
                result.initial = True
            if not sample.retained:
                self._is_retained = False
            if sample.quality == "bad":
                self._unknown |= {sample.tag.name}
            elif self._unknown and sample.tag.name in self._unknown:
                self._unknown = self._unknown - {sample.tag.name} or _NONE
                # One message that holds every input is as much an event as it is for their own tags.
                result.initial = result.initial or not is_whole
        if is_whole or not self._unknown:
            return time if is_whole else None
        unspoken = [*map(tags, self._unknown)].count(None)
        return time if len(changed) + unspoken == len(self._formula.inputs) else None

    def _look_at_reset(self, feed: Feed, tags: TagLookup, now: Instant, has_new_value: bool) -> str | None:
        """Reset the total if its `if` has turned true. Returns what is wrong with that, if anything is.

        Until its own inputs are usable nothing is reset, and the total goes on.
        """
        if self._reset is None or not isinstance(feed.figure, Total):
            return None
        samples = map(tags, self._reset.inputs)
        if any(sample is None or sample.quality == "bad" or sample.retained for sample in samples):
            return None
        outcome = self._reset.truth(tags, now)
        if outcome.value is None:
            return f"its reset cannot be judged: {outcome.cause}"
        # Another message of a backlog may be from another queue, and dated by another clock.
        is_placed = has_new_value or not (outcome.replayed and feed.is_in_backlog())
        feed.figure.note_condition(outcome.value, is_placed)
        return None

    def _reset_objection(self, feed: Feed, samples: Mapping[str, Sample], now: Instant) -> str | None:
        if self._reset is None or not isinstance(feed.figure, Total):
            return None
        is_resetting = self._reset.truth(samples.get, now).value
        if is_resetting is None:
            return "its reset cannot be judged"
        return "it is just being reset" if is_resetting and not feed.figure.is_resetting else None
