"""Tags from node-opcua and a broker, a buffer, an agent, approval and a confirmed write.

The model is the scripted stand-in, which refuses the requests that the Claude API refuses.
"""

from support.bakery import bakery
from support.command import Command
from support.gateway import write_config
from support.guarded_brokers import LOGIN
from support.listener import listening
from support.model import answer, call, scripted
from support.plc import NodePlc
from support.waiting import eventually


async def test_samples_become_one_approved_and_confirmed_write(tmp_path, broker):
    replies = call("look"), call("heat", value=186, reason="wet"), answer(answer="wet")
    with NodePlc() as plc, scripted(*replies) as model:
        plantgate = Command(write_config(tmp_path, bakery(plc, broker, model, **LOGIN)))
        checked = await plantgate("check", "--connect")
        assert checked.status == 0, checked
        async with listening(broker.port, "alerts/#") as plant, plantgate.daemon():
            for value in (3.0, 3.6, 4.2):
                await plant.publish("lab/moisture", value)
            await eventually(lambda: plant.payloads() == [{"answer": "wet"}])
            [run] = await plantgate.json("runs", "list")
            window = run["nodes"]["window"]["result"]["tags"]["moisture"]
            assert (window["count"], window["min"], window["max"]) == (3, 3.0, 4.2)
            [pending] = await plantgate.json("approvals", "list")
            assert plc.written("Setpoint") == []
            assert (await plantgate.json("approvals", "approve", pending["id"]))["state"] == "confirmed"
            assert (await plantgate.json("audit", "verify"))["ok"]
        assert plc.written("Setpoint") == [186]
