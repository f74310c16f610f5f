"""The scripted stand-in model, for tests. The gateway reaches it through the real SDK.

with scripted(call("set_oven", value=185, reason="too wet"), answer(fault="wet")) as model:
    config = accounts_yaml(model) + ...
"""

import json
import os
from contextlib import asynccontextmanager

from gateway.sim.scripted_model import (
    Reply,
    ScriptedModel,
    answer,
    call,
    each_turn,
    error,
    hang_up,
    in_order,
    stall,
    text,
    thinking,
)

__all__ = [
    "ACCOUNT",
    "KEY",
    "KEY_VARIABLE",
    "MODEL",
    "Reply",
    "ScriptedModel",
    "account",
    "accounts_yaml",
    "answer",
    "asking",
    "call",
    "config_for",
    "each_turn",
    "error",
    "hang_up",
    "in_order",
    "scripted",
    "stall",
    "text",
    "thinking",
]

ACCOUNT = "llm-prod"
MODEL = "claude-sonnet-5-6"
KEY = "dummy-key-for-the-scripted-model"
KEY_VARIABLE = "PLANTGATE_TEST_MODEL_KEY"
os.environ[KEY_VARIABLE] = KEY


def scripted(*replies):
    """A server that demands KEY. Give one function of the request, or the replies of each turn."""
    return ScriptedModel(replies[0] if callable(replies[0]) else each_turn(*replies), key=KEY)


def account(model, **more):
    return {"apiKey": {"env": KEY_VARIABLE}, "baseUrl": model.url, "models": [MODEL], **more}


def accounts_yaml(model):
    entry = f'{{apiKey: {{env: {KEY_VARIABLE}}}, baseUrl: "{model.url}", models: [{MODEL}]}}'
    return f"accounts:\n  {ACCOUNT}: {entry}\n"


def config_for(model, node, *, account_has=None, pipeline_has=None, **sections):
    """A config whose manual pipeline `ask` has the one node `ai`, and takes `$vars.x`."""
    ai = {"type": "ai.agent", "account": ACCOUNT, "model": MODEL, **node}
    pipeline = {
        "trigger": {"type": "manual"},
        "variables": {"x": {"default": "How is the oven?"}},
        "nodes": {"ai": {key: value for key, value in ai.items() if value is not None}},
        "concurrency": 16,
    }
    for name in ai.get("next", {}).values():
        pipeline["nodes"][name] = {"type": "end", "outcome": name}
    sections["accounts"] = {ACCOUNT: account(model, **account_has or {}), **sections.get("accounts", {})}
    sections["pipelines"] = {"ask": pipeline | (pipeline_has or {}), **sections.get("pipelines", {})}
    return "".join(f"{key}: {json.dumps(value, indent=1)}\n" for key, value in sections.items())


class Bench:
    def __init__(self, gateway, model):
        self.gateway = gateway
        self.model = model
        self.requests = model.requests

    async def run(self, **variables):
        """The finished run, with the node's `result`, `metadata` and failure `code` beside it."""
        from support.gateway import finished, start

        return Asked(await finished(self.gateway, await start(self.gateway, "ask", **variables)))


class Asked:
    def __init__(self, run):
        self.run = run
        self.result, self.metadata = run.nodes["ai"]["result"], run.nodes["ai"]["_metadata"]
        self.code, self.message = (run.error["code"], run.error["message"]) if run.error else (None, None)


@asynccontextmanager
async def asking(folder, node, *replies, **config):
    """The real daemon on `config_for`, with a scripted model. The same folder again is a restart."""
    from support.gateway import running

    with scripted(*replies) as model:
        async with running(folder, config_for(model, node, **config)) as gateway:
            yield Bench(gateway, model)
