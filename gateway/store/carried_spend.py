"""Carries the spend on models over a restore, which would otherwise hand back what was spent since."""

import sqlite3
from contextlib import closing
from pathlib import Path

from gateway.core.failure import Failure
from gateway.store.reading import read_only
from gateway.store.store import CLOCK_MARKS, JOURNAL_FILE, STATE_FILE, ClockMark, clock_after, this_boot


def carry_spend(data_dir: Path, incoming: Path) -> None:
    """Raise each budget's spend in the state that is coming in to what the data directory has."""
    if not (periods := _open_periods(data_dir)):
        return
    with (
        closing(sqlite3.connect(incoming / JOURNAL_FILE)) as journal,
        closing(sqlite3.connect(incoming / STATE_FILE)) as state,
        state,
    ):
        boot_id = this_boot()
        clock = clock_after(_marks(journal) + _marks(state), boot_id)
        now = clock.now().steady
        # Or after a reboot steady time would go back to the backup's, and the periods last that much longer.
        state.execute(
            "UPDATE clock SET boot_id = ?, boot = ?, steady_at_boot = ?, steady = ?",
            (boot_id, clock.boot, clock.steady_at_boot, now),
        )
        state.execute("DELETE FROM spend WHERE ends <= ?", (now,))
        # A backup of an older format has fewer figures.
        _, _, *figures = (column for column, *_ in state.execute("SELECT * FROM spend").description)
        greater = ", ".join(f"{name} = max({name}, excluded.{name})" for name in ("ends", *figures))
        marks = ", ?" * len(figures)
        state.executemany(
            f"INSERT INTO spend VALUES (?, ?{marks}) ON CONFLICT (scope) DO UPDATE SET {greater}",
            [(scope, now + left, *used[: len(figures)]) for scope, left, used in periods],
        )


def _open_periods(data_dir: Path) -> list[tuple[str, float, list[float]]]:
    """Each budget's scope, the seconds left of its period, and its figures. Nothing if the state is lost."""
    try:
        with read_only(data_dir / STATE_FILE, "state") as state:
            now = clock_after(_marks(state), this_boot()).now().steady
            rows = state.execute("SELECT * FROM spend WHERE ends > ?", (now,))
            return [(scope, ends - now, used) for scope, ends, *used in rows]
    except Failure:
        return []


def _marks(database: sqlite3.Connection) -> list[ClockMark]:
    return [ClockMark(*row) for row in database.execute(CLOCK_MARKS)]
