"""The decision lane: a bounded queue of durable runs for each pipeline."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from connectors.contract import Json
from gateway.core.clock import Instant, iso
from gateway.core.failure import Failure
from gateway.core.identity import Identity, RoleSettings
from gateway.core.log import log
from gateway.core.message import TRIGGER, Message, Origin
from gateway.core.timers import Timers
from gateway.core.version import Version
from gateway.runtime.group_commit import GroupCommit, Statement
from gateway.runtime.held_values import HeldValues
from gateway.runtime.job import Branch, Job, require_storable
from gateway.runtime.job_store import JobStore
from gateway.runtime.live_pipelines import LivePipelines
from gateway.runtime.lost_alarms import LostAlarms, alarm_behind
from gateway.runtime.node_runner import NodeRunner, may_wait
from gateway.runtime.run_queue import IN_MEMORY, RunQueue
from gateway.runtime.running_step import SAVE_WITHIN, RunningStep
from gateway.store.database import StoreError
from gateway.store.runs import Run, RunLog
from gateway.store.store import Store

SHOW_WITHIN = 1.0
TEND_EVERY = 1.0
MOST_WAITING = 1000
"""For people, in each pipeline."""
_QUEUE_FULL = "the queue is full: thin its input, or raise concurrency or maxQueued"
_DISK_FULL = "the disk is nearly full, so the queue is kept short"


class RunEngine:
    """Admits runs, works through each pipeline's queue, and sheds what does not fit."""

    def __init__(
        self,
        store: Store,
        live: LivePipelines,
        commits: GroupCommit,
        timers: Timers,
        held_values: HeldValues,
        has_proposed: Callable[[str, str], Awaitable[bool]],
        is_available: Callable[[str], bool],
    ):
        """`is_available` is asked about the `needs` of an Unavailable."""
        self.on_admitted: list[Callable[[], None]] = []
        """Called for each new run, however it was started, before it is stored."""
        self.on_ending: list[Callable[[Run], None]] = []
        """Called before the run's end is stored, so that what they change is stored with it."""
        self.on_ended: list[Callable[[Run], None]] = []
        """Called once the run's end is on disk, or the disk has refused it."""
        self.on_shed: list[Callable[[str, str, int], None]] = []
        """Called with the pipeline, the cause and how many, each second and before each commit."""
        self._store = store
        self._live = live
        self._commits = commits
        self._timers = timers
        self._held_values = held_values
        self._has_proposed = has_proposed
        self._is_available = is_available
        self._runner = NodeRunner(live, store.clock, self._checkpoint, held_values.settle, has_proposed)
        self._queues: defaultdict[str, RunQueue] = defaultdict(RunQueue)
        self._alarms: defaultdict[str, LostAlarms] = defaultdict(LostAlarms)
        self._jobs = JobStore(store, commits, self._queues)
        self._unreported: Counter[tuple[str, str]] = Counter()
        self._shed_jobs: deque[tuple[Job, str]] = deque()
        self._closing_shed: asyncio.Task[None] | None = None
        self._unstored_ends = 0
        self._is_open = self._is_tending = False

    def configure(self, roles: Mapping[str, RoleSettings], versions: Mapping[str, Version]) -> None:
        self._runner.versions = versions
        self._runner.identities = {
            name: Identity.holding(f"pipeline:{name}", filter(None, [pipeline.settings.run_as]), roles)
            for name, pipeline in self._live.items()
        }
        for name, pipeline in self._live.items():
            self._queues[name].capacity = pipeline.settings.max_queued

    async def load(self) -> None:
        """Read what must be known before any trigger can fire."""
        await self._jobs.open()
        self._alarms = await LostAlarms.load(self._store.state)

    async def recover(self) -> None:
        """Take up the runs that had not ended, and begin."""
        async for job in self._jobs.unfinished():
            queue = self._queues[job.pipeline]
            self._note_alarm(job)
            for branch in job.branches:
                branch.is_ready = not branch.outage
            if not job.next_branch():
                self._park(job)
            else:
                (queue.woken if job.has_begun else queue.queued).append(job)
        for queue in self._queues.values():  # a trigger may have fired as it started
            queue.queued = deque(sorted(queue.queued, key=lambda job: job.number))
        self._is_open = True
        self._tend(self._store.clock.now())

    async def close(self) -> None:
        """Interrupt the runs in progress. The next start takes them up from their last checkpoint."""
        self._is_open = False
        self._report_shed()
        running = {job: task for queue in self._queues.values() for job, task in queue.running.items()}
        tasks = [*running.values(), *filter(None, [self._closing_shed])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        # One that was cut off between its last node and its end stays as its last checkpoint has it.
        for job in running:
            if job.branches:
                await self._jobs.recount_cost(job)
                self._jobs.save(job)

    def enqueue(self, step: RunningStep, message: Message, now: Instant) -> None:
        """A message in the stream lane has reached a slow node."""
        if message.origin.retained:
            step.drop("not an event")
            return
        if self._alarms[step.pipeline].firing_for not in (None, step.name):
            step.drop("handled before")
            return
        number = next(self._jobs.numbers)
        origin = self._held_values.question(self._live[step.pipeline], message)
        message = replace(message, origin=replace(origin, event=origin.event or (origin.at.steady, number)))
        job = Job(number, step.pipeline, branch := Branch(step.name, step.kind, message))
        queue = self._queues[step.pipeline]
        queue.unsaved[job] = None
        self._note_alarm(job)
        outage = self._live[step.pipeline].slow_nodes[step.name].outage()
        if outage and may_wait(job, step):
            # Straight away, so that it costs no commit of its own.
            branch.await_model(outage)
            self._park(job)
        else:
            queue.queued.append(job)
        if queue.is_long and not queue.is_flooded(now):
            self._jobs.pack(job)
        self._admitted(step.pipeline, now)

    async def start(self, pipeline: str, variables: Mapping[str, Json], by: str, origin: Origin) -> str:
        running = self._live.named(pipeline)
        if running.entrance.kind != "manual" and running.entrance.routes[None][0].kind == "buffer":
            raise Failure("INVALID_INPUT", f"{pipeline} gathers live samples, so only its trigger starts it")
        if self._commits.error:
            raise self._commits.error
        require_storable(dict(variables))
        given = running.complete_variables(variables)
        message = Message(TRIGGER, {"startedBy": by, "time": iso(origin.at.wall)}, origin, variables=given)
        [first] = running.entrance.leaving(message)
        first.received += 1
        job = Job(next(self._jobs.numbers), pipeline, Branch(first.name, first.kind, message), by)
        run_id = job.run.id
        self._jobs.save(job)
        self._queues[pipeline].queued.append(job)
        self._admitted(pipeline, self._store.clock.now())
        await self._commits.commit()
        return run_id

    async def ended(self, run_id: str, within: float) -> Run | None:
        """The run, once it has ended or `within` seconds have passed."""
        has_ended, run_log = asyncio.Event(), RunLog(self._store.state)

        def listen(run: Run) -> None:
            if run.id == run_id:
                has_ended.set()

        self.on_ended.append(listen)
        try:
            run = await run_log.get(run_id)
            if run is None or run.finished:
                return run
            with suppress(TimeoutError):
                await asyncio.wait_for(has_ended.wait(), within)
            return await run_log.get(run_id)
        finally:
            self.on_ended.remove(listen)

    def wake(self, key: str) -> None:
        """A write or a review that runs may be waiting for has changed."""
        for pipeline, queue in list(self._queues.items()):
            for job in (*queue.for_people, *queue.woken, *queue.running):
                for branch in job.branches:
                    branch.is_ready |= branch.waits_for == key
                if job in queue.for_people and job.next_branch():
                    queue.stop_waiting(job)
                    queue.woken.append(job)
            self._dispatch(pipeline)

    def counts(self, pipeline: str) -> dict[str, int]:
        """Runs by status: those that have not ended, and those that have since the gateway started."""
        return self._queues[pipeline].counts()

    def stage(self) -> Iterator[Statement]:
        self._report_shed()
        now = self._store.clock.now()
        for name, queue in self._queues.items():
            if not (self._is_open and queue.is_flooded(now)):
                for job in queue.unsaved:
                    self._jobs.save(job)
                queue.unsaved = {}
                yield from self._alarms[name].stage(name)
        yield from self._jobs.stage()

    def _note_alarm(self, job: Job) -> None:
        if job.started_by is None and (pipeline := self._live.get(job.pipeline)):
            job.alarm = alarm_behind(job.branches[0], pipeline)
            self._alarms[job.pipeline].admitted(job)

    def _admitted(self, pipeline: str, now: Instant) -> None:
        for listener in self.on_admitted:
            listener()
        queue = self._queues[pipeline]
        self._dispatch(pipeline)
        is_disk_short = self._store.state.is_short_of_room
        while surplus := queue.take_surplus(is_disk_short, now):
            self._shed(surplus, _DISK_FULL if is_disk_short else _QUEUE_FULL)
        self._commits.changed(SAVE_WITHIN if queue.is_flooded(now) else SHOW_WITHIN)

    def _dispatch(self, name: str) -> None:
        queue, pipeline = self._queues[name], self._live.get(name)
        slots = pipeline.settings.concurrency if pipeline else 1
        while self._is_open and len(queue.running) < slots and (queue.woken or queue.queued):
            job = queue.take_next()
            if job in queue.unsaved:
                del queue.unsaved[job]
                self._jobs.save(job)
            queue.running[job] = asyncio.create_task(self._work(job, queue))

    async def _work(self, job: Job, queue: RunQueue) -> None:
        try:
            await self._jobs.load(job)
            job.run.status, job.has_begun = "running", True
            for each in job.branches:
                each.is_ready |= each.outage is not None
            while branch := job.next_branch():
                await self._runner.run_next(job, branch)
            job.is_overdue = False
            if job.branches:
                job.run.status = "waiting"
                self._jobs.save(job)
                self._commits.changed(within=0)
                self._park(job)
                return
            await self._end(job, is_lost=job.lost_for is not None)
            if queue.queued and self._may_share_commit(job):
                self._announce_when_stored(job.run)
            else:
                await self._commits.commit_if_possible()
                self._announce(job.run)
            queue.ended[job.run.status] += 1
        finally:
            del queue.running[job]
            self._dispatch(job.pipeline)

    async def _checkpoint(self, job: Job) -> None:
        self._jobs.save(job)
        await self._commits.commit()

    def _may_share_commit(self, job: Job) -> bool:
        """Whether the next run may begin before this one's end is stored. Until then it stays in memory."""
        is_in_a_hurry = job.started_by or self._commits.error
        return not (is_in_a_hurry or job.input_bytes or self._unstored_ends >= IN_MEMORY)

    def _announce_when_stored(self, run: Run) -> None:
        def stored() -> None:
            self._unstored_ends -= 1
            self._announce(run)

        self._unstored_ends += 1
        self._commits.acknowledge(stored, SHOW_WITHIN)

    def _park(self, job: Job) -> None:
        queue = self._queues[job.pipeline]
        if wait := job.account_wait(self._store.clock.now()):
            queue.for_account[job] = wait
            self._tend_soon()
        if job.waits_for_people:
            queue.for_people[job] = None
            if len(queue.for_people) > MOST_WAITING:
                queue.stop_waiting(oldest := next(iter(queue.for_people)))
                self._shed(oldest, f"more than {MOST_WAITING} runs are waiting for people")

    def _tend_soon(self) -> None:
        if not self._is_tending:
            self._is_tending = True
            self._timers.at(self._store.clock.now().steady + TEND_EVERY, self._tend)

    def _tend(self, now: Instant) -> None:
        """End the waits for accounts that are back or overdue, and have lost alarms sent again."""
        self._is_tending = False
        self._report_shed()
        if not self._is_open:  # those that `recover` has still to read would be put ahead of the rest
            return
        is_available = cache(self._is_available)
        for name in self._queues.keys() | self._alarms.keys():
            queue, alarms, pipeline = self._queues[name], self._alarms[name], self._live.get(name)
            oldest = now.steady - pipeline.settings.max_age if pipeline else now.steady
            for job, (_, born) in queue.for_account.items():
                job.is_overdue = born <= oldest
            waits = queue.for_account.items()
            queue.resume([job for job, (needs, _) in waits if job.is_overdue or is_available(needs)])
            self._dispatch(name)
            if not queue.is_flooded(now):
                # Half of the queue is left for news.
                room = (queue.capacity + 1) // 2 - len(queue)
                alarms.fire(pipeline, room, is_available, now)
                if alarms.has_unsaved or queue.unsaved:
                    self._commits.changed(SHOW_WITHIN)
            if queue.for_account or queue.unsaved or alarms:
                self._tend_soon()

    def _shed(self, job: Job, cause: str) -> None:
        queue = self._queues[job.pipeline]
        job.is_shed = True
        queue.unsaved.pop(job, None)
        queue.weigh(job, 0)
        pipeline = self._live.get(job.pipeline)
        if pipeline and (step := pipeline.steps.get(job.node)):
            step.drop("SHED")
            step.drops.last = cause
        self._unreported[job.pipeline, cause] += 1
        self._tend_soon()
        if job.started_by or job.has_begun:
            queue.ended["failed"] += 1
            self._shed_jobs.append((job, cause))
            self._closing_shed = self._closing_shed or asyncio.create_task(self._close_shed())
            return
        queue.ended["shed"] += 1
        # Nobody has its id, and a row for each would let a flood push the real runs out of the log.
        self._alarms[job.pipeline].ended(job, is_lost=True)
        self._jobs.forget(job)

    def _report_shed(self) -> None:
        unreported, self._unreported = self._unreported, Counter()
        for (pipeline, cause), count in unreported.items():
            for listener in self.on_shed:
                listener(pipeline, cause, count)

    async def _close_shed(self) -> None:
        """Fail the shed runs that had begun, or that someone started."""
        while self._shed_jobs:
            job, cause = self._shed_jobs.popleft()
            await self._jobs.load(job)
            job.run.error = Failure("SHED", cause).as_json()
            await self._end(job, is_lost=not job.waits_for_people)
            self._announce_when_stored(job.run)
        self._closing_shed = None

    async def _end(self, job: Job, is_lost: bool) -> None:
        run = job.run
        run.status = "failed" if run.error else "succeeded"
        run.finished = iso(self._store.clock.now().wall)
        job.branches = []
        is_lost = is_lost and job.alarm is not None and await self._surely_proposed_nothing(run)
        self._alarms[job.pipeline].ended(job, is_lost)
        if is_lost:
            self._tend_soon()
        for listener in self.on_ending:
            listener(run)
        self._jobs.save(job)
        self._commits.changed(SHOW_WITHIN)

    async def _surely_proposed_nothing(self, run: Run) -> bool:
        try:
            return not any([await self._has_proposed(run.id, node) for node in run.nodes])
        except StoreError:
            return False

    def _announce(self, run: Run) -> None:
        log.info(f"run {run.status}", run=run.id, pipeline=run.pipeline, **run.error or {})
        for listener in list(self.on_ended):
            listener(run)
