"""No slip of a finger, and nothing that happens meanwhile, writes what the person did not choose."""

import asyncio

import pytest
from playwright.async_api import expect

from support.api import PASSWORD
from support.browser import button, lacks, shows, sign_in

pytestmark = pytest.mark.asyncio(loop_scope="package")

PAST_READING_TIME = 0.4
"""Long enough for a button that was only waiting to have come on, with the tests' quicker timers."""


async def freeze(page, path):
    """From now on the page gets the same answer for `path`, as it would between two looks."""
    answer = await page.request.get(path)
    await page.route(f"**/{path}", lambda route: route.fulfill(response=answer))


@pytest.mark.parametrize("width", [1280, 390])
async def test_a_double_click_or_a_held_key_only_opens_the_form(desk, width):
    await desk.propose("set_oven", 181 + width / 1000)
    page = await desk.open(width=width)
    field, edit = page.get_by_label("Value in °C"), button(page, "Edit…")
    await expect(page.locator(".approve")).to_be_enabled()
    await edit.dblclick()
    await expect(field).to_be_focused()
    await page.keyboard.type("190")
    await expect(field).to_have_value("190")

    await page.keyboard.press("Escape")
    await expect(edit).to_be_focused()
    for _ in range(10):
        await page.keyboard.down("Enter")
        await asyncio.sleep(PAST_READING_TIME / 10)
    await page.keyboard.up("Enter")
    await page.keyboard.press("Enter")
    await expect(field).to_be_focused()
    await expect(button(page, "Change the value")).to_be_disabled()

    await button(page, "Cancel").dblclick()
    await expect(page.locator(".decision")).to_have_attribute("data-state", "choosing")
    await expect(page.locator(".approve")).to_be_enabled()
    assert desk.plc.writes == []


async def test_on_a_phone_only_a_card_in_view_can_be_approved(desk):
    await desk.propose("set_oven", 182)
    for batch in range(14):
        await desk.ask(batch)
    page = await desk.phone()
    approve = button(page, "Approve 182 °C")
    await expect(approve).to_be_enabled()
    await expect(approve).to_be_in_viewport(ratio=1)
    await page.get_by_role("link", name="Release batch 13?").scroll_into_view_if_needed()
    await expect(approve).to_be_disabled()
    await expect(approve).not_to_be_in_viewport()
    await page.evaluate("scrollTo(0, 0)")
    await approve.tap()
    await shows(page, "reads back 182 °C")
    assert desk.plc.written("Setpoint") == [182]


async def test_a_card_that_the_page_swapped_in_must_be_seen_first(desk):
    first = await desk.propose("set_fan", 50)
    await desk.propose("set_oven", 183)
    for batch in range(8):
        await desk.ask(batch)
    page = await desk.phone()
    await shows(page, "Approve 50 rpm")
    await page.evaluate("scrollTo(0, 500)")
    await desk.gateway.writes.reject(first, desk.second, "Too fast")
    await shows(page, "Rejected by second")
    await page.evaluate("() => { const now = performance.now(); performance.now = () => now + 61000; }")
    await shows(page, "Scroll up to oven.setpoint to decide")
    await asyncio.sleep(PAST_READING_TIME)
    await expect(button(page, "Approve 183 °C")).to_be_disabled()
    await page.evaluate("scrollTo(0, 0)")
    await expect(button(page, "Approve 183 °C")).to_be_enabled()


@pytest.mark.parametrize("is_noticed", [True, False], ids=["seen by the page", "between two looks"])
async def test_an_edit_by_someone_else_stops_mine_and_says_who_changed_what(desk, is_noticed):
    proposed = 195 + is_noticed
    id = await desk.propose("set_by_two", proposed)
    page = await desk.open()
    await button(page, "Edit…").click()
    await page.keyboard.type("197")
    if not is_noticed:
        await freeze(page, f"api/approvals/{id}")
    await desk.gateway.writes.approve(id, desk.second, 215)
    if not is_noticed:
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("second")
        await page.unroute_all(behavior="wait")
    await shows(page, f"second changed the value from {proposed} °C to 215 °C.", within=".decision")
    await page.keyboard.press("Enter")
    await expect(page.locator(".approve")).to_have_count(0)
    write = await desk.gateway.writes.get(id)
    assert (write.value, write.approved_by, desk.plc.writes) == (215, ("second",), [])

    await button(page, "Look again").click()
    await button(page, "Approve 215 °C").click()
    await shows(page, "Approved by second and first.")
    assert desk.plc.written("Setpoint") == [215]


async def test_a_form_that_someone_else_decides_first_says_so(desk):
    id = await desk.propose("set_oven", 184)
    page = await desk.open()
    await button(page, "Edit…").click()
    await page.keyboard.type("186")
    await desk.gateway.writes.approve(id, desk.second, 214)
    await shows(page, "last by second: the value from 184 °C to 214 °C.", "Nothing of yours was sent.")
    assert desk.plc.written("Setpoint") == [214]


async def test_an_edit_whose_answer_is_lost_is_not_said_to_be_unsent(desk):
    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await desk.propose("set_fan", 55)
    page = await desk.open()
    await page.route("**/approve", lose_the_answer)
    await button(page, "Edit…").click()
    await page.keyboard.type("56\n")
    await shows(page, "The PLC reads back 56 rpm.")
    assert "Nothing of yours" not in await page.locator(".card").inner_text()
    assert desk.plc.written("Speed") == [56]


async def test_what_blocks_a_write_stands_by_the_button_and_approving_leaves_it_pending(desk):
    id = await desk.propose("set_oven", 185)
    page = await desk.phone()
    approve = button(page, "Approve 185 °C")
    await expect(approve).to_contain_class("primary")
    place = await approve.bounding_box()

    await desk.plc.set("Auto", False)
    reason = page.locator(".decision").get_by_text("The oven is in manual.")
    await expect(reason).to_be_in_viewport(ratio=1)
    await expect(approve).not_to_contain_class("primary")
    assert await approve.bounding_box() == place
    await approve.tap()
    await shows(page, "It was not approved, and is still pending.")
    await lacks(page, "not true")
    assert (await desk.state_of(id), desk.plc.writes) == ("pending", [])

    await desk.plc.set("Auto", True)
    await expect(approve).to_contain_class("primary")
    await approve.tap()
    await shows(page, "reads back 185 °C")
    await lacks(page, "still pending")


async def test_signing_out_while_offline_holds_when_the_network_returns(desk):
    page = await desk.open(user=None)
    await sign_in(page, "first", PASSWORD)
    [session] = await page.context.cookies()
    await page.context.set_offline(True)
    await shows(page, "No contact with the gateway since")
    await button(page, "Sign out").click()
    await expect(page.get_by_label("Password")).to_be_visible()
    await page.close()

    await page.context.set_offline(False)
    assert (await page.context.request.get("api/approvals")).status == 401
    elsewhere = await desk.open(user=None)
    await elsewhere.context.add_cookies([session])
    assert (await elsewhere.request.get("api/approvals")).status == 401
    again = await page.context.new_page()
    await again.goto("#/")
    await sign_in(again, "first", PASSWORD)
