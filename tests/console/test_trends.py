"""The chart, in a real browser, on the history of a simulated PLC."""

import csv

import pytest
from playwright.async_api import expect

from gateway.core.clock import iso
from gateway.core.identity import OWNER
from support.browser import button, lacks, link, shows
from support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="package")

COLUMNS_WITH_A_LINE = """canvas => {
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const columns = new Set();
  for (let at = 0; at < data.length; at += 4)
    if (data[at + 3] > 200 && data[at] < 70 && data[at + 2] < 100) columns.add((at / 4) % width);
  return [...columns];
}"""
"""Those with a solid pixel of the first trend's dark grey."""


async def set_and_see(desk, name, tag, value, status=()):
    """When the gateway heard it. It then holds for long enough to be pointed at."""
    await desk.plc.set(name, value, *status)
    sample = await eventually(lambda: (found := desk.gateway.tags.get(tag)).value == value and found)
    await eventually(lambda: desk.gateway.clock.now().wall > sample.received + 0.15)
    return sample.received


async def test_values_gaps_and_states_are_read_by_pointer_and_by_keyboard(desk, tmp_path):
    await set_and_see(desk, "Mode", "oven.mode", "=<b class=planted>")
    start = await set_and_see(desk, "Temp", "oven.temp", 171.5)
    gap = await set_and_see(desk, "Temp", "oven.temp", None, ["BadSensorFailure"])
    back = await set_and_see(desk, "Temp", "oven.temp", 199.25)
    start, end = start + 0.05, back + 0.1
    page = await desk.open(f"trends?tag=oven.temp&from={iso(start)}&to={iso(end)}", "lead")
    await page.get_by_label("Add a tag").fill("oven.mo*")
    await page.keyboard.press("Enter")
    values = page.locator("figcaption strong")
    await expect(page.locator("trend-plot")).to_have_count(2)
    await page.reload()

    plot = page.locator(".u-over").first
    await plot.scroll_into_view_if_needed()
    box, middle_of_gap = await plot.bounding_box(), ((gap + back) / 2 - start) / (end - start)
    await plot.hover(position={"x": box["width"] * middle_of_gap, "y": 20})
    await expect(values).to_have_text(["no data", "=<b class=planted>"])
    await expect(page.locator(".planted")).to_have_count(0)
    canvas = page.locator("canvas").first
    left, drawn = box["x"] - (await canvas.bounding_box())["x"], await canvas.evaluate(COLUMNS_WITH_A_LINE)
    is_drawn = [round(left + box["width"] * share) in drawn for share in (0.02, middle_of_gap, 0.98)]
    assert is_drawn == [True, False, True]

    await page.mouse.move(0, 0)
    await page.locator(".chart").press("Home")
    await expect(values.first).to_have_text("171.5 °C")
    await page.keyboard.press("End")
    await expect(values.first).to_have_text("199.25 °C")

    async with page.expect_download() as download:
        await link(page, "Export CSV").click()
    with (await (await download.value).path()).open(encoding="utf-8-sig") as file:
        exported = [row["value"] for row in csv.DictReader(file) if row["tag"]]
    assert exported == ["171.5", "", "199.25", "'=<b class=planted>"]
    await button(page, "Remove oven.mode").click()
    await expect(page.locator("trend-plot")).to_have_count(1)


async def test_a_drag_fetches_that_span_and_a_mark_leads_to_its_card(desk):
    id = await desk.propose("set_oven", 203)
    await desk.gateway.writes.approve(id, OWNER)
    page = await desk.open("tags/oven.setpoint?range=15m", "lead")
    plot = page.locator(".u-over")
    width = (await plot.bounding_box())["width"]
    async with page.expect_response(lambda reply: "until=" in reply.url) as finer:
        await plot.drag_to(
            plot, source_position={"x": width / 3, "y": 50}, target_position={"x": width * 2 / 3, "y": 50}
        )
    zoomed = await (await finer.value).json()
    assert zoomed["to"] - zoomed["from"] == pytest.approx(300, abs=5)
    await lacks(page, "Firings and writes")

    await page.go_back()
    await page.get_by_text("Firings and writes").click()
    await page.get_by_role("row", name="Write of oven.setpoint 203").get_by_role("link").click()
    await shows(page, "the solid one the write", within=".evidence")
    assert page.url.endswith(id)


async def test_a_phone_shows_the_whole_chart_and_says_which_tag_is_unknown(desk):
    page = await desk.phone("trends?tag=meter.total&tag=oven.auto&tag=gone&from=nonsense", "lead")
    await shows(page, "there is no tag 'gone'", "true for", within="main")
    assert await page.evaluate("document.documentElement.scrollWidth") == 390
    await page.get_by_label("Add a tag").fill("*")
    await page.keyboard.press("Enter")
    await shows(page, "A chart holds up to 8 tags.")


async def test_a_lone_sample_between_gaps_is_a_dot(desk):
    page = await desk.open("trends?tag=oven.temp", "lead")
    columns = await page.locator("trend-plot").evaluate(
        f"""async plot => {{
          const points = [[0, null], [500, 7], [500, null]];
          const trends = [{{ ...plot.model.trends[0], points }}];
          plot.model = {{ ...plot.model, from: 0, to: 1000, marks: [], trends }};
          await null; // uPlot draws in a microtask
          return ({COLUMNS_WITH_A_LINE})(plot.querySelector("canvas"));
        }}"""
    )
    assert 3 <= len(columns) <= 6
