"""The `anomaly` trigger: it keeps a baseline for each mode, and hands each sample to the one that applies."""

import math
from collections.abc import Collection, Iterator, Sequence

import msgspec

from connectors.contract import Json, Sample, Tag
from connectors.settings import TagSettings
from gateway.core.clock import Instant
from gateway.core.steps import StepHost
from gateway.triggers.anomaly.baseline import Baseline
from gateway.triggers.anomaly.chart import FEWEST_TO_LEARN
from gateway.triggers.anomaly.member import LONG_AGO, Member, Signal
from gateway.triggers.anomaly.recollection import Recollection
from gateway.triggers.anomaly.saved_keys import NO_MODE, SavedKey
from gateway.triggers.anomaly.settings import AnomalySettings, Seconds
from gateway.triggers.base import Receiver, alarm_key, tag_of
from gateway.triggers.held_back import LEAST_HOLD, HeldBack
from gateway.triggers.learning import LearningTrigger, Recalled, Wanted
from gateway.triggers.tagged import is_number, some_of

MOST_MODES = 50
HELD_SAMPLES = 4
LONGEST_HOLD = 30.0
"""With `while` or `by`, a sample is judged that many samples late, but no more than this many seconds."""


def _mode_of(value: Json) -> str:
    """A mode as JSON. History gives every number as a float, and a PLC may not."""
    whole = type(value) is float and value.is_integer()
    return msgspec.json.encode(int(value) if whole else value, order="sorted").decode()


