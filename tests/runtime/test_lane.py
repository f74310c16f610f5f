"""What the stream lane says of samples and steps, and what it writes to disk."""

import json
from contextlib import asynccontextmanager

import pytest

from gateway.core.message import plain
from support.calculating import calculating, tags
from support.virtual_gateway import FORWARD, NOTIFY, PLANT, on_virtual_time, pipeline

HOUR = 3600


def cause(site, tag):
    return plain(site.gateway.tags.get(tag)).get("cause")


@on_virtual_time
async def test_a_bad_tag_and_its_trigger_give_the_cause(site):
    await site.start(pipeline("{type: onChange, tags: brief}", out=FORWARD))
    assert cause(site, "brief") == "no sample has come yet"
    await site.send("brief", 1)
    assert cause(site, "brief") is None
    await site.wait(31)
    assert site.results()[-1]["cause"] == "no sample within its maxAge of 30 s"
    assert site.step()["explanation"].startswith("brief is bad (no sample within its maxAge of 30 s).")
    site.plant.links["broker"].cut()
    await site.wait(1)
    assert cause(site, "brief") == "the link to broker is down: the scenario has cut the connection"
    assert cause(site, "plain") == cause(site, "brief")
    site.plant.links["broker"].mend()
    await site.wait(4)
    assert cause(site, "brief") == "no sample has come since the link came up"
    assert len(site.sent) == 2


@on_virtual_time
async def test_a_trigger_on_a_family_with_no_member_knows_that_its_link_is_down(site):
    await site.start(pipeline("{type: sample, tags: field}", out=FORWARD))
    site.plant.links["broker"].cut()
    await site.wait(1)
    assert site.step()["explanation"].startswith("The link to broker is down (the scenario has cut")


@on_virtual_time
async def test_a_pipeline_that_reloads_leave_alone_gets_each_sample_and_each_new_tag(site):
    pipelines = pipeline("{type: sample, tags: 'pla*'}", out=FORWARD)
    await site.start(pipelines)
    await site.send("plain", 1)
    await site.reload(pipelines)
    await site.send("plain", 2)
    await site.reload(pipelines, PLANT + "  plate: {connection: plc, address: 'nsu=urn:line;s=Plate'}\n")
    assert site.step()["explanation"].startswith("plate is bad")
    await site.send("plain", 3)
    assert [result["value"] for result in site.results()] == [1, 2, 3]
    assert site.step()["in"] == 3


@on_virtual_time
async def test_a_tag_calculated_from_a_member_of_a_family_knows_that_its_link_is_down(site):
    doubled = """  doubled: {expr: '$tags["field/a"].value * 2'}\n"""
    await site.start(doubled + pipeline("{type: sample, tags: doubled}", out=FORWARD))
    await site.send("field/a", 1)
    site.plant.links["broker"].cut()
    await site.wait(1)
    assert site.step()["explanation"].startswith("The link to broker is down")


@on_virtual_time
async def test_each_branch_is_counted(site):
    test = "{type: condition, if: 'trigger.value > 10', next: out}"
    await site.start(pipeline("{type: sample, tags: plain}", test=test, out=FORWARD))
    for value in [*range(7), "text"]:
        await site.send("plain", value)
    assert site.step("test").items() >= {"branches": {"true": 0, "false": 7}, "stopped": 7}.items()
    assert site.step("test")["failing"]
    await site.send("plain", 11)
    assert site.step("test").items() >= {"branches": {"true": 1, "false": 7}, "failing": None}.items()
    assert (site.step("out")["branches"], site.step("out")["stopped"]) == ({}, 0)


@pytest.mark.parametrize(
    ("tag", "node", "more", "age", "is_old"),
    [
        ("dated", NOTIFY, "", HOUR, True),
        ("dated", NOTIFY, "", 290, False),
        ("dated", NOTIFY, "maxAge: 2h", HOUR, False),
        ("dated", FORWARD, "", HOUR, False),
        ("brief", FORWARD, "", 40, True),
        ("brief", NOTIFY, "", 31, False),
        ("brief", NOTIFY, "maxAge: 10s", 20, True),
        ("word", NOTIFY, "", 24 * HOUR, False),
    ],
)
@on_virtual_time
async def test_a_sample_too_old_by_its_own_time_is_old_news(site, tag, node, more, age, is_old):
    await site.start(pipeline(f"{{type: sample, tags: {tag}}}", more, node=node))
    await site.send(tag, 1, age=age)
    [(_, message)] = site.sent
    assert message.origin.replayed == site.gateway.tags.get(tag).replayed == is_old
    assert ("sample times" in site.problems()) == is_old


@pytest.mark.parametrize(("age", "text"), [(HOUR, "3,600 s after its own time"), (-HOUR, "3,600 s ahead")])
@on_virtual_time
async def test_a_wrong_clock_is_a_problem_until_it_is_right(site, age, text):
    await site.start("")
    await site.send("brief", 1, age=age)
    await site.wait(60)
    assert text in site.problems()["sample times"]
    await site.send("brief", 1, age=0.1)
    assert site.problems() == {}


