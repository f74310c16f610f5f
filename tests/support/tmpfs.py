"""A small file system that can be really full."""

import subprocess
import tempfile
from contextlib import contextmanager, suppress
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
