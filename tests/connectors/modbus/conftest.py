from contextlib import asynccontextmanager

import pytest

from connectors.modbus.settings import ModbusConnection, ModbusTag
from support.background import in_background
from support.libmodbus import LibmodbusServer
from support.sink import RecordingSink
from support.waiting import eventually


@pytest.fixture
def device(request):
    with LibmodbusServer(getattr(request, "param", "tcp")) as server:
        yield server


@pytest.fixture
def connector_for(tmp_path):
    """Each tag is an address, or its settings."""

    def build(url, tags, **more):
        usual = {"type": "modbus", "url": url, "polling": "10ms", "timeout": "20s", "baudRate": 115200}
        entries = {name: tag if isinstance(tag, dict) else {"address": tag} for name, tag in tags.items()}
        settings = {
            name: ModbusTag.model_validate({"connection": "c", **tag}) for name, tag in entries.items()
        }
        return ModbusConnection.model_validate(usual | more).open("c", settings, tmp_path)

    return build


@pytest.fixture
def polling(connector_for):
    """Yields the connector and its sink, once every tag has had a sample."""

    @asynccontextmanager
    async def run(url, tags, **more):
        connector, sink = connector_for(url, tags, **more), RecordingSink()
        async with in_background(connector.source.run(sink)):
            await eventually(lambda: all(map(sink.values, tags)))
            yield connector, sink

    return run
