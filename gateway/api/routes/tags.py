"""Current values and trends."""

from typing import Annotated, TypeAlias

from fastapi import APIRouter, Query, Request

from connectors.contract import Json, Quality
from gateway.api.access import Served, needs
from gateway.api.replies import JsonReply
from gateway.api.tag_index import TagIndex
from gateway.api.trends import coarse, usual_pace
from gateway.core.failure import Failure
from gateway.core.message import plain
from gateway.runtime.gateway import Gateway

SPARKLINE_POINTS = 60
STALE_AFTER = 10
"""Times its usual pace."""

Search: TypeAlias = Annotated[str, Query(max_length=200, description="Words in the name, or a glob.")]
Offset: TypeAlias = Annotated[int, Query(ge=0)]

router = APIRouter(prefix="/api", tags=["tags"], dependencies=needs("tag:read"))


@router.get("/tags")
async def list_tags(
    request: Request,
    gateway: Served,
    search: Search = "",
    quality: Quality | None = None,
    offset: Offset = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> JsonReply:
    """Samples, by name. The header X-Total-Count says how many tags match."""
    names = _find(request, gateway, search, quality)
    samples = [plain(gateway.tags.get(name)) for name in names[offset : offset + limit]]
    return JsonReply(samples, headers={"x-total-count": str(len(names))})


@router.get("/trends")
async def list_trends(
    request: Request,
    gateway: Served,
    search: Search = "",
    quality: Quality | None = None,
    offset: Offset = 0,
    limit: Annotated[int, Query(ge=1, le=100)] = 50,
) -> JsonReply:
    """Samples with their age and usual pace in seconds, and a rough trend."""
    names = _find(request, gateway, search, quality)
    rows = [_with_trend(gateway, name) for name in names[offset : offset + limit]]
    for row in rows:
        row["points"] = coarse(row["points"], SPARKLINE_POINTS)
    return JsonReply({"total": len(names), "now": gateway.clock.now().wall, "rows": rows})


@router.get("/trend")
async def show_trend(tag: str, gateway: Served) -> JsonReply:
    """One tag, with all the history that is held as `[epoch seconds, value]`."""
    settings = gateway.tags.settings_of(tag)
    if settings is None:
        raise Failure("NOT_FOUND", f"there is no tag {tag!r:.200}")
    source = {name: getattr(settings, name) for name in ("connection", "address", "description")}
    return JsonReply(_with_trend(gateway, tag) | source | {"now": gateway.clock.now().wall})


def _find(request: Request, gateway: Gateway, search: str, quality: Quality | None) -> list[str]:
    index: TagIndex = request.app.state.tag_index
    if quality is None:
        return index.find(search)
    wanted = {sample.tag.name for sample in gateway.tags.of_quality(quality)}
    return [name for name in index.find(search) if name in wanted]


def _with_trend(gateway: Gateway, name: str) -> dict[str, Json]:
    sample, seen, points = gateway.tags.get(name), gateway.tags.seen(name), gateway.tags.history(name)
    assert sample and seen
    age = gateway.clock.now().least_since(seen) if points else None
    pace = None if sample.quality == "bad" else usual_pace(points)
    return {
        **plain(sample),
        "age": age,
        "pace": pace,
        "isStale": bool(age and pace and age > STALE_AFTER * pace),
        "deviceTime": None if sample.time == sample.received else sample.time,
        "points": points,
    }
