"""An agent and a simulated PLC, which keeps its own record of what was written."""

import asyncio

import pytest

from gateway.core.identity import OWNER
from support.model import answer, asking, call, error, in_order, stall
from support.plc import running_plc
from support.waiting import eventually

SET = call("set_oven", value=185, reason="Too wet.")
DONE = answer(answer="done")


@pytest.fixture
async def plc():
    async with running_plc() as running:
        yield running


def oven(folder, plc, node, *replies, **function):
    limits = {"min": 150, "max": 220, "maxStep": 10}
    return asking(
        folder,
        {"toolFunctionIDs": ["read_oven", "set_oven"], **node},
        *replies,
        connections={"plc": {"type": "opcua", "url": plc.url, "security": "none"}},
        tags={
            "oven.temp": {"connection": "plc", "address": "nsu=urn:oven;s=Temp", "unit": "°C"},
            "oven.setpoint": {"connection": "plc", "address": "nsu=urn:oven;s=Setpoint"},
        },
        functions={
            "read_oven": {"type": "read", "tags": ["oven.temp"], "description": "The temperature."},
            "set_oven": {"type": "write", "tag": "oven.setpoint", "limits": limits, **function},
        },
        roles={
            "Oven": {"execute": ["read_oven", "set_oven"]},
            "Engineer": {"permissions": ["agent_approval:decide"]},
        },
        pipeline_has={"runAs": "Oven"},
    )


async def states(bench):
    return [write.state for write in await bench.gateway.writes.list()]


async def test_deny_withholds_write_tools_and_refuses_a_call_made_anyway(tmp_path, plc):
    async with oven(tmp_path, plc, {}, call("read_oven"), SET, DONE) as bench:
        asked = await bench.run()
        assert await states(bench) == ["refused"]
    assert "read_oven" in bench.requests[0].tools and "set_oven" not in bench.requests[0].tools
    assert "180" in str(bench.requests[1].results[0])
    assert [bool(call["error"]) for call in asked.metadata["toolCalls"]] == [False, True]
    assert plc.written("Setpoint") == []


async def test_shadow_records_and_sends_nothing(tmp_path, plc):
    async with oven(tmp_path, plc, {"writeMode": "shadow"}, SET, DONE) as bench:
        await bench.run()
        assert await states(bench) == ["shadow"]
    assert plc.written("Setpoint") == []


async def test_a_parked_write_is_listed_and_the_agent_learns_what_became_of_it(tmp_path, plc):
    node = {"writeMode": "approval", "audienceRoles": "Engineer, Oven", "memoryKey": "oven"}
    async with oven(tmp_path, plc, node, SET, DONE) as bench:
        [first] = (await bench.run()).metadata["pendingApprovals"]
        assert (first["function"], first["value"]) == ("set_oven", 185)
        assert sorted(first["audience"]) == ["Engineer", "Oven"]
        await bench.gateway.writes.reject(first["id"], OWNER, "The belt is stopped.")

        bench.model.script = in_order(call("set_oven", value=183, reason="Less, then."), error(400))
        failed = await bench.run()
        [second] = failed.metadata["pendingApprovals"]
        assert plc.written("Setpoint") == []
        await bench.gateway.writes.approve(second["id"], OWNER)

        bench.model.script = in_order(DONE)
        await bench.run()
    told = bench.requests[-1].user_text
    assert '"state":"rejected"' in told and "The belt is stopped." in told
    assert '"value":183' in told and '"state":"confirmed"' in told
    assert plc.url not in str([request.body for request in bench.requests])
    assert plc.written("Setpoint") == [183]


async def test_a_superseded_proposal_is_not_listed_as_pending(tmp_path, plc):
    rethink = call("set_oven", value=187, reason="More.")
    async with oven(tmp_path, plc, {"writeMode": "approval"}, SET, rethink, DONE) as bench:
        assert [write["value"] for write in (await bench.run()).metadata["pendingApprovals"]] == [187]


