"""Gives each tag in a historian a bad row where the gateway stopped, so that no trend bridges the gap.

A crash leaves no time for that. So the tags are kept on the disk, with a lease that is renewed while the
gateway runs, and the next start adds their rows at the lease's end. A row at its beginning would not do:
the values that were delivered after it would cover the gap again.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import msgspec

from connectors.contract import Row
from gateway.core.clock import SystemClock
from gateway.nodes.rows import MOST_TAGS, ROW_BYTES
from gateway.nodes.services import LatestRow
from gateway.runtime.connections import Connections
from gateway.runtime.group_commit import FLUSH_WITHIN, GroupCommit
from gateway.runtime.outbox import HistorianOutbox
from gateway.store.database import StoreError
from gateway.store.store import Store

RENEW_EVERY = 10.0
"""Each renewal costs a page of flash."""
LEASE = RENEW_EVERY + 1
SAVE_NEW_EVERY = 1.0
DELIVER_WITHIN = 2.0
"""At a stop. What has not left by then waits on the disk for the next start."""


class _Series(NamedTuple):
    """One tag in one table of a historian."""

    connection: str
    table: str
    tag: str


_Naming = tuple[str | None, Mapping[str, str]]
"""The unit and the labels, which in InfluxDB are a part of a series' name."""


@dataclass(frozen=True)
class _Outlet:
    """A historian's `RowOutlet`."""

    keep: Callable[[Row, int], None]
    note_series: Callable[[Row], None]
    latest: Mapping[str, dict[Hashable, LatestRow]]


class HistorianGaps:
    """Knows which series are open, and ends them with a bad row at a stop or after a crash."""

    def __init__(self, store: Store, connections: Connections, commits: GroupCommit) -> None:
        self._state, self._clock = store.state, store.clock
        self._connections = connections
        self._commits = commits
        self._started = store.clock.now()
        self._has_gaps = isinstance(store.clock, SystemClock)  # the end of a rehearsal is no gap
        self._open: dict[_Series, _Naming] = {}
        self._unsaved: dict[_Series, _Naming] = {}
        self._has_unsaved = asyncio.Event()
        self._has_stopped = False
        self._latest: dict[str, Mapping[str, dict[Hashable, LatestRow]]] = {}
        """By historian. It outlasts a reload, as the nodes do that it leaves unchanged."""

    def outlets(self) -> dict[str, _Outlet]:
        outboxes = self._connections.outboxes_of(HistorianOutbox)
        self._latest = {name: self._latest.get(name, defaultdict(dict)) for name in outboxes}
        return {
            name: _Outlet(outbox.keep, partial(self._note, name), self._latest[name])
            for name, outbox in outboxes.items()
        }

    async def mark_crash(self) -> None:
        """Add the rows that the gateway before this one had no time for, if any."""
        rows = await self._state.all("SELECT * FROM open_series, open_series_lease")
        if rows:
            with self._state.decoding():
                left = {_Series(*row[:3]): (row["unit"], msgspec.json.decode(row["labels"])) for row in rows}
            self._mark(left, min(rows[0]["until"], self._started.wall))
            await self._forget()

    async def run(self) -> None:
        await self._has_unsaved.wait()
        while not self._has_stopped:
            self._has_unsaved.clear()
            await self._renew()
            await asyncio.sleep(SAVE_NEW_EVERY)
            with suppress(TimeoutError):
                async with asyncio.timeout(RENEW_EVERY - SAVE_NEW_EVERY):
                    await self._has_unsaved.wait()

    async def mark_stop(self) -> None:
        """Called once no more samples can come."""
        self._has_stopped = True
        if self._open:
            self._mark(self._open, self._clock.now().wall)
            with suppress(TimeoutError):
                async with asyncio.timeout(DELIVER_WITHIN):
                    while self._is_delivering():
                        await asyncio.sleep(0.01)
            await self._forget()

    def _note(self, connection: str, row: Row) -> None:
        series, naming = _Series(connection, row.table, row.tag), (row.unit, row.labels)
        has_room = len(self._open) < MOST_TAGS or series in self._open
        if self._has_gaps and has_room and self._open.get(series) != naming:
            self._open[series] = self._unsaved[series] = naming
            self._has_unsaved.set()

    def _mark(self, ended: Mapping[_Series, _Naming], wall: float) -> None:
        outboxes, time = self._connections.outboxes_of(HistorianOutbox), round(wall * 1e6)
        for (connection, table, tag), naming in ended.items():
            if outbox := outboxes.get(connection):
                outbox.keep(Row(table, tag, time, None, "bad", *naming), ROW_BYTES + len(tag))

    def _is_delivering(self) -> bool:
        outboxes, links = self._connections.outboxes_of(HistorianOutbox), self._connections.links
        return any(outbox.backlog and links[name].is_up for name, outbox in outboxes.items())

    async def _renew(self) -> None:
        saving, self._unsaved = self._unsaved, {}
        rows = ((*series, unit, msgspec.json.encode(labels)) for series, (unit, labels) in saving.items())
        try:
            async with self._state.transaction(only_telemetry=True) as transaction:
                await transaction.executemany("REPLACE INTO open_series VALUES (?, ?, ?, ?, ?)", rows)
                await transaction.execute(
                    "REPLACE INTO open_series_lease (rowid, until) VALUES (1, ?)",
                    (self._clock.now().wall + LEASE,),
                )
        except StoreError:  # the group commit reports a disk that fails
            self._unsaved = saving | self._unsaved

    async def _forget(self) -> None:
        """Delete the tags from the disk, once it has their bad rows."""
        with suppress(TimeoutError, StoreError):
            await asyncio.wait_for(self._commits.commit_if_possible(), FLUSH_WITHIN)
            if not self._commits.error:
                await self._state.execute("DELETE FROM open_series")
