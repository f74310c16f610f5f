"""Works out history's answers. It blocks, so the gateway calls it on a thread."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

import msgspec
import numpy as np

from connectors.contract import Json
from gateway.history import flags, holding, moments, rollups, thinning
from gateway.history.answers import AnswerSource, Extent, Figures, Point, Replayed, StoredTag, Trend
from gateway.history.archive import Archive, RecordWindow
from gateway.history.moments import Moments
from gateway.history.records import (
    SHARD,
    TIME_BITS,
    Array,
    Records,
    distinct,
    keys_of,
    milliseconds,
    run_starts,
)
from gateway.history.rollups import ROLLUP, Rollups

MOST_STATES = 50
PAGE = 2_000
"""The records that are turned into Python objects at a time."""
_MOST_SAMPLES = 2_000_000
"""No more are read for an answer that roll-ups can give."""
_FEW_SAMPLES = 200_000
_LONG = 25 * 3_600_000
_THIN_AT = 2_000_000
_MOST_TREND_BYTES = 8_000_000
_REPLAY_RECORDS = 400_000


class _Plan(NamedTuple):
    """Says which part of a question roll-ups answer. Samples answer the rest."""

    bounds: Array
    """The steps' starts, and the end of the last."""
    rolled: RecordWindow | None = None
    """The part that roll-ups answer for, and their outline."""
    cells: Moments | None = None


