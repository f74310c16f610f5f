"""The `sample` trigger."""

from typing import Literal

from connectors.contract import Sample, Tag
from gateway.core.clock import Instant
from gateway.core.message import TRIGGER, Message, Origin
from gateway.core.steps import StepHost
from gateway.triggers.base import Receiver, Trigger
from gateway.triggers.tagged import TagTrigger, TagTriggerSettings


class SampleSettings(TagTriggerSettings):
    """Passes every sample."""

    type: Literal["sample"]

    def build(self, host: StepHost) -> Trigger:
        return EverySample(self, host)


class EverySample(TagTrigger):
    def watch(self, tag: Tag) -> Receiver:
        return self._receive

    def _receive(self, sample: Sample, now: Instant) -> None:
        self.emit(Message(TRIGGER, sample, Origin(now, sample.replayed, sample.retained)), now)

    def explain(self, now: Instant) -> str:
        return "It passes every sample, and is waiting for the next."
