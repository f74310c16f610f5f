"""Puts the API and the console together. It alone sees the whole gateway, and hands out its parts."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.datastructures import State
from starlette.middleware import Middleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from gateway.api.access import MCP_PATH, PUBLIC_FOLDER, Access, Authentication
from gateway.api.card_trends import CardTrendStore
from gateway.api.cards import Cards
from gateway.api.demo import DemoControls
from gateway.api.marks import ChartMarks
from gateway.api.mcp import McpEndpoint
from gateway.api.openapi import describe
from gateway.api.overview import Overview
from gateway.api.replies import JsonReply, error_handlers
from gateway.api.request_filter import LARGEST_BODY, RequestFilter
from gateway.api.routes import (
    approvals,
    audit,
    health,
    history,
    pipelines,
    report,
    runs,
    session,
    tags,
    writes,
)
from gateway.api.server import listening
from gateway.api.tag_index import TagIndex
from gateway.api.tag_rows import TagRows
from gateway.runtime.gateway import Gateway
from gateway.runtime.reloading import reload
from gateway.runtime.tasks import aside
from gateway.runtime.throughput import Throughput

CONSOLE = Path(__file__).parent / "console"
_SUBJECTS = (session, approvals, writes, pipelines, runs, tags, history, report, audit, health)
_ENDPOINTS = [endpoint for subject in _SUBJECTS for endpoint in subject.router.endpoints]


@asynccontextmanager
async def serving(gateway: Gateway, demo: DemoControls | None) -> AsyncIterator[None]:
    """Serve the API for as long as the block lasts. Raises Failure if it cannot listen."""
    app, config = create_app(gateway, demo), gateway.config
    async with (
        app.state.overview.throughput.counting(),
        listening(app, config.http, config.data_dir),
        aside(app.state.cards.trends.run()),
    ):
        yield


def create_app(gateway: Gateway, demo: DemoControls | None = None) -> Starlette:
    parts = _parts(gateway, demo)
    mcp = McpEndpoint(
        gateway.clock, gateway.writes, gateway.workflows, gateway.plant_tools, lambda: gateway.functions
    )
    app = Starlette(
        routes=[
            *(endpoint.route() for endpoint in _ENDPOINTS),
            Route("/api/openapi.json", _openapi),
            Route("/", _console),
            Mount(PUBLIC_FOLDER, StaticFiles(directory=CONSOLE)),
            Route(MCP_PATH, mcp),
        ],
        middleware=[
            Middleware(RequestFilter, gateway.config.http),
            Middleware(Authentication, parts.access),
            Middleware(RequestBodyLimitMiddleware, LARGEST_BODY),  # for a body that gives no length
        ],
        exception_handlers=error_handlers(gateway.config.data_dir),
    )
    app.state = parts
    app.router.redirect_slashes = False
    return app


def _parts(gateway: Gateway, demo: DemoControls | None) -> State:
    """What `routes/parts.py` offers to routes."""
    store, config, tags, writes = gateway.store, gateway.current_config, gateway.tags, gateway.writes
    card_trends = CardTrendStore(store, config, writes, gateway.history, tags, gateway.live)
    throughput = Throughput(store, gateway.lane, gateway.live, gateway.runs)
    return State(
        {
            "access": Access(store, config),
            "agents": gateway.agents,
            "audit": writes.audit,
            "cards": Cards(config, gateway.clock, writes, tags, gateway.tag_lookup, card_trends),
            "clock": gateway.clock,
            "current_config": config,
            "demo": demo,
            "history": gateway.history,
            "learning": gateway.learning,
            "live": gateway.live,
            "marks": ChartMarks(tags, gateway.live, gateway.run_log, writes),
            "notifier": gateway.notifier,
            "overview": Overview(
                gateway.status_report, throughput, tags, gateway.run_log, writes, gateway.agents
            ),
            "reload": partial(reload, gateway),
            "report_turn": asyncio.Lock(),
            "reviews": gateway.reviews,
            "run_log": gateway.run_log,
            "runs": gateway.runs,
            "status": gateway.status_report,
            "tag_index": TagIndex(tags, config),
            "tag_lookup": gateway.tag_lookup,
            "tag_rows": TagRows(tags, gateway.history),
            "tags": tags,
            "writes": writes,
        }
    )


async def _openapi(_: Request) -> JsonReply:
    return JsonReply(await asyncio.to_thread(describe, _ENDPOINTS))


async def _console(_: Request) -> FileResponse:
    return FileResponse(CONSOLE / "index.html")
