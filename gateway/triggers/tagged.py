"""The base of triggers on tags: choosing the tags, comparing values, the gate and the lead-up."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, Self, TypeAlias, TypeGuard, TypeVar, final

import msgspec
from pydantic import AfterValidator, Field, model_validator

from connectors.contract import Json, Sample, Tag
from connectors.settings import Duration, Period, TagSettings, ValueSettings, never_blank
from connectors.values import LARGEST_SUMMED, quoted_number
from gateway.core.clock import Instant
from gateway.core.device_clock import COARSEST_STAMP, PLAINLY_LATE, DeviceClock, marks_lost_value
from gateway.core.expressions import Expression, Sees
from gateway.core.message import TRIGGER, Message, Origin, plain
from gateway.core.names import ONE_OR_MANY, TagSelectors
from gateway.core.selection import Selection
from gateway.core.steps import StepHost
from gateway.tags.dating import entries_behind
from gateway.triggers.base import Receiver, Trigger, TriggerSettings
from gateway.triggers.gate import Gate, KeptGate
from gateway.triggers.gate_past import GatePast, Progress, Retracer, Spell
from gateway.triggers.lead_up import LeadUp

CONNECTED_WITHIN = 60.0
"""For this long, a tag that says nothing may only be waiting for its link."""
WHOLE = ""
"""The key of the one alarm that an expression has. Otherwise each tag has its own."""
_GATE = "(gate)"
"""Stands for a tag's name among those that a trigger cannot use, and in what it saves."""


def _gives_values(expression: Expression) -> Expression:
    """A sample is neither true nor false, and differs from the one before even if its value does not."""
    if name := expression.whole_sample:
        raise ValueError(f'$tags["{name:.80}"] is a whole sample; write $tags["{name:.80}"].value')
    return expression


_Thing = TypeVar("_Thing")
TagExpression: TypeAlias = Annotated[Expression, Sees(message=False), AfterValidator(_gives_values)]
State: TypeAlias = Literal["raised", "cleared"]
States: TypeAlias = Annotated[list[State], ONE_OR_MANY, Field(min_length=1)]


def is_number(value: Json) -> TypeGuard[float]:
    """Whether it is a number: not a boolean, and not so large that arithmetic on it would overflow."""
    return (type(value) is float or type(value) is int) and -LARGEST_SUMMED < value < LARGEST_SUMMED


def same(one: Json, other: Json) -> bool:
    """Whether two values are equal. Unlike in Python, true is not 1."""
    return bool(one == other) and (type(one) is bool) == (type(other) is bool)


def slack(value: float, distance: float) -> float:
    """How far binary rounding may put a number from one that is exactly `distance` from `value`."""
    return 1e-9 * distance + 1e-15 * abs(value)


def declared_kind(tag: TagSettings, value: ValueSettings) -> str | None:
    """What the config says that a tag's values are, where that is no number."""
    if tag.carries_events:
        return "events"
    if value.bit is not None or value.data_type == "boolean":
        return "booleans"
    return "text" if value.data_type == "text" else None


def some_of(things: Iterable[_Thing], describe: Callable[[_Thing], str] = str) -> str:
    listed = list(things)
    return ", ".join(map(describe, listed[:3])) + (f" and {len(listed) - 3} more" if len(listed) > 3 else "")


class TagTriggerSettings(TriggerSettings):
    """The settings that all triggers on tags share: which tags, the lead-up and the gate."""

    tags: Annotated[TagSelectors, Field(min_length=1)]
    """The tags to watch: names, globs or families."""
    lead_up: Period | None = None
    """Add the values of this long before to each message, as `leadUp`: up to 60 points a tag."""
    while_: TagExpression | None = Field(default=None, alias="while")
    """Watch only while this expression over `$tags` is true."""
    settle: Duration = 0.0
    """How long to wait before watching, once `while` has come true."""

    _given = never_blank("while_")

    @model_validator(mode="after")
    def _gate_can_work(self) -> Self:
        if self.settle and not (self.gate_expressions() or self.pauses_for_writes):
            raise ValueError("`settle` goes with `while`, which says when the settling time begins")
        for expression in self.gate_expressions():
            if expression.computes_keys_of("$tags") or not (
                expression.keys_of("$tags") or expression.uses_time
            ):
                example = '$tags["pump.running"].value'
                raise ValueError(
                    f"{expression.source!r:.120} must name each tag that it reads, as in {example}"
                )
        return self

    @property
    def mode(self) -> Expression | None:
        """What tells the plant's modes apart. A change of its value begins the settling time too."""
        return None

    @property
    def holds_back(self) -> bool:
        """Whether it leaves out the last samples before a stop or a change of mode."""
        return False

    def selectors(self) -> Sequence[str]:
        return self.tags

    def gate_expressions(self) -> list[Expression]:
        return [expression for expression in (self.while_, self.mode) if expression]


