"""Reads InfluxDB's line protocol, which Telegraf publishes, into one JSON object for each line."""

import re
from collections.abc import Iterator

from line_protocol_parser import LineFormatError, parse_line

from connectors.contract import Json
from connectors.mqtt.layout import LINE_MEASUREMENT, LINE_TIME
from connectors.mqtt.payloads import NOT_FINITE

_STRING = r'="(?:[^"\\]++|\\.)*+"'
# A line break ends a line, except in a string. Quotes are plain characters before the first bare space.
_LINE = re.compile(rf"#[^\n]*|(?=\S)(?:\\ |[^ \n])++(?:{_STRING}|[^\n])*+", re.DOTALL)
_NOT_FINITE_FIELD = re.compile(rf"({_STRING})|=(?i:{NOT_FINITE})(?=[, \r]|$)", re.DOTALL)


def points(text: str, most: int, faults: list[str]) -> Iterator[dict[str, Json]]:
    """Each line's measurement, tags, fields and time. What is left out is added to `faults`."""
    for number, match in enumerate(_LINE.finditer(text)):
        if number == most:
            faults.append(f"only the first {most:,} lines of a payload are read")
            return
        line = match[0]
        try:
            if point := _parsed(line):
                yield point
        except LineFormatError:
            faults.append(f"{line[:60]!r} is not line protocol")


def _parsed(line: str) -> dict[str, Json] | None:
    try:
        point: dict[str, Json] | None = parse_line(line)
    except LineFormatError:
        # The protocol has no NaN, but firmware prints one. It must not cost the line's other fields.
        point = parse_line(_NOT_FINITE_FIELD.sub(lambda match: match[1] or '="NaN"', line))
    return point


def as_item(point: dict[str, Json]) -> dict[str, Json]:
    """A point as paths see it: tags and fields under their own names."""
    return {
        **point["tags"],
        **point["fields"],
        LINE_MEASUREMENT: point["measurement"],
        LINE_TIME: point["time"],
    }
