import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

from connectors.contract import ConnectorError, unchecked
from support.sink import RecordingSink
from support.waiting import eventually


@asynccontextmanager
async def running_connector(connector):
    """Yields its sides, its `sink` and ways to wait, once it has subscribed."""
    sink = RecordingSink()
    task = asyncio.create_task(connector.source.run(sink))

    async def until(check):
        return await eventually(lambda: check() or (task.done() and task.result()))

    async def latest(tag, value):
        await until(lambda: sink.values(tag)[-1:] == [value])
        return [sample for sample in sink.samples if sample.tag.name == tag][-1]

    async def write(tag, value):
        await (await connector.commands.target(tag)).write(value, unchecked)

    try:
        await until(lambda: sink.subscriptions)
        yield SimpleNamespace(
            **vars(connector), sink=sink, task=task, until=until, latest=latest, write=write
        )
    finally:
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() or isinstance(task.exception(), ConnectorError), task.result()
