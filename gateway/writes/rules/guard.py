"""The guard: rules on whether a write may go ahead, given the plant's values and earlier writes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from connectors.contract import Json, Sample
from connectors.values import as_text
from gateway.core.clock import Instant
from gateway.core.conditions import judge, why_not_good
from gateway.writes.operation import Member, Operation
from gateway.writes.record import Change, Write
from gateway.writes.rules import authority
from gateway.writes.rules.authority import Standing
from gateway.writes.rules.compare import (
    distance,
    exact,
    in_raw_steps,
    is_number,
    same,
    side_by_side,
    time_left,
)
from gateway.writes.rules.operators import moved_since
from gateway.writes.rules.verdict import Objection
from gateway.writes.settings import Limits

MOST_PENDING = 200
"""For one function."""


@dataclass(frozen=True)
class Move:
    """One change, and the past of the place that it would change."""

    change: Change
    member: Member | None = None
    """None for a pushbutton or a request."""
    tolerance: float = 0.0
    """How far its tag may stray without having been moved."""
    raw_step: float = 0.0
    """What one count of the device's is worth, if its tag is scaled."""
    last_sent: Instant | None = None
    steps: Sequence[tuple[Instant, float]] = ()
    """When, and how far, the gateway moved it."""
    decided: tuple[float, int] | None = None
    """The latest event whose decision has reached any of it, as `Origin.order` gives."""
    held_by: str | None = None
    """A write whose outcome there is not settled."""
    alias: str | None = None
    """Another written tag that is the same place under another URL."""
    elements: Sequence["Move"] = ()
    """If it writes a whole array."""
    shared_limits: Mapping[str, Limits] = field(default_factory=dict)
    """For an element: by function, the limits of those that write it the other way, alone or in its array."""
    leased_by: str | None = None
    """A write to its array, or to one of its elements, that is still to be put back."""
    scaled_unlike: str | None = None
    """A written tag that is its array or one of its elements, and has another scale."""


@dataclass(frozen=True)
class Case:
    """All that the guard is handed in order to judge one write. facts.py gathers it."""

    write: Write
    operation: Operation
    standing: Standing
    moves: Sequence[Move]
    readings: Mapping[str, Sample]
    """Of its own tags and its interlocks' tags, each good only if it may be relied on."""
    not_live: Sequence[str] = ()
    """For each of its connections whose `liveWhen` does not hold, why."""
    set_off_by: Sequence[str] = ()
    """The targets whose writes by the gateway led to this proposal."""
    is_outdated: bool = False
    """Whether the alarm that set its run off has since cleared, or come back."""
    has_begun: bool = False
    """Whether an earlier write has answered the same event."""
    extends_lease: bool = False
    """Whether a lease is running on its target, and nobody has moved the value since that began."""
    stands_for_allow: bool = False
    """Whether it is in shadow only because this is a backtest, and would be sent without approval."""
    turned_down: Instant | None = None
    """When a person last rejected this very proposal, or edited it into another."""
    others_pending: Sequence[Write] = ()
    joins: Write | None = None
    """An identical proposal that is pending, which this one would join."""


def objections(case: Case) -> Iterator[Objection]:
    write, standing = case.write, case.standing
    yield from authority.lapses(write, standing)
    if standing.is_stopped:
        yield authority.STOPPED
    if standing.is_closing:
        yield Objection("STOPPED", "the gateway is shutting down")
    if standing.agreed is None:
        yield from authority.to_caller(write, standing.now)
    for move in case.moves:
        yield from _place(move, write)
        if move.member:
            for each in move.elements or [move]:
                yield from _value(each.change, move.member.limits)
        if move.change.tag:
            yield from _present_value(move, case.readings[move.change.tag])
        if not write.reverts:
            yield from _pace(move, case)
            yield from _array_and_element(move, standing.now)
    yield from _conditions(case)
    if write.revert_after and write.changes[0].before is not None and not case.extends_lease:
        yield from _way_back(case)
    if standing.agreed is None:
        yield from _newness(case)
        if write.mode != "approval":
            yield from _giving_way(case)


def to_later_part(case: Case, move: Move) -> Iterator[Objection]:
    """Objections to the next part of a group. Its limits were all checked before the first."""
    yield from _present_value(move, case.readings[move.change.name])
    yield from _conditions(case)


