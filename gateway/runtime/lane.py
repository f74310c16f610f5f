"""The stream lane: from a connector's batch to the triggers, in plain synchronous code."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import cast

from msgspec.structs import replace

from connectors.contract import Batch, Sample, Tag
from gateway.core.clock import Instant
from gateway.core.problems import ReportProblem
from gateway.core.tag_problem import TagProblem
from gateway.core.timers import Timer, Timers
from gateway.history.recorder import PACK_AT, Recorder
from gateway.runtime.downtime import Downtime
from gateway.runtime.families import Families
from gateway.runtime.pipeline import Pipeline
from gateway.runtime.routing import Routing, blame, triggers_among
from gateway.runtime.running_step import SAVE_TRIGGER_WITHIN, RunningStep, StepWiring
from gateway.runtime.scans import in_scans
from gateway.tags.calculated.calculator import Calculator
from gateway.tags.clocks import ClockSaver
from gateway.tags.table import NEVER_HEARD, NOT_HEARD_AGAIN, TagState, TagTable
from gateway.triggers.base import Receiver
from gateway.triggers.sample import EverySample


class Lane:
    """Delivers each sample to the table of tags, to history and to the triggers that want it."""

    def __init__(
        self,
        tags: TagTable,
        families: Families,
        calculator_wiring: StepWiring,
        downtime: Downtime,
        recorder: Recorder,
        timers: Timers,
        observe: Receiver,
        report_problem: ReportProblem,
    ) -> None:
        """`observe` sees the samples of watched tags before any trigger does."""
        self.link_faults: dict[str, str] = {}
        """Why each connection that is down is so."""
        self.screen: Callable[[Batch, Instant], Iterable[Sample | list[Sample]]] | None = None
        """What each batch must go through first, while there is cause: see `quarantine`."""
        self.aged = 0
        """How often a tag has turned bad at its maxAge."""
        self._mistimed = TagProblem(partial(report_problem, "sample times"), timers.at)
        self._tags = tags
        self._families = families
        self._recorder = recorder
        build = partial(Calculator, tags, self._deliver)
        self.calculating = RunningStep(
            calculator_wiring, "tags", "calculator", build, save_within=SAVE_TRIGGER_WITHIN
        )
        """The calculator's step, by which its totals are saved."""
        self.calculator = cast(Calculator, self.calculating.behaviour)
        self.clock_saving = RunningStep(
            calculator_wiring,
            "tags",
            "clocks",
            partial(ClockSaver, tags.clocks),
            save_within=SAVE_TRIGGER_WITHIN,
        )
        self._downtime = downtime
        self._timers = timers
        self._new_routing = partial(Routing, tags, self.calculator, observe, self._mistimed)
        self._routing = self._new_routing()
        self._routed_for: object = None
        """The parts of the config that the routes rest on."""
        self._ageing: dict[TagState, Timer] = {}
        self._samples = 0

    def configure(
        self,
        pipelines: Sequence[Pipeline],
        watched: Iterable[str],
        family_limits: Mapping[str, int],
        now: Instant,
    ) -> None:
        self.tally()
        self._downtime.follow({pipeline.name: pipeline.connections for pipeline in pipelines}, now)
        watched = frozenset(watched)
        basis = [*pipelines], watched, self._tags.settings, self._recorder.excluded.names
        is_routed = basis == self._routed_for and not self._tags.has_namesakes  # whose names may change hands
        self._routed_for = basis
        if not is_routed:
            self._routing = self._new_routing(pipelines, watched)
        self._families.configure(family_limits, pipelines, self._routing.named())
        if not is_routed:
            self._route_all(now)

    def catch_up(self, pipelines: Collection[Pipeline], now: Instant) -> None:
        """Give new and edited pipelines the current values, since a steady one may never be sent again."""
        for state in list(self._tags.states()) if pipelines else ():
            if state.sample.cause == NEVER_HEARD:
                continue
            found = replace(state.sample, initial=True)
            settings = self._tags.settings[found.tag.entry]
            for pipeline, receive in triggers_among(state.recipients, found.tag):
                is_watched = pipeline in pipelines and found.tag in pipeline.selection
                if is_watched and pipeline.trigger.expect_current(found.tag, settings):
                    pipeline.entrance.received += 1
                    _offer(pipeline, receive, found, now)

    def offer_alarms(self, standing: Mapping[Tag, Sequence[Sample]], now: Instant) -> None:
        """Give each pipeline the standing alarms that it has missed, since a source sends each only once."""
        for tag, alarms in standing.items():
            for pipeline, receive in triggers_among(self._routed(tag, now).recipients, tag):
                for alarm in pipeline.trigger.take_missed(tag, alarms):
                    pipeline.entrance.received += 1
                    _offer(pipeline, receive, alarm, now)

    def deliver(self, batch: Batch, now: Instant) -> None:
        self._deliver(self.screen(batch, now) if self.screen else batch, now)

    def deliver_scanned(self, batch: Batch, now: Instant) -> None:
        """Deliver a reply from a device that is read, in which tags that changed together come one by one."""
        joined = self._routing.joined
        self.deliver(in_scans(batch, joined) if joined else batch, now)

    def link_down(self, connection: str, why: str, now: Instant) -> None:
        """Make a connection's tags bad, or if they are already, give them this cause."""
        self.link_faults[connection] = why
        self._downtime.note(connection, False, now)
        self._spoil(self._states_on(connection), _link_cause(connection, why), now)

    def link_up(self, connection: str, now: Instant) -> None:
        self._downtime.note(connection, True, now)
        if why := self.link_faults.pop(connection, None):
            cause = _link_cause(connection, why)
            for state in self._states_on(connection):
                if state.sample.cause == cause:
                    state.sample = replace(state.sample, cause=NOT_HEARD_AGAIN)

    def state_of(self, tag: Tag, now: Instant) -> TagState:
        """Find a tag in the table, or add it, making room first if its family is full."""
        if self._families.is_full(tag.entry) and not self.holds(tag):
            forgotten = set(self._families.make_room(tag.entry, now))
            self._stop_ageing(forgotten)
            self._recorder.release(forgotten, now)
            self._routing.joined -= {state.sample.tag.name for state in forgotten}
            self._mistimed.keep_only(self._tags.get)
            self._tags.paces.keep_only(self._tags.get)
            for state in forgotten:
                self._tags.clocks.forget(state.sample.tag.name, now)
        return self._tags.state_of(tag, now)

    def holds(self, tag: Tag) -> bool:
        return self._tags.find(tag) is not None

    def backdate(self, state: TagState, seen: Instant, now: Instant) -> None:
        """The tag's sample was held back since `seen`, and its maxAge counts from then."""
        state.seen = seen
        self._check_age(state, now)

    def tally(self) -> int:
        """Bring each trigger's count of samples up to date, and return the total."""
        self._samples += self._routing.tally()
        return self._samples

    def _deliver(self, batch: Iterable[Sample | list[Sample]], now: Instant) -> None:
        by_name, recorder = self._tags.by_name, self._recorder
        slots, recorded = recorder.slots, recorder.samples
        if not recorder.since <= now.wall < recorder.until or len(slots) >= PACK_AT:
            recorder.pack(now)
        for sample in batch:
            if not isinstance(sample, Sample):
                self._deliver_together(sample, now)
                continue
            try:
                state = by_name[sample.tag.name]
            except KeyError:
                state = self._routed(sample.tag, now)
            if state.routed is not sample.tag:
                state = self._routed(sample.tag, now)
            state.sample = sample
            state.seen = now
            if state.slot:
                slots.append(state.slot)
                recorded.append(sample)
            state.recipients.samples += 1
            if state.needs_timer:
                self._check_age(state, now)
            receive = state.receive
            try:
                receive(sample, now)
            except Exception as error:
                blame(state.recipients, sample.tag, receive, error)

    def _deliver_together(self, fields: list[Sample], now: Instant) -> None:
        by_name, current, inputs = self._tags.by_name, [], []
        for sample in fields:
            state = by_name.get(sample.tag.name)
            if state is None or state.routed is not sample.tag:
                state = self._routed(sample.tag, now)
            if sample.historical:
                self._deliver_archived(state, sample, now)
            else:
                state.sample = sample
                current.append(sample)
                if state.recipients.is_input:
                    inputs.append(sample)
                    if check := state.recipients.age_check:
                        check(sample, now)
        if inputs:
            current += self.calculator.take(inputs, now)
            self.calculator.is_ahead = True
        self._deliver(current, now)
        self.calculator.is_ahead = False

    def _deliver_archived(self, state: TagState, sample: Sample, now: Instant) -> None:
        """Give an archived sample to `sample` triggers. Any other would take it for the present."""
        state.recipients.samples += 1
        if state.slot:
            self._recorder.slots.append(state.slot)
            self._recorder.samples.append(sample)
        for pipeline, receive in triggers_among(state.recipients, sample.tag):
            if isinstance(pipeline.trigger, EverySample):
                _offer(pipeline, receive, sample, now)

    def _states_on(self, connection: str) -> list[TagState]:
        settings = self._tags.settings
        return [s for s in self._tags.states() if settings[s.sample.tag.entry].connection == connection]

    def _route_all(self, now: Instant) -> None:
        self._mistimed.keep_only(self._routing.is_age_checked)
        self._tags.paces.keep_only(self._routing.is_paced)
        self._tags.clocks.follow_reload(now)
        self._stop_ageing([state for state in self._ageing if not self._tags.holds(state)])
        self._recorder.release_removed(now)
        for state in list(self._tags.states()):  # a trigger must know of a tag that never speaks
            state.routed = None
            self._route(state, state.sample.tag, now)

    def _routed(self, tag: Tag, now: Instant) -> TagState:
        """The state of a tag that may be new, or a namesake, or a new session's object for a known tag."""
        state = self.state_of(tag, now)
        if state.routed is not tag:
            self._route(state, tag, now)
        return state

    def _route(self, state: TagState, tag: Tag, now: Instant) -> None:
        has_name = self._tags.by_name[tag.name] is state
        self._recorder.enrol(state, tag, has_name, now)
        if state.routed is None:
            self._routing.route(state, tag, has_name)
        state.routed = tag

    def _stop_ageing(self, states: Iterable[TagState]) -> None:
        for state in states:
            if timer := self._ageing.pop(state, None):
                timer.cancel()

    def _check_age(self, state: TagState, now: Instant) -> None:
        if timer := self._ageing.pop(state, None):
            timer.cancel()
        max_age = self._tags.max_age(state)
        state.needs_timer = max_age is not None
        if max_age is None or state.sample.quality == "bad":
            return
        if (due := state.seen.steady + max_age) > now.steady:
            state.needs_timer = False
            self._ageing[state] = self._timers.at(due, partial(self._check_age, state))
        else:
            self.aged += 1
            self._spoil([state], f"no sample within its maxAge of {max_age:g} s", now)

    def _spoil(self, states: list[TagState], cause: str, now: Instant) -> None:
        """A tag that is bad already only changes its cause, which is no news to a trigger."""
        turning = []
        for state in states:
            if state.sample.quality == "bad":
                state.sample = replace(state.sample, cause=cause)
            else:
                turning.append(state)
        bad = [Sample(state.sample.tag, None, "bad", now.wall, now.wall, cause=cause) for state in turning]
        heard = [state.seen for state in turning]
        with self._recorder.marking_gaps(now):
            self._deliver_together(bad, now)
        for state, seen in zip(turning, heard, strict=True):
            state.seen = seen  # turning bad does not end a silence


def _link_cause(connection: str, why: str) -> str:
    return f"the link to {connection} is down: {why}"


def _offer(pipeline: Pipeline, receive: Receiver, sample: Sample, now: Instant) -> None:
    try:
        receive(sample, now)
    except Exception as error:
        pipeline.entrance.count_failure(error)