@dataclass(slots=True)
class _Gated:
    """A watched tag behind a gate."""

    trigger: "TagTrigger"
    gate: Gate
    clock: DeviceClock
    retracer: Retracer | None
    receive: Receiver
    held: Sample | None = None
    """Its latest sample, if that came while the gate was shut."""
    is_due: bool = False
    """Whether the gate has opened, and the trigger has yet to be given the tag's value."""
    is_bad: bool = True
    last: Sample | None = None
    """Its sample before the one that is being shown."""
    lost: Sample | None = None
    """Its last good sample, while the gateway has lost its value."""
    has_told: bool = False
    """Whether people know that the samples which are being dropped may have been in alarm."""

    def offer(self, sample: Sample, now: Instant) -> None:
        """Give a sample to `receive`, if the gate lets it through."""
        gate, receive = self.gate, self.receive
        if self.trigger.owes_values:
            self.trigger.judge_steady_values(gate, self.clock, sample, now)
        before, self.last = self.last, sample
        if gate.wants_samples:
            gate.show(self.clock, sample, now)
        if self.is_bad != (sample.quality == "bad"):
            self.is_bad, self.lost = not self.is_bad, before if marks_lost_value(sample) else None
            if gate.doubt and not self.is_bad:
                if sample.replayed and not (sample.retained or self.retracer):
                    gate.carry_on(now)
                gate.await_answer(now)
        if self.retracer and self.retracer.takes(self.clock, sample, now):
            self.held, self.is_due = None, False
        elif gate.is_open or self.trigger.hears_while_shut:
            self.held, self.is_due, self.has_told = None, False, False
            receive(sample, now)
        else:
            self._hold(sample, now)

    def _hold(self, sample: Sample, now: Instant) -> None:
        """Keep a sample back. People are told if the gate may have been open when it was taken."""
        self.held, trigger = sample, self.trigger
        trigger.host.drop("not watching")
        late = self.clock.lateness(sample, now) if self.clock.dating.is_dated else None
        if sample.retained or not (sample.replayed or (late and late > PLAINLY_LATE)):
            self.has_told = False
        elif not (self.has_told or self.retracer or self.clock.is_repeat):
            taken = -math.inf if late is None else now.steady - late
            if trigger.has_left_behind(sample.tag.name, taken):
                self.has_told = trigger.tell_if_lost(sample, now)


