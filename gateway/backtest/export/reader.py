"""Reads a historian export as moments: a time, and the samples that arrive together at it."""

import heapq
import math
import re
import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC
from functools import cache
from itertools import groupby, islice, pairwise
from operator import itemgetter
from pathlib import Path
from typing import TypeAlias

import msgspec

from connectors.contract import Sample, Tag
from connectors.values import as_boolean, as_number, to_engineering
from gateway.api.spreadsheet import text_of_cell
from gateway.backtest.export.cells import NO_VALUE, Numbers, Qualities, TagCells
from gateway.backtest.export.layout import Layout, TagColumn
from gateway.backtest.export.names import TagNames, unit_fault
from gateway.backtest.export.options import ReadingOptions
from gateway.backtest.export.own_rows import OwnRows, with_own_columns
from gateway.backtest.export.table import ExportTable
from gateway.backtest.export.times import Times, looks_like_time, stamp_of
from gateway.backtest.replayed_tag import ReplayedTag
from gateway.backtest.scoring import Labels
from gateway.backtest.source import MOST_TOGETHER, Moment, OutOfOrder, ReadProgress
from gateway.backtest.tag_maker import TagMaker
from gateway.config.problems import Unreadable
from gateway.config.spreadsheet import FOR_PEOPLE, is_number

Pick: TypeAlias = Callable[[list[str]], str]
TimedRow: TypeAlias = tuple[float, int, list[str]]  # epoch seconds, the line and its cells

MOST_TAGS = 200_000
_SAYS_UTC = re.compile(r"(?i)(?<![a-z])(utc|gmt)(?![a-z]| ?[-+]0*[1-9])")
_ZONE = r"UTC|GMT|\b([CE]ES?T|[MWO]ES?Z|[ECMP][SD]T)\b|\b(Africa|America|Asia|Australia|Europe|Pacific)/"
_SAYS_ZONE = re.compile(rf"(?i:(time.?|zeit)zone)|{_ZONE}|\B[-+]\d\d:\d\d|[(\[][A-Z]{{1,3}}T[)\]]")
_HEALTHY = re.compile(r"(?i)false|falsch|no|nein|off|normal|ok|good|healthy|none|null|nan|#?n/a|-|[0.,]*")
_IF_MIXED = (
    "If it tells series apart, make it a part of the tag's name, as in --tag-column '{room}.{field}'. "
    "Or give it to --time-column, --quality-column or --ignore-column"
)


