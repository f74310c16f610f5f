"""Forwards to a database that the gateway has no code of its own for."""

from datetime import UTC, datetime

from connectors.contract import Row, Summary
from connectors.sql.settings import SqlConnection
from support.databases import MySql, linked

NOON = 1_710_331_200_000_000
TEXT = "'); DROP TABLE samples; --\\ %s 🔥"


async def test_rows_go_in_once_and_the_refused_are_named(tmp_path):
    rows = [Row("samples", "temp", NOON + n, n / 10, "good") for n in range(500)]
    others = [
        Row("samples", "Temp", NOON + 1, TEXT, "good", "°C", {"line": "one"}),
        Row("summaries", "temp", NOON, 1.0, "good", summary=Summary(NOON - 1, "a", mean=2.5)),
    ]
    refused = [Row("samples", "x" * 300, NOON, 1.0, "good"), Row("samples", "temp", NOON - 1, -1.0, "good")]
    with MySql(tmp_path) as server:
        connector = SqlConnection(type="sql", url=server.url).open("records", {}, tmp_path)
        async with linked(connector) as historian:
            assert await historian.append(rows[:300]) == []
            server.rows("ALTER TABLE samples ADD CHECK (value >= 0)")
            for _ in range(2):
                assert [each.row for each in await historian.append(rows + refused + others)] == refused
        assert server.rows("SELECT value FROM samples WHERE tag = 'temp'") == [(row.value,) for row in rows]
        [(time, *cells)] = server.rows("SELECT time, text, unit, labels FROM samples WHERE tag = 'Temp'")
        assert time.replace(tzinfo=UTC) == datetime(2024, 3, 13, 12, 0, 0, 1, UTC)
        assert cells == [TEXT, "°C", '{"line": "one"}']
        assert server.rows("SELECT `key`, mean FROM summaries") == [("a", 2.5)]
        assert all(finding.ok for finding in await connector.inspector.probe(["samples", "new"]))