class TagTrigger(Trigger, ABC):
    """A trigger that judges the samples of tags. It puts the gate and the lead-up in front of `watch`."""

    hears_while_shut = False
    """Whether it takes samples while its gate is shut, and itself sees to it that they raise nothing."""
    judges_past = False
    """Whether it can raise and end an alarm of a backlog while its gate is shut."""

    def __init__(self, settings: TagTriggerSettings, host: StepHost) -> None:
        self.host = host
        self.lead_up = LeadUp(settings.lead_up) if settings.lead_up else None
        self.emit = self._emit_with_lead_up if self.lead_up else host.emit
        """Sends a message whose result is a sample."""
        if settings.gate_expressions() or settings.pauses_for_writes:
            self.gate = Gate(settings.while_, settings.mode, settings.settle, host, self._follow_gate)
        self.is_watching = self.gate is None or self.gate.is_open
        self.owes_values = False
        """Whether a backlog may show that the gate has been open with values that were not judged."""
        self._opening = math.inf
        """Tells the gate's last opening from the next: when the settling before it was due."""
        self._has_stood_down = False
        self._watched_mode: Json = None
        self._kept_gate: KeptGate | None = None
        self._selection = Selection(settings.selectors())
        self._gated: dict[str, _Gated] = {}
        self._gate_tags, self._has_condition = settings.gate_tags(), settings.while_ is not None
        self._has_one_alarm = bool(settings.expressions())
        self.retracers: dict[str, Retracer] = {}
        """By alarm, where a broker's backlog would leave the gate behind."""
        self._earlier_progress: dict[str, Progress] = {}

    @abstractmethod
    def watch(self, tag: Tag) -> Receiver:
        """What judges each sample of one tag. `receiver` adds the gate and the lead-up to it."""

    def pause(self, now: Instant) -> None:
        """The gate has shut."""

    def note_gate(self, now: Instant) -> None:
        """Anything about the gate may have changed. Called after `pause`, and before `resume`."""

    def stand_down(self, now: Instant, replayed: bool) -> None:
        """The gate is shut and `while` is known to be false, which ends every alarm."""

    def resume(self, now: Instant) -> None:
        """The gate has opened."""

    def begin_past(self, last: Sample, spell: Spell, values: Mapping[str, Sample], now: Instant) -> None:
        """A backlog has reached a moment at which the gate opened. `values` are its tags' from then."""
        if self.is_watching and last is self.host.tag(last.tag.name):
            self._gated[last.tag.name].receive(last, now)

    def resume_past(self, last: Sample, spell: Spell, values: Mapping[str, Sample], now: Instant) -> None:
        """A backlog begins in the open spell in which its link was lost, and which has since ended."""

    def judge_past(self, sample: Sample, taken: float, spell: Spell, now: Instant) -> None:
        """Judge a sample of a backlog that was taken in an open spell, which is over."""
        if self.is_watching or self.judges_past:
            self._gated[sample.tag.name].receive(sample, now)
        else:
            why = "the trigger had stopped watching when its backlog came"
            self.host.lose("backlog not judged", f"{sample.tag.name}: {why}")

    def end_delays_by(self, clock: DeviceClock, sample: Sample, now: Instant) -> None:
        """End each delay that was over when a sample, of whatever tag, was taken."""

    def end_past(self, tag: str, now: Instant) -> None:
        """The tag's backlog has reached a moment at which the gate shut."""

    def might_raise(self, sample: Sample, now: Instant) -> bool:
        """Whether a sample that is not judged could be part of an alarm that people have not heard of."""
        return False

    def tell_if_lost(self, sample: Sample, now: Instant) -> bool:
        """Tell people if a late sample may be an alarm that the shut gate loses. Returns whether it did."""
        if self.is_watching or not self.might_raise(sample, now):
            return False
        self.tell_not_judged(sample.tag.name)
        return True

    def tell_not_judged(self, tag: str, why: str = "it is not known whether `while` was true then") -> None:
        self.host.lose(
            "backlog not judged",
            f"{tag} may have been in alarm during an outage, but {why}. Look at its history.",
        )

    def has_left_behind(self, tag: str, taken: float) -> bool:
        """Whether anything that the gate reads, and the tag's backlog does not bring, has changed since."""
        brokers = self._brokers_of(tag)
        others = (name for name in self._gate_tags if not self._connections_of([name]) <= brokers)
        return bool(self.gate and brokers and self.gate.has_changed(others, taken))

    def alarm_key_of(self, tag: str) -> str:
        return WHOLE if self._has_one_alarm else tag

    def selects(self, tag: Tag) -> bool:
        return tag in self._selection

    def is_named(self, tag: Tag) -> bool:
        return tag.name in self._selection.names

    def receiver(self, tag: Tag) -> Receiver:
        if (gate := self.gate) and not self.selects(tag):
            return partial(self._show_gate, gate, self.host.clock_of(tag.name))
        receive = self._behind(gate, tag) if gate else self.watch(tag)
        if self.lead_up:
            return self.lead_up.recording(tag, receive, self.host.clock_of(tag.name))
        return receive

    def take_over(self, earlier: Self) -> None:
        if self.lead_up and earlier.lead_up:
            self.lead_up.take_over(earlier.lead_up, self.host.tag)
        if self.gate and earlier.gate:
            self.gate.take_over(earlier.gate)
            self._earlier_progress = {key: each.progress for key, each in earlier.retracers.items()}

    def forget(self, tag: Tag) -> bool:
        self._gated.pop(tag.name, None)
        if retracer := self.retracers.pop(tag.name, None) or self.retracers.get(WHOLE):
            retracer.forget(tag.name)
        if self.lead_up:
            self.lead_up.forget(tag.name)
        return False

    @final
    def save(self, key: str) -> bytes | None:
        if key != _GATE:
            return self.save_own(key)
        return msgspec.json.encode(self._kept_gate) if self._kept_gate else None

    @final
    def restore(self, key: str, saved: bytes, now: Instant) -> None:
        if key != _GATE:
            self.restore_own(key, saved, now)
        elif self.gate:
            self.gate.recall(msgspec.json.decode(saved, type=KeptGate))
            self._keep_gate(self.gate)

    def save_own(self, key: str) -> bytes | None:
        """As `save`, for all but the gate."""
        return None

    def restore_own(self, key: str, saved: bytes, now: Instant) -> None:
        """As `restore`, for all but the gate."""

    def _keep_gate(self, gate: Gate) -> None:
        if (kept := gate.to_keep) != self._kept_gate and kept.sources and kept.holds is not None:
            self._kept_gate = kept
            self.host.changed(_GATE)

    def is_declared_text(self, tag: Tag) -> bool:
        entry = self.host.tag_settings(tag.name)
        return entry is not None and entry.value_settings(tag.name)[0].data_type == "text"

    def unquoted(self, sample: Sample) -> Sample:
        """A sample whose text plainly is a number, with that number. Any other as it is."""
        number = quoted_number(sample.value) if type(sample.value) is str else None
        if number is None or self.is_declared_text(sample.tag):
            return sample
        return msgspec.structs.replace(sample, value=number)

    def refuse(self, sample: Sample, wanted: str, fix: str | None = None) -> None:
        """Count a value that it cannot use, and make that a problem until `host.unusable.remove`."""
        name = sample.tag.name
        self.host.drop(f"not {wanted}")
        if name not in self.host.unusable.tags:
            shown = msgspec.json.encode(sample.value).decode()
            text = f"{name} gives {shown:.60}, which is not {wanted}, so the trigger cannot fire for it"
            self.host.unusable.add(name, f"{text}; {fix}." if fix else f"{text}.")

    def report(self, result: dict[str, Json], tags: Iterable[str], now: Instant, replayed: bool) -> None:
        """Send a finding about some tags."""
        if self._has_stood_down:
            result["watching"] = False
        if self.lead_up:
            result["leadUp"] = self.lead_up.of(tags, now)
        self.host.emit(Message(TRIGGER, result, Origin(now, replayed)), now)

    def _behind(self, gate: Gate, tag: Tag) -> Receiver:
        clock, retracer = self.host.clock_of(tag.name), self._retracer_of(tag.name)
        gated = self._gated[tag.name] = _Gated(self, gate, clock, retracer, self.watch(tag))
        return gated.offer

    def _show_gate(self, gate: Gate, clock: DeviceClock, sample: Sample, now: Instant) -> None:
        if self.owes_values:
            self.judge_steady_values(gate, clock, sample, now)
        gate.show(clock, sample, now)

    def judge_steady_values(self, gate: Gate, clock: DeviceClock, sample: Sample, now: Instant) -> None:
        """If a sample was taken well after the gate opened, judge the values that held until then."""
        if not gate.stopwatch.note(clock, sample, now):
            return
        opened, late = gate.stopwatch.ends, clock.lateness(sample, now) or 0.0
        is_live_batch = clock.dating.comes_in_batches and not sample.replayed
        if is_live_batch or now.steady - late - opened <= COARSEST_STAMP:
            return
        self.owes_values = False
        values = self._values_until(sample)
        for name, last in values.items():
            if (self._gated[name].is_due or not self.is_watching) and not last.retained:
                self.begin_past(last, Spell(True, opened), values, now)
        self.end_delays_by(clock, sample, now)

    def is_unchanged_by(self, sample: Sample, tag: str) -> bool:
        """Whether a sample is of a backlog that would by now have brought any change of a lost tag."""
        if sample.retained or not sample.replayed:
            return False
        gated, settings = self._gated.get(tag), self.host.tag_settings(tag)
        last = gated.last if gated else None
        if (last and (last.replayed or not marks_lost_value(last))) or (settings and settings.max_age):
            return False
        return not self._brokers_of(tag).isdisjoint(self._connections_of([sample.tag.name]))

    def _values_until(self, sample: Sample) -> dict[str, Sample]:
        """By tag, the last sample. A backlog goes on from the one before its outage."""
        return {
            name: each.lost if each.lost and self.is_unchanged_by(sample, name) else each.last
            for name, each in self._gated.items()
            if each.last
        }

    def _judge_lost_values(self, gate: Gate, now: Instant) -> None:
        """A start in a backlog judges the values that the backlog has so far left as they were."""
        for sample in filter(None, map(self.host.tag, self._gate_tags)):
            values = self._values_until(sample) if sample.replayed else {}
            for name, last in values.items():
                if (
                    last is self._gated[name].lost
                    and (current := self.host.tag(name))
                    and current.value is None
                ):
                    self.begin_past(last, Spell(True, gate.stopwatch.ends), values, now)

    def _retracer_of(self, tag: str) -> Retracer | None:
        if self.hears_while_shut or not self._has_condition or not self._past_for(tag):
            return None
        if (key := self.alarm_key_of(tag)) not in self.retracers:
            progress = self._earlier_progress.pop(key, None) or Progress()
            self.retracers[key] = Retracer(partial(self._past_for, tag), self, progress)
        return self.retracers[key]

    def _past_for(self, tag: str) -> GatePast | None:
        """The gate's past, if the tag can have a backlog that brings none of the gate's own tags."""
        brokers = self._brokers_of(tag)
        is_apart = brokers and brokers.isdisjoint(self._connections_of(self._gate_tags))
        return self.gate.past if self.gate and is_apart else None

    def _brokers_of(self, tag: str) -> set[str]:
        return {
            each.connection for each in entries_behind([tag], self.host.tag_settings) if each.topic_filter
        }

    def _connections_of(self, tags: Iterable[str]) -> set[str]:
        return {each.connection for each in entries_behind(tags, self.host.tag_settings)}

    def _follow_gate(self, now: Instant) -> None:
        gate = self.gate
        assert gate
        has_shut = self.is_watching and (not gate.is_open or gate.mode != self._watched_mode)
        if has_shut or (gate.is_stopped and not self._has_stood_down):
            for sample in filter(None, map(self.host.tag, self._gate_tags)):
                self.end_delays_by(self.host.clock_of(sample.tag.name), sample, now)
        if has_shut:
            self.is_watching = False
            self.pause(now)
            self.host.paused(self._gated, now)
        self.note_gate(now)
        self._keep_gate(gate)
        if self._has_stood_down != gate.is_stopped:
            self._has_stood_down = gate.is_stopped
            if gate.is_stopped:
                self.stand_down(now, gate.is_old_news or not gate.is_event)
        if not self.is_watching:
            self.owes_values = self.judges_past and (gate.is_open or gate.is_settling)
        if gate.is_open and not self.is_watching:
            self.is_watching, self._watched_mode = True, gate.mode
            self.resume(now)
            self._expect_current_values(now)
        if self.judges_past and gate.is_open and not gate.doubt and self._opening != gate.stopwatch.due:
            self._opening = gate.stopwatch.due
            self._judge_lost_values(gate, now)
        self._show_problem(gate.problem(now), now)

    def _show_problem(self, problem: str | None, now: Instant) -> None:
        """While every watched tag is bad too, as when a link is down, the gate makes no difference."""
        unusable = self.host.unusable
        if problem is None:
            unusable.remove(_GATE, now)
        elif problem != unusable.tags.get(_GATE) and not all(each.is_bad for each in self._gated.values()):
            unusable.add(_GATE, problem)

    def _expect_current_values(self, now: Instant) -> None:
        """A steady value may never be sent again. The rest of the batch comes first, as it may be newer."""
        for name, gated in self._gated.items() if not self.hears_while_shut else ():
            sample, entry = self.host.tag(name), self.host.tag_settings(name)
            gated.is_due = bool(sample and entry and self.expect_current(sample.tag, entry))
        self.host.at(now.steady, self._give_current_values)

    def _give_current_values(self, now: Instant) -> None:
        gate = self.gate
        assert gate
        self.owes_values &= not gate.is_open
        for name, gated in self._gated.items() if gate.is_open else ():
            held, is_due = gated.held, gated.is_due and not (gated.retracer and gated.retracer.is_retracing)
            gated.held, gated.is_due = None, False
            if is_due and (sample := held or self.host.tag(name)) and (held or sample.quality != "bad"):
                is_found = gate.is_old_news or (not gate.is_event and (held is None or held.initial))
                gated.receive(msgspec.structs.replace(sample, initial=is_found), now)

    def _emit_with_lead_up(self, message: Message, now: Instant, /) -> None:
        assert self.lead_up
        result = plain(message.result)
        result["leadUp"] = self.lead_up.of([result["tag"]], now)
        self.host.emit(Message(TRIGGER, result, message.origin, metadata=message.metadata), now)
