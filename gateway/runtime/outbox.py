"""One connection's forwards. They leave in order, and touch the disk only if the far end is slow.

`Outbox` is the store-and-forward. Its two subclasses hand reports to a broker, and rows to a historian.
"""

import asyncio
import itertools
import math
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from connectors.broker import BrokerSettings
from connectors.contract import Connector, LinkDown, Report, Row
from connectors.historian import HistorianSettings
from connectors.settings import ConnectionSettings
from gateway.core.drops import Drops
from gateway.core.memo import Memo
from gateway.runtime.group_commit import DELIVERY_GRACE, GroupCommit, Statement, TelemetryRows
from gateway.runtime.refused_rows import RefusedRows
from gateway.store.database import Database, StoreError

STORE_WITHIN = 4.0
"""As long as acknowledgements wait. Any shorter, and each forward would bring a buffer's commit on."""
RETRY_AFTER = 0.25
CHUNK_REPORTS = 1000
CHUNK_ROWS = 5000
CHUNK_BYTES = 1 << 20
ROW_OVERHEAD = 1024
"""Charged against the limit for each row, which also bounds how many of them are tracked in memory."""
HURRY_BYTES = 2 << 20
MOST_UNSTORED_BYTES = 64 << 20
_BURST_BYTES = 256 << 10
_PROMPT_ANSWER = DELIVERY_GRACE / 4

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class _Chunk(Generic[T]):
    """Forwards that are stored, sent and shed together."""

    position: int
    count: int
    size: int
    items: list[T] | None = None
    """None once the disk has them."""
    is_stored: bool = False


