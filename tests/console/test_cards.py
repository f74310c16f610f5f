"""A card says what is so, before and after the decision, and the queue round it is easy to work."""

import re

import pytest
from playwright.async_api import expect

from gateway.core.identity import OWNER
from gateway.sim.profiles import Profile
from support.browser import button, lacks, link, shows
from support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="package")


async def test_with_the_plc_offline_a_card_says_that_and_not_that_the_oven_is_in_manual(desk):
    with_interlock, without = await desk.propose("set_oven", 187), await desk.propose("set_fan", 60)
    page = await desk.open(user="lead")
    await shows(page, "Holds", "oven.auto is true.", within=".interlock")
    await desk.plc.stop()
    try:
        await shows(page, "Cannot tell", "oven.auto", within=".interlock")
        await shows(page, "Blocked.", "is not connected", within=".decision")
        await lacks(page, "in manual")
        await page.goto(f"#/approvals/{without}")
        await shows(page, "fan.speed", "Blocked.", "is not connected", within=".decision")
        await button(page, "Approve 60 rpm").click()
        await shows(page, "still pending", within=".decision")
        assert [await desk.state_of(id) for id in (with_interlock, without)] == ["pending", "pending"]

        await page.goto("#/overview")
        await shows(page, "Connection plc is down", "12 tags are bad", within=".concerns")
        await page.goto("#/pipelines?only=overheating")
        await shows(page, "The link to plc is down", within=".facts")
    finally:
        await desk.plc.start()


async def test_a_refused_edit_keeps_the_form_and_its_warning_goes_once_the_write_is_confirmed(desk):
    await desk.plc.set("Setpoint", 160.0)
    await desk.propose("set_oven", 165)
    page = await desk.open()
    await button(page, "Edit…").click()
    await page.keyboard.type("219\n")
    await shows(page, "still pending", within=".decision")
    await expect(page.get_by_label("Value in °C")).to_be_focused()
    await page.keyboard.type("163.5\n")
    await shows(page, "Confirmed. The PLC reads back 163.5 °C.")
    await expect(page.locator(".card .alarm")).to_have_count(0)
    await expect(page.get_by_role("region", name="Decision")).to_be_focused()
    assert desk.plc.written("Setpoint") == [163.5]


async def test_a_confirmed_pushbutton_does_not_say_that_it_reads_back_false(desk):
    await desk.propose("reset")
    page = await desk.open()
    await button(page, "Approve the press").click()
    await shows(page, "The button was pressed, and is off again.")
    await lacks(page, "reads back")
    assert desk.plc.written("Reset") == [True, False]


async def test_a_decided_review_holds_no_run_and_the_feed_asks_for_nothing(desk):
    await desk.ask(52)
    await desk.propose("set_fan", 70, reason=f"{'The bearing is warm. ' * 30}That is all.")
    page, feed = await desk.open(), await desk.open("overview")
    await shows(feed, "Approval needed: set_fan = 70")
    await expect(feed.locator("details p").first).to_be_hidden()
    await feed.locator("summary").first.click()
    await expect(feed.locator("details p").first).to_contain_text("That is all.")
    await expect(feed.locator("details p").first).to_be_visible()

    await shows(page, "A run is waiting", "1 of 2")
    await page.get_by_label("Reason").fill("Lab result is fine")
    await button(page, "Approve").click()
    await shows(page, "Approved by first at")
    await lacks(page, "A run is waiting")

    await link(page, "Next request").click()
    await button(page, "Reject…").click()
    await page.keyboard.press("Escape")
    await expect(button(page, "Reject…")).to_be_focused()
    await page.keyboard.press("Enter")
    await page.keyboard.type("Not during a batch\n")
    await shows(page, "Rejected by first.", "Not during a batch")
    await expect(feed.get_by_role("listitem").filter(has_text="set_fan = 70")).to_contain_text("Rejected")
    await lacks(feed, "Approval needed")
    assert desk.plc.writes == []


async def test_what_i_have_approved_moves_out_of_my_way(desk):
    await desk.propose("set_by_two", 188)
    await desk.propose("set_fan", 80)
    page = await desk.open()
    await button(page, "Approve 188 °C").click()
    await shows(page, "2 different people must approve. Approved so far by you.")
    await expect(button(page, "Approve 188 °C")).to_be_disabled()
    await page.reload()
    await shows(page, "fan.speed", "1 of 1", within=".card")
    await expect(page.locator(".waiting")).to_have_text("1")
    await shows(page, "oven.setpoint → 188 °C", within=".panel:has(h2:text('Approved by you'))")
    assert desk.plc.writes == []


async def test_a_long_queue_says_where_it_is_cut_and_its_rows_differ_on_a_phone(desk):
    for number in range(53):
        await desk.ask(f"from the night shift on the second biscuit line, number {number}")
    page = await desk.phone()
    await shows(page, "1 of 53", "The oldest 50 of 52 are listed.")
    await button(page, "List all").tap()
    rows = page.locator(".queue a")
    await expect(rows).to_have_count(52)
    assert await rows.evaluate_all("(all) => all.every((a) => a.scrollWidth <= a.clientWidth)")
    assert await page.evaluate("document.documentElement.scrollWidth") <= 390


