"""Runs the `buffer` node: it decides which window a message goes into, and when that closes."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING

import msgspec

from connectors.contract import Json, Sample
from gateway.core.clock import Instant, iso
from gateway.core.failure import Failure
from gateway.core.message import Message
from gateway.core.selection import Selection
from gateway.core.steps import LogEntry, StepHost
from gateway.nodes.base import StreamNode
from gateway.nodes.buffer.boundaries import CLOCK_DRIFT, Boundaries
from gateway.nodes.buffer.closing_times import ClosingTimes
from gateway.nodes.buffer.figures import SummarySpan
from gateway.nodes.buffer.following import TagFollower
from gateway.nodes.buffer.kept_windows import KeptWindows
from gateway.nodes.buffer.summary import TAG_BYTES
from gateway.nodes.buffer.window import Window
from gateway.nodes.buffer.window_changes import Begin, Close, NextPane

if TYPE_CHECKING:
    from gateway.nodes.buffer.settings import BufferSettings

LONGEST_KEY = 1_000
MOST_BYTES_IN_ALL = 64_000_000
"""Across one node's groups. Past it the oldest closes early."""
COMMIT_FIRST_EVERY = 290.0
"""How often a summary is worth a commit of its own: in time for each window of five minutes."""

_samples_of = attrgetter("samples")
_steady_of = attrgetter("steady")


@lru_cache(maxsize=8)  # groups often open and close together
def _time(wall: float) -> str:
    return iso(round(wall, 3))


