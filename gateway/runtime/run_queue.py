"""One pipeline's unfinished runs: where each stands, and which must go when there are too many."""

import asyncio
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable

from gateway.core.clock import Instant
from gateway.runtime.job import Job

IN_MEMORY = 100
"""A longer queue leaves the messages of its runs on the disk."""
MOST_BYTES = 256 << 20
FLOOD_AFTER = 10.0
CALM_AFTER = 60.0


class Overflow:
    """Tells a flood from a burst. Storing a flood would only wear the disk with runs that are then shed."""

    def __init__(self) -> None:
        self._began = self._last = 0.0
        self._shed = 0

    def note(self, now: Instant) -> None:
        """One run was shed."""
        if not self._shed or now.steady - self._last > CALM_AFTER:
            self._began, self._shed = now.steady, 0
        self._last = now.steady
        self._shed += 1

    def end(self) -> None:
        self._shed = 0

    def is_flood(self, capacity: int, now: Instant) -> bool:
        """Whether it has gone on for a while, and has cost as many runs as the queue holds."""
        has_lasted = self._last - self._began >= FLOOD_AFTER
        return self._shed >= capacity and has_lasted and now.steady - self._last <= CALM_AFTER


class RunQueue:
    """One pipeline's jobs. Its length is those that count towards `maxQueued`: `queued` and `for_account`."""

    def __init__(self) -> None:
        self.capacity = IN_MEMORY
        self.queued: deque[Job] = deque()
        self.woken: deque[Job] = deque()
        """They go first and are never shed: a person has just decided."""
        self.running: dict[Job, asyncio.Task[None]] = {}
        self.for_people: dict[Job, None] = {}
        self.for_account: OrderedDict[Job, tuple[str, float]] = OrderedDict()
        """What each needs, and the steady time from which its age counts."""
        self.unsaved: dict[Job, None] = {}
        """Those that a trigger has caused since the last commit, or in a flood."""
        self.stored_bytes = 0
        self.ended: Counter[str] = Counter()
        self._overflow = Overflow()

    def __len__(self) -> int:
        return len(self.queued) + len(self.for_account)

    @property
    def is_long(self) -> bool:
        return len(self) > IN_MEMORY

    def is_flooded(self, now: Instant) -> bool:
        return self._overflow.is_flood(self.capacity, now)

    def take_next(self) -> Job:
        job = (self.woken or self.queued).popleft()
        job.unpack()
        self.weigh(job, 0)
        if not self:
            self._overflow.end()
        return job

    def take_surplus(self, is_disk_short: bool, now: Instant) -> Job | None:
        """The oldest run, if there are too many."""
        is_short = is_disk_short or self.is_flooded(now)
        most = min(self.capacity, IN_MEMORY) if is_short else self.capacity
        if len(self) <= most and (self.stored_bytes <= MOST_BYTES or not self):
            return None
        self._overflow.note(now)
        if not self.for_account:
            return self.queued.popleft()
        job = next(iter(self.for_account))
        self.stop_waiting(job)
        return job

    def resume(self, jobs: Iterable[Job]) -> None:
        """Put runs that waited for an account ahead of the queue, in the order that they came."""
        for job in sorted(jobs, key=lambda job: job.number, reverse=True):
            (self.woken if job in self.for_people else self.queued).appendleft(job)
            self.stop_waiting(job)

    def stop_waiting(self, job: Job) -> None:
        self.for_people.pop(job, None)
        self.for_account.pop(job, None)

    def weigh(self, job: Job, size: int) -> None:
        """Count the bytes of a job's messages, while it is packed or unloaded."""
        self.stored_bytes += size - job.size
        job.size = size

    def counts(self) -> dict[str, int]:
        return {
            "queued": len(self.queued) + len(self.woken),
            "running": len(self.running),
            "waiting": len(self.for_account) + sum(job not in self.for_account for job in self.for_people),
            **{status: self.ended[status] for status in ("succeeded", "failed", "shed")},
        }
