"""Overview, Tags and Pipelines say what is so."""

import pytest
from playwright.async_api import expect

from support.browser import lacks, link, shows
from support.command import Command
from support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="package")


async def test_a_raised_alarm_heads_the_overview_until_it_clears(desk):
    page = await desk.open("overview", "lead")
    await desk.plc.set("Temp", 260.0)
    await shows(page, "Alarm raised in Oven too hot", "oven.temp, since", within=".concerns")
    await desk.plc.set("Temp", 180.0)
    await lacks(page, "Alarm raised", within=".concerns")


async def test_a_bad_tag_gives_its_cause_wherever_it_shows(desk):
    id = await desk.propose("set_fan", 100)
    await desk.plc.set("Speed", None, "BadSensorFailure")
    cause = await eventually(lambda: desk.gateway.tags.get("fan.speed").cause)
    assert "sensor" in cause.lower()
    page = await desk.open("overview", "lead")
    await shows(page, cause, within=".concerns")
    await link(page, "1 tag is bad").click()
    await expect(page.locator("tbody tr")).to_contain_text([cause])
    await expect(page.locator("tbody tr")).to_have_count(1)
    await link(page, "fan.speed").click()
    await shows(page, cause, within=".facts")
    await page.goto(f"#/approvals/{id}")
    await shows(page, cause, within=".trend")

    [_, row] = (await Command(desk.gateway.config.path)("tags", "--bad")).out.splitlines()
    assert row.startswith("fan.speed") and row.endswith(cause)


async def test_a_trigger_whose_tag_is_bad_says_so(desk):
    await desk.plc.set("Temp", None, "BadSensorFailure")
    cause = await eventually(lambda: desk.gateway.tags.get("oven.temp").cause)
    await shows(await desk.open("pipelines?only=overheating", "lead"), "oven.temp", cause, within=".facts")


async def test_a_trend_is_headed_by_the_value_itself(desk):
    page = await desk.open("tags/meter.total", "lead")
    await expect(page.locator("figcaption strong")).to_have_text("1234570.12 kWh")
    await page.goto("#/tags/oven.auto")
    await expect(page.locator("figcaption strong")).to_have_text("true")


async def test_a_calculated_tag_shows_its_formula_and_leads_to_its_inputs(desk):
    page = await desk.open("tags/zone.settled", "lead")
    await shows(page, '$tags["oven.auto"].value', "heldFor", "5 min")
    await lacks(page, "Address")
    await link(page, "oven.auto").click()
    await shows(page, "s=Auto")


async def test_a_device_time_is_shown_only_if_one_was_sent(desk):
    page = await desk.open("tags/meter.flow", "lead")
    await desk.plc.set("Flow", 1.0, time=1_700_000_000)
    await shows(page, "Device time", "2023", within=".facts")
    await desk.plc.set("Flow", 2.0, stamp=False)
    await expect(page.locator("figcaption strong")).to_have_text("2")
    await lacks(page, "Device time")


async def test_each_branch_of_a_condition_is_counted(desk):
    step = desk.gateway.live["surges"].steps["large"]
    before = step.received
    for value in range(7):
        await desk.plc.set("Total", float(value))
        await eventually(lambda value=value: step.received == before + value + 1)
    page = await desk.open("pipelines?only=surges", "lead")
    number = before + 7
    await expect(page.locator(".figures").nth(1)).to_have_text(f"{number}in0out{number}stopped0dropped")
    await shows(page, f"Branches: true 0, false {number} (stops here).")
    assert f"{number} false" in (await Command(desk.gateway.config.path)("status")).out
