"""An export as the source of a backtest, and the report on how it was read."""

from collections.abc import Generator, Iterator
from pathlib import Path

from gateway.backtest.export.cells import TagCells
from gateway.backtest.export.options import ReadingOptions
from gateway.backtest.export.reader import Export
from gateway.backtest.result import BadCells, ExportReading
from gateway.backtest.source import Moment, OutOfOrder, ReadProgress, SourceReport
from gateway.backtest.tag_maker import TagMaker
from gateway.config.problems import counted
from gateway.triggers.tagged import some_of
from gateway.writes.record import Write


class ExportSource:
    """A `ReplaySource` for a CSV file. If the rows prove out of order, its next pass sorts them."""

    def __init__(self, path: Path, options: ReadingOptions) -> None:
        self.name = str(path)
        self._path, self._options = path, options
        self.unordered_at = 0
        """The line that went back in time, once a pass has met one."""

    def open(self, maker: TagMaker, progress: ReadProgress) -> "_ExportPass":
        return _ExportPass(self, Export(self._path, maker, self._options, progress))


class _ExportPass:
    """One reading of the file."""

    def __init__(self, source: ExportSource, export: Export) -> None:
        self.labels, self.marks_gaps = export.labels, export.table.is_own
        self._source, self._export = source, export

    def moments(self) -> Generator[Moment, None, None]:
        try:
            yield from self._export.moments(sort=bool(self._source.unordered_at))
        except OutOfOrder as disorder:
            self._source.unordered_at = disorder.line
            raise

    def writes(self) -> list[Write]:
        return []

    def report(self) -> SourceReport:
        export = self._export
        fed = [cells for each in export.by_name.values() for cells in each]
        return SourceReport(
            tags={cells.tag.name for cells in fed},
            zone=export.zone,
            unused=export.unused,
            notes=list(self._notes(fed)),
            reading=_reading(export),
            bad_cells=[BadCells(c.tag.name, c.bad_cells, *c.first_bad) for c in fed if c.first_bad],
            skipped_rows=export.skipped_rows,
            is_sorted=export.table.is_own or bool(self._source.unordered_at),
        )

    def _notes(self, fed: list[TagCells]) -> Iterator[str]:
        export = self._export
        if export.skipped_rows:
            rows = counted(export.skipped_rows, "row")
            yield f"Skipped {rows} without a time, first at line {export.first_skipped}."
        if line := self._source.unordered_at:
            hint = "" if export.options.timezone else " If the clocks went back there, give --timezone."
            yield f"Line {line} goes back in time, so the rows were sorted.{hint}"
        if texts := [cells.tag.name for cells in fed if cells.has_text]:
            yield f"Read as text: {some_of(texts)}."
        if export.options.values is None and (scaled := [c.tag.name for c in fed if c.settings.scale]):
            yield f"Taken as already scaled: {some_of(scaled)}. If they are raw, give --values raw."


def _reading(export: Export) -> ExportReading:
    layout, times = export.layout, export.times.values()
    values = [layout.values] if layout.tag else [[column.place] for column in layout.columns]
    return ExportReading(
        shape="long" if layout.tag else "wide",
        header_line=export.table.header_line if any(export.table.headings) else None,
        separator=export.table.delimiter,
        time=[layout.listed(time) for time in layout.times],
        tag=layout.spelled(layout.tag) or None,
        value=[layout.listed(places) for places in values],
        quality=[layout.titles[place] for place in layout.qualities],
        good_quality=export.qualities.good if layout.qualities else [],
        timezone=str(export.zone or "local") if any(each.has_used_zone for each in times) else None,
        date_order=next((each.order for each in times if each.order), None),
        decimal=export.numbers.mark,
    )
