"""Finds out whether the values that an event took to hold were still being heard.

A delay, a figure over time or an expression over several tags goes by each tag's last value. A pulled cable
takes seconds to notice, and a dead device behind a broker is never noticed, so such a value may be long gone.
"""

import asyncio
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from connectors.contract import ConnectorError, RoundTrip
from gateway.core.clock import Clock
from gateway.core.message import Message, Origin
from gateway.runtime.downtime import Downtime
from gateway.runtime.pipeline import Pipeline
from gateway.tags.calculated.settings import CalculatedSettings, with_inputs
from gateway.tags.table import TagTable
from gateway.writes.reader import in_time

ANSWER_WITHIN = 3.0


class _Question(NamedTuple):
    """A round trip that is under way."""

    since: float
    """The steady time of the earliest event that waits for it."""
    answered: asyncio.Task[None]


class HeldValues:
    """Asks each quiet link for an answer as an event happens, and notes any doubt in the event's origin."""

    def __init__(self, tags: TagTable, downtime: Downtime, clock: Clock) -> None:
        self.round_trips: Mapping[str, RoundTrip] = {}
        """By connection."""
        self._tags = tags
        self._downtime = downtime
        self._clock = clock
        self._started = clock.now().steady
        self._asking: dict[str, _Question] = {}
        self._unanswered: dict[str, float] = {}
        """By connection, the steady time at which it last failed to answer. No earlier event is trusted."""

    def question(self, pipeline: Pipeline, message: Message) -> Origin:
        """A new event's origin, with what is known so far. If it has `asked` a link, call `settle`."""
        origin = message.origin
        if origin.replayed or not pipeline.writes_unapproved:
            return origin
        tags, connections = pipeline.grounds_of(message)
        quiet, heard, doubt = set(filter(self._downtime.is_up, connections)), set[str](), None
        for name in self._sources(tags):
            if (state := self._tags.by_name.get(name)) and state.sample.quality != "bad":
                connection = self._tags.settings[state.sample.tag.entry].connection
                (heard if state.seen.steady >= origin.at.steady else quiet).add(connection)
                doubt = doubt or self._tags.paces.why_overdue(name, state.seen, origin.at)
        asked = tuple(sorted((quiet - heard) & self.round_trips.keys()))
        for connection in asked:
            self._ask(connection, origin.at.steady)
        return replace(origin, asked=asked, doubt=doubt)

    async def settle(self, origin: Origin) -> Origin:
        """The origin once the links that it has `asked` have answered, or have failed to."""
        at, doubt = origin.at.steady, origin.doubt
        for connection in origin.asked:
            if (question := self._asking.get(connection)) and question.since <= at:
                await asyncio.wait([question.answered])
            if at < self._started:
                doubt = f"the gateway stopped before it knew whether {connection} was up"
            elif at <= self._unanswered.get(connection, -math.inf):
                doubt = f"{connection} did not answer within {ANSWER_WITHIN:g} s"
        return replace(origin, asked=(), doubt=doubt)

    def _sources(self, tags: Collection[str]) -> Iterator[str]:
        """The devices' tags behind these, less those whose age is read: their silence is the point."""
        entries = self._tags.settings
        names = with_inputs(tags, entries)
        calculated = {
            name: each for name in names if isinstance(each := entries.get(name), CalculatedSettings)
        }
        timed = {name for each in calculated.values() if each.expr.reads_age for name in each.inputs}
        return (name for name in names if name not in calculated and name not in timed)

    def _ask(self, connection: str, at: float) -> None:
        """Events share a round trip, since its answer comes after all of them."""
        if question := self._asking.get(connection):
            self._asking[connection] = _Question(min(at, question.since), question.answered)
        else:
            answer = self._await_answer(connection, self.round_trips[connection])
            self._asking[connection] = _Question(at, asyncio.create_task(answer))

    async def _await_answer(self, connection: str, round_trip: RoundTrip) -> None:
        is_answered = False
        try:
            with suppress(ConnectorError):
                await in_time(round_trip(), ANSWER_WITHIN)
                is_answered = True
        finally:  # so that an unforeseen error is no answer either
            del self._asking[connection]
            if not is_answered:
                self._unanswered[connection] = self._clock.now().steady
