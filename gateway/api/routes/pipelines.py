"""Pipelines: their counts, starting them and watching them."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec
from pydantic import JsonValue
from starlette.requests import Request
from starlette.responses import StreamingResponse

from connectors.contract import Json
from gateway.api.access import Access, Who
from gateway.api.assets import of_asset
from gateway.api.replies import JsonReply
from gateway.api.router import Router, needs
from gateway.api.routes.parts import (
    CurrentConfig,
    TheAccess,
    TheAudit,
    TheClock,
    TheLearning,
    ThePipelines,
    TheRunLog,
    TheRuns,
    TheStatus,
)
from gateway.api.routes.shared import Body, WantedAsset
from gateway.config.model import Config
from gateway.core.clock import iso
from gateway.core.failure import Failure
from gateway.core.identity import Identity, Permission
from gateway.core.log import log
from gateway.core.message import Message, Origin
from gateway.core.spans import read_span
from gateway.runtime.live_pipelines import LivePipelines
from gateway.store.database import StoreError
from gateway.store.runs import RunSummary
from gateway.writes.record import abridged

TAP_NEEDS: tuple[Permission, ...] = ("run:read", "tag:read")
TAP_BACKLOG = 200
TAP_PAUSE = 0.1
"""With the backlog, it limits what a tap on a busy node can cost."""

router = Router("pipelines", "/api/pipelines")


class Start(Body):
    """The variables to start a run with."""

    variables: dict[str, JsonValue] = {}  # noqa: RUF012  (pydantic copies it)


class Relearn(Body):
    """The span of history to learn from."""

    since: str | None = None
    until: str | None = None


@router.get("", needs("status:read"))
async def list_pipelines(status: TheStatus, asset: WantedAsset) -> JsonReply:
    """Each pipeline's graph, with counts since the gateway started."""
    return JsonReply(await status.of_pipelines_in_slices(asset))


@router.get("/startable")
async def list_startable(config: CurrentConfig, who: Who, asset: WantedAsset) -> JsonReply:
    """The manual pipelines that your roles may start."""
    return JsonReply(of_asset([_form(name, config) for name in startable(config, who)], asset))


@router.get("/{name}/form")
async def show_form(name: str, config: CurrentConfig, who: Who) -> JsonReply:
    """What to give in starting it."""
    _require_starter(who, name)
    if name not in config.pipelines:
        raise Failure("NOT_FOUND", f"there is no pipeline {name!r:.80}")
    return JsonReply(_form(name, config))


@router.post("/{name}/start")
async def start(
    name: str,
    runs: TheRuns,
    clock: TheClock,
    audit: TheAudit,
    run_log: TheRunLog,
    who: Who,
    body: Start | None = None,
) -> JsonReply:
    """Queue a run. Needs a role that lists the pipeline under `start`."""
    _require_starter(who, name)
    variables = (body or Start()).variables
    run_id = await runs.start(name, variables, who.name, Origin(clock.now()))
    detail = {"pipeline": name, "run": run_id, "variables": abridged(variables)}
    try:
        await audit.record(who.name, "pipeline.started", detail)
    except StoreError as error:  # to answer with an error would invite a second start
        log.error("a start is not in the audit trail", run=run_id, cause=error.message)
    return JsonReply(await run_log.get(run_id))


@router.get("/{name}/runs/{id}")
async def follow(name: str, id: str, run_log: TheRunLog, who: Who) -> JsonReply:
    """A run that you started. Its outputs are left out unless you have `run:read`."""
    _require_starter(who, name)
    run = await run_log.get(id)
    if run and run.pipeline == name and who.may("run:read"):
        return JsonReply(run)
    if run and (run.pipeline, run.started_by) == (name, who.name):
        return JsonReply(msgspec.convert(run, RunSummary, from_attributes=True))
    raise Failure("NOT_FOUND", f"there is no run {id!r:.80} of {name} that {who.name} started")


@router.post("/{name}/relearn", needs("admin"))
async def relearn(
    name: str, clock: TheClock, learning: TheLearning, body: Relearn | None = None
) -> JsonReply:
    """Make a trigger learn what is normal afresh: from a span of history, or else from what comes next."""
    span = read_span(body.since, body.until, clock.now().wall) if body and body.since else None
    if body and body.until and not span:
        raise Failure("INVALID_INPUT", "`until` needs a `since`")
    rows, lacking, _ = await asyncio.shield(learning.relearn(name, span))
    return JsonReply(
        {"pipeline": name, "learning": not rows or bool(lacking), "samples": len(rows), "lacking": lacking}
    )


@router.get("/{name}/tap", needs(*TAP_NEEDS))
async def tap(
    name: str, request: Request, live: ThePipelines, access: TheAccess, node: str | None = None
) -> StreamingResponse:
    """A line of JSON for each message that passes, and `{"skipped": N}` where they came too fast."""
    lines = _tapped(live, name, node, access, request)
    await anext(lines)  # a wrong name must fail before the answer begins
    return StreamingResponse(lines, media_type="application/x-ndjson")


def startable(config: Config, who: Identity) -> list[str]:
    pipelines = config.pipelines.items()
    return [name for name, pipeline in pipelines if pipeline.trigger.type == "manual" and who.may_start(name)]


def _require_starter(who: Identity, name: str) -> None:
    if not who.may_start(name):
        raise Failure("FORBIDDEN", f"{who.name} has no role that may start {name!r:.80}")


def _form(name: str, config: Config) -> dict[str, Json]:
    pipeline = config.pipelines[name]
    variables = [
        {"name": key, "description": each.description, "default": each.default, "required": each.required}
        for key, each in pipeline.variables.items()
    ]
    return {
        "name": name,
        "asset": config.asset_of("pipelines", name),
        "label": pipeline.label,
        "description": pipeline.description,
        "variables": variables,
    }


async def _tapped(
    live: LivePipelines, name: str, node: str | None, access: Access, request: Request
) -> AsyncIterator[bytes]:
    backlog: deque[Message] = deque(maxlen=TAP_BACKLOG)
    passed = 0

    def listen(message: Message) -> None:
        nonlocal passed
        passed += 1
        backlog.append(message)

    with live.tap(name, node, listen):
        pipeline = live[name]
        yield b""
        while live.get(name) is pipeline:
            await asyncio.sleep(TAP_PAUSE)
            if not await _may_still_tap(access, request):
                return
            lines = [{"node": m.node, "time": iso(m.origin.at.wall), **m.output()} for m in backlog]
            skipped = [{"skipped": passed - len(lines)}] if passed > len(lines) else []
            backlog.clear()
            passed = 0
            if lines:
                yield msgspec.json.Encoder().encode_lines([*skipped, *lines])


async def _may_still_tap(access: Access, request: Request) -> bool:
    with suppress(Failure):
        return all(map((await access.identify(request)).may, TAP_NEEDS))
    return False
