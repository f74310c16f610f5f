"""What a buffer holds while it is open. All of it can be saved."""

from dataclasses import dataclass, field

import msgspec

from connectors.contract import Json
from gateway.core.clock import Instant
from gateway.core.message import Message, Origin, WriteMode, strictest
from gateway.nodes.summary import TAG_BYTES, TagSummary, readings


@dataclass(slots=True)
class Pane:
    """A stretch of time that is dropped as a whole. Only a sliding window has more than one."""

    opened: Instant
    downtime: float
    """What `StepHost.downtime` stood at when it opened."""
    count: int = 0
    size: int = 0
    tags: dict[str, TagSummary] = field(default_factory=dict)
    samples: list[msgspec.Raw] = field(default_factory=list)
    retained: int = 0
    """How many of its messages were no events."""
    replayed: bool = False
    ceiling: WriteMode = "allow"
    depth: int = 0

    def note(self, origin: Origin) -> None:
        self.retained += origin.retained
        self.replayed |= origin.replayed
        self.ceiling = strictest(self.ceiling, origin.ceiling)
        self.depth = max(self.depth, origin.depth)

    def summarise(self, message: Message, now: Instant) -> int:
        """Returns the bytes by which the pane grew."""
        grown = 0
        for name, value, quality, unit in readings(message):
            if name not in self.tags:
                self.tags[name] = TagSummary()
                grown += TAG_BYTES + len(name)
            summary = self.tags[name]
            summary.unit = unit
            grown += summary.add(value, quality, now)
        return grown


@dataclass(slots=True)
class Window:
    """The open buffer for one value of `by`."""

    key: Json
    panes: list[Pane]
    due: float | None
    """The steady time at which its newest pane ends."""
    touched: Instant
    last: Message | None = None
    count: int = 0
    size: int = 0
    overdue: float = 0.0
    """How long the gateway was away after `due`: downtime for the windows that overlap this one."""

    def origin(self, now: Instant) -> Origin:
        panes = self.panes
        return Origin(
            now,
            replayed=any(pane.replayed for pane in panes),
            retained=0 < self.count == sum(pane.retained for pane in panes),
            ceiling=strictest(*(pane.ceiling for pane in panes)),
            depth=max(pane.depth for pane in panes),
            echo_of=self.last.origin.echo_of if self.last else (),
        )

    def tags(self) -> dict[str, Json]:
        merged = self.panes[0].tags
        if len(self.panes) > 1:
            merged = {}
            for pane in self.panes:
                for name, summary in pane.tags.items():
                    if name not in merged:
                        merged[name] = TagSummary()
                    merged[name].absorb(summary)
        return {name: summary.as_json() for name, summary in merged.items()}

    def samples(self) -> list[Json]:
        return [msgspec.json.decode(sample) for pane in self.panes for sample in pane.samples]

    def keep(self, panes: list[Pane]) -> None:
        self.panes = panes
        self.count, self.size = sum(pane.count for pane in panes), sum(pane.size for pane in panes)
        if not self.count:
            self.last = None
