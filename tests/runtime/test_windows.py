"""Buffers in the whole gateway: what feeds them, batches, and what a reload, restart or crash does."""

import json
import sqlite3
from contextlib import closing

import pytest

from support.calculating import calculating, tags
from support.virtual_gateway import FORWARD, NOTIFY, PLANT, on_virtual_time, pipeline

C = tags(c="@a")
"""The rig wants one calculated tag."""
BATCH = """batch: '$tags["a"].value'"""


def config(settings, trigger="{type: sample, tags: [a, b]}", test=None):
    before = {"check": f"{{type: condition, if: '{test}', next: held}}"} if test else {}
    return C + pipeline(trigger, **before, held=f"{{type: buffer, {settings}, next: tell}}", tell=NOTIFY)


def watch(site):
    """What the buffer sends from now until it is replaced."""
    sent = []
    site.gateway.live["p"].steps["held"].taps.append(sent.append)
    return sent


def explanation(site):
    return site.gateway.pipelines()[0]["nodes"]["held"]["explanation"]


def figures(message, tag, *keys):
    return [message.result["tags"][tag][key] for key in keys]


async def play(site, *steps):
    for step in steps:
        await (site.set(**step) if isinstance(step, dict) else site.wait(step))


@pytest.mark.parametrize("more", ["", ", leadUp: 1m", ", heartbeat: 7s"])
@calculating
async def test_behind_on_change_the_time_with_the_link_down_is_left_out(site, more):
    await site.start(config("window: 100s", f"{{type: onChange, tags: b, deadband: 1{more}}}"))
    sent = watch(site)
    await play(site, {"b": 10.0}, 30, {"b": 10.5}, 15)
    await site.blip("plc")
    await play(site, {"b": 40.0}, 60)
    [mean, covered], down = figures(sent[0], "b", "mean", "covered"), sent[0].result["linkDownSeconds"]
    assert 0 < down <= 5
    assert covered == pytest.approx(1 - down / 100, abs=0.001)
    assert mean == pytest.approx((10 * (50 - down) + 40 * 50) / (100 - down), abs=0.2)


@calculating
async def test_silence_after_a_steady_pace_is_a_gap_only_behind_a_broker(site):
    await site.start(config("window: 100s", "{type: sample, tags: [a, c, m]}"))
    sent = watch(site)
    await play(site, *[{"a": 10.0, "m": 10.0}, 2] * 20, 60)
    assert [figures(sent[0], tag, "covered") for tag in "acm"] == [[1], [1], [0.4]]


@calculating
async def test_a_condition_that_hides_a_sample_ends_the_value_before_it(site):
    await site.start(config("window: 100s", test='trigger.quality == "good" and trigger.value > 5'))
    sent = watch(site)
    await play(site, {"b": 10.0}, 10, {"b": 0.0}, 40, {"b": 40.0}, 20, {"b": None}, 30)
    assert figures(sent[0], "b", "mean", "covered") == [30, 0.3]


@calculating
async def test_what_a_set_makes_of_a_sample_holds_until_it_fails(site):
    double = "{type: set, values: {twice: '{{ trigger.value * 2 }}'}, next: held}"
    await site.start(
        C + pipeline("{type: sample, tags: b}", made=double, held="{type: buffer, window: 100s}")
    )
    sent = watch(site)
    await play(site, {"b": 1.0}, 30, {"b": 5.0}, 10, {"b": None}, 60)
    assert figures(sent[0], "made.twice", "mean", "covered") == [4, 0.4]


@calculating
async def test_findings_do_not_hold(site):
    await site.start(config("window: 100s", "{type: threshold, tags: b, above: 50}"))
    sent = watch(site)
    await play(site, {"b": 90.0}, 1, {"b": 10.0}, 99)
    assert figures(sent[0], "b", "mean") == [50]
    assert "covered" not in sent[0].result["tags"]["b"]


@pytest.mark.parametrize(("watched", "covered"), [("[m, n, b]", 1), ("[n]", 0.25)])
@pytest.mark.parametrize("edit", ["", ", maxGroups: 5"])
@calculating
async def test_a_value_holds_through_a_reload_unless_its_tag_leaves_the_trigger(site, watched, covered, edit):
    await site.start(config("window: 100s", "{type: sample, tags: [m, n]}"))
    await play(site, {"m": 7.0}, 25)
    await site.reload(config(f"window: 100s{edit}", f"{{type: sample, tags: {watched}}}"))
    sent = watch(site)
    await site.wait(75)
    assert figures(sent[0], "m", "mean", "covered") == [7, covered]
    assert sent[0].result["linkDownSeconds"] == 0


@on_virtual_time
async def test_a_member_that_its_family_forgets_leaves_the_report(site):
    await site.start(text := config("cron: '* * * * *'", "{type: sample, tags: field}").removeprefix(C))
    await site.reload(text, PLANT.replace('["out/#"]', '["out/#"], maxTagsPerFamily: 2'))
    sent = watch(site)
    for number in range(3):
        await site.send(f"field/{number}", 1.0)
        await site.wait(15)
    await site.wait(80)
    assert figures(sent[0], "field/0", "covered") == [0.5]
    assert list(sent[1].result["tags"]) == ["field/1", "field/2"]


def batches(sent):
    return [(m.result["batch"], m.result["whole"], m.origin.replayed, *figures(m, "b", "mean")) for m in sent]


