"""Stops writes when the journal cannot vouch for the past: after a setback, or once it has gone."""

import asyncio
from contextlib import suppress

import structlog

from gateway.core.identity import OWNER
from gateway.notify.notifier import Notifier
from gateway.notify.standing import StandingProblems
from gateway.store.database import Database, StoreError
from gateway.store.setbacks import forget_setback, unanswered_setbacks
from gateway.writes.executor import Executor

LOOK_EVERY = 0.5


async def answer_setbacks(journal: Database, writes: Executor, notifier: Notifier) -> None:
    """A setback is forgotten last, so that a crash on the way leaves it for the next start."""
    for setback in await unanswered_setbacks(journal):
        await writes.audit.record(OWNER.name, setback.event, {"reason": setback.reason})
        await writes.stop(OWNER, setback.reason)
        await writes.void_pending(setback.reason)
        text = (
            "The gateway cannot know all that it has written, so its limits may not count recent writes. "
            "Runs, reviews and proposals that were open have been ended. "
            "Look at the plant and its alarms, then: plantgate writes resume"
        )
        if await journal.one("SELECT 1 FROM users WHERE is_suspended"):
            text += "\nUsers and tokens are suspended; see: plantgate users reinstate --help"
        structlog.get_logger().error(f"writes are stopped: {setback.reason}", advice=text)
        notifier.post("problem", f"Writes are stopped: {setback.reason}", text)
        await notifier.flush()
        await forget_setback(journal, setback)


async def watch_journal(journal: Database, writes: Executor, problems: StandingProblems) -> None:
    """A write finds out for itself, when it commits. This stops the heartbeat too, and tells people."""
    while not (why := journal.displacement()):
        await asyncio.sleep(LOOK_EVERY)
    problems.report(journal.path.name, f"{why}. Until then nothing is written to the plant.")
    with suppress(StoreError):
        await writes.stop(OWNER, f"{journal.path.name} has gone")