class HistoryReader:
    """Answers the questions of `History`, from roll-ups where they will do and otherwise from samples."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    def tags(self) -> list[StoredTag]:
        with self._archive.current():
            return self._archive.names.all()

    def tag(self, name: str) -> StoredTag | None:
        with self._archive.current():
            found = self._archive.names.find(name)
        return found[1] if found else None

    def extent(self) -> Extent | None:
        with self._archive.current():
            stretches = self._archive.stretches(0, 1 << TIME_BITS)
            exact_from = self._archive.exact_from(0, 1 << TIME_BITS)
            [(period,)] = self._archive.connection.execute("SELECT min(period) FROM rollups")
        if not (stretches and self._archive.names.last_number):
            return None
        since = max(
            min(stretch.earliest for stretch in stretches), (period or exact_from) if exact_from else 0
        )
        return Extent(since / 1000, max(since, exact_from) / 1000, max(s.end for s in stretches) / 1000)

    def last_recorded(self, time: float) -> float | None:
        with self._archive.current():
            stretches = self._archive.stretches(0, milliseconds(time) + 1)
        return min(time, max(stretch.end for stretch in stretches) / 1000) if stretches else None

    def steps(self, tag: str, times: Sequence[float]) -> list[Figures]:
        """The figures between each two of some times."""
        [(shard, names)] = self._by_shard([tag]).items()
        places, bounds = np.array([*names]), _bounds(times)

        def prefers_rollups(summary: Rollups) -> bool:
            return bounds[-1] - bounds[0] > _LONG or _count(summary) > _FEW_SAMPLES

        plan = self._plan(shard, places, bounds, None if (bounds[1:-1] % ROLLUP).any() else prefers_rollups)
        edges, outlines, cells = plan.bounds[:-1], [], []
        for window, measured in self._scan(shard, places, plan):
            kept = thinning.outline(window.records, places, rollups.edges_in(window, edges))
            records = window.records[kept]
            outlines.append(Records(records.key, records.value, records.flags))
            cells.append(measured)
        return _figures(Records.merged(outlines), cells, places, plan, times)

    def trends(self, tags: Sequence[str], since: float, until: float, most: int) -> dict[str, Trend]:
        found: dict[str, Trend] = {}
        for shard, names in self._by_shard(tags).items():
            trends = self._trends(shard, np.array([*names]), since, until, max(most, thinning.FEWEST_POINTS))
            found |= {
                name: trend for same, trend in zip(names.values(), trends, strict=True) for name in same
            }
        return {tag: found[tag] for tag in tags}

    def states(self, tag: str, since: float, until: float) -> list[tuple[Json, float]] | None:
        lasted: Counter[bytes] = Counter()
        bounds = _bounds([since, until])
        for window in self._windows(tag, since, until):
            if len(distinct(window.records.value[window.records.holds])) > MOST_STATES + 1:
                return None
            for _, state, length in _spells(window, bounds):
                lasted[state] += length
            if len(lasted) > MOST_STATES:
                return None
        return [(msgspec.json.decode(value), length / 1000) for value, length in lasted.most_common()]

    def longest_states(self, tag: str, times: Sequence[float]) -> list[Json]:
        """The value that held longest between each two of some times."""
        bounds, longest = np.array([*map(milliseconds, times)]), list[Json]([None] * (len(times) - 1))
        windows = self._windows(tag, times[0], times[-1])
        spells = (spell for window in windows for spell in _spells(window, bounds))
        for step, its_spells in groupby(spells, itemgetter(0)):
            lasted: Counter[bytes] = Counter()
            for _, state, length in its_spells:
                lasted[state] += length
                if len(lasted) > MOST_STATES:
                    break
            else:
                longest[step] = msgspec.json.decode(lasted.most_common(1)[0][0])
        return longest

    def points(self, tag: str, since: float, until: float) -> Iterator[list[Point]]:
        return map(_points, _pages(self._windows(tag, since, until), PAGE))

    def records(self, tag: str, since: float, until: float) -> Iterator[list[Replayed]]:
        for page in _pages(self._windows(tag, since, until), PAGE):
            columns = zip((page.time / 1000).tolist(), page.readings(), page.flags.tolist(), strict=True)
            yield [Replayed(time, tag, *reading, *_news(bits)) for time, reading, bits in columns]

    def changes(self, tag: str, since: float, until: float) -> Iterator[Point]:
        for page in _pages(self._windows(tag, since, until), 25 * PAGE):
            yield from _points(page[~page.repeats(np.arange(len(page)))])

    def replay(self, tags: Sequence[str], since: float, until: float) -> Iterator[Replayed]:
        shards = self._by_shard(tags)
        each = [self._replay(shard, names, since, until, len(shards)) for shard, names in shards.items()]
        return heapq.merge(*each, key=itemgetter(0))

    def _replay(
        self, shard: int, names: dict[int, list[str]], since: float, until: float, shards: int
    ) -> Iterator[Replayed]:
        start, end = milliseconds(since), milliseconds(until) + 1
        windows = self._archive.windows(
            shard, np.array([*names]), start, end, 1000 + _REPLAY_RECORDS // shards
        )
        by_time = (w._replace(records=w.records[np.argsort(w.records.time, kind="stable")]) for w in windows)
        for page in _pages(by_time, 16 + PAGE // shards):
            page = page[page.has(flags.HAS_VALUE) | ~page.has(flags.MADE) | (page.time > start)]
            columns = (page.time / 1000).tolist(), page.place.tolist(), page.flags.tolist(), page.readings()
            for time, place, bits, (value, quality) in zip(*columns, strict=True):
                if bits < flags.INITIAL:
                    yield Replayed(time, names[place][0], value, quality)
                else:
                    yield Replayed(time, names[place][0], value, quality, *_news(bits))

    def _by_shard(self, tags: Sequence[str]) -> dict[int, dict[int, list[str]]]:
        """Names by shard and place, in order. Unknown ones share the number 0, which no tag has."""
        with self._archive.current():
            numbers = {tag: (self._archive.names.find(tag) or (0,))[0] for tag in tags}
        shards: dict[int, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        for tag, number in sorted(numbers.items(), key=itemgetter(1)):
            shards[number // SHARD][number % SHARD].append(tag)
        return shards

    def _windows(self, tag: str, since: float, until: float) -> Iterator[RecordWindow]:
        [(shard, names)] = self._by_shard([tag]).items()
        yield from self._archive.windows(
            shard, np.array([*names]), milliseconds(since), milliseconds(until) + 1
        )

    def _trends(self, shard: int, places: Array, since: float, until: float, most: int) -> list[Trend]:
        def prefers_rollups(summary: Rollups) -> bool:
            count, is_coarse = _count(summary), (until - since) * 1000 >= ROLLUP * (most // 3)
            is_whole = count == summary.outline.is_sample.sum()
            return count > _MOST_SAMPLES or is_whole or (is_coarse and count > most * len(places))

        plan = self._plan(shard, places, _bounds([since, until]), prefers_rollups)
        start, end = int(plan.bounds[0]), int(plan.bounds[-1]) + 1
        records, cells = Records.none(), []
        for window, measured in self._scan(shard, places, plan):
            records = Records.merged([records, window.records]) if len(records) else window.records
            cells.append(measured)
            if longest := max(map(len, records.texts()), default=0):
                most = max(thinning.FEWEST_POINTS, min(most, _MOST_TREND_BYTES // longest))
            if records.size > _THIN_AT:
                records = thinning.thin(records, places, start, end, most, is_final=False)
        records = holding.tidy(records)
        figures = _figures(records, cells, places, plan, [since, until])
        records = thinning.thin(records, places, start, end, most)
        each = (records[a:b] for a, b in pairwise([*run_starts(records.place).tolist(), len(records)]))
        return [
            Trend(_points(own), bool(own.is_sample.sum() < its.count), its)
            for own, its in zip(each, figures, strict=True)
        ]

    def _plan(
        self, shard: int, places: Array, bounds: Array, prefers_rollups: Callable[[Rollups], bool] | None
    ) -> _Plan:
        """Roll-ups answer where the samples are gone, and where they are up to date if that is preferred."""
        archive, until = self._archive, int(bounds[-1])
        with archive.current():
            progress, exact_from = archive.progress(shard), archive.exact_from(int(bounds[0]), until + 1)
            gone_until = min(rollups.ceil(exact_from), progress.rolled_until)
            if gone_until:
                until = max(until, min(rollups.ceil(until + (until == bounds[0])), gone_until))
                starts = np.where(bounds[:-1] < gone_until, bounds[:-1] // ROLLUP * ROLLUP, bounds[:-1])
                bounds = np.append(distinct(starts), until)
            start = rollups.ceil(int(bounds[0]))
            current = rollups.floor(
                int(min(progress.rolled_until, archive.earliest_unsealed(progress), until))
            )
            if prefers_rollups and current - max(start, gone_until) >= 4 * ROLLUP:
                summary = rollups.read(archive, shard, places, start, current)
                if prefers_rollups(summary):
                    return _Plan(bounds, RecordWindow(summary.outline, start, current), summary.moments)
            if (end := min(gone_until, until)) > start:
                summary = rollups.read(archive, shard, places, start, end)
                return _Plan(bounds, RecordWindow(summary.outline, start, end), summary.moments)
        return _Plan(bounds)

    def _scan(self, shard: int, places: Array, plan: _Plan) -> Iterator[tuple[RecordWindow, Moments]]:
        start, until, edges = int(plan.bounds[0]), int(plan.bounds[-1]), plan.bounds[:-1]

        def samples(since: int, end: int) -> Iterator[tuple[RecordWindow, Moments]]:
            for window in self._archive.windows(shard, places, since, end):
                within = rollups.edges_in(window, edges)
                yield window, moments.measure(window.records, places, within, min(window.end, until))

        if plan.rolled is not None and plan.cells is not None:
            yield from samples(start, plan.rolled.start)
            yield plan.rolled, plan.cells
            if (start := plan.rolled.end) == until:
                return
        yield from samples(start, until + 1)


def _bounds(times: Sequence[float]) -> Array:
    bounds = [milliseconds(time) for time in times]
    return np.append(sorted(set(bounds[:-1])), max(bounds))


def _spells(window: RecordWindow, bounds: Array) -> Iterator[tuple[int, bytes, int]]:
    """Each spell of one value of a tag within a step, as the step's number, the state and milliseconds."""
    edges = rollups.edges_in(window, bounds[:-1])
    records = holding.split(window.records, window.records[:1].place, edges[1:])
    lengths = np.diff(records.time, append=min(window.end, bounds[-1]))[records.holds]
    records = records[records.holds]
    steps = bounds[:-1].searchsorted(records.time, "right") - 1
    starts = np.flatnonzero(~records.repeats(np.arange(len(records))) | (np.diff(steps, prepend=-1) > 0))
    states = (_state_key(value) for value, _ in records[starts].readings())
    return zip(steps[starts].tolist(), states, np.add.reduceat(lengths, starts).tolist(), strict=True)


