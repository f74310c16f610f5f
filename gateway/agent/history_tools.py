"""Built-in tools that read history: a tag's points, its figures, and what followed earlier writes."""

import math

from connectors.contract import Json
from gateway.agent.builtin import count_input, inputs, reading_tool, text_input
from gateway.agent.plant_view import PlantView, ViewOf
from gateway.agent.write_log import WriteLog
from gateway.core.calls import Function
from gateway.core.clock import Clock, iso
from gateway.core.failure import Failure
from gateway.core.spans import Span, read_span, read_time
from gateway.history.answers import Figures, StoredTag
from gateway.history.lookup import TagFinder
from gateway.writes.record import Write, abridged
from gateway.writes.rules.states import LOCKING, SUCCEEDED

TOOL_NAMES = ("tag_history", "tag_statistics", "write_effects")
_MOST_TAGS = 10
_MOST_STEPS = 100
_MOST_STATES = 10
_LONGEST_VALUE = 200
_SENT = (*SUCCEEDED, *LOCKING)
_ROLLED_UP = "Partly from quarter-hour roll-ups, so times are no finer than that."
_EVENTS = "Its points are events, which hold for no time and so cover none."
_STATES_ARE_PARTIAL = f"{_ROLLED_UP} secondsInState is only of the later part, whose samples are left."

_TIME = "A time with its zone, or a duration ago such as 8h."
_SPAN = {
    "tag": text_input("The tag's name."),
    "seconds": count_input("The span's length. The default is 3600.", 1),
    "since": text_input(f"Its start, in place of seconds. {_TIME}", 60),
    "until": text_input(f"Its end, if not now. {_TIME}", 60),
}
_COVERED = "`covered` is the share of the span with good data."


def _list_input(description: str, item: Json, most: int) -> Json:
    return {"type": "array", "description": description, "items": item, "minItems": 1, "maxItems": most}


