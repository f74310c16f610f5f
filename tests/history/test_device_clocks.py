"""Where a backlog goes when its device's clock is wrong, and what must not be taken for a wrong clock."""

import random

import pytest

from support.history_rig import START, HistoryRig

HOUR = 3600
WRONG = [180, -180, HOUR, -HOUR, -START]
"""How far a clock is ahead. The last was never set."""
TRANSIT = 0.0001
"""A sample whose time is exactly that of its arrival counts as having none."""


def send(rig, time, clock=0.0, name="dated", **news):
    """The sample taken at a time, whose value is that time."""
    rig.send(name, time, age=rig.now - START - time - clock + TRANSIT, **news)


def end_intake(rig):
    rig.history.recorder.hand_over(rig.clock.now())


async def live(rig, times, clock=0.0, name="dated", is_split=False):
    for time in times:
        await rig.wait(START + time - rig.now)
        send(rig, time, clock, name)
        if is_split:
            end_intake(rig)


async def filed(rig, name="dated"):
    """By value, the first time at which history shows it."""
    return {value: time for time, value in reversed(await rig.points(name)) if value is not None}


def when_taken(*times):
    return {time: time for some in times for time in some}


@pytest.mark.parametrize("clock", WRONG)
@pytest.mark.parametrize("is_marked", [False, True])
async def test_a_backlog_between_the_first_live_samples_goes_where_it_was_taken(rig, clock, is_marked):
    await live(rig, range(1, 16), clock)
    await rig.wait(30)
    for time in range(16, 46):
        send(rig, time, clock, replayed=is_marked)
    await live(rig, range(46, 50), clock)
    assert await filed(rig) == when_taken(range(1, 50))


@pytest.mark.parametrize("clock", WRONG)
async def test_a_clock_that_a_crash_made_unknown_is_learned_from_what_follows_its_backlog(rig, clock):
    await rig.write()
    await live(rig, range(1, 16), clock)
    await rig.crash()
    rig.clock.advance(30)
    rig.start()
    for time in range(16, 46):
        send(rig, time, clock, replayed=True)
    await live(rig, range(46, 60), clock)
    assert await filed(rig) == when_taken(range(16, 60))


async def test_a_clock_that_is_first_seen_just_after_another_is_known_after_a_crash(rig):
    await live(rig, range(0, 100, 20), -HOUR, "dated.other")
    await live(rig, range(100, 200, 20), -180)
    await rig.write()
    await rig.crash()
    rig.clock.advance(100)
    rig.start()
    for time in 200, 220, 240:
        send(rig, time, -180, replayed=True)
    assert await filed(rig) == when_taken(range(100, 260, 20))


async def test_a_clock_that_keeps_changing_is_not_saved_each_time(rig):
    saved = set()
    for step in range(1, 9):
        await live(rig, range(100 * step, 100 * step + 100, 20), -HOUR * step)
        saved.update(rig.query("SELECT lag FROM tags"))
    assert len(saved - {(0,)}) == 1


@pytest.mark.parametrize(("before", "after"), [(0, -HOUR), (0, HOUR), (-200, 0), (200, 0), (-HOUR, -200)])
@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("pace", [2, 600])
async def test_live_samples_stay_where_they_are_when_their_clock_is_set(rig, before, after, is_split, pace):
    times = range(2 * HOUR, 2 * HOUR + 20 * pace, pace)
    await live(rig, times[:10], before, is_split=is_split)
    await live(rig, times[10:], after, is_split=is_split)
    assert await filed(rig) == when_taken(times)


@pytest.mark.parametrize("clock", [-200, 200])
async def test_a_clock_that_is_set_right_during_an_outage_moves_neither_part_of_its_backlog(rig, clock):
    await live(rig, range(1, 16), clock)
    await rig.wait(25)
    for time in range(16, 41):
        send(rig, time, clock * (time < 28))
    await live(rig, range(41, 55))
    assert await filed(rig) == when_taken(range(1, 55))


@pytest.mark.parametrize("is_split", [False, True])
async def test_samples_from_a_clock_that_stops_go_at_their_arrival(rig, is_split):
    await live(rig, range(10, 50, 10))
    for time in range(50, 200, 10):
        await live(rig, [time], 40 - time, is_split=is_split)
    assert await filed(rig) == when_taken(range(10, 200, 10))


