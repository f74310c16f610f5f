"""An approval card: all that its reader needs, so that deciding takes no right to browse the plant."""

from connectors.contract import Json
from gateway.api.assets import write_as_json
from gateway.api.card_trends import CardTrend, CardTrendStore
from gateway.core.clock import iso
from gateway.core.identity import Identity
from gateway.core.message import plain
from gateway.functions.setpoints import PulseSettings, WriteGroupSettings
from gateway.runtime.gateway import Gateway
from gateway.writes.record import Write
from gateway.writes.rules.verdict import WHILE_PENDING


async def card_of(write: Write, who: Identity, gateway: Gateway, store: CardTrendStore) -> dict[str, Json]:
    around = await store.of(write)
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
        "trends": [_trend(trend, gateway) for trend in around.trends],
        "trendsFrom": iso(around.since),
        "trendsProblem": around.problem,
        "trendsTo": iso(around.until),
        "now": gateway.clock.now().wall,
    }
    return write_as_json(write, gateway.config) | evidence | extra


def _trend(trend: CardTrend, gateway: Gateway) -> dict[str, Json]:
    """The points around the write, with the tag's present sample if it still has one."""
    shown = {"tag": trend.tag, **(plain(gateway.tags.get(trend.tag)) or {})}
    if gateway.tag_lookup.is_excluded(trend.tag) and all(value is None for _, value in trend.points):
        shown["note"] = "history.exclude leaves this tag out"
    return shown | {"unit": trend.unit, "points": trend.points}
