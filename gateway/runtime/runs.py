"""The decision lane: a bounded queue of durable runs for each pipeline."""

import asyncio
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec
import structlog
from msgspec.structs import replace

from connectors.contract import Json
from gateway.core.clock import Instant, iso
from gateway.core.failure import Failure
from gateway.core.identity import Identity, RoleSettings
from gateway.core.message import TRIGGER, Message, Origin
from gateway.runtime.group_commit import GroupCommit, Statement
from gateway.runtime.job import Branch, Job, require_storable
from gateway.runtime.node_runner import NodeRunner
from gateway.runtime.pipeline import Pipeline
from gateway.runtime.running_step import SAVE_WITHIN, RunningStep
from gateway.store.runs import Run, run_from_row
from gateway.store.store import Store

SHOW_WITHIN = 1.0
MOST_WAITING = 1000
"""For each pipeline."""


@dataclass
class _Queue:
    queued: deque[Job] = field(default_factory=deque)
    woken: deque[Job] = field(default_factory=deque)
    """They go first and are never shed: a person has just decided."""
    running: dict[Job, asyncio.Task[None]] = field(default_factory=dict)
    waiting: dict[Job, None] = field(default_factory=dict)
    ended: Counter[str] = field(default_factory=Counter)


class RunEngine:
    def __init__(
        self, store: Store, commits: GroupCommit, has_proposed: Callable[[str, str], Awaitable[bool]]
    ):
        self.on_ended: list[Callable[[Run], None]] = []
        """Called once the run's end is on disk."""
        self._store = store
        self._commits = commits
        self._runner = NodeRunner(store.clock, self._checkpoint, has_proposed)
        self._queues: defaultdict[str, _Queue] = defaultdict(_Queue)
        self._changed: dict[Job, None] = {}
        self._forgotten: list[str] = []
        self._serial_numbers = itertools.count(1)
        self._is_open = False

    def configure(self, pipelines: Mapping[str, Pipeline], roles: Mapping[str, RoleSettings]) -> None:
        self._runner.pipelines = pipelines
        self._runner.identities = {
            name: Identity.holding(f"pipeline:{name}", filter(None, [pipeline.settings.run_as]), roles)
            for name, pipeline in pipelines.items()
        }

    async def recover(self) -> None:
        """Take up the runs that had not ended, and begin."""
        rows = await self._store.state.all(
            "SELECT * FROM runs WHERE status IN ('queued', 'running', 'waiting') ORDER BY number"
        )
        for row in rows:
            run = run_from_row(row)
            job = Job(run.pipeline, msgspec.json.decode(row["progress"], type=list[Branch]), run.started_by)
            job.run, job.is_stored = run, True
            for branch in job.branches:
                branch.is_ready = True
            queue = self._queues[run.pipeline]
            (queue.queued if run.status == "queued" else queue.woken).append(job)
        self._is_open = True
        for pipeline in list(self._queues):
            self._dispatch(pipeline)

    async def close(self) -> None:
        """Interrupt the runs in progress. The next start takes them up from their last checkpoint."""
        self._is_open = False
        running = {job: task for queue in self._queues.values() for job, task in queue.running.items()}
        for task in running.values():
            task.cancel()
        await asyncio.gather(*running.values(), return_exceptions=True)
        self._changed.update(dict.fromkeys(running))

    def enqueue(self, step: RunningStep, message: Message, now: Instant) -> None:
        """A message in the stream lane has reached a slow node."""
        if message.origin.retained:
            step.drop("retained")
        else:
            origin = message.origin
            event = origin.event or (origin.at.steady, next(self._serial_numbers))
            message = replace(message, origin=replace(origin, event=event))
            self._admit(Job(step.pipeline, [Branch(step.name, step.kind, message)]))

    async def start(self, pipeline: str, variables: Mapping[str, Json], by: str, origin: Origin) -> str:
        live = self._runner.pipelines.get(pipeline)
        if live is None:
            known = ", ".join(self._runner.pipelines) or "none"
            raise Failure("NOT_FOUND", f"there is no pipeline {pipeline!r}; the pipelines are: {known}")
        if live.entrance.kind != "manual" and live.entrance.routes[None][0].kind == "buffer":
            raise Failure("INVALID_INPUT", f"{pipeline} gathers live samples, so only its trigger starts it")
        if self._commits.error:
            raise self._commits.error
        require_storable(dict(variables))
        given = live.complete_variables(variables)
        message = Message(TRIGGER, {"startedBy": by, "time": iso(origin.at.wall)}, origin, variables=given)
        [first] = live.entrance.leaving(message)
        first.received += 1
        job = Job(pipeline, [Branch(first.name, first.kind, message)], by)
        run_id = job.run.id
        self._admit(job)
        await self._commits.commit()
        return run_id

    def wake(self, key: str) -> None:
        for pipeline, queue in list(self._queues.items()):
            for job in (*queue.waiting, *queue.woken, *queue.running):
                for branch in job.branches:
                    branch.is_ready |= branch.waits_for == key
                if job in queue.waiting and job.next_branch():
                    del queue.waiting[job]
                    queue.woken.append(job)
            self._dispatch(pipeline)

    def counts(self, pipeline: str) -> dict[str, int]:
        """Runs by status: those that have not ended, and those that have since the gateway started."""
        queue = self._queues[pipeline]
        return {
            "queued": len(queue.queued) + len(queue.woken),
            "running": len(queue.running),
            "waiting": len(queue.waiting),
            **{status: queue.ended[status] for status in ("succeeded", "failed", "shed")},
        }

    def stage(self) -> Iterator[Statement]:
        jobs, self._changed = self._changed, {}
        forgotten, self._forgotten = self._forgotten, []
        now = self._store.clock.now().wall
        for job in jobs:
            job.is_stored = True
        yield "DELETE FROM runs WHERE id = ?", [(run_id,) for run_id in forgotten]
        yield (
            "INSERT INTO runs (id, pipeline, status, created, summary, detail, progress)"
            " VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET status = excluded.status,"
            " summary = excluded.summary, detail = excluded.detail, progress = excluded.progress",
            [(job.run.id, job.pipeline, job.run.status, now, *job.columns()) for job in jobs],
        )

    def _admit(self, job: Job) -> None:
        queue, pipeline = self._queues[job.pipeline], self._runner.pipelines[job.pipeline]
        queue.queued.append(job)
        self._changed[job] = None
        self._dispatch(job.pipeline)
        is_overloaded = len(queue.queued) > pipeline.settings.max_queued
        if is_overloaded:
            self._shed(queue.queued.popleft(), "the queue is full: raise maxQueued, or thin its input")
        self._commits.changed(SAVE_WITHIN if is_overloaded else SHOW_WITHIN)

    def _shed(self, job: Job, cause: str) -> None:
        self._queues[job.pipeline].ended["shed"] += 1
        pipeline = self._runner.pipelines.get(job.pipeline)
        if pipeline and (step := pipeline.steps.get(job.branches[0].node)):
            step.drops.add("SHED", cause)
        if job.started_by or (job.is_stored and job.run.status != "queued"):
            job.run.error = Failure("SHED", cause).as_json()
            self._end(job)
            self._commits.acknowledge(
                lambda: self._announce(job.run), caused_changes=True, within=SHOW_WITHIN
            )
            return
        # Nobody has its id, and a row for each would let a flood push the real runs out of the log.
        self._changed.pop(job, None)
        if job.is_stored:
            self._forgotten.append(job.run.id)

    def _dispatch(self, name: str) -> None:
        queue, pipeline = self._queues[name], self._runner.pipelines.get(name)
        slots = pipeline.settings.concurrency if pipeline else 1
        while self._is_open and len(queue.running) < slots and (queue.woken or queue.queued):
            job = (queue.woken or queue.queued).popleft()
            queue.running[job] = asyncio.create_task(self._work(job, queue))

    async def _work(self, job: Job, queue: _Queue) -> None:
        try:
            job.run.status = "running"
            while branch := job.next_branch():
                await self._runner.run_next(job, branch)
            if not job.branches:
                self._end(job)
                queue.ended[job.run.status] += 1
                await self._commits.commit()
                self._announce(job.run)
                return
            job.run.status = "waiting"
            queue.waiting[job] = self._changed[job] = None
            self._commits.changed(within=0)
            if len(queue.waiting) > MOST_WAITING:
                del queue.waiting[oldest := next(iter(queue.waiting))]
                self._shed(oldest, f"more than {MOST_WAITING} runs are waiting for people")
        finally:
            del queue.running[job]
            self._dispatch(job.pipeline)

    async def _checkpoint(self, job: Job) -> None:
        self._changed[job] = None
        await self._commits.commit()

    def _end(self, job: Job) -> None:
        run = job.run
        run.status = "failed" if run.error else "succeeded"
        run.finished = iso(self._store.clock.now().wall)
        job.branches = []
        self._changed[job] = None
        self._commits.changed(SHOW_WITHIN)

    def _announce(self, run: Run) -> None:
        structlog.get_logger().info(f"run {run.status}", run=run.id, pipeline=run.pipeline, **run.error or {})
        for listener in list(self.on_ended):
            listener(run)
