"""Holds samples as numpy columns: those of one shard of tags, in the order of tag and then of time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from connectors.contract import Json, Quality
from connectors.values import LARGEST_SUMMED
from gateway.history import flags

Array: TypeAlias = NDArray[Any]

SHARD = 256
"""Tags are stored and read in shards of so many. A tag's `place` is its number within its shard."""
TIME_BITS = 44
LAST_TIME = (1 << TIME_BITS) - 1
_RECORD_BYTES = 18
_TEXT_BYTES = 48


def milliseconds(seconds: float) -> int:
    """An epoch time as it is stored: from 1970 to about 2500."""
    return round(min(max(seconds * 1000, 1), LAST_TIME - 2))


def keys_of(places: Array, times: Array | int) -> Array:
    """The key of each place at each time."""
    return ((places[:, None] << TIME_BITS) + times).ravel()


@dataclass(slots=True)
class Records:
    """Some records of one shard, as columns of equal length. Indexing selects from all the columns."""

    key: Array
    """The tag's place, above the time in milliseconds."""
    value: Array
    flags: Array
    text: Array | None = None
    """The JSON of those that are TEXT. None if none is."""

    @classmethod
    def gaps(cls, key: Array) -> "Records":
        return cls(key, np.zeros(len(key)), np.full(len(key), flags.MADE, np.uint16))

    @classmethod
    def none(cls) -> "Records":
        return cls.gaps(np.empty(0, np.int64))

    @classmethod
    def joined(cls, pieces: Sequence["Records"]) -> "Records":
        """The pieces one after the other, without sorting."""
        pieces = [piece for piece in pieces if len(piece)]
        if len(pieces) <= 1:
            return pieces[0] if pieces else cls.none()
        has_text = any(piece.text is not None for piece in pieces)
        return cls(
            np.concatenate([piece.key for piece in pieces]),
            np.concatenate([piece.value for piece in pieces]),
            np.concatenate([piece.flags for piece in pieces]),
            np.concatenate([piece.all_texts() for piece in pieces]) if has_text else None,
        )

    @classmethod
    def merged(cls, pieces: Sequence["Records"]) -> "Records":
        """The pieces in the order of their keys. Records with the same key stay in their pieces' order."""
        whole = cls.joined(pieces)
        return whole[np.argsort(whole.key, kind="stable")]

    def sort(self) -> None:
        """As `merged`, with less memory."""
        order = np.argsort(self.key, kind="stable")
        self.key = self.key[order]
        self.value = self.value[order]
        self.flags = self.flags[order]
        self.text = None if self.text is None else self.text[order]

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, which: Array | slice) -> "Records":
        text = None if self.text is None else self.text[which]
        return Records(self.key[which], self.value[which], self.flags[which], text)

    @property
    def time(self) -> Array:
        return self.key & LAST_TIME

    @property
    def place(self) -> Array:
        return self.key >> TIME_BITS

    @property
    def size(self) -> int:
        """About the bytes that it takes in memory."""
        texts = self.texts()
        return _RECORD_BYTES * len(self) + _TEXT_BYTES * len(texts) + sum(map(len, texts))

    @property
    def holds(self) -> Array:
        """Which have a value that lasts until the next record."""
        holding: Array = self.has(flags.HAS_VALUE) & ~self.has(flags.EVENT)
        return holding

    @property
    def is_sample(self) -> Array:
        """Which are values that a device sent, and neither bad nor made by history."""
        sent: Array = self.has(flags.HAS_VALUE) & ~self.has(flags.MADE)
        return sent

    @property
    def is_number(self) -> Array:
        usable: Array = self.has(flags.NUMBER) & (np.abs(self.value) < LARGEST_SUMMED)
        return usable

    def has(self, bits: int) -> Array:
        return (self.flags & bits).astype(bool)

    def texts(self) -> list[bytes]:
        return [] if self.text is None else self.text[self.has(flags.TEXT)].tolist()

    def of(self, places: Array) -> "Records":
        """Those of some tags."""
        if len(places) == SHARD or not len(self):
            return self
        starts = self.key.searchsorted(places << TIME_BITS)
        ends = self.key.searchsorted((places + 1) << TIME_BITS)
        return self if (ends - starts).sum() == len(self) else self[ranges(starts, ends)]

    def inserted(self, before: Array, others: "Records") -> "Records":
        """With each of `others` put before the record at that index."""
        if not len(others):
            return self
        has_text = self.text is not None or others.text is not None
        return Records(
            np.insert(self.key, before, others.key),
            np.insert(self.value, before, others.value),
            np.insert(self.flags, before, others.flags),
            np.insert(self.all_texts(), before, others.all_texts()) if has_text else None,
        )

    def restated(self, which: Array, key: Array, extra: int = 0) -> "Records":
        """Records that say, at other times, what some of these leave holding."""
        source = self[which]
        holds = source.holds
        bits = np.where(holds, source.flags & flags.VALUE, 0) | flags.MADE | extra
        return Records(key, np.where(holds, source.value, 0.0), bits.astype(np.uint16), source.text)

    def repeats(self, which: Array) -> Array:
        """Whether each of some records has the value of the one before it, of the same tag."""
        these, before = self[which], self[which - 1]
        same = (these.value == before.value) & ((these.flags ^ before.flags) & flags.VALUE == 0)
        if self.text is not None:
            same &= ~these.has(flags.TEXT) | (these.all_texts() == before.all_texts())
        repeating: Array = same & (these.place == before.place) & (which > 0)
        return repeating

    def readings(self) -> list[tuple[Json, Quality]]:
        """Each value as it came, with its quality."""
        columns = self.flags.tolist(), self.value.tolist(), self.all_texts().tolist()
        return [
            (value, "good") if bits == flags.NUMBER else _reading(bits, value, text)
            for bits, value, text in zip(*columns, strict=True)
        ]

    def all_texts(self) -> Array:
        return np.full(len(self), None) if self.text is None else self.text


