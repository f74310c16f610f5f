"""Between raw and engineering values, the same for every protocol."""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import msgspec

from connectors.contract import Json, Quality, Unsuitable
from connectors.settings import Scale, ValueSettings

_LARGEST = sys.float_info.max
_BOOLEANS = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}


def as_boolean(value: Json) -> bool:
    """Only listed forms count: by truthiness, the text "0" would switch a motor on."""
    if isinstance(value, str) and value.strip().lower() in _BOOLEANS:
        return _BOOLEANS[value.strip().lower()]
    if isinstance(value, int | float) and value in (0, 1):
        return bool(value)
    raise Unsuitable(f"{value!r:.60} is not a boolean; use true or false")


def as_number(value: Json) -> int | float:
    if (type(value) is float or type(value) is int) and -_LARGEST <= value <= _LARGEST:
        return value
    with suppress(ValueError, OverflowError):
        if isinstance(value, str):
            number = int(value) if value.strip().lstrip("+-").isdigit() else float(value)
            if math.isfinite(number):
                return number
    raise Unsuitable(f"{value!r:.60} is not a finite number")


def as_integer(value: Json) -> int:
    number = as_number(value)
    if number != int(number):
        raise Unsuitable(f"{number} is not a whole number")
    return int(number)


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def quality_of(code: Json) -> Quality:
    """Reads a quality given as a word, a boolean or a number of OPC Classic, which Sparkplug uses too."""
    if isinstance(code, str):
        word = code.lower()
        if word.startswith("good") or word in ("ok", "true", "192"):
            return "good"
        return "uncertain" if word.startswith("uncertain") else "bad"
    if code is True or code in range(192, 256):
        return "good"
    return "uncertain" if code in range(64, 128) else "bad"


CONVERSIONS: dict[str, Callable[[Json], Json]] = {
    "number": as_number,
    "integer": as_integer,
    "boolean": as_boolean,
    "text": as_text,
}


def to_engineering(settings: ValueSettings) -> Callable[[Json], Json] | None:
    """The conversion of a tag's raw values, which raises Unsuitable; None if they need none."""
    return _conversion(settings.bit, settings.scale, settings.data_type)


@lru_cache(maxsize=4096)
def _conversion(bit: int | None, scale: Scale | None, data_type: str | None) -> Callable[[Json], Json] | None:
    if bit is not None:
        return lambda raw: bool(as_integer(raw) >> bit & 1)
    if scale is None:
        return CONVERSIONS.get(data_type or "")
    factor, offset = scale.factor, scale.offset
    # Rounding drops binary noise, so that 1853 × 0.1 is 185.3.
    return lambda raw: as_number(float(f"{as_number(raw) * factor + offset:.15g}"))


def to_raw(settings: ValueSettings, value: Json) -> Json:
    """Undo a tag's scaling, for a write. Raises Unsuitable."""
    if scale := settings.scale:
        # Subtracting an offset costs digits, and an integer register must still see a whole number.
        return as_number(float(f"{(as_number(value) - scale.offset) / scale.factor:.12g}"))
    convert = CONVERSIONS.get(settings.data_type or "")
    return convert(value) if convert else value
