"""Finds the tags that a question to history names, or says why there is no such tag."""

import difflib
from collections.abc import Callable, Iterable, Sequence

from connectors.contract import Sample
from gateway.core.failure import Failure
from gateway.core.selection import Selection, is_glob
from gateway.history.answers import StoredTag
from gateway.history.queries import History

_MOST_COMPARED = 2000
"""Looking for a misspelt name among more would hold up the stream lane."""


class TagLookup:
    """It knows the tags in history, and those of the config that history has nothing of yet."""

    def __init__(self, history: History, current: Callable[[str], Sample | None]) -> None:
        self.history = history
        self.excluded = Selection(())
        self._current = current

    def is_excluded(self, name: str) -> bool:
        sample = self._current(name)
        return sample.tag in self.excluded if sample else self.excluded.has_name(name)

    async def named(self, name: str) -> StoredTag:
        """Raises Failure."""
        if stored := await self.history.tag(name):
            return stored
        if self.is_excluded(name):
            raise Failure("NOT_FOUND", f"{name:.200} has no history, since history.exclude leaves it out")
        if sample := self._current(name):
            return StoredTag(name, sample.tag.entry, sample.tag.unit)
        known = [tag.name for tag in (await self.history.tags())[:_MOST_COMPARED]]
        hint = "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(name[:200], known, 1))
        raise Failure("NOT_FOUND", f"there is no tag {name!r:.200}{hint}")

    async def matching(self, selectors: Iterable[str], most: int) -> list[StoredTag]:
        """The tags of names, globs and families, in that order. Raises Failure if one of them gives none."""
        found = {tag.name: tag for selector in selectors for tag in await self._selected(selector)}
        if len(found) > most:
            examples = ", ".join(list(found)[:3])
            raise Failure(
                "INVALID_INPUT", f"{len(found)} tags match, such as {examples}; ask for up to {most}"
            )
        return list(found.values())

    async def _selected(self, selector: str) -> Sequence[StoredTag]:
        if stored := await self.history.tag(selector):
            return [stored]
        selection = Selection([selector])
        tags = await self.history.tags()
        if found := [tag for tag in tags if tag.entry == selector or selection.has_name(tag.name)]:
            return found
        if is_glob(selector) and not self.is_excluded(selector):
            raise Failure("NOT_FOUND", f"no tag in history matches {selector!r:.200}")
        return [await self.named(selector)]
