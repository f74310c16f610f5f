"""Writes a Sparkplug metric, or one member of a template, by NCMD or DCMD."""

import time

from connectors.contract import Json, LastCheck, LinkDown, NotSent, Unsuitable
from connectors.mqtt.command_connection import CommandSender
from connectors.mqtt.sparkplug import codec
from connectors.mqtt.sparkplug.tracker import NodeTracker
from connectors.mqtt.tag_settings import MqttTag
from connectors.values import to_engineering, to_raw


class MetricTarget:
    """A writable metric. It is good for one birth only: the next may give its alias to another."""

    is_enumeration = False

    def __init__(self, sender: CommandSender, tracker: NodeTracker, tag: MqttTag) -> None:
        self._sender, self._tracker, self._tag = sender, tracker, tag
        self._owner = codec.SparkplugAddress(*tag.address.split("/")[1:])
        self._name = tag.metric or ""
        self._birth = tracker.birth(self._owner)
        if self._birth is None:
            raise LinkDown(f"{self._owner} is offline, or has not sent its birth yet")
        if self._name not in self._birth.metrics:
            raise Unsuitable(f"{self._owner} has no metric {self._name!r}")
        self._metric = self._birth.metrics[self._name]
        self._carrier = codec.carrier_for(self._metric.datatype, self._metric.carrier)
        self.endpoint = sender.settings.endpoint
        self.address = f"{self._owner.command_topic}#{self._name}"

    def _raw(self, value: Json) -> Json:
        return codec.fitted(to_raw(self._tag, value), self._metric.datatype)

    def convert(self, value: Json) -> Json:
        convert = to_engineering(self._tag)
        return convert(self._raw(value)) if convert else self._raw(value)

    async def write(self, value: Json, last_check: LastCheck) -> None:
        if self._tracker.birth(self._owner) is not self._birth:
            raise NotSent(f"{self._owner} has gone offline or restarted since it was checked")
        metric = self._metric
        try:
            payload = codec.command(
                metric.labels, metric.datatype, self._carrier, self._raw(value), time.time()
            )
        except (Unsuitable, ValueError) as error:
            raise NotSent(str(error)) from None
        # The specification demands QoS 0.
        await self._sender.send(self._owner.command_topic, payload, last_check, qos=0)
