"""Gives a calculated tag's values to its figure, each at the time that it was taken.

Between samples a figure moves on as if the last value held, or as if it were unknown when the link is lost.
That is only assumed. When a backlog tells what really happened in that time, the figure goes back to the
last sample and on from there, so it ends as it would have with no outage.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import msgspec

from connectors.contract import Json, Quality, Sample
from connectors.settings import TagSettings
from gateway.core.clock import Instant
from gateway.core.device_clock import LONGEST_PAUSE, ON_TIME, DeviceClock
from gateway.tags.calculated.over_time import LONG_AGO, Figure, HeldFor, Newness, Snapshot
from gateway.tags.calculated.rolling import Rolling
from gateway.tags.calculated.timeline import Timeline

SHORTEST_TICK = 1.0
LONGEST_TICK = 10.0
STALLED_AFTER = 3 * LONGEST_TICK
"""With no tick for this long the process was frozen, and saw nothing of the plant."""
STEPS_IN_A_SPAN = 60
"""How often a rolling figure is worked out between two samples of a backlog, at most."""
MOST_STEPS_OF_A_TOTAL = 3600
AT_ONCE = 0.02
"""Old news that follows within this many seconds is a backlog, even if it has no times."""
_ROUNDING = 1e-6
"""By this much, a moment may differ between the gateway's steady time, a figure's and the wall clock."""


class Result(msgspec.Struct, gc=False):
    """A sample of a calculated tag, with what the tags that are calculated from it must know of it."""

    sample: Sample
    stamp: Sample | None = None
    """The sample whose own time says when it was taken: a device's, or a figure's."""
    is_assumed: bool = False
    """Whether no message says that it is so, and a backlog may yet say otherwise."""
    jump: float = 0.0
    """How much of the change to it came of a total's reset, which a rate must leave out."""
    is_hidden: bool = False
    """Whether it is for those tags alone, since triggers have had a later one."""


class _Shown(msgspec.Struct, gc=False):
    """The last figure that was shown on an assumption. To show the way there again could repeat an alarm."""

    until: float
    value: float | bool
    start: float | bool | None = None
    """The figure at the first sample of the backlog."""
    has_strayed: bool = False
    """Whether the backlog has since taken it anywhere but from `start` towards `value`."""

    def hides(self, sample: Sample) -> bool:
        """Whether a sample from that stretch only retraces the way. If it must be shown, it is no event."""
        if self.start is None:
            return True
        if not min(self.start, self.value) <= sample.value <= max(self.start, self.value):
            self.has_strayed = True
        elif not self.has_strayed:
            return bool(sample.value != self.value)
        elif self.start != self.value:
            sample.initial = True
        return False


class _Stored(msgspec.Struct):
    """What is stored of a `Feed`, among the fields of its figure's snapshot."""

    timeline: Timeline = msgspec.field(default_factory=Timeline)
    saved_at: Instant | None = None
    expression: str = ""
    certain: Json = None
    shown: _Shown | None = None
    has_been_live: bool = False


