"""Finds in a setpoint's history the moves that the gateway did not make, and the gaps between them."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from connectors.contract import Json
from gateway.core.clock import Instant
from gateway.core.spans import Span
from gateway.evidence.report.records import OwnWrite
from gateway.history.answers import Point
from gateway.writes.record import Change
from gateway.writes.rules.compare import is_number, side_by_side
from gateway.writes.rules.operators import SetpointWatch

ONE_MOVE = 10.0
"""Steps in one direction that are no further apart than this are one move, as of a key pressed five times.
So are any steps of a mode, as of a selector that is turned past other positions."""
MOST_MOVES = 20_000
"""A tag that moves more often is set by a program. The rest of its history is taken as a gap."""
_CLOCK_SLACK = 2.0
"""A device's clock may put the gateway's write this long before it was sent."""
_UNWRITTEN = 90.0
"""History that ends this near to the present is still on its way to the disk."""


class Move(NamedTuple):
    """A change of a setpoint that the gateway did not make."""

    time: float
    before: Json
    value: Json


@dataclass(frozen=True)
class Trace:
    """What happened to one setpoint. Each list is in order of time."""

    moves: list[Move]
    gaps: list[Span]
    own_writes: list[float]
    until: float
    """History has nothing later as yet."""
    is_mode: bool
    """Whether its numbers stand for states, and so have no direction."""

    def next_move(self, time: float, within: float) -> Move | None:
        place = bisect_left(self.moves, time, key=attrgetter("time"))
        return next((move for move in self.moves[place : place + 1] if move.time <= time + within), None)

    def moves_in(self, span: Span) -> list[Move]:
        start, stop = (bisect_left(self.moves, end, key=attrgetter("time")) for end in span)
        return self.moves[start:stop]

    def seconds_unseen(self, span: Span) -> float:
        start = bisect_right(self.gaps, span.since, key=attrgetter("until"))
        stop = bisect_left(self.gaps, span.until, key=attrgetter("since"))
        return sum(min(gap.until, span.until) - max(gap.since, span.since) for gap in self.gaps[start:stop])

    def has_own_write(self, span: Span) -> bool:
        return _has_any(self.own_writes, span)


def trace(
    tag: str,
    points: Iterable[Point],
    span: Span,
    own: Sequence[OwnWrite],
    proposed: Sequence[float],
    tolerance: float,
    settles: float,
    is_mode: bool,
) -> Trace:
    """`own` writes take up to `settles` seconds to show. No move spans a time in `proposed`."""
    moves: list[Move] = []
    gaps: list[Span] = []
    coming, watch = deque(own), None
    gap_from: float | None = span.since
    last_own: OwnWrite | None = None
    last_step = 0.0
    for time, value, quality in points:
        if len(moves) == MOST_MOVES:
            gap_from = time
            break
        if quality == "bad":
            gap_from, watch = time if gap_from is None else gap_from, None
            continue
        if watch is None:  # whatever changed in a gap, nobody knows when or by whom
            gaps += [Span(gap_from, time)] if gap_from is not None and gap_from < time else []
            gap_from, watch = None, SetpointWatch(value)
            while coming and coming[0].time + settles < time:
                coming.popleft()
            continue
        while coming and coming[0].time - _CLOCK_SLACK <= time:
            last_own = coming.popleft()
            watch = watch.writing(last_own.change.value)
        before, now = watch.value, Instant(time, time)
        sent = last_own.change if last_own and time <= last_own.time + settles else None
        if sent and _may_cause(sent, tag, before, value, is_mode):
            watch = SetpointWatch(value, ours=watch.reported(value, tolerance, now).ours)
        elif (watch := watch.reported(value, tolerance, now)).moved_by_other is now:
            if moves and _continues(moves[-1], before, value, Span(last_step, time), proposed, is_mode):
                moves[-1] = moves[-1]._replace(value=value)
            else:
                moves.append(Move(time, before, value))
            last_step = time
    until = span.until
    if gap_from is not None and gap_from > max(span.since, until - _UNWRITTEN):
        until = gap_from
    elif gap_from is not None:
        gaps.append(Span(gap_from, until))
    return Trace(moves, gaps, [write.time for write in own], until, is_mode)


def agrees(proposed: Json, move: Move, is_mode: bool) -> bool:
    """Whether a move went the proposed way: in an array, with some element, and with none against it.

    A mode, like all that is no number, must have gone to the very value.
    """
    elements = zip(side_by_side(move.before, proposed), side_by_side(move.before, move.value), strict=False)
    return {
        wanted == moved or (not is_mode and _is_one_way((before, wanted), (before, moved)))
        for (_, before, wanted), (_, _, moved) in elements
        if wanted != before != moved
    } == {True}


def _is_one_way(*steps: tuple[Json, Json]) -> bool:
    """Whether these steps, each from one number to another, all go up or all go down."""
    if not all(is_number(before) and is_number(after) and before != after for before, after in steps):
        return False
    return len({after > before for before, after in steps}) == 1


def _may_cause(sent: Change, tag: str, before: Json, value: Json, is_mode: bool) -> bool:
    """Whether a step is the device's ramp or its read-back, or may come of a write under another name."""
    is_ramp = not is_mode and _is_one_way((before, value), (value, sent.value))
    return sent.tag != tag or value == sent.after or is_ramp


def _continues(
    move: Move, before: Json, value: Json, pause: Span, proposed: Sequence[float], is_mode: bool
) -> bool:
    is_onward = value != move.before if is_mode else _is_one_way((move.before, before), (before, value))
    is_soon = pause.until - pause.since <= ONE_MOVE and not _has_any(proposed, pause)
    return move.value == before and is_onward and is_soon


def _has_any(times: Sequence[float], span: Span) -> bool:
    return bisect_right(times, span.since) < bisect_right(times, span.until)
