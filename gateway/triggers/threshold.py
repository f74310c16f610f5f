"""The `threshold` trigger: an alarm with hysteresis, delays and reminders."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, Self

import msgspec
from pydantic import Field, model_validator

from connectors.contract import Json, Sample, Tag
from connectors.settings import Duration, Period, TagSettings, ValueSettings
from gateway.core.clock import Instant, iso
from gateway.core.device_clock import PLAINLY_LATE, DeviceClock
from gateway.core.expressions import LOOK_EVERY, Expression
from gateway.core.failure import Failure
from gateway.core.logic import as_truth
from gateway.core.message import plain
from gateway.core.names import TagSelectors
from gateway.core.number_filters import shown
from gateway.core.sandbox import without_value
from gateway.core.steps import StepHost
from gateway.tags.table import is_unheard
from gateway.triggers.alarm import Alarm, SavedDelay, Side, Timing
from gateway.triggers.base import Awaited, Receiver, Trigger, alarm_key, tag_of
from gateway.triggers.gate import PATIENCE
from gateway.triggers.gate_past import Spell
from gateway.triggers.tagged import (
    WHOLE,
    State,
    States,
    TagExpression,
    TagTrigger,
    TagTriggerSettings,
    declared_kind,
    slack,
    some_of,
)

_START = "#start"
"""The key under which it saves that it has yet to judge anything since its gate was shut."""
_FOR_BOOLEANS = "give `above: 0` to raise on true, or `below: 1` on false, without hysteresis"


class ThresholdSettings(TagTriggerSettings):
    """Raises an alarm when a limit is passed or a condition comes true, and clears it afterwards."""

    type: Literal["threshold"]
    tags: TagSelectors = Field(default_factory=list)
    """The tags to hold against the limits, each with its own alarm. Not needed with `value` or `if`."""
    value: TagExpression | None = None
    """A number worked out from `$tags`, such as a difference, to hold against the limits."""
    above: float | None = None
    """Raise when the value is higher than this."""
    below: float | None = None
    """Raise when the value is lower than this."""
    hysteresis: float = Field(default=0.0, ge=0)
    """How far back inside the limit the value must come to clear."""
    if_: TagExpression | None = Field(default=None, alias="if")
    """Instead of limits: raise when this expression over `$tags` is true."""
    clear_if: TagExpression | None = None
    """With `if`: stay raised until this is true too, which gives it hysteresis."""
    on_delay: Duration = 0.0
    """How long the alarm condition must hold without a break before it is raised."""
    off_delay: Duration = 0.0
    """How long it must be gone without a break before it is cleared."""
    repeat: Period | None = None
    """Send `raised` again this often while it lasts."""
    send: States = Field(default=["raised", "cleared"])
    """Which messages to send: `raised`, `cleared` or both."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        has_limit = self.above is not None or self.below is not None
        if self.if_ and (has_limit or self.value or self.hysteresis):
            raise ValueError("`if` replaces above, below, value and hysteresis; for hysteresis use `clearIf`")
        if not self.if_ and not has_limit:
            raise ValueError("give a limit (`above` or `below`) or a condition (`if`)")
        if self.clear_if and not self.if_:
            raise ValueError("`clearIf` goes with `if`; with a limit use `hysteresis`")
        if self.above is not None and self.below is not None and self.below + self.hysteresis > self.above:
            raise ValueError("`below` must be lower than `above`, by at least the hysteresis")
        if not self.tags and any(e.computes_keys_of("$tags") for e in self.expressions()):
            raise ValueError("the expression works out the names of its tags, so list them under `tags`")
        if not self.selectors() and not any(expression.uses_time for expression in self.expressions()):
            raise ValueError('give `tags`, or an expression that reads one: $tags["oven.temp"].value')
        return self

    def expressions(self) -> list[Expression]:
        return [expression for expression in (self.value, self.if_, self.clear_if) if expression]

    def selectors(self) -> Sequence[str]:
        mentioned = (name for expression in self.expressions() for name in expression.keys_of("$tags"))
        return list(dict.fromkeys([*self.tags, *mentioned]))

    @property
    def needs_repeats(self) -> bool:
        return any(expression.uses_time for expression in self.expressions())

    def side_of(self, value: float, raised: Side) -> Side:
        """Where a value is, given where the alarm is now."""
        if self.above is not None and value > self.above:
            return "above"
        if self.below is not None and value < self.below:
            return "below"
        reach = self.hysteresis - slack(value, self.hysteresis)
        if raised == "above" and self.above is not None and self.above - value < reach:
            return raised
        if raised == "below" and self.below is not None and value - self.below < reach:
            return raised
        return "normal"

    @property
    def rule(self) -> str:
        """What it works out from its tags. Under another rule, a saved value says nothing."""
        return repr([each.source for each in self.expressions()])

    @property
    def takes_booleans(self) -> bool:
        """Whether going between false and true, as 0 and 1, crosses a limit both ways."""
        return all(self.side_of(1 - bit, side := self.side_of(bit, "normal")) != side for bit in (0, 1))

    def objection_to(self, tag: TagSettings, value: ValueSettings) -> str | None:
        kind = None if self.expressions() else declared_kind(tag, value)
        if kind == "booleans":
            why = "it gives booleans, which never cross this limit"
            return None if self.takes_booleans else f"{why}; {_FOR_BOOLEANS}"
        return kind and f"it gives {kind}, and a limit needs numbers; compare it in an `if`"

    def most_per_hour(self, tags: float) -> float | None:
        cycle = self.on_delay + (min(self.off_delay, self.settle) if self.while_ else self.off_delay)
        if self.above is not None and self.below is not None:
            cycle = self.on_delay  # it can go from one limit to the other without clearing
        if not cycle:
            return None
        each = 3600 * len(set(self.send)) / cycle + (3600 / self.repeat if self.repeat else 0)
        return each if self.expressions() else each * tags

    def build(self, host: StepHost) -> Trigger:
        return (ExpressionThreshold if self.expressions() else LimitThreshold)(self, host)


