"""Learns which tags report at a steady pace, so that their silence is not taken for an unchanged value.

Only repeats show that. A device that sends changes alone is regular too, for as long as its value moves.
"""

from collections.abc import Callable

import msgspec

from connectors.contract import Json, Sample
from gateway.core.clock import Instant

FEWEST_REPEATS = 5
SHORTEST_REPEATING = 10.0
"""Seconds. A radio sensor sends each change several times, but at once."""
MISSED_REPORTS = 3
LEEWAY = 1.0
_FORGETTING = 0.1
"""A long gap is forgotten over ten times its length."""


class _Pace(msgspec.Struct, gc=False):
    """What one tag's samples have shown of how often it reports."""

    value: Json
    since: float
    """The steady time at which it took that value."""
    heard: float | None
    """The steady time of its last sample, if that was live and had a value."""
    repeats: int = 0
    longest_gap: float = 0.0
    is_periodic: bool = False


class Paces:
    """Follows the tags that it is shown, and says when a periodic one is overdue."""

    def __init__(self) -> None:
        self._by_tag: dict[str, _Pace] = {}

    def note(self, sample: Sample, now: Instant) -> None:
        steady, pace = now.steady, self._by_tag.get(sample.tag.name)
        if pace is None:
            pace = self._by_tag[sample.tag.name] = _Pace(None, steady, None)
        if sample.replayed or sample.value is None:
            pace.heard = None
            return
        if pace.heard is not None:
            gap = steady - pace.heard
            pace.longest_gap = max(gap, pace.longest_gap - _FORGETTING * gap)
        if pace.heard is None or sample.value != pace.value:
            pace.value, pace.since, pace.repeats = sample.value, steady, 0
        elif not pace.is_periodic:
            pace.repeats += 1
            pace.is_periodic = pace.repeats >= FEWEST_REPEATS and steady - pace.since >= SHORTEST_REPEATING
        pace.heard = steady

    def why_overdue(self, name: str, heard: Instant, now: Instant) -> str | None:
        """Says so if a periodic tag has missed several reports since it was last `heard`."""
        pace, silence = self._by_tag.get(name), now.least_since(heard)
        if not (pace and pace.is_periodic) or silence <= MISSED_REPORTS * pace.longest_gap + LEEWAY:
            return None
        return (
            f"{name} had been silent for {silence:,.0f} s, though it reports at least every "
            f"{pace.longest_gap:,.1f} s. If its value holds for that long, say so with a maxAge"
        )

    def keep_only(self, is_kept: Callable[[str], object]) -> None:
        self._by_tag = {name: pace for name, pace in self._by_tag.items() if is_kept(name)}
