"""A run that has not ended: what it has done, and what is left."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from connectors.contract import Json
from gateway.core.calls import Caller
from gateway.core.clock import Instant, iso
from gateway.core.failure import Failure
from gateway.core.identity import Identity
from gateway.core.ids import new_id
from gateway.core.message import TRIGGER, Message, WriteMode, plain, strictest
from gateway.store.runs import Run, run_columns


def require_storable(value: Json) -> None:
    """Python's own JSON reader lets half a surrogate pair through, and that would fail a whole commit."""
    try:
        msgspec.json.encode(value)
    except (UnicodeEncodeError, RecursionError) as error:
        raise Failure("INVALID_INPUT", f"the value is not valid JSON: {error!a:.200}") from None


class Branch(msgspec.Struct, eq=False):
    """A message that is due at a node."""

    node: str
    kind: str
    message: Message
    attempts: int = 0
    waited: float = 0.0
    """Seconds that this branch has spent waiting for people, which do not count towards `maxAge`."""
    waits_for: str | None = None
    waiting_since: Instant | None = None
    is_ready: bool = True


class Job:
    def __init__(self, pipeline: str, branches: list[Branch], started_by: str | None = None) -> None:
        self.pipeline = pipeline
        self.branches = branches
        self.started_by = started_by
        self.is_stored = False

    @cached_property
    def run(self) -> Run:
        """Made late, since under overload most jobs are shed before anyone looks at them."""
        message = self.branches[0].message
        return Run(
            id=new_id("r"),
            pipeline=self.pipeline,
            started_by=self.started_by,
            created=iso(message.origin.at.wall),
            nodes={step.node: step.output() for step in reversed(list(message.chain()))},
            variables=dict(message.variables or {}),
        )

    def next_branch(self) -> Branch | None:
        return next((branch for branch in self.branches if branch.is_ready), None)

    def record(self, output: Message) -> None:
        run, metadata = self.run, output.metadata or {}
        run.nodes[output.node] = output.output()
        run.variables.update(output.variables or {})
        run.cost_usd += metadata.get("usage", {}).get("costUsd") or 0.0
        run.outcome = metadata.get("runOutcome", run.outcome)

    def columns(self) -> tuple[bytes, bytes, bytes | None]:
        """Its summary, its detail, and what is left to do."""
        left = [msgspec.structs.replace(b, message=b.message.storable()) for b in self.branches]
        return *run_columns(self.run), msgspec.json.encode(left) if left else None


@dataclass(frozen=True)
class NodeTask:
    """A slow node's `Task`."""

    run: str
    pipeline: str
    identity: Identity
    max_age: float
    branch: Branch

    def caller(self, mode: WriteMode, audience: Sequence[str] = ()) -> Caller:
        message = self.branch.message
        trigger = message.find(TRIGGER)
        evidence: Json = plain(trigger.result) if trigger else None
        return Caller(
            identity=self.identity,
            mode=strictest(mode, message.origin.ceiling),
            origin=message.origin,
            max_age=self.max_age + self.branch.waited,
            pipeline=self.pipeline,
            node=self.branch.node,
            run=self.run,
            audience=tuple(audience),
            trigger=evidence,
        )
