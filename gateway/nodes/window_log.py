"""How a buffer's windows are kept on disk: a snapshot, and after it only what has happened to them.

A snapshot is taken when it is smaller than the news, or when the log has grown long. Replaying needs no
settings, since they may have been edited by then.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from operator import sub
from typing import TypeAlias

import msgspec

from connectors.contract import Json, Quality, Sample, Tag
from gateway.core.clock import Instant
from gateway.core.failure import Failure
from gateway.core.message import TRIGGER, Message, Origin, plain
from gateway.core.steps import LogEntry
from gateway.nodes.window import NextPane, Window

# Sizes are in bytes before compression.
SHORTEST_LOG = 2_000_000
LONGEST_LOG = 40_000_000
"""Some two million samples, which bounds the time to start after a crash."""
LOG_PER_BYTE_HELD = 16
_RECORD_BYTES = 12
_SERIES_BYTES = 100
_WINDOW_BYTES = 400
_ENTRY_BYTES = 200
_PAGE_BYTES = 4096

_encode_into = msgspec.json.Encoder().encode_into


class SavedWindow(msgspec.Struct):
    window: Window
    downtime: float
    """What `StepHost.downtime` stood at when it was last touched."""
    layout: str
    """The `emit` and `by` that it was filled under."""


class _Samples(msgspec.Struct, frozen=True, gc=False, array_like=True, tag="samples"):
    """What stays the same between samples of one tag. A record's value is the sample's."""

    group: str
    tag: Tag
    quality: Quality
    cause: str | None
    is_replayed: bool
    origin_replayed: bool
    origin_retained: bool
    has_outputs: bool
    """The value is a pair instead, with an `_Output` for the trigger and each node since."""


class _Messages(msgspec.Struct, frozen=True, array_like=True, tag="messages"):
    """A record's value is a whole message, which did not begin as a sample."""

    group: str


class _Turns(msgspec.Struct, frozen=True, array_like=True, tag="turns"):
    """A record's value is the window's `NextPane`, or null for its end."""

    group: str


_Series: TypeAlias = _Samples | _Messages | _Turns
_Output: TypeAlias = tuple[str, list[Json], Json, Json, str | None]
"""Node, result (none if it is the sample), variables, metadata and outcome."""


class _News(msgspec.Struct, array_like=True):
    """Records, by column. Each column of numbers is a difference, since small numbers compress well."""

    number: int
    """From 1 after each snapshot. A gap would give values to the wrong tags."""
    layout: str
    summarises: bool
    downtime: float
    boot: int
    epoch: int
    """The whole second from which wall times count. All times are in microseconds."""
    new_series: list[_Series]
    series_steps: list[int]
    steady_steps: list[int]
    wall_less_steady_steps: list[int]
    received_less_wall: list[int]
    time_less_received: list[int]
    values: bytes
    """A JSON list."""


@dataclass(slots=True)
class _Pending:
    new_series: list[_Series] = field(default_factory=list)
    records: list[Json] = field(default_factory=list)
    """Series number, instant, time received and device time of each, without a tuple to collect."""
    values: bytearray = field(default_factory=bytearray)

    @property
    def size(self) -> int:
        return len(self.values) + len(self.records) // 4 * _RECORD_BYTES


