"""The values of calculated tags, in the whole gateway on a virtual clock."""

import random
from itertools import pairwise

import msgspec
import pytest

from connectors.contract import Sample, Tag
from gateway.core.clock import Instant
from gateway.tags.calculated.feed import Feed, Result
from gateway.tags.calculated.over_time import HeldFor, Total
from gateway.tags.calculated.rolling import SLICES, Extreme, Mean, Rate
from gateway.tags.clocks import Clocks
from support.calculating import calculating, tags
from support.commits import record_commits
from support.gateway import start
from support.virtual_gateway import pipeline
from support.virtual_host import MIDNIGHT

HOURS = ("@a", "integral: 1h")


@calculating
async def test_it_has_the_worst_quality_of_its_inputs_and_names_an_error(site):
    await site.start(tags(c="@a / @m"))
    await site.set(a=6)
    assert (site.tag().quality, site.tag().cause) == ("bad", "its input m is bad")
    await site.set(m=3)
    assert (site.tag().value, site.tag().quality, site.tag().replayed) == (2, "good", False)
    site.plant.set({"a": 9}, "uncertain")
    assert (site.tag().value, site.tag().quality) == (3, "uncertain")
    await site.send("m", 1, replayed=True)
    await site.set(a=4)
    assert (site.tag().value, site.tag().replayed) == (4, True)
    await site.set(m=0)
    assert site.tag().cause.endswith(": division by zero")
    await site.set(m=2)
    site.plant.links["plc"].cut()
    await site.wait(0)
    assert site.values() == [2, 3, 9, 4, None, 2, None]


@pytest.mark.parametrize("more", ["unit: l", "mean: 5s", "integral: 1s", "heldFor: 1s"])
@pytest.mark.parametrize("source", ["1 / @{0}", "@{0} > @{1}"])
@calculating
async def test_an_expression_of_values_alone_gives_what_any_other_would(site, source, more):
    other = f'({source.format("b", "n")}) if $tags["b"].quality else 0'
    await site.start(tags(c=(source.format("a", "m"), more), c2=(other, more)))
    chance = random.Random(1)
    oddities = [{"replayed": True}, {"replayed": True, "retained": True}, {"initial": True}]
    for _ in range(100):
        value = chance.choice([None, 0, "2", 1e-200] if chance.random() < 0.1 else [1, 2.5, -3])
        flags = chance.choice(oddities) if chance.random() < 0.1 else {}
        for name in chance.choice(["ab", "mn"]):
            await site.send(name, value, age=0.01, **flags)
        await site.wait(0.3)
    short, long = (
        [msgspec.structs.replace(each, tag=None, cause=None) for each in site.shown if each.tag.name == name]
        for name in ("c", "c2")
    )
    assert len(short) > 30
    assert [*map(repr, short)] == [*map(repr, long)]


@calculating
async def test_a_diamond_is_evaluated_once_for_values_that_change_together(site):
    await site.start(tags(c="@c1 - @c2 + @a - @b", c1="@a * 2", c2="@c3 * 2", c3="@b"))
    for value in (1, 50, 7):
        await site.set(a=value, b=value)
    assert site.values() == [0, 0, 0]


@calculating
async def test_a_trigger_sees_an_input_and_its_results_as_of_one_moment(site):
    differ = "{type: threshold, tags: b, if: '$tags.c.value != $tags.a.value * 2'}"
    await site.start(tags(c="@a * 2") + pipeline(differ))
    for value in (1, 2):
        await site.set(b=value, a=value)
        await site.send("a", value + 10)
    assert (site.values(), site.sent) == ([2, 22, 4, 24], [])


@calculating
async def test_what_a_server_scanned_together_changes_together(site):
    await site.start(tags(c="@a - @b"))
    changes = [("a", 1, 0), ("a", 90, 1), ("sp", 0, 0), ("b", 1, 0), ("b", 90, 1), ("b", 80, 2)]
    batch = [Sample(site.plant.maker.named(n), v, "good", MIDNIGHT + t, MIDNIGHT) for n, v, t in changes]
    site.plant.links["plc"].sink.deliver(batch)
    assert (site.values(), site.tag("sp").value) == ([0, 0, 10], 0)


