"""Compares values, addresses and times for the rules, without binary rounding."""

import math
from collections.abc import Iterator
from fractions import Fraction

from connectors.contract import Json, Location, spans_meet
from gateway.core.clock import Instant

_FLOAT_NOISE, _MOST_ROUNDING = Fraction("1.000001"), Fraction("1.005")


def is_number(value: Json) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def exact(number: float) -> Fraction:
    """The number as it is written, so that the step from 0.1 to 0.4 is 0.3 and no more."""
    return Fraction(str(number))


def in_raw_steps(limit: float, raw_step: float) -> Fraction:
    """A limit on a step, with room for the rounding of a scaled value: to the next count, if that is fine."""
    if not raw_step:
        return exact(limit)
    rounded = math.ceil(exact(limit) / exact(raw_step)) * exact(raw_step)
    return (rounded if rounded <= exact(limit) * _MOST_ROUNDING else exact(limit)) * _FLOAT_NOISE


def distance(a: Json, b: Json) -> Fraction | None:
    return abs(exact(a) - exact(b)) if is_number(a) and is_number(b) else None


def side_by_side(a: Json, b: Json) -> list[tuple[str, Json, Json]]:
    """The elements of two arrays of one length, each pair after its `[index]`. Otherwise the two values."""
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return [(f"[{index}]", each, b[index]) for index, each in enumerate(a)]
    return [("", a, b)]


def differences(a: Json, b: Json, tolerance: float) -> Iterator[tuple[str, Json, Json]]:
    """Those of `side_by_side` that are further apart than a tolerance. Unlike with `==`, true is not 1."""
    for index, x, y in side_by_side(a, b):
        is_equal = type(x) is type(y) and x == y
        if not is_equal and ((apart := distance(x, y)) is None or apart > exact(tolerance)):
            yield index, x, y


def same(a: Json, b: Json, tolerance: float = 0.0) -> bool:
    """Whether two values, or all elements of two arrays, are equal within a tolerance."""
    return not any(differences(a, b, tolerance))


def overlap(a: Location, b: Location) -> bool:
    """Whether a change at one place can show at the other."""
    is_one_server = a.endpoint == b.endpoint or a.server == b.server
    is_on_path = a.address == b.address and a.part[: len(b.part)] == b.part[: len(a.part)]
    return is_one_server and is_on_path and spans_meet(a.span, b.span)


def time_left(period: float, since: Instant | None, now: Instant) -> float:
    """What is left of a wait that began at `since`. Time that cannot be proved does not count."""
    return max(0.0, period - now.least_since(since)) if since else 0.0