class Anomaly(LearningTrigger):
    """Follows which mode the plant is in, and switches to that mode's baseline as it changes."""

    def __init__(self, settings: AnomalySettings, host: StepHost) -> None:
        super().__init__(settings, host)
        self.settings = settings
        self._baseline = self._new_baseline(NO_MODE)
        """That of the mode which runs, or ran last. Until `by` has a value, an empty one."""
        self._baselines = {} if settings.by else {NO_MODE: self._baseline}
        """By mode, the one that ran longest ago first."""
        self._recollections: dict[str, Recollection] = {}
        self._watched: set[str] = set()
        self._may_rest: dict[str, Seconds] = {}
        """The learning time, by the tags that send only changes and so may say nothing in all of it."""
        self._receive = self._hold if settings.holds_back else self._judge
        """One for all tags, since a closure each would not fit the processor's cache."""
        self._unusable = host.unusable
        self._held = HeldBack(self._pass_on)
        self._is_holding = False
        self._hold_checked = -math.inf
        self._has_noted_write = False
        assert self.gate
        self.gate.remembers = True

    def _new_baseline(self, mode: str) -> Baseline:
        return Baseline(mode, self.settings, self.host, self._report, self._share_effect)

    def _share_effect(self, name: str, moved: float | None) -> None:
        for each in self._baselines.values():
            each.limit_grace(name, moved)

    def _report(self, result: dict[str, Json], tags: list[str], now: Instant, replayed: bool) -> None:
        if self.gate and self.gate.assumed:
            result["summary"] += f" This takes it that {self.gate.assumed}."
        self.report(result, tags, now, replayed)

    def watch(self, tag: Tag) -> Receiver:
        self._watched.add(tag.name)
        self._enrol(tag.name)
        entry = self.host.tag_settings(tag.name)
        if isinstance(self.settings.learn, Seconds) and entry and entry.is_found_on_connecting:
            self._may_rest[tag.name] = self.settings.learn
        return self._receive

    def _judge(self, sample: Sample, now: Instant) -> None:
        name, baseline = sample.tag.name, self._baseline
        if sample.retained or sample.quality == "bad":
            baseline.relations.hold(name, self._number_in(sample))
            return
        if not is_number(sample.value):
            sample = self.unquoted(sample)
            if not is_number(sample.value):
                baseline.relations.hold(name, math.nan)
                self.refuse(sample, "a number")
                return
        if self._unusable.tags:
            self._unusable.remove(name, now)
        if name in self._may_rest and not (member := baseline.members[name]).chart.limits:
            member.learn_from_rest(now.steady, self._may_rest[name])
        baseline.add(name, sample, now)

    def _hold(self, sample: Sample, now: Instant) -> None:
        """Judge a sample later. A run flag or a product's name may come after the values have moved."""
        self._held.add(now.steady, (sample, now))
        if not self._is_holding:
            self._release(now)

    def _release(self, now: Instant) -> None:
        held = self._held
        held.release(now.steady)
        if now.steady - self._hold_checked > LONGEST_HOLD:
            self._hold_checked, wanted = now.steady, round(HELD_SAMPLES * self._baseline.interval)
            held.seconds = min(max(wanted, LEAST_HOLD), LONGEST_HOLD)
        self._is_holding = held.next_due is not None
        if held.next_due is not None:
            self.host.at(held.next_due, self._release)

    def _pass_on(self, held: tuple[Sample, Instant]) -> None:
        sample, came = held
        if sample.tag.name in self._watched:
            self._judge(sample, came.after(self._held.seconds))

    def _enrol(self, name: str) -> None:
        self._baseline.enrol(name)
        self._baseline.relations.hold(name, self._number_in(self.host.tag(name)))

    def _enrol_all(self) -> None:
        for name in sorted(self._watched):
            self._enrol(name)

    def _number_in(self, sample: Sample | None) -> float:
        value = sample and self.unquoted(sample).value
        return value if is_number(value) else math.nan

    def expect_current(self, tag: Tag, settings: TagSettings) -> bool:
        """Only a value that its chart has not counted already."""
        member, current = self._baseline.members.get(tag.name), self.host.tag(tag.name)
        if member is None or not member.chart.seen:
            return True
        return self._number_in(current) != member.chart.latest[2]

    def forget(self, tag: Tag) -> bool:
        super().forget(tag)
        self._watched.discard(tag.name)
        self._may_rest.pop(tag.name, None)
        had_alarms = [each.forget(tag.name) for each in {self._baseline, *self._baselines.values()}]
        return any(had_alarms)

    def unheard(self) -> list[str]:
        began = {name: member.began for _, name, member in self._members() if name not in self._watched}
        return sorted(began, key=began.__getitem__)

    def _members(self) -> Iterator[tuple[Baseline, str, Member]]:
        return ((each, *member) for each in self._baselines.values() for member in each.members.items())

    def pause(self, now: Instant) -> None:
        assert self.gate
        has_ended = self.gate.is_stopped or _mode_of(self.gate.mode) != self._baseline.mode
        if has_ended and (dropped := self._held.drop()):
            self.host.drop("not watching", dropped)
        self._held.release(math.inf)
        self._baseline.pause(now)

    def note_gate(self, now: Instant) -> None:
        assert self.gate
        if self.gate.written and not self._has_noted_write:
            for each in self._baselines.values():
                each.expect_change()
        self._has_noted_write = bool(self.gate.written) and not self.gate.is_open

    def resume(self, now: Instant) -> None:
        assert self.gate
        self._baseline = self._baseline_of(_mode_of(self.gate.mode))
        self._enrol_all()
        self._baseline.resume(now.after(self._held.seconds) if self.settings.holds_back else now)

    def _baseline_of(self, mode: str) -> Baseline:
        baselines = self._baselines
        baselines[mode] = baselines.pop(mode) if mode in baselines else self._new_baseline(mode)
        if len(baselines) > MOST_MODES:
            oldest = next(each for each in baselines.values() if each is not self._baseline)
            baselines.pop(oldest.mode).discard()
            self.host.lose(
                "normal forgotten",
                f"`by` has had more than {MOST_MODES} values, so {oldest.mode:.60} must be learned again.",
            )
        return baselines[mode]

    def relearn(self, now: Instant, modes: Collection[Json] | None = None) -> None:
        running, self._recollections = self._baseline.mode, {}
        for mode in self._baselines.keys() & (self._baselines if modes is None else map(_mode_of, modes)):
            self._baselines.pop(mode).discard()
            if mode == running:
                self._baseline = self._baseline_of(mode)
        self._enrol_all()

    def lesson(self) -> Wanted:
        learn = self.settings.learn
        return Wanted(learn) if isinstance(learn, int) else Wanted(FEWEST_TO_LEARN, learn.seconds)

    def history_wanted(self) -> Wanted | None:
        has_learned = self._baselines and all(
            each.members
            and all(member.chart.limits for member in each.members.values())
            and (len(each.members) == 1 or each.relations.has_learned)
            for each in self._baselines.values()
        )
        return None if has_learned else self.lesson()

    def recall(self, rows: Sequence[Recalled]) -> None:
        recollections = self._recollections
        for row in rows:
            mode = _mode_of(row.mode)
            if mode not in recollections and len(recollections) < MOST_MODES:
                recollections[mode] = Recollection(self.settings)
            if mode in recollections:
                recollections[mode].add(row)

    def end_recall(self, now: Instant) -> None:
        recollections, self._recollections = self._recollections, {}
        for mode, each in recollections.items():
            if mode in self._baselines or len(self._baselines) < MOST_MODES:
                each.conclude()
                self._baseline_of(mode).adopt(each.members, each.relations, now)
        self._enrol_all()

    def _raiser_of(self, name: str) -> Member | None:
        """The tag, if its alarm stands. None does while `while` is false."""
        member = self._baseline.members.get(name)
        return member if member and member.is_out and not (self.gate and self.gate.is_stopped) else None

    def raised(self) -> list[tuple[str | None, float | None]]:
        return [
            (name, each.out_since) for name in sorted(self._baseline.out) if (each := self._raiser_of(name))
        ]

    def alarm_of(self, result: Json) -> str | None:
        """An excursion is told from the next by the level that it left."""
        return alarm_key(result["tag"], result["moved"][0]["normal"]) if "moved" in result else None

    def is_outdated(self, result: Json) -> bool:
        if "moved" not in result:
            return False
        return _mode_of(result.get("by")) != self._baseline.mode or not self._raiser_of(result["tag"])

    def fire_standing_again(self, alarm: str, now: Instant) -> bool | None:
        if self._baseline.mode not in self._baselines:
            return None
        name = tag_of(alarm)
        member, current = self._raiser_of(name), self.host.tag(name)
        if member is None:
            return False
        finding = member.finding(name)
        if alarm != alarm_key(name, finding["normal"]):
            return False
        is_off = member.chart.has_moved or any(
            each.tag == name for each in self._baseline.relations.strained()
        )
        if member.heard == LONG_AGO or not current or current.quality == "bad" or not is_off:
            return None
        member.unreported = member.unreported or Signal(finding, False, member.old_news > 0)
        self._baseline.fire(name, now, may_rename=False)
        return True

    def save_own(self, key: str) -> bytes | None:
        mode, part = SavedKey.parse(key)
        return self._baselines[mode].save(part) if mode in self._baselines else None

    def restore_own(self, key: str, saved: bytes, now: Instant) -> None:
        mode, part = SavedKey.parse(key)
        if (mode == NO_MODE) == (self.settings.by is None):  # else `by` was added or removed
            self._baseline_of(mode).restore(part, saved)

    def start(self, now: Instant) -> None:
        for each in self._baselines.values():
            each.start(now)
        if self.is_watching:
            self._baseline.resume(now)
        self._enrol_all()

    def explain(self, now: Instant) -> str:
        baseline = self._baseline
        if baseline.out:
            return f"Already fired for this episode. Not back to normal yet: {some_of(sorted(baseline.out))}."
        members = {name: each for name, each in baseline.members.items() if name in self._watched}
        if not members:
            return "No sample has come yet."
        in_mode = "" if baseline.mode == NO_MODE else f" for {baseline.mode:.60}"
        if learning := [name for name, each in members.items() if not each.chart.limits]:
            name = min(learning, key=lambda name: members[name].chart.seen)
            progress = members[name].progress(now.steady, self.settings.learn)
            return f"Still learning {some_of(learning)}{in_mode}; {name} has {progress}."
        related = baseline.relations.watched
        relations = f" The relations of {related} to the others are watched too." if related else ""
        return f"Every tag is within its learned limits{in_mode}.{relations}"