@calculating
async def test_a_batch_runs_from_one_change_of_its_id_to_the_next(site):
    await site.start(config(BATCH))
    sent = watch(site)
    assert "Waiting for good values" in explanation(site)
    await play(site, {"a": 0, "b": 99.0}, 10, {"b": 10.0}, 10)
    assert explanation(site) == "Between batches."
    await play(site, {"a": 41}, 30, {"b": 50.0}, 10, {"b": 70.0, "a": 42}, 20, {"a": 0}, 500)
    assert batches(sent) == [(41, True, False, 20), (42, True, False, 70)]
    assert [figures(message, "b", "min", "max") for message in sent] == [[10, 50], [70, 70]]
    assert [message.result["end"][14:] for message in sent] == ["01:00Z", "01:20Z"]
    assert site.runs() == 2


@pytest.mark.parametrize("batch", [BATCH, "batch: trigger.value.id"])
@pytest.mark.parametrize("upset", ["blip", "restart", "crash", "reload"])
@calculating
async def test_a_reconnect_or_a_restart_is_no_end_of_a_batch(site, upset, batch):
    def id_is(number):
        return {"a": number if batch == BATCH else {"id": number}}

    await site.start(text := config(batch, "{type: sample, tags: a}"))
    await play(site, id_is(0), 5, id_is(7), 70)
    if upset == "blip":
        await site.blip("plc")
    elif upset == "reload":
        await site.reload(text.replace("buffer,", "buffer, maxGroups: 9,"))
    else:
        await site.restart(text, crash=upset == "crash")
    sent = watch(site)
    await play(site, 30, id_is(0), 1)
    assert [(m.result["batch"], m.result["start"][14:], m.result["whole"]) for m in sent] == [
        (7, "00:05Z", True)
    ]
    assert len(await site.gateway.run_log.list(pipeline="p")) == 1


@calculating
async def test_a_batch_whose_start_or_end_was_not_seen_says_so(site):
    await site.start(config(BATCH))
    sent = watch(site)
    await play(
        site, {"a": 1, "b": 5.0}, 10, {"a": 2}, 10, {"a": None}, 10, {"a": 3}, 10, {"a": 4}, 10, {"a": 0}
    )
    assert [summary[:3] for summary in batches(sent)] == [
        (1, False, False),
        (2, False, True),
        (3, False, False),
        (4, True, False),
    ]


@calculating
async def test_a_retained_message_ends_no_batch_and_a_condition_hides_no_end(site):
    batch = """batch: '$tags["m"].value'"""
    await site.start(config(batch, "{type: sample, tags: [m, b]}", test='trigger.tag == "b"'))
    sent = watch(site)
    await play(site, {"m": False, "b": 4.0}, 1, {"m": True}, 10)
    await site.send("m", False, retained=True, replayed=True)
    assert not sent
    await play(site, {"m": True}, 10, {"m": False})
    assert batches(sent) == [(True, True, False, 4)]


@pytest.mark.parametrize("settings", ["maxCount: 2", "window: 10s", "cron: '* * * * *'"])
@on_virtual_time
async def test_a_summary_is_on_the_disk_before_it_leaves_so_a_repeat_is_the_same(site, settings):
    def note(forward):
        with closing(sqlite3.connect(site.gateway.store.state.path)) as disk:
            stored.append(disk.execute("SELECT count FROM outbox").fetchall())

    await site.start(
        pipeline("{type: sample, tags: plain}", held=f"{{type: buffer, {settings}, next: out}}", out=FORWARD)
    )
    stored = []
    site.plant.on_forward.append(note)
    await site.send("plain", 1)
    await site.send("plain", 2)
    await site.wait(60)
    assert stored == [[(1,)]]


@pytest.mark.parametrize(("overlap", "down"), [(False, 30 + 10), (True, 30)])
@calculating
async def test_link_down_seconds_is_the_time_in_which_any_link_was_down(site, overlap, down):
    await site.start(config("window: 200s", "{type: sample, tags: [a, m]}"))
    sent, links = watch(site), site.plant.links
    await play(site, {"a": 1, "m": 1}, 10)
    changes = [(0, "broker", False), (30, "broker", True), (5 if overlap else 50, "plc", False)]
    changes.append((changes[-1][0] + 10, "plc", True))
    for second, name, is_up in sorted(changes):
        await site.wait(10 + second - site.loop.steady)
        links[name].mend() if is_up else links[name].cut()
    await site.wait(200)
    assert sent[0].result["linkDownSeconds"] == down


@pytest.mark.parametrize(("hours", "missed"), [(9, None), (17, "06:00:00Z to 2026-01-01T14:00:00Z")])
@calculating
async def test_people_are_told_of_shifts_that_the_gateway_missed(site, hours, missed):
    shifts = config("cron: '0 6,14,22 * * *', onError: tell")  # which takes failures, and no losses
    await site.start(shifts)
    await play(site, {"a": 1}, 60)
    await site.restart(shifts, after=hours * 3600)
    site.gateway.faults.look()  # as the daemon does each second
    await site.wait(1)
    rows = await site.gateway.store.state.all("SELECT notice FROM notices WHERE kind = 'dropped'")
    told = f"the gateway was stopped from 2026-01-01T{missed}, so that time has no summary"
    assert [json.loads(notice)["text"] for (notice,) in rows] == ([told] if missed else [])
