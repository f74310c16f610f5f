"""Buffers by production batch: a window opens and closes as the `batch` expression changes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from connectors.contract import Json, Sample
from connectors.values import as_text
from gateway.core.clock import Instant
from gateway.core.failure import Failure
from gateway.core.message import TRIGGER, Message
from gateway.core.steps import StepHost
from gateway.nodes.buffer.buffering import LONGEST_KEY, Buffer
from gateway.nodes.buffer.readings import source_of
from gateway.nodes.buffer.window_changes import NextPane, ProductionBatch

if TYPE_CHECKING:
    from gateway.nodes.buffer.settings import BufferSettings


class _CurrentBatch(NamedTuple):
    """What the `batch` expression gives now, and whether that rests on old news."""

    batch: Json
    """None between batches."""
    is_retained: bool
    is_replayed: bool


class BatchBuffer(Buffer):
    """A buffer that keeps one window open for as long as a batch runs, and drops what comes in between."""

    def __init__(self, settings: "BufferSettings", host: StepHost, clock: Callable[[], Instant]) -> None:
        super().__init__(settings, host, clock)
        assert settings.batch
        self._batch = settings.batch
        self._reads_message = not self._batch.names <= {"$tags"}
        self._in_view: set[str] = set()
        """The groups whose batch was known at the last look, so that a change is seen as it happens."""

    def process(self, message: Message, now: Instant) -> Message | None:
        _, key, name = self._follower.group_of(message, now)
        self._roll_if_due(name, now)
        try:
            has_room = self._look(name, key, message, now)
        except Failure:
            self._follower.release_source_of(message, now)
            raise
        if self._is_open(name):
            return super().process(message, now)
        if has_room:
            self._host.drop("between batches")
        if has_room and self._follower.tags:
            window = self._begin(name, key, now)
            self._kept.add(name, window, message, now)
            if not window.holds:
                self._kept.remove(name, now)
        return None

    def passed_by(self, message: Message, now: Instant) -> None:
        """A `condition` on the way must not hide a batch's end."""
        if self._follower.is_withheld(message) and not (self._by or self._reads_message):
            self._roll_if_due("", now)
            self._look("", None, message, now)
        super().passed_by(message, now)

    def _look(self, name: str, key: Json, message: Message, now: Instant) -> bool:
        """Close and open the group's window as its batch has changed. False if there was no room for it."""
        current, was_in_view = self._find(message, now), name in self._in_view
        is_in_view = current is not None and not current.is_retained
        if is_in_view != was_in_view:
            self._note_view(name, is_in_view)
        if current is None:
            return True
        is_seen = was_in_view and not current.is_replayed
        running = self._windows[name].batch if name in self._windows else None
        if running and (running.id == current.batch or current.is_retained):
            return True  # a retained message may be older than what was heard, so it proves no end
        is_timed = not self._follower.must_guess_time(message, now)
        if running:
            running.is_whole &= is_timed
            self._end(name, running, is_seen, self._moment_of(name, message, now), now)
        if current.batch is None:
            return True
        if not self._has_room(name, message, now):
            return False
        self._begin(name, key, now)
        opened = self._moment_of(name, message, now)
        batch = ProductionBatch(current.batch, is_seen and is_timed)
        pane = NextPane(opened, self._host.downtime(now), None, batch=batch)
        pane.has_fixed_start = opened.steady < now.steady or (is_seen and not _may_be_late_unseen(message))
        self._kept.apply(name, pane, now)
        return True

    def _note_view(self, name: str, is_in_view: bool) -> None:
        if not is_in_view:
            self._in_view.remove(name)
        elif len(name) <= LONGEST_KEY:
            if len(self._in_view) >= 2 * self._settings.max_groups:
                self._in_view &= self._windows.keys()
            self._in_view.add(name)

    def _find(self, message: Message, now: Instant) -> _CurrentBatch | None:
        """None if the expression read anything that is not good, as while a link is down."""
        read: list[Sample | None] = []

        def tag(name: str) -> Sample | None:
            read.append(self._host.tag(name))
            return read[-1]

        is_good, is_retained, is_replayed = True, False, False
        if self._reads_message:
            origin, first = message.origin, message.find(TRIGGER)
            is_good = first is None or _quality_of(first.result) == "good"
            is_retained, is_replayed = origin.retained and origin.replayed, origin.replayed
        try:
            batch = self._batch.value(message, tag, now=now) if is_good else None
        except Failure:
            if all(sample and sample.quality == "good" for sample in read):
                raise
            return None
        for sample in read:
            if sample is None or sample.quality != "good":
                return None
            is_retained |= sample.retained
            is_replayed |= sample.replayed
        if len(as_text(batch)) > LONGEST_KEY:
            raise Failure("KEY_TOO_LONG", f"`batch` gave over {LONGEST_KEY} characters; give a short id")
        return _CurrentBatch(batch or None, is_retained, is_replayed) if is_good else None

    def _end(self, name: str, batch: ProductionBatch, is_seen: bool, end: Instant, now: Instant) -> None:
        """An end that came about while nobody was listening is old news."""
        batch.is_whole &= is_seen
        output = self._output(name, "batch", end, now)
        if not is_seen:
            output.origin = msgspec.structs.replace(output.origin, replayed=True)
        self._close(name, end, now)
        self._host.emit(output, now)

    def explain(self, now: Instant) -> str:
        held = self._kept.count
        if self._kept.open:
            return f"Messages held: {held}. Waiting for the batch to end."
        if self._in_view:
            return "Between batches."
        return f"Waiting for good values, to tell whether a batch is running: {self._batch.source:.200}"


def _may_be_late_unseen(message: Message) -> bool:
    """Whether it could be of a bridge's backlog, with no time to show that."""
    sample = source.sample if (source := source_of(message)) else None
    return sample is not None and sample.tag.is_relayed and sample.time == sample.received


def _quality_of(result: Json) -> Json:
    if type(result) is Sample:
        return result.quality
    return result.get("quality", "good") if isinstance(result, dict) else "good"
