"""People are told, once, when an MQTT tag's silence leaves an alarm unjudged or a value out of date."""

import pytest

from connectors.contract import Sample
from gateway.core.calls import Caller
from gateway.core.identity import OWNER
from gateway.core.message import Origin
from support.calculating import calculating, tags
from support.virtual_gateway import on_virtual_time, pipeline

UNHEARD = "Missing values: 1 tag not sent since an outage or a start"
CLEARED = "Cleared: missing values"
OTHER = '  count: {connection: plc, address: "ns=2;s=Count"}\n'
"""The support wants a tag that starts with c."""
METERS = {
    "fields": "  meter: {connection: broker, address: meter, fields: {kw: kw, volts: volts}}\n",
    "ids": "  meter: {connection: broker, address: meter, each: values, keyPath: id, valuePath: v}\n",
    "entries": "  meter.kw: {connection: broker, address: meter, valuePath: kw}\n"
    "  meter.volts: {connection: broker, address: meter, valuePath: volts}\n",
}


def alarm(rule):
    return pipeline(f"{{type: threshold, {rule}}}", done="{type: end}")


def watch(site):
    site.gateway.faults.keep_looking(site.gateway.timers, site.loop.now())


async def told(site):
    await site.gateway.notifier.flush()
    return [each for each in await site.gateway.notifier.feed(OWNER) if each.kind == "problem"][::-1]


async def titles(site):
    return [each.title for each in await told(site)]


@pytest.mark.parametrize("outage", ["link", "restart"])
@pytest.mark.parametrize(
    ("config", "stands"),
    [
        pytest.param(tags(c=("@m > 0", "heldFor: 5m")) + alarm("tags: c, above: 0"), True, id="heldFor"),
        pytest.param(tags(d=("@m", "mean: 5m"), c="2 * @d") + alarm("tags: c, above: 50"), True, id="mean"),
        pytest.param(tags(c=("@m", "integral: 1h")), True, id="total"),
        pytest.param(tags(c="@m * @a") + alarm("tags: c, above: 50"), True, id="two inputs"),
        pytest.param(alarm("value: $tags.m.value * $tags.a.value, above: 50"), True, id="expression"),
        pytest.param(alarm("tags: m, above: 5, offDelay: 5m"), True, id="offDelay"),
        pytest.param(alarm("tags: m, above: 0, repeat: 5m"), True, id="reminders"),
        pytest.param(alarm("tags: m, above: 50"), False, id="limit"),
        pytest.param(alarm("tags: m, above: 0, while: $tags.a.value > 5"), False, id="stopped"),
    ],
)
@calculating
async def test_a_tag_that_is_not_sent_again_is_told_of_once(site, outage, config, stands):
    await site.start(config := OTHER + config)
    await site.set(a=1)
    for value in (9, 1):
        await site.send("m", value)
    await (site.blip("broker") if outage == "link" else site.restart(config))
    watch(site)
    await site.wait(20)
    assert not await told(site)
    await site.wait(60)
    await site.blip("broker")
    await site.wait(700)
    [notice] = await told(site)
    assert notice.title == UNHEARD and "No live value has come for m since" in notice.text
    assert list(site.problems()) == ["missing values"] * stands
    await site.send("m", 2)
    await site.wait(20)
    assert await titles(site) == [UNHEARD] + [CLEARED] * stands


@calculating
async def test_many_alarms_share_a_notice_and_a_later_outage_has_its_own(site):
    await site.start(tags(c=("@m", "mean: 5m"), d="@dated + 1") + alarm("tags: [c, d, m], above: 50"))
    watch(site)
    await site.wait(60)
    await site.send("dated", 1)
    await site.wait(700)
    await site.blip("broker")
    await site.wait(60)
    assert await titles(site) == [UNHEARD.replace("1 tag", "2 tags"), UNHEARD]


