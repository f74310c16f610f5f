"""Alarms while a model is out. The broker is Mosquitto; the model is a scripted stand-in."""

import asyncio
from itertools import pairwise

import pytest

from gateway.agent.model import Fault, ModelError
from gateway.agent.outages import Outages
from gateway.backtest.virtual_loop import VirtualLoop
from gateway.core.identity import OWNER
from gateway.runtime import runs
from gateway.runtime.lost_alarms import LostAlarms
from gateway.runtime.reloading import reload
from gateway.store.runs import unfinished_rows
from gateway.store.setbacks import Setback, disarm
from gateway.store.store import open_store
from support.alarms import AGENT, HIGH, TELL, alarm_config, site_with
from support.command import ForkedCommand
from support.gateway import write_config
from support.model import ACCOUNT, MODEL, account, answer, call, each_turn, error, hang_up, scripted, stall
from support.waiting import eventually

pytestmark = pytest.mark.usefixtures("hurried")

DONE = answer(answer="done")
VERDICT = answer(outcome="real", reason="It is.")
CHOOSING = AGENT | {"outcomes": ["real", "noise"]}
SUBJECT = f"account {ACCOUNT}"
STAMP = {"stamp": {"type": "command", "argv": ["true"]}}
STAMPING = {"functions": STAMP, "roles": {"R": {"execute": ["stamp"]}}}


def asked(model):
    """The tags that it was asked about, without the probes."""
    return [request.user_text for request in model.requests if request.tools]


def come_back(model, reply=DONE):
    model.requests.clear()
    model.script = each_turn(reply)


@pytest.mark.parametrize(
    ("node", "fault", "reply"),
    [
        (AGENT, hang_up(), DONE),
        (AGENT, error(529), DONE),
        (AGENT, error(401), DONE),
        (AGENT, error(402), DONE),
        (CHOOSING | {"type": "ai.judge"}, error(500), VERDICT),
        (CHOOSING | {"type": "ai.consensus", "judges": 3}, error(500), VERDICT),
        (AGENT | {"type": "ai.map", "over": "[1, 2]"}, error(500), DONE),
    ],
)
async def test_a_run_waits_for_its_account_and_people_are_told(tmp_path, broker, node, fault, reply):
    with scripted(fault) as model:
        async with site_with(tmp_path, broker, alarm_config(broker, model, {"ask": node})) as site:
            await site.send("a")
            [run] = await eventually(lambda: site.gateway.run_log.list(status="waiting"))
            waiting = run.waiting_for
            assert (waiting.node, waiting.kind, waiting.id) == ("ask", "account", ACCOUNT)
            assert MODEL in site.problems()[SUBJECT]
            come_back(model, reply)
            await site.reaches(succeeded=1)
            assert (await site.gateway.runs.ended(run.id, 30)).waiting_for is None
            assert await site.told("problem") == [f"Problem: {SUBJECT}", f"Cleared: {SUBJECT}"]
            assert not site.problems()


async def test_a_server_that_says_nothing_is_out_too(tmp_path, broker):
    with scripted(stall(DONE)) as model:
        config = alarm_config(broker, model, {"ask": AGENT | {"timeoutSeconds": 1}})
        async with site_with(tmp_path, broker, config) as site:
            await site.send("a")
            await site.reaches(waiting=1)
            model.release()
            await site.reaches(succeeded=1)


async def test_waiting_runs_keep_their_order_when_a_start_is_slow_to_read_them(tmp_path, broker, monkeypatch):
    async def slowly(*arguments):
        async for row in unfinished_rows(*arguments):
            await asyncio.sleep(2 * runs.TEND_EVERY)
            yield row

    with scripted(error(503)) as model:
        config = alarm_config(broker, model, {"ask": AGENT}, {"concurrency": 1})
        async with site_with(tmp_path, broker, config) as site:
            await site.send(*"abc")
            await site.reaches(waiting=3)
        come_back(model)
        monkeypatch.setattr("gateway.runtime.job_store.unfinished_rows", slowly)
        async with site_with(tmp_path, broker, config) as site:
            await site.reaches(succeeded=3)
    assert asked(model) == ["m/a", "m/b", "m/c"]