class HistoryTools:
    """Answers a model's questions about the past in few tokens, and says what span each answer covers."""

    def __init__(self, lookup: TagFinder, writes: WriteLog, clock: Clock, view_of: ViewOf) -> None:
        self._lookup = lookup
        self._history = lookup.history
        self._write_log = writes
        self._clock = clock
        self._view_of = view_of

    def tools(self) -> list[Function]:
        history, statistics, effects = TOOL_NAMES
        selector = text_input("A name, or a glob such as oven.*")
        return [
            reading_tool(
                history,
                "A tag's [time, value] points. Each value holds until the next, and null begins a gap. "
                f"Thinning keeps peaks and gaps, but not the mean. {_COVERED}",
                inputs("tag", **_SPAN, points=count_input("The most points. The default is 100.", 8, 500)),
                self._points,
                self._view_of,
            ),
            reading_tool(
                statistics,
                "A tag's min, max, and time-weighted mean, deviation and slope, and the seconds in each "
                f"state if it has few. True counts as 1. {_COVERED}",
                inputs(
                    "tag",
                    **_SPAN,
                    every=count_input("Also give each step of this many seconds.", 1),
                    compareTags=_list_input("Other tags, over the same span.", selector, _MOST_TAGS),
                    compareEarlier=_list_input(
                        "The same span, earlier by each of these.", count_input("86400 is a day.", 1), 7
                    ),
                ),
                self._statistics,
                self._view_of,
            ),
            reading_tool(
                effects,
                f"The latest writes that were sent, with some tags before and after each. {_COVERED}",
                inputs(
                    "tags",
                    tags=_list_input("The tags to look at.", selector, _MOST_TAGS),
                    function=text_input("Only the writes of this function."),
                    seconds=count_input("How long before and after. The default is 600.", 1),
                    limit=count_input("How many writes. The default is 3.", 1, 10),
                ),
                self._effects,
                self._view_of,
            ),
        ]

    def _span(self, seconds: int | None = None, since: str | None = None, until: str | None = None) -> Span:
        now = self._clock.now().wall
        if since and seconds:
            raise Failure("INVALID_INPUT", "give since or seconds, and not both")
        if since:
            return read_span(since, until, now)
        end = min(now, read_time(until, now)) if until else now
        return Span(end - (seconds or 3600), end)

    async def _points(self, view: PlantView, tag: str, points: int = 100, **when: Json) -> Json:
        stored, span = await self._lookup.named(tag, view.shows), self._span(**when)
        trend = await self._history.trend(tag, *span, points)
        decimals = 0 if trend.is_thinned and span.until - span.since >= points else 3
        shown = [[iso(round(point.time, decimals)), _brief(point.value)] for point in trend.points]
        thinning = {"thinnedFrom": trend.figures.count} if trend.is_thinned else {}
        return _heading(stored, trend.figures) | thinning | {"points": shown}

    async def _statistics(self, view: PlantView, tag: str, every: int | None = None, **given: Json) -> Json:
        other_tags, shifts = given.pop("compareTags", ()), given.pop("compareEarlier", ())
        stored, span = await self._lookup.named(tag, view.shows), self._span(**given)
        answer = await self._summary(stored, span)
        if every:
            answer["steps"] = await self._steps(tag, span, every)
        others = [(other, span) for other in await self._lookup.matching(other_tags, _MOST_TAGS, view.shows)]
        others += [(stored, Span(span.since - shift, span.until - shift)) for shift in shifts]
        if compared := [await self._summary(*each) for each in others if each != (stored, span)]:
            answer["compared"] = compared
        return answer

    async def _summary(self, tag: StoredTag, span: Span) -> dict[str, Json]:
        figures = await self._history.figures(tag.name, *span)
        details = {
            "deviation": _brief(figures.deviation),
            "slopePerMinute": _brief(figures.slope and 60 * figures.slope),
            "first": _brief(figures.first),
            "last": _brief(figures.last),
            "minTime": figures.min_time and _second(figures.min_time),
            "maxTime": figures.max_time and _second(figures.max_time),
            "count": figures.count,
        }
        states = await self._states(tag.name, span, figures)
        return _heading(tag, figures) | _known(_levels(figures) | details) | states

    async def _states(self, tag: str, span: Span, figures: Figures) -> dict[str, Json]:
        """The longest states. A number with many values has none."""
        states = await self._history.states(tag, *span) or []
        if not states or (figures.mean is not None and len(states) > _MOST_STATES):
            return {}
        shown = [[_brief(value), _brief(seconds)] for value, seconds in states[:_MOST_STATES]]
        partly = {} if figures.is_accounted_for(states) else {"note": _STATES_ARE_PARTIAL}
        return _known({"secondsInState": shown, "moreStates": len(states) - len(shown) or None}) | partly

    async def _steps(self, tag: str, span: Span, every: int) -> Json:
        if every < (least := math.ceil((span.until - span.since) / _MOST_STEPS)):
            raise Failure("INVALID_INPUT", f"that is over {_MOST_STEPS} steps; make every at least {least}")
        steps = await self._history.steps(tag, *span, every)
        rows = [[_second(step.since), _share(step.covered), *_levels(step).values()] for step in steps]
        return {"columns": ["from", "covered", "min", "max", "mean"], "rows": rows}

    async def _effects(
        self,
        view: PlantView,
        tags: list[str],
        function: str | None = None,
        seconds: int = 600,
        limit: int = 3,
    ) -> Json:
        watched = await self._lookup.matching(tags, _MOST_TAGS, view.shows)
        writes = await self._write_log.list(_SENT, function, limit=limit, made_by=view.writers)
        return [await self._effect(view, write, watched, seconds) for write in writes]

    async def _effect(self, view: PlantView, write: Write, watched: list[StoredTag], seconds: int) -> Json:
        sent = (write.sent or write.created).wall
        before = Span(sent - seconds, sent)
        after = Span(sent, max(sent, min(sent + seconds, self._clock.now().wall)))
        tags = {
            tag.name: _known({"unit": tag.unit})
            | {"before": await self._side(tag, before), "after": await self._side(tag, after)}
            for tag in watched
        }
        # What followed may be another write's doing.
        nearby = await self._write_log.list(
            _SENT, since=write.created.wall, until=after.until, limit=5, made_by=view.writers
        )
        others = [_write_in_brief(other) for other in nearby[::-1] if other.id != write.id]
        spans = {"secondsBefore": seconds, "secondsAfter": round(after.until - sent, 1)}
        return _write_in_brief(write) | spans | _known({"tags": tags, "writesSince": others or None})

    async def _side(self, tag: StoredTag, span: Span) -> Json:
        figures = await self._history.figures(tag.name, *span)
        side = {"covered": _share(figures.covered), **_levels(figures), "last": _brief(figures.last)}
        if figures.source == "rollups":
            side |= {"from": _second(figures.since), "to": _second(figures.until), "note": _ROLLED_UP}
        return _known(side) | (await self._states(tag.name, span, figures) if figures.mean is None else {})


def _write_in_brief(write: Write) -> dict[str, Json]:
    shown = {key: value for key, value in write.for_model().items() if key in ("value", "before", "state")}
    return {"function": write.function, **shown, "sent": _second((write.sent or write.created).wall)}


def _heading(tag: StoredTag, figures: Figures) -> dict[str, Json]:
    """What an answer is about, and how much of it is known."""
    span = {"from": _second(figures.since), "to": _second(figures.until), "covered": _share(figures.covered)}
    note = _EVENTS if tag.carries_events else _ROLLED_UP if figures.source == "rollups" else None
    return _known({"tag": tag.name, "unit": tag.unit, **span, "note": note})


def _levels(figures: Figures) -> dict[str, Json]:
    return {"min": _brief(figures.min), "max": _brief(figures.max), "mean": _brief(figures.mean)}


def _known(fields: dict[str, Json]) -> dict[str, Json]:
    return {key: value for key, value in fields.items() if value is not None}


def _second(wall: float) -> str:
    return iso(round(wall))


def _share(covered: float) -> float:
    """Rounded, but never to all or to nothing."""
    return min(0.999, max(0.001, round(covered, 3))) if 0 < covered < 1 - 1e-9 else round(covered)


def _brief(value: Json) -> Json:
    """A value in few tokens. A number keeps six digits, and at least two decimals."""
    if type(value) is not float:
        return abridged(value, _LONGEST_VALUE)
    return round(value, 2) if abs(value) >= 10_000 else float(f"{value:.6g}")
