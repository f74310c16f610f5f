"""Fills in a template for each message of the stream lane, as for a topic or the key of a group."""

from connectors.contract import Sample, Tag
from gateway.core.clock import Instant
from gateway.core.expressions import Template
from gateway.core.message import TRIGGER, Message
from gateway.core.sandbox import TagLookup

MOST_TAGS = 100_000
LONGEST_TEXT = 256


class MessageText:
    """A template, worked out once if it is constant, and once for each tag if it depends on no more."""

    def __init__(self, template: Template, tags: TagLookup) -> None:
        self._template, self._tags = template, tags
        self._is_constant, self._is_fixed_by_tag = template.is_constant, template.is_fixed_by_tag
        self._around_name = template.around_tag_name
        """The usual topic or key is quick to put together, so it takes no memory for each tag."""
        self._known: dict[Tag | None, str] = {}

    def of(self, message: Message, now: Instant) -> str:
        """Raises Failure."""
        if self._is_constant:
            tag = None
        elif self._is_fixed_by_tag and type(message.result) is Sample:  # only a trigger gives one
            tag = message.result.tag
        elif self._is_fixed_by_tag and (first := message.find(TRIGGER)) and type(first.result) is Sample:
            tag = first.result.tag
        else:
            return self._template.text(message, self._tags, now=now)
        if self._around_name and tag:
            before, after = self._around_name
            return before + tag.name + after
        text = self._known.get(tag)
        if text is None:
            text = self._template.text(message, self._tags, now=now)
            if len(self._known) == MOST_TAGS:  # which also lets go of tags that are no more
                self._known.clear()
            if len(text) <= LONGEST_TEXT:
                self._known[tag] = text
        return text
