"""CSV that a spreadsheet shows, and never runs."""

import csv
import io
import re
from collections.abc import Iterable

from connectors.contract import Json
from connectors.values import as_text

BYTE_ORDER_MARK = "\ufeff"
"""Without it, Excel reads °C as Â°C."""

# Where the list separator is `;` or a tab, a spreadsheet starts a new cell there, quotes or not.
_CELL_START = r"(^|[;\t\r\n])"
_FORMULA = r"""[ "'\x00-\x08\x0b\x0c\x0e-\x1f]*[-=+@＝＋－＠]"""
# Readers drop the spaces that a cell begins with. Text's own apostrophes get one more, to be undone.
_UNSAFE = re.compile(rf"{_CELL_START}(?={_FORMULA})|^(?='* )")
_MADE_SAFE = re.compile(rf"{_CELL_START}'(?={_FORMULA})|^'(?='* )")


def safe_cell(value: Json) -> str:
    if type(value) in (int, float):
        return str(value)
    return "" if value is None else _UNSAFE.sub(r"\1'", as_text(value))


def text_of_cell(cell: str) -> str:
    """The text that a `safe_cell` was made of."""
    return _MADE_SAFE.sub(r"\1", cell)


def csv_lines(rows: Iterable[Iterable[Json]]) -> str:
    return lines_of_safe_cells(map(safe_cell, row) for row in rows)


def lines_of_safe_cells(rows: Iterable[Iterable[Json]]) -> str:
    """For a long export, whose own columns need no look. Every other cell must be a `safe_cell`."""
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
