"""A dated backlog gives the figures, and the alarms, of a gateway that never lost the link."""

import random
import time
from itertools import cycle
from unittest.mock import Mock

import pytest

from connectors.contract import Sample, Tag
from gateway.core.clock import Instant
from gateway.core.device_clock import Dating, DeviceClock
from gateway.tags.calculated.feed import Feed, Result
from gateway.tags.calculated.over_time import Total
from support.calculating import CalculatingGateway, calculating, tags
from support.gateway import running
from support.listener import listening
from support.virtual_gateway import pipeline
from support.virtual_host import MIDNIGHT
from support.waiting import eventually

MEAN = ("@dated", "mean: 5m")
HOT = ("@dated > 80", "heldFor: 5m")
ALARMS = {
    "mean": tags(c=MEAN) + pipeline("{type: threshold, tags: c, above: 80}"),
    "min": tags(c=("@dated", "min: 5m")) + pipeline("{type: threshold, tags: c, above: 80}"),
    "heldFor": tags(c=HOT) + pipeline("{type: threshold, tags: c, above: 0}"),
    "onDelay": tags(c=MEAN) + pipeline("{type: threshold, tags: c, above: 80, onDelay: 3m}"),
    "chain": tags(c=("@c1", "heldFor: 3m"), c1="@c2 > 80", c2=MEAN)
    + pipeline("{type: threshold, tags: c, above: 0}"),
}


async def run_for(site, seconds, value, slow=0.0):
    for _ in range(0, seconds, 10):
        await site.wait(10)
        await site.send("dated", value, age=0.01 + slow)


async def lose_the_link(site, config, how, seconds):
    """A bridge's outage does not show: its tags only fall silent. A pulled cable shows after 10 s."""
    if how == "restart":
        await site.restart(config, after=seconds)
        return
    unnoticed = min(10, seconds) if how == "cable" else 0
    if how in ("link", "cable"):
        await site.wait(unnoticed)
        await site.send("dated", None)
    await site.wait(seconds - unnoticed)


async def overheat_unseen(site, config, how, hot=range(600, 1200), only_changes=False):
    """An hour's outage, with 100 °C in some of its seconds."""
    await site.start(config)
    await run_for(site, 400, 20)
    await lose_the_link(site, config, how, 3600)
    for second in (10, hot.start, hot.stop) if only_changes else range(10, 3601, 10):
        await site.send("dated", 100 if second in hot else 20, 3600.01 - second, replayed=how != "bridge")


def alarms(site):
    return [event[1:] for event in site.events()]


@pytest.mark.parametrize("only_changes", [False, True], ids=["every 10 s", "only changes"])
@pytest.mark.parametrize("how", ["link", "restart", "bridge"])
@pytest.mark.parametrize("kind", ALARMS)
@calculating
async def test_overheating_in_an_outage_is_told_as_old_news(site, kind, how, only_changes):
    await overheat_unseen(site, ALARMS[kind], how, only_changes=only_changes)
    await run_for(site, 20, 20)
    assert alarms(site)[0] == ("raised", "old")
    assert [state for state, _ in alarms(site)] == ["raised", "cleared"]


@pytest.mark.parametrize("kind", ["mean", "heldFor", "onDelay"])
@calculating
async def test_a_short_peak_in_an_outage_is_no_alarm(site, kind):
    await overheat_unseen(site, ALARMS[kind], "link", hot=range(600, 800))
    await run_for(site, 600, 20)
    assert alarms(site) == []


@pytest.mark.parametrize("kind", ["heldFor", "onDelay"])
@calculating
async def test_a_wait_that_began_in_an_outage_ends_on_time_and_is_old_news(site, kind):
    await overheat_unseen(site, ALARMS[kind], "link", hot=range(3300 if kind == "onDelay" else 3400, 3601))
    await run_for(site, 90, 100)
    assert alarms(site) == []
    await run_for(site, 40, 100)
    assert alarms(site) == [("raised", "old")]


@pytest.mark.parametrize("only_changes", [False, True], ids=["every 10 s", "only changes"])
@calculating
async def test_an_old_peak_is_in_history_at_its_time_and_not_in_the_present(site, only_changes):
    await overheat_unseen(site, tags(c=("@dated", "max: 5m")), "link", range(600, 700), only_changes)
    await site.wait(20)
    assert site.tag().value == 20
    trend = await site.gateway.history.trend("c", MIDNIGHT, MIDNIGHT + 4000, 10_000)
    peak = [point.time - MIDNIGHT - 400 for point in trend.points if point.value == 100]
    assert peak[0] == pytest.approx(600, abs=0.1)
    assert not any(1005 < second < 3599 for second in peak)


