"""The executor, to which agents, nodes, the API and MCP propose writes, and on which people decide.

It decides nothing itself. facts.py gathers, rules/ judges, transmit.py sends and journal/ records.
"""

import builtins
import dataclasses
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import Final, TypeAlias

from msgspec.structs import replace

from connectors.contract import Connector, Json, Sample
from gateway.core.calls import Caller
from gateway.core.clock import Instant
from gateway.core.failure import Failure
from gateway.core.identity import Identity
from gateway.core.ids import new_id
from gateway.core.problems import ReportProblem
from gateway.store.database import StoreError
from gateway.store.store import Store
from gateway.tags.table import TagTable
from gateway.writes.evidence import as_evidence, gather_evidence
from gateway.writes.facts import Facts
from gateway.writes.follow_up import FollowUp
from gateway.writes.journal.audit import GATEWAY
from gateway.writes.journal.memory import Stop
from gateway.writes.journal.memory_updates import MemoryUpdater
from gateway.writes.journal.writes import Conflict, Journal
from gateway.writes.kinds.dispatch import carry_out
from gateway.writes.operation import Setup
from gateway.writes.reader import PlantReader
from gateway.writes.record import Write, abridged, as_stored
from gateway.writes.rules import authority, people
from gateway.writes.rules.verdict import Objection
from gateway.writes.tasks import WriteTasks
from gateway.writes.transmit import Attempt, Objected, Transmitter, require

UNCHANGED: Final = object()
LONGEST_REASON = 4_000

FindUser: TypeAlias = Callable[[str, Write], Awaitable[Identity | None]]
"""Gives a user's present rights, or None if suspended, or removed since a write was proposed."""


class StillPending(Failure):
    """The error for an approval or an edit that a check refused. The proposal stays as it was."""


