"""The background work on writes: expiry, read-backs, leases, stuck buttons and heartbeats."""

import asyncio
import math
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from gateway.core.clock import Instant
from gateway.core.problems import ReportProblem
from gateway.store.database import StoreError
from gateway.writes.expectations import ExpectationWatcher
from gateway.writes.facts import Facts
from gateway.writes.journal.audit import GATEWAY
from gateway.writes.journal.memory import Lease
from gateway.writes.journal.writes import RETRY, Conflict, Journal
from gateway.writes.kinds import heartbeat, lease, pulse, setpoint
from gateway.writes.record import Write
from gateway.writes.rules import authority
from gateway.writes.tasks import WriteTasks
from gateway.writes.transmit import Objected, Transmitter, require

WARN_WITH_SHARE_LEFT = 0.2
SAVE_EVERY = 10.0
"""A busy setpoint must not wear the disk. A move that a crash loses is found again at the next start."""
_SOONEST = 0.02


class FollowUp:
    """The loop that does whatever is due for each open write, and sleeps until more is."""

    def __init__(
        self,
        facts: Facts,
        journal: Journal,
        transmitter: Transmitter,
        tasks: WriteTasks,
        report: ReportProblem,
    ) -> None:
        self._facts = facts
        self._clock = facts.plant.clock
        self._journal = journal
        self._transmitter = transmitter
        self._tasks = tasks
        self._report = report
        self._expectations = ExpectationWatcher(facts, self._clock.now())
        self._warned: set[str] = set()
        self._looked_at: set[str] = set()
        """Unknown writes that have been read since a watched tag last changed."""
        self._next_save = -math.inf

    def tag_changed(self, tag: str, now: Instant, *, has_moved: bool) -> None:
        if self._expectations.note_sample(tag, now) or has_moved or self._looked_at:
            self._looked_at.clear()
            self._journal.changed.set()

    async def run(self) -> None:
        while True:
            self._journal.changed.clear()
            delay = math.inf if self._facts.is_closing else await self._round()
            await asyncio.sleep(_SOONEST)
            with suppress(TimeoutError):
                async with asyncio.timeout(None if delay == math.inf else delay - _SOONEST):
                    await self._journal.changed.wait()

    async def _round(self) -> float:
        """Do what is due, and return the seconds until more is."""
        journal, chore, delays = self._journal, self._tasks.chore, [math.inf]
        self._warned.intersection_update(journal.open)
        self._looked_at.intersection_update(journal.open)
        for each in self._facts.setup.heartbeats:
            chore(each, partial(heartbeat.keep_beating, each, self._facts, self._transmitter, self._report))
        for target, held in journal.memory.leases:
            if left := lease.seconds_left(held, self._clock.now()):
                delays.append(left)
            else:
                chore((target, held.since), partial(self._end_lease, target, held))
        for write in journal.open.values():
            if write.to_release and write.state != "sending":
                chore(("release", write.id), partial(pulse.keep_clearing, write, self._transmitter, journal))
            if write.state == "unknown" and write.is_unsettled and write.id not in self._looked_at:
                chore(("read", write.id), partial(self._settle_by_reading, write))
        try:
            for write in list(journal.open.values()):
                with suppress(Conflict):  # someone has just decided it
                    if write.state == "pending":
                        delays.append(await self._tend_pending(write))
                    elif write.expectation == "waiting":
                        delays.append(await self._tend_expectation(write))
            delays.append(await self._save())
        except StoreError:
            delays.append(RETRY)
        return min(delays)

    async def _save(self) -> float:
        if self._journal.memory.is_saved:
            return math.inf
        now = self._clock.now().steady
        if now >= self._next_save:
            await self._journal.save_memory()
            self._next_save = now + SAVE_EVERY
        return self._next_save - now

    async def _tend_pending(self, write: Write) -> float:
        try:
            require(write, authority.lapses(write, self._facts.standing(write)))
        except Objected as objected:
            await self._journal.commit(objected.write, GATEWAY)
            return math.inf
        left, late = write.seconds_left(self._clock.now()), write.expires_in * WARN_WITH_SHARE_LEFT
        if left <= late and write.id not in self._warned:
            self._warned.add(write.id)
            self._journal.alert(write, f"It expires in {math.ceil(left / 60)} min unless someone decides.")
        return left - late if left > late else left

    async def _tend_expectation(self, write: Write) -> float:
        state, left = self._expectations.judge(write)
        if state == "waiting":
            return left
        await self._journal.commit(replace(write, expectation=state), GATEWAY, f"expectation_{state}")
        return math.inf

    async def _settle_by_reading(self, write: Write) -> None:
        while write.id not in self._looked_at:
            self._looked_at.add(write.id)
            with suppress(Objected, Conflict, StoreError):
                if operation := self._facts.setup.operations.get(write.function):
                    confirmed = await setpoint.found_written(write, operation, self._facts.plant)
                    if confirmed:
                        resolved = (await self._transmitter.resolve(write, GATEWAY)).write
                        require(write, authority.to_new_address(write, resolved))
                        await self._journal.commit(confirmed, GATEWAY)
                        return

    async def _end_lease(self, target: str, held: Lease) -> None:
        async def revert() -> None:
            async with self._tasks.holding(held.write.claim):
                if self._journal.memory.leases.get(target) is held and not self._facts.is_closing:
                    draft = lease.revert_of(held, self._facts)
                    await lease.revert(draft, self._facts, self._transmitter, self._journal, self._tasks)

        if operation := self._facts.setup.operations.get(held.write.function):
            await lease.wait_for_tags(operation.guard_tags, self._facts.plant)
        await self._tasks.to_the_end(revert())
