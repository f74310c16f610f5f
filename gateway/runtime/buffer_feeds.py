"""Tells a pipeline's buffers what feeds them, so that they know how long a value holds."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, cast

from gateway.config.model import PipelineSettings
from gateway.core.clock import Instant
from gateway.core.selection import Selection
from gateway.nodes.buffer.settings import BufferSettings
from gateway.runtime.running_step import Relay, RunningStep, StepWiring

if TYPE_CHECKING:
    from gateway.nodes.buffer.buffering import Buffer


class BufferFeeds:
    """One pipeline's buffers, and which of them get its trigger's samples as they come."""

    def __init__(self, settings: PipelineSettings, steps: Mapping[str, RunningStep], slow: set[str]) -> None:
        """A buffer is fed by samples if the trigger passes them, and no node on the way delays them."""
        names = [name for name, node in settings.nodes.items() if isinstance(node, BufferSettings)]
        buffers = {name: cast("Buffer", steps[name].behaviour) for name in names}
        graph = settings.graph()
        self._buffers = buffers
        self._is_behind_others = {name for name in buffers if graph.upstream[name]}
        self._fed_by_samples = {
            name
            for name in buffers
            if settings.trigger.passes_samples and graph.upstream[name].isdisjoint(slow | buffers.keys())
        }
        self._selection = Selection(settings.trigger.selectors())

    def announce(self) -> None:
        for name, buffer in self._buffers.items():
            buffer.follow(self._selection if name in self._fed_by_samples else None)

    def lookouts(self, wiring: StepWiring) -> list[RunningStep]:
        """Steps to be given each message of the trigger last, for the buffers that it may not reach."""
        names = sorted(self._fed_by_samples & self._is_behind_others)
        return [RunningStep(wiring, name, "buffer", self._lookout) for name in names]

    def forget(self, tags: Collection[str], now: Instant) -> None:
        for name in self._fed_by_samples:
            self._buffers[name].forget(tags, now)

    def _lookout(self, step: RunningStep) -> Relay:
        return Relay(self._buffers[step.name].passed_by)
