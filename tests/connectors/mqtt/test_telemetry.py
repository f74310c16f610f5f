import pytest

from connectors.contract import LinkDown, Report
from support.proxy import Proxy


async def test_reports_arrive_in_order(broker, gateway, device, protocol):
    gate, listener = gateway(broker, protocol=protocol), await device(broker, "out/#")
    reports = [Report("out/x", b"%d" % number) for number in range(200)]
    assert not gate.telemetry.send(reports[0])
    with pytest.raises(LinkDown):
        await gate.telemetry.deliver(reports)
    await gate.start()
    assert all(gate.telemetry.send(report) for report in reports[:100])
    assert await gate.telemetry.deliver(reports[100:]) == []
    assert await listener.payloads(200) == [report.payload for report in reports]


async def test_refusals_are_reported_and_the_link_survives(mosquitto, gateway):
    broker = mosquitto("allow_anonymous true\nmax_packet_size 1000", acl="topic out/#")
    gate = await gateway(broker).start()
    large = Report("out/large", bytes(1000))
    assert not gate.telemetry.send(large)
    denied, too_large = await gate.telemetry.deliver([Report("other", b"1"), large, Report("out/x", b"1")])
    assert too_large == "out/large: the broker takes at most 1,000 bytes a message"
    assert denied.startswith("other: not authorized")


async def test_the_send_buffer_is_bounded(broker, gateway, stack, protocol):
    # The proxy shares this event loop, so it reads nothing until the test awaits.
    proxy = await stack.enter_async_context(Proxy(broker.port))
    gate = await gateway(proxy, protocol=protocol).start()
    report = Report("out/x", bytes(1_000_000))
    assert not all(gate.telemetry.send(report) for _ in range(200))


async def test_a_link_lost_before_the_answer_fails_the_delivery(broker, gateway, stack, protocol):
    proxy = await stack.enter_async_context(Proxy(broker.port))
    gate = await gateway(proxy, protocol=protocol).start()
    proxy.cut_after = b"out/x"
    with pytest.raises(LinkDown):
        await gate.telemetry.deliver([Report("out/x", b"1")] * 2000)


async def test_only_a_family_within_forward_topics_reads_the_gateways_own_output(broker, gateway):
    tags = {"all": "#", "second": "out/second/#"}
    gate = await gateway(broker, tags, forwardTopics=["out/#"]).start()
    await gate.telemetry.deliver([Report("out/x", b"1"), Report("out/second/x", b"2")])
    await gate.values("out/second/x", 1)
    assert [(sample.tag.entry, sample.value) for sample in gate.sink.samples] == [("second", 2)]
    assert gate.sink.drops == {"own topic": 2}  # out/x and the status message