async def test_the_agent_learns_that_a_proposal_expired(tmp_path, plc):
    node = {"writeMode": "approval", "memoryKey": "oven"}
    async with oven(tmp_path, plc, node, in_order(SET, DONE), approval={"expires": "100ms"}) as bench:
        await bench.run()

        async def has_expired():
            return await states(bench) == ["expired"]

        await eventually(has_expired)
        await bench.run()
    assert '"state":"expired"' in bench.requests[-1].user_text


async def test_neither_a_retry_nor_a_repeated_call_repeats_a_write(tmp_path, plc):
    again = call("set_oven", value=185.0, reason="Other words.") + call(
        "set_oven", value="185", reason="Text."
    )
    script = in_order(SET + SET, error(529, retry_after=0), answer(wrong=1), again, DONE)
    async with oven(tmp_path, plc, {"writeMode": "allow", "maxRetries": 2}, script) as bench:
        asked = await bench.run()
        assert await states(bench) == ["confirmed"]
    assert asked.result == {"answer": "done"}
    assert "repeat" in bench.requests[-1].results[-1]
    assert plc.written("Setpoint") == [185]


async def test_an_answer_given_beside_a_refused_write_is_asked_for_again(tmp_path, plc):
    hasty = call("set_oven", value=400, reason="Hot.") + answer(answer="I set it")
    async with oven(tmp_path, plc, {"writeMode": "allow"}, hasty, answer(answer="It was refused")) as bench:
        asked = await bench.run()
    assert asked.result == {"answer": "It was refused"}
    assert asked.metadata["toolCalls"][0]["error"].startswith("refused")
    assert plc.written("Setpoint") == []


async def test_a_timeout_sees_a_write_to_its_end_and_starts_no_other(tmp_path):
    slow = {"type": "command", "argv": ["sh", "-c", "sleep 1.1; echo ran >> ran.txt"]}
    config = {
        "functions": {"slow": slow, "other": {"type": "command", "argv": ["true"]}},
        "roles": {"Oven": {"execute": ["slow", "other"]}},
        "pipeline_has": {"runAs": "Oven"},
    }
    node = {"toolFunctionIDs": ["slow", "other"], "writeMode": "allow", "timeoutSeconds": 1}
    both = call("slow", reason="One.") + call("other", reason="Two.")
    async with asking(tmp_path, node, both, stall(), **config) as bench:
        asked = await bench.run()
        assert await states(bench) == ["accepted"]
    assert (asked.code, asked.metadata["toolCalls"][0]["error"]) == ("TIMEOUT", None)
    assert (tmp_path / "ran.txt").read_text() == "ran\n"


async def test_built_in_tools_show_values_history_and_writes(tmp_path, plc):
    names = ["current_values", "tag_history", "tag_statistics", "recent_writes"]
    looks = (
        call("current_values", tags=["*.temp"])
        + call("tag_history", tag="oven.temp")
        + call("tag_statistics", tag="oven.temp", seconds=60)
        + call("recent_writes", function="set_oven")
        + call("tag_history", tag="nothing")
    )
    async with oven(tmp_path, plc, {"toolNames": names, "writeMode": "shadow"}, SET, looks, DONE) as bench:
        await eventually(lambda: bench.gateway.tags.get("oven.temp").quality == "good")
        await bench.run()
    _, [current], history, statistics, [write], missing = bench.requests[-1].results
    assert (current["tag"], current["value"], current["unit"]) == ("oven.temp", 180, "°C")
    assert history["points"][-1][1] == statistics["mean"] == 180
    assert (write["value"], write["state"]) == (185, "shadow")
    assert missing["error"]["code"] == "NOT_FOUND"


