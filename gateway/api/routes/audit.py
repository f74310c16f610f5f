"""The audit trail."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, TypeAlias

from pydantic import Field
from starlette.responses import StreamingResponse

from connectors.contract import Json
from gateway.api.parameters import Supplied
from gateway.api.replies import JsonReply
from gateway.api.router import Router, needs
from gateway.api.routes.parts import TheAudit
from gateway.api.routes.shared import Limit, Moment
from gateway.api.spreadsheet import BYTE_ORDER_MARK, csv_lines
from gateway.writes.journal.audit import Audit

BATCH = 50
"""Few enough entries that formatting them holds up no sample."""
_COLUMNS = ("number", "time", "actor", "event", "write")
_OF_DETAIL = ("function", "tag", "before", "value", "after", "unit")

router = Router("audit", "/api/audit", needs("audit:read"))


@dataclass(frozen=True)
class Filter:
    """Which entries are wanted."""

    actor: Annotated[str | None, Field(description="Part of a name, in any case.")] = None
    event: Annotated[str | None, Field(description="Part of an event's name, such as `approved`.")] = None
    write: str | None = None
    since: Moment | None = None
    until: Annotated[Moment | None, Field(description="Up to, and not including.")] = None
    before: Annotated[
        int | None, Field(ge=0, lt=2**63, description="The last number on the previous page.")
    ] = None


Wanted: TypeAlias = Annotated[Filter, Supplied(Filter)]


@router.get("")
async def list_entries(audit: TheAudit, wanted: Wanted, limit: Limit = 50) -> JsonReply:
    """Newest first."""
    found: list[dict[str, Json]] = []
    async with aclosing(_batches(audit, wanted)) as batches:
        async for entries in batches:
            found += entries
            if len(found) >= limit:
                break
    return JsonReply(found[:limit])


@router.get("/export.csv")
async def export(audit: TheAudit, wanted: Wanted) -> StreamingResponse:
    """Every entry that matches, newest first. Text that would be a formula starts with an apostrophe."""

    async def lines() -> AsyncIterator[str]:
        yield BYTE_ORDER_MARK + csv_lines([(*_COLUMNS, *_OF_DETAIL, "reason", "detail", "hash")])
        async for entries in _batches(audit, wanted):
            yield csv_lines(map(_row, entries))

    headers = {"content-disposition": 'attachment; filename="plantgate-audit.csv"'}
    return StreamingResponse(lines(), media_type="text/csv", headers=headers)


@router.get("/verify")
async def verify(audit: TheAudit) -> JsonReply:
    """Follow the hash chain from end to end."""
    return JsonReply((await audit.verify()).as_json())


async def _batches(audit: Audit, wanted: Filter) -> AsyncGenerator[list[dict[str, Json]], None]:
    since, until = _as_stored(wanted.since, "0"), _as_stored(wanted.until, "9")
    first, before = 0, wanted.before
    if wanted.since or wanted.until:
        if (numbers := await audit.numbers_between(since, until)) is None:
            return
        first, last = numbers
        before = last + 1 if before is None else min(before, last + 1)
    while before is None or before > first:
        entries = await audit.list(wanted.actor, wanted.event, wanted.write, before, BATCH)
        # Where the clock was set back, entries of other times lie between the first and the last.
        yield [entry for entry in entries if since <= entry["time"] < until]
        if len(entries) < BATCH:
            return
        before = entries[-1]["number"]


def _as_stored(moment: datetime | None, otherwise: str) -> str:
    """To the second and without the zone, so that it sorts before every time within that second."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S") if moment else otherwise


def _row(entry: dict[str, Json]) -> list[Json]:
    detail = entry["detail"]
    return [*map(entry.get, _COLUMNS), *map(detail.get, _OF_DETAIL), _reason(entry), detail, entry["hash"]]


def _reason(entry: dict[str, Json]) -> Json:
    """In the words of the entry's own actor. The `reason` of a write is its proposer's."""
    detail = entry["detail"]
    if entry["event"] == "write.rejected":
        return detail.get("detail")
    if entry["event"] == "write.settled":
        return detail.get("decisionReason")
    return detail.get("reason") if detail.get("proposedBy", entry["actor"]) == entry["actor"] else None
