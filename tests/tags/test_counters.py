"""Counters that wrap and are reset: their totals and their rates."""

import pytest

from support.calculating import calculating, tags
from support.virtual_gateway import pipeline

COUNT = ("@a", "counter: true")
SHIFT = "counter: true, reset: {cron: '1 * * * *'}"
WIDTHS = [(0, 2**15), (0, 2**16), (-(2**15), 2**15), (0, 2**31), (0, 2**32), (-(2**31), 2**31)]


async def read(site, readings):
    for reading in readings:
        await site.set(a=reading)
        await site.wait(1)


def rates(site, name="c"):
    known = [rate for rate in site.values(name) if rate is not None]
    return min(known), max(known)


@pytest.mark.parametrize(("low", "top"), WIDTHS)
@pytest.mark.parametrize("step", [5, 3000])
@calculating
async def test_a_wrap_is_a_step_like_any_other(site, low, top, step):
    config = tags(c=("@a", "rate: 10s"), c_total=COUNT, c_rate=("@c_total", "rate: 10s"))
    await site.start(
        config + pipeline(f"{{type: onChange, tags: a, rate: {{change: {5 * step}, within: 2s}}}}")
    )
    await site.wait(0.5)
    await read(site, [low + (n * step - 2) % (top - low) for n in range(-6, 5)])
    assert site.tag("c_total").value == 10 * step
    assert rates(site) == pytest.approx((step, step))
    assert rates(site, "c_rate") == pytest.approx((step, step))
    assert len(site.sent) == 1


@calculating
async def test_a_counter_that_counts_down_wraps_too(site):
    await site.start(tags(c=("@a", "rate: 10s")))
    await site.wait(0.5)
    await read(site, [n % 2**16 for n in range(22, -20, -5)])
    assert rates(site) == pytest.approx((-5, -5))


@pytest.mark.parametrize(
    "readings",
    [
        [59_990, 59_995, 60_000, 0],
        [65_530, 65_520, 65_510, 0],
        [65_520.5, 65_525.5, 65_530.5, 0.5],
        [27_000, 27_003, 32_767, 5_000],
        [65_530, 65_535, 65_540, 9],
    ],
    ids=["a reset", "it was falling", "no whole numbers", "back from overflow", "past the top"],
)
@calculating
async def test_a_real_fall_stays_a_fall(site, readings):
    fast = pipeline("{type: onChange, tags: a, rate: {change: 20000, within: 2s}}")
    await site.start(tags(c=("@a", "rate: 10s")) + fast)
    await read(site, readings)
    assert site.tag().value < -4_000
    assert site.results()[-1]["value"] == readings[-1]


@pytest.mark.parametrize(
    ("more", "readings", "total"),
    [
        ("", [59_990, 59_995, 60_000, 2, 7], 17),
        ("", [65_534, 3], 5),
        ("", [-20_010, -20_005, 0, 5], 10),
        ("", [5_000, 5_005, 4_999, 5_001], 7),
        ("", [5_000, 5_005, 0, 5_010, 5_015], 15),
        ("", [0, 400, 0, 400, 0, 400], 1200),
        ("", [True, False, True, False, True], 2),
        (", wrapsAt: 10000", [9_990, 9_995, 1, 6], 16),
        (", wrapsAt: 6553.6", [6_553.0, 6_553.5, 0.4], 1),
        (", wrapsAt: 4294967296", [32_750, 32_755, 0, 5], 10),
    ],
)
@calculating
async def test_a_total_takes_each_fall_for_what_it_is(site, more, readings, total):
    await site.start(tags(c=("@a", f"counter: true{more}")))
    await read(site, readings)
    assert site.tag().value == pytest.approx(total)


@pytest.mark.parametrize("how", ["link", "restart", "crash"])
@pytest.mark.parametrize(
    ("first", "after", "total"), [(100, 1_200, 1_100), (65_000, 564, 1_100), (60_000, 40, 135)]
)
@calculating
async def test_what_was_counted_in_an_outage_is_made_up_and_is_in_no_rate(site, how, first, after, total):
    await site.start(config := tags(c=COUNT, c_rate=("@c", "rate: 10s")))
    await site.wait(0.5)
    await read(site, range(first - 350, first + 100, 5))
    if how == "link":
        await site.send("a", None)
        await site.wait(200)
    else:
        await site.wait(40 * (how == "crash" and first == 60_000))  # or the last counts die with the reset
        await site.restart(config, after=200, crash=how == "crash", meanwhile={"a": after})
    await site.set(a=after)
    assert site.tag().value == 350 + total
    assert rates(site, "c_rate")[1] < 6


@calculating
async def test_each_count_is_in_one_shift(site):
    await site.start(tags(c=("@a", SHIFT), c_rate=("@c", "rate: 10s")))
    await site.wait(0.5)
    await read(site, [(65_400 + 5 * n) % 2**16 for n in range(80)])
    assert (max(site.values()), site.tag().value) == (295, 100)
    assert rates(site, "c_rate") == pytest.approx((5, 5))


@calculating
async def test_an_outage_over_a_reset_is_not_in_the_new_shift(site):
    await site.start(config := tags(c=("@a", SHIFT)))
    await read(site, [10, 20])
    await site.restart(config, after=600, meanwhile={"a": 5_000})
    await read(site, [5_010])
    assert site.tag().value == 10


@pytest.mark.parametrize("how", ["link", "restart"])
@calculating
async def test_a_backlog_is_split_between_shifts(site, how):
    await site.start(config := tags(c=("@dated", SHIFT)))
    await site.wait(0.5)
    for second in range(20):
        await site.send("dated", 65_400 + 5 * second, age=0.01)
        await site.wait(1)
    await (site.restart(config, after=60) if how == "restart" else site.send("dated", None))
    await site.wait(60 * (how == "link"))
    for second in range(20, 80):
        await site.send("dated", (65_400 + 5 * second) % 2**16, age=80.01 - second, replayed=True)
    await site.wait(10)
    assert (max(filter(None, site.values())), site.tag().value) == (295, 100)


@pytest.mark.parametrize(("old", "marks"), [(4_995, {}), (10, {"retained": True})])
@calculating
async def test_an_old_reading_that_comes_again_counts_nothing(site, old, marks):
    await site.start(tags(c=("@m", "counter: true")))
    for reading in (4_990, 4_995, 5_000):
        await site.send("m", reading)
        await site.wait(1)
    await site.send("m", old, replayed=True, **marks)
    await site.send("m", 5_005)
    assert site.tag().value == 15


@calculating
async def test_a_total_goes_on_when_it_is_pointed_at_another_counter(site):
    entry = '  x: {connection: plc, address: "ns=2;s=%s"}\n'
    await site.start(entry % "X" + tags(c=("@x", "counter: true")))
    for config, readings in (
        (None, (10, 15)),
        (entry % "Y" + tags(c=("@x", "counter: true")), (9_000, 9_005)),
        (entry % "Y" + tags(c=("@x * 2", "counter: true")), (9_005, 9_010)),
    ):
        if config:
            site.plant.links["plc"].cut()
            await site.set(x=readings[0])
            await site.reload(config)
            site.plant.links["plc"].mend()
            await site.wait(60)
        for reading in readings:
            await site.set(x=reading)
    assert site.tag().value == 20
