"""Defines a pane: the part of a buffer's window that a sliding window drops at one time."""

import msgspec
from msgspec import field

from gateway.core.clock import Instant
from gateway.core.message import Origin, WriteMode, strictest
from gateway.nodes.buffer.summary import TagSummary


class Pane(msgspec.Struct, gc=False):
    """The messages of one step of a window, or their summaries. Only a sliding window has more than one."""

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
    reach: float = 0.0
    """How long before it opened a late sample may be weighed from: time that no other window has."""
    reached: float = 0.0
    """How much of that one has taken up."""

    @property
    def start(self) -> Instant:
        return self.opened.after(-self.reached) if self.reached else self.opened

    def admit(self, taken: float) -> float:
        """The steady time from which a sample that was taken then counts in this pane."""
        early = min(self.opened.steady - taken, self.reach)
        self.reached = max(self.reached, early)
        return max(taken, self.opened.steady - self.reach)

    def note(self, origin: Origin) -> None:
        self.retained += origin.retained
        self.replayed |= origin.replayed
        self.ceiling = strictest(self.ceiling, origin.ceiling)
        self.depth = max(self.depth, origin.depth)
