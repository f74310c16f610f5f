"""The journal of writes, and the stop switch."""

from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field

from gateway.api.access import Who
from gateway.api.assets import write_as_json
from gateway.api.replies import JsonReply
from gateway.api.router import Router, needs
from gateway.api.routes.parts import CurrentConfig, TheWrites
from gateway.api.routes.shared import NO_REASON, Limit, Moment, WantedAsset, WithReason, epoch_seconds
from gateway.core.identity import Identity
from gateway.core.stop_request import request_stop
from gateway.functions.base import GuardedSettings
from gateway.store.database import StoreError
from gateway.writes.rules.states import State

router = Router("writes", "/api/writes")


class Settle(WithReason):
    """What a person found at the machine."""

    outcome: Literal["confirmed", "failed"] | None = Field(
        None, description="What became of an unknown write."
    )


_NOTHING_SAID = Settle.model_construct()


def _may_read(who: Identity) -> None:
    if not who.may("agent_approval:read"):
        who.require("audit:read")


@router.get("", _may_read)
async def list_writes(
    config: CurrentConfig,
    writes: TheWrites,
    who: Who,
    asset: WantedAsset,
    state: State | None = None,
    function: str | None = None,
    run: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    mine: Annotated[bool, Field(description="Only those that you approved, rejected or settled.")] = False,
    before: str | None = None,
    limit: Limit = 50,
) -> JsonReply:
    """Newest first: all with `audit:read`, else your audiences'. `before` is the last id of a page."""
    owner = config.assets[asset] if asset else None
    found = await writes.list(
        [state] if state else (),
        function,
        run,
        before,
        limit,
        since=epoch_seconds(since),
        until=epoch_seconds(until),
        decided_by=who.name if mine else None,
        visible_to=None if who.may("audit:read") else who,
        made_by=(owner.functions, owner.pipelines) if owner else None,
    )
    return JsonReply([write_as_json(write, config) for write in found])


@router.get("/functions", _may_read)
async def list_functions(config: CurrentConfig, asset: WantedAsset) -> JsonReply:
    """The names of the functions whose calls are journaled. An asset may call those of no asset too."""
    journaled = (
        name for name, f in config.functions.items() if isinstance(f, GuardedSettings) and f.changes_world
    )
    return JsonReply(
        sorted(n for n in journaled if not asset or config.asset_of("functions", n) in (asset, None))
    )


@router.post("/stop", needs("writes:stop"))
async def stop(writes: TheWrites, config: CurrentConfig, who: Who, body: WithReason = NO_REASON) -> JsonReply:
    """Halt every write, at once and across restarts."""
    try:
        await writes.stop(who, body.reason)
    except StoreError:  # it holds already, and the file makes it outlast a restart
        with suppress(OSError):
            request_stop(config.data_dir, f"{body.reason} (by {who.name})".lstrip())
        raise
    return JsonReply({"writesStopped": writes.is_stopped})


@router.post("/resume", needs("writes:resume"))
async def resume(writes: TheWrites, who: Who) -> JsonReply:
    await writes.resume(who)
    return JsonReply({"writesStopped": writes.is_stopped})


@router.post("/{id}/settle", needs("agent_approval:decide"))
async def settle(id: str, writes: TheWrites, who: Who, body: Settle = _NOTHING_SAID) -> JsonReply:
    """Unlock the target of an unknown, mismatched or partial write, having looked at the machine."""
    return JsonReply((await writes.settle(id, who, body.outcome, body.reason)).as_json())
