"""Takes a run through its nodes, with a checkpoint before each that asks or acts."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence

from msgspec.structs import replace

from gateway.core.clock import Clock
from gateway.core.failure import Failure, Unavailable
from gateway.core.identity import Identity
from gateway.core.message import Message, Origin
from gateway.core.version import Version
from gateway.nodes.base import SlowNode, Wait
from gateway.runtime.job import Branch, Job, NodeTask, require_storable
from gateway.runtime.pipeline import Pipeline
from gateway.runtime.running_step import RunningStep

MOST_ATTEMPTS = 2
MOST_FAILED_CALLS = 6
"""A model that keeps coming back, only to fail this node again, is not out: it cannot take this request."""


class NodeRunner:
    """Runs the next node of a job, under the pipeline as it is now."""

    def __init__(
        self,
        pipelines: Mapping[str, Pipeline],
        clock: Clock,
        checkpoint: Callable[[Job], Awaitable[None]],
        settle: Callable[[Origin], Awaitable[Origin]],
        has_proposed: Callable[[str, str], Awaitable[bool]],
    ) -> None:
        self._pipelines = pipelines
        self.identities: Mapping[str, Identity] = {}
        self.versions: Mapping[str, Version] = {}
        self._clock = clock
        self._checkpoint = checkpoint
        self._settle = settle
        self._has_proposed = has_proposed

    async def run_next(self, job: Job, branch: Branch) -> None:
        """Give one branch's node its turn. The branch then waits, or gives way to those that follow."""
        if branch.message.origin.asked:
            branch.message = replace(branch.message, origin=await self._settle(branch.message.origin))
        pipeline = self._pipelines.get(job.pipeline)
        step = pipeline.steps.get(branch.node) if pipeline else None
        if pipeline is None or step is None or step.kind != branch.kind:
            job.branches.remove(branch)
            _fail(job, branch, Failure("CONFIG_CHANGED", "the node is no longer in the config").as_json())
            return
        try:
            if node := pipeline.slow_nodes.get(branch.node):
                output = await self._run_slow(job, branch, pipeline, node, may_wait(job, step))
            else:
                output = step.process(branch.message, self._clock.now())
            if isinstance(output, Message):
                require_storable([output.output(), dict(output.variables or {})])
        except Exception as error:
            failed = step.failure_output(branch.message, error, is_in_run=True)
            self._follow(job, branch, failed, step.on_error)
            if not step.on_error:
                job.lost_for = error.needs if isinstance(error, Unavailable) else job.lost_for
                _fail(job, branch, failed.result["error"])
            return
        if isinstance(output, Wait):
            self._park(branch, output.key)
        elif output is None:
            job.branches.remove(branch)
        else:
            self._follow(job, branch, output, step.leaving(output))

    async def _run_slow(
        self, job: Job, branch: Branch, pipeline: Pipeline, node: SlowNode, may_wait: bool
    ) -> Message | Wait | None:
        if branch.was_cut_off and await self._has_proposed(job.run.id, branch.node):
            raise Failure("INTERRUPTED", "the gateway stopped after this node had proposed a write")
        if branch.was_cut_off and branch.attempts >= MOST_ATTEMPTS:
            raise Failure("INTERRUPTED", "the gateway stopped twice while this node was running")
        identity, max_age = self.identities[job.pipeline], pipeline.settings.max_age
        by_model = _rests_on_a_model(branch, pipeline)
        if branch.waits_for is None or branch.outage:
            asks_a_model = bool(pipeline.settings.nodes[branch.node].most_model_calls())
            job.note_version(self.versions[job.pipeline], asks_a_model)
        run = job.run
        task = NodeTask(run.id, job.pipeline, identity, max_age, branch, may_wait, by_model, run.version)
        if branch.outage and branch.waits_for:
            if job.is_overdue:
                why = f"the account did not return within maxAge ({max_age:g} s): {branch.outage['message']}"
                raise Unavailable(branch.outage["code"], why, branch.waits_for, may_return_soon=False)
            branch.waits_for = branch.outage = None
        if branch.waits_for is not None:
            branch.is_ready = False  # before looking, so that a wake during the look is not lost
            return await node.resume(branch.message, branch.waits_for, task)
        if node.needs_checkpoint:
            branch.attempts += 1
            await self._checkpoint(job)
        try:
            return await node.run(branch.message, task)
        except Unavailable as failure:
            if not (may_wait and failure.may_return_soon) or await self._has_proposed(task.run, branch.node):
                raise
            branch.failed_calls += failure.was_called
            if branch.failed_calls >= MOST_FAILED_CALLS:
                why = f"{failure.message} (the account answers other requests, but failed this one each time)"
                raise Failure(failure.code, why, failure.metadata) from None
            job.charge(failure.metadata)
            branch.await_model(failure)
            return Wait(failure.needs)

    def _park(self, branch: Branch, key: str) -> None:
        """Begin a wait. The branch stays ready for one more look, since the answer may be there already."""
        if branch.waits_for != key:
            branch.waits_for, branch.is_ready = key, True
            branch.waiting_since = branch.waiting_since or self._clock.now()

    def _follow(self, job: Job, branch: Branch, output: Message, steps: Sequence[RunningStep]) -> None:
        job.record(output)
        waited = branch.waited
        if branch.waiting_since:
            wait = self._clock.now().most_since(branch.waiting_since)
            waited += wait if math.isfinite(wait) else 0
        job.branches.remove(branch)
        for step in steps:
            step.received += 1
            job.branches.append(Branch(step.name, step.kind, output, waited=waited))


def may_wait(job: Job, step: RunningStep) -> bool:
    """Whether a run waits out a model's outage. Whoever started one, or gave `onError`, wants an answer."""
    return job.started_by is None and not step.on_error


def _rests_on_a_model(branch: Branch, pipeline: Pipeline) -> bool:
    names = [branch.node, *(message.node for message in branch.message.chain())]
    nodes = [node for name in names if (node := pipeline.settings.nodes.get(name))]
    is_direct = not any(node.type in ("buffer", "review") for node in nodes)
    return is_direct and any(node.most_model_calls() for node in nodes)


def _fail(job: Job, branch: Branch, error: dict[str, str]) -> None:
    job.run.error = job.run.error or {**error, "node": branch.node}
