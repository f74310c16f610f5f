"""Keeps one connection up for ever. Every protocol shares this one reconnect loop."""

import asyncio
import random
from collections.abc import Callable, Mapping
from functools import partial

from connectors.contract import Batch, Connector, ConnectorError, Json, Receipt, Tag, TagChange
from connectors.settings import ConnectionSettings, TagSettings
from gateway.core.clock import Clock, iso
from gateway.core.drops import Drops
from gateway.core.log import Log
from gateway.runtime.group_commit import GroupCommit
from gateway.runtime.lane import Lane
from gateway.runtime.liveness_gate import Deliver, LivenessGate

FIRST_RETRY = 0.2
LONGEST_RETRY = 3.0
"""Short, since data should flow again within 5 s of a server's return."""
STABLE_AFTER = 10.0
MOST_PROBLEMS = 200


class ReconnectingLink:
    """Runs a connector's source again whenever it ends, and is the `Sink` that it delivers to."""

    def __init__(
        self,
        name: str,
        settings: ConnectionSettings,
        tags: Mapping[str, TagSettings],
        connector: Connector,
        gate: LivenessGate | None,
        lane: Lane,
        commits: GroupCommit,
        clock: Clock,
        on_change: Callable[["ReconnectingLink"], None],
    ) -> None:
        self.name = name
        self.settings = settings
        self.tags = tags
        self.connector = connector
        self.gate = gate
        self.is_up = False
        self.error: str | None = None
        self.drops = Drops(connection=name)
        self._lane = lane
        onward = lane.deliver_scanned if settings.has_reader else lane.deliver
        self._deliver: Deliver = partial(gate.deliver, onward) if gate else onward
        self._commits = commits
        self._clock = clock
        self._on_change = on_change
        self._log = Log(connection=name)
        self._since = clock.now()
        self.problems: dict[str, str] = {}
        self._is_open = True
        self._has_news = False

    async def run(self) -> None:
        delay = FIRST_RETRY
        while True:
            try:
                await self.connector.source.run(self)
                cause = "the connection was closed"
            except ConnectorError as error:
                cause = str(error)
            except Exception as error:
                cause = repr(error)
                if cause != self.error:
                    self._log.exception("connector failed")
            if self.is_up and self._clock.now().least_since(self._since) > STABLE_AFTER:
                delay = FIRST_RETRY
            self._went_down(cause)
            await asyncio.sleep(delay * random.uniform(0.8, 1))
            delay = min(2 * delay, LONGEST_RETRY)

    def change_to(self, tags: Mapping[str, TagSettings]) -> TagChange | None:
        """How it would take up these tags while it runs. None if it cannot."""
        kept = {entry for entry, tag in tags.items() if self.tags.get(entry) == tag}
        change = TagChange(tags, frozenset(self.tags.keys() - kept), frozenset(tags.keys() - kept))
        if self.gate and not change.leaving.isdisjoint(self.gate.signs.entries.values()):
            return None
        retagging = self.connector.retagging
        return change if retagging and retagging.can_retag(change) else None

    def retag(self, change: TagChange) -> None:
        assert self.connector.retagging
        self.tags = change.entries
        self.connector.retagging.retag(change)
        if self.gate:
            self.gate.cover(self.tags)
        for entry in change.leaving:
            self.problem(entry, None)
        self._has_news = True  # while it is down, the next failed attempt gives the new tags their cause

    def close(self) -> None:
        """Take nothing more, and so acknowledge nothing more."""
        self._is_open = False
        if self.gate:
            self.gate.link_lost()

    def subscribed(self) -> None:
        now = self._clock.now()
        had_failed = self.error is not None
        self.is_up, self.error, self._since = True, None, now
        self._log.info("subscribed")
        if self._is_open:
            self._lane.link_up(self.name, now)
        if self.gate and self._is_open:
            self.gate.subscribed(now)
        if had_failed:
            self._on_change(self)

    def deliver(self, batch: Batch, receipt: Receipt | None = None) -> None:
        if not self._is_open:
            return
        changes, self._has_news = self._commits.changes, True
        self._deliver(batch, self._clock.now())
        if receipt is None:
            return
        if self._commits.changes == changes and not self._commits.holds_acknowledgements:
            receipt.acknowledge()
        else:
            self._commits.acknowledge(receipt.acknowledge, receipt.hold(self._commits.hurry))

    def alarms_confirmed(self) -> None:
        self.offer_alarms()

    def offer_alarms(self) -> None:
        """Give the alarms that stand to the pipelines that are new or edited since they came."""
        if self._is_open and self.connector.standing_alarms:
            self._lane.offer_alarms(self.connector.standing_alarms(), self._clock.now())

    def holds(self, tag: Tag) -> bool:
        return self._lane.holds(tag)

    def dropped(self, reason: str, detail: str, count: int = 1) -> None:
        self.drops.add(reason, detail, count)

    def problem(self, subject: str, text: str | None) -> None:
        if text is None:
            self.problems.pop(subject, None)
        elif self.problems.get(subject) != text and len(self.problems) < MOST_PROBLEMS:
            self.problems[subject] = text
            self._log.warning(text, subject=subject)

    def as_json(self) -> dict[str, Json]:
        return {
            "type": self.settings.type,
            "state": "subscribed" if self.is_up else "down" if self.error else "connecting",
            "since": iso(self._since.wall),
            "error": self.error,
            "problems": dict(self.problems),
            "dropped": dict(self.drops.counts),
        }

    def _went_down(self, cause: str) -> None:
        is_news = self.error is None
        if cause != self.error:
            self._log.warning("link down; retrying", cause=cause)
        self.error = cause
        now = self._clock.now()
        if self.is_up:
            self.is_up, self._since = False, now
        if self.gate:
            self.gate.link_lost()
        if self._is_open and (self._has_news or self._lane.link_faults.get(self.name) != cause):
            self._has_news = False
            self._lane.link_down(self.name, cause, now)
        if is_news:
            self._on_change(self)
