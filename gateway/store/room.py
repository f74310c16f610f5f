"""Room on the disk: how much there is, and how the databases keep some for themselves.

Each database holds unused pages and a write-ahead log of full size. SQLite reuses both, so it goes on
working when something else fills the disk. The logs are deleted at a stop, and the reserve file holds
their place until the next start.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gateway.store.database import LOG_BYTES, Database, log_file

RESERVE_FILE = "reserve"
_OVERHEAD = 5 * LOG_BYTES
"""Two logs, the reserve file, and the small files."""
_PIECE = 512 << 10
"""The most that is claimed or released in one transaction, so that no other waits long."""
_STEP = 64 << 10


class Disk(NamedTuple):
    """A file system's bytes. Each level is a fixed amount, or a share of a very small disk."""

    total: int
    free: int

    @classmethod
    def holding(cls, path: Path) -> "Disk":
        usage = shutil.disk_usage(path)
        return cls(usage.total, usage.free)

    @property
    def low(self) -> int:
        """With less than this free, people are warned."""
        return min(500_000_000, self.total // 5)

    @property
    def for_journal(self) -> int:
        """What runs and stored forwards leave free."""
        return min(100_000_000, self.total // 10)

    @property
    def full(self) -> int:
        return self.for_journal // 10

    @property
    def spare(self) -> int:
        """The unused pages that each database holds, and the size of its log."""
        return min(LOG_BYTES, self.total // 32)


def share_of(most_bytes: float) -> int:
    """What each of the two databases may take of the data directory."""
    return int(most_bytes - _OVERHEAD) // 2


def bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(OSError):  # it has just gone
            total += path.lstat().st_size
    return total


async def hold_spare(database: Database, disk: Disk, most: float) -> None:
    """Claim unused pages if they have run low, while the file stays within `most` bytes."""
    _allocate(log_file(database.path), disk.spare)
    await database.keep_log_within(disk.spare)
    size = await database.size()
    if size.unused < disk.spare // 2 and size.used + disk.spare + _PIECE <= most:
        await database.execute("CREATE TABLE IF NOT EXISTS spare (zeros BLOB)")
        try:
            for _ in range(max(1, disk.spare // _PIECE)):
                await database.execute("INSERT INTO spare VALUES (zeroblob(?))", (min(_PIECE, disk.spare),))
                await database.checkpoint()
        finally:
            await database.execute("DROP TABLE spare")


async def release_surplus(database: Database, disk: Disk) -> None:
    """Give the disk back the unused pages beyond the spare ones."""
    while (await database.size()).unused > disk.spare + _PIECE:
        await database.release(_PIECE)


def hold_reserve(data_dir: Path) -> None:
    _allocate(data_dir / RESERVE_FILE, 2 * Disk.holding(data_dir).spare, os.O_CREAT)


def release_reserve(data_dir: Path) -> None:
    with suppress(OSError):
        (data_dir / RESERVE_FILE).unlink()


def _allocate(path: Path, size: int, flags: int = 0) -> None:
    """Lengthen a file as far as there is room, without writing. SQLite ignores zeros at the end of a log."""
    with suppress(OSError), os.fdopen(os.open(path, os.O_RDWR | flags, 0o600), "r+b") as file:
        for start in range(file.seek(0, os.SEEK_END), size, _STEP):
            os.posix_fallocate(file.fileno(), start, min(_STEP, size - start))