@calculating
async def test_members_of_a_family_are_inputs_and_may_have_a_default(site):
    await site.start(tags(c="@field/x + @field/y", c2="@field/x + @field/y | default(0)"))
    await site.send("field/x", 1)
    assert (site.tag("c2").value, site.tag().cause[-25:]) == (1, "there is no tag 'field/y'")
    await site.send("field/y", 2)
    assert (site.values(), site.values("c2")) == ([3], [1, 3])


@calculating
async def test_an_expression_that_uses_the_time_moves_on_by_itself(site):
    await site.start(tags(c="$tags.m.age >= 30", c2='($now | local("UTC")).minute'))
    await site.send("m", 1)
    await site.wait(125)
    assert (site.values(), site.values("c2")[-2:]) == ([False, True], [1, 2])


@calculating
async def test_figures_move_on_while_the_input_is_silent(site):
    spans = {f"c_{kind}": ("@a", f"{kind}: 10m") for kind in ("mean", "min", "max")}
    await site.start(tags(**spans, c_rate=("@a", "rate: 10m", "per: 1m"), c_total=HOURS))
    await site.set(a=10)
    await site.wait(3600)
    await site.set(a=70)
    await site.wait(60)

    def shown():
        return [site.tag(f"c_{kind}").value for kind in ("mean", "min", "max", "rate", "total")]

    assert shown() == pytest.approx([16, 10, 70, 6, 10 + 70 / 60])
    await site.wait(540)
    assert shown() == pytest.approx([70, 70, 70, 0, 10 + 70 / 6])


@calculating
async def test_bad_time_and_downtime_are_left_out(site):
    config = tags(c=("@a", "mean: 1h"), c_total=HOURS, c_rate=("@a", "rate: 1h"))
    await site.start(config)
    await site.set(a=60)
    await site.wait(600)
    await site.set(a=None)
    await site.wait(600)
    assert [site.tag(name).quality for name in ("c", "c_total")] == ["bad", "bad"]
    await site.set(a=120)
    await site.wait(605)
    await site.restart(config, after=595)
    await site.wait(600)
    assert site.tag().value == pytest.approx((60 * 600 + 120 * 1205) / 1805)
    assert (site.tag("c_total").value, site.tag("c_rate").value) == (pytest.approx(10 + 1205 / 30), 0)


@calculating
async def test_values_that_come_in_one_message_count_by_their_own_times(site):
    await site.start(tags(c=("@dated", "integral: 1s"), c2=("@dated", "mean: 100s")))
    await site.send("dated", 0, age=7200)
    for _ in range(20):
        await site.wait(10)
        for age, value in ((8, 100), (5, 40), (0, 0)):
            await site.send("dated", value, age=age + 7200)  # its clock is two hours slow
    assert (site.tag().value, site.tag("c2").value) == (20 * 500, 50)


async def outage_with_a_backlog(site, config, how, redelivered=0):
    """50 s at 1, and then 60 s unseen: 30 at 10 and 30 at 2. The device's clock is 20 s slow."""
    await site.start(config)
    for _ in range(5):
        await site.send("dated", 1, age=20)
        await site.wait(10)
    if how == "link":
        await site.send("dated", None)
        await site.wait(60)
    else:
        await site.restart(config, after=60)
    for age in range(60 + redelivered, -1, -10):
        await site.send("dated", 1 if age > 60 else 10 if age > 30 else 2, age=age + 20, replayed=True)


@pytest.mark.parametrize("redelivered", [0, 30])
@pytest.mark.parametrize("how", ["link", "restart"])
@calculating
async def test_a_backlog_with_times_makes_up_a_totals_outage_once(site, how, redelivered):
    await outage_with_a_backlog(site, tags(c=("@dated", "integral: 1s")), how, redelivered)
    assert (site.tag().value, site.tag().replayed) == (50 + 300 + 60, True)
    for age in range(60, -1, -10):
        await site.send("dated", 10, age=age + 20, replayed=True)
    assert site.tag().value == 410