class Outbox(ABC, Generic[T]):
    """A bounded queue of forwards, which the group commit stores if they have not left in time."""

    _decoder: "msgspec.msgpack.Decoder[list[T]]"
    _chunk_items: int
    _key_suffix = ""
    """Keeps stored reports and rows apart, should a connection change its type and keep its name."""
    gather_seconds = 0.0
    _is_slow = False
    """Whether the far end takes longer to answer than a commit would wait for it."""

    def __init__(
        self,
        name: str,
        settings: ConnectionSettings,
        connector: Connector,
        state: Database,
        commits: GroupCommit,
    ) -> None:
        self.drops = Drops(connection=name)
        self._name = name + self._key_suffix
        self._state = state
        self._commits = commits
        self._open: list[T] = []
        self._open_bytes = 0
        self._chunks: deque[_Chunk[T]] = deque()
        self._unstored: deque[_Chunk[T]] = deque()
        self._staged: list[_Chunk[T]] = []
        self._size = 0
        self._positions = itertools.count()
        self._finished: list[int] = []
        """Stored chunks whose rows are to be deleted."""
        self._is_link_down = False
        self._last_answer_seconds = 0.0
        self._cleared = -1
        """The position up to which chunks may leave while forwards are held."""
        self._has_work = asyncio.Event()
        self._has_sealed = asyncio.Event()
        self._progressed = asyncio.Event()
        self._limit = math.inf
        self.send_by(settings, connector)

    @abstractmethod
    def send_by(self, settings: ConnectionSettings, connector: Connector) -> None:
        """Send by this connector from now on. A reload replaces the connector, and the backlog stays."""

    @abstractmethod
    async def _hand_over(self, items: list[T]) -> None:
        """Return once the far end has taken or refused each of them. Raises LinkDown."""

    @property
    def backlog(self) -> int:
        return len(self._open) + sum(chunk.count for chunk in self._chunks)

    @property
    def is_prompt(self) -> bool:
        return self._is_keeping_up and self._last_answer_seconds < _PROMPT_ANSWER

    @property
    def is_sending_burst(self) -> bool:
        return self._is_keeping_up and _BURST_BYTES < self._size < MOST_UNSTORED_BYTES * 3 // 4

    @property
    def _is_keeping_up(self) -> bool:
        return not self._is_link_down and len(self._unstored) == len(self._chunks)

    def keep(self, item: T, size: int) -> None:
        if not self._open:
            self._has_work.set()
        self._open.append(item)
        self._open_bytes += size
        if len(self._open) >= self._chunk_items or self._open_bytes >= CHUNK_BYTES:
            self._seal()
        self._commits.changed(STORE_WITHIN, or_delivered=True)

    async def recover(self) -> None:
        rows = await self._state.all(
            "SELECT position, count, ifnull(size, length(reports)) FROM outbox"
            " WHERE connection = ? ORDER BY position",
            (self._name,),
        )
        self._chunks.extend(_Chunk(at, count, size + ROW_OVERHEAD, None, True) for at, count, size in rows)
        self._size = sum(chunk.size for chunk in self._chunks)
        self._positions = itertools.count(rows[-1]["position"] + 1 if rows else 0)

    async def run(self) -> None:
        while True:
            self._has_work.clear()
            if not self._chunks:
                self._seal()
            if not self._chunks:
                await self._has_work.wait()
                continue
            if self._is_held(self._chunks[0]):
                newest = self._chunks[-1].position
                await self._commits.commit_if_possible()
                self._cleared = newest
                continue
            try:
                await self._deliver_oldest()
            except (LinkDown, StoreError):
                self._is_link_down = True
                self._progressed.set()
                await asyncio.sleep(RETRY_AFTER)
            if self.gather_seconds and not self._chunks:
                await self._gather()

    async def _gather(self) -> None:
        """Let items gather, until they fill a chunk or an acknowledgement waits for them."""
        self._has_sealed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(self.gather_seconds):
                await self._has_sealed.wait()

    async def delivered(self) -> bool:
        self._seal()
        if not self._unstored:
            return True
        last = self._unstored[-1].position
        while self._chunks and self._chunks[0].position <= last:
            if self._is_link_down or self._is_slow:
                return False
            self._progressed.clear()
            await self._progressed.wait()
        return True

    def stage(self) -> Iterator[Statement]:
        for chunk in self._staged:
            chunk.items = None
        self._seal()
        if self._unstored:
            self._leave_room_for_journal()
        self._staged, self._unstored = list(self._unstored), deque()
        for chunk in self._staged:
            chunk.is_stored = True
        rows = [
            (self._name, c.position, c.count, c.size - ROW_OVERHEAD, msgspec.msgpack.encode(c.items))
            for c in self._staged
        ]
        yield (
            "INSERT INTO outbox (connection, position, count, size, reports) VALUES (?, ?, ?, ?, ?)",
            TelemetryRows(rows),
        )

    def forget_delivered(self) -> Statement:
        rows, self._finished = [(self._name, position) for position in self._finished], []
        return "DELETE FROM outbox WHERE connection = ? AND position = ?", rows

    def _is_held(self, chunk: _Chunk[T]) -> bool:
        return chunk.position > self._cleared and self._commits.holds_forwards

    async def _deliver_oldest(self) -> None:
        chunks, count, size = [], 0, 0
        for chunk in itertools.takewhile(lambda chunk: not self._is_held(chunk), self._chunks):
            chunks.append(chunk)
            count, size = count + chunk.count, size + chunk.size
            if count >= self._chunk_items or size >= CHUNK_BYTES:
                break
        loop = asyncio.get_running_loop()
        began = loop.time()
        await self._hand_over(await self._items_of(chunks))
        self._is_link_down, self._last_answer_seconds = False, loop.time() - began
        while self._chunks and self._chunks[0].position <= chunks[-1].position:
            self._remove(self._chunks[0])
        self._progressed.set()

    async def _items_of(self, chunks: list[_Chunk[T]]) -> list[T]:
        found = {chunk.position: chunk.items for chunk in chunks}
        if None in found.values():
            rows = await self._state.all(
                "SELECT position, size, reports FROM outbox"
                " WHERE connection = ? AND position BETWEEN ? AND ?",
                (self._name, chunks[0].position, chunks[-1].position),
            )
            for position, size, blob in rows:
                found[position] = self._decoder.decode(blob if size is None else zlib.decompress(blob))
        return [item for items in found.values() for item in items or ()]

    def _seal(self) -> None:
        if not self._open:
            return
        chunk = _Chunk(next(self._positions), len(self._open), self._open_bytes + ROW_OVERHEAD, self._open)
        self._open, self._open_bytes = [], 0
        self._chunks.append(chunk)
        self._unstored.append(chunk)
        self._size += chunk.size
        self._has_sealed.set()
        while self._size > self._limit:
            self._shed(self._chunks[0], "the backlog has reached forwardLimitMb")
        if self._unstored_bytes() > HURRY_BYTES:
            self._commits.changed(within=0, or_delivered=True)
        while self._unstored_bytes() > MOST_UNSTORED_BYTES:
            self._shed(self._unstored[0], "the disk is not keeping up")

    def _unstored_bytes(self) -> int:
        return sum(chunk.size for chunk in self._unstored)

    def _leave_room_for_journal(self) -> None:
        """Near a full disk the backlog stops growing: each new row takes the pages of an old one."""
        if self._state.is_short_of_room:
            target = max(self._size - self._unstored_bytes(), CHUNK_BYTES)  # notifications still get out
            while self._size > target:
                self._shed(self._chunks[0], "the disk is nearly full")

    def _shed(self, chunk: _Chunk[T], cause: str) -> None:
        self.drops.add("backlog full", cause, chunk.count)
        self._remove(chunk)

    def _remove(self, chunk: _Chunk[T]) -> None:
        self._chunks.remove(chunk)
        self._size -= chunk.size
        if chunk.is_stored:
            self._finished.append(chunk.position)
            self._commits.changed(STORE_WITHIN, or_delivered=True)
        else:
            self._unstored.remove(chunk)


