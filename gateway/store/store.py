"""Locks the data directory, opens its journal and its state, and carries the clock across reboots."""

import asyncio
import fcntl
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gateway.core.clock import Clock, SystemClock, uptime
from gateway.core.failure import Failure
from gateway.core.ids import new_id
from gateway.store.database import (
    Database,
    StoreError,
    Transaction,
    open_database,
    repair_request,
    request_repair,
)
from gateway.store.marks import mark_file, marking
from gateway.store.salvage import find_damage, salvage
from gateway.store.setbacks import (
    JOURNAL_MARK,
    STATE_MARK,
    Setback,
    disarm,
    disarm_salvaged,
    find_setback,
    is_journal_lost,
)

JOURNAL_FILE = "journal.db"
STATE_FILE = "state.db"
LOCK_FILE = "lock"
MARK_FILES = tuple(mark_file(Path(name)).name for name in (JOURNAL_FILE, STATE_FILE))
TELEMETRY_CLOCK_LAG = 10.0
"""How far the stored clock may trail commits of telemetry alone, which spares each of them a page.

Steady time counts the uptime of a new boot, and that makes up for it.
"""
BOOT_ID_FILE = Path("/proc/sys/kernel/random/boot_id")
CLOCK_MARKS = "SELECT boot, steady, steady_at_boot, boot_id FROM clock"


class ClockMark(NamedTuple):
    """The clock at a database's last commit. A later one is greater."""

    boot: int
    steady: float
    steady_at_boot: float
    boot_id: str


@dataclass(frozen=True)
class Store:
    """An open data directory: its two databases, and the clock that their times are by."""

    journal: Database
    """Writes, the audit trail and users. A file of its own, so telemetry never delays its commits."""
    state: Database
    """Runs and all that they leave behind, buffers and stored forwards."""
    clock: Clock


@asynccontextmanager
async def open_store(data_dir: Path, virtual_clock: Clock | None = None) -> AsyncIterator[Store]:
    """Hold a data directory and open it. Given a clock, as in a test, it does not wait for the disk."""
    with hold_directory(data_dir):
        for path in data_dir / JOURNAL_FILE, data_dir / STATE_FILE:
            if repair_request(path).exists() and path.stat().st_size:
                await asyncio.to_thread(salvage, path, path.stem)
            repair_request(path).unlink(missing_ok=True)
        async with open_databases(data_dir, virtual_clock is None, accepts_loss=True) as (journal, state):
            yield Store(journal, state, virtual_clock or await _continue_clock(journal, state))


@asynccontextmanager
async def open_databases(
    data_dir: Path, durable: bool, accepts_loss: bool
) -> AsyncIterator[tuple[Database, Database]]:
    """The journal and the state, made safe after any setback. One that nobody asked for may be refused."""
    setback = Setback.JOURNAL_LOST if has_lost_journal(data_dir) else None
    if setback and not accepts_loss:
        raise setback.refusal(data_dir)
    async with (
        open_database(data_dir / JOURNAL_FILE, "journal", durable) as journal,
        open_database(data_dir / STATE_FILE, "state", durable) as state,
    ):
        if setback := setback or await find_setback(journal, state):
            if not (accepts_loss or setback is Setback.RESTORED):
                raise setback.refusal(data_dir)
            await disarm(setback, journal, state, time.time())
        if accepts_loss:
            await disarm_salvaged(journal, state, time.time())
        async with marking(journal, JOURNAL_MARK, 0.25), marking(state, STATE_MARK, 60.0):
            yield journal, state


def is_under_repair(data_dir: Path) -> bool:
    return any(repair_request(data_dir / name).exists() for name in (JOURNAL_FILE, STATE_FILE))


async def ask_for_repairs(data_dir: Path) -> bool:
    """A stored value could not be decoded. Returns whether damage to a database explains that."""
    for path in data_dir / JOURNAL_FILE, data_dir / STATE_FILE:
        if why := await asyncio.to_thread(find_damage, path):
            request_repair(path, why)
    return is_under_repair(data_dir)


def has_lost_journal(data_dir: Path) -> bool:
    return is_journal_lost(data_dir / JOURNAL_FILE, data_dir / STATE_FILE)


@contextmanager
def hold_directory(data_dir: Path) -> Iterator[None]:
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in (JOURNAL_FILE, STATE_FILE, *MARK_FILES):
            (data_dir / name).touch(mode=0o600)
        lock = (data_dir / LOCK_FILE).open("w")
    except OSError as error:
        raise StoreError(data_dir, error.strerror) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure(
                "ALREADY_RUNNING", f"another plantgate is using {data_dir}; stop it, or set another dataDir"
            ) from None
        yield


def this_boot() -> str:
    return BOOT_ID_FILE.read_text() if BOOT_ID_FILE.exists() else new_id("boot")


def clock_after(marks: Iterable[ClockMark], boot_id: str) -> SystemClock:
    """Take up steady time from the last commit, which is later than every time that was stored."""
    last = max(marks, default=ClockMark(0, 0.0, 0.0, ""))
    if last.boot_id == boot_id and last.steady_at_boot + uptime() >= last.steady:
        return SystemClock(last.steady_at_boot, last.boot)
    return SystemClock(last.steady, last.boot + 1)


async def _continue_clock(*databases: Database) -> SystemClock:
    """The clock of some databases, which each of their commits then marks."""
    boot_id = this_boot()
    marks = [ClockMark(*row) for database in databases for row in await database.all(CLOCK_MARKS)]
    clock = clock_after(marks, boot_id)

    async def mark_time(transaction: Transaction, only_telemetry: bool) -> None:
        await transaction.execute(
            "UPDATE clock SET boot_id = ?1, boot = ?2, steady_at_boot = ?3, steady = ?4"
            " WHERE NOT ?5 OR boot_id != ?1 OR steady < ?4 - ?6",
            (
                boot_id,
                clock.boot,
                clock.steady_at_boot,
                clock.now().steady,
                only_telemetry,
                TELEMETRY_CLOCK_LAG,
            ),
        )

    for database in databases:
        database.before_commit.append(mark_time)
    return clock
