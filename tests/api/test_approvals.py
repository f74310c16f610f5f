"""Deciding through the API, judged by the simulated PLC's own record."""

import pytest

from gateway.api.typed_number import read_edit
from gateway.api.users import Users
from support.api import over_tcp, token_for
from support.oven_line import ask, oven_line, propose


@pytest.fixture
async def line(tmp_path):
    async with (
        oven_line(tmp_path) as (gateway, plc),
        over_tcp(gateway, await token_for(gateway, "first", "Engineer")) as client,
    ):
        yield gateway, plc, client


async def test_the_two_approval_permissions_give_a_whole_card_and_a_feed(line):
    gateway, plc, client = line
    id = await propose(gateway, "set_oven", 185)
    card = (await client.get(f"/api/approvals/{id}")).json()
    [target], [interlock], [trend] = card["targets"], card["interlocks"], card["trends"]
    assert (target["current"], target["value"], target["unit"], target["limits"]["max"]) == (
        180,
        185,
        "°C",
        220,
    )
    assert (trend["tag"], trend["points"][-1][1]) == ("oven.setpoint", 180)
    assert interlock["ok"] and card["mayDecide"] and card["secondsLeft"] > 0 and not card["isModelText"]
    assert [write["id"] for write in (await client.get("/api/approvals")).json()] == [id]
    await gateway.notifier.flush()
    assert [notice["link"] for notice in (await client.get("/api/feed")).json()] == [f"/#/approvals/{id}"]

    assert (await client.post(f"/api/approvals/{id}/approve")).json()["state"] == "confirmed"
    assert (await client.post(f"/api/approvals/{id}/approve")).status_code == 409
    assert plc.written("Setpoint") == [185]


async def test_a_garbled_edit_or_a_stale_view_approves_nothing(line):
    gateway, plc, client = line
    id = await propose(gateway, "set_oven", 185)
    for body in (
        '{"valeu": 181}',
        '{"value": null}',
        '{"value": NaN}',
        '{"value": 400}',
        '{"revision": 0}',
        "[]",
    ):
        reply = await client.post(
            f"/api/approvals/{id}/approve", content=body, headers={"content-type": "application/json"}
        )
        assert reply.status_code in (409, 422), body
    # As `curl -d` sends it, without saying that it is JSON.
    assert (await client.post(f"/api/approvals/{id}/approve", content='{"value": 181}')).status_code == 422
    assert ((await gateway.writes.get(id)).state, plc.writes) == ("pending", [])


async def test_a_request_is_seen_only_by_its_audience(line):
    gateway, plc, _ = line
    requests = {"approvals": await propose(gateway, "set_oven", 185), "reviews": await ask(gateway)}
    await gateway.notifier.flush()
    async with over_tcp(gateway, await token_for(gateway, "outsider", "Other Engineer")) as outsider:
        for kind, id in requests.items():
            assert (await outsider.get(f"/api/{kind}")).json() == []
            assert (await outsider.get(f"/api/{kind}/{id}")).status_code == 403
            for verdict in ("approve", "reject"):
                assert (await outsider.post(f"/api/{kind}/{id}/{verdict}")).status_code == 403
        assert (await outsider.get("/api/feed")).json() == []
        assert (await outsider.get("/api/session")).json()["waiting"] == 0
    assert plc.writes == []


@pytest.mark.parametrize("change", ["removed", "replaced by a namesake", "given another role"])
async def test_an_approval_ends_with_its_approvers_right(line, change):
    gateway, plc, first = line
    id, users = await propose(gateway, "set_by_two", 185), Users(gateway.store)
    assert (await first.post(f"/api/approvals/{id}/approve")).json()["state"] == "pending"
    await (users.set_roles("first", ["Other Engineer"]) if "role" in change else users.remove("first"))
    if "namesake" in change:
        await users.add("first", None, ["Engineer"])
    async with over_tcp(gateway, await token_for(gateway, "second", "Engineer")) as second:
        write = (await second.post(f"/api/approvals/{id}/approve")).json()
    assert (write["state"], write["code"], plc.writes) == ("void", "WITHDRAWN", [])


def test_digits_that_are_typed_for_a_text_stay_text():
    assert read_edit({"lot": 1001, "speed": 5}, {"lot": "A7", "speed": 4}) == {"lot": "1001", "speed": 5}