def _state_key(value: Json) -> bytes:
    """A value as JSON, in which 2.0 and 2 are the same."""
    is_whole = type(value) is float and value.is_integer() and abs(value) < 1e15
    return msgspec.json.encode(int(value) if is_whole else value)


def _count(summary: Rollups) -> int:
    return int(summary.moments.sums[moments.COUNT].sum())


def _figures(
    outline: Records, cells: list[Moments], places: Array, plan: _Plan, asked: Sequence[float]
) -> list[Figures]:
    """Of each tag in each step. The extremes come from the outline, and the rest from the cells."""
    edges = plan.bounds[:-1]
    keys, pooled = keys_of(places, edges), Moments.joined(cells).pooled(edges)
    sums = np.zeros((moments.SUMS, len(keys)))
    sums[:, keys.searchsorted(pooled.key)] = pooled.sums
    outline = holding.split(outline, places, edges[1:])
    found = thinning.extremes(outline, outline.key.searchsorted(keys))
    time = outline.time / 1000
    columns = [
        outline.is_number[found.lowest],
        *outline.value[[*found]],
        time[found.lowest],
        time[found.highest],
    ]

    exact = {milliseconds(end): end for end in (asked[0], asked[-1])}
    rolled = range(plan.rolled.start, plan.rolled.end) if plan.rolled else range(0)
    spans = [*pairwise(plan.bounds.tolist())] * len(places)
    figures = []
    for (start, end), cell, extremes in zip(spans, sums.T, np.array(columns).T, strict=True):
        source: AnswerSource = "rollups" if start < rolled.stop and end > rolled.start else "samples"
        span = exact.get(start, start / 1000), exact.get(end, end / 1000)
        figures.append(_figures_of(span, source, max(1, end - start), cell.tolist(), extremes.tolist()))
    return figures


