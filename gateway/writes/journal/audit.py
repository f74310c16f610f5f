"""The audit trail. Each entry's hash covers the one before it, so no entry can change or go unnoticed."""

import asyncio
import builtins
import hashlib
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from connectors.contract import Json
from connectors.values import as_text
from gateway.core.clock import Instant, iso
from gateway.store.database import Transaction
from gateway.store.setbacks import latest_gap
from gateway.store.store import Store

GATEWAY = "(gateway)"
"""The actor of whatever no person or pipeline did."""
MOST_ENTRIES = 2_000_000

_PRUNED = "audit.pruned"
_HASHED = ("number", "time", "steady", "actor", "event", "write", "seal", "detail", "previous")
_BATCH = 500


def seal_of(record: bytes | str) -> str:
    return hashlib.sha256(record.encode() if isinstance(record, str) else record).hexdigest()


def _hash(columns: builtins.list[Json]) -> str:
    return seal_of(msgspec.json.encode(columns))


@dataclass(frozen=True)
class ChainReport:
    ok: bool
    entries: int
    head: str
    """The newest hash. Kept somewhere else, it exposes even a chain that was rebuilt whole."""
    problem: str | None = None
    gap: str | None = None
    """Says which entries were lost with an earlier journal, if any were."""

    def as_json(self) -> dict[str, Json]:
        return {
            "ok": self.ok,
            "entries": self.entries,
            "head": self.head,
            "problem": self.problem,
            "gap": self.gap,
        }


class Audit:
    def __init__(self, store: Store) -> None:
        self._database = store.journal
        self._clock = store.clock
        self._not_pruning = asyncio.Lock()

    async def record(self, actor: str, event: str, detail: Mapping[str, Json]) -> None:
        async with self._database.transaction() as transaction:
            await self.append(transaction, actor, event, detail)

    async def append(
        self,
        transaction: Transaction,
        actor: str,
        event: str,
        detail: Mapping[str, Json],
        write: str | None = None,
        seal: str | None = None,
    ) -> None:
        """As part of the transaction that makes the change, so that both happen or neither."""
        [(last, previous)] = await transaction.execute_fetchall("SELECT number, hash FROM audit_head")
        now, text = self._clock.now(), msgspec.json.encode(detail).decode()
        columns = [last + 1, iso(now.wall), float(now.steady), actor, event, write, seal, text, previous]
        head = _hash(columns)
        await transaction.execute("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (*columns, head))
        await transaction.execute("UPDATE audit_head SET number = ?, hash = ?", (last + 1, head))

    async def list(
        self,
        actor: str | None = None,
        event: str | None = None,
        write: str | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> builtins.list[dict[str, Json]]:
        """Entries, newest first. `actor` and `event` match any part, in any case; `before` is a number."""
        filters = {
            "actor IN (SELECT value FROM json_each(?))": await self._containing("actor", actor),
            "event IN (SELECT value FROM json_each(?))": await self._containing("event", event),
            "write = ?": write,
            "number < ?": before,
        }
        used = {test: value for test, value in filters.items() if value is not None}
        rows = await self._database.all(
            f"SELECT number, time, actor, event, write, detail, hash FROM audit "
            f"WHERE {' AND '.join(used) or 1} ORDER BY number DESC LIMIT ?",
            (*used.values(), limit),
        )
        return [dict(row) | {"detail": msgspec.json.decode(row["detail"])} for row in rows]

    async def verify(self) -> ChainReport:
        gap = await latest_gap(self._database)
        async with self._not_pruning:
            ends = await self._database.one(
                "SELECT number, hash, (SELECT coalesce(max(number), 0) FROM audit) AS newest FROM audit_head"
            )
            if ends is None:
                return ChainReport(False, 0, "", "the record of the newest entry is missing")
            entries, problem = await self._follow_chain(ends)
            problem = problem or await self._compare_writes()
            if gap and not gap.is_accepted:
                problem = problem or gap.text
            return ChainReport(problem is None, entries, ends["hash"], problem, gap.text if gap else None)

    async def prune(self, now: Instant, keep: float) -> None:
        """Deleting is itself an entry, which says where the chain now starts."""
        while True:
            async with self._not_pruning, self._database.transaction() as transaction:
                rows = await transaction.execute_fetchall(
                    "SELECT number, hash, steady < ? OR number <= (SELECT number FROM audit_head) - ? AS old "
                    "FROM audit ORDER BY number LIMIT ?",
                    (now.steady - keep, MOST_ENTRIES, _BATCH),
                )
                old = [row for row in rows if row["old"]]
                if old:
                    await transaction.execute("DELETE FROM audit WHERE number <= ?", (old[-1]["number"],))
                    start = {"through": old[-1]["number"], "hash": old[-1]["hash"]}
                    await self.append(transaction, GATEWAY, _PRUNED, start)
            if len(old) < _BATCH:
                return

    async def _containing(self, column: str, part: str | None) -> str | None:
        """The column's values that hold this text, as JSON. Unlike LIKE, it knows that Ü is ü."""
        if not part:
            return None
        rows = await self._database.all(f"SELECT DISTINCT {column} FROM audit")
        return as_text([value for (value,) in rows if part.casefold() in value.casefold()])

    async def _follow_chain(self, ends: sqlite3.Row) -> tuple[int, str | None]:
        pruned = await self._database.one(
            "SELECT json_extract(detail, '$.through'), json_extract(detail, '$.hash') FROM audit "
            "WHERE event = ? AND json_valid(detail) ORDER BY number DESC LIMIT 1",
            (_PRUNED,),
        )
        number, previous = pruned or (0, "")
        after = entries = 0
        while rows := await self._database.all(
            "SELECT * FROM audit WHERE number > ? AND number <= ? ORDER BY number LIMIT ?",
            (after, ends["newest"], _BATCH),
        ):
            for row in rows:
                if row["number"] - 1 != number:
                    return entries, f"entries are missing before entry {row['number']}"
                if row["previous"] != previous or row["hash"] != _hash([row[name] for name in _HASHED]):
                    return entries, f"entry {row['number']} has been changed"
                number, previous, entries = row["number"], row["hash"], entries + 1
            after = number
        if (number, previous) != (ends["number"], ends["hash"]):
            return entries, f"the trail ends at entry {number}, but should end at entry {ends['number']}"
        return entries, None

    async def _compare_writes(self) -> str | None:
        """A write must be as its last entry left it. Only pruning excuses one that has no entry."""
        was_pruned, after = await self._database.one("SELECT 1 FROM audit WHERE event = ?", (_PRUNED,)), 0
        while rows := await self._database.all(
            "SELECT number, id, record, "
            "(SELECT seal FROM audit WHERE write = writes.id AND seal NOT NULL ORDER BY number DESC LIMIT 1) "
            "AS seal FROM writes WHERE number > ? ORDER BY number LIMIT ?",
            (after, _BATCH),
        ):
            for row in rows:
                if row["seal"] != seal_of(row["record"]) and (row["seal"] or not was_pruned):
                    return f"write {row['id']} is not as the audit trail left it"
            after = rows[-1]["number"]
        return None
