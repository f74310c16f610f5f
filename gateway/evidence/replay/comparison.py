"""The result of a replay: each run's old answers beside its new ones, and what that comes to."""

import struct
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Literal, TypeAlias, get_args

import msgspec
from msgspec.structs import replace

from connectors.contract import Json
from gateway.core.version import Version
from gateway.evidence.replay.past_run import error_of
from gateway.evidence.report.figures import Share
from gateway.evidence.report.scores import OperatorComparison
from gateway.notify.reviews import Review
from gateway.writes.record import Write

Change: TypeAlias = Literal["failure", "proposal", "answer", "unclear", "none"]
"""The weightiest thing that differs. It is `unclear` if the cause may be something that is not known."""
Verdict: TypeAlias = Literal["approved", "edited", "rejected", "expired", "undecided"]
Fate: TypeAlias = Literal["same", "asEdited", "different", "unknown", "failed", "refused", "dropped"]
"""What has become, in the replay, of something that a person was asked about."""

OF_THE_MOMENT = frozenset(
    {"INTERVAL", "MOVEMENT", "LOCKED", "OPERATOR", "TURNED_DOWN", "OVERTAKEN", "OUTDATED", "LOOP", "MOVED"}
    | {"STOPPED", "STALE", "LINK_DOWN", "SILENT", "TOO_MANY"}
)
"""Refusals that rest on what the guard remembered or the gateway was doing, which a replay cannot check."""
_CUT_SHORT = ("INTERRUPTED", "TIMEOUT", "MODEL_UNAVAILABLE", "MODEL_AUTH", "BUDGET_EXCEEDED")
"""Errors by which a node came to no answer, whatever it had been asked."""


class _Result(msgspec.Struct, rename="camel"):
    """A part of the result, as its JSON has it."""


class Proposal(_Result):
    """A write that a run asked for, and what came of it."""

    node: str
    function: str
    value: Json
    unit: str | None
    reason: str
    state: str
    """In a replay: `refused`, `shadow`, `pending`, `wouldBeSent` or `unchecked`."""
    code: str | None
    detail: str | None
    edited_to: Json

    @classmethod
    def of(cls, node: str, write: Write) -> "Proposal":
        """As it was first proposed."""
        value, edit = (write.value, None) if write.edited_from is None else (write.edited_from, write.value)
        outcome = write.state, write.code, write.detail
        return cls(node, write.function, value, write.as_json()["unit"], write.reason, *outcome, edit)

    @property
    def is_barred(self) -> bool:
        return self.state == "refused" and self.code not in OF_THE_MOMENT

    def is_for(self, function: str, value: Json) -> bool:
        return self.function == function and _comparable(self.value) == _comparable(value)


class Side(_Result):
    """A run as it went, or as it goes in the replay."""

    version: Version | None
    answers: dict[str, Json]
    """By node. One that failed has `{error: {code, message}}`."""
    proposals: list[Proposal]
    tools: list[str]
    cost_usd: float | None
    """None if a model has no known price."""
    tokens: int
    operators: list[OperatorComparison] = []
    """If the run was in shadow, each proposal beside the next move that an operator made."""

    @classmethod
    def of(cls, version: Version | None, outputs: Mapping[str, Json], proposals: list[Proposal]) -> "Side":
        """From the outputs of the nodes that asked a model."""
        metadata = [output["_metadata"] for output in outputs.values()]
        usages = [each["usage"] for each in metadata]
        return cls(
            version,
            {node: output["result"] for node, output in outputs.items()},
            proposals,
            [call["name"] for each in metadata for call in each["toolCalls"]],
            round(sum(usage["costUsd"] for usage in usages), 9),
            sum(usage["promptTokens"] + usage["completionTokens"] for usage in usages),
        )

    @property
    def cut_short(self) -> list[str]:
        """The nodes that came to no answer because the gateway stopped or the model could not be used."""
        errors = {node: error_of(answer) for node, answer in self.answers.items()}
        return [node for node, error in errors.items() if error and error["code"] in _CUT_SHORT]


class Decision(_Result):
    """What a person made of a proposal or a review."""

    id: str
    kind: Literal["write", "review"]
    subject: str
    """The function, or the review's title."""
    proposed: Json
    """The value, or the review's text."""
    verdict: Verdict
    edited_to: Json
    by: str | None
    reason: str | None
    now: Fate


class Unanswered(_Result):
    """A call whose answer at the run's moment is not known, or only in part."""

    node: str
    tool: str
    input: Json
    why: str


class Comparison(_Result):
    """One run: how it went, how it goes now, and what people decided."""

    run: str
    pipeline: str
    time: str
    change: Change
    old: Side
    new: Side
    decisions: list[Decision]
    unanswered: list[Unanswered]
    notes: list[str]

    @property
    def rank(self) -> tuple[int, bool]:
        """A model seldom words a sentence the same way twice, so a changed figure or choice comes first."""
        is_only_prose = _without_prose(self.old.answers) == _without_prose(self.new.answers)
        return get_args(Change).index(self.change), is_only_prose


class NotReplayed(_Result):
    """A run that is left out, and why."""

    run: str
    pipeline: str
    time: str
    why: str


class Agreement(_Result):
    """How many proposals in shadow were followed by an operator's move the same way."""

    old: Share
    new: Share


