"""Collects samples from the stream lane into columns, in bounded memory. It runs on the event loop.

The lane appends each sample and its tag's slot to two lists. They are packed a few hundred at a time,
because a loop over one field of many samples costs far less than a call for each sample.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from struct import pack

import msgspec

from connectors.contract import Json, Sample, Tag
from connectors.settings import TagSettings
from connectors.values import LARGEST_EXACT
from gateway.core.clock import Instant
from gateway.core.device_clock import Dating
from gateway.core.selection import Selection
from gateway.history import flags
from gateway.tags.dating import dating_of
from gateway.tags.table import TagState, TagTable

PACK_AT = 512
PACK_WITHIN = 0.5
"""Seconds. Samples that wait hold their values, which may be large."""
INTAKE_BYTES = 250_000
"""Placing an intake takes about ten times its size."""
WRITE_AT = 10_000_000
"""A minute of 5,000 tags at 1 Hz. Each commit costs flash, whatever it holds."""
MOST_UNWRITTEN = 30_000_000
MOST_VALUE_BYTES = 1_000_000
CLOCK_STEP = 2.0
"""A wall clock that moves by more seconds than this against steady time has been set."""
_SAMPLE_BYTES = 30
_OBJECT_BYTES = 64
_NUMBERS = {float: flags.NUMBER, int: flags.NUMBER | flags.INTEGER, bool: flags.NUMBER | flags.BOOLEAN}
_NO_TAG = Tag("", "")
_GOOD_FLOAT = pack("H", flags.NUMBER)


@dataclass(slots=True)
class Declarations:
    """The tags that slots have been given to, as columns. A slot's last row counts."""

    slots: list[int] = field(default_factory=list)
    tags: list[Tag] = field(default_factory=list)
    settings: list[TagSettings] = field(default_factory=list)
    calculated: dict[int, Dating] = field(default_factory=dict)
    """By slot, for the tags whose own settings do not say what their times are."""


@dataclass(slots=True)
class Intake:
    """The samples of some seconds, as columns in the order of arrival."""

    stretch_start: float | None = None
    """Set if a new stretch begins with it, in which every slot is declared afresh."""
    until: float = 0.0
    declared: Declarations = field(default_factory=Declarations)
    released: list[int] = field(default_factory=list)
    slots: bytearray = field(default_factory=bytearray)
    received: bytearray = field(default_factory=bytearray)
    times: bytearray = field(default_factory=bytearray)
    values: bytearray = field(default_factory=bytearray)
    bits: bytearray = field(default_factory=bytearray)
    texts: list[bytes] = field(default_factory=list)
    size: int = 0


class Handover:
    """Queues intakes for the thread that writes. Each count is changed by one thread only."""

    def __init__(self) -> None:
        self.intakes: deque[Intake] = deque()
        self.given = 0
        self.written = 0

    @property
    def unwritten(self) -> int:
        return self.given - self.written


