"""One running pipeline: its trigger and nodes, built and joined up."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from connectors.contract import Json, Tag
from gateway.config.model import PipelineSettings
from gateway.core.clock import Instant
from gateway.core.failure import Failure
from gateway.core.message import TRIGGER, Message
from gateway.core.selection import Selection
from gateway.nodes.base import SlowNode
from gateway.nodes.services import Services
from gateway.runtime.running_step import RunningStep, StepWiring
from gateway.triggers.base import Receiver

StartRun = Callable[[RunningStep, Message, Instant], None]


class Pipeline:
    def __init__(
        self, settings: PipelineSettings, wiring: StepWiring, services: Services, start_run: StartRun
    ):
        self.name = wiring.pipeline
        self.settings = settings
        self.selection = Selection(settings.trigger.selectors())
        self.connections: set[str] = set()
        """Those that its trigger's tags come by."""
        self.steps = {name: RunningStep(wiring, name, node.type) for name, node in settings.nodes.items()}
        self.slow_nodes: dict[str, SlowNode] = {}
        self.entrance = RunningStep(wiring, TRIGGER, settings.trigger.type)
        self.entrance.routes[None] = list(self.steps.values())[:1]
        self.trigger = self.entrance.behaviour = settings.trigger.build(self.entrance)
        self._receivers: dict[tuple[str, str], Receiver] = {}
        for name, step in self.steps.items():
            self._route(step)
            node = settings.nodes[name].build(step, services)
            if isinstance(node, SlowNode):
                self.slow_nodes[name] = node
                step.process = partial(start_run, step)
            else:
                step.behaviour, step.process = node, node.process

    def __iter__(self) -> Iterator[RunningStep]:
        yield self.entrance
        yield from self.steps.values()

    def rebuild_slow_nodes(self, services: Services) -> None:
        """After a reload they must use the new functions and accounts. They hold no state to lose."""
        for name in self.slow_nodes:
            node = self.settings.nodes[name].build(self.steps[name], services)
            assert isinstance(node, SlowNode)
            self.slow_nodes[name] = node

    def receiver(self, tag: Tag) -> Receiver:
        key = (tag.entry, tag.name)
        if key not in self._receivers:
            self._receivers[key] = self.trigger.receiver(tag)
        return self._receivers[key]

    def complete_variables(self, given: Mapping[str, Json]) -> dict[str, Json]:
        declared, variables = self.settings.variables, {**self.settings.default_variables(), **given}
        if unknown := [name for name in given if name not in declared]:
            known = ", ".join(declared) or "none"
            raise Failure("INVALID_INPUT", f"{self.name} has no variable {unknown[0]!r:.80}; it has: {known}")
        if missing := [name for name in declared if name not in variables]:
            raise Failure("INVALID_INPUT", f"{self.name} needs a value for: {', '.join(missing)}")
        return variables

    def as_json(self, now: Instant) -> dict[str, Json]:
        nodes = {
            name: {
                **self.steps[name].as_json(now),
                "label": node.label,
                "description": node.description,
                "next": node.next,
                "onError": node.on_error,
            }
            for name, node in self.settings.nodes.items()
        }
        return {
            "name": self.name,
            "label": self.settings.label,
            "description": self.settings.description,
            "trigger": self.entrance.as_json(now),
            "nodes": nodes,
        }

    def _route(self, step: RunningStep) -> None:
        node = self.settings.nodes[step.name]
        for outcome in (None, *node.outcomes()):
            step.routes[outcome] = [self.steps[name] for name in node.following(outcome)]
        step.on_error = [self.steps[name] for name in node.on_error]
