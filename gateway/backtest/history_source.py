"""The gateway's own history as the source of a backtest."""

import asyncio
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from connectors.contract import Json, Sample, Tag, Unsuitable
from gateway.backtest.result import HistoryCoverage
from gateway.backtest.source import MOST_TOGETHER, Moment, Progress, SourceReport
from gateway.backtest.tag_maker import TagMaker
from gateway.config.problems import Unreadable
from gateway.core.failure import Failure
from gateway.core.spans import Span
from gateway.history.answers import Replayed, StoredTag
from gateway.history.queries import History, open_history
from gateway.tags.calculated.settings import is_calculated
from gateway.triggers.tagged import some_of

_PROGRESS_STEPS = 200


@dataclass(slots=True)
class _ReplayedTag:
    """Turns what history holds of one tag into the samples that this config would have had."""

    tag: Tag
    convert: Callable[[Json], Json] | None
    max_age: float
    carries_events: bool
    heard: float | None = None
    """When its last sample came. None until it has had a value."""

    def sample(self, stored: Replayed, start: float) -> Sample | None:
        time, _, value, quality, initial, replayed, retained, historical, *_ = stored
        if quality == "bad" and (self.heard is None or time >= self.heard + self.max_age):
            return None  # it is bad already: it has not spoken, or the gateway's own timer has seen to it
        if self.carries_events and initial and time == start:
            return None  # an event holds for no time
        if self.convert and quality != "bad":
            try:
                value = self.convert(value)
            except Unsuitable:
                value, quality = None, "bad"
        self.heard = time
        return Sample(self.tag, value, quality, time, time, replayed, retained, historical, None, initial)


class HistorySource:
    """Only reads the data directory, whether a gateway is running on it or not."""

    labels = None

    def __init__(self, data_dir: Path, asked: Span) -> None:
        self.name = f"the history in {data_dir}"
        self._data_dir, self._asked = data_dir, asked
        self._span: Span | None = None
        """Settled by the first pass, so that every run of a sweep has the same."""

    def moments(self, maker: TagMaker, progress: Progress) -> Generator[Moment, None, None]:
        try:
            with open_history(self._data_dir) as history:
                stored = asyncio.run(self._survey(history))
                assert self._span
                self._choose_tags(stored, maker)
                samples = history.replay(list(self._tags), *self._span)
                yield from self._together(samples, self._span, progress)
        except Failure as failure:
            raise Unreadable(f"cannot be read: {failure}") from None

    async def _survey(self, history: History) -> list[StoredTag]:
        if (extent := await history.extent()) is None:
            raise Unreadable("holds nothing; check that `dataDir` is the running gateway's")
        self._extent, asked = extent, self._asked
        self._span = self._span or Span(max(asked.since, extent.exact_since), min(asked.until, extent.until))
        if self._span.since >= self._span.until:
            held = f"{_shown(extent.exact_since)} to {_shown(extent.until)}"
            older = ", and before that only roll-ups" if extent.since < extent.exact_since else ""
            raise Unreadable(f"has no samples in that span; it has them from {held}{older}")
        return await history.tags()

    def _choose_tags(self, stored: list[StoredTag], maker: TagMaker) -> None:
        self._tags: dict[str, _ReplayedTag] = {}
        self._unused = [each.name for each in stored if not maker.named(each.name)]
        entries = maker.index.entries
        self._entries = {key: entries[key].names(key) for key in entries if not is_calculated(key, entries)}
        for each in stored:
            if tag := maker.named(each.name):
                settings = entries[tag.entry]
                max_age = settings.max_age or math.inf
                self._tags[tag.name] = _ReplayedTag(tag, None, max_age, settings.carries_events)
        if not self._tags:
            raise Unreadable(f"has none of this config's tags; it has {some_of(self._unused)}")

    def _together(self, stored: Iterable[Replayed], span: Span, progress: Progress) -> Iterator[Moment]:
        """Samples of one time arrive together, as the fields of a payload did."""
        tags, (start, end) = self._tags, span
        moment, samples, report_at = start, list[Sample](), start
        for each in stored:
            if each.time > moment or len(samples) >= MOST_TOGETHER:
                yield moment, samples
                moment, samples = each.time, []
                if moment > report_at:
                    report_at = moment + (end - start) / _PROGRESS_STEPS
                    progress.reached((moment - start) / (end - start))
            replayed = tags[each.tag]
            is_new = replayed.heard is None
            if sample := replayed.sample(each, start):
                samples.append(sample)
                if is_new:
                    progress.new_tags.append(replayed.tag)
        yield moment, samples
        yield end, []  # timers run on after the last sample

    def report(self) -> SourceReport:
        assert self._span
        heard = [each.tag for each in self._tags.values() if each.heard is not None]
        names, entries = {tag.name for tag in heard}, {tag.entry for tag in heard}
        lacking = [name for each in self._entries.values() for name in each if name not in names]
        lacking += [entry for entry, each in self._entries.items() if not each and entry not in entries]
        coverage = HistoryCoverage(_local(self._asked.since), _local(self._asked.until), lacking, [], [])
        return SourceReport(names, None, self._unused, list(self._notes(coverage)), history=coverage)

    def _notes(self, coverage: HistoryCoverage) -> Iterator[str]:
        assert self._span
        if self._span.since > self._asked.since:
            older = (
                "only roll-ups, which cannot be replayed"
                if self._extent.since < self._span.since
                else "nothing"
            )
            yield f"Before {_shown(self._span.since)} history holds {older}, so the replay starts there."
        if self._span.until < self._asked.until - 120:
            yield f"History ends at {_shown(self._span.until)}, and so does the replay."
        if coverage.lacking:
            yield f"History has no samples in this span of: {some_of(coverage.lacking)}."


def _local(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC).astimezone()


def _shown(time: float) -> str:
    return f"{_local(time):%Y-%m-%d %H:%M:%S}"
