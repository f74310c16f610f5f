"""Does all writing to history.db, in short steps: appending to the log, sealing, and deleting."""

import errno
import time
from collections import Counter
from dataclasses import astuple
from pathlib import Path

from gateway.history import codec
from gateway.history.archive import Archive
from gateway.history.disk_limits import SizeLimits, is_short
from gateway.history.placed import PlacedRecords, by_shard
from gateway.history.recorder import WRITE_AT, Handover
from gateway.history.retention import Retention
from gateway.history.sealing import STEP_BYTES, SealingPass, unsealed_stretch
from gateway.history.settings import HistorySettings
from gateway.history.tag_numbers import LEASE, RENEW_EVERY
from gateway.store.history_file import journal_file, open_for_writing, release, size_of, use_large_pages
from gateway.store.parts import join_parts
from gateway.store.room import Disk

SEAL_EVERY = 3_600_000
SEAL_AT = 4_000_000
"""The bytes of memory that one shard's samples in the log may take."""
SEAL_AT_STOP = 2.0
"""Seconds. What is not done by then is done at the next start."""
MOST_NEW_NAMES = 20_000
"""Each takes about 300 bytes of memory until it is written."""
MOST_BLOBS = 10_000
"""Python's sqlite3 keeps a reference for each blob that was ever opened, until the connection closes."""
_SAVE_LAGS_EVERY = 3_600_000
"""Some clocks' lags change all the time. The first change of each does not wait for this."""
_LARGE_ROW = 16_000
_NEXT_ROW = "1 + coalesce((SELECT max(id) FROM log), (SELECT max(through) FROM shards), 0)"
"""AUTOINCREMENT would change one more page each time."""


