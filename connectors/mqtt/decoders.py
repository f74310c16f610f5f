"""Builds the function that turns a plain MQTT topic's messages into samples.

Topics of one shape share a function, bound to their tags: with a closure each, thousands of topics would
not fit the processor's cache.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from operator import attrgetter, itemgetter
from types import MethodType
from typing import Any, NamedTuple, TypeAlias

from connectors.contract import Json, Quality, Sample, Tag
from connectors.json_paths import Filter, format_path
from connectors.mqtt.extractors import Cells, flat_decoder, row_extractor, rows_extractor
from connectors.mqtt.layout import LINE_TIME, AnchoredPath, GoodCodes, Layout, Paths, PayloadFormat, layouts
from connectors.mqtt.packets import MqttMessage
from connectors.mqtt.payloads import (
    MISSING,
    NOT_JSON,
    Decoded,
    Decoder,
    Dropped,
    Garbled,
    bytes_of,
    quality_cause,
    sample_of,
    samples_in,
    text_conversion,
    text_of,
    time_of,
    whole_value,
)
from connectors.mqtt.tag_settings import MqttTag, PayloadField
from connectors.registers.numbers import Unpacker
from connectors.values import to_engineering

MAX_VALUES = 250_000
"""Of one payload: its items times the entry's fields."""

Tags: TypeAlias = Sequence[Tag | None]
"""One for each of an entry's fields, or else just one. None where another entry has the name."""
_Conversion: TypeAlias = Callable[[Json], Json]

_AS_THEY_COME = frozenset({float, int, bool})
_LEAST_MS, _MOST_MS = 10**11, 10**14
"""A whole number between these is a time in milliseconds, which needs no call of `time_of`."""


class _Recipe(NamedTuple):
    """All of an entry's settings that decoding depends on."""

    format: PayloadFormat
    each: str | None
    key_paths: tuple[str, ...]
    values: tuple[Paths, ...]
    time_format: str | None
    good: GoodCodes | None
    has_fields: bool


class _Members(dict[str, Tags]):
    """The tags of each key that a topic has carried. A key that cannot name one raises Dropped."""

    def __init__(self, find: Callable[[str], Tags]) -> None:
        self._find = find

    def __missing__(self, key: str) -> Tags:
        if not key or not key.isprintable():
            raise Dropped("unusable key", f"{key!r:.60} cannot be part of a tag's name")
        tags = self._find(key)
        if any(tags):
            self[key] = tags
        return tags


def decoder_maker(settings: MqttTag) -> Callable[[Tags], Decoder]:
    """What makes an entry's decoder for one topic, given that topic's tags."""
    functions: list[tuple[Callable[..., Decoded], bool]]
    if settings.has_paths or settings.fields or settings.encoding:
        functions = _functions(_recipe(settings))
    else:
        functions = [(_whole_decoder(settings.data_type, to_engineering(settings)), True)]
    return partial(_bound, functions)


def _bound(functions: list[tuple[Callable[..., Decoded], bool]], tags: Tags) -> Decoder:
    return together([MethodType(each, tags[0] if wants_tag else tags) for each, wants_tag in functions])


def keyed_decoder(settings: MqttTag, tags_of: Callable[[str], Tags]) -> Decoder:
    """For an entry with a `keyPath`. `tags_of` is asked once for each key, and may raise Dropped."""
    [(function, _)] = _functions(_recipe(settings))
    return MethodType(function, _Members(tags_of))


def together(decoders: Sequence[Decoder]) -> Decoder:
    """One decoder for several on a topic. A message need not hold something for each of them."""
    if len(decoders) == 1:
        return decoders[0]

    def decode(message: MqttMessage, now: float) -> Decoded:
        samples: list[Sample] = []
        failures, losses, garbled = [], [], None  # not the exceptions themselves: they hold this frame
        for each in decoders:
            try:
                samples += samples_in(each(message, now))
            except Garbled as drop:
                garbled = (drop.reason, drop.detail, drop.count)
            except Dropped as drop:
                failures.append((drop.reason, drop.detail, drop.count))
                if drop.rest is not None:
                    samples += samples_in(drop.rest)
                    losses.append(failures[-1])
        if garbled:
            raise Garbled(*garbled, rest=_in_order(samples))
        if losses:
            raise Dropped(*losses[0], rest=_in_order(samples))
        if len(failures) == len(decoders):
            raise Dropped(*failures[0])
        return _in_order(samples)

    return decode


