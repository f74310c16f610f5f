"""What goes to disk must follow the new data, not the size of the state. It is counted in bytes of rows."""

import random

import pytest

from connectors.contract import Sample
from gateway.runtime.group_commit import GroupCommit
from support.virtual_gateway import FORWARD, NOTIFY, on_virtual_time, pipeline

TAGS = 200
SAMPLE = "{type: sample, tags: field}"


def buffer(settings, trigger=SAMPLE, end=FORWARD):
    return pipeline(trigger, held=f"{{type: buffer, {settings}, next: end}}", end=end)


@pytest.fixture
def stored(monkeypatch):
    """The bytes of each commit."""
    sizes, store = [], GroupCommit._store

    async def count(commits, statements):
        cells = [cell for _, rows in statements for row in rows for cell in row]
        sizes.extend([sum(len(c) if isinstance(c, bytes | str) else 8 for c in cells)] if cells else [])
        await store(commits, statements)

    monkeypatch.setattr(GroupCommit, "_store", count)
    return sizes


async def send(site, seconds):
    """Every tag once a second. Returns how many seconds' worth have been acknowledged."""
    chance, kept = random.Random(1), []
    tags = [site.plant.maker.named(f"field/t{number}") for number in range(TAGS)]
    for _ in range(seconds):
        wall = site.loop.now().wall
        batch = [Sample(tag, round(chance.gauss(50, 5), 2), "good", wall, wall) for tag in tags]
        site.plant.links["broker"].sink.deliver(batch, lambda: kept.append(True), TAGS)
        await site.wait(1)
    return len(kept)


@pytest.mark.parametrize(
    "pipelines",
    [
        buffer("window: 15m"),
        buffer("window: 15m", "{type: onChange, tags: field}", NOTIFY),
        buffer("window: 15m, by: trigger.tag"),
        buffer("window: 1m, slide: 10s, by: trigger.tag"),
        buffer("maxCount: 25, by: trigger.tag"),
        buffer("window: 15m, emit: samples, by: trigger.tag"),
        pipeline(SAMPLE, few="{type: throttle, interval: 1h, count: 5000, by: trigger.tag}"),
    ],
    ids=["summary", "onChange", "by", "sliding", "maxCount", "samples", "throttle"],
)
@on_virtual_time
async def test_a_sample_costs_a_few_bytes_whatever_is_held(site, stored, pipelines):
    await site.start(pipelines)
    await send(site, 12)
    stored.clear()
    assert await send(site, 30) >= 27
    assert len(stored) <= 12
    assert 0 < sum(stored) < 6 * TAGS * 30


@on_virtual_time
async def test_a_reload_that_edits_a_buffer_keeps_its_log_whole_and_one_that_removes_it_deletes_it(site):
    async def steps_with_logs():
        await site.gateway._commits.flush()
        return [row[0] for row in await site.gateway.store.state.all("SELECT step FROM step_log")]

    await site.start(buffer("window: 15m"))
    await send(site, 10)
    assert len(await steps_with_logs()) > 1
    await site.reload(buffer("window: 14m"))
    await site.reload(buffer("window: 13m"))
    assert await steps_with_logs() == ["held"]
    assert site.step("held")["explanation"].startswith(f"Messages held: {10 * TAGS}.")
    await site.reload("")
    assert await steps_with_logs() == []
