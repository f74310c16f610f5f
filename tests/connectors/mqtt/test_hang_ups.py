"""A broker that refuses by closing the connection: aedes. `make interop` does the same on RabbitMQ."""

import asyncio
from contextlib import suppress
from itertools import count

import aiomqtt
import pytest

from connectors.contract import LinkDown, NoReply, Report, unchecked
from connectors.mqtt import denials, source
from connectors.mqtt.session import BrokerSession
from support.guarded_brokers import LOGIN, Aedes
from support.proxy import Proxy
from support.waiting import eventually

_ids = count()


@pytest.fixture(scope="module")
def aedes():
    with Aedes() as server:
        yield server


@pytest.fixture
def guarded(gateway, aedes):
    """Makes gateways with one client id and data directory, so a second one is a restart."""
    client_id = f"gw{next(_ids)}"

    def make(tags=(), server=aedes, **settings):
        return gateway(server, tags, **{"clientId": client_id, "protocol": "3.1.1", **LOGIN, **settings})

    return make


@pytest.fixture
async def plant(aedes, device):
    return await device(aedes, "out/#", protocol=aiomqtt.ProtocolVersion.V311)


async def deliver(gate, reports):
    """As the outbox does it."""
    while True:
        with suppress(LinkDown):
            return await gate.telemetry.deliver(reports)
        await asyncio.sleep(0.01)


def numbered(topic, total):
    return [Report(topic.format(number), b"%d" % number) for number in range(total)]


async def firsts(listener, total):
    """Delivery is at least once, so a number counts where it first appears."""

    async def enough():
        numbers = list(dict.fromkeys(int(message.payload) for message in await listener.heard()))
        return len(numbers) >= total and numbers

    return await eventually(enough)


async def test_a_denied_forward_costs_only_itself_and_no_link_after_a_restart(guarded, plant):
    allowed = numbered("out/{}", 40)
    reports = [*allowed[:20], Report("out/denied", b"-1"), *allowed[20:]]
    for hang_ups in (2, 0):
        gate = await guarded().keep_up()
        [refusal] = await deliver(gate, reports)
        assert refusal.startswith("out/denied: the broker closes the connection")
        assert await firsts(plant, 40) == list(range(40))
        assert list(gate.sink.problems) == ["denied topics"]
        assert "to out/denied, so" in gate.sink.problems["denied topics"]
        assert len(gate.losses) == hang_ups
        await gate.stop()


async def test_many_denied_topics_cost_the_tags_no_more_than_one(guarded, plant):
    gate = await guarded().keep_up()
    pairs = zip(numbered("out/denied/{}", 15), numbered("out/{}", 15), strict=True)
    assert len(await deliver(gate, [report for pair in pairs for report in pair])) == 15
    assert await firsts(plant, 15) == list(range(15))
    assert len(gate.losses) == 2


@pytest.mark.parametrize("topic", ["out/denied", "out/denied/batch{}"])
async def test_a_denied_forward_at_qos_0(guarded, plant, topic):
    gate, numbers = await guarded().keep_up(), count()

    def is_set_aside():
        gate.telemetry.send(Report(topic.format(next(numbers)), b"-1"))
        return "denied topics" in gate.sink.problems

    await eventually(is_set_aside)
    losses = len(gate.losses)
    for report in numbered("out/{}", 10):
        assert gate.telemetry.send(Report(topic.format(next(numbers)), b"-1"))
        assert gate.telemetry.send(report)
    assert await firsts(plant, 10) == list(range(10))
    assert len(gate.losses) == losses
    assert gate.sink.drops["refused by the broker at QoS 0"] >= 10


async def test_a_topic_that_holds_the_client_id_is_judged_under_that_id(guarded, plant):
    gate = await guarded(clientId="own").keep_up()
    reports = [Report("out/own/denied", b"-1"), *numbered("out/own/{}", 3)]
    assert len(await deliver(gate, reports)) == 1
    assert await firsts(plant, 3) == [0, 1, 2]
    assert len(gate.losses) == 4
    assert list(gate.sink.problems) == ["denied topics"]


class Censor(Proxy):
    """Cuts any link on which the client sends `word`, `times` times."""

    word, times = None, 0

    async def _pump(self, reader, writer, upward):
        with suppress(OSError):
            while data := await reader.read(65536):
                if upward and self.times and self.word in data:
                    self.times -= 1
                    return
                writer.write(data)


@pytest.fixture
async def censor(aedes, stack):
    return await stack.enter_async_context(Censor(aedes.port))


@pytest.mark.parametrize("cuts", [1, 2, 4])
async def test_cuts_that_fall_on_an_innocent_forward_do_not_convict_it(guarded, plant, censor, cuts):
    gate = await guarded(server=censor).keep_up()
    censor.word, censor.times = b"out/0", cuts
    assert await deliver(gate, numbered("out/{}", 5)) == []
    assert await firsts(plant, 5) == list(range(5))
    assert (censor.times, gate.sink.problems) == (0, {})


@pytest.mark.parametrize("word", [b"lab/x", b"online"])
async def test_cuts_during_set_up_convict_neither_a_filter_nor_the_status(guarded, censor, word):
    censor.word, censor.times = word, 3
    gate = await guarded({"x": "lab/x"}, server=censor).keep_up()
    assert (censor.times, gate.sink.problems) == (0, {})


async def test_cuts_of_every_link_are_not_blamed_on_the_client_id(guarded, censor):
    gate = await guarded(server=censor).keep_up()
    for sessions in range(1, 6):
        censor.cut()
        await eventually(lambda: gate.sink.subscriptions > sessions)  # noqa: B023
    assert gate.sink.problems == {}
    assert not [cause for cause in gate.losses if "clientId" in cause]