class Recorder:
    """Gives each recorded tag a slot, packs its samples into intakes, and pauses if too many wait."""

    def __init__(self, table: TagTable, now: Instant, wake_writer: Callable[[], None]) -> None:
        self.slots: list[int] = []
        self.samples: list[Sample] = []
        self.since, self.until = -math.inf, math.inf
        """Outside these wall times, or with PACK_AT waiting, the lane calls `pack` before it adds more."""
        self.handover = Handover()
        self.is_paused = False
        """Too much is unwritten, so nothing is recorded."""
        self.has_paused = False
        self.unfit: str | None = None
        """The last tag with a value that could not be kept."""
        self._table = table
        self._wake_writer = wake_writer
        self.excluded = Selection(())
        self._in_slot: list[TagState | None] = [None]
        self._declared: list[Tag] = [_NO_TAG]
        """Both are by slot. No tag has slot 0."""
        self._enrolled = 0
        self._free: list[int] = []
        self._bad = 0
        self._packed = now
        self._intake = Intake(now.wall)

    @property
    def has_tags(self) -> bool:
        return self._enrolled > 0

    def exclude(self, selectors: Sequence[str]) -> None:
        """It takes effect as each tag is next routed."""
        self.excluded = Selection(selectors)

    def enrol(self, state: TagState, tag: Tag, has_name: bool, now: Instant) -> None:
        """Give a tag a slot if it is to be recorded, and otherwise take its slot away."""
        if not has_name or tag in self.excluded:
            self.release([state], now)
        elif not state.slot:
            if not self._enrolled:
                self.until = -math.inf
                self._wake_writer()
            if not self._free:
                self._free.append(len(self._declared))
                self._declared.append(_NO_TAG)
                self._in_slot.append(None)
            state.slot = self._free.pop()
            self._in_slot[state.slot] = state
            self._enrolled += 1
            self._declare(state, tag)
            if state.sample.quality != "bad":
                self._restate([state], now)
        elif tag.unit != self._declared[state.slot].unit:
            self._declare(state, tag)
        else:
            self._declared[state.slot] = tag  # lets go of the Tag that stood in for the connector's

    def release(self, states: Iterable[TagState], now: Instant) -> None:
        """Stop recording some tags. Their values hold no longer."""
        if recorded := [state for state in states if state.slot]:
            self.pack(now)
            self._add_made([state for state in recorded if state.sample.quality != "bad"], now, is_gap=True)
            for state in recorded:
                self._in_slot[state.slot], self._declared[state.slot] = None, _NO_TAG
                self._intake.released.append(state.slot)
                state.slot = 0
            self._enrolled -= len(recorded)
            self._intake.size += _OBJECT_BYTES * len(recorded)

    def release_removed(self, now: Instant) -> None:
        self.release([state for state in self._in_slot if state and not self._table.holds(state)], now)

    @contextmanager
    def marking_gaps(self, now: Instant) -> Iterator[None]:
        """The bad samples that come meanwhile are the gateway's own, and no device's."""
        self.pack(now)
        self._bad = flags.MADE
        try:
            yield
            self.pack(now)
        finally:
            self._bad = 0

    def pack(self, now: Instant) -> None:
        """Move the waiting samples into columns."""
        if self.samples and not self.is_paused:
            self._add(self.slots, self.samples)
        self.slots.clear()
        self.samples.clear()
        unstepped = self._packed.wall + now.steady - self._packed.steady
        self._packed = now
        self.since, self.until = (
            (now.wall, now.wall + PACK_WITHIN) if self._enrolled else (-math.inf, math.inf)
        )
        if self.is_paused:
            self._free += self._intake.released
            self._intake = Intake()
            if self.handover.unwritten < MOST_UNWRITTEN // 2:
                self._begin_stretch(now)
        elif abs(now.wall - unstepped) > CLOCK_STEP:
            self._give(unstepped)
            self._begin_stretch(now)
        elif self._intake.size >= INTAKE_BYTES:
            self._give(now.wall)
            self._wake_writer()

    def hand_over(self, now: Instant) -> None:
        """Let the other threads have all that has come."""
        self.pack(now)
        if not self.is_paused:
            self._give(now.wall)

    def start_over(self, now: Instant) -> None:
        """Forget what is unwritten, because the file that it was meant for has gone."""
        self.pack(now)
        self._free += self._intake.released
        self.handover = Handover()
        self._begin_stretch(now)

    def _give(self, until: float) -> None:
        intake, self._intake = self._intake, Intake()
        intake.until = until
        intake.size += 16 * _OBJECT_BYTES
        self._free += intake.released
        self.handover.given += intake.size
        self.handover.intakes.append(intake)
        self.is_paused = self.handover.unwritten > MOST_UNWRITTEN
        self.has_paused |= self.is_paused
        if self.handover.unwritten >= WRITE_AT:
            self._wake_writer()

    def _begin_stretch(self, now: Instant) -> None:
        self._intake, self.is_paused = Intake(now.wall), False
        held = [state for state in self._in_slot if state and self._table.holds(state)]
        for state in held:
            self._declare(state, self._declared[state.slot])
        self._restate(held, now)

    def _declare(self, state: TagState, tag: Tag) -> None:
        self._declared[state.slot] = tag
        declared = self._intake.declared
        declared.slots.append(state.slot)
        declared.tags.append(tag)
        declared.settings.append(self._table.settings[tag.entry])
        if tag.name in self._table.calculations:
            declared.calculated[state.slot] = dating_of(tag.name, self._table.settings_of)

    def _restate(self, states: list[TagState], now: Instant) -> None:
        """Record the values that hold already, since a steady one may never be sent again."""
        holding = [
            state
            for state in states
            if state.sample.quality != "bad"
            and not self._table.settings[state.sample.tag.entry].carries_events
        ]
        self._add_made(holding, now, is_gap=False)

    def _add_made(self, states: list[TagState], now: Instant, is_gap: bool) -> None:
        if states:
            made = [
                Sample(current.tag, current.value, "bad" if is_gap else current.quality, now.wall, now.wall)
                for current in (state.sample for state in states)
            ]
            self._add([state.slot for state in states], made, flags.MADE)

    def _add(self, slots: list[int], samples: list[Sample], extra: int = 0) -> None:
        intake, count = self._intake, len(samples)
        values = [s.value for s in samples if s.quality == "good" and not (s.replayed or s.initial)]
        is_plain = len(values) == count and not extra
        if len(values) < count:
            values = [sample.value for sample in samples]
        received = [sample.received for sample in samples]
        times = [sample.time for sample in samples]
        if is_plain and list(map(type, values)).count(float) == count:
            intake.bits += _GOOD_FLOAT * count
        else:
            bits = self._kinds(samples, values, is_plain)
            if not is_plain:
                bits = [kind | _news(sample) | extra for kind, sample in zip(bits, samples, strict=True)]
                # A value that was held back is known only from when it was let through.
                since = self._packed.wall
                received = [max(s.received, since) if s.initial else s.received for s in samples]
            intake.bits += pack(f"{count}H", *bits)
        doubles = f"{count}d"
        intake.slots += pack(f"{count}I", *slots)
        intake.values += pack(doubles, *values)
        intake.received += (packed := pack(doubles, *received))
        intake.times += packed if times == received else pack(doubles, *times)
        intake.size += _SAMPLE_BYTES * count

    def _kinds(self, samples: list[Sample], values: list[Json], is_plain: bool) -> list[int]:
        """Each value's flags. One that no float can hold goes to the texts, and a float stands in."""
        kinds = [_NUMBERS.get(type(value), 0) for value in values]
        if is_plain and all(kinds) and max(map(abs, values)) <= LARGEST_EXACT:
            return kinds
        for place, sample in enumerate(samples):
            kind, value = kinds[place], sample.value
            if sample.quality == "bad":
                kinds[place], values[place] = self._bad, 0.0
            elif not kind or (kind != flags.NUMBER and not -LARGEST_EXACT <= value <= LARGEST_EXACT):
                is_number = kind and abs(value) < 1e300
                kinds[place] = self._keep_text(sample) and flags.TEXT | (flags.NUMBER if is_number else 0)
                values[place] = value if is_number else 0.0
        return kinds

    def _keep_text(self, sample: Sample) -> bool:
        try:
            text = msgspec.json.encode(sample.value)
        except (ValueError, TypeError, RecursionError):
            text = b""
        if not 0 < len(text) <= MOST_VALUE_BYTES:
            self.unfit = sample.tag.name
            return False
        self._intake.texts.append(text)
        self._intake.size += _OBJECT_BYTES + len(text)
        return True


def _news(sample: Sample) -> int:
    return (
        (sample.quality == "uncertain") * flags.UNCERTAIN
        | sample.initial * flags.INITIAL
        | sample.replayed * flags.REPLAYED
        | sample.retained * flags.RETAINED
        | sample.historical * flags.HISTORICAL
    )
