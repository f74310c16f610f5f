"""What a buffer holds while it is open. All of it can be saved."""

from dataclasses import dataclass, field

import msgspec

from connectors.contract import Json, Sample
from gateway.core.clock import Instant
from gateway.core.message import Message, Origin, WriteMode, plain, strictest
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


class NextPane(msgspec.Struct, array_like=True, gc=False):
    """How a window moves on."""

    opened: Instant
    downtime: float
    due: float | None
    kept: int = 0
    """How many of the newest panes stay."""
    key: Json = None
    """The window's, if this is its first pane."""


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

    def add(self, message: Message, now: Instant, summarises: bool) -> int:
        """Returns the bytes by which the window grew."""
        pane, origin, sample = self.panes[-1], message.origin, message.result
        if not summarises:
            encoded = msgspec.json.encode(plain(sample))
            pane.samples.append(msgspec.Raw(encoded))
            grown = len(encoded) + 1
        elif type(sample) is Sample and type(sample.value) is not dict and sample.tag.name in pane.tags:
            grown = pane.tags[sample.tag.name].add(sample.value, sample.quality, now)
        else:
            grown = pane.summarise(message, now)
        if origin.replayed or origin.retained or origin.depth or origin.ceiling != "allow":
            pane.note(origin)
        pane.count += 1
        self.count += 1
        self.last, self.touched = message, now
        if grown:
            pane.size += grown
            self.size += grown
        return grown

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

    def turn(self, pane: NextPane, now: Instant) -> None:
        """Begin a new pane, and drop all but the newest of the others."""
        kept = self.panes[len(self.panes) - pane.kept :]
        for old in kept:
            old.downtime -= self.overdue
        self.panes = [*kept, Pane(pane.opened, pane.downtime)]
        self.count, self.size = sum(old.count for old in kept), sum(old.size for old in kept)
        self.due, self.touched, self.overdue = pane.due, now, 0.0
        if not self.count:
            self.last = None
