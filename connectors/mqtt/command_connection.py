"""The second connection to a broker, on which commands are sent once and nothing is kept."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass

from connectors.contract import ConnectorError, LinkDown, NoReply, NotSent, Rejected, Report
from connectors.mqtt.dialling import dial
from connectors.mqtt.link import FAILURE, NO_SUBSCRIBERS, BrokerLink, ConnectOptions, reason
from connectors.mqtt.settings import MqttConnection

_LATEST_DEPARTURE_SECONDS = 1.0


class CommandConnection:
    """Keeps a clean-session link for commands while the source is connected. A lost one is thrown away."""

    def __init__(self, settings: MqttConnection) -> None:
        self._settings = settings
        self._options: ConnectOptions | None = None
        self._link: BrokerLink | None = None
        self._turn = asyncio.Lock()

    def enable(self, client_id: str) -> None:
        self._options = ConnectOptions(f"{client_id}-cmd")

    async def disable(self) -> None:
        link, self._link, self._options = self._link, None, None
        if link:
            await link.aclose()

    async def sender(self) -> "CommandSender":
        """On a link that has only just answered, so that nothing is sent into one that has gone silent."""
        async with self._turn:
            if self._link:
                with suppress(LinkDown):
                    await self._link.round_trip()
            if self._options and (self._link is None or self._link.lost):
                try:
                    self._link = await dial(self._settings, self._options)
                except ConnectorError as error:
                    raise LinkDown(str(error)) from None
                self._link.give_up_sending_after(_LATEST_DEPARTURE_SECONDS)
            if not (self._options and self._link):
                await self.disable()
                raise LinkDown(f"{self._settings.endpoint} is not connected")
            return CommandSender(self._settings, self._link)


@dataclass(frozen=True)
class CommandSender:
    """One link's ability to send a command."""

    settings: MqttConnection
    link: BrokerLink

    async def send(self, topic: str, payload: bytes) -> bool:
        """Whether anyone may have been listening. Raises NotSent, Rejected or NoReply."""
        link, report = self.link, Report(topic, payload)
        if objection := link.lost or link.objection(report, qos=1):
            raise NotSent(objection)
        if not link.has_room:
            raise NotSent("the broker has not answered earlier commands yet")
        answer = link.publish(report, expiry=math.ceil(self.settings.command_expiry))
        link.flush()
        try:
            async with asyncio.timeout(self.settings.timeout):
                [code] = await link.codes(answer)
        except (TimeoutError, LinkDown):
            raise NoReply(f"the broker did not acknowledge the command to {topic}") from None
        finally:
            if answer.cancelled():  # what is still on its way must not arrive later
                link.abort("a command went unanswered")
        if code >= FAILURE:
            raise Rejected(f"the broker refused the command to {topic}: {reason(code)}")
        return code != NO_SUBSCRIBERS

    async def write(self, topic: str, payload: bytes) -> None:
        if not await self.send(topic, payload):
            raise Rejected(f"no device is subscribed to {topic}")
