import itertools
import os
import shutil
import socket
from functools import cache
from pathlib import Path

import pytest

_HOW_TO_GET = {
    "mosquitto": "apt install mosquitto",
    "influxd": "apt install influxdb",
    "victoria-metrics": "apt install victoria-metrics",
    "node": "apt install nodejs npm",
    "gcc": "apt install gcc libc6-dev",
    "mbpoll": "apt install mbpoll",
    "socat": "apt install socat",
    "chromium": "apt install chromium",
    "firefox-esr": "apt install firefox-esr",
    "systemd-analyze": "apt install systemd",
}


def missing(what, remedy):
    """Skip the test, or fail it where everything should have been installed."""
    stop = pytest.fail if os.environ.get("PLANTGATE_NO_SKIPS") else pytest.skip
    stop(f"needs {what}: {remedy}")


def need(program):
    """The path of a program that the test cannot do without."""
    path = shutil.which(program, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    return path or missing(program, _HOW_TO_GET[program])


def peer(name, program):
    """The path of a program that `make interop` has installed from conda-forge."""
    path = Path(__file__).parents[2] / ".peers" / name / program
    return path if path.exists() else missing(name, "make interop")


@cache
def _ports_of(pid):
    """Below the ephemeral range and apart for each process, so that a port stays ours over a restart."""
    return itertools.cycle(range(10000 + pid % 110 * 200, 10200 + pid % 110 * 200))


def free_port():
    for port in itertools.islice(_ports_of(os.getpid()), 200):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise AssertionError("all 200 ports of this process are in use")
