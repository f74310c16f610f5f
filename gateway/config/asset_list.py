"""A spreadsheet of assets, as entries for `assets:`. Each further column is a parameter."""

from itertools import islice
from pathlib import Path

from gateway.config.placeholders import Cell
from gateway.config.problems import FileLine, Problem
from gateway.config.spreadsheet import MOST_TITLE_ROWS, Sheet, cells_of, delimiters, lines_of, split_sheet
from gateway.config.tag_list import spelling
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
    for row in sheet.rows:
        place = FileLine(file, row.line)
        cells = {columns.get(index): cell for index, cell in enumerate(row.cells) if cell}
        name = cells.pop("asset", None)
        if name is None:
            problems.append(Problem(place, ("assets",), "this row names no asset; name one, or remove it"))
        elif name in assets:
            message = f"already on line {assets.places[name].line}; remove or rename one"
            problems.append(Problem(place, ("assets", name), message))
        else:
            if None in cells:
                message = f"a cell has no heading; put quotes around text that holds {sheet.delimiter!r}"
                problems.append(Problem(place, ("assets", name), message))
            entry = Table()
            for column, written in cells.items():
                if column:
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
