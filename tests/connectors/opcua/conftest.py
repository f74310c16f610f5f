import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from connectors.contract import ConnectorError
from connectors.opcua.settings import OpcUaConnection, OpcUaTag
from support.plc import NodePlc, plc  # noqa: F401
from support.sink import RecordingSink
from support.waiting import eventually


class Gateway:
    """Opens and runs connectors as the daemon would, on one data directory."""

    def __init__(self, data_dir):
        self.data_dir = data_dir

    def open(self, url, tags=("Temp", "Setpoint"), **settings):
        """`tags` are names on the PLC, or a map from name to further settings."""
        tags = tags if isinstance(tags, dict) else {name: {} for name in tags}
        tags = {
            name: OpcUaTag.model_validate({"connection": "plc", "address": f"nsu=urn:oven;s={name}"} | extra)
            for name, extra in tags.items()
        }
        defaults = {
            "security": "none",
            "publishingInterval": "20ms",
            "retryInterval": "20ms",
            "timeout": "20s",
        }
        connection = OpcUaConnection.model_validate({"type": "opcua", "url": url} | defaults | settings)
        return connection.open("plc", tags, self.data_dir)

    @asynccontextmanager
    async def running(self, connector):
        sink = RecordingSink()
        task = asyncio.create_task(connector.source.run(sink))

        async def until(check):
            return await eventually(lambda: check() or (task.done() and task.result()))

        async def latest(tag, value):
            await until(lambda: sink.values(tag)[-1:] == [value])
            return [sample for sample in sink.samples if sample.tag.name == tag][-1]

        async def write(tag, value):
            await (await connector.commands.target(tag)).write(value)

        try:
            await until(lambda: sink.subscriptions)
            yield SimpleNamespace(
                **vars(connector), sink=sink, task=task, until=until, latest=latest, write=write
            )
        finally:
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() or isinstance(task.exception(), ConnectorError), task.result()

    def connected(self, *arguments, **settings):
        return self.running(self.open(*arguments, **settings))

    async def refusal(self, *arguments, **settings):
        with pytest.raises(ConnectorError) as caught:
            async with self.connected(*arguments, **settings):
                pass
        return str(caught.value)


@pytest.fixture(scope="session")
def node_plc():
    with NodePlc(tags=1200, items_per_subscription=500) as server:
        yield server


@pytest.fixture
def gateway(tmp_path):
    return Gateway(tmp_path / "data")
