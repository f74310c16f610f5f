"""The gate of a trigger on tags: whether it is watching now, and if not, why.

It is open while `while` holds, the mode is known, no own write is on its way, and `settle` has passed
since any of those changed. It is in doubt while an expression has no answer:

    for PATIENCE seconds    it goes by the last answer
    after that              an unknown `while` no longer keeps it shut, and people are told

A backlog on its own connection goes by the last answers from before the outage, also across a restart.
A gate that `remembers` goes by the last answers for as long as a tag has no value, and people are told.
A tag that is sent only on change has none after a restart, perhaps for days.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self

from connectors.contract import Json, Sample
from connectors.values import as_text
from gateway.core.clock import Instant
from gateway.core.device_clock import DeviceClock
from gateway.core.expressions import LOOK_EVERY, Expression
from gateway.core.failure import Failure
from gateway.core.logic import as_truth
from gateway.core.number_filters import shown
from gateway.core.sandbox import without_value
from gateway.core.timers import Timer
from gateway.triggers.gate_past import GatePast
from gateway.triggers.stopwatch import Stopwatch

PATIENCE = 30.0
LONGEST_WRITE = 60.0
"""A write whose outcome could not be journaled keeps the gate shut for no longer."""
_MOST_WRITES_IN_A_ROW = 10


class GateHost(Protocol):
    """What a gate needs: tags and timers. The runtime gives live ones, and history past ones."""

    def tag(self, name: str, /) -> Sample | None: ...

    def at(self, steady: float, callback: Callable[[Instant], None]) -> Timer: ...


class Answers(NamedTuple):
    """What `while` and the mode last gave. None if one never did."""

    holds: bool | None = None
    mode: Json = None


class KeptGate(NamedTuple):
    """A gate's last answers, as they are kept across a restart."""

    sources: list[str]
    holds: bool | None = None
    mode: Json = None
    has_settled: bool = False


@dataclass
class _State:
    """What a gate hands on over a reload. Times are steady."""

    holds: bool | None = None
    mode: Json = None
    last: Answers = field(default_factory=Answers)
    has_settled: bool = False
    """Whether it has been open on the last answers."""
    is_event: bool = False
    is_old_news: bool = False
    settles: float = -math.inf
    opened: float | None = None
    doubt_ends: float | None = None
    wait_ends: float | None = None
    sending: dict[str, float] = field(default_factory=dict)
    """By write, when to stop waiting for its outcome."""
    written: set[str] = field(default_factory=set)
    writes_in_a_row: int = 0
    past: GatePast = field(default_factory=GatePast)