def _conditions(case: Case) -> Iterator[Objection]:
    for cause in case.not_live:
        yield Objection("LINK_DOWN", cause)
    names = names_of(case.write, case.operation)
    for interlock in case.operation.interlocks:
        status, why = judge(interlock.condition, case.readings, names, now=case.standing.now)
        if status == "fails":
            yield Objection("INTERLOCK", f"{interlock.message or why}")
        elif status == "unknown":
            yield Objection("INTERLOCK", f"an interlock cannot be checked: {why}")


def _way_back(case: Case) -> Iterator[Objection]:
    """Objections to a lease whose revert is sure to be refused, whatever the plant does meanwhile."""
    [member], [change] = case.operation.members, case.write.changes
    back = replace(change, value=change.before, before=change.value)
    why = f"it could not be put back to {as_text(back.value):.200}"
    for each in back.elements or [back]:
        yield from (Objection(code, f"{why}: {text}") for code, text in _value(each, member.limits))
    own = {tag: replace(case.readings[tag], value=change.value) for tag in (member.tag, member.shown_by)}
    for interlock in case.operation.interlocks:
        # One that reads another tag, or the time, is unknown here, and may hold by then.
        status, text = judge(interlock.condition, own, {"value": back.value, "current": back.before})
        if status == "fails":
            yield Objection("INTERLOCK", f"{why}: {text}")


def names_of(write: Write, operation: Operation) -> dict[str, Json]:
    """What `$value` and `$current` stand for in a condition."""
    if operation.is_group:
        return {"value": write.value, "current": {change.tag: change.before for change in write.changes}}
    return {"value": write.value, "current": write.changes[0].before}


def _place(move: Move, write: Write) -> Iterator[Objection]:
    name = move.change.name
    if move.held_by:
        yield Objection("LOCKED", f"{name} is locked until write {move.held_by} is settled")
    if move.alias:
        yield Objection("ALIASED", f"{name} is also written as {move.alias}; give both connections one URL")
    claim, others = move.change.claim, (other for other in write.changes if other.name != name)
    if claim.wholes & write.claim.own:
        yield Objection("UNSUITABLE", f"{name} is a part of another tag that the same function writes")
    if move.change.is_in_memory and any(claim.own & other.claim.own for other in others):
        yield Objection("UNSUITABLE", f"{name} overlaps another tag that the same function writes")


def _value(change: Change, limits: Limits) -> Iterator[Objection]:
    name, value = change.name, change.value
    forms = [value, *(listed for listed, held in change.held_as if same(held, value))]
    if limits.values and not any(same(form, each) for form in forms for each in limits.values):
        yield Objection("LIMIT", f"{name} may only be one of {as_text(limits.values)}")
    if limits.min is not None and not (is_number(value) and value >= limits.min):
        yield Objection("LIMIT", f"{name} must be a number of at least {limits.min:.12g}")
    if limits.max is not None and not (is_number(value) and value <= limits.max):
        yield Objection("LIMIT", f"{name} must be a number of at most {limits.max:.12g}")


def _present_value(move: Move, reading: Sample) -> Iterator[Objection]:
    name, before = move.change.name, move.change.before
    if cause := why_not_good(name, reading):
        yield Objection("BAD_QUALITY", cause)
    elif not same(reading.value, before, move.tolerance):
        yield Objection("MOVED", f"{name} has not stayed at {before!s:.200}")
    elif move.elements and (length := len(before) if isinstance(before, list) else 0) != len(move.elements):
        yield Objection("UNSUITABLE", f"{name} has {length} elements, not {len(move.elements)}")
    elif move.member is None and reading.value is not False:
        yield Objection("NOT_OFF", f"{name} must be a boolean that is off before it is pulsed")


def _pace(move: Move, case: Case) -> Iterator[Objection]:
    now, interval = case.standing.now, case.operation.min_interval
    if move.member:
        interval = max(interval, move.member.limits.min_interval)
        yield from _step(move, move.member, case.readings)
        for each in move.elements or [move]:
            yield from _movement(each, move.member.limits, now)
    yield from _interval(move, interval, now)