class Executor:
    """Takes each write from its proposal, through any approval, to a recorded outcome."""

    def __init__(
        self,
        store: Store,
        tags: TagTable,
        report: ReportProblem,
        is_outdated: Callable[[Caller], bool],
    ) -> None:
        """`report` raises and clears standing problems. `is_outdated` is as in `Facts`."""
        self.clock = store.clock
        self._tasks = WriteTasks()
        self._plant = PlantReader(tags, store.clock)
        self._journal = journal = Journal(store)
        self._facts = Facts(self._plant, journal, is_outdated)
        self._memory_updater = MemoryUpdater(journal.memory, self._plant)
        self._transmitter = Transmitter(self._facts, journal, self._memory_updater)
        self._follow_up = FollowUp(self._facts, journal, self._transmitter, self._tasks, report)
        self.run = self._follow_up.run
        self.set_off_by = self._facts.set_off_by
        self.audit, self.get, self.list = journal.audit, journal.get, journal.list
        self.counts, self.proposed_by = journal.counts, journal.proposed_by
        self.on_change, self.on_alert = journal.on_change, journal.on_alert

    def configure(self, setup: Setup, connectors: Mapping[str, Connector]) -> None:
        self._facts.setup = self._memory_updater.setup = setup
        self._plant.readers = {name: each.reader for name, each in connectors.items() if each.reader}
        self._plant.locators = {name: each.locator for name, each in connectors.items() if each.locator}
        self._plant.round_trips = {name: c.round_trip for name, c in connectors.items() if c.round_trip}
        self._transmitter.commands = {name: c.commands for name, c in connectors.items() if c.commands}
        self._journal.changed.set()

    async def recover(self) -> None:
        """Take up the journal. Called at start, before any sample or proposal."""
        await self._journal.load()
        for write in list(self._journal.open.values()):
            if write.state == "sending":
                lost = write.becomes("unknown", "the gateway stopped while it was being sent", "INTERRUPTED")
                await self._journal.commit(lost, GATEWAY)

    async def drain(self) -> None:
        """Finish the writes in flight, and begin no more."""
        self._facts.is_closing = True
        await self._tasks.drain()
        with suppress(StoreError):
            await self._journal.save_memory()

    async def prune(self, now: Instant, keep: float) -> None:
        self._journal.memory.prune(now, self._facts.setup, keep)
        await self._journal.save_memory()
        await self._journal.prune(now, keep)

    async def propose(self, name: str, arguments: Mapping[str, Json], reason: str, caller: Caller) -> Write:
        """Return the write once it is pending or has its outcome. The caller's right has been checked."""
        if self._tasks.is_full:
            raise Failure("BUSY", "too many writes are already in progress")
        return await self._tasks.to_the_end(self._propose(self._draft(name, arguments, reason, caller)))

    async def approve(
        self,
        write_id: str,
        person: Identity,
        value: Json = UNCHANGED,
        revision: int | None = None,
        find_user: FindUser | None = None,
    ) -> Write:
        """Approve a write, or with `value` edit it. Raises Failure, and then it is pending as before.

        A rehearsal has no users, and so no `find_user`.
        """
        return await self._tasks.to_the_end(self._approve(write_id, person, value, revision, find_user))

    async def reject(self, write_id: str, person: Identity, reason: str = "") -> Write:
        write = await self._to_decide(write_id, person)
        _forbid(people.to_deciding(write, person))
        self._journal.memory.turned_down.put(write.fingerprint, self.clock.now())
        rejected = replace(write.becomes("rejected", reason[:LONGEST_REASON] or None), decided_by=person.name)
        return await self._tasks.to_the_end(self._journal.commit(rejected, person.name))

    async def settle(
        self, write_id: str, person: Identity, outcome: str | None = None, note: str = ""
    ) -> Write:
        """Unlock a write's targets. For an `unknown` one, `outcome` may say `confirmed` or `failed`."""
        write, note = await self._to_decide(write_id, person), note[:LONGEST_REASON]
        _forbid(people.to_settling(write, person, outcome))
        detail = f"{write.detail}; settled by {person.name}" + (f": {note}" if note else "")
        write = replace(write, detail=detail, settled_by=person.name, settle_note=note or None)
        if outcome:
            write = write.becomes("confirmed" if outcome == "confirmed" else "failed", detail)
        return await self._tasks.to_the_end(self._journal.commit(write, person.name, "settled"))

    async def stop(self, identity: Identity, reason: str = "") -> None:
        """Stop all writes. It holds from this instant, even if the journal then fails."""
        identity.require("writes:stop")
        await self._journal.load()
        stop = Stop(identity.name, reason[:LONGEST_REASON], self.clock.now())
        self._journal.memory.switch.put("stop", stop)
        self._journal.changed.set()
        await self._tasks.to_the_end(self._journal.note(stop.by, "writes.stopped", {"reason": stop.reason}))

    async def resume(self, identity: Identity) -> None:
        """Lift the stop, once that is in the audit trail. It does not undo a stop that came meanwhile."""
        identity.require("writes:resume")
        if stop := self.stopped:
            await self._journal.note(identity.name, "writes.resumed", {})
            if self.stopped is stop:
                self._journal.memory.switch.put("stop", None)
                await self._tasks.to_the_end(self._journal.save_memory())

    async def void_pending(self, reason: str) -> None:
        await self._journal.load()
        for write in self._journal.pending():
            with suppress(Conflict):
                await self._journal.commit(write.becomes("void", reason), GATEWAY)
        for target, lease in self._journal.memory.leases:
            self._journal.memory.leases.put(target, None)
            self._journal.alert(lease.write, f"The value will not be put back to {lease.restores}: {reason}")
        await self._journal.save_memory()

    def pressed_tags(self) -> builtins.list[str]:
        """The pushbuttons that are on, and are about to be released."""
        sending = (write for write in self._journal.open.values() if write.state == "sending")
        return [write.to_release.name for write in sending if write.to_release]

    def watched_tags(self) -> Iterable[str]:
        """The tags whose samples `observe` must be given."""
        yield from self._facts.setup.tolerances
        for operation in self._facts.setup.operations.values():
            yield from operation.expect.condition.keys_of("$tags") if operation.expect else ()

    def observe(self, sample: Sample, now: Instant) -> None:
        watches, tag = self._journal.memory.watches, sample.tag.name
        known = watches.get(tag)
        # A redelivered report can be older than the gateway's own last write, and would pass for a move.
        if sample.quality == "good" and not sample.replayed:
            self._memory_updater.note_value(tag, sample.value, now, is_report=True)
        self._follow_up.tag_changed(tag, now, has_moved=watches.get(tag) is not known)

    def replay(self, write: Write, now: Instant) -> None:
        """Keep a backtest from taking a write that was really made for an operator's move. Sends nothing."""
        self._memory_updater.note_replayed(write, now)

    async def read(self, tags: Iterable[str]) -> Iterable[Sample]:
        return await self._plant.samples(list(tags))

    @property
    def stopped(self) -> Stop | None:
        return self._journal.memory.stop

    @property
    def is_stopped(self) -> bool:
        return self.stopped is not None

    @property
    def unjournaled_refusals(self) -> int:
        return self._journal.unjournaled_refusals

    async def awaiting(self, identity: Identity) -> builtins.list[Write]:
        """Pending and unsettled writes in this person's audience, oldest first."""
        if not (identity.may("agent_approval:read") or identity.may("agent_approval:decide")):
            return []
        waiting = (w for w in self._journal.open.values() if w.state == "pending" or w.is_unsettled)
        return [write for write in waiting if identity.is_among(write.audience)]

    def is_outdated(self, write: Write) -> bool:
        """Whether it is pending, and the alarm that it answers has since cleared or come back."""
        return write.state == "pending" and self._facts.is_outdated(write.caller)

    async def evidence(self, write_id: str) -> dict[str, Json]:
        return await gather_evidence(await self._find(write_id), self._facts)

    def _draft(self, name: str, arguments: Mapping[str, Json], reason: str, caller: Caller) -> Write:
        if (operation := self._facts.setup.operations.get(name)) is None:
            raise Failure("NOT_FOUND", f"there is no function {name} that writes")
        return Write(
            id=new_id("w"),
            function=name,
            value=as_stored(operation.accept(arguments)),
            arguments=as_stored(arguments),
            reason=reason if len(reason) <= LONGEST_REASON else f"{reason[:LONGEST_REASON]}… (cut short)",
            caller=dataclasses.replace(caller, trigger=as_evidence(caller.trigger)),
            mode=authority.mode_for(caller, operation.approval),
            created=self.clock.now(),
            binding=self._facts.binding(name, caller) or "",
            config=self._facts.setup.config,
            audience=tuple(operation.approval.by) or caller.audience,
            revert_after=operation.revert_after,
            lease_binding=self._facts.lease_binding(name, caller) if operation.revert_after else None,
        )

    async def _propose(self, draft: Write) -> Write:
        try:
            require(draft, authority.to_caller(draft, self.clock.now()))
            require(draft, authority.to_running_node(draft.caller, self._facts.setup))
            attempt = await self._transmitter.resolve(draft, draft.caller.identity.name)
            async with self._tasks.holding(attempt.write.claim):
                case = await self._transmitter.check(attempt)
                if draft.mode == "allow":
                    return await carry_out(attempt, self._transmitter, self._journal, self._tasks)
                if draft.mode == "approval":
                    return await self._park(attempt, case.joins)
                return await self._journal.commit(attempt.write.becomes("shadow"), attempt.actor)
        except Objected as objected:
            return await self._journal.commit_refusal(objected.write)

    async def _park(self, attempt: Attempt, twin: Write | None) -> Write:
        write, operation = attempt.write, attempt.operation
        self._memory_updater.note_decision(write, operation)
        if twin:
            await self._journal.join(twin, write.caller)
            return twin
        terms = {"expires_in": operation.approval.expires, "approvals_needed": operation.approval.count}
        write = replace(write.becomes("pending"), **terms)
        return await self._journal.commit(write, attempt.actor, supersede=operation.supersedes)

    async def _approve(
        self, write_id: str, person: Identity, value: Json, revision: int | None, find_user: FindUser | None
    ) -> Write:
        seen = await self._to_decide(write_id, person)
        async with self._tasks.holding(seen.claim):
            write = await self._find(write_id)
            operation = self._facts.setup.operations.get(write.function)
            if revision is None and write.changes != seen.changes:  # edited while this waited its turn
                revision = seen.revision
            _forbid(people.to_deciding(write, person))
            roles = operation.approval.by if operation else ()
            _forbid(people.to_approving(write, person, roles))
            _forbid(people.to_sight(write, revision, gives_value=value is not UNCHANGED))
            is_edit = False
            try:
                earlier = {name: await find_user(name, write) for name in write.users} if find_user else {}
                require(write, people.to_earlier_people(write, earlier, roles))
                attempt = await self._transmitter.resolve(write, person.name)
                require(write, authority.to_new_address(write, attempt.write))
                if is_edit := value is not UNCHANGED:
                    attempt = await self._edited(attempt, value)
                return await self._agree(attempt, write, person)
            except Objected as objected:
                # Neither a passing cause nor a slip of the finger costs the proposal.
                if objected.action == "hold" or (is_edit and objected.action == "refused"):
                    asked = {"value": abridged(value if is_edit else write.value), "detail": objected.message}
                    event = "write.edit_refused" if is_edit else "write.approval_held"
                    await self._journal.note(person.name, event, asked | {"code": objected.code}, write.id)
                    stays = "The proposal is unchanged, and still pending"
                    raise StillPending(objected.code, f"{objected.message}. {stays}") from None
                return await self._journal.commit(objected.write, person.name)

    async def _edited(self, attempt: Attempt, value: Json) -> Attempt:
        """The attempt at an approver's own value, which is the same one if that comes to the same."""
        operation, write = attempt.operation, attempt.write
        if operation.edit is None:
            if value == write.value:
                return attempt
            raise Failure("INVALID_INPUT", f"a proposal of {write.function} cannot be edited")
        arguments = operation.edit(value)
        draft = replace(
            write,
            value=as_stored(operation.accept(arguments)),
            arguments=as_stored(arguments),
            approved_by=(),
            edited_from=write.value if write.edited_from is None else write.edited_from,
        )
        edited = await self._transmitter.resolve(draft, attempt.actor)
        return attempt if edited.write.fingerprint == write.fingerprint else edited

    async def _agree(self, attempt: Attempt, proposed: Write, person: Identity) -> Write:
        _forbid(people.to_approving_twice(attempt.write, person))
        attempt.write = replace(attempt.write, approved_by=(*attempt.write.approved_by, person.name))
        await self._transmitter.check(attempt)
        if is_edit := attempt.write.fingerprint != proposed.fingerprint:
            self._journal.memory.turned_down.put(proposed.fingerprint, self.clock.now())
        if len(attempt.write.approved_by) < proposed.approvals_needed:
            return await self._journal.commit(attempt.write, person.name, "edited" if is_edit else "approved")
        attempt.write = replace(attempt.write, decided_by=person.name)
        return await carry_out(attempt, self._transmitter, self._journal, self._tasks)

    async def _to_decide(self, write_id: str, person: Identity) -> Write:
        person.require("agent_approval:decide")
        return await self._find(write_id)

    async def _find(self, write_id: str) -> Write:
        if write := self._journal.open.get(write_id) or await self._journal.get(write_id):
            return write
        raise Failure("NOT_FOUND", f"there is no write {write_id:.40}")


def _forbid(objections: Iterable[Objection]) -> None:
    """Raise the first objection to what a person asked, which leaves the write as it is."""
    for code, message in objections:
        raise Failure(code, message)
