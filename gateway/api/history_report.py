"""Some tags' history as JSON or CSV, a piece at a time, for the API and `plantgate history`."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from connectors.contract import Json
from connectors.values import as_text
from gateway.api.sample_columns import COLUMNS, END, OF_STEPS, ROLLUP, flags_of, type_of
from gateway.api.spreadsheet import csv_lines, lines_of_safe_cells, safe_cell
from gateway.core.clock import iso
from gateway.core.spans import Span, read_step
from gateway.history.answers import ROLLUP_SECONDS, Extent, Figures, Point, Replayed, StoredTag
from gateway.history.lookup import TagFinder
from gateway.history.queries import History

T = TypeVar("T")

MOST_TAGS = 1000
_ROWS_AT_ONCE = 250
"""The stream lane has its turn after so many."""
_STEPS_AT_ONCE = 5000


@dataclass(frozen=True)
class HistoryReport:
    """The answer to one question. It has every sample, unless `every` or `most` is set."""

    history: History
    tags: Sequence[StoredTag]
    span: Span
    every: float | None
    """The seconds in each step."""
    most: int | None
    """The points to thin each tag to."""
    is_one_tag: bool
    """Whether it was asked for by its name alone, so that its JSON is an object and not a list."""
    exact_since: float
    """The time in the span before which only roll-ups are left."""
    recorded: Span
    """The part of the span from then on in which history was kept, or all of that if there is none."""

    @classmethod
    async def prepare(
        cls, lookup: TagFinder, selectors: Sequence[str], span: Span, every: str | None, most: int | None
    ) -> "HistoryReport":
        """Check a question, so that a wrong one raises Failure before any of the answer has gone out."""
        tags = await lookup.matching(selectors, MOST_TAGS)
        is_one_tag = len(selectors) == 1 and [tag.name for tag in tags] == list(selectors)
        step = read_step(every, span) if every else None
        extent = await lookup.history.extent()
        exact = Span(_exact_since(extent, span), span.until)
        recorded = Span(*extent.exact_part(*exact)) if extent else exact
        recorded = recorded if recorded.since < recorded.until else exact
        return cls(lookup.history, tags, span, step, most, is_one_tag, exact.since, recorded)

    async def as_json(self) -> AsyncIterator[str]:
        for number, tag in enumerate(self.tags):
            figures = await self.history.figures(tag.name, *self.span)
            heading = {
                "tag": tag.name,
                "unit": tag.unit,
                "from": iso(figures.since),
                "to": iso(figures.until),
            }
            heading |= await summary_of(self.history, tag.name, figures)
            opening = "," if number else "" if self.is_one_tag else "["
            yield f'{opening}{as_text(heading)[:-1]},"points":['
            separator = ""
            async for rows in self._rows(tag.name):
                yield f"{separator}\n{as_text(rows)[1:-1]}"
                separator = ","
            yield "]}"
        yield "\n" if self.is_one_tag else "]\n"

    def as_csv(self) -> AsyncIterator[str]:
        return self._thinned_csv() if self.every or self.most else self._whole_csv()

    async def _whole_csv(self) -> AsyncIterator[str]:
        """All that history has, in the columns that a backtest reads back."""
        more = OF_STEPS if self.exact_since > self.span.since else ()
        blanks = [None] * len(more)
        yield csv_lines([[*COLUMNS, *more]])
        for tag in self.tags:
            name = safe_cell(tag.name)
            async for steps in _in_parts(self._steps(tag.name)):
                rows = await self._step_rows(tag.name, steps)
                rows = [r | {"tag": tag.name, "type": type_of(r["value"]), "flags": ROLLUP} for r in rows]
                yield csv_lines(map(row.get, (*COLUMNS, *more)) for row in rows)
            if self.recorded.since < self.recorded.until:
                async for records in _in_parts(self.history.records(tag.name, *self.recorded)):
                    yield lines_of_safe_cells(_record_cells(record, name) + blanks for record in records)
        yield csv_lines([[iso(round(self.recorded.until, 3)), None, None, None, None, END, *blanks]])

    async def _thinned_csv(self) -> AsyncIterator[str]:
        more = ["quality", *(OF_STEPS if self.every else ())]
        yield csv_lines([["time", "tag", "value", *more]])
        for tag in self.tags:
            name = safe_cell(tag.name)
            async for rows in self._rows(tag.name):
                yield lines_of_safe_cells(
                    (row["time"], name, safe_cell(row["value"]), *map(row.get, more)) for row in rows
                )

    async def _rows(self, tag: str) -> AsyncIterator[list[dict[str, Json]]]:
        async for steps in _in_parts(self._steps(tag)):
            yield await self._step_rows(tag, steps)
        async for points in _in_parts(self._points(tag)):
            yield list(map(_point_row, points))

    async def _steps(self, tag: str) -> AsyncIterator[Sequence[Figures]]:
        """Those that were asked for, or else the roll-ups that are left in place of samples."""
        since, until = self.span
        if self.most and not self.every:
            return
        every, steps_end = (self.every, until) if self.every else (ROLLUP_SECONDS, self.exact_since)
        if not self.every and since < steps_end:
            since -= since % ROLLUP_SECONDS
        while since < steps_end:
            end = min(since + every * _STEPS_AT_ONCE, steps_end)
            steps = await self.history.steps(tag, since, end, every)
            yield steps
            since = max(end, steps[-1].until)  # a roll-up may reach further

    async def _points(self, tag: str) -> AsyncIterator[Sequence[Point]]:
        if self.every:
            return
        if self.most:
            yield (await self.history.trend(tag, *self.span, self.most)).points
        elif self.exact_since < self.span.until:
            async for page in self.history.points(tag, self.exact_since, self.span.until):
                yield page

    async def _step_rows(self, tag: str, steps: Sequence[Figures]) -> list[dict[str, Json]]:
        """A step's value is its mean. Text has none, so the longest state stands for the step."""
        has_text = any(step.covered and step.mean is None for step in steps)
        states = await self.history.longest_states(tag, steps) if has_text else [None] * len(steps)
        return [_step_row(step, state) for step, state in zip(steps, states, strict=True)]