async def test_a_locked_setpoint_heads_the_overview_and_leads_to_settling_it(desk):
    desk.plc.profile = Profile(clamps=(0, 187))
    await desk.gateway.writes.approve(await desk.propose("set_oven", 191), OWNER)
    page = await desk.phone("overview", "lead")
    await link(page, "oven.setpoint is locked").tap()
    await shows(page, "did not take. The PLC reads back 187 °C.")
    await page.get_by_label("What did you find").fill("The panel limits it")
    await button(page, "Settle").tap()
    await shows(page, "Settled by lead.")
    assert await desk.gateway.writes.awaiting(OWNER) == []


async def test_the_stop_switch_takes_a_reason_stays_in_view_and_warns_on_cards(desk):
    review, write = await desk.ask(), await desk.propose("set_fan", 90)
    page, approver = await desk.phone("pipelines", "lead"), await desk.open(f"approvals/{review.id}")
    await shows(page, "surges")
    await page.evaluate("scrollTo(0, 1500)")
    await expect(button(page, "Stop writes…")).to_be_in_viewport()
    await button(page, "Stop writes…").tap()
    held = []
    await page.route("**/api/writes/stop", lambda route: held.append(route))
    await page.keyboard.type("Guard door open\n")
    await expect(button(page, "Stopping…")).to_be_disabled()
    await (await eventually(lambda: held))[0].continue_()
    strip = page.get_by_text(re.compile("Writes are stopped by lead since .*: Guard door open"))
    await expect(strip).to_be_in_viewport()

    await shows(approver, "Writes are stopped. If you approve", within=".decision")
    await approver.goto(f"#/approvals/{write}")
    await button(approver, "Approve 90 rpm").click()
    await shows(approver, "Blocked.", "still pending", within=".decision")
    assert (await desk.state_of(write), desk.plc.writes) == ("pending", [])

    await button(page, "Resume writes…").tap()
    await page.keyboard.press("Escape")
    await expect(button(page, "Resume writes")).to_have_count(0)
    await button(page, "Resume writes…").tap()
    await button(page, "Resume writes").tap()
    await lacks(approver, "Blocked.")
    assert not desk.gateway.writes.is_stopped


async def test_the_feed_never_calls_a_value_confirmed_that_was_edited_away(desk):
    await desk.gateway.writes.approve(await desk.propose("set_dose", 1.45), OWNER, value=1.55)
    page = await desk.open("overview")
    await shows(page, "set_dose = 1.55", "Confirmed", within="main li:first-child")
    await lacks(page, "1.45")


async def test_no_figure_is_cut_off_on_a_phone(desk):
    await desk.plc.set("Speed", 1250.5)
    page = await desk.phone(f"approvals/{await desk.propose('set_fan', 1300.5)}")
    uncut = "(all) => all.length > 0 && all.every((each) => each.scrollWidth <= each.clientWidth)"
    await shows(page, "1250.5 rpm", within=".change")
    assert await page.locator(".change b").evaluate_all(uncut)

    recipe = await desk.propose("load_batch", {"pump.dose": 12.125, "fan.speed": 1300.5})
    await shows(page, "load_batch: pump.dose → 12.125 l/h, fan.speed → 1300.5 rpm", within=".queue")
    await page.goto(f"#/approvals/{recipe}")
    await shows(page, "The pushbutton that loads it", within="tr:has-text('oven.reset')")
    await button(page, "Approve 2 values").tap()
    await shows(page, "Every value has been read back.")
    assert await page.locator(".card .scroll, .card td").evaluate_all(uncut)


async def test_the_approvals_tab_leads_from_an_ended_card_to_the_next(desk):
    await desk.gateway.writes.approve(await desk.propose("set_by_two", 188), desk.second)
    page = await desk.open("approvals")
    await shows(page, "oven.setpoint", within=".card")
    await desk.gateway.writes.void_pending("the line has changed over")
    await shows(page, "Approved by second: 1 of the 2 needed.")
    await desk.propose("set_fan", 75)
    await page.get_by_role("navigation").get_by_role("link", name="Approvals").click()
    await expect(button(page, "Approve 75 rpm")).to_be_visible(timeout=10_000)  # sooner than by itself


async def test_a_rejection_is_no_failure_of_the_pipeline(desk):
    failed = desk.gateway.runs.counts("set_dose")["failed"]
    await desk.gateway.writes.reject(await desk.propose("set_dose", 3.5), OWNER, "Not now")
    await eventually(lambda: desk.gateway.runs.counts("set_dose")["failed"] > failed)
    page = await desk.open("overview", "lead")
    await shows(page, "From samples to writes")
    await lacks(page, "Dosing", within=".concerns")