class _Saved(msgspec.Struct, omit_defaults=True):
    """An alarm that is raised or being timed, as it is kept across a restart."""

    side: Side
    since: float
    delay: SavedDelay | None = None
    rule: str | None = None
    """That the delay was for."""


class Threshold(TagTrigger):
    """The base of both thresholds: it holds their alarms, announces them, and saves those that stand."""

    judges_past = True

    def __init__(self, settings: ThresholdSettings, host: StepHost) -> None:
        super().__init__(settings, host)
        self.settings = settings
        self.repeat = settings.repeat
        self._has_delay = bool(settings.on_delay or settings.off_delay)
        self._alarms: dict[str, Alarm] = {}
        self._restored: dict[str, _Saved] = {}
        self._takes_booleans = settings.takes_booleans
        self.earlier: dict[str, Timing] = {}
        """From the trigger that this one replaced, until each alarm has been carried on."""
        self._judged: set[str] | None = None
        """The alarms that have had a value since the gate was last seen shut, if it ever was."""
        self._is_in_past = False
        self._was_shut = False
        """Whether the gate was shut before a restart, and has not opened since."""
        self._began: dict[str, float] = {}
        """When each delay began that an outage interrupted and a stop then ended."""
        self._stood_down: dict[str, tuple[Side, float]] = {}
        """The side of each alarm that a stop has ended, and the steady time of that."""

    def take_over(self, earlier: Self) -> None:
        super().take_over(earlier)
        self._began = {key: each for key, each in earlier._began.items() if key in earlier.retracers}
        self._stood_down = {
            key: each for key, each in earlier._stood_down.items() if key in earlier.retracers
        }
        alarms = earlier._alarms.items()
        self.earlier = {key: old.timing() for key, old in alarms if old.delay or old.side != "normal"}

    def delay_before(self, side: Side) -> float:
        return self.settings.off_delay if side == "normal" else self.settings.on_delay

    def tags_of(self, alarm: Alarm) -> Sequence[str]:
        return [alarm.key] if alarm.key else self.settings.selectors()

    def forget(self, tag: Tag) -> bool:
        super().forget(tag)
        self.earlier.pop(tag.name, None)
        self._stood_down.pop(tag.name, None)
        self._began.pop(tag.name, None)
        if self._judged:
            self._judged.discard(tag.name)
        was_raised = self._restored.pop(tag.name, None) is not None
        if (alarm := self._alarms.pop(tag.name, None)) is None:
            return was_raised
        alarm.cancel_timers()
        return alarm.side != "normal" or alarm.is_timed

    def resume(self, now: Instant) -> None:
        """A value that the gate held back counts from when that opened."""
        assert self.gate
        self._was_shut = False
        for alarm in self._alarms.values():
            alarm.stopwatch.catch_up(self.gate.stopwatch)

    def pause(self, now: Instant) -> None:
        for alarm in self._alarms.values():
            if alarm.is_timed and alarm.key in self.retracers:
                self._cut_short(alarm, now)
            elif alarm.interruption and alarm.interruption.side != "normal":
                self._tell_if_due(alarm, now)
            alarm.pause(now)

    def _cut_short(self, alarm: Alarm, now: Instant) -> None:
        """The gate has shut by the gateway's clock, while the alarm's tags may be far behind that."""
        ends = alarm.stopwatch.ends
        if alarm.interruption and alarm.interruption.side != "normal":
            self._began[alarm.key] = ends - self.settings.on_delay
        elif alarm.delay and ends <= min(now.steady, alarm.stopwatch.due - PLAINLY_LATE):
            alarm.began_replayed = True
            alarm.switch(now)

    def _tell_if_due(self, alarm: Alarm, now: Instant) -> None:
        """The gate has shut on an interrupted delay, which no backlog will take up again."""
        ends = alarm.stopwatch.ends
        if behind := [
            tag for tag in self.tags_of(alarm) if ends <= now.steady and self.has_left_behind(tag, ends)
        ]:
            self.tell_not_judged(behind[0])

    def note_gate(self, now: Instant) -> None:
        assert self.gate
        if not self.is_watching and self.gate.is_live and self._judged != set():
            self._judged = set()
            self.host.changed(_START)

    def heeds_retained(self, alarm: Alarm, seen: Side | None) -> bool:
        """A start judges the current value, even if an outage has left only a retained one."""
        if alarm.heeds_retained(seen) or (self._judged is not None and alarm.key not in self._judged):
            return True
        alarm.is_contradicted = seen not in (None, alarm.side)
        return False

    def note_judged(self, alarm: Alarm) -> None:
        if self._judged is not None and self.is_watching:
            if not self._judged:
                self.host.changed(_START)
            self._judged.add(alarm.key)

    @abstractmethod
    def side_at(self, sample: Sample, now: Instant) -> Side | None:
        """The side that a tag's current sample puts its alarm on, without judging it."""

    @abstractmethod
    def judge_values(self, last: Sample, values: Mapping[str, Sample], now: Instant) -> None:
        """Judge, as old news, samples that are no longer the current ones."""

    def begin_past(self, last: Sample, spell: Spell, values: Mapping[str, Sample], now: Instant) -> None:
        alarm = self.alarm(self.alarm_key_of(last.tag.name))
        if self._was_sent(alarm, last, spell, now):
            return
        alarm.stopwatch.go_to(spell.since, now)
        with self._in_past(alarm, spell.until - spell.since, now):
            self.judge_values(last, values, now)

    def resume_past(self, last: Sample, spell: Spell, values: Mapping[str, Sample], now: Instant) -> None:
        began = self._began.pop(self.alarm_key_of(last.tag.name), -math.inf)
        if began > spell.since - PLAINLY_LATE:
            self.begin_past(last, Spell(True, began, spell.until), values, now)

    def judge_past(self, sample: Sample, taken: float, spell: Spell, now: Instant) -> None:
        alarm = self.alarm(self.alarm_key_of(sample.tag.name))
        if self._was_sent(alarm, sample, spell, now):
            return
        self._stood_down.pop(alarm.key, None)
        with self._in_past(alarm, spell.until - taken, now):
            super().judge_past(sample, taken, spell, now)

    def _was_sent(self, alarm: Alarm, sample: Sample, spell: Spell, now: Instant) -> bool:
        """Whether people have had this alarm, and its end, since it stood when the spell ended."""
        return self._stood_down.get(alarm.key) == (self.side_at(sample, now), spell.until)

    @contextmanager
    def _in_past(self, alarm: Alarm, left: float, now: Instant) -> Iterator[None]:
        """All that is judged within is old news, and no delay begins that needs more than the time `left`."""
        seen, self._is_in_past = alarm.seen, True
        try:
            yield
        finally:
            self._is_in_past, alarm.began_replayed = False, True
        if alarm.delay and alarm.seen and alarm.seen != seen and left < self.delay_before(alarm.seen):
            alarm.pause(now)

    def end_delays_by(self, clock: DeviceClock, sample: Sample, now: Instant) -> None:
        for alarm in self._alarms.values():
            alarm.end_delay_by(clock, sample, now)

    def end_past(self, tag: str, now: Instant) -> None:
        alarm = self.alarm(self.alarm_key_of(tag))
        if alarm.delay:  # the gate did not cut it short, or it would not have begun
            alarm.switch(now)
        alarm.pause(now)
        if alarm.side != "normal":
            alarm.stand_down(now, replayed=True)

    def might_raise(self, sample: Sample, now: Instant) -> bool:
        """A gate goes by its last answer for a while, so a short restart is no doubt."""
        if self._was_shut and 0 < sample.received - sample.time < PATIENCE:
            return False
        alarm = self.alarm(self.alarm_key_of(sample.tag.name))
        return self.side_at(sample, now) not in (None, "normal", alarm.side)

    def stand_down(self, now: Instant, replayed: bool) -> None:
        self.earlier.clear()
        unheard = self.unheard()
        for alarm in [*self._alarms.values(), *map(self.alarm, unheard)]:
            alarm.pause(now)
            if alarm.side != "normal":
                self._stood_down[alarm.key] = alarm.side, now.steady
                alarm.evidence = self._evidence_now(alarm)
                alarm.stand_down(now, replayed)
        for key in unheard:
            del self._alarms[key]

    def _evidence_now(self, alarm: Alarm) -> Json:
        if alarm.key:
            return self.host.tag(alarm.key) or {"tag": alarm.key, "value": None}
        read = (name for each in self.settings.expressions() for name in each.keys_of("$tags"))
        samples = {name: self.host.tag(name) for name in read}
        return {"value": None, "tags": {name: each and each.value for name, each in samples.items()}}

    def unheard(self) -> list[str]:
        return sorted(self._restored, key=lambda key: self._restored[key].since)

    def timed(self, alarm: Alarm, tag: Tag, receive: Receiver) -> Receiver:
        if not self._has_delay:
            return receive
        entry = self.host.tag_settings(tag.name)
        is_told = bool(entry and entry.is_told_on_connecting)
        return alarm.timed(receive, tag, self.host.clock_of(tag.name), is_told)

    def can_compare(self, value: Json) -> bool:
        return type(value) is float or type(value) is int or (type(value) is bool and self._takes_booleans)

    def alarm(self, key: str) -> Alarm:
        if key not in self._alarms:
            self._alarms[key] = Alarm(self, key)
        if saved := self._restored.pop(key, None):
            self._alarms[key].side, self._alarms[key].since = saved.side, saved.since
        return self._alarms[key]

    def announce(
        self, alarm: Alarm, state: State, side: Side, now: Instant, replayed: bool, is_repeat: bool = False
    ) -> None:
        if state not in self.settings.send:
            return
        result = {"state": state, **plain(alarm.evidence), "since": iso(alarm.since), "repeat": is_repeat}
        if state == "cleared" and alarm.seen is None:
            result["watching"] = False
        if side != "if":
            result |= {"side": side, "limit": self.settings.above if side == "above" else self.settings.below}
        self.report(result, [alarm.key] if alarm.key else result["tags"], now, replayed or self._is_in_past)

    def raised(self) -> list[tuple[str | None, float | None]]:
        return [(key or None, alarm.since) for key, alarm in self._alarms.items() if alarm.side != "normal"]

    def alarm_of(self, result: Json) -> str | None:
        if result.get("state") != "raised":
            return None
        return alarm_key(result.get("tag", WHOLE), result["since"])

    def is_outdated(self, result: Json) -> bool:
        key = result.get("tag", WHOLE)
        alarm = self._alarms.get(key) or self._restored.get(key)
        is_raised = alarm is not None and alarm.side == result.get("side", "if")
        return bool(result.get("state") == ("cleared" if is_raised else "raised"))

    def fire_standing_again(self, alarm: str, now: Instant) -> bool | None:
        key = tag_of(alarm)
        state = self._alarms.get(key) or self._restored.get(key)
        if state is None or state.side == "normal" or alarm != alarm_key(key, iso(state.since)):
            return False
        if isinstance(state, _Saved) or state.seen != state.side:
            return None
        self.announce(
            state, "raised", state.side, now, state.replayed or state.began_replayed, is_repeat=True
        )
        return True

    def save_own(self, key: str) -> bytes | None:
        if key == _START:
            return b"true" if self._judged == set() else None
        if key in self._restored:
            return msgspec.json.encode(self._restored[key])
        if (alarm := self._alarms.get(key)) is None:
            return None
        if delay := alarm.saved_delay():
            return msgspec.json.encode(_Saved(alarm.side, alarm.since, delay, self.settings.rule))
        return None if alarm.side == "normal" else msgspec.json.encode(_Saved(alarm.side, alarm.since))

    def restore_own(self, key: str, saved: bytes, now: Instant) -> None:
        if key == _START:
            self._judged, self._was_shut = (set(), True) if self.gate else (None, False)
            return
        state, settings = msgspec.json.decode(saved, type=_Saved), self.settings
        rule = {"above": settings.above, "below": settings.below, "if": settings.if_}.get(state.side)
        if rule is not None and (key == WHOLE) == self._has_one_alarm:
            self._restored[key] = _Saved(state.side, state.since)
            if key in self._alarms:
                self.alarm(key)
        else:
            self.host.changed(key)
        if (delay := state.delay) and (key == WHOLE or self.selects(Tag(key, delay.entry))):
            self._restore_delay(key, state, delay, now)

    def _restore_delay(self, key: str, state: _Saved, delay: SavedDelay, now: Instant) -> None:
        """It outlasts an edit of the limits if its value is still on the same side of them."""
        settings = self.settings
        if state.rule != settings.rule:
            if delay.side != "normal" and key not in self.earlier:
                self.tell_not_judged(key or "The expression", "the trigger was edited before its delay ended")
        elif self.delay_before(delay.side) and (
            settings.if_ or settings.side_of(plain(delay.evidence)["value"], state.side) == delay.side
        ):
            self.alarm(key).restore_delay(delay, now)

    def explain(self, now: Instant) -> str:
        def named(alarms: list[Alarm]) -> str:
            return some_of(alarm.key or "the expression" for alarm in alarms)

        alarms = list(self._alarms.values())
        if delayed := [alarm for alarm in alarms if alarm.delay]:
            return f"Waiting out the on or off delay for {named(delayed)}."
        if raised := [alarm for alarm in alarms if alarm.side != "normal"]:
            return f"Already raised for {named(raised)}, and waiting for that to clear."
        if not any(alarm.seen for alarm in alarms):
            return f"Waiting for good, live data from {some_of(self.settings.selectors())}."
        if self.settings.if_:
            return f"Waiting for {self.settings.if_.source} to be true."
        limits = {"above": self.settings.above, "below": self.settings.below}
        passed = " or ".join(f"{side} {limit:g}" for side, limit in limits.items() if limit is not None)
        return f"Waiting for {named(alarms)} to go {passed}."