@pytest.mark.parametrize("how", ["link", "restart"])
@calculating
async def test_a_backlog_from_before_a_reset_is_not_in_the_new_total(site, how):
    await outage_with_a_backlog(site, tags(c=("@dated", "integral: 1s, reset: {cron: '1 * * * *'}")), how)
    assert site.tag().value == 200 + 60


@pytest.mark.parametrize("how", ["link", "restart"])
@calculating
async def test_a_reset_within_a_backlog_leaves_the_rest_of_it_to_the_new_total(site, how):
    await outage_with_a_backlog(site, tags(c=("@dated", "integral: 1s, reset: {if: '@dated == 2'}")), how)
    assert (max(filter(None, site.values())), site.tag().value) == (50 + 300, 60)


@calculating
async def test_a_reset_that_a_backlog_brings_apart_from_the_values_makes_the_total_bad_until_the_next(site):
    await outage_with_a_backlog(site, config := tags(c=("@dated", "integral: 1s, reset: {if: '@m'}")), "link")
    for value in (False, True):
        await site.send("m", value, replayed=True)
    await site.restart(config)
    await site.send("dated", 2)
    assert (site.tag().quality, site.tag().cause[:25]) == ("bad", "it was reset in a backlog")
    for value in (False, True):
        await site.send("m", value)
    await site.wait(5)
    assert site.tag().value == 10


async def ramp_with_a_backlog(site, config, name, marked):
    """A rise of 1 a second, of which seconds 20 to 39 come at once. The first `marked` are old news."""
    await site.start(config)
    for second in range(20):
        await site.send(name, second, age=0.5 * (name == "dated"))
        await site.wait(1)
    await site.send(name, None)
    await site.wait(20)
    for second in range(20, 40):
        await site.send(name, second, age=(40.5 - second) * (name == "dated"), replayed=second < 20 + marked)
    for second in range(40, 50):
        await site.wait(second > 40)
        await site.send(name, second, age=0.5 * (name == "dated"))


@pytest.mark.parametrize(("name", "marked"), [("dated", 20), ("dated", 0), ("m", 20)])
@calculating
async def test_a_backlog_is_no_fast_change(site, name, marked):
    await ramp_with_a_backlog(site, tags(c=(f"@{name}", "rate: 30s")), name, marked)
    assert max(filter(None, site.values())) == pytest.approx(1, abs=0.12)
    assert site.tag().value == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("how", ["link", "restart"])
@pytest.mark.parametrize(("source", "expected"), [("@dated", 1), ("@c_total", 10)])
@calculating
async def test_a_backlog_that_drains_in_bursts_is_no_fast_change(site, source, expected, how):
    config = tags(c=(source, "rate: 5m"), c_total=("10 + 0 * @dated", "integral: 1s"))
    await site.start(config)
    for second in range(100):
        await site.wait(second > 0)
        await site.send("dated", second, age=7200)
    await (site.send("dated", None) if how == "link" else site.restart(config, after=0))
    await site.wait(100.5)
    now = 199.5
    for second in range(100, 230):
        pause = max(second - now, 1.5 if second in (120, 150, 180) else 0)
        await site.wait(pause)
        now += pause
        await site.send("dated", second, age=7200 + now - second, replayed=now > second)
    assert max(filter(None, site.values())) == pytest.approx(expected, rel=0.02)
    assert site.tag().value == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("reset", ["cron: '* * * * *'", "if: '@b'"])