def _in_order(samples: list[Sample]) -> Decoded:
    """Samples of different tags change together. If a tag has several, each time is a step of its own."""
    if len({sample.tag for sample in samples}) == len(samples):
        return samples
    steps: list[dict[Tag, Sample]] = []
    time = None
    for sample in sorted(samples, key=attrgetter("time")):
        if sample.time != time or sample.tag in steps[-1]:
            steps.append({})
        steps[-1][sample.tag], time = sample, sample.time
    return tuple([step.popitem()[1] if len(step) == 1 else [*step.values()] for step in steps])


def _recipe(settings: MqttTag) -> _Recipe:
    is_lines = settings.format == "lineProtocol"
    payload_format: PayloadFormat = "lineProtocol" if is_lines else "json"
    if not settings.has_paths:
        payload_format = "raw" if settings.binary == "raw" else "text"
    owners: Iterable[MqttTag | PayloadField] = settings.fields.values() or [settings]
    values = tuple(
        Paths(
            settings.path_of(own),
            own.time_path or settings.time_path or (LINE_TIME if is_lines else None),
            own.quality_path or settings.quality_path,
            own.error_path or settings.error_path,
            _conversion(settings.binary, own.unpacker, to_engineering(own)),
        )
        for own in owners
    )
    codes = settings.good_quality
    good = None if codes is None else tuple((code, type(code) is bool) for code in codes)
    return _Recipe(
        payload_format,
        settings.items_path,
        settings.key_paths,
        values,
        settings.time_format,
        good,
        bool(settings.fields),
    )


@lru_cache(maxsize=4096)
def _conversion(
    binary: str | None, unpack: Unpacker | None, convert: _Conversion | None
) -> _Conversion | None:
    if unpack is None:
        return convert

    def from_bytes(raw: Json) -> Json:
        number = unpack(bytes_of(raw, binary == "base64"))
        return convert(number) if convert else number

    return from_bytes


@lru_cache(maxsize=4096)
def _whole_decoder(data_type: str | None, convert: _Conversion | None) -> Callable[..., Sample]:
    def integer(payload: bytes) -> Json:
        """As JSON, the hex text 11E2 would be 1100."""
        return text_of(payload) if b"E" in payload.upper() else whole_value(payload)

    read = text_of if data_type == "text" else integer if data_type == "integer" else whole_value

    def decode(tag: Tag, message: MqttMessage, now: float) -> Sample:
        raw = read(message.payload)
        if type(raw) is str and not convert:
            return sample_of(tag, raw, text_conversion(tag), "good", now, now)
        return sample_of(tag, raw, convert, "good", now, now)

    return decode


@lru_cache(maxsize=4096)
def _functions(recipe: _Recipe) -> list[tuple[Callable[..., Decoded], bool]]:
    """A function for each layout, and whether it is to be bound to a single tag."""
    functions = []
    for layout in layouts(recipe.each, recipe.key_paths, recipe.values, recipe.good):
        reader = _RowReader(recipe, layout)
        if layout.each is not None or layout.keys:
            functions.append((_items_function(recipe, layout, reader), False))
        else:
            functions.append((_payload_function(recipe, reader), not recipe.has_fields))
    return functions


