"""A buffer behind a `sample` trigger, on a virtual clock, with a gateway that can stop and crash."""

from types import SimpleNamespace

from connectors.contract import Sample, Tag
from gateway.core.clock import Instant
from gateway.core.message import Message
from gateway.core.selection import Selection
from gateway.nodes.buffer.settings import BufferSettings
from support.virtual_host import MIDNIGHT, VirtualHost


class FedBuffer(VirtualHost):
    is_relayed = True

    def __init__(self, wall=MIDNIGHT, units=None, **settings):
        super().__init__("window", wall)
        self.settings = BufferSettings.model_validate({"type": "buffer", **settings})
        self.units = units or {}
        self._known = {}
        self._begin()

    def _begin(self):
        self._timers.cancel_those_of([None])
        self.step = self.settings.build(self, SimpleNamespace(clock=SimpleNamespace(now=lambda: self.now)))
        self.step.follow(Selection(["*"]))
        if self.log:
            self.logged()
            self.step.replay(iter(self.log), self.now)
        self.step.start(self.now)

    def send(self, name, value, quality=None, age=0.0, withheld=False, **flags):
        """`withheld` is what a `condition` before the buffer does."""
        tag = Tag(name, name, self.units.get(name), {"line": name[0]}, is_relayed=self.is_relayed)
        tag = self._known.setdefault(name, tag)
        quality, wall = quality or ("bad" if value is None else "good"), self.now.wall
        flags["replayed"] = any(flags.get(flag) for flag in ("replayed", "retained", "historical"))
        sample = Sample(tag, value, quality, wall - age, wall, **flags)
        if not sample.historical:
            self.tags[name] = sample
        self.pass_on(sample, withheld)

    def pass_on(self, sample, withheld=False):
        message = Message.of_sample(sample, self.now)
        if not withheld and (output := self.step.process(message, self.now)):
            self.messages.append(output)
        self.step.passed_by(message, self.now)

    def reload(self, **edits):
        self._stop()
        self.settings = self.settings.model_copy(update=edits)
        self._begin()

    def restart(self, away, crash=False, power_cut=False):
        """A crash comes just after a commit. Steady time stands still during a power cut."""
        self.commit() if crash else self._stop()
        now = self.now
        self.now = Instant(now.wall + away, now.steady, now.boot + 1) if power_cut else now.after(away)
        self.tags = {name: Sample(sample.tag, None, "bad", 0, 0) for name, sample in self.tags.items()}
        self._begin()

    def _stop(self):
        self.log = [*filter(None, [self.step.log_entry(as_snapshot=True).data])]

    def summary(self, tag="t"):
        """Of one tag, in the last window sent."""
        return self.take()[-1]["tags"][tag]
