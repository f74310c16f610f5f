"""Reads the rows of a list of tags or of assets: each is one entry, under a name of its own."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gateway.config.problems import FileLine, Problem
from gateway.config.spreadsheet import Sheet


def spelling(heading: str) -> str:
    """The same for headings that differ only in case, spaces and the like."""
    return re.sub(r"[\s_.-]", "", heading).casefold()


def named_rows(
    sheet: Sheet,
    columns: Mapping[int, str],
    names: str,
    section: str,
    file: Path,
    problems: list[Problem],
    prefix: str = "",
) -> Iterator[tuple[str, dict[str, str], FileLine]]:
    """`prefix` and each row's cell under `names`, with its other cells. A column given as "" is skipped."""
    lines: dict[str, int] = {}
    for row in sheet.rows:
        place = FileLine(file, row.line)
        cells = {columns.get(index): cell for index, cell in enumerate(row.cells) if cell}
        if names not in cells:
            problems.append(Problem(place, (section,), "this row has no name; give it one, or remove it"))
        elif (name := prefix + cells.pop(names)) in lines:
            problems.append(
                Problem(place, (section, name), f"already on line {lines[name]}; remove or rename one")
            )
        else:
            if None in cells:
                message = f"a cell has no heading; put quotes around text that holds {sheet.delimiter!r}"
                problems.append(Problem(place, (section, name), message))
            lines[name] = row.line
            yield name, {column: cell for column, cell in cells.items() if column}, place
