"""Samples that arrive in one message are judged by their own times."""

import pytest

from connectors.contract import Sample
from support.virtual_gateway import FORWARD, on_virtual_time, pipeline

LOGGER = "  log: {connection: broker, address: log, each: $, valuePath: v, timePath: t}\n"


async def send_batch(site, values):
    """One value a second, sent a second after the last."""
    await site.wait(len(values))
    tag, wall = site.plant.maker.named("log"), site.loop.now().wall
    samples = [Sample(tag, value, "good", wall - len(values) + n, wall) for n, value in enumerate(values)]
    site.plant.links["broker"].sink.deliver(samples)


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
