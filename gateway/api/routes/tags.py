"""Current values and trends."""

from contextlib import suppress
from itertools import dropwhile
from typing import Annotated, TypeAlias

from fastapi import APIRouter, Query, Request

from connectors.contract import Json, Quality, Sample
from gateway.api.access import Served, needs
from gateway.api.assets import WantedAsset
from gateway.api.pace import Paces
from gateway.api.replies import JsonReply
from gateway.api.routes.shared import Search
from gateway.api.tag_index import TagIndex
from gateway.core.failure import Failure
from gateway.core.message import plain
from gateway.history.answers import Trend
from gateway.runtime.gateway import Gateway
from gateway.tags.calculated.settings import CalculatedSettings

TREND_SECONDS = 3600.0
SPARKLINE_POINTS, TREND_POINTS = 60, 1800
STALE_AFTER = 10
"""Times its usual pace."""

Offset: TypeAlias = Annotated[int, Query(ge=0)]

router = APIRouter(prefix="/api", tags=["tags"], dependencies=needs("tag:read"))


@router.get("/tags")
async def list_tags(
    request: Request,
    gateway: Served,
    asset: WantedAsset,
    search: Search = "",
    quality: Quality | None = None,
    offset: Offset = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> JsonReply:
    """Samples, by name. The header X-Total-Count says how many tags match."""
    names = _of_quality(_index(request).find(search, asset), quality, gateway)
    page = names[offset : offset + limit]
    samples = [_as_json(sample, gateway) for name in page if (sample := gateway.tags.get(name))]
    return JsonReply(samples, headers={"x-total-count": str(len(names))})


@router.get("/trends")
async def list_trends(
    request: Request,
    gateway: Served,
    asset: WantedAsset,
    search: Search = "",
    quality: Quality | None = None,
    offset: Offset = 0,
    limit: Annotated[int, Query(ge=1, le=100)] = 50,
) -> JsonReply:
    """Samples, asset by asset, with their age and usual pace in seconds, and a rough trend of an hour."""
    names = _of_quality(_index(request).find(search, asset, by_asset=True), quality, gateway)
    rows = await _rows(request, gateway, names[offset : offset + limit], SPARKLINE_POINTS)
    return JsonReply({"total": len(names), "now": gateway.clock.now().wall, "rows": rows})


@router.get("/trend")
async def show_trend(request: Request, tag: str, gateway: Served, points: bool = True) -> JsonReply:
    """One tag, with its last hour as `[epoch seconds, number]`. /api/history gives any span and value."""
    settings = gateway.tags.settings_of(tag)
    if settings is None:
        raise Failure("NOT_FOUND", f"there is no tag {tag!r:.200}")
    source = {name: getattr(settings, name) for name in ("connection", "address", "description")}
    if isinstance(settings, CalculatedSettings):
        source |= {"calculated": settings.formula, "inputs": settings.inputs}
    [row] = await _rows(request, gateway, [tag], TREND_POINTS if points else 0)
    return JsonReply(row | source | {"now": gateway.clock.now().wall})


def _index(request: Request) -> TagIndex:
    index: TagIndex = request.app.state.tag_index
    return index


def _of_quality(names: list[str], quality: Quality | None, gateway: Gateway) -> list[str]:
    if quality is None:
        return names
    wanted = {sample.tag.name for sample in gateway.tags.of_quality(quality)}
    return [name for name in names if name in wanted]


def _as_json(sample: Sample, gateway: Gateway) -> Json:
    """Only an asset's tag has `asset`, so that any other is just as a trigger gives it."""
    asset = gateway.config.asset_of("tags", sample.tag.entry)
    return plain(sample) | ({"asset": asset} if asset else {})


async def _rows(
    request: Request, gateway: Gateway, names: list[str], most_points: int
) -> list[dict[str, Json]]:
    paces: Paces = request.app.state.paces
    now, rows = gateway.clock.now(), []
    # Taken before any wait, in which a reload might remove a tag.
    current = [(sample, gateway.tags.heard(name)) for name in names if (sample := gateway.tags.get(name))]
    trends: dict[str, Trend] = {}
    usual: dict[str, float | None] = {}
    with suppress(Failure):  # trouble with history must not hide the current values
        usual = {each.tag.name: await paces.up_to(each) for each, _ in current if each.quality != "bad"}
        if most_points:
            trends = await gateway.history.trends(names, now.wall - TREND_SECONDS, now.wall, most_points)
    for sample, heard in current:
        age, pace = heard and now.least_since(heard), usual.get(sample.tag.name)
        rows.append(
            _as_json(sample, gateway)
            | {
                "age": age,
                "pace": pace,
                "isStale": bool(age and pace and age > STALE_AFTER * pace),
                "deviceTime": None if sample.time == sample.received else sample.time,
                "points": _numbers(trends[sample.tag.name]) if trends else [],
            }
        )
    return rows


def _numbers(trend: Trend) -> list[tuple[float, float | None]]:
    """From its first value on. A boolean is 0 or 1, and what is no number a gap."""
    points = dropwhile(lambda point: point.quality == "bad", trend.points)
    return [(time, +value if isinstance(value, int | float) else None) for time, value, _ in points]
