"""The loop of one turn, through the daemon and the real SDK. The model's replies are scripted."""

import json
from itertools import pairwise

import pytest

from support.model import Reply, answer, asking, call, error, hang_up, in_order, stall, text, thinking

SCHEMA = {
    "type": "object",
    "properties": {"level": {"type": "integer", "maximum": 3}},
    "required": ["level"],
}
TYPED = {"outputSchema": SCHEMA}
LOOKING = {"toolNames": ["recent_writes"]}
LOOK = call("recent_writes")
FINE = answer(answer="fine")


async def test_prompts_are_rendered_and_the_answer_is_the_result(tmp_path):
    node = {"systemPrompt": "Mind {{ $vars.x }}.", "userMessage": "Is {{ $vars.x }} well?", "effort": "low"}
    async with asking(tmp_path, node | TYPED, answer(level=2)) as bench:
        asked = await bench.run(x="oven {{ 7 * 7 }}")
    [request] = bench.requests
    assert asked.result == {"level": 2}
    assert (request.system, request.user_text) == ("Mind oven {{ 7 * 7 }}.", "Is oven {{ 7 * 7 }} well?")
    assert [(tool["name"], tool["input_schema"]) for tool in request.body["tools"]] == [("answer", SCHEMA)]
    assert request.body["output_config"] == {"effort": "low"}
    assert "tool_choice" not in request.body


async def test_an_empty_user_message_sends_the_input_as_json(tmp_path):
    async with asking(tmp_path, {"userMessage": ""}, FINE) as bench:
        asked = await bench.run()
    assert json.loads(bench.requests[0].user_text) == asked.run.nodes["trigger"]["result"]
    assert asked.result == {"answer": "fine"}


async def test_a_message_that_comes_out_empty_costs_nothing(tmp_path):
    async with asking(tmp_path, {"userMessage": "{{ $vars.x }}"}, FINE) as bench:
        assert (await bench.run(x=" ")).code == "EMPTY_PROMPT"
    assert bench.requests == []


async def test_final_text_counts_if_it_fits_the_schema(tmp_path):
    async with asking(tmp_path, {"outputSchema": json.dumps(SCHEMA), "maxRetries": 0}, FINE) as bench:
        for words, level in [('{"level": 1}', 1), ('```json\n{"level": 3}\n```', 3)]:
            bench.model.script = in_order(text(words))
            assert (await bench.run()).result == {"level": level}
        for words in ['{"level": 4}', "All is well.", "[1]", "null", '{"level": NaN}', "[" * 100_000]:
            bench.model.script = in_order(text(words))
            assert (await bench.run()).code == "INVALID_ANSWER"


async def test_prose_is_the_answer_when_there_is_no_schema(tmp_path):
    async with asking(tmp_path, {}, text("All is well.")) as bench:
        assert (await bench.run()).result == {"answer": "All is well."}


async def test_a_bad_answer_is_retried_with_the_reason_and_no_more_than_allowed(tmp_path):
    async with asking(tmp_path, TYPED, answer(level=9), answer(level=1)) as bench:
        assert (await bench.run()).result == {"level": 1}
        assert "maximum of 3" in bench.requests[1].results[0]["error"]["message"]
        for bad in (answer(level=9), Reply(), text(" "), answer(level=1) + answer(level=2)):
            bench.model.script = in_order(bad)
            asked = await bench.run()
            assert (asked.code, asked.metadata["usage"]["iterations"]) == ("INVALID_ANSWER", 2)


