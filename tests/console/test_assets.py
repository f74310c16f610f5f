"""The API's lists and the console's pages, asset by asset."""

import pytest
from playwright.async_api import expect

from gateway.api.users import Users
from support.api import PASSWORD, over_socket
from support.browser import lacks, shows, sign_in, window
from support.gateway import running, start
from support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="package")

SKID = """
connections:
  broker: {type: mqtt, url: "mqtt://127.0.0.1:1"}
tags:
  weather: {connection: broker, address: weather}
functions:
  ticket: {type: command, argv: [cat]}
roles:
  Lead:
    permissions: ["status:read", "tag:read", "run:read", "agent_approval:read"]
templates:
  pump:
    parameters: {calls: null}
    tags:
      flow.${asset}: {connection: broker, address: "${asset}/flow"}
      head.${asset}: {connection: broker, address: "${asset}/head"}
    functions:
      ${asset}_flush: {type: command, argv: [echo, "${asset}"]}
    roles:
      ${asset} agent: {execute: ["${calls}"]}
    pipelines:
      ${asset}-care:
        runAs: ${asset} agent
        trigger: {type: manual}
        nodes:
          call: {type: tool, function: "${calls}", writeMode: approval}
assets:
  p1: {template: pump, calls: p1_flush}
  p2: {template: pump, calls: ticket}
"""


async def test_each_list_is_grouped_and_filtered_by_asset(browser, tmp_path):
    async with running(tmp_path, SKID, subscribed=False) as gateway, over_socket(gateway) as api:
        await Users(gateway.store).add("lead", PASSWORD, ["Lead"])
        for asset in "p1", "p2":
            run = await start(gateway, f"{asset}-care")
            await eventually(lambda run=run: gateway.writes.list(["pending"], run=run))

        lists = {"tags": 2, "pipelines": 1, "pipelines/startable": 1, "runs": 1, "writes": 1, "approvals": 1}
        for path, count in lists.items():
            for asset in "p1", "p2":
                found = (await api.get(f"/api/{path}", params={"asset": asset})).json()
                assert [each["asset"] for each in found] == [asset] * count, path
            assert (await api.get(f"/api/{path}", params={"asset": "p3"})).status_code == 404

        async with window(browser, gateway) as page:
            await page.goto("#/tags")
            await sign_in(page, "lead", PASSWORD)
            await expect(page.locator("tbody :is(th, a)")).to_have_text(
                ["No asset", "weather", "p1", "flow.p1", "head.p1", "p2", "flow.p2", "head.p2"]
            )
            for name in "runs", "writes":
                await page.goto(f"#/{name}?group=asset")
                await shows(page, name.title(), within="h1")
                await expect(page.locator("tr.group")).to_have_text(["p2", "p1"])
            for name in "tags", "pipelines", "runs", "writes", "approvals":
                await page.goto(f"#/{name}")
                await shows(page, "p1_flush" if name == "approvals" else name.title(), within="h1")
                await page.get_by_role("combobox", name="Asset").first.select_option("p2")
                await shows(page, "flow.p2" if name == "tags" else "p2-care", within="main")
                for other in "p1-care", "flow.p1":
                    await lacks(page, other, within="main")
            await shows(page, "1 other request waiting, hidden by this filter.")
