"""Keeps the current sample of every tag, for all that needs a value between samples."""

import heapq
from collections.abc import Callable, Collection, Iterator, Mapping

from msgspec.structs import replace

from connectors.contract import Quality, Sample, Tag
from connectors.settings import TagSettings
from gateway.core.clock import Instant
from gateway.tags.calculated.calculation import Calculation
from gateway.tags.clocks import Clocks
from gateway.tags.liveness import Liveness
from gateway.tags.pace import Paces

NEVER_HEARD = "no sample has come yet"
NOT_HEARD_AGAIN = "no sample has come since the link came up"


def is_unheard(sample: Sample | None) -> bool:
    """Whether a tag lacks a value only because it has not spoken since a start, or since its link came up."""
    return sample is None or sample.cause in (NEVER_HEARD, NOT_HEARD_AGAIN)


class _NeverSeen(Instant, frozen=True, gc=False):
    """When a tag was added. Its silence counts from then until a sample comes."""


class Recipients:
    """What the lane must know of those who get a tag's samples. Tags that go the same way share it."""

    __slots__ = ("age_check", "is_input", "samples")

    def __init__(self, age_check: Callable[[Sample, Instant], None] | None, is_input: bool) -> None:
        self.age_check = age_check
        self.is_input = is_input
        """Whether a calculated tag reads it."""
        self.samples = 0
        """One addition counts a sample for all of them."""


_NOBODY = Recipients(None, is_input=False)


def _ignore(sample: Sample, now: Instant) -> None:
    """Takes the samples of a tag that has no recipients yet."""


class TagState:
    """A tag's current sample, and where the next one goes. The stream lane writes the fields directly."""

    __slots__ = ("needs_timer", "receive", "recipients", "routed", "sample", "seen", "slot")

    def __init__(self, tag: Tag, added: _NeverSeen) -> None:
        self.sample = Sample(tag, None, "bad", added.wall, added.wall, cause=NEVER_HEARD)
        self.seen: Instant = added
        self.needs_timer = True
        """Whether its next sample must start the timer of its maxAge."""
        self.slot = 0
        """What history's recorder knows it by, or 0 if it is not recorded."""
        self.routed: Tag | None = None
        """The object that the lane last routed it for. A sample that has it goes straight to `receive`."""
        self.recipients = _NOBODY
        self.receive: Callable[[Sample, Instant], None] = _ignore


