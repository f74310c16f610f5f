"""Converts between raw and engineering values and reads quality codes, alike for every protocol."""

import json
import math
import re
import struct
import sys
from bisect import bisect
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import get_args

import msgspec

from connectors.contract import Json, Quality, Unsuitable
from connectors.settings import Scale, ValueSettings

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LARGEST_EXACT = 2**53
"""Whole numbers up to this fit a float."""
LARGEST_SUMMED = 1e100
"""Figures leave out larger numbers, whose sums of squares could overflow."""
_LARGEST = sys.float_info.max
_SURE_DIGITS = 15
"""A float holds so many decimal digits, whatever they are."""
_SINGLE = struct.Struct("f")
_SINGLE_DIGITS = range(6, 10)
_DECADES = [10.0**power for power in range(-4, 7)]
_SHIFTS = [(), *([10.0 ** (digits - 1 - power) for digits in _SINGLE_DIGITS] for power in range(-4, 6)), ()]
"""For each decade in which that is exact, what moves each number of digits to before the point."""
_DECIMAL = re.compile(r"\s*[-+]?(?:(0|[1-9]\d{0,14})|\d*\.\d+(?:[eE][-+]?\d+)?|\d+[eE][-+]\d+)\s*", re.ASCII)
_BARE_EXPONENT = re.compile(r"\s*(\d)\d*[eE]\d+\s*")
"""Hex such as 01E2 looks like this. A program that prints an exponent writes a point or a sign."""
_BOOLEANS = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}
_WIDTHS = {"SByte": 8, "Byte": 8} | {
    f"{sign}Int{bits}": bits for sign in ("", "U") for bits in (8, 16, 32, 64)
}


def as_boolean(value: Json) -> bool:
    """Only listed forms count: by truthiness, the text "0" would switch a motor on."""
    if isinstance(value, str) and value.strip().lower() in _BOOLEANS:
        return _BOOLEANS[value.strip().lower()]
    if isinstance(value, int | float) and value in (0, 1):
        return bool(value)
    raise Unsuitable(f"{in_message(value)} is not a boolean; use true or false")


def as_number(value: Json) -> int | float:
    if (type(value) is float or type(value) is int) and -_LARGEST <= value <= _LARGEST:
        return value
    with suppress(ValueError, OverflowError):
        if isinstance(value, str) and "_" not in value and not _is_hex(value, only_if_padded=True):
            number = int(value) if value.strip().lstrip("+-").isdigit() else float(value)
            if math.isfinite(number):
                return number
    raise Unsuitable(f"{in_message(value)} is not a finite number")


def _is_hex(text: str, only_if_padded: bool) -> bool:
    match = _BARE_EXPONENT.fullmatch(text)
    return match is not None and (match[1] == "0" or not only_if_padded)


def quoted_number(text: str) -> int | float | None:
    """The number that text plainly spells. None for anything that may be a code, such as 0042 or 1E2."""
    if (match := _DECIMAL.fullmatch(text)) is None:
        return None
    number = int(text) if match[1] else float(text)
    return number if math.isfinite(number) else None