@calculating
async def test_a_reset_is_no_fall_in_the_rate_of_a_total(site, reset):
    total = ("@a", f"integral: 1m, reset: {{{reset}}}")
    await site.start(tags(c=("@c_twice / 2", "rate: 20s, per: 1m"), c_twice="@c_total * 2", c_total=total))
    for is_resetting in (False, True, False, True):
        await site.set(a=10, b=is_resetting)
        await site.wait(40)
    rates = [rate for rate in site.values() if rate is not None]
    assert min(site.values("c_total")[-60:]) == 0
    assert (min(rates), max(rates)) == pytest.approx((10, 10), rel=0.001)


@calculating
async def test_the_first_change_after_a_gap_is_in_a_rate(site):
    timed = '@a + (60 if ($now | local("UTC")).minute >= 1 else 0)'
    await site.start(tags(c=("@b", "rate: 2m"), c2=(timed, "rate: 2m")))
    await site.send("a", 0, initial=True)
    await site.send("b", 0, age=3600, initial=True)
    await site.wait(60)
    await site.send("b", 60)
    assert (site.tag().value, site.tag("c2").value) == (1, 1)


@pytest.mark.parametrize("marked", [20, 5])
@calculating
async def test_a_total_takes_the_end_of_a_backlog_that_is_too_recent_to_be_old_news(site, marked):
    await ramp_with_a_backlog(site, tags(c=("@dated", "integral: 1s")), "dated", marked)
    assert site.tag().value == sum(range(49))


async def steady_through_an_outage(site, config, how, value_at, lost=(), ends=16.65):
    """One message a second. The link is down from 3.3 s until `ends`, and then brings the backlog."""
    await site.start(config)
    await site.wait(0.45)
    now = 0.0
    for second in range(40):
        if second == 4:
            await site.wait(0.3)
            await (site.send("dated", None) if how == "link" else site.restart(config, after=0))
            now += 0.3
        arrives = ends if 3 < second < ends else second
        await site.wait(arrives - now)
        now = arrives
        if second not in lost:
            await site.send("dated", value_at(second), age=20 + now - second, replayed=now > second)


@pytest.mark.parametrize("how", ["link", "restart"])
@pytest.mark.parametrize("source", ["@dated", "@c1"])
@pytest.mark.parametrize("nulls", [(), (6,), (6, 7, 12), (16,)])
@calculating
async def test_a_total_lacks_only_the_bad_seconds_of_a_backlog(site, how, source, nulls):
    config = tags(c=(source, "integral: 1s"), c1="@dated + @field/absent | default(0)")
    await steady_through_an_outage(site, config, how, lambda second: None if second in nulls else 1)
    assert site.tag().value == pytest.approx(39 - len(nulls), abs=0.001)


@pytest.mark.parametrize(("lost", "unseen"), [(range(4, 10), 6.7), (range(10, 17), 8)])
@calculating
async def test_a_total_does_not_guess_at_the_ends_of_a_backlog_that_was_cut_short(site, lost, unseen):
    await steady_through_an_outage(site, tags(c=("@dated", "integral: 1s")), "link", lambda _: 1, lost)
    assert site.tag().value == pytest.approx(39 - unseen, abs=0.001)


@pytest.mark.parametrize(("is_garbled", "total"), [(True, 80), (False, 120)], ids=["garbled", "link lost"])
@calculating
async def test_a_backlog_goes_on_after_a_bad_sample_that_has_no_time(site, is_garbled, total):
    await site.start(tags(c=("@dated", "integral: 1s")))
    await site.send("dated", 1, age=20)
    await site.send("dated", None)
    await site.wait(100)
    for second in range(0, 50, 10):
        await site.send("dated", 1, age=120 - second, replayed=True)
    await site.send("dated", None, replayed=is_garbled)
    await site.wait(pause := 0 if is_garbled else 20)
    for second in range(60 if is_garbled else 50, 101 + pause, 10):
        await site.send("dated", 1, age=120 + pause - second, replayed=True)
    assert site.tag().value == total