async def _in_parts(pages: AsyncIterator[Sequence[T]]) -> AsyncIterator[Sequence[T]]:
    async for page in pages:
        for start in range(0, len(page), _ROWS_AT_ONCE):
            yield page[start : start + _ROWS_AT_ONCE]
            await asyncio.sleep(0)


def _record_cells(record: Replayed, name: str) -> list[Json]:
    value = record.value
    return [iso(record.time), name, safe_cell(value), record.quality, type_of(value), flags_of(record)]


def _point_row(point: Point) -> dict[str, Json]:
    return {"time": iso(point.time), "value": point.value, "quality": point.quality}


def _step_row(step: Figures, state: Json) -> dict[str, Json]:
    value = state if step.covered and step.mean is None else step.mean
    row = {"time": iso(step.since), "value": value, "quality": "good" if step.covered else "bad"}
    return row | {"min": step.min, "max": step.max, "covered": step.covered}


async def summary_of(history: History, tag: str, figures: Figures) -> dict[str, Json]:
    """A tag's figures, and for text and booleans the time in each state."""
    summary = {name: getattr(figures, name) for name in ("covered", "min", "max", "mean", "count", "source")}
    if figures.covered and {figures.min, figures.max} <= {None, 0, 1}:
        states = await history.states(tag, figures.since, figures.until)
        if states and not any(type(value) in (int, float) for value, _ in states):
            summary["states"] = [{"value": value, "seconds": seconds} for value, seconds in states]
            summary["statesArePartial"] = not figures.is_accounted_for(states)
    return summary


def _exact_since(extent: Extent | None, span: Span) -> float:
    if extent is None or extent.exact_since <= max(extent.since, span.since):
        return span.since
    return min(span.until, math.ceil(extent.exact_since / ROLLUP_SECONDS) * ROLLUP_SECONDS)
