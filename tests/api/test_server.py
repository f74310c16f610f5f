import asyncio
import ipaddress
import signal
import socket
import ssl
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.api import server
from gateway.api.request_filter import LARGEST_BODY
from gateway.api.users import Users
from gateway.core.failure import Failure
from gateway.core.local_socket import SOCKET_FILE, short_name
from support.api import PASSWORD, log_in, over_socket, over_tcp
from support.gateway import running, start
from support.programs import free_port
from support.waiting import eventually


def http(more=""):
    return f'http: {{listen: "127.0.0.1:{free_port()}", {more}}}'


def write_certificate(folder):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=gate"),
        datetime.now(UTC),
    )
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1)
        )
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "gate.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "gate.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


async def test_the_socket_is_private_even_on_a_long_path_and_is_cleared_away(tmp_path):
    path = tmp_path / ("long" * 40) / SOCKET_FILE
    path.parent.mkdir()
    path.touch()  # as a crash leaves it
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    async with running(tmp_path, f"dataDir: {path.parent}") as gateway:
        assert path.stat().st_mode & 0o777 == 0o600
        assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        with short_name(path) as name:
            async with over_socket(gateway, name) as owner:
                assert (await owner.get("/api/status")).json()["ready"]
    assert not path.exists()


async def test_a_port_in_use_is_explained(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as other,
        pytest.raises(Failure, match="another program is using"),
    ):
        async with running(tmp_path, f'http: {{listen: "127.0.0.1:{other.getsockname()[1]}"}}'):
            pass


async def test_tls(tmp_path):
    write_certificate(tmp_path)
    trust = ssl.create_default_context(cafile=tmp_path / "gate.crt")
    async with running(tmp_path, http("tls: {certificate: gate.crt, key: gate.key}")) as gateway:
        await Users(gateway.store).add("ops", PASSWORD, [])
        async with over_tcp(gateway, verify=trust) as client:
            cookie = (await log_in(client, "ops")).headers["set-cookie"]
            assert cookie.startswith("__Host-") and "Secure" in cookie
            assert (await client.get("/api/session")).json()["name"] == "ops"


async def test_a_wrong_key_is_explained(tmp_path):
    write_certificate(tmp_path)
    with pytest.raises(Failure, match="a PEM certificate and its key"):
        async with running(tmp_path, http("tls: {certificate: gate.crt, key: gate.crt}")):
            pass


async def test_it_answers_only_to_its_own_names(tmp_path):
    ours = ["localhost:1", "127.0.0.1", "[::1]:8080", "gate.test", "ALIAS.test:8443"]
    others = ["elsewhere.test", "gate.test.elsewhere.test", "127.0.0.1.elsewhere.test", "[", ""]
    config = http('publicUrl: "https://gate.test", hosts: [alias.test]')
    async with running(tmp_path, config) as gateway, over_tcp(gateway) as client:
        found = {host: (await client.get("/", headers={"host": host})).status_code for host in ours + others}
    assert found == dict.fromkeys(ours, 200) | dict.fromkeys(others, 400)


@pytest.mark.parametrize(("behind_proxy", "expected"), [("true", 200), ("false", 429)])
async def test_a_forwarded_address_counts_only_behind_a_proxy(tmp_path, behind_proxy, expected):
    async with (
        running(tmp_path, http(f"behindTlsProxy: {behind_proxy}")) as gateway,
        over_tcp(gateway) as client,
    ):
        await Users(gateway.store).add("ops", PASSWORD, [])
        client.headers["x-forwarded-for"] = "192.0.2.2, 192.0.2.1"
        await asyncio.gather(*(log_in(client, "ops", "wrong") for _ in range(5)))
        client.headers["x-forwarded-for"] = "192.0.2.2"
        assert (await log_in(client, "ops")).status_code == expected


async def test_every_answer_has_the_policy_and_every_error_one_shape(tmp_path):
    async def endless():
        for _ in range(3):
            yield b" " * (LARGEST_BODY // 2)

    json = {"content-type": "application/json"}
    async with running(tmp_path, "") as gateway, over_socket(gateway) as client:
        replies = {
            "NOT_FOUND": await client.get("/docs"),
            "WRONG_METHOD": await client.delete("/api/status"),
            "INVALID_INPUT": await client.post("/api/writes/stop", content="{", headers=json),
            "UNKNOWN_HOST": await client.get("/", headers={"host": "elsewhere.test"}),
            "TOO_LARGE": await client.post("/api/login", content=endless(), headers=json),
        }
        for code, reply in replies.items():
            assert reply.json()["error"]["code"] == code
            assert "default-src 'none'" in reply.headers["content-security-policy"]
        declared = await client.post("/api/login", content=b" " * (LARGEST_BODY + 1), headers=json)
        assert declared.json()["error"]["code"] == "TOO_LARGE"
        assert "unsafe" not in (await client.get("/")).headers["content-security-policy"]
        assert "/api/approvals/{id}/approve" in (await client.get("/api/openapi.json")).json()["paths"]


async def test_a_request_that_is_being_held_ends_quietly_at_a_stop(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(server, "GRACE", 0.01)
    config = "pipelines: {ask: {trigger: {type: manual}, nodes: {check: {type: review}}}}"
    async with AsyncExitStack() as clients:
        async with running(tmp_path, config) as gateway:
            owner, listeners = (
                await clients.enter_async_context(over_socket(gateway)),
                len(gateway.runs.on_ended),
            )
            held = asyncio.create_task(owner.get(f"/api/runs/{await start(gateway, 'ask')}?wait=600"))
            await eventually(lambda: len(gateway.runs.on_ended) > listeners)
        with pytest.raises(httpx2.TransportError):
            await held
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


async def test_silent_connections_keep_nobody_out_and_do_not_hold_up_a_stop(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "MOST_CONNECTIONS", 3)
    async with running(tmp_path, "") as gateway, over_tcp(gateway) as client:
        silent = [await asyncio.open_connection("127.0.0.1", gateway.config.http.port) for _ in range(6)]
        assert (await client.get("/healthz")).status_code == 200
        ends = [asyncio.create_task(reader.read()) for reader, _ in silent]
        await eventually(lambda: sum(end.done() for end in ends) >= 4)
    assert await asyncio.gather(*ends) == [b""] * 6
    for _, writer in silent:
        writer.close()
