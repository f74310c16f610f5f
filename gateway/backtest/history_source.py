"""The gateway's own history as the source of a backtest."""

import asyncio
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from connectors.contract import Json, Sample
from connectors.settings import Scale, ValueSettings
from connectors.values import to_engineering, to_raw
from gateway.backtest.replayed_tag import ReplayedTag
from gateway.backtest.result import HistoryCoverage, in_zone
from gateway.backtest.source import MOST_TOGETHER, Moment, ReadProgress, SourceReport
from gateway.backtest.tag_maker import TagMaker
from gateway.config.problems import Unreadable
from gateway.core.failure import Failure
from gateway.core.spans import Span
from gateway.history.answers import Replayed, StoredTag
from gateway.history.queries import History, open_history
from gateway.store.reading import read_only
from gateway.store.store import JOURNAL_FILE
from gateway.tags.calculated.settings import is_calculated
from gateway.triggers.tagged import some_of
from gateway.writes.record import Write

_PROGRESS_STEPS = 200
_USUAL_LAG = 120.0
"""Seconds by which the disk may be behind a running gateway, and which are worth no note."""


def _rescaling(stored: StoredTag, settings: ValueSettings) -> Callable[[Json], Json] | None:
    """Undoes the scale under which values were stored, and applies this config's scale or bit."""
    was = ValueSettings(scale=stored.scale and Scale(factor=stored.scale[0], offset=stored.scale[1]))
    if stored.bit is not None or (was.scale, None) == (settings.scale, settings.bit):
        return None
    convert = to_engineering(ValueSettings(scale=settings.scale, bit=settings.bit)) or (lambda raw: raw)

    def rescale(value: Json) -> Json:
        return list(map(rescale, value)) if isinstance(value, list) else convert(to_raw(was, value))

    return rescale


@dataclass(frozen=True)
class _Survey:
    """What history holds of the span that was asked for."""

    asked: Span
    span: Span
    """The part of it that history holds exactly."""
    has_rollups: bool
    stored: list[StoredTag]
    rolled_up: list[str]
    """The tags that have roll-ups in the part before."""


async def _survey(history: History, asked: Span, maker: TagMaker) -> _Survey:
    if (extent := await history.extent()) is None:
        raise Unreadable("holds nothing; check that `dataDir` is the gateway's")
    span, has_rollups = Span(*extent.exact_part(*asked)), extent.has_rollups
    if span.since >= span.until:
        held = f"{_shown(extent.exact_since)} to {_shown(extent.until)}"
        older = ", and before that only roll-ups, which cannot be replayed" if has_rollups else ""
        raise Unreadable(f"has no samples in that span; it has them from {held}{older}")
    stored, is_wanted = await history.tags(), has_rollups and asked.since < span.since
    names = [each.name for each in stored if is_wanted and maker.named(each.name)]
    earlier = await history.trends(names, asked.since, span.since, 8) if names else {}
    rolled_up = [name for name, trend in earlier.items() if trend.figures.covered]
    return _Survey(asked, span, has_rollups, stored, rolled_up)


def _replayed_tags(
    stored_tags: Iterable[StoredTag], maker: TagMaker, rescales: bool
) -> Iterator[ReplayedTag]:
    for stored in stored_tags:
        if tag := maker.named(stored.name):
            settings, entry = maker.value_settings(tag), maker.index.entries[tag.entry]
            if not rescales:
                yield ReplayedTag(tag, entry, None, stored.converted_since)
            elif stored.bit in (None, settings.bit):  # the word's other bits were never stored
                yield ReplayedTag(tag, entry, _rescaling(stored, settings), stored.converted_since)


@contextmanager
def _failure_as_unreadable() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise Unreadable(str(failure)) from None


class HistorySource:
    """A `ReplaySource` for stored history. It only reads, so a gateway may be running meanwhile."""

    def __init__(self, data_dir: Path, asked: Span, rescales: bool = True) -> None:
        self.name = f"the history in {data_dir}"
        self._data_dir, self._asked, self._rescales = data_dir, asked, rescales
        self._survey: _Survey | None = None
        """That of the first pass, so that every run of a sweep has the same span."""

    def open(self, maker: TagMaker, progress: ReadProgress) -> "_HistoryPass":
        if self._survey is None:
            with _failure_as_unreadable(), open_history(self._data_dir) as history:
                self._survey = asyncio.run(_survey(history, self._asked, maker))
        return _HistoryPass(self._data_dir, self._survey, maker, self._rescales, progress)