def _reading(bits: int, number: float, text: bytes) -> tuple[Json, Quality]:
    if not bits & flags.HAS_VALUE:
        return None, "bad"
    quality: Quality = "uncertain" if bits & flags.UNCERTAIN else "good"
    if bits & flags.TEXT:
        return msgspec.json.decode(text), quality
    return bool(number) if bits & flags.BOOLEAN else int(number) if bits & flags.INTEGER else number, quality


def text_column(bits: Array, texts: list[bytes]) -> Array | None:
    """Spread texts over the records that are TEXT."""
    if not texts:
        return None
    column = np.full(len(bits), None)
    column[bits & flags.TEXT != 0] = np.array(texts, object)
    return column


def ranges(starts: Array, ends: Array) -> Array:
    """Every index from each start up to its end."""
    lengths = ends - starts
    indexes: Array = np.repeat(ends - lengths.cumsum(), lengths) + np.arange(lengths.sum())
    return indexes


def run_starts(column: Array) -> Array:
    """Where each run of equal items begins."""
    return np.flatnonzero(np.concatenate([np.ones(min(1, len(column)), bool), column[1:] != column[:-1]]))


def distinct(column: Array) -> Array:
    """Each item once, in order. `np.unique` would load numpy's masked arrays, which take over 1 MB."""
    ordered = np.sort(column)
    return ordered[run_starts(ordered)]


def run_lengths(starts: Array, total: int) -> Array:
    return np.diff(starts, append=total)


class Runs:
    """The runs of equal items in a column, such as each tag's samples. It gives a figure for each run."""

    def __init__(self, starts: Array, total: int) -> None:
        self.starts = starts
        self.lengths = run_lengths(starts, total)
        self.lasts = starts + self.lengths - 1

    def spread(self, by_run: Array) -> Array:
        """For each item, its run's."""
        return np.repeat(by_run, self.lengths)

    def any(self, which: Array) -> Array:
        return np.logical_or.reduceat(which, self.starts)

    def count(self, which: Array) -> Array:
        return np.add.reduceat(which, self.starts, dtype=int)

    def least(self, column: Array, counts: Array | bool = True) -> Array:
        """Of those that count, or else LAST_TIME."""
        return np.minimum.reduceat(np.where(counts, column, LAST_TIME), self.starts)

    def most(self, column: Array, counts: Array | bool = True) -> Array:
        return -self.least(-column, counts)

    def span(self, column: Array, counts: Array | bool = True) -> Array:
        width: Array = self.most(column, counts) - self.least(column, counts)
        return width

    def most_before(self, times: Array, first: Array) -> Array:
        """For each item, the latest of the times before it in its run, which begins with `first`."""
        earlier = np.roll(times, 1)
        earlier[self.starts] = first
        ranks = self.spread(np.arange(len(first)) << TIME_BITS)
        latest: Array = np.maximum.accumulate(ranks + earlier.clip(0, LAST_TIME)) & LAST_TIME
        return latest
