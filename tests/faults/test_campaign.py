"""The short campaign, and proof that a campaign can fail. The model is a scripted stand-in."""

from random import Random

import pytest

from faults import campaign
from faults.kinds import KINDS, Trial, play
from faults.layout import JOBS, Job
from faults.oracle import Oracle
from faults.site import running_site

WRITE = Job("ua", "write", "allow")


async def test_no_kind_of_fault_breaks_a_rule(launch, tmp_path):
    trials = campaign.plan(faults=len(KINDS), seed=1, longest_outage=0.3)
    trials += [
        Trial("kill -9", Job("ua", "write", "approval"), ("after commit pending", 1), 1),
        Trial("kill -9", Job("ua", "write", "approval"), ("after send", 1), 2),
        Trial("kill -9", Job("mq", "write", "allow"), ("before commit confirmed", 1), 3),
        Trial("kill -9", Job("ua", "pulse", "allow"), ("after reply", 1), 4),
        Trial("kill -9", Job("mq", "recipe", "approval"), ("before send", 2), 5),
        Trial("kill -9", Job("ua", "lease", "allow"), ("after commit confirmed", 1), 6),
    ]
    findings = await campaign.run(launch, tmp_path, trials, sites=2, rehearsals=JOBS[::3])
    assert (findings.broken, findings.missed) == ([], [])
    assert {trial.kind for trial in findings.struck} == set(KINDS)
    assert findings.writes > len(trials)


def test_the_long_campaign_kills_at_every_step_and_follows_from_its_seed():
    trials = campaign.plan(1000, 7, 4.0)
    kills = {(trial.job, trial.step) for trial in trials if trial.kind == "kill -9"}
    assert kills == {(job, step) for job in JOBS for step in campaign.steps_of(job)}
    assert (len(trials), {trial.kind for trial in trials}) == (1000, set(KINDS))
    assert trials == campaign.plan(1000, 7, 4.0) != campaign.plan(1000, 8, 4.0)


async def test_a_sabotaged_daemon_is_caught(launch, tmp_path):
    async def sabotage(name):
        site.daemon.sabotage = name
        await site.daemon.restart()
        await site.data_flows()

    async def rules_broken_by(trial):
        return {rule for rule, _ in (await play(site, trial)).broken}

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
        counted = Job("ua", "pulse", "allow", "onChange")
        assert "repeated write" in await rules_broken_by(
            Trial("blips, reloads and restarts", counted, None, 7)
        )

        await sabotage("pass_everything")
        assert "write out of limits" in await rules_broken_by(
            Trial("model proposes anything", WRITE, None, 4)
        )

        await sabotage("never_let_go")
        assert "pushbutton left on" in await rules_broken_by(
            Trial("none", Job("ua", "pulse", "allow"), None, 5)
        )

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
