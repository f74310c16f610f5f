import asyncio
import shutil
import time
from datetime import datetime

import pytest

from gateway.agent.budgets import DAY, HOUR, Budget, Ledger
from gateway.agent.model import Prompt
from gateway.agent.prices import Tokens
from gateway.core.clock import Instant
from gateway.core.failure import Failure
from gateway.store import store
from gateway.store.backup import back_up, restore
from support.model import MODEL, answer, asking, hang_up, in_order, stall
from support.waiting import eventually

FINE = answer(answer="fine")
LOCAL = {"models": ["on-site"]}


async def spend_of(bench, scope):
    return next(budget for budget in await bench.gateway.agents.spend() if budget["scope"] == scope)


@pytest.mark.parametrize(
    ("node", "config", "scope"),
    [
        ({"budgetTokensPerHour": 1000}, {}, "node ask.ai"),
        ({}, {"account_has": {"dailyUsd": 0.003}}, "account llm-prod"),
        ({"model": "on-site"}, {"account_has": LOCAL | {"dailyTokens": 1000}}, "account llm-prod"),
        ({}, {"budget": {"dailyUsd": 0.003}}, "gateway"),
        ({}, {"budget": {"dailyTokens": 1000}}, "gateway"),
    ],
)
async def test_a_small_ceiling_is_usable_and_holds_under_concurrency_and_restart(
    tmp_path, node, config, scope
):
    reply = FINE.using(400, 50)
    async with asking(tmp_path, node, reply, **config) as bench:
        told = []
        bench.gateway.agents.on_budget_spent.append(told.append)
        runs = await asyncio.gather(*(bench.run() for _ in range(6)))
        assert sorted(str(asked.code) for asked in runs) == ["BUDGET_EXCEEDED"] * 4 + ["None"] * 2
        assert len(bench.requests) == 2
        assert all(request.body["max_tokens"] < 1000 for request in bench.requests)
        assert len(told) == 1 and scope in told[0]
        assert (await spend_of(bench, scope))["tokens"] == 900
    async with asking(tmp_path, node, reply, **config) as bench:
        assert (await bench.run()).code == "BUDGET_EXCEEDED"
        assert bench.requests == []


@pytest.mark.parametrize("reboots", [False, True])
async def test_a_restore_gives_back_no_spend(tmp_path, monkeypatch, reboots):
    def gateway():
        return asking(tmp_path, {}, FINE.using(400, 50), budget={"dailyTokens": 1000})

    def reboot(uptime):
        (boot_id := tmp_path / "boot_id").write_text(str(uptime))
        monkeypatch.setattr(store, "BOOT_ID_FILE", boot_id)
        real = time.clock_gettime
        shift = uptime - store.uptime()
        monkeypatch.setattr(time, "clock_gettime", lambda clock: real(clock) + shift)

    async with gateway() as bench:
        await bench.run()
    back_up(tmp_path / "data", tmp_path / "backup")
    if reboots:
        reboot(uptime=30 * DAY)
        async with gateway() as bench:
            await bench.run()
    async with gateway() as bench:
        await bench.run()
        before = await spend_of(bench, "gateway")
    for label in "first", "second":
        restore(tmp_path / "backup", tmp_path / "data", label)
    if reboots:
        reboot(uptime=0)
    async with gateway() as bench:
        after = await spend_of(bench, "gateway")
        assert ((await bench.run()).code, bench.requests) == ("BUDGET_EXCEEDED", [])
    assert (after["tokens"], after["usd"]) == (900, before["usd"])
    assert abs(datetime.fromisoformat(after["resets"]) - datetime.fromisoformat(before["resets"])).days == 0


async def test_a_state_that_cannot_be_read_leaves_the_backups_spend(tmp_path):
    async with asking(tmp_path, {}, FINE.using(400, 50)) as bench:
        await bench.run()
    back_up(tmp_path / "data", tmp_path / "backup")
    (tmp_path / "data/state.db").write_bytes(b"noise" * 1000)
    restore(tmp_path / "backup", tmp_path / "data", "earlier")
    async with asking(tmp_path, {}, FINE) as bench:
        assert (await spend_of(bench, "account llm-prod"))["tokens"] == 450


async def test_spend_always_has_a_ceiling(tmp_path):
    on_site = {"baseUrl": "http://127.0.0.1:1", **LOCAL}
    async with asking(tmp_path, {}, FINE, accounts={"site": on_site}) as bench:
        assert (await spend_of(bench, "account llm-prod"))["usdCeiling"] == 10
        assert (await spend_of(bench, "account site"))["tokenCeiling"] == 2_000_000


async def test_a_models_own_prices_are_used(tmp_path):
    models = [{"name": MODEL, "prices": {"input": 100, "output": 200, "cacheRead": 10}}]
    reply = FINE.using(10, 20, cache_read_input_tokens=30, cache_creation_input_tokens=40)
    async with asking(tmp_path, {}, reply, account_has={"models": models}) as bench:
        assert (await bench.run()).run.cost_usd == pytest.approx((1000 + 4000 + 300 + 5000) / 1e6)


async def test_a_call_without_usage_is_charged_at_its_worst(tmp_path):
    async with asking(tmp_path, {"maxTokens": 1000}, FINE.without_usage()) as bench:
        asked = await bench.run()
        spent = await spend_of(bench, "account llm-prod")
    assert asked.result == {"answer": "fine"}
    assert spent["tokens"] > 1000 + len(str(bench.requests[0].body))
    assert spent["usd"] == pytest.approx(asked.run.cost_usd, abs=1e-6)