class Feed:
    """Moves one figure on, by its expression's results and by the clock, and turns them into the figure's."""

    __slots__ = (
        "_certain",
        "_clock_of",
        "_expression",
        "_good_since",
        "_heard",
        "_is_condition",
        "_is_rolling",
        "_is_usual",
        "_last",
        "_leader",
        "_now",
        "_owes_initial",
        "_shown",
        "_sources",
        "_tick",
        "_timeline",
        "figure",
        "has_been_live",
        "is_read",
    )

    def __init__(
        self,
        figure: Figure,
        expression: str,
        sources: Callable[[], Iterable[TagSettings]],
        clock_of: Callable[[str], DeviceClock],
        now: Instant,
        leader: "Feed | None" = None,
    ) -> None:
        """`sources` gives the settings of the devices' tags behind the expression.

        A `leader` is the one figure that it is calculated from.
        """
        self.figure = figure
        self.is_read = False
        """Whether another tag is calculated from it."""
        self.has_been_live = False
        """Whether it has ever had a value that was not retained."""
        self._expression = expression
        self._sources, self._clock_of = sources, clock_of
        self._timeline = Timeline()
        self._is_condition, self._is_rolling = isinstance(figure, HeldFor), isinstance(figure, Rolling)
        self._tick = min(max(figure.span // STEPS_IN_A_SPAN, SHORTEST_TICK), LONGEST_TICK)
        self._leader = None if self._is_condition else leader
        self._now = now
        """When it was last moved on."""
        self._certain: Snapshot | None = None
        """The figure at the last sample, if anything has been assumed since and a backlog could come."""
        self._shown: _Shown | None = None
        self._last: tuple[Quality, bool] = ("good", False)
        """The quality of the last sample, and whether it was old news."""
        self._good_since: float | None = None
        """The steady time since which every value that came has been good and live, and a condition true."""
        self._is_usual = False
        """Whether the last value was good and live, and no backlog is under way."""
        self._heard = -math.inf
        """The steady time at which the last sample came."""
        self._owes_initial = False

    def usual(self, sample: Sample, changed: Sample, now: Instant) -> Sample | None:
        """The short way to `take` and `show`, for a good, live value after another.

        None if anything else is the case, and then it has not been taken.
        """
        figure, timeline = self.figure, self._timeline
        if not self._is_usual or now.steady - self._now.steady > STALLED_AFTER:
            return None
        if self._is_condition and sample.value is not figure.held:
            return None
        if changed.time == changed.received:
            if timeline.inputs:
                return None
            taken = self._present(now) if timeline.behind else now
        elif placed := timeline.follow(self._clock_of(changed.tag.name), changed, figure.at.steady, now):
            taken, self._certain, self._shown = placed, None, None
        else:
            return None
        self._now, self._heard, sample.time = now, now.steady, taken.wall
        figure.advance(taken)
        figure.hold(sample.value, "event")
        sample.value, newness = figure.publish()
        if newness != "event" or sample.value is None:
            self._mark(sample, newness)
        return sample

    def take(self, result: Result, now: Instant) -> list[Result] | None:
        """Hold the expression's value from when it was taken. Call `show` next, unless it is a redelivery.

        Returns None for that. Otherwise it returns what the tag has been since it was last shown.
        """
        figure, timeline, sample = self.figure, self._timeline, result.sample
        waited = self._move_on(now)
        if sample.quality != "good" or sample.replayed or (self._is_condition and not sample.value):
            self._good_since = None
        elif self._good_since is None:
            self._good_since = now.steady
        earlier: list[Result] | None = []
        if result.is_assumed:
            self._start_assuming()
            if sample.value is None:
                timeline.cut()
            if sample.value is not None or figure.held is not None:
                earlier = self._advance(self._time_of_assumed(result, now), waited, result)
        elif result.stamp is None:
            earlier = self._advance(timeline.settle(self._present(now)), waited, result)
            timeline.is_cut = False
        elif (earlier := self._place(result.stamp, waited, result)) is None:
            self._good_since, self._is_usual = None, False
            return None
        if not result.is_assumed:
            self._certain, self._heard, self._last = None, now.steady, (sample.quality, sample.replayed)
            if sample.value is not None and not (sample.retained or self.has_been_live):
                self.has_been_live = figure.must_save = True
        is_placed = timeline.late or timeline.is_guess or (result.is_assumed and result.stamp)
        is_unplaced = sample.replayed and waited < AT_ONCE and not is_placed
        figure.hold(sample.value, _newness_of(sample), math.nan if is_unplaced else result.jump)
        return earlier

    def show(self, result: Result, fault: str | None = None) -> Result:
        """Turn the expression's result into the figure's, which a `fault` makes bad."""
        figure, timeline, sample = self.figure, self._timeline, result.sample
        self._notice_reset()
        if result.is_assumed:
            self._start_assuming()
        is_unsure = timeline.is_guess or timeline.is_cut or timeline.is_replayed or self.is_retracing()
        self._is_usual = sample.quality == "good" and not (sample.replayed or is_unsure)
        if sample.value is not None or not result.is_assumed:
            sample.time = figure.at.wall
        result.stamp, result.jump = result.stamp and sample, 0.0
        if sample.value is not None:
            sample.value, newness = figure.publish()
            result.jump = figure.jump
            self._mark(sample, newness, fault)
        if sample.value is not None:
            self._compare_with_shown(result)
        return result

    def is_in_backlog(self) -> bool:
        """Whether old news that is not one of its own samples may be from before or after them."""
        timeline = self._timeline
        return bool(timeline.inputs) and (timeline.is_cut or timeline.is_replayed)

    def due(self, now: Instant) -> float:
        """The steady time of the next tick. They fall on one grid, so that figures move on together."""
        figure, tick = self.figure, self._tick
        if figure.held is None:
            return math.inf
        due = figure.due()
        if late := self._now.steady - figure.at.steady:
            due += late + _ROUNDING
        return min(due, (now.steady // tick + 1) * tick)

    def skips_tick(self, now: Instant) -> bool:
        """A rolling figure needs none just after a sample. If that was late it waits longer for the next.

        Otherwise a gateway that has fallen behind would run ahead at each tick, only to go back again.
        """
        waited = now.steady - self._heard
        return self._is_rolling and waited < LONGEST_PAUSE and waited < SHORTEST_TICK + self._timeline.late

    def count_until(self, now: Instant) -> None:
        """Bring the figure up to date without showing it."""
        self._move_on(now)
        if self.figure.at != LONG_AGO:
            self._start_assuming()
            self.figure.advance(self._present(now))
            self._notice_reset()

    def stop(self, now: Instant) -> None:
        """Count up to now. Time that is not known is left for a backlog to tell."""
        if self.figure.held is not None:
            self.count_until(now)

    def objection(self, value: float, now: Instant) -> str | None:
        """Why a guard that has just read `value` cannot rely on the result, if it cannot."""
        figure, since = self.figure, self._good_since
        if self._is_condition and not value and since is not None:
            self._good_since = now.steady  # the subscription may never show this break
        if not figure.needs_whole_span(value) or (since is not None and now.steady >= since + figure.span):
            return None
        known = 0.0 if since is None else now.steady - since
        return f"it has had good, live data for only {math.floor(known):,} s of {figure.span:,.10g} s"

    def saved(self) -> bytes:
        own = _Stored(
            self._timeline, self._now, self._expression, self._certain, self._shown, self.has_been_live
        )
        return msgspec.json.encode(msgspec.to_builtins(self.figure.snapshot()) | msgspec.to_builtins(own))

    def restore(self, saved: bytes, now: Instant) -> None:
        """Take up what `saved` gave. Raises msgspec.ValidationError if that was another kind of figure."""
        figure, own = self.figure, msgspec.json.decode(saved, type=_Stored)
        figure.restore(msgspec.json.decode(saved, type=figure.stored_as), now)
        self._timeline, self.has_been_live = own.timeline, own.has_been_live
        if figure.at != LONG_AGO:
            self._timeline.resume(own.saved_at or figure.at, now)
            if own.expression == self._expression:
                self._certain = own.certain and msgspec.convert(own.certain, figure.stored_as)
                self._shown = own.shown
                self._start_assuming()
        self._lose_sight()

    def _max_age(self) -> float:
        return min((each.max_age for each in self._sources() if each.max_age), default=math.inf)

    def is_retracing(self) -> bool:
        return bool(self._shown and self._timeline.late and self.figure.at.steady < self._shown.until)

    def _present(self, now: Instant) -> Instant:
        """A clock that was set back must not end a `heldFor`, so that never leaps.

        Any other figure keeps step with its leader, or a rate would take a leap of either for a change.
        """
        if leader := self._leader:
            at = leader._present(now)  # noqa: SLF001
            behind = self._timeline.behind - leader._timeline.behind  # noqa: SLF001
            present = Instant(at.wall, at.steady - behind, at.boot)
        else:
            present = self._timeline.present(now, may_leap=not self._is_condition)
        return present if present.steady >= self.figure.at.steady else self.figure.at

    def _time_of_assumed(self, result: Result, now: Instant) -> Instant:
        """The present, but for another figure's missed tick, which is dated by the gateway's clock."""
        if result.stamp is None:
            return self._present(now)
        wall = result.stamp.time
        at = Instant(wall, now.steady - self._timeline.behind - (now.wall - wall), now.boot)
        return at if at.steady >= self.figure.at.steady else self.figure.at

    def _move_on(self, now: Instant) -> float:
        """Returns the seconds since the last time."""
        waited, self._now = now.least_since(self._now), now
        if waited > STALLED_AFTER and self.figure.held is not None:
            self._start_assuming()
            self._lose_sight()
        return waited

    def _lose_sight(self) -> None:
        self.figure.hold(None, "event")
        self._timeline.cut()
        self._good_since, self._is_usual = None, False

    def _start_assuming(self) -> None:
        if self._certain is None and (self._timeline.inputs or self.figure.at == LONG_AGO):
            self._certain = self.figure.snapshot()

    def _notice_reset(self) -> None:
        """No backlog may go back past a reset."""
        if self.figure.has_reset:
            self.figure.has_reset, self._certain, self._shown = False, None, None
            self._timeline.settle(self._present(self._now) if self.figure.held is None else self.figure.at)

    def _place(self, stamp: Sample, waited: float, result: Result) -> list[Result] | None:
        """Move the figure to when a dated sample was taken, going back first if need be."""
        figure, timeline, sample = self.figure, self._timeline, result.sample
        before, was_cut, counted = timeline.taken, timeline.is_cut, figure.at
        figure.must_save |= stamp.tag.name not in timeline.inputs  # or after a crash it could not go back
        may_repeat = sample.replayed or (
            not timeline.is_next(stamp) and any(each.comes_in_batches for each in self._sources())
        )
        clock = self._clock_of(stamp.tag.name)
        if (taken := timeline.place(clock, stamp, sample.replayed, may_repeat, self._now)) is None:
            return None
        goes_back = taken.steady < figure.at.steady - _ROUNDING or (was_cut and timeline.is_unbroken)
        if goes_back and self._certain:
            figure.go_back(self._certain)
            waited = -math.inf
        elif goes_back or (was_cut and not timeline.late):
            return self._advance(timeline.settle(self._present(self._now)), waited, result)
        earlier = []
        max_age = self._max_age() if taken.steady - before.steady > SHORTEST_TICK else math.inf
        if not timeline.is_unbroken:
            if was_cut and goes_back:  # what was counted while the link seemed to be up stands
                earlier += self._advance(min(counted, taken, key=lambda at: at.steady), waited, result)
            earlier.append(self._gap("its input's backlog lacks some messages", result, is_hidden=was_cut))
        elif figure.held is not None and figure.at.steady < before.steady + max_age < taken.steady:
            earlier += self._advance(before.after(max_age), waited, result)
            earlier.append(self._gap(f"its input had no sample within its maxAge of {max_age:g} s", result))
        earlier += self._advance(taken, waited, result)
        if self._shown and self._shown.start is None and figure.held is not None:
            self._shown.start = figure.result(figure.held)
        return earlier

    def _gap(self, cause: str, next_up: Result, is_hidden: bool = False) -> Result:
        """Leave out the time from where the figure is until the next sample."""
        self.figure.hold(None, "event")
        tag, wall = next_up.sample.tag, self.figure.at.wall
        sample = Sample(tag, None, "bad", wall, self._now.wall, replayed=True, cause=cause)
        return Result(sample, sample, is_hidden=is_hidden or next_up.is_hidden)

    def _advance(self, to: Instant, waited: float, next_up: Result) -> list[Result]:
        """Move the figure on. If that is further than the gateway has waited, give its missed ticks."""
        figure, earlier = self.figure, []
        if figure.held is not None and to.steady - figure.at.steady > waited + ON_TIME:
            quality, is_replayed = self._last[0], self._last[1] or next_up.sample.replayed
            for at in self._ticks_before(to):
                figure.advance(at)
                sample = Sample(
                    next_up.sample.tag, figure.held, quality, at.wall, self._now.wall, is_replayed
                )
                result = Result(sample, sample, next_up.is_assumed, 0.0, next_up.is_hidden)
                earlier.append(self.show(result))
        figure.advance(to)
        return earlier

    def _ticks_before(self, end: Instant) -> Iterator[Instant]:
        """A rolling figure stands still once the held value fills its span. Any other, until it is due.

        But a total goes on rising, which a tag that reads it must see as it would have live.
        """
        figure, step, still = self.figure, self._tick, -math.inf
        if self._is_rolling:
            step = max(figure.span / STEPS_IN_A_SPAN, step)
            still = figure.at.steady + figure.span + step
        elif self.is_read and figure.held and not self._is_condition:
            step, still = max((end.steady - figure.at.steady) / MOST_STEPS_OF_A_TOTAL, step), math.inf

        def following() -> float:
            return min(figure.at.steady + step if figure.at.steady < still else math.inf, figure.due())

        while (at := following()) < end.steady:
            yield Instant(end.wall - (end.steady - at), at, end.boot)

    def _mark(self, sample: Sample, newness: Newness, fault: str | None = None) -> None:
        is_placed = sample.replayed and self._timeline.late > 0  # old news as it is, and of a known age
        sample.initial = sample.initial or self._owes_initial or (newness == "found" and not is_placed)
        if newness == "unsettled":
            sample.retained = sample.replayed = True
        if sample.value is None or fault:
            spoiled(sample, fault or self.figure.why_no_result)
        self._is_usual = self._is_usual and sample.value is not None and not sample.retained
        self._owes_initial = sample.initial and sample.value is None

    def _compare_with_shown(self, result: Result) -> None:
        """Note a figure that is shown on an assumption, or hide one that comes before that."""
        shown, sample = self._shown, result.sample
        if shown is None or not self.is_retracing():
            is_ahead = result.is_assumed and self._certain and not sample.retained
            self._shown = _Shown(self.figure.at.steady, sample.value) if is_ahead else None
        elif result.is_hidden:
            return
        elif self._is_condition and not self.figure.held and shown.start is not None:
            self._shown = None  # a break is news
        else:
            result.is_hidden = shown.hides(sample)


def spoiled(sample: Sample, cause: str) -> Sample:
    """The same sample, made bad."""
    sample.value, sample.quality, sample.cause = None, "bad", cause
    return sample


def _newness_of(sample: Sample) -> Newness:
    if sample.retained:
        return "unsettled"
    return "found" if sample.initial or sample.replayed else "event"
