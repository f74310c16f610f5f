"""Sorting rows by time, on the disk, so that a file larger than memory can be sorted."""

import heapq
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import IO, TypeAlias

TimedRow: TypeAlias = tuple[float, int, list[str]]
"""Epoch seconds, the line and its cells. The line keeps rows of one time in the file's order."""

CELLS_IN_MEMORY = 1_000_000
_BLOCKS_A_PART = 200


def by_time(rows: Iterable[TimedRow], width: int, on_progress: Callable[[float], None]) -> Iterator[TimedRow]:
    """The rows in order of time. `on_progress` is told what share of them has been handed on."""
    rows, rows_a_part = iter(rows), max(1, CELLS_IN_MEMORY // width)
    block = max(1, rows_a_part // _BLOCKS_A_PART)
    with ExitStack() as stack:
        parts, total = [], 0
        while part := sorted(islice(rows, rows_a_part)):
            file = stack.enter_context(tempfile.TemporaryFile())
            starts = range(0, len(part), block)
            for start in starts:
                pickle.dump(part[start : start + block], file)
            parts.append(_read_back(file, len(starts)))
            total += len(part)
            del part
        merged, stretch = heapq.merge(*parts), max(1, rows_a_part // 10)
        for done in range(0, total, stretch):
            on_progress(done / total)
            yield from islice(merged, stretch)


def _read_back(file: IO[bytes], blocks: int) -> Iterator[TimedRow]:
    file.seek(0)
    for _ in range(blocks):
        yield from pickle.load(file)
