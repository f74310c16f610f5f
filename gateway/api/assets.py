"""Which asset each thing that the API lists belongs to, and the filter by asset."""

from typing import Annotated, TypeAlias

from fastapi import Depends, Query

from connectors.contract import Json
from gateway.api.access import Served
from gateway.config.model import Config
from gateway.core.failure import Failure
from gateway.notify.reviews import Review
from gateway.writes.record import Write


async def _wanted_asset(
    gateway: Served, asset: Annotated[str | None, Query(description="Only this asset's.")] = None
) -> str | None:
    if asset is not None and asset not in gateway.config.assets:
        raise Failure("NOT_FOUND", f"there is no asset {asset!r:.80}")
    return asset


WantedAsset: TypeAlias = Annotated[str | None, Depends(_wanted_asset)]


def of_asset(items: list[dict[str, Json]], asset: str | None) -> list[dict[str, Json]]:
    """Those whose `asset` is that one, or all if it is None."""
    return [item for item in items if asset in (None, item["asset"])]


def write_as_json(write: Write, config: Config) -> dict[str, Json]:
    """A write belongs to its function's asset, or else to that of the pipeline which proposed it."""
    by_function = config.asset_of("functions", write.function)
    return write.as_json() | {
        "asset": by_function or config.asset_of("pipelines", write.caller.pipeline or "")
    }


def review_as_json(review: Review, config: Config) -> dict[str, Json]:
    return review.as_json() | {"asset": config.asset_of("pipelines", review.pipeline)}