class Buffer(StreamNode):
    """Keeps a window for each group, and sends one message for it when its time, count or size is reached."""

    def __init__(self, settings: "BufferSettings", host: StepHost, clock: Callable[[], Instant]) -> None:
        """`clock` is for the two things that come with no time: a reload, and the snapshot on stopping."""
        self._settings = settings
        self._host = host
        self._clock = clock
        self._by = settings.by
        self._summarises = settings.emit == "summary"
        self._max_count, self._slide_count = settings.max_count, settings.slide_count
        self._has_streaks = self._summarises and not self._max_count
        self._most_bytes, self._sends_empty = settings.most_bytes, settings.sends_empty
        self._most_steady, self._step = settings.most_steady, settings.step
        self._keeps_retained, self._is_report = settings.keeps_retained, bool(settings.batch or settings.cron)
        layout = f"{settings.emit} {self._by.source if self._by else ''}{' batch' if settings.batch else ''}"
        self._kept = KeptWindows(host, layout, self._summarises)
        self._windows = self._kept.by_group
        self._follower = TagFollower(self._kept, settings.by, host, self._before_release)
        self._closing = ClosingTimes(host, self._roll)
        self._boundaries: Boundaries | None = None
        self._committed_first = -math.inf
        self._has_started = False

    def follow(self, tags: Selection | None) -> None:
        """Be told whose samples its messages come of, or None if they are no samples. Again on a reload."""
        self._follower.tags = tags if self._summarises else None
        if self._has_started:  # once the reload is over
            self._host.at(self._clock().steady, self._follower.review)

    def passed_by(self, message: Message, now: Instant) -> None:
        """See a message of the trigger, after it has reached this node or has been held back on the way."""
        if self._follower.is_withheld(message):
            self._follower.release_source_of(message, now)

    def forget(self, tags: Iterable[str], now: Instant) -> None:
        """These members of a family are no longer known."""
        for tag in tags:
            self._follower.release(tag, now.steady, now)

    def start(self, now: Instant) -> None:
        self._has_started = True
        if timetable := self._settings.timetable:
            self._boundaries = Boundaries(timetable, self._host, self._realign, now)
        self._tell_of_missed_shifts(now)
        for name, window in self._windows.items():
            if window.panes:
                self._set_due(name, self._due_on_starting(name, window, now))
        self._follower.start(now)
        self._open_if_always_open(now)

    def _tell_of_missed_shifts(self, now: Instant) -> None:
        """Those between the one that was open when the gateway stopped, and the one that is now."""
        dues = [window.due for window in self._windows.values() if window.due is not None]
        if self._settings.cron and self._boundaries and dues:
            since, until = now.after(max(dues) - now.steady).wall, self._boundaries.opened.wall
            if until - since > CLOCK_DRIFT:
                why = f"the gateway was stopped from {iso(round(since))} to {iso(round(until))}"
                self._host.lose("missed shifts", f"{why}, so that time has no summary")

    def _due_on_starting(self, name: str, window: Window, now: Instant) -> float | None:
        """The settings may have been edited since a restored window opened."""
        due, step = math.inf if window.due is None else window.due, self._step
        if name in self._kept.outdated:
            return now.steady
        if step:
            due = min(due, window.panes[-1].opened.steady + step)
        if self._boundaries and due > now.steady:
            return self._boundaries.due
        return due if step or self._boundaries else None

    def _realign(self, now: Instant) -> None:
        assert self._boundaries
        for name, window in self._windows.items():
            if window.due is not None and window.due > now.steady:
                self._set_due(name, self._boundaries.due)
        self._kept.edited(now)

    def _open_if_always_open(self, now: Instant) -> None:
        if self._sends_empty and not self._by and not self._is_open(""):
            self._open("", None, now)

    def _is_open(self, name: str) -> bool:
        return name in self._windows and bool(self._windows[name].panes)

    def process(self, message: Message, now: Instant) -> Message | None:
        sample = message.result
        if type(sample) is Sample and self._kept.joins_streak(message, sample, now):
            self._follower.reached = message.origin
            return None
        tag, key, name = self._follower.group_of(message, now)
        window = self._windows.get(name)
        if window is None or not window.panes or (window.due is not None and now.steady >= window.due):
            window = self._current(name, key, message, now)
            if window is None:
                return None
        if self._slide_count:
            self._slide_if_full(name, message, self._slide_count, now)
        grown = self._kept.add(name, window, message, now, tag if self._has_streaks else None)
        if self._max_count is not None and window.count >= self._max_count and self._is_full(window):
            end = self._moment_of(name, message, now)
            if not self._slide_count:
                return self._close_early(name, "maxCount", end, now)
            if self._events(window, -1) == self._slide_count and window.size < self._most_bytes:
                return self._output(name, "maxCount", end, now)
        return self._close_if_too_large(name, now) if grown else None

    def _moment_of(self, name: str, message: Message, now: Instant) -> Instant:
        """When a message opens or closes a window: one of a backlog by its own time, so far as it can."""
        late = self._follower.lateness(message, now)
        if not late:
            return now
        window = self._windows[name]
        earliest = window.panes[0].start.steady if window.panes else window.closed
        return now.after(-(late if earliest is None else min(late, now.steady - earliest)))

    def _events(self, window: Window, pane: int) -> int:
        """Towards a run only events count, or a link that dropped twice could bring a decision on."""
        return window.panes[pane].count - (window.panes[pane].retained if self._host.leads_to_run else 0)

    def _is_full(self, window: Window) -> bool:
        return sum(self._events(window, pane) for pane in range(len(window.panes))) >= (self._max_count or 0)

    def _slide_if_full(self, name: str, message: Message, slide: int, now: Instant) -> None:
        """A pane opens with its first message, so that a dropped message has no part in the window."""
        if self._events(window := self._windows[name], -1) >= slide:
            opened = max(self._moment_of(name, message, now), window.panes[-1].opened, key=_steady_of)
            kept = min(len(window.panes), (self._max_count or 0) // slide - 1)
            self._kept.apply(name, NextPane(opened, self._host.downtime(now), None, kept), now)

    def _close_if_too_large(self, name: str, now: Instant) -> Message | None:
        if self._windows[name].size >= self._most_bytes:
            return self._close_early(name, "maxBytes", now, now)
        if self._kept.size > MOST_BYTES_IN_ALL:
            oldest = next(name for name, window in self._windows.items() if window.count)
            return self._close_early(oldest, "maxBytes", now, now)
        return None

    def _current(self, name: str, key: Json, message: Message, now: Instant) -> Window | None:
        self._roll_if_due(name, now)
        if self._is_open(name):
            return self._windows[name]
        return self._open(name, key, now) if self._has_room(name, message, now) else None

    def _has_room(self, name: str, message: Message, now: Instant) -> bool:
        """Whether another group may open. If not, the message is lost."""
        if len(name) <= LONGEST_KEY and self._kept.open < self._settings.max_groups:
            return True
        self._follower.release_source_of(message, now)
        if len(name) > LONGEST_KEY:
            raise Failure("KEY_TOO_LONG", f"`by` gave over {LONGEST_KEY} characters; group by a short field")
        self._host.lose("too many groups", "it has as many open groups as maxGroups allows")
        return False

    def _roll_if_due(self, name: str, now: Instant) -> None:
        """Its timer is due, but a message came first."""
        if (window := self._windows.get(name)) and window.due is not None and now.steady >= window.due:
            self._roll(name, now)

    def _before_release(self, name: str, now: Instant) -> None:
        """A window by the clock has already begun, so the value has a part in it even if nothing came."""
        self._roll_if_due(name, now)
        is_closed = name in self._windows and not self._windows[name].panes
        if is_closed and self._boundaries and self._kept.open < self._settings.max_groups:
            self._open(name, None, now)

    def _begin(self, name: str, key: Json, now: Instant) -> Window:
        if name in self._windows:
            return self._windows[name]
        return self._kept.apply(name, Begin(key, self._follower.tags is not None), now)

    def _open(self, name: str, key: Json, now: Instant) -> Window:
        window, pane = self._begin(name, key, now), self._next_pane(now, now)
        pane.reaches_back = not (self._boundaries or self._sends_empty)
        self._add_pane(name, pane, now)
        return window

    def _add_pane(self, name: str, pane: NextPane, now: Instant) -> None:
        self._kept.apply(name, pane, now)
        self._closing.set(name, pane.due)

    def _next_pane(self, opened: Instant, now: Instant) -> NextPane:
        if boundaries := self._boundaries:
            boundaries.advance(now)
            is_shift = bool(self._settings.cron)
            return NextPane(boundaries.opened, boundaries.downtime, boundaries.due, has_fixed_start=is_shift)
        step = self._step
        if step and opened.steady + step <= now.steady:
            opened = now
        return NextPane(opened, self._host.downtime(now), opened.steady + step if step else None)

    def _set_due(self, name: str, due: float | None) -> None:
        self._kept.settled(name).due = due
        self._closing.set(name, due)

    def _roll(self, name: str, now: Instant) -> None:
        """The newest pane's time is up: send the window, and keep what the next one overlaps."""
        settings, window = self._settings, self._windows[name]
        if name in self._kept.outdated:
            self._set_due(name, None)
            outdated = self._output(name, "reload", now, now)
            self._kept.remove(name, now)
            self._open_if_always_open(now)
            self._host.emit(outdated, now)
            return
        end, output = self._end_of(window, now), None
        if window.count or self._sends_empty:
            output = self._output(name, "cron" if settings.cron else "window", end, now)
        stays_open = self._sends_empty and (
            window.count or not self._by or (settings.cron and window.sources())
        )
        if settings.slide or stays_open:
            pane = self._next_pane(end, now)
            if settings.window and settings.slide:
                horizon = pane.opened.steady - settings.window + settings.slide / 2
                pane.kept = sum(old.opened.steady > horizon for old in window.panes)
            self._add_pane(name, pane, now)
        if not stays_open and not (settings.slide and window.count):
            self._close(name, now, now)
        if output:
            self._host.emit(output, now)

    def _end_of(self, window: Window, now: Instant) -> Instant:
        """The time that was planned, with no jitter of the clocks in it, unless the wall clock was set."""
        assert window.due is not None
        end, opened = now.after(window.due - now.steady), window.panes[-1].opened
        planned = opened.wall + (window.due - opened.steady)
        if self._boundaries:
            self._boundaries.advance(now)
            if abs(self._boundaries.opened.steady - window.due) < min(
                CLOCK_DRIFT, (planned - opened.wall) / 2
            ):
                planned = self._boundaries.opened.wall
        return Instant(planned, end.steady, end.boot) if abs(planned - end.wall) < CLOCK_DRIFT else end

    def _close_early(self, name: str, reason: str, end: Instant, now: Instant) -> Message:
        window = self._windows[name]
        output = self._output(name, reason, end, now)
        if self._boundaries or self._sends_empty or window.batch:
            batch = window.batch and msgspec.structs.replace(window.batch, is_whole=False)
            pane = NextPane(end, self._host.downtime(now), window.due, batch=batch)
            pane.has_fixed_start = bool(self._settings.cron or batch)
            self._kept.apply(name, pane, now)
        else:
            self._close(name, end, now)
        return output

    def _close(self, name: str, end: Instant, now: Instant) -> None:
        self._closing.set(name, None)
        if not self._kept.apply(name, Close(now.steady - end.steady), now).holds:
            self._kept.remove(name, now)

    def _output(self, name: str, reason: str, end: Instant, now: Instant) -> Message:
        window = self._kept.settled(name)
        first, last, origin = window.panes[0], window.last, window.origin(now)
        start, down = first.start, self._host.downtime(now) - first.downtime
        result = {
            "key": window.key,
            "start": _time(start.wall),
            "end": _time(end.wall),
            "closedBy": reason,
            "count": window.count,
            "linkDownSeconds": round(min(down, end.least_since(first.opened)), 3) if down > 0 else 0.0,
        }
        if window.batch:
            result |= {"batch": window.batch.id, "whole": window.batch.is_whole and reason == "batch"}
        if any(map(_samples_of, window.panes)) if window.count else not self._summarises:
            result["samples"] = window.samples()
        else:
            room = max((self._most_bytes - window.size) // TAG_BYTES, 1)
            is_late = reason in ("batch", "maxCount") and end.steady < now.steady
            span = SummarySpan(start.steady, end.steady, self._keeps_retained, reason == "maxCount", is_late)
            figures = window.figures(span, int(min(self._most_steady, room)))
            result["tags"] = figures.tags
            if figures.steady_unlisted:
                result["steadyUnlisted"] = figures.steady_unlisted
            if figures.used_retained:
                origin = msgspec.structs.replace(origin, replayed=True)
            self._commit_first(now)
        if self._sends_empty or reason == "batch":  # an event even if none of its messages was
            origin = msgspec.structs.replace(origin, retained=False)
        return Message(self._host.name, result, origin, last, last.variables if last else None)

    def _commit_first(self, now: Instant) -> None:
        """Have a summary on the disk before it is forwarded, or a crash could send a different one."""
        is_seldom = now.steady >= self._committed_first + COMMIT_FIRST_EVERY
        if self._is_report or (is_seldom and not (self._settings.slide or self._slide_count)):
            self._committed_first = now.steady
            self._host.commit_before_forwarding()

    def log_entry(self, as_snapshot: bool) -> LogEntry | None:
        return self._kept.log_entry(self._clock() if as_snapshot else None)

    def replay(self, entries: Iterator[bytes], now: Instant) -> None:
        self._kept.replay(entries, now)

    def restore(self, key: str, saved: bytes, now: Instant) -> None:
        self._kept.restore(key, saved, now)

    def explain(self, now: Instant) -> str:
        windows, held = self._windows.values(), self._kept.count
        if not (held or (self._settings.cron and self._closing)):
            return "Empty, and waiting for a message."
        dues = [window.due for window in windows if window.due is not None]
        if dues:
            return f"Messages held: {held}. The next window closes in {min(dues) - now.steady:.0f} s."
        limit = f"{self._max_count} messages" if self._max_count else f"{self._most_bytes} bytes"
        return f"Messages held: {held}. A buffer closes at {limit}."
