"""One connection's forwards. At QoS 1 they leave in order, and touch the disk only if the broker is slow."""

import asyncio
import itertools
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from connectors.broker import BrokerSettings
from connectors.contract import LinkDown, Report, Telemetry
from gateway.core.drops import Drops
from gateway.runtime.group_commit import GroupCommit, Statement, TelemetryRows
from gateway.store.database import Database, StoreError

STORE_WITHIN = 4.0
"""As long as acknowledgements wait. Any shorter, and each forward would bring a buffer's commit on."""
RETRY_AFTER = 0.25
CHUNK_REPORTS = 1000
CHUNK_BYTES = 1 << 20
ROW_OVERHEAD = 1024
"""Charged against the limit for each row, which also bounds how many of them are tracked in memory."""
HURRY_BYTES = 2 << 20
MOST_UNSTORED_BYTES = 64 << 20
_BURST_BYTES = 256 << 10

_decode = msgspec.msgpack.Decoder(list[Report]).decode


@dataclass(slots=True, eq=False)
class _Chunk:
    position: int
    count: int
    size: int
    reports: list[Report] | None = None
    """None once the disk has them."""
    is_stored: bool = False


class Outbox:
    def __init__(self, name: str, state: Database, commits: GroupCommit) -> None:
        self.drops = Drops(connection=name)
        self._name = name
        self._state = state
        self._commits = commits
        self._open: list[Report] = []
        self._open_bytes = 0
        self._chunks: deque[_Chunk] = deque()
        self._unstored: deque[_Chunk] = deque()
        self._staged: list[_Chunk] = []
        self._size = 0
        self._positions = itertools.count()
        self._finished: list[int] = []
        """Stored chunks whose rows are to be deleted."""
        self._is_link_down = False
        self._cleared = -1
        """The position up to which chunks may leave while forwards are held."""
        self._has_work = asyncio.Event()
        self._progressed = asyncio.Event()

    def attach(self, settings: BrokerSettings, telemetry: Telemetry) -> None:
        """Called before first use, and again whenever a reload changes the connection."""
        self.objection = lru_cache(maxsize=131072)(settings.forward_objection)
        self.send = telemetry.send
        self._telemetry = telemetry
        self._limit = settings.forward_limit_bytes

    @property
    def backlog(self) -> int:
        return len(self._open) + sum(chunk.count for chunk in self._chunks)

    @property
    def is_sending_burst(self) -> bool:
        is_keeping_up = not self._is_link_down and len(self._unstored) == len(self._chunks)
        return is_keeping_up and _BURST_BYTES < self._size < MOST_UNSTORED_BYTES * 3 // 4

    def keep(self, report: Report) -> None:
        self._open.append(report)
        self._open_bytes += len(report.topic) + len(report.payload)
        if len(self._open) >= CHUNK_REPORTS or self._open_bytes >= CHUNK_BYTES:
            self._seal()
        self._commits.changed(STORE_WITHIN, or_delivered=True)
        self._has_work.set()

    async def store(self, report: Report) -> None:
        """Keep a report, and return once a crash could not lose it, or the disk has refused it."""
        self.keep(report)
        await self._commits.commit_if_possible()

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

    async def delivered(self) -> bool:
        self._seal()
        if not self._unstored:
            return True
        last = self._unstored[-1].position
        while self._chunks and self._chunks[0].position <= last:
            if self._is_link_down:
                return False
            self._progressed.clear()
            await self._progressed.wait()
        return True

    def stage(self) -> Iterator[Statement]:
        for chunk in self._staged:
            chunk.reports = None
        self._seal()
        if self._unstored:
            self._leave_room_for_journal()
        self._staged, self._unstored = list(self._unstored), deque()
        for chunk in self._staged:
            chunk.is_stored = True
        rows = [
            (self._name, c.position, c.count, c.size - ROW_OVERHEAD, msgspec.msgpack.encode(c.reports))
            for c in self._staged
        ]
        yield (
            "INSERT INTO outbox (connection, position, count, size, reports) VALUES (?, ?, ?, ?, ?)",
            TelemetryRows(rows),
        )

    def forget_delivered(self) -> Statement:
        rows, self._finished = [(self._name, position) for position in self._finished], []
        return "DELETE FROM outbox WHERE connection = ? AND position = ?", rows

    def _is_held(self, chunk: _Chunk) -> bool:
        return chunk.position > self._cleared and self._commits.holds_forwards

    async def _deliver_oldest(self) -> None:
        chunks, count, size = [], 0, 0
        for chunk in itertools.takewhile(lambda chunk: not self._is_held(chunk), self._chunks):
            chunks.append(chunk)
            count, size = count + chunk.count, size + chunk.size
            if count >= CHUNK_REPORTS or size >= CHUNK_BYTES:
                break
        reports = await self._reports_of(chunks)
        # A reload may since have narrowed forwardTopics, and made one of these a command topic.
        allowed = [report for report in reports if not self.objection(report.topic)]
        for refusal in await self._telemetry.deliver(allowed):
            self.drops.add("refused by the broker", refusal)
        if lost := len(reports) - len(allowed):
            self.drops.add("topic no longer allowed", "waiting forwards are outside forwardTopics", lost)
        self._is_link_down = False
        while self._chunks and self._chunks[0].position <= chunks[-1].position:
            self._remove(self._chunks[0])
        self._progressed.set()

    async def _reports_of(self, chunks: list[_Chunk]) -> list[Report]:
        found = {chunk.position: chunk.reports for chunk in chunks}
        if None in found.values():
            rows = await self._state.all(
                "SELECT position, size, reports FROM outbox"
                " WHERE connection = ? AND position BETWEEN ? AND ?",
                (self._name, chunks[0].position, chunks[-1].position),
            )
            for position, size, blob in rows:
                found[position] = _decode(blob if size is None else zlib.decompress(blob))
        return [report for reports in found.values() for report in reports or ()]

    def _seal(self) -> None:
        if not self._open:
            return
        chunk = _Chunk(next(self._positions), len(self._open), self._open_bytes + ROW_OVERHEAD, self._open)
        self._open, self._open_bytes = [], 0
        self._chunks.append(chunk)
        self._unstored.append(chunk)
        self._size += chunk.size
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

    def _shed(self, chunk: _Chunk, cause: str) -> None:
        self.drops.add("backlog full", cause, chunk.count)
        self._remove(chunk)

    def _remove(self, chunk: _Chunk) -> None:
        self._chunks.remove(chunk)
        self._size -= chunk.size
        if chunk.is_stored:
            self._finished.append(chunk.position)
            self._commits.changed(STORE_WITHIN, or_delivered=True)
        else:
            self._unstored.remove(chunk)
