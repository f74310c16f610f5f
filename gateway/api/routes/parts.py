"""The parts of the gateway that a route can ask for, each by annotating a parameter.

`app.py` puts them in the application's state, under the names given here.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, TypeAlias

from starlette.requests import Request

from gateway.agent.service import Agents
from gateway.api.access import Access
from gateway.api.cards import Cards
from gateway.api.demo import DemoControls
from gateway.api.marks import ChartMarks
from gateway.api.overview import Overview
from gateway.api.parameters import Supplied
from gateway.api.tag_index import TagIndex
from gateway.api.tag_rows import TagRows
from gateway.config.model import Config
from gateway.core.clock import Clock
from gateway.core.failure import Failure
from gateway.history.lookup import TagFinder
from gateway.history.service import LiveHistory
from gateway.notify.notifier import Notifier
from gateway.notify.reviews import Reviews
from gateway.runtime.learning import Learning
from gateway.runtime.live_pipelines import LivePipelines
from gateway.runtime.runs import RunEngine
from gateway.runtime.status import StatusReport
from gateway.store.runs import RunLog
from gateway.tags.table import TagTable
from gateway.writes.executor import Executor
from gateway.writes.journal.audit import Audit


def _part(name: str) -> Supplied:
    return Supplied(lambda request: getattr(request.app.state, name))


def _config(request: Request) -> Config:
    config: Config = request.app.state.current_config()
    return config


CurrentConfig: TypeAlias = Annotated[Config, Supplied(_config)]
"""The config that was running when the request came."""
TheAccess: TypeAlias = Annotated[Access, _part("access")]
TheAgents: TypeAlias = Annotated[Agents, _part("agents")]
TheAudit: TypeAlias = Annotated[Audit, _part("audit")]
TheCards: TypeAlias = Annotated[Cards, _part("cards")]
TheClock: TypeAlias = Annotated[Clock, _part("clock")]
TheDemo: TypeAlias = Annotated[DemoControls | None, _part("demo")]
TheHistory: TypeAlias = Annotated[LiveHistory, _part("history")]
TheLearning: TypeAlias = Annotated[Learning, _part("learning")]
TheMarks: TypeAlias = Annotated[ChartMarks, _part("marks")]
TheNotifier: TypeAlias = Annotated[Notifier, _part("notifier")]
TheOverview: TypeAlias = Annotated[Overview, _part("overview")]
ThePipelines: TypeAlias = Annotated[LivePipelines, _part("live")]
TheReload: TypeAlias = Annotated[Callable[[], Awaitable[Failure | None]], _part("reload")]
TheReportTurn: TypeAlias = Annotated[asyncio.Lock, _part("report_turn")]
TheReviews: TypeAlias = Annotated[Reviews, _part("reviews")]
TheRunLog: TypeAlias = Annotated[RunLog, _part("run_log")]
TheRuns: TypeAlias = Annotated[RunEngine, _part("runs")]
TheStatus: TypeAlias = Annotated[StatusReport, _part("status")]
TheTagIndex: TypeAlias = Annotated[TagIndex, _part("tag_index")]
TheTagLookup: TypeAlias = Annotated[TagFinder, _part("tag_lookup")]
TheTagRows: TypeAlias = Annotated[TagRows, _part("tag_rows")]
TheTags: TypeAlias = Annotated[TagTable, _part("tags")]
TheWrites: TypeAlias = Annotated[Executor, _part("writes")]