class _RowReader:
    """Gives each path of a layout a column, and makes samples of a row."""

    def __init__(self, recipe: _Recipe, layout: Layout) -> None:
        self._recipe = recipe
        self._columns: dict[AnchoredPath, int] = {}
        self.readings = [
            (
                position,
                self._column(each.value),
                each.time and self._column(each.time),
                [(self._column(sign.spot), sign.judge, sign.if_absent, sign.cause) for sign in each.signs],
                each.convert,
            )
            for position, each in layout.readings.items()
        ]
        self.key_columns = list(map(self._column, layout.keys))
        self.spots = list(self._columns)
        self.wanted = ", ".join(format_path(each.value.steps) or "value" for each in layout.readings.values())
        self.takes_milliseconds = recipe.time_format in (None, "ms")
        # An item that is there for one tag, and has no value in it, says that the value is not known.
        picks = layout.keys or any(isinstance(step, Filter) and step.conditions for step in layout.each or ())
        is_listed = recipe.each is not None or len(layout.each or ()) > 1
        steps = () if recipe.has_fields else layout.readings[0].value.steps
        is_single = len(steps) == 1 or steps == ("Value", "Body")
        self._requires_value = bool(picks) and is_listed and is_single and recipe.format == "json"

    def _column(self, spot: AnchoredPath) -> int:
        return self._columns.setdefault(spot, len(self._columns))

    def read(self, tags: Tags, row: Cells, now: float, samples: list[Sample]) -> None:
        """Add a row's samples to `samples`."""
        time, timed_by = now, None
        for position, value_at, time_at, signs, convert in self.readings:
            if (tag := tags[position]) is None:
                continue
            if time_at != timed_by:
                timed_by, stamp = time_at, None if time_at is None else row[time_at]
                if self.takes_milliseconds and type(stamp) is int and _LEAST_MS <= stamp < _MOST_MS:
                    time = stamp / 1000
                else:
                    time = time_of(stamp, self._recipe.time_format, now)
            quality: Quality = "good"
            raw, cause = row[value_at], None
            for at, judge, if_absent, why in signs:
                verdict = if_absent if (code := row[at]) is MISSING else judge(code)
                if verdict != "good" and verdict and quality != "bad":
                    quality, cause = verdict, why or quality_cause(code)
            if type(raw) in _AS_THEY_COME:
                if not (convert or cause):
                    samples.append(Sample(tag, raw, "good", time, now))
                    continue
            elif raw is MISSING:
                # A device may send only the fields that changed, and no value with a bad quality.
                if quality != "bad" and not self._requires_value:
                    continue
                raw = None
            elif type(raw) is str and not convert:
                convert = text_conversion(tag)
            samples.append(sample_of(tag, raw, convert, quality, time, now, cause))

    def nothing_in(self, payload: bytes) -> Dropped:
        return Dropped("path not found", f"{payload[:60]!r} has no {self.wanted}")


def _payload_function(recipe: _Recipe, reader: _RowReader) -> Callable[..., Decoded]:
    """For a payload that is one item."""
    extract, read = row_extractor(reader.spots, recipe.format), reader.read
    _, _, time_at, signs, convert = reader.readings[0]
    is_plain = convert is None and all(if_absent == "good" for _, _, if_absent, _ in signs)
    signs_in = itemgetter(*(at for at, *_ in signs)) if signs else None
    silence = signs_in and signs_in([MISSING] * len(reader.spots))
    time_format, takes_milliseconds = recipe.time_format, reader.takes_milliseconds

    def decode_fields(tags: Tags, message: MqttMessage, now: float) -> list[Sample]:
        samples: list[Sample] = []
        read(tags, extract(message.payload), now, samples)
        if not samples:
            raise reader.nothing_in(message.payload)
        return samples

    def decode_value(tag: Tag, message: MqttMessage, now: float, row: Cells = ()) -> Sample:
        """A plain value takes a short cut past `read`. `row` is given if it has been extracted already."""
        row = row or extract(message.payload)
        raw = row[0]
        if (
            is_plain
            and (type(raw) is float or type(raw) in _AS_THEY_COME)
            and (signs_in is None or signs_in(row) == silence)
        ):
            if time_at is None:
                return Sample(tag, raw, "good", now, now)
            if takes_milliseconds and type(stamp := row[time_at]) is int and _LEAST_MS <= stamp < _MOST_MS:
                return Sample(tag, raw, "good", stamp / 1000, now)
            return Sample(tag, raw, "good", time_of(row[time_at], time_format, now), now)
        samples: list[Sample] = []
        read((tag,), row, now, samples)
        if not samples:
            raise reader.nothing_in(message.payload)
        return samples[0]

    if recipe.has_fields:
        return decode_fields
    is_pair = is_plain and not signs and time_at == 1 and takes_milliseconds
    decode = flat_decoder(reader.spots, recipe.format) if is_pair else None
    return _pair_function(decode, decode_value) if decode else decode_value


