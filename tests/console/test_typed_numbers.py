"""What an approver types is what is written, or it is refused by name: in both browsers and in a shell."""

import pytest
from playwright.async_api import expect

from gateway.api.typed_number import read_number
from gateway.core.failure import Failure
from support.api import PASSWORD
from support.browser import button, shows
from support.command import Command
from support.firefox import ENTER, firefox

pytestmark = pytest.mark.asyncio(loop_scope="package")

READINGS = {
    "1,5": 1.5,
    "0,8": 0.8,
    "1.5": 1.5,
    " 45 ": 45,
    ",5": 0.5,
    "7,": 7,
    "−2,5": -2.5,
    "+3": 3,
    "0,125": 0.125,
    "1,1250": 1.125,
    "1250,125": 1250.125,
    "1e-7": 1e-7,
    "1,5E3": 1500,
    **dict.fromkeys(["1,500", "1.500", "100.000", "-12,345", "187.125"], "could mean"),
    **dict.fromkeys(["1.500,5", "1,500.5", "1,2,3", "1 500", "1'500", "1_000", "0x10"], "is not a number"),
    **dict.fromkeys(["nan", "Infinity", "1e999", "5 °C", "-", "١٢"], "is not a number"),
}


async def test_the_console_and_the_api_read_every_number_alike(desk):
    page = await desk.open()
    in_browser = await page.evaluate(
        "async (texts) => texts.map((await import('./console/typed-number.js')).readNumber)", list(READINGS)
    )
    for (text, meant), read in zip(READINGS.items(), in_browser, strict=True):
        if isinstance(meant, str):
            with pytest.raises(Failure, match=meant) as refusal:
                read_number(text)
            assert read == {"problem": refusal.value.message}
        else:
            assert read["value"] == read_number(text) == meant


async def test_decimal_commas_in_a_german_chromium(desk):
    page = await desk.open(locale="de-DE")
    assert await page.evaluate("(1.5).toLocaleString()") == "1,5"
    for proposed, typed, meant in ((3.1, "1,5", 1.5), (3.2, "0,8", 0.8)):
        await page.goto(f"#/approvals/{await desk.propose('set_dose', proposed)}")
        await shows(page, f"Approve {proposed} l/h")
        await button(page, "Edit…").click()
        await page.keyboard.type("1,500\n")
        await shows(page, "1,500 could mean 1.5 or 1500", within=".decision")
        await page.get_by_label("Value in l/h").select_text()
        await page.keyboard.type(f"{typed}\n")
        await shows(page, f"The PLC reads back {meant} l/h.")
    assert desk.plc.written("Dose") == [1.5, 0.8]


async def test_decimal_commas_in_a_german_firefox(desk, tmp_path):
    url = f"http://{desk.gateway.config.http.listen}/#/approvals/"
    async with firefox(tmp_path, "de-DE") as tab:
        await tab.goto(url)
        assert await tab.value_of("(1.5).toLocaleString()") == "1,5"
        await tab.click("[name=name]")
        await tab.type(f"first\ue004{PASSWORD}{ENTER}")
        await tab.shows("Nothing is waiting")
        for proposed, typed, answer in (
            (3.3, "1,5", "reads back 1.5 l/h"),
            (3.4, "0,8", "reads back 0.8 l/h"),
            (3.55, "1.500", "1.500 could mean 1.5 or 1500"),
        ):
            await tab.goto(url + await desk.propose("set_dose", proposed))
            await tab.shows(f"Approve {proposed} l/h")
            await tab.click("[data-opens=editing]")
            await tab.type(typed + ENTER)
            await tab.shows(answer, within=".decision")
    assert desk.plc.written("Dose") == [1.5, 0.8]


async def test_decimal_commas_on_the_command_line(desk):
    plantgate, id = Command(desk.gateway.config.path), await desk.propose("set_dose", 3.6)
    refused = await plantgate("approvals", "approve", id, "--value", "1.125")
    assert refused.status != 0 and "1.125 could mean 1.125 or 1125" in refused.err
    assert (await plantgate.json("approvals", "approve", id, "--value", "1,5"))["state"] == "confirmed"
    assert desk.plc.written("Dose") == [1.5]


async def test_typing_replaces_the_proposal_and_the_card_shows_what_will_be_sent(desk):
    await desk.propose("set_fan", 40)
    page = await desk.open(locale="de-DE")
    await button(page, "Edit…").click()
    await page.keyboard.type("45")
    field = page.get_by_label("Value in rpm")
    await field.hover()
    await page.mouse.wheel(0, -300)
    await expect(field).to_have_value("45")
    await expect(page.locator(".to b")).to_have_text("45 rpm")
    await page.keyboard.type("00,5")
    await expect(page.locator(".to b")).to_have_text("4500.5 rpm")
    await expect(button(page, "Approve 4500.5 rpm")).to_be_enabled()
    await field.fill("45000")
    await shows(page, "45000 rpm is outside 0 to 5000 rpm.")
    await field.press("Enter")
    await field.fill("45")
    await button(page, "Approve 45 rpm").click()
    await shows(page, "The PLC reads back 45 rpm.")
    assert desk.plc.written("Speed") == [45]


async def test_a_recipe_is_edited_by_member_and_an_untouched_one_stays_as_proposed(desk):
    await desk.propose("load_recipe", {"pump.dose": 1.125, "oven.mode": "cool"})
    page = await desk.phone()
    await button(page, "Edit…").tap()
    await expect(page.get_by_label("pump.dose in l/h")).to_have_value("1.1250")
    await page.get_by_role("combobox").select_option("hold")
    await expect(page.locator("b.to")).to_have_text(["1.125 l/h", "hold"])
    await button(page, "Approve 2 values").tap()
    await shows(page, "Every value has been read back.", "last by first: oven.mode from cool to hold.")
    assert (desk.plc.written("Dose"), desk.plc.written("Mode")) == ([1.125], ["hold"])


async def test_an_array_is_shown_and_edited_element_by_element(desk):
    await desk.propose("set_zones", [170, 185, 190])
    page = await desk.phone()
    await expect(page.locator("b.to")).to_have_text(["170 °C", "185 °C", "190 °C"])
    await expect(page.locator("b.to:not(.kept)")).to_have_text(["185 °C"])
    narrower = "A change must also keep to trim_zone2: 120 to 200 °C, by up to 50 °C."
    await expect(page.get_by_role("row").filter(has_text=narrower)).to_contain_text("oven.zones[1]")
    await button(page, "Edit…").tap()
    await page.get_by_label("oven.zones[2] in °C").fill("251")
    await shows(page, "oven.zones[2]: 251 °C is outside 100 to 250 °C.")
    await page.get_by_label("oven.zones[2] in °C").fill("192,5")
    await button(page, "Approve 3 values").tap()
    await shows(page, "Confirmed.", "last by first: oven.zones[2] from 190 °C to 192.5 °C.")
    assert desk.plc.written("Zones") == [[170, 185, 192.5]]
