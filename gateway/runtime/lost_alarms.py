"""Alarms whose run came to nothing, kept until their trigger can be asked to send them once more.

An alarm that was handled must not fire again, since that could cause a second write. So only an alarm's
latest run can lose it, and what is sent again starts a run only at the node whose run was lost.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator

from gateway.core.clock import Instant
from gateway.core.message import TRIGGER, plain
from gateway.runtime.group_commit import Statement
from gateway.runtime.job import AlarmKey, Branch, Job
from gateway.runtime.pipeline import Pipeline
from gateway.store.database import Database

MOST_LOST = 50_000
"""For each pipeline. Past it the oldest is forgotten; people were told when its run was lost."""
LONGEST_DOUBT = 86_400.0
"""How long a trigger may lack the data to say whether an alarm still stands."""


def alarm_behind(branch: Branch, pipeline: Pipeline) -> AlarmKey | None:
    """None unless the run answers one alarm. A buffer's summary answers many."""
    first_slow = branch.node
    for message in branch.message.chain():
        if message.node == TRIGGER:
            alarm = pipeline.trigger.alarm_of(plain(message.result))
            return None if alarm is None else (first_slow, alarm)
        if message.node in pipeline.slow_nodes:
            first_slow = message.node
        elif (step := pipeline.steps.get(message.node)) and step.kind == "buffer":
            break
    return None


class LostAlarms:
    """Those of one pipeline."""

    def __init__(self) -> None:
        self.firing_for: str | None = None
        """While an alarm is being sent again, the one node at which it may start a run."""
        self._latest: dict[AlarmKey, Job] = {}
        self._lost: OrderedDict[AlarmKey, str | None] = OrderedDict()
        """With the model or the budget for want of which each was lost."""
        self._in_doubt_since: dict[AlarmKey, float] = {}
        self._stored: set[AlarmKey] = set()
        self._changed: set[AlarmKey] = set()

    @classmethod
    async def load(cls, state: Database) -> defaultdict[str, "LostAlarms"]:
        by_pipeline = defaultdict[str, LostAlarms](cls)
        for pipeline, node, alarm in await state.all("SELECT * FROM lost_alarms"):
            by_pipeline[pipeline]._lost[node, alarm] = None
            by_pipeline[pipeline]._stored.add((node, alarm))
        return by_pipeline

    def __bool__(self) -> bool:
        return bool(self._lost or self._changed)

    @property
    def has_unsaved(self) -> bool:
        return bool(self._changed)

    def admitted(self, job: Job) -> None:
        if job.alarm and job.number >= self._latest.get(job.alarm, job).number:
            self._latest[job.alarm] = job
            self._forget(job.alarm)

    def ended(self, job: Job, is_lost: bool) -> None:
        if job.alarm and self._latest.get(job.alarm) is job:
            del self._latest[job.alarm]
            if is_lost:
                self._lost[job.alarm] = job.lost_for
                self._changed.add(job.alarm)
            if len(self._lost) > MOST_LOST:
                self._forget(next(iter(self._lost)))

    def fire(
        self, pipeline: Pipeline | None, room: int, is_available: Callable[[str], bool], now: Instant
    ) -> None:
        """Have up to `room` of them sent again, and forget those that no longer stand."""
        for (node, alarm), needs in list(self._lost.items()):
            if room <= 0:
                return
            if needs and not is_available(needs):
                continue
            self.firing_for = node
            was_sent = pipeline.trigger.fire_standing_again(alarm, now) if pipeline else False
            self.firing_for = None
            if was_sent is None:
                since = self._in_doubt_since.setdefault((node, alarm), now.steady)
                if now.steady - since < LONGEST_DOUBT:
                    continue
            self._forget((node, alarm))
            room -= bool(was_sent)

    def stage(self, pipeline: str) -> Iterator[Statement]:
        keys, self._changed = self._changed, set()
        kept = {key for key in keys if key in self._lost}
        gone = keys - kept
        self._stored |= kept
        self._stored -= gone
        yield (
            "DELETE FROM lost_alarms WHERE pipeline = ? AND node = ? AND alarm = ?",
            [(pipeline, *key) for key in gone],
        )
        yield "INSERT OR IGNORE INTO lost_alarms VALUES (?, ?, ?)", [(pipeline, *key) for key in kept]

    def _forget(self, key: AlarmKey) -> None:
        self._lost.pop(key, None)
        self._in_doubt_since.pop(key, None)
        if key in self._stored:
            self._changed.add(key)
        else:
            self._changed.discard(key)
