"""Parameters that several routes take."""

import json
from datetime import UTC, datetime
from typing import Annotated, Self, TypeAlias

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from gateway.api.parameters import Supplied
from gateway.api.routes.parts import CurrentConfig
from gateway.core.failure import Failure

Limit: TypeAlias = Annotated[int, Field(ge=1, le=1000)]
Moment: TypeAlias = Annotated[
    AwareDatetime, Field(gt=datetime(1900, 1, 1, tzinfo=UTC), lt=datetime(9000, 1, 1, tzinfo=UTC))
]
Search: TypeAlias = Annotated[str, Field(max_length=200, description="Words in the name, or a glob.")]
Reason: TypeAlias = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)]


class Body(BaseModel):
    """A request's JSON. A misspelt key is an error: ignoring `valeu` would approve the wrong value."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="after")
    def _can_be_stored(self) -> Self:
        """Python's JSON reader lets in NaN and half a surrogate pair. Each raises a ValueError here."""
        json.dumps(self.__dict__, allow_nan=False, ensure_ascii=False).encode()
        return self


class WithReason(Body):
    """A decision, with any reason for it."""

    reason: Reason = ""


NO_REASON = WithReason.model_construct()  # which builds no validator until a request needs one


def _wanted_asset(
    config: CurrentConfig, asset: Annotated[str | None, Field(description="Only this asset's.")] = None
) -> str | None:
    if asset is not None and asset not in config.assets:
        raise Failure("NOT_FOUND", f"there is no asset {asset!r:.80}")
    return asset


WantedAsset: TypeAlias = Annotated[str | None, Supplied(_wanted_asset)]


def epoch_seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None
