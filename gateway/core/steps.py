"""A step is a trigger or a stream node. Steps are synchronous, and read no clock and no socket."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, Protocol

from connectors.contract import Sample, Tag
from connectors.settings import TagSettings
from gateway.core.clock import Instant
from gateway.core.device_clock import DeviceClock
from gateway.core.message import Message
from gateway.core.tag_problem import TagProblem
from gateway.core.timers import Timer


class LogEntry(NamedTuple):
    """A piece of a step's saved state: a snapshot of all of it, or what has changed since."""

    data: bytes | None
    """None only in the snapshot of a step that holds nothing."""
    is_snapshot: bool
    """It replaces all the step's earlier entries. The first entry of a step is always one."""


class StepHost(Protocol):
    """What the runtime offers to a trigger or a node."""

    @property
    def pipeline(self) -> str: ...

    @property
    def name(self) -> str:
        """The node's name, or `trigger`."""

    @property
    def leads_to_run(self) -> bool:
        """Whether a message sent from here can reach a slow node. A node may ask once it has started."""

    @property
    def runs_started(self) -> int:
        """On a trigger, grows with each message of the pipeline that reaches a slow node."""

    @property
    def unusable(self) -> TagProblem:
        """The tags whose values it cannot use. While there are any, that is a standing problem."""

    def tag(self, name: str, /) -> Sample | None:
        """A tag's current sample: what expressions see as `$tags`."""

    def tag_settings(self, name: str, /) -> TagSettings | None:
        """The entry that a tag comes from."""

    def clock_of(self, name: str, /) -> DeviceClock:
        """What says how late a tag's samples are. It must be asked about each as it comes."""

    def is_member(self, tag: Tag, /) -> bool:
        """Whether its entry is a family that can give it, even if it has sent nothing yet."""

    def emit(self, message: Message, now: Instant) -> None:
        """Send a message on from here."""

    def at(self, steady: float, callback: Callable[[Instant], None]) -> Timer:
        """Call back at a steady time, unless the pipeline has stopped by then."""

    def drop(self, reason: str, count: int = 1) -> None:
        """Count messages that were held back or let go as configured, under a short fixed reason."""

    def lose(self, reason: str, detail: str) -> None:
        """Count a message that should have been handled. People are told."""

    def changed(self, key: str) -> None:
        """What `save(key)` returns must be on disk before the input that caused it is acknowledged."""

    def changed_lazily(self, key: str, now: Instant) -> None:
        """As `changed`, but nothing waits for it: it goes with the next run, or within a minute."""

    def logged(self) -> None:
        """What `log_entry` returns must be on disk before the input that caused it is acknowledged."""

    def commit_before_forwarding(self) -> None:
        """Have forwards wait until all that has happened so far is on disk, and they with it."""

    def paused(self, tags: Collection[str], now: Instant, /) -> None:
        """A trigger has stopped passing these tags' samples, so the buffers behind it must hold no value."""

    def downtime(self, now: Instant) -> float:
        """Seconds so far in which a link that feeds this pipeline was down. Only differences count."""


class Step:
    """The behaviour of a trigger or a stream node.

    Its state is saved by key if a change rewrites little, and as a log if the state is much larger than
    a change to it.
    """

    def start(self, now: Instant) -> None:
        """Called once, after every `restore` and before the first input."""

    def save(self, key: str) -> bytes | None:
        """None forgets the key."""
        return None

    def unreported_changes(self) -> Iterable[str]:
        """The keys that must be saved with a run, though the host has not yet been told of their change."""
        return ()

    def restore(self, key: str, saved: bytes, now: Instant) -> None:
        """Take up what `save` gave. The settings may have been edited since."""

    def log_entry(self, as_snapshot: bool) -> LogEntry | None:
        """What has happened since the last call, or a snapshot, which it may also choose by itself."""
        return None

    def replay(self, entries: Iterator[bytes], now: Instant) -> None:
        """Take up a snapshot and the entries after it. The settings may have been edited since."""

    def explain(self, now: Instant) -> str | None:
        """One sentence on what it is waiting for, for someone asking why nothing has fired."""
        return None