class Export:
    """A historian export that is being read. Raises Unreadable, here or at any row."""

    def __init__(self, path: Path, maker: TagMaker, options: ReadingOptions, progress: ReadProgress) -> None:
        self.options, self._names, self._progress = options, TagNames(maker), progress
        self.labels = Labels(options.grace_rows) if options.label else None
        self.by_name: dict[str, list[TagCells]] = {}
        """By heading, or by what a long file's row calls its tag. Empty where no tag matches."""
        self.skipped_rows = self.first_skipped = 0
        self.table = table = ExportTable(path, self._names, options)
        self._own = OwnRows(table.headings) if table.is_own else None
        options = with_own_columns(options, table.headings) if self._own else options
        try:
            self.layout = layout = Layout(table, self._names, options)
        except ValueError as error:
            raise Unreadable(str(error), table.header_line) from None
        heading = layout.listed(layout.times[0])
        self.zone = zone = options.timezone or (UTC if _SAYS_UTC.search(heading) else None)
        spare = [f"{layout.titles[p]}: {row[p]}" for row in layout.sample[:1] for p in layout.spare]
        said = next(filter(_SAYS_ZONE.search, [heading, *table.title_lines, *spare]), "")
        if not layout.times[0][1:] and (unit := re.search(r"[(\[]([mun]?s)[)\]]$", heading)):
            options = replace(options, time_format=options.time_format or unit[1])
        self.times = {at: Times(options, zone, map(stamp_of(at), table.body()), said) for at in layout.times}
        # Columns that no tag wants show the decimal mark as well as any.
        values = layout.values or [column.place for column in layout.columns] + layout.spare
        self.numbers = Numbers(options.decimal, table.delimiter, self._maybe_numbers(values))
        codes = (row[p] for row in table.body() for p in layout.qualities)
        self.qualities = Qualities(layout.listed(layout.qualities), options.good_quality, codes)
        self._name_of: Pick = lambda row: layout.tag.format(*row)
        self._value_of: Pick = lambda row: max((row[place] for place in values), key=_fullness)
        if layout.tag[1:-1].isdigit() and len(values) == 1:  # the same, and faster
            self._name_of, self._value_of = itemgetter(int(layout.tag[1:-1])), itemgetter(values[0])

    @property
    def unused(self) -> list[str]:
        strangers = [name for name, fed in self.by_name.items() if not fed and name != self.options.label]
        return [*filter(None, (self.table.headings[place] for place in self.layout.spare)), *strangers]

    def moments(self, sort: bool = False) -> Generator[Moment, None, None]:
        """The moments in order of time. Without `sort` it raises OutOfOrder if the file is not."""
        sort |= self.table.is_own  # which goes tag after tag
        streams = [self._moments_by(time, sort) for time in self.layout.times]
        if len(streams) == 1:
            yield from streams[0]
        for time, alike in groupby(heapq.merge(*streams, key=itemgetter(0)), key=itemgetter(0)):
            yield time, [sample for _, samples in alike for sample in samples]
        self.qualities.refuse_unknown_words()
        fed = {cells.tag for each in self.by_name.values() for cells in each}
        if fault := self._names.mismatch(self.unused, fed):
            raise Unreadable(fault)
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
        if self._own:
            return self._recorded(rows, self._own)
        return self._long(rows) if layout.tag else self._wide(rows, columns)

    def _maybe_numbers(self, places: list[int]) -> Iterator[str]:
        """The cells of some columns, less those that are known to be text, such as a lot named 1,5."""

        def is_text(tags: list[Tag]) -> bool:
            return any(self._names.maker.value_settings(tag).holds_text for tag in tags)

        texts = {column.place for column in self.layout.columns if is_text(column.tags)}
        for row in self.table.body():
            tags = self._names.find(self._name_of(row)) if self.layout.tag else []
            if self._own.holds_number(row) if self._own else not is_text(tags):
                yield from (row[place] for place in places if place not in texts)

    def _values_in(self, row: list[str], columns: list[TagColumn]) -> list[str]:
        """What a row holds for the config's tags."""
        if self.layout.tag and self._names.find(self._name_of(row)):
            return [self._value_of(row)]
        return [row[column.place] for column in columns]

    def _timed_rows(self, at: tuple[int, ...], columns: list[TagColumn], sort: bool) -> Iterator[TimedRow]:
        table, stamp_in, read_time = self.table, stamp_of(at), self.times[at].read
        width, size = len(table.headings), table.path.stat().st_size
        last_stamp, time, report_at = None, -math.inf, 0
        fault: Unreadable | None = None  # none after all, if only a footer follows
        with table.open() as file:
            for line, row in table.rows(file):
                if len(row) != width:
                    row = table.fitted(row, line)
                if (stamp := stamp_in(row)) != last_stamp:
                    try:
                        later = read_time(stamp)
                    except ValueError as error:
                        row, last_stamp = table.fitted(row, line), None
                        if any(self._values_in(row, columns)) and looks_like_time(stamp):
                            raise Unreadable(str(error), line) from None
                        cause = self._skip(row, line, stamp.strip(), columns, is_at_top=time < 0)
                        if cause and fault:
                            raise fault from None
                        fault = Unreadable(cause, line) if cause else fault
                        continue
                    if fault:
                        raise fault
                    if later < time and not sort:
                        raise OutOfOrder(line)
                    last_stamp, time = stamp, later
                    if line > report_at:
                        report_at = line + 5 * table.rows_a_sample
                        self._progress.reached(file.buffer.tell() / size)
                yield time, line, row

    def _skip(self, row: list[str], line: int, stamp: str, columns: list[TagColumn], is_at_top: bool) -> str:
        """Count a row without a time, and say what is wrong with it, unless it holds units or totals."""
        values, headings = self._values_in(row, columns), self.table.headings
        if row == headings or not any(values if self.layout.times[1:] else row):
            return ""
        self.skipped_rows, self.first_skipped = self.skipped_rows + 1, self.first_skipped or line
        if any(map(is_number, values)) and (not stamp[:1].isalpha() or NO_VALUE.fullmatch(stamp)):
            return "this row holds samples and no time; give it one, or remove it"
        if is_at_top:
            return max((unit_fault(column.tags, row[column.place]) for column in columns), default="")
        if (columns and any(map(self._names.is_evidence, row))) or set(filter(None, row)) & set(headings):
            return "a table with other columns starts here; export one"
        return ""

    def _one_series_a_tag(self, rows: Iterator[TimedRow]) -> Iterator[TimedRow]:
        """Stop where a column without a role shows that one tag's rows are of different kinds."""
        layout, first = self.layout, dict[tuple[int, str], str]()
        kinds = [place for place in layout.spare if not FOR_PEOPLE.fullmatch(layout.titles[place])]
        # Numbers that seldom repeat are measurements, or they count the rows.
        varied = {p for p in kinds if len({row[p] for row in layout.sample}) > max(2, len(layout.sample) / 2)}
        varied |= {place for place in kinds if layout.restates(place)}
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
            fed.append(TagCells(tag, settings, convert, self.numbers, self.qualities, bool(self.layout.tag)))
            self._progress.new_tags.append(tag)
        return fed

    def _wide(self, rows: Iterable[TimedRow], columns: list[TagColumn]) -> Iterator[Moment]:
        titles, line = self.layout.titles, self.table.header_line
        fed = [(at, q, cells) for at, tags, q in columns for cells in self._cells_of(titles[at], tags, line)]
        for time, line, row in rows:
            samples = [
                cells.sample(row[place], "" if quality is None else row[quality], time, line)
                for place, quality, cells in fed
                if row[place] or quality is not None
            ]
            yield time, list(filter(None, samples))

    def _long(self, rows: Iterable[TimedRow]) -> Iterator[Moment]:
        """Rows of one time arrive together, as they would from a wide file."""
        quality = next(iter(self.layout.qualities), None)
        moment, samples = 0.0, list[Sample]()
        for time, line, row in rows:
            if samples and (time != moment or len(samples) >= MOST_TOGETHER):
                yield moment, samples
                samples = []
            moment, name = time, self._name_of(row)
            if (fed := self.by_name.get(name)) is None:
                fed = self._cells_of(name, self._names.find(name.strip()), line)
            cell, code = self._value_of(row), "" if quality is None else row[quality]
            for cells in fed:
                if sample := cells.sample(cell, code, time, line):
                    samples.append(sample)
        if samples:
            yield moment, samples

    def _recorded(self, rows: Iterable[TimedRow], own: OwnRows) -> Iterator[Moment]:
        """The gateway's own export, as a replay of its history gives it. A moment may have no samples."""
        tags_of = cache(self._replayed_tags)
        start = None
        for time, alike in groupby((row for row in rows if own.is_sample(row[-1])), itemgetter(0)):
            start, samples = start or time, list[Sample]()
            for _, line, row in alike:
                for tag in tags_of(self._name_of(row)):
                    try:
                        record = own.record(row, time, self.numbers, self.qualities)
                    except ValueError as error:
                        raise Unreadable(f"{tag.tag.name:.200}: {error}", line) from None
                    if sample := tag.sample(record, start):
                        samples.append(sample)
                if len(samples) >= MOST_TOGETHER:
                    yield time, samples
                    samples = []
            yield time, samples

    def _replayed_tags(self, cell: str) -> list[ReplayedTag]:
        maker, name = self._names.maker, text_of_cell(cell).strip()
        if not name:
            return []
        tags = [tag] if (tag := maker.named(name)) else self._names.find(name)
        is_raw = self.options.values == "raw"
        return [
            ReplayedTag(cells.tag, maker.index.entries[cells.tag.entry], cells.convert if is_raw else None)
            for cells in self._cells_of(name, tags, self.table.header_line)
        ]


def _fullness(cell: str) -> int:
    """A value counts before a database's NULL, which is a bad sample, and that before an empty cell."""
    return {"": 0, "NULL": 1}.get(cell, 2)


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
