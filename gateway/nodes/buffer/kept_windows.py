"""Keeps a buffer's windows across restarts and reloads: every change goes through here to the log."""

from collections.abc import Iterator

import msgspec

from connectors.contract import Sample, Tag
from gateway.core.clock import Instant
from gateway.core.message import Message
from gateway.core.steps import LogEntry, StepHost
from gateway.nodes.buffer.streak import Streak
from gateway.nodes.buffer.window import Window
from gateway.nodes.buffer.window_changes import WindowChange
from gateway.nodes.buffer.window_log import SavedWindow, WindowLog, replay

_HOLD_BYTES = 200


class KeptWindows:
    """A buffer's windows by group. It applies each change, logs it, and keeps count of their size."""

    def __init__(self, host: StepHost, layout: str, summarises: bool) -> None:
        """`layout` names the settings under which a saved window can be carried on."""
        self.by_group: dict[str, Window] = {}
        """The open windows, and closed ones that hold values for the next. Read figures by `settled`."""
        self.outdated: set[str] = set()
        """Restored groups that were filled under another layout."""
        self.open = 0
        self.size = 0
        self.last_ran: Instant | None = None
        """After a restart or a reload, the last moment at which the buffer is known to have run."""
        self._host = host
        self._layout, self._summarises = layout, summarises
        self._log = WindowLog(layout, summarises)
        self._streaks: dict[Tag, Streak] = {}
        self._streak_in: dict[str, Streak] = {}
        """The same streaks, by group."""
        self._holds_size = 0
        """As of the last snapshot."""
        self._changed_at: Instant | None = None
        """None if the log has all that it holds."""

    @property
    def count(self) -> int:
        """Of the messages in all windows."""
        waiting = sum(streak.count for streak in self._streaks.values())
        return waiting + sum(window.count for window in self.by_group.values())

    def add(self, name: str, window: Window, message: Message, now: Instant, tag: Tag | None = None) -> int:
        """Returns the bytes by which the window grew. Give the message's `tag` to let a streak follow it."""
        if streak := self._streak_in.get(name):
            streak.settle()
        grown = window.add(message, now, self._summarises)
        self.size += grown
        if tag and not window.can_take_streak(tag.name):
            tag = None
        if streak and streak.tag is not tag:
            self._end_streak(name)
        series = self._log.add(name, message, now) if self._log.is_open else None
        if tag and name not in self._streak_in:
            self._streaks[tag] = self._streak_in[name] = Streak(name, window, series, now)
        if now is not self._changed_at:
            self._changed(now)
        return grown

    def joins_streak(self, message: Message, sample: Sample, now: Instant) -> bool:
        """Add a message to its tag's streak, if there is one and it belongs there."""
        streak = self._streaks.get(sample.tag)
        if streak is None or not streak.takes(message, sample, now):
            return False
        if self._log.is_open:
            has_more = message.previous or message.variables or message.metadata or sample.initial
            if has_more or streak.series is None:
                self._log.add(streak.group, message, now)
            else:
                self._log.add_usual(streak.series, sample, now)
        if now is not self._changed_at:
            self._changed(now)
        return True

    def settled(self, name: str) -> Window:
        """A group's window with every message in it, to be summarised or edited."""
        self._end_streak(name)
        return self.by_group[name]

    def _end_streak(self, name: str) -> None:
        if streak := self._streak_in.pop(name, None):
            del self._streaks[streak.tag]
            streak.settle()

    def apply(self, name: str, change: WindowChange, now: Instant) -> Window:
        self._end_streak(name)
        window = self.by_group.get(name)
        if window is None:
            window = self.by_group[name] = Window(None, [], None, now)
        size, was_open = window.size, bool(window.panes)
        window.apply(change, now)
        self.size += window.size - size
        self.open += bool(window.panes) - was_open
        self._record(name, change, now)
        return window

    def remove(self, name: str, now: Instant) -> None:
        self._end_streak(name)
        window = self.by_group.pop(name)
        self.size -= window.size
        self.open -= bool(window.panes)
        self.outdated.discard(name)
        self._record(name, None, now)

    def edited(self, now: Instant) -> None:
        """Windows were changed in a way that the log has no record for."""
        self._log.close()
        self._changed(now)

    def _record(self, name: str, change: WindowChange | None, now: Instant) -> None:
        self._log.add_change(name, change, now)
        if now is not self._changed_at:
            self._changed(now)

    def _changed(self, now: Instant) -> None:
        """The samples of one socket read share an instant, so only the first pays for this."""
        self._changed_at = now
        self._host.logged()
        if self._log.is_open:
            self._log.weigh(self.size + self._holds_size, len(self.by_group))

    def log_entry(self, stopping_at: Instant | None) -> LogEntry | None:
        changed_at, self._changed_at = self._changed_at, None
        self._log.weigh(self.size + self._holds_size, len(self.by_group))
        if self._log.is_open and (self.size or self._holds_size) and stopping_at is None:
            return self._log.news(self._host.downtime(changed_at)) if changed_at else None
        saved = {}
        for name, window in self.by_group.items():
            self._end_streak(name)
            window.touched = stopping_at or window.touched
            layout = "" if name in self.outdated else self._layout
            saved[name] = SavedWindow(window, self._host.downtime(window.touched), layout)
        self._holds_size = _HOLD_BYTES * sum(len(window.holds) for window in self.by_group.values())
        return self._log.snapshot(saved)

    def replay(self, entries: Iterator[bytes], now: Instant) -> None:
        windows: dict[str, SavedWindow] = {}
        try:
            replay(entries, windows)
        finally:  # an entry that cannot be read costs only what came from then on
            touches = [(saved.window.touched, saved.downtime) for saved in windows.values()]
            latest = max(touches, key=lambda touch: touch[0].steady, default=(now, 0.0))
            for name, saved in windows.items():
                saved.window.touched, saved.downtime = latest  # a quiet group ran as long as the others
                self._take_up(name, saved, now)

    def restore(self, name: str, saved: bytes, now: Instant) -> None:
        """Format 1 has a row for each window."""
        self._take_up(name, msgspec.json.decode(saved, type=SavedWindow), now)
        self._changed(now)

    def _take_up(self, name: str, saved: SavedWindow, now: Instant) -> None:
        """The time for which the gateway was away counts as time with the link down."""
        window, is_outdated = saved.window, saved.layout != self._layout
        if not (window.count if is_outdated else window.is_worth_keeping):
            return
        counted = now.least_since(window.touched)
        away = min(now.most_since(window.touched), max(counted, now.wall - window.touched.wall))
        down = away if window.due is None else min(away, max(window.due - window.touched.steady, 0.0))
        for pane in window.panes:
            pane.replayed |= pane.count > pane.retained or down < away
            pane.downtime += self._host.downtime(now) - saved.downtime - down
        window.shift(counted - away, now.boot)
        window.touched, window.overdue = now, away - down
        self.by_group[name], self.last_ran = window, now.after(-away)
        self.size += window.size
        self.open += bool(window.panes)
        if is_outdated:
            self.outdated.add(name)
