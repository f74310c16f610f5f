"""A small disk of a site's own, which can be really full, and damage to the files on it."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from functools import cache


@contextmanager
def mounted(folder):
    command = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder]
    subprocess.run(command, check=True, capture_output=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@cache
def may_mount():
    with tempfile.TemporaryDirectory() as folder, suppress(subprocess.CalledProcessError), mounted(folder):
        return True
    return False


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
