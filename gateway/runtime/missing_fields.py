"""Tells people of a tag that has stopped coming in its topic's messages, and so keeps its last value.

The device may have renamed the field, or may send only what has changed. Nothing tells those apart, so the
tag stays good: a steady one that turned bad would silence its alarms. The messages themselves are not
looked at, only when each tag last had a sample.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from gateway.core.clock import Instant, iso
from gateway.notify.losses import Loss, LossReports
from gateway.tags.table import TagState, TagTable
from gateway.triggers.tagged import some_of

ROUND_EVERY = 15.0
ENOUGH = 4
"""Rounds with new messages in which a tag must have come, and then in which it must have stayed away."""
MOST_WATCHED = 20_000
_STEPS_A_LOOK = 1_000
"""So that a round of many tags holds up no samples."""
_MISSING = Loss("problem", "Missing fields", "tag", "no longer in the messages")


class _Field:
    """Whether one tag comes in every message of its topic."""

    __slots__ = ("absences", "compared", "is_settled", "presences", "state")

    def __init__(self, state: TagState) -> None:
        self.state = state
        self.compared = -math.inf
        """The steady time of the topic's latest message, as of the last round."""
        self.presences = self.absences = 0
        self.is_settled = False
        """Whether it is known to come and go, or people have been told."""

    def has_gone(self, latest: float) -> bool:
        """Take in when its topic last had a message. True once at most."""
        if self.is_settled or latest == self.compared or self.state.sample.quality == "bad":
            return False
        before, self.compared = self.compared, latest
        if (seen := self.state.seen.steady) == latest:
            self.presences += 1
            self.is_settled = self.absences > 0
            return False
        self.absences += 1
        is_irregular = self.presences < ENOUGH or (self.absences > 1 and seen > before)
        self.is_settled = is_irregular or self.absences == ENOUGH
        return self.is_settled and not is_irregular


class MissingFields:
    """Compares, round after round, when the tags that share a topic were last heard."""

    def __init__(self, tags: TagTable, losses: LossReports) -> None:
        self._tags, self._losses = tags, losses
        self._topics: Sequence[Sequence[_Field]] = ()
        self._revision: int | None = None
        self._round: Iterator[bool] = iter(())
        self._due = -math.inf

    def look(self, now: Instant) -> None:
        if not sum(islice(self._round, _STEPS_A_LOOK)) and now.steady >= self._due:
            self._round, self._due = self._steps_of_a_round(), now.steady + ROUND_EVERY

    def _steps_of_a_round(self) -> Iterator[bool]:
        if self._revision != self._tags.revision:
            self._revision = self._tags.revision
            yield from self._steps_of_grouping()
        gone = []
        for fields in self._topics:
            latest = max(each.state.seen.steady for each in fields)
            gone += [each.state for each in fields if each.has_gone(latest)]
            yield from (True for _ in fields)
        if gone := [state for state in gone if self._tags.holds(state) and not self._tags.max_age(state)]:
            self._losses.add(_MISSING, _in_words(gone), len(gone))

    def _steps_of_grouping(self) -> Iterator[bool]:
        entries, readers = self._tags.settings, Counter[tuple[str, str | None]]()
        for entry in entries.values():
            readers[entry.connection, entry.topic_filter] += 1
            yield True
        known = {each.state: each for fields in self._topics for each in fields}
        by_topic, room = defaultdict(list), MOST_WATCHED
        for state in list(self._tags.states()):
            tag = state.sample.tag
            own = entries.get(tag.entry)
            is_plain = own and own.topic_filter and not own.is_told_on_connecting
            if own and is_plain and (own.shares_messages or readers[own.connection, own.topic_filter] > 1):
                topic = own.connection, own.place(tag.entry, tag.name).address
                by_topic[topic].append(known.get(state) or _Field(state))
                if not (room := room - 1):
                    break
            yield True
        self._topics = [fields for fields in by_topic.values() if len(fields) > 1]


def _in_words(gone: Sequence[TagState]) -> str:
    names = some_of(state.sample.tag.name for state in gone)
    return (
        f"The messages that used to hold {names} have come without since {iso(round(gone[0].seen.wall))}, "
        "so the last value still counts. That is right if the device sends only what has changed. "
        "If it has renamed or dropped the field, correct the path. With a maxAge the tag would turn bad."
    )
