"""The journal of writes, and the stop switch."""

from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from gateway.api.access import Served, Who, needs
from gateway.api.replies import Reply
from gateway.api.routes.shared import NO_REASON, Limit, WithReason
from gateway.writes.rules.states import State

router = APIRouter(prefix="/api/writes", tags=["writes"])


class Settle(WithReason):
    outcome: Literal["confirmed", "failed"] | None = Field(
        None, description="What became of an unknown write."
    )


_NOTHING_SAID = Settle()


@router.get("", dependencies=needs("audit:read"))
async def list_writes(
    gateway: Served,
    state: State | None = None,
    function: str | None = None,
    run: str | None = None,
    before: str | None = None,
    limit: Limit = 50,
) -> Reply:
    """Newest first. `before` is the id of the last write on the previous page."""
    writes = await gateway.writes.list([state] if state else (), function, run, before, limit)
    return Reply([write.as_json() for write in writes])


@router.post("/stop", dependencies=needs("writes:stop"))
async def stop(gateway: Served, who: Who, body: WithReason = NO_REASON) -> Reply:
    """Halt every write, at once and across restarts."""
    await gateway.writes.stop(who, body.reason)
    return Reply({"writesStopped": gateway.writes.is_stopped})


@router.post("/resume", dependencies=needs("writes:resume"))
async def resume(gateway: Served, who: Who) -> Reply:
    await gateway.writes.resume(who)
    return Reply({"writesStopped": gateway.writes.is_stopped})


@router.post("/{id}/settle", dependencies=needs("agent_approval:decide"))
async def settle(id: str, gateway: Served, who: Who, body: Settle = _NOTHING_SAID) -> Reply:
    """Unlock the target of an unknown, mismatched or partial write, having looked at the machine."""
    return Reply((await gateway.writes.settle(id, who, body.outcome, body.reason)).as_json())
