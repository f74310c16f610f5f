"""Every example in configs/ has scenarios that pass, and reads tags that the simulated plant has."""

from pathlib import Path

import pytest

from gateway.backtest.scenarios.files import find_scenarios
from gateway.backtest.scenarios.player import play
from gateway.config.load import load
from gateway.sim.plant import running_plant
from support.gateway import running
from support.model import KEY_VARIABLE, answer, scripted
from support.waiting import eventually

EXAMPLES = sorted((Path(__file__).parents[1] / "configs").glob("*.yaml"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_its_scenarios_pass(path):
    config = load(path)
    outcomes = [play(case, config) for case in find_scenarios(config, [])]
    assert outcomes
    assert [f"{outcome.failed_at}: {outcome.failure}" for outcome in outcomes if outcome.failure] == []


async def test_each_gets_its_tags_from_the_simulated_plant(tmp_path):
    """The dosing skid has a plant and a test of its own."""
    async with running_plant() as plant:
        with scripted(answer(answer="scripted")) as model:
            for path in (path for path in EXAMPLES if path.stem != "dosing-skid"):
                text = (
                    path.read_text(encoding="utf-8")
                    .replace("opc.tcp://127.0.0.1:4840", plant.plc_url)
                    .replace("mqtt://127.0.0.1:1883", plant.broker_url)
                    .replace("{env: ANTHROPIC_API_KEY}", f"{{env: {KEY_VARIABLE}}}\n    baseUrl: {model.url}")
                )
                (tmp_path / path.stem).mkdir()
                async with running(tmp_path / path.stem, text) as gateway:
                    await _all_heard(gateway, plant)


async def _all_heard(gateway, plant):
    def heard():
        plant.clear() if plant.faults else plant.inject("door-open")  # alarms come only with a change
        return {sample.tag.entry for sample in gateway.tags if sample.quality == "good"}

    await eventually(lambda: heard() == gateway.config.tags.keys())
