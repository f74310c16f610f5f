import pytest

from gateway.sim.skid import PUMPS, Skid
from support.plc import running_plc


@pytest.fixture
async def skid():
    async with running_plc() as plc:
        await plc.reset(own="urn:skid")
        skid = Skid(plc, seed=0)
        await skid.build()
        yield skid


def residuals(skid):
    return {topic.split("/")[1]: float(payload) for topic, payload in skid.messages()}


async def test_a_dose_reaches_the_analyser_only_after_the_dead_time(skid):
    await skid.plc.set("Pump4.Dose", 4.0)
    await skid.scan(25)
    assert (skid.plc.get("Pump4.Flow"), residuals(skid)["Pump4"]) == pytest.approx((4, 1), abs=0.07)
    await skid.scan(120)
    assert residuals(skid) == pytest.approx(dict.fromkeys(PUMPS, 1) | {"Pump4": 1.5}, abs=0.05)


async def test_more_dose_cures_only_the_faults_that_it_could(skid):
    for fault in ("gas-lock", "worn-diaphragm", "blocked-injector", "bad-quality"):
        skid.inject(fault)
    await skid.scan(600)
    faulty = {"Pump2": 0, "Pump3": 0.55, "Pump5": 0.2}
    assert residuals(skid) == pytest.approx(dict.fromkeys(PUMPS, 1) | faulty, abs=0.05)
    assert (skid.plc.get("Pump1.Flow"), list(skid.plc.services.alarms)) == (None, ["Pump5.Relief"])
    for pump in faulty:
        await skid.plc.set(f"{pump}.Dose", 4.3)
    await skid.scan(600)
    assert residuals(skid) == pytest.approx(dict.fromkeys(PUMPS, 1) | faulty | {"Pump3": 1}, abs=0.05)


@pytest.mark.parametrize(("fault", "flow", "residual"), [("weak-chemical", 3, 0.63), ("tank-empty", 0, 0)])
async def test_a_fault_of_the_tank_reaches_every_pump_until_it_is_cleared(skid, fault, flow, residual):
    skid.inject(fault)
    await skid.scan(600)
    assert skid.plc.get("Pump6.Flow") == pytest.approx(flow, abs=0.07)
    assert residuals(skid) == pytest.approx(dict.fromkeys(PUMPS, residual), abs=0.05)
    skid.faults.clear()
    await skid.scan(600)
    assert residuals(skid) == pytest.approx(dict.fromkeys(PUMPS, 1), abs=0.05)


async def test_in_manual_a_pump_ignores_its_dose(skid):
    skid.inject("manual-mode")
    await skid.plc.set("Pump3.Dose", 5.0)
    await skid.scan(60)
    assert (skid.plc.get("Pump3.Auto"), skid.plc.get("Pump3.Flow")) == (False, pytest.approx(3, abs=0.07))
