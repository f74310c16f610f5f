"""The shipped skid on the simulated one, judged by the PLC's own record. The model is a scripted stand-in."""

import json
from pathlib import Path

import pytest

from gateway.sim.plant import running_plant
from support.command import ForkedCommand
from support.gateway import running
from support.model import KEY_VARIABLE, answer, call, scripted
from support.waiting import eventually

EXAMPLE = (Path(__file__).parents[2] / "configs/dosing-skid.yaml").read_text(encoding="utf-8")


def test_it_fits_on_a_page():
    assert len(EXAMPLE.splitlines()) < 80


async def test_pump_3s_agent_doses_pump_3_and_cannot_dose_pump_1(tmp_path):
    replies = [
        call("tag_history", tag="p3.delivered"),
        call("p1_set_dose", value=4, reason="the wrong pump"),
        call("p3_set_dose", value=4, reason="the wrong pump, by another way", tag="p1.dose"),
        call("p3_set_dose", value=4.25, reason="it is worn"),
        answer(answer="The diaphragm is worn."),
    ]
    async with running_plant("skid", speed=200, rate=20) as plant:
        with scripted(*replies) as model:
            text = (
                EXAMPLE.replace("opc.tcp://127.0.0.1:4840", plant.plc_url)
                .replace("security: none}", "security: none, publishingInterval: 50ms}")
                .replace("mqtt://127.0.0.1:1883", plant.broker_url)
                .replace("{env: ANTHROPIC_API_KEY}", f"{{env: {KEY_VARIABLE}}}\n    baseUrl: {model.url}")
                .replace("onDelay: 1m", "onDelay: 300ms")
            )
            async with running(tmp_path, text) as gateway:
                plantgate = ForkedCommand(gateway.config.path)
                await eventually(lambda: all(sample.quality == "good" for sample in gateway.tags))
                plant.inject("worn-diaphragm")
                await eventually(lambda: len(model.requests) == len(replies))
                [pending] = await plantgate.json("approvals", "list")
                assert (pending["asset"], plant.plc.writes) == ("p3", [])

                rows = {
                    line.split()[0]: line for line in (await plantgate("status")).out.splitlines() if line
                }
                assert rows["p1"].split()[:3] == ["p1", "pump", "0"] and "raised" not in rows["p1"]
                assert rows["p3"].endswith("p3-low-chlorine is raised")
                of_one = (await plantgate("status", "--asset", "p3")).out
                assert "p3-low-chlorine.advise" in of_one and "p1" not in of_one
                for listed in ("approvals", "writes", "runs"):
                    found = [await plantgate.json(listed, "list", "--asset", each) for each in ("p1", "p3")]
                    assert [len(each) for each in found] == [0, 1]
                assert await plantgate.json("reviews", "list", "--asset", "p3") == []

                assert (await plantgate.json("approvals", "approve", pending["id"]))["state"] == "confirmed"
                await eventually(lambda: gateway.tags.get("p3.residual").value > 0.9)
                assert gateway.tags.get("p3.delivered").value == pytest.approx(70, abs=5)

    assert [(write.name, write.value) for write in plant.plc.writes] == [("Pump3.Dose", 4.25)]
    offered = {tool["name"] for request in model.requests for tool in request.body["tools"]}
    assert {name for name in offered if name.endswith("_dose")} == {"p3_set_dose"}
    history = model.requests[1].body["messages"][-1]["content"][0]
    assert not history.get("is_error") and len(json.loads(history["content"])["points"]) > 2
