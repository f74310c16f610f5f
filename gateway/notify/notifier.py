"""Notifications: stored once, then shown in feeds and sent through channels."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import get_args

import msgspec

from connectors.contract import Json
from gateway.core.clock import Instant, iso
from gateway.core.drops import Drops
from gateway.core.identity import Identity, Permission
from gateway.core.ids import rising_id
from gateway.core.log import log
from gateway.notify.channel import Channel, Destination, Outboxes
from gateway.notify.notice import LONGEST_TEXT, Kind, Notice, one_line, shortened
from gateway.notify.settings import MqttChannel, NotificationSettings
from gateway.store.database import StoreError, Transaction
from gateway.store.store import Store

MOST_OF_A_KIND = 25_000
"""Each kind has a limit of its own, so that a talkative pipeline cannot push out an approval."""
LEFT_OVER_FILE = "unstored-notices.json"
RETRY_AFTER = 1.0
TRIM_EVERY = 250
"""Notices of a kind. Finding the oldest takes too long to do for each."""

NEEDS: Mapping[Kind, Permission] = {
    "approval": "agent_approval:read",
    "expiring": "agent_approval:read",
    "write_failed": "agent_approval:read",
    "review": "agent_approval:read",
    "problem": "status:read",
    "run_failed": "run:read",
    "dropped": "status:read",
    "connection": "status:read",
    "budget": "status:read",
}
"""A feed tells nobody what the console's pages would not."""

_FEED = """
-- Each list of roles that a kind has, by one step along the index for each.
WITH RECURSIVE audiences (kind, roles) AS (
    SELECT value, (SELECT min(roles) FROM notices WHERE kind = value) FROM json_each(:kinds)
    UNION ALL
    SELECT kind, (SELECT min(roles) FROM notices WHERE kind = audiences.kind AND roles > audiences.roles)
    FROM audiences WHERE roles NOT NULL
), own AS (
    SELECT kind, roles FROM audiences WHERE :owner OR roles = '[]'
    OR EXISTS (SELECT 1 FROM json_each(roles) JOIN json_each(:roles) USING (value))
)
SELECT notice FROM own CROSS JOIN notices ON number IN (
    SELECT number FROM notices WHERE kind = own.kind AND roles = own.roles
    AND number < iif(:before IS NULL, 1e18, (SELECT number FROM notices WHERE id = :before))
    ORDER BY number DESC LIMIT :limit
)
ORDER BY number DESC LIMIT :limit
"""
_decode_left_over = msgspec.json.Decoder(list[tuple[float, Notice]]).decode


