"""The `anomaly` trigger: a control chart for each tag of a group, and one message for each episode."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import msgspec
from pydantic import Field, PlainSerializer, PlainValidator

from connectors.contract import Json, Sample, Tag
from connectors.settings import TagSettings, ValueSettings, parse_duration
from gateway.core.clock import Instant
from gateway.core.steps import StepHost
from gateway.triggers.base import Receiver, Trigger, alarm_key, tag_of
from gateway.triggers.chart import FAST_SPAN, FEWEST_TO_LEARN, RECENT_SPAN, RUN, Chart, Limits
from gateway.triggers.tagged import TagTrigger, TagTriggerSettings, declared_kind, is_number, some_of

QUIET = 50
"""Signals belong to one episode unless this many samples a tag lie between them."""
SETTLING = 2 * FAST_SPAN
WORSENING = 3.0
"""Within an episode, only a shift this many times the one that it settled at is news."""
SIDE_EFFECT = 2.0
"""A fault disturbs its neighbours: while one tag is out, another must move this many times as far."""
LONGEST_WAIT = 5.0
MOST_NAMED = 20
SAVE_EVERY = 300.0
_LONG_AGO = -1e12


@dataclass(frozen=True)
class Seconds:
    seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.3f}s"


def _count_or_duration(value: object) -> int | Seconds:
    if isinstance(value, str):
        return Seconds(parse_duration(value))
    if type(value) is int and value >= FEWEST_TO_LEARN:
        return value
    raise ValueError(f"give a number of samples from {FEWEST_TO_LEARN} up, or a duration such as 30m")


class AnomalySettings(TagTriggerSettings):
    """Learns how a group of tags behaves, then fires once each time that they stop doing so."""

    type: Literal["anomaly"]
    learn: Annotated[
        int | Seconds,
        PlainValidator(_count_or_duration, json_schema_input_type=int | str),
        PlainSerializer(lambda learn: learn if isinstance(learn, int) else str(learn)),
    ] = 400
    """How much normal running to learn from: a number of samples of each tag, or a duration."""
    sensitivity: float = Field(default=1.0, ge=0.1, le=10)
    """The limits are divided by this: 1.5 finds smaller changes and fires more often, 0.5 the reverse."""

    def objection_to(self, tag: TagSettings, value: ValueSettings) -> str | None:
        kind = declared_kind(tag, value)
        return kind and f"it gives {kind}, and only numbers can be charted; leave it out, or use `onChange`"

    def build(self, host: StepHost) -> Trigger:
        return Anomaly(self, host)


@dataclass(slots=True)
class _Signal:
    finding: dict[str, Json]
    is_worse: bool
    replayed: bool


@dataclass(slots=True)
class _Member:
    """One tag of the group. All of it is saved."""

    chart: Chart
    unit: str | None = None
    began: float = 0.0
    heard: float = 0.0
    interval: float = 0.0
    """The mean seconds between samples while it learned."""
    save_due: float = 0.0
    is_bystander: bool = False
    """Whether another tag was out already when this one left normal."""
    old_news: int = 0
    """Samples to go until the last replayed one has left the fast average."""
    unreported: _Signal | None = None
    out_since: float | None = None
    """The wall time at which it last left normal."""

    def finding(self, name: str) -> dict[str, Json]:
        chart = self.chart
        shift, scatter = chart.value - chart.normal, math.sqrt(chart.spread.scatter)
        return {
            "tag": name,
            "value": chart.value,
            "normal": float(f"{chart.normal:.7g}"),
            "shift": float(f"{shift:.4g}"),
            "sigmas": round(shift / scatter, 1) if scatter > 1e-9 * abs(shift) else None,
            "unit": self.unit,
        }


class Anomaly(TagTrigger):
    def __init__(self, settings: AnomalySettings, host: StepHost) -> None:
        super().__init__(settings, host)
        self.settings = settings
        self._members: dict[str, _Member] = {}
        self._restored: dict[str, _Member] = {}
        self._speaking: set[str] = set()
        self._out: set[str] = set()
        self._samples = 0
        """Of all tags: the group's clock, so that an episode means the same at any sample rate."""
        self._signalled = self._fired = -math.inf
        self._size = 0.0

    def start(self, now: Instant) -> None:
        for name, member in [*self._members.items(), *self._restored.items()]:
            if member.unreported:
                member.unreported.replayed = True
                self._enrol(name, self._restored.pop(name, member))
                self._fire_soon(name, now)

    def relearn(self, now: Instant) -> None:
        """Forget what is normal, and learn it from the samples that come next."""
        forgotten, self._restored = [*self._members, *self._restored], {}
        for member in self._members.values():
            member.chart, member.unreported = self._new_chart(), None
        for name in forgotten:
            self.host.changed(name)
        self._out.clear()
        self._signalled = self._fired = -math.inf

    def _new_chart(self) -> Chart:
        learn = self.settings.learn
        return Chart(learn if isinstance(learn, int) else None, self.settings.sensitivity)

    def watch(self, tag: Tag) -> Receiver:
        name, unusable = tag.name, self.host.unusable
        if name not in self._members:
            self._enrol(name, self._restored.pop(name, _Member(self._new_chart())))

        def receive(sample: Sample, now: Instant) -> None:
            if sample.retained or sample.quality == "bad":
                return
            if not is_number(sample.value):
                sample = self.unquoted(sample)
                if not is_number(sample.value):
                    self.refuse(sample, "a number")
                    return
            if unusable.tags:
                unusable.remove(name, now)
            self._add(name, sample, now)

        return receive

    def expect_current(self, tag: Tag, settings: TagSettings) -> bool:
        """Only a chart that has yet to begin, since any other has counted that sample."""
        return not self._members[tag.name].chart.seen

    def forget(self, tag: Tag) -> bool:
        super().forget(tag)
        member = self._members.pop(tag.name, None) or self._restored.pop(tag.name, None)
        self._speaking.discard(tag.name)
        self._out.discard(tag.name)
        return bool(member and (member.chart.excursion or member.unreported))

    def unheard(self) -> list[str]:
        return sorted(self._restored, key=lambda name: self._restored[name].began)

    def _enrol(self, name: str, member: _Member) -> None:
        self._members[name] = member
        if member.chart.excursion:
            self._out.add(name)
            self._signalled = self._fired = self._samples  # it was reported before the restart

    def _add(self, name: str, sample: Sample, now: Instant) -> None:
        member = self._members[name]
        chart, was_out = member.chart, member.chart.excursion is not None
        if chart.limits is None:
            self._time_learning(member, now)
        elif now.steady - member.heard > RECENT_SPAN * member.interval > 0:
            chart.resume(sample.value)
        member.heard = now.steady
        if sample.replayed or (sample.initial and chart.limits):
            member.old_news = SETTLING
        elif member.old_news:
            member.old_news -= 1
        self._samples += 1
        is_signal = chart.add(sample.value)
        if was_out and (successor := chart.successor()):
            chart = member.chart = successor
        if was_out != (chart.excursion is not None):
            member.is_bystander, member.save_due = bool(self._out), now.steady
            member.out_since = now.wall
            self._out ^= {name}
        if now.steady >= member.save_due:
            member.save_due, member.unit = now.steady + SAVE_EVERY, sample.tag.unit
            self._speaking.add(name)
            self.host.changed_lazily(name, now)
        if chart.excursion:
            self._judge(name, member, is_signal, now)

    def _time_learning(self, member: _Member, now: Instant) -> None:
        chart, learn = member.chart, self.settings.learn
        if not chart.seen:
            member.began = member.save_due = now.steady
        elapsed = now.steady - member.began
        member.interval = elapsed / max(chart.seen, 1)
        if isinstance(learn, Seconds) and elapsed >= learn.seconds:
            chart.period = max(chart.seen + 1, FEWEST_TO_LEARN)
        if chart.period and chart.seen + 1 >= chart.period:
            member.save_due = now.steady

    def _judge(self, name: str, member: _Member, is_signal: bool, now: Instant) -> None:
        tags, size = len(self._speaking), member.chart.size
        is_signal = is_signal and not (member.is_bystander and size < SIDE_EFFECT)
        is_new = is_signal and self._samples - self._signalled > QUIET * tags
        if is_signal:
            self._signalled = self._samples
        if not is_new and self._samples - self._fired <= SETTLING * tags:
            self._size = max(self._size, size)
        elif is_new or (is_signal and size > WORSENING * self._size):
            self._fired, self._size = self._samples, size
            member.unreported = _Signal(member.finding(name), not is_new, member.old_news > 0)
            self.host.changed(name)
            self._fire_soon(name, now)

    def _fire_soon(self, name: str, now: Instant) -> None:
        """Fire after a short wait, since the tags that move with this one need a few samples to show it."""
        wait = min(RUN * self._members[name].interval, LONGEST_WAIT)
        self.host.at(now.steady + wait, partial(self._fire, name))

    def _fire(self, name: str, now: Instant) -> None:
        cause = self._members.get(name)
        if cause is None or cause.unreported is None:
            return
        signal, cause.unreported = cause.unreported, None
        self.host.changed(name)
        others = [(n, m) for n, m in self._members.items() if m is not cause and m.chart.has_moved]
        others.sort(key=lambda other: -other[1].chart.size)
        findings = [max(signal.finding, cause.finding(name), key=lambda finding: abs(finding["shift"]))]
        findings += [member.finding(other) for other, member in others[: MOST_NAMED - 1]]
        result = {"tag": name, "moved": findings, "count": 1 + len(others), "worsened": signal.is_worse}
        replayed = signal.replayed or any(member.old_news for _, member in others)
        self.report(result, dict.fromkeys([name, *dict(others), *self._members]), now, replayed)

    def raised(self) -> list[tuple[str | None, float | None]]:
        return [(name, self._members[name].out_since) for name in sorted(self._out)]

    def alarm_of(self, result: Json) -> str | None:
        """An excursion is told from the next by the level that it left."""
        return alarm_key(result["tag"], result["moved"][0]["normal"]) if "moved" in result else None

    def is_outdated(self, result: Json) -> bool:
        if "moved" not in result:
            return False
        member = self._members.get(result["tag"]) or self._restored.get(result["tag"])
        return not (member and member.chart.excursion)

    def fire_standing_again(self, alarm: str, now: Instant) -> bool | None:
        name = tag_of(alarm)
        member, current = self._members.get(name) or self._restored.get(name), self.host.tag(name)
        if member is None or not member.chart.excursion:
            return False
        finding = member.finding(name)
        if alarm != alarm_key(name, finding["normal"]):
            return False
        if member.heard == _LONG_AGO or not current or current.quality == "bad" or not member.chart.has_moved:
            return None
        member.unreported = member.unreported or _Signal(finding, False, member.old_news > 0)
        self._fire(name, now)
        return True

    def save(self, key: str) -> bytes | None:
        member = self._members.get(key) or self._restored.get(key)
        return msgspec.json.encode(member) if member and member.chart.seen else None

    def restore(self, key: str, saved: bytes, now: Instant) -> None:
        member = msgspec.json.decode(saved, type=_Member)
        chart = member.chart
        member.heard = member.save_due = _LONG_AGO
        for each in (chart, chart.excursion and chart.excursion.successor):
            if each:
                each.sensitivity = self.settings.sensitivity
        if chart.limits:
            chart.limits = Limits.of(chart.spread, chart.level, chart.sensitivity)
        else:
            chart.period = self._new_chart().period
        if key in self._members:
            self._enrol(key, member)
        else:
            self._restored[key] = member

    def explain(self, now: Instant) -> str:
        charts = {name: member.chart for name, member in self._members.items()}
        if self._out:
            return f"Already fired for this episode. Not back to normal yet: {some_of(sorted(self._out))}."
        learning = [name for name, chart in charts.items() if not chart.limits]
        if not learning:
            return "Every tag is within its learned limits." if charts else "No sample has come yet."
        name = min(learning, key=lambda name: charts[name].seen)
        learn, seen = self.settings.learn, charts[name].seen
        progress = f"{seen} of {learn} samples"
        if isinstance(learn, Seconds):
            elapsed = now.steady - self._members[name].began if seen else 0.0
            progress = (
                f"{elapsed:.0f} of {learn.seconds:g} s and {seen} of at least {FEWEST_TO_LEARN} samples"
            )
        return f"Still learning {some_of(learning)}; {name} has {progress}."
