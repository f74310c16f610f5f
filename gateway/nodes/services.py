"""The parts of the gateway that nodes are built with."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

from connectors.contract import Report, Row, Sample
from gateway.core.calls import Function
from gateway.core.clock import Clock

if TYPE_CHECKING:
    from gateway.agent.service import Agents
    from gateway.functions.workflows import Workflows
    from gateway.notify.notifier import Notifier
    from gateway.notify.reviews import Reviews
    from gateway.writes.executor import Executor


class Outlet(Protocol):
    """The way out to one broker."""

    def objection(self, topic: str) -> str | None:
        """Why nothing may be forwarded to this topic, if so."""

    def send(self, report: Report) -> bool:
        """At most once. False if it was dropped."""

    def keep(self, report: Report, size: int, /) -> None:
        """At least once and in order, through outages and restarts. `size` is about its bytes."""


LatestRow: TypeAlias = tuple[int, Row, str, Sample | None]
"""The time that a series' latest row came with, that row, the node that made it, and any sample it is of."""


class RowOutlet(Protocol):
    """The way out to one historian."""

    @property
    def latest(self) -> Mapping[str, dict[Hashable, LatestRow]]:
        """For any table, by series. All its forwards share this, so that none overwrites another's row."""

    def keep(self, row: Row, size: int, /) -> None:
        """As `Outlet.keep`."""

    def note_series(self, row: Row, /) -> None:
        """Take a tag's first row, and any with a new unit or labels. It gets a bad one at the next stop."""


@dataclass(frozen=True)
class Services:
    """All that a node may use beyond its host: the clock, outlets, functions, models and people."""

    clock: Clock
    outlets: Mapping[str, Outlet]
    historians: Mapping[str, RowOutlet]
    functions: Mapping[str, Function]
    workflows: "Workflows"
    agents: "Agents"
    writes: "Executor"
    reviews: "Reviews"
    notifier: "Notifier"
