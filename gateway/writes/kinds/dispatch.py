"""Carries a write out in the way of its kind, and records how it ended."""

from msgspec.structs import replace

from gateway.store.database import StoreError
from gateway.writes.journal.audit import GATEWAY
from gateway.writes.journal.writes import Journal
from gateway.writes.kinds import pulse, setpoint
from gateway.writes.record import Outcome, Write
from gateway.writes.rules import states
from gateway.writes.tasks import WriteTasks
from gateway.writes.transmit import Attempt, Transmitter


async def carry_out(attempt: Attempt, transmitter: Transmitter, journal: Journal, tasks: WriteTasks) -> Write:
    """Raises Objected or StoreError only if nothing was sent."""
    if attempt.operation.members:
        outcomes = await setpoint.carry_out(attempt, transmitter)
    elif attempt.operation.button:
        outcomes = [await pulse.press(attempt, attempt.operation.button, transmitter)]
    else:  # a request, which has nothing to read back
        outcomes = [await transmitter.send(attempt, 0)]
    write = _ended(attempt, outcomes)
    attempt.correct_memory(write)
    if write.state == "partial":
        journal.alert(write, f"Only part of it was written: {write.detail}")
    try:
        return await journal.commit(write, GATEWAY)
    except StoreError as error:  # until it recovers, the journal says `sending`, which locks the targets
        journal.alert(write, f"It ended {write.state}, which cannot be recorded yet: {error}")
        tasks.chore(("record", write.id), lambda: journal.commit_when_possible(write))
        return write


def _ended(attempt: Attempt, outcomes: list[Outcome]) -> Write:
    write, operation = attempt.write, attempt.operation
    parts = list(zip(write.changes, outcomes, strict=False))
    sent = [replace(change, state=outcome.state, after=outcome.after) for change, outcome in parts]
    changes = (*sent, *write.changes[len(sent) :])
    state = states.of_group([change.state for change in changes])
    trouble = [f"{c.name}: {o.detail}" if operation.is_group else o.detail for c, o in parts if o.detail]
    is_expected = operation.expect and state in states.SUCCEEDED and not write.reverts
    return replace(
        write.becomes(state, "; ".join(trouble) or None),
        changes=changes,
        result=outcomes[0].result,
        expectation="waiting" if is_expected else None,
    )
