"""Every route, without credentials and with too few."""

import re
from typing import get_args

import pytest

from gateway.api.app import create_app
from gateway.api.demo import DemoControls
from gateway.api.users import Users
from gateway.config.load import load
from gateway.core.identity import Permission
from gateway.daemon import started
from support.api import PASSWORD, log_in, over_socket, over_tcp, token_for
from support.gateway import running, write_config

PERMISSIONS = get_args(Permission)
PUBLIC = {"GET /", "GET /console", "GET /healthz", "GET /readyz", "GET /api/session", "POST /api/login"}
FOR_ANY_USER = {
    "GET /api/assets",
    "GET /api/feed",
    "GET /api/openapi.json",
    "GET /api/pipelines/startable",
    "POST /api/logout",
    "POST /api/demo/faults/{name}",
    "POST /mcp",
}
BY_ROLE = {
    "GET /api/pipelines/{name}/form",
    "POST /api/pipelines/{name}/start",
    "GET /api/pipelines/{name}/runs/{id}",
}
FOR_AUDITORS_AND_APPROVERS = {"GET /api/writes", "GET /api/writes/functions"}
NEEDS = {
    "GET /api/approvals": {"agent_approval:read"},
    "GET /api/approvals/{id}": {"agent_approval:read"},
    "POST /api/approvals/{id}/approve": {"agent_approval:decide"},
    "POST /api/approvals/{id}/reject": {"agent_approval:decide"},
    "GET /api/reviews": {"agent_approval:read"},
    "GET /api/reviews/decided": {"agent_approval:read"},
    "GET /api/reviews/{id}": {"agent_approval:read"},
    "POST /api/reviews/{id}/approve": {"agent_approval:decide"},
    "POST /api/reviews/{id}/reject": {"agent_approval:decide"},
    "POST /api/writes/{id}/settle": {"agent_approval:decide"},
    "POST /api/writes/stop": {"writes:stop"},
    "POST /api/writes/resume": {"writes:resume"},
    "GET /api/pipelines": {"status:read"},
    "POST /api/pipelines/{name}/relearn": {"admin"},
    "GET /api/pipelines/{name}/tap": {"run:read", "tag:read"},
    "GET /api/runs": {"run:read"},
    "GET /api/runs/pipelines": {"run:read"},
    "GET /api/runs/{id}": {"run:read"},
    "GET /api/runs/{id}/transcript": {"run:read"},
    "GET /api/runs/{id}/values/{value}": {"run:read"},
    "GET /api/tags": {"tag:read"},
    "GET /api/trends": {"tag:read"},
    "GET /api/trend": {"tag:read"},
    "GET /api/history": {"tag:read"},
    "GET /api/history.csv": {"tag:read"},
    "GET /api/chart": {"tag:read"},
    "GET /api/chart/tags": {"tag:read"},
    "GET /api/report": {"audit:read", "run:read", "tag:read"},
    "GET /api/audit": {"audit:read"},
    "GET /api/audit/export.csv": {"audit:read"},
    "GET /api/audit/verify": {"audit:read"},
    "GET /api/status": {"status:read"},
    "POST /api/reload": {"admin"},
    "POST /api/history/flush": {"admin", "tag:read"},
    "GET /api/overview": {"status:read"},
    "GET /metrics": {"status:read"},
}
CLOSED = sorted({*NEEDS, *FOR_ANY_USER, *BY_ROLE, *FOR_AUDITORS_AND_APPROVERS})
CONFIG = "roles:\n" + "".join(f'  role{n}: {{permissions: ["{p}"]}}\n' for n, p in enumerate(PERMISSIONS))


def roles_with(permissions):
    return [f"role{PERMISSIONS.index(permission)}" for permission in permissions]


async def statuses(client, routes, **options):
    """The status that each route answers with, asked about something that does not exist."""
    found = {}
    for route in routes:
        method, path = route.split()
        found[route] = (await client.request(method, re.sub(r"{\w+}", "none", path), **options)).status_code
    return found


@pytest.fixture
async def gateway(tmp_path):
    async with running(tmp_path, CONFIG) as gateway:
        yield gateway


async def test_this_file_knows_every_route(gateway):
    app = create_app(gateway)
    served = {
        f"{method} {route.path}"
        for route in app.routes
        for method in getattr(route, "methods", None) or ["POST" if route.path == "/mcp" else "GET"]
        if method != "HEAD"
    }
    assert served == {*PUBLIC, *CLOSED}


