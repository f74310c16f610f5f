"""The past of tags: exact, in steps, or thinned for a chart."""

from collections.abc import AsyncIterator
from typing import Annotated, TypeAlias

from pydantic import Field
from starlette.responses import StreamingResponse

from connectors.contract import Json
from gateway.api.access import Who
from gateway.api.history_report import HistoryReport, summary_of
from gateway.api.parameters import Supplied
from gateway.api.replies import JsonReply
from gateway.api.router import Router, needs
from gateway.api.routes.parts import (
    TheClock,
    TheHistory,
    TheMarks,
    TheTagLookup,
    TheTags,
)
from gateway.api.routes.shared import Search
from gateway.api.spreadsheet import BYTE_ORDER_MARK
from gateway.api.tag_index import search_among
from gateway.core.failure import Failure
from gateway.core.message import plain
from gateway.core.spans import Span, read_span
from gateway.history.lookup import TagFinder
from gateway.tags.table import TagTable
from gateway.writes.record import abridged

MOST_CHARTED = 8
MOST_SUGGESTED = 20
_LONGEST_CHARTED_VALUE = 500
_TIME = "A duration before now, such as 8h, or a time with its zone."

router = Router("history", "/api", needs("tag:read"))


def _span(
    clock: TheClock,
    since: Annotated[str, Field(description=_TIME)] = "1h",
    until: Annotated[str | None, Field(description=f"{_TIME} By default, now.")] = None,
) -> Span:
    return read_span(since, until, clock.now().wall)


WantedSpan: TypeAlias = Annotated[Span, Supplied(_span)]


async def _report(
    tag_lookup: TheTagLookup,
    span: WantedSpan,
    tag: Annotated[list[str], Field(max_length=100, description="A name, a glob or a family. Repeatable.")],
    every: Annotated[str | None, Field(description="Give steps of this duration, such as 1m.")] = None,
    points: Annotated[int | None, Field(ge=8, le=10_000, description="Thin each tag to so many.")] = None,
) -> HistoryReport:
    return await HistoryReport.prepare(tag_lookup, tag, span, every, points)


WantedReport: TypeAlias = Annotated[HistoryReport, Supplied(_report)]


@router.post("/history/flush", needs("admin"))
async def flush_history(history: TheHistory) -> JsonReply:
    """Write the last minute of history to the disk now, for a command that reads the file."""
    await history.flush()
    return JsonReply({})


@router.get("/history")
async def show_history(report: WantedReport) -> StreamingResponse:
    """`{tag, unit, from, to, covered, min, max, mean, points}` for a name, and otherwise a list of them."""
    return StreamingResponse(report.as_json(), media_type="application/json")


@router.get("/history.csv")
async def export_history(report: WantedReport) -> StreamingResponse:
    """A row for each point, tag after tag. Text that would be a formula starts with an apostrophe."""

    async def lines() -> AsyncIterator[str]:
        yield BYTE_ORDER_MARK
        async for piece in report.as_csv():
            yield piece

    headers = {"content-disposition": 'attachment; filename="plantgate-history.csv"'}
    return StreamingResponse(lines(), media_type="text/csv", headers=headers)


@router.get("/chart")
async def show_chart(
    tags: TheTags,
    tag_lookup: TheTagLookup,
    clock: TheClock,
    marks: TheMarks,
    who: Who,
    span: WantedSpan,
    tag: Annotated[list[str], Field(max_length=MOST_CHARTED)],
    points: Annotated[int, Field(ge=8, le=2000)] = 1000,
) -> JsonReply:
    """Thinned trends, with the firings and writes among them that you may see. Times are epoch seconds."""
    trends = [await _charted(tags, tag_lookup, name, span, points) for name in dict.fromkeys(tag)]
    times = {"from": span.since, "to": span.until, "now": clock.now().wall}
    return JsonReply(times | {"trends": trends} | await marks.of(tag, span, who))


@router.get("/chart/tags")
async def suggest_tags(history: TheHistory, search: Search = "") -> JsonReply:
    """The first names in history that match, the shortest first. They may have left the config."""
    names = search_among([tag.name for tag in await history.tags()], search.strip().lower())
    return JsonReply(sorted(names, key=len)[:MOST_SUGGESTED])


async def _charted(tags: TagTable, lookup: TagFinder, name: str, span: Span, most: int) -> dict[str, Json]:
    current = {"tag": name, **(plain(tags.get(name)) or {})}
    try:
        stored = await lookup.named(name)
    except Failure as failure:
        if failure.code != "NOT_FOUND":
            raise
        return current | {"note": failure.message, "covered": 0, "points": []}
    trend = await lookup.history.trend(name, *span, most)
    points = [(point.time, abridged(point.value, _LONGEST_CHARTED_VALUE)) for point in trend.points]
    summary = await summary_of(lookup.history, name, trend.figures)
    return {"unit": stored.unit, "isEvents": stored.carries_events} | current | summary | {"points": points}
