import asyncio
import json
import os

import pytest
from typer.testing import CliRunner

from gateway.cli.main import app
from support.api import PASSWORD, log_in, over_tcp
from support.gateway import running, write_config

CONFIG = 'roles: {Viewer: {permissions: ["status:read"]}, Other: {}}'


@pytest.fixture
def plantgate(tmp_path):
    config = write_config(tmp_path, CONFIG)

    def run(command, typed=None):
        return CliRunner().invoke(app, [*command.split(), "-c", str(config)], typed, catch_exceptions=False)

    return run


async def test_a_user_made_before_the_first_start_is_changed_while_it_runs(plantgate, tmp_path):
    async def run(command, typed=None):
        result = await asyncio.to_thread(plantgate, command, typed)
        assert result.exit_code == 0, result.output
        return result.stdout

    async def status(client):
        return (await client.get("/api/status")).status_code

    await run("users add ops --role Viewer", f"{PASSWORD}\n")
    async with running(tmp_path, CONFIG) as gateway, over_tcp(gateway) as browser:
        await log_in(browser, "ops")
        async with over_tcp(
            gateway, (await run("tokens create ops --label scraper --expires 90d")).strip()
        ) as program:
            assert await status(program) == 200
            [token] = json.loads(await run("tokens list --json"))
            await run(f"tokens scope {token['id']} mcp")
            assert await status(program) == 403
            await run(f"tokens revoke {token['id']}")
            assert (await status(program), await status(browser)) == (401, 200)
        await run("users roles ops --role Other")
        assert await status(browser) == 403
        await run("users password ops", "another password\n")
        assert (await log_in(browser, "ops", "another password")).status_code == 200
        await run("users remove ops")
        assert await status(browser) == 401

        events = [entry["event"] for entry in reversed(await gateway.writes.audit.list(actor="(owner)"))]
        assert events == [
            "user.added",
            "token.created",
            "token.scope",
            "token.revoked",
            "user.roles",
            "user.password",
            "user.removed",
        ]
        assert (await gateway.writes.audit.verify()).ok


@pytest.mark.parametrize(
    ("command", "typed", "status", "words"),
    [
        ("users add new --role Nobody", PASSWORD, 2, "It has: Viewer, Other"),
        ("users add new --role Viewer", "short", 2, "10 to 256 characters"),
        ("users add new --role Viewer", "", 2, "10 to 256 characters"),
        ("users add (owner) --role Viewer", PASSWORD, 2, "letters"),
        ("users add OPS --role Other", PASSWORD, 1, "already a user"),
        ("users remove new", None, 1, "no user 'new'"),
        ("tokens create new", None, 1, "no user 'new'"),
        ("tokens create ops --expires 90", None, 2, "not a duration"),
        ("tokens create ops --expires 0d", None, 2, "more than zero"),
        ("tokens revoke token-none", None, 1, "no token"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(plantgate, command, typed, status, words):
    plantgate("users add ops --role Viewer --no-password")
    result = plantgate(command, typed)
    assert (result.exit_code, words in result.stderr) == (status, True), result.output
    [user] = json.loads(plantgate("users list --json").stdout)
    assert (user["name"], user["roles"], user["hasPassword"]) == ("ops", ["Viewer"], False)
    assert plantgate("tokens list").stdout == "No tokens.\n"


def test_its_files_belong_to_the_owner_of_the_directory(plantgate, tmp_path):
    """Even when root makes them, as under sudo."""
    owner = os.geteuid() or 1
    (tmp_path / "data").mkdir()
    os.chown(tmp_path / "data", owner, -1)
    assert plantgate("users add ops --role Viewer --no-password").exit_code == 0
    assert {path.stat().st_uid for path in (tmp_path / "data").iterdir()} == {owner}
    assert (tmp_path / "data" / "journal.db").stat().st_mode & 0o777 == 0o600
