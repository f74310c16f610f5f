"""Built-in tools that look at the plant: values now, and recent writes."""

import asyncio
from typing import TYPE_CHECKING

from connectors.contract import Json
from gateway.agent.builtin import count_input, inputs, reading_tool, text_input
from gateway.core.calls import Function
from gateway.core.failure import Failure
from gateway.core.message import plain
from gateway.core.selection import Selection
from gateway.tags.table import TagTable

if TYPE_CHECKING:
    from gateway.writes.executor import Executor

TOOL_NAMES = ("current_values", "recent_writes")
MOST_TAGS = 1000
_TAGS_BETWEEN_PAUSES = 1000


class PlantTools:
    def __init__(self, tags: TagTable, executor: "Executor") -> None:
        self._tags = tags
        self._executor = executor

    def tools(self) -> list[Function]:
        current, writes = TOOL_NAMES
        selectors = {"type": "array", "items": text_input("A name, or a glob such as oven.*"), "maxItems": 20}
        function = text_input("Only those of this function.")
        return [
            reading_tool(
                current,
                "The value, quality, unit and time of tags now. Without `tags`, all of them.",
                inputs(tags=selectors),
                self._current,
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

    async def _writes(self, function: str | None = None, limit: int = 10) -> Json:
        writes = await self._executor.list(function=function, limit=limit)
        return [write.for_model() for write in writes]
