"""Backs up and restores a data directory. A backup is consistent even while the gateway runs."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from gateway.core.failure import Failure
from gateway.core.local_socket import SOCKET_FILE
from gateway.core.stop_request import STOP_FILE
from gateway.store.carried_spend import carry_spend
from gateway.store.database import StoreError, is_damage, request_repair
from gateway.store.history_file import HISTORY_FILE, copy_history, is_history_damage
from gateway.store.marks import mark_file
from gateway.store.parts import BadBytes
from gateway.store.salvage import SET_ASIDE, find_damage
from gateway.store.setbacks import Setback, disarm
from gateway.store.store import (
    JOURNAL_FILE,
    LOCK_FILE,
    MARK_FILES,
    STATE_FILE,
    Store,
    has_lost_journal,
    hold_directory,
    open_store,
)

SAME_CLIENT_ID = (
    "A restored gateway has the MQTT client id of the one that was backed up, unless it was restored with "
    "--new-client-id and its config sets no clientId. Two that share an id keep throwing each other off the "
    "broker, so make sure that the original is not running."
)

_DATABASES = (STATE_FILE, JOURNAL_FILE)
"""The journal last, so that it knows of every write that a copied run has proposed."""
_REPLACED = "replaced-"
_NOT_PLAIN_FILES = shutil.ignore_patterns(
    *(f"{n}*" for n in (*_DATABASES, HISTORY_FILE, _REPLACED, SET_ASIDE)),
    *MARK_FILES,
    LOCK_FILE,
    SOCKET_FILE,
    STOP_FILE,
)


@dataclass
class _DamagedSource(Exception):
    """The error for a database that was damaged before it was copied."""

    path: Path
    why: str


def back_up(data_dir: Path, destination: Path, with_history: bool = False) -> None:
    """Copy the state, and check the copy. It knows that it is a backup, however it is put back."""
    _require_state(data_dir)
    if destination.exists() and not (destination.is_dir() and not any(destination.iterdir())):
        raise Failure("INVALID_INPUT", f"{destination} exists; name a new folder")
    if destination.resolve().is_relative_to(data_dir.resolve()):
        raise Failure("INVALID_INPUT", f"name a folder outside {data_dir}")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
            unfinished = Path(scratch) / "backup"
            _copy(data_dir, unfinished, with_history)
            unfinished.replace(destination)
        os.sync()
    except _DamagedSource as damaged:
        cause = request_repair(damaged.path, damaged.why).message
        raise Failure("STORE_ERROR", f"no backup was made: {cause}. Then back up again") from None
    except (OSError, sqlite3.Error) as error:
        raise Failure("STORE_ERROR", f"cannot back up to {destination}: {error}") from None


def restore(backup: Path, data_dir: Path, label: str, keeps_client_ids: bool = True) -> Path:
    """Check a backup and put it in place. Returns the folder that holds the state that it replaced.

    If the backup has no history, the one that is there stays. So does the spend on models.
    """
    _require_state(backup)
    if backup.resolve() == data_dir.resolve():
        raise Failure("INVALID_INPUT", f"{backup} is the data directory itself")
    replaced = data_dir / f"{_REPLACED}{label}"
    try:
        with hold_directory(data_dir), tempfile.TemporaryDirectory(prefix=_REPLACED, dir=data_dir) as scratch:
            incoming, owner = Path(scratch) / "state", data_dir.stat()
            _copy(backup, incoming, with_history=True)
            carry_spend(data_dir, incoming)
            staying = (_REPLACED,) if (incoming / HISTORY_FILE).exists() else (_REPLACED, HISTORY_FILE)
            for path in () if keeps_client_ids else list(incoming.glob("*/*.client-id")):
                path.unlink()
            for path in incoming.rglob("*"):
                os.chown(path, owner.st_uid, -1)
            replaced.mkdir()
            for path in list(data_dir.iterdir()):
                if path.name != LOCK_FILE and not path.name.startswith(staying):
                    path.rename(replaced / path.name)
            for path in list(incoming.iterdir()):
                path.rename(data_dir / path.name)
            os.chown(data_dir / LOCK_FILE, owner.st_uid, -1)
        os.sync()
    except _DamagedSource as damaged:
        cause = f"{damaged.path} is damaged ({damaged.why})"
        raise Failure("STORE_ERROR", f"{cause}, so nothing was changed; try another backup") from None
    except (OSError, sqlite3.Error) as error:
        raise Failure("STORE_ERROR", f"cannot restore {backup}: {error}") from None
    return replaced


@asynccontextmanager
async def snapshot(data_dir: Path) -> AsyncIterator[Store]:
    """A throwaway store that holds the journal as it is now, and knows if it has been lost or replaced."""
    journal = data_dir / JOURNAL_FILE
    is_lost = _is_lost(data_dir)
    with tempfile.TemporaryDirectory() as scratch:
        if not is_lost:
            _require_state(data_dir)
            try:
                if mark_file(journal).exists():
                    shutil.copy(mark_file(journal), scratch)  # first, so that it is not ahead of the copy
                _copy_database(journal, Path(scratch) / JOURNAL_FILE)
            except (OSError, sqlite3.Error) as error:
                raise StoreError(journal, error) from None
        async with open_store(Path(scratch)) as store:
            if is_lost:
                await disarm(Setback.JOURNAL_LOST, store.journal, store.state, store.clock.now().wall)
            yield store


def _is_lost(folder: Path) -> bool:
    return os.access(folder, os.X_OK) and has_lost_journal(folder)


def _require_state(folder: Path) -> None:
    if _is_lost(folder):
        raise Setback.JOURNAL_LOST.refusal(folder)
    if not all(os.access(folder / name, os.R_OK) for name in _DATABASES):
        raise Failure("NOT_FOUND", f"{folder} holds no plantgate state that this user can read")


def _copy(source: Path, destination: Path, with_history: bool) -> None:
    shutil.copytree(source, destination, ignore=_NOT_PLAIN_FILES)
    destination.chmod(0o700)
    for name in _DATABASES:
        _copy_and_check(source / name, destination / name)
    with closing(sqlite3.connect(destination / JOURNAL_FILE)) as journal, journal:
        journal.execute("UPDATE clock SET is_backup = 1")
    if with_history and (history := source / HISTORY_FILE).exists() and history.stat().st_size:
        try:
            copy_history(history, destination / HISTORY_FILE)
        except (sqlite3.Error, BadBytes) as error:
            if is_history_damage(error):
                raise _DamagedSource(history, str(error)) from None
            raise


def _copy_and_check(source: Path, destination: Path) -> None:
    try:
        _copy_database(source, destination)
        why = find_damage(destination)
    except sqlite3.Error as error:
        if not is_damage(error):
            raise
        why = str(error)
    if why:
        raise _DamagedSource(source, why) if find_damage(source) else OSError(f"the copy is damaged ({why})")


def _copy_database(source: Path, destination: Path) -> None:
    destination.touch(mode=0o600)
    with closing(sqlite3.connect(source)) as original, closing(sqlite3.connect(destination)) as copy:
        original.backup(copy)
