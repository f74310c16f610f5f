"""Samples that arrive in one message, or in a backlog, are judged by their own times."""

import pytest

from connectors.contract import Sample
from support.virtual_gateway import FORWARD, on_virtual_time, pipeline

LOGGER = "  log: {connection: broker, address: log, each: $, valuePath: v, timePath: t}\n"
SENSORS = "".join(f"  {n}: {{connection: broker, address: {n}, valuePath: v, timePath: t}}\n" for n in "ab")


async def send_batch(site, values):
    """One value a second, sent a second after the last."""
    await site.wait(len(values))
    tag, wall = site.plant.maker.named("log"), site.loop.now().wall
    samples = [Sample(tag, value, "good", wall - len(values) + n, wall) for n, value in enumerate(values)]
    site.plant.links["broker"].sink.deliver(samples)


def send(site, name, value, time, replayed=False):
    sample = Sample(site.plant.maker.named(name), value, "good", time, site.loop.now().wall, replayed)
    site.plant.links["broker"].sink.deliver([sample])


async def send_backlog(site, values, replayed):
    """One value a second, each in a message of its own. Where the broker marks them, the clock is fast."""
    began = site.loop.now().wall + 3600 * replayed
    await site.wait(len(values))
    for second, value in enumerate(values):
        send(site, "a", value, began + second, replayed)
        await site.wait(0.01)


@pytest.mark.parametrize("replayed", [True, False], ids=["from the broker", "through a bridge"])
@pytest.mark.parametrize("limit", ["tags: a, above: 5", "if: $tags.a.value > 5"])
@on_virtual_time
async def test_a_delay_runs_out_within_a_backlog(site, limit, replayed):
    await site.start(SENSORS + pipeline(f"{{type: threshold, {limit}, onDelay: 3s}}", out=FORWARD))
    await send_backlog(site, [0, 9, 9, 0, 0], replayed)
    assert not site.results()
    await send_backlog(site, [0, 9, 9, 9, 9, 0, 0], replayed)
    assert [result["state"] for result in site.results()] == ["raised", "cleared"]


@pytest.mark.parametrize("replayed", [True, False], ids=["from the broker", "through a bridge"])
@on_virtual_time
async def test_a_trigger_settles_within_a_backlog(site, replayed):
    trigger = "{type: threshold, tags: a, above: 5, while: $tags.b.value, settle: 3s}"
    await site.start(SENSORS + pipeline(trigger, out=FORWARD))
    began = site.loop.now().wall
    await site.wait(20)
    for second, (runs, value) in enumerate([(0, 0), (1, 7), (1, 8), (1, 0), (1, 0), (1, 0), (1, 9), (1, 0)]):
        send(site, "b", runs, began + second, replayed)
        send(site, "a", value, began + second, replayed)
        await site.wait(0.01)
    assert [(result["state"], result["value"]) for result in site.results()] == [
        ("raised", 9),
        ("cleared", 0),
    ]


@pytest.mark.parametrize(
    "trigger",
    [
        "{type: threshold, tags: a, above: 5, while: $tags.b.value, settle: 3s}",
        "{type: threshold, if: $tags.a.value > 0 and $tags.a.value < 5 and $tags.b.value == 1, onDelay: 3s}",
    ],
)
@pytest.mark.parametrize(("second", "states"), [(2, []), (6, ["raised", "cleared"])])
@on_virtual_time
async def test_a_wait_runs_out_between_tags_that_send_only_changes(site, trigger, second, states):
    await site.start(SENSORS + pipeline(trigger, out=FORWARD))
    began = site.loop.now().wall
    await site.wait(20)
    for name, value, time in (
        ("b", 0, -1),
        ("a", 1, -1),
        ("b", 1, 0),
        ("a", 9, second),
        ("a", 0, second + 0.5),
    ):
        send(site, name, value, began + time, replayed=True)
        await site.wait(0.01)
    assert [result["state"] for result in site.results()] == states


@pytest.mark.parametrize(("before", "after"), [(-0.1, 3600), (-8e8, -0.1)], ids=["ahead", "after a reboot"])
@on_virtual_time
async def test_a_devices_clock_that_is_set_does_not_end_a_delay(site, before, after):
    await site.start(SENSORS + pipeline("{type: threshold, tags: a, above: 5, onDelay: 1m}", out=FORWARD))
    for wrong_by in (before, after, after):
        send(site, "a", 9, site.loop.now().wall + wrong_by)
        await site.wait(1)
    assert not site.results()


