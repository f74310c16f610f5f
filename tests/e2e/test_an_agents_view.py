"""What an agent's built-in tools show of a plant with several assets. The model's replies are scripted."""

import aiomqtt

from support.gateway import finished, running, start
from support.model import ACCOUNT, MODEL, accounts_yaml, call, scripted, text
from support.waiting import eventually

HALL = """
connections:
  broker: {type: mqtt, url: "@URL@"}
tags:
  gas: {connection: broker, address: gas}
templates:
  kiln:
    tags:
      ${asset}.sp: {connection: broker, address: "${asset}/sp", commandTopic: "set/${asset}", maxAge: 1h}
      ${asset}.probes: {connection: broker, address: "${asset}/probe/+"}
    functions:
      ${asset}_set: {type: write, tag: "${asset}.sp", limits: {min: 0, max: 9}, readBack: false}
    roles:
      ${asset}: {execute: ["${asset}_set"]}
    pipelines:
      ${asset}-set:
        runAs: ${asset}
        trigger: {type: manual}
        nodes: {set: {type: tool, function: "${asset}_set", inputs: {value: 5}, writeMode: allow}}
      ${asset}-ask:
        trigger: {type: manual}
        nodes:
          ai: &agent
            type: ai.agent
            model: @MODEL@
            toolNames: [current_values, tag_history, tag_statistics, write_effects, recent_writes]
      ${asset}-compare: {trigger: {type: manual}, nodes: {ai: {<<: *agent, visibleTags: "*.sp"}}}
assets: {k1: {template: kiln}, k2: {template: kiln}}
pipelines:
  hall: {trigger: {type: manual}, nodes: {ai: *agent}}
  gas: {trigger: {type: manual}, nodes: {ai: {<<: *agent, visibleTags: gas}}}
"""
OF_K1, OF_K2 = {"k1.sp", "k1/probe/a"}, {"k2.sp", "k2/probe/a"}
SEEN = {
    "k1-ask": ({"gas", *OF_K1}, ["k1_set"]),
    "k2-ask": ({"gas", *OF_K2}, ["k2_set"]),
    "k1-compare": ({"k1.sp", "k2.sp"}, ["k2_set", "k1_set"]),
    "hall": ({"gas", *OF_K1, *OF_K2}, ["k2_set", "k1_set"]),
    "gas": ({"gas"}, []),
}


async def test_an_assets_agent_sees_its_own_machine_and_what_is_shared_unless_told_otherwise(
    tmp_path, broker
):
    looks = (
        call("current_values")
        + call("recent_writes")
        + call("write_effects", tags=["*"])
        + call("tag_history", tag="k2.sp")
        + call("tag_statistics", tag="k2.sp")
        + call("write_effects", tags=["k2.sp"])
        + call("current_values", tags=["k2.sp"])
        + call("tag_history", tag="k2.spp")
    )
    with scripted(looks, text("Done.")) as model:
        config = HALL.replace("@URL@", broker.url).replace("@MODEL@", f"{ACCOUNT}/{MODEL}")
        async with (
            running(tmp_path, config + accounts_yaml(model)) as gateway,
            aiomqtt.Client("127.0.0.1", broker.port) as devices,
        ):
            for topic in ("gas", "k1/sp", "k2/sp", "k1/probe/a", "k2/probe/a"):
                await devices.publish(topic, 1)
            await eventually(lambda: gateway.lane.tally() >= 5)
            for pipeline in ("k1-set", "k2-set"):
                await finished(gateway, await start(gateway, pipeline))

            for pipeline, (tags, functions) in SEEN.items():
                await finished(gateway, await start(gateway, pipeline))
                values, writes, effects, *by_name, misspelt = model.requests[-1].results
                assert {sample["tag"] for sample in values} == tags
                assert [write["function"] for write in writes] == functions
                assert [(each["function"], set(each["tags"])) for each in effects] == [
                    (function, tags) for function in functions
                ]
                assert ["that you may see" not in str(each) for each in by_name] == ["k2.sp" in tags] * 4
                assert ("did you mean k2.sp?" in str(misspelt)) == ("k2.sp" in tags)
