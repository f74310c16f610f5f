"""The one test against the Claude API. It is opt-in: see docs/agents.md."""

from types import SimpleNamespace

import pytest

from support.gateway import running
from support.model import Bench, config_for

CLAUDE_KEY = "PLANTGATE_TEST_CLAUDE_KEY"


@pytest.mark.opt_in(CLAUDE_KEY)
async def test_claude_uses_a_tool_and_answers_to_the_schema(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "tank.md").write_text("The level is 42.")
    node = {
        "userMessage": "Read tank.md and report the level.",
        "toolNames": ["read_file"],
        "outputSchema": {
            "type": "object",
            "properties": {"level": {"type": "integer"}},
            "required": ["level"],
        },
        "effort": "low",
    }
    config = {"account_has": {"apiKey": {"env": CLAUDE_KEY}, "dailyUsd": 0.25}, "files": {"folder": "notes"}}
    claude = SimpleNamespace(url="https://api.anthropic.com", requests=None)
    async with running(tmp_path, config_for(claude, node, **config)) as gateway:
        asked = await Bench(gateway, claude).run()
    assert asked.result == {"level": 42}
    assert asked.metadata["toolCalls"][0]["name"] == "read_file"
    assert asked.run.cost_usd > 0
