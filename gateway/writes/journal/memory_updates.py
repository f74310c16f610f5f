"""Updates the guard's memory as samples arrive and writes leave."""

from collections.abc import Callable

from msgspec.structs import replace

from connectors.contract import Json
from gateway.core.clock import Instant
from gateway.writes.journal.memory import GuardMemory, Lease, TargetPast, decision_keys, past_keys
from gateway.writes.operation import Member, Operation, Setup
from gateway.writes.reader import PlantReader
from gateway.writes.record import Change, Write
from gateway.writes.rules.compare import distance, overlap, time_left
from gateway.writes.rules.guard import Case
from gateway.writes.rules.operators import Echo, SetpointWatch
from gateway.writes.rules.states import SUCCEEDED

_ECHO_SLACK = 5.0
"""For a subscription to show what a read already has."""


class MemoryUpdater:
    """Notes the gateway's own writes, so that limits count them and none passes for an operator's."""

    def __init__(self, memory: GuardMemory, plant: PlantReader) -> None:
        self.setup = Setup()
        self._memory = memory
        self._plant = plant

    def note_value(self, tag: str, value: Json, now: Instant, *, is_report: bool) -> None:
        """Note a good value of a setpoint, from its subscription or a read, to see who has moved it."""
        watch, tolerance = self._memory.watches.get(tag), self.setup.tolerances.get(tag)
        if tolerance is None:
            return
        echo = None if tag in self.setup.written_tags else self._memory.echoes.get(tag)
        if watch is None:
            self._put(tag, SetpointWatch(value))
        elif echo and time_left(echo.window, echo.sent, now):  # the value in force, on its way there
            self._put(tag, replace(watch, value=value))
        elif (changed := (watch.reported if is_report else watch.read)(value, tolerance, now)) is not watch:
            self._put(tag, changed)

    def note_decision(self, write: Write, operation: Operation) -> None:
        """Note that the decision on this write's event has reached its targets."""
        decisions, order = self._memory.decisions, write.caller.origin.order
        for change in write.changes if operation.supersedes else ():
            for key in decision_keys(write, change):
                decisions.put(key, max(order, decisions.get(key) or order))

    def note_intent(self, case: Case) -> Callable[[Write], None]:
        """Note a write that is about to leave. Returns what corrects the note once the outcome is known.

        A part that never takes effect still counts against the limits.
        """
        write, operation, now, memory = case.write, case.operation, case.standing.now, self._memory
        leases = {target: memory.leases.get(target) for target in write.targets}
        watched = [self._watches_on(member.tag) for member in operation.members]
        nested = [self._tell_nested(change) for change in write.changes]
        self.note_decision(write, operation)
        self._leave_echoes(case)
        for move, watches in zip(case.moves, [*watched, {}], strict=False):
            change = move.change
            # An element that stays as it was needs no note: that of its array says when it was sent.
            for each in (move, *(each for each in move.elements if each.change.value != each.change.before)):
                step = float(distance(each.change.value, each.change.before) or 0)
                for key in past_keys(write, each.change):
                    memory.past.put(
                        key, TargetPast(steps=tuple(each.steps)).after(now, step, self.setup.horizon)
                    )
            memory.leases.put(change.target, _lease_after(case, leases[change.target]))
            for tag, watch in watches.items():
                self._put(tag, watch.writing(change.value))

        def correct(ended: Write) -> None:
            for change, tags in zip(ended.changes, nested, strict=True):
                for tag in tags if change.state in (None, "failed") else ():
                    if told := memory.watches.get(tag):
                        self._put(tag, told.not_written())
            for member, change, watches in zip(operation.members, ended.changes, watched, strict=False):
                is_unsent = change.state in (None, "failed")
                holds = change.after if member.shown_by == member.tag else None
                holds = change.value if holds is None and change.state == "confirmed" else holds
                for tag, before in watches.items():
                    watch, tolerance = memory.watches.get(tag) or before, self.setup.tolerances.get(tag, 0.0)
                    if is_unsent:
                        self._put(tag, watch.not_written())
                    elif holds is not None:
                        self._put(tag, watch.read_back(change.value, holds, tolerance, before.moved_by_other))
                if is_unsent and not ended.reverts:
                    memory.leases.put(change.target, leases[change.target])

        return correct

    def note_replayed(self, write: Write, now: Instant) -> None:
        """Note a finished write whose values a backtest is about to play."""
        members = [member for operation in self.setup.operations.values() for member in operation.members]
        for change in (change for change in write.changes if change.state in SUCCEEDED):
            self._tell_nested(change)
            for tag, watch in self._watches_on(change.name).items():
                self._put(tag, watch.writing(change.value))
            for member in members:
                if member.tag == change.tag and member.shown_by != member.tag:
                    echo = Echo(change.value, member.tolerance, now, _echo_window(member), chain=())
                    self._memory.echoes.put(member.shown_by, echo)

    def _watches_on(self, written: str) -> dict[str, SetpointWatch]:
        """The watches of the written tags that show the same value as this one, its own included."""
        own = self._plant.location(written)
        places = ((tag, self._plant.location(tag)) for tag in self.setup.written_tags)
        aliases = (
            tag for tag, at in places if overlap(own, at) and (own.part, own.span) == (at.part, at.span)
        )
        return {tag: watch for tag in aliases if (watch := self._memory.watches.get(tag))}

    def _tell_nested(self, change: Change) -> list[str]:
        """Tell the watches on its array or its elements that this is no operator's move. Gives their tags."""
        own, told = self._plant.location(change.name), []
        for tag in self.setup.written_tags if change.place or change.elements else ():
            watch, at = self._memory.watches.get(tag), self._plant.location(tag)
            if watch and overlap(own, at) and (warned := watch.writing_at(change.value, own.part, at.part)):
                self._put(tag, warned)
                told.append(tag)
        return told

    def _put(self, tag: str, watch: SetpointWatch) -> None:
        self._memory.watches.put(tag, replace(watch, location=self._plant.found_at(tag)))

    def _leave_echoes(self, case: Case) -> None:
        write, operation, now, echoes = case.write, case.operation, case.standing.now, self._memory.echoes
        chain = tuple(sorted(write.claim.own.union(case.set_off_by)))
        for member, change in zip(operation.members, write.changes, strict=False):
            for tag in (member.tag, member.shown_by):
                echoes.put(tag, Echo(change.value, member.tolerance, now, _echo_window(member), chain))
        if button := operation.button:
            echoes.put(button.tag, Echo(False, 0.0, now, _ECHO_SLACK + button.length + button.within, chain))
        for tag in operation.heard_as(write.changes[0].address):
            echoes.put(tag, Echo(write.value, 0.0, now, _ECHO_SLACK, chain))


def _echo_window(member: Member) -> float:
    return _ECHO_SLACK + (member.read_back.within if member.read_back else 0.0)


def _lease_after(case: Case, lease: Lease | None) -> Lease | None:
    """A leased write extends the lease that is running, unless someone has moved the value since."""
    write, standing = case.write, case.standing
    if write.revert_after is None:
        return None
    if lease and case.extends_lease:
        return replace(lease, write=write, since=standing.now)
    return Lease(write, write.changes[0].before, standing.now)
