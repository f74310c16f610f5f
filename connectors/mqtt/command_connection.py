"""The second connection to a broker, on which commands are sent once and nothing is kept."""

import asyncio
import math
from dataclasses import dataclass

from connectors.contract import ConnectorError, LastCheck, LinkDown, NoReply, NotSent, Rejected, Report
from connectors.mqtt.dialling import dial
from connectors.mqtt.link import FAILURE, BrokerLink, ConnectOptions, reason
from connectors.mqtt.settings import MqttConnection
from connectors.mqtt.trials import LinkOnDemand

_LATEST_DEPARTURE_SECONDS = 1.0


@dataclass(frozen=True)
class CommandSender:
    """Sends commands on one link, and on no later one."""

    settings: MqttConnection
    link: BrokerLink

    async def send(self, topic: str, payload: bytes, last_check: LastCheck, qos: int = 1) -> None:
        """Return once the broker has taken the command. Raises NotSent, Rejected or NoReply.

        "No matching subscribers" is no failure: a broker's rule or bridge may have acted on the message.
        """
        last_check()
        link, report = self.link, Report(topic, payload)
        if objection := link.lost or link.objection(report, qos):
            raise NotSent(objection)
        if not link.has_room:
            raise NotSent("the broker has not answered earlier commands yet")
        if qos:
            answer = link.publish(report, expiry=math.ceil(self.settings.command_expiry))
        elif link.send(report):
            answer = link.start_round_trip()
        else:
            raise NotSent("the link is too far behind")
        link.wire.flush()
        try:
            async with asyncio.timeout(self.settings.timeout):
                codes = await link.codes(answer)
        except (TimeoutError, LinkDown):
            hint = f": {link.lost}, as some brokers do on a topic that they deny" if link.hung_up else ""
            raise NoReply(f"the broker did not acknowledge the command to {topic}{hint}") from None
        finally:
            if answer.cancelled():  # what is still on its way must not arrive later
                link.abort("a command went unanswered")
        if qos and codes[0] >= FAILURE:
            raise Rejected(f"the broker refused the command to {topic}: {reason(codes[0])}")


class CommandConnection:
    """Keeps a clean-session link for commands while the source is connected. A lost one is thrown away."""

    def __init__(self, settings: MqttConnection) -> None:
        self._settings = settings
        self._client_id: str | None = None
        self._links = LinkOnDemand(self._dial)

    def enable(self, client_id: str) -> None:
        self._client_id = f"{client_id}-cmd"

    async def disable(self) -> None:
        self._client_id = None
        await self._links.aclose()

    async def sender(self) -> CommandSender:
        """A sender on a link that has only just answered, so that nothing goes into one that is silent."""
        try:
            return CommandSender(self._settings, await self._links.answering())
        except ConnectorError as error:
            raise LinkDown(str(error)) from None

    async def _dial(self) -> BrokerLink:
        if self._client_id:
            link = await dial(self._settings, ConnectOptions(self._client_id))
            link.wire.give_up_sending_after(_LATEST_DEPARTURE_SECONDS)
            if self._client_id:
                return link
            await link.aclose()  # the source went while this was connecting
        raise LinkDown(f"{self._settings.endpoint} is not connected")
