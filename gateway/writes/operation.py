"""Describes each function that writes, and the config as a whole, in the executor's terms."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from connectors.contract import Json, Rejected, Request
from connectors.settings import ConnectionSettings
from gateway.core.calls import Caller
from gateway.core.identity import RoleSettings
from gateway.core.message import WriteMode
from gateway.writes.settings import Approval, Expect, Interlock, Limits, ReadBack

SEND_WINDOW = 1.0
"""Seconds from the start of the last check within which the bytes leave, or never do."""
_DAY = 86_400.0


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


class RejectedWith(Rejected):
    """A refusal whose answer is worth keeping, such as an HTTP error's body."""

    def __init__(self, message: str, result: Json) -> None:
        super().__init__(message)
        self.result = result


@dataclass(frozen=True)
class Command:
    """A publish or a method call for a connection to carry. It is only data, and cannot send itself."""

    address: str
    payload: Json


@dataclass(frozen=True)
class Member:
    """A tag that an operation sets."""

    tag: str
    limits: Limits
    read_back: ReadBack | None

    @property
    def shown_by(self) -> str:
        """The tag that shows what it holds."""
        return (self.read_back and self.read_back.tag) or self.tag

    @property
    def tolerance(self) -> float:
        return self.read_back.tolerance if self.read_back else 0.0


@dataclass(frozen=True)
class Button:
    """A bit that is set, and then cleared."""

    tag: str
    length: float
    cleared_by_plc: bool
    within: float
    """How long it may take to read as off once it has been cleared."""


@dataclass(frozen=True)
class Operation:
    """What one function does: it sends a request, or sets its members in order and presses its button."""

    name: str
    accept: Callable[[Mapping[str, Json]], Json]
    """From a call's arguments to the value proposed. Raises Failure."""
    edit: Callable[[Json], Mapping[str, Json]] | None = None
    """From an approver's value to a call's arguments. None if it cannot be edited."""
    digest: str = ""
    prepare: Callable[[Mapping[str, Json], Caller], Awaitable[Request | Command]] | None = None
    connection: str = ""
    """What carries its `Command`, if it prepares one."""
    members: Sequence[Member] = ()
    is_group: bool = False
    """Its value is a mapping by tag."""
    button: Button | None = None
    interlocks: Sequence[Interlock] = ()
    approval: Approval = field(default_factory=Approval)
    min_interval: float = 0.0
    supersedes: bool = False
    """Whether a later decision replaces an earlier one. One work order does not replace another."""
    heard_as: Callable[[str], Sequence[str]] = lambda address: ()
    """The tags that a request to this address comes back on."""
    operator_pause: float = 0.0
    expect: Expect | None = None
    revert_after: float | None = None

    @property
    def tags(self) -> list[str]:
        """Those that it writes, in the order sent."""
        return [member.tag for member in self.members] + ([self.button.tag] if self.button else [])

    @property
    def shown_on(self) -> list[str]:
        """The tags that it writes, then those that read them back."""
        return [*self.tags, *(member.shown_by for member in self.members)]

    @property
    def guard_tags(self) -> list[str]:
        """All that its guard reads."""
        return [*self.shown_on, *(tag for each in self.interlocks for tag in each.condition.keys_of("$tags"))]


@dataclass(frozen=True)
class Heartbeat:
    """A tag that the gateway keeps changing, so that a PLC can tell that the gateway is alive."""

    tag: str
    every: float
    count_to: int | None


@dataclass(frozen=True)
class NodeRights:
    """The role, write mode and tools that the config gives one node."""

    role: str | None
    mode: WriteMode
    tools: frozenset[str] = frozenset()
    """The functions and built-in tools that it can call."""


@dataclass(frozen=True)
class Setup:
    """What one config lets the gateway write."""

    operations: Mapping[str, Operation] = field(default_factory=dict)
    heartbeats: Sequence[Heartbeat] = ()
    connections: Mapping[str, ConnectionSettings] = field(default_factory=dict)
    roles: Mapping[str, RoleSettings] = field(default_factory=dict)
    nodes: Mapping[str, NodeRights] = field(default_factory=dict)
    """By "pipeline.node", for every node."""
    config: str = ""
    unattended: frozenset[str] = frozenset()
    """As in `Config`."""

    def rights_of(self, caller: Caller) -> NodeRights | None:
        return self.nodes.get(f"{caller.pipeline}.{caller.node}")

    @cached_property
    def written_tags(self) -> frozenset[str]:
        return frozenset(tag for operation in self.operations.values() for tag in operation.tags)

    @cached_property
    def limits(self) -> Mapping[str, Mapping[str, Limits]]:
        """For each tag that is set, the limits of each function that sets it."""
        found: dict[str, dict[str, Limits]] = {}
        for name, operation in self.operations.items():
            for member in operation.members:
                interval = {"min_interval": max(operation.min_interval, member.limits.min_interval)}
                found.setdefault(member.tag, {})[name] = member.limits.model_copy(update=interval)
        return found

    @cached_property
    def guard_tags(self) -> frozenset[str]:
        return frozenset(tag for operation in self.operations.values() for tag in operation.guard_tags)

    @cached_property
    def tolerances(self) -> Mapping[str, float]:
        """For each tag that shows a setpoint, how far it may stray without having been moved."""
        found: dict[str, float] = {}
        for member in (member for operation in self.operations.values() for member in operation.members):
            # A value in force may lie on either side of the setpoint.
            strays = member.tolerance if member.shown_by == member.tag else 2 * member.tolerance
            found.setdefault(member.tag, 0.0)
            found[member.shown_by] = max(strays, found.get(member.shown_by, 0.0))
        return found

    @cached_property
    def horizon(self) -> float:
        """How far back any limit looks. At least a day, so that a limit added later finds some history."""
        periods = [_DAY]
        for operation in self.operations.values():
            periods += [operation.min_interval, operation.approval.hold_off]
            for limits in (member.limits for member in operation.members):
                periods += [limits.min_interval, limits.max_movement.within if limits.max_movement else 0.0]
        return max(periods)
