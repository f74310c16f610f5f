from support.gateway import running
from support.listener import listening
from support.waiting import eventually

CONFIG = """
connections:
  broker: {{type: mqtt, url: "{url}", qos: 1, forwardTopics: ["out/#"]}}
tags:
  t: {{connection: broker, address: in/t}}
pipelines:
  alarm:
    trigger: {{type: threshold, tags: t, above: 100}}
    nodes:
      tell: {{type: forward, connection: broker, topic: out/alarm, qos: 0}}
  summary:
    trigger: {{type: sample, tags: t}}
    nodes:
      good: {{type: condition, if: "trigger.quality == 'good'", next: {{true: gather}}}}
      gather: {{type: buffer, maxCount: 4, next: tell}}
      tell: {{type: forward, connection: broker, topic: out/summary}}
"""


async def test_a_raised_alarm_and_an_open_buffer_survive_a_restart(tmp_path, broker):
    config = CONFIG.format(url=broker.url)
    async with listening(broker.port, "out/#") as peer:
        async with running(tmp_path, config) as gateway:
            await peer.publish("in/t", 101)
            await peer.publish("in/t", 102)
            await eventually(lambda: gateway.tags.get("t").value == 102 and peer.payloads("out/alarm"))
        async with running(tmp_path, config):
            await peer.publish("in/t", 103)
            await peer.publish("in/t", 90)
            await eventually(lambda: peer.payloads("out/summary") and len(peer.payloads("out/alarm")) > 1)
    assert [alarm["state"] for alarm in peer.payloads("out/alarm")] == ["raised", "cleared"]
    summary = peer.payloads("out/summary")[0]["tags"]["t"]
    assert (summary["count"], summary["first"], summary["sampleMean"]) == (4, 101, 99)
