"""The audit trail. Each entry's hash covers the one before it, so no entry can change or go unnoticed."""

import asyncio
import builtins
import hashlib
import sqlite3
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from connectors.contract import Json
from connectors.values import as_text
from gateway.core.clock import Instant, iso
from gateway.store.database import Transaction
from gateway.store.setbacks import Setback, latest_gap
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


class _Damage(msgspec.Struct, rename="camel"):
    """What the trail lacked after its last repair, as that repair's entry records it."""

    missing: list[tuple[int, int]] = []
    """The first and last number of each stretch."""
    last_write: int = 0

    def explains_gap(self, first: int, last: int) -> bool:
        return any(start <= first and last <= end for start, end in self.missing)

    def may_have_taken_seal(self, write: int, last_entry: int) -> bool:
        return write <= self.last_write and any(last_entry < start for start, _ in self.missing)


class Audit:
    def __init__(self, store: Store) -> None:
        self._database = store.journal
        self._clock = store.clock
        self._not_pruning = asyncio.Lock()

    async def record(self, actor: str, event: str, detail: Mapping[str, Json]) -> None:
        async with self._database.transaction() as transaction:
            await self.append(transaction, actor, event, detail)

    async def record_setback(self, actor: str, setback: Setback, detail: Mapping[str, Json]) -> None:
        """After damage it notes which entries are gone, so that all the others can still be verified."""
        if setback is Setback.JOURNAL_DAMAGED:
            missing = await self._database.all(
                "SELECT before + 1, number - 1 FROM (SELECT number, lag(number, 1, 0) OVER (ORDER BY number)"
                " AS before FROM (SELECT number FROM audit UNION SELECT number + 1 FROM audit_head))"
                " WHERE number > before + 1"
            )
            [(last_write,)] = await self._database.all("SELECT ifnull(max(number), 0) FROM writes")
            detail = {**detail, **msgspec.to_builtins(_Damage([*map(tuple, missing)], last_write))}
        await self.record(actor, setback.event, detail)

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
            damage = await self._last_damage()
            entries, problem = await self._follow_chain(ends, damage)
            problem = problem or await self._compare_writes(damage)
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

    async def _last_damage(self) -> _Damage:
        entry = await self._database.one(
            "SELECT detail FROM audit WHERE event = ? ORDER BY number DESC LIMIT 1",
            (Setback.JOURNAL_DAMAGED.event,),
        )
        with suppress(msgspec.DecodeError):  # it has been edited, which the chain will show
            return msgspec.json.decode(entry["detail"] if entry else "{}", type=_Damage)
        return _Damage()

    async def _follow_chain(self, ends: sqlite3.Row, damage: _Damage) -> tuple[int, str | None]:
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
                    if not damage.explains_gap(number + 1, row["number"] - 1):
                        return entries, f"entries are missing before entry {row['number']}"
                    previous = row["previous"]
                if row["previous"] != previous or row["hash"] != _hash([row[name] for name in _HASHED]):
                    return entries, f"entry {row['number']} has been changed"
                number, previous, entries = row["number"], row["hash"], entries + 1
            after = number
        if (number, previous) != (ends["number"], ends["hash"]):
            return entries, f"the trail ends at entry {number}, but should end at entry {ends['number']}"
        return entries, None

    async def _compare_writes(self, damage: _Damage) -> str | None:
        """A write must be as its last entry left it. Only pruning or damage excuses one without it."""
        was_pruned, after = await self._database.one("SELECT 1 FROM audit WHERE event = ?", (_PRUNED,)), 0
        while rows := await self._database.all(
            "SELECT writes.number, id, record, seal, audit.number AS entry FROM writes LEFT JOIN audit"
            " ON audit.number = (SELECT max(number) FROM audit WHERE write = writes.id AND seal NOT NULL)"
            " WHERE writes.number > ? ORDER BY writes.number LIMIT ?",
            (after, _BATCH),
        ):
            for row in rows:
                is_pruned = was_pruned and not row["seal"]
                is_excused = damage.may_have_taken_seal(row["number"], row["entry"] or 0)
                if row["seal"] != seal_of(row["record"]) and not (is_pruned or is_excused):
                    return f"write {row['id']} is not as the audit trail left it"
            after = rows[-1]["number"]
        return None