class LimitThreshold(Threshold):
    """Holds each tag's value against the limits, with an alarm for each tag."""

    def awaited(self, now: Instant) -> Iterator[Awaited]:
        for name, alarm in self._alarms.items():
            if alarm.is_contradicted:
                yield Awaited(name, alarm.is_expected, needs_live=True)
            elif (
                alarm.seen is None
                and (alarm.is_expected or alarm.is_held_up)
                and is_unheard(self.host.tag(name))
            ):
                yield Awaited(name, alarm.is_held_up)

    def watch(self, tag: Tag) -> Receiver:
        settings, alarm = self.settings, self.alarm(tag.name)
        low = -math.inf if settings.below is None else settings.below
        high = math.inf if settings.above is None else settings.above
        alarm.is_expected = self.is_named(tag) or not self.host.is_member(tag)
        judge = self.timed(alarm, tag, self._judge)
        clock = self.host.clock_of(tag.name) if self._has_delay else None

        def receive(sample: Sample, now: Instant) -> None:
            value = sample.value
            is_numeric = type(value) is float or type(value) is int
            if not (is_numeric and low <= value <= high and alarm.seen == alarm.side == "normal"):
                judge(sample, now)
            elif clock and clock.dating.is_dated:
                clock.lateness(sample, now)  # so that it is known when a delay begins

        return receive

    def _judge(self, sample: Sample, now: Instant) -> None:
        name, value = sample.tag.name, sample.value
        alarm, unusable = self._alarms[name], self.host.unusable
        is_numeric = type(value) is float or type(value) is int
        if not is_numeric:
            sample = self.unquoted(sample)
            value = sample.value
        seen = self.settings.side_of(value, alarm.side) if is_numeric or self.can_compare(value) else None
        if sample.retained and not self.heeds_retained(alarm, seen):
            return
        if seen and self.gate:
            self.note_judged(alarm)
        if seen and unusable.tags:
            unusable.remove(name, now)
        elif not seen and sample.quality != "bad":
            self.refuse(sample, "a number", _FOR_BOOLEANS if type(value) is bool else None)
        alarm.observe(seen, sample, sample.replayed, sample.initial, now)

    def side_at(self, sample: Sample, now: Instant) -> Side | None:
        value, raised = self.unquoted(sample).value, self.alarm(sample.tag.name).side
        return self.settings.side_of(value, raised) if self.can_compare(value) else None

    def judge_values(self, last: Sample, values: Mapping[str, Sample], now: Instant) -> None:
        self.alarm(last.tag.name).observe(self.side_at(last, now), self.unquoted(last), True, False, now)


