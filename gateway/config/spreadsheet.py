"""Splitting CSV as spreadsheets save it: with commas, semicolons or tabs, and a title above the header."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gateway.config.problems import Unreadable

MOST_TITLE_ROWS = 50
_DELIMITERS = ",;\t"
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_GROUPED_OR_DECIMAL = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Without the spaces around them."""


@dataclass(frozen=True)
class Sheet:
    delimiter: str
    header: Row
    rows: Iterator[Row]
    """Those below the header that hold anything. Raises Unreadable."""

    def number(self, cell: str) -> str:
        """A cell's number, spelled with a decimal point. Raises ValueError where that would be a guess."""
        cell = cell.replace("\N{MINUS SIGN}", "-")
        if _GROUPED_OR_DECIMAL.fullmatch(cell) and ("," in cell or self.delimiter != ","):
            whole, decimal = re.sub("[.,]", "", cell), cell.replace(",", ".")
            raise ValueError(f"{cell} could mean two things; write {whole} or {decimal}0")
        if not _DECIMAL.fullmatch(cell):
            raise ValueError(f"{cell!r:.40} is not a number; write it like -1234.5, with no unit or grouping")
        return cell.replace(",", ".")


def split_sheet(lines: Iterable[str], is_header: Callable[[list[str]], bool], wanted: str) -> Sheet:
    """Find the header and the rows. `lines` keep their ends, and are read only as `rows` is.

    The header is the first row that `is_header` accepts, and `wanted` describes it. Raises Unreadable.
    """
    lines = iter(lines)
    top = list(itertools.islice(lines, MOST_TITLE_ROWS))
    declared = _DECLARED_DELIMITER.fullmatch(top[0]) if top else None
    for index, line in enumerate(top):
        for delimiter in declared[1] if declared else _DELIMITERS:
            try:
                cells = next(_rows([line], delimiter, index), Row(0, [])).cells
            except Unreadable:
                continue
            if is_header(cells):
                below = _rows(itertools.chain(top[index + 1 :], lines), delimiter, index + 1)
                return Sheet(delimiter, Row(index + 1, cells), below)
    raise Unreadable(f"has no header row; it needs {wanted}, between commas, semicolons or tabs", 1)


def lines_of(text: str) -> Iterable[str]:
    return io.StringIO(text, newline="")


def _rows(lines: Iterable[str], delimiter: str, lines_above: int) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = lines_above + 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(line, cells)
            line = lines_above + reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(f"this row cannot be split ({error}); check its quotes", line) from None