class Gate:
    """Says whether one trigger is watching, from its `while`, its mode and the gateway's own writes."""

    def __init__(
        self,
        condition: Expression | None,
        mode: Expression | None,
        settle: float,
        host: GateHost,
        on_review: Callable[[Instant], None],
    ) -> None:
        """`on_review` is called whenever anything about the gate may have changed."""
        self._condition, self._mode, self._settle = condition, mode, settle
        self._host, self._on_review = host, on_review
        expressions = [each for each in (condition, mode) if each]
        self._sources = [each.source for each in expressions]
        self.is_open = not expressions
        self.wants_samples = bool(expressions)
        """Whether `show` can make a difference. Without expressions only writes and timers move it."""
        self.remembers = False
        self.doubt: str | None = None
        """Why an expression has no answer."""
        self._state = _State() if expressions else _State(holds=True, opened=-math.inf)
        self._uses_time = any(each.uses_time for each in expressions)
        self._inputs: dict[str, Sample | None] = {
            name: None for each in expressions for name in each.keys_of("$tags")
        }
        self._changed: dict[str, float] = {}
        """By tag, the steady time at which it last saw another value."""
        self._has_looked = not expressions
        self._read_bad: str | None = None
        self._assumed: list[str] = []
        """The last answers that it goes by for want of present ones, in words."""
        self.stopwatch = Stopwatch()
        """Of the settling that the expressions began. No backlog says how long ago an own write was."""
        self._is_past_settling = False
        """By the time of the sample that it is being shown, unless that begins the settling anew."""
        self._timer: Timer | None = None
        self._timer_due = math.inf
        if expressions:
            host.at(0.0, self.look)

    @property
    def mode(self) -> Json:
        return self._state.mode

    @property
    def to_keep(self) -> KeptGate:
        state = self._state
        return KeptGate(self._sources, *state.last, state.has_settled)

    def recall(self, kept: KeptGate) -> None:
        """Take up the last answers from before a restart, unless the expressions have been edited."""
        if self._state.last == Answers() and kept.sources == self._sources:
            self._state.last, self._state.has_settled = Answers(kept.holds, kept.mode), kept.has_settled

    @property
    def is_stopped(self) -> bool:
        """Whether `while` is known to be false."""
        return self._state.holds is False

    @property
    def is_settling(self) -> bool:
        """Whether only the settling that its `stopwatch` times keeps it shut."""
        state = self._state
        return bool(state.holds) and not (self.is_open or self.doubt or state.written or state.sending)

    @property
    def assumed(self) -> str | None:
        """What it takes for granted, and why, while it goes by last answers."""
        return f"{' and '.join(self._assumed)}, since {self.doubt}" if self._assumed else None

    @property
    def is_event(self) -> bool:
        """Whether it saw the expressions change to their present answers, and did not just find them so."""
        return self._state.is_event

    @property
    def is_old_news(self) -> bool:
        """Whether those answers came of a replayed sample, or of one found on connecting."""
        return self._state.is_old_news

    @property
    def is_live(self) -> bool:
        """Whether it has answers that rest on more than retained messages."""
        is_retained = [each.retained for each in self._inputs.values() if each]
        return not (self.doubt or (is_retained and all(is_retained)))

    @property
    def past(self) -> GatePast:
        return self._state.past

    @property
    def written(self) -> Collection[str]:
        """The tags that the gateway has written since the gate was last open."""
        return self._state.written

    def watched_since(self, now: Instant) -> float:
        """The steady time since which it has been open, or now."""
        self.look(now)
        return now.steady if self._state.opened is None else self._state.opened

    def has_changed(self, tags: Iterable[str], since: float) -> bool:
        """Whether the time, or the values of those of its tags, may have given other answers back then."""
        return self._uses_time or any(self._changed.get(name, -math.inf) > since for name in tags)

    def take_over(self, earlier: Self) -> None:
        if (self._condition, self._mode) == (earlier._condition, earlier._mode):
            self._state = earlier._state
            self._state.settles += self._settle - earlier._settle
            self._has_looked, self.is_open = False, self.is_open and earlier.is_open
            self._host.at(0.0, self.look)

    def look(self, now: Instant) -> None:
        """Take in any new sample of its tags. They are current before any of a payload is delivered."""
        if not self._has_looked:
            self._review(now)
        elif self._inputs:
            for name, sample in self._inputs.items():
                if self._host.tag(name) is not sample:
                    self._review(now)
                    return

    def show(self, clock: DeviceClock, sample: Sample, now: Instant) -> None:
        """Take in any sample of the trigger's. Its own time may be past the settling, as in a backlog."""
        state, is_of_use = self._state, bool(self._settle) or sample.tag.name in self._inputs
        self._is_past_settling = is_of_use and self.stopwatch.note(clock, sample, now)
        if self.doubt and sample.replayed and not sample.retained and sample.tag.name in self._inputs:
            self.carry_on(now)
        self.look(now)
        if self._is_past_settling and now.steady < state.settles and not state.written:
            state.settles = now.steady
            self._review(now)

    def await_answer(self, now: Instant) -> None:
        """A watched tag is back while in doubt. The gate's own may be next, so shut for it, once a doubt."""
        if self._state.wait_ends is None and self._read_bad:
            self._state.wait_ends = now.steady + PATIENCE
        self._review(now)

    def carry_on(self, now: Instant) -> None:
        """Go on from the last answers, as a backlog has begun that will bring any change of the gate's tags.

        Until it does, they are as they were before the outage. A retained value comes only after it.
        """
        state = self._state
        if state.last.holds is None or state.wait_ends is not None or not self._read_bad:
            return
        if state.last.holds and not state.has_settled:
            state.settles = now.steady + self._settle  # at the latest: the samples' times may end it sooner
            if self.stopwatch.due == math.inf:
                self.stopwatch.start(self._settle, now)
        state.holds, state.mode = state.last
        state.doubt_ends, state.wait_ends = now.steady + PATIENCE, now.steady
        self._review(now)

    def write_began(self, write: str, now: Instant) -> None:
        self._state.sending[write] = now.steady + LONGEST_WRITE
        self._review(now)

    def write_ended(self, write: str, changed: Collection[str], now: Instant) -> None:
        """`changed` has the tags at which it took effect."""
        state = self._state
        if state.sending.pop(write, None) is None:
            return
        if changed:
            state.written.update(changed)
            state.writes_in_a_row += not self.is_stopped
            state.settles = now.steady + self._settle
        self._review(now)

    def why_shut(self, now: Instant) -> str | None:
        state = self._state
        if self.is_open:
            return None
        if self._condition and self.is_stopped and not self.doubt:
            return f"{self._condition.source.strip()} is false"
        if self.doubt:
            return self.doubt
        if state.sending:
            return "the gateway is sending a write"
        after = f" after the gateway wrote {min(state.written)}" if state.written else ""
        return f"settling{after}, for another {math.ceil(max(0, state.settles - now.steady))} s"

    def problem(self, now: Instant) -> str | None:
        """What people must be told, since the trigger is not watching as they meant it to."""
        state = self._state
        if state.doubt_ends is not None and now.steady >= state.doubt_ends:
            if self._mode and state.mode is None and not self.is_stopped:
                return f"The trigger is not watching, since {self.doubt}."
            if self.assumed:
                return f"The trigger takes it that {self.assumed}."
            return f"The trigger watches regardless of `while`, since {self.doubt}."
        if state.writes_in_a_row >= _MOST_WRITES_IN_A_ROW:
            return (
                "The trigger is not watching, since the gateway writes more often than `settle` allows for."
            )
        return None

    def _review(self, now: Instant) -> None:
        state, steady = self._state, now.steady
        before, self._inputs = self._inputs, {name: self._host.tag(name) for name in self._inputs}
        news = [new for name, new in self._inputs.items() if new and new is not before[name]]
        for new in news:
            if (old := before[new.tag.name]) is None or old.value != new.value:
                self._changed[new.tag.name] = steady
        self._evaluate(news, now)
        self._has_looked = True
        if state.sending:
            state.sending = {write: ends for write, ends in state.sending.items() if ends > steady}
        waits = [state.settles, state.wait_ends or -math.inf, *state.sending.values()]
        has_given_up = state.doubt_ends is not None and steady >= state.doubt_ends
        self.is_open = (
            (has_given_up if state.holds is None else state.holds)
            and not (self._mode and state.mode is None)
            and steady >= max(waits)
        )
        if not self.is_open:
            state.opened = None
        elif state.opened is None:
            state.opened, state.writes_in_a_row = steady, 0
        state.has_settled |= self.is_open and not self.doubt
        state.past.note(None if self.doubt and not self.is_stopped else self.is_open, steady)
        times = [*waits, state.doubt_ends or -math.inf, steady + LOOK_EVERY * self._uses_time]
        self._review_at(min((time for time in times if time > steady), default=math.inf))
        self._on_review(now)
        if self.is_open:
            state.written.clear()

    def _review_at(self, steady: float) -> None:
        if steady < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_due = self._host.at(steady, self._ring), steady

    def _ring(self, now: Instant) -> None:
        self._timer, self._timer_due = None, math.inf
        self._review(now)

    def _evaluate(self, news: list[Sample], now: Instant) -> None:
        state, was_sure = self._state, self._has_looked and not self.doubt
        self.doubt = self._read_bad = None
        self._assumed, last = [], state.last
        holds = self._holds(self._condition, now) if self._condition else True
        if holds is None and self.remembers and self._read_bad and last.holds is not None:
            holds = last.holds
            self._assumed.append(f"`while` is still {as_text(holds)}")
        mode = self._mode_by(self._mode, now) if self._mode and holds is not False else state.mode
        if (
            mode is None
            and holds is not False
            and self.remembers
            and self._read_bad
            and last.mode is not None
        ):
            mode = last.mode
            self._assumed.append(f"`by` is still {shown(mode)}")
        state.last = Answers(last.holds if holds is None else holds, last.mode if mode is None else mode)
        if self.doubt is None:
            state.doubt_ends = state.wait_ends = None
        elif state.doubt_ends is None:
            state.doubt_ends = now.steady + (PATIENCE if self._read_bad else 0.0)
        is_patient = state.doubt_ends is not None and now.steady < state.doubt_ends
        if is_patient or (holds, mode) == (state.holds, state.mode):
            return
        if holds or (mode != state.mode and mode is not None):
            state.settles = now.steady + self._settle
            self.stopwatch.start(self._settle, now)
            self._is_past_settling = state.has_settled = False
        state.holds, state.mode, state.is_event = holds, mode, was_sure and not self.doubt
        state.is_old_news = any(each.replayed or each.initial for each in news)

    def _holds(self, condition: Expression, now: Instant) -> bool | None:
        """A PLC's flag often comes as 0 or 1."""
        answer = as_truth(self._answer(condition, now))
        if answer in (True, False):
            return bool(answer)
        self.doubt = self.doubt or f"{condition.source:.120} gave {shown(answer)}, not true or false"
        return None

    def _mode_by(self, expression: Expression, now: Instant) -> Json:
        if (answer := self._answer(expression, now)) is None:
            self.doubt = self.doubt or f"{expression.source:.120} gave {as_text(answer)}"
        return answer

    def _answer(self, expression: Expression, now: Instant) -> Json:
        try:
            return expression.value(None, self._tag, None, now)
        except Failure as failure:
            lacking = self._read_bad and f"{self._read_bad} has no good value"
            self.doubt = self.doubt or lacking or failure.message
            return None

    def _tag(self, name: str) -> Sample:
        sample = self._host.tag(name)
        if sample is None or sample.quality == "bad":
            self._read_bad = name
            return without_value(name, sample)
        return sample