class ExpressionThreshold(Threshold):
    """Works out `value` or `if` whenever one of its tags has a sample, for one alarm in all."""

    def __init__(self, settings: ThresholdSettings, host: StepHost) -> None:
        super().__init__(settings, host)
        self._alarm = self.alarm(WHOLE)
        self._read: dict[str, Json] = {}
        self._read_replayed = self._read_bad = False
        self._past_values: Mapping[str, Sample] = {}
        """What stands in for the current samples, within `judge_values`."""
        self._uses_time = any(expression.uses_time for expression in settings.expressions())

    def start(self, now: Instant) -> None:
        if self._uses_time:
            self.host.at(now.steady + LOOK_EVERY, self._look)

    def _look(self, now: Instant) -> None:
        """Time has passed. What the first look finds came about while nobody was looking."""
        self.host.at(now.steady + LOOK_EVERY, self._look)
        if self.is_watching:
            is_found = self._alarm.seen is None and not (self.gate and self.gate.is_event)
            with suppress(Failure):  # it is a standing problem, and no message was lost
                self._judge(now, replayed=False, is_found=is_found)

    def watch(self, tag: Tag) -> Receiver:
        return self.timed(self._alarm, tag, self._receive)

    def _receive(self, sample: Sample, now: Instant) -> None:
        if not sample.retained or self.heeds_retained(self._alarm, self._side_now(now)):
            self._judge(now, sample.replayed, sample.initial)

    def side_at(self, sample: Sample, now: Instant) -> Side | None:
        return self._side_now(now)

    def judge_values(self, last: Sample, values: Mapping[str, Sample], now: Instant) -> None:
        self._past_values = values
        with suppress(Failure):  # it is a standing problem
            self._judge(now, replayed=True, is_found=False)
        self._past_values = {}

    def awaited(self, now: Instant) -> Iterator[Awaited]:
        if (side := self._side_now(now)) and side != self._alarm.side and self._alarm.is_contradicted:
            yield from (Awaited(name, is_holding_up=True, needs_live=True) for name in self._read)
        elif side is None:
            is_held_up = self._alarm.is_held_up or self._uses_time or len(self.settings.selectors()) > 1
            yield from (Awaited(name, is_held_up) for name, value in self._read.items() if value is None)

    def _side_now(self, now: Instant) -> Side | None:
        self._read = {}
        with suppress(Failure):
            return self._evaluate(now if self._uses_time else None)[0]
        return None

    def _judge(self, now: Instant, replayed: bool, is_found: bool) -> None:
        self._read, self._read_replayed, self._read_bad = {}, replayed, False
        try:
            seen, value = self._evaluate(now if self._uses_time else None)
        except Failure as failure:
            self._alarm.observe(None, None, False, False, now)
            if not self._read_bad:
                self.host.unusable.add(WHOLE, f"The trigger cannot fire: {failure.message}.")
                raise
        else:
            self.note_judged(self._alarm)
            self.host.unusable.remove(WHOLE, now)
            evidence = {"value": value, "tags": self._read}
            # A bad tag's age starts again at a restart or a lost link, which must not clear an alarm.
            is_unsure = self._uses_time and self._read_bad and seen == "normal" and self._alarm.side != seen
            self._alarm.observe(None if is_unsure else seen, evidence, self._read_replayed, is_found, now)

    def _evaluate(self, now: Instant | None) -> tuple[Side, Json]:
        settings, raised = self.settings, self._alarm.side
        if settings.if_:
            if self._holds(settings.if_, now):
                return "if", True
            is_held = raised == "if" and settings.clear_if and not self._holds(settings.clear_if, now)
            return "if" if is_held else "normal", False
        assert settings.value
        value = settings.value.value(None, self._tag, None, now)
        if not self.can_compare(value):
            raise Failure(
                "EXPRESSION_ERROR", f"{settings.value.source:.120} gave {shown(value)}, not a number"
            )
        return settings.side_of(value, raised), value

    def _holds(self, condition: Expression, now: Instant | None) -> bool:
        answer = condition.value(None, self._tag, None, now)
        if not isinstance(answer, bool) and not isinstance(answer := as_truth(answer), bool):
            raise Failure(
                "EXPRESSION_ERROR", f"{condition.source:.120} gave {shown(answer)}, not true or false"
            )
        return answer

    def _tag(self, name: str) -> Sample:
        """`$tags[name]`. A bad tag has no value, or `value != 1` would be true when a link drops."""
        sample = self._past_values.get(name) or self.host.tag(name)
        self._read[name] = sample.value if sample else None
        if sample is not None and sample.replayed:
            self._read_replayed = True
        if sample is None or sample.quality == "bad":
            self._read_bad = True
            return without_value(name, sample)
        return sample
