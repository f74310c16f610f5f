"""The columns of the tables that forwards fill, and how a row goes in them."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

import msgspec
import sqlalchemy as sa

from connectors.contract import Json, Row
from connectors.values import EPOCH, LARGEST_EXACT

Record: TypeAlias = dict[str, Any]
"""A row by its columns. Those that it leaves out are NULL."""


_TIME = sa.DateTime(timezone=True)
_NAME = (
    sa.Unicode(255)
    .with_variant(sa.Text(), "sqlite")
    .with_variant(sa.Text(collation="C"), "postgresql")  # a language's rules would slow the key down
)
_JSON = sa.JSON(none_as_null=True)

_OF_SAMPLES: dict[str, sa.types.TypeEngine[Any]] = {
    "time": _TIME,
    "tag": _NAME,
    "value": sa.Double(),
    "text": sa.UnicodeText(),
    "quality": _NAME,
    "unit": _NAME,
    "labels": _JSON,
    "replayed": sa.Boolean(),
}
_OF_SUMMARIES: dict[str, sa.types.TypeEngine[Any]] = {
    "start": _TIME,
    **dict.fromkeys(("buffer", "key", "batch"), _NAME),
    **dict.fromkeys(("count", "bad", "uncertain"), sa.BigInteger()),
    **dict.fromkeys(("covered", "min", "max", "mean", "deviation", "slope"), sa.Double()),
    **dict.fromkeys(("sample_mean", "sample_deviation", "integral"), sa.Double()),
    "integral_unit": _NAME,
    "seconds": _JSON,
}
_COLUMNS = _OF_SAMPLES | _OF_SUMMARIES
_OPTIONAL = ("unit", "labels", "replayed")
_OF_THE_KEY = ("tag", "time", "buffer", "key")
_COMPARED = ("value", "text", "quality", *(name for name, kind in _OF_SUMMARIES.items() if kind is not _JSON))
"""What a repeat has in common with the stored row. A database may round the numbers within JSON."""


def table_of(name: str, columns: Collection[str], dialect: sa.Dialect) -> sa.Table:
    """A table with those of `columns` that the gateway fills."""
    schema, _, table = name.rpartition(".")
    own = [
        sa.Column(column, _suited(kind, dialect)) for column, kind in _COLUMNS.items() if column in columns
    ]
    key = sa.PrimaryKeyConstraint(*(column for column in _OF_THE_KEY if column in columns))
    return sa.Table(table, sa.MetaData(), *own, key, schema=schema or None)


def _suited(kind: sa.types.TypeEngine[Any], dialect: sa.Dialect) -> sa.types.TypeEngine[Any]:
    """A column's type in one kind of database. A dialect is large, so each is loaded only for its own."""
    if dialect.name == "postgresql" and kind is _JSON:
        from sqlalchemy.dialects import postgresql

        return postgresql.JSONB(none_as_null=True)
    if dialect.name not in ("mysql", "mariadb"):
        return kind
    from sqlalchemy.dialects import mysql

    if kind is _NAME:
        return mysql.VARCHAR(255, collation="utf8mb4_bin")  # else Temp is temp
    return mysql.DATETIME(fsp=6) if kind is _TIME else kind


def new_table(name: str, dialect: sa.Dialect, has_summaries: bool) -> sa.Table:
    return table_of(name, _COLUMNS if has_summaries else _OF_SAMPLES, dialect)


def shape_objection(table: sa.Table, is_for_summaries: bool) -> str | None:
    """Why rows cannot go there. So a table that was made for something else, such as orders, gets none."""
    needed = _COLUMNS if is_for_summaries else _OF_SAMPLES
    if lacking := [column for column in needed if column not in table.columns and column not in _OPTIONAL]:
        kind = "summaries" if is_for_summaries else "samples"
        return f"{table.fullname} has no column {lacking[0]}; give the {kind} a table of their own"
    return None


def record_of(row: Row) -> Record:
    value = row.value
    record: Record = {"time": _moment(row.time), "tag": _without_nul(row.tag), "quality": row.quality}
    if isinstance(value, str):
        record["text"] = _without_nul(value)
    elif value is not None:
        record["value"] = float(value)
        if type(value) is int and abs(value) > LARGEST_EXACT:
            record["text"] = str(value)
    record["replayed"] = row.replayed
    record["buffer"] = record["key"] = ""  # a part of the primary key cannot be NULL
    if row.unit:
        record["unit"] = _without_nul(row.unit)
    if row.labels:
        record["labels"] = _without_nul(dict(row.labels))
    if summary := row.summary:
        figures = _without_nul(msgspec.structs.asdict(summary))
        record |= figures | {name: figures[name] or "" for name in ("buffer", "key")}
        record["start"] = _moment(summary.start)
    return record


def key_of(record: Record, table: sa.Table) -> tuple[object, ...]:
    return tuple(_with_zone(record[column]) for column in _OF_THE_KEY if column in table.c)


def is_repeat(record: Record, stored: Record) -> bool:
    return all(record.get(column) == _with_zone(stored[column]) for column in _COMPARED if column in stored)


def _with_zone(cell: object) -> object:
    """A database without time zones gives back UTC, as it was given."""
    return cell.replace(tzinfo=UTC) if isinstance(cell, datetime) and not cell.tzinfo else cell


def _moment(microseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=microseconds)


def _without_nul(value: Json) -> Json:
    """PostgreSQL refuses that character, and SQLite's functions take it for the end of the text."""
    if isinstance(value, str):
        return value.replace("\0", "␀")
    if isinstance(value, dict):
        return {_without_nul(key): _without_nul(part) for key, part in value.items()}
    return value
