"""The installed command against `llama-server`. Its model gives one scripted reply: see support/llama.py."""

import pytest

from gateway.agent.tool_schemas import WRAPPER, offered_schema
from support.command import Command
from support.gateway import write_config
from support.llama import LlamaServer, tool_call
from support.model import ACCOUNT, KEY, config_for
from support.waiting import eventually

ON_SITE = {"models": ["on-site"]}
PROSE = "The oven is fine, and so are the biscuits."
LEVEL = {"type": "object", "properties": {"level": {"const": 7351}}, "required": ["level"]}
MARKING = {
    "functions": {"mark": {"type": "command", "argv": ["touch", "marked"]}},
    "roles": {"Marker": {"execute": ["mark"]}},
    "pipeline_has": {"runAs": "Marker"},
}
MAY_MARK = {"toolFunctionIDs": ["mark"], "writeMode": "allow"}


def command_for(folder, server, node, account_has=ON_SITE, **config):
    node = {"model": "on-site", "userMessage": "How is the oven?", "maxTokens": 100, **node}
    return Command(write_config(folder, config_for(server, node, account_has=account_has, **config)))


async def one_run(plantgate):
    async def finished():
        return [run for run in await plantgate.json("runs", "list") if run["finished"]]

    async with plantgate.daemon():
        await plantgate("start", "ask")
        await eventually(finished, timeout=30)
        [run] = await finished()
    return run


async def test_an_agent_answers_through_a_server_that_checks_its_key(tmp_path):
    with LlamaServer(tmp_path, tool_call("answer", answer=PROSE), KEY) as server:
        plantgate = command_for(tmp_path, server, {"toolNames": ["current_values"]})
        checked = await plantgate("check", "--connect")
        assert (checked.status, "ask.ai: the server accepts its prompt" in checked.out) == (0, True), checked
        asked = (await one_run(plantgate))["nodes"]["ai"]
    assert asked["result"] == {"answer": PROSE}
    usage = asked["_metadata"]["usage"]
    assert usage["promptTokens"] > 1000 and 0 < usage["completionTokens"] < 20


async def test_a_wrong_key_is_reported_as_such(tmp_path):
    with LlamaServer(tmp_path, PROSE, "another-key") as server:
        plantgate = command_for(tmp_path, server, {})
        checked = await plantgate("check", "--connect")
        run = await one_run(plantgate)
    said = f"account {ACCOUNT} answered 401: Invalid API Key; check its apiKey"
    assert (checked.status, said in checked.out) == (1, True), checked
    assert (run["error"]["code"], said in run["error"]["message"]) == ("MODEL_AUTH", True)


async def test_a_server_with_no_key_gives_a_text_answer(tmp_path):
    with LlamaServer(tmp_path, PROSE) as server:
        run = await one_run(command_for(tmp_path, server, {}, ON_SITE | {"apiKey": None}))
    assert run["nodes"]["ai"]["result"] == {"answer": PROSE}


async def test_a_rewritten_schema_is_one_that_llama_cpp_can_follow(tmp_path):
    schema = {"type": "object", "allOf": [{"properties": {"root cause": {"type": "string"}}}]}
    [alias] = offered_schema(schema)["properties"][WRAPPER]["allOf"][0]["properties"]
    with LlamaServer(tmp_path, tool_call("answer", **{WRAPPER: {alias: "wear"}}), KEY) as server:
        run = await one_run(command_for(tmp_path, server, {"outputSchema": schema}))
    assert run["nodes"]["ai"]["result"] == {"root cause": "wear"}


@pytest.mark.parametrize(
    ("reply", "node", "code"),
    [
        (PROSE, {"outputSchema": LEVEL}, "INVALID_ANSWER"),
        (tool_call("mark", reason="The oven is too hot."), {"maxTokens": 5}, "INVALID_ANSWER"),
        (PROSE, {"userMessage": "x" * 9000}, "PROMPT_TOO_LARGE"),
    ],
    ids=["ignores the schema", "is cut off in a tool call", "has too small a context"],
)
async def test_a_run_fails_cleanly_with_nothing_written_if_the_model(tmp_path, reply, node, code):
    with LlamaServer(tmp_path, reply, KEY) as server:
        run = await one_run(command_for(tmp_path, server, MAY_MARK | node, **MARKING))
    assert run["error"]["code"] == code, run["error"]
    assert not (tmp_path / "marked").exists()


async def test_a_tool_call_is_run_and_its_result_is_taken_back(tmp_path):
    with LlamaServer(tmp_path, tool_call("mark", reason="The oven is too hot."), KEY) as server:
        run = await one_run(command_for(tmp_path, server, MAY_MARK | {"maxIterations": 2}, **MARKING))
    assert run["error"]["code"] == "MAX_ITERATIONS", run["error"]  # it can only say the same again
    assert (tmp_path / "marked").exists()
