"""The overview: what needs a look now, and the funnel from samples to writes over one period."""

from collections import Counter

from connectors.contract import Json
from gateway.core.clock import iso
from gateway.core.identity import OWNER
from gateway.core.message import TRIGGER
from gateway.runtime.gateway import Gateway
from gateway.runtime.running_step import NO_FAULT
from gateway.runtime.throughput import Throughput

MOST_CAUSES = 3


async def overview_of(gateway: Gateway, throughput: Throughput) -> dict[str, Json]:
    start = throughput.period_start()
    pipelines = gateway.pipelines()
    return gateway.status() | {
        "alarms": [_of(p) | alarm for p in pipelines for alarm in p["trigger"]["raised"]],
        "failing": await _failing(gateway, pipelines, start),
        "badTags": _bad_tags(gateway),
        "locked": await _locked(gateway),
        "spend": await gateway.agents.spend(),
        "funnel": {
            "since": iso(start),
            **await throughput.since(start),
            "runs": await gateway.run_log.counts(start),
            "writes": await gateway.writes.counts(start),
        },
    }


def _of(pipeline: dict[str, Json]) -> dict[str, Json]:
    return {"pipeline": pipeline["name"], "label": pipeline["label"] or pipeline["name"]}


async def _failing(gateway: Gateway, pipelines: list[dict[str, Json]], start: float) -> list[dict[str, Json]]:
    """Each pipeline whose last run failed, or with a step that failed on its last message."""
    failed = {run.pipeline: run for run in await gateway.run_log.last_failed(list(gateway.live), start)}
    found = []
    for pipeline in pipelines:
        steps = {TRIGGER: pipeline["trigger"], **pipeline["nodes"]}
        if (run := failed.get(pipeline["name"])) and run.error and run.error["code"] not in NO_FAULT:
            found.append(_of(pipeline) | {"run": run.id, "error": run.error["message"]})
        elif node := next((name for name, step in steps.items() if step["failing"]), None):
            found.append(_of(pipeline) | {"node": node, "error": steps[node]["failing"]})
    return found


def _bad_tags(gateway: Gateway) -> dict[str, Json]:
    causes = Counter(sample.cause or "no cause given" for sample in gateway.tags.of_quality("bad"))
    return {"total": causes.total(), "causes": dict(causes.most_common(MOST_CAUSES))}


async def _locked(gateway: Gateway) -> list[dict[str, Json]]:
    return [
        {"id": write.id, "name": ", ".join(change.name for change in write.changes), "state": write.state}
        for write in await gateway.writes.awaiting(OWNER)
        if write.is_unsettled
    ]
