"""Defines the questions that history answers, in the gateway or from another process."""

import math
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from connectors.contract import Json
from gateway.core.failure import Failure
from gateway.history.answers import Extent, Figures, Point, Replayed, StoredTag, Trend
from gateway.history.recorder import Handover
from gateway.store.database import StoreError, request_repair
from gateway.store.history_file import HISTORY_FILE, is_history_damage, open_for_reading
from gateway.store.parts import BadBytes

if TYPE_CHECKING:
    from gateway.history.reader import HistoryReader

T = TypeVar("T")

MOST_STEPS = 100_000


class History(ABC):
    """Answers questions about tags' past, or raises Failure. A tag that it does not hold has one long gap."""

    @abstractmethod
    async def ask(self, question: Callable[["HistoryReader"], T]) -> T: ...

    async def tags(self) -> list[StoredTag]:
        """Every tag that it holds, by name, including those that have left the config."""
        return await self.ask(lambda reader: reader.tags())

    async def tag(self, name: str) -> StoredTag | None:
        return await self.ask(lambda reader: reader.tag(name))

    async def extent(self) -> Extent | None:
        """None while it holds nothing."""
        return await self.ask(lambda reader: reader.extent())

    async def trend(self, tag: str, since: float, until: float, most: int) -> Trend:
        """At most `most` points, which is at least 8. Repeats go first, and thinning keeps peaks and gaps."""
        return (await self.trends([tag], since, until, most))[tag]

    async def trends(self, tags: Sequence[str], since: float, until: float, most: int) -> dict[str, Trend]:
        """As `trend`, and much cheaper than asking for each."""
        _require_span(since, until)
        return await self.ask(lambda reader: reader.trends(tags, since, until, most)) if tags else {}

    async def figures(self, tag: str, since: float, until: float) -> Figures:
        _require_span(since, until)
        return (await self.ask(lambda reader: reader.steps(tag, [since, until])))[0]

    async def steps(self, tag: str, since: float, until: float, every: float) -> list[Figures]:
        """The figures of each `every` seconds from `since`. The last step may be short.

        Where only roll-ups are left, steps begin on quarter hours, and so there may be fewer.
        """
        _require_span(since, until)
        if not (every >= 0.001 and (until - since) / every <= MOST_STEPS):
            raise Failure("INVALID_INPUT", f"that is over {MOST_STEPS:,} steps; take longer ones")
        count = max(1, math.ceil((until - since - 0.0005) / every))
        times = [*(since + step * every for step in range(count)), until]
        return await self.ask(lambda reader: reader.steps(tag, times))

    async def states(self, tag: str, since: float, until: float) -> list[tuple[Json, float]] | None:
        """Each value and the seconds for which it held, longest first, as far as samples are left.

        None if the tag had more than 50 values.
        """
        _require_span(since, until)
        return await self.ask(lambda reader: reader.states(tag, since, until))

    async def longest_states(self, tag: str, steps: Sequence[Figures]) -> list[Json]:
        """For each of some steps in a row, the first value that `states` would give, or None."""
        times = [*(step.since for step in steps), steps[-1].until]
        return await self.ask(lambda reader: reader.longest_states(tag, times))

    def points(self, tag: str, since: float, until: float) -> AsyncIterator[list[Point]]:
        """Every point, exactly, a page at a time. Where only roll-ups are left there is a gap."""
        _require_span(since, until)
        return self._pages(lambda reader: reader.points(tag, since, until))

    def records(self, tag: str, since: float, until: float) -> AsyncIterator[list[Replayed]]:
        """As `points`, with how each came."""
        _require_span(since, until)
        return self._pages(lambda reader: reader.records(tag, since, until))

    async def _pages(
        self, question: Callable[["HistoryReader"], Iterator[list[T]]]
    ) -> AsyncIterator[list[T]]:
        pages = await self.ask(question)
        while page := await self.ask(lambda _: next(pages, None)):
            yield page


class HistoryFile(History):
    """Answers from the file alone, for a process other than the gateway. Its methods block."""

    def __init__(self, path: Path, reader: "HistoryReader") -> None:
        self._path = path
        self._reader = reader

    async def ask(self, question: Callable[["HistoryReader"], T]) -> T:
        with store_errors(self._path, may_repair=False):
            return question(self._reader)

    def unit_of(self, tag: str) -> str | None:
        with store_errors(self._path, may_repair=False):
            stored = self._reader.tag(tag)
        return stored.unit if stored else None

    def last_recorded(self, time: float) -> float | None:
        """That time itself if history was being recorded then, or else when it had last been."""
        with store_errors(self._path, may_repair=False):
            return self._reader.last_recorded(time)

    def changes(self, tag: str, since: float, until: float) -> Iterator[Point]:
        """As `points`, less nearly all that repeat the one before."""
        with store_errors(self._path, may_repair=False):
            yield from self._reader.changes(tag, since, until)

    def replay(self, tags: Sequence[str], since: float, until: float) -> Iterator[Replayed]:
        """The samples of many tags in the order of their times, in bounded memory."""
        with store_errors(self._path, may_repair=False):
            yield from self._reader.replay(tags, since, until)


@contextmanager
def open_history(data_dir: Path) -> Iterator[HistoryFile]:
    """For another process, with the gateway running or not. It changes nothing, and may lag a minute."""
    from gateway.history.archive import Archive
    from gateway.history.reader import HistoryReader

    path = data_dir / HISTORY_FILE
    with store_errors(path, may_repair=False):
        connection = open_for_reading(path)
    with closing(connection):
        with store_errors(path, may_repair=False):
            reader = HistoryReader(Archive(connection, Handover()))
        yield HistoryFile(path, reader)


@contextmanager
def store_errors(path: Path, may_repair: bool = True) -> Iterator[None]:
    """Turn trouble with the disk or the file into a StoreError, and for damage ask for a repair."""
    try:
        yield
    except (sqlite3.Error, BadBytes) as error:
        if not is_history_damage(error):
            raise StoreError(path, error) from error
        if may_repair:
            raise request_repair(path, error) from error
        advice = "Start the gateway and ask it with `plantgate history`: it then saves what can be read"
        raise StoreError(path, f"it is damaged ({error}). {advice}") from error
    except OSError as error:
        raise StoreError(path, error.strerror) from error


def _require_span(since: float, until: float) -> None:
    if not -math.inf < since <= until < math.inf:
        raise Failure("INVALID_INPUT", "a span of time cannot end before it begins")
