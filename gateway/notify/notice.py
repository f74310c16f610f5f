"""One notification."""

from typing import Literal, TypeAlias

import msgspec

Kind: TypeAlias = Literal[
    "write_failed",
    "expiring",
    "approval",
    "review",
    "problem",
    "run_failed",
    "connection",
    "budget",
    "dropped",
    "message",
]
"""The most urgent first."""

LONGEST_TITLE = 200
LONGEST_TEXT = 4_000


class Notice(msgspec.Struct, frozen=True):
    """What people are told, as feeds show it and channels send it."""

    id: str
    kind: Kind | Literal["summary"]
    time: str
    title: str
    text: str
    roles: tuple[str, ...] = ()
    """Whom it is for. Empty means everyone."""
    link: str | None = None
    """A page of the console: a path such as `/#/approvals/ID` until a channel sends it."""
    subject: str | None = None
    """The id of the write, the review or the run that it is about."""


def card_link(id: str) -> str:
    """The page of a proposed write or a review."""
    return f"/#/approvals/{id}"


def run_link(id: str) -> str:
    return f"/#/runs/{id}"


def shortened(text: str, longest: int) -> str:
    """Cut a text to a length, and replace half a surrogate pair, which JSON can spell and UTF-8 cannot."""
    kept = text if len(text) <= longest else text[: longest - 1] + "…"
    return kept.encode(errors="replace").decode()


def one_line(title: str) -> str:
    """Make a title one short line. It may become a mail header, where a line break would start another."""
    return " ".join(shortened(title, LONGEST_TITLE).split())
