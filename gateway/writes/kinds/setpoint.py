"""Writes a setpoint or a recipe: sends each value in order, reads all back, then pulses any commit bit."""

import asyncio

from msgspec.structs import replace

from gateway.writes.kinds import pulse
from gateway.writes.operation import Member, Operation
from gateway.writes.reader import PlantReader
from gateway.writes.record import Change, Outcome, Write
from gateway.writes.rules.compare import differences, same
from gateway.writes.transmit import Attempt, Transmitter

_MOST_NAMED = 5
"""Of an array's elements that read back wrong."""


async def carry_out(attempt: Attempt, transmitter: Transmitter) -> list[Outcome]:
    """The outcome of each part that was due to be sent. It stops at the first that is not accepted."""
    members, button = attempt.operation.members, attempt.operation.button
    sent = [await transmitter.send(attempt, 0)]
    while len(sent) < len(members) and sent[-1].state == "accepted":
        sent.append(await transmitter.send(attempt, len(sent)))
    parts = zip(members, attempt.write.changes, sent, strict=False)
    outcomes = await asyncio.gather(*(_read_back(*part, transmitter.plant) for part in parts))
    if button and [outcome.state for outcome in outcomes] == ["confirmed"] * len(members):
        return [*outcomes, await pulse.press(attempt, button, transmitter)]
    return outcomes


async def _read_back(member: Member, change: Change, sent: Outcome, plant: PlantReader) -> Outcome:
    read_back, tag = member.read_back, member.shown_by
    if sent.state != "accepted" or read_back is None:
        return sent
    await asyncio.sleep(read_back.settle)
    within = read_back.within - read_back.settle
    seen = await plant.watch_for(tag, change.value, read_back.tolerance, within, sent.left)
    if seen is None:
        return Outcome("unknown", f"it was sent, but {tag} gave no value to confirm it")
    wrong = [
        f"{tag}{index} reads {read!s:.200}, not {written!s:.200}"
        for index, read, written in differences(seen, change.value, read_back.tolerance)
    ]
    if not wrong:
        return Outcome("confirmed", after=seen)
    more = f"; and so on for {len(wrong) - _MOST_NAMED} more" if len(wrong) > _MOST_NAMED else ""
    return Outcome("mismatch", "; ".join(wrong[:_MOST_NAMED]) + more, after=seen)


async def found_written(write: Write, operation: Operation, plant: PlantReader) -> Write | None:
    """An unknown write as confirmed, if all its values are read. The old value would prove nothing."""
    read_backs = [member.read_back for member in operation.members if member.read_back]
    if not len(read_backs) == len(operation.members) == len(write.changes):
        return None
    await asyncio.sleep(max(read_back.settle for read_back in read_backs))
    values = await plant.current([member.shown_by for member in operation.members], after=write.sent)
    changes = tuple(
        replace(change, state="confirmed", after=values[member.shown_by])
        for member, change in zip(operation.members, write.changes, strict=True)
        if same(values.get(member.shown_by), change.value, member.tolerance)
    )
    if len(changes) < len(write.changes):
        return None
    confirmed = write.becomes("confirmed", "no reply came, but the value was read afterwards")
    return replace(confirmed, changes=changes, expectation="waiting" if operation.expect else None)
