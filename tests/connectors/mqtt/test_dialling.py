"""Logins, TLS, WebSocket and the choice of protocol version."""

import asyncio
import subprocess
import sys
from types import SimpleNamespace

import aiomqtt
import mqtt5
import pytest

from connectors.contract import ConnectorError, LinkDown, Report, unchecked
from support.certificates import Authority
from support.programs import free_port, need
from support.waiting import eventually


async def loops_back(gate):
    await gate.start()
    assert await gate.telemetry.deliver([Report("x", b"1"), Report("x", b"a" * 6_000)]) == []
    return await gate.values("x", 2) == [1, "a" * 6_000]


@pytest.fixture
def password_file(tmp_path):
    need("mosquitto")
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "pw", "gw", "sésame"], check=True)
    return tmp_path / "pw"


async def test_password(mosquitto, gateway, password_file, monkeypatch, protocol):
    broker = mosquitto(f"password_file {password_file}")
    gate = gateway(broker, {"x": "x"}, protocol=protocol, username="gw", password={"env": "BROKER_PASSWORD"})
    monkeypatch.setenv("BROKER_PASSWORD", "wrong")
    with pytest.raises(LinkDown, match="check the login"):
        await gate.start()
    monkeypatch.setenv("BROKER_PASSWORD", "sésame")
    assert await loops_back(gate)


@pytest.mark.parametrize("scheme", ["mqtts", "wss"])
async def test_tls_with_a_private_authority_and_a_client_certificate(
    mosquitto, gateway, tmp_path, protocol, scheme
):
    authority = Authority(tmp_path)
    served, key = authority.issue("broker")
    listener = "protocol websockets\nsocket_domain ipv4\n" if scheme == "wss" else ""
    port = free_port()
    broker = mosquitto(
        f"allow_anonymous true\nlistener {port} 127.0.0.1\n{listener}"
        f"cafile {authority.certificate}\ncertfile {served}\nkeyfile {key}\nrequire_certificate true"
    )
    await eventually(lambda: " running" in broker.log.read_text())
    own, own_key = authority.issue("gateway", password=b"secret")
    (tmp_path / "secret").write_text("secret")
    tls = {
        "ca": authority.certificate,
        "certificate": own,
        "key": own_key,
        "keyPassword": {"file": tmp_path / "secret"},
    }

    def gate(host="127.0.0.1", timeout="5s", **changes):
        url = f"{scheme}://{host}:{port}"
        return gateway(broker, {"x": "x"}, url=url, protocol=protocol, timeout=timeout, tls=tls | changes)

    for untrusting in gate(ca=Authority(tmp_path, "other").certificate), gate(ca=None), gate("localhost"):
        with pytest.raises(LinkDown, match="not trusted"):
            await untrusting.start()
    with pytest.raises(ConnectorError, match="keyPassword"):
        await gate(keyPassword=None).start()
    with pytest.raises(LinkDown):
        await gate(timeout="200ms", certificate=None, key=None, keyPassword=None).start()
    assert await loops_back(gate())


async def test_websocket(mosquitto, gateway, protocol):
    broker = mosquitto(websocket=True)
    await eventually(lambda: " running" in broker.log.read_text())
    assert await loops_back(
        gateway(broker, {"x": "x"}, url=f"ws://127.0.0.1:{broker.websocket_port}", protocol=protocol)
    )
    with pytest.raises(LinkDown, match="scheme"):
        await gateway(broker, url=f"ws://127.0.0.1:{broker.port}", timeout="100ms").start()


AMQTT = """
import asyncio, sys
from amqtt.broker import Broker

async def serve():
    await Broker({
        "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{sys.argv[1]}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }).start()
    print(flush=True)
    await asyncio.Event().wait()

asyncio.run(serve())
"""


async def test_a_broker_without_mqtt_5_is_spoken_to_in_3_1_1(gateway, device, stack):
    broker = SimpleNamespace(port=free_port())
    command = [sys.executable, "-c", AMQTT, str(broker.port)]
    process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
    stack.push_async_callback(process.communicate)
    stack.callback(process.kill)
    await process.stdout.readline()
    with pytest.raises(LinkDown, match="protocol"):
        await gateway(broker, protocol=5).start()
    gate = gateway(broker, {"x": {"address": "x", "commandTopic": "x/set"}})
    assert await loops_back(gate)
    assert not any(sample.replayed for sample in gate.sink.samples)
    valve = await device(broker, "x/set", protocol=aiomqtt.ProtocolVersion.V311)
    await (await gate.commands.target("x")).write(5, unchecked)
    assert await valve.payloads(1) == [b"5"]


async def test_refused_subscriptions_and_malformed_messages_cost_only_themselves(gateway, stack):
    """Mosquitto's access file never refuses a subscription, so this broker is scripted, a byte at a time."""
    codes = [mqtt5.SubAckReasonCode.GRANTED_QOS_AT_LEAST_ONCE, mqtt5.SubAckReasonCode.NOT_AUTHORIZED]
    unknown_property = b"\x32\x08\x00\x01a\x00\x07\x02\x7f\x00"
    answers = asyncio.Queue()

    async def serve(reader, writer):
        await reader.read(1000)
        writer.write(mqtt5.ConnAckPacket(session_expiry_interval=3600).write())
        subscribe, _ = mqtt5.read(memoryview(await reader.read(1000)))
        suback = mqtt5.SubAckPacket(subscribe.packet_id, codes).write()
        writer.write(suback)
        round_trip, _ = mqtt5.read(memoryview(await reader.read(1000)))
        answer = mqtt5.UnsubAckPacket(round_trip.packet_id, [mqtt5.UnsubAckReasonCode.SUCCESS]).write()
        for byte in answer + unknown_property + mqtt5.PublishPacket("a", b"1" * 200).write():
            writer.write(bytes([byte]))
            await asyncio.sleep(0)
        answers.put_nowait(await reader.read(4))
        writer.close()

    server = SimpleNamespace(port=free_port())
    await stack.enter_async_context(await asyncio.start_server(serve, "127.0.0.1", server.port))
    gate = await gateway(server, {"a": "a", "b": "b"}, statusTopic=None).start()
    assert "1 of 2 subscriptions: b (not authorized" in gate.sink.problems["subscriptions"]
    assert "set sessionExpiry: 3600s" in gate.sink.problems["session expiry"]
    assert await answers.get() == mqtt5.PubAckPacket(7).write()
    assert await gate.values("a", 1) == [int("1" * 200)]
    assert gate.sink.drops == {"malformed message": 1}
