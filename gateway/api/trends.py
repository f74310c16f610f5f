"""Trends: cut down to what a screen can show, and read for a tag's usual pace."""

import math
from itertools import pairwise
from operator import itemgetter
from typing import TypeAlias

from gateway.tags.history import SPACING

Point: TypeAlias = tuple[float, float | None]

FEWEST_GAPS, MOST_GAPS = 5, 30


def coarse(points: list[Point], most: int) -> list[Point]:
    """Keeps the lowest and highest of each stretch, and any gap in it, so that no spike is lost."""
    if len(points) <= most:
        return points
    size = math.ceil(len(points) / ((most - 2) // 3))
    kept = {points[0], points[-1]}
    for start in range(0, len(points), size):
        stretch = points[start : start + size]
        numbers = [point for point in stretch if point[1] is not None]
        if numbers:
            kept.update((min(numbers, key=itemgetter(1)), max(numbers, key=itemgetter(1))))
        if len(numbers) < len(stretch):
            kept.add(next(point for point in stretch if point[1] is None))
    return sorted(kept, key=itemgetter(0))


def since(points: list[Point], start: float) -> list[Point]:
    """A value from before `start` still holds then, so it is moved up to it."""
    earlier = [value for time, value in points if time < start]
    return [(start, value) for value in earlier[-1:]] + [point for point in points if point[0] >= start]


def usual_pace(points: list[Point]) -> float | None:
    """Seconds within which three samples in four followed the last, or None while too few have come.

    History keeps a point a second at most, so the tag may well be quicker than this.
    """
    gaps = sorted(later[0] - earlier[0] for earlier, later in pairwise(points[-MOST_GAPS - 1 :]))
    return max(SPACING, gaps[len(gaps) * 3 // 4]) if len(gaps) >= FEWEST_GAPS else None
