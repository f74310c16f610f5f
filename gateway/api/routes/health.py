"""How the gateway is doing, for people and for monitors."""

import asyncio
import os
from importlib import import_module

from starlette.responses import Response

from gateway.api.access import Who
from gateway.api.replies import JsonReply
from gateway.api.router import Router, needs
from gateway.api.routes.parts import (
    CurrentConfig,
    TheAgents,
    TheOverview,
    ThePipelines,
    TheReload,
    TheRuns,
    TheStatus,
    TheWrites,
)

router = Router("health")


@router.get("/healthz")
async def is_alive() -> JsonReply:
    """The process is answering. Needs no credentials."""
    return JsonReply({"alive": True})


@router.get("/readyz")
async def is_ready(status: TheStatus) -> JsonReply:
    """200 while every connection is subscribed and the disk has room, otherwise 503. Needs no credentials."""
    ready = status.is_ready()
    return JsonReply({"ready": ready}, 200 if ready else 503)


@router.get("/api/status", needs("status:read"))
async def status(status: TheStatus) -> JsonReply:
    return JsonReply(status.of_gateway() | {"pid": os.getpid()})


@router.get("/api/assets")
async def list_assets(config: CurrentConfig, who: Who) -> JsonReply:
    """What lists can be filtered by. It is empty for someone who has no permission to read any list."""
    may_read = any(permission.endswith(":read") for permission in who.permissions)
    assets = config.assets if may_read else {}
    return JsonReply([{"name": name, "template": asset.template} for name, asset in assets.items()])


@router.post("/api/reload", needs("admin"))
async def reload_config(reload: TheReload, status: TheStatus) -> JsonReply:
    """Read the config file again. If it is refused, the old config goes on running."""
    if refusal := await reload():
        raise refusal
    return JsonReply(status.of_gateway()["config"])


@router.get("/api/overview", needs("status:read"))
async def overview(overview: TheOverview) -> JsonReply:
    """The status, what needs a look, spend against each budget, and the totals of the last day."""
    return JsonReply(await overview.as_json())


@router.get("/metrics", needs("status:read"))
async def metrics(
    status: TheStatus, live: ThePipelines, runs: TheRuns, writes: TheWrites, agents: TheAgents
) -> Response:
    """In Prometheus's text format."""
    await asyncio.to_thread(import_module, "gateway.api.metrics")  # on first use, and without a stall
    from gateway.api.metrics import CONTENT_TYPE, scrape

    return Response(await scrape(status, live, runs, writes, agents), media_type=CONTENT_TYPE)
