"""One running pipeline: its trigger and nodes, built and joined up."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import cast

from connectors.contract import Json, Tag
from gateway.config.model import PipelineSettings
from gateway.config.walk import find
from gateway.core.clock import Instant, iso
from gateway.core.expressions import Template
from gateway.core.failure import Failure
from gateway.core.message import TRIGGER, Message, plain
from gateway.core.selection import Selection
from gateway.core.steps import Step
from gateway.core.tag_map import TagMap
from gateway.nodes.base import SlowNode
from gateway.nodes.buffer.settings import BufferSettings
from gateway.nodes.services import Services
from gateway.runtime.buffer_feeds import BufferFeeds
from gateway.runtime.running_step import SAVE_TRIGGER_WITHIN, SAVE_WITHIN, Relay, RunningStep, StepWiring
from gateway.tags.table import TagTable
from gateway.triggers.base import Receiver, Trigger

MOST_RAISED_SHOWN = 20

StartRun = Callable[[RunningStep, Message, Instant], None]


class Pipeline:
    """Holds a trigger's step and its nodes' steps, and the routes between them."""

    def __init__(
        self,
        settings: PipelineSettings,
        wiring: StepWiring,
        services: Services,
        start_run: StartRun,
        earlier: "Pipeline | None" = None,
    ):
        """`earlier` is what a reload has edited into this. Its unedited steps carry on as they are."""
        self.name = wiring.pipeline
        self.settings = settings
        self.selection = Selection(settings.trigger.selectors())
        self.gate_tags = settings.trigger.gate_tags()
        self.connections: set[str] = set()
        """Those that its trigger's tags come by."""
        modes = (getattr(node, "write_mode", None) for node in settings.nodes.values())
        self.writes_unapproved = any(mode in ("allow", "shadow") for mode in modes)
        templates = find(Template, settings) if self.writes_unapproved else ()
        own = settings.trigger.expressions()  # whose messages say which tags they have read
        self.relied_on = {
            name
            for _, each in templates
            if not (each.reads_age or each in own)
            for name in each.keys_of("$tags")
        }
        """If it does, the tags whose last values its gate and its nodes read."""
        self.reads_any_tag = self.writes_unapproved and any(
            node.most_model_calls() and node.tools() for node in settings.nodes.values()
        )
        """Whether a model that may write without approval has tools with which to look at the plant."""
        self.steps: dict[str, RunningStep] = {}
        self.slow_nodes: dict[str, SlowNode] = {}
        self._wiring = wiring
        self._start_run = start_run
        self._receivers: TagMap[Receiver] = TagMap()
        for name in settings.nodes:
            self._add_node(name, services, earlier)
        for step in self.steps.values():
            self._route(step)
        self._mark_ways_to_runs()
        self.buffers = BufferFeeds(settings, self.steps, set(self.slow_nodes))
        self.buffers.announce()
        self.entrance = self._trigger_step(earlier)
        """The trigger's step."""
        self.trigger = cast(Trigger, self.entrance.behaviour)
        self.entrance.routes[None] = [*list(self.steps.values())[:1], *self.buffers.lookouts(wiring)]

    def __iter__(self) -> Iterator[RunningStep]:
        yield self.entrance
        yield from self.steps.values()

    def rebuild_slow_nodes(self, services: Services) -> None:
        """Give them the functions and accounts of a reload. They hold no state to lose."""
        for name in self.slow_nodes:
            node = self.settings.nodes[name].build(self.steps[name], services)
            assert isinstance(node, SlowNode)
            self.slow_nodes[name] = node

    def joined_tags(self) -> set[str]:
        """The tags that its trigger or a batch judges along with another."""
        nodes = self.settings.nodes.values()
        batches = [node.batch for node in nodes if isinstance(node, BufferSettings) and node.batch]
        read = [each.keys_of("$tags") for each in (*self.settings.trigger.expressions(), *batches)]
        return {name for names in read if len(names) > 1 for name in names}

    def grounds_of(self, message: Message) -> tuple[set[str], set[str]]:
        """The tags that a message rests on, and its connections if it does not say which of their tags."""
        if self.settings.trigger.watches_silence or not self.settings.trigger.selectors():
            return self.relied_on, set()
        steps = (self.steps.get(each.node) for each in message.chain())
        if any(step and step.kind == "buffer" for step in steps):
            return self.relied_on, self.connections
        first = message.find(TRIGGER)
        result = plain(first.result) if first else {}
        read = result["tags"] if self.settings.trigger.expressions() else filter(None, [result.get("tag")])
        tags = {*read}
        return self.relied_on | tags, set() if tags else self.connections

    def receiver(self, tag: Tag) -> Receiver:
        receive = self._receivers.get(tag)
        if receive is None:
            receive = self._receivers[tag] = self.trigger.receiver(tag)
        return receive

    def watched_among(self, tags: Iterable[Tag]) -> list[Tag]:
        return [tag for tag in tags if tag in self._receivers]

    def forget(self, tags: list[Tag], now: Instant) -> list[str]:
        """Drop all that it holds for these members of a family, and return those with an open alarm."""
        alarmed = []
        for tag in tags:
            self._receivers.pop(tag)
            if self.trigger.forget(tag):
                alarmed.append(tag.name)
            self.entrance.changed_lazily(tag.name, now)
        names = {tag.name for tag in tags}
        self.entrance.unusable.keep_only(lambda name: name not in names)
        self.buffers.forget(names, now)
        return alarmed

    def has_lost_tags(self) -> bool:
        """Whether a reload has taken away a tag that its trigger watches, which would seem to fall silent."""
        return any(self._wiring.tag(name) is None for name in self._receivers.names())

    def complete_variables(self, given: Mapping[str, Json]) -> dict[str, Json]:
        declared, variables = self.settings.variables, {**self.settings.default_variables(), **given}
        if unknown := [name for name in given if name not in declared]:
            known = ", ".join(declared) or "none"
            raise Failure("INVALID_INPUT", f"{self.name} has no variable {unknown[0]!r:.80}; it has: {known}")
        if missing := [name for name in declared if name not in variables]:
            raise Failure("INVALID_INPUT", f"{self.name} needs a value for: {', '.join(missing)}")
        return variables

    def as_json(self, now: Instant, link_faults: Mapping[str, str], tags: TagTable) -> dict[str, Json]:
        nodes = {
            name: {
                **self.steps[name].as_json(now),
                "label": node.label,
                "description": node.description,
                "next": node.next,
                "lastBranches": [outcome for outcome in node.outcomes() if not node.following(outcome)],
                "onError": node.on_error,
            }
            for name, node in self.settings.nodes.items()
        }
        return {
            "name": self.name,
            "label": self.settings.label,
            "description": self.settings.description,
            "trigger": self._trigger_as_json(now, self._lack_of_data(link_faults, tags)),
            "nodes": nodes,
        }

    def _trigger_as_json(self, now: Instant, lack_of_data: str | None) -> dict[str, Json]:
        step, not_watching = self.entrance.as_json(now), self.trigger.why_not_watching(now)
        sentences = [not_watching, lack_of_data] if not_watching else [lack_of_data, step["explanation"]]
        return step | {
            "watching": not_watching is None,
            "explanation": " ".join(filter(None, sentences)) or None,
            "raised": [
                {"tag": tag, "since": since and iso(since)}
                for tag, since in self.trigger.raised()[:MOST_RAISED_SHOWN]
            ],
        }

    def _lack_of_data(self, link_faults: Mapping[str, str], tags: TagTable) -> str | None:
        if down := sorted(self.connections & link_faults.keys()):
            return f"The link to {down[0]} is down ({link_faults[down[0]]})."
        samples = (tags.get(name) for name in self._receivers.names())
        if bad := [sample for sample in samples if sample and tags.has_quality(sample, "bad")]:
            others = f", and so are {len(bad) - 1:,} more" if len(bad) > 1 else ""
            return f"{bad[0].tag.name} is bad ({bad[0].cause or 'no cause was given'}){others}."
        return self.entrance.unusable.text

    def _add_node(self, name: str, services: Services, earlier: "Pipeline | None") -> None:
        settings = self.settings.nodes[name]
        if earlier and earlier.can_pass_on_node(name, self.settings):
            self.steps[name] = earlier.steps[name]
            return
        step = RunningStep(self._wiring, name, settings.type, partial(self._build_node, services))
        step.count_on_from(earlier.steps.get(name) if earlier else None)
        self.steps[name] = step

    def _build_node(self, services: Services, step: RunningStep) -> Step:
        node = self.settings.nodes[step.name].build(step, services)
        if not isinstance(node, SlowNode):
            return node
        self.slow_nodes[step.name] = node
        return Relay(partial(self._reach_slow_node, step))

    def _trigger_step(self, earlier: "Pipeline | None") -> RunningStep:
        settings = self.settings.trigger
        leads_to_run = any(step.leads_to_run for step in list(self.steps.values())[:1])
        if earlier and earlier.can_pass_on_trigger(self.settings, leads_to_run):
            self._receivers = earlier._receivers  # noqa: SLF001
            return earlier.entrance

        def build(step: RunningStep) -> Trigger:
            trigger = settings.build(step)
            if earlier and type(earlier.trigger) is type(trigger):
                trigger.take_over(earlier.trigger)
            return trigger

        save_within = SAVE_TRIGGER_WITHIN if leads_to_run else SAVE_WITHIN
        step = RunningStep(self._wiring, TRIGGER, settings.type, build, leads_to_run, save_within)
        step.count_on_from(earlier.entrance if earlier else None)
        return step

    def can_pass_on_node(self, name: str, edited: PipelineSettings) -> bool:
        """Whether a stream node can run on after an edit. It holds the variables' defaults too."""
        is_same = self.settings.nodes.get(name) == edited.nodes[name]
        return is_same and self.settings.variables == edited.variables and name not in self.slow_nodes

    def can_pass_on_trigger(self, edited: PipelineSettings, leads_to_run: bool) -> bool:
        is_same = self.settings.trigger == edited.trigger and self.settings.variables == edited.variables
        return is_same and self.entrance.leads_to_run == leads_to_run and not self.has_lost_tags()

    def _reach_slow_node(self, step: RunningStep, message: Message, now: Instant) -> None:
        self.entrance.runs_started += 1
        self._start_run(step, message, now)

    def _route(self, step: RunningStep) -> None:
        node = self.settings.nodes[step.name]
        step.branches = {outcome: step.branches.get(outcome, 0) for outcome in node.outcomes()}
        for outcome in (None, *node.outcomes()):
            step.routes[outcome] = [self.steps[name] for name in node.following(outcome)]
        step.on_error = [self.steps[name] for name in node.on_error]

    def _mark_ways_to_runs(self) -> None:
        @cache
        def leads_to_run(name: str) -> bool:
            return name in self.slow_nodes or any(map(leads_to_run, self.settings.nodes[name].successors()))

        for name, step in self.steps.items():
            step.leads_to_run = leads_to_run(name)
