import pytest

from gateway.config.load import load
from gateway.core.calls import Caller
from gateway.core.failure import Failure
from gateway.core.identity import OWNER, Identity
from gateway.core.message import Origin
from gateway.functions.workflows import LONGEST_CHAIN
from support import model as scripted
from support.gateway import finished, running, start, write_config
from support.waiting import eventually

CONFIG = """
functions:
  order: {type: command, argv: [cat]}
roles:
  Robot: {execute: [order]}
  Planner: {start: [repair, sign, hush, private]}
  Baker: {permissions: ["agent_approval:read", "agent_approval:decide"]}
  Fitter: {permissions: ["agent_approval:read", "agent_approval:decide"]}
  Auditor: {permissions: ["run:read"]}
pipelines:
  repair:
    public: true
    showDetails: true
    description: Order a part.
    runAs: Robot
    trigger: {type: manual}
    variables: {part: {description: Which part.}, count: {default: 1}}
    nodes:
      buy: {type: tool, function: order, writeMode: allow, audienceRoles: Fitter}
  sign:
    public: true
    showDetails: true
    trigger: {type: manual}
    nodes:
      ask: {type: review, audienceRoles: Baker}
  hush:
    public: true
    trigger: {type: manual}
    nodes:
      ask: {type: review, audienceRoles: Baker}
  private:
    trigger: {type: manual}
    nodes:
      done: {type: end}
  others:
    public: true
    trigger: {type: manual}
    nodes:
      done: {type: end}
"""


@pytest.fixture
async def gateway(tmp_path):
    async with running(tmp_path, CONFIG) as gateway:
        yield gateway


def holder(gateway, role, name=None):
    return Identity.holding(name or role.lower(), [role], gateway.config.roles)


async def call(gateway, tool, arguments, who=None, mode="allow", **origin):
    who = who or holder(gateway, "Planner")
    [function] = [each for each in gateway.workflows.tools(who) if each.name == tool]
    return (await function.call(arguments, Caller(who, mode, Origin(gateway.clock.now(), **origin)))).result


async def refusal(attempt):
    with pytest.raises(Failure) as raised:
        await attempt
    return raised.value.as_json()


async def started(gateway, tool, arguments, **how):
    write = await call(gateway, tool, arguments, **how)
    if write["state"] == "pending":
        write = (await gateway.writes.approve(write["id"], OWNER)).as_json()
    assert write["state"] == "accepted", write
    return write["result"]["run"]


async def test_only_public_pipelines_that_the_role_may_start_are_offered(gateway):
    tools = {tool.name: tool for tool in gateway.workflows.tools(holder(gateway, "Planner"))}
    general = {"start_pipeline", "list_pipelines", "run_status"}
    assert tools.keys() == {"start_repair", "start_sign", "start_hush", *general}
    schema = tools["start_repair"].input_schema
    assert (schema["required"], schema["properties"]["count"]) == (["part"], {"default": 1})
    assert "Order a part." in tools["start_repair"].description
    assert [p["name"] for p in await call(gateway, "list_pipelines", {})] == ["repair", "sign", "hush"]
    for name in ("private", "others", "absent"):
        assert (await refusal(call(gateway, "start_pipeline", {"pipeline": name})))["code"] == "NOT_FOUND"
    stranger = Caller(holder(gateway, "Baker"), "allow", Origin(gateway.clock.now()))
    assert (await refusal(tools["start_sign"].call({}, stranger)))["code"] == "FORBIDDEN"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("start_repair", {"part": "fan", "reason": "It rattles."}),
        ("start_pipeline", {"pipeline": "repair", "variables": {"part": "fan"}, "reason": "It rattles."}),
    ],
)
async def test_a_start_gives_a_run_with_its_variables(gateway, tool, arguments):
    run = await finished(gateway, await started(gateway, tool, arguments))
    assert (run.status, run.started_by, run.variables) == (
        "succeeded",
        "planner",
        {"part": "fan", "count": 1},
    )


async def test_wrong_variables_are_refused_before_anyone_is_asked(gateway):
    for variables in ({}, {"part": "fan", "colour": "red"}):
        attempt = call(
            gateway, "start_pipeline", {"pipeline": "repair", "variables": variables}, mode="approval"
        )
        assert (await refusal(attempt))["code"] == "INVALID_INPUT"
    assert await gateway.writes.list() == []


