"""The report on how pipelines have done. Another process makes it, from the files, one at a time."""

import asyncio
from typing import Annotated

import msgspec
from pydantic import Field
from starlette.responses import Response

from gateway.api.router import Router, needs
from gateway.api.routes.parts import CurrentConfig, TheClock, TheHistory, TheReportTurn
from gateway.core.child_process import run_module
from gateway.core.failure import Failure
from gateway.core.spans import read_duration, read_span

LONGEST_WAIT = 300.0
_PROGRAM = "gateway.evidence.report"
_FAILURE = 3

router = Router("report", "/api", needs("audit:read", "run:read", "tag:read"))


@router.get("/report")
async def show_report(
    clock: TheClock,
    config: CurrentConfig,
    report_turn: TheReportTurn,
    history: TheHistory,
    since: Annotated[str, Field(description="A duration before now, or a time with its zone.")] = "30d",
    within: Annotated[str, Field(description="How long after a proposal an operator's move counts.")] = "30m",
    pipeline: Annotated[str | None, Field(max_length=200)] = None,
    limit: Annotated[
        int | None,
        Field(ge=1, le=1000, description="The most proposals in shadow to list for each function."),
    ] = None,
) -> Response:
    """The scores of each pipeline, version and function. It changes nothing."""
    span = read_span(since, None, clock.now().wall)
    question = msgspec.json.encode([str(config.data_dir), span, read_duration(within), pipeline, limit])
    try:
        async with asyncio.timeout(LONGEST_WAIT), report_turn:
            await history.flush()
            status, answer = await run_module(_PROGRAM, question, {}, shares_log=True)
    except TimeoutError:
        raise Failure("BUSY", f"the report took over {LONGEST_WAIT:g} s; ask for less, or later") from None
    except OSError as error:
        raise Failure("BUSY", f"cannot start the report: {error.strerror}") from None
    if status == _FAILURE:
        raise Failure(**msgspec.json.decode(answer))
    if status:
        raise Failure("INTERNAL_ERROR", f"the report's process ended with status {status}; see the log")
    return Response(answer, media_type="application/json")