class BrokerOutbox(Outbox[Report]):
    """Publishes a broker's forwards."""

    _decoder = msgspec.msgpack.Decoder(list[Report])
    _chunk_items = CHUNK_REPORTS

    def send_by(self, settings: ConnectionSettings, connector: Connector) -> None:
        assert isinstance(settings, BrokerSettings) and connector.telemetry
        self.objection = Memo(settings.forward_objection, 32_768).__getitem__
        self.send = connector.telemetry.send
        self._telemetry = connector.telemetry
        self._limit = settings.forward_limit_bytes

    async def store(self, report: Report) -> None:
        """Keep a report, and return once a crash could not lose it, or the disk has refused it."""
        self.keep(report, len(report.topic) + len(report.payload))
        await self._commits.commit_if_possible()

    async def _hand_over(self, items: list[Report]) -> None:
        # A reload may since have narrowed forwardTopics, and made one of these a command topic.
        allowed = [report for report in items if not self.objection(report.topic)]
        for refusal in await self._telemetry.deliver(allowed):
            self.drops.add("refused by the broker", refusal)
        if lost := len(items) - len(allowed):
            self.drops.add("topic no longer allowed", "waiting forwards are outside forwardTopics", lost)


class HistorianOutbox(Outbox[Row]):
    """Appends a historian's rows, and sets aside those that it refuses."""

    _decoder = msgspec.msgpack.Decoder(list[Row])
    _chunk_items = CHUNK_ROWS
    _key_suffix = " (rows)"

    def __init__(
        self,
        name: str,
        settings: ConnectionSettings,
        connector: Connector,
        state: Database,
        commits: GroupCommit,
    ) -> None:
        super().__init__(name, settings, connector, state, commits)
        self._refused = RefusedRows(name, state, self.drops)

    def send_by(self, settings: ConnectionSettings, connector: Connector) -> None:
        assert isinstance(settings, HistorianSettings) and connector.historian
        self._historian = connector.historian
        self.gather_seconds = connector.historian.gather_seconds
        self._limit = settings.forward_limit_bytes

    async def _hand_over(self, items: list[Row]) -> None:
        # Some databases answer only once a second. Acknowledgements must not each wait to find that out.
        loop = asyncio.get_running_loop()
        due = loop.time() + DELIVERY_GRACE
        overdue = loop.call_at(due, setattr, self, "_is_slow", True)
        try:
            refusals = await self._historian.append(items) if items else []
        finally:
            overdue.cancel()
        self._is_slow = loop.time() > due
        if refusals:
            await self._refused.set_aside(refusals)


def outbox_type(settings: ConnectionSettings) -> type[BrokerOutbox | HistorianOutbox] | None:
    """None for a connection that takes no forwards."""
    if isinstance(settings, HistorianSettings):
        return HistorianOutbox
    return BrokerOutbox if isinstance(settings, BrokerSettings) else None