class _HistoryPass:
    """One reading of history, as the tags of one config."""

    labels = None
    marks_gaps = True

    def __init__(
        self, data_dir: Path, survey: _Survey, maker: TagMaker, rescales: bool, progress: ReadProgress
    ) -> None:
        self._data_dir, self._survey, self._progress = data_dir, survey, progress
        self._span = survey.span
        entries = maker.index.entries
        self._entries = {key: entries[key].names(key) for key in entries if not is_calculated(key, entries)}
        self._tags = {each.tag.name: each for each in _replayed_tags(survey.stored, maker, rescales)}
        self._heard: set[str] = set()
        if not self._tags:
            raise Unreadable(f"has none of this config's tags; it has {some_of(self._unused())}")

    def moments(self) -> Generator[Moment, None, None]:
        with _failure_as_unreadable(), open_history(self._data_dir) as history:
            yield from self._together(history.replay(list(self._tags), *self._span), self._progress)

    def _together(self, records: Iterable[Replayed], progress: ReadProgress) -> Iterator[Moment]:
        """Samples of one time arrive together, as the fields of a payload did."""
        tags, (start, end) = self._tags, self._span
        moment, samples, report_at = start, list[Sample](), start
        for record in records:
            if record.time > moment or len(samples) >= MOST_TOGETHER:
                yield moment, samples
                moment, samples = max(moment, record.time), []
                if moment > report_at:
                    report_at = moment + (end - start) / _PROGRESS_STEPS
                    progress.reached((moment - start) / (end - start))
            replayed = tags[record.tag]
            if sample := replayed.sample(record, start):
                samples.append(sample)
                if record.tag not in self._heard:
                    self._heard.add(record.tag)
                    progress.new_tags.append(replayed.tag)
        yield moment, samples
        yield max(moment, end), []  # timers run on after the last sample

    def _unused(self) -> list[str]:
        return [stored.name for stored in self._survey.stored if stored.name not in self._tags]

    def writes(self) -> list[Write]:
        if not (path := self._data_dir / JOURNAL_FILE).exists():
            return []
        query = """SELECT record FROM writes WHERE state IN ('confirmed', 'accepted', 'partial')
            AND json_extract(CAST(record AS TEXT), '$.sent[0]') BETWEEN ? AND ?"""
        with _failure_as_unreadable(), read_only(path, "journal") as journal:
            return [msgspec.json.decode(row, type=Write) for (row,) in journal.execute(query, self._span)]

    def report(self) -> SourceReport:
        heard = [each for name, each in self._tags.items() if name in self._heard]
        names, entries = {each.tag.name for each in heard}, {each.tag.entry for each in heard}
        rolled_up = [name for name in self._survey.rolled_up if name not in names]
        absent = [name for each in self._entries.values() for name in each if name not in names]
        absent += [family for family, each in self._entries.items() if not each and family not in entries]
        coverage = HistoryCoverage(
            asked_from=in_zone(self._survey.asked.since, None),
            asked_to=in_zone(self._survey.asked.until, None),
            lacking=[name for name in absent if name not in rolled_up],
            rollups_only=rolled_up,
            rescaled=[each.tag.name for each in heard if each.rescale],
        )
        changed = [each.tag.name for each in heard if each.rescales_from > self._span.since]
        return SourceReport(names, None, self._unused(), [*self._notes(coverage, changed)], history=coverage)

    def _notes(self, coverage: HistoryCoverage, changed: list[str]) -> Iterator[str]:
        span, asked = self._span, self._survey.asked
        if span.since > asked.since:
            older = "only roll-ups, which cannot be replayed" if self._survey.has_rollups else "nothing"
            yield f"The replay starts at {_shown(span.since)}, since before that history holds {older}."
        if span.until < asked.until - _USUAL_LAG:
            yield f"The replay ends at {_shown(span.until)}, where history does."
        if coverage.lacking:
            yield f"History has no samples in this span of: {some_of(coverage.lacking)}."
        if coverage.rollups_only:
            yield f"History has only roll-ups of: {some_of(coverage.rollups_only)}."
        if coverage.rescaled:
            hint = "To take them as they were stored, give --values scaled."
            yield f"Converted to this config's `scale` or `bit`: {some_of(coverage.rescaled)}. {hint}"
        if changed:
            yield f"Taken as stored up to a change of `scale` or `bit` within the span: {some_of(changed)}."


def _shown(time: float) -> str:
    return f"{in_zone(time, None):%Y-%m-%d %H:%M:%S}"
