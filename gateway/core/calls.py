"""Calling something on someone's behalf: the terms that agents, tool nodes, MCP and writes share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from connectors.contract import Json, Request
from gateway.core.clock import Instant
from gateway.core.identity import Identity
from gateway.core.message import Origin, WriteMode


@dataclass(frozen=True)
class Caller:
    identity: Identity
    """A pipeline under its `runAs` role, or the user behind a token."""
    mode: WriteMode
    """Already the strictest in the chain of starts."""
    origin: Origin
    max_age: float | None = None
    """Seconds after `origin.at` from which it can propose nothing. Time spent waiting is included."""
    pipeline: str | None = None
    node: str | None = None
    run: str | None = None
    audience: tuple[str, ...] = ()
    """The roles asked to approve. Empty means all who may decide."""
    trigger: Json = None
    """The trigger's result, as evidence."""

    def is_stale(self, now: Instant) -> bool:
        return self.max_age is not None and now.most_since(self.origin.at) > self.max_age


@dataclass(frozen=True)
class Answer:
    result: Json
    """For a proposal: `{id, function, value, state, …}`, in whatever state it has reached."""
    write: str | None = None
    """The proposal's id, if the call made or joined one."""
    only_sets_values: bool = False
    """Whether making that proposal twice does no more than making it once. Not so a button or a request."""


class Function(Protocol):
    """Something that a model, a tool node or an MCP client can call."""

    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def input_schema(self) -> Mapping[str, Json]: ...

    @property
    def changes_world(self) -> bool: ...

    async def call(self, arguments: Mapping[str, Json], caller: Caller) -> Answer:
        """Checks the caller's right and the arguments itself. Raises Failure.

        A refused proposal is an answer, not a Failure. Cancelling never abandons a write in flight.
        """


class Effect(Protocol):
    """A change that is not a tag write, such as a file edit. Only the write executor calls it."""

    @property
    def name(self) -> str: ...

    async def prepare(self, arguments: Mapping[str, Json], caller: Caller) -> Request:
        """Resolve and check, changing nothing. Raises Unsuitable or LinkDown."""