@pytest.mark.parametrize("kind", ["mean", "heldFor", "chain"])
@pytest.mark.parametrize("how", ["link", "bridge"])
@calculating
async def test_what_was_raised_while_a_link_was_silent_is_not_raised_again_by_its_backlog(site, kind, how):
    await site.start(config := ALARMS[kind])
    await run_for(site, 400, 20)
    await run_for(site, 220, 100)
    await site.wait(250)
    await lose_the_link(site, config, how, 0)
    for age in range(240, -1, -10):
        await site.send("dated", 100 + age % 20 / 10, age + 0.01, replayed=how == "link")
    await run_for(site, 400, 100)
    assert alarms(site) == [("raised", "live")]


@pytest.mark.parametrize("steps", [(3600, 3600), (-200, -200), (-200, 0), (-8e8, 0), (0, 200)])
@calculating
async def test_a_devices_clock_that_is_set_neither_ends_nor_breaks_held_for(site, steps):
    await site.start(ALARMS["heldFor"])
    await run_for(site, 20, 20)
    await run_for(site, 10, 100)
    for ahead in steps:
        await run_for(site, 140, 100, slow=-ahead)
    assert alarms(site) == []
    await run_for(site, 30, 100, slow=-steps[-1])
    assert [second for second, _, _ in site.events()] == [pytest.approx(330, abs=0.01)]


@calculating
async def test_a_clock_that_is_set_back_in_a_silence_does_not_end_held_for(site):
    await site.start(ALARMS["heldFor"])
    await run_for(site, 20, 20)
    await site.wait(1000)
    await site.send("dated", 100, age=250)
    await site.wait(400)
    assert site.events() == [(pytest.approx(1320, abs=0.01), "raised", "live")]


@pytest.mark.parametrize("how", ["link", "bridge"])
@calculating
async def test_a_clock_that_is_set_forward_within_a_backlog_does_not_end_held_for(site, how):
    await site.start(config := ALARMS["heldFor"])
    await run_for(site, 100, 20)
    await lose_the_link(site, config, how, 1000)
    for second in range(10, 1001, 10):
        age = 1000 - second - 7200 * (second > 100)
        await site.send("dated", 100 if 50 < second < 200 else 20, age, replayed=how == "link")
    assert alarms(site) == []


@calculating
async def test_inputs_on_two_topics_each_have_their_own_clock(site):
    other = "  other: {connection: broker, address: other, valuePath: v, timePath: t}\n"
    await site.start(other + ALARMS["heldFor"].replace("> 80", '- $tags["other"].value > 50'))
    for second in range(0, 1100, 10):
        if second == 100:
            await site.send("dated", None)
            await site.send("other", None)
        await site.wait(1000 if second == 100 else 10 if second < 100 else 0)
        late, is_old = (1090 - second, True) if second >= 100 else (0, False)
        await site.send("dated", 100 if 200 < second < 600 else 20, late + 0.01, replayed=is_old)
        await site.send("other", 20, late - 100, replayed=is_old)
    assert alarms(site) == [("raised", "old"), ("cleared", "old")]


@calculating
async def test_a_backlog_does_not_hold_a_value_past_its_max_age(site):
    brief = "  brief: {connection: broker, address: brief, valuePath: v, timePath: t, maxAge: 30s}\n"
    await site.start(brief + tags(c=("@brief", "integral: 1s")))
    await site.send("brief", 1, age=0.01)
    await site.wait(1000)
    for second in (20, 40, 900, 920):
        await site.send("brief", 1, 1000.01 - second, replayed=True)
    assert site.tag().value == pytest.approx(40 + 30 + 20)


@pytest.mark.parametrize("live", [0, 20], ids=["never heard", "before its first minute"])
@calculating
async def test_a_total_that_crashes_before_it_is_saved_takes_the_backlog(site, live):
    await site.start(config := tags(c=("@dated", "integral: 1s")))
    await run_for(site, live, 0, slow=100)
    await site.restart(config, after=600, crash=True)
    for age in range(590, -1, -10):
        await site.send("dated", 1, age + 100, replayed=True)
    assert site.tag().value == pytest.approx(590, abs=0.1)


