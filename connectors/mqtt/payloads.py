"""Reads the pieces of an MQTT payload: its text, JSON, bytes and times, and the sample that they make."""

import base64
import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Annotated, TypeAlias

import msgspec

from connectors.contract import Json, Quality, Sample, Tag, Unsuitable
from connectors.mqtt.packets import MqttMessage
from connectors.values import as_number, in_message, quoted_number

MAX_JSON_DEPTH = 64

Decoded: TypeAlias = Sample | list[Sample] | tuple[Sample | list[Sample], ...]
"""One item of a `Batch`, or a tuple of them from a message that has several samples of one tag."""
Decoder: TypeAlias = Callable[[MqttMessage, float], Decoded]
"""Takes a message and the time it was received. Raises Dropped."""

NoFloat: TypeAlias = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | bool | str
Scalar: TypeAlias = float | NoFloat
MISSING = object()
NOT_JSON = (ValueError, RecursionError)
NOT_FINITE = r"[-+]?(?:[qs]?nan(?:\(\w*\))?|inf(?:inity)?|ovf|1\.#[a-z]+\d*)"
"""What the `printf` of glibc, Windows or Arduino makes of a number that is none, in any case."""
_QUOTED_NOT_FINITE = frozenset(
    sign + word for sign in ("", "+", "-") for word in ("nan", "NaN", "NAN", "inf", "Inf", "Infinity")
)
"""Only these, since text such as the log level INF is no failed number."""

