"""Works out who gets each tag's samples, once for a tag, so that no sample pays for it."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple, cast

from connectors.contract import Sample, Tag
from gateway.core.clock import Instant
from gateway.core.log import log
from gateway.core.selection import GlobIndex
from gateway.core.tag_problem import TagProblem
from gateway.runtime.pipeline import Pipeline
from gateway.runtime.sample_age import age_check, age_limit
from gateway.tags.calculated.calculator import Calculator
from gateway.tags.calculated.settings import sources_of
from gateway.tags.table import Recipients, TagState, TagTable
from gateway.triggers.base import Receiver


class _Demand(NamedTuple):
    """All that a tag's recipients depend on."""

    wanting: frozenset[Pipeline]
    affected: frozenset[Pipeline]
    """Those, and the pipelines that want a tag which is calculated from it."""
    connections: tuple[str, ...]
    is_dated: bool
    max_age: float | None
    is_watched: bool
    is_input: bool
    is_paced: bool
    """Whether a write may rest on its last value, and only its pace could show that it has fallen silent."""

    @property
    def age_limit(self) -> float:
        return age_limit(self.max_age, self.affected) if self.is_dated else math.inf


class _Recipients(Recipients):
    """Who gets a tag's samples, in order."""

    __slots__ = ("observers", "pipelines")

    def __init__(
        self,
        pipelines: Sequence[Pipeline],
        observers: Iterable[Receiver | None],
        age_check: Receiver | None,
        is_input: bool,
    ) -> None:
        super().__init__(age_check, is_input)
        self.pipelines = pipelines
        self.observers = tuple(filter(None, (age_check, *observers)))
        """They see a sample before any trigger does."""


