"""Marks a sample as old news when its own time says that it is: a bridge's backlog looks live otherwise.

Only a tag whose device stamps each message as it sends it is checked, and only where a limit applies.
A server's timestamp says when the value last changed, which is rightly long ago for a steady one.
"""

import math
from collections.abc import Iterable

from connectors.contract import Sample
from gateway.core.clock import Instant
from gateway.core.device_clock import PLAINLY_LATE
from gateway.core.tag_problem import TagProblem
from gateway.runtime.pipeline import Pipeline
from gateway.tags.clocks import Clocks
from gateway.triggers.base import Receiver


def age_limit(max_age: float | None, pipelines: Iterable[Pipeline]) -> float:
    """The shortest maxAge of a dated tag and of the pipelines in which it can start a run, or infinity."""
    limits = (pipeline.settings.max_age for pipeline in pipelines if pipeline.entrance.leads_to_run)
    return min([max_age or math.inf, *limits])


def age_check(limit: float, clocks: Clocks, problem: TagProblem) -> Receiver:
    """What must see a tag's samples before anything else does."""
    tolerated, by_tag, unclaimed = limit + PLAINLY_LATE, clocks.by_tag, clocks.unclaimed

    def check(sample: Sample, now: Instant) -> None:
        age, was_old_news = sample.received - sample.time, sample.replayed
        name = sample.tag.name
        clock = by_tag.get(name)
        if clock is None and (age < -PLAINLY_LATE or name in unclaimed):
            clock = clocks.of(name)
        if clock:
            clock.lateness(sample, now)  # it must see whether the broker called the sample old news
            is_of_any_age = age < -tolerated and not clock.is_known
            sample.replayed |= is_of_any_age or clocks.age(sample) > tolerated
        if -tolerated <= age <= tolerated:
            # Without a time of its own, as when a link drops, it says nothing of the device's clock.
            if problem.tags and age:
                problem.remove(name, now)
        elif not was_old_news:
            sample.replayed |= age > 0
            if name not in problem.tags:
                problem.add(name, _describe(name, age, limit))

    return check


def _describe(tag: str, age: float, limit: float) -> str:
    if age < 0:
        return f"{tag} is dated {-age:,.0f} s ahead of the gateway. Check both clocks and the time zone."
    return (
        f"{tag} arrives {age:,.0f} s after its own time, past a maxAge of {limit:g} s, so it counts as "
        "old news. Unless a backlog is draining, check both clocks and the time zone."
    )
