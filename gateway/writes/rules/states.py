"""The states of a write, and every step between them.

Invariants:
- Bytes leave only in `sending`, which is committed first, and no step leads back to it.
- A write that was refused, shadowed or decided against is never sent.
- A write that may have left the plant in a state that nobody chose locks its targets until settled.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

State: TypeAlias = Literal[
    "refused",
    "shadow",
    "pending",
    "rejected",
    "expired",
    "superseded",
    "void",
    "sending",
    "confirmed",
    "accepted",
    "mismatch",
    "failed",
    "unknown",
    "partial",
]

STEPS: Mapping[State | None, tuple[State, ...]] = {
    None: ("refused", "shadow", "pending", "sending"),
    "pending": ("rejected", "expired", "superseded", "void", "refused", "sending"),
    "sending": ("confirmed", "accepted", "mismatch", "failed", "unknown", "partial"),
    "unknown": ("confirmed", "failed"),
}
"""None is a write that has not been recorded yet. A state that is not a key is the last."""

UNDECIDED: tuple[State, ...] = ("pending", "sending")
"""The outcome is still to come."""
SUCCEEDED: tuple[State, ...] = ("confirmed", "accepted")
LOCKING: tuple[State, ...] = ("unknown", "mismatch", "partial")


def may_follow(old: State | None, new: State) -> bool:
    return new in STEPS.get(old, ())


def of_group(parts: Sequence[State | None]) -> State:
    """The outcome of a write from those of its parts, in the order sent. None is a part never sent."""
    if all(part in SUCCEEDED for part in parts):
        return "accepted" if "accepted" in parts else "confirmed"
    touched = [part for part in parts if part is not None and part != "failed"]
    if not touched:
        return "failed"
    return touched[0] if len(parts) == 1 else "partial"