@calculating
async def test_a_null_among_the_values_of_one_message_leaves_out_only_its_own_time(site):
    await site.start(tags(c=("@dated", "integral: 1s"), c2=("@dated", "mean: 1000s")))
    await site.send("dated", 10, age=7200)
    for _ in range(5):
        await site.wait(10)
        for age, value in ((8, 100), (5, None), (3, 40), (0, 10)):
            await site.send("dated", value, age=age + 7200)
    assert (site.tag().value, site.tag("c2").value) == (5 * 440, 440 / 8)


@pytest.mark.parametrize("pace", [0.5, 1, 3])
@calculating
async def test_the_rate_of_a_steady_ramp_is_steady(site, pace):
    await site.start(tags(c=("@m", "rate: 10s")))
    chance, now = random.Random(pace), 0.0
    for step in range(60):
        arrives = 0.45 + step * pace + chance.uniform(0, 0.002)
        await site.wait(arrives - now)
        now = arrives
        await site.send("m", step * pace)
    rates = list(filter(None, site.values()))
    assert (min(rates), max(rates)) == pytest.approx((1, 1), abs=0.003)
    await site.wait(6)
    assert site.tag().value < 0.7
    await site.wait(5)
    assert site.tag().value == 0


@pytest.mark.parametrize("how", ["link", "restart"])
@pytest.mark.parametrize("ends", [6.65, 16.1, 16.65])
@pytest.mark.parametrize("lost", [(), range(4, 7)])
@calculating
async def test_the_rate_of_a_steady_ramp_is_steady_through_an_outage(site, how, ends, lost):
    await steady_through_an_outage(site, tags(c=("@dated", "rate: 10s")), how, float, lost, ends)
    rates = [rate for rate in site.values() if rate is not None]
    assert (min(rates), max(rates)) == pytest.approx((1, 1), abs=0.001)


@calculating
async def test_two_steps_are_no_ramp(site):
    await site.start(tags(c=("@a", "rate: 10s")))
    for value, seconds in ((0, 60), (10, 3), (20, 20)):
        await site.set(a=value)
        await site.wait(seconds)
    assert max(filter(None, site.values())) == 2


@calculating
async def test_an_input_that_has_not_spoken_does_not_take_away_the_devices_time(site):
    await site.start(tags(c="@dated + @field/y | default(0)"))
    await site.send("dated", 1, age=30)
    assert site.tag().time == site.tag("dated").time


@calculating
async def test_a_total_does_not_step_back_as_a_backlog_drains(site):
    await site.start(tags(c=("@dated", "integral: 1s")))
    await site.send("dated", 100, age=30, replayed=True)
    await site.wait(0.02)
    for age in (29, 28, 27):
        await site.send("dated", 1, age=age, replayed=True)
    assert site.values() == sorted(site.values())


@calculating
async def test_a_figure_of_something_that_is_no_number_is_bad(site):
    await site.start(tags(c=HOURS, c2=("@a", "heldFor: 1s")))
    await site.set(a="Running")
    assert site.tag().cause.endswith("gives 'Running', not a number")
    assert site.tag("c2").cause.endswith("gives 'Running', not true or false")


@pytest.mark.parametrize("pace", [0.05, 3, 40])
def test_a_rolling_figure_agrees_with_one_that_keeps_every_sample(pace):
    chance, now, kept = random.Random(pace), 0.0, []
    figures = {"mean": Mean(100, ""), "min": Extreme(100, "", False), "max": Extreme(100, "", True)}
    for step in range(3000):
        value = None if chance.random() < 0.1 else chance.uniform(-50, 50) + (1e18 if step == 5 else 0)
        for figure in figures.values():
            figure.advance(Instant(now, now))
            figure.hold(value, "event")
        if step % 100 == 99 and value is not None and now > 110:
            held = [(v, end - max(start, now - 100)) for v, start, end in kept if end > now - 100]
            exact, near = (
                [value, *(v for v, _ in held)],
                [value, *(v for v, _, end in kept if end > now - 101)],
            )
            mean = sum(v * seconds for v, seconds in held) / sum(seconds for _, seconds in held)
            assert figures["mean"].result(value) == pytest.approx(mean, abs=0.3)
            assert max(exact) <= figures["max"].result(value) <= max(near)
            assert min(exact) >= figures["min"].result(value) >= min(near)
        start, now = now, now + min(chance.expovariate(1 / pace), 29)
        kept += [] if value is None else [(value, start, now)]
        assert len(figures["mean"].snapshot().slices) <= 2 * SLICES + 2