async def test_workflow_tools_start_a_pipeline_under_the_write_mode(tmp_path):
    child = {
        "public": True,
        "showDetails": True,
        "trigger": {"type": "manual"},
        "nodes": {"end": {"type": "end", "outcome": "ok"}},
    }
    config = {
        "pipelines": {"child": child},
        "roles": {"Boss": {"start": ["child"]}},
        "pipeline_has": {"runAs": "Boss"},
    }
    names = ["start_child", "start_pipeline", "list_pipelines", "run_status"]

    def script(request):
        if request.step == 1:
            return call("run_status", run=request.results[1]["result"]["run"])
        return DONE if request.step else call("list_pipelines") + call("start_child")

    async with asking(tmp_path, {"toolNames": names, "writeMode": "allow"}, script, **config) as bench:
        await bench.run()
    [listed], _, status = bench.requests[-1].results
    assert listed["name"] == status["pipeline"] == "child"
    async with asking(tmp_path, {"toolNames": names}, DONE, **config) as bench:
        await bench.run()
    assert set(names).intersection(bench.requests[0].tools) == {"list_pipelines", "run_status"}


def set_to(value):
    return call("set_oven", value=value, reason="Trying.")


async def test_a_setpoint_can_be_put_back_within_a_turn(tmp_path, plc):
    script = (set_to(185), set_to(190), set_to(185), set_to(185), DONE)
    async with oven(tmp_path, plc, {"writeMode": "allow"}, *script) as bench:
        await bench.run()
    told = bench.requests[-1].results
    assert plc.written("Setpoint") == [185, 190, 185]
    assert [(each["state"], each["value"], "repeat" in each) for each in told[2:]] == [
        ("confirmed", 185, False),
        ("confirmed", 185, True),
    ]


async def test_a_proposal_that_a_later_one_superseded_is_made_anew(tmp_path, plc):
    script = (set_to(185), set_to(190), set_to(185), DONE)
    async with oven(tmp_path, plc, {"writeMode": "approval"}, *script) as bench:
        await bench.run()
        [waiting] = await bench.gateway.writes.awaiting(OWNER)
    assert (waiting.value, waiting.id) == (185, bench.requests[-1].results[-1]["id"])


async def test_a_repeat_is_told_what_has_become_of_its_proposal_since(tmp_path, plc):
    async with oven(tmp_path, plc, {"writeMode": "approval"}, SET, stall(SET), DONE) as bench:
        run = asyncio.create_task(bench.run())
        [pending] = await eventually(lambda: bench.gateway.writes.awaiting(OWNER))
        await bench.gateway.writes.reject(pending.id, OWNER, "No.")
        bench.model.release()
        await run
        assert await states(bench) == ["rejected"]
    assert bench.requests[-1].results[-1]["state"] == "rejected"


async def test_a_request_is_not_sent_again_after_another_and_the_model_is_told_so(tmp_path):
    functions = {n: {"type": "command", "argv": ["sh", "-c", f"echo {n} >> ran.txt"]} for n in ("on", "off")}
    config = {
        "functions": functions,
        "roles": {"Oven": {"execute": ["on", "off"]}},
        "pipeline_has": {"runAs": "Oven"},
    }
    node = {"toolFunctionIDs": ["on", "off"], "writeMode": "allow"}
    script = [call(name, reason="Trying.") for name in ("on", "off", "on")]
    async with asking(tmp_path, node, *script, DONE, **config) as bench:
        await bench.run()
        assert await states(bench) == ["accepted", "accepted"]
    assert bench.requests[-1].results[-1]["error"]["code"] == "NOT_REPEATED"


async def test_a_button_is_not_pressed_again_even_after_a_write_to_its_tag(tmp_path, plc):
    await plc.set("Auto", False)
    config = {
        "connections": {"plc": {"type": "opcua", "url": plc.url, "security": "none"}},
        "tags": {"button": {"connection": "plc", "address": "nsu=urn:oven;s=Auto"}},
        "functions": {n: {"type": "pulse", "tag": "button", "length": "50ms"} for n in ("start", "jog")},
        "roles": {"Oven": {"execute": ["start", "jog"]}},
        "pipeline_has": {"runAs": "Oven"},
    }
    node = {"toolFunctionIDs": ["start", "jog"], "writeMode": "allow"}
    script = [call(name, reason="Trying.") for name in ("start", "start", "jog", "start")]
    async with asking(tmp_path, node, *script, DONE, **config) as bench:
        await bench.run()
    assert plc.written("Auto").count(True) == 2
    assert bench.requests[-1].results[-1]["error"]["code"] == "NOT_REPEATED"
