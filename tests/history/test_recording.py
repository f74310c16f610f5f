"""What the running gateway records, and where it leaves gaps."""

import gc
import weakref

from gateway.history import writer
from gateway.history.queries import open_history
from support.virtual_gateway import PLANT, on_virtual_time, pipeline
from support.virtual_host import MIDNIGHT

QUIET = pipeline("{type: threshold, tags: [plain], above: 1000}")


async def points(site, name):
    pages = site.gateway.history.points(name, MIDNIGHT, site.loop.now().wall)
    return [(round(point.time - MIDNIGHT), point.value) async for page in pages for point in page]


@on_virtual_time
async def test_four_outages_are_four_gaps_for_ever(site):
    await site.start(QUIET)
    for _ in range(4):
        await site.send("plain", 1)
        await site.wait(1000)
        await site.blip("broker")
    await site.send("plain", 1)
    await site.wait(3 * 3600)
    trend = await site.gateway.history.trend("plain", MIDNIGHT, site.loop.now().wall, 20)
    assert [point.value for point in trend.points] == [1, None] * 4 + [1]
    with open_history(site.gateway.config.data_dir) as other:
        assert [each.is_gap for each in other.replay(["plain"], MIDNIGHT, MIDNIGHT + 1500)] == [
            False,
            True,
            False,
        ]


@on_virtual_time
async def test_a_value_holds_no_longer_than_its_max_age(site):
    await site.start(QUIET)
    for _ in range(2):
        await site.send("brief", 1)
        await site.wait(100)
    assert await points(site, "brief") == [(0, 1), (30, None), (100, 1), (130, None)]


@on_virtual_time
async def test_a_tag_has_a_gap_while_it_is_excluded_and_once_it_is_removed(site):
    await site.start(QUIET)
    await site.send("word", 1)
    await site.wait(10)
    await site.reload(QUIET + "history: {exclude: ['w*']}\n")
    await site.send("word", 2)
    await site.wait(10)
    await site.reload(QUIET)
    await site.wait(10)
    await site.reload(QUIET, PLANT.replace("  word:", "  other:"))
    await site.wait(10)
    assert await points(site, "word") == [(0, 1), (10, None), (20, 2), (30, None)]


@on_virtual_time
async def test_a_change_of_scale_is_noted_with_its_time(site):
    await site.start(QUIET)
    await site.send("plain", 1)
    await site.wait(100)
    await site.reload(QUIET, PLANT.replace("address: plain", "address: plain, scale: 0.1"))
    await site.wait(5)
    await site.send("plain", 1)
    stored = await site.gateway.history.tag("plain")
    assert (stored.scale, round(stored.converted_since - MIDNIGHT, -2)) == ((0.1, 0), 100)


@on_virtual_time
async def test_with_every_tag_excluded_there_is_no_file(site):
    await site.start(QUIET + "history: {exclude: '*'}\n")
    await site.send("plain", 1)
    await site.wait(100)
    assert not site.gateway.history.path.exists()


async def test_answering_for_years_leaves_nothing_behind(rig, monkeypatch):
    monkeypatch.setattr(writer, "MOST_BLOBS", 100)
    start = rig.now

    async def dead_references_after(questions):
        for _ in range(questions):
            await rig.history.figures("flow", start, rig.now)
        rig.send("flow", 2.0)
        await rig.wait(60)
        return sum(type(each) is weakref.ref and each() is None for each in gc.get_objects())

    before = await dead_references_after(0)
    assert await dead_references_after(300) < before + 100
    assert (await rig.history.figures("flow", start, rig.now)).count == 2
