"""What the `ai.*` nodes share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from connectors.contract import Json
from gateway.agent.question import Question, TurnLimits, Wording
from gateway.agent.settings import ModelChoice
from gateway.core.expressions import MessageTemplate, Template
from gateway.core.message import Message, plain
from gateway.core.steps import StepHost
from gateway.nodes.base import NodeSettings, SlowNode
from gateway.nodes.services import Services


class AskingSettings(TurnLimits, NodeSettings):
    """A node that asks a model."""

    system_prompt: MessageTemplate | None = None
    """The model's standing instructions. Keep changing values out of it, so that it can be cached."""
    user_message: MessageTemplate | None = None
    """What to ask. Without it, the node's whole input is sent as JSON."""

    def most_model_calls(self) -> int:
        return self.max_iterations


_Settings = TypeVar("_Settings", bound=AskingSettings)


@dataclass(frozen=True)
class AskingNode(SlowNode, Generic[_Settings]):
    settings: _Settings
    host: StepHost
    services: Services

    def question(
        self,
        choice: ModelChoice,
        message: Message,
        schema: Mapping[str, Json] | None,
        label: str | None = None,
    ) -> Question:
        system = self.wording(self.settings.system_prompt, message)
        user = self.wording(self.settings.user_message, message, otherwise=plain(message.result))
        return Question(*choice.account_and_model, system, user, schema, label=label)

    def wording(
        self,
        template: Template | None,
        message: Message,
        extra: Mapping[str, Json] | None = None,
        otherwise: Json = "",
    ) -> Wording:
        def text(insert: Callable[[Json], str]) -> str:
            if template is None or not template.source.strip():
                return insert(otherwise)
            return template.text(message, self.host.tag, extra, insert)

        return text
