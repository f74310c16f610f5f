"""The only code that sends a command: every write, every heartbeat, and the release of a pushbutton.

A write is resolved, checked, committed as `sending`, and sent once. Nothing here sends it again.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from connectors.contract import (
    Commands,
    ConnectorError,
    Json,
    LinkDown,
    Misapplied,
    NoReply,
    NotSent,
    Rejected,
    Request,
    Target,
    Unsuitable,
    unchecked,
)
from gateway.core.clock import Instant
from gateway.core.failure import Failure
from gateway.core.log import log
from gateway.store.database import StoreError
from gateway.writes.facts import Facts
from gateway.writes.journal.audit import GATEWAY
from gateway.writes.journal.memory_updates import MemoryUpdater
from gateway.writes.journal.writes import Journal
from gateway.writes.operation import SEND_WINDOW, Command, Operation, RejectedWith
from gateway.writes.reader import ANSWER_TIMEOUT, in_time
from gateway.writes.record import Change, Outcome, Write, abridged
from gateway.writes.resolution import as_held
from gateway.writes.rules import authority, guard, heartbeat
from gateway.writes.rules.compare import same
from gateway.writes.rules.guard import Case
from gateway.writes.rules.verdict import Objection, Verdict, verdict_on

LONGEST_WAIT_IN_TURN = 0.25
"""For an acknowledgement. A slower one is awaited after the turn has been passed on."""


class Objected(Failure):
    """The error for a write that the rules stopped before anything of it was sent."""

    def __init__(self, write: Write, verdict: Verdict) -> None:
        super().__init__(verdict.code, verdict.message)
        self.action = verdict.action
        self.write = write
        """What the write becomes."""
        if verdict.action in ("refused", "void", "expired"):
            self.write = write.becomes(verdict.action, verdict.message, verdict.code)


def require(write: Write, objections: Iterable[Objection]) -> None:
    """Raise Objected unless the verdict is to proceed."""
    verdict = verdict_on(objections, is_pending=write.state == "pending")
    if verdict.action != "proceed":
        raise Objected(write, verdict)


class Readdressed(Unsuitable):
    """A tag no longer means the address that it did."""


@dataclass
class Attempt:
    """A write, with what it resolved to on the present sessions."""

    operation: Operation
    write: Write
    actor: str
    targets: Mapping[str, Target] = field(default_factory=dict, repr=False)
    request: Request | None = field(default=None, repr=False)
    correct_memory: Callable[[Write], None] = lambda ended: None


class Transmitter:
    """Resolves a write's addresses, has the guard check it, commits the intent, and sends it."""

    def __init__(self, facts: Facts, journal: Journal, memory_updater: MemoryUpdater) -> None:
        self.commands: Mapping[str, Commands] = {}
        self.plant = facts.plant
        self._facts = facts
        self._journal = journal
        self._memory_updater = memory_updater
        self._turn = asyncio.Lock()

    async def resolve(self, write: Write, actor: str) -> Attempt:
        """Find its targets and convert its values, sending nothing. Raises Objected."""
        require(write, authority.lapses(write, self._facts.standing(write)))
        attempt = Attempt(self._facts.setup.operations[write.function], write, actor)
        try:
            await (self._resolve_request if attempt.operation.prepare else self._resolve_tags)(attempt)
        except (ConnectorError, Failure) as error:  # a Failure is a template that these inputs cannot fill
            require(
                write, [Objection("LINK_DOWN" if isinstance(error, LinkDown) else "UNSUITABLE", str(error))]
            )
        return attempt

    async def check(self, attempt: Attempt, timeout: float = ANSWER_TIMEOUT) -> Case:
        """Read afresh and ask the guard. Raises Objected."""
        case = await self._read(attempt, timeout)
        require(case.write, guard.objections(case))
        return case

    async def send(self, attempt: Attempt, part: int) -> Outcome:
        """Send one of its changes. For the first, raises Objected or StoreError if nothing was committed.

        The caller holds the targets, and has checked once, so that a dead device is not found in the turn.
        """
        async with self._turn:
            began = self.plant.clock.now()
            if part == 0:
                await self._commit_intent(attempt, await self.check(attempt, SEND_WINDOW))
            else:
                try:
                    await self._prepare_later_part(attempt, part)
                except (Objected, StoreError) as error:
                    return Outcome("failed", error.message)
            leaving = asyncio.create_task(self._depart(attempt, attempt.write.changes[part], began))
            await asyncio.wait([leaving], timeout=LONGEST_WAIT_IN_TURN)
        return await leaving

    async def release(self, pressed: Change) -> None:
        """Clear a pushbutton, only at the address that was pressed. No rule stands in the way of that."""
        await (await self._pressed(pressed)).write(False, unchecked)

    async def require_address(self, pressed: Change) -> None:
        """Raise Readdressed unless a pushbutton's tag still means the address that was pressed."""
        await self._pressed(pressed)

    async def beat(self, tag: str, values: Iterator[Json], is_starting: bool) -> Verdict:
        """Send a heartbeat's next value, if its rules allow. Raises ConnectorError."""
        target = await self._target(tag)
        not_live = await self.plant.not_live([self.plant.connection_of(tag)])

        def judge() -> Verdict:
            own, guarded = self.plant.written_at(tag), self._facts.guarded(tag, is_starting)
            is_stopped = self._journal.memory.stop is not None
            objections = heartbeat.objections(own, guarded, not_live, is_stopped=is_stopped)
            return verdict_on(objections, is_pending=False)

        def last_check() -> None:
            if (latest := judge()).action != "proceed":
                raise NotSent(latest.message)

        if (verdict := judge()).action == "proceed":
            await target.write(target.convert(next(values)), last_check)
        return verdict

    async def _target(self, tag: str) -> Target:
        if (commands := self.commands.get(self.plant.connection_of(tag))) is None:
            raise Readdressed(f"the config has no tag {tag}")
        return await in_time(commands.target(tag))

    def _converted(self, tag: str, target: Target, value: Json, operation: Operation) -> Json:
        member = next((each for each in operation.members if each.tag == tag), None)
        settings = self.plant.tags.settings_of(tag)
        if member is None or settings is None:
            return target.convert(value)
        try:
            return as_held(value, target.convert, settings.scale, member.limits)
        except Unsuitable as error:
            raise Unsuitable(f"{tag}: {error}" if operation.is_group else str(error)) from None

    def _held_as(
        self, tag: str, target: Target, is_array: bool, operation: Operation
    ) -> Iterator[tuple[Json, Json]]:
        """Each of the values listed for a tag that the device holds otherwise, with what it holds."""
        for listed in next((each.limits.values for each in operation.members if each.tag == tag), None) or ():
            with suppress(Unsuitable):
                held = self._converted(tag, target, [listed] if is_array else listed, operation)
                if not same(listed, held := held[0] if is_array else held):
                    yield listed, held

    async def _pressed(self, change: Change) -> Target:
        target = await self._target(change.name)
        if (target.endpoint, target.address) != (change.endpoint, change.address):
            raise Readdressed(f"{change.name} now means another address")
        return target

    async def _resolve_request(self, attempt: Attempt) -> None:
        write, prepare = attempt.write, attempt.operation.prepare
        assert prepare
        request = await in_time(prepare(write.arguments, write.caller))
        if isinstance(request, Command):
            request = await in_time(
                self.commands[attempt.operation.connection].request(request.address, request.payload)
            )
        change = Change(tag=None, endpoint=request.endpoint, address=request.address, value=write.value)
        attempt.write, attempt.request = replace(write, changes=(change,)), request

    async def _resolve_tags(self, attempt: Attempt) -> None:
        write, operation = attempt.write, attempt.operation
        asked = write.value if operation.is_group else {operation.tags[0]: write.value}
        earlier, changes = {change.tag: change for change in write.changes}, []
        attempt.targets = {tag: await self._target(tag) for tag in operation.tags}
        for tag, target in attempt.targets.items():
            value, known = self._converted(tag, target, asked.get(tag, True), operation), earlier.get(tag)
            unit = self.plant.latest(tag).tag.unit
            is_listed = any(each.tag == tag and each.limits.values for each in operation.members)
            change = Change(
                tag=tag,
                endpoint=target.endpoint,
                address=target.address,
                value=value,
                held_as=tuple(self._held_as(tag, target, isinstance(value, list), operation)),
                before=known.before if known else None,
                unit=unit,
                is_mode=target.is_enumeration or (is_listed and not unit),
                place=self.plant.place_in_whole(tag),
            )
            changes.append(change)
        held = {change.tag: change.value for change in changes if change.tag in asked}
        attempt.write = replace(
            write,
            value=held if operation.is_group else changes[0].value,
            changes=tuple(changes),
            locations=tuple({at: None for tag in operation.shown_on if (at := self.plant.found_at(tag))}),
        )

    async def _read(self, attempt: Attempt, timeout: float) -> Case:
        operation, write = attempt.operation, attempt.write
        readings, not_live = await self._facts.read(write, operation, timeout)
        values = {tag: sample.value for tag, sample in readings.items() if sample.quality == "good"}
        now = self.plant.clock.now()
        if write.state != "sending":
            for tag in values.keys() & operation.shown_on:
                self._memory_updater.note_value(tag, values[tag], now, is_report=False)
        if not write.revision:  # one that is recorded holds only from the values that it was recorded at
            changes = tuple(replace(change, before=values.get(change.name)) for change in write.changes)
            kept = {tag: value for tag in readings if abridged(value := values.get(tag), 200) is value}
            attempt.write = replace(write, changes=changes, readings=kept, created=now)
        return self._facts.case(attempt.write, operation, readings, not_live)

    async def _commit_intent(self, attempt: Attempt, case: Case) -> None:
        operation = attempt.operation
        pressed = attempt.write.changes[0] if operation.button and not operation.members else None
        write = replace(attempt.write.becomes("sending"), sent=case.standing.now, to_release=pressed)
        attempt.correct_memory = self._memory_updater.note_intent(case)
        try:
            attempt.write = await self._journal.commit(write, attempt.actor, supersede=operation.supersedes)
        except Failure:
            attempt.correct_memory(write)
            raise

    async def _prepare_later_part(self, attempt: Attempt, part: int) -> None:
        case = await self._read(attempt, SEND_WINDOW)
        require(case.write, guard.to_later_part(case, case.moves[part]))
        if case.moves[part].member is None:  # the commit bit, which a crash must not leave on
            owing = replace(attempt.write, to_release=attempt.write.changes[part])
            attempt.write = await self._journal.commit(owing, GATEWAY, "committing")

    async def _depart(self, attempt: Attempt, change: Change, checked: Instant) -> Outcome:
        def last_check() -> None:
            standing = self._facts.standing(attempt.write)
            for objection in authority.at_departure(attempt.write, standing, checked, SEND_WINDOW):
                raise NotSent(f"not sent: {objection.message}")

        left = self.plant.clock.now()
        try:
            last_check()  # here too, so that the rule does not rest on a connector alone
            if attempt.request:
                return Outcome("accepted", left=left, result=await attempt.request.send(last_check))
            await attempt.targets[change.name].write(change.value, last_check)
        except RejectedWith as error:
            return Outcome("failed", str(error), result=error.result)
        except (NotSent, Rejected) as error:
            return Outcome("failed", str(error))
        except Misapplied as error:
            return Outcome("mismatch", str(error), left)
        except NoReply as error:
            return Outcome("unknown", str(error), left)
        except Exception as error:
            log.exception("a command failed in an unforeseen way", id=attempt.write.id)
            return Outcome("unknown", f"an unforeseen {type(error).__name__}; see the log", left)
        return Outcome("accepted", left=left)