async def test_a_reply_cut_short_by_the_budget_says_so(tmp_path):
    async with asking(tmp_path, {"budgetTokensPerHour": 1000}, FINE.stopping("max_tokens")) as bench:
        assert (await bench.run()).code == "BUDGET_EXCEEDED"
    assert len(bench.requests) == 1


async def test_calls_in_flight_overlap_and_are_on_the_disk_before_they_leave(tmp_path):
    live, crashed = tmp_path / "live", tmp_path / "crashed"
    live.mkdir()
    async with asking(live, {}, in_order(stall(FINE))) as bench:
        runs = asyncio.gather(bench.run(), bench.run())
        await eventually(lambda: len(bench.requests) == 2)
        # All that a kill -9 would leave.
        shutil.copytree(live, crashed, ignore=shutil.ignore_patterns("*.sock", "*-shm"))
        bench.model.release()
        await runs
        assert (await spend_of(bench, "gateway"))["tokens"] == 240
    async with asking(crashed, {}, FINE) as bench:
        assert (await spend_of(bench, "account llm-prod"))["tokens"] > 2 * 8192


class Plant:
    """A ledger on a clock that the test sets, at 10:20 UTC."""

    def __init__(self, seconds):
        self.time = Instant(20_000 * DAY + 10 * HOUR + 1200, 500.0)
        self.budget = Budget("it", seconds, tokens=1000)
        self.ledger = Ledger(None, self, lambda _: None)

    def now(self):
        return self.time

    def passes(self, seconds):
        self.time = self.time.after(seconds)

    def steps(self, seconds):
        self.time = Instant(self.time.wall + seconds, self.time.steady)

    async def uses_it_up(self):
        prompt = Prompt(None, None, None, MODEL, "", [], [], 100)
        try:
            reservation = await self.ledger.reserve([self.budget], prompt, lambda _: 0.0)
        except Failure:
            return False
        self.ledger.settle(reservation, Tokens(1000))
        return True


@pytest.mark.parametrize(("seconds", "to_go"), [(HOUR, 2400), (DAY, 13 * HOUR + 2400)])
async def test_a_budget_is_new_each_utc_period(seconds, to_go):
    plant = Plant(seconds)
    assert await plant.uses_it_up()
    for wait in (to_go, seconds, seconds):
        plant.passes(wait - 1)
        assert not await plant.uses_it_up()
        plant.passes(1)
        assert await plant.uses_it_up()


@pytest.mark.parametrize("step", [-400 * DAY, -DAY, -600, 600, 23 * HOUR, DAY, 400 * DAY])
async def test_a_step_of_the_wall_clock_neither_lifts_a_budget_nor_shortens_the_next(step):
    plant = Plant(DAY)
    assert await plant.uses_it_up()
    plant.steps(step)
    assert not await plant.uses_it_up()
    plant.passes(13 * HOUR + 2400)
    assert await plant.uses_it_up()
    plant.passes(23 * HOUR - 1)
    assert not await plant.uses_it_up()
    assert plant.ledger.report(plant.budget)["resets"].endswith("T00:00:00Z")


async def test_dropped_connections_cost_a_tenth_of_the_ceiling_through_a_restart(tmp_path):
    calls = 0
    for _ in range(2):
        async with asking(tmp_path, {}, hang_up()) as bench:
            runs = await asyncio.gather(*(bench.run() for _ in range(30)))
            assert {asked.code for asked in runs} == {"MODEL_UNAVAILABLE"}
            assert 0.99 < (await spend_of(bench, "account llm-prod"))["usd"] <= 1
            calls += sum(bool(request.tools) for request in bench.requests)
    # Had the provider billed each at its worst, that would still be within the ceiling.
    assert calls < 57


async def test_a_ceiling_that_one_dropped_call_would_fill_is_usable_afterwards(tmp_path):
    async with asking(tmp_path, {}, in_order(hang_up(), FINE), account_has={"dailyUsd": 0.05}) as bench:
        assert (await bench.run()).code == "MODEL_UNAVAILABLE"
        assert (await spend_of(bench, "account llm-prod"))["usd"] <= 0.005
        await eventually(lambda: not bench.gateway.status()["problems"])
        assert (await bench.run()).result == {"answer": "fine"}


async def test_a_broken_stream_is_charged_for_the_prompt_that_the_server_reported(tmp_path):
    broken = FINE.using(300, 1).then(hang_up())
    async with asking(tmp_path, {"maxTokens": 1000, "maxRetries": 0}, broken) as bench:
        await bench.run()
        assert (await spend_of(bench, "gateway"))["tokens"] == 1300


async def test_calls_that_are_never_answered_still_reach_the_ceiling():
    plant, prompt = Plant(DAY), Prompt(None, None, None, MODEL, "", [], [], 100)
    budget = Budget("it", DAY, tokens=100_000)
    worst = 0
    with pytest.raises(Failure, match="no room"):
        for _ in range(1000):
            reservation = await plant.ledger.reserve([budget], prompt, lambda _: 0.0)
            plant.ledger.settle(reservation, plant.ledger.note_unanswered(reservation, None))
            worst += reservation.worst.total
    assert worst < 2 * budget.tokens
