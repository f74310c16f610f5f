"""The daemon: start, reload on SIGHUP, and stop on SIGTERM."""

import asyncio
import gc
import signal
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import structlog

from connectors.contract import ConnectorError
from gateway.api.server import serving
from gateway.api.tokens import warn_of_unscoped_tokens
from gateway.config.load import load
from gateway.config.model import Config
from gateway.config.problems import ConfigError, FileLine, Problem
from gateway.config.secrets import unavailable_secrets
from gateway.core.failure import Failure
from gateway.runtime import systemd
from gateway.runtime.gateway import Gateway
from gateway.runtime.journal_care import watch_journal
from gateway.runtime.upkeep import prune_for_ever, take_pulse
from gateway.store.database import StoreError
from gateway.store.store import open_store

log = structlog.get_logger()


@asynccontextmanager
async def started(config: Config) -> AsyncIterator[Gateway]:
    async with open_store(config.data_dir) as store:
        gateway = Gateway(store)
        async with gateway.running(config), serving(gateway):
            gateway.faults.keep_looking(gateway.timers, gateway.clock.now())
            await _record_config(gateway)
            await warn_of_unscoped_tokens(store)
            watching = asyncio.create_task(watch_journal(store.journal, gateway.writes, gateway.problems))
            try:
                yield gateway
            finally:
                watching.cancel()


async def serve(config: Config) -> None:
    signals: asyncio.Queue[signal.Signals] = asyncio.Queue()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    async with started(config) as gateway, asyncio.TaskGroup() as tasks:
        chores = [
            tasks.create_task(take_pulse(gateway, lambda: systemd.notify("WATCHDOG=1"))),
            tasks.create_task(prune_for_ever(gateway)),
        ]
        _spare_the_collector()
        log.info("started", config=str(config.path), console=config.http.console_url)
        systemd.notify("READY=1")
        while await signals.get() == signal.SIGHUP:
            systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            await reload(gateway)
            systemd.notify(
                "READY=1", f"STATUS={'Reload refused' if 'reload' in gateway.problems else 'Running'}"
            )
        systemd.notify("STOPPING=1")
        for chore in chores:
            chore.cancel()
    log.info("stopped")


async def reload(gateway: Gateway) -> None:
    """A config that cannot be used leaves the old one running, and says so in `status`."""
    try:
        config = await asyncio.to_thread(load_to_run, gateway.config.path)
        if (config.data_dir, config.http) != (gateway.config.data_dir, gateway.config.http):
            raise Failure("RESTART_NEEDED", "dataDir and http change only with a restart")
        await gateway.reload(config)
    except (ConfigError, ConnectorError, Failure) as error:
        gateway.problems.report("reload", f"the old config is still running:\n{error}")
        log.error("reload refused; the old config is still running", cause=str(error))
    else:
        gateway.problems.report("reload", None)
        await _record_config(gateway)
        log.info("reloaded", digest=config.digest)


def load_to_run(path: Path) -> Config:
    """`check` only warns of a missing secret, since people run it on their laptops."""
    config = load(path)
    if missing := unavailable_secrets(config):
        raise ConfigError(Problem(FileLine(path, 0), key, cause) for key, cause in missing.items())
    return config


async def _record_config(gateway: Gateway) -> None:
    config = gateway.config
    try:
        await gateway.writes.audit.record(
            "plantgate", "config.loaded", {"path": str(config.path), "digest": config.digest}
        )
    except StoreError as error:
        log.error("the journal cannot be written, so no write will be sent", cause=error.message)


def _spare_the_collector() -> None:
    """Modules and settings live as long as the process, so full collections need not walk them."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
