"""Decodes a plain MQTT message's bytes into samples."""

import json
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from types import MethodType
from typing import Annotated, Any, NamedTuple, TypeAlias

import msgspec

from connectors.contract import Json, Quality, Sample, Tag, Unsuitable
from connectors.json_paths import Steps, follow, parse_path
from connectors.mqtt.link import MqttMessage
from connectors.mqtt.settings import MqttTag
from connectors.values import as_number, quality_of, to_engineering

MAX_JSON_DEPTH = 64

Decoder: TypeAlias = Callable[[MqttMessage, float], Sample | list[Sample]]
"""Takes a message and the time it was received. Raises Dropped."""

_Scalar: TypeAlias = float | Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | bool | str
_MISSING = object()
_NOT_JSON = (ValueError, RecursionError)
_NON_FINITE = [sign + word for sign in ("", "+", "-") for word in ("nan", "inf", "infinity")]
_WORDS = {"true": True, "false": False, "null": None} | dict.fromkeys(_NON_FINITE)
_PER_SECOND = {None: 1.0, "s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_LAST_SECOND = 1e11  # in the year 5138, and as milliseconds in 1973
_decode_scalar = msgspec.json.Decoder(_Scalar).decode


class Dropped(Exception):
    """A message that gives no sample."""

    def __init__(self, reason: str, detail: str) -> None:
        self.reason = reason
        self.detail = detail


def _text(payload: bytes) -> str:
    try:
        return payload.decode("utf-8-sig").rstrip("\0")  # firmware in C often sends the terminator too
    except UnicodeDecodeError:
        raise Dropped("undecodable payload", "it is not UTF-8 text") from None


def _document(payload: bytes) -> Json:
    """The payload as JSON, with null for NaN and infinity."""
    try:
        return msgspec.json.decode(payload)
    except _NOT_JSON:
        text = _text(payload)
    try:
        return msgspec.json.decode(msgspec.json.encode(json.loads(text)))
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        raise Dropped("undecodable payload", f"{payload[:60]!r} is not JSON") from None


def _too_deep() -> Dropped:
    return Dropped("JSON too deep", f"it has more than {MAX_JSON_DEPTH} levels")


def _checked(value: Json) -> Json:
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        return None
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
        document = _document(payload)
        return _checked(document) if payload.count(b"{") + payload.count(b"[") > MAX_JSON_DEPTH else document
    if not payload[:1].isalpha():
        try:
            return _decode_scalar(payload)
        except _NOT_JSON:
            pass
    text = _text(payload)
    word = text.strip().lower()
    if not word:
        raise Dropped("empty payload", "there is no value in it")
    if word in _WORDS:
        return _WORDS[word]
    if word[0].isalpha():
        return text
    try:
        return _checked(_document(payload))
    except Dropped:
        if word.startswith(("{", "[[", "[{")):  # broken JSON, where "[WARN] Motor hot" is text
            raise
        return text


def _quality(code: Json, good: Sequence[Json] | None) -> Quality:
    if code is _MISSING:
        return "uncertain"
    if good is None:
        return quality_of(code)
    return "good" if code in good else "bad"


def time_of(stamp: Json, time_format: str | None, received: float) -> float:
    """Epoch seconds. A device's time is only for show, so one that cannot be read costs no sample."""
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


def _struct(paths: Sequence[Steps]) -> tuple[type, dict[Steps, str]]:
    """A type with only these places in it, and the attribute that reaches each."""
    fields: list[tuple[str, Any]] = []
    keys: dict[str, str] = {}
    attributes: dict[Steps, str] = {}
    for index, key in enumerate(dict.fromkeys(path[0] for path in paths)):
        name, inner = f"f{index}", [path[1:] for path in paths if path[0] == key]
        if not isinstance(key, str) or (any(inner) and not all(inner)):
            raise ValueError("a list, or a value inside another")
        kind, deeper = _struct(inner) if any(inner) else (_Scalar, {(): ""})
        fields.append((name, kind))
        keys[name] = key
        attributes |= {(key, *rest): f"{name}.{tail}".rstrip(".") for rest, tail in deeper.items()}
    return msgspec.defstruct("Payload", fields, rename=keys, gc=False), attributes


def _extractor(paths: tuple[Steps, ...]) -> Callable[[bytes], Sequence[Json]]:
    """Gives the value at each path, or _MISSING. It skips the rest of a payload that is as expected."""

    def extract_any(payload: bytes) -> Sequence[Json]:
        document, values = _document(payload), []
        for path in paths:
            try:
                values.append(_checked(follow(document, path)))
            except LookupError:
                values.append(_MISSING)
        return values

    try:
        struct, attributes = _struct(paths)
        decode: Callable[[bytes], object] = msgspec.json.Decoder(struct).decode
    except (ValueError, IndexError):
        return extract_any
    # With one name, attrgetter would give no tuple.
    pick = attrgetter(*(attributes[path] for path in paths), attributes[paths[0]])

    def extract(payload: bytes) -> Sequence[Json]:
        try:
            return pick(decode(payload))
        except _NOT_JSON:
            return extract_any(payload)

    return extract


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
        "the payload has no quality" if code is _MISSING else f"the device gives its quality as {code!r:.60}"
    )


