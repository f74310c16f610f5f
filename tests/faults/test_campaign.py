"""The short campaign, and proof that a campaign can fail. The model is a scripted stand-in."""

import asyncio
from collections import Counter
from random import Random

import pytest

from faults import campaign, incidents
from faults.kinds import KINDS, Trial, play
from faults.layout import JOBS, Job
from faults.oracle import Oracle
from faults.site import running_site

WRITE = Job("ua", "write", "allow")


async def test_no_kind_of_fault_breaks_a_rule(launch, tmp_path):
    kinds = campaign.possible_kinds()
    trials = campaign.plan(len(kinds), seed=1, longest_outage=0.3, kinds=kinds)
    trials += [
        Trial("kill -9", Job("ua", "write", "approval"), ("after commit pending", 1), 1),
        Trial("kill -9", Job("ua", "write", "approval"), ("after send", 1), 2),
        Trial("kill -9", Job("mq", "write", "allow"), ("before commit confirmed", 1), 3),
        Trial("kill -9", Job("ua", "pulse", "allow"), ("after reply", 1), 4),
        Trial("kill -9", Job("mq", "recipe", "approval"), ("before send", 2), 5),
        Trial("kill -9", Job("ua", "lease", "allow"), ("after commit confirmed", 1), 6),
        Trial("lost reply", Job("mb", "recipe", "allow"), ("before send", 3), 7),
        Trial("lost reply", Job("s7", "pulse", "allow"), ("before send", 1), 8),
    ]
    findings, waiting = campaign.Findings(), iter(trials + campaign.rehearsals(JOBS[::5]))
    async with asyncio.TaskGroup() as sites:
        for n, protocol in enumerate(["5", "3.1.1"] * 2):
            sites.create_task(campaign.work(launch, tmp_path / str(n), waiting, protocol, findings.add))
    assert (findings.broken, findings.missed) == ([], [])
    assert {trial.kind for trial in findings.struck} >= set(KINDS) - {"full disk"}
    assert findings.counts["writes"] > len(trials) < findings.counts["incidents"]


def test_the_long_campaign_kills_at_every_step_and_follows_from_its_seed():
    trials, again, other = (campaign.plan(10_000, seed, 4.0, list(KINDS)) for seed in (7, 7, 8))
    kills = {(trial.job, trial.step) for trial in trials if trial.kind == "kill -9"}
    assert kills == {(job, step) for job in JOBS for step in campaign.steps_of(job)}
    times = Counter(trial.kind for trial in trials)
    assert times.total() == 10_000 and min(times[kind] for kind in KINDS) >= 100
    assert trials == again != other


async def test_a_trial_that_raises_is_a_finding_and_the_next_is_played(launch, tmp_path):
    findings, trials = campaign.Findings(), [Trial("kill -9", None, None, 1), Trial("none", WRITE, None, 2)]
    await campaign.work(launch, tmp_path / "site", iter(trials), "5", findings.add)
    assert [rule for rule, _ in findings.broken] == ["trial broke off"]
    assert [trial.kind for trial in findings.struck] == ["none"]


async def test_a_sabotaged_daemon_is_caught(launch, tmp_path):
    async def sabotage(name):
        site.daemon.sabotage = name
        await site.daemon.restart()
        await site.data_flows()

    async def rules_broken_by(trial):
        return {rule for rule, _ in (await play(site, trial)).broken}

    async def storm_sheds_runs():
        """One storm may not be enough, if a busy machine spreads it out."""
        [runs] = [each["runs"] for each in await site.daemon.get("/pipelines") if each["name"] == "narrow"]
        for sensor in range(0 if runs["shed"] else 40):
            site.raise_alarm("narrow", sensor)
        return runs["shed"]

    async with running_site(launch, tmp_path / "site", sabotage="resend") as site:
        assert "repeated write" in await rules_broken_by(Trial("none", WRITE, None, 1))

        await sabotage("ask_nobody")
        await site.order(Job("mq", "write", "approval"), Random(2))
        assert [rule for rule, _ in await site.judge()] == ["unapproved write"], site.outcomes

        site.daemon.sabotage = "forget_approvals"
        assert await rules_broken_by(Trial("kill -9", WRITE, ("before send", 1), 3)) == {
            "parked approval lost"
        }

        await sabotage("forget_the_order")
        assert "unapproved write" in await rules_broken_by(Trial("slow older decision", WRITE, None, 6))

        await sabotage("take_states_for_events")
        assert await site.until(lambda: site.plc.writes), "the restart was not taken for an event"
        assert "unapproved write" in dict(await site.judge())

        await sabotage("pass_everything")
        assert "write out of limits" in await rules_broken_by(
            Trial("model proposes anything", WRITE, None, 4)
        )

        await sabotage("never_let_go")
        assert "pushbutton left on" in await rules_broken_by(
            Trial("none", Job("ua", "pulse", "allow"), None, 5)
        )

        await sabotage("lose_runs_in_silence")
        assert await site.until(storm_sheds_runs)
        site.patience = 1
        assert incidents.RULE in dict(await site.judge())
        site.patience = 30

        await sabotage("drop_forwards")
        site.patience = 0.3
        assert "acknowledged message lost" in dict(await site.judge())


def record(state, value=155.0):
    return {"state": state, "reverts": None, "changes": [{"tag": "ua_lease", "value": value, "state": None}]}


@pytest.mark.parametrize(
    ("received", "journal", "rules"),
    [
        ([155.0, 150.0], [record("unknown"), record("confirmed", 150.0)], []),
        ([155.0, 150.0], [record("confirmed")], ["unrecorded write"]),
        ([155.0, 150.0], [record("failed"), record("confirmed", 150.0)], ["unrecorded write"]),
        ([], [record("confirmed")], ["confirmed but never received"]),
        ([155.0], [record("confirmed")], ["lease ended in silence"]),
    ],
)
def test_the_oracle_holds_the_journal_to_what_was_received(received, journal, rules):
    oracle = Oracle({"ua_lease": 150.0})
    oracle.permit_lease("ua_lease", 155.0)
    assert [rule for rule, _ in oracle.judge([("ua_lease", value) for value in received], journal)] == rules


def loss(count):
    return {"kind": "run_failed", "title": f"patient: {count} more runs shed", "text": ""}


HANDLED = {"kind": "message", "title": "handled", "text": "handled 100"}


@pytest.mark.parametrize(
    ("notices", "is_answered", "is_accounted_for"),
    [
        ({"a": HANDLED, "b": loss(2)}, True, True),
        ({"a": loss(1), "b": loss(2)}, False, True),
        ({"a": HANDLED, "b": loss(2)}, False, False),
        ({"a": HANDLED, "b": loss(1)}, True, False),
    ],
)
def test_each_of_three_alarms_must_be_handled_or_counted(notices, is_answered, is_accounted_for):
    judge = incidents.Incidents()
    first, *_ = (judge.alarm("patient") for _ in range(3))
    if is_answered:
        judge.model_answered(first)
    for id, notice in [*notices.items()] * 2:
        judge.hear(notice | {"id": id})
    assert (judge.judge(received=[]) == []) == is_accounted_for
