"""The one way to change the world. Agents, tool nodes, the API and MCP all come through here.

guard.py and states.py hold the rules. A write then passes through proposals.py, perhaps approvals.py,
and sending.py; checks.py gathers the guard's facts, and follow_up.py tends what is still open.
"""

import builtins
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from connectors.contract import Json, Sample
from gateway.core.calls import Caller
from gateway.core.clock import Instant
from gateway.core.failure import Failure
from gateway.core.identity import Identity
from gateway.store.database import StoreError
from gateway.store.store import Store
from gateway.tags.table import TagTable
from gateway.writes.approvals import UNCHANGED, Approvals
from gateway.writes.audit import GATEWAY
from gateway.writes.buttons import Buttons
from gateway.writes.checks import Checks
from gateway.writes.evidence import gather_evidence
from gateway.writes.follow_up import FollowUp
from gateway.writes.footprint import horizon
from gateway.writes.journal import Conflict, Journal
from gateway.writes.leases import Leases
from gateway.writes.memory import Stop
from gateway.writes.operation import Operation, Setup
from gateway.writes.operators import Operators
from gateway.writes.plant import Plant
from gateway.writes.proposals import LONGEST_REASON, Proposals
from gateway.writes.record import Write
from gateway.writes.sending import Sender
from gateway.writes.work import Work


