"""Sets each proposal in shadow beside the next move that operators made.

A move counts for one proposal of a pipeline: the last before it. Each pipeline is judged by itself.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple, get_args

from gateway.core.clock import iso
from gateway.core.spans import Span
from gateway.evidence.report.figures import apart, offsets, share, times
from gateway.evidence.report.moves import Move, Trace, agrees, trace
from gateway.evidence.report.records import OwnWrite, Proposed, Records
from gateway.evidence.report.scores import OperatorComparison, OperatorMove, Sequel, ShadowScore
from gateway.history.queries import HistoryFile
from gateway.store.deployments import Setpoint
from gateway.writes.record import Change

MOST_MOVES_LISTED = 1000
_ECHO = 5.0
"""For a subscription to show what a read-back already has."""
_PRECEDENCE: tuple[Sequel, ...] = ("unknown", "opposite", "same", "waiting", "repeated", "nothing")
"""A proposal that sets several tags has the first of these that any of them has."""


class Shadowed(NamedTuple):
    """A time for which a function that sets this tag was in shadow."""

    tag: str
    span: Span


class _Pair(NamedTuple):
    """One change of a proposal, and what operators did to its tag next."""

    proposal: Proposed
    change: Change | None
    sequel: Sequel
    move: Move | None = None
    why_unknown: str | None = None


class Operators:
    """What operators did to each setpoint, read from history when it is first asked for."""

    def __init__(self, history: HistoryFile, records: Records, span: Span) -> None:
        self._history, self._span = history, span
        self._setpoints: dict[str, Setpoint] = {}
        for _, deployment in records.deployments:
            self._setpoints |= deployment.setpoints
        self._traces: dict[str, Trace] = {}
        self._proposed: defaultdict[str | None, list[float]] = defaultdict(list)
        self._places: dict[str | None, Change] = {}
        self._modes: set[str | None] = set()
        for proposal in (proposal for each in records.proposals.values() for proposal in each):
            for change in proposal.changes:
                if change.is_mode:
                    self._modes.add(change.tag)
                self._proposed[change.tag].append(proposal.time)
                self._places[change.tag] = change
        self._own: defaultdict[tuple[str | None, str], list[OwnWrite]] = defaultdict(list)
        for write in records.own_writes:
            self._own[write.change.tag, write.change.target].append(write)
        self._claims = {key: writes[0].change.claim for key, writes in self._own.items()}

    def of(self, tag: str | None) -> Trace | None:
        """None for what holds no value that an operator sets, such as a pushbutton."""
        if tag is None or tag not in self._setpoints:
            return None
        if tag not in self._traces:
            setpoint = self._setpoints[tag]
            found = self._trace(tag, tag, 0.0)
            if setpoint.shown_by != tag and found.gaps == [self._span]:  # a command that nobody reports
                found = self._trace(tag, setpoint.shown_by, setpoint.tolerance)
            self._traces[tag] = found
        return self._traces[tag]

    def unit_of(self, tag: str) -> str | None:
        return self._history.unit_of(tag)

    def _trace(self, tag: str, shown_by: str, tolerance: float) -> Trace:
        points, settles = self._history.changes(shown_by, *self._span), self._setpoints[tag].within + _ECHO
        own, proposed = self._own_writes(tag), sorted(self._proposed[tag])
        return trace(tag, points, self._span, own, proposed, tolerance, settles, tag in self._modes)

    def _own_writes(self, tag: str) -> list[OwnWrite]:
        """To the tag, or under another name to its address, its array or one of its elements."""
        claim = self._places[tag].claim if tag in self._places else None
        keys = (key for key, its in self._claims.items() if key[0] == tag or (claim and claim.overlaps(its)))
        return sorted((write for key in keys for write in self._own[key]), key=lambda write: write.time)


class ShadowJudge:
    """Judges the proposals of one pipeline."""

    def __init__(self, proposals: Sequence[Proposed], operators: Operators, within: float) -> None:
        self._operators, self._within = operators, within
        self._counts_for: dict[tuple[str | None, float], str] = {}
        """By tag and time of a move, the id of its proposal."""
        for proposal in proposals:
            for change in _moving(proposal):
                found = operators.of(change.tag)
                if found and (move := found.next_move(proposal.time, within)):
                    self._counts_for[change.tag, move.time] = proposal.id

    def score(
        self, proposals: Sequence[Proposed], shadowed: Sequence[Shadowed], limit: int | None
    ) -> ShadowScore:
        """Of one function's proposals in shadow. Each list has at most `limit` entries."""
        paired = [self._pairs(proposal) for proposal in reversed(proposals)]
        sequels = Counter(min((pair.sequel for pair in each), key=_PRECEDENCE.index) for each in paired)
        agreeing = [
            (proposal, change, move)
            for each in paired
            for proposal, change, sequel, move, _ in each
            if sequel == "same" and change and move
        ]
        watched = [(tag, span, found) for tag, span in shadowed if (found := self._operators.of(tag))]
        moves = [(tag, move) for tag, span, found in watched for move in found.moves_in(span)]
        alone = [(tag, move) for tag, move in moves if (tag, move.time) not in self._counts_for]
        alone.sort(key=lambda each: -each[1].time)
        seconds = sum(span.until - span.since for _, span, _ in watched)
        unseen = sum(found.seconds_unseen(span) for _, span, found in watched)
        return ShadowScore(
            sequels={sequel: sequels[sequel] for sequel in get_args(Sequel)},
            same_way=share(sequels["same"], sequels["same"] + sequels["opposite"] + sequels["nothing"]),
            how_near=offsets(
                each
                for _, change, move in agreeing
                if not change.is_mode
                for each in apart(change.tag, change.unit, change.value, move.value)
            ),
            how_soon=times(move.time - proposal.time for proposal, _, move in agreeing),
            without_proposal=share(len(alone), len(moves)),
            covered=round(1 - unseen / seconds, 4) if seconds else None,
            comparisons=[_comparison(pair) for each in paired[:limit] for pair in each],
            moves_without_proposal=[
                OperatorMove(iso(move.time), tag, self._operators.unit_of(tag), move.before, move.value)
                for tag, move in alone[:MOST_MOVES_LISTED][:limit]
            ],
        )

    def _pairs(self, proposal: Proposed) -> list[_Pair]:
        pairs = [
            self._pair(proposal, change, found)
            for change in _moving(proposal)
            if (found := self._operators.of(change.tag))
        ]
        first = next(iter(proposal.changes), None)
        return pairs or [_Pair(proposal, first, "unknown", why_unknown="history cannot show it")]

    def _pair(self, proposal: Proposed, change: Change, found: Trace) -> _Pair:
        move, end = found.next_move(proposal.time, self._within), proposal.time + self._within
        waited = Span(proposal.time, move.time if move else end)
        if found.seconds_unseen(waited):
            return _Pair(proposal, change, "unknown", why_unknown="history has a gap")
        if found.has_own_write(waited):
            return _Pair(proposal, change, "unknown", why_unknown="the gateway wrote it first")
        if move is None:
            return _Pair(proposal, change, "waiting" if end > found.until else "nothing")
        if self._counts_for[change.tag, move.time] != proposal.id:
            return _Pair(proposal, change, "repeated", move)
        is_same = agrees(change.value, move, found.is_mode or change.is_mode)
        return _Pair(proposal, change, "same" if is_same else "opposite", move)


def _moving(proposal: Proposed) -> Sequence[Change]:
    """Its changes, less those members of a group that it leaves as they are."""
    return [change for change in proposal.changes if change.value != change.before] or proposal.changes


def _comparison(pair: _Pair) -> OperatorComparison:
    proposal, change, sequel, move, why_unknown = pair
    return OperatorComparison(
        proposal.id,
        iso(proposal.time),
        tag=change.tag if change else None,
        unit=change.unit if change else None,
        before=move.before if move else change and change.before,
        proposed=change and change.value,
        sequel=sequel,
        operator=move and move.value,
        after_seconds=round(move.time - proposal.time, 3) if move else None,
        why_unknown=why_unknown,
    )