@pytest.mark.parametrize("how", ["link", "restart"])
@calculating
async def test_a_shift_that_ends_in_an_outage_has_its_whole_total(site, how):
    total = ("@dated", "integral: 1s", "reset: {cron: '30 * * * *'}")
    await overheat_unseen(site, tags(c=total), how, hot=range(0))
    assert max(filter(None, site.values()[:-220])) == pytest.approx(1790 * 20, abs=1)
    assert site.tag().value == pytest.approx(2200 * 20, abs=1)


@pytest.mark.parametrize("how", ["link", "restart", "bridge"])
@pytest.mark.parametrize("figure", [HOT, MEAN], ids=["heldFor", "mean"])
@calculating
async def test_a_guard_waits_a_whole_span_after_a_backlog(site, figure, how):
    config = tags(c=figure, c_hot="@c > 0").replace("dated", "fresh")
    config += "  fresh: {connection: broker, address: fresh, valuePath: v, timePath: t, maxAge: 2m}\n"
    limits = "limits: {min: 0, max: 9}, readBack: {settle: 0s}"
    config += f"functions:\n  set: {{type: write, tag: sp, {limits}, interlocks: [$tags.c_hot.value]}}\n"
    await site.start(config)
    await site.set(sp=1)
    await site.send("fresh", 100, age=0.01)
    if how == "link":
        await site.send("fresh", None)
    await lose_the_link(site, config, how.replace("link", "bridge"), 1000)
    for age in range(990, -1, -10):
        await site.send("fresh", 100, age + 0.01, replayed=how != "bridge")
    states = []
    for _ in range(4):
        await site.wait(90)
        await site.send("fresh", 100, age=0.01)
        states.append((site.tag("c_hot").value, (await site.call("set", value=2)).code))
    assert states[:3] == [(True, "INTERLOCK")] * 3
    await site.wait(40)
    assert (await site.call("set", value=3)).state == "confirmed"


@pytest.mark.parametrize("only_changes", [False, True], ids=["every 10 s", "only changes"])
@calculating
async def test_history_has_held_for_true_from_when_it_had_held(site, only_changes):
    await overheat_unseen(site, tags(c=HOT), "link", only_changes=only_changes)
    await run_for(site, 20, 20)
    trend = await site.gateway.history.trend("c", MIDNIGHT, MIDNIGHT + 4020, 10_000)
    seconds = [point.time - MIDNIGHT - 400 for point in trend.points if point.value]
    assert seconds[0] == pytest.approx(900, abs=0.1)
    assert seconds[-1] < 1200


@pytest.mark.parametrize("how", ["link", "bridge"])
@pytest.mark.parametrize(("limits", "expected"), [((80, 80), ["raised", "cleared"]), ((200, 80), [])])
@calculating
async def test_a_backlog_is_held_against_another_input_only_as_far_as_that_is_known(
    site, how, limits, expected
):
    await site.start(config := ALARMS["heldFor"].replace("> 80", '> $tags["a"].value'))
    await run_for(site, 10, 20)
    await site.set(a=limits[0])
    await site.set(a=limits[0])
    await run_for(site, 30, 20)
    await lose_the_link(site, config, how, 1000)
    await site.set(a=limits[1])
    for second in range(10, 1001, 10):
        await site.send("dated", 100 if 200 < second < 800 else 20, 1000.01 - second, replayed=how == "link")
    assert [state for state, _ in alarms(site)] == expected


@calculating
async def test_a_delay_on_a_plain_expression_runs_out_in_a_bridges_backlog(site):
    trigger = "{type: threshold, tags: c, above: 80, onDelay: 1m}"
    await site.start(tags(c="@c1 + 1", c1="@dated") + pipeline(trigger))
    await site.wait(200)
    for age in range(200, 0, -10):
        await site.send("dated", 100 if 50 < age < 150 else 20, age)
    assert [state for state, _ in alarms(site)] == ["raised", "cleared"]


@calculating
async def test_a_null_in_a_backlog_is_old_news(site):
    await site.start(tags(c="@dated") + pipeline("""{type: threshold, if: '$tags.c.quality == "bad"'}"""))
    for value in (1, None):
        await site.send("dated", value, age=100, replayed=True)
    assert alarms(site) == [("raised", "old")]


