"""What every trigger is."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

from connectors.contract import Json, Sample, Tag
from connectors.settings import Settings
from gateway.core.clock import Instant
from gateway.core.steps import Step, StepHost

Receiver: TypeAlias = Callable[[Sample, Instant], None]


class Trigger(Step):
    """Sends messages with `host.emit`, under the node name `trigger`."""

    def receiver(self, tag: Tag) -> Receiver:
        """What to call with each sample of one tag. It holds that tag's state, so no sample pays a lookup.

        Asked once for each selected tag: before `start` for a fixed tag, and on its first sample for a
        member of a family. A server may add a unit or a range later: `sample.tag` has the latest.
        """
        raise TypeError(f"{type(self).__name__} selects no tags")

    def fire_standing_again(self, lost: Json, now: Instant) -> bool:
        """Send one alarm once more if it still stands, and say whether it did.

        `lost` is the result of this trigger's earlier message, as JSON, whose run came to nothing.
        """
        return False


class TriggerSettings(Settings):
    type: str

    def selectors(self) -> Sequence[str]:
        """The tag names, globs and families whose samples it wants."""
        return ()

    def most_per_hour(self, tags: float) -> float | None:
        """The most messages that it can send given that many tags, or None if nothing limits it."""
        return None

    @abstractmethod
    def build(self, host: StepHost) -> Trigger: ...
