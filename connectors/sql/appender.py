"""Adds rows to tables, each at most once however often it is sent. It blocks, as `Database` does."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from connectors.contract import ConnectorError, Finding, LinkDown, Refusal, Row
from connectors.sql import tables
from connectors.sql.database import Database
from connectors.sql.worker import Abandoned

_TAKEN = "the table has another value for this tag at this time; check the device's clock"
_SUMMARY_TAKEN = "the table has another summary of this tag that ends at this time"


class Appender:
    """Inserts rows, makes a table that is missing, and tells a repeated row from a conflicting one."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._tables: dict[str, sa.Table] = {}

    def append(self, rows: Sequence[Row], abandoned: Abandoned) -> list[Refusal]:
        """Commit them together. Raises Rejected, with none stored, for a row that it cannot name."""
        by_table: defaultdict[str, list[Row]] = defaultdict(list)
        for row in rows:
            by_table[row.table].append(row)
        self._database.require_room()
        with self._database.writing(abandoned) as connection:
            found = [(self._table(connection, name, own), own) for name, own in by_table.items()]
            self._database.begin(connection)
            refusals = [each for table, own in found for each in self._add(connection, table, own)]
            connection.commit()
        return refusals

    def probe(self, name: str, abandoned: Abandoned) -> Finding:
        """Try what the first rows would need, and roll it back."""
        database = self._database
        try:
            if not database.exists:
                return Finding(name, True, "the first row will make this table")
            with database.writing(abandoned) as connection:
                if (table := _existing(connection, name)) is None:
                    if database.rolls_back_tables:
                        tables.new_table(name, connection.dialect, has_summaries=False).create(connection)
                    return Finding(name, True, "the first row will make this table")
                if objection := tables.shape_objection(table, is_for_summaries=False):
                    return Finding(name, False, objection)
                connection.execute(
                    table.insert().from_select(table.c.keys(), table.select().where(sa.false()))
                )
        except ConnectorError as error:
            return Finding(name, False, str(error))
        return Finding(name, True, "takes rows")

    def _table(self, connection: sa.Connection, name: str, rows: Sequence[Row]) -> sa.Table:
        if name not in self._tables:
            try:
                self._database.begin(connection)
                if (table := _existing(connection, name)) is None:
                    table = tables.new_table(name, connection.dialect, any(row.summary for row in rows))
                    table.create(connection)
                connection.commit()
            except sa.exc.DBAPIError as error:  # no row's fault, whatever kind it is
                raise LinkDown(f"cannot use the table {name}: {self._database.cause(error)}") from None
            self._tables[name] = table
        return self._tables[name]

    def _add(self, connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> Iterator[Refusal]:
        objections = {kind: tables.shape_objection(table, kind) for kind in (False, True)}
        fitting = []
        for row in rows:
            if objection := objections[row.summary is not None]:
                self._tables.pop(row.table, None)  # someone may add the column
                yield Refusal(row, objection)
            else:
                fitting.append(row)
        records = list(map(tables.record_of, fitting))
        if records and self._database.insert_new(connection, table, records) < len(records):
            stored = self._database.stored(connection, table, records)
            for row, record in zip(fitting, records, strict=True):
                found = stored.get(tables.key_of(record, table))
                if not (found and tables.is_repeat(record, found)):
                    yield Refusal(row, _SUMMARY_TAKEN if row.summary else _TAKEN)


def _existing(connection: sa.Connection, name: str) -> sa.Table | None:
    schema, _, table = name.rpartition(".")
    try:
        columns = sa.inspect(connection).get_columns(table, schema or None)
    except sa.exc.NoSuchTableError:
        return None
    return tables.table_of(name, [column["name"] for column in columns], connection.dialect)
