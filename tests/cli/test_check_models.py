"""What `check` says of models and of the nodes that ask them, with and without --connect."""

import asyncio
import json
import warnings
from datetime import datetime
from types import SimpleNamespace
from typing import get_args

import pytest
from typer.testing import CliRunner

from gateway.agent.abilities import known_abilities, stated_abilities
from gateway.cli.main import app
from gateway.sim import api_rules
from support.gateway import write_config
from support.model import ACCOUNT, KEY, MODEL, answer, asking, config_for, error, scripted

pytestmark = pytest.mark.usefixtures("own_logging")

NOWHERE = SimpleNamespace(url="http://127.0.0.1:1")
HAIKU, OPUS = "claude-haiku-4-5-20251001", "claude-opus-4-5"
MODELS = {"models": [MODEL, HAIKU, OPUS]}
JUDGING = {"outcomes": ["go", "stop"]}
FINE = answer(answer="fine")


def check(path, *options):
    result = CliRunner().invoke(app, ["check", "--json", "-c", str(path), *options], catch_exceptions=False)
    return json.loads(result.stdout)


def tried(folder, server, node, **config):
    report = check(write_config(folder, config_for(server, node, **config)), "--connect")
    return {each["subject"]: (each["ok"], each["text"]) for each in report["findings"][f"accounts.{ACCOUNT}"]}


@pytest.mark.parametrize(
    ("node", "defaults", "said"),
    [
        ({"model": HAIKU, "effort": "low"}, {}, "does not take `effort: low`; remove it"),
        ({"model": HAIKU}, {"effort": "low"}, "does not take `effort: low`"),
        ({"model": OPUS, "effort": "max"}, {}, "use low or medium or high"),
        ({"model": HAIKU, "maxTokens": 64_001}, {}, "at most 64000"),
        ({"type": "ai.consensus", **JUDGING, "judges": [MODEL, HAIKU, HAIKU], "effort": "low"}, {}, HAIKU),
        ({"model": OPUS, "effort": "high", "maxTokens": 64_000}, {}, None),
        ({"effort": "xhigh", "maxTokens": 128_000}, {}, None),
    ],
)
def test_settings_that_the_model_does_not_take_are_errors(tmp_path, node, defaults, said):
    report = check(write_config(tmp_path, config_for(NOWHERE, node, account_has=MODELS, defaults=defaults)))
    assert [said in problem["message"] for problem in report["errors"]] == ([True] if said else [])


def test_a_model_that_is_due_to_retire_is_a_warning(tmp_path):
    report = check(write_config(tmp_path, config_for(NOWHERE, {}, account_has=MODELS)))
    assert report["ok"]
    assert len([each for each in report["warnings"] if "from 2027-01-22" in each["message"]]) == 1


def test_every_retirement_that_the_sdk_warns_of_is_known():
    import anthropic

    with scripted(FINE) as server, anthropic.Anthropic(api_key=KEY, base_url=server.url) as sdk:
        for model in get_args(get_args(anthropic.types.Model)[0]):
            with warnings.catch_warnings(record=True, action="always") as caught:
                sdk.messages.create(model=model, max_tokens=9, messages=[{"role": "user", "content": "?"}])
            said = [str(each.message) for each in caught if "end-of-life" in str(each.message)]
            retires = known_abilities(model).retires
            assert len(said) == bool(retires), model
            assert not retires or f"{retires:%B} {retires.day}" in said[0]


def test_an_entry_is_read_as_the_sdk_types_it():
    from anthropic.types import EffortCapability, ModelCapabilities, ModelInfo

    yes, no = {"supported": True}, {"supported": False}
    effort = EffortCapability(supported=True, low=yes, medium=yes, high=yes, max=no)
    entry = ModelInfo.model_construct(
        capabilities=ModelCapabilities.model_construct(effort=effort),
        max_tokens=5,
        max_input_tokens=7,
        retires_at=datetime.fromisoformat("2030-02-03T00:00:00Z"),
    )
    able = stated_abilities(entry.to_dict(mode="json", exclude_unset=False))
    assert (able.efforts, able.max_tokens, able.context_tokens) == (("low", "medium", "high"), 5, 7)
    assert "2030-02-03" in able.retirement_warning


