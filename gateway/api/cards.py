"""An approval card: all that its reader needs, so that deciding takes no right to browse the plant."""

from collections.abc import Iterator
from itertools import islice

from connectors.contract import Json
from gateway.api.trends import coarse, since
from gateway.core.identity import Identity
from gateway.core.message import plain
from gateway.functions.setpoints import PulseSettings, WriteGroupSettings
from gateway.runtime.gateway import Gateway
from gateway.writes.record import Write
from gateway.writes.rules.verdict import WHILE_PENDING

LEAD_UP = 1800.0
"""Seconds of trend before the proposal."""
TREND_POINTS = 400
MOST_TRENDS = 2
"""Of the trigger's tags, and again of the targets."""


async def card_of(write: Write, who: Identity, gateway: Gateway) -> dict[str, Json]:
    evidence = await gateway.writes.evidence(write.id)
    blocked = evidence["blockedBy"]
    function = gateway.config.functions.get(write.function)
    pipeline = gateway.config.pipelines.get(write.caller.pipeline or "")
    node = pipeline.nodes.get(write.caller.node or "") if pipeline else None
    commit = function.commit if isinstance(function, WriteGroupSettings) else None
    extra = {
        "description": function and function.description,
        "blockedBy": blocked and blocked | {"mayPass": WHILE_PENDING.get(blocked["code"]) == "hold"},
        "isOutdated": gateway.writes.is_outdated(write),
        "isPushbutton": isinstance(function, PulseSettings),
        "commitTag": commit and commit.tag,
        "isConfigChanged": write.config != gateway.config.digest,
        "isModelText": node is not None and node.most_model_calls() > 0,
        "mayDecide": who.may("agent_approval:decide") and who.is_among(write.audience),
        "trends": [_trend(tag, write, gateway) for tag in _trended(write, gateway)],
        "now": gateway.clock.now().wall,
    }
    return write.as_json() | evidence | extra


def _trended(write: Write, gateway: Gateway) -> list[str]:
    """The tags that set it off, then those that it would change."""
    pipeline = gateway.live.get(write.caller.pipeline or "")
    named = (sample.tag for text in _texts(write.caller.trigger) if (sample := gateway.tags.get(text)))
    # Only the trigger's own tags, or a payload that spells a tag's name would put that tag on the card.
    causes = dict.fromkeys(tag.name for tag in named if pipeline and tag in pipeline.selection)
    targets = [change.tag for change in write.changes if change.tag and type(change.value) in (int, float)]
    return list(dict.fromkeys([*islice(causes, MOST_TRENDS), *targets[:MOST_TRENDS]]))


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(part)


def _trend(tag: str, write: Write, gateway: Gateway) -> dict[str, Json]:
    points = since(gateway.tags.history(tag), write.created.wall - LEAD_UP)
    return {"tag": tag, **(plain(gateway.tags.get(tag)) or {}), "points": coarse(points, TREND_POINTS)}