class Executor:
    def __init__(self, store: Store, tags: TagTable) -> None:
        self.clock = store.clock
        self._plant = plant = Plant(tags, store.clock)
        self._journal = journal = Journal(store)
        self._memory = journal.memory
        self._work = work = Work()
        self._operators = operators = Operators(journal.memory, tags)
        self._checks = checks = Checks(plant, journal, operators)
        buttons = Buttons(plant, journal)
        sender = Sender(plant, journal, checks, operators, buttons, work)
        leases = Leases(plant, journal, checks, operators, sender, work)
        self._proposals = Proposals(plant, journal, checks, sender, work)
        self._approvals = Approvals(plant, journal, checks, sender, work)
        self._follow_up = FollowUp(plant, journal, checks, buttons, leases, work)
        self.audit = journal.audit
        self.on_change = journal.on_change
        """Called after each change of state, and each approval or edit that leaves a write pending."""
        self.on_alert = journal.on_alert
        """Called when a person must look."""

    def configure(self, setup: Setup) -> None:
        self._plant.setup = setup
        self._operators.configure(setup.operations.values())
        self._journal.changed.set()

    def register(self, operation: Operation) -> None:
        """A built-in tool, which outlasts reloads."""
        self._checks.built_in[operation.name] = operation

    async def recover(self) -> None:
        """At start, before any sample or proposal."""
        await self._journal.load()
        for write in list(self._journal.open.values()):
            if write.state == "sending":
                lost = write.becomes("unknown", "the gateway stopped while it was being sent", "INTERRUPTED")
                await self._journal.commit(lost, GATEWAY)

    async def run(self) -> None:
        await self._follow_up.run()

    async def drain(self) -> None:
        """Finish the writes in flight, and begin no more."""
        self._checks.is_closing = True
        await self._work.drain()
        with suppress(StoreError):
            await self._journal.save_memory()

    async def prune(self, now: Instant, keep: float) -> None:
        memory, needed = self._memory, horizon(self._plant.setup.operations.values())
        for key, past in memory.past:
            if past.last_sent is None or now.least_since(past.last_sent) > needed:
                memory.past.put(key, None)
        for key, at in memory.turned_down:
            if now.least_since(at) > needed:
                memory.turned_down.put(key, None)
        for tag, echo in memory.echoes:
            if now.least_since(echo.sent) > needed:
                memory.echoes.put(tag, None)
        for tag, _ in memory.watches:
            if tag not in self._operators.tolerances:
                memory.watches.put(tag, None)
        await self._journal.save_memory()
        await self._journal.prune(now, keep)

    def watched_tags(self) -> Iterable[str]:
        for operation in self._plant.setup.operations.values():
            for member in operation.members:
                yield from (member.tag, member.shown_by)
            if operation.expect:
                yield from operation.expect.condition.keys_of("$tags")

    def observe(self, sample: Sample, now: Instant) -> None:
        tag, known = sample.tag.name, self._memory.watches.get(sample.tag.name)
        # A redelivered report can be older than the gateway's own last write, and would pass for a move.
        if sample.quality == "good" and not sample.replayed and tag in self._operators.tolerances:
            self._operators.saw(tag, sample.value, now)
        if self._follow_up.awaits_samples or self._memory.watches.get(tag) is not known:
            self._follow_up.tag_changed()

    def echo_of(self, caller: Caller) -> tuple[str, ...]:
        """For the origin of a run that this caller starts, so that a loop cannot pass through it."""
        return self._operators.chain_behind(caller)

    async def read(self, tags: Iterable[str]) -> Iterable[Sample]:
        return (await self._plant.read(tags)).values()

    async def propose(self, name: str, arguments: Mapping[str, Json], reason: str, caller: Caller) -> Write:
        """Returns once it is pending or has its outcome. The function has checked the caller's right."""
        if self._work.is_full:
            raise Failure("BUSY", "too many writes are already in progress")
        return await self._work.to_the_end(self._proposals.propose(name, arguments, reason, caller))

    async def approve(
        self, write_id: str, identity: Identity, value: Json = UNCHANGED, revision: int | None = None
    ) -> Write:
        """`value` edits it. One that has been edited needs its `value` or `revision`, as proof of sight."""
        return await self._work.to_the_end(self._approvals.approve(write_id, identity, value, revision))

    async def reject(self, write_id: str, identity: Identity, reason: str = "") -> Write:
        return await self._work.to_the_end(self._approvals.reject(write_id, identity, reason))

    async def settle(
        self, write_id: str, identity: Identity, outcome: str | None = None, note: str = ""
    ) -> Write:
        """Unlock its targets. For an `unknown` write, `outcome` may say `confirmed` or `failed`."""
        return await self._work.to_the_end(self._approvals.settle(write_id, identity, outcome, note))

    @property
    def stopped(self) -> Stop | None:
        return self._memory.stop

    @property
    def is_stopped(self) -> bool:
        return self.stopped is not None

    @property
    def unjournaled_refusals(self) -> int:
        return self._proposals.unjournaled_refusals

    async def stop(self, identity: Identity, reason: str = "") -> None:
        """It holds from this instant, even if the journal then fails."""
        identity.require("writes:stop")
        await self._journal.load()
        stop = Stop(identity.name, reason[:LONGEST_REASON], self.clock.now())
        self._memory.switch.put("stop", stop)
        self._journal.changed.set()
        await self._work.to_the_end(self._journal.note(stop.by, "writes.stopped", {"reason": stop.reason}))

    async def resume(self, identity: Identity) -> None:
        """It holds only once it is in the audit trail, and does not undo a stop that came meanwhile."""
        identity.require("writes:resume")
        if stop := self.stopped:
            await self._journal.note(identity.name, "writes.resumed", {})
            if self.stopped is stop:
                self._memory.switch.put("stop", None)
                await self._work.to_the_end(self._journal.save_memory())

    async def void_pending(self, reason: str) -> None:
        await self._journal.load()
        for write in self._journal.pending():
            with suppress(Conflict):
                await self._journal.commit(write.becomes("void", reason), GATEWAY)
        for target, lease in self._memory.leases:
            self._memory.leases.put(target, None)
            self._journal.alert(lease.write, f"The value will not be put back to {lease.restores}: {reason}")
        await self._journal.save_memory()

    async def get(self, write_id: str) -> Write | None:
        return await self._journal.get(write_id)

    async def list(
        self,
        states: Sequence[str] | None = None,
        function: str | None = None,
        run: str | None = None,
        before: str | None = None,
        limit: int = 50,
    ) -> builtins.list[Write]:
        """Newest first. `before` is the id of the last write on the previous page."""
        return await self._journal.list(states or (), function, run, before, limit)

    async def awaiting(self, identity: Identity) -> builtins.list[Write]:
        """Pending and unsettled writes in this person's audience, oldest first."""
        if not (identity.may("agent_approval:read") or identity.may("agent_approval:decide")):
            return []
        waiting = (w for w in self._journal.open.values() if w.state == "pending" or w.is_unsettled)
        return [write for write in waiting if identity.is_among(write.audience)]

    async def proposed_by(self, run: str, node: str) -> bool:
        return await self._journal.proposed_by(run, node)

    async def evidence(self, write_id: str) -> dict[str, Json]:
        write = await self.get(write_id)
        if write is None:
            raise Failure("NOT_FOUND", f"there is no write {write_id:.40}")
        return await gather_evidence(write, self._checks.operation(write.function), self._plant)

    async def counts(self) -> dict[str, int]:
        return await self._journal.counts()