class WindowLog:
    def __init__(self, layout: str, summarises: bool) -> None:
        self.is_open = False
        """False once the next entry is sure to be a snapshot. Nothing need be recorded until then."""
        self._layout, self._summarises = layout, summarises
        self._numbers: dict[object, int] = {}
        self._pending = _Pending()
        self._length = self._entries = 0

    def add(self, group: str, message: Message, now: Instant) -> None:
        first, origin = message, message.origin
        while first.previous is not None and first.previous.origin is origin:
            first = first.previous
        sample = first.result
        if type(sample) is not Sample or first.previous is not None:
            self._record(_Messages(group), message.storable(), now, now.wall, now.wall)
            return
        has_outputs = first is not message or bool(message.variables or message.metadata)
        series = _Samples(
            group,
            sample.tag,
            sample.quality,
            sample.cause,
            sample.replayed,
            origin.replayed,
            origin.retained,
            has_outputs,
        )
        value = (sample.value, _outputs(message, sample)) if has_outputs else sample.value
        self._record(series, value, now, sample.received, sample.time)

    def turn(self, group: str, pane: NextPane | None, now: Instant) -> None:
        if self.is_open:
            self._record(_Turns(group), pane, now, now.wall, now.wall)

    def _record(self, series: _Series, value: object, now: Instant, received: float, time: float) -> None:
        pending = self._pending
        self.is_open = False  # so that a value which cannot be encoded leaves no gap
        _encode_into(value, pending.values, -1)
        pending.values += b","
        number = self._numbers.get(series)
        if number is None:
            number = self._numbers[series] = len(self._numbers)
            pending.new_series.append(series)
            self._length += _SERIES_BYTES
        pending.records += (number, now, received, time)
        self.is_open = True

    def weigh(self, bytes_held: int, windows: int) -> None:
        """Close it if a snapshot would now be the better entry."""
        snapshot, news = _PAGE_BYTES + bytes_held + windows * _WINDOW_BYTES, self._pending.size
        longest = min(max(SHORTEST_LOG, LOG_PER_BYTE_HELD * snapshot), LONGEST_LOG)
        if news > snapshot or self._length + news > longest:
            self.close()

    def close(self) -> None:
        self.is_open, self._numbers, self._pending = False, {}, _Pending()
        self._length = self._entries = 0

    def snapshot(self, windows: Mapping[str, SavedWindow]) -> LogEntry:
        self.close()
        if not any(saved.window.count for saved in windows.values()):
            return LogEntry(None, is_snapshot=True)
        for saved in windows.values():
            saved.window = replace(saved.window, last=saved.window.last and saved.window.last.storable())
        entry = LogEntry(msgspec.json.encode(windows), is_snapshot=True)
        self.is_open = True
        return entry

    def news(self, downtime: float) -> LogEntry | None:
        pending, self._pending = self._pending, _Pending()
        if not pending.records:
            return None
        self._length += pending.size + _ENTRY_BYTES
        self._entries += 1
        numbers, instants, received, times = (pending.records[column::4] for column in range(4))
        epoch = int(instants[0].wall)
        steady = [round(now.steady * 1e6) for now in instants]
        wall = [round((now.wall - epoch) * 1e6) for now in instants]
        received, times = ([round((each - epoch) * 1e6) for each in column] for column in (received, times))
        news = _News(
            self._entries,
            self._layout,
            self._summarises,
            downtime,
            instants[0].boot,
            epoch,
            pending.new_series,
            _steps(numbers),
            _steps(steady),
            _steps(list(map(sub, wall, steady))),
            list(map(sub, received, wall)),
            list(map(sub, times, received)),
            b"[" + pending.values[:-1] + b"]",
        )
        return LogEntry(msgspec.msgpack.encode(news), is_snapshot=False)


def _steps(numbers: Sequence[int]) -> list[int]:
    return list(map(sub, numbers, [0, *numbers]))


def _outputs(message: Message, sample: Sample) -> list[_Output]:
    return [
        (
            each.node,
            [] if each.result is sample else [plain(each.result)],
            each.variables,
            each.metadata,
            each.outcome,
        )
        for each in message.chain()
    ]


def replay(entries: Iterator[bytes], windows: dict[str, SavedWindow]) -> None:
    """Put the windows as they were at the last entry into `windows`."""
    windows |= msgspec.json.decode(next(entries), type=dict[str, SavedWindow])
    known: list[_Series] = []
    for number, entry in enumerate(entries, start=1):
        news = msgspec.msgpack.decode(entry, type=_News)
        if news.number != number:
            raise Failure("STORE_ERROR", "part of the saved buffer is lost, and with it the later messages")
        known += news.new_series
        for series, value, now, received, time in _records(news, known):
            if type(series) is _Turns:
                _turn(windows, series.group, msgspec.convert(value, NextPane | None), news, now)
                continue
            if type(series) is _Samples:
                message = _sample_message(series, value, now, received, time)
            else:
                message = msgspec.convert(value, Message)
            saved = windows[series.group]
            saved.window.add(message, now, news.summarises)
            saved.downtime = news.downtime


def _records(news: _News, known: list[_Series]) -> Iterator[tuple[_Series, Json, Instant, float, float]]:
    epoch, boot = news.epoch, news.boot
    for number, value, steady, wall, received, time in zip(
        accumulate(news.series_steps),
        msgspec.json.decode(news.values),
        accumulate(news.steady_steps),
        accumulate(news.wall_less_steady_steps),
        news.received_less_wall,
        news.time_less_received,
        strict=True,
    ):
        wall += steady
        received += wall
        now = Instant(epoch + wall / 1e6, steady / 1e6, boot)
        yield known[number], value, now, epoch + received / 1e6, epoch + (received + time) / 1e6


def _turn(
    windows: dict[str, SavedWindow], group: str, pane: NextPane | None, news: _News, now: Instant
) -> None:
    if pane is None:
        del windows[group]
        return
    if group not in windows:
        windows[group] = SavedWindow(Window(pane.key, [], None, now), news.downtime, news.layout)
    windows[group].window.turn(pane, now)
    windows[group].downtime = news.downtime


def _sample_message(series: _Samples, value: Json, now: Instant, received: float, time: float) -> Message:
    origin = Origin(now, series.origin_replayed, series.origin_retained)
    value, outputs = value if series.has_outputs else (value, None)
    sample = Sample(series.tag, value, series.quality, time, received, series.is_replayed, cause=series.cause)
    message = None
    for node, result, variables, metadata, outcome in reversed(outputs or ()):
        message = Message(
            node, result[0] if result else sample, origin, message, variables, metadata, outcome
        )
    return message or Message(TRIGGER, sample, origin)
