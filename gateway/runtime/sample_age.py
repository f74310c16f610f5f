"""Marks a sample as old news when its own time says that it is: a bridge's backlog looks live otherwise.

Only a tag whose device stamps each message as it sends it is checked, and only where a limit applies.
A server's timestamp says when the value last changed, which is rightly long ago for a steady one.
"""

from msgspec.structs import replace

from connectors.contract import Sample
from gateway.core.clock import Instant
from gateway.core.tag_problem import TagProblem
from gateway.triggers.base import Receiver

CLOCK_TOLERANCE = 2.0
"""Many devices stamp in whole seconds, and no two clocks quite agree."""


def age_check(tag_limit: float, strictest: float, problem: TagProblem) -> Receiver:
    """Marks a sample older than its tag's limit, for everyone. Past the `strictest` limit it is a problem."""
    old, tolerated = tag_limit + CLOCK_TOLERANCE, strictest + CLOCK_TOLERANCE

    def check(sample: Sample, now: Instant) -> None:
        age = sample.received - sample.time
        if -tolerated <= age <= tolerated:
            # Without a time of its own, as when a link drops, it says nothing of the device's clock.
            if problem.tags and age:
                problem.remove(sample.tag.name, now)
        elif not sample.replayed:
            sample.replayed = age > old
            if sample.tag.name not in problem.tags:
                problem.add(sample.tag.name, _describe(sample.tag.name, age, strictest))

    return check


def within(limit: float, receive: Receiver) -> Receiver:
    """Marks a sample older than one pipeline's limit, for that pipeline alone."""
    old = limit + CLOCK_TOLERANCE

    def receive_marked(sample: Sample, now: Instant) -> None:
        receive(replace(sample, replayed=True) if sample.received - sample.time > old else sample, now)

    return receive_marked


def _describe(tag: str, age: float, limit: float) -> str:
    if age < 0:
        return (
            f"{tag} is dated {-age:,.0f} s ahead of the gateway, so old data from it would pass for new. "
            "Check both clocks and the time zone."
        )
    return (
        f"{tag} arrives {age:,.0f} s after its own time, past the maxAge of {limit:g} s, so it counts as "
        "old news. Unless a backlog is draining, check both clocks and the time zone."
    )
