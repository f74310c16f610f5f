import pytest

from connectors.contract import LinkDown, NoReply, NotSent, Rejected, Unsuitable, unchecked
from support.payloads import decoding
from support.proxy import Proxy

SETPOINT = {"address": "oven/sp", "commandTopic": "oven/set"}


async def test_a_write_is_sent_once_at_qos_1_and_not_retained(broker, gateway, device, protocol):
    oven = await device(broker, "oven/set")
    gate = await gateway(broker, {"sp": SETPOINT}, protocol=protocol).start()
    target = await gate.commands.target("sp")
    assert (target.endpoint, target.address) == (broker.url, "oven/set")
    for value in (180.5, True, "auto"):
        await target.write(target.convert(value), unchecked)
    await (await gate.commands.request("oven/set", "reset")).send(unchecked)
    assert await oven.payloads(4) == [b"180.5", b"true", b"auto", b"reset"]
    first = (await oven.heard())[0]
    assert first.qos == 1
    assert hasattr(first.properties, "MessageExpiryInterval") == (protocol == "5")
    assert await (await device(broker, "oven/set")).heard() == []


async def test_values_are_scaled_shaped_and_checked(broker, gateway, device):
    oven = await device(broker, "oven/set")
    tags = {
        "sp": SETPOINT | {"scale": 0.1, "commandPayload": {"set": {"sp": "$value"}, "by": "gateway"}},
        "twin": SETPOINT | {"commandPayload": {"set": {"sp": "$value"}}},
        "fan": SETPOINT | {"dataType": "boolean", "commandPayload": {"fan": "$value"}},
    }
    gate = await gateway(broker, tags).start()
    setpoint, twin, fan = [await gate.commands.target(name) for name in tags]
    assert setpoint.address == twin.address != fan.address
    assert (setpoint.convert(185.3), fan.convert("0")) == (185.3, False)
    for target, value in (fan, 2), (twin, float("nan")), (twin, None), (twin, [1]), (setpoint, "hot"):
        with pytest.raises(Unsuitable):
            target.convert(value)
    with pytest.raises(Unsuitable):
        await gate.commands.request("oven/#", "1")
    await setpoint.write(185.3, unchecked)
    await twin.write('", "fan": true', unchecked)
    assert await oven.payloads(2) == [
        b'{"set":{"sp":1853},"by":"gateway"}',
        b'{"set":{"sp":"\\", \\"fan\\": true"}}',
    ]


async def test_mqtt_5_reports_a_denied_write_and_3_1_1_cannot(mosquitto, gateway, device):
    broker = mosquitto(acl="topic read oven/#")
    oven = await device(broker, "oven/set")
    five = await gateway(broker, {"sp": SETPOINT}).start()
    with pytest.raises(Rejected, match="not authorized"):
        await (await five.commands.target("sp")).write(1, unchecked)
    old = await gateway(broker, {"sp": SETPOINT}, folder="old", protocol="3.1.1").start()
    await (await old.commands.target("sp")).write(1, unchecked)
    assert await oven.heard() == []


async def test_no_matching_subscribers_does_not_fail_a_write(broker, gateway):
    """Mosquitto answers so here, and EMQX does even when a rule or a bridge has acted on the command."""
    gate = await gateway(broker, {"sp": SETPOINT}).start()
    assert await (await gate.commands.target("sp")).write(1, unchecked) is None


@pytest.mark.parametrize("fault", ["reply lost", "silence"])
async def test_an_unanswered_write_is_never_sent_again(broker, gateway, device, stack, protocol, fault):
    oven = await device(broker, "oven/set")
    proxy = await stack.enter_async_context(Proxy(broker.port))
    gate = await gateway(proxy, {"sp": SETPOINT}, protocol=protocol, timeout="1s").start()
    target = await gate.commands.target("sp")
    proxy.cut_after, proxy.silent = b"first", fault == "silence"
    with pytest.raises(NoReply):
        await target.write("first", unchecked)
    proxy.silent = False
    with pytest.raises(NotSent):
        await target.write("second", unchecked)
    await (await gate.commands.target("sp")).write("third", unchecked)
    expected = [b"third"] if fault == "silence" else [b"first", b"third"]
    assert await oven.payloads(len(expected)) == expected


async def test_nothing_waits_for_a_stopped_broker(broker, gateway, device, protocol):
    gate = await gateway(broker, {"sp": SETPOINT}, protocol=protocol).start()
    target = await gate.commands.target("sp")
    broker.stop()
    with pytest.raises(LinkDown):
        await gate.task
    with pytest.raises(LinkDown):
        await gate.commands.target("sp")
    broker.start()
    oven = await device(broker, "oven/set")
    await gate.start()
    with pytest.raises(NotSent):
        await target.write(1, unchecked)
    await (await gate.commands.target("sp")).write(2, unchecked)
    assert await oven.payloads(1) == [b"2"]


@pytest.mark.parametrize("more", [{"cmd": "SET $value"}, {"j": ["{{ $value }}"]}, {"$value": 1}])
def test_a_placeholder_that_would_be_sent_as_it_is_is_refused(more):
    with pytest.raises(ValueError, match="exactly once"):
        decoding(commandTopic="set", commandPayload={"v": "$value", **more})