def _array_and_element(move: Move, now: Instant) -> Iterator[Objection]:
    """Objections that keep an array's write from getting round its elements' functions, or the reverse."""
    name = move.change.name
    if move.leased_by:
        yield Objection("LOCKED", f"{name} is locked until write {move.leased_by} has been put back")
    if move.scaled_unlike:
        yield Objection("ALIASED", f"{name} is also written as {move.scaled_unlike}; give both one scale")
    for each in move.elements or [move]:
        refusals = {
            function: [*_beyond(each, limits, now)] for function, limits in each.shared_limits.items()
        }
        if all(refusals.values()) and each.change.value != each.change.before:
            for function, found in refusals.items():
                yield from (Objection(code, f"{why}, by the limits of {function}") for code, why in found)


def _beyond(move: Move, limits: Limits, now: Instant) -> Iterator[Objection]:
    change = move.change
    yield from _value(change, limits)
    yield from _stride(change.name, change.value, change.before, limits, 0.0, move.raw_step)
    yield from _movement(move, limits, now)
    yield from _interval(move, limits.min_interval, now)


def _interval(move: Move, interval: float, now: Instant) -> Iterator[Objection]:
    if wait := time_left(interval, move.last_sent, now):
        yield Objection("INTERVAL", f"{move.change.name} can next be written in {wait:.1f} s")


def _step(move: Move, member: Member, readings: Mapping[str, Sample]) -> Iterator[Objection]:
    """A step is measured from the written tag, and from the value in force where another tag shows it."""
    for tag, slack in {member.shown_by: member.tolerance, member.tag: 0.0}.items():
        if readings[tag].quality == "good":
            for index, value, current in side_by_side(move.change.value, readings[tag].value):
                yield from _stride(f"{tag}{index}", value, current, member.limits, slack, move.raw_step)


def _stride(
    name: str, value: Json, current: Json, limits: Limits, slack: float, raw_step: float
) -> Iterator[Objection]:
    if limits.max_step or limits.max_movement:
        if (step := distance(value, current)) is None:
            yield Objection("STEP", f"{name} is not a number, so its step cannot be measured")
        elif limits.max_step and step > in_raw_steps(limits.max_step, raw_step) + exact(slack):
            yield Objection("STEP", f"{name} is {current} and may move {limits.max_step:.12g} at a time")


def _movement(move: Move, limits: Limits, now: Instant) -> Iterator[Objection]:
    name, step = move.change.name, distance(move.change.value, move.change.before)
    if (cap := limits.max_movement) and step is not None:
        used = sum(exact(far) for at, far in move.steps if now.least_since(at) < cap.within)
        if used + step > in_raw_steps(cap.total, move.raw_step):
            yield Objection("MOVEMENT", f"{name} has used {float(used):.12g} of {cap.total:.12g} movement")


def _newness(case: Case) -> Iterator[Objection]:
    if wait := time_left(case.operation.approval.hold_off, case.turned_down, case.standing.now):
        yield Objection(
            "TURNED_DOWN", f"a person turned this down or edited it; it is held off for {wait:.0f} s"
        )
    if case.joins:
        return
    for move in case.moves:
        if move.decided and move.decided > case.write.caller.origin.order:
            yield Objection("OVERTAKEN", f"a decision from a later event has reached {move.change.name}")
    if case.write.mode == "approval" and len(case.others_pending) >= MOST_PENDING:
        yield Objection("TOO_MANY", f"{MOST_PENDING} proposals of {case.write.function} are already waiting")


def _giving_way(case: Case) -> Iterator[Objection]:
    """Objections to a write that no person will see."""
    # In shadow the operators make every move, and each would hide the proposals that follow it.
    is_sent = case.write.mode == "allow" or case.stands_for_allow
    for tag, moved in case.standing.moved_by_other.items() if is_sent else ():
        if wait := time_left(case.operation.operator_pause, moved, case.standing.now):
            yield Objection("OPERATOR", f"someone else moved {tag}; it is theirs for {wait:.0f} s more")
        elif case.operation.operator_pause and moved_since(moved, case.write.caller.origin.at):
            yield Objection("OPERATOR", f"someone else has moved {tag} since this run began")
    for change in case.write.changes:
        if change.reach.intersection(case.set_off_by):
            yield Objection("LOOP", f"the gateway's own write to {change.name} set this run off")
    # A sequence that has begun goes on: its first write may be what cleared the alarm.
    is_first_command = case.operation.supersedes and not case.has_begun
    if case.is_outdated and case.write.caller.rests_on_a_model and is_first_command:
        yield Objection("OUTDATED", "the alarm has cleared, or come back, since it set this run off")
