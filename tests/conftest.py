import gc
import logging
import os
import time

import pytest
from hypothesis import settings

from gateway.core.log import LOGGER
from support.mosquitto import Mosquitto

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# No test, and nothing that a test starts, may find a real key or model URL.
for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
    del os.environ[name]

# As the command does. A simulated PLC is half a million objects, which each full collection would walk.
gc.set_threshold(20_000)

LONGEST_FIRST = ["console", "e2e", "runtime", "connectors/mqtt", "connectors/opcua", "faults", "evidence"]
LONGEST_FIRST += ["connectors/sql", "store", "triggers", "writes", "history", "agent", "backtest", "api"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Give each folder to one worker, so that its servers start once, and keep the short ones for the end."""
    ranks = {config.rootpath / "tests" / folder: rank for rank, folder in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: ranks.get(item.path.parent, len(ranks)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@pytest.fixture
def own_logging(monkeypatch):
    """Undoes the logging that a command sets up when it is run in this process."""
    monkeypatch.setattr(logging.root, "handlers", [])
    yield
    LOGGER.setLevel(logging.NOTSET)


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto


@pytest.fixture
def skip(monkeypatch):
    """Sets the wall clock and the uptime forward by some seconds."""
    skipped, wall, steady = [], time.time, time.clock_gettime
    monkeypatch.setattr(time, "time", lambda: wall() + sum(skipped))
    monkeypatch.setattr(time, "clock_gettime", lambda clock: steady(clock) + sum(skipped))
    return skipped.append