@pytest.mark.parametrize("header", [None, "Bearer pg_wrong", "Bearer", "Basic b3BzOm9wcw=="])
async def test_a_stranger_is_refused_everywhere(gateway, header):
    async with over_tcp(gateway) as client:
        headers = (
            {"authorization": header} if header else {"cookie": f"plantgate-{gateway.config.http.port}=x"}
        )
        assert await statuses(client, CLOSED) == dict.fromkeys(CLOSED, 401)
        assert await statuses(client, CLOSED, headers=headers) == dict.fromkeys(CLOSED, 401)


async def test_what_is_public_says_nothing_of_the_plant(gateway):
    async with over_tcp(gateway) as client:
        assert (await client.get("/healthz")).json() == {"alive": True}
        assert (await client.get("/readyz")).json() == {"ready": True}
        assert (await client.get("/api/session")).json() is None
        assert (await client.get("/console/main.js")).headers["content-type"].startswith("text/javascript")
        assert (await client.get("/console/%2e%2e/access.py")).status_code == 404


async def test_all_the_other_permissions_together_are_not_enough(gateway):
    for number, lacking in enumerate(PERMISSIONS):
        routes = [*BY_ROLE, *(route for route, needed in NEEDS.items() if lacking in needed)]
        token = await token_for(gateway, f"user{number}", *roles_with(set(PERMISSIONS) - {lacking}))
        async with over_tcp(gateway, token) as client:
            assert await statuses(client, routes) == dict.fromkeys(routes, 403)


async def test_the_stated_permissions_are_enough(gateway):
    for number, (route, needed) in enumerate(NEEDS.items()):
        async with over_tcp(
            gateway, await token_for(gateway, f"user{number}", *roles_with(needed))
        ) as client:
            assert (await statuses(client, [route]))[route] in (200, 404, 422), route


async def test_either_of_two_permissions_opens_the_journal(gateway):
    either = {"audit:read", "agent_approval:read"}
    cases = [({"audit:read"}, 200), ({"agent_approval:read"}, 200), (set(PERMISSIONS) - either, 403)]
    for number, (held, status) in enumerate(cases):
        async with over_tcp(gateway, await token_for(gateway, f"user{number}", *roles_with(held))) as client:
            assert set((await statuses(client, FOR_AUDITORS_AND_APPROVERS)).values()) == {status}


async def test_a_session_changes_nothing_without_its_csrf_token_or_from_another_site(gateway):
    posts = [route for route in CLOSED if route.startswith("POST")]
    await Users(gateway.store).add("ops", PASSWORD, roles_with(PERMISSIONS))
    async with over_tcp(gateway) as client:
        await log_in(client, "ops")
        for headers in (
            {"x-csrf-token": ""},
            {"x-csrf-token": "0" * 64},
            {"origin": "http://elsewhere.test"},
            {"origin": "null"},
        ):
            assert await statuses(client, posts, headers=headers) == dict.fromkeys(posts, 403)
        assert not gateway.writes.is_stopped
        await client.post("/api/writes/stop", headers={"origin": str(client.base_url).rstrip("/")})
        assert gateway.writes.is_stopped


async def test_get_and_head_change_nothing(gateway):
    paths = [route.split()[1] for route in CLOSED if route.startswith("POST") and route != "POST /mcp"]
    looks = [f"{method} {path}" for path in paths for method in ("GET", "HEAD")]
    async with over_socket(gateway) as owner:
        assert await statuses(owner, looks) == dict.fromkeys(looks, 405)
    assert not gateway.writes.is_stopped


async def test_a_token_on_the_socket_is_its_user_and_never_the_owner(gateway):
    token = await token_for(gateway, "ops")
    async with over_socket(gateway) as client:
        assert (await client.get("/api/session")).json()["name"] == "(owner)"
        for secret, status in ((token, 403), ("pg_wrong", 401)):
            reply = await client.get("/api/status", headers={"authorization": f"Bearer {secret}"})
            assert reply.status_code == status


async def test_only_the_demo_injects_faults(tmp_path):
    injected = []
    config = load(write_config(tmp_path, CONFIG))
    async with started(config) as gateway, over_socket(gateway) as client:
        assert (await client.post("/api/demo/faults/wet")).status_code == 404
    demo = DemoControls("Simulated", {"wet": "Wet dough"}, injected.append)
    async with started(config, demo) as gateway, over_socket(gateway) as client:
        assert (await client.post("/api/demo/faults/dry")).status_code == 404
        assert (await client.post("/api/demo/faults/wet")).status_code == 200
    assert injected == ["wet"]