def fed(feed, value, now):
    """What a figure shows for a live value that has no time of its own."""
    result = Result(Sample(Tag("c", "c"), value, "good", now.wall, now.wall))
    feed.take(result, now)
    return feed.show(result).sample


def test_time_in_which_the_process_was_frozen_is_a_gap():
    feed = Feed(Mean(1000, ""), "", list, Clocks({}.get).of, Instant(0, 0))
    for second, value in ((0, 10), (10, 90), (500, 30), (510, 30)):
        shown = fed(feed, value, now := Instant(second, second))
    assert shown.value == 20
    assert "only 10 s of" in feed.objection(30, now)


@calculating
async def test_a_total_resets_by_the_local_clock_across_daylight_saving(site):
    site.loop.origin = 1774735200.0  # 23:00 in Berlin on 28 March 2026, before a night that is an hour short
    await site.start(tags(c=(*HOURS, 'reset: {cron: "0 0,6 * * *", timezone: Europe/Berlin}')))
    await site.set(a=True)
    await site.wait(6.5 * 3600)
    assert [before for before, after in pairwise(site.values()) if after == 0] == [1, 5]
    assert site.tag().value == 0.5


@calculating
async def test_a_reset_that_was_missed_while_stopped_is_made_up_once(site):
    config = tags(c=(*HOURS, 'reset: {cron: "0 * * * *"}'))
    await site.start(config)
    await site.set(a=60)
    await site.wait(3000)
    await site.restart(config, after=900)
    await site.wait(120)
    assert site.tag().value == 2
    await site.restart(config, crash=True)
    assert 1 <= site.tag().value <= 2


@calculating
async def test_a_total_resets_when_its_condition_turns_true_and_not_again_at_a_restart(site):
    config = tags(c=("@a", "integral: 1s", "reset: {if: '@b'}"))
    await site.start(config)
    await site.set(a=1)
    await site.wait(5)
    await site.set(b=False)
    await site.wait(2.5)
    await site.set(b=True)
    await site.wait(3.5)
    assert site.values()[site.values().index(7.5) :][:3] == [7.5, 0, 0.5]
    await site.restart(config)
    await site.blip("plc")
    assert site.tag().value > 3.5
    await site.set(b=False)
    await site.restart(config, meanwhile={"b": True})
    assert site.tag().value == 0


@calculating
async def test_a_total_survives_a_reload_an_edit_and_a_crash(site):
    await site.start(tags(c=HOURS))
    await site.set(a=3600)
    await site.wait(1000)
    await site.reload(tags(c=HOURS, c2="@a"))
    await site.wait(5)
    await site.reload(edited := tags(c=("@a * 2", "integral: 30m")))
    assert site.tag().value == 2 * 1005
    await site.wait(995)
    before = site.tag().value
    await site.restart(edited, after=500, crash=True)
    assert before == 2 * 1005 + 4 * 995
    assert before - 4 * 70 <= site.tag().value <= before


@calculating
async def test_a_total_is_saved_with_each_run_that_is_started_by_hand(site):
    await site.start(config := tags(c=HOURS) + pipeline("{type: manual}"))
    for seconds in (0, 21, 2):  # the last two are between the same two ticks
        await site.wait(seconds)
        await site.set(a=3600)
        await start(site.gateway, "p")
        await site.wait(1)
    before = site.tag().value
    await site.restart(config, crash=True)
    assert site.tag().value == before == 25


