"""Topic names and filters, as MQTT defines them."""

import re
from collections.abc import Iterable
from itertools import zip_longest
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_TOPIC_BYTES = 65_535
MAX_TOPIC_LEVELS = 200  # Mosquitto closes the link on a deeper topic
WILDCARDS = ("+", "#")
SPARKPLUG = "spBv1.0"

# A broker may close the link on a control character, a surrogate or a Unicode non-character.
_FORBIDDEN = re.compile(
    "[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef"
    + "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
    + "]"
)


def is_sparkplug(topic: str) -> bool:
    """A host's STATE message is in the same namespace, but is plain JSON."""
    return topic.startswith(f"{SPARKPLUG}/") and not topic.startswith(f"{SPARKPLUG}/STATE/")


def has_wildcard(topic_filter: str) -> bool:
    return "+" in topic_filter or "#" in topic_filter


def _text_objection(text: str) -> str | None:
    if not text:
        return "a topic cannot be empty"
    if not text.isprintable() and (found := _FORBIDDEN.search(text)):  # the first test is far quicker
        return f"a topic cannot contain the character U+{ord(found[0]):04X}"
    if len(text.encode()) > MAX_TOPIC_BYTES:
        return f"a topic cannot be longer than {MAX_TOPIC_BYTES:,} bytes"
    if text.count("/") >= MAX_TOPIC_LEVELS:
        return f"a topic cannot have more than {MAX_TOPIC_LEVELS} levels"
    return None


def publish_objection(topic: str) -> str | None:
    """Why nothing can be published to this topic, if nothing can."""
    if has_wildcard(topic):
        return "a topic to publish to cannot contain the wildcards + and #"
    return _text_objection(topic)


def filter_objection(topic_filter: str) -> str | None:
    """Why this is not a topic filter, if it is not."""
    if has_wildcard(topic_filter):
        levels = topic_filter.split("/")
        if any(has_wildcard(level) and level not in WILDCARDS for level in levels):
            return "+ and # stand for whole levels, as in plant/+/temp or plant/#"
        if "#" in levels[:-1]:
            return "# can only be the last level; use + for one level in the middle"
    return _text_objection(topic_filter)


def _kept_apart(first: str, second: str) -> bool:
    """A leading wildcard does not reach the broker's own topics, which start with $."""
    if second.startswith("$"):
        return first.startswith(WILDCARDS)
    return first.startswith("$") and second.startswith(WILDCARDS)


def covers(wide: str, narrow: str) -> bool:
    """Whether `wide` matches every topic that `narrow` does."""
    if _kept_apart(wide, narrow):
        return False
    for ours, theirs in zip_longest(wide.split("/"), narrow.split("/")):
        if ours == "#":
            return True
        if theirs in (None, "#") or ours not in ("+", theirs):
            return False
    return True


def matches(topic_filter: str, topic: str) -> bool:
    if topic_filter.endswith("/#") and "+" not in topic_filter:  # the usual filter needs no splitting
        return f"{topic}/".startswith(topic_filter[:-1])
    return covers(topic_filter, topic)


def could_start(topic_filter: str, start: str) -> bool:
    """Whether some topic that starts with this text matches."""
    *whole, begun = start.split("/")
    levels = topic_filter.split("/")
    for index, level in enumerate(levels):
        if level == "#":
            return True
        if index == len(whole):
            return level == "+" or level.startswith(begun)
        if level not in ("+", whole[index]):
            return False
    return False


def overlaps(filter_a: str, filter_b: str) -> bool:
    """Whether some topic matches both."""
    if _kept_apart(filter_a, filter_b):
        return False
    for pair in zip_longest(filter_a.split("/"), filter_b.split("/")):
        if "#" in pair:
            return True
        if None in pair or (pair[0] != pair[1] and "+" not in pair):
            return False
    return True


class FilterTree(Generic[T]):
    """Values kept under filters, and found at a cost that does not grow with their number."""

    def __init__(self) -> None:
        self._children: dict[str, FilterTree[T]] = {}
        self._here: list[tuple[str, T]] = []

    def add(self, topic_filter: str, value: T) -> None:
        node = self
        for level in topic_filter.split("/"):
            node = node._children.get(level) or node._children.setdefault(level, FilterTree())
        node._here.append((topic_filter, value))  # noqa: SLF001

    def overlapping(self, topic_filter: str) -> list[T]:
        """The values whose filters share a topic with this filter. Of a topic: those that match it."""
        found: list[tuple[str, T]] = []
        self._collect(topic_filter.split("/"), found)
        return [value for kept, value in found if not _kept_apart(kept, topic_filter)]

    def _collect(self, levels: list[str], found: list[tuple[str, T]]) -> None:
        children = self._children
        if "#" in children:
            found += children["#"]._here  # noqa: SLF001
        if not levels or levels[0] == "#":
            found += self._here
        if levels:
            rest = levels if levels[0] == "#" else levels[1:]
            for key in children if levels[0] in WILDCARDS else (levels[0], "+"):
                if key in children and key != "#":
                    children[key]._collect(rest, found)  # noqa: SLF001


def _widen(filter_a: str, filter_b: str) -> str:
    """The narrowest filter that covers two overlapping ones."""
    levels: list[str] = []
    for pair in zip_longest(filter_a.split("/"), filter_b.split("/")):
        if "#" in pair:
            return "/".join([*levels, "#"])
        levels.append(pair[0] if pair[0] == pair[1] else "+")
    return "/".join(levels)


def tree_of(filters: Iterable[str]) -> FilterTree[str]:
    tree: FilterTree[str] = FilterTree()
    for topic_filter in set(filters):
        tree.add(topic_filter, topic_filter)
    return tree


def disjoint(filters: Iterable[str]) -> list[str]:
    """Filters that cover these and share no topic, since a broker may send one copy for each match."""
    unique = dict.fromkeys(filters)
    waiting = [topic_filter for topic_filter in unique if has_wildcard(topic_filter)]
    tree: FilterTree[str] = FilterTree()
    chosen: set[str] = set()
    while waiting:
        candidate = waiting.pop()
        if rival := next((other for other in tree.overlapping(candidate) if other in chosen), None):
            chosen.remove(rival)
            waiting.append(_widen(candidate, rival))
        else:
            chosen.add(candidate)
            tree.add(candidate, candidate)
    exact = [topic for topic in unique if not has_wildcard(topic)]
    return sorted(chosen) + [topic for topic in exact if not (chosen and tree.overlapping(topic))]
