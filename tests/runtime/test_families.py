"""Topics with a serial number in them: a full family forgets its longest-silent members."""

import gc

import pytest

from connectors.contract import Sample, Tag
from gateway.api.tag_index import TagIndex
from gateway.core.identity import OWNER
from support.alarms import TELL, alarm_config, site_with
from support.virtual_gateway import PLANT, on_virtual_time, pipeline
from support.waiting import eventually

LIMIT = 20
SMALL = PLANT.replace('["out/#"]}', f'["out/#"], maxTagsPerFamily: {LIMIT}}}').replace(
    '"field/#"', '"field/#", maxAge: 30d'
)
HIGH = "{type: threshold, tags: [field], above: 100}"
TRIGGERS = [
    "{type: threshold, tags: [field], above: 100, repeat: 30d, leadUp: 1m}",
    "{type: threshold, tags: [field], above: 100, onDelay: 30d}",
    "{type: onChange, tags: [field], heartbeat: 30d}",
    "{type: sample, tags: [field]}",
    "{type: silence, tags: [field], for: 3s}",
    "{type: silence, tags: [field], for: 30d}",
    "{type: anomaly, tags: [field]}",
]


async def begin(site, pipelines, plant=SMALL):
    await site.start("")
    await site.reload(pipelines, plant)


async def parts(site, numbers, value=150, **flags):
    for number in numbers:
        await site.send(f"field/serial-{number:03}", value, **flags)
        await site.wait(1)


def members(site):
    return sorted(sample.tag.name[6:] for sample in site.gateway.tags if sample.tag.entry == "field")


async def told(site):
    await site.wait(3700)
    return [(n.title, n.text) for n in await site.gateway.notifier.feed(OWNER, limit=1000)][::-1]


async def saved_keys(site):
    await site.wait(70)
    return sorted(row["key"] for row in await site.gateway.store.state.all("SELECT key FROM step_state"))


def mentions(root, text):
    """Whether `text` can be reached from `root` through containers and the project's own objects."""
    seen, waiting = set(), [root]
    while waiting:
        each = waiting.pop()
        if isinstance(each, Sample | Tag):
            each = each.name if isinstance(each, Tag) else each.tag.name
        if isinstance(each, str) and text == each and each is not text:  # a task leads to the test's own
            return True
        if id(each) not in seen and not isinstance(each, type) and "backtest" not in type(each).__module__:
            seen.add(id(each))
            is_function = hasattr(each, "__closure__") and not hasattr(each, "__self__")
            referents = [*each] if type(each) is dict else []
            waiting += (each.__closure__ or ()) if is_function else referents + gc.get_referents(each)
    return False


@pytest.mark.parametrize("trigger", TRIGGERS)
@on_virtual_time
async def test_nothing_is_left_of_a_forgotten_member(site, trigger):
    await begin(site, pipeline(trigger))
    await parts(site, range(LIMIT), initial=True)
    assert mentions(site.gateway, "field/serial-003")
    await parts(site, range(LIMIT, 3 * LIMIT), initial=True)
    assert members(site) == [f"serial-{number:03}" for number in range(2 * LIMIT, 3 * LIMIT)]
    assert set(await saved_keys(site)) <= {f"field/{name}" for name in members(site)}
    assert not mentions(site.gateway, "field/serial-003")
    assert "INTERNAL_ERROR" not in site.step()["dropped"]


@on_virtual_time
async def test_every_new_part_raises_its_alarm_and_people_hear_of_those_forgotten(site):
    await begin(site, pipeline(HIGH))
    await parts(site, range(LIMIT), value=50)
    await parts(site, range(LIMIT, 2 * LIMIT + 3))
    assert site.runs() == LIMIT + 3
    notices = [notice for notice in await told(site) if "forgotten" in notice[0]]
    alarms = [notice for notice in notices if "alarm" in notice[0]]
    assert [title for title, _ in alarms] == [
        "Pipeline p: 1 open alarm forgotten",
        "Pipeline p: 2 more open alarms forgotten",
    ]
    assert alarms[0][1].startswith("field/serial-020: forgotten to make room")
    assert notices[0][0] == "Family field: 1 silent tag forgotten"
    assert sum(int(title.split()[2]) for title, _ in notices) == LIMIT + 3 + 3