@calculating
async def test_a_gateway_that_falls_behind_shows_each_figure_once_and_in_order(site):
    await site.start(tags(c=("@dated", "mean: 1m")))
    for step in range(40):
        await site.send("dated", step, age=0.01 + step * 0.3)
        await site.wait(0.8)
    times = [each.time - MIDNIGHT for each in site.shown if each.value is not None]
    assert times == pytest.approx([step * 0.5 for step in range(40)], abs=0.001)


@calculating
async def test_batches_that_overlap_count_each_reading_once(site):
    log = "  log: {connection: broker, address: log, each: $, valuePath: v, timePath: t}\n"
    await site.start(log + tags(c=("@log", "integral: 1s"), c2=("@log", "mean: 1h")))
    for end in range(20, 101, 10):
        await site.wait(10)
        for second in range(end - 20, end + 1):
            await site.send("log", second % 7, age=end - second + 7200)
    total = sum(second % 7 for second in range(100))
    assert (site.tag().value, site.tag("c2").value) == pytest.approx((total, total / 100))


def test_a_backlog_is_placed_after_the_power_was_off():
    old, new = (DeviceClock(Dating(True, False, False), Mock()) for _ in range(2))
    before = Feed(Total(1, None), "x", list, lambda _: old, Instant(MIDNIGHT, 0))
    after = Feed(Total(1, None), "x", list, lambda _: new, booted := Instant(MIDNIGHT + 1000, 25, boot=1))
    for second in range(0, 1001, 10):
        feed, now = (before, Instant(MIDNIGHT + second, second)) if second <= 20 else (after, booted)
        if second == 30:
            new.restore(old.saved(), booted)
            after.restore(before.saved(), booted)
        stamp = Sample(Tag("x", "x"), 2, "good", second, now.wall, second > 20)
        result = Result(Sample(Tag("c", "c"), 2, "good", now.wall, now.wall, second > 20), stamp)
        feed.take(result, now)
        shown = feed.show(result).sample
    assert (shown.value, shown.time) == (2000, booted.wall)


FIGURES = tags(
    **{f"c_{kind}": ("@dated", f"{kind}: 1m") for kind in ("mean", "min", "max", "rate")},
    c_total=("@dated", "integral: 1s", "reset: {cron: '*/2 * * * *'}"),
    c_held=("@dated > 50", "heldFor: 15s"),
)
NAMES = [f"c_{kind}" for kind in ("mean", "min", "max", "rate", "total", "held")]


def readings(chance):
    """The second and the value of each of a device's messages, some of which are nulls."""
    second, level = 0.0, 50.0
    for _ in range(150):
        second += chance.uniform(1.7, 2.3)
        level = chance.uniform(0, 100) if chance.random() < 0.1 else level + chance.uniform(-1, 1)
        yield second, None if chance.random() < 0.03 else level


def deliveries(chance, seconds):
    """For each message, when it arrives and whether an outage came before. The second is while it drains."""
    first, arrives = chance.randrange(20, 60), 0.0
    outages = {first: chance.uniform(30, 90), first + chance.randrange(3, 12): chance.uniform(5, 40)}
    for number, second in enumerate(seconds):
        arrives += outages.get(number, chance.choice([0, 0, 0, 0.01, 1.5]))
        arrives = second if arrives <= second else max(arrives, second + 0.2)
        yield arrives, number in outages


def figures_after_each(folder, messages, slow, arrivals, how=None):
    """For each message: every tag's value after it, and the values that were shown with its time."""
    folder.mkdir()
    site, current, shown = CalculatingGateway(folder), [], []

    async def play():
        await site.start(FIGURES)
        for (second, value), (arrives, is_after_outage) in zip(messages, arrivals, strict=True):
            await lose_the_link(site, FIGURES, how if is_after_outage else None, arrives - site.loop.steady)
            site.shown.clear()
            late = arrives - second
            await site.send("dated", value, late + slow, replayed=late > 0 and how != "bridge")
            current.append({name: site.tag(name).value for name in NAMES})
            on_time = (each for each in site.shown if abs(each.time - MIDNIGHT - second) < 0.001)
            shown.append({each.tag.name: each.value for each in on_time})
        await site.stop()

    site.loop.run(play())
    return current, shown


