"""What waits for a person: proposed writes, and reviews."""

from collections.abc import Iterable

from pydantic import Field, JsonValue

from gateway.api.access import Who
from gateway.api.assets import of_asset, review_as_json, write_as_json
from gateway.api.replies import JsonReply
from gateway.api.router import Router, needs
from gateway.api.routes.parts import (
    CurrentConfig,
    TheAccess,
    TheCards,
    TheClock,
    TheReviews,
    TheWrites,
)
from gateway.api.routes.shared import NO_REASON, Body, Limit, WantedAsset, WithReason
from gateway.api.typed_number import read_edit
from gateway.core.failure import Failure
from gateway.core.identity import Identity
from gateway.writes.executor import UNCHANGED

READ = needs("agent_approval:read")
DECIDE = needs("agent_approval:decide")

router = Router("approvals", "/api")


class Approve(Body):
    """An approval, with any edit."""

    value: JsonValue = Field(
        None, description="Write this instead, checked afresh. Text may have a decimal comma."
    )
    revision: int | None = Field(None, ge=0, description="Fail unless the write is still at this revision.")


_AS_PROPOSED = Approve.model_construct()


@router.get("/approvals", READ)
async def list_approvals(config: CurrentConfig, writes: TheWrites, who: Who, asset: WantedAsset) -> JsonReply:
    """The pending and unsettled writes for your roles, oldest first."""
    waiting = [
        write_as_json(write, config) | {"isOutdated": writes.is_outdated(write)}
        for write in await writes.awaiting(who)
    ]
    return JsonReply(of_asset(waiting, asset))


@router.get("/approvals/{id}", READ)
async def show_card(id: str, writes: TheWrites, cards: TheCards, who: Who) -> JsonReply:
    """A write in any state, with its trigger, the trends around it, and the present limits and interlocks."""
    write = await writes.get(id)
    if write is None:
        raise Failure("NOT_FOUND", f"there is no write {id!r:.80}")
    _require_audience(who, write.audience)
    return JsonReply(await cards.of(write, who))


@router.post("/approvals/{id}/approve", DECIDE)
async def approve(
    id: str, writes: TheWrites, access: TheAccess, who: Who, body: Approve = _AS_PROPOSED
) -> JsonReply:
    """Answers once the outcome is known, which may be a refusal: read `state`."""
    # A null is an edit gone wrong, and must not pass for approval of the proposed value.
    value = body.value if "value" in body.model_fields_set else UNCHANGED
    if write := await writes.get(id):
        value = read_edit(value, write.value)
    return JsonReply((await writes.approve(id, who, value, body.revision, access.find_user)).as_json())


@router.post("/approvals/{id}/reject", DECIDE)
async def reject(id: str, writes: TheWrites, who: Who, body: WithReason = NO_REASON) -> JsonReply:
    return JsonReply((await writes.reject(id, who, body.reason)).as_json())


@router.get("/reviews", READ)
async def list_reviews(config: CurrentConfig, reviews: TheReviews, who: Who, asset: WantedAsset) -> JsonReply:
    """The open reviews for your roles, oldest first."""
    waiting = [review_as_json(review, config) for review in await reviews.awaiting(who)]
    return JsonReply(of_asset(waiting, asset))


@router.get("/reviews/decided", READ)
async def list_decided_reviews(
    reviews: TheReviews, config: CurrentConfig, who: Who, limit: Limit = 50
) -> JsonReply:
    """The reviews that you have answered, newest first."""
    decided = await reviews.decided_by(who.name, limit)
    return JsonReply([review_as_json(review, config) for review in decided])


@router.get("/reviews/{id}", READ)
async def show_review(
    id: str, reviews: TheReviews, clock: TheClock, config: CurrentConfig, who: Who
) -> JsonReply:
    review = await reviews.get(id)
    if review is None:
        raise Failure("NOT_FOUND", f"there is no review {id!r:.80}")
    _require_audience(who, review.audience)
    extra = {"secondsLeft": review.seconds_left(clock.now()), "mayDecide": review.is_task_of(who)}
    return JsonReply(review_as_json(review, config) | extra)


@router.post("/reviews/{id}/approve", DECIDE)
async def approve_review(id: str, reviews: TheReviews, who: Who, body: WithReason = NO_REASON) -> JsonReply:
    return JsonReply((await reviews.decide(id, who, True, body.reason)).as_json())


@router.post("/reviews/{id}/reject", DECIDE)
async def reject_review(id: str, reviews: TheReviews, who: Who, body: WithReason = NO_REASON) -> JsonReply:
    return JsonReply((await reviews.decide(id, who, False, body.reason)).as_json())


def _require_audience(who: Identity, audience: Iterable[str]) -> None:
    """An auditor may look at anyone's."""
    if not (who.is_among(audience) or who.may("audit:read")):
        raise Failure("FORBIDDEN", f"this request is for {' or '.join(audience)}")
