"""Follows the tags that feed a buffer: which group each is in, and when its held value stops being known.

A value holds until the tag's next sample. It ends sooner if that sample never reaches the group, if the tag
is forgotten or leaves the trigger, or if the gateway stops.
"""

from collections.abc import Callable
from typing import TypeAlias

from connectors.contract import Json, Sample, Tag
from connectors.values import as_text
from gateway.core.clock import Instant
from gateway.core.expressions import Expression
from gateway.core.failure import Failure
from gateway.core.message import Message, Origin
from gateway.core.selection import Selection
from gateway.core.steps import StepHost
from gateway.nodes.buffer.kept_windows import KeptWindows
from gateway.nodes.buffer.placement import Placement
from gateway.nodes.buffer.readings import source_of
from gateway.nodes.buffer.window_changes import Release, Running

NOTE_RUNNING_EVERY = 300.0
"""A crash leaves this much of a quiet window uncovered at most."""
LONGEST_RELOAD = 1.0

Group: TypeAlias = tuple[Tag | None, Json, str]
"""The tag for which it need not be worked out again, the value of `by`, and that as text."""
_ONLY_GROUP: Group = (None, None, "")


class TagFollower:
    """Finds each message's group, and ends a tag's held value when that group can no longer know it."""

    def __init__(
        self,
        kept: KeptWindows,
        by: Expression | None,
        host: StepHost,
        before_release: Callable[[str, Instant], None],
    ) -> None:
        self.tags: Selection | None = None
        """None if the buffer's messages are no samples, so that nothing holds."""
        self.reached: Origin | None = None
        """Of the last message that reached the buffer."""
        self._kept, self._by, self._host, self._before_release = kept, by, host, before_release
        self._is_fixed = by is not None and by.is_fixed_by_tag
        self._groups: dict[str, Group] = {}
        """By tag. Only with `by`."""

    def group_of(self, message: Message, now: Instant) -> Group:
        """Where a message that has reached the buffer goes. Raises Failure."""
        self.reached = message.origin
        if self._by is None:
            return _ONLY_GROUP
        sample = message.result
        if type(sample) is Sample and (group := self._groups.get(sample.tag.name)) and group[0] is sample.tag:
            return group
        try:
            key = self._by.value(message, self._host.tag, now=now)
        except Failure:
            self.release_source_of(message, now)
            raise
        group = sample.tag if self._is_fixed and type(sample) is Sample else None, key, as_text(key)
        source = source_of(message) if self.tags else None
        if source and not (source.sample and source.sample.historical):
            if self._groups.get(source.name, group)[2] != group[2]:
                self.release_source_of(message, now)
            if not source.is_outage:
                self._groups[source.name] = group
        return group

    def is_withheld(self, message: Message) -> bool:
        """Whether the trigger's latest message has failed to reach the buffer."""
        return message.origin is not self.reached

    def release_source_of(self, message: Message, now: Instant) -> None:
        """End the value of a tag whose new one its group will not be told.

        In an outage the tag stays in its group, since the backlog may show that the value ended sooner.
        """
        source = source_of(message) if self.tags else None
        if source and not (source.sample and source.sample.historical):
            self.release(source.name, now.steady - self.lateness(message, now), now, not source.is_outage)

    def lateness(self, message: Message, now: Instant) -> float:
        """How long ago a message's sample was taken, if it is part of a backlog. Otherwise 0."""
        dated = self._dated(message)
        return dated[0].lateness(dated[1], now.steady) if dated else 0.0

    def must_guess_time(self, message: Message, now: Instant) -> bool:
        """Whether a clock that was set hides how late a message is."""
        dated = self._dated(message)
        return dated is not None and dated[0].must_guess(dated[1], now.steady)

    def _dated(self, message: Message) -> tuple[Placement, Sample] | None:
        """The clock of the message's tag, if its group knows that, and its sample."""
        source = source_of(message) if self.tags else None
        if source is None or source.sample is None or source.sample.historical:
            return None
        window = self._kept.by_group.get(self._groups.get(source.name, _ONLY_GROUP)[2])
        hold = window and next(window.holds_of(source.name), window.holds.get(source.name))
        return (hold, source.sample) if hold else None

    def release(self, tag: str, steady: float, now: Instant, is_gone: bool = True) -> None:
        """A tag that `is_gone` is left out of later windows. Any other is listed in them as bad."""
        group = (self._groups.pop if is_gone else self._groups.get)(tag, _ONLY_GROUP)[2]
        windows = self._kept.by_group
        if group not in windows or not any(windows[group].holds_of(tag)):
            return
        self._before_release(group, now)
        if group in windows:
            window = self._kept.apply(group, Release(tag, steady, is_gone, is_by_outage=not is_gone), now)
            if not (window.panes or window.holds):
                self._kept.remove(group, now)

    def start(self, now: Instant) -> None:
        """Take up restored windows. Their values ended when the gateway stopped, unless it only reloaded."""
        kept = self._kept
        ran = kept.last_ran or now
        for name, window in kept.by_group.items():
            # Not through `release`: a window that fell due meanwhile must close with the value ended.
            for tag in window.sources():
                is_gone = not self._is_followed(tag) or name in kept.outdated
                if is_gone or now.least_since(ran) > LONGEST_RELOAD or self._is_bad(tag):
                    window.apply(Release(tag, ran.steady, is_gone, is_by_outage=True), now)
                if self._by and not is_gone:
                    self._groups[tag] = None, window.key, name
        for name in [name for name, window in kept.by_group.items() if not (window.panes or window.holds)]:
            kept.remove(name, now)
        if kept.by_group:
            kept.edited(now)
        self._tell_windows(now)
        self._host.at(now.steady + NOTE_RUNNING_EVERY, self._note_running)

    def review(self, now: Instant) -> None:
        """After a reload that left the buffer as it was, but perhaps not its trigger or its tags."""
        for window in list(self._kept.by_group.values()):
            for tag in window.sources():
                if not self._is_followed(tag):
                    self.release(tag, now.steady, now)
                elif self._is_bad(tag):
                    self.release(tag, now.steady, now, is_gone=False)
        self._tell_windows(now)

    def _tell_windows(self, now: Instant) -> None:
        for window in self._kept.by_group.values():
            if window.follows_tags != (self.tags is not None):
                window.follows_tags = not window.follows_tags
                self._kept.edited(now)

    def _is_followed(self, tag: str) -> bool:
        sample = self._host.tag(tag)
        return sample is not None and self.tags is not None and sample.tag in self.tags

    def _is_bad(self, tag: str) -> bool:
        sample = self._host.tag(tag)
        return sample is None or sample.quality == "bad"

    def _note_running(self, now: Instant) -> None:
        self._host.at(now.steady + NOTE_RUNNING_EVERY, self._note_running)
        for name, window in self._kept.by_group.items():
            if window.panes and window.holds:
                self._kept.apply(name, Running(), now)
                return
