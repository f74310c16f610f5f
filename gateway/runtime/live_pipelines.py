"""The pipelines that are running now. A reload changes its contents, so whoever holds it stays up to date."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from connectors.contract import Json, Tag
from gateway.config.model import PipelineSettings
from gateway.core.calls import Caller
from gateway.core.failure import Failure
from gateway.core.message import TRIGGER, Message
from gateway.core.problems import ReportProblem
from gateway.core.timers import Timers
from gateway.nodes.services import Services
from gateway.runtime.downtime import Downtime
from gateway.runtime.group_commit import GroupCommit
from gateway.runtime.pipeline import Pipeline, StartRun
from gateway.runtime.running_step import RunningStep, StepWiring
from gateway.tags.table import TagTable


class LivePipelines(Mapping[str, Pipeline]):
    """Builds the pipelines of each config, and finds them by name."""

    def __init__(
        self, tags: TagTable, downtime: Downtime, timers: Timers, commits: GroupCommit, report: ReportProblem
    ) -> None:
        self._tags = tags
        self._downtime = downtime
        self._timers = timers
        self._commits = commits
        self._report = report
        self._by_name: dict[str, Pipeline] = {}

    def __getitem__(self, name: str) -> Pipeline:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def named(self, name: str) -> Pipeline:
        """The pipeline that a person has asked for. Raises Failure."""
        if name not in self:
            known = ", ".join(self) or "none"
            raise Failure("NOT_FOUND", f"there is no pipeline {name!r:.80}; the pipelines are: {known}")
        return self[name]

    def steps(self) -> Iterator[RunningStep]:
        return (step for pipeline in self._by_name.values() for step in pipeline)

    def replace(
        self, wanted: Mapping[str, PipelineSettings], services: Services, start_run: StartRun
    ) -> set[Pipeline]:
        """Take up a config's pipelines, and return those that are new or edited. The rest carry on."""
        old, self._by_name, edited = self._by_name, {}, set()
        for name, settings in wanted.items():
            pipeline = old.get(name)
            if pipeline and pipeline.settings == settings and not pipeline.has_lost_tags():
                pipeline.rebuild_slow_nodes(services)
                pipeline.buffers.announce()  # a tag may have been edited
            else:
                wiring = self.wiring(name, settings.default_variables())
                edited.add(pipeline := Pipeline(settings, wiring, services, start_run, pipeline))
            self._by_name[name] = pipeline
        return edited

    def wiring(self, pipeline: str, defaults: Mapping[str, Json]) -> StepWiring:
        return StepWiring(
            pipeline,
            defaults,
            self._tags.get,
            self._tags.settings_of,
            self._tags.clocks.of,
            self._is_member,
            partial(self._downtime.of, pipeline),
            lambda tags, now: self[pipeline].buffers.forget(tags, now),
            self._timers,
            self._commits,
            self._report,
        )

    def _is_member(self, tag: Tag) -> bool:
        entry = self._tags.settings.get(tag.entry)
        return entry is not None and entry.may_give(tag.entry, tag.name)

    def is_outdated(self, caller: Caller) -> bool:
        """Whether the alarm that set a run off has since cleared, or come back."""
        pipeline, result = self.get(caller.pipeline or ""), caller.trigger
        return pipeline is not None and isinstance(result, dict) and pipeline.trigger.is_outdated(result)

    @contextmanager
    def tap(self, pipeline: str, node: str | None, listener: Callable[[Message], None]) -> Iterator[None]:
        """Call `listener`, which must be quick, with each output of one node, or of every node."""
        steps = [step for step in self.named(pipeline) if node in (None, step.name)]
        if not steps:
            known = ", ".join([TRIGGER, *self[pipeline].steps])
            raise Failure("NOT_FOUND", f"{pipeline} has no node {node!r}; it has: {known}")
        for step in steps:
            step.taps.append(listener)
        try:
            yield
        finally:
            for step in steps:
                step.taps.remove(listener)
