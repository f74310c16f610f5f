"""Writes rows as line protocol.

A field's type is fixed by the first value that a server sees, so each field here has one type for ever:
numbers and booleans go in the float `value`, and text in `text`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import msgspec

from connectors.contract import Row, Summary
from connectors.values import LARGEST_EXACT

MOST_SERIES = 400_000
_NOT_FIGURES = ("start", "key", "batch", "buffer", "integral_unit", "seconds")
_FIGURES = {f.name: f.encode_name for f in msgspec.structs.fields(Summary) if f.name not in _NOT_FIGURES}
_OWN_NAMES = {
    *("tag", "unit", "time", "value", "text", "uncertain", "bad", "replayed", "db"),
    *(field.encode_name for field in msgspec.structs.fields(Summary)),
}
_FLAGS = {"good": "", "uncertain": ",uncertain=1.0", "bad": ",bad=1.0"}

# A name has no escape for a line break, and servers differ over a backslash before what has one.
_UNWRITABLE = re.compile(r'[\x00-\x1f\x7f]|\\(?=[\\,= "]|\Z)')
_SEPARATORS = re.compile("[,= ]")


def escaped_name(text: str) -> str:
    """A tag's key or value. What line protocol cannot carry there is written as in a URL, such as %0A."""
    return _SEPARATORS.sub(r"\\\g<0>", _UNWRITABLE.sub(lambda found: f"%{ord(found[0]):02X}", text))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _tags(tags: Mapping[str, str | None]) -> str:
    """In the order that InfluxDB keeps them. It takes no empty value."""
    return "".join(
        f",{escaped_name(key)}={escaped_name(value)}" for key, value in sorted(tags.items()) if value
    )


@lru_cache(maxsize=MOST_SERIES)
def _series(table: str, tag: str, unit: str | None, *labels: tuple[str, str]) -> str:
    own = {f"label_{key}" if key in _OWN_NAMES or key[:1] in "_" else key: value for key, value in labels}
    return table + _tags({**own, "tag": tag, "unit": unit})


def lines_of(rows: Sequence[Row], stores_text: bool) -> bytes:
    """For a server that stores only numbers, text becomes the label `text` of a field that is 1."""
    lines = []
    for row in rows:
        if row.labels:
            series = _series(row.table, row.tag, row.unit, *row.labels.items())
        else:
            series = _series(row.table, row.tag, row.unit)
        if type(row.value) is float and row.quality == "good" and not (row.replayed or row.summary):
            lines.append(f"{series} value={row.value!r} {row.time}000\n")
        else:
            lines.append(_any_line(series, row, stores_text))
    return "".join(lines).encode()


def _any_line(series: str, row: Row, stores_text: bool) -> str:
    value = row.value
    if isinstance(value, str):
        fields, text = "", value
    elif value is None:
        fields, text = "", None
    else:
        fields = f",value={float(value)!r}"
        text = str(value) if type(value) is int and abs(value) > LARGEST_EXACT else None
    if text is not None and stores_text:
        fields += f",text={_quoted(text)}"
    elif isinstance(value, str):
        series, fields = series + _tags({"text": value}), ",text=1.0"
    if summary := row.summary:
        series += _tags({"batch": summary.batch, "buffer": summary.buffer})
        series += _tags({"integralUnit": summary.integral_unit, "key": summary.key})
        fields += "".join(f",{name}={float(figure)!r}" for name, figure in _figures(summary))
    else:
        fields += _FLAGS["bad" if value is None else row.quality] + (",replayed=1.0" if row.replayed else "")
    return f"{series} {fields[1:]} {row.time}000\n"


def _figures(summary: Summary) -> Iterator[tuple[str, float]]:
    yield "start", summary.start / 1e6
    for attribute, name in _FIGURES.items():
        if (figure := getattr(summary, attribute)) is not None:
            yield name, figure
    for state, seconds in (summary.seconds or {}).items():
        # Among the fields, servers take a quote for the start of a string.
        yield "seconds_" + escaped_name(state.replace('"', "%22")), seconds
