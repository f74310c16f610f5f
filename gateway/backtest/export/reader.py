"""Reads a historian export as moments: a time, and the samples that arrive together at it."""

import heapq
import math
import re
import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from datetime import UTC
from functools import partial
from itertools import groupby, islice, pairwise, repeat
from operator import itemgetter
from pathlib import Path
from typing import TypeAlias

import msgspec

from connectors.contract import Quality, Sample, Tag
from connectors.values import as_boolean, as_number, to_engineering
from gateway.backtest.export.cells import Numbers, Qualities, TagCells
from gateway.backtest.export.layout import EMPTY, Layout, TagColumn
from gateway.backtest.export.names import UNIT, TagNames
from gateway.backtest.export.options import ReadingOptions
from gateway.backtest.export.table import ExportTable
from gateway.backtest.export.times import Times, looks_like_time, stamp_of
from gateway.backtest.scoring import Labels
from gateway.backtest.source import MOST_TOGETHER, Moment, OutOfOrder, Progress
from gateway.backtest.tag_maker import TagMaker
from gateway.config.problems import Unreadable
from gateway.config.spreadsheet import FOR_PEOPLE, is_number

Pick: TypeAlias = Callable[[list[str]], str]
TimedRow: TypeAlias = tuple[float, int, list[str]]
"""Epoch seconds, the line and its cells."""

MOST_TAGS = 200_000
_SAYS_UTC = re.compile(r"(?i)(?<![a-z])(utc|gmt)(?![a-z]| ?[-+]0*[1-9])")
_HEALTHY = re.compile(r"(?i)false|falsch|no|normal|ok|[0.,]*")
_IF_MIXED = (
    "If it tells series apart, make it a part of the tag's name, as in --tag-column '{room}.{field}'. "
    "Or give it to --time-column, --quality-column or --ignore-column"
)


