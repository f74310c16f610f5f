"""One channel's work: sending what is stored for it, at a limited rate, until it gets through."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from heapq import nlargest
from typing import TypeAlias

import msgspec

from connectors.contract import ConnectorError, Report
from gateway.core.clock import Instant
from gateway.core.log import log
from gateway.notify.apprise_sender import send_through_apprise
from gateway.notify.notice import Notice
from gateway.notify.settings import AppriseChannel, ChannelSettings, MqttChannel
from gateway.notify.summary import MOST_IN_A_SUMMARY, summary_of
from gateway.store.database import StoreError
from gateway.store.store import Store

MINUTE = 60.0
FIRST_PAUSE = 5.0
LONGEST_PAUSE = 300.0

Outboxes: TypeAlias = Mapping[str, Callable[[Report], Awaitable[None]]]
"""By connection, what takes over a report for good."""


@dataclass(frozen=True)
class Destination:
    """Where a channel sends, which is all of it that a reload may change."""

    settings: ChannelSettings
    outboxes: Outboxes
    console_url: str | None

    def url(self, link: str | None) -> str | None:
        return self.console_url.rstrip("/") + link if self.console_url and link else None

    async def send(self, notice: Notice) -> None:
        if isinstance(self.settings, MqttChannel):
            report = Report(self.settings.topic, msgspec.json.encode(notice))
            await self.outboxes[self.settings.connection](report)
        else:
            await send_through_apprise(self.settings, notice)


def _roles_of(audiences: Sequence[Sequence[str]]) -> set[str]:
    """Whom a summary is for. Empty means everyone."""
    return {role for audience in audiences for role in audience} if all(audiences) else set()


class Channel:
    """Sends one channel's notices in order, and a summary when too many are due."""

    def __init__(self, name: str, destination: Destination, store: Store) -> None:
        self.name = name
        self.destination = destination
        self.sent = 0
        self.problem: str | None = None
        """Why the last attempt failed, if it did."""
        self.has_work = asyncio.Event()
        self.unstored: dict[str, Notice] = {}
        """Notices to send that the disk has refused, by id."""
        self._store = store
        self._sent_up_to = 0
        """The last stored notice that was sent, since the disk may refuse to note that too."""
        self._sent_at: deque[Instant] = deque()

    async def run(self) -> None:
        pause = 0.0
        while True:
            self.has_work.clear()
            try:
                while await self._send_next():
                    pause, self.problem = 0.0, None
            except (ConnectorError, StoreError) as error:
                if self.problem != str(error):
                    log.warning("notifications are held back", channel=self.name, reason=str(error))
                self.problem = str(error)
                settings = self.destination.settings
                first = settings.retry_after if isinstance(settings, AppriseChannel) else FIRST_PAUSE
                pause = max(first, min(2 * pause, LONGEST_PAUSE))
                await asyncio.sleep(pause)
            else:
                await self.has_work.wait()

    async def _send_next(self) -> bool:
        """Send the oldest notice, or a summary of all that are due. False if there is nothing to send."""
        allowance = await self._allowance()
        if self.unstored:
            await self._send_unstored(allowance)
            return True
        oldest = await self._store.state.all(
            "SELECT notice FROM unsent_notices WHERE channel = ? AND notice > ? ORDER BY notice LIMIT ?",
            (self.name, self._sent_up_to, allowance + 1),
        )
        if not oldest:
            return False
        if len(oldest) <= allowance:
            last = oldest[0]["notice"]
            notices = await self._read([last])
        else:
            last, notices = await self._summary()
        for notice in notices:
            await self._send(notice)
        self._sent_up_to = max(self._sent_up_to, last)
        with suppress(StoreError):
            await self._store.state.execute(
                "DELETE FROM unsent_notices WHERE channel = ? AND notice <= ?", (self.name, last)
            )
        return True

    async def _send_unstored(self, allowance: int) -> None:
        due = [self._with_full_link(notice) for notice in self.unstored.values()]
        if len(due) <= allowance:
            due = due[:1]
            await self._send(due[0])
        else:
            roles = _roles_of([notice.roles for notice in due])
            await self._send(summary_of(due, Counter(n.kind for n in due), roles, self.destination.url("/")))
        for notice in due:
            self.unstored.pop(notice.id, None)

    async def _send(self, notice: Notice) -> None:
        await self.destination.send(notice)
        self._sent_at.append(self._store.clock.now())
        self.sent += 1

    def _with_full_link(self, notice: Notice) -> Notice:
        return msgspec.structs.replace(notice, link=self.destination.url(notice.link))

    async def _read(self, numbers: Sequence[int]) -> list[Notice]:
        rows = await self._store.state.all(
            "SELECT notice FROM notices WHERE number IN (SELECT value FROM json_each(?)) ORDER BY number",
            (msgspec.json.encode(numbers).decode(),),
        )
        with self._store.state.decoding():
            return [self._with_full_link(msgspec.json.decode(row["notice"], type=Notice)) for row in rows]

    async def _summary(self) -> tuple[int, list[Notice]]:
        """The number of the last notice that is due, and one notice for them all. Few of them are read."""
        groups = await self._store.state.all(
            "SELECT kind, roles, json_group_array(number)"
            " FROM unsent_notices JOIN notices ON number = unsent_notices.notice"
            " WHERE channel = ? AND number > ? GROUP BY 1, 2",
            (self.name, self._sent_up_to),
        )
        by_kind: defaultdict[str, list[int]] = defaultdict(list)
        for kind, _, numbers in groups:
            by_kind[kind] += msgspec.json.decode(numbers)
        shown = [number for numbers in by_kind.values() for number in nlargest(MOST_IN_A_SUMMARY, numbers)]
        if not (latest := await self._read(shown)):
            return 0, []  # pruned meanwhile
        roles = _roles_of([msgspec.json.decode(roles) for _, roles, _ in groups])
        counts = {kind: len(numbers) for kind, numbers in by_kind.items()}
        return max(shown), [summary_of(latest, counts, roles, self.destination.url("/"))]

    async def _allowance(self) -> int:
        """Wait until a message may be sent, and say how many may."""
        while True:
            now = self._store.clock.now()
            while self._sent_at and now.least_since(self._sent_at[0]) >= MINUTE:
                self._sent_at.popleft()
            if (allowance := self.destination.settings.max_per_minute - len(self._sent_at)) > 0:
                return allowance
            await asyncio.sleep(MINUTE - now.least_since(self._sent_at[0]) + 0.001)
