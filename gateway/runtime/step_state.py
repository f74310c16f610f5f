"""Saves the state of triggers and stream nodes, and hands it back after a restart or a reload."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import structlog

from gateway.core.clock import Instant
from gateway.runtime.group_commit import Statement
from gateway.runtime.running_step import RunningStep
from gateway.store.database import Database


class _Key(NamedTuple):
    pipeline: str
    step: str
    kind: str
    key: str


class StepState:
    def __init__(self, steps: Callable[[], Iterable[RunningStep]]) -> None:
        self._steps = steps
        self._unclaimed: dict[_Key, bytes] = {}
        self._unwritten: dict[_Key, bytes | None] = {}

    async def load(self, state: Database) -> None:
        rows = await state.all("SELECT pipeline, step, kind, key, saved FROM step_state")
        self._unclaimed = {_Key(*row[:4]): row["saved"] for row in rows}

    def retire(self, step: RunningStep) -> None:
        """Hold its state for a successor of the same name and type."""
        step.retire()
        for key, saved in self._changes(step):
            if saved is None:
                self._unwritten[key] = None
            else:
                self._unclaimed[key] = saved

    def hand_over(self, new_steps: Iterable[RunningStep], now: Instant) -> None:
        successors = {(step.pipeline, step.name, step.kind): step for step in new_steps}
        orphans = set()
        for key, saved in self._unclaimed.items():
            if step := successors.get(key[:3]):
                step.restore(key.key, saved, now)
            else:
                self._unwritten[key] = None
                orphans.add(f"{key.pipeline}.{key.step}")
        self._unclaimed = {}
        if orphans:
            structlog.get_logger().warning("discarded the state of removed steps", steps=sorted(orphans))

    def stage(self) -> Iterator[Statement]:
        changes, self._unwritten = self._unwritten, {}
        for step in self._steps():
            changes.update(self._changes(step))
        yield (
            "DELETE FROM step_state WHERE pipeline = ? AND step = ? AND kind = ? AND key = ?",
            [key for key, saved in changes.items() if saved is None],
        )
        yield (
            "INSERT INTO step_state VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (pipeline, step, kind, key) DO UPDATE SET saved = excluded.saved",
            [(*key, saved) for key, saved in changes.items() if saved is not None],
        )

    def _changes(self, step: RunningStep) -> Iterator[tuple[_Key, bytes | None]]:
        for key, saved in step.take_changes():
            yield _Key(step.pipeline, step.name, step.kind, key), saved
