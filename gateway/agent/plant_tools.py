"""Built-in tools that look at the plant: values now, their recent past, and recent writes."""

import asyncio
import math
import statistics
from typing import TYPE_CHECKING

from connectors.contract import Json
from gateway.agent.builtin import count_input, inputs, reading_tool, text_input
from gateway.agent.searching import summarise
from gateway.core.calls import Function
from gateway.core.clock import Clock, iso
from gateway.core.failure import Failure
from gateway.core.message import plain
from gateway.core.selection import Selection
from gateway.tags.table import TagTable

if TYPE_CHECKING:
    from gateway.writes.executor import Executor

TOOL_NAMES = ("current_values", "tag_history", "tag_statistics", "recent_writes")
MOST_TAGS = 1000
_MOST_POINTS = 200
_TAGS_BETWEEN_PAUSES = 1000


class PlantTools:
    def __init__(self, tags: TagTable, executor: "Executor", clock: Clock) -> None:
        self._tags = tags
        self._executor = executor
        self._clock = clock

    def tools(self) -> list[Function]:
        current, history, summary, writes = TOOL_NAMES
        selectors = {"type": "array", "items": text_input("A name, or a glob such as oven.*"), "maxItems": 20}
        seconds = count_input("How far back to look. The default is 3600.", 1)
        span = inputs("tag", tag=text_input("The tag's name."), seconds=seconds)
        function = text_input("Only those of this function.")
        return [
            reading_tool(
                current,
                "The value, quality, unit and time of tags now. Without `tags`, all of them.",
                inputs(tags=selectors),
                self._current,
            ),
            reading_tool(
                history,
                "A numeric tag's recent [time, value] points, oldest first. A null value is a bad sample.",
                span,
                self._history,
            ),
            reading_tool(
                summary,
                "Min, max, mean, deviation and slope of the points in a numeric tag's recent history.",
                span,
                self._statistics,
            ),
            reading_tool(
                writes,
                "The latest proposed writes, newest first, and what became of each.",
                inputs(function=function, limit=count_input("How many. The default is 10.", 1, 50)),
                self._writes,
            ),
        ]

    async def _current(self, tags: list[str] | None = None) -> Json:
        selection, found = Selection(tags or ["*"]), []
        for number, sample in enumerate(list(self._tags), start=1):
            if sample.tag in selection:
                found.append(sample)
            if number % _TAGS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
        if not found:
            raise Failure("NOT_FOUND", "no tag matches; try a glob such as *temp*")
        if len(found) > MOST_TAGS:
            examples = ", ".join(sample.tag.name for sample in found[:: len(found) // 10])
            problem = f"{len(found)} tags match, such as {examples}; ask for at most {MOST_TAGS}"
            raise Failure("INVALID_INPUT", problem)
        return [plain(sample) for sample in found]

    async def _history(self, tag: str, seconds: int = 3600) -> Json:
        about, points = self._points(tag, seconds)
        stride = math.ceil(len(points) / _MOST_POINTS) or 1
        shown = [[iso(round(time, 3)), value] for time, value in points[::-stride][::-1]]
        return about | {"points": shown, "thinnedFrom": len(points)}

    async def _statistics(self, tag: str, seconds: int = 3600) -> Json:
        about, points = self._points(tag, seconds)
        good = {time: value for time, value in points if value is not None and abs(value) < 1e100}
        if points:
            about |= {"start": iso(points[0][0]), "end": iso(points[-1][0])}
        if len(good) > 1:
            about["slopePerMinute"] = 60 * statistics.linear_regression(list(good), list(good.values())).slope
        return about | summarise([value for _, value in points])

    def _points(self, tag: str, seconds: int) -> tuple[dict[str, Json], list[tuple[float, float | None]]]:
        sample = self._tags.get(tag)
        if sample is None:
            raise Failure("NOT_FOUND", f"there is no tag {tag!r}")
        since, points = self._clock.now().wall - seconds, self._tags.history(tag)
        # A steady tag sends nothing, so its last point still stands.
        recent = [point for point in points if point[0] >= since] or points[-1:]
        return {"tag": tag, "unit": sample.tag.unit}, recent

    async def _writes(self, function: str | None = None, limit: int = 10) -> Json:
        writes = await self._executor.list(function=function, limit=limit)
        return [write.for_model() for write in writes]
