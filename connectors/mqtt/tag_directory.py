"""Which entries a topic belongs to, and the one Tag object of each tag."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import msgspec

from connectors.contract import Tag
from connectors.mqtt import topics
from connectors.mqtt.payloads import Dropped
from connectors.mqtt.settings import MqttTag

MAX_NAME_LENGTH = 1024


class TagDirectory:
    def __init__(self, entries: Mapping[str, MqttTag], family_limit: int) -> None:
        self.entries = entries
        self.is_due_a_sweep = False
        self._sweep_every = max(1, family_limit // 10)
        self._new_members = 0
        self._tags: dict[str, Tag] = {}
        self._member_addresses: dict[str, str] = {}
        """For members named ADDRESS.FIELD, since either half may hold dots."""
        self._declared = {name: entry for entry, tag in entries.items() for name in tag.names(entry)}
        self._exact: dict[str, list[str]] = defaultdict(list)
        self._wild: topics.FilterTree[tuple[int, str]] = topics.FilterTree()
        for position, (entry, settings) in enumerate(entries.items()):
            if topics.has_wildcard(pattern := settings.pattern):
                self._wild.add(pattern, (position, entry))
            else:
                self._exact[pattern].append(entry)

    def matching(self, address: str) -> list[str]:
        """Fixed entries, then families in the order of the config."""
        return [
            *self._exact.get(address, ()),
            *(entry for _, entry in sorted(self._wild.overlapping(address))),
        ]

    def tag(self, entry: str, address: str, field: str | None, unit: str | None = None) -> Tag | None:
        """Find or make a tag. None if another entry has the name. Raises Dropped if the name is too long."""
        settings = self.entries[entry]
        tag = settings.tag(entry, address, field)
        if known := self._tags.get(tag.name):
            return known if known.entry == entry else None
        if settings.is_family:
            if tag.name in self._declared:  # whoever publishes to a family must not pose as a declared tag
                return None
            if len(tag.name) > MAX_NAME_LENGTH:
                raise Dropped("name too long", f"a tag's name has at most {MAX_NAME_LENGTH} characters")
            self._new_members += 1
            self.is_due_a_sweep = self._new_members >= self._sweep_every
            if field is not None:
                self._member_addresses[tag.name] = address
        if unit and not tag.unit:
            tag = msgspec.structs.replace(tag, unit=unit)
        self._tags[tag.name] = tag
        return tag

    def sweep(self, is_held: Callable[[Tag], bool]) -> set[str]:
        """Drop the members that the gateway has forgotten or never heard, and return their addresses."""
        self._new_members, self.is_due_a_sweep = 0, False
        gone = [name for name, tag in self._tags.items() if name not in self._declared and not is_held(tag)]
        for name in gone:
            del self._tags[name]
        return {self._member_addresses.pop(name, name) for name in gone}

    def origin(self, name: str) -> tuple[str, str, str | None] | None:
        """A tag's entry, its topic or Sparkplug address, and its field or metric. None if never seen."""
        if entry := self._declared.get(name):
            settings = self.entries[entry]
            return entry, settings.address, name[len(entry) + 1 :] if settings.fields else settings.metric
        if member := self._tags.get(name):
            address = self._member_addresses.get(name, name)
            return member.entry, address, None if address == name else name[len(address) + 1 :]
        return None