async def test_a_message_from_a_wrong_clock_that_comes_twice_is_kept_once(rig):
    await live(rig, range(10, 100, 10), -180)
    await rig.wait(30)
    for time in range(80, 130, 10):
        send(rig, time, -180, replayed=True)
    assert (await rig.figures("dated", until=130)).count == 12


@pytest.mark.parametrize("clock", [0, 180, -180])
async def test_a_backlog_that_drains_in_parts_leaves_no_old_values_among_the_new(rig, clock):
    await live(rig, range(10, 40, 10), clock)
    await rig.wait(71)
    for time in range(40, 140, 10):
        send(rig, time, clock)
        end_intake(rig)
        await rig.wait(4)
    assert await rig.points("dated") == [(0, None), *when_taken(range(10, 140, 10)).items()]


@pytest.mark.parametrize("clock", [0, 180, -180])
async def test_a_backlog_that_drains_slowly_is_not_taken_for_a_slow_clock(rig, clock):
    await live(rig, range(10, 40, 10), clock)
    await rig.wait(50)
    for time in range(40, 300, 2):
        send(rig, time, clock)
        if time % 8 == 0:
            end_intake(rig)
        await rig.wait(1.8)
    assert await filed(rig) == when_taken(range(10, 40, 10), range(40, 300, 2))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("first", ["nothing", "a late reading", "a list from a fast clock", "live samples"])
async def test_uploads_that_always_end_equally_late_are_believed(rig, first, order):
    await rig.wait(600)
    if first == "a late reading":
        send(rig, 300)
    elif first == "a list from a fast clock":
        for time in 400, 500, 600:
            send(rig, time, 700)
    elif first == "live samples":
        await live(rig, range(600, 660, 20))
    for hour in HOUR, 2 * HOUR, 3 * HOUR:
        await rig.wait(START + hour + HOUR - rig.now)
        log = range(hour, hour + HOUR, 600)
        for time in log[::order]:
            send(rig, time)
            rig.clock.advance(0.01)
        assert (await filed(rig)).items() >= when_taken(log).items()


@pytest.mark.parametrize("seed", range(10))
async def test_an_outage_changes_nothing_that_history_says_of_a_steady_clock(tmp_path, seed):
    chance = random.Random(seed)
    clocks = {f"dated{n}": clock for n, clock in enumerate([0, -3, 20, -20, *WRONG])}
    outage = chance.choice(["bridge", "link", "stop", "crash", "crash and bridge"])
    cut, splits, drain = chance.uniform(60, 150), chance.choice([0, 0.02, 0.3]), chance.choice([0.001, 0.03])
    # None is as long as a clock is ahead, since that cannot be told from its being set right.
    mended = cut + chance.choice([10, 60, 100])
    samples = sorted(
        (round(time + chance.random() * pace / 2, 3), name)
        for name in clocks
        for pace in [chance.choice([1, 5, 20])]
        for time in range(5, 320, pace)
    )

    async def play(rig, cut, mended):
        for time, name in samples:
            if cut <= time and rig.now < START + mended:
                await interrupt(rig, outage, mended)
            await rig.wait(max(drain, START + time - rig.now))
            is_marked = cut <= time < mended and "bridge" not in outage
            send(rig, time, clocks[name], name, replayed=is_marked)
            if chance.random() < (splits if cut <= time < mended + 10 else 0.003):
                end_intake(rig)
        found = {name: (await filed(rig, name), await rig.figures(name, 160, 300)) for name in clocks}
        await rig.stop()
        return found

    for folder in "ab":
        (tmp_path / folder).mkdir()
    unbroken = await play(HistoryRig(tmp_path / "a"), 1000, 1000)
    broken = await play(HistoryRig(tmp_path / "b"), cut, mended)
    for name, (times, figures) in unbroken.items():
        assert broken[name][0] == pytest.approx(times, abs=0.5), (outage, clocks[name])
        assert broken[name][1].count == pytest.approx(figures.count, abs=1)
        if outage in ("bridge", "link"):  # a start leaves a gap until the tag's backlog has come
            assert broken[name][1].mean == pytest.approx(figures.mean, abs=0.5)
            assert broken[name][1].covered == 1


async def interrupt(rig, outage, until):
    if outage == "stop":
        await rig.stop()
    elif "crash" in outage:
        await rig.write()
        await rig.crash()
    rig.clock.advance(START + until + 0.001 - rig.now)
    if outage not in ("bridge", "link"):
        rig.start()
