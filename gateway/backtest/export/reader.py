"""One pass over a historian export, as moments: a time, and the samples that arrive together at it."""

import csv
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, repeat
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, TypeAlias

from connectors.contract import Quality, Sample
from gateway.backtest.export.cells import Numbers, Qualities, TagCells, conversion
from gateway.backtest.export.layout import Match, Matcher, find_layout, no_match
from gateway.backtest.export.options import ReadingOptions
from gateway.backtest.export.sorting import TimedRow, by_time
from gateway.backtest.export.times import Times, looks_like_time
from gateway.backtest.scoring import Labels
from gateway.backtest.tag_maker import TagMaker
from gateway.config.problems import Unreadable
from gateway.config.spreadsheet import MOST_TITLE_ROWS

if TYPE_CHECKING:
    from _csv import Reader

Moment: TypeAlias = tuple[float, list[Sample]]

MOST_TAGS = 200_000
MOST_TOGETHER = 10_000
_CELLS_A_REPORT = 100_000
_HEALTHY = {"false", "falsch", "no", "normal", "ok"}


class OutOfOrder(Exception):
    """The file must be read again, sorted."""

    def __init__(self, line: int) -> None:
        self.line = line


class Export:
    """A historian export that is being read. Raises Unreadable, here or at any row."""

    def __init__(
        self,
        path: Path,
        maker: TagMaker,
        options: ReadingOptions,
        on_progress: Callable[[int], None] = lambda _: None,
    ) -> None:
        """`on_progress` is told how many bytes have been read."""
        self.labels = Labels(options.grace_rows) if options.label else None
        self.by_heading: dict[str, list[TagCells]] = {}
        """By heading, or by the text of a long file's tag column. Empty where no tag matches."""
        self.skipped_rows = 0
        self.first_skipped = 0
        self._on_tag: Callable[[TagCells], None] = lambda tag_cells: None
        self.path, self._maker, self.options, self._on_progress = path, maker, options, on_progress
        self._matcher = Matcher(maker)
        with self._open() as file:
            self.layout = layout = find_layout(list(islice(file, MOST_TITLE_ROWS)), self._matcher, options)
        first, last = layout.time[0], layout.time[-1]
        self._stamp: Callable[[list[str]], str] = (
            itemgetter(first) if first == last else lambda row: _joined(row[first], row[last])
        )
        self._times = Times(options, lambda: map(self._stamp, self._every_row()))
        self._numbers = Numbers(options.decimal, layout.delimiter, self._every_value)
        self._qualities = Qualities(options.good_quality, lambda: self._every_cell(layout.qualities))

    @property
    def unused(self) -> list[str]:
        strangers = (name for name, all_cells in self.by_heading.items() if not all_cells)
        return [*self.layout.unused, *(name for name in strangers if name.strip() != self.options.label)]

    def every_tag(self) -> Iterator[TagCells]:
        return (tag_cells for all_cells in self.by_heading.values() for tag_cells in all_cells)

    def watch_tags(self, listener: Callable[[TagCells], None]) -> None:
        """Tell the listener of the tags found so far, and of each one that is found later."""
        self._on_tag = listener
        for tag_cells in self.every_tag():
            listener(tag_cells)

    def moments(self, sort: bool = False) -> Generator[Moment, None, None]:
        """The moments in order of time. Without `sort` it raises OutOfOrder if the file is not."""
        rows = self._timed_rows(must_be_ordered=not sort)
        if sort:
            size = self.path.stat().st_size
            rows = by_time(
                rows, len(self.layout.headings), lambda share: self._on_progress(int(share * size))
            )
        if self.labels and self.layout.label is not None:
            rows = self._labelled(rows, self.labels, self.layout.label)
        return self._long(rows, *self.layout.long) if self.layout.long else self._wide(rows)

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding=self.options.encoding, newline="") as file:
                if not file.seekable():
                    raise Unreadable(
                        "may have to be read more than once, so it must be a file and not a pipe"
                    )
                yield file
        except OSError as error:
            raise Unreadable(f"cannot be read: {error.strerror}") from None
        except UnicodeError:
            raise Unreadable(
                f"is not {self.options.encoding.removesuffix('-sig').upper()} text; save it as 'CSV UTF-8', "
                "or give --encoding, such as cp1252 or utf-16"
            ) from None

    @contextmanager
    def _body(self) -> Iterator[tuple["Reader", TextIO]]:
        above = self.layout.header_line
        with self._open() as file:
            lines = islice(file, above, None)
            reader = csv.reader(lines, delimiter=self.layout.delimiter, skipinitialspace=True, strict=True)
            try:
                yield reader, file
            except csv.Error as error:
                problem = f"this row cannot be split ({error}); check the quotes here and above"
                raise Unreadable(problem, above + reader.line_num) from None

    def _every_row(self) -> Iterator[list[str]]:
        width = len(self.layout.headings)
        with self._body() as (reader, _):
            for row in reader:
                row += [""] * (width - len(row))
                if looks_like_time(self._stamp(row)):
                    yield row

    def _every_cell(self, places: Sequence[int]) -> Iterator[str]:
        return (row[place] for row in self._every_row() for place in places)

    def _every_value(self) -> Iterator[str]:
        """Columns that no tag wants show the decimal mark as well as any."""
        layout = self.layout
        others = [place for place in range(len(layout.headings)) if place not in layout.time]
        return self._every_cell(layout.values if layout.long else others)

    def _timed_rows(self, must_be_ordered: bool) -> Iterator[TimedRow]:
        width, above = len(self.layout.headings), self.layout.header_line
        stamp_of, read_time = self._stamp, self._times.read
        last_stamp, time, report_at = None, -math.inf, 0
        with self._body() as (reader, file):
            for row in reader:
                line = reader.line_num + above
                if len(row) != width:
                    row = _fitted(row, width, line)
                if (stamp := stamp_of(row)) != last_stamp:
                    try:
                        later = read_time(stamp)
                    except ValueError as error:
                        self._skip(row, stamp, line, error)
                        continue
                    if later < time and must_be_ordered:
                        raise OutOfOrder(line)
                    last_stamp, time = stamp, later
                    if line > report_at:
                        report_at = line + _CELLS_A_REPORT // width
                        self._on_progress(file.buffer.tell())
                yield time, line, row

    def _skip(self, row: list[str], stamp: str, line: int, error: ValueError) -> None:
        if looks_like_time(stamp):
            raise Unreadable(str(error), line) from None
        cells = [cell.strip() for cell in row]
        if any(cells) and cells != self.layout.headings:
            self.skipped_rows += 1
            self.first_skipped = self.first_skipped or line

    def _labelled(self, rows: Iterable[TimedRow], labels: Labels, place: int) -> Iterator[TimedRow]:
        for timed in rows:
            labels.add(timed[0], _is_fault(timed[2][place]))
            yield timed

    def _cells_of(self, heading: str, match: Match | None, line: int) -> list[TagCells]:
        if len(self.by_heading) >= MOST_TAGS:
            raise Unreadable(f"names more than {MOST_TAGS:,} tags; export fewer", line)
        all_cells = self.by_heading[heading] = []
        for tag in match.tags if match else ():
            settings, form = self._maker.value_settings(tag), self.options.values
            if match and match.by_address and form is None and (settings.scale or settings.bit is not None):
                raise Unreadable(
                    f"{heading:.200} is the address of {tag.name}, which has a `scale` or a `bit`; give "
                    "--values raw if the file holds what the device sends, or else --values scaled",
                    line,
                )
            all_cells.append(TagCells(tag, settings, conversion(settings, form == "raw"), self._numbers))
            self._on_tag(all_cells[-1])
        return all_cells

    def _wide(self, rows: Iterable[TimedRow]) -> Generator[Moment, None, None]:
        layout, qualities = self.layout, self._qualities
        columns = [
            (column.place, column.quality, tag_cells)
            for column in layout.wide
            for tag_cells in self._cells_of(layout.headings[column.place], column.match, layout.header_line)
        ]
        tags, places = [tag_cells.tag for *_, tag_cells in columns], [place for place, *_ in columns]
        pick = itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))
        good: Iterator[Quality] = repeat("good")
        quick_row, quick, is_plain = self._numbers.quick_row, self._numbers.quick, False
        for time, line, row in rows:
            if is_plain and (values := quick_row(pick(row))):
                times = repeat(time)
                yield time, list(map(Sample, tags, values, good, times, times))
                continue
            samples = []
            for place, quality_place, tag_cells in columns:
                try:
                    quality = "good" if quality_place is None else qualities[row[quality_place]]
                    if (cell := row[place]) and tag_cells.is_plain and quality != "bad":
                        try:
                            samples.append(Sample(tag_cells.tag, quick(cell), quality, time, time))
                            continue
                        except ValueError:
                            quick = self._numbers.quick
                    if (cell or quality == "bad") and (sample := tag_cells.sample(cell, quality, time, line)):
                        samples.append(sample)
                except ValueError as error:
                    raise Unreadable(f"{layout.headings[place]:.200}: {error}", line) from None
            is_plain = is_plain or (
                not layout.qualities and all(tag_cells.is_plain for *_, tag_cells in columns)
            )
            yield time, samples

    def _long(
        self, rows: Iterable[TimedRow], tag_place: int, value_place: int, quality_place: int | None
    ) -> Generator[Moment, None, None]:
        """Rows of one time arrive together, as they would from a wide file."""
        known, qualities, quick = self.by_heading, self._qualities, self._numbers.quick
        label_tag = self.options.label if self.layout.label is None else None
        moment, samples = 0.0, list[Sample]()
        for time, line, row in rows:
            if samples and (time != moment or len(samples) >= MOST_TOGETHER):
                yield moment, samples
                samples = []
            moment, name = time, row[tag_place]
            if (all_cells := known.get(name)) is None:
                match = None if name.strip() == label_tag else self._matcher.any(name.strip())
                all_cells = self._cells_of(name, match, line)
            for tag_cells in all_cells:
                try:
                    quality = "good" if quality_place is None else qualities[row[quality_place]]
                    if tag_cells.is_plain and quality != "bad":
                        try:
                            samples.append(
                                Sample(tag_cells.tag, quick(row[value_place]), quality, time, time)
                            )
                            continue
                        except ValueError:
                            quick = self._numbers.quick
                    if sample := tag_cells.sample(row[value_place], quality, time, line):
                        samples.append(sample)
                except ValueError as error:
                    raise Unreadable(f"{name:.200}: {error}", line) from None
            if label_tag and self.labels and name.strip() == label_tag:
                self.labels.add(time, _is_fault(row[value_place]))
        if known and not any(known.values()):
            raise Unreadable(no_match("row", islice(known, 100)))
        if label_tag and not any(name.strip() == label_tag for name in known):
            raise Unreadable("--label names no column and no tag of this file")
        if samples:
            yield moment, samples


def _joined(day: str, clock: str) -> str:
    """A spreadsheet may show a date with its midnight, a time of day with its date, or both as numbers."""
    day, clock = day.strip(), clock.strip()
    if len(clock) > len(day) and clock.startswith(day):
        return clock
    if day.isdigit() and (clock == "0" or clock.startswith(("0.", "0,"))):
        return day + clock[1:]
    return f"{day.removesuffix(' 00:00:00').removesuffix(' 00:00')} {clock}"


def _fitted(row: list[str], width: int, line: int) -> list[str]:
    if any(cell.strip() for cell in row[width:]):
        problem = f"this row has {len(row)} cells and the header has {width}"
        raise Unreadable(f"{problem}; put quotes around a cell that holds the separator", line)
    return row[:width] + [""] * (width - len(row))


def _is_fault(cell: str) -> bool:
    text = cell.strip().lower()
    return text not in _HEALTHY and bool(text.strip("0.,"))
