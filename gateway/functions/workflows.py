"""The built-in tools that start a pipeline, list the pipelines, and say how a run is going."""

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import partial

import msgspec

from connectors.contract import Json, LastCheck, NoReply, NotSent, Request, Unsuitable
from gateway.core.calls import Answer, Caller, Function
from gateway.core.failure import Failure
from gateway.core.identity import Identity
from gateway.core.message import Origin, strictest
from gateway.core.pipelines import PipelineHeader, Starter
from gateway.functions.proposing import built_in_proposing, without_reason
from gateway.functions.reading import built_in
from gateway.functions.schemas import REASON, object_schema
from gateway.notify.reviews import Reviews
from gateway.store.database import StoreError
from gateway.store.runs import Run, RunLog
from gateway.writes.executor import Executor

LONGEST_CHAIN = 5
STATE_AND_DATES = ("id", "pipeline", "status", "created", "finished")


@dataclass(frozen=True)
class _StartRequest:
    """The start of a pipeline, in the form of a request that the executor can approve and send."""

    address: str
    send: Callable[[LastCheck], Coroutine[None, None, Json]]
    endpoint = "pipeline"


def _variables_schema(header: PipelineHeader, **more: Json) -> dict[str, Json]:
    variables = header.variables
    properties = {name: variable.model_dump(exclude_unset=True) for name, variable in variables.items()}
    return object_schema(more | properties, *(name for name in variables if variables[name].required))


class Workflows:
    """Offers each caller the tools for the public pipelines that its roles may start."""

    def __init__(self, executor: Executor, run_log: RunLog, reviews: Reviews, starter: Starter) -> None:
        self._executor = executor
        self._run_log = run_log
        self._reviews = reviews
        self._starter = starter
        self._pipelines: Mapping[str, PipelineHeader] = {}
        self.starts: dict[str, Function] = {}
        """The tool that starts each public pipeline."""
        start_inputs = {"pipeline": {"type": "string"}, "variables": {"type": "object"}, "reason": REASON}
        self._general: list[Function] = [
            built_in(
                "start_pipeline",
                "Propose to start one of the pipelines that list_pipelines gives.",
                object_schema(start_inputs, "pipeline"),
                self._start_by_name,
                changes_world=True,
            ),
            built_in(
                "list_pipelines",
                "The pipelines that you may start, with their variables.",
                object_schema({}),
                self._list,
            ),
            built_in(
                "run_status",
                "How a run is going, given its id.",
                object_schema({"run": {"type": "string"}}, "run"),
                self._status,
            ),
        ]

    def configure(self, pipelines: Mapping[str, PipelineHeader]) -> None:
        self._pipelines = pipelines
        self.starts = {name: self._start_tool(name) for name, header in pipelines.items() if header.public}

    def tools(self, identity: Identity) -> list[Function]:
        own = [tool for name, tool in self.starts.items() if identity.may_start(name)]
        return [*own, *self._general]

    def _offers(self, pipeline: str, identity: Identity) -> bool:
        return pipeline in self.starts and identity.may_start(pipeline)

    def _start_tool(self, pipeline: str) -> Function:
        header = self._pipelines[pipeline]
        return built_in_proposing(
            f"start_{pipeline}",
            f"Propose to start the pipeline {header.label or pipeline}. {header.description or ''}".strip(),
            _variables_schema(header, reason=REASON),
            partial(self._prepare, pipeline),
            self._executor,
            lambda caller: self._offers(pipeline, caller.identity),
        )

    async def _prepare(self, pipeline: str, arguments: Mapping[str, Json], caller: Caller) -> Request:
        """Runs again after an approval, which a reload may have preceded."""
        if pipeline not in self.starts:
            raise Unsuitable(f"{pipeline} is no longer a public pipeline")
        if caller.origin.depth >= LONGEST_CHAIN:
            raise Unsuitable(f"a chain of pipelines that start one another ends after {LONGEST_CHAIN} starts")
        variables = without_reason(arguments, self.starts[pipeline].input_schema)
        return _StartRequest(pipeline, partial(self._start, pipeline, variables, caller))

    async def _start(
        self, pipeline: str, variables: Mapping[str, Json], caller: Caller, last_check: LastCheck
    ) -> Json:
        last_check()
        parent = caller.origin
        origin = Origin(
            self._executor.clock.now(),
            replayed=parent.replayed,
            ceiling=strictest(caller.mode, parent.ceiling),
            depth=parent.depth + 1,
            echo_of=self._executor.set_off_by(caller),
            event=parent.order,
        )
        try:
            return {"run": await self._starter.start(pipeline, variables, caller.identity.name, origin)}
        except StoreError as error:
            # The run may be queued in memory, and begin once the disk is back.
            raise NoReply(error.message) from None
        except Failure as failure:
            raise NotSent(failure.message) from None

    async def _start_by_name(self, arguments: Mapping[str, Json], caller: Caller) -> Answer:
        name, identity = arguments["pipeline"], caller.identity
        if not self._offers(name, identity):
            raise Failure("NOT_FOUND", f"there is no pipeline {name!r:.80} that {identity.name} may start")
        reason = {"reason": arguments["reason"]} if "reason" in arguments else {}
        return await self.starts[name].call(reason | arguments.get("variables", {}), caller)

    async def _list(self, _: Mapping[str, Json], caller: Caller) -> Answer:
        offered = {name: p for name, p in self._pipelines.items() if self._offers(name, caller.identity)}
        listed = [
            {"name": name, "label": p.label, "description": p.description, "variables": _variables_schema(p)}
            for name, p in offered.items()
        ]
        return Answer(listed)

    async def _status(self, arguments: Mapping[str, Json], caller: Caller) -> Answer:
        identity, run = caller.identity, await self._run_log.get(arguments["run"])
        if run and identity.may("run:read"):
            full = msgspec.to_builtins(run)
            del full["variables"]
            return Answer(full)
        if run and await self._shows_details(run, identity):
            return Answer({key: getattr(run, key) for key in STATE_AND_DATES})
        raise Failure("NOT_FOUND", f"there is no such run that {identity.name} may see")

    async def _shows_details(self, run: Run, identity: Identity) -> bool:
        header = self._pipelines.get(run.pipeline)
        if header is None or not header.show_details:
            return False
        if run.started_by == identity.name:
            return True
        if any(review.is_task_of(identity) for review in await self._reviews.of_run(run.id)):
            return True
        asked = [write.audience for write in await self._executor.list(run=run.id) if write.approvals_needed]
        return identity.may("agent_approval:decide") and any(map(identity.is_among, asked))