class HistoryWriter:
    """Owns the connection that writes, and decides which of deleting, appending and sealing comes next."""

    def __init__(self, path: Path, handover: Handover, durable: bool) -> None:
        connection = open_for_writing(path, durable)
        try:
            self.archive = Archive(connection, handover)
        except BaseException:
            connection.close()
            raise
        self.retention = Retention(self.archive, path)
        self._path, self._inode = path, path.stat().st_ino
        self._handover, self._durable = handover, durable
        self._sealing: SealingPass | None = None
        self._logged: Counter[int] = Counter()
        """By shard, as memory, since the last pass began."""
        self._unrolled = 0
        """As bytes on the disk, since the last thorough pass began."""
        self._sealed_at = self._renewed_at = self.archive.unwritten.mark
        self._lags_due = 0
        self._append_due = False
        self._largest_row = 0

    @property
    def is_displaced(self) -> bool:
        """Whether the file was deleted, emptied or replaced while in use."""
        try:
            found = self._path.stat()
        except FileNotFoundError:
            return True
        return found.st_ino != self._inode or not found.st_size

    def step(self, settings: HistorySettings, append: bool) -> bool:
        """Do what is most pressing, and return whether there may be more. `append` holds until it is done."""
        self._append_due |= append
        with self.archive.lock:
            if self.archive.blobs_opened > MOST_BLOBS and not self.is_displaced:
                self.archive.change_connection(open_for_writing(self._path, self._durable))
            disk = Disk.holding(self._path)
            if self.retention.step(settings, disk):
                return True
            if is_short(disk):
                raise OSError(errno.ENOSPC, "the last of the disk is kept for the journal")
            is_all_in = self.archive.unwritten.take_in(MOST_NEW_NAMES)  # placed samples take less memory
            # While sealing is behind, samples wait in memory, which is bounded, and not in the log.
            may_append = self._heaviest() < 2 * SEAL_AT
            is_full = self._handover.unwritten >= WRITE_AT or self.archive.names.unsaved >= MOST_NEW_NAMES
            if may_append and (self._append_due or is_full):
                was_small = self._largest_row < _LARGE_ROW
                self._write(settings)
                self._append_due &= not is_all_in
                if was_small and self._largest_row >= _LARGE_ROW:
                    use_large_pages(self.archive.connection)
            self._sealing = self._sealing or self._plan(
                SizeLimits.on(disk, size_of(self.archive.connection), settings)
            )
            return self._seal() or not is_all_in

    def finish(self, settings: HistorySettings) -> None:
        """Write all that is left, and if that is quick, leave the file as small as it can be."""
        deadline = time.monotonic() + SEAL_AT_STOP
        self._lags_due = 0
        with self.archive.lock:
            self.append(settings)
            self.archive.unwritten.stretches.clear()
            while time.monotonic() < deadline and self.step(settings, append=False):
                pass
            while time.monotonic() < deadline and size_of(self.archive.connection).unused:
                release(self.archive.connection, STEP_BYTES)

    def close(self) -> None:
        with self.archive.lock:
            self.archive.connection.close()
        journal = journal_file(self._path)
        if journal.exists() and not journal.stat().st_size:
            journal.unlink()

    def _heaviest(self) -> int:
        return max(self._logged.values(), default=0)

    def append(self, settings: HistorySettings) -> None:
        """Write all that the recorder has handed over."""
        with self.archive.lock:
            self.archive.unwritten.take_in()
            self._write(settings)

    def _write(self, settings: HistorySettings) -> None:
        archive, unwritten = self.archive, self.archive.unwritten
        with archive.access():
            if has_news := unwritten.has_news:
                archive.connection.executemany(
                    "INSERT INTO stretches VALUES (?1, ?2, ?3, ?4, ?5, ?6)"
                    " ON CONFLICT (id) DO UPDATE SET end = ?3, mark = ?4, earliest = ?5",
                    map(astuple, unwritten.stretches),
                )
                for stretch in unwritten.stretches:
                    self._log([placed for placed in unwritten.placed if placed.stretch == stretch.id])
                self._save_names(settings)
        if has_news:
            archive.names.saved()
        unwritten.written()

    def _log(self, intakes: list[PlacedRecords]) -> None:
        parts = {}
        for shard, records in by_shard(intakes):
            parts[shard] = codec.encode(records)
            self._logged[shard] += records.size
        if parts:
            row = intakes[0].stretch, min(placed.earliest for placed in intakes), join_parts(parts)
            self.archive.connection.execute(f"INSERT INTO log VALUES ({_NEXT_ROW}, ?, ?, ?)", row)
            self._largest_row = max(self._largest_row, len(row[-1]))
            self._unrolled += len(row[-1])

    def _save_names(self, settings: HistorySettings) -> None:
        registry, unwritten = self.archive.names, self.archive.unwritten
        registry.save(unwritten.mark)
        if unwritten.has_first_lag or (registry.has_unsaved_lags and unwritten.mark >= self._lags_due):
            registry.save_lags()
            self._lags_due = unwritten.mark + _SAVE_LAGS_EVERY
        if unwritten.released:
            ended = set(unwritten.released).difference(unwritten.recorded_numbers().tolist())
            registry.set_marks(sorted(ended), unwritten.mark)
        if unwritten.mark - self._renewed_at >= RENEW_EVERY:
            registry.set_marks(unwritten.recorded_numbers().tolist(), unwritten.mark + LEASE)
            self.retention.forget_unused(self.retention.oldest_mark(settings))
            self._renewed_at = unwritten.mark

    def _plan(self, limits: SizeLimits) -> SealingPass | None:
        unwritten = self.archive.unwritten
        with self.archive.access():
            if (stretch := unsealed_stretch(self.archive)) is None:
                self._logged.clear()
                return None
            has_ended = all(recording.id != stretch for recording in unwritten.stretches)
            is_hour_up = unwritten.mark - self._sealed_at >= SEAL_EVERY
            is_due = is_hour_up or self._unrolled > max(0, limits.most / 4)
            if not (has_ended or is_due or self._heaviest() >= SEAL_AT):
                return None
            if not has_ended:
                self._logged.clear()
                if is_due:
                    self._sealed_at, self._unrolled = unwritten.mark, 0
            return SealingPass(self.archive, stretch, has_ended, is_thorough=has_ended or is_due)

    def _seal(self) -> bool:
        sealing, self._sealing = self._sealing, None
        if sealing:
            with self.archive.access():
                is_done = sealing.step()
            self._sealing = None if is_done else sealing
        return sealing is not None