@on_virtual_time
async def test_an_old_retained_message_is_no_sign_of_a_wrong_clock(site):
    await site.start("")
    await site.send("brief", 1, age=HOUR, replayed=True, retained=True)
    assert site.problems() == {}


@pytest.mark.parametrize("kind", ["onChange", "sample"])
@pytest.mark.parametrize(
    "between",
    [
        "{type: condition, if: 'true', next: tell}",
        "{type: throttle, interval: 1h, next: tell}",
        "{type: buffer, window: 2s, next: tell}",
        "{type: buffer, maxCount: 1, next: tell}",
    ],
)
@on_virtual_time
async def test_only_a_real_change_gets_through_a_stream_node_to_a_run(site, kind, between):
    await site.start(pipeline(f"{{type: {kind}, tags: word}}", between=between, tell=NOTIFY))
    await site.send("word", 7, initial=True)
    for _ in range(2):
        await site.blip("plc")
        await site.send("word", 7, initial=True)
    await site.wait(5)
    assert site.runs() == 0
    await site.send("word", 8)
    await site.wait(5)
    assert site.runs() == 1


async def saved(site):
    return {
        row["key"]: row["saved"] for row in await site.gateway.store.state.all("SELECT * FROM step_state")
    }


@pytest.mark.parametrize(
    ("trigger", "node"),
    [("{type: onChange, tags: [word, plain]}", FORWARD), ("{type: sample, tags: plain}", NOTIFY)],
)
@on_virtual_time
async def test_nothing_is_remembered_where_nothing_needs_it(site, trigger, node):
    await site.start(pipeline(trigger, node=node))
    for value in range(3):
        await site.send("word", value, initial=not value)
        await site.send("plain", value)
    await site.wait(120)
    assert site.sent
    assert await saved(site) == {}


@on_virtual_time
async def test_a_value_that_starts_no_run_waits_for_the_disk_unless_it_ends_one_that_did(site):
    test = "{type: condition, if: 'trigger.value == 4', next: tell}"
    await site.start(pipeline("{type: onChange, tags: plain}", test=test, tell=NOTIFY))
    await site.send("plain", 4)
    assert (await saved(site))["plain"].startswith(b"[4,")
    await site.send("plain", 0)
    await site.wait(1.1)
    for value in range(10, 50):
        await site.send("plain", value)
        await site.wait(1)
        assert (await saved(site))["plain"].startswith(b"[0,")
    await site.wait(30)
    assert (await saved(site))["plain"].startswith(b"[49,")


@on_virtual_time
async def test_no_commit_holds_a_run_without_its_value_or_a_value_without_its_run(site):
    """So a crash at any moment neither repeats an event nor loses one."""
    await site.start(pipeline("{type: onChange, tags: word}"))
    state, seen = site.gateway.store.state, set()
    transaction = state.transaction

    @asynccontextmanager
    async def inspected(*args):
        async with transaction(*args) as opened:
            yield opened
        value, _ = json.loads((await saved(site)).get("word", "[0, 0]"))
        seen.add((value, len(await state.all("SELECT 1 FROM runs"))))

    state.transaction = inspected
    for value in range(6):
        await site.send("word", value, initial=not value)
        await site.wait(value / 2)
    assert seen - {(0, 0)} == {(value, value) for value in range(1, 6)}


@pytest.mark.parametrize("late", [40, 180])
@on_virtual_time
async def test_a_fast_clock_does_not_make_a_bridges_backlog_pass_for_new(site, late):
    await site.start(pipeline("{type: sample, tags: brief}"))
    await site.send("brief", 1, age=-180.5)
    await site.wait(late + 5)
    await site.reload(pipeline("{type: sample, tags: [brief, plain]}"))
    await site.send("brief", 2, age=late - 180.5)
    assert site.gateway.tags.get("brief").replayed
    await site.send("brief", 3, age=20 - 180.5)
    sample = site.gateway.tags.get("brief")
    assert site.gateway.tags.clocks.age(sample) == pytest.approx(20, abs=0.01) and not sample.replayed


@on_virtual_time
async def test_a_fast_clock_that_is_put_right_is_soon_believed(site):
    await site.start(pipeline("{type: sample, tags: brief}"))
    await site.send("brief", 1, age=-50)
    for _ in range(3):
        await site.wait(20)
        await site.send("brief", 1, age=0.1)
    assert not site.gateway.tags.get("brief").replayed


@on_virtual_time
async def test_a_sample_from_far_ahead_is_old_news_until_its_clock_is_known(site):
    await site.start(pipeline("{type: sample, tags: brief}"))
    for age, pause in (-100, 0), (-140, 0), (-180, 5), (-180.2, 20), (-180.2, 20), (-180, 0):
        await site.send("brief", 1, age=age)
        await site.wait(pause)
    assert [message.origin.replayed for _, message in site.sent] == [True] * 3 + [False] * 3


@calculating
async def test_a_fast_clock_is_still_known_after_a_restart(site):
    await site.start(config := tags(c="@a") + pipeline("{type: sample, tags: dated}", "maxAge: 30s"))
    await site.send("dated", 1, age=-180)
    await site.restart(config, after=200)
    await site.send("dated", 2, age=170 - 180)
    assert site.tag("dated").replayed
