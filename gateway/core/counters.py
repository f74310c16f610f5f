"""Tells a counter's wrap from a real fall, by whether it would be a step like the last two."""

from collections.abc import Sequence
from typing import TypeAlias

Width: TypeAlias = tuple[float, float]
"""The value that a counter wraps to, and the first that it cannot hold."""

INTEGER_WIDTHS: Sequence[Width] = (
    (0, 2**15),
    (0, 2**16),
    (-(2**15), 2**15),
    (0, 2**31),
    (0, 2**32),
    (-(2**31), 2**31),
)
MOST_STEPS = 4
"""A step may be this many times the usual one."""
_SMALL_STEP, _LARGEST_STEP = 1 / 256, 1 / 4
"""As shares of the width: what a counter may always advance across a wrap, and the most that it ever may."""
LEAST_WRAP = 2**15 * (1 - _LARGEST_STEP)
"""No smaller change is an integer's wrap."""


def rise_across_wrap(
    before: float, value: float, reach: float, wraps_at: float | None = None
) -> float | None:
    """How far a counter rose if this fall is a wrap, or else None. It can well have risen by `reach`.

    Without `wraps_at`, whole numbers are tried against the widths of integers.
    """
    if not wraps_at and (before % 1 or value % 1):
        return None
    for low, top in [(0, wraps_at)] if wraps_at else INTEGER_WIDTHS:
        width = top - low
        rise, most = value - before + width, min(max(reach, width * _SMALL_STEP), width * _LARGEST_STEP)
        if low <= value and before < top and rise <= most:
            return rise
    return None


def unwrapped(before: float, value: float, last: float, earlier: float) -> float:
    """The change of a value that may be a counter. Its `last` and `earlier` changes are 0 if not known."""
    earlier = earlier or last
    if value < before and min(last, earlier) >= 0:
        return rise_across_wrap(before, value, MOST_STEPS * min(last, earlier)) or value - before
    if value > before and max(last, earlier) < 0:
        return -(rise_across_wrap(value, before, -MOST_STEPS * max(last, earlier)) or before - value)
    return value - before
