"""Reads a spreadsheet of assets as entries for `assets:`. Each further column is a parameter."""

from itertools import islice
from pathlib import Path

from gateway.config.listed_rows import named_rows, spelling
from gateway.config.placeholders import Cell
from gateway.config.problems import FileLine, Problem
from gateway.config.spreadsheet import MOST_TITLE_ROWS, Sheet, cells_of, delimiters, lines_of, split_sheet
from gateway.config.tree import Table

_OWN_COLUMNS = {"asset", "template"}


def is_asset_list(text: str) -> bool:
    """Whether it was meant as one, even if a column is misspelt. A tag list has addresses."""
    top = list(islice(lines_of(text), MOST_TITLE_ROWS))
    rows = [{*map(str.casefold, cells_of(line, delimiter))} for line in top for delimiter in delimiters(top)]
    first = next((row for row in rows if len(row) > 1 and row & {"address", *_OWN_COLUMNS}), set())
    return first >= _OWN_COLUMNS or (bool(first) and "address" not in first)


def read_asset_list(text: str, file: Path, problems: list[Problem]) -> Table:
    """Adds what is wrong with the sheet to `problems`. Raises Unreadable."""
    sheet = split_sheet(
        lines_of(text),
        lambda cells: {*map(str.casefold, cells)} >= _OWN_COLUMNS,
        "the columns asset and template",
    )
    columns = _read_header(sheet, file, problems)
    assets = Table()
    for name, cells, place in named_rows(sheet, columns, "asset", "assets", file, problems):
        entry = Table()
        for column, written in cells.items():
            cell = Cell(written)
            cell.spell_number = sheet.number
            entry.put(column, cell, place)
        assets.put(name, entry, place)
    return assets


def _read_header(sheet: Sheet, file: Path, problems: list[Problem]) -> dict[int, str]:
    """The heading of each column that has one: empty text for one that is to be skipped."""
    columns: dict[int, str] = {}
    for index, heading in enumerate(sheet.header.cells):
        column = heading.casefold() if heading.casefold() in _OWN_COLUMNS else heading
        if column and spelling(column) in map(spelling, columns.values()):
            message = f"there are two {column} columns; remove one"
            problems.append(Problem(FileLine(file, sheet.header.line), (), message))
        if column:
            columns[index] = "" if column.startswith("#") else column
    return columns
