from connectors.contract import Report
from support.proxy import Proxy

RETAINED = {
    "lab/moisture": "3.1",
    "plant/a": '{"Value": 1.5, "ts": 1700000000000, "unit": "bar"}',
    "power/1": '{"p": {"total": 3}, "v": 230, "q": 4, "t": 21.5}',
}


async def test_browse_suggests_entries_that_read_what_it_saw(broker, gateway, device, protocol):
    sensor = await device(broker)
    for topic, payload in RETAINED.items():
        await sensor.publish(topic, payload, retain=True)
    inspector = gateway(broker, protocol=protocol).inspector
    found = await inspector.browse(None, 30, limit=3)
    assert found[1].entry == {"address": "plant/a", "valuePath": "Value", "timePath": "ts", "unit": "bar"}
    assert [each.path for each in await inspector.browse("lab", 0.05, limit=9)] == [("lab", "moisture")]
    gate = await gateway(broker, {each.path[0]: dict(each.entry) for each in found}).start()
    await gate.values("power.t", 1)
    assert {sample.tag.name: sample.value for sample in gate.sink.samples} == {
        "lab": 3.1, "plant": 1.5, "power.p_total": 3, "power.v": 230, "power.q": 4, "power.t": 21.5,
    }  # fmt: skip


async def test_probe_says_what_to_fix_and_disturbs_nothing(broker, gateway, device):
    sensor = await device(broker)
    for topic, payload in RETAINED.items():
        await sensor.publish(topic, payload, retain=True)
    tags = {"good": "lab/moisture", "typo": {"address": "plant/a", "valuePath": "value"}}
    gate = await gateway(broker, tags, clientId="gw", timeout="1s").start()
    watcher = await device(broker, "plantgate/#")
    findings = await gate.inspector.probe(["good"])
    assert [(each.subject, each.ok) for each in findings] == [
        ("connection", True), ("command connection", True), ("good", True), ("typo", True),
        ("path not found", False), ("good", False),
    ]  # fmt: skip
    assert "has no value" in findings[4].text
    assert not gate.task.done()
    assert await watcher.payloads(1) == [b"online"]


class OneAtATime(Proxy):
    async def _relay(self, reader, writer):
        if self._links:
            writer.close()
        else:
            await super()._relay(reader, writer)


async def test_probe_tries_the_command_connection(broker, gateway, device, stack):
    await (await device(broker)).publish("sp", "1", retain=True)
    proxy = await stack.enter_async_context(OneAtATime(broker.port))
    tags = {"sp": {"address": "sp", "commandTopic": "set"}}
    first, second, *_ = await gateway(proxy, tags, qos=0).inspector.probe(["sp"])
    assert (first.ok, second.subject, second.ok) == (True, "command connection", False)


async def test_a_qos_below_what_was_asked_is_reported(mosquitto, gateway, protocol):
    broker = mosquitto("allow_anonymous true\nmax_qos 0")
    gate = await gateway(broker, {"x": "x"}, protocol=protocol, statusTopic=None).start()
    assert "QoS 0 for 1 of 1 subscriptions, such as x" in gate.sink.problems["qos"]
    gate.telemetry.send(Report("x", b"1", retain=True))
    assert [each.subject for each in await gate.inspector.probe([]) if not each.ok] == ["qos"]


async def test_probe_reports_a_broker_that_is_down(broker, gateway):
    broker.stop()
    [finding] = await gateway(broker).inspector.probe([])
    assert not finding.ok
    assert "cannot reach" in finding.text