class Export:
    """A historian export that is being read. Raises Unreadable, here or at any row."""

    def __init__(self, path: Path, maker: TagMaker, options: ReadingOptions, progress: Progress) -> None:
        self.options, self._names, self._progress = options, TagNames(maker), progress
        self.labels = Labels(options.grace_rows) if options.label else None
        self.by_name: dict[str, list[TagCells]] = {}
        """By heading, or by what a long file's row calls its tag. Empty where no tag matches."""
        self.skipped_rows = self.first_skipped = 0
        self.table = table = ExportTable(path, self._names, options)
        try:
            self.layout = layout = Layout(table, self._names, options)
        except ValueError as error:
            raise Unreadable(str(error), table.header_line) from None
        self.zone = options.timezone or (UTC if _SAYS_UTC.search(layout.listed(layout.times[0])) else None)
        self._numeric, self._ahead = set[str](), table.body()
        self.times = {at: Times(options, self.zone, map(stamp_of(at), table.body())) for at in layout.times}
        # Columns that no tag wants show the decimal mark as well as any.
        values = layout.values or [column.place for column in layout.columns] + layout.spare
        self.numbers = Numbers(options.decimal, table.delimiter, (r[p] for r in table.body() for p in values))
        is_flag = layout.listed(layout.qualities).lower() in ("valid", "validity")
        good = options.good_quality or (("1", "true") if is_flag else ())
        self.qualities = Qualities(good, (row[p] for row in table.body() for p in layout.qualities))
        self._name_of: Pick = lambda row: layout.tag.format(*row)
        self._value_of: Pick = lambda row: next((row[p] for p in values if row[p] not in EMPTY), "")
        if layout.tag[1:-1].isdigit() and len(values) == 1:  # the same, and faster
            self._name_of, self._value_of = itemgetter(int(layout.tag[1:-1])), itemgetter(values[0])

    @property
    def unused(self) -> list[str]:
        strangers = [name for name, fed in self.by_name.items() if not fed and name != self.options.label]
        return [*filter(None, (self.table.headings[place] for place in self.layout.spare)), *strangers]

    def moments(self, sort: bool = False) -> Generator[Moment, None, None]:
        """The moments in order of time. Without `sort` it raises OutOfOrder if the file is not."""
        streams = [self._moments_by(time, sort) for time in self.layout.times]
        if len(streams) == 1:
            yield from streams[0]
        for time, alike in groupby(heapq.merge(*streams, key=itemgetter(0)), key=itemgetter(0)):
            yield time, [sample for _, samples in alike for sample in samples]
        fed = {cells.tag for each in self.by_name.values() for cells in each}
        for name in self.unused:
            for tag in set(self._names.declared(UNIT.sub("", name.strip()))) - fed:
                cause = f"{tag.name} has another unit, or is only a part of what that address holds"
                raise Unreadable(f"{name:.200} would go unused, since {cause}; rename it or leave it out")
        if self.by_name and not fed:
            raise Unreadable(f"no row names a tag in the config; they name {', '.join(self.unused):.400}")
        if self.labels and not self.labels.has_rows:
            raise Unreadable("--label names no column and no tag of this file")

    def _moments_by(self, time: tuple[int, ...], sort: bool) -> Iterator[Moment]:
        """One pass over the file, for the columns that have this time."""
        layout = self.layout
        columns = [column for column in layout.columns if layout.time_of(column.place) == time]
        rows = self._timed_rows(time, columns, sort)
        rows = _by_time(rows) if sort else rows
        rows = self._one_series_a_tag(rows) if layout.spare else rows
        if self.labels and layout.time_of(layout.label or 0) == time:
            rows = self._labelled(rows, self.labels)
        return self._long(rows) if layout.tag else self._wide(rows, columns)

    def _tag_cells_in(self, row: list[str], columns: list[TagColumn]) -> dict[str, str]:
        """What a row holds for tags, by the name that the file gives each."""
        if self.layout.tag and self._names.find(name := self._name_of(row)):
            return {name: self._value_of(row)}
        return {self.layout.titles[column.place]: row[column.place] for column in columns}

    def _holds_numbers(self, name: str) -> bool:
        """One more pass serves all the tags that start with text."""
        while name not in self._numeric and (row := next(self._ahead, None)):
            cells = self._tag_cells_in(row, self.layout.columns)
            self._numeric.update(each for each in cells.keys() - self._numeric if is_number(cells[each]))
        return name in self._numeric

    def _timed_rows(self, at: tuple[int, ...], columns: list[TagColumn], sort: bool) -> Iterator[TimedRow]:
        table, stamp_in, read_time = self.table, stamp_of(at), self.times[at].read
        width, size = len(table.headings), table.path.stat().st_size
        last_stamp, time, line, report_at, other_header, lost, first_lost = None, -math.inf, 0, 0, 0, 0, 0
        with table.open() as file:
            for line, row in table.rows(file):
                if len(row) != width:
                    row = table.fitted(row, line)
                if (stamp := stamp_in(row)) != last_stamp:
                    try:
                        later = read_time(stamp)
                    except ValueError as error:
                        row, last_stamp = table.fitted(row, line), None
                        values = self._tag_cells_in(row, columns).values()
                        if any(values) and looks_like_time(stamp):
                            raise Unreadable(str(error), line) from None
                        if any(map(is_number, values)) and not re.fullmatch(r"\D*[^\W\d]\D*", stamp):
                            lost, first_lost = lost + 1, first_lost or line  # it is no row of totals
                        has_tags = columns and any(map(self._names.is_evidence, row))
                        if time > 0 and (has_tags or set(filter(None, row)) & set(table.headings)):
                            other_header = 0 if row == table.headings else line
                        if row != table.headings and any(values if self.layout.times[1:] else row):
                            self.skipped_rows += 1
                            self.first_skipped = self.first_skipped or line
                        continue
                    if other_header:
                        raise Unreadable("a table with other columns starts here; export one", other_header)
                    if later < time and not sort:
                        raise OutOfOrder(line)
                    last_stamp, time = stamp, later
                    if line > report_at:
                        report_at = line + 5 * table.rows_a_sample
                        self._progress.reached(file.buffer.tell() / size)
                yield time, line, row
        if lost > max(1, line / 20):
            raise Unreadable(f"{lost:,} rows such as this hold samples, and no readable time", first_lost)

    def _one_series_a_tag(self, rows: Iterator[TimedRow]) -> Iterator[TimedRow]:
        """Stop where a column without a role shows that one tag's rows are of different kinds."""
        layout, first = self.layout, dict[tuple[int, str], str]()
        kinds = [place for place in layout.spare if not FOR_PEOPLE.fullmatch(layout.titles[place])]
        # Numbers that seldom repeat are measurements, or they count the rows.
        varied = {p for p in kinds if len({row[p] for row in layout.sample}) > max(2, len(layout.sample) / 2)}
        numeric = [place for place in kinds if layout.mostly(place, is_number)]
        kinds = [p for p in kinds if p not in numeric] + [p for p in numeric if p not in varied]
        while chunk := list(islice(rows, self.table.rows_a_sample)):
            cells = [row for _, _, row in chunk]
            for place in kinds:
                column, mixed = list(map(itemgetter(place), cells)), []
                if layout.tag:
                    held = dict.fromkeys(zip(map(self._name_of, cells), column, strict=True))
                    mixed = [name for name, kind in held if first.setdefault((place, name), kind) != kind]
                    mixed = [name for name in mixed if self._names.find(name.strip())]
                elif 1 < len(set(column)) <= len(chunk) / 2:
                    # It takes more here: the column parts the rows of one time, or its texts take turns.
                    turns = [a[0] == b[0] for a, b in pairwise(chunk) if a[2][place] != b[2][place]]
                    is_rota = len(turns) > max(4, 0.8 * len(chunk)) and place not in numeric
                    mixed = ["each tag"] if is_rota or 4 * sum(turns) > len(chunk) else []
                if mixed:
                    raise Unreadable(f"rows of {mixed[0]:.99} differ in {layout.titles[place]}. {_IF_MIXED}")
            yield from chunk

    def _labelled(self, rows: Iterable[TimedRow], labels: Labels) -> Iterator[TimedRow]:
        place = self.layout.label
        for time, line, row in rows:
            if place is not None or self._name_of(row).strip() == self.options.label:
                cell = self._value_of(row) if place is None else row[place]
                labels.add(time, not _HEALTHY.fullmatch(cell.strip()))
            yield time, line, row

    def _cells_of(self, name: str, tags: list[Tag], line: int) -> list[TagCells]:
        if len(self.by_name) >= MOST_TAGS:
            raise Unreadable(f"names more than {MOST_TAGS:,} tags; export fewer", line)
        fed, form = self.by_name.setdefault(name, []), self.options.values
        for tag in () if name.strip() == self.options.label else tags:
            convert = to_engineering(settings := self._names.maker.value_settings(tag))
            if form != "raw" and (settings.scale or settings.bit is not None):
                if not (form or re.match(rf"(?i){re.escape(tag.name)}( *$| *[(\[]|.(value|wert))", name)):
                    problem = f"{name:.200} is the address of {tag.name}, which has a `scale` or a `bit`"
                    fix = "give --values raw if the file holds what the device sends, or else --values scaled"
                    raise Unreadable(f"{problem}; {fix}", line)
                convert = as_number if settings.scale else as_boolean
            holds_numbers = partial(self._holds_numbers, name.strip())
            fed.append(TagCells(tag, settings, convert, self.numbers, self.qualities, holds_numbers))
            self._progress.new_tags.append(tag)
        return fed

    def _wide(self, rows: Iterable[TimedRow], columns: list[TagColumn]) -> Iterator[Moment]:
        titles, line = self.layout.titles, self.table.header_line
        fed = [(at, q, cells) for at, tags, q in columns for cells in self._cells_of(titles[at], tags, line)]
        tags, places = [cells.tag for *_, cells in fed], [place for place, *_ in fed]
        pick = itemgetter(*places) if places[1:] else lambda row: [row[place] for place in places]
        good: Iterator[Quality] = repeat("good")
        quick_row, is_plain = self.numbers.quick_row, False
        for time, line, row in rows:
            if is_plain and (values := quick_row(pick(row))):
                yield time, list(map(Sample, tags, values, good, times := repeat(time), times))
                continue
            samples = [
                cells.sample(row[place], "" if quality is None else row[quality], time, line)
                for place, quality, cells in fed
                if row[place] or quality is not None
            ]
            is_plain = is_plain or all(quality is None and cells.is_plain for _, quality, cells in fed)
            yield time, list(filter(None, samples))

    def _long(self, rows: Iterable[TimedRow]) -> Iterator[Moment]:
        """Rows of one time arrive together, as they would from a wide file."""
        known, name_of, value_of = self.by_name, self._name_of, self._value_of
        quality, numbers, good_code = next(iter(self.layout.qualities), None), self.numbers, ""
        moment, samples = 0.0, list[Sample]()
        for time, line, row in rows:
            if samples and (time != moment or len(samples) >= MOST_TOGETHER):
                yield moment, samples
                samples = []
            moment, name = time, name_of(row)
            if (fed := known.get(name)) is None:
                fed = self._cells_of(name, self._names.find(name.strip()), line)
            cell, code = value_of(row), "" if quality is None else row[quality]
            for cells in fed:
                try:  # a plain number of good quality, which nearly every row holds, without a further call
                    if cells.is_plain and code == good_code:
                        samples.append(Sample(cells.tag, numbers.quick(cell), "good", time, time))
                        continue
                except ValueError:
                    pass
                if sample := cells.sample(cell, code, time, line):
                    samples.append(sample)
                    good_code = code if sample.quality == "good" else good_code
        if samples:
            yield moment, samples


def _by_time(rows: Iterable[TimedRow]) -> Iterator[TimedRow]:
    """Sorts on the disk, for a file larger than memory. Rows of one time keep their order."""
    with closing(sqlite3.connect("")) as scratch:
        try:
            scratch.execute("create table rows (time, row)")
            packed = ((row[0], msgspec.msgpack.encode(row)) for row in rows)
            scratch.executemany("insert into rows values (?, ?)", packed)
            for (row,) in scratch.execute("select row from rows order by time, rowid"):
                yield msgspec.msgpack.decode(row)
        except sqlite3.Error as error:
            raise Unreadable(f"cannot be sorted in the temporary folder: {error}") from None
