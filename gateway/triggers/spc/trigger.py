"""The running `spc` trigger: which samples are measurements, and what is sent and saved."""

import math
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import msgspec

from connectors.contract import Json, Sample, Tag
from connectors.settings import TagSettings
from gateway.core.clock import Instant, iso
from gateway.core.steps import StepHost
from gateway.tags.calculated.settings import CalculatedSettings
from gateway.triggers.base import Receiver, alarm_key, tag_of
from gateway.triggers.learning import LearningTrigger, Recalled, Wanted
from gateway.triggers.spc.chart import Chart, ChartState
from gateway.triggers.spc.rules import LONGEST_PATTERN
from gateway.triggers.spc.settings import SpcSettings
from gateway.triggers.tagged import State, is_number, some_of

SAVE_EVERY = 300.0
MOST_WAITING = 10_000


@dataclass(slots=True)
class _ChartedTag:
    """One tag's chart, with when to save it and how long ago it had old news."""

    chart: Chart
    is_heard: bool = False
    save_due: float = -math.inf
    since_old_news: float = math.inf
    """How many values have come after the last replayed one."""


def _limits_of(tag: str) -> str:
    """Stands for a tag's limits among the things that the trigger cannot use."""
    return f"limits of {tag}"


class Spc(LearningTrigger):
    """Keeps a chart for each tag, feeds it live samples or history, and announces its episodes."""

    def __init__(self, settings: SpcSettings, host: StepHost) -> None:
        super().__init__(settings, host)
        self.settings = settings
        self._members: dict[str, _ChartedTag] = {}
        self._recalled: set[str] = set()
        self._waiting: deque[tuple[_ChartedTag, Receiver, Sample]] = deque(maxlen=MOST_WAITING)
        """Live samples of the tags that history may be about to give limits for."""

    def counts_repeats(self, tag: str) -> bool:
        """A PLC holds a result until the next, and tells it again whenever it is asked."""
        if self.settings.count_repeats is not None:
            return self.settings.count_repeats
        entry = self.host.tag_settings(tag)
        return not (isinstance(entry, CalculatedSettings) or (entry and entry.is_found_on_connecting))

    def expect_current(self, tag: Tag, settings: TagSettings) -> bool:
        return not self.counts_repeats(tag.name)

    def watch(self, tag: Tag) -> Receiver:
        name, member, unusable = tag.name, self._member(tag.name), self.host.unusable
        counts_repeats, member.is_heard = self.counts_repeats(name), True

        def receive(sample: Sample, now: Instant) -> None:
            if sample.retained or sample.quality == "bad":
                return
            if not is_number(sample.value) and not is_number((sample := self.unquoted(sample)).value):
                self.refuse(sample, "a number")
                return
            if unusable.tags:
                unusable.remove(name, now)
            chart = member.chart
            if self.is_recalling and not chart.sigma:
                if len(self._waiting) == MOST_WAITING:
                    self.host.drop("waiting for history")
                self._waiting.append((member, receive, sample))
            elif sample.value != chart.state.last or (counts_repeats and not sample.initial):
                self._measure(name, member, sample, now)

        return receive

    def _member(self, name: str) -> _ChartedTag:
        if name not in self._members:
            self._members[name] = _ChartedTag(Chart(self.settings))
        return self._members[name]

    def _measure(self, name: str, member: _ChartedTag, sample: Sample, now: Instant) -> None:
        chart = member.chart
        member.since_old_news = 0 if sample.replayed or sample.initial else member.since_old_news + 1
        if now.steady >= member.save_due:
            member.save_due = now.steady + SAVE_EVERY
            self.host.changed_lazily(name, now)
        if not chart.sigma:
            chart.learn(sample.value)
            if chart.finish_learning():
                self._note_limits(name, now)
        elif state := chart.judge(sample.value, now.wall):
            self._announce(state, name, now)

    def start(self, now: Instant) -> None:
        for name in self._members:
            self._review_limits(name, now)

    def _note_limits(self, name: str, now: Instant) -> None:
        self.host.changed(name)
        self._review_limits(name, now)

    def _review_limits(self, name: str, now: Instant) -> None:
        """Limits that the process never kept would give one endless episode, which hides all others."""
        state = self._members[name].chart.state
        if state.has_learned and self.settings.sigma is None and state.baseline.wanders:
            self.host.unusable.add(
                _limits_of(name),
                f"{name} was not in control while its limits were learned, so they are too narrow. "
                "Relearn from a steady span, or if it drifts by nature, use an `anomaly` trigger.",
            )
        else:
            self.host.unusable.remove(_limits_of(name), now)

    def _announce(self, state: State, name: str, now: Instant, is_late: bool = False) -> None:
        member, current = self._members[name], self.host.tag(name)
        chart, episode = member.chart, member.chart.state.episode
        assert episode
        self.host.changed(name)
        finding, points = episode.finding, len(episode.finding["points"])
        if state == "cleared":
            chart.state.episode, points = None, LONGEST_PATTERN
            finding = {"value": chart.rounded(chart.state.points[-1]), **chart.limits()}
        if state in self.settings.send:
            unit = current.tag.unit if current else None
            result = {"state": state, "tag": name, "unit": unit, "since": iso(episode.since), **finding}
            self.report(
                result, [name], now, is_late or member.since_old_news < points * self.settings.subgroup
            )

    def lesson(self) -> Wanted | None:
        points = self.settings.points_to_learn
        return Wanted(points * self.settings.subgroup) if points else None

    def history_wanted(self) -> Wanted | None:
        has_learned = self._members and all(member.chart.sigma for member in self._members.values())
        return None if has_learned else self.lesson()

    def recall(self, rows: Sequence[Recalled]) -> None:
        for row in rows:
            member = self._member(row.tag)
            if row.tag not in self._recalled and not member.chart.sigma:
                self._recalled.add(row.tag)
                member.chart = Chart(self.settings)  # what it had begun to learn is in history too
            if not member.chart.sigma:
                member.chart.learn(row.value)

    def end_recall(self, now: Instant) -> None:
        for name in self._recalled & self._members.keys():
            chart, current = self._members[name].chart, self.host.tag(name)
            if chart.finish_learning():
                chart.state.values = []
            if current and is_number(current.value) and not self._waiting:
                chart.state.last = current.value  # a chosen span may be long past
            self._note_limits(name, now)
        self._recalled.clear()
        while self._waiting:
            member, receive, sample = self._waiting.popleft()
            if self._members.get(sample.tag.name) is member:  # or it has been forgotten meanwhile
                receive(sample, now)

    def relearn(self, now: Instant, modes: Collection[Json] | None = None) -> None:
        self._recalled.clear()
        for name, member in self._members.items():
            if member.chart.state.episode:
                self._announce("cleared", name, now, is_late=True)
            member.chart = Chart(self.settings)
            self._note_limits(name, now)

    def forget(self, tag: Tag) -> bool:
        super().forget(tag)
        member = self._members.pop(tag.name, None)
        if (key := _limits_of(tag.name)) in self.host.unusable.tags:
            self.host.unusable.keep_only(lambda other: other != key)
        return bool(member and member.chart.state.episode)

    def unheard(self) -> list[str]:
        return [name for name, member in self._members.items() if not member.is_heard]

    def raised(self) -> list[tuple[str | None, float | None]]:
        episodes = ((name, member.chart.state.episode) for name, member in self._members.items())
        return [(name, episode.since) for name, episode in episodes if episode]

    def alarm_of(self, result: Json) -> str | None:
        return alarm_key(result["tag"], result["since"]) if result.get("state") == "raised" else None

    def is_outdated(self, result: Json) -> bool:
        is_raised = self._standing(result.get("tag", "")) is not None
        return bool(result.get("state") == ("cleared" if is_raised else "raised"))

    def fire_standing_again(self, alarm: str, now: Instant) -> bool | None:
        """The points behind it are long past, so it is old news."""
        if alarm != self._standing(tag_of(alarm)):
            return False
        if not self.is_watching:
            return None
        self._announce("raised", tag_of(alarm), now, is_late=True)
        return True

    def _standing(self, name: str) -> str | None:
        member = self._members.get(name)
        episode = member and member.chart.state.episode
        return alarm_key(name, iso(episode.since)) if episode else None

    def save_own(self, key: str) -> bytes | None:
        member = self._members.get(key)
        return msgspec.json.encode(member.chart.state) if member else None

    def restore_own(self, key: str, saved: bytes, now: Instant) -> None:
        state = msgspec.json.decode(saved, type=ChartState)
        if state.baseline.subgroup == self.settings.subgroup:
            chart = Chart(self.settings, state)
            if chart.sigma or not state.points:  # or an edit has taken away the limits that they were held to
                self._member(key).chart = chart

    def explain(self, now: Instant) -> str:
        if raised := self.raised():
            names = some_of(name for name, _ in raised)
            return f"Already raised for {names}, and waiting for that to clear."
        charts = {name: member.chart for name, member in self._members.items()}
        if learning := [name for name, chart in charts.items() if not chart.sigma]:
            baseline = charts[learning[0]].state.baseline
            progress = f"{baseline.points} of {self.settings.points_to_learn} points"
            is_flat = baseline.points > 1 and not (baseline.ranges or self.settings.sigma)
            flat = ", which give no limits unless they vary" if is_flat else ""
            return f"Still learning {some_of(learning)}; {learning[0]} has {progress}{flat}."
        if not charts:
            return "No sample has come yet."
        limits = some_of(charts, lambda name: "{} {lower} to {upper}".format(name, **charts[name].limits()))
        return f"No rule is broken. The limits: {limits}."
