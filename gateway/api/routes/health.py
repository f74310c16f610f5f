"""How the gateway is doing, for people and for monitors."""

import asyncio
import os
from importlib import import_module

from fastapi import APIRouter, Request, Response

from gateway.api.access import Served, Who, needs
from gateway.api.overview import overview_of
from gateway.api.replies import JsonReply
from gateway.runtime.reloading import reload

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def is_alive() -> JsonReply:
    """The process is answering. Needs no credentials."""
    return JsonReply({"alive": True})


@router.get("/readyz")
async def is_ready(gateway: Served) -> JsonReply:
    """200 while every connection is subscribed and the disk has room, otherwise 503. Needs no credentials."""
    ready = gateway.status()["ready"]
    return JsonReply({"ready": ready}, 200 if ready else 503)


@router.get("/api/status", dependencies=needs("status:read"))
async def status(gateway: Served) -> JsonReply:
    return JsonReply(gateway.status() | {"pid": os.getpid()})


@router.get("/api/assets")
async def list_assets(gateway: Served, who: Who) -> JsonReply:
    """What lists can be filtered by. It is empty for someone who has no permission to read any list."""
    may_read = any(permission.endswith(":read") for permission in who.permissions)
    assets = gateway.config.assets if may_read else {}
    return JsonReply([{"name": name, "template": asset.template} for name, asset in assets.items()])


@router.post("/api/reload", dependencies=needs("admin"))
async def reload_config(gateway: Served) -> JsonReply:
    """Read the config file again. If it is refused, the old config goes on running."""
    if refusal := await reload(gateway):
        raise refusal
    return JsonReply(gateway.status()["config"])


@router.get("/api/overview", dependencies=needs("status:read"))
async def overview(request: Request, gateway: Served) -> JsonReply:
    """The status, what needs a look, spend against each budget, and the totals of the last day."""
    return JsonReply(await overview_of(gateway, request.app.state.throughput))


@router.get("/metrics", dependencies=needs("status:read"), response_class=Response)
async def metrics(gateway: Served) -> Response:
    """In Prometheus's text format."""
    await asyncio.to_thread(import_module, "gateway.api.metrics")  # on first use, and without a stall
    from gateway.api.metrics import CONTENT_TYPE, scrape

    return Response(await scrape(gateway), media_type=CONTENT_TYPE)
