"""Encodes a buffer's windows for the disk: a snapshot, and after it only what has happened to them.

A snapshot is taken when it is smaller than the news, or when the log has grown long. Replaying needs no
settings, since they may have been edited by then.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain, repeat
from operator import add, sub
from typing import TypeAlias, TypeVar

import msgspec

from connectors.contract import Json, Quality, Sample, Tag
from gateway.core.clock import Instant
from gateway.core.failure import Failure
from gateway.core.message import TRIGGER, Message, Origin, plain
from gateway.core.steps import LogEntry
from gateway.nodes.buffer.window import Window
from gateway.nodes.buffer.window_changes import WindowChange

# Sizes are in bytes before compression.
SHORTEST_LOG = 2_000_000
LONGEST_LOG = 40_000_000
"""Some two million samples, which bounds the time to start after a crash."""
LOG_PER_BYTE_HELD = 16
_RECORD_BYTES = 18
_SERIES_BYTES = 100
_WINDOW_BYTES = 400
_ENTRY_BYTES = 200
_PAGE_BYTES = 4096

_Item = TypeVar("_Item")
_encode = msgspec.json.Encoder().encode


class SavedWindow(msgspec.Struct):
    """A window as a snapshot stores it, with what is needed to carry it on after a restart."""

    window: Window
    downtime: float
    """What `StepHost.downtime` stood at when it was last touched."""
    layout: str
    """The `emit` and `by` that it was filled under."""


class _Samples(msgspec.Struct, frozen=True, gc=False, array_like=True, tag="samples"):
    """What stays the same between samples of one tag. A record's value is the sample's."""

    group: str
    tag: Tag
    quality: Quality = "good"
    cause: str | None = None
    is_replayed: bool = False
    origin_replayed: bool = False
    origin_retained: bool = False
    has_outputs: bool = False
    """The value is a pair instead, with an `_Output` for the trigger and each node since."""
    is_historical: bool = False
    is_found: bool = False
    """Initial or retained, which are all one to a window."""


class _Messages(msgspec.Struct, frozen=True, array_like=True, tag="messages"):
    """A series whose records each hold a whole message, which did not begin as a sample."""

    group: str


class _Changes(msgspec.Struct, frozen=True, array_like=True, tag="turns"):
    """A series whose records each hold a `WindowChange` for the group, or null for its removal."""

    group: str


_Series: TypeAlias = _Samples | _Messages | _Changes
_Output: TypeAlias = tuple[str, list[Json], Json, Json, str | None]
"""Node, result (none if it is the sample), variables, metadata and outcome."""


class _News(msgspec.Struct, array_like=True):
    """One entry after a snapshot: its records by column. Numbers are differences, which compress well."""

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
    batch_counts: list[int]
    """How many records share each instant, which the next two columns give."""
    steady_steps: list[int]
    wall_less_steady_steps: list[int]
    received_less_wall: list[int]
    time_less_received: list[int]
    values: bytes
    """A JSON list."""


class WindowLog:
    """Collects what has happened since the last entry. While it is closed, the next entry is a snapshot."""

    def __init__(self, layout: str, summarises: bool) -> None:
        self._layout, self._summarises = layout, summarises
        self.close()

    def close(self) -> None:
        """Record nothing more, and have the next entry be a snapshot."""
        self.is_open = False
        self._numbers: dict[_Series, int] = {}
        self._usual: dict[Tag, tuple[str, int]] = {}
        """The group and series of each tag's good, live samples."""
        self._of_changes: dict[str, int] = {}
        """The series of each group's changes."""
        self._length = self._entries = 0
        self._begin_entry()

    def _begin_entry(self) -> None:
        self._new_series: list[_Series] = []
        self._records: list[Json] = []
        """Series number, value, time received and device time of each, with no tuple to collect."""
        self._batches: list[tuple[int, Instant]] = []
        self._now: Instant | None = None
        self._value_bytes = 0

    def add(self, group: str, message: Message, now: Instant) -> int | None:
        """Returns the number of its series, if it is a good, live number and nothing more."""
        sample, origin = message.result, message.origin
        if (
            type(sample) is Sample
            and (type(sample.value) is float or type(sample.value) is int)
            and sample.quality == "good"
            and not (message.previous or message.variables or message.metadata)
            and not (origin.replayed or origin.retained or sample.replayed or sample.initial)
        ):
            usual = self._usual.get(sample.tag)
            if usual is None or usual[0] != group:
                usual = self._usual[sample.tag] = group, self._number(_Samples(group, sample.tag))
            self.add_usual(usual[1], sample, now)
            return usual[1]
        self._add_unusual(group, message, now)
        return None

    def add_usual(self, series: int, sample: Sample, now: Instant) -> None:
        """Add another such sample, by the number that `add` has given since the last snapshot."""
        if now is not self._now:
            self._begin_batch(now)
        self._records += (series, sample.value, sample.received, sample.time)

    def _add_unusual(self, group: str, message: Message, now: Instant) -> None:
        first, origin = message, message.origin
        while first.previous is not None and first.previous.origin is origin:
            first = first.previous
        sample = first.result
        if type(sample) is not Sample or first.previous is not None:
            self._record(self._number(_Messages(group)), message.storable(), now, now.wall, now.wall)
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
            sample.historical,
            sample.initial or sample.retained,
        )
        value = (sample.value, _outputs(message, sample)) if has_outputs else sample.value
        self._record(self._number(series), value, now, sample.received, sample.time)

    def add_change(self, group: str, change: WindowChange | None, now: Instant) -> None:
        if self.is_open:
            if (number := self._of_changes.get(group)) is None:
                number = self._of_changes[group] = self._new_number(_Changes(group))
            self._record(number, change, now, now.wall, now.wall)

    def _record(self, number: int, value: object, now: Instant, received: float, time: float) -> None:
        self.is_open = False  # so that a value which cannot be encoded leaves no gap
        encoded = _encode(value)
        self.is_open = True
        if now is not self._now:
            self._begin_batch(now)
        self._records += (number, msgspec.Raw(encoded), received, time)
        self._value_bytes += len(encoded)

    def _begin_batch(self, now: Instant) -> None:
        self._now = now
        self._batches.append((len(self._records) // 4, now))

    def _number(self, series: _Series) -> int:
        number = self._numbers.get(series)
        if number is None:
            number = self._numbers[series] = self._new_number(series)
        return number

    def _new_number(self, series: _Series) -> int:
        self._new_series.append(series)
        self._length += _SERIES_BYTES
        return len(self._numbers) + len(self._of_changes)

    def _news_bytes(self) -> int:
        return len(self._records) // 4 * _RECORD_BYTES + self._value_bytes

    def weigh(self, bytes_held: int, windows: int) -> None:
        """Close it if a snapshot would now be the better entry."""
        snapshot, news = _PAGE_BYTES + bytes_held + windows * _WINDOW_BYTES, self._news_bytes()
        longest = min(max(SHORTEST_LOG, LOG_PER_BYTE_HELD * snapshot), LONGEST_LOG)
        if news > snapshot or self._length + news > longest:
            self.close()

    def snapshot(self, windows: Mapping[str, SavedWindow]) -> LogEntry:
        self.close()
        if not any(saved.window.is_worth_keeping for saved in windows.values()):
            return LogEntry(None, is_snapshot=True)
        for saved in windows.values():
            saved.window = replace(saved.window, last=saved.window.last and saved.window.last.storable())
        entry = LogEntry(msgspec.json.encode(windows), is_snapshot=True)
        self.is_open = True
        return entry

    def news(self, downtime: float) -> LogEntry | None:
        if not self._records:
            return None
        self._length += self._news_bytes() + _ENTRY_BYTES
        self._entries += 1
        numbers, values, received, times = (self._records[column::4] for column in range(4))
        starts, instants = zip(*self._batches, strict=True)
        epoch = int(instants[0].wall)
        steady = _microseconds([now.steady for now in instants], 0)
        wall = _microseconds([now.wall for now in instants], epoch)
        counts = _steps([*starts[1:], len(numbers)])
        is_dated, received = times != received, _microseconds(received, epoch)
        news = _News(
            self._entries,
            self._layout,
            self._summarises,
            downtime,
            instants[0].boot,
            epoch,
            self._new_series,
            _steps(numbers),
            counts,
            _steps(steady),
            _steps(list(map(sub, wall, steady))),
            list(map(sub, received, _each_repeated(wall, counts))),
            list(map(sub, _microseconds(times, epoch), received)) if is_dated else [0] * len(times),
            _encode(values),
        )
        self._begin_entry()
        return LogEntry(msgspec.msgpack.encode(news), is_snapshot=False)


def _microseconds(times: Sequence[float], epoch: int) -> list[int]:
    """Rounded as `iso` rounds them. The samples of one socket read share a time, so few differ."""
    microseconds, last, rounded = [], None, 0
    for time in times:
        if time != last:
            last, rounded = time, round((time - epoch) * 1e6)
        microseconds.append(rounded)
    return microseconds


def _each_repeated(items: Iterable[_Item], counts: Iterable[int]) -> Iterator[_Item]:
    return chain.from_iterable(map(repeat, items, counts))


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
            if type(series) is _Changes:
                _apply_change(windows, series.group, msgspec.convert(value, WindowChange | None), news, now)
                continue
            if type(series) is _Samples:
                message = _sample_message(series, value, now, received, time)
            else:
                message = msgspec.convert(value, Message)
            saved = windows[series.group]
            saved.window.add(message, now, news.summarises)
            saved.downtime = news.downtime


def _records(news: _News, known: list[_Series]) -> Iterator[tuple[_Series, Json, Instant, float, float]]:
    epoch, steadies = news.epoch, list(accumulate(news.steady_steps))
    walls = map(add, steadies, accumulate(news.wall_less_steady_steps))
    batches = (
        (wall, Instant(epoch + wall / 1e6, steady / 1e6, news.boot))
        for wall, steady in zip(walls, steadies, strict=True)
    )
    for number, value, (wall, now), received, time in zip(
        accumulate(news.series_steps),
        msgspec.json.decode(news.values),
        _each_repeated(batches, news.batch_counts),
        news.received_less_wall,
        news.time_less_received,
        strict=True,
    ):
        received += wall
        yield known[number], value, now, epoch + received / 1e6, epoch + (received + time) / 1e6


def _apply_change(
    windows: dict[str, SavedWindow], group: str, change: WindowChange | None, news: _News, now: Instant
) -> None:
    if change is None:
        del windows[group]
        return
    if group not in windows:
        windows[group] = SavedWindow(Window(None, [], None, now), news.downtime, news.layout)
    windows[group].window.apply(change, now)
    windows[group].downtime = news.downtime


def _sample_message(series: _Samples, value: Json, now: Instant, received: float, time: float) -> Message:
    origin = Origin(now, series.origin_replayed, series.origin_retained)
    value, outputs = value if series.has_outputs else (value, None)
    sample = Sample(series.tag, value, series.quality, time, received, series.is_replayed, cause=series.cause)
    sample.historical, sample.initial = series.is_historical, series.is_found
    message = None
    for node, result, variables, metadata, outcome in reversed(outputs or ()):
        message = Message(
            node, result[0] if result else sample, origin, message, variables, metadata, outcome
        )
    return message or Message(TRIGGER, sample, origin)
