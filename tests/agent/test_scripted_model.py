"""The scripted stand-in refuses what the Claude API is documented or reported to refuse."""

import httpx2
import pytest

from support.model import KEY, MODEL, scripted, text, thinking

VERSION = {"anthropic-version": "2023-06-01"}
HEADERS = VERSION | {"authorization": f"Bearer {KEY}"}
ASK = {"role": "user", "content": "Well?"}
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "look", "input": {}}]}
FINE = {"model": MODEL, "max_tokens": 10, "messages": [ASK]}


@pytest.fixture(scope="module")
def post():
    with (
        scripted(lambda _: thinking("Hm.") + text("Fine.")) as server,
        httpx2.Client(base_url=server.url, trust_env=False) as client,
    ):
        yield lambda body, headers=HEADERS, path="": client.post(
            f"/v1/messages{path}", json=body, headers=headers
        )


def tool(name="look", strict=False, **schema):
    return {"tools": [{"name": name, "strict": strict, "input_schema": {"type": "object", **schema}}]}


@pytest.mark.parametrize(
    ("credentials", "status"),
    [
        ({"authorization": f"Bearer {KEY}"}, 200),
        ({"x-api-key": KEY}, 200),
        ({}, 401),
        ({"x-api-key": "wrong"}, 401),
        ({"authorization": "Bearer wrong"}, 401),
        ({"authorization": "Bearer none", "x-api-key": KEY}, 401),
        ({"authorization": f"Bearer {KEY}", "x-api-key": KEY}, 401),
    ],
)
def test_it_takes_the_right_credential_alone(post, credentials, status):
    assert post(FINE, VERSION | credentials).status_code == status
    assert (
        post({"model": MODEL, "messages": [ASK]}, VERSION | credentials, "/count_tokens").status_code
        == status
    )


REFUSED = [
    ({"temperature": 0}, "temperature"),
    ({"cache_control": {"type": "ephemeral"}}, "cache_control"),
    ({"model": "claude-haiku-4-5", "output_config": {"effort": "low"}}, "effort"),
    ({"model": "claude-haiku-4-5", "max_tokens": 64_001}, "max_tokens"),
    ({"model": "claude-haiku-4-5", "system": "word " * 200_000}, "prompt is too long"),
    (tool() | {"tool_choice": {"type": "any"}}, "forced"),
    (tool("look here"), "name"),
    ({"tools": tool()["tools"] * 2}, "unique"),
    *[(tool(**{keyword: [{}]}), "top level") for keyword in ("anyOf", "oneOf", "allOf")],
    *[(tool(properties={name: {}}), "property keys") for name in ("Störung", "root cause", "x" * 65, "")],
    (tool(properties={"a": {"items": {"properties": {"b c": {}}}}}), "property keys"),
    (tool(strict=True), "additionalProperties"),
    ({"output_config": {"format": {"schema": {"minimum": 0}}}}, "minimum"),
    ({"messages": [ASK, {"role": "assistant", "content": "{"}]}, "prefill"),
    ({"messages": [ASK, USE, ASK]}, "tool_result"),
    ({"messages": [{"role": "user", "content": " "}]}, "non-whitespace"),
    ({"system": [{"type": "text", "text": "x", "cache_control": {}}] * 5}, "maximum of 4"),
    ({"messages": []}, "not a request"),
]


@pytest.mark.parametrize(("change", "said"), REFUSED, ids=[said for _, said in REFUSED])
def test_it_refuses(post, change, said):
    response = post(FINE | change)
    assert (response.status_code, said in response.json()["error"]["message"]) == (400, True)


def test_thinking_is_bound_to_its_text_and_to_all_that_came_before(post):
    thought, words = post(FINE).json()["content"]

    def going_on(block=thought, first=ASK, **change):
        messages = [first, {"role": "assistant", "content": [block, words]}, ASK]
        return post(FINE | {"messages": messages} | change).status_code

    assert going_on() == 200
    assert going_on(thought | {"thinking": "Ha."}) == going_on(first=ASK | {"content": "And?"}) == 400
    assert going_on(system="New.") == going_on(**tool()) == 400
