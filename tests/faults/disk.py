"""Fills a site's own small disk, and damages the files on it."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress


def fill(disk):
    """Take every free block, as another program's log would."""
    assert disk.is_mount()
    with (disk / "filler").open("ab") as filler:
        while free := shutil.disk_usage(disk).free:
            with suppress(OSError):  # the daemon took some first
                os.posix_fallocate(filler.fileno(), filler.seek(0, os.SEEK_END), free)


def make_room(disk):
    (disk / "filler").unlink()


def zero_a_page(path, random):
    """Zero a page of any table or index, in a database that nobody has open. Returns whose it was."""
    with closing(sqlite3.connect(path)) as database:
        pages = database.execute("SELECT name, pageno, pgsize FROM dbstat").fetchall()
    name, number, size = random.choice(pages)
    with path.open("r+b") as file:
        file.seek((number - 1) * size)
        file.write(bytes(size))
    return f"page {number}, of {name}"
