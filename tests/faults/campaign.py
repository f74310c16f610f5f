"""Plans faults from a seed, and plays them on one site after another."""

import asyncio
import itertools
import shutil
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field, fields, replace
from random import Random

from faults.kinds import AT_A_STEP, KINDS, Trial, play
from faults.layout import JOBS, PLC_SIDES, WRITE_MODES
from faults.site import running_site
from support import tmpfs

MOST_TRIES = 3
LONGEST_TRIAL = 180.0
TRIALS_A_SITE = 200
"""Then a fresh site takes over, so that the last trial costs what the first did."""
FEWEST_OF_A_KIND = 100
WEIGHTS = {
    "kill -9": 10,
    "lost reply": 8,
    "cut link": 8,
    "clock step": 6,
    "disk refuses writes": 5,
    "double approval": 4,
    "SIGTERM": 2,
    "PLC restart": 2,
    "broker restart": 2,
    "silent link": 2,
    "full disk": 2,
    "model proposes anything": 1,
    "power cut": 1,
    "reboot into the past": 1,
    "reload": 1,
}
"""How the faults beyond the fewest are shared. They go to the kinds that have the most steps to strike at."""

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


def draw(kind, random, longest_outage=0.0, among=JOBS):
    on_the_plc = [job for job in among if job.side in PLC_SIDES]
    jobs = {
        "PLC restart": on_the_plc,
        "power cut": on_the_plc,
        "double approval": [job for job in among if job.mode == "approval"],
        "redelivered message": [job for job in among if not job.trigger],
        "blips, reloads and restarts": [job for job in among if job.trigger],
        "change while away": [job for job in on_the_plc if job.trigger and job.mode == "allow"],
    }.get(kind, among)
    if not jobs:  # the kind is not for these sides
        return draw(kind, random, longest_outage)
    job, step = random.choice(jobs), None
    if kind in AT_A_STEP:
        step = random.choice([s for s in steps_of(job) if kind != "lost reply" or s[0] == "before send"])
    elif kind == "model proposes anything":
        job = replace(job, mode=random.choice([*WRITE_MODES, "allow", "allow"]))
    return Trial(kind, job, step, random.getrandbits(32), longest_outage)


def possible_kinds():
    return [kind for kind in KINDS if kind != "full disk" or tmpfs.may_mount()]


def plan(faults, seed, longest_outage, kinds, jobs=JOBS):
    """Every kind alike, up to the fewest; then a kill at every step of every job; then by weight."""
    random = Random(seed)
    trials = [draw(kind, random, longest_outage, jobs) for kind in (kinds * FEWEST_OF_A_KIND)[:faults]]
    kills = [Trial("kill -9", job, step, random.getrandbits(32)) for job in jobs for step in steps_of(job)]
    trials += kills[: faults - len(trials)]
    weights = [WEIGHTS.get(kind, 0) for kind in kinds]
    while len(trials) < faults:
        trials.append(draw(random.choices(kinds, weights)[0], random, longest_outage, jobs))
    random.shuffle(trials)
    return trials


def rehearsals(jobs):
    """With no fault, a job must succeed by exactly the steps that faults are planned for."""
    return [Trial("rehearsal", job, None, seed) for seed, job in enumerate(jobs)]


@dataclass
class Findings:
    struck: list[Trial] = field(default_factory=list)
    missed: list[Trial] = field(default_factory=list)
    """They could not be placed, in any try."""
    broken: list[tuple[str, str]] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    """Of writes, messages, incidents and tries."""
    outcomes: Counter = field(default_factory=Counter)

    def add(self, more):
        for name in (each.name for each in fields(self)):
            setattr(self, name, getattr(self, name) + getattr(more, name))


async def work(launch, folder, trials, protocol, report):
    """Play trials from an iterator that other sites may share, and report Findings after each."""
    for life in itertools.count():
        if (first := next(trials, None)) is None:
            return
        site, planned, home = None, first, folder.with_name(f"{folder.name}-{life}")
        try:
            async with running_site(launch, home, protocol) as site:
                for planned in itertools.chain([first], itertools.islice(trials, TRIALS_A_SITE - 1)):
                    async with asyncio.timeout(LONGEST_TRIAL):
                        report(findings := await _place(site, planned))
                    if findings.broken:
                        break  # what is left of it would be blamed on the next trials
                else:
                    report(await _close(site))
        except Exception:
            last = f"  steps: {site.steps}\n  log: {site.daemon.log[-5:]}" if site else ""
            trace = traceback.format_exc(limit=6, chain=False)
            report(Findings(broken=[("trial broke off", f"{planned}: {trace}{last}")]))
        shutil.rmtree(home, ignore_errors=True)


async def _place(site, planned):
    """A busy machine can make a job time out before its step, so it has several tries. Each is judged."""
    findings, began = Findings(), time.monotonic()
    for _ in range(MOST_TRIES):
        trial = await play(site, replace(planned, broken=[]))
        findings.broken += [
            (rule, f"{detail}, after {trial}{site.evidence}") for rule, detail in trial.broken
        ]
        findings.counts["tries"] += 1
        if trial.kind == "rehearsal":
            trial.has_struck = sorted(site.steps) == sorted(steps_of(trial.job))
        if trial.has_struck or trial.broken:
            break
    trial.seconds = time.monotonic() - began
    if not trial.has_struck:
        findings.missed.append(trial)
    elif trial.kind != "rehearsal":
        findings.struck.append(trial)
    return _with_figures(site, findings)


async def _close(site):
    return _with_figures(site, Findings(broken=await site.approve_bystander() + await site.verify_audit()))


def _with_figures(site, findings):
    counts = Counter(
        writes=site.oracle.writes_judged, messages=site.counter.sent, incidents=site.incidents.judged
    )
    findings.counts += counts - site.reported
    findings.outcomes, site.outcomes, site.reported = site.outcomes, Counter(), counts
    return findings
