"""Turns samples and a buffer's summaries into a historian's rows."""

from collections.abc import Hashable
from datetime import UTC, datetime, timedelta
from itertools import islice
from math import floor

import msgspec

from connectors.contract import Json, Quality, Row, Sample, Summary, Tag
from connectors.values import EPOCH, as_text
from gateway.core.clock import Instant
from gateway.core.failure import Failure
from gateway.core.message import Message
from gateway.core.steps import StepHost
from gateway.nodes.buffer.readings import DEEPEST_FIELD, MOST_FIELDS, fields_of
from gateway.nodes.services import LatestRow, RowOutlet

SAMPLES, SUMMARIES = "samples", "summaries"
"""The tables that rows go to, unless the node names one."""
MOST_TAGS = 400_000
ROW_BYTES, _SUMMARY_BYTES = 40, 200
_MICROSECOND = timedelta(microseconds=1)
_EARLIEST, _LATEST = (datetime(year, 1, 2, tzinfo=UTC).timestamp() for year in (1, 9999))
_NO_ROW: LatestRow = 1, Row("", "", 0, None, "bad"), "", None
"""No time is both from 1 and up to 0, and no other row has these very labels."""


class _PlainSample(msgspec.Struct):
    """A sample as JSON, which is how a buffer lists it and how it comes back from the disk."""

    tag: str
    value: Json
    quality: Quality
    time: datetime
    received: datetime
    unit: str | None = None
    labels: dict[str, str] = {}
    replayed: bool = False


class _BufferOutput(msgspec.Struct):
    """A buffer's output."""

    start: datetime
    end: datetime
    key: Json
    batch: Json = None
    samples: list[_PlainSample] = []
    tags: dict[str, dict[str, Json]] = {}


class RowMaker:
    """Makes one forward node's rows, and keeps the rows of each series at distinct times."""

    def __init__(self, table: str | None, outlet: RowOutlet, host: StepHost) -> None:
        self._samples_table, self._summaries_table = table or SAMPLES, table or SUMMARIES
        self._keep, self._note_series = outlet.keep, outlet.note_series
        self._current, self._pipeline, self._node = host.tag, host.pipeline, f"{host.pipeline}.{host.name}"
        self._latest = outlet.latest

    def add(self, message: Message, now: Instant) -> None:
        """Keep a message's rows. Raises Failure unless it is a sample or a buffer's output."""
        result = message.result
        if type(result) is Sample:
            # A state that is found or repeated has the time of its last change, which may be months
            # back, and before a row that says it was bad. It is known to hold now.
            is_restated = result.initial and not result.replayed
            if message.metadata or message.previous:
                is_restated |= _is_heartbeat(message)
            is_late = message.origin.at.steady < now.steady
            self._add_sample(result, now.wall if is_restated else result.time, is_late)
            return
        try:
            if isinstance(result, dict) and "closedBy" in result:
                self._add_window(msgspec.convert(result, _BufferOutput), _maker_of(message))
            else:
                self._add_plain(msgspec.convert(result, _PlainSample))
        except msgspec.ValidationError as error:
            raise Failure("NOT_A_SAMPLE", f"a historian takes only samples and summaries: {error}") from None

    def _add_plain(self, plain: _PlainSample) -> None:
        tag = Tag(plain.tag, plain.tag, plain.unit, plain.labels)
        time, received = plain.time.timestamp(), plain.received.timestamp()
        self._add_sample(Sample(tag, plain.value, plain.quality, time, received, plain.replayed), time, True)

    def _add_sample(self, sample: Sample, seconds: float, is_late: bool) -> None:
        tag, value, table = sample.tag, sample.value, self._samples_table
        if not _EARLIEST < seconds < _LATEST:
            raise Failure("NOT_A_SAMPLE", f"the time of {tag.name!r:.200} is outside the calendar")
        time, is_dated = floor(seconds * 1e6 + 0.5), seconds != sample.received
        fresh = None if is_late else sample
        if type(value) is float:
            row = Row(table, tag.name, time, value, sample.quality, tag.unit, tag.labels, sample.replayed)
            self._add(tag.name, row, fresh, is_dated, ROW_BYTES + len(tag.name))
            return
        for name, part in _parts(tag.name, value):
            row = Row(table, name, time, part, sample.quality, tag.unit, tag.labels, sample.replayed)
            self._add(name, row, fresh, is_dated, ROW_BYTES + _text_bytes(row))

    def _add_window(self, window: _BufferOutput, node: str) -> None:
        for sample in window.samples:
            self._add_plain(sample)
        start, end = _microseconds(window.start), _microseconds(window.end)
        key, batch = (None if each is None else as_text(each) for each in (window.key, window.batch))
        of_window = {"start": start, "key": key, "batch": batch, "buffer": f"{self._pipeline}.{node}"}
        for name, figures in window.tags.items():
            summary = msgspec.convert(figures | of_window, Summary)
            known = self._current(name)
            value, labels = _scalar(figures["last"]), known.tag.labels if known else {}
            row = Row(self._summaries_table, name, end, value, figures["quality"], figures["unit"], labels)
            row.summary = summary
            self._add((name, summary.buffer, key or ""), row, None, True, _SUMMARY_BYTES + _text_bytes(row))

    def _add(self, series: Hashable, row: Row, fresh: Sample | None, is_dated: bool, size: int) -> None:
        """Keep a row, a microsecond after the last if they share a time, since it would replace that one.

        The samples of one socket read share a time, and so do those of a device that counts in seconds.
        `fresh` is the row's sample if that has only just arrived: each node that logs it does so before the
        next comes, so they can share the series. Rows that were held back follow only this node's own.
        """
        time, by_series = row.time, self._latest[row.table]
        came_with, latest, node, sample = by_series.get(series) or _make_room(by_series)
        if fresh is None and node and node != self._node:
            series = series, self._node
            came_with, latest, node, sample = by_series.get(series) or _make_room(by_series)
        if came_with <= time <= latest.time:
            if fresh is not None and fresh is sample and time == came_with and node != self._node:
                return  # another node has logged it
            row.time = latest.time
            if not (is_dated and time == came_with and _is_repeat(row, latest)):
                row.time += 1
        if (row.labels is not latest.labels or row.unit is not latest.unit) and not row.summary:
            self._note_series(row)
        by_series[series] = time, row, self._node, fresh
        self._keep(row, size)