class TagTable:
    """Finds each tag's state by name: the tags that the config lists, and the members of its families."""

    def __init__(self) -> None:
        self.settings: Mapping[str, TagSettings] = {}
        """By entry."""
        self.families: list[str] = []
        """The entries whose tags are known only as they arrive."""
        self.liveness = Liveness()
        self.clocks = Clocks(self.settings_of)
        self.paces = Paces()
        self.calculations: dict[str, Calculation] = {}
        """By the name of each calculated tag. The `Calculator` keeps them."""
        self.revision = 0
        """Grows whenever a tag may have been added or removed."""
        self.by_name: dict[str, TagState] = {}
        """Others only read it. `configure` replaces it."""
        self._members: dict[str, list[TagState]] = {}
        """Of each family. A fixed tag always has its name, and so is only in `by_name`."""
        self._namesakes: dict[str, dict[str, TagState]] = {}
        """By name and entry, the members whose names others have."""

    def __len__(self) -> int:
        return len(self.by_name)

    def __iter__(self) -> Iterator[Sample]:
        return (state.sample for state in self.by_name.values())

    def get(self, name: str) -> Sample | None:
        """The current sample. Until its first, a fixed tag is bad and a member of a family is unknown."""
        state = self.by_name.get(name)
        return state.sample if state else None

    def of_quality(self, quality: Quality) -> Iterator[Sample]:
        return (sample for sample in self if sample.quality == quality and self.has_quality(sample, quality))

    def has_quality(self, sample: Sample, quality: Quality) -> bool:
        """Whether a current sample is of that quality. A tag of events is not bad for having had none."""
        is_quiet = is_unheard(sample)
        return sample.quality == quality and not (is_quiet and self.settings[sample.tag.entry].carries_events)

    def seen(self, name: str) -> Instant | None:
        """When the tag's last sample arrived."""
        state = self.by_name.get(name)
        return state.seen if state else None

    def heard(self, name: str) -> Instant | None:
        """As `seen`, but None until the first sample."""
        state = self.by_name.get(name)
        return state.seen if state and not isinstance(state.seen, _NeverSeen) else None

    def as_heard(self, sample: Sample, now: Instant) -> Sample:
        """A current sample for a model, which is uncertain if its tag has stopped reporting."""
        seen = self.seen(sample.tag.name)
        why = sample.quality == "good" and seen and self.paces.why_overdue(sample.tag.name, seen, now)
        return replace(sample, quality="uncertain", cause=why) if why else sample

    def settings_of(self, name: str) -> TagSettings | None:
        state = self.by_name.get(name)
        return self.settings[state.sample.tag.entry] if state else None

    def configure(self, settings: Mapping[str, TagSettings], now: Instant) -> None:
        """Take up a config. Entries that it has not changed keep their values."""
        if settings == self.settings and [*settings] == [*self.settings] and not self._namesakes:
            self.settings = settings
            return
        by_name, families, members, added = {}, [], {}, _NeverSeen(now.wall, now.steady, now.boot)
        for entry, own in settings.items():
            earlier = self.settings.get(entry)
            is_kept = earlier is own or earlier == own
            if is_kept and entry in self._members:
                members[entry] = self._members[entry]
            if not (names := own.names(entry)):
                families.append(entry)
            for name in names:
                if is_kept:
                    by_name[name] = self.by_name[name]
                else:
                    by_name[name] = TagState(Tag(name, entry, own.unit, own.labels, own.range), added)
        self.settings, self.by_name, self._members, self._namesakes = settings, by_name, members, {}
        self.families = families
        for states in members.values():
            for state in states:
                self._name(state)
        self.revision += 1

    def state_of(self, tag: Tag, now: Instant) -> TagState:
        """Find or add a tag. Fixed tags come first, so a topic that spells one's name cannot replace it."""
        state = self.find(tag)
        if state is None:
            state = TagState(tag, _NeverSeen(now.wall, now.steady, now.boot))
            self._members.setdefault(tag.entry, []).append(state)
            self._name(state)
            self.revision += 1
        return state

    def _name(self, member: TagState) -> None:
        """Give a member its name, unless another has that."""
        tag = member.sample.tag
        if self.by_name.setdefault(tag.name, member) is not member:
            self._namesakes.setdefault(tag.name, {})[tag.entry] = member

    def find(self, tag: Tag) -> TagState | None:
        state = self.by_name.get(tag.name)
        if state is None or state.sample.tag.entry == tag.entry:
            return state
        return self._namesakes.get(tag.name, {}).get(tag.entry)

    @property
    def has_namesakes(self) -> bool:
        return bool(self._namesakes)

    def holds(self, state: TagState) -> bool:
        """False for a tag that has been forgotten, or that a reload has removed or replaced."""
        return self.find(state.sample.tag) is state

    def max_age(self, state: TagState) -> float | None:
        return self.settings[state.sample.tag.entry].max_age if self.holds(state) else None

    def count(self, entry: str) -> int:
        """How many members a family has."""
        return len(self._members.get(entry, ()))

    def forget_longest_silent(self, entry: str, count: int, sparing: Collection[str]) -> list[TagState]:
        """Remove so many of a family's members, and return them, the longest-silent first.

        Triggers know a tag by its name, so namesakes in other families count as one and go together.
        """
        heard = {
            name: state.seen.steady
            for state in self._members[entry]
            if (name := state.sample.tag.name) not in sparing
            and self.by_name[name].sample.tag.entry in self._members
        }
        for name in heard.keys() & self._namesakes.keys():
            heard[name] = max(
                each.seen.steady for each in (self.by_name[name], *self._namesakes[name].values())
            )
        forgotten = []
        for name in heapq.nsmallest(count, heard, key=heard.__getitem__):
            forgotten += [self.by_name.pop(name), *self._namesakes.pop(name, {}).values()]
        gone = set(forgotten)
        for family in {state.sample.tag.entry for state in gone}:
            self._members[family] = [state for state in self._members[family] if state not in gone]
        self.revision += 1
        return forgotten

    def states(self) -> Iterator[TagState]:
        """Those that have their names, and then the members whose names others have."""
        yield from self.by_name.values()
        for namesakes in self._namesakes.values():
            yield from namesakes.values()
