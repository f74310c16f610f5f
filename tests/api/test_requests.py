"""How a request's query and body are read, and how the API describes them."""

import json
import re

import pytest

from support.api import over_socket, over_tcp, token_for
from support.gateway import running

JSON = {"content-type": "application/json"}


@pytest.fixture
async def gateway(tmp_path):
    async with running(tmp_path, "") as gateway:
        yield gateway


@pytest.fixture
async def owner(gateway):
    async with over_socket(gateway) as client:
        yield client


def complaint(reply):
    assert (reply.status_code, reply.json()["error"]["code"]) == (422, "INVALID_INPUT")
    return reply.json()["error"]["message"]


async def test_a_bad_query_is_refused_by_the_name_of_its_parameter(owner):
    for path, start in {
        "/api/runs?limit=1001": "query.limit: Input should be less than",
        "/api/runs?limit=5&limit=0": "query.limit: Input should be greater than",
        "/api/audit?since=2026-01-01T00:00": "query.since: Input should have timezone",
        "/api/history": "query.tag: Field required",
        f"/api/chart?{'tag=a&' * 9}": "query.tag: List should have at most 8",
    }.items():
        assert complaint(await owner.get(path)).startswith(start)
    assert (await owner.get("/api/runs?limit=5&unknown=1")).json() == []


async def test_a_query_cannot_stand_in_for_a_part_of_the_gateway_or_for_the_body(gateway, owner):
    assert (await owner.post("/api/writes/stop?who=ops&writes=x&request=x&body=x")).status_code == 200
    assert (gateway.writes.stopped.by, gateway.writes.stopped.reason) == ("(owner)", "")


async def test_a_body_must_be_json_and_say_so(gateway, owner):
    for content in (b"{", b"\xff", b"[" * 100_000, b"null", b'{"raeson": "x"}', b'{"reason": "\\ud800"}'):
        assert "body" in complaint(await owner.post("/api/writes/stop", content=content, headers=JSON))
    for headers in ({}, {"content-type": "text/plain;application/json"}):
        assert "Content-Type" in complaint(
            await owner.post("/api/writes/stop", content="{}", headers=headers)
        )
    assert complaint(await owner.post("/api/login")) == "body: Field required"
    assert not gateway.writes.is_stopped
    headers = {"content-type": "Application/JSON; charset=utf-8"}
    await owner.post("/api/writes/stop", content='{"reason": "a leak"}', headers=headers)
    assert gateway.writes.stopped.reason == "a leak"


async def test_permissions_are_checked_before_the_request_is_read(gateway):
    async with over_tcp(gateway, await token_for(gateway, "nobody")) as client:
        assert (await client.post("/api/writes/stop", content="{", headers=JSON)).status_code == 403


async def test_the_description_has_each_parameter_and_body(owner):
    described = (await owner.get("/api/openapi.json")).json()
    history = {each["name"]: each for each in described["paths"]["/api/history"]["get"]["parameters"]}
    assert {name for name, each in history.items() if each["required"]} == {"tag"}
    assert history.keys() == {"tag", "since", "until", "every", "points"}
    assert history["since"]["schema"]["default"] == "1h"

    approve, schemas = described["paths"]["/api/approvals/{id}/approve"]["post"], described["components"]
    assert [(each["name"], each["in"]) for each in approve["parameters"]] == [("id", "path")]
    assert approve["requestBody"]["content"]["application/json"]["schema"]["$ref"].endswith("/Approve")
    assert set(re.findall(r"#/components/schemas/(\w+)", json.dumps(described))) == schemas["schemas"].keys()
