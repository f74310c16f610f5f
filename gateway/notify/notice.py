"""One notification."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

import msgspec

from gateway.core.ids import new_id

Kind: TypeAlias = Literal[
    "write_failed", "expiring", "approval", "review", "problem", "connection", "budget", "message"
]
"""The most urgent first."""

LONGEST_TITLE = 200
LONGEST_TEXT = 4_000
MOST_IN_A_SUMMARY = 20


class Notice(msgspec.Struct, frozen=True):
    id: str
    kind: Kind | Literal["summary"]
    time: str
    title: str
    text: str
    roles: tuple[str, ...] = ()
    """Whom it is for. Empty means everyone."""
    link: str | None = None
    """A page of the console: a path such as `/#/approvals/ID` until a channel sends it."""


def card_link(id: str) -> str:
    """The page of a proposed write or a review."""
    return f"/#/approvals/{id}"


def shortened(text: str, longest: int) -> str:
    """Also replaces half a surrogate pair, which JSON can spell and UTF-8 cannot."""
    kept = text if len(text) <= longest else text[: longest - 1] + "…"
    return kept.encode(errors="replace").decode()


def one_line(title: str) -> str:
    """A title may become a mail header, where a line break would start another."""
    return " ".join(shortened(title, LONGEST_TITLE).split())


def summary_of(notices: Sequence[Notice], link: str | None) -> Notice:
    """One notice in place of many, which are given oldest first. Chatter cannot crowd out an approval."""
    newest_first = reversed(notices)
    ranked = sorted(newest_first, key=lambda notice: get_args(Kind).index(notice.kind))
    lines = [f"{n.time[:19]}Z {n.title} {n.link or ''}".rstrip() for n in ranked[:MOST_IN_A_SUMMARY]]
    if len(ranked) > len(lines):
        lines.append(f"… and {len(ranked) - len(lines)} more, in the console.")
    counts = ", ".join(f"{count} {kind}" for kind, count in Counter(n.kind for n in ranked).items())
    roles = {role for n in notices for role in n.roles} if all(n.roles for n in notices) else set()
    title = f"{len(notices)} notifications: {counts}"
    return Notice(
        new_id("notice"), "summary", notices[-1].time, title, "\n".join(lines), tuple(sorted(roles)), link
    )
