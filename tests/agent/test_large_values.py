import json

import pytest

from gateway.agent.large_values import LargeValues
from gateway.agent.searching import search
from gateway.agent.transcript import prune_transcripts
from gateway.core.failure import Failure
from support.model import answer, asking, call

ROWS = [{"order": number, "line": "ab"[number % 2], "oven.temp": number / 2} for number in range(600)]
NODE = {"userMessage": "{{ $vars.x }}"}


async def test_a_large_value_becomes_a_manifest_with_tools_and_is_stored_with_the_run(tmp_path):
    def script(request):
        stored = json.loads(request.user_text)["storedValue"]
        if request.step:
            return answer(answer="done")
        return (
            call("stored_read", id=stored, path="7.oven.temp")
            + call("stored_search", id=stored, pattern=r'ORDER":59\d')
            + call("stored_aggregate", id=stored, field="order", by="line")
            + call("stored_aggregate", id=stored, field="line")
            + call("stored_read", id="value-of-another-run")
        )

    async with asking(tmp_path, NODE, script) as bench:
        asked = await bench.run(x=ROWS)
        manifest = json.loads(bench.requests[0].user_text)
        agents = bench.gateway.agents
        assert await agents.stored_value(asked.run.id, manifest["storedValue"]) == ROWS
        state = bench.gateway.store.state
        [(entries,)] = await state.all("SELECT sum(length(entry)) FROM transcripts")
        await prune_transcripts(state, most_bytes=entries)
        assert [entry["kind"] for entry in await agents.transcript(asked.run.id)][:1] == ["prompt"]
    assert (manifest["count"], manifest["fields"]) == (600, ["order", "line", "oven.temp"])
    assert manifest["bytes"] == len(json.dumps(ROWS, separators=(",", ":")))
    read, found, grouped, counted, foreign = bench.requests[1].results
    assert read["page"] == 3.5
    assert [match["path"] for match in found["matches"]] == [str(number) for number in range(590, 600)]
    assert (grouped["largest"]["a"]["sum"], grouped["largest"]["b"]["max"]) == (sum(range(0, 600, 2)), 599)
    assert counted["commonest"] == [["a", 300], ["b", 300]]
    assert foreign["error"]["code"] == "NOT_FOUND"


def test_the_limit_is_16_kib_in_bytes():
    values = LargeValues(lambda manifest, value: None)
    assert values.fit("°" * 8192) == "°" * 8192
    assert values.fit("°" * 8192 + "!")["bytes"] == 16_385


@pytest.mark.parametrize(
    "value", [ROWS, {str(row["order"]): row for row in ROWS}, 'line "°C"\x01\n' * 5000], ids=type
)
async def test_the_pages_of_a_value_are_small_and_add_up_to_it(value):
    values = LargeValues(lambda manifest, value: None)
    stored, read = values.fit(value)["storedValue"], values.tools()[0]
    whole, offset = type(value)(), 0
    while offset is not None:
        result = (await read.call({"id": stored, "offset": offset}, None)).result
        assert values.fit(result) is result
        whole = whole | result["page"] if isinstance(value, dict) else whole + result["page"]
        offset = result["nextOffset"]
    assert whole == value


def test_a_value_past_the_limit_of_a_line_is_still_searched():
    found = search("needle", [({}, "x" * 5195 + "needle" + "x" * 5000), ({}, "x" * 395 + "needle")])
    assert ["needle" in match["text"] for match in found["matches"]] == [True, True]


def test_a_pattern_that_would_backtrack_for_ever_does_not():
    assert search(r"^(a+)+$", [({}, "a" * 300 + "!")])["total"] == 0


@pytest.mark.parametrize("pattern", ["(", r"(a)\1", "(?=a)", "(a{500}){500}"])
def test_an_unusable_pattern_is_refused(pattern):
    with pytest.raises(Failure, match="pattern"):
        search(pattern, [])
