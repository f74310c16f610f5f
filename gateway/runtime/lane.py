"""The stream lane: from a connector's batch to the triggers, in plain synchronous code."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

import structlog

from connectors.contract import Batch, Sample, Tag
from gateway.core.clock import Instant
from gateway.core.timers import Timers
from gateway.runtime.pipeline import Pipeline
from gateway.tags.table import TagState, TagTable
from gateway.triggers.base import Receiver
from gateway.triggers.sample import EverySample


class _Audience:
    """The pipelines that want a tag. Tags share it, so one addition counts a sample for all of them."""

    __slots__ = ("pipelines", "samples")

    def __init__(self, pipelines: tuple[Pipeline, ...]) -> None:
        self.pipelines = pipelines
        self.samples = 0


class _Route:
    __slots__ = ("audience", "receive", "receivers", "state")

    def __init__(self, state: TagState, audience: _Audience, receivers: tuple[Receiver, ...]) -> None:
        self.state = state
        self.audience = audience
        self.receivers = receivers
        self.receive = receivers[0] if len(receivers) == 1 else self._fan_out

    def _fan_out(self, sample: Sample, now: Instant, /) -> None:
        for receive in self.receivers:
            try:
                receive(sample, now)
            except Exception as error:
                self.blame(receive, error)

    def triggers(self) -> Iterable[tuple[Pipeline, Receiver]]:
        """Paired from the end, since an observer may come first and has no pipeline."""
        return zip(self.audience.pipelines[::-1], self.receivers[::-1], strict=False)

    def blame(self, receive: Receiver, error: Exception) -> None:
        for pipeline, receiver in self.triggers():
            if receiver is receive:
                pipeline.entrance.count_failure(error)
                return
        structlog.get_logger().error("could not watch a write target", exc_info=error)


class Lane:
    def __init__(self, tags: TagTable, timers: Timers, observe: Receiver) -> None:
        """`observe` sees the samples of watched tags before any trigger does."""
        self._tags = tags
        self._timers = timers
        self._observe = observe
        self._watched: frozenset[str] = frozenset()
        self._routes: dict[Tag, _Route] = {}
        self._audiences: dict[frozenset[Pipeline], _Audience] = {}
        self._by_name: dict[str, list[Pipeline]] = {}
        self._with_globs: list[Pipeline] = []
        self._order: dict[Pipeline, int] = {}
        self._ageing: set[TagState] = set()
        self._samples = 0

    def configure(self, pipelines: Sequence[Pipeline], watched: Iterable[str], now: Instant) -> None:
        self.tally()
        self._watched = frozenset(watched)
        self._order = {pipeline: place for place, pipeline in enumerate(pipelines)}
        self._with_globs = [pipeline for pipeline in pipelines if pipeline.selection.globs]
        self._by_name = defaultdict(list)
        for pipeline in pipelines:
            for name in pipeline.selection.names:
                self._by_name[name].append(pipeline)
        self._routes, self._audiences = {}, {}
        for state in list(self._tags.states()):
            self._route(state.sample.tag, now)  # a trigger must know of a tag that never speaks

    def deliver(self, batch: Batch, now: Instant) -> None:
        routes, steady = self._routes, now.steady
        for sample in batch:
            if not isinstance(sample, Sample):
                self._deliver_together(sample, now)
                continue
            try:
                route = routes[sample.tag]
            except KeyError:
                route = self._admit(sample.tag, now)
            state = route.state
            state.sample = sample
            state.seen = now
            route.audience.samples += 1
            if steady >= state.history_due:
                self._tend(state, now)
            receive = route.receive
            try:
                receive(sample, now)
            except Exception as error:
                route.blame(receive, error)

    def mark_bad(self, connection: str, now: Instant) -> None:
        settings = self._tags.settings
        self._spoil(
            [s for s in self._tags.states() if settings[s.sample.tag.entry].connection == connection], now
        )
        self._routes.clear()  # a new session may bring new Tag objects

    def backdate(self, state: TagState, seen: Instant, now: Instant) -> None:
        """The tag's sample was held back since `seen`, and its maxAge counts from then."""
        state.seen = seen
        self._check_age(state, now)

    def tally(self) -> int:
        """Bring each trigger's count of samples up to date, and return the total."""
        for audience in self._audiences.values():
            for pipeline in audience.pipelines:
                pipeline.entrance.received += audience.samples
            self._samples += audience.samples
            audience.samples = 0
        return self._samples

    def _deliver_together(self, fields: list[Sample], now: Instant) -> None:
        current = []
        for sample in fields:
            route = self._routes.get(sample.tag) or self._admit(sample.tag, now)
            if sample.historical:
                self._deliver_history(route, sample, now)
            else:
                route.state.sample = sample
                current.append(sample)
        self.deliver(current, now)

    def _deliver_history(self, route: _Route, sample: Sample, now: Instant) -> None:
        """Any other trigger would take it for the present, and might clear an alarm that still stands."""
        route.audience.samples += 1
        for pipeline, receive in route.triggers():
            if isinstance(pipeline.trigger, EverySample):
                try:
                    receive(sample, now)
                except Exception as error:
                    pipeline.entrance.count_failure(error)

    def _admit(self, tag: Tag, now: Instant) -> _Route:
        route = self._routes[tag] = self._route(tag, now)
        return route

    def _route(self, tag: Tag, now: Instant) -> _Route:
        state = self._tags.state_of(tag, now)
        # Of two tags with one name, only the one in the table answers to it.
        has_name = self._tags.get(tag.name) is state.sample
        wanting = {*self._by_name.get(tag.entry, ())}
        if has_name:
            wanting.update(
                self._by_name.get(tag.name, ()), (p for p in self._with_globs if tag in p.selection)
            )
        for pipeline in wanting:
            pipeline.connections.add(self._tags.settings[tag.entry].connection)
        key = frozenset(wanting)
        if key not in self._audiences:
            self._audiences[key] = _Audience(tuple(sorted(key, key=self._order.__getitem__)))
        audience = self._audiences[key]
        observers = (self._observe,) if has_name and tag.name in self._watched else ()
        return _Route(state, audience, (*observers, *(p.receiver(tag) for p in audience.pipelines)))

    def _tend(self, state: TagState, now: Instant) -> None:
        """The work that only an occasional sample pays for."""
        self._tags.remember(state, now)
        if state not in self._ageing:
            self._check_age(state, now)

    def _check_age(self, state: TagState, now: Instant) -> None:
        self._ageing.discard(state)
        max_age = self._tags.max_age(state)
        if max_age is None:
            return
        if state.sample.quality == "bad":
            state.history_due = min(state.history_due, now.steady)  # the next good sample starts a timer
        elif (due := state.seen.steady + max_age) > now.steady:
            self._ageing.add(state)
            self._timers.at(due, partial(self._check_age, state))
        else:
            self._spoil([state], now)

    def _spoil(self, states: list[TagState], now: Instant) -> None:
        states = [state for state in states if state.sample.quality != "bad"]
        for state in states:
            state.history_due = -math.inf
        self._deliver_together([Sample(s.sample.tag, None, "bad", now.wall, now.wall) for s in states], now)
        for state in states:
            state.history_due = -math.inf
