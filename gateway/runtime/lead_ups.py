"""Gives a new or edited trigger the part of its lead-up that came before it, from history."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeAlias

import structlog

from gateway.config.model import Config
from gateway.core.clock import Instant
from gateway.core.failure import Failure
from gateway.core.selection import Selection
from gateway.history.answers import Trend
from gateway.history.queries import History
from gateway.runtime.pipeline import Pipeline
from gateway.triggers.lead_up import LEAD_UP_POINTS
from gateway.triggers.tagged import TagTrigger, TagTriggerSettings

PATIENCE = 5.0
"""A start or a reload waits no longer for history. The tags not read by then begin without a past."""
_TAGS_AT_ONCE = 200

LeadUps: TypeAlias = dict[str, dict[str, Trend]]
"""By pipeline and tag."""


async def read_lead_ups(
    config: Config, running: Mapping[str, Pipeline], history: History, now: Instant
) -> LeadUps:
    found: LeadUps = {}
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                for name, pipeline in config.pipelines.items():
                    trigger = pipeline.trigger
                    is_new = name not in running or running[name].settings.trigger != trigger
                    if is_new and isinstance(trigger, TagTriggerSettings) and trigger.lead_up:
                        tags, trends = await _tags_of(trigger, config, history), found.setdefault(name, {})
                        for start in range(0, len(tags), _TAGS_AT_ONCE):
                            some, since = tags[start : start + _TAGS_AT_ONCE], now.wall - trigger.lead_up
                            trends |= await history.trends(some, since, now.wall, LEAD_UP_POINTS - 2)
    except Failure as failure:
        structlog.get_logger().error("could not read lead-ups from history", cause=failure.message)
    return found


def hand_over_lead_ups(lead_ups: LeadUps, pipelines: Mapping[str, Pipeline], now: Instant) -> None:
    for name, trends in lead_ups.items():
        trigger = pipelines[name].trigger
        assert isinstance(trigger, TagTrigger) and trigger.lead_up
        for tag, trend in trends.items():
            trigger.lead_up.recall(tag, ((time, value) for time, value, _ in trend.points), now)


async def _tags_of(trigger: TagTriggerSettings, config: Config, history: History) -> list[str]:
    selection = Selection(trigger.selectors())
    # Plain names spare each of a thousand pipelines a search through all the tags.
    if not selection.globs and all([await history.tag(name) for name in selection.names]):
        return sorted(selection.names)
    return [
        tag.name
        for tag in await history.tags()
        if tag.entry in config.tags and (tag.entry in selection.names or selection.has_name(tag.name))
    ]
