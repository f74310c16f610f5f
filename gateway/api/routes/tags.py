"""Current values and trends."""

from typing import Annotated, TypeAlias

from pydantic import Field

from connectors.contract import Quality
from gateway.api.assets import sample_as_json
from gateway.api.replies import JsonReply
from gateway.api.router import Router, needs
from gateway.api.routes.parts import (
    CurrentConfig,
    TheClock,
    TheTagIndex,
    TheTagRows,
    TheTags,
)
from gateway.api.routes.shared import Search, WantedAsset
from gateway.core.failure import Failure
from gateway.tags.calculated.settings import CalculatedSettings
from gateway.tags.table import TagTable

SPARKLINE_POINTS, TREND_POINTS = 60, 1800

Offset: TypeAlias = Annotated[int, Field(ge=0)]

router = Router("tags", "/api", needs("tag:read"))


@router.get("/tags")
async def list_tags(
    tag_index: TheTagIndex,
    tags: TheTags,
    config: CurrentConfig,
    asset: WantedAsset,
    search: Search = "",
    quality: Quality | None = None,
    offset: Offset = 0,
    limit: Annotated[int, Field(ge=1, le=10_000)] = 1000,
) -> JsonReply:
    """Samples, by name. The header X-Total-Count says how many tags match."""
    names = _of_quality(tag_index.find(search, asset), quality, tags)
    page = names[offset : offset + limit]
    samples = [sample_as_json(sample, config) for name in page if (sample := tags.get(name))]
    return JsonReply(samples, headers={"x-total-count": str(len(names))})


@router.get("/trends")
async def list_trends(
    tag_index: TheTagIndex,
    tags: TheTags,
    tag_rows: TheTagRows,
    config: CurrentConfig,
    clock: TheClock,
    asset: WantedAsset,
    search: Search = "",
    quality: Quality | None = None,
    offset: Offset = 0,
    limit: Annotated[int, Field(ge=1, le=100)] = 50,
) -> JsonReply:
    """Samples, asset by asset, with their age and usual pace in seconds, and a rough trend of an hour."""
    names = _of_quality(tag_index.find(search, asset, by_asset=True), quality, tags)
    rows = await tag_rows.of(names[offset : offset + limit], SPARKLINE_POINTS, config, clock.now())
    return JsonReply({"total": len(names), "now": clock.now().wall, "rows": rows})


@router.get("/trend")
async def show_trend(
    tag: str, tags: TheTags, tag_rows: TheTagRows, config: CurrentConfig, clock: TheClock, points: bool = True
) -> JsonReply:
    """One tag, with its last hour as `[epoch seconds, number]`. /api/history gives any span and value."""
    settings = tags.settings_of(tag)
    if settings is None:
        raise Failure("NOT_FOUND", f"there is no tag {tag!r:.200}")
    source = {name: getattr(settings, name) for name in ("connection", "address", "description")}
    if isinstance(settings, CalculatedSettings):
        source |= {"calculated": settings.formula, "inputs": settings.inputs}
    [row] = await tag_rows.of([tag], TREND_POINTS if points else 0, config, clock.now())
    return JsonReply(row | source | {"now": clock.now().wall})


def _of_quality(names: list[str], quality: Quality | None, tags: TagTable) -> list[str]:
    if quality is None:
        return names
    wanted = {sample.tag.name for sample in tags.of_quality(quality)}
    return [name for name in names if name in wanted]