@on_virtual_time
async def test_neither_whole_seconds_nor_two_devices_clocks_shorten_a_delay(site):
    trigger = "{type: threshold, if: $tags.a.value + $tags.b.value > 5, onDelay: 3s}"
    await site.start(SENSORS + pipeline(trigger, out=FORWARD))
    await site.wait(1.85 - site.loop.now().wall % 1)
    for _ in range(30):
        assert not site.results()
        for name, fast in ("b", 0), ("a", 60), ("b", 0):
            send(site, name, 9, site.loop.now().wall // 1 + fast)
        await site.wait(0.1)
    await site.wait(0.1)
    assert [result["state"] for result in site.results()] == ["raised"]


@on_virtual_time
async def test_a_slow_ramp_in_a_backlog_is_not_fast(site):
    trigger = "{type: onChange, tags: a, rate: {change: 5, within: 2s}}"
    await site.start(SENSORS + pipeline(trigger, out=FORWARD))
    await send_backlog(site, [*range(22), 30, 31], replayed=False)
    assert [result["value"] for result in site.results()] == [0, 30]


@on_virtual_time
async def test_times_in_whole_seconds_do_not_hide_a_fast_move(site):
    trigger = "{type: onChange, tags: a, rate: {change: 25, within: 3s}}"
    await site.start(SENSORS + pipeline(trigger, out=FORWARD))
    for value in range(28):
        send(site, "a", value, site.loop.now().wall // 1)
        await site.wait(0.1)
    assert [result["value"] for result in site.results()] == [0, 25]


@pytest.mark.parametrize("limit", ["tags: log, above: 5", "if: $tags.log.value > 5"])
@on_virtual_time
async def test_a_delay_runs_out_within_a_batch(site, limit):
    await site.start(
        LOGGER + pipeline(f"{{type: threshold, {limit}, onDelay: 3s, offDelay: 2s}}", out=FORWARD)
    )
    await send_batch(site, [0, 9, 9, 0, 0])
    assert not site.results()
    await send_batch(site, [0, 9, 9, 9, 9, 0, 9, 0, 0, 0])
    await site.wait(10)
    assert [result["state"] for result in site.results()] == ["raised", "cleared"]


@on_virtual_time
async def test_a_slow_ramp_in_a_batch_is_not_fast(site):
    await site.start(
        LOGGER + pipeline("{type: onChange, tags: log, rate: {change: 5, within: 2s}}", out=FORWARD)
    )
    await send_batch(site, list(range(20)))
    await send_batch(site, [20, 21, 30, 31])
    assert [result["value"] for result in site.results()] == [0, 30]


@on_virtual_time
async def test_a_lead_up_gives_a_batch_its_own_spacing(site):
    trigger = "{type: threshold, tags: log, above: 5, send: raised, leadUp: 1m}"
    await site.start(LOGGER + pipeline(trigger, out=FORWARD))
    await send_batch(site, [0, 1, 2])
    await send_batch(site, [3, 4, 9, 0, 0])
    [result] = site.results()
    assert result["leadUp"]["log"] == [[-5, 0], [-4, 1], [-3, 2], [-2, 3], [-1, 4], [0, 9]]


LEAD_UP = "{type: threshold, tags: %s, above: 5, send: raised, leadUp: 1h}"


@on_virtual_time
async def test_a_lead_up_gives_each_publish_of_a_server_its_own_spacing(site):
    await site.start(pipeline(LEAD_UP % "word", out=FORWARD))
    await site.send("word", 0, age=86_400, initial=True)
    for publish in ([1, 2], [3, 4], [5, 9]):
        await site.wait(1)
        for value, age in zip(publish, (0.6, 0.1), strict=True):
            await site.send("word", value, age=age)
    [result] = site.results()
    assert result["leadUp"]["word"] == [[-2.9, 0], [-2.5, 1], [-2, 2], [-1.5, 3], [-1, 4], [-0.5, 5], [0, 9]]


@pytest.mark.parametrize("replayed", [True, False], ids=["from the broker", "through a bridge"])
@on_virtual_time
async def test_a_lead_up_gives_a_backlog_its_own_spacing(site, replayed):
    await site.start(pipeline(LEAD_UP % "dated", out=FORWARD))
    await site.send("dated", 1, age=0.5)
    await site.wait(600)
    for value, age in [(2, 500.5), (3, 400.5), (9, 300.5)]:
        await site.send("dated", value, age=age, replayed=replayed)
    assert site.results()[0]["leadUp"]["dated"] == [[-300, 1], [-200, 2], [-100, 3], [0, 9]]


@pytest.mark.parametrize("step", [1800, -1800])
@pytest.mark.parametrize("tag", ["word", "dated"])
@on_virtual_time
async def test_a_lead_up_is_not_stretched_when_the_clock_of_a_device_is_set(site, tag, step):
    await site.start(pipeline(LEAD_UP % tag, out=FORWARD))
    for value, age in [(1, 0.5), (2, 0.5), (3, -step), (9, -step)]:
        await site.wait(10)
        await site.send(tag, value, age=age)
    assert [round(seconds, -1) for seconds, _ in site.results()[0]["leadUp"][tag]] == [-30, -20, -10, 0]
