import asyncio

import pytest

from gateway.api import sessions
from gateway.api.passwords import MOST_WAITING, Passwords
from gateway.api.tokens import AccessTokens
from gateway.api.users import Users
from gateway.core.failure import Failure
from support.api import PASSWORD, log_in, over_tcp, token_for
from support.gateway import running

CONFIG = 'roles: {Viewer: {permissions: ["status:read"]}, Other: {}}'


@pytest.fixture
async def gateway(tmp_path):
    async with running(tmp_path, CONFIG) as started:
        await Users(started.store).add("ops", PASSWORD, ["Viewer"])
        yield started


@pytest.fixture
async def client(gateway):
    async with over_tcp(gateway) as opened:
        yield opened


async def status(client, **options):
    return (await client.get("/api/status", **options)).status_code


async def test_signing_in_and_out(client):
    reply = await log_in(client, "OPS")
    assert (reply.json()["name"], reply.json()["permissions"]) == ("ops", ["status:read"])
    cookie = reply.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie
    assert await status(client) == 200
    await client.post("/api/logout")
    assert await status(client, headers={"cookie": cookie.partition(";")[0]}) == 401


async def test_a_wrong_name_a_wrong_password_and_a_user_without_one_look_alike(gateway, client):
    await Users(gateway.store).add("program", None, ["Viewer"])
    replies = [
        await log_in(client, *pair) for pair in (("nobody", PASSWORD), ("ops", "wrong"), ("program", ""))
    ]
    assert {(reply.status_code, reply.json()["error"]["message"]) for reply in replies} == {
        (401, "wrong user name or password")
    }


async def test_guesses_made_side_by_side_are_throttled(client):
    replies = await asyncio.gather(*(log_in(client, "ops", f"guess {n}") for n in range(12)))
    assert sorted(reply.status_code for reply in replies) == [401] * 5 + [429] * 7


async def test_a_malformed_login_does_not_echo_the_password(client):
    reply = await client.post("/api/login", json={"password": PASSWORD})
    assert reply.status_code == 422 and PASSWORD not in reply.text


async def test_a_form_on_another_site_cannot_sign_anyone_in(client):
    body = f'{{"name": "ops", "password": "{PASSWORD}"}}'
    assert (
        await client.post("/api/login", content=body, headers={"content-type": "text/plain"})
    ).status_code == 422


async def test_changes_to_a_user_take_effect_at_once(gateway, client):
    users = Users(gateway.store)
    await log_in(client, "ops")
    await users.set_roles("ops", ["Other"])
    assert await status(client) == 403
    await users.set_roles("ops", ["Viewer"])
    assert await status(client) == 200
    await users.set_password("ops", "another password")
    assert await status(client) == 401
    await log_in(client, "ops", "another password")
    await users.remove("ops")
    await users.add("ops", None, ["Viewer"])
    assert await status(client) == 401


async def test_a_session_outlives_a_restart_but_not_its_lifetime(tmp_path, monkeypatch):
    async with running(tmp_path, CONFIG) as gateway, over_tcp(gateway) as client:
        await Users(gateway.store).add("ops", PASSWORD, ["Viewer"])
        cookies = (await log_in(client, "ops")).cookies
    async with running(tmp_path, CONFIG) as gateway, over_tcp(gateway, cookies=cookies) as client:
        assert await status(client) == 200
        monkeypatch.setattr(sessions, "LIFETIME", 0)
        assert await status(client) == 401


async def test_the_oldest_session_gives_way(gateway, client, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_FOR_A_USER", 1)
    await log_in(client, "ops")
    async with over_tcp(gateway) as second:
        await log_in(second, "ops")
        assert (await status(client), await status(second)) == (401, 200)


async def test_a_token_ends_when_revoked_or_expired(gateway):
    tokens = AccessTokens(gateway.store)
    id, secret = await tokens.create("ops", lifetime=3600)
    _, expired = await tokens.create("ops", lifetime=1e-6)
    async with over_tcp(gateway, secret) as client, over_tcp(gateway, expired) as late:
        assert (await status(client), await status(late)) == (200, 401)
        await tokens.revoke(id)
        assert await status(client) == 401


async def test_no_secret_is_stored(gateway, client):
    [cookie] = (await log_in(client, "ops")).cookies.values()
    token = await token_for(gateway, "program")
    stored = b"".join(path.read_bytes() for path in gateway.config.data_dir.glob("journal.db*"))
    assert b"$argon2id$" in stored
    assert not [secret for secret in (PASSWORD, cookie, token) if secret.encode() in stored]


async def test_only_so_many_passwords_wait_to_be_hashed():
    passwords = Passwords()
    results = await asyncio.gather(*(passwords.hash(PASSWORD) for _ in range(20)), return_exceptions=True)
    assert [result.code for result in results if isinstance(result, Failure)] == ["THROTTLED"] * (
        20 - MOST_WAITING
    )
