"""What triggers and stream nodes share. They are synchronous, and read no clock and no socket."""

from collections.abc import Callable
from typing import Protocol

from connectors.contract import Sample
from gateway.core.clock import Instant
from gateway.core.message import Message
from gateway.core.timers import Timer


class StepHost(Protocol):
    """What the runtime offers to a trigger or a node."""

    @property
    def pipeline(self) -> str: ...

    @property
    def name(self) -> str:
        """The node's name, or `trigger`."""

    def tag(self, name: str, /) -> Sample | None:
        """A tag's current sample: what expressions see as `$tags`."""

    def emit(self, message: Message, now: Instant) -> None:
        """Send a message on from here."""

    def at(self, steady: float, callback: Callable[[Instant], None]) -> Timer:
        """Call back at a steady time, unless the pipeline has stopped by then."""

    def drop(self, reason: str, count: int = 1) -> None:
        """Count messages that were lost or held back, under a short fixed reason."""

    def changed(self, key: str) -> None:
        """What `save(key)` returns must be on disk before the input that caused it is acknowledged."""

    def downtime(self, now: Instant) -> float:
        """Seconds so far in which a link that feeds this pipeline was down. Only differences count."""


class Step:
    """State that outlives a restart is split by key, so that a commit writes only what changed."""

    def start(self, now: Instant) -> None:
        """Called once, after every `restore` and before the first input."""

    def save(self, key: str) -> bytes | None:
        """None forgets the key."""
        return None

    def restore(self, key: str, saved: bytes, now: Instant) -> None:
        """Take up what `save` gave. The settings may have been edited since."""

    def explain(self, now: Instant) -> str | None:
        """One sentence on what it is waiting for, for someone asking why nothing has fired."""
        return None
