"""Ends a branch and names the run's outcome."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import model_validator

from gateway.core.clock import Instant
from gateway.core.expressions import MessageTemplate
from gateway.core.message import Message
from gateway.core.steps import StepHost
from gateway.nodes.base import NodeSettings, StreamNode
from gateway.nodes.services import Services
from gateway.notify.notice import one_line


class EndSettings(NodeSettings):
    """Ends a branch, and names the outcome that lists of runs show."""

    type: Literal["end"]
    """The kind of node."""
    outcome: MessageTemplate | None = None
    """A few words, such as `false alarm`. Without it, the node's name."""

    @model_validator(mode="after")
    def _is_last(self) -> Self:
        if self.next:
            raise ValueError("nothing follows an `end` node; remove `next`")
        return self

    def build(self, host: StepHost, services: Services) -> "EndNode":
        return EndNode(self, host)


@dataclass(frozen=True)
class EndNode(StreamNode):
    """A stream node, so that ending a fast branch with it does not make a run of every sample."""

    settings: EndSettings
    host: StepHost

    def process(self, message: Message, now: Instant) -> Message:
        named = self.settings.outcome
        outcome = one_line(named.text(message, self.host.tag, now=now)) if named else self.host.name
        return message.then(self.host.name, {"outcome": outcome}, {"runOutcome": outcome})
