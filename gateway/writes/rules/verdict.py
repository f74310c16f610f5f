"""Objections, and the verdict that they come to.

A rule yields objections and never alters a value. Any objection refuses a new write. What it does to
one that is waiting for a person is in the table.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

Action: TypeAlias = Literal["proceed", "hold", "refused", "void", "expired"]
"""`hold` leaves a write pending. The last three are the state that it ends in."""

WHILE_PENDING: Mapping[str, Action] = {
    "EXPIRED": "expired",
    # What was agreed is no longer what would happen.
    **dict.fromkeys(("MOVED", "RECONFIGURED", "READDRESSED", "WITHDRAWN"), "void"),
    # Causes that pass by themselves, after which the same proposal is as good as before.
    **dict.fromkeys(("STOPPED", "LINK_DOWN", "BAD_QUALITY", "INTERLOCK", "LOCKED"), "hold"),
    **dict.fromkeys(("INTERVAL", "MOVEMENT"), "hold"),
}


class Objection(NamedTuple):
    """One reason against a write: a code for programs and a sentence for people."""

    code: str
    message: str


@dataclass(frozen=True)
class Verdict:
    """What is to happen to a write, with the objection that decided it."""

    action: Action
    code: str = ""
    message: str = ""


PROCEED = Verdict("proceed")


def verdict_on(objections: Iterable[Objection], *, is_pending: bool) -> Verdict:
    """The first objection that ends the write, or else the first that holds it."""
    table = WHILE_PENDING if is_pending else {}
    verdicts = [Verdict(table.get(code, "refused"), code, message) for code, message in objections]
    return min(verdicts, key=lambda verdict: verdict.action == "hold", default=PROCEED)
