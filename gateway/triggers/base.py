"""The base classes of every trigger and of its settings."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self, TypeAlias

import msgspec

from connectors.contract import Json, Sample, Tag
from connectors.settings import Settings, TagSettings, ValueSettings
from gateway.core.clock import Instant
from gateway.core.expressions import Expression
from gateway.core.steps import Step, StepHost
from gateway.triggers.gate import Gate

Receiver: TypeAlias = Callable[[Sample, Instant], None]


def alarm_key(tag: str, *episode: Json) -> str:
    """Names one alarm of one tag, and no earlier or later one."""
    return msgspec.json.encode([tag, *episode]).decode()


def tag_of(alarm: str) -> str:
    return str(msgspec.json.decode(alarm)[0])


class Awaited(NamedTuple):
    """A tag without whose value an alarm cannot be judged."""

    tag: str
    is_holding_up: bool
    """Whether the alarm would act though this tag stays the same, so that its next change comes too late."""
    needs_live: bool = False
    """Whether a retained value will not do, since it would raise or clear the alarm."""


class Trigger(Step):
    """Starts a pipeline, by sending messages with `host.emit` under the node name `trigger`."""

    has_one_alarm_a_tag = True
    """Whether a tag's new alarm means that its last no longer stands."""
    gate: Gate | None = None
    """What says when it is watching. None if it always is."""

    def receiver(self, tag: Tag) -> Receiver:
        """What to call with each sample of one tag. It holds that tag's state, so no sample pays a lookup.

        Asked once for each selected tag: before `start` for a fixed tag, and on its first sample for a
        member of a family. A server may add a unit or a range later: `sample.tag` has the latest.
        """
        raise TypeError(f"{type(self).__name__} selects no tags")

    def take_over(self, earlier: Self) -> None:
        """Carry on the timers of the trigger that a reload replaces with this one. Called first of all."""

    def expect_current(self, tag: Tag, settings: TagSettings) -> bool:
        """Whether it wants a tag's current sample, as `initial`, now that a reload edited its pipeline."""
        return True

    def take_missed(self, tag: Tag, standing: Sequence[Sample]) -> list[Sample]:
        """Which of a tag's standing alarms it is to be given. Asked after each reload and reconnect."""
        return []

    def forget(self, tag: Tag) -> bool:
        """Drop the state and timers of a family's member, and say whether it had an alarm raised or timed.

        From now on `save` gives None for its name. If it speaks again, `receiver` is asked again.
        """
        return False

    def why_not_watching(self, now: Instant) -> str | None:
        why = self.gate and self.gate.why_shut(now)
        return f"Not watching: {why}." if why else None

    def awaited(self, now: Instant) -> Iterable[Awaited]:
        """The tags for want of which it cannot judge an alarm now."""
        return ()

    def unheard(self) -> list[str]:
        """The tags that it has saved state for and has not been asked a `receiver` for, the oldest first."""
        return []

    def raised(self) -> list[tuple[str | None, float | None]]:
        """The tag of each alarm that stands, and the wall time at which it began."""
        return []

    def alarm_of(self, result: Json) -> str | None:
        """The key of the alarm that one of its messages raised, given that message's result as JSON."""
        return None

    def is_outdated(self, result: Json) -> bool:
        """Whether the alarm that one of its messages raised has since cleared, or one it cleared is back."""
        return False

    def fire_standing_again(self, alarm: str, now: Instant) -> bool | None:
        """Send an alarm whose run came to nothing once more, if it still stands, and say whether it did.

        None means that only live data can tell, and there is none yet.
        """
        return False


class TriggerSettings(Settings):
    """The base of every trigger's settings, and what `check` and the runtime ask about one."""

    type: str

    def selectors(self) -> Sequence[str]:
        """The tag names, globs and families whose samples it wants."""
        return ()

    def expressions(self) -> list[Expression]:
        """Those that it judges as samples come."""
        return []

    def gate_expressions(self) -> list[Expression]:
        """Those that say when it is watching."""
        return []

    def gate_tags(self) -> list[str]:
        return [name for expression in self.gate_expressions() for name in expression.keys_of("$tags")]

    @property
    def watches_silence(self) -> bool:
        """Whether its messages are about its tags' silence, and so rest on no value of theirs."""
        return any(expression.reads_age for expression in self.expressions())

    @property
    def pauses_for_writes(self) -> bool:
        """Whether it stops watching while the plant responds to a write of the gateway's own."""
        return False

    @property
    def passes_samples(self) -> bool:
        """Whether each message is a sample, whose value stands for the tag's until the next message."""
        return False

    @property
    def needs_repeats(self) -> bool:
        """Whether a sample matters to it even if it says the same as the last."""
        return True

    def objection_to(self, tag: TagSettings, value: ValueSettings) -> str | None:
        """Why it could never use a selected tag's values, if the config shows that."""
        return None

    def most_per_hour(self, tags: float) -> float | None:
        """The most messages that it can send given that many tags, or None if nothing limits it."""
        return None

    @abstractmethod
    def build(self, host: StepHost) -> Trigger: ...
