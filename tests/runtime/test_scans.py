"""Tags that change in one reply of a server change together for every expression that watches them."""

from connectors.contract import Sample
from support.virtual_gateway import FORWARD, on_virtual_time, pipeline

TAGS = "".join(f'  {name}: {{connection: plc, address: "ns=2;s={name}"}}\n' for name in "ab")


async def reply(site, **values):
    wall = site.loop.now().wall
    samples = [Sample(site.plant.maker.named(n), value, "good", wall, wall) for n, value in values.items()]
    site.plant.links["plc"].sink.deliver(samples)
    await site.wait(60)


@on_virtual_time
async def test_two_tags_that_step_together_raise_no_alarm_on_their_difference(site):
    trigger = "{type: threshold, value: $tags.a.value - $tags.b.value, above: 10}"
    await site.start(TAGS + pipeline(trigger, out=FORWARD))
    await reply(site, a=0, b=0)
    await reply(site, a=90, b=90)
    await reply(site, a=101)
    assert [(result["state"], result["value"]) for result in site.results()] == [("raised", 11)]


@on_virtual_time
async def test_a_start_with_a_new_number_does_not_report_the_last_batch_again(site):
    buffer = "{type: buffer, batch: $tags.a.value and $tags.b.value}"
    await site.start(TAGS + pipeline("{type: sample, tags: [a, b]}", lot=buffer))
    site.gateway.live["p"].steps["lot"].taps.append((summaries := []).append)
    for number in (1, 2):
        await reply(site, a=True, b=number)
        await reply(site, a=False)
    assert [summary.result["batch"] for summary in summaries] == [1, 2]
