"""Puts a setpoint back when its `revertAfter` runs out. It tries once, and tells a person if that fails."""

import asyncio
from collections.abc import Collection

from msgspec.structs import replace

from connectors.values import as_text
from gateway.core.clock import Instant
from gateway.core.ids import new_id
from gateway.store.database import StoreError
from gateway.writes.facts import Facts
from gateway.writes.journal.audit import GATEWAY
from gateway.writes.journal.memory import Lease
from gateway.writes.journal.writes import Journal
from gateway.writes.kinds.dispatch import carry_out
from gateway.writes.reader import PlantReader
from gateway.writes.record import Write
from gateway.writes.rules import authority
from gateway.writes.rules.states import SUCCEEDED
from gateway.writes.tasks import WriteTasks
from gateway.writes.transmit import Objected, Transmitter, require

PATIENCE = 30.0
"""How long a revert waits for its tags, after a start or through a short loss of the link."""


def seconds_left(lease: Lease, now: Instant) -> float:
    return max(0.0, (lease.write.revert_after or 0.0) - now.most_since(lease.since))


async def wait_for_tags(tags: Collection[str], plant: PlantReader) -> None:
    began = plant.clock.now()
    while plant.clock.now().least_since(began) < PATIENCE:
        if set(tags) == set(await plant.current(tags)):
            return
        await asyncio.sleep(0.2)


async def revert(
    draft: Write, facts: Facts, transmitter: Transmitter, journal: Journal, tasks: WriteTasks
) -> None:
    """Try once to put the value back, and end the lease. The caller holds the target."""
    is_put_off = False
    try:
        attempt = await transmitter.resolve(draft, GATEWAY)
        require(draft, authority.to_new_address(draft, attempt.write))
        await transmitter.check(attempt)
        ended = await carry_out(attempt, transmitter, journal, tasks)
    except Objected as objected:
        if is_put_off := facts.is_closing:
            return  # nothing was sent, so the next start has its try
        ended = objected.write
    except StoreError as error:
        ended = draft.becomes("refused", error.message, error.code)
    finally:
        if not is_put_off:
            journal.memory.leases.put(draft.changes[0].target, None)
    # Whoever moved a value has taken it over, but of an array they may have taken only one element.
    is_taken_over = ended.code == "MOVED" and not isinstance(draft.value, list)
    # The alert comes before the record, so that a failing disk cannot silence it.
    if ended.state not in SUCCEEDED and not is_taken_over:
        journal.alert(ended, f"The value was not put back to {as_text(draft.value)}: {ended.detail}")
    if ended.state == "refused":
        try:
            await journal.commit(ended, GATEWAY)
        except StoreError:
            tasks.chore(("record", ended.id), lambda: journal.commit_when_possible(ended))


def revert_of(lease: Lease, facts: Facts) -> Write:
    """The write that ends a lease. It rests on the leased write's caller, approval and address."""
    leased = lease.write
    is_unchanged = leased.lease_binding == facts.lease_binding(leased.function, leased.caller)
    binding = facts.binding(leased.function, leased.caller) if is_unchanged else None
    return Write(
        id=new_id("w"),
        function=leased.function,
        arguments={"value": lease.restores},
        value=lease.restores,
        reason=f"The lease of write {leased.id} has run out.",
        caller=leased.caller,
        mode=leased.mode,
        created=facts.plant.clock.now(),
        binding=binding or leased.binding,
        config=facts.setup.config,
        changes=(replace(leased.changes[0], value=lease.restores, before=None),),
        audience=leased.audience,
        approved_by=leased.approved_by,
        reverts=leased.id,
    )