def _figures_of(
    span: tuple[float, float], source: AnswerSource, length: int, cell: list[float], extremes: list[float]
) -> Figures:
    covered, count, weight, mean, squares, _, time_squares, products = cell
    has_number, low, high, first, last, low_time, high_time = extremes
    head = (*span, source, min(1.0, covered / length), int(count))
    if not has_number:
        return Figures(*head)
    weighted: tuple[float | None, float | None, float | None] = None, None, None
    if weight and low == high:
        weighted = low, 0.0, 0.0
    elif weight:
        weighted = min(max(mean, low), high), math.sqrt(squares / weight), 1000 * products / time_squares
    return Figures(*head, low, high, *weighted, first, last, low_time, high_time)


def _pages(windows: Iterator[RecordWindow], size: int) -> Iterator[Records]:
    for number, window in enumerate(windows):
        records = window.records[~window.records.has(flags.OPENING)] if number else window.records
        for start in range(0, len(records), size):
            yield records[start : start + size]


def _points(records: Records) -> list[Point]:
    times = (records.time / 1000).tolist()
    return [Point(time, *reading) for time, reading in zip(times, records.readings(), strict=True)]


@cache
def _news(bits: int) -> tuple[bool, bool, bool, bool, bool]:
    is_made, has_value = bool(bits & flags.MADE), bool(bits & flags.HAS_VALUE)
    return (
        bool(bits & flags.INITIAL) or (is_made and has_value),
        bool(bits & flags.REPLAYED),
        bool(bits & flags.RETAINED),
        bool(bits & flags.HISTORICAL),
        is_made and not has_value,
    )