async def test_many_runs_wait_without_calling_and_through_a_reload_and_a_restart(tmp_path, broker):
    machines = [str(number) for number in range(120)]
    with scripted(error(503)) as model:
        config = alarm_config(broker, model, {"ask": AGENT}, {"concurrency": 1})
        async with site_with(tmp_path, broker, config) as site:
            await site.send(*machines)
            await site.reaches(waiting=120)
            assert len(asked(model)) == 1
            config = alarm_config(broker, model, {"ask": AGENT | {"label": "Ask"}}, {"concurrency": 1})
            write_config(tmp_path, config)
            await reload(site.gateway)
            assert (site.counts(), list(site.problems())) == ({"waiting": 120}, [SUBJECT])
            assert (await ForkedCommand(tmp_path / "plantgate.yaml")("status")).status == 1
        come_back(model)
        async with site_with(tmp_path, broker, config) as site:
            await site.reaches(succeeded=120)
    assert asked(model) == [f"m/{machine}" for machine in machines]


def test_probes_come_ever_less_often_and_heed_retry_after(monkeypatch):
    monkeypatch.undo()
    loop, asked_for, times = VirtualLoop(0), [None] * 7 + [45, 86_400], [0]

    def overloaded():
        return ModelError("OVERLOADED", "", is_free=True, fault=Fault.OUTAGE, wait=asked_for.pop(0))

    async def probe(_):
        times.append(loop.steady)
        if asked_for:
            raise overloaded()

    async def go_out():
        Outages(ACCOUNT, probe, lambda: None).begin(MODEL, overloaded())
        await loop.advance_to(3600)

    loop.run(go_out())
    assert [round(then - before) for before, then in pairwise(times)] == [1, 2, 4, 8, 16, 20, 20, 45, 300]


async def test_on_error_is_taken_at_once(tmp_path, broker):
    with scripted(error(500)) as model:
        config = alarm_config(broker, model, {"ask": AGENT | {"onError": "tell"}, "tell": TELL})
        async with site_with(tmp_path, broker, config) as site:
            await site.send("a")
            await site.reaches(succeeded=1)
            assert (len(await site.told("message")), await site.told("run_failed")) == (1, [])


async def test_a_node_that_has_proposed_neither_waits_nor_fires_again(tmp_path, broker):
    node = AGENT | {"toolFunctionIDs": ["stamp"], "writeMode": "allow"}
    with scripted(call("stamp", reason="Hot."), error(500)) as model:
        config = alarm_config(broker, model, {"ask": node}, {"runAs": "R"}, **STAMPING)
        async with site_with(tmp_path, broker, config) as site:
            await site.send("a")
            await site.reaches(failed=1)
            assert await eventually(lambda: site.told("run_failed")) == [
                "p: 1 run failed with MODEL_UNAVAILABLE"
            ]
            await eventually(lambda: not site.problems())
            assert not await site.gateway.store.state.all("SELECT * FROM lost_alarms")
            assert (site.counts(), len(await site.gateway.writes.list())) == ({"failed": 1}, 1)


async def test_a_request_that_always_fails_is_given_up_and_holds_up_no_other(tmp_path, broker):
    with scripted(lambda request: error(500) if request.user_text == "m/poison" else DONE) as model:
        async with site_with(tmp_path, broker, alarm_config(broker, model, {"ask": AGENT})) as site:
            await site.send("poison", "b")
            await site.reaches(succeeded=1, failed=1)
    assert asked(model).count("m/poison") == 6


@pytest.mark.parametrize(("judges", "counts"), [(2, {"waiting": 1}), (3, {"succeeded": 1})])
async def test_a_panel_waits_only_for_a_vote_that_could_make_its_quorum(tmp_path, broker, judges, counts):
    panel = [f"other/{MODEL}", *[f"{ACCOUNT}/{MODEL}"] * (judges - 1)]
    node = CHOOSING | {"type": "ai.consensus", "judges": panel}
    with scripted(VERDICT) as model, scripted(error(500)) as other:
        accounts = {ACCOUNT: account(model), "other": account(other)}
        async with site_with(
            tmp_path, broker, alarm_config(broker, model, {"ask": node}, accounts=accounts)
        ) as site:
            await site.send("a")
            await site.reaches(**counts)
            come_back(other, VERDICT)
            await site.reaches(succeeded=1)
            [run] = await site.gateway.run_log.list()
            assert (await site.gateway.runs.ended(run.id, 30)).nodes["ask"]["result"]["outcome"] == "real"


