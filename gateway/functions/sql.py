"""The `sql` function, which asks a database one fixed query. Inputs reach it only as bound values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from connectors.contract import Json, LastCheck, Queries, Query, QueryResult, Request
from connectors.settings import Duration, Period
from gateway.core.names import ConnectionName
from gateway.functions.base import Wiring
from gateway.functions.requests import RequestSettings
from gateway.writes.settings import Approval, Interlock


class SqlSettings(RequestSettings):
    """Reads from a database, which lets it change nothing. The result is `{rows, truncated}`."""

    type: Literal["sql"]
    connection: ConnectionName
    """The database: PostgreSQL or SQLite."""
    query: str = Field(min_length=1, json_schema_extra={"format": "sql"})
    """One SELECT, with each input as `:NAME`."""
    timeout: Period = Field(default=10.0, le=300)
    """How long it may take before the database is made to stop."""
    max_rows: int = Field(default=100, gt=0, le=100_000)
    """Further rows are left out, and the result says so."""
    max_response_bytes: int = Field(default=1_048_576, gt=0, le=64 << 20)
    """So are the rows that would take it past this size."""

    # These are for writes, so neither the reference nor an editor offers them.
    interlocks: SkipJsonSchema[list[Interlock]] = Field(default_factory=list)
    approval: SkipJsonSchema[Approval] = Field(default_factory=Approval)
    min_interval: SkipJsonSchema[Duration] = 0.0

    @property
    def changes_world(self) -> bool:
        return False

    @property
    def output_keys(self) -> Sequence[str]:
        return ("rows", "truncated", "note")

    @property
    def input_names(self) -> list[str]:
        return list(self._properties | self.locked)

    def query_with(self, inputs: Mapping[str, Json]) -> Query:
        """An input that is left out is NULL, or for a list an empty one."""
        empty: Json = {name: [] for name, part in self._properties.items() if _is_list(part)}
        values = {name: inputs.get(name, empty.get(name)) for name in self.input_names}
        return Query(self.query, values, self.timeout, self.max_rows, self.max_response_bytes)

    async def request(self, inputs: Mapping[str, Json], wiring: Wiring) -> Request:
        return _LookUp(wiring.databases[self.connection], self.query_with(inputs), self.connection)

    def canned_objection(self, given: Json) -> str | None:
        if isinstance(rows := _rows_of(given), list) and all(isinstance(row, dict) for row in rows):
            return None
        return "give the rows as a list of mappings, such as [{product: A}], or [] for none"

    def canned_result(self, given: Json) -> Json:
        return _result(self.query_with({}).answer(_rows_of(given)))


def _is_list(schema: Json) -> bool:
    return isinstance(schema, dict) and schema.get("type") == "array"


def _rows_of(canned: Json) -> Json:
    return canned["rows"] if isinstance(canned, dict) and canned.keys() == {"rows"} else canned


def _result(answer: QueryResult) -> dict[str, Json]:
    if not answer.is_cut_off:
        return {"rows": answer.rows, "truncated": False}
    note = f"There are more rows than the {len(answer.rows):,} here, which are all that the limits allow."
    return {"truncated": True, "note": note, "rows": answer.rows}


@dataclass(frozen=True)
class _LookUp:
    """One query with its values, ready to be asked."""

    database: Queries
    query: Query
    endpoint: str
    address = "query"

    async def send(self, last_check: LastCheck) -> Json:
        return _result(await self.database.ask(self.query))
