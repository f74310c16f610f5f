"""Built-in tools that look at the plant: values now, and recent writes."""

import asyncio

from connectors.contract import Json, Sample
from gateway.agent.builtin import count_input, inputs, reading_tool, text_input
from gateway.agent.plant_view import PlantView, ViewOf
from gateway.agent.write_log import WriteLog
from gateway.core.calls import Function
from gateway.core.clock import Clock
from gateway.core.failure import Failure
from gateway.core.message import plain
from gateway.core.selection import Selection
from gateway.tags.table import TagTable

TOOL_NAMES = ("current_values", "recent_writes")
MOST_TAGS = 1000
_TAGS_BETWEEN_PAUSES = 1000


class PlantTools:
    """Answers a model's questions about tags and writes, within its caller's view of the plant."""

    def __init__(self, tags: TagTable, writes: WriteLog, clock: Clock, view_of: ViewOf) -> None:
        self._tags = tags
        self._write_log = writes
        self._clock = clock
        self._view_of = view_of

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
                self._view_of,
            ),
            reading_tool(
                writes,
                "The latest proposed writes, newest first, and what became of each.",
                inputs(function=function, limit=count_input("How many. The default is 10.", 1, 50)),
                self._writes,
                self._view_of,
            ),
        ]

    async def _current(self, view: PlantView, tags: list[str] | None = None) -> Json:
        selection, found = Selection(tags or ["*"]), []
        for number, sample in enumerate(list(self._tags), start=1):
            if sample.tag in selection and view.shows(sample.tag.name, sample.tag.entry):
                found.append(sample)
            if number % _TAGS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
        if not found:
            raise Failure("NOT_FOUND", "no tag that you may see matches; try a glob such as *temp*")
        if len(found) > MOST_TAGS:
            examples = ", ".join(sample.tag.name for sample in found[:: len(found) // 10])
            problem = f"{len(found)} tags match, such as {examples}; ask for at most {MOST_TAGS}"
            raise Failure("INVALID_INPUT", problem)
        now = self._clock.now()
        return [plain(self._tags.as_heard(sample, now)) | self._description_of(sample) for sample in found]

    def _description_of(self, sample: Sample) -> dict[str, str]:
        settings = self._tags.settings.get(sample.tag.entry)
        return {"description": settings.description} if settings and settings.description else {}

    async def _writes(self, view: PlantView, function: str | None = None, limit: int = 10) -> Json:
        writes = await self._write_log.list(function=function, limit=limit, made_by=view.writers)
        return [write.for_model() for write in writes]