class Summary(_Result):
    """The counts and costs of all the runs. A proposal that several runs joined counts once."""

    replayed: int
    changed: int
    proposal_changed: int
    newly_proposing: int
    """Runs that proposed nothing, and now do."""
    newly_failing: int
    unclear: int
    with_unanswered: int
    not_replayed: int
    without_model: int
    """Runs that asked no model, and so have nothing to replay."""
    decisions: dict[Verdict, dict[Fate, int]]
    with_operators: Agreement | None
    """None if no run was in shadow."""
    old_cost_usd: float | None
    new_cost_usd: float | None
    spent_usd: float
    """What counted against the cap, with the calls of a run that was cut short."""
    max_usd: float


class Stop(_Result):
    """Why a replay ended before its last run."""

    cause: Literal["cap", "outage", "interrupted"]
    message: str


class Replay(_Result):
    """The whole result, as `--json` gives it."""

    config: str
    since: str
    until: str
    summary: Summary
    stopped: Stop | None
    notes: list[str]
    runs: list[Comparison]
    """Changed ones first."""
    not_replayed: list[NotReplayed]


def change_between(old: Side, new: Side, *, now_fails: bool, has_gaps: bool) -> Change:
    """With `has_gaps` the replay lacked something that the run had, so no difference is sure to be real."""
    then, now = (
        {repr((p.function, _comparable(p.value), p.is_barred)) for p in side.proposals} for side in (old, new)
    )
    change: Change = "none"
    if now_fails:
        change = "failure"
    elif then != now:
        change = "unclear" if old.cut_short and then < now else "proposal"
    elif any(
        old.answers.get(node) != new.answers.get(node)
        for node in (old.answers.keys() - old.cut_short if old.cut_short else old.answers | new.answers)
    ):
        change = "answer"
    return "unclear" if has_gaps and change != "none" else change


def in_view_of(change: Change, decision: Decision) -> Decision:
    """A run that fails, or that lacks something, has not thought better of a proposal."""
    if change == "unclear" and decision.now not in ("same", "asEdited"):
        return replace(decision, now="unknown")
    return replace(decision, now="failed") if (change, decision.now) == ("failure", "dropped") else decision


def decision_on_write(node: str, write: Write, new: Sequence[Proposal]) -> Decision:
    first = Proposal.of(node, write)
    proposed, is_edited = first.value, write.edited_from is not None
    verdict: Verdict = "undecided"
    if write.state in ("rejected", "expired"):
        verdict = "rejected" if write.state == "rejected" else "expired"
    elif write.approved_by:
        verdict = "edited" if is_edited else "approved"
    own = [proposal for proposal in new if proposal.function == write.function]
    passed = [proposal for proposal in own if not proposal.is_barred]
    now: Fate = "different" if passed else "refused" if own else "dropped"
    if any(proposal.is_for(write.function, proposed) for proposal in passed):
        now = "same"
    elif any(proposal.is_for(write.function, write.value) for proposal in passed):
        now = "asEdited"
    by = write.edited_by if verdict == "edited" else write.decided_by or ", ".join(write.approved_by) or None
    reason = write.detail if verdict in ("rejected", "undecided") else None
    return Decision(write.id, "write", write.function, proposed, verdict, first.edited_to, by, reason, now)


def decision_on_review(review: Review, new: Iterable[Review]) -> Decision:
    verdicts: dict[str, Verdict] = {"approved": "approved", "rejected": "rejected", "timeout": "expired"}
    texts = [(each.title, each.text) for each in new if each.node == review.node]
    now: Fate = "same" if (review.title, review.text) in texts else "different" if texts else "dropped"
    verdict = verdicts.get(review.state, "undecided")
    by, reason = review.decided_by, review.reason
    return Decision(review.id, "review", review.title, review.text, verdict, None, by, reason, now)


def summarise(
    runs: Sequence[Comparison],
    not_replayed: int,
    without_model: int,
    with_operators: Agreement | None,
    spent_usd: float,
    max_usd: float,
) -> Summary:
    # Of the runs that joined one proposal, that which comes nearest to making it again counts.
    decisions = sorted(
        (each for run in runs for each in run.decisions), key=lambda d: get_args(Fate).index(d.now)
    )
    counts = Counter({each.id: (each.verdict, each.now) for each in reversed(decisions)}.values())
    changes = Counter(run.change for run in runs)
    return Summary(
        replayed=len(runs),
        changed=changes["failure"] + changes["proposal"] + changes["answer"],
        proposal_changed=changes["proposal"],
        newly_proposing=sum(run.change == "proposal" and not run.old.proposals for run in runs),
        newly_failing=changes["failure"],
        unclear=changes["unclear"],
        with_unanswered=sum(bool(run.unanswered) for run in runs),
        not_replayed=not_replayed,
        without_model=without_model,
        decisions={v: {fate: counts[v, fate] for fate in get_args(Fate)} for v in get_args(Verdict)},
        with_operators=with_operators,
        old_cost_usd=_total([run.old.cost_usd for run in runs]),
        new_cost_usd=_total([run.new.cost_usd for run in runs]),
        spent_usd=round(spent_usd, 9),
        max_usd=max_usd,
    )


def _total(costs: Sequence[float | None]) -> float | None:
    return None if None in costs else round(sum(filter(None, costs)), 9)


def _comparable(value: Json) -> Json:
    """The journal has a number as the device held it, which may be in 32 bits, and a replay has no device."""
    if isinstance(value, dict):
        return {key: _comparable(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_comparable(item) for item in value]
    if type(value) is float and not value.is_integer():
        with suppress(OverflowError):
            return struct.unpack("f", struct.pack("f", value))[0]
    return int(value) if type(value) is float else value


def _without_prose(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _without_prose(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_without_prose(item) for item in value]
    return None if isinstance(value, str) and " " in value else value
