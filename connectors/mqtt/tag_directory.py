"""Finds the entries that a topic belongs to, and keeps the one Tag object of each tag."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping

import msgspec

from connectors.contract import Tag, TagChange
from connectors.mqtt import topics
from connectors.mqtt.payloads import Dropped
from connectors.mqtt.tag_settings import MqttTag
from connectors.settings import entries_naming

MAX_NAME_LENGTH = 1024


class TagDirectory:
    """Makes each tag when its topic is first heard, and drops those that the gateway forgets."""

    def __init__(self, entries: Mapping[str, MqttTag], family_limit: int) -> None:
        self.is_due_a_sweep = False
        self._family_limit = family_limit
        self._sweep_every = max(1, family_limit // 10)
        self._new_members = 0
        self._tags: dict[str, Tag] = {}
        self._member_addresses: dict[str, str] = {}
        """For members whose name is more than their address, since either half may hold dots."""
        self._keyed_topics: dict[str, dict[str, Tag]] = {}
        """The members that each has named since its last garbled payload."""
        self._index(entries)

    def retag(self, change: TagChange) -> set[str]:
        """Forget the tags that leave, and members whose name is now another's. Returns their addresses."""
        self._index(change.entries)
        gone = [
            name
            for name, tag in self._tags.items()
            if tag.entry in change.leaving
            or (self._declarer(name) or self._keyed_owner(name)) in change.coming
        ]
        return self._forget(gone)

    def _index(self, entries: Mapping[str, MqttTag]) -> None:
        self.entries = entries
        self._fields = {
            name: entry for entry, tag in entries.items() if tag.fields for name in tag.names(entry)
        }
        """The entry of each declared tag that is a field. Any other has its entry's name."""
        self._wild: topics.FilterTree[tuple[int, str]] = topics.FilterTree()
        fixed = []
        for position, (entry, settings) in enumerate(entries.items()):
            if topics.has_wildcard(pattern := settings.pattern):
                self._wild.add(pattern, (position, entry))
            else:
                fixed.append(entry)
        self._fixed = sorted(fixed, key=lambda entry: entries[entry].pattern)
        self._topics = [entries[entry].pattern for entry in self._fixed]
        """The entries that have one topic each, and those topics, in order. A dict takes twice the memory."""

    def matching(self, address: str) -> list[str]:
        """Fixed entries, then families, each in the order of the config."""
        fixed = self._fixed[self._places_of(address)]
        return fixed + [entry for _, entry in sorted(self._wild.overlapping(address))]

    def shared_text(self, topic: str) -> str:
        """The config's own copy of a topic, if it has one, so that no second copy is kept."""
        return next(iter(self._topics[self._places_of(topic)]), topic)

    def _places_of(self, topic: str) -> slice:
        return slice(bisect_left(self._topics, topic), bisect_right(self._topics, topic))

    def tag(self, entry: str, address: str, field: str | None, unit: str | None = None) -> Tag | None:
        """Find or make a tag. None if another entry has the name. Raises Dropped if it is no usable name."""
        settings = self.entries[entry]
        tag = settings.tag(entry, address, field)
        if known := self._tags.get(tag.name):
            if known.entry == entry and self._member_addresses.get(tag.name, address) != address:
                raise Dropped("name taken", f"another topic gives a tag named {tag.name:.200}")
            return known if known.entry == entry else None
        if settings.is_family:
            # Whoever publishes to a family must not pose as a declared tag, or as one of a keyed family.
            if self._declarer(tag.name) or self._keyed_owner(tag.name) not in (None, entry):
                return None
            if len(tag.name) > MAX_NAME_LENGTH:
                raise Dropped("name too long", f"a tag's name has at most {MAX_NAME_LENGTH} characters")
            self._count_new_member()
            if field is not None:
                self._member_addresses[tag.name] = address
        if unit and not tag.unit:
            tag = msgspec.structs.replace(tag, unit=unit)
        self._tags[tag.name] = tag
        return tag

    def keyed_tags(self, entry: str, topic: str, key: str) -> list[Tag | None]:
        """The tag of one key, or one for each of the entry's fields."""
        members = [f"{key}.{field}" for field in self.entries[entry].fields] or [key]
        tags = [self.tag(entry, topic, member) for member in members]
        self._keyed_topics.setdefault(topic, {}).update((tag.name, tag) for tag in tags if tag)
        return tags

    def take_tags_of(self, topic: str) -> list[Tag]:
        """The known tags of a plain topic. A keyed member is given once, until `keyed_tags` finds it anew."""
        tags = list(self._keyed_topics.pop(topic, {}).values())
        for entry in self.matching(topic):
            settings = self.entries[entry]
            for field in () if settings.key_path or settings.is_sparkplug else settings.fields or (None,):
                known = self._tags.get(settings.tag(entry, topic, field).name)
                if known and known.entry == entry:
                    tags.append(known)
        return tags

    def expect_keys(self, topic: str) -> None:
        """Note a topic whose payloads name its tags, so that a sweep returns it if they name none."""
        self._keyed_topics.setdefault(topic, {})
        self._count_new_member()

    def _count_new_member(self) -> None:
        """The gateway forgets nothing until a family is full, so until then a sweep would be wasted."""
        self._new_members += 1
        may_be_full = len(self._tags) + len(self._keyed_topics) >= self._family_limit
        self.is_due_a_sweep = may_be_full and self._new_members >= self._sweep_every

    def _declarer(self, name: str) -> str | None:
        """The entry that lists a tag of this name, if any does."""
        settings = self.entries.get(name)
        return name if settings and name in settings.names(name) else self._fields.get(name)

    def _keyed_owner(self, name: str) -> str | None:
        for entry in entries_naming(name):
            settings = self.entries.get(entry)
            if settings and settings.name_prefix(entry) == f"{entry}." and settings.may_give(entry, name):
                return entry
        return None

    def sweep(self, is_held: Callable[[Tag], bool]) -> set[str]:
        """Drop the members that the gateway has forgotten or never heard, and return their addresses."""
        self._new_members, self.is_due_a_sweep = 0, False
        gone = [name for name, tag in self._tags.items() if not (is_held(tag) or self._declarer(name))]
        addresses = self._forget(gone)
        addresses |= self._keyed_topics.keys() - self._member_addresses.values()
        self._keyed_topics = {topic: members for topic, members in self._keyed_topics.items() if members}
        return addresses

    def _forget(self, names: list[str]) -> set[str]:
        for name in names:
            del self._tags[name]
            self._keyed_topics.get(self._member_addresses.get(name, ""), {}).pop(name, None)
        return {self._member_addresses.pop(name, name) for name in names}

    def origin(self, name: str) -> tuple[MqttTag, str, str | None] | None:
        """A tag's entry, its topic or Sparkplug address, and its key, field or metric. None if never seen."""
        if entry := self._declarer(name):
            settings = self.entries[entry]
            return settings, settings.address, name[len(entry) + 1 :] if settings.fields else settings.metric
        if member := self._tags.get(name):
            settings, address = self.entries[member.entry], self._member_addresses.get(name)
            if address is None:
                return settings, name, None
            return settings, address, name[len(settings.tag(member.entry, address).name) + 1 :]
        return None