@on_virtual_time
async def test_a_member_that_speaks_or_is_named_stays_through_an_outage(site):
    await begin(site, pipeline("{type: threshold, tags: [field, field/named], above: 100}"))
    await site.send("field/named", 1)
    await site.send("field/steady", 150)
    await parts(site, range(LIMIT - 2), value=1)
    await site.send("field/steady", 150)
    await site.blip("broker")
    await parts(site, range(100, 105), value=1)
    assert {"named", "steady", "serial-005"} <= set(members(site))
    assert "serial-004" not in members(site)
    await site.send("field/steady", 150)
    assert site.runs() == 1


@on_virtual_time
async def test_a_forgotten_member_that_speaks_again_is_new(site):
    await begin(site, pipeline(HIGH))
    index = TagIndex(site.gateway.tags, site.gateway.current_config)
    await parts(site, range(LIMIT))
    assert index.find("serial-000")
    await parts(site, [LIMIT])
    assert not index.find("serial-000")
    await parts(site, [0])
    assert (site.runs(), len(members(site))) == (LIMIT + 2, LIMIT)


@on_virtual_time
async def test_state_saved_for_members_that_never_return_is_bounded(site):
    await begin(site, pipeline(HIGH))
    for turn in range(4):
        await parts(site, range(100 * turn, 100 * turn + 15))
        await site.reload(pipeline(HIGH), SMALL.replace("maxAge: 30d", f"maxAge: {turn + 1}d"))
    assert members(site) == []
    assert await saved_keys(site) == [f"field/serial-{n}" for n in (*range(210, 215), *range(300, 315))]
    await parts(site, range(500, 501 + LIMIT))
    assert await saved_keys(site) == [f"field/{name}" for name in members(site)]
    assert sum(int(title.split()[2]) for title, _ in await told(site) if "open alarm" in title) == 61


@on_virtual_time
async def test_a_family_stays_bounded_while_its_device_is_not_live(site):
    rule = "liveWhen: {changing: plain, within: 5s}, maxTagsPerFamily"
    await begin(site, pipeline(HIGH), SMALL.replace("maxTagsPerFamily", rule))
    await site.wait(10)
    await parts(site, range(5 * LIMIT))
    assert (site.runs(), len(members(site))) == (0, LIMIT)
    await site.send("plain", 1)
    await site.send("plain", 2)
    assert (site.runs(), len(members(site))) == (LIMIT, LIMIT)


async def test_over_mqtt_each_of_many_more_parts_than_fit_raises_its_alarm(tmp_path, broker):
    connections = {"broker": {"type": "mqtt", "url": broker.url, "maxTagsPerFamily": LIMIT}}
    config = alarm_config(broker, None, {"tell": TELL}, connections=connections)
    async with site_with(tmp_path, broker, config) as site:
        await site.send(*range(5 * LIMIT))
        await site.reaches(succeeded=5 * LIMIT)
        locate = site.gateway.connections.links["broker"].connector.locator.locate
        await eventually(lambda: len(site.gateway.tags) == LIMIT)
        assert (locate("m/0"), locate("m/99").address) == (None, "m/99")


QUIET = pipeline("{type: silence, tags: [field], for: 30s}")
EDITED = SMALL.replace("maxAge: 30d", "maxAge: 20d")


@pytest.mark.parametrize(
    ("watching", "plant", "silent"),
    [
        (QUIET, EDITED, ["field/dead"]),
        (QUIET.replace("30s", "29s"), EDITED, ["field/dead"]),
        (QUIET.replace("[field]", "['field/a*']"), EDITED, []),
        (QUIET, EDITED.replace("field/#", "field/alive/#"), []),
    ],
)
@on_virtual_time
async def test_a_silent_member_is_missed_after_a_reload_if_it_is_still_watched(site, watching, plant, silent):
    await begin(site, QUIET)
    await site.send("field/dead", 1)
    await site.send("field/alive", 1)
    await site.reload(watching, plant)
    for _ in range(4):
        await site.wait(10)
        await site.send("field/alive", 1)
    assert [result["tag"] for result in site.results()] == silent