@pytest.mark.parametrize("how", ["link", "cable", "restart", "bridge"])
@pytest.mark.parametrize("seed", range(3))
def test_a_backlog_gives_the_figures_of_a_gateway_that_never_lost_the_link(tmp_path, seed, how):
    chance = random.Random(f"{seed} {how}")
    messages, slow = list(readings(chance)), chance.choice([0.01, 45, -7200, 8e8])
    seconds = [second for second, _ in messages]
    live, _ = figures_after_each(tmp_path / "live", messages, slow, [(each, False) for each in seconds])
    current, shown = figures_after_each(tmp_path / "late", messages, slow, deliveries(chance, seconds), how)
    # In a silence that does not show, a figure runs on, and the backlog does not show all of that again.
    for expected, found in zip(live, shown if how in ("bridge", "cable") else current, strict=True):
        assert found == pytest.approx({name: expected[name] for name in found}, abs=0.002)
    assert sum(map(len, shown)) > 0.7 * len(NAMES) * len(messages)
    assert current[-1] == pytest.approx(live[-1], abs=0.002)


async def test_a_real_brokers_backlog_raises_an_alarm_after_a_restart(tmp_path, broker, skip):
    config = f"""
    connections:
      broker: {{type: mqtt, url: "{broker.url}", forwardTopics: ["out/#"]}}
    tags:
      oven: {{connection: broker, address: oven, valuePath: v, timePath: t}}
      mean: {{expr: $tags.oven.value, mean: 5m}}
      hot: {{expr: $tags.oven.value > 80, heldFor: 5m}}
      peak: {{expr: $tags.oven.value, max: 5m}}
    pipelines:
      p:
        trigger: {{type: threshold, if: $tags.mean.value > 80 and $tags.hot.value}}
        nodes: {{out: {{type: forward, connection: broker, topic: out/alarm}}}}
    """
    async with listening(broker.port, "out/#") as plant:
        async with running(tmp_path, config) as gateway:
            await plant.publish("oven", {"v": 20, "t": (stopped := time.time())})
            await eventually(lambda: gateway.tags.get("mean").value == 20)
        skip(3600)
        for second in range(30, 3601, 30):
            await plant.publish("oven", {"v": 100 if 600 <= second < 1200 else 21, "t": stopped + second})
        async with running(tmp_path, config) as gateway:
            await eventually(lambda: len(plant.payloads()) == 2 and gateway.tags.get("peak").value == 21)
        assert [each["state"] for each in plant.payloads()] == ["raised", "cleared"]


@pytest.mark.parametrize("how", ["link", "bridge"])
@calculating
async def test_history_has_a_plain_expressions_backlog_at_its_inputs_times(site, how):
    await overheat_unseen(site, tags(c="2 * @dated"), how)
    await run_for(site, 20, 20)
    trend = await site.gateway.history.trend("c", MIDNIGHT, MIDNIGHT + 4020, 10_000)
    seconds = [point.time - MIDNIGHT - 400 for point in trend.points if point.value == 200]
    assert (seconds[0], seconds[-1]) == pytest.approx((600, 1190), abs=0.1)


@pytest.mark.parametrize("figure", [("@dated > 80", "heldFor: 10s"), ("@dated > 80", "mean: 20s")])
@calculating
async def test_a_figure_of_a_retained_value_raises_its_alarm_as_old_news(site, figure):
    await site.start(tags(c=figure) + pipeline("{type: threshold, tags: c, above: 0.9}"))
    await site.send("dated", 20, age=0.01)
    await site.wait(30)
    await site.send("dated", 100, age=0.01)
    await site.wait(3)
    await site.blip("broker")
    await site.send("dated", 100, age=8.01, retained=True, replayed=True)
    await site.wait(40)
    assert alarms(site) == [("raised", "old")]


VALVE = "  valve: {connection: broker, address: valve, valuePath: v, timePath: t}\n"


