"""Messages, which pass between a pipeline's nodes, and the origin that each carries."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Literal, TypeAlias, get_args

import msgspec

from connectors.contract import Json, Sample
from gateway.core.clock import Instant, iso

WriteMode: TypeAlias = Literal["deny", "shadow", "approval", "allow"]
TRIGGER = "trigger"


def strictest(*modes: WriteMode) -> WriteMode:
    return min(modes, key=get_args(WriteMode).index)


class Origin(msgspec.Struct, frozen=True, gc=False):
    """Where a message's news came from, which bounds what it may cause."""

    at: Instant
    """When the news reached the gateway. A run's age counts from here."""
    replayed: bool = False
    """Old news: it causes no write without a person."""
    retained: bool = False
    """Not an event, so it starts no run: a retained message, a baseline, an unchanged or a bad value."""
    ceiling: WriteMode = "allow"
    """The strictest write mode in the chain of starts that led here."""
    depth: int = 0
    """The length of that chain."""
    echo_of: tuple[str, ...] = ()
    """The targets whose writes by the gateway set that chain off."""
    event: tuple[float, int] | None = None
    """The steady time and a serial number of the event that began the chain, given as a run is admitted."""
    asked: tuple[str, ...] = ()
    """The links that were quiet at the time, and whose answers its run must wait for."""
    doubt: str | None = None
    """Why a value that it took to hold may not have. It then causes no write without a person."""

    @property
    def order(self) -> tuple[float, int]:
        """Greater for a later event. Two events in one socket read share a time, hence the number."""
        return self.event or (self.at.steady, 0)


class Message(msgspec.Struct, gc=False):
    """One node's output, linked to the outputs before it. Never changed once made."""

    node: str
    result: Json
    """JSON, or a bare Sample, whose JSON form is made only if someone needs it: see `plain`."""
    origin: Origin
    previous: "Message | None" = None
    variables: Mapping[str, Json] | None = None
    metadata: Mapping[str, Json] | None = None
    outcome: str | None = None
    """The branch to take, on a branching node."""

    @classmethod
    def of_sample(cls, sample: Sample, now: Instant) -> "Message":
        return cls(TRIGGER, sample, Origin(now, sample.replayed, sample.retained))

    def then(
        self,
        node: str,
        result: Json,
        metadata: Mapping[str, Json] | None = None,
        outcome: str | None = None,
        variables: Mapping[str, Json] | None = None,
    ) -> "Message":
        """The output of `node`, given this message as input. `variables` are added to `$vars`."""
        merged = {**(self.variables or {}), **variables} if variables else self.variables
        return Message(node, result, self.origin, self, merged, metadata, outcome)

    def chain(self) -> Iterator["Message"]:
        """This message and all that led to it, the trigger's last."""
        message: Message | None = self
        while message is not None:
            yield message
            message = message.previous

    def find(self, node: str) -> "Message | None":
        message: Message | None = self
        while message is not None and message.node != node:
            message = message.previous
        return message

    def output(self) -> dict[str, Json]:
        return {"result": plain(self.result), "_metadata": dict(self.metadata or {})}

    def with_results(self, results: Mapping[str, Json]) -> "Message":
        """The same chain, with these results in place of those that their nodes gave."""
        previous = self.previous and self.previous.with_results(results)
        return msgspec.structs.replace(self, result=results.get(self.node, self.result), previous=previous)

    def storable(self) -> "Message":
        """The same chain in a form that msgspec encodes, and decodes back to a Message."""
        previous = self.previous and self.previous.storable()
        return msgspec.structs.replace(self, result=plain(self.result), previous=previous)


# The samples of one socket read share a time.
_iso = lru_cache(maxsize=8)(iso)

SAMPLE_FIELDS: Mapping[str, Callable[[Sample], Json]] = {
    "tag": lambda sample: sample.tag.name,
    "value": lambda sample: sample.value,
    "quality": lambda sample: sample.quality,
    "time": lambda sample: _iso(sample.time),
    "received": lambda sample: _iso(sample.received),
    "unit": lambda sample: sample.tag.unit,
    "labels": lambda sample: sample.tag.labels,
}
"""Each field of `plain(sample)` alone, for expressions, which seldom want the times."""


def plain(result: Json) -> Json:
    """A message's result as JSON."""
    if type(result) is not Sample:
        return result
    tag = result.tag
    fields = {
        "tag": tag.name,
        "value": result.value,
        "quality": result.quality,
        "time": _iso(result.time),
        "received": _iso(result.received),
        "unit": tag.unit,
        "labels": tag.labels,
    }
    if result.replayed:
        fields["replayed"] = True
    if result.cause:
        fields["cause"] = result.cause
    return fields
