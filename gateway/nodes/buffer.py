"""The `buffer` node: many messages in, one out."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Literal, Self
from zoneinfo import ZoneInfo

import msgspec
from pydantic import Field, model_validator

from connectors.contract import Json
from connectors.settings import Period
from connectors.values import as_text
from gateway.core.clock import Instant, iso
from gateway.core.expressions import MessageExpression
from gateway.core.failure import Failure
from gateway.core.message import Message
from gateway.core.steps import LogEntry, StepHost
from gateway.core.timers import Timer
from gateway.nodes.base import NodeSettings, StreamNode
from gateway.nodes.window import NextPane, Window
from gateway.nodes.window_log import SavedWindow, WindowLog, replay

if TYPE_CHECKING:
    from gateway.nodes.services import Services

MOST_PANES = 120
LONGEST_KEY = 1_000
MOST_BYTES_IN_ALL = 64_000_000
"""Across one node's groups. Past it the oldest closes early."""


def _divides(part: float, whole: float) -> bool:
    return round(whole / part) >= 1 and abs(whole / part - round(whole / part)) < 1e-6


class BufferSettings(NodeSettings):
    """Gathers messages and sends one for all of them."""

    type: Literal["buffer"]
    window: Period | None = None
    """Close this long after the first message."""
    max_count: int | None = Field(default=None, ge=1)
    """Close at this many messages. Where it leads to a run, only events in the plant count."""
    max_bytes: int = Field(default=1_000_000, ge=1, le=16_000_000)
    """Close when the output reaches about this size. A summary grows with its tags, not its samples."""
    by: MessageExpression | None = None
    """Keep one buffer for each value of this expression, such as `trigger.labels.line`."""
    emit: Literal["summary", "samples"] = "summary"
    """Send a summary of each tag, or the messages themselves."""
    slide: Period | None = None
    """Send the last `window` this often, so that windows overlap. It must divide the window."""
    align: bool = False
    """Close by the clock: a 15m window at :00, :15, :30 and :45."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The time zone whose midnight `align` counts from, such as `Europe/Berlin`."""
    emit_empty: bool = False
    """Send a window in which nothing came. With `by`, a group that goes quiet sends one and is forgotten."""
    max_groups: int = Field(default=100_000, ge=1, le=1_000_000)
    """The most values of `by` that may be open at once. Messages for further ones are dropped and counted."""

    @property
    def step(self) -> float | None:
        return self.slide or self.window

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.window is None:
            if self.slide or self.align or self.emit_empty:
                raise ValueError("`slide`, `align` and `emitEmpty` need a `window`")
            if self.max_count is None and "max_bytes" not in self.model_fields_set:
                raise ValueError("say when the buffer closes: give `window`, `maxCount` or `maxBytes`")
        elif self.slide and not (
            _divides(self.slide, self.window) and self.window <= MOST_PANES * self.slide
        ):
            raise ValueError(f"`slide` must go into `window` a whole number of times, {MOST_PANES} at most")
        elif self.align and not _divides(self.slide or self.window, 86_400):
            raise ValueError(
                "to align with the clock, the window or its slide must divide a day, as 15m does"
            )
        return self

    def most_per_hour(self, incoming: float | None) -> float | None:
        by_time = 3600 / self.step if self.step else 0.0
        early = incoming if self.emit == "samples" or not (self.step or self.max_count) else 0.0
        if self.max_count and not early:
            early = None if incoming is None or early is None else incoming / self.max_count
        if incoming is None:
            return None if self.by or early is None else by_time + early
        repeats = round(self.window / self.slide) if self.window and self.slide else 1
        if self.by:
            return incoming * (repeats + self.emit_empty)
        most = by_time + (early or 0.0)
        return most if self.emit_empty else min(most, incoming * repeats)

    def build(self, host: StepHost, services: "Services") -> StreamNode:
        return Buffer(self, host)