@calculating
async def test_nobody_is_told_of_a_slow_sensor_a_past_part_or_a_link_that_is_down(site):
    await site.start(tags(c=("@n", "mean: 5m")) + alarm("tags: [m, field], above: 5"))
    watch(site)
    for name in ("m", "n", "field/part1"):
        await site.send(name, 9)
    site.plant.links["broker"].cut()
    await site.wait(300)
    site.plant.links["broker"].mend()
    await site.wait(5)
    await site.send("m", 9, retained=True, replayed=True)
    await site.wait(600)
    assert not await told(site)


async def report(site, *fields, seconds):
    names = [site.plant.maker.named(f"meter.{field}") for field in fields]
    for _ in range(seconds // 5):
        wall = site.loop.now().wall
        site.plant.links["broker"].sink.deliver([[Sample(tag, 1, "good", wall, wall) for tag in names]])
        await site.wait(5)


@pytest.mark.parametrize("kind", METERS)
@calculating
async def test_a_field_that_stops_coming_is_told_of_once_and_keeps_its_value(site, kind):
    await site.start(OTHER + METERS[kind])
    watch(site)
    for _ in range(2):
        await report(site, "kw", "volts", seconds=120)
        await report(site, "volts", seconds=120)
    [notice] = await told(site)
    assert notice.title == "Missing fields: 1 tag no longer in the messages" and "meter.kw" in notice.text
    assert (site.tag("meter.kw").value, site.tag("meter.kw").quality) == (1, "good")


@pytest.mark.parametrize(
    "stretches",
    [
        pytest.param([("kw volts", 5), ("volts", 300)], id="sends what has changed"),
        pytest.param([("kw volts", 120), *[("kw", 5), ("volts", 10)] * 20], id="takes turns"),
        pytest.param([("kw volts", 120), ("", 300)], id="falls silent"),
    ],
)
@calculating
async def test_nobody_is_told_of_a_field_that_is_not_missed(site, stretches):
    await site.start(OTHER + METERS["fields"])
    watch(site)
    for fields, seconds in stretches:
        await report(site, *fields.split(), seconds=seconds)
    assert not await told(site)


@pytest.mark.parametrize("rule", ["tags: m, above: 5", "if: $tags.m.value > 5"])
@pytest.mark.parametrize(
    ("before", "retained", "is_told"), [(1, 9, True), (9, 1, True), (1, 2, False), (9, 8, False)]
)
@calculating
async def test_a_change_that_only_a_retained_value_shows_is_told_of(site, rule, before, retained, is_told):
    await site.start(OTHER + alarm(rule))
    watch(site)
    await site.send("m", before)
    await site.blip("broker")
    await site.send("m", retained, retained=True, replayed=True)
    await site.wait(100)
    assert len(site.sent) == (before > 5) and bool(site.problems()) == is_told
    await site.send("m", retained)
    await site.wait(20)
    assert await titles(site) == [UNHEARD, CLEARED] * is_told


@on_virtual_time
async def test_an_agent_that_may_write_is_told_that_a_periodic_tag_has_died(site):
    agent = "{type: ai.agent, model: a/claude-sonnet-5-6, toolNames: [current_values], writeMode: allow}"
    account = "accounts: {a: {apiKey: {env: KEY}, models: [claude-sonnet-5-6], dailyUsd: 1}}\n"
    await site.start(account + pipeline("{type: manual}", ask=agent))
    [tool] = (each for each in site.gateway.plant_tools if each.name == "current_values")
    qualities = []
    for seconds in [1] * 15 + [60]:
        await site.send("plain", 95)
        await site.wait(seconds)
        answer = await tool.call({"tags": ["plain"]}, Caller(OWNER, "deny", Origin(site.loop.now())))
        qualities += [each["quality"] for each in answer.result]
    assert qualities == ["good"] * 15 + ["uncertain"]
    assert [sample.quality for sample in await site.gateway.writes.read(["plain"])] == ["uncertain"]
