"""Judging a condition that something safe depends on: an interlock, an expectation or a `liveWhen`."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from connectors.contract import Json, Sample
from connectors.values import as_text
from gateway.core.clock import Instant
from gateway.core.expressions import Expression
from gateway.core.failure import Failure
from gateway.core.logic import as_truth

Status: TypeAlias = Literal["holds", "fails", "unknown"]


def judge(
    condition: Expression,
    samples: Mapping[str, Sample],
    names: Mapping[str, Json] | None = None,
    *,
    now: Instant | None = None,
) -> tuple[Status, str | None]:
    """Its status, and why if it does not hold. It holds only if `true` itself, on good tags alone."""
    for tag in condition.keys_of("$tags"):
        if cause := why_not_good(tag, samples.get(tag)):
            return "unknown", cause
    try:
        result = as_truth(condition.strict.value(None, samples.get, names, now=now))
    except Failure as failure:
        return "unknown", failure.message
    if result is True:
        return "holds", None
    if result is False:
        return "fails", f"{condition.source} is not true"
    return "unknown", f"{condition.source} gives {as_text(result)[:60]}, not true or false"


def why_not_good(tag: str, sample: Sample | None) -> str | None:
    if sample and sample.quality == "good":
        return None
    return f"{tag} has no fresh value of good quality" + (
        f": {sample.cause}" if sample and sample.cause else ""
    )
