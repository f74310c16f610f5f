"""A trigger or a node as it runs: its behaviour, with its routes, its counters and its taps."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import msgspec

from connectors.contract import Json, Sample, Tag
from connectors.settings import TagSettings
from gateway.core.clock import Instant
from gateway.core.device_clock import DeviceClock
from gateway.core.drops import Drops
from gateway.core.failure import Failure
from gateway.core.message import Message
from gateway.core.problems import ReportProblem
from gateway.core.steps import LogEntry, Step
from gateway.core.tag_problem import TagProblem
from gateway.core.timers import Timer, Timers
from gateway.nodes.base import StreamNode, failed
from gateway.runtime.group_commit import GroupCommit

SAVE_WITHIN = 60.0
"""For state that no acknowledgement waits on. Stopping saves it at once."""
SAVE_TRIGGER_WITHIN = 1.0
"""Towards runs. An alarm whose clearing was lost in a crash would not be raised the next time."""
NO_FAULT = ("WRITE_REJECTED", "WRITE_SUPERSEDED")
"""A node fails with these in the ordinary course of things."""

Process: TypeAlias = Callable[[Message, Instant], Message | None]


@dataclass(frozen=True)
class StepWiring:
    """What all the steps of one pipeline share."""

    pipeline: str
    defaults: Mapping[str, Json]
    """Of its variables."""
    tag: Callable[[str], Sample | None]
    tag_settings: Callable[[str], TagSettings | None]
    clock_of: Callable[[str], DeviceClock]
    is_member: Callable[[Tag], bool]
    downtime: Callable[[Instant], float]
    paused: Callable[[Collection[str], Instant], None]
    timers: Timers
    commits: GroupCommit
    report_problem: ReportProblem


class Relay(StreamNode):
    """The behaviour of a step that only hands each message to a function."""

    def __init__(self, onward: Process) -> None:
        self._onward = onward

    def process(self, message: Message, now: Instant) -> Message | None:
        return self._onward(message, now)


def _pass_on(message: Message, now: Instant) -> Message:
    return message


class RunningStep:
    """The `StepHost` of one trigger or node."""

    def __init__(
        self,
        wiring: StepWiring,
        name: str,
        kind: str,
        build: Callable[["RunningStep"], Step],
        leads_to_run: bool = False,
        save_within: float = SAVE_WITHIN,
    ) -> None:
        """`build` makes the behaviour, with this as its host."""
        self.pipeline = wiring.pipeline
        self.name = name
        self.kind = kind
        self.tag = wiring.tag
        self.tag_settings = wiring.tag_settings
        self.clock_of = wiring.clock_of
        self.is_member = wiring.is_member
        self.downtime = wiring.downtime
        self.paused = wiring.paused
        self.routes: dict[str | None, Sequence[RunningStep]] = {}
        self.on_error: Sequence[RunningStep] = ()
        self.taps: list[Callable[[Message], None]] = []
        self.received = 0
        self.sent = 0
        self.branches: dict[str, int] = {}
        """Outputs by outcome, on a branching node."""
        self.leads_to_run = leads_to_run
        self.runs_started = 0
        self.save_within = save_within
        self.unusable = TagProblem(partial(wiring.report_problem, f"{wiring.pipeline}.{name}"), self.at)
        self.drops = Drops(pipeline=wiring.pipeline, node=name)
        self.is_retired = False
        self._wiring = wiring
        self._defaults = wiring.defaults
        self._saved_keys: set[str] = set()
        self._changed_keys: set[str] = set()
        self._lazy_keys: set[str] = set()
        self._lazy_save: Timer | None = None
        self._runs_saved = 0
        self._has_logged = self._wants_snapshot = False
        self._last_failure: tuple[int, str] | None = None
        """How many messages it had received then, and the error."""
        self.behaviour = build(self)
        self.process: Process = self.behaviour.process if isinstance(self.behaviour, StreamNode) else _pass_on

    def count_on_from(self, earlier: "RunningStep | None") -> None:
        """Carry on the counters of the step that a reload replaces with this one, if of the same kind."""
        if earlier and earlier.kind == self.kind:
            self.received, self.sent, self.branches = earlier.received, earlier.sent, earlier.branches
            self.drops, self.drops.last = earlier.drops, None

    def retire(self) -> None:
        self.is_retired = True
        self.unusable.keep_only(lambda tag: False)
        self.change_all()

    def accept(self, message: Message, now: Instant) -> None:
        self.received += 1
        process = self.process  # Called as a method, it would first be looked for on the class.
        try:
            output = process(message, now)
        except Exception as error:
            output = self.failure_output(message, error)
            for step in self.on_error:
                step.accept(output, now)
        else:
            if output is not None:
                for step in self.leaving(output):
                    step.accept(output, now)

    def emit(self, message: Message, now: Instant) -> None:
        if self._defaults and message.variables is None:
            message = msgspec.structs.replace(message, variables=self._defaults)
        for step in self.leaving(message):
            step.accept(message, now)

    def leaving(self, message: Message) -> Sequence["RunningStep"]:
        """Count an output, and say where it goes."""
        self.sent += 1
        if self.taps:
            for tap in self.taps:
                tap(message)
        if message.outcome is not None:
            self.branches[message.outcome] += 1
        return self.routes[message.outcome]

    def failure_output(self, message: Message, error: Exception, is_in_run: bool = False) -> Message:
        failure = self.count_failure(error)
        self._last_failure = None if failure.code in NO_FAULT else (self.received, failure.message)
        if self.on_error or is_in_run:
            self.drops.mark_told(failure.code)
        output = failed(message, self.name, failure.as_json(), failure.metadata)
        for tap in self.taps:
            tap(output)
        return output

    def count_failure(self, error: Exception) -> Failure:
        failure = error if isinstance(error, Failure) else Failure("INTERNAL_ERROR", repr(error))
        self.drops.add(failure.code, failure.message, bug=None if failure is error else error)
        return failure

    def at(self, steady: float, callback: Callable[[Instant], None]) -> Timer:
        def ring(now: Instant) -> None:
            if not self.is_retired:
                try:
                    callback(now)
                except Exception as error:
                    self.count_failure(error)

        return self._wiring.timers.at(steady, ring, owner=self)

    def drop(self, reason: str, count: int = 1) -> None:
        self.drops.counts[reason] += count

    def lose(self, reason: str, detail: str) -> None:
        self.drops.add(reason, detail)

    def changed(self, key: str) -> None:
        self._changed_keys.add(key)
        self._wiring.commits.changed(self.save_within)

    def changed_lazily(self, key: str, now: Instant) -> None:
        self._lazy_keys.add(key)
        if self._lazy_save is None:
            self._lazy_save = self.at(now.steady + SAVE_WITHIN, self._save_lazy_changes)

    def _save_lazy_changes(self, now: Instant) -> None:
        self._lazy_save = None
        if self._lazy_keys:
            self._hasten_lazy_changes()
            self._wiring.commits.changed(within=0)

    def _hasten_lazy_changes(self) -> None:
        self._changed_keys |= self._lazy_keys
        self._lazy_keys = set()

    def logged(self) -> None:
        self._has_logged = True
        self._wiring.commits.changed(self.save_within)

    def commit_before_forwarding(self) -> None:
        self._wiring.commits.hold_forwards()

    def restore(self, key: str, saved: bytes, now: Instant) -> None:
        self._saved_keys.add(key)
        self.changed(key)  # so that state which no longer fits is deleted
        try:
            self.behaviour.restore(key, saved, now)
        except Exception as error:
            self.count_failure(error)

    def replay(self, entries: Iterator[bytes], now: Instant) -> None:
        self.logged()  # its log begins anew, since times have moved on
        try:
            self.behaviour.replay(entries, now)
        except Exception as error:
            self.count_failure(error)

    def change_all(self) -> None:
        """Have everything saved afresh, as before stopping: a step may put that off to spare the disk."""
        self._changed_keys |= self._saved_keys
        self._hasten_lazy_changes()
        self._has_logged = self._wants_snapshot = True

    def take_log_entry(self) -> LogEntry | None:
        if not self._has_logged:
            return None
        try:
            entry = self.behaviour.log_entry(self._wants_snapshot)
        except Exception as error:
            self.count_failure(error)
            self._wants_snapshot = True  # later news would follow a gap
            return None
        self._has_logged = self._wants_snapshot = False
        return entry

    def take_changes(self) -> Iterator[tuple[str, bytes | None]]:
        if self._runs_saved != self.runs_started:
            self._runs_saved = self.runs_started
            self._changed_keys.update(self.behaviour.unreported_changes())
            self._hasten_lazy_changes()
        keys, self._changed_keys = self._changed_keys, set()
        for key in keys:
            try:
                saved = self.behaviour.save(key)
            except Exception as error:
                self.count_failure(error)
                continue
            if saved is not None:
                self._saved_keys.add(key)
                yield key, saved
            elif key in self._saved_keys:
                self._saved_keys.remove(key)
                yield key, None

    def as_json(self, now: Instant) -> dict[str, Json]:
        failed_at, error = self._last_failure or (None, None)
        return {
            "type": self.kind,
            "in": self.received,
            "out": self.sent,
            "branches": dict(self.branches),
            "stopped": sum(count for outcome, count in self.branches.items() if not self.routes[outcome]),
            "failing": self.unusable.text or (error if failed_at == self.received else None),
            "dropped": dict(self.drops.counts),
            "lastError": self.drops.last,
            "explanation": self.behaviour.explain(now),
        }
