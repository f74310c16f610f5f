"""Makes one notice of many, which says what each said as far as there is room."""

from collections.abc import Iterable, Mapping, Sequence
from heapq import nsmallest
from typing import get_args

from gateway.core.ids import new_id
from gateway.notify.notice import LONGEST_TEXT, Kind, Notice, one_line, shortened

MOST_IN_A_SUMMARY = 50
SHORTEST_EXCERPT = 120
"""Rather than cut texts to less than this, a summary lists fewer."""
_ROOM = LONGEST_TEXT - len("\n… and 9,999,999 more, in the console.")
_URGENCY = {kind: rank for rank, kind in enumerate(get_args(Kind))}
_NAMES: Mapping[Kind, str] = {
    "write_failed": "failed write",
    "expiring": "expiring approval",
    "run_failed": "run failure",
    "connection": "connection change",
    "budget": "spent budget",
    "dropped": "loss report",
}
"""Of the kinds that are no name for one of them."""


def summary_of(
    latest: Sequence[Notice], counts: Mapping[str, int], roles: Iterable[str], link: str | None
) -> Notice:
    """One notice in place of many. Chatter cannot crowd out an approval.

    `latest` are the last few of each kind, oldest first, and `counts` says how many there are of each.
    """
    chosen = nsmallest(MOST_IN_A_SUMMARY, reversed(latest), key=_urgency)
    while len(chosen) > 1 and len(_listing(chosen, SHORTEST_EXCERPT)) > _ROOM:
        chosen.pop()
    chosen.reverse()  # so that an alarm comes before its clearing
    listed = sorted(chosen, key=_urgency)
    lengths = range(LONGEST_TEXT, SHORTEST_EXCERPT - 1, -40)
    longest = next((each for each in lengths if len(_listing(listed, each)) <= _ROOM), SHORTEST_EXCERPT)
    text = _listing(listed, longest)
    if unlisted := sum(counts.values()) - len(listed):
        text += f"\n… and {unlisted:,} more, in the console."
    return Notice(
        new_id("notice"), "summary", latest[-1].time, _title(counts), text, tuple(sorted(roles)), link
    )


def _urgency(notice: Notice) -> int:
    return _URGENCY[notice.kind]


def _listing(notices: Iterable[Notice], longest: int) -> str:
    """Each text is one indented line, so that none can pose as another notice or as its link."""
    lines = []
    for notice in notices:
        lines.append(f"{notice.time[:19]}Z {notice.title} {notice.link or ''}".rstrip())
        if text := " ".join(shortened(notice.text, longest).split()):
            lines.append(f"  {text}")
    return "\n".join(lines)


def _title(counts: Mapping[str, int]) -> str:
    parts = [
        f"{count:,} {_NAMES.get(kind, kind)}{'s' * (count > 1)}"
        for kind in get_args(Kind)
        if (count := counts.get(kind))
    ]
    total = f"{sum(counts.values()):,} notifications: " if len(parts) > 1 else ""
    return one_line(total + ", ".join(parts))
