"""Rules on who may decide on a write, and whether they have seen what they are deciding."""

from collections.abc import Iterator, Mapping, Sequence

from connectors.values import as_text
from gateway.core.identity import Identity
from gateway.writes.record import Write
from gateway.writes.rules.verdict import Objection


def to_deciding(write: Write, person: Identity) -> Iterator[Objection]:
    """Objections to this person's approving or rejecting it."""
    yield from _audience(write, person)
    if write.state != "pending":
        why = f": {write.detail}" if write.detail else ""
        yield Objection("CONFLICT", f"write {write.id} is no longer pending. It is {write.state}{why}")


def to_approving(write: Write, person: Identity, roles: Sequence[str]) -> Iterator[Objection]:
    """Further objections to their approving it. `roles` are those of its function's `approval.by`."""
    if person.name == write.caller.identity.name and not person.is_owner:
        yield Objection("FORBIDDEN", f"{person.name} proposed this write, so someone else must approve it")
    if roles and person.roles.isdisjoint(roles):
        holders = " or ".join(roles)
        yield Objection("FORBIDDEN", f"{write.function} can be approved only by a holder of {holders}")


def to_earlier_people(
    write: Write, people: Mapping[str, Identity | None], roles: Sequence[str]
) -> Iterator[Objection]:
    """Objections if a user who proposed or approved it has lost the right to. None is one who is gone."""
    for name, person in people.items():
        if person is None:
            has_right = False
        elif name in write.approved_by:
            is_refused = any(_audience(write, person)) or any(to_approving(write, person, roles))
            has_right = person.may("agent_approval:decide") and not is_refused
        else:
            has_right = person.roles >= write.caller.identity.roles
        if not has_right:
            yield Objection("WITHDRAWN", f"{name} proposed or approved it, and has since lost that right")


def to_sight(write: Write, revision: int | None, *, gives_value: bool) -> Iterator[Objection]:
    """Objections unless they have seen its present value: its revision or a value of their own proves it."""
    edit = f"{write.edited_by} changed the value to {as_text(write.value):.500}"
    if revision not in (None, write.revision):
        what = f"{edit} from {as_text(write.edited_from):.500}" if write.edited_by else "it has been approved"
        yield Objection("CONFLICT", f"write {write.id} has changed since you saw it: {what}. Look again")
    if write.edited_by and revision is None and not gives_value:
        yield Objection("CONFLICT", f"{edit}; to approve that, give it as the value (--value)")


def to_approving_twice(write: Write, person: Identity) -> Iterator[Objection]:
    if person.name in write.approved_by:
        yield Objection(
            "CONFLICT", f"{person.name} has approved write {write.id}; it needs a different person"
        )


def to_settling(write: Write, person: Identity, outcome: str | None) -> Iterator[Objection]:
    yield from _audience(write, person)
    if not write.is_unsettled:
        yield Objection("CONFLICT", f"write {write.id} is {write.state}, and needs no settling")
    if outcome is not None and write.state != "unknown":
        yield Objection("INVALID_INPUT", f"write {write.id} is {write.state}; settle it with no outcome")
    elif outcome not in (None, "confirmed", "failed"):
        yield Objection("INVALID_INPUT", "the outcome of an unknown write is confirmed or failed")


def _audience(write: Write, person: Identity) -> Iterator[Objection]:
    if not person.is_among(write.audience):
        yield Objection("FORBIDDEN", f"write {write.id} is for {' or '.join(write.audience)} to decide")
