"""Gathers what the rules are handed, from the config, the plant and the journal. It changes nothing."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from connectors.contract import Location, Sample
from connectors.settings import Scale
from gateway.core.calls import Caller
from gateway.core.clock import Instant
from gateway.tags.calculated.settings import with_inputs
from gateway.writes.journal.memory import TargetPast, decision_keys, past_keys
from gateway.writes.journal.writes import Journal
from gateway.writes.operation import Operation, Setup, digest
from gateway.writes.reader import PlantReader
from gateway.writes.record import Change, Write
from gateway.writes.rules import authority, trust
from gateway.writes.rules.authority import Standing
from gateway.writes.rules.compare import overlap, same
from gateway.writes.rules.guard import Case, Move
from gateway.writes.rules.operators import moved_since


class Facts:
    """Answers each question that the rules have about one write, as things stand now."""

    def __init__(self, plant: PlantReader, journal: Journal, is_outdated: Callable[[Caller], bool]) -> None:
        self.setup = Setup()
        self.is_closing = False
        self.is_outdated = is_outdated
        """Whether the alarm that set a run off has since cleared, or come back."""
        self.plant = plant
        self._journal = journal
        self._memory = journal.memory

    def lease_binding(self, function: str, caller: Caller) -> str | None:
        return self.binding(function, caller, "unit", "range", "labels")

    def binding(self, function: str, caller: Caller, *left_out: str) -> str | None:
        """A digest of every setting that this caller's write rests on. None if it cannot make one."""
        operation, node = self.setup.operations.get(function), self.setup.rights_of(caller)
        if operation is None or (node and function not in node.tools):
            return None
        named = operation.guard_tags
        inputs = (tag for tag in with_inputs(named, self.plant.tags.settings) if tag not in named)
        tags = map(self.plant.tags.settings_of, [*named, *inputs])
        roles = map(self.setup.roles.get, sorted(caller.identity.roles))
        return digest(
            operation.digest,
            node and {"role": node.role, "mode": node.mode},
            [tag and tag.model_dump_json(exclude={"description", *left_out}) for tag in tags],
            [role and (function in role.execute, role.start, role.permissions) for role in roles],
        )

    def standing(self, write: Write) -> Standing:
        agreed = write.created if write.state == "pending" else None
        if write.reverts and (lease := self._memory.leases.get(write.changes[0].target)):
            agreed = lease.since
        operation = self.setup.operations.get(write.function)
        shown = (
            [tag for member in operation.members for tag in (member.tag, member.shown_by)]
            if operation
            else []
        )
        return Standing(
            now=self.plant.clock.now(),
            is_stopped=self._memory.stop is not None,
            is_closing=self.is_closing,
            binding=self.binding(write.function, write.caller),
            agreed=agreed,
            moved_by_other={tag: moved for tag in shown if (moved := self.moved_by_other(tag))},
        )

    async def read(
        self, write: Write, operation: Operation, timeout: float
    ) -> tuple[dict[str, Sample], list[str]]:
        """Its tags as its guard may see them, and why any of its connections is not live."""
        connections = [*map(self.plant.connection_of, operation.tags), operation.connection]
        readings, not_live = await asyncio.gather(
            self.plant.read(operation.guard_tags, timeout), self.plant.not_live(connections, timeout)
        )
        now, location = self.plant.clock.now(), self.plant.location
        doubts = [
            (other.id, place)
            for other in self._journal.open.values()
            if other.is_in_doubt and other.id != write.id
            for place in (*other.locations, *(location(change.tag) for change in other.changes if change.tag))
        ]
        samples = {}
        for tag, reading in readings.items():
            echo = self._memory.echoes.get(tag)
            sample = trust.vetted_after_write(
                reading, now, echo if echo and echo.sent != write.sent else None
            )
            samples[tag] = trust.unless_in_doubt(sample, location(tag), doubts)
        return self.plant.calculate(operation.guard_tags, samples, for_guard=True), not_live

    def case(
        self, write: Write, operation: Operation, readings: Mapping[str, Sample], not_live: list[str]
    ) -> Case:
        fingerprint, event = write.fingerprint, write.caller.origin.order
        others = [each for each in self._journal.pending() if each.function == write.function]
        twins = (each for each in others if write.mode == "approval" and each.fingerprint == fingerprint)
        standing, lease = self.standing(write), self._memory.leases.get(write.changes[0].target)
        moves = standing.moved_by_other.values()
        return Case(
            write=write,
            operation=operation,
            standing=standing,
            moves=[self._move(write, operation, change) for change in write.changes],
            readings=readings,
            not_live=not_live,
            set_off_by=self.set_off_by(write.caller),
            is_outdated=self.is_outdated(write.caller),
            has_begun=any(decided == event for _, decided in self._memory.decisions),
            extends_lease=bool(lease and not any(moved_since(at, lease.since) for at in moves)),
            stands_for_allow=write.function in self.setup.unattended,
            turned_down=self._memory.turned_down.get(fingerprint),
            others_pending=others,
            joins=next(
                (twin for twin in twins if not any(authority.lapses(twin, self.standing(twin)))), None
            ),
        )

    def moved_by_other(self, tag: str) -> Instant | None:
        """When someone else last moved it, under this name or one that a reload has taken away."""
        watch = self._memory.watches.get(tag)
        times = [watch.moved_by_other] if watch else []
        for former in self._memory.watches.held.keys() - self.setup.tolerances.keys():
            old = self._memory.watches.held[former]
            if old.location and overlap(old.location, self.plant.location(tag)):
                times.append(old.moved_by_other)
        return max(filter(None, times), key=lambda time: time.steady, default=None)

    def is_overwritten(self, write: Write) -> bool:
        """Whether a setpoint that it set has since been given another value, by anyone."""
        return any(
            moved_since(self.moved_by_other(change.name), write.sent or write.created)
            or (echo.sent != write.sent and not same(echo.value, change.value, echo.tolerance))
            for change in write.changes
            if change.name in self.setup.tolerances and (echo := self._memory.echoes.get(change.name))
        )

    def set_off_by(self, caller: Caller) -> tuple[str, ...]:
        """If the gateway's own write set this run off: its targets, and those of the writes behind it."""
        chain = set(caller.origin.echo_of)
        sources = self.plant.sources([caller.trigger_tag] if caller.trigger_tag else [])
        for source in sources:
            seen_at = self.plant.location(source)
            for written, echo in self._memory.echoes:
                if overlap(seen_at, self.plant.location(written)):
                    # A trigger with no value, such as an anomaly, on a setpoint sees what was written.
                    value = caller.trigger.get(
                        "value", echo.value if written in self.setup.tolerances else None
                    )
                    if source != caller.trigger_tag:  # of several inputs, one that stays put explains nothing
                        value = self.plant.latest(source).value if len(sources) == 1 else None
                    if echo.explains(value, caller.origin.at, self.moved_by_other(written)):
                        chain.update(echo.chain)
        return tuple(sorted(chain))

    def guarded(self, heartbeat: str, is_starting: bool) -> Iterator[tuple[str, Location | None]]:
        """The places that a heartbeat must keep off, by tag. None is one that may yet be found at its own."""
        plant, connections, own = self.plant, self.setup.connections, self.plant.connection_of(heartbeat)
        for tag in plant.sources(self.setup.guard_tags):
            if found := plant.found_at(tag):
                yield from ((tag, found), (tag, plant.written_at(tag)))
            elif (other := plant.connection_of(tag)) != own and (
                is_starting or connections[other].is_one_server(connections[own])
            ):
                yield tag, None

    def _move(self, write: Write, operation: Operation, change: Change) -> Move:
        memory, reach = self._memory, change.reach
        holders = (each for each in self._journal.open.values() if each.holds_targets and each.id != write.id)
        leased = (lease.write for target, lease in memory.leases if target != change.target)
        decisions = map(memory.decisions.get, reach if change.tag else decision_keys(write, change))
        overlapping = self._overlapping(change.tag) if change.tag else {}
        nested, url = self._nested(change, overlapping), self.plant.written_at(change.name).endpoint
        return replace(
            self._with_past(write, change, reach, nested),
            member=next((member for member in operation.members if member.tag == change.tag), None),
            tolerance=self.setup.tolerances.get(change.name, 0.0),
            raw_step=abs(scale.factor) if (scale := self._scale(change.name)) else 0.0,
            decided=max(filter(None, decisions), default=None),
            held_by=next((each.id for each in holders if each.touches(change)), None),
            leased_by=next((each.id for each in leased if each.claim.overlaps(change.claim)), None),
            alias=next((tag for tag, at in overlapping.items() if at.endpoint != url), None),
            scaled_unlike=next((tag for tag in nested if self._scale(tag) != self._scale(change.name)), None),
            elements=[self._with_past(write, each, each.reach, nested) for each in change.elements],
        )

    def _with_past(
        self, write: Write, change: Change, reach: frozenset[str], nested: Mapping[str, tuple[str, ...]]
    ) -> Move:
        """A change with its past, and the limits of the `nested` tags that are its place or hold it."""
        own = _latest(map(self._memory.past.get, past_keys(write, change)))
        part = change.place.part if change.place else ()
        return Move(
            change=change,
            last_sent=_latest([own, *map(self._memory.past.get, reach)]).last_sent,
            steps=own.steps,
            shared_limits={
                function: limits
                for tag, path in nested.items()
                if part[: len(path)] == path
                for function, limits in self.setup.limits.get(tag, {}).items()
            },
        )

    def _overlapping(self, tag: str) -> dict[str, Location]:
        """The written tags that a write to this one can change, with where each is written."""
        own, written_at = self.plant.written_at(tag), self.plant.written_at
        return {other: at for other in self.setup.written_tags if overlap(own, at := written_at(other))}

    def _nested(self, change: Change, overlapping: Mapping[str, Location]) -> dict[str, tuple[str, ...]]:
        """Those that are its array or one of its elements, with their paths. A topic's fields are neither."""
        own = change.place.part if change.place else ()
        return {
            tag: at.part
            for tag, at in overlapping.items()
            if at.part != own and at == self.plant.location(tag)
        }

    def _scale(self, tag: str) -> Scale | None:
        settings = self.plant.tags.settings_of(tag)
        return settings.scale if settings else None


def _latest(pasts: Iterable[TargetPast | None]) -> TargetPast:
    return max(
        filter(None, pasts),
        key=lambda each: each.last_sent.steady if each.last_sent else 0,
        default=TargetPast(),
    )