class _Field(NamedTuple):
    path: str
    quality_path: str | None
    convert: Callable[[Json], Json] | None


def decoder(settings: MqttTag, tags: Sequence[Tag]) -> Decoder:
    """For one topic. `tags` has one tag for each of the entry's fields, or else just one.

    Topics of one shape share a function, bound to their tags: with a closure each, thousands of topics
    would not fit the processor's cache.
    """
    if not (settings.fields or settings.value_path or settings.time_path or settings.quality_path):
        return MethodType(_whole_decoder(settings.data_type == "text", to_engineering(settings)), tags[0])
    fields = tuple(
        _Field(field.path, field.quality_path or settings.quality_path, to_engineering(field))
        for field in settings.fields.values()
    ) or (_Field(settings.value_path or "$", settings.quality_path, to_engineering(settings)),)
    good = None if settings.good_quality is None else tuple(settings.good_quality)
    decode = _json_decoder(fields, settings.time_path, settings.time_format, good)
    return MethodType(decode, tags if settings.fields else tags[0])


@lru_cache(maxsize=4096)
def _whole_decoder(is_text: bool, convert: Callable[[Json], Json] | None) -> Callable[..., Sample]:
    read = _text if is_text else whole_value

    def decode(tag: Tag, message: MqttMessage, now: float) -> Sample:
        return sample_of(tag, read(message.payload), convert, "good", now, now)

    return decode


@lru_cache(maxsize=4096)
def _json_decoder(
    fields: tuple[_Field, ...], time_path: str | None, time_format: str | None, good: tuple[Json, ...] | None
) -> Callable[..., Sample | list[Sample]]:
    places: dict[Steps, int] = {}

    def place(path: str | None) -> int | None:
        return places.setdefault(parse_path(path), len(places)) if path else None

    members = [(place(field.path) or 0, place(field.quality_path), field.convert) for field in fields]
    time_at, extract = place(time_path), _extractor(tuple(places))
    takes_milliseconds = time_format in (None, "ms")
    as_it_comes = members == [(0, None, None)]

    def decode(tags: Tag | Sequence[Tag], message: MqttMessage, now: float) -> Sample | list[Sample]:
        values, time = extract(message.payload), now
        if time_at is not None:
            stamp = values[time_at]
            if takes_milliseconds and type(stamp) is int and 100_000_000_000 <= stamp < 100_000_000_000_000:
                time = stamp / 1000
            else:
                time = time_of(stamp, time_format, now)
        if not isinstance(tags, Tag):
            return read_fields(tags, values, message, time, now)
        if as_it_comes and (raw := values[0]) is not None and raw is not _MISSING:
            return Sample(tags, raw, "good", time, now)
        return read_fields((tags,), values, message, time, now)[0]

    def read_fields(
        tags: Sequence[Tag], values: Sequence[Json], message: MqttMessage, time: float, now: float
    ) -> list[Sample]:
        samples = []
        for tag, (value_at, quality_at, convert) in zip(tags, members, strict=False):
            quality = "good" if quality_at is None else _quality(values[quality_at], good)
            raw = values[value_at]
            # A device may send only the fields that changed, and no value with a bad quality.
            if raw is not _MISSING or quality == "bad":
                cause = None if quality == "good" else quality_cause(values[quality_at or 0])
                samples.append(sample_of(tag, raw, convert, quality, time, now, cause))
        if not samples:
            paths = ", ".join(field.path for field in fields)
            raise Dropped("path not found", f"{message.payload[:60]!r} has no {paths}")
        return samples

    return decode
