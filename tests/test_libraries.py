"""The private members of libraries that docs/architecture.md lists are still what the code takes them for."""

# ruff: noqa: SLF001 (they are what is tested)

import asyncio
import inspect
import re
import sqlite3
import tomllib
import tracemalloc
from importlib.metadata import version
from pathlib import Path

import pytest
import uvicorn
from asyncua import Client, ua
from jinja2.sandbox import SandboxedEnvironment
from packaging.requirements import Requirement
from snap7.async_client import AsyncISOTCPConnection
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from connectors.mqtt.tag_settings import MqttTag
from gateway.backtest.virtual_loop import VirtualLoop
from gateway.backtest.virtual_store import inline_connection
from support.waiting import eventually

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def listed():
    """By library, the file that the architecture page names."""
    section = (ROOT / "docs/architecture.md").read_text().partition("## Private members of libraries")[2]
    return dict(
        re.findall(r"^\| ([a-z][\w-]+) \| `(\S+\.py)` \|", section.partition("\n## ")[0], re.MULTILINE)
    )


def test_each_listed_library_is_held_to_its_minor_version_and_no_other_file_is_let_off():
    lines = sum(PROJECT["project"]["optional-dependencies"].values(), PROJECT["project"]["dependencies"])
    allowed = {each.name: each.specifier for each in map(Requirement, lines)}
    for library in listed().keys() - {"asyncio"}:
        major, minor = map(int, version(library).split(".")[:2])
        assert f"{major}.{minor + 1}" not in allowed[library], library
    ignores = PROJECT["tool"]["ruff"]["lint"]["per-file-ignores"]
    let_off = {path for path, rules in ignores.items() if "SLF001" in rules}
    assert let_off and let_off <= set(listed().values())


async def test_uvicorn_serves_without_its_server_and_shows_which_connections_are_idle():
    may_answer = asyncio.Event()

    async def app(scope, receive, send):
        await may_answer.wait()
        await send({"type": "http.response.start", "status": scope["state"]["status"]})
        await send({"type": "http.response.body"})

    config, state = uvicorn.Config(app, ws="none", lifespan="off", log_config=None), ServerState()
    loop = asyncio.get_running_loop()
    async with await loop.create_server(
        lambda: H11Protocol(config, state, {"status": 204}), "127.0.0.1"
    ) as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        [connection] = await eventually(lambda: state.connections)
        assert connection.connections is state.connections and connection.cycle is None
        writer.write(b"GET / HTTP/1.1\r\nhost: x\r\n\r\n")
        await eventually(lambda: state.tasks)
        assert not connection.cycle.response_complete
        may_answer.set()
        assert await reader.readline() == b"HTTP/1.1 204 No Content\r\n"
        assert connection.cycle.response_complete
        connection.transport.abort()
        await eventually(lambda: not state.connections)
        writer.close()


async def test_asyncua_sends_a_request_without_waiting_and_dates_its_token():
    async with await asyncio.get_running_loop().create_server(asyncio.Protocol, "127.0.0.1") as server:
        client = Client("opc.tcp://{}:{}".format(*server.sockets[0].getsockname()))
        await client.connect_socket()
        protocol = client.uaclient.protocol
        pending = protocol._send_request(ua.ReadRequest(), 1)
        assert isinstance(pending, asyncio.Future) and pending.cancel()
        assert isinstance(protocol._connection.security_token, ua.ChannelSecurityToken)
        assert "CreatedAt" in inspect.getsource(type(protocol._connection))
        client.disconnect_socket()


async def test_snap7_keeps_its_socket_in_a_stream_writer():
    seen = asyncio.get_running_loop().create_future()

    def hang_up(reader, writer):
        seen.set_result(writer)

    async with await asyncio.start_server(hang_up, "127.0.0.1") as server:
        link = AsyncISOTCPConnection(*server.sockets[0].getsockname())
        assert link._writer is None
        dialling = asyncio.create_task(link.connect())
        writer = await eventually(lambda: link._writer)
        assert isinstance(writer, asyncio.StreamWriter)
        dialling.cancel()
        await asyncio.wait([dialling])
        writer.close()
        (await seen).close()


def test_aiosqlite_runs_on_a_loop_that_asyncio_lets_keep_virtual_time(tmp_path):
    loop = VirtualLoop(0.0)

    async def ask_an_hour_later():
        await asyncio.sleep(3600)
        with inline_connection(tmp_path / "a.db") as database:
            [[answer]] = await database.execute_fetchall("SELECT 6 * 7")
            with pytest.raises(sqlite3.OperationalError):
                await database.execute("SELECT nothing")
        return answer, round(loop.time())

    assert loop.run(ask_an_hour_later()) == (42, 3600)


def test_jinja_adds_only_two_arguments_to_a_call():
    added = set()

    class Recording(SandboxedEnvironment):
        def call(self, context, function, /, *args, **kwargs):
            added.update(kwargs)

    Recording().from_string(
        "{% for _ in 'a' %}{{ f() }}{% endfor %}{% block b %}{{ f() }}{% endblock %}"
    ).render()
    assert added == {"_loop_vars", "_block_vars"}


def test_pydantic_takes_a_compacted_model_for_the_one_that_it_made():
    def settings():
        return MqttTag(connection="broker", address="oven/1", unit="°C")

    def size_of_many(finish):
        tracemalloc.start()
        held = [(each := settings(), finish(each)) for _ in range(200)]
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size / len(held)

    plain, first, second = settings(), settings(), settings()
    first.compact()
    second.compact()
    edited = first.model_copy(update={"description": "Zone 1"})
    assert edited.model_fields_set == {"connection", "address", "unit", "description"}
    assert first == second == plain != edited
    assert first.model_dump_json() == plain.model_dump_json()
    assert second.model_dump(exclude_unset=True) == {
        "connection": "broker",
        "address": "oven/1",
        "unit": "°C",
    }
    assert size_of_many(MqttTag.compact) < size_of_many(id) / 4