@pytest.mark.parametrize("mode", ["deny", "approval"])
async def test_connect_counts_the_very_request_that_a_run_makes(tmp_path, mode):
    (tmp_path / "notes").mkdir()
    node = {
        "systemPrompt": "Mind the oven.",
        "userMessage": "How is it?",
        "effort": "low",
        "outputSchema": {"type": "object", "properties": {"root cause": {"type": "string"}}},
        "toolFunctionIDs": ["mark"],
        "toolNames": ["current_values", "write_file", "start_other"],
        "writeMode": mode,
    }
    other = {"trigger": {"type": "manual"}, "public": True, "nodes": {"end": {"type": "end"}}}
    config = {
        "functions": {"mark": {"type": "command", "argv": ["true"], "description": "Marks it."}},
        "files": {"folder": "notes"},
        "roles": {"Marker": {"execute": ["mark"], "start": ["other"]}},
        "pipeline_has": {"runAs": "Marker"},
        "pipelines": {"other": other},
    }
    async with asking(tmp_path, node, answer(), **config) as bench:
        report = await asyncio.to_thread(check, bench.gateway.config.path, "--connect")
        assert (report["ok"], bench.requests) == (True, [])
        await bench.run()
    counted, sent = bench.model.counted[-1].body, bench.requests[0].body
    assert counted.pop("messages") == [{"role": "user", "content": "How is it?"}]
    assert counted == {key: sent[key] for key in ("model", "system", "tools", "output_config")}


@pytest.mark.parametrize(
    ("node", "subjects"),
    [
        ({"type": "ai.judge", **JUDGING}, ["ask.ai"]),
        ({"type": "ai.consensus", **JUDGING, "judges": 2}, ["ask.ai judge 1", "ask.ai judge 2"]),
        ({"type": "ai.map", "reduce": {"systemPrompt": "Sum up."}}, ["ask.ai", "ask.ai reduce"]),
    ],
)
def test_connect_tries_each_question_of_each_kind_of_node(tmp_path, node, subjects):
    with scripted(FINE) as server:
        found = tried(tmp_path, server, node)
    assert list(found) == [MODEL, *subjects]
    assert all(
        found[subject][0] and "tokens before any plant data" in found[subject][1] for subject in subjects
    )


@pytest.mark.parametrize(
    ("node", "said"),
    [
        ({"effort": "low"}, "effort"),
        ({"maxTokens": 9001}, "at most 9000"),
        ({"systemPrompt": "x" * 4000}, "shorten"),
    ],
)
def test_connect_goes_by_what_the_server_says_of_a_model(tmp_path, monkeypatch, node, said):
    monkeypatch.setattr(
        api_rules, "abilities", lambda _: api_rules.Abilities(900, 9000, (), "2031-05-06T00:00:00Z")
    )
    with scripted(FINE) as server:
        found = tried(tmp_path, server, node)
    assert (found[MODEL][0], "Warning: from 2031-05-06" in found[MODEL][1]) == (True, True)
    assert (found["ask.ai"][0], said in found["ask.ai"][1]) == (False, True)


def failing(server, when, refusal):
    usual = server.reply_to
    server.reply_to = lambda path, request: refusal if when(path, request) else usual(path, request)


def test_connect_names_the_node_whose_request_is_refused(tmp_path):
    with scripted(FINE) as server:
        failing(server, lambda _, request: "Sum up." in request.system, error(400, "not that"))
        found = tried(tmp_path, server, {"type": "ai.map", "reduce": {"systemPrompt": "Sum up."}})
    assert [ok for ok, _ in found.values()] == [True, True, False]
    assert "not that (request req" in found["ask.ai reduce"][1]


def test_connect_stops_at_a_rate_limit_and_says_what_is_left(tmp_path):
    with scripted(FINE) as server:
        failing(server, lambda _, request: request.tools, error(429))
        found = tried(tmp_path, server, {"type": "ai.consensus", **JUDGING, "judges": 3})
    assert (found[MODEL], found["ask.ai judge 1"][0]) == ((False, "2 more prompts could not be tried"), False)


def test_connect_says_what_it_could_not_try_without_a_token_count(tmp_path):
    with scripted(FINE) as server:
        failing(server, lambda path, _: "count_tokens" in path, error(404, "File Not Found"))
        [(ok, said)] = tried(tmp_path, server, {}).values()
    assert (ok, "only a real call can try the key" in said) == (True, True)
