"""Plans faults from a seed, and plays them on several sites side by side."""

import asyncio
from collections import Counter, deque
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from random import Random

from faults.kinds import AT_A_STEP, KINDS, Trial, play
from faults.layout import JOBS, WRITE_MODES
from faults.site import running_site

MOST_TRIES = 3

_SEND = ["before send", "after send", "after reply"]
_READ_BACK = ["before read-back", "after read-back"]
_PRESS = [*_SEND, *_SEND, *_READ_BACK]


def _commit(state):
    return [f"before commit {state}", f"after commit {state}"]


def steps_of(job):
    """Every step of a job that nothing disturbs, as (name, which time). `rehearse` holds the daemon to it."""
    write = [*_commit("sending"), *_SEND, *_READ_BACK, *_commit("confirmed")]
    members = [*_SEND, *_SEND, *_READ_BACK, *_READ_BACK]
    names = {
        "write": write,
        "lease": write + write,
        "pulse": [*_commit("sending"), *_PRESS, *_commit("confirmed")],
        "recipe": [*_commit("sending"), *members, *_commit("sending"), *_PRESS, *_commit("confirmed")],
    }[job.kind]
    names = _commit("pending") * (job.mode == "approval") + names
    return [(name, names[: place + 1].count(name)) for place, name in enumerate(names)]


def draw(kind, random, longest_outage=0.0):
    on_the_plc = [job for job in JOBS if job.side == "ua"]
    jobs = {
        "PLC restart": on_the_plc,
        "power cut": on_the_plc,
        "double approval": [job for job in JOBS if job.mode == "approval"],
        "redelivered message": [job for job in JOBS if not job.trigger],
        "blips, reloads and restarts": [job for job in JOBS if job.trigger],
        "change while away": [job for job in on_the_plc if job.trigger and job.mode == "allow"],
    }.get(kind, JOBS)
    job, step = random.choice(jobs), None
    if kind in AT_A_STEP:
        step = random.choice([s for s in steps_of(job) if kind != "lost reply" or s[0] == "before send"])
    elif kind == "model proposes anything":
        job = replace(job, mode=random.choice([*WRITE_MODES, "allow", "allow"]))
    return Trial(kind, job, step, random.getrandbits(32), longest_outage)


def plan(faults, seed, longest_outage):
    """A kill at every step of every job, if that is under half of them. The other kinds share the rest."""
    random = Random(seed)
    kills = [Trial("kill -9", job, step, random.getrandbits(32)) for job in JOBS for step in steps_of(job)]
    trials, kinds = ([], list(KINDS)) if len(kills) > faults / 2 else (kills, list(KINDS)[1:])
    trials += [draw(kinds[n % len(kinds)], random, longest_outage) for n in range(faults - len(trials))]
    random.shuffle(trials)
    return trials


@dataclass
class Findings:
    struck: list[Trial] = field(default_factory=list)
    missed: list[Trial] = field(default_factory=list)
    """Their step was never reached, in any try."""
    broken: list[tuple[str, str]] = field(default_factory=list)
    writes: int = 0
    messages: int = 0
    outcomes: Counter = field(default_factory=Counter)


async def rehearse(site, job):
    """The job with no fault must succeed by exactly the steps that faults are planned for."""
    for seed in range(MOST_TRIES):  # a busy machine can make it time out
        trial = await play(site, Trial("rehearsal", job, None, seed))
        assert not trial.broken, trial.broken
        if sorted(site.steps) == sorted(steps_of(job)):
            return
    raise AssertionError(f"{job} took other steps than planned: {site.steps}")


async def run(launch, folder, trials, sites, rehearsals=JOBS, on_trial=lambda trial: None):
    findings, waiting, unrehearsed = Findings(), deque(trials), deque(rehearsals)

    async def work(site):
        while unrehearsed:
            await rehearse(site, unrehearsed.popleft())
        while waiting:
            planned = waiting.popleft()
            for _ in range(MOST_TRIES):
                trial = await play(site, replace(planned, broken=[]))
                findings.broken += [(rule, f"{detail}, after {trial}") for rule, detail in trial.broken]
                on_trial(trial)
                if trial.has_struck:
                    break
            (findings.struck if trial.has_struck else findings.missed).append(trial)
        findings.broken += await site.approve_bystander() + await site.verify_audit()
        findings.writes += site.oracle.writes_judged
        findings.messages += site.counter.sent
        findings.outcomes += site.outcomes

    async with AsyncExitStack() as stack:
        running = [
            await stack.enter_async_context(running_site(launch, folder / str(n), ("5", "3.1.1")[n % 2]))
            for n in range(sites)
        ]
        async with asyncio.TaskGroup() as group:
            for site in running:
                group.create_task(work(site))
    return findings