class Notifier:
    """Takes notices from any part of the gateway, stores them, and runs the channels."""

    def __init__(self, store: Store) -> None:
        self.drops = Drops(part="notifications")
        self._store = store
        self._channels: dict[str, Channel] = {}
        self._unstored: deque[tuple[float, Notice]] = deque()
        self._unstored_of: defaultdict[str, int] = defaultdict(int)
        self._refused: set[str] = set()
        """Those that the disk has refused, and that channels have been given to send from memory."""
        self._untrimmed = Counter(dict.fromkeys(get_args(Kind), TRIM_EVERY))
        self._storing = asyncio.Lock()
        self._has_work = asyncio.Event()
        self._left_over = store.state.path.with_name(LEFT_OVER_FILE)

    async def recover(self) -> None:
        """Take up what the database refused before the last stop. Call it once channels are configured."""
        with suppress(OSError, msgspec.DecodeError, StoreError):
            for wall, notice in _decode_left_over(self._left_over.read_bytes()):
                self._queue(wall, notice)
            await self.flush()
            self._left_over.unlink()

    async def keep_over_stop(self) -> None:
        """Store what has been posted. If the database refuses, as a damaged one may, a file takes it."""
        try:
            await self.flush()
        except StoreError:
            with suppress(OSError):
                self._left_over.write_bytes(msgspec.json.encode(list(self._unstored)))

    def configure(self, settings: NotificationSettings, outboxes: Outboxes, console_url: str | None) -> None:
        """Take up a config's channels. One that keeps its name keeps its backlog and its rate."""
        before, self._channels = self._channels, {}
        for name, channel in settings.channels.items():
            destination = Destination(channel, outboxes, console_url)
            self._channels[name] = before.get(name) or Channel(name, destination, self._store)
            self._channels[name].destination = destination
        self._has_work.set()

    def post(
        self,
        kind: Kind,
        title: str,
        text: str,
        roles: Iterable[str] = (),
        link: str | None = None,
        subject: str | None = None,
        with_next_commit: bool = False,
    ) -> None:
        """Queue a notice, without waiting or raising. `link` is a path in the console.

        It is stored at once, unless the caller sees to it that a `transaction` follows.
        """
        if self._unstored_of[kind] >= MOST_OF_A_KIND:
            self.drops.add("too many at once", f"over {MOST_OF_A_KIND:,} of kind {kind} wait for the disk")
            return
        wall = self._store.clock.now().wall
        title, text = one_line(title), shortened(text, LONGEST_TEXT)
        self._queue(
            wall, Notice(rising_id("notice"), kind, iso(wall), title, text, tuple(roles), link, subject)
        )
        if not with_next_commit:
            self._has_work.set()

    def _queue(self, wall: float, notice: Notice) -> None:
        self._unstored.append((wall, notice))
        self._unstored_of[notice.kind] += 1

    def has_unstored(self, kind: Kind) -> bool:
        return self._unstored_of[kind] > 0

    async def flush(self) -> None:
        """Put what has been posted on the disk. Waits for no channel. Raises StoreError."""
        if self._unstored:
            async with self.transaction():
                pass

    @asynccontextmanager
    async def transaction(self, only_telemetry: bool = False) -> AsyncIterator[Transaction]:
        """A transaction on the state that also stores all that was posted before it began."""
        async with self._storing:
            batch = list(self._unstored)
            try:
                async with self._store.state.transaction(only_telemetry and not batch) as transaction:
                    yield transaction
                    for wall, notice in batch:
                        await self._insert(transaction, wall, notice)
                    await self._trim(transaction, [notice.kind for _, notice in batch])
            except StoreError:
                self._has_work.set()  # to try them alone, and then to send them from memory
                raise
            for _, notice in batch:
                self._unstored.popleft()
                self._unstored_of[notice.kind] -= 1
                self._refused.discard(notice.id)
                for channel in self._channels.values():
                    channel.unstored.pop(notice.id, None)
        for channel in self._channels.values() if batch else ():
            channel.has_work.set()

    async def feed(self, identity: Identity, before: str | None = None, limit: int = 50) -> list[Notice]:
        """Newest first. `before` is the id of the last notice on the previous page."""
        kinds = [kind for kind in get_args(Kind) if kind not in NEEDS or identity.may(NEEDS[kind])]
        rows = await self._store.state.all(
            _FEED,
            {
                "kinds": _as_json(kinds),
                "roles": _as_json(identity.roles),
                "owner": identity.is_owner,
                "before": before,
                "limit": limit,
            },
        )
        with self._store.state.decoding():
            return [msgspec.json.decode(row["notice"], type=Notice) for row in rows]

    def status(self) -> dict[str, Json]:
        channels = {name: {"sent": c.sent, "problem": c.problem} for name, c in self._channels.items()}
        return {"channels": channels, "dropped": dict(self.drops.counts)}

    def topics(self) -> list[str]:
        """Those that its channels publish to."""
        channels = (channel.destination.settings for channel in self._channels.values())
        return [channel.topic for channel in channels if isinstance(channel, MqttChannel)]

    def channel_problems(self) -> dict[str, str]:
        return {name: channel.problem for name, channel in self._channels.items() if channel.problem}

    async def run(self) -> None:
        senders: dict[Channel, asyncio.Task[None]] = {}
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    self._has_work.clear()
                    for channel in senders.keys() - self._channels.values():
                        senders.pop(channel).cancel()
                    for channel in self._channels.values() - senders.keys():
                        senders[channel] = tasks.create_task(channel.run())
                    try:
                        await self.flush()
                    except StoreError as error:
                        if not self._refused:
                            log.warning("notifications are sent without being stored", reason=error.message)
                        self._send_from_memory()
                        await asyncio.sleep(RETRY_AFTER)
                    else:
                        await self._has_work.wait()
        finally:
            with suppress(StoreError):
                await self.flush()

    async def prune(self, now: Instant, keep: float) -> None:
        for kind in get_args(Kind):
            async with self._store.state.transaction() as transaction:
                old = "SELECT number FROM notices WHERE kind = ? AND created < ?"
                await self._delete(transaction, old, (kind, now.wall - keep), "never delivered")

    def _send_from_memory(self) -> None:
        for _, notice in self._unstored:
            for name in self._channels_due(notice):
                self._channels[name].unstored[notice.id] = notice
                self._channels[name].has_work.set()
            self._refused.add(notice.id)

    def _channels_due(self, notice: Notice) -> list[str]:
        """The channels that have still to send a notice that is not yet stored."""
        if notice.id in self._refused:
            return [name for name, channel in self._channels.items() if notice.id in channel.unstored]
        return [
            name for name, channel in self._channels.items() if channel.destination.settings.carries(notice)
        ]

    async def _insert(self, transaction: Transaction, wall: float, notice: Notice) -> None:
        # A flush that was cancelled as it committed is made again, and must add nothing.
        inserted = await transaction.execute(
            "INSERT OR IGNORE INTO notices (id, kind, roles, created, notice) VALUES (?, ?, ?, ?, ?)",
            (notice.id, notice.kind, _as_json(notice.roles), wall, _as_json(notice)),
        )
        if inserted.rowcount and (names := self._channels_due(notice)):
            await transaction.executemany(
                "INSERT INTO unsent_notices VALUES (?, ?)", [(inserted.lastrowid, name) for name in names]
            )

    async def _trim(self, transaction: Transaction, added: Iterable[str]) -> None:
        surplus = "SELECT number FROM notices WHERE kind = ? ORDER BY number DESC LIMIT -1 OFFSET ?"
        for kind, count in Counter(added).items():
            self._untrimmed[kind] += count
            if self._untrimmed[kind] >= TRIM_EVERY:
                self._untrimmed[kind] = 0
                await self._delete(transaction, surplus, (kind, MOST_OF_A_KIND), "backlog full")

    async def _delete(
        self, transaction: Transaction, selection: str, parameters: tuple[str, float], reason: str
    ) -> None:
        unsent = await transaction.execute(
            f"DELETE FROM unsent_notices WHERE notice IN ({selection})", parameters
        )
        if unsent.rowcount:
            self.drops.add(reason, "they were removed before a channel had sent them", unsent.rowcount)
        await transaction.execute(f"DELETE FROM notices WHERE number IN ({selection})", parameters)


def _as_json(value: object) -> str:
    """JSON as text, since SQLite's functions take no bytes."""
    return msgspec.json.encode(value).decode()
