"""Turns the recorder's intakes into records, and holds them for readers until they are on the disk."""

import math
import sqlite3
from dataclasses import dataclass

import numpy as np

from connectors.contract import Tag
from connectors.settings import TagSettings
from gateway.core.device_clock import Dating
from gateway.history import flags, placing
from gateway.history.device_clocks import CLOCK, new_clock
from gateway.history.placed import PlacedRecords
from gateway.history.recorder import Declarations, Handover, Intake
from gateway.history.records import (
    LAST_TIME,
    SHARD,
    TIME_BITS,
    Array,
    Records,
    Runs,
    distinct,
    milliseconds,
    run_starts,
    text_column,
)
from gateway.history.tag_numbers import TagNumbers

_SMALL = 8_000
_SLOT = np.dtype(
    [
        ("number", np.int64),
        ("newest", np.int64),
        ("clock", CLOCK),
        ("has_new_lag", bool),
        ("dated", bool),
        ("events", bool),
        ("holds", bool),
    ]
)


@dataclass(slots=True)
class Stretch:
    """A time of unbroken recording: a row of the table `stretches`."""

    id: int
    start: int
    end: int
    mark: int
    earliest: int
    exact_from: int


class Unwritten:
    """The records and stretches that wait for the next write, and what is known of each slot's tag."""

    def __init__(self, connection: sqlite3.Connection, names: TagNumbers, handover: Handover) -> None:
        self.placed: list[PlacedRecords] = []
        self.stretches: list[Stretch] = []
        """Those that have grown since they were written. The last is the one that is being recorded."""
        self.released: list[int] = []
        """The numbers of tags that are no longer recorded."""
        self.undatable = 0
        """Samples from a device's archive whose times cannot be right."""
        self.has_first_lag = False
        """Whether some clock's lag has changed for the first time, and so must not wait to be saved."""
        last = connection.execute("SELECT id, mark FROM stretches ORDER BY id DESC LIMIT 1").fetchone()
        self._last_stretch: int = last[0] if last else 0
        self.mark: int = last[1] if last else 0
        self._names = names
        self._handover = handover
        self._taken = 0
        self._slots = np.zeros(0, _SLOT)
        self._tags: list[Tag | None] = []
        self._settings: list[TagSettings | None] = []
        """Both are by slot, and hold what was declared until the tag's first sample."""
        self._calculated: dict[int, Dating] = {}

    @property
    def has_news(self) -> bool:
        """Whether there is anything to write, if only that some value still holds."""
        return bool(self.placed or self.released or len(self.stretches) > 1 or self._slots["holds"].any())

    def recorded_numbers(self) -> Array:
        return self._slots["number"][self._slots["number"] > 0]

    def take_in(self, most_new_names: float = math.inf) -> bool:
        """Place what the recorder has handed over, until so many names are unsaved. Returns if that was all.

        If the names cannot be read, it stays there.
        """
        intakes = self._handover.intakes
        for _ in range(len(intakes)):
            if self._names.unsaved >= most_new_names:
                return False
            self._take(intakes[0])
            self._taken += intakes.popleft().size
        return True

    def written(self) -> None:
        self.placed, self.released, self.stretches = [], [], self.stretches[-1:]
        self.has_first_lag = False
        self._handover.written = self._taken

    def _take(self, intake: Intake) -> None:
        if intake.stretch_start is not None:
            start, intake.stretch_start = milliseconds(intake.stretch_start), None
            self._last_stretch += 1
            self.stretches.append(Stretch(self._last_stretch, start, start, self.mark, start, start))
            self._slots, self._tags, self._settings = np.zeros(1, _SLOT), [None], [None]
        stretch = self.stretches[-1]
        grown = max(0, milliseconds(intake.until) - stretch.end)
        stretch.end += grown
        self.mark = stretch.mark = self.mark + grown

        self._declare(intake.declared)
        intake.declared = Declarations()
        if intake.slots:
            self._place(intake, stretch)
        if released := [slot for slot in intake.released if slot < len(self._slots)]:
            self.released += filter(None, self._slots["number"][released].tolist())
            self._slots[released] = 0
            for slot in released:
                self._tags[slot] = self._settings[slot] = None

    def _declare(self, declared: Declarations) -> None:
        if (missing := max(declared.slots, default=0) + 1 - len(self._slots)) > 0:
            self._slots = np.concatenate([self._slots, np.zeros(missing, _SLOT)])
            self._tags += [None] * missing
            self._settings += [None] * missing
        self._slots["number"][declared.slots] = 0
        for slot, tag, settings in zip(declared.slots, declared.tags, declared.settings, strict=True):
            self._tags[slot], self._settings[slot] = tag, settings
            self._calculated.pop(slot, None)
        self._calculated |= declared.calculated

    def _numbers_of(self, slots: Array) -> Array:
        """A tag gets its number with its first sample, so that one which never speaks costs nothing."""
        numbers: Array = self._slots["number"][slots]
        if numbers.all():
            return numbers
        new = distinct(slots[numbers == 0]).tolist()
        tags = [(tag, own) for slot in new if (tag := self._tags[slot]) and (own := self._settings[slot])]
        last_known = self._names.last_number
        found = self._names.register(tags, self.stretches[-1].end / 1000, self.mark)
        for slot, (_, settings), (number, lag) in zip(new, tags, found, strict=True):
            dating, newest = self._calculated.pop(slot, None), self._slots["newest"][slot]
            is_dated = (dating or settings).is_dated
            clock = new_clock(lag if is_dated else 0, number <= last_known, bool(dating and dating.is_figure))
            self._slots[slot] = number, newest, clock, False, is_dated, settings.carries_events, False
            self._tags[slot] = self._settings[slot] = None
        return self._slots["number"][slots]

    def _place(self, intake: Intake, stretch: Stretch) -> None:
        slots = np.frombuffer(intake.slots, np.uint32).astype(np.intp)
        numbers = self._numbers_of(slots)
        order = _stable_order(numbers)
        slots, numbers = slots[order], numbers[order]
        starts = run_starts(numbers)
        tags = Runs(starts, len(numbers))
        numbers, last_slots = numbers[starts], slots[tags.lasts]

        received = np.frombuffer(intake.received)[order]
        arrival = np.clip(np.rint(received * 1000), stretch.start, stretch.end).astype(np.int64)
        bits = np.frombuffer(intake.bits, np.uint16)
        has_archived = bool((bits & flags.HISTORICAL).any())
        records = Records(arrival, np.frombuffer(intake.values), bits, text_column(bits, intake.texts))[order]
        records.key = tags.spread(np.arange(len(starts)) << TIME_BITS) + arrival
        if self._slots["events"].any():
            records.flags[self._slots["events"][slots]] |= flags.EVENT
        newest = np.maximum(self._slots["newest"][slots[starts]], stretch.start)
        arrivals = placing.Arrivals(records, tags, newest, last_slots, self._slots["clock"])
        if intake.times == intake.received and not has_archived:
            records = placing.at_arrival(arrivals)
        else:
            times = np.frombuffer(intake.times)[order]
            delay = arrival - np.rint(np.nan_to_num(times).clip(-1, LAST_TIME) * 1000).astype(np.int64)
            lags = arrivals.clocks["lag"][last_slots]
            records = placing.at_own_times(arrivals, delay, times != received, self._slots["dated"][slots])
            self._keep_lags(last_slots[arrivals.clocks["lag"][last_slots] != lags])
            self.undatable += int((bits & flags.MADE == 0).sum() - (~records.has(flags.MADE)).sum())

        bounds = np.searchsorted(records.key, np.arange(len(starts) + 1) << TIME_BITS)
        has_any = np.diff(bounds) > 0
        last = records[bounds[1:][has_any] - 1]
        slots = last_slots[has_any]
        self._slots["newest"][slots] = np.maximum(newest[has_any], last.time)
        self._slots["holds"][slots] = last.holds | (last.has(flags.HISTORICAL) & self._slots["holds"][slots])
        if len(records):
            records.key = np.repeat(numbers % SHARD << TIME_BITS, np.diff(bounds)) + records.time
            origin, firsts = (
                self.placed[0].origin if self.placed else stretch.end,
                run_starts(numbers // SHARD),
            )
            shards, shard_bounds = numbers[firsts] // SHARD, np.append(bounds[firsts], len(records))
            placed = PlacedRecords.holding(records, stretch.id, origin, shards, shard_bounds)
            stretch.earliest = min(stretch.earliest, placed.earliest)
            self._add(placed)

    def _keep_lags(self, slots: Array) -> None:
        self._names.set_lags(self._slots["number"][slots], self._slots["clock"]["lag"][slots])
        self.has_first_lag |= not self._slots["has_new_lag"][slots].all()
        self._slots["has_new_lag"][slots] = True

    def _add(self, placed: PlacedRecords) -> None:
        """Each question ends an intake, and every later one would have to look through them all."""
        last = self.placed[-1] if self.placed else None
        if last and last.stretch == placed.stretch and len(last) + len(placed) <= _SMALL:
            placed = self.placed.pop().followed_by(placed)
        self.placed.append(placed)


def _stable_order(numbers: Array) -> Array:
    """numpy sorts 16 bits several times as fast as more."""
    offsets = numbers - numbers.min()
    return np.argsort(offsets.astype(np.uint16) if offsets.max() < 1 << 16 else offsets, kind="stable")
