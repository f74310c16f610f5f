import pytest

from connectors.s7.settings import S7Connection, S7Tag
from gateway.sim.s7_cpu import S7Cpu
from support.connector import running_connector
from support.programs import free_port
from support.s7 import S7Relay, Snap7Server

SIZES = {"DB1": 2000, "DB2": 10, "M": 16, "I": 16, "Q": 16} | {f"DB{number}": 8 for number in range(100, 150)}


@pytest.fixture(scope="module")
def shared_server():
    with Snap7Server(**SIZES) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """The C library's server, in RUN, with a PDU of 240 bytes and its first blocks cleared."""
    shared_server.put("DB1", 0, bytes(SIZES["DB1"]))
    shared_server.tell("set_mode", 8)
    shared_server.tell("writes")
    return shared_server


@pytest.fixture
async def relay(server):
    async with S7Relay(server.port) as running:
        yield running


@pytest.fixture
async def cpu():
    """The simulated CPU, for the refusals that the C server never gives."""
    async with S7Cpu(free_port(), DB1=bytearray(300), DB2=bytearray(10)) as running:
        yield running


@pytest.fixture
def connector_for(tmp_path):
    def open_connector(url, tags, **settings):
        """`tags` maps each name to an address, or to the tag's settings."""
        tags = {name: {"address": tag} if isinstance(tag, str) else tag for name, tag in tags.items()}
        usual = {"type": "s7", "url": url, "polling": "10ms", "timeout": "20s"}
        parsed = {name: S7Tag.model_validate({"connection": "press"} | tag) for name, tag in tags.items()}
        return S7Connection.model_validate(usual | settings).open("press", parsed, tmp_path)

    return open_connector


@pytest.fixture
def connected(connector_for):
    return lambda *arguments, **settings: running_connector(connector_for(*arguments, **settings))
