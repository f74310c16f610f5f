"""Reads the rows of the gateway's own export, in which each says what its value is and how it came."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter

import msgspec

from connectors.contract import Json
from gateway.api.sample_columns import COLUMNS, NEWS, OF_STEPS, ROLLUP
from gateway.api.spreadsheet import text_of_cell
from gateway.backtest.export.cells import BOOLEANS, Numbers, Qualities
from gateway.backtest.export.options import ReadingOptions
from gateway.history.answers import Replayed

LONGEST_CELL = 4_000_000
"""Room for the longest value that history keeps, with its apostrophes."""


def own_headings(row: Sequence[str]) -> list[str] | None:
    """A row's cells as the gateway spells them, if it is the header of such an export."""
    headings = [cell.lower() if cell.lower() in (*COLUMNS, *OF_STEPS) else cell for cell in row]
    return headings if set(COLUMNS) <= set(headings) else None


def with_own_columns(options: ReadingOptions, headings: Sequence[str]) -> ReadingOptions:
    """Name every column's role, so that no text in a cell is taken for a sign of another."""
    set_aside = [heading for heading in ("type", "flags", *OF_STEPS) if heading in headings]
    return replace(
        options,
        time_columns=("time",),
        tag_column="tag",
        value_column="value",
        quality_column="quality",
        ignored_columns=(*options.ignored_columns, *set_aside),
    )


class OwnRows:
    """Turns each row back into the record that it was made of. A spreadsheet may have saved it since."""

    def __init__(self, headings: Sequence[str]) -> None:
        self._cells = itemgetter(*map(headings.index, COLUMNS[1:]))

    def is_sample(self, row: list[str]) -> bool:
        return ROLLUP not in self._cells(row)[-1]

    def holds_number(self, row: list[str]) -> bool:
        return bool(self._cells(row)[-2].strip() == "number")

    def record(self, row: list[str], time: float, numbers: Numbers, qualities: Qualities) -> Replayed:
        """Raises ValueError."""
        tag, cell, quality_cell, kind, flags = self._cells(row)
        quality = qualities[quality_cell]
        value = None if quality == "bad" else _value(cell, kind.strip(), numbers)
        return Replayed(time, tag, value, quality, *_news(flags))


def _value(cell: str, kind: str, numbers: Numbers) -> Json:
    value: Json = None
    if kind == "number":
        try:
            value = numbers.quick(cell)
        except ValueError:
            value = numbers.read(cell.strip(), None)
    elif kind == "boolean":
        value = BOOLEANS.get(cell.strip().lower())
    elif kind == "text":
        value = text_of_cell(cell)
    elif kind == "json":
        value = msgspec.json.decode(text_of_cell(cell))
    if value is None:
        raise ValueError(f"{cell!r:.40} is not of the row's type, {kind!r:.20}; correct one of them")
    return value


@lru_cache(maxsize=64)
def _news(flags: str) -> tuple[bool, ...]:
    return tuple(flag in flags.split() for flag in NEWS)
