"""Tells a broker that hangs up on one packet from an outage, by repeating the packet on fresh links.

RabbitMQ, aedes and others refuse a publish or a subscription by closing the connection without a word.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

from connectors.contract import LinkDown
from connectors.mqtt.link import BrokerLink

HANG_UPS_AS_PROOF = 3
HANGS_UP = "the broker closes the connection on it; check the broker's access rules and limits"

Connect: TypeAlias = Callable[[], Awaitable[BrokerLink]]


class LinkOnDemand:
    """Keeps one link for occasional use, and dials another when it has gone."""

    def __init__(self, connect: Connect) -> None:
        self.link: BrokerLink | None = None
        self._connect = connect
        self._turn = asyncio.Lock()

    async def answering(self) -> BrokerLink:
        """A link that has only just answered. Raises ConnectorError."""
        async with self._turn:
            if self.link:
                with suppress(LinkDown):
                    await self.link.round_trip()
                    return self.link
            link = self.link = await self._connect()
            await link.round_trip()
            return link

    async def aclose(self) -> None:
        link, self.link = self.link, None
        if link:
            await link.aclose()


async def hangs_up_on(
    attempt: Callable[[BrokerLink], Awaitable[object]], links: LinkOnDemand, times: int = HANG_UPS_AS_PROOF
) -> bool:
    """Whether the broker hangs up on `attempt` every time, yet answers before and after each.

    Anything else that ends a link is an outage, and raises ConnectorError.
    """
    for _ in range(times):
        link = await links.answering()
        try:
            await attempt(link)
            await link.round_trip()  # some brokers answer first, and then hang up
            return False
        except LinkDown:
            if not link.hung_up:
                raise
    await links.answering()
    return True
