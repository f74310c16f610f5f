"""The `sample` trigger, which passes every sample."""

from typing import Literal

from connectors.contract import Sample, Tag
from connectors.settings import TagSettings
from gateway.core.clock import Instant
from gateway.core.message import TRIGGER, Message, Origin
from gateway.core.steps import StepHost
from gateway.triggers.base import Receiver, Trigger
from gateway.triggers.last_passed import LastPassed
from gateway.triggers.tagged import TagTrigger, TagTriggerSettings


class SampleSettings(TagTriggerSettings):
    """Passes every sample."""

    type: Literal["sample"]

    @property
    def passes_samples(self) -> bool:
        return True

    def build(self, host: StepHost) -> Trigger:
        return (EverySampleTowardsRuns if host.leads_to_run else EverySample)(self, host)


class EverySample(TagTrigger):
    """Passes each sample on, and remembers nothing, for a pipeline that starts no runs."""

    def watch(self, tag: Tag) -> Receiver:
        return self._receive

    def _receive(self, sample: Sample, now: Instant) -> None:
        emit = self.emit
        emit(Message(TRIGGER, sample, Origin(now, sample.replayed, sample.retained)), now)

    def expect_current(self, tag: Tag, settings: TagSettings) -> bool:
        """A state is passed as it is on connecting. A message has been passed, or is from before its time."""
        return settings.is_found_on_connecting

    def explain(self, now: Instant) -> str:
        return "It passes every sample, and is waiting for the next."


class EverySampleTowardsRuns(EverySample):
    """Passes each live sample as an event. A state found on connecting is one only if it differs."""

    def __init__(self, settings: SampleSettings, host: StepHost) -> None:
        super().__init__(settings, host)
        self._last_passed = LastPassed(host, self.emit)
        self._bad: set[str] = set()

    def _receive(self, sample: Sample, now: Instant) -> None:
        last, name = self._last_passed, sample.tag.name
        if sample.quality == "bad":
            self._receive_bad(sample, now)
            return
        self._bad.discard(name)
        if sample.initial:
            last.send(sample, last.differs(sample), now)
        elif sample.historical or last.value(name) is None:
            super()._receive(sample, now)  # no state will be found that it could be compared with
        else:
            last.send(sample, True, now)

    def _receive_bad(self, sample: Sample, now: Instant) -> None:
        """A lost link gives one bad sample. More come from a device that is there, and are events."""
        if sample.tag.name in self._bad and not sample.initial:
            super()._receive(sample, now)
        else:
            self._bad.add(sample.tag.name)
            self._last_passed.send(sample, False, now)

    def forget(self, tag: Tag) -> bool:
        self._last_passed.forget(tag.name)
        self._bad.discard(tag.name)
        return super().forget(tag)

    def unheard(self) -> list[str]:
        return self._last_passed.unheard()

    def save_own(self, key: str) -> bytes | None:
        return self._last_passed.save(key)

    def restore_own(self, key: str, saved: bytes, now: Instant) -> None:
        self._last_passed.restore(key, saved)