async def test_a_spare_link_opened_after_a_cut_is_no_witness_against_the_client_id(
    guarded, censor, monkeypatch
):
    dial_spare = BrokerSession.dial_spare

    async def just_after_a_cut(session):
        censor.cut()
        return await dial_spare(session)

    monkeypatch.setattr(BrokerSession, "dial_spare", just_after_a_cut)
    gate = await guarded(server=censor).keep_up()
    censor.cut()
    await eventually(lambda: gate.sink.subscriptions == 2)
    censor.cut()
    await eventually(lambda: len(gate.losses) >= 3)
    assert gate.sink.problems == {}


async def test_what_is_allowed_later_is_taken_up_without_a_restart(guarded, plant, censor, monkeypatch):
    for module in (denials, source):
        monkeypatch.setattr(module, "RETRY_SECONDS", 0.1)
    censor.word, censor.times = b"/later", -1
    gate = await guarded({"x": "lab/later"}, server=censor).keep_up()
    assert len(await deliver(gate, [Report("out/later", b"1")])) == 1
    assert set(gate.sink.problems) == {"subscriptions", "denied topics"}
    censor.times, losses = 0, len(gate.losses)

    async def all_is_well():
        await deliver(gate, [Report("out/later", b"1")])
        return not gate.sink.problems

    await eventually(all_is_well)
    await plant.publish("lab/later", "5")
    assert await gate.values("x", 1) == [5]
    assert len(gate.losses) == losses


async def test_a_message_too_large_for_the_broker_does_not_cost_its_topic(mosquitto, gateway, device):
    """MQTT 3.1.1 has no way to tell a client the limit."""
    broker = mosquitto("allow_anonymous true\nmax_packet_size 2000")
    listener, gate = await device(broker, "out"), await gateway(broker, protocol="3.1.1").keep_up()
    small = numbered("out", 6)
    assert len(await deliver(gate, [*small[:3], Report("out", bytes(3000)), *small[3:]])) == 1
    assert await firsts(listener, 6) == list(range(6))


async def test_denied_subscriptions_cost_only_their_tags(guarded, plant):
    tags = {f"t{n}": f"lab/denied{n}" if n in (3, 11) else f"lab/{n}" for n in range(20)}
    gate = await guarded(tags).start()
    problem = gate.sink.problems["subscriptions"]
    assert "2 of 20 subscriptions: lab/denied11 (the broker closes" in problem
    assert "lab/denied3" in problem
    await gate.stop()
    for n in range(20):
        await plant.publish(tags[f"t{n}"], n)
    gate = await guarded(tags).start()
    await gate.values("t19", 1)
    assert [sample.value for sample in gate.sink.samples] == [n for n in range(20) if n not in (3, 11)]
    assert (gate.sink.problems, gate.sink.drops) == ({"subscriptions": problem}, {})


async def test_forwards_go_on_when_every_subscription_is_denied(guarded, plant):
    gate = await guarded({"x": "denied"}).start()
    assert await gate.telemetry.deliver(numbered("out/{}", 1)) == []
    assert list(gate.sink.problems) == ["subscriptions"]


async def test_a_subscribe_refused_for_its_size_is_shrunk(guarded, device):
    with Aedes(most_filters=8) as broker:
        gate = await guarded({f"t{n}": f"lab/{n}" for n in range(100)}, server=broker).start()
        async with aiomqtt.Client("127.0.0.1", broker.port) as sensor:
            for n in range(100):
                await sensor.publish(f"lab/{n}", n)
        await gate.values("t99", 1)
        assert [sample.value for sample in gate.sink.samples] == list(range(100))
        assert gate.sink.problems == {}
        await gate.stop()


async def test_a_denied_status_topic(guarded, plant):
    gate = await guarded({"x": "lab/x"}, statusTopic="readonly/status").start()
    await plant.publish("lab/x", "1")
    assert await gate.values("x", 1) == [1]
    assert list(gate.sink.problems) == ["status topic"]
    assert "readonly/status: the broker closes" in gate.sink.problems["status topic"]


async def test_a_will_that_the_broker_hangs_up_on(guarded, censor):
    censor.word, censor.times = b"offline", -1
    gate = await guarded({"x": "lab/x"}, server=censor).start()
    assert "last will" in gate.sink.problems["status topic"]
    assert gate.sink.drops == {}


async def test_a_denied_rebirth_request(guarded):
    tags = {group: {"address": f"spBv1.0/{group}/Edge", "metric": "m"} for group in ("readonly", "Plant")}
    gate = await guarded(tags, sparkplug={"rebirthInterval": "10ms"}).keep_up()
    assert "to spBv1.0/readonly/NCMD/Edge, so" in await eventually(
        lambda: gate.sink.problems.get("denied topics")
    )
    assert len(gate.losses) == 2


async def test_a_denied_command_is_unknown_and_costs_nothing_else(guarded, plant):
    tags = {name: {"address": name, "commandTopic": f"out/{name}"} for name in ("readonly", "fan")}
    gate = await guarded(tags).start()
    with pytest.raises(NoReply, match=r"out/readonly.*a topic that they deny"):
        await (await gate.commands.target("readonly")).write(1, unchecked)
    await (await gate.commands.target("fan")).write(2, unchecked)
    assert await plant.payloads(1) == [b"2"]
    assert not gate.task.done()


async def test_probe_names_the_denied_subscription(guarded, plant):
    tags = {"a": "lab/a", "secret": "lab/denied", "b": "lab/b"}
    for topic in tags.values():
        await plant.publish(topic, "1", retain=True)
    findings = await guarded(tags, timeout="1s").inspector.probe([])
    assert [each.subject for each in findings if not each.ok] == ["secret"]
    assert findings[-1].text == "b is 1"