@pytest.mark.parametrize("changes_at", [[], [5, 10]], ids=["steady", "as if at a pace"])
@calculating
async def test_a_total_of_two_tags_that_send_only_changes_keeps_its_time_in_an_outage(site, changes_at):
    await site.start(VALVE + tags(c=("@dated * @valve", "integral: 1s")))
    for second in range(35):
        if second == 0:
            await site.send("valve", 1, age=0.01)
        if second in (0, *changes_at):
            await site.send("dated", 10, age=0.01)
        await site.wait(1)
    await site.blip("broker")
    await site.send("dated", 20, age=13.01, replayed=True)  # taken at 27, while the cable was already out
    await site.send("valve", 1, age=40.01, retained=True, replayed=True)
    await site.wait(20)
    await site.send("dated", 0, age=0.01)
    assert site.tag().value == pytest.approx(27 * 10 + 33 * 20, abs=1)


@pytest.mark.parametrize("begins", [0.1, 0.5, 0.7, 0.9])
@calculating
async def test_the_rate_of_a_steady_total_is_right_from_the_start(site, begins):
    await site.start(tags(c=("@total", "rate: 20s"), total=("@dated", "integral: 1s")))
    await site.wait(begins)
    for _ in range(12):
        await site.send("dated", 10, age=0.01)
        await site.wait(1)
    assert site.tag().value and all(9.8 < value < 10.2 for value in filter(None, site.values()))


@pytest.mark.parametrize("changes_at", [30, 45])
@calculating
async def test_the_rate_of_a_total_does_not_leap_after_an_outage(site, changes_at):
    await site.start(tags(c=("@c2", "rate: 20s"), c2=("@dated", "integral: 1s")))
    await site.send("dated", 10, age=0.01)
    await site.wait(38)
    site.plant.links["broker"].cut()
    await site.wait(13)
    await site.blip("broker")
    await site.send("dated", 11, age=56.01 - changes_at, replayed=True)
    await site.send("dated", 11, age=56.01 - changes_at, replayed=True, retained=True)
    await site.wait(30)
    assert all(value is None or 9.8 < value < 11.2 for value in site.values())
    assert site.tag().value == pytest.approx(11, abs=0.2)


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("seed", range(6))
@calculating
async def test_the_rate_of_a_total_that_only_changes_feed_holds_through_a_restart(site, seed, crash):
    chance, flows = random.Random(seed), cycle([10, 11])
    await site.start(config := tags(c=("@c2", "rate: 20s"), c2=("@dated", "integral: 1s")))
    for _ in range(2):
        await site.send("dated", next(flows), age=0.01)
        await site.wait(chance.uniform(10, 70))
    await site.restart(config, after=40, crash=crash)
    site.shown.clear()
    for age in sorted((chance.uniform(0, 40) for _ in range(1 + seed % 2)), reverse=True):
        await site.send("dated", next(flows), age, replayed=True)
    await site.wait(40)
    assert site.tag().value and all(9.5 < value < 11.5 for value in site.values() if value is not None)


@pytest.mark.parametrize("how", ["link", "restart", "bridge"])
@calculating
async def test_a_clock_that_is_set_right_between_two_changes_ends_held_for_on_time(site, how):
    await site.start(config := ALARMS["heldFor"])
    await run_for(site, 30, 20, slow=7200)
    await lose_the_link(site, config, how, 1000)
    for value, age in (20, 990 + 7200), (100, 900 + 7200), (20, 500):
        await site.send("dated", value, age, replayed=how != "bridge")
    assert [state for state, _ in alarms(site)] == ["raised", "cleared"]


@pytest.mark.parametrize("restarts", [False, True])
@calculating
async def test_a_backlog_replaces_what_was_counted_before_a_pulled_cable_was_noticed(site, restarts):
    config = tags(
        c_mean=("@dated", "mean: 40s"),
        c_total=("@dated", "integral: 1s"),
        c_held=("@dated < 200", "heldFor: 30s"),
        c_count=("@valve", "counter: true"),
    )
    await site.start(config := VALVE + config)

    async def send(second, late=0):
        for tag, value in ("dated", 500 if 41 <= second < 49 else 100), ("valve", 3 * second):
            await site.send(tag, value, age=late + 0.01, replayed=late > 0)

    for second in range(40):
        await send(second)
        await site.wait(1)
    await site.wait(10)
    await site.send("dated", None)
    await site.send("valve", None)
    await (site.restart(config, after=15) if restarts else site.wait(15))
    for second in range(40, 66):
        await send(second, late=65 - second)
    figures = [site.tag(f"c_{kind}").value for kind in ("mean", "total", "held", "count")]
    assert figures == pytest.approx([180, 65 * 100 + 8 * 400, False, 195], abs=0.01)