class Routing:
    """Routes tags to the pipelines of one config, to the calculator and to the watcher of write targets."""

    def __init__(
        self,
        tags: TagTable,
        calculator: Calculator,
        observe: Receiver,
        mistimed: TagProblem,
        pipelines: Sequence[Pipeline] = (),
        watched: Collection[str] = (),
    ) -> None:
        """`observe` sees the samples of `watched` tags. Each pipeline's connections are found anew."""
        judged = [name for pipeline in pipelines for name in pipeline.joined_tags()]
        self.joined = {*calculator.joined, *sources_of(judged, tags.settings)}
        """The devices' tags that an expression reads along with another, or that a gate must agree with."""
        relied_on = (name for pipeline in pipelines for name in pipeline.relied_on)
        self._relied_on = frozenset(sources_of(relied_on, tags.settings))
        self._relies_on_all = any(pipeline.reads_any_tag for pipeline in pipelines)
        self._tags = tags
        self._calculator = calculator
        self._observe = observe
        self._mistimed = mistimed
        self._watched = watched
        self._shared: dict[_Demand, _Recipients] = {}
        self._order = {pipeline: place for place, pipeline in enumerate(pipelines)}
        self._by_glob = GlobIndex((pipeline.selection, pipeline) for pipeline in pipelines)
        self._by_name: dict[str, list[Pipeline]] = defaultdict(list)
        for pipeline in pipelines:
            pipeline.connections.clear()
            for name in pipeline.selection.names.union(pipeline.gate_tags):
                self._by_name[name].append(pipeline)
                pipeline.connections.update(self._connections_of(name))  # a family may have no member yet

    def named(self) -> list[str]:
        """The tags and families that the config asks for by name."""
        return [*self._watched, *self._by_name, *self._calculator.fed_by]

    def route(self, state: TagState, tag: Tag, has_name: bool) -> None:
        """Tell a tag's state where its samples go. Of namesakes, only the one that `has_name` goes by it."""
        demand = self._demand(tag, has_name)
        recipients = self._shared.get(demand) or self._add_recipients(demand)
        receivers = recipients.observers
        for pipeline in recipients.pipelines:
            if pipeline.gate_tags:
                self.joined.update(sources_of([tag.name], self._tags.settings))
            receivers += (pipeline.receiver(tag),)
        state.recipients = recipients
        state.receive = receivers[0] if len(receivers) == 1 else partial(_fan_out, recipients, receivers)

    def tally(self) -> int:
        """Bring each trigger's count of samples up to date, and return how many came since the last time."""
        total = 0
        for recipients in self._shared.values():
            for pipeline in recipients.pipelines:
                pipeline.entrance.received += recipients.samples
            total += recipients.samples
            recipients.samples = 0
        return total

    def is_paced(self, name: str) -> bool:
        sample = self._tags.get(name)
        return sample is not None and self._demand(sample.tag, True).is_paced

    def is_age_checked(self, name: str) -> bool:
        sample = self._tags.get(name)
        return sample is not None and self._demand(sample.tag, True).age_limit < math.inf

    def _demand(self, tag: Tag, has_name: bool) -> _Demand:
        settings = self._tags.settings[tag.entry]
        affected = wanting = self._wanting(tag, has_name)
        calculations = self._calculator.fed_by.get(tag.name, ()) if has_name else ()
        for calculation in calculations:
            affected |= self._wanting(calculation.tag, True)
        is_relied_on = (
            self._relies_on_all
            or tag.name in self._relied_on
            or any(each.writes_unapproved for each in affected)
        )
        is_from_device = tag.name not in self._tags.calculations  # or else its inputs are checked
        return _Demand(
            wanting,
            affected,
            self._connections_of(tag.entry),
            settings.is_dated and is_from_device,
            settings.max_age,
            has_name and tag.name in self._watched,
            bool(calculations),
            has_name and is_relied_on and is_from_device and settings.may_fall_silent,
        )

    def _add_recipients(self, demand: _Demand) -> _Recipients:
        for pipeline in demand.affected:
            pipeline.connections.update(demand.connections)
        recipients = self._shared[demand] = _Recipients(
            sorted(demand.wanting, key=self._order.__getitem__),
            (
                self._observe if demand.is_watched else None,
                self._tags.paces.note if demand.is_paced else None,
                self._calculator.receive if demand.is_input else None,
            ),
            age_check(demand.age_limit, self._tags.clocks, self._mistimed)
            if demand.age_limit < math.inf
            else None,
            demand.is_input,
        )
        return recipients

    def _wanting(self, tag: Tag, has_name: bool) -> frozenset[Pipeline]:
        wanting = frozenset(self._by_name.get(tag.entry, ()))
        if has_name:
            return wanting.union(self._by_name.get(tag.name, ()), self._by_glob.matching(tag.name))
        return wanting

    def _connections_of(self, entry: str) -> tuple[str, ...]:
        """The connection that an entry's tags come by, or for a calculated tag those of its inputs."""
        settings = self._tags.settings
        if entry in settings and entry not in self._tags.calculations:
            return (settings[entry].connection,)
        sources = (
            settings.get(name) or self._tags.settings_of(name) for name in sources_of([entry], settings)
        )
        return tuple(source.connection for source in sources if source)


def triggers_among(recipients: Recipients, tag: Tag) -> list[tuple[Pipeline, Receiver]]:
    """Each pipeline among a routed tag's recipients, with what takes the tag's samples there."""
    return [(pipeline, pipeline.receiver(tag)) for pipeline in cast(_Recipients, recipients).pipelines]


def blame(recipients: Recipients, tag: Tag, receive: Receiver, error: Exception) -> None:
    """Count an error against the pipeline whose receiver raised it."""
    for pipeline, receiver in triggers_among(recipients, tag):
        if receiver is receive:
            pipeline.entrance.count_failure(error)
            return
    log.error("could not watch a write target", exc_info=error)


def _fan_out(
    recipients: Recipients, receivers: tuple[Receiver, ...], sample: Sample, now: Instant, /
) -> None:
    for receive in receivers:
        try:
            receive(sample, now)
        except Exception as error:
            blame(recipients, sample.tag, receive, error)