@calculating
async def test_a_total_that_is_left_out_of_the_config_by_a_slip_is_there_when_it_is_put_back(site):
    await site.start(tags(c=HOURS))
    await site.set(a=36)
    await site.wait(105)
    await site.reload(tags(c2="@a"))
    await site.restart(tags(c2="@a"))
    await site.reload(tags(c=HOURS))
    assert site.tag().value == 1.05


@calculating
async def test_history_has_it(site):
    await site.start(tags(c="@a + @m", c2=("@a", "heldFor: 30s")))
    await site.set(a=True, m=1)
    await site.wait(20)
    await site.send("m", 3)
    await site.wait(20)
    for name, values in (("c", [2, 4]), ("c2", [False, True])):
        trend = await site.gateway.history.trend(name, MIDNIGHT, MIDNIGHT + 40, 100)
        assert list(dict.fromkeys(point.value for point in trend.points if point.quality == "good")) == values


@calculating
async def test_a_total_costs_one_commit_a_minute_and_none_while_it_stands_still(site, monkeypatch):
    commits = record_commits(monkeypatch)
    await site.start(tags(c=HOURS, c2=("@a", "mean: 10m")))
    for value, most in ((5, 11), (0, 0)):
        await site.set(a=value)
        await site.wait(100)
        commits.clear()
        for _ in range(600):
            await site.set(a=value)
            await site.wait(1)
        assert most // 2 <= len(commits) <= most


@calculating
async def test_a_tag_that_a_reload_turns_into_another_kind_starts_afresh(site):
    await site.start(tags(c=HOURS))
    await site.set(a=36)
    await site.wait(100)
    await site.reload(tags(c=("@a", "max: 1m")))
    await site.reload(tags(c=HOURS))
    await site.wait(100)
    assert (site.tag().value, site.problems()) == (1, {})


@pytest.mark.parametrize(("off", "source", "highest"), [(30, "x", 90), (200, "x", 1), (30, "edited", 1)])
def test_a_saved_span_ages_while_the_power_is_off(off, source, highest):
    before = Feed(Extreme(100, "x", True), "x", list, Clocks({}.get).of, Instant(0, 0))
    for second in (0, 10):
        fed(before, 90, Instant(second, second))
    after = Feed(
        Extreme(100, source, True), source, list, Clocks({}.get).of, booted := Instant(10 + off, 11, boot=1)
    )
    after.restore(before.saved(), booted)
    assert fed(after, 1, booted).value == highest


ROLLING = '"type":"rolling","source":"x","began":0,"at":[60,60,0],"dated":[60,60],"pace":30'
SLICED = '"slices":[[0,30,30,300,10,10,30,true],[30,60,30,1200,40,40,0,true]]'
TOTAL = '"type":"total","area":500,"wall":60,"is_resetting":null,"offset":0.1,"is_unknown":false'


@pytest.mark.parametrize(
    ("figure", "stored", "expected"),
    [
        (Mean(100, "x"), f"{ROLLING},{SLICED}", (25, False)),
        (Rate(100, "x", 1), f"{ROLLING},{SLICED}", (0.5, False)),
        (Total(1, None), f'{TOTAL},"last_live":[1,59],"pace":1', (500, False)),
        (HeldFor(100), '"type":"held","was_true":true', (False, True)),
    ],
)
def test_a_figure_that_was_stored_without_its_timeline_goes_on(figure, stored, expected):
    feed = Feed(figure, "x", list, Clocks({}.get).of, now := Instant(70, 70))
    feed.restore(f"{{{stored}}}".encode(), now)
    shown = fed(feed, 1, now)
    assert (shown.value, shown.retained) == expected


@calculating
async def test_setting_the_clock_back_neither_counts_nor_resets_twice(site):
    await site.start(tags(c=("@a", "integral: 1m", 'reset: {cron: "0 * * * *"}')))
    await site.set(a=1)
    await site.wait(3660)
    site.loop.origin -= 120
    await site.wait(240)
    assert site.tag().value == 5
    site.loop.origin -= 86400 * 365  # it was a year ahead, and must not wait a year for its next reset
    await site.wait(3600)
    assert site.tag().value == 3
