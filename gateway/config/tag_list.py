"""A tag list saved from a spreadsheet: one tag a row, one setting a column."""

import re
from pathlib import Path

from connectors.catalog import CONNECTION_TYPES
from gateway.config.outline import keys_of
from gateway.config.problems import FileLine, Problem, suggestion
from gateway.config.spreadsheet import Row, Sheet, lines_of, split_sheet
from gateway.config.tree import Items, Table, unquoted

_NUMBERS = ("min", "max", "scale", "offset")
_NOT_IN_ONE_CELL = {"range", "labels", "fields", "commandPayload"}
_FOR_PEOPLE = re.compile(r"#.*|(?:comment|note|remark)s?", re.IGNORECASE | re.DOTALL)
"""The only columns that are skipped. Any other could be a scale or a bit under a heading of its own."""
_LABEL = re.compile(r"labels?\.(.+)", re.IGNORECASE)


def _spelling(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading).casefold()


def _columns() -> dict[str, str]:
    """The setting that each heading means, by its spelling."""
    settings = {key for connection in CONNECTION_TYPES.values() for key in keys_of(connection.tag_settings)}
    columns = {_spelling(key): key for key in ["name", *_NUMBERS, *sorted(settings - _NOT_IN_ONE_CELL)]}
    return columns | {"tag": "name", "tagname": "name"}


def read_tag_list(text: str, file: Path, problems: list[Problem]) -> Table:
    """The entries for `tags:`. Adds what is wrong with them to `problems`. Raises Unreadable."""
    known = _columns()

    def is_header(cells: list[str]) -> bool:
        return {"name", "connection", "address"} <= {known.get(_spelling(cell)) for cell in cells}

    sheet = split_sheet(lines_of(text), is_header, "the columns name, connection and address")
    columns = _read_header(sheet.header, known, file, problems)
    tags = Table()
    for row in sheet.rows:
        if row.cells == sheet.header.cells:
            continue
        place = FileLine(file, row.line)
        cells = {columns.get(index): cell for index, cell in enumerate(row.cells) if cell}
        name = cells.pop("name", None)
        cells.pop("", None)
        if name is None:
            problems.append(Problem(place, ("tags",), "this row has no name; give it one, or remove it"))
        elif name in tags:
            message = f"already on line {tags.places[name].line}; remove or rename one"
            problems.append(Problem(place, ("tags", name), message))
        else:
            if None in cells:
                message = f"a cell has no heading; put quotes around text that holds {sheet.delimiter!r}"
                problems.append(Problem(place, ("tags", name), message))
            settings = {column: cell for column, cell in cells.items() if column}
            tags.put(name, _entry(name, settings, sheet, place, problems), place)
    return tags


def _read_header(header: Row, known: dict[str, str], file: Path, problems: list[Problem]) -> dict[int, str]:
    """The setting in each column that has a heading: empty text for one that is to be skipped."""
    columns: dict[int, str] = {}
    place = FileLine(file, header.line)
    for index, heading in enumerate(header.cells):
        if not heading:
            continue
        label = _LABEL.fullmatch(heading)
        column = f"labels.{label[1]}" if label else known.get(_spelling(heading), "")
        if column and column in columns.values():
            problems.append(Problem(place, (), f"there are two {column} columns; remove one"))
        elif not column and not _FOR_PEOPLE.fullmatch(heading):
            hint = suggestion(heading, set(known.values()), "head it labels.NAME to keep it as a label.")
            message = f"unknown column {heading!r:.80}; {hint} A heading that starts with # is skipped"
            problems.append(Problem(place, (), message))
        columns[index] = column
    return columns


def _entry(name: str, cells: dict[str, str], sheet: Sheet, place: FileLine, problems: list[Problem]) -> Table:
    entry, labels, scale, ends = Table(), Table(), Table(), Items()
    if ("min" in cells) != ("max" in cells):
        problems.append(Problem(place, ("tags", name, "range"), "give both min and max, or neither"))
    for column in _NUMBERS:
        if column not in cells:
            continue
        try:
            number = unquoted(sheet.number(cells.pop(column)))
        except ValueError as error:
            problems.append(Problem(place, ("tags", name, column), str(error)))
            continue
        if column in ("min", "max"):
            ends.put(number, place)
        else:
            scale.put("factor" if column == "scale" else column, number, place)
    for column, cell in cells.items():
        if column.startswith("labels."):
            labels.put(column.removeprefix("labels."), cell, place)
        else:
            entry.put(column, cell, place)
    for key, value in (("labels", labels), ("scale", scale), ("range", ends if len(ends) == 2 else None)):
        if value:
            entry.put(key, value, place)
    return entry
