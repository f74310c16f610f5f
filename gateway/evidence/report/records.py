"""Reads the runs, proposals and deployments of a span, keeping only what is counted."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from connectors.contract import Json
from gateway.core.clock import Instant, iso
from gateway.core.spans import Span
from gateway.core.version import Version
from gateway.evidence.report.figures import Offset, apart
from gateway.evidence.report.scores import Outcome
from gateway.store.deployments import Deployment
from gateway.store.packing import unpack
from gateway.store.reading import read_only
from gateway.store.runs import RunSummary
from gateway.store.setbacks import Setback
from gateway.store.store import JOURNAL_FILE, STATE_FILE
from gateway.writes.journal.writes import CREATED
from gateway.writes.record import Change
from gateway.writes.rules.states import State

NO_PIPELINE = ""
_LONGEST_WAIT = 86_400.0
"""A write that was proposed this long before the span may have been sent in it."""
_UNSENT: dict[State, Outcome] = {
    "rejected": "rejected",
    "expired": "expired",
    "superseded": "superseded",
    "void": "void",
    "refused": "refused",
    "pending": "pending",
    "shadow": "shadow",
}


class _Caller(msgspec.Struct, gc=False):
    """The fields that are read here of a write's `Caller`."""

    pipeline: str | None = None
    run: str | None = None
    version: Version | None = None


class _Write(msgspec.Struct, gc=False):
    """The fields that are read here of the journal's `Write`. Its evidence is never decoded."""

    id: str
    function: str
    value: Json
    caller: _Caller
    created: Instant
    state: State
    code: str | None
    detail: str | None
    changes: tuple[Change, ...]
    approved_by: tuple[str, ...]
    edited_from: Json
    sent: Instant | None
    reverts: str | None
    expectation: str | None


class Proposed(msgspec.Struct, gc=False):
    """As much of a proposal as is set beside the operators' moves."""

    id: str
    time: float
    changes: tuple[Change, ...]
    """To tags. Kept only for one in shadow."""


class Proposal(Proposed, gc=False):
    """A write as the report counts it."""

    function: str
    version: Version | None
    run: str | None
    outcome: Outcome
    state: State
    why: str | None
    """A person's reason for rejecting it, or else the code of the check that ended it."""
    edits: tuple[Offset, ...]
    decided_in: float | None
    expectation: str | None


class Incident(msgspec.Struct, gc=False):
    """A run as the report counts it."""

    id: str
    version: Version | None
    time: float
    is_finished: bool
    error: str | None
    cost_usd: float


class OwnWrite(NamedTuple):
    """A value that the gateway sent, or may have."""

    time: float
    change: Change


class Deployed(NamedTuple):
    """A config, and the time for which it stood."""

    span: Span
    deployment: Deployment


@dataclass(frozen=True)
class Records:
    """All that a report reads from the state and the journal."""

    incidents: dict[str, list[Incident]]
    proposals: dict[str, list[Proposal]]
    """Both by pipeline, oldest first. Proposals begin somewhat before the span."""
    proposed_in: dict[str, list[str]]
    """By run, the proposals that it made or joined."""
    own_writes: list[OwnWrite]
    deployments: list[Deployed]
    """Those of the span, oldest first."""
    shed: dict[str, int]
    runs_whole_after: float
    proposals_whole_after: dict[str, float]
    notes: list[str]


def read_records(data_dir: Path, span: Span, within: float) -> Records:
    """Operators' moves count for `within` seconds after a proposal. Raises Failure."""
    lead = max(within, _LONGEST_WAIT)
    # The runs come first, so that every proposal of one that has ended is read.
    with read_only(data_dir / STATE_FILE, "state") as state:
        [(runs_whole_after,)] = state.execute("SELECT until FROM deleted_runs")
        start = max(span.since, runs_whole_after)
        incidents, deployments = _incidents(state, Span(start, span.until)), _deployments(state, span)
        shed = dict(
            state.execute(
                "SELECT pipeline, sum(count) FROM shed_runs WHERE hour > ? GROUP BY 1", [start - 3600]
            )
        )
    with read_only(data_dir / JOURNAL_FILE, "journal") as journal:
        proposals, own_writes = _writes(journal, Span(span.since - lead, span.until))
        proposed_in = defaultdict(list)
        for run, write in journal.execute("SELECT DISTINCT run, write FROM proposers"):
            proposed_in[run].append(write)
        whole_after = dict(journal.execute("SELECT pipeline, until FROM deleted_writes"))
        notes = list(_losses(journal, span.since))
    return Records(
        incidents, proposals, proposed_in, own_writes, deployments, shed, runs_whole_after, whole_after, notes
    )


