"""Finds the table in an export: its separator, its header and its rows."""

import csv
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO, TypeAlias

from gateway.backtest.export.names import TagNames
from gateway.backtest.export.options import ReadingOptions
from gateway.backtest.export.own_rows import LONGEST_CELL, own_headings
from gateway.backtest.export.times import looks_like_time, time_kind
from gateway.config.problems import Unreadable
from gateway.config.spreadsheet import MOST_TITLE_ROWS, cells_of, delimiters, is_number, split_rows

_Splits: TypeAlias = dict[str, list[list[str]]]
"""The first rows, under each separator that the file may have."""
_Header: TypeAlias = tuple[str, int, list[str]]
"""The separator, and the header's line and cells."""


class ExportTable:
    """Finds the body, where a column holds times, and the header above it. Raises Unreadable."""

    def __init__(self, path: Path, names: TagNames, options: ReadingOptions) -> None:
        self.path, self._encoding = path, options.encoding
        with self.open() as file:
            top = list(islice(file, MOST_TITLE_ROWS + 10))
        splits = {mark: [cells_of(line, mark) for line in top] for mark in delimiters(top)}
        own = _own_header(splits)
        self.is_own = own is not None
        """Whether it is the gateway's export of its samples."""
        self.delimiter, self.header_line, self.headings = own or _find_header(splits, names, options)
        if own:
            csv.field_size_limit(LONGEST_CELL)
        self.title_lines = [line.strip() for line in top[: self.header_line][:-1]]
        self.rows_a_sample = max(20, 20_000 // len(self.headings))

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding=self._encoding, newline="") as file:
                weakref.finalize(self, file.close)  # a look ahead is left unfinished
                if not file.seekable():
                    raise Unreadable("is read more than once, so it must be a file and not a pipe")
                yield file
        except OSError as error:
            raise Unreadable(f"cannot be read: {error.strerror}") from None
        except UnicodeError:
            fix = "save it as 'CSV UTF-8', or give --encoding, such as cp1252 or utf-16"
            raise Unreadable(f"is not {self._encoding.removesuffix('-sig').upper()} text; {fix}") from None

    def rows(self, file: TextIO) -> Iterator[tuple[int, list[str]]]:
        return split_rows(islice(file, self.header_line, None), self.delimiter, self.header_line)

    def body(self) -> Iterator[list[str]]:
        """A pass of its own over the rows of data, to look ahead."""
        with self.open() as file:
            rows = (self.fitted(row, line) for line, row in self.rows(file))
            yield from (row for row in rows if row != self.headings and any(map(looks_like_time, row)))

    def fitted(self, row: list[str], line: int) -> list[str]:
        """A row with a cell for each heading, and no spaces around them."""
        row, width = [cell.strip() for cell in row], len(self.headings)
        if any(row[width:]):
            problem = f"this row has {len(row)} cells and the header has {width}"
            raise Unreadable(f"{problem}; put quotes around a cell that holds the separator", line)
        return row[:width] + [""] * (width - len(row))


def _own_header(splits: _Splits) -> _Header | None:
    for delimiter, rows in splits.items():
        for line, row in enumerate(rows, 1):
            if headings := own_headings(row):
                return delimiter, line, headings
    return None


def _find_header(splits: _Splits, names: TagNames, options: ReadingOptions) -> _Header:
    # The looser test finds times in a spelling that the reader of times will then explain.
    tests: list[Callable[[str], object]] = [lambda cell: time_kind(cell, options), looks_like_time]
    fits = (max((*_fit(rows, test), mark) for mark, rows in splits.items()) for test in tests)
    count, _, at, delimiter = next((fit for fit in fits if fit[0]), (0, 0, 0, ""))
    if not count:
        problem = "has no rows of times and values, between commas, semicolons or tabs"
        raise Unreadable(f"{problem}; see --time-format", 1)
    rows = splits[delimiter]
    timed = [n for n, row in enumerate(rows) if row[at:] and any(test(row[at]) for test in tests)]
    return delimiter, *_header(rows, timed, at, names)


def _fit(rows: list[list[str]], is_time: Callable[[str], object]) -> tuple[int, int, int]:
    """How a separator fits: the times in its best column, the rows of one width, and that column's place."""
    ends = ((p, cell) for row in rows if row[1:] for p, cell in enumerate(row) if min(p, len(row) - p) < 200)
    times = Counter(place for place, cell in ends if is_time(cell))
    [(place, count)] = times.most_common(1) or [(0, 0)]
    return count, max(Counter(len(row) for row in rows if row[1:]).values(), default=0), place


def _header(rows: list[list[str]], timed: list[int], at: int, names: TagNames) -> tuple[int, list[str]]:
    """Its line and its cells. A title may hold a time or name a tag, but it seldom heads every column."""
    beside = ((n, cell) for n in timed for cell in rows[n][:at] + rows[n][at + 1 :])
    first = next((n for n, cell in beside if is_number(cell) or names.is_evidence(cell)), timed[-1])
    filled = {p for row in rows[first:] for p, cell in enumerate(row) if cell and p != at and ":" not in cell}

    def merit(index: int) -> tuple[int, ...]:
        row, tags = rows[index], sum(map(names.is_evidence, rows[index]))
        heads = sum(bool(cell) and place in filled for place, cell in enumerate(row))
        return heads, tags, index if tags else 0, not row[0].startswith("#"), len(set(row)), -index

    if not (above := [index for index in range(first) if index not in timed and any(rows[index][1:])]):
        return timed[0], [""] * max(map(len, rows))
    row = rows[best := max(above, key=merit)]
    above_times, beside_it, *_ = [*row[at:], "", ""]  # a tag's name may span its times and its values
    return best + 1, ["", *row] if names.fixed(above_times) and not beside_it else row