def _make_room(by_series: dict[Hashable, LatestRow]) -> LatestRow:
    if len(by_series) >= MOST_TAGS:
        by_series.clear()
    return _NO_ROW


def _maker_of(message: Message) -> str:
    """The node that made a message's result. Any since have only passed it on."""
    while message.previous and message.previous.result == message.result:
        message = message.previous
    return message.node


def _is_heartbeat(message: Message) -> bool:
    while message.previous:
        message = message.previous
    return message.metadata is not None and "heartbeat" in message.metadata


def _text_bytes(row: Row) -> int:
    return len(row.tag) + (len(row.value) if type(row.value) is str else 0)


def _is_repeat(row: Row, latest: Row) -> bool:
    return (row.value, row.quality, row.summary) == (latest.value, latest.quality, latest.summary)


def _parts(name: str, value: Json) -> list[tuple[str, Json]]:
    """Split an object or an array as a buffer does. One with too many parts stays whole, as JSON text."""
    if not isinstance(value, dict | list):
        return [(name, _scalar(value))]
    parts = list(islice(fields_of(name, value, DEEPEST_FIELD), MOST_FIELDS + 1))
    if len(parts) > MOST_FIELDS:
        return [(name, as_text(value))]
    return [(path, _scalar(part)) for path, part in parts]


def _scalar(value: Json) -> Json:
    is_too_large = type(value) is int and not -(2**63) <= value < 2**63
    return as_text(value) if is_too_large or isinstance(value, dict | list) else value


def _microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // _MICROSECOND


def row_as_json(row: Row) -> dict[str, Json]:
    """A row as people and scenarios see it."""
    fields: dict[str, Json] = msgspec.structs.asdict(row) | {"time": _iso(row.time)}
    if summary := fields.pop("summary"):
        fields |= msgspec.to_builtins(summary) | {"start": _iso(summary.start)}
    return fields


def _iso(microseconds: int) -> str:
    text: str = msgspec.to_builtins(EPOCH + microseconds * _MICROSECOND)
    return text