def _incidents(state: sqlite3.Connection, span: Span) -> dict[str, list[Incident]]:
    found, decode = defaultdict(list), msgspec.json.Decoder(RunSummary).decode
    versions: dict[Version | None, Version | None] = {}
    query = "SELECT created, summary FROM runs WHERE created > ? AND created <= ? ORDER BY number"
    for created, summary in state.execute(query, span):
        run = decode(summary)
        version, error = versions.setdefault(run.version, run.version), run.error and run.error["code"]
        incident = Incident(run.id, version, created, run.finished is not None, error or None, run.cost_usd)
        found[run.pipeline].append(incident)
    return found


def _deployments(state: sqlite3.Connection, span: Span) -> list[Deployed]:
    rows = state.execute(
        "SELECT since, lead(since, 1, ?) OVER (ORDER BY number), deployment FROM deployments ORDER BY number",
        [span.until],
    )
    return [
        Deployed(Span(start, end), msgspec.json.decode(unpack(stored), type=Deployment))
        for start, end, stored in rows
        if end > span.since
    ]


def _writes(journal: sqlite3.Connection, span: Span) -> tuple[dict[str, list[Proposal]], list[OwnWrite]]:
    proposals, own, decode = defaultdict(list), [], msgspec.json.Decoder(_Write).decode
    rows = journal.execute(
        "SELECT steady, record FROM writes"
        f" WHERE number IN (SELECT number FROM writes WHERE {CREATED} BETWEEN ? AND ?)",
        span,
    )
    for changed, record in rows:
        write = decode(record)
        if write.sent:
            own += [OwnWrite(write.sent.wall, c) for c in write.changes if c.tag and c.state != "failed"]
        if not write.reverts:  # the end of a lease is the gateway's doing
            proposals[write.caller.pipeline or NO_PIPELINE].append(_proposal(write, changed))
    for each in proposals.values():
        each.sort(key=lambda proposal: proposal.time)
    return proposals, own


def _proposal(write: _Write, changed: float) -> Proposal:
    outcome = _outcome(write)
    decided = changed if outcome == "rejected" else write.approved_by and write.sent and write.sent.steady
    return Proposal(
        write.id,
        write.created.wall,
        tuple(change for change in write.changes if change.tag) if outcome == "shadow" else (),
        write.function,
        write.caller.version,
        write.caller.run,
        outcome,
        write.state,
        why=write.detail if outcome == "rejected" else write.code,
        edits=tuple(_edits(write)) if outcome == "edited" else (),
        decided_in=max(0.0, decided - write.created.steady) if decided else None,
        expectation=write.expectation,
    )


def _outcome(write: _Write) -> Outcome:
    if unsent := _UNSENT.get(write.state):
        return unsent
    if not write.approved_by:
        return "allowed"
    return "approved" if write.edited_from in (None, write.value) else "edited"


def _edits(write: _Write) -> Iterator[Offset]:
    first = write.edited_from
    for change in (each for each in write.changes if not each.is_mode):
        proposed = first.get(change.tag) if isinstance(first, dict) else first
        yield from (each for each in apart(change.tag, change.unit, proposed, change.value) if each.by)


def _losses(journal: sqlite3.Connection, since: float) -> Iterator[str]:
    """What the audit trail says is missing from the record."""
    for setback in Setback:
        query = "SELECT max(time) FROM audit WHERE event = ? AND time >= ?"
        if time := journal.execute(query, (setback.event, iso(since))).fetchone()[0]:
            yield f"Runs or proposals from before {time} may be missing: {setback.reason}."
    floods = journal.execute(
        "SELECT DISTINCT json_extract(detail, '$.function') FROM audit"
        " WHERE event = 'writes.flood' AND time >= ?",
        [iso(since)],
    )
    for (function,) in floods:
        yield f"{function} was refused too often for the journal, so not all of its refusals are counted."