_WORDS = {"true": True, "false": False, "null": None}
_NOT_FINITE = re.compile(NOT_FINITE)
# A string is matched, to be passed over. Its end is optional, or one without would cost quadratic time.
_NO_VALUE = re.compile(
    r'("(?:[^"\\]++|\\.)*+"?)'
    rf"""|([:,\[])\s*+(?:{NOT_FINITE}|null|none|undefined|(?<=:)|(?<=: ))(?=\s*+[,\]}}])""",
    re.IGNORECASE | re.DOTALL,
)
_HEX_PUNCTUATION = re.compile(r"\b0[xX]|(?<=\w)[:,-]")
_PER_SECOND = {None: 1.0, "s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_LAST_SECOND = 1e11  # in the year 5138, and as milliseconds in 1973
_decode_scalar = msgspec.json.Decoder(Scalar).decode


class Dropped(Exception):
    """A message that gives no sample, or so many items of one. `rest` is then what its other items gave."""

    def __init__(self, reason: str, detail: str, count: int = 1, rest: Decoded | None = None) -> None:
        self.reason = reason
        self.detail = detail
        self.count = count
        self.rest = rest


class Garbled(Dropped):
    """A payload that cannot be read at all. It may have held a new value of any tag on its topic."""


def samples_in(decoded: Decoded) -> list[Sample]:
    if isinstance(decoded, tuple):
        return [sample for item in decoded for sample in samples_in(item)]
    return decoded if isinstance(decoded, list) else [decoded]


def text_of(payload: bytes) -> str:
    try:
        return payload.decode("utf-8-sig").rstrip("\0")  # firmware in C often sends the terminator too
    except UnicodeDecodeError:
        raise Garbled("undecodable payload", "it is not UTF-8 text") from None


@lru_cache(maxsize=1)  # for the other entries on the same topic
def document_of(payload: bytes) -> Json:
    """The payload as JSON, with null for NaN, infinity and a value that is left blank. Raises Dropped."""
    try:
        return msgspec.json.decode(payload)
    except NOT_JSON:
        text = _mended(payload)
    try:
        return msgspec.json.decode(msgspec.json.encode(json.loads(text)))
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        raise Garbled("undecodable payload", f"{payload[:60]!r} is not JSON") from None


def _mended(payload: bytes) -> str:
    return _NO_VALUE.sub(lambda match: match[1] or f"{match[2]}null", text_of(payload))


class WrittenFloat(float):
    """A number that remembers how its JSON spelled it."""

    def __init__(self, text: str) -> None:
        self.text = text


@lru_cache(maxsize=1)
def written_document_of(payload: bytes) -> Json:
    """`document_of` with a WrittenFloat for each float, for a payload that it has read."""
    try:
        return _decode_written(payload)
    except NOT_JSON:
        try:
            return json.loads(_mended(payload), parse_float=WrittenFloat)
        except RecursionError:
            raise _too_deep() from None


_decode_written = msgspec.json.Decoder(float_hook=WrittenFloat).decode


def _too_deep() -> Dropped:
    return Garbled("JSON too deep", f"it has more than {MAX_JSON_DEPTH} levels")


def checked(value: Json) -> Json:
    """The value, or None for an integer that no float can hold. Raises Dropped if it is too deep."""
    if type(value) is not dict and type(value) is not list:
        return None if type(value) is int and abs(value) > sys.float_info.max else value
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return value
        level = [
            child for each in containers for child in (each.values() if isinstance(each, dict) else each)
        ]
    raise _too_deep()


def whole_value(payload: bytes) -> Json:
    """A number, a boolean or JSON if the payload is one, and otherwise its text."""
    if payload[:1] == b"{":
        document = document_of(payload)
        return checked(document) if payload.count(b"{") + payload.count(b"[") > MAX_JSON_DEPTH else document
    if not payload[:1].isalpha():
        try:
            return _decode_scalar(payload)
        except NOT_JSON:
            pass
    text = text_of(payload)
    word = text.strip().lower()
    if not word:
        raise Garbled("empty payload", "there is no value in it")
    if word in _WORDS or _NOT_FINITE.fullmatch(word):
        return _WORDS.get(word)
    if word[0].isalpha():
        return text
    try:
        return checked(document_of(payload))
    except Dropped:
        if word.startswith(("{", "[[", "[{")):  # broken JSON, where "[WARN] Motor hot" is text
            raise
        return text


def text_conversion(tag: Tag) -> Callable[[Json], Json]:
    """How text is read where the config gives no type. A tag with a unit or a range measures something."""
    return as_number if tag.unit or tag.range else _unquoted


def _unquoted(text: str) -> Json:
    if text in _QUOTED_NOT_FINITE:
        raise Unsuitable(f"{text!r} is not a finite number")
    number = quoted_number(text)
    return text if number is None else number


def bytes_of(value: Json, is_base64: bool) -> bytes:
    """The bytes that a payload gives as they are, as a list, or as hex or base64 text. Raises Unsuitable."""
    with suppress(ValueError, TypeError):
        if isinstance(value, bytes | list):
            return bytes(value)
        if isinstance(value, str):
            if is_base64:
                return base64.b64decode(value.strip(), validate=True)
            return bytes.fromhex(_HEX_PUNCTUATION.sub(" ", value))
    raise Unsuitable(f"{in_message(value)} is not bytes in {'base64' if is_base64 else 'hex'}")


def time_of(stamp: Json, time_format: str | None, received: float) -> float:
    """A device's timestamp as epoch seconds. One that cannot be read gives way to the time of arrival."""
    try:
        if type(stamp) in (int, float) and time_format in _PER_SECOND:
            seconds: float = stamp / _PER_SECOND[time_format]
            while seconds >= _LAST_SECOND and not time_format:
                seconds /= 1000
        elif time_format not in _PER_SECOND and time_format != "iso":
            seconds = datetime.strptime(str(stamp), time_format or "").timestamp()  # noqa: DTZ007
        elif time_format == "iso" or "-" in stamp:
            seconds = datetime.fromisoformat(stamp).timestamp()
        else:
            return time_of(as_number(stamp), time_format, received)
    except (ValueError, TypeError, OverflowError, OSError, Unsuitable):
        return received
    return seconds if 0 <= seconds < _LAST_SECOND else received


def sample_of(
    tag: Tag,
    raw: Json,
    convert: Callable[[Json], Json] | None,
    quality: Quality,
    time: float,
    received: float,
    cause: str | None = None,
) -> Sample:
    """A sample in engineering units: bad if `quality` is, or the value is null or not of the tag's type.

    `cause` says why `quality` is not good.
    """
    if quality == "bad":
        return Sample(tag, None, "bad", time, received, cause=cause)
    if raw is None:
        return Sample(tag, None, "bad", time, received, cause="the device sent no value that can be read")
    try:
        sample = Sample(tag, convert(raw) if convert else raw, quality, time, received)
    except Unsuitable as error:
        return Sample(tag, None, "bad", time, received, cause=str(error))
    if cause:
        sample.cause = cause
    return sample


def quality_cause(code: Json) -> str:
    """Why a sample with this quality code is not good."""
    return (
        "the payload has no quality"
        if code is MISSING
        else f"the device gives its quality as {in_message(code)}"
    )