async def test_after_a_long_outage_only_what_was_lost_and_still_stands_fires_again(tmp_path, broker):
    with scripted(DONE) as model:
        config = alarm_config(broker, model, {"ask": AGENT}, {"maxAge": "200ms"})
        async with site_with(tmp_path, broker, config) as site:
            await site.send("handled")
            await site.reaches(succeeded=1)
            model.script = each_turn(error(500))
            await site.send("stands", "clears")
            await site.reaches(succeeded=1, failed=2)
            await site.send("clears", value=50)
            await eventually(lambda: site.gateway.tags.get("m/clears").value == 50)
            await eventually(lambda: site.told("run_failed"))
            [notice] = [n for n in await site.gateway.notifier.feed(OWNER) if n.kind == "run_failed"]
            assert "did not return within maxAge" in notice.text
            come_back(model)
            await site.reaches(succeeded=2, failed=2)
            await until_none_is_lost(site)
    assert asked(model) == ["m/stands"]


async def until_none_is_lost(site):
    async def none_is_lost():
        return not await site.gateway.store.state.all("SELECT * FROM lost_alarms")

    await eventually(none_is_lost)


async def test_a_lost_alarm_fires_again_after_a_restart_once_data_shows_that_it_stands(tmp_path, broker):
    with scripted(error(500)) as model:
        config = alarm_config(broker, model, {"ask": AGENT}, {"maxAge": "200ms"})
        async with site_with(tmp_path, broker, config) as site:
            await site.send("a")
            await site.reaches(failed=1)
        come_back(model)
        async with site_with(tmp_path, broker, config) as site:
            await site.send("a", value=151)
            await site.reaches(succeeded=1)
            await until_none_is_lost(site)
    assert asked(model) == ["m/a"]


async def test_firing_again_does_not_repeat_a_run_that_the_same_alarm_began_at_another_node(tmp_path, broker):
    nodes = {
        "fork": {"type": "condition", "if": "true", "next": ["stamp", "ask"]},
        "stamp": {"type": "tool", "function": "stamp", "writeMode": "allow"},
        "ask": AGENT,
    }
    with scripted(error(500)) as model:
        config = alarm_config(broker, model, nodes, {"maxAge": "2s", "runAs": "R"}, **STAMPING)
        async with site_with(tmp_path, broker, config) as site:
            await site.send("a")
            await site.reaches(succeeded=1, failed=1)
            come_back(model)
            await site.reaches(succeeded=2, failed=1)
            assert len(await site.gateway.writes.list()) == 1


async def test_lost_reminders_of_one_alarm_fire_it_once(tmp_path, broker):
    with scripted(error(500)) as model:
        has = {"maxAge": "100ms", "trigger": HIGH | {"repeat": "50ms"}}
        async with site_with(tmp_path, broker, alarm_config(broker, model, {"ask": AGENT}, has)) as site:
            await site.send("a")
            await eventually(lambda: site.counts().get("failed", 0) >= 3)
            write_config(tmp_path, alarm_config(broker, model, {"ask": AGENT}, {"maxAge": "100ms"}))
            await reload(site.gateway)
            await eventually(lambda: list(site.counts()) == ["failed"])
            failed = site.counts()["failed"]
            come_back(model)
            await site.reaches(failed=failed, succeeded=1)
            await until_none_is_lost(site)
    assert asked(model) == ["m/a"]


async def test_a_spent_budget_is_a_problem_and_its_alarms_fire_again_once_it_is_raised(tmp_path, broker):
    with scripted(DONE.using(900, 50)) as model:

        def config(tokens):
            return alarm_config(
                broker, model, {"ask": AGENT}, {"concurrency": 1}, budget={"dailyTokens": tokens}
            )

        async with site_with(tmp_path, broker, config(1000)) as site:
            await site.send("a", "b")
            await site.reaches(succeeded=1, failed=1)
            assert list(site.problems()) == ["budget of gateway"]
            assert (len(await site.told("budget")), await site.told("problem")) == (1, [])
            write_config(tmp_path, config(100_000))
            await reload(site.gateway)
            await site.reaches(succeeded=2, failed=1)
            assert not site.problems()
    assert asked(model) == ["m/a", "m/b"]


async def test_a_store_that_went_back_in_time_fires_no_alarm_again(tmp_path):
    async with open_store(tmp_path) as store:
        await store.state.execute("INSERT INTO lost_alarms VALUES ('p', 'ask', 'm/a', 'since handled')")
        await disarm(Setback.STATE_REPLACED, store.journal, store.state, store.clock.now().wall)
        assert not await LostAlarms.load(store.state)
