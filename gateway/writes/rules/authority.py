"""Rules on whether a write may be proposed, and whether what it was proposed under still holds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gateway.core.calls import Caller
from gateway.core.clock import Instant
from gateway.core.message import WriteMode, strictest
from gateway.writes.operation import NodeRights, Setup
from gateway.writes.record import Write
from gateway.writes.rules.operators import moved_since
from gateway.writes.rules.verdict import Objection
from gateway.writes.settings import Approval

STOPPED = Objection("STOPPED", "writes are stopped")
RECONFIGURED = Objection("RECONFIGURED", "its function, tags, role, write mode or node's tools have changed")


@dataclass(frozen=True)
class Standing:
    """What is known about a write without asking the plant."""

    now: Instant
    is_stopped: bool
    is_closing: bool
    binding: str | None
    """The digest of the settings that it would rest on now. None if its caller can no longer call it."""
    agreed: Instant | None
    """For a pending write, when it was proposed; for a revert, when the lease began; otherwise None."""
    moved_by_other: Mapping[str, Instant]
    """When someone else last moved each of its tags."""


def mode_for(caller: Caller, approval: Approval) -> WriteMode:
    return strictest(caller.mode, caller.origin.ceiling, "approval" if approval.is_required else "allow")


def to_caller(write: Write, now: Instant) -> Iterator[Objection]:
    """Objections to a new proposal, whatever its value."""
    if write.mode == "deny":
        yield Objection("DENIED", "the write mode is deny")
    if write.caller.is_stale(now):
        yield Objection("STALE", "the run is older than its pipeline's maxAge")
    if write.caller.origin.replayed and write.mode != "approval":
        causes = "a backlog, a retained value, or a state found after a gap"
        yield Objection("REPLAYED", f"the run began with old news: {causes}")
    if write.caller.origin.doubt and write.mode != "approval":
        yield Objection(
            "SILENT", f"the run rests on values that may not have held: {write.caller.origin.doubt}"
        )


def to_running_node(caller: Caller, setup: Setup) -> Iterator[Objection]:
    """Objections if a reload has changed the role, or tightened the write mode, of a node in mid-run."""
    if caller.pipeline is not None and not _still_grants(setup.rights_of(caller), caller, setup):
        yield RECONFIGURED


def _still_grants(node: NodeRights | None, caller: Caller, setup: Setup) -> bool:
    if node is None or strictest(node.mode, caller.mode) != caller.mode:
        return False
    return caller.identity == caller.identity.holding(
        caller.identity.name, filter(None, [node.role]), setup.roles
    )


def lapses(write: Write, standing: Standing) -> Iterator[Objection]:
    """Objections that come with time, a reload or an operator's move."""
    if write.state == "pending" and not write.seconds_left(standing.now):
        yield Objection("EXPIRED", "nobody decided in time")
    if standing.binding != write.binding:
        yield RECONFIGURED
    for tag, moved in standing.moved_by_other.items():
        if standing.agreed and moved_since(moved, standing.agreed):
            yield Objection("MOVED", f"someone else has moved {tag}")


def to_new_address(agreed: Write, resolved: Write) -> Iterator[Objection]:
    """Objections if an approval or a lease would now reach another place, or leave another value there."""
    is_other_value = agreed.state == "pending" and resolved.fingerprint != agreed.fingerprint
    if is_other_value or resolved.targets != agreed.targets:
        yield Objection("READDRESSED", "its endpoint or address has changed")


def at_departure(write: Write, standing: Standing, checked: Instant, window: float) -> Iterator[Objection]:
    """Objections that can arise in an instant, and so are looked for again as the bytes leave."""
    if standing.is_stopped:
        yield STOPPED
    if standing.binding != write.binding:
        yield RECONFIGURED
    if standing.now.most_since(checked) > window:
        yield Objection("STALE", f"checking and journaling took over {window:g} s")
