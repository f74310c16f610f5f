"""Runs, and what the model was told and said in them."""

from typing import Annotated

import msgspec
from pydantic import Field

from gateway.api.replies import JsonReply
from gateway.api.router import Router, needs
from gateway.api.routes.parts import (
    CurrentConfig,
    TheAgents,
    TheRunLog,
    TheRuns,
)
from gateway.api.routes.shared import Limit, Moment, WantedAsset, epoch_seconds
from gateway.core.failure import Failure
from gateway.store.runs import RunStatus

router = Router("runs", "/api/runs", needs("run:read"))


@router.get("")
async def list_runs(
    config: CurrentConfig,
    run_log: TheRunLog,
    asset: WantedAsset,
    pipeline: str | None = None,
    status: RunStatus | None = None,
    since: Moment | None = None,
    before: str | None = None,
    limit: Limit = 50,
) -> JsonReply:
    """Newest first. `before` is the id of the last run on the previous page."""
    among = config.assets[asset].pipelines if asset else None
    runs = await run_log.list(pipeline, status, before, limit, epoch_seconds(since), among)
    return JsonReply(
        [msgspec.to_builtins(run) | {"asset": config.asset_of("pipelines", run.pipeline)} for run in runs]
    )


@router.get("/pipelines")
async def list_labels(config: CurrentConfig, asset: WantedAsset) -> JsonReply:
    """What people call each pipeline, by its name."""
    pipelines = config.pipelines
    names = config.assets[asset].pipelines if asset else pipelines
    return JsonReply({name: pipelines[name].label or name for name in names})


@router.get("/{id}")
async def show_run(id: str, runs: TheRuns, wait: Annotated[float, Field(ge=0, le=3600)] = 0) -> JsonReply:
    """`wait` holds the answer for that many seconds, or until the run has ended."""
    run = await runs.ended(id, wait)
    if run is None:
        raise Failure("NOT_FOUND", f"there is no run {id!r:.80}")
    return JsonReply(run)


@router.get("/{id}/transcript")
async def show_transcript(id: str, agents: TheAgents) -> JsonReply:
    """Every prompt, tool call, answer and cost."""
    return JsonReply(await agents.transcript(id))


@router.get("/{id}/values/{value}")
async def show_value(id: str, value: str, agents: TheAgents) -> JsonReply:
    """A large value that was kept out of the prompt."""
    return JsonReply(await agents.stored_value(id, value))