def as_integer(value: Json) -> int:
    if isinstance(value, str) and _is_hex(value, only_if_padded=False):
        raise Unsuitable(f"{in_message(value)} is not a whole number; it may be hex")
    number = as_number(value)
    if number != int(number):
        raise Unsuitable(f"{number} is not a whole number")
    return int(number)


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Text from a server or a program, less any secret that it repeats. People and models will see it."""
    for secret in sorted(secrets, key=len, reverse=True):  # one may be a part of another
        text = text.replace(secret, "[secret]")
    return text


def in_message(value: object) -> str:
    """A value as a message quotes it: cut short, and with null, true and false as people write them."""
    text = repr(value) if isinstance(value, str | bytes) else json.dumps(value, default=str, skipkeys=True)
    return text[:60]


def quality_of(code: Json) -> Quality:
    """Reads a quality given as a word, a boolean or a number of OPC Classic, which Sparkplug uses too."""
    if isinstance(code, str):
        word = code.lower()
        if word.startswith("good") or word in ("ok", "true", "192"):
            return "good"
        return "uncertain" if word.startswith("uncertain") else "bad"
    if code is True or code in range(192, 256):
        return "good"
    return "uncertain" if code in range(64, 128) else status_quality(code) or "bad"


def status_quality(status: Json) -> Quality | None:
    """Reads an OPC UA status as JSON has it: a number, a name or `{Code, Symbol}`. None for anything else.

    A bare number below 2**30 is good in OPC UA, but could be any device's code for anything.
    """
    if isinstance(status, dict):
        code = status.get("Code") if status else 0  # the code 0 may be left out
        if code == 0 and code is not False:
            return "good"
        return status_quality(code) or status_quality(status.get("Symbol"))
    if isinstance(status, str):
        return next((quality for quality in get_args(Quality) if status.startswith(quality.title())), None)
    if type(status) is int and 2**30 <= status < 2**32:
        return "bad" if status >> 31 else "uncertain"
    return None


def error_quality(error: Json) -> Quality:
    """Reads what a device sends only on failure: all is well if it is empty, zero, or says so."""
    if not error or (isinstance(error, str) and error.lower() in ("0", "ok", "good", "none", "false")):
        return "good"
    return status_quality(error) or "bad"


def shortest_float(value: float) -> float:
    """The shortest decimal that is the same 32-bit number, so that 0.1 is not 0.10000000149."""
    if not value:
        return value
    for shift in _SHIFTS[bisect(_DECADES, abs(value))]:  # in half the time that formatting takes
        short = round(value * shift) / shift
        if _SINGLE.unpack(_SINGLE.pack(short))[0] == value:
            return short
    shorts = (float(f"{value:.{digits}g}") for digits in _SINGLE_DIGITS)
    return next((each for each in shorts if _SINGLE.unpack(_SINGLE.pack(each))[0] == value), value)


CONVERSIONS: dict[str, Callable[[Json], Json]] = {
    "number": as_number,
    "integer": as_integer,
    "boolean": as_boolean,
    "text": as_text,
}


def bit_objection(bit: int | None, type_name: str) -> str | None:
    """Why an integer of a type that OPC UA or Sparkplug names has no such bit. None for any other type."""
    width = _WIDTHS.get(type_name)
    if bit is None or width is None or bit < width:
        return None
    return f"its type, {type_name}, has the bits 0 to {width - 1}, and so no bit {bit}"


def to_engineering(settings: ValueSettings) -> Callable[[Json], Json] | None:
    """The conversion of a tag's raw values, which raises Unsuitable; None if they need none."""
    return _conversion(settings.bit, settings.scale, settings.data_type)


@lru_cache(maxsize=4096)
def _conversion(bit: int | None, scale: Scale | None, data_type: str | None) -> Callable[[Json], Json] | None:
    if bit is not None:
        return lambda raw: bool(as_integer(raw) >> bit & 1)
    return _scaling(scale.factor, scale.offset) if scale else CONVERSIONS.get(data_type or "")


def _scaling(factor: float, offset: float) -> Callable[[Json], float]:
    """Scales without binary noise, so that 1853 × 0.1 is 185.3, and 27315 × 0.01 − 273.15 is 0."""
    written = Decimal(repr(factor)), Decimal(repr(offset))
    places = max(0, *(-int(each.as_tuple().exponent) for each in written))
    whole_factor, whole_offset = (int(each.scaleb(places)) for each in written)
    divisor: int = 10**places
    most_exact = (10**_SURE_DIGITS - abs(whole_offset)) // abs(whole_factor)

    def scale(raw: Json) -> float:
        # Most raw values are a register's, and whole numbers need no rounding, which is slow.
        if type(raw) is int and abs(raw) < most_exact:
            return (raw * whole_factor + whole_offset) / divisor
        return _decimal_sum(as_number(raw) * factor, offset)

    return scale


def _decimal_sum(first: float, second: float) -> float:
    """The sum, to the digits that its terms are sure of. Where they cancel, it has fewer than they do."""
    if second and (size := abs(first) + abs(second)) < LARGEST_SUMMED:
        return round(first + second, _SURE_DIGITS - 1 - math.floor(math.log10(size)))
    return as_number(float(f"{first + second:.15g}"))


def to_raw(settings: ValueSettings, value: Json) -> Json:
    """Undo a tag's scaling, for a write. Raises Unsuitable."""
    if scale := settings.scale:
        # A factor such as 100 / 27648 is itself rounded, and a register must still see a whole number.
        return as_number(float(f"{_decimal_sum(as_number(value), -scale.offset) / scale.factor:.12g}"))
    convert = CONVERSIONS.get(settings.data_type or "")
    return convert(value) if convert else value
