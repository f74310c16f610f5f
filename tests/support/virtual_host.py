"""The host of a trigger or a stream node, on a virtual clock."""

from collections import Counter
from unittest.mock import Mock

from connectors.contract import Sample, Tag
from gateway.core.clock import Instant
from gateway.core.message import TRIGGER, plain
from gateway.core.tag_problem import TagProblem
from gateway.core.timers import Timers
from gateway.tags.clocks import Clocks, ClockSaver
from gateway.tags.table import NEVER_HEARD
from gateway.triggers.catalog import TRIGGER_TYPES

MIDNIGHT = 1_767_225_600.0
"""1 January 2026, in UTC."""


class VirtualHost:
    """Records what is emitted and dropped. Time moves only with `advance`."""

    pipeline = "test"

    def __init__(self, name=TRIGGER, wall=MIDNIGHT, leads_to_run=False):
        self.name = name
        self.leads_to_run = leads_to_run
        self.runs_started = 0
        self.problems = []
        self.unusable = TagProblem(self.problems.append, self.at)
        self.now = Instant(wall, 1000.0)
        self.step = None
        self.messages = []
        self.drops = Counter()
        self.told = []
        self.dirty = set()
        self.disk = {}
        self.log = []
        self._has_logged = False
        self.is_link_down = False
        self.tags = {}
        self.declared = {}
        self.clocks = Clocks(self.tag_settings)
        self.clock_of = self.clocks.of
        self.clock_saver = ClockSaver(self.clocks, Mock())
        self._down = 0.0
        self._timers = Timers()
        self._receivers = {}

    def tag(self, name, /):
        return self.tags.get(name)

    def tag_settings(self, name, /):
        return self.declared.get(name)

    def is_member(self, tag, /):
        return tag.name != tag.entry

    def emit(self, message, now):
        self.messages.append(message)
        self.runs_started += self.leads_to_run and not message.origin.retained

    def at(self, steady, callback):
        return self._timers.at(steady, callback)

    def drop(self, reason, count=1):
        self.drops[reason] += count

    def lose(self, reason, detail):
        self.drop(reason)
        self.told.append(detail)

    def changed(self, key):
        self.dirty.add(key)

    def changed_lazily(self, key, now):
        self.dirty.add(key)

    def logged(self):
        self._has_logged = True

    def paused(self, tags, now):
        pass

    def commit_before_forwarding(self):
        pass

    def downtime(self, now):
        return self._down

    def advance(self, seconds):
        """Ring each timer at its own time."""
        end = self.now.steady + seconds
        while self._timers.next_due <= end:
            self._move_to(max(self._timers.next_due, self.now.steady))
            self._timers.run_due(self.now)
        self._move_to(end)

    def _move_to(self, steady):
        elapsed = steady - self.now.steady
        self._down += elapsed if self.is_link_down else 0.0
        self.now = Instant(self.now.wall + elapsed, steady, self.now.boot)

    def set_clock(self, by):
        self.now = Instant(self.now.wall + by, self.now.steady, self.now.boot)

    def take(self):
        """The results emitted since the last call, as JSON."""
        messages, self.messages = self.messages, []
        return [plain(message.result) for message in messages]

    def commit(self):
        """Save the changed keys only, as the runtime does, and return them."""
        keys, self.dirty = self.dirty, set()
        self.disk |= {key: self.step.save(key) for key in keys}
        self.disk = {key: saved for key, saved in self.disk.items() if saved is not None}
        if self._has_logged and (entry := self.step.log_entry(as_snapshot=False)):
            self.log = [*([] if entry.is_snapshot else self.log), *filter(None, [entry.data])]
        self._has_logged = False
        return keys

    def host(self, step, tags=(), after=None, away=0.0):
        """Start a step. `after` is the place of the gateway that stopped `away` seconds ago."""
        self.step = step
        for tag in tags:
            self._admit(tag if isinstance(tag, Tag) else Tag(tag, tag))
        if after:
            after.commit()
            self.now, self.disk = after.now.after(away), dict(after.disk)
            for name in after.clocks.by_tag:
                if saved := after.clock_saver.save(name):
                    self.clock_saver.restore(name, saved, self.now)
            for key, saved in self.disk.items():
                step.restore(key, saved, self.now)
            if after.log:
                self.logged()
                step.replay(iter(after.log), self.now)
        step.start(self.now)
        return self

    def _admit(self, tag):
        self.tags[tag.name] = Sample(tag, None, "bad", self.now.wall, self.now.wall, cause=NEVER_HEARD)
        self._receivers[tag.name] = self.step.receiver(tag)

    def send(self, tag, value, quality=None, replayed=False, retained=False, initial=False, time=None):
        """Give a trigger one sample. A value of None is a bad one."""
        name = tag.name if isinstance(tag, Tag) else tag
        if name not in self.tags:
            self._admit(tag if isinstance(tag, Tag) else Tag(name, name))
        tag = tag if isinstance(tag, Tag) else self.tags[name].tag
        quality = quality or ("bad" if value is None else "good")
        wall = self.now.wall
        sample = self.tags[name] = Sample(
            tag, value, quality, time or wall, wall, replayed or retained, retained, initial=initial
        )
        self._receivers[name](sample, self.now)

    def feed(self, tag, values, every=1.0, **flags):
        for value in values:
            self.send(tag, value, **flags)
            self.advance(every)

    def explain(self):
        return self.step.explain(self.now)


def trigger_settings(config):
    return TRIGGER_TYPES[config["type"]].model_validate(config)


def triggered(config, fixed=(), after=None, away=0.0, wall=MIDNIGHT, leads_to_run=False):
    """A place with a started trigger in it. `fixed` are the tags known before their first sample."""
    host = VirtualHost(wall=wall, leads_to_run=leads_to_run)
    return host.host(trigger_settings(config).build(host), fixed, after, away)
