"""Builds the `Connector` of an MQTT connection."""

from collections.abc import Mapping
from pathlib import Path

from connectors.contract import Connector
from connectors.mqtt.command_connection import CommandConnection
from connectors.mqtt.commands import MqttCommands
from connectors.mqtt.inspector import MqttInspector
from connectors.mqtt.routing import TopicRouter
from connectors.mqtt.session_files import SessionFiles
from connectors.mqtt.settings import MqttConnection
from connectors.mqtt.sink_relay import SinkRelay
from connectors.mqtt.source import MqttSource
from connectors.mqtt.tag_settings import MqttTag


def build(name: str, settings: MqttConnection, tags: Mapping[str, MqttTag], data_dir: Path) -> Connector:
    relay = SinkRelay()
    router, command_connection = TopicRouter(settings, tags, relay), CommandConnection(settings)
    source = MqttSource(settings, router, SessionFiles(data_dir, name), command_connection, relay)
    return Connector(
        source=source,
        commands=MqttCommands(settings, router, command_connection),
        inspector=MqttInspector(settings, tags),
        telemetry=source.publisher,
        locator=source.locator,
        retagging=source,
        round_trip=source.round_trip,
    )