def _pair_function(decode: Callable[[bytes], Any], otherwise: Callable[..., Sample]) -> Callable[..., Sample]:
    """For the commonest message of all, a number beside its time in milliseconds. It needs no row."""

    def decode_pair(tag: Tag, message: MqttMessage, now: float) -> Sample:
        try:
            pair = decode(message.payload)
        except NOT_JSON:
            return otherwise(tag, message, now)
        raw, stamp = pair.f0, pair.f1
        if (
            (type(raw) is float or type(raw) in _AS_THEY_COME)
            and type(stamp) is int
            and _LEAST_MS <= stamp < _MOST_MS
        ):
            return Sample(tag, raw, "good", stamp / 1000, now)
        return otherwise(tag, message, now, (raw, stamp))

    return decode_pair


def _items_function(recipe: _Recipe, layout: Layout, reader: _RowReader) -> Callable[..., Decoded]:
    """For a payload with many items, or with a key. One bad item costs only itself."""
    read, key_columns = reader.read, reader.key_columns
    # What a filter leaves out is another tag's, and so no loss.
    expects_values = not any(isinstance(step, Filter) for step in layout.each or ())
    if layout.each is None:
        extract_one = row_extractor(reader.spots, recipe.format)

        def extract(payload: bytes, faults: list[str], /) -> Sequence[Cells]:
            return [extract_one(payload)]
    else:
        extract = rows_extractor(layout.each, reader.spots, recipe.format, MAX_VALUES // len(recipe.values))

    def key_of(row: Cells) -> str:
        return ".".join([_key_text(row[at], spot) for at, spot in zip(key_columns, layout.keys, strict=True)])

    def decode(tags: Tags | _Members, message: MqttMessage, now: float) -> Decoded:
        samples: list[Sample] = []
        faults: list[str] = []
        rows = extract(message.payload, faults)
        if isinstance(tags, _Members):
            first, is_one_key = key_columns[0], len(key_columns) == 1
            for row in rows:
                try:
                    own = tags[key if is_one_key and type(key := row[first]) is str else key_of(row)]
                except Dropped as drop:
                    faults.append(drop.detail)
                else:
                    read(own, row, now, samples)
        else:
            for row in rows:
                read(tags, row, now, samples)
        if faults:
            raise Dropped("unreadable item", faults[0], len(faults), rest=_in_order(samples))
        if rows and not samples and expects_values and not _has_values(rows, reader):
            raise reader.nothing_in(message.payload)
        return samples[0] if len(samples) == 1 else _in_order(samples)

    return decode


def _has_values(rows: Sequence[Cells], reader: _RowReader) -> bool:
    """Whether the paths fit these rows, which then gave nothing only because the names are taken."""
    return any(row[reading[1]] is not MISSING for row in rows for reading in reader.readings)


def _key_text(key: Json, spot: AnchoredPath) -> str:
    """11, 11.0 and "11" are one key."""
    if type(key) is str:
        return key
    if type(key) is int or type(key) is float:
        return str(int(key) if key == int(key) else key)
    where = format_path(spot.steps) or "key"
    raise Dropped(
        "unusable key", f"an item has no {where}" if key is MISSING else f"{key!r:.60} is no text or number"
    )