class _Boundaries:
    """The current clock-aligned stretch. It is followed even while nothing comes, to know its downtime."""

    def __init__(self, step: float, zone: ZoneInfo, host: StepHost, now: Instant) -> None:
        self._step, self._zone, self._host = step, zone, host
        self._end = now
        self.advance(now)

    def advance(self, now: Instant) -> None:
        if now.steady < self._end.steady:
            return
        # The two clocks drift apart: a timer that is a moment early must not find the same boundary again.
        is_on_time = abs(now.wall - self._end.wall) < min(1.0, self._step / 2)
        self.opened = now.after(self._end.wall - now.wall) if is_on_time else now
        self.downtime = self._host.downtime(now)
        wall = self._boundary_after(self.opened.wall + 1e-4)
        self._end = Instant(wall, now.steady + (wall - now.wall), now.boot)
        self.due = self._end.steady
        self._host.at(self.due, self.advance)

    def _boundary_after(self, wall: float) -> float:
        offset = self._offset(wall)
        end = ((wall + offset) // self._step + 1) * self._step - offset
        by_new_offset = end + offset - self._offset(end)
        exists = self._offset(by_new_offset) == self._offset(end)  # not in the hour that spring skips
        return by_new_offset if exists and self._step > 3600 else end

    def _offset(self, wall: float) -> float:
        offset = datetime.fromtimestamp(wall, self._zone).utcoffset()
        return offset.total_seconds() if offset else 0.0


class Buffer(StreamNode):
    def __init__(self, settings: BufferSettings, host: StepHost) -> None:
        self._settings = settings
        self._host = host
        self._by = settings.by
        self._summarises = settings.emit == "summary"
        self._max_count = settings.max_count
        self._layout = f"{settings.emit} {settings.by.source if settings.by else ''}"
        self._windows: dict[str, Window] = {}
        self._timers: dict[str, Timer] = {}
        self._outdated: set[str] = set()
        """Restored groups that were filled under another `by` or `emit`."""
        self._boundaries: _Boundaries | None = None
        self._size = 0
        self._log = WindowLog(self._layout, self._summarises)
        self._changed_at: Instant | None = None
        """None if the log has all that it holds."""

    def start(self, now: Instant) -> None:
        settings = self._settings
        if settings.align and settings.step:
            self._boundaries = _Boundaries(settings.step, settings.timezone, self._host, now)
        for name, window in self._windows.items():
            if name in self._outdated:
                window.due = now.steady
            elif self._boundaries and window.due is not None and window.due > now.steady:
                window.due = self._boundaries.due
            self._set_due(name, window.due)
        self._open_if_always_open(now)

    def _open_if_always_open(self, now: Instant) -> None:
        if self._settings.emit_empty and not self._by and "" not in self._windows:
            self._open("", None, now)

    def process(self, message: Message, now: Instant) -> Message | None:
        key, name = None, ""
        if self._by is not None:
            key = self._by.value(message, self._host.tag, now=now)
            name = as_text(key)
        window = self._windows.get(name)
        if window is None or (window.due is not None and now.steady >= window.due):
            window = self._current(name, key, now)
            if window is None:
                return None
        grown = window.add(message, now, self._summarises)
        self._size += grown
        if self._log.is_open:
            self._log.add(name, message, now)
        if now is not self._changed_at:
            self._changed(now)
        if self._max_count is not None and window.count >= self._max_count and self._is_full(window):
            return self._close_early(name, "maxCount", now)
        return self._close_if_too_large(name, now) if grown else None

    def _changed(self, now: Instant) -> None:
        """The samples of one socket read share an instant, so only the first pays for this."""
        self._changed_at = now
        self._host.logged()
        if self._log.is_open:
            self._log.weigh(self._size, len(self._windows))

    def _is_full(self, window: Window) -> bool:
        """Towards a run only events count, or a link that dropped twice could bring a decision on."""
        others = sum(pane.retained for pane in window.panes) if self._host.leads_to_run else 0
        return window.count - others >= (self._max_count or 0)

    def _close_if_too_large(self, name: str, now: Instant) -> Message | None:
        if self._windows[name].size >= self._settings.max_bytes:
            return self._close_early(name, "maxBytes", now)
        if self._size > MOST_BYTES_IN_ALL:
            oldest = next(name for name, window in self._windows.items() if window.count)
            return self._close_early(oldest, "maxBytes", now)
        return None

    def _current(self, name: str, key: Json, now: Instant) -> Window | None:
        if name in self._windows:
            self._roll(name, now)  # its timer is due, but a message came first
        if name in self._windows:
            return self._windows[name]
        if len(name) > LONGEST_KEY:
            raise Failure("KEY_TOO_LONG", f"`by` gave over {LONGEST_KEY} characters; group by a short field")
        if len(self._windows) >= self._settings.max_groups:
            self._host.lose("too many groups", "it has as many open groups as maxGroups allows")
            return None
        return self._open(name, key, now)

    def _open(self, name: str, key: Json, now: Instant) -> Window:
        pane = self._next_pane(now, now)
        pane.key = key
        window = self._windows[name] = Window(key, [], None, now)
        self._turn(name, pane, now)
        self._set_due(name, pane.due)
        return window

    def _next_pane(self, opened: Instant, now: Instant) -> NextPane:
        if boundaries := self._boundaries:
            boundaries.advance(now)
            return NextPane(boundaries.opened, boundaries.downtime, boundaries.due)
        step = self._settings.step
        if step and opened.steady + step <= now.steady:
            opened = now
        return NextPane(opened, self._host.downtime(now), opened.steady + step if step else None)

    def _set_due(self, name: str, due: float | None) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
        if due is not None:
            self._windows[name].due = due
            self._timers[name] = self._host.at(due, partial(self._roll, name))

    def _roll(self, name: str, now: Instant) -> None:
        """The newest pane's time is up: send the window, and keep what the next one overlaps."""
        settings, window = self._settings, self._windows[name]
        if name in self._outdated:
            self._outdated.remove(name)
            self._forget(name, now)
            self._open_if_always_open(now)
            self._host.emit(self._output(window, "reload", now, now), now)
            return
        assert window.due is not None and settings.window and settings.step
        end = now.after(window.due - now.steady)
        output = self._output(window, "window", end, now) if window.count or settings.emit_empty else None
        stays_open = settings.emit_empty and (window.count or not self._by)
        if settings.slide or stays_open:
            pane = self._next_pane(end, now)
            horizon = pane.opened.steady - settings.window + settings.step / 2
            pane.kept = sum(old.opened.steady > horizon for old in window.panes) if settings.slide else 0
            self._turn(name, pane, now)
            self._set_due(name, pane.due)
        if not stays_open and not (settings.slide and window.count):
            self._forget(name, now)
        if output:
            self._host.emit(output, now)

    def _close_early(self, name: str, reason: str, now: Instant) -> Message:
        output = self._output(self._windows[name], reason, now, now)
        if self._settings.align or self._settings.emit_empty:
            self._turn(name, NextPane(now, self._host.downtime(now), self._windows[name].due), now)
        else:
            self._forget(name, now)
        return output

    def _turn(self, name: str, pane: NextPane, now: Instant) -> None:
        window = self._windows[name]
        self._size -= window.size
        window.turn(pane, now)
        self._size += window.size
        self._log.turn(name, pane, now)
        if now is not self._changed_at:
            self._changed(now)

    def _forget(self, name: str, now: Instant) -> None:
        self._set_due(name, None)
        self._size -= self._windows.pop(name).size
        self._log.turn(name, None, now)
        if now is not self._changed_at:
            self._changed(now)

    def _output(self, window: Window, reason: str, end: Instant, now: Instant) -> Message:
        first, last = window.panes[0], window.last
        down = min(self._host.downtime(now) - first.downtime, end.least_since(first.opened))
        result = {
            "key": window.key,
            "start": iso(round(first.opened.wall, 3)),
            "end": iso(round(end.wall, 3)),
            "closedBy": reason,
            "count": window.count,
            "linkDownSeconds": round(max(down, 0.0), 3),
        }
        if any(pane.samples for pane in window.panes) if window.count else not self._summarises:
            result["samples"] = window.samples()
        else:
            result["tags"] = window.tags()
        origin = window.origin(now)
        if self._settings.emit_empty:  # even an empty window is an event then
            origin = msgspec.structs.replace(origin, retained=False)
        return Message(self._host.name, result, origin, last, last.variables if last else None)

    def log_entry(self, as_snapshot: bool) -> LogEntry | None:
        changed_at, self._changed_at = self._changed_at, None
        self._log.weigh(self._size, len(self._windows))
        if self._log.is_open and self._size and not as_snapshot:
            return self._log.news(self._host.downtime(changed_at)) if changed_at else None
        return self._log.snapshot({name: self._saved(name) for name in self._windows})

    def _saved(self, name: str) -> SavedWindow:
        window, layout = self._windows[name], "" if name in self._outdated else self._layout
        return SavedWindow(window, self._host.downtime(window.touched), layout)

    def replay(self, entries: Iterator[bytes], now: Instant) -> None:
        windows: dict[str, SavedWindow] = {}
        try:
            replay(entries, windows)
        finally:  # an entry that cannot be read costs only what came from then on
            for name, state in windows.items():
                if state.window.count:
                    self._take_up(name, state, now)

    def restore(self, key: str, saved: bytes, now: Instant) -> None:
        """Format 1 has a row for each window."""
        self._take_up(key, msgspec.json.decode(saved, type=SavedWindow), now)
        self._changed(now)

    def _take_up(self, key: str, state: SavedWindow, now: Instant) -> None:
        """The time for which the gateway was away counts as time with the link down."""
        window, step = state.window, self._settings.step
        counted = now.least_since(window.touched)
        away = min(now.most_since(window.touched), max(counted, now.wall - window.touched.wall))
        down = away if window.due is None else min(away, max(window.due - window.touched.steady, 0.0))
        for pane in window.panes:
            pane.replayed |= pane.count > pane.retained
            pane.opened = Instant(pane.opened.wall, pane.opened.steady - (away - counted), now.boot)
            pane.downtime += self._host.downtime(now) - state.downtime - down
        if step:
            latest = window.panes[-1].opened.steady + step
            window.due = latest if window.due is None else min(window.due - (away - counted), latest)
        else:
            window.due = None
        window.touched, window.overdue = now, away - down
        self._windows[key] = window
        self._size += window.size
        if state.layout != self._layout:
            self._outdated.add(key)

    def explain(self, now: Instant) -> str:
        windows = self._windows.values()
        held = sum(window.count for window in windows)
        if not held:
            return "Empty, and waiting for a message."
        dues = [window.due for window in windows if window.due is not None]
        if dues:
            return f"Messages held: {held}. The next window closes in {min(dues) - now.steady:.0f} s."
        limit = f"{self._max_count} messages" if self._max_count else f"{self._settings.max_bytes} bytes"
        return f"Messages held: {held}. A buffer closes at {limit}."
