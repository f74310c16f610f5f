"""Searching tags by name, without going through all of them for every look at the page."""

from functools import lru_cache

from gateway.core.selection import Selection, is_glob
from gateway.tags.table import TagTable

SEARCHES_KEPT = 16


class TagIndex:
    def __init__(self, tags: TagTable) -> None:
        self._tags = tags
        self._revision = -1
        self._names: list[str] = []
        self._matches = lru_cache(SEARCHES_KEPT)(self._search)

    def find(self, search: str) -> list[str]:
        """In order: the names that hold every word of `search` in any case, or that it matches as a glob."""
        if self._revision != self._tags.revision:
            self._revision = self._tags.revision
            self._names = sorted(sample.tag.name for sample in self._tags)
            self._matches.cache_clear()
        return self._matches(search.strip().lower())

    def _search(self, search: str) -> list[str]:
        if is_glob(search):
            glob = Selection([search])
            return [name for name in self._names if glob.has_name(name.lower())]
        names = self._names
        for word in set(search.split()):
            names = [name for name in names if word in name.lower()]
        return names
