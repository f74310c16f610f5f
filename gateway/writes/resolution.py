"""Finds the value that a scaled tag's device can hold, for one that falls between two raw steps.

On a scale of 0 to 27648, 40 % is 11059.2. A step next to it will do if it reads the same to the digits that
were given. So 185.33 is still refused where the steps are tenths. Nothing is moved into or out of its limits.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

from connectors.contract import Json, Unsuitable
from connectors.settings import Scale
from gateway.writes.rules.compare import is_number
from gateway.writes.settings import Limits

_FLOAT_STEP = 2.0**-23
"""The most by which two neighbouring 32-bit floats differ, as a share of either."""


def as_held(value: Json, convert: Callable[[Json], Json], scale: Scale | None, limits: Limits) -> Json:
    """The value as the device will hold it. `convert` is its target's. Raises Unsuitable."""
    try:
        held = convert(value)
    except Unsuitable as error:
        if scale is None:
            raise
        if _is_within(value, limits) and (steps := _steps_round(value, convert, scale)):
            return _step_for(value, steps, limits)
        raise Unsuitable(
            f"{error} (that is the device's raw value, on a scale of {scale.factor:.12g})"
        ) from None
    if scale and _is_within(value, limits) and not _is_within(held, limits):  # by a 32-bit float's rounding
        return convert(value + math.copysign((value - scale.offset) * _FLOAT_STEP, value - held))
    return held


def _steps_round(value: float, convert: Callable[[Json], Json], scale: Scale) -> list[float]:
    """The values of the whole raw numbers on either side, as far as the device can hold them."""
    raw, steps = (value - scale.offset) / scale.factor, []
    for whole in {math.floor(raw), math.ceil(raw)} if math.isfinite(raw) else ():
        with suppress(Unsuitable):
            steps.append(convert(whole * scale.factor + scale.offset))
    return sorted(steps)


def _step_for(value: float, steps: list[float], limits: Limits) -> float:
    decimals = max(0, -int(Decimal(str(value)).normalize().as_tuple().exponent))
    for step in sorted(steps, key=lambda each: abs(each - value)):
        if round(step, decimals) == value and _is_within(step, limits):
            return step
    raise Unsuitable(f"the device cannot hold {value}; the nearest is {' or '.join(map(str, steps))}")


def _is_within(value: Json, limits: Limits) -> bool:
    low, high = (
        -math.inf if limits.min is None else limits.min,
        math.inf if limits.max is None else limits.max,
    )
    return is_number(value) and low <= value <= high