async def test_a_start_is_a_write(gateway):
    for how, state in [
        ({"mode": "deny"}, "refused"),
        ({"mode": "shadow"}, "shadow"),
        ({"replayed": True}, "refused"),
        ({"depth": LONGEST_CHAIN}, "refused"),
        ({"mode": "approval"}, "pending"),
    ]:
        assert (await call(gateway, "start_sign", {}, **how))["state"] == state
    await gateway.writes.stop(OWNER, "maintenance")
    assert (await call(gateway, "start_hush", {}))["state"] == "refused"
    assert await gateway.run_log.list() == []


async def test_the_run_inherits_the_mode_the_replayed_mark_and_the_depth(gateway):
    run_id = await started(gateway, "start_repair", {"part": "fan"}, mode="approval", replayed=True, depth=2)
    [write] = await eventually(lambda: gateway.writes.awaiting(OWNER))
    origin = write.caller.origin
    assert (write.run, write.mode, origin.replayed, origin.depth) == (run_id, "approval", True, 3)


async def test_an_agent_that_keeps_starting_its_own_pipeline_is_stopped(tmp_path):
    """The real SDK, with scripted replies."""
    node = {"toolNames": ["start_ask"], "writeMode": "allow"}
    replies = scripted.call("start_ask", x="Again?"), scripted.answer(answer="Done.")
    rights = {"pipeline_has": {"public": True, "runAs": "Robot"}, "roles": {"Robot": {"start": ["ask"]}}}
    async with scripted.asking(tmp_path, node, *replies, **rights) as bench:
        await bench.run()
        [refused] = await eventually(lambda: bench.gateway.writes.list(states=["refused"]))
        starters = [run.started_by for run in await bench.gateway.run_log.list()]
    assert starters == ["pipeline:ask"] * LONGEST_CHAIN + ["(owner)"]
    assert "chain" in refused.detail


async def test_a_pending_start_does_not_outlive_the_pipeline_being_public(gateway, tmp_path):
    write = await call(gateway, "start_hush", {}, mode="approval")
    await gateway.reload(load(write_config(tmp_path, CONFIG.replace("hush:\n    public: true", "hush:"))))
    assert [void.id for void in await eventually(lambda: gateway.writes.list(["void"]))] == [write["id"]]
    assert await gateway.run_log.list() == []


async def test_full_status_needs_run_read_and_has_no_variables(gateway):
    run = await finished(gateway, await start(gateway, "repair", part="secret-part"))
    status = await call(gateway, "run_status", {"run": run.id}, holder(gateway, "Auditor"))
    assert (status["status"], list(status["nodes"])) == ("succeeded", ["trigger", "buy"])
    assert "secret-part" not in str(status)


async def test_who_sees_state_and_dates(gateway):
    repair = await started(gateway, "start_repair", {"part": "fan"}, mode="approval")
    sign, hush = await started(gateway, "start_sign", {}), await started(gateway, "start_hush", {})
    await eventually(lambda: all(gateway.runs.counts(name)["waiting"] for name in ("repair", "sign", "hush")))
    planner, baker, fitter = (holder(gateway, role) for role in ("Planner", "Baker", "Fitter"))
    for who, run in [(planner, sign), (baker, sign), (fitter, repair)]:
        status = await call(gateway, "run_status", {"run": run}, who)
        assert status.keys() == {"id", "pipeline", "status", "created", "finished"}
    colleague = holder(gateway, "Planner", "another planner")
    for who, run in [(colleague, sign), (fitter, sign), (baker, repair), (planner, hush), (baker, hush)]:
        hidden = await refusal(call(gateway, "run_status", {"run": run}, who))
        assert hidden == await refusal(call(gateway, "run_status", {"run": "r-absent"}, who))


async def test_a_variable_called_reason_tells_two_starts_apart(tmp_path):
    async with running(tmp_path, CONFIG.replace("count: {default: 1}", "reason: {}")) as gateway:
        jam, smoke, again = [
            await call(gateway, "start_repair", {"part": "fan", "reason": reason}, mode="approval")
            for reason in ("It jams.", "It smokes.", "It jams.")
        ]
    assert jam["id"] == again["id"] != smoke["id"]
    assert smoke["value"] == {"part": "fan", "reason": "It smokes."}
