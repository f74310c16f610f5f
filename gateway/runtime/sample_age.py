"""Marks a sample as old news when its own time says that it is: a bridge's backlog looks live otherwise.

Only a tag whose device stamps each message as it sends it is checked, and only where a limit applies.
A server's timestamp says when the value last changed, which is rightly long ago for a steady one.
"""

import math
from collections.abc import Iterable

from connectors.contract import Sample
from gateway.core.clock import Instant
from gateway.core.tag_problem import TagProblem
from gateway.runtime.pipeline import Pipeline
from gateway.tags.fast_clocks import CLOCK_TOLERANCE, FastClocks
from gateway.triggers.base import Receiver


def age_limit(max_age: float | None, pipelines: Iterable[Pipeline]) -> float:
    """The shortest maxAge of a dated tag and of the pipelines in which it can start a run, or infinity."""
    limits = (pipeline.settings.max_age for pipeline in pipelines if pipeline.entrance.leads_to_run)
    return min([max_age or math.inf, *limits])


def age_check(limit: float, clocks: FastClocks, problem: TagProblem) -> Receiver:
    """What must see a tag's samples before anything else does."""
    tolerated = limit + CLOCK_TOLERANCE

    def check(sample: Sample, now: Instant) -> None:
        age, was_old_news = sample.received - sample.time, sample.replayed
        if age < -CLOCK_TOLERANCE or (clocks.by_tag and sample.tag.name in clocks.by_tag):
            clocks.note(sample, now)
            is_of_any_age = age < -tolerated and not clocks.is_known(sample.tag.name, now)
            sample.replayed |= is_of_any_age or clocks.age(sample) > tolerated
        if -tolerated <= age <= tolerated:
            # Without a time of its own, as when a link drops, it says nothing of the device's clock.
            if problem.tags and age:
                problem.remove(sample.tag.name, now)
        elif not was_old_news:
            sample.replayed |= age > 0
            if sample.tag.name not in problem.tags:
                problem.add(sample.tag.name, _describe(sample.tag.name, age, limit))

    return check


def _describe(tag: str, age: float, limit: float) -> str:
    if age < 0:
        return f"{tag} is dated {-age:,.0f} s ahead of the gateway. Check both clocks and the time zone."
    return (
        f"{tag} arrives {age:,.0f} s after its own time, past a maxAge of {limit:g} s, so it counts as "
        "old news. Unless a backlog is draining, check both clocks and the time zone."
    )
