"""What the gateway asks of a connection that carries messages on topics.

Only such a connection can take a `forward` node, a notification channel or a `publish` function.
In a topic filter, + stands for one level and # for all the rest.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import TypeVar

from connectors.settings import ConnectionSettings

T = TypeVar("T")


class BrokerSettings(ConnectionSettings):
    """The settings of a connection whose `Connector` has `telemetry`."""

    @property
    @abstractmethod
    def forward_limit_bytes(self) -> float:
        """Disk space for forwards that wait for the broker."""

    @abstractmethod
    def forward_objection(self, topic: str) -> str | None:
        """Why a forward may not go to this topic, if it may not."""

    @abstractmethod
    def forward_template_objection(self, start: str, is_whole: bool) -> str | None:
        """Why no forward could go to a topic that starts so, or with `is_whole` to just this one."""

    @abstractmethod
    def forwards_reaching(self, filters: Iterable[tuple[str, T]]) -> Iterator[tuple[str, list[T]]]:
        """Each of `forwardTopics` in order, with the values of the filters that it shares a topic with."""