async def test_usage_adds_up_and_cached_tokens_are_priced_as_such(tmp_path):
    replies = (
        LOOK.using(100, 50, cache_creation_input_tokens=2000),
        FINE.using(200, 10, cache_read_input_tokens=2000),
    )
    async with asking(tmp_path, LOOKING | {"systemPrompt": "Stable."}, *replies) as bench:
        asked = await bench.run()
    usage = asked.metadata["usage"]
    assert (usage["promptTokens"], usage["completionTokens"], usage["iterations"]) == (4300, 60, 2)
    assert usage["costUsd"] == pytest.approx((300 * 2 + 60 * 10 + 2000 * 2.5 + 2000 * 0.1) / 1e6)
    assert asked.run.cost_usd == usage["costUsd"]
    assert usage["latencyMs"] >= 0
    [looked] = asked.metadata["toolCalls"]
    assert (looked["name"], looked["error"], type(looked["durationMs"])) == ("recent_writes", None, int)
    first, second = (request.body for request in bench.requests)
    assert (
        first["system"][-1]["cache_control"] == first["tools"][-1]["cache_control"] == {"type": "ephemeral"}
    )
    assert second["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}


async def test_a_turn_only_appends_and_thinking_goes_back_unchanged(tmp_path):
    thought = thinking("Hmm.") + Reply(({"type": "redacted_thinking", "data": "x", "new": [1]},))
    script = in_order(thought + LOOK, error(529, retry_after=0), text("prose"), Reply(), answer(level=1))
    async with asking(tmp_path, LOOKING | TYPED | {"maxRetries": 3, "maxIterations": 5}, script) as bench:
        assert (await bench.run()).result == {"level": 1}
    bodies = [request.body for request in bench.requests]
    assert bodies[1]["messages"][1]["content"][:2] == list(thought.content)
    for body in bodies:
        body["messages"][-1]["content"][-1].pop("cache_control", None)  # the mark moves to the newest block
    for earlier, later in pairwise(bodies):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
        assert later["tools"] == earlier["tools"]
        assert later["messages"][-1]["role"] == "user"


async def test_the_last_call_must_answer(tmp_path):
    async with asking(tmp_path, LOOKING | {"maxIterations": 3}, LOOK) as bench:
        asked = await bench.run()
        assert (asked.code, len(bench.requests)) == ("MAX_ITERATIONS", 3)
        assert [bool(call["error"]) for call in asked.metadata["toolCalls"]] == [False, False, True]
        bench.model.script = lambda request: FINE if "your last reply" in str(request.body) else LOOK
        asked = await bench.run()
        assert (asked.result, asked.metadata["usage"]["iterations"]) == ({"answer": "fine"}, 3)


async def test_surplus_unknown_and_malformed_calls_are_refused_and_the_turn_goes_on(tmp_path):
    calls = call("shell", command="ls") + call("recent_writes", limit="many") + LOOK + LOOK
    async with asking(tmp_path, LOOKING | {"maxToolCalls": 3}, calls, FINE) as bench:
        asked = await bench.run()
        codes = [call["error"] and call["error"].split(":")[0] for call in asked.metadata["toolCalls"]]
        assert codes == ["UNKNOWN_TOOL", "INVALID_INPUT", None, "NOT_RUN"]
        assert len(bench.requests[1].results) == 4
        bench.model.script = in_order(sum([LOOK] * 300, Reply()))
        flood = await bench.run()
        assert (flood.code, flood.metadata["toolCalls"]) == ("INVALID_ANSWER", [])


async def test_no_tool_is_run_from_an_unfinished_reply(tmp_path):
    codes = {
        "max_tokens": "INVALID_ANSWER",
        "schema_enforcement_failed": "INVALID_ANSWER",
        "pause_turn": "INVALID_ANSWER",
        "something_new": "INVALID_ANSWER",
        "refusal": "MODEL_REFUSED",
        "model_context_window_exceeded": "PROMPT_TOO_LARGE",
    }
    async with asking(tmp_path, LOOKING, FINE) as bench:
        for reason, code in codes.items():
            bench.model.script = in_order((LOOK + FINE).stopping(reason))
            asked = await bench.run()
            assert (asked.code, asked.metadata["toolCalls"]) == (code, [])
            assert asked.metadata["usage"]["costUsd"] > 0
        bench.model.script = in_order(text("So far").stopping("pause_turn"), FINE)
        assert (await bench.run()).result == {"answer": "fine"}


async def test_only_passing_provider_errors_are_retried(tmp_path):
    spent = error(429, retry_after=0, details={"error_code": "enforced_spend_limit_reached"})
    cases = [
        (error(529, retry_after=0), "MODEL_UNAVAILABLE", 2),
        (error(429, retry_after=0), "MODEL_UNAVAILABLE", 2),
        (error(429, retry_after=86_400), "MODEL_UNAVAILABLE", 1),
        (spent, "BUDGET_EXCEEDED", 1),
        (error(401), "MODEL_AUTH", 1),
        (error(400), "MODEL_ERROR", 1),
    ]
    async with asking(tmp_path, {}, FINE) as bench:
        for reply, code, calls in cases:
            bench.requests.clear()
            bench.model.script = in_order(reply)
            asked = await bench.run()
            assert (asked.code, len(bench.requests), asked.metadata["usage"]["costUsd"]) == (code, calls, 0)
        bench.model.script = in_order(hang_up(), FINE)
        assert (await bench.run()).result == {"answer": "fine"}


async def test_a_timeout_is_not_retried_and_is_charged_at_its_worst(tmp_path):
    async with asking(tmp_path, {"timeoutSeconds": 0.3, "maxRetries": 5}, stall()) as bench:
        asked = await bench.run()
    usage = asked.metadata["usage"]
    assert (asked.code, usage["iterations"], usage["completionTokens"]) == ("TIMEOUT", 1, 8192)


async def test_the_transcript_has_every_prompt_reply_tool_call_and_cost(tmp_path):
    node = LOOKING | {"systemPrompt": "Be brief.", "userMessage": "Well?"}
    async with asking(tmp_path, node, LOOK, text("x" * 200_000) + FINE) as bench:
        asked = await bench.run()
        prompt, first, tool, last = await bench.gateway.agents.transcript(asked.run.id)
    assert (prompt["kind"], prompt["node"], prompt["system"], prompt["user"]) == (
        "prompt",
        "ai",
        "Be brief.",
        "Well?",
    )
    assert (first["content"][0]["name"], tool["name"], tool["result"]) == (
        "recent_writes",
        "recent_writes",
        [],
    )
    assert first["costUsd"] + last["costUsd"] == pytest.approx(asked.run.cost_usd)
    assert last["leftOut"] == ["content"]
