"""Reads the plant for the write path: where a tag is, and what it holds right now. It can send nothing."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Collection, Iterable, Mapping
from typing import TypeVar

from connectors.contract import Json, LinkDown, Location, Locator, Reader, RoundTrip, Sample, Tag
from connectors.settings import Place
from gateway.core.clock import Clock, Instant
from gateway.tags.calculated.settings import sources_of, with_inputs
from gateway.tags.table import TagTable
from gateway.writes.rules.compare import same
from gateway.writes.rules.trust import Reading, vetted

ANSWER_TIMEOUT = 5.0
_POLL = 0.05

T = TypeVar("T")


async def in_time(asking: Awaitable[T], timeout: float = ANSWER_TIMEOUT) -> T:
    """Await what sends no command, and so can be abandoned. Raises LinkDown."""
    try:
        async with asyncio.timeout(timeout):
            return await asking
    except TimeoutError:
        raise LinkDown(f"no answer within {timeout:g} s") from None


class PlantReader:
    """Locates tags and reads them, from the device if it can be asked, or else from the last sample."""

    def __init__(self, tags: TagTable, clock: Clock) -> None:
        self.tags = tags
        self.clock = clock
        self.readers: Mapping[str, Reader] = {}
        self.locators: Mapping[str, Locator] = {}
        self.round_trips: Mapping[str, RoundTrip] = {}

    def connection_of(self, tag: str) -> str:
        settings = self.tags.settings_of(tag)
        return settings.connection if settings else ""

    def found_at(self, tag: str) -> Location | None:
        locator = self.locators.get(self.connection_of(tag))
        return locator.locate(tag) if locator else None

    def location(self, tag: str) -> Location:
        """Where it was found or, until then, a place that only this tag has."""
        return self.found_at(tag) or Location("", "", tag)

    def written_at(self, tag: str) -> Location:
        """Where a write to it goes, which on a broker is not where it is read."""
        settings, found = self.tags.settings_of(tag), self.location(tag)
        command = settings.command_place if settings else None
        return Location(found.endpoint, found.server, *command) if command else found

    def place_in_whole(self, tag: str) -> Place | None:
        """Where in a larger value a tag is, if it is a part of one and is written where it is read."""
        found = self.location(tag)
        is_part = (found.part or found.span) and self.written_at(tag) == found
        return Place(found.address, found.part, found.span) if is_part else None

    def latest(self, tag: str) -> Sample:
        """The last sample that its subscription brought."""
        return self.tags.get(tag) or self._bad(tag, "it is not in the config, or has never reported")

    def sources(self, tags: Iterable[str]) -> list[str]:
        """The devices' tags behind these, some of which may be calculated."""
        return sources_of(tags, self.tags.settings)

    def calculate(
        self, tags: Iterable[str], sources: Mapping[str, Sample], *, for_guard: bool
    ) -> dict[str, Sample]:
        """The samples of sources, and with them those of these tags that are calculated."""
        samples, now = dict(sources), self.clock.now()
        for name in with_inputs(tags, self.tags.settings):
            if calculation := self.tags.calculations.get(name):
                samples[name] = calculation.afresh(samples, now, for_guard)
            elif for_guard and name not in samples:
                samples[name] = self._bad(name, "a reload changed it while it was being read")
        return samples

    async def samples(self, tags: Collection[str]) -> list[Sample]:
        """One sample a tag, as fresh as can be had, whether or not a guard could rely on it."""
        readings = await self.read(tags)
        # A member of a family that has not spoken may have a default in an expression.
        now = self.clock.now()
        heard = {
            tag: self.tags.as_heard(each.sample, now) for tag, each in readings.items() if self.tags.get(tag)
        }
        samples = self.calculate(tags, heard, for_guard=False)
        return [samples.get(tag) or self.latest(tag) for tag in dict.fromkeys(tags)]

    async def read(self, tags: Iterable[str], timeout: float = ANSWER_TIMEOUT) -> dict[str, Reading]:
        """One reading for each source of these tags, from the device where it can be asked."""
        by_connection: defaultdict[str, list[str]] = defaultdict(list)
        for tag in self.sources(tags):
            by_connection[self.connection_of(tag)].append(tag)
        asking = [
            self._ask(name, each, timeout) for name, each in by_connection.items() if name in self.readers
        ]
        for name, each in by_connection.items():
            if (
                name not in self.readers
                and name in self.round_trips
                and (held := [*filter(self._never_ages, each)])
            ):
                asking.append(self._unless_link_answers(name, held, timeout))
        answers = await asyncio.gather(*asking)
        fresh = {tag: Reading(sample) for answer in answers for tag, sample in answer}
        return {tag: fresh.get(tag) or self._arrived(tag) for each in by_connection.values() for tag in each}

    async def current(self, tags: Collection[str], after: Instant | None = None) -> dict[str, Json]:
        """The values that may be relied on. A tag that cannot be asked must have reported `after`."""
        readings, now = await self.read(tags), self.clock.now()
        samples = {tag: vetted(reading, now, after) for tag, reading in readings.items()}
        samples = self.calculate(tags, samples, for_guard=True)
        return {tag: samples[tag].value for tag in tags if samples[tag].quality == "good"}

    async def not_live(self, connections: Iterable[str], timeout: float = ANSWER_TIMEOUT) -> list[str]:
        """For each of these connections whose `liveWhen` does not hold, why. Its signs are read afresh."""
        liveness, names = self.tags.liveness, set(connections)
        readings = await self.read([tag for name in names for tag in liveness.tags_needed(name)], timeout)
        fresh = {tag: reading.sample for tag, reading in readings.items()}
        return [why for name in names if (why := liveness.objection(name, fresh, self.clock.now()))]

    async def watch_for(
        self, tag: str, value: Json, tolerance: float, within: float, after: Instant | None
    ) -> Json:
        """The first value read that is the one wanted, or else the last one read. None if there was none."""
        began, last = self.clock.now(), None
        while True:
            last = (await self.current([tag], after)).get(tag, last)
            if last is not None and same(last, value, tolerance):
                return last
            if self.clock.now().least_since(began) >= within:
                return await self._held_in_silence(tag, value, tolerance) if last is None else last
            await asyncio.sleep(_POLL)

    async def _held_in_silence(self, tag: str, value: Json, tolerance: float) -> Json:
        settings = self.tags.settings_of(tag)
        held = (await self.current([tag])).get(tag) if settings and settings.reports_only_changes else None
        return held if same(held, value, tolerance) else None

    async def _ask(self, connection: str, tags: list[str], timeout: float) -> Iterable[tuple[str, Sample]]:
        try:
            return zip(tags, await in_time(self.readers[connection].read(tags), timeout), strict=True)
        except LinkDown as error:
            return [(tag, self._bad(tag, str(error))) for tag in tags]

    def _never_ages(self, tag: str) -> bool:
        """Whether its last value counts as current for as long as its link is up."""
        settings = self.tags.settings_of(tag)
        return bool(settings and not (settings.max_age or settings.guard_objection()))

    async def _unless_link_answers(
        self, connection: str, tags: list[str], timeout: float
    ) -> Iterable[tuple[str, Sample]]:
        try:
            await in_time(self.round_trips[connection](), timeout)
        except LinkDown as error:
            return [(tag, self._bad(tag, f"{connection}: {error}")) for tag in tags]
        return ()

    def _arrived(self, tag: str) -> Reading:
        if (settings := self.tags.settings_of(tag)) is None:
            return Reading(self.latest(tag))
        sample, max_age = self.latest(tag), settings.max_age
        if max_age and settings.is_dated:  # it was this old already when it arrived
            max_age -= max(0.0, self.tags.clocks.age(sample))
        return Reading(sample, self.tags.seen(tag), max_age, settings.guard_objection())

    def _bad(self, tag: str, cause: str) -> Sample:
        known, wall = self.tags.get(tag), self.clock.now().wall
        return Sample(known.tag if known else Tag(tag, tag), None, "bad", wall, wall, cause=cause)
