"""Puts the sides of an MQTT connection together."""

from collections.abc import Mapping
from pathlib import Path

from connectors.contract import Connector
from connectors.mqtt.command_connection import CommandConnection
from connectors.mqtt.commands import MqttCommands
from connectors.mqtt.inspector import MqttInspector
from connectors.mqtt.locator import MqttLocator
from connectors.mqtt.routing import TopicRouter
from connectors.mqtt.session_files import SessionFiles
from connectors.mqtt.settings import MqttConnection, MqttTag
from connectors.mqtt.source import MqttSource, MqttTelemetry


def build(name: str, settings: MqttConnection, tags: Mapping[str, MqttTag], data_dir: Path) -> Connector:
    router, telemetry, command_connection = (
        TopicRouter(settings, tags),
        MqttTelemetry(),
        CommandConnection(settings),
    )
    locator = MqttLocator(settings.endpoint, router.directory)
    return Connector(
        source=MqttSource(
            settings, router, SessionFiles(data_dir, name), telemetry, command_connection, locator
        ),
        commands=MqttCommands(settings, tags, command_connection, router.sparkplug),
        inspector=MqttInspector(settings, tags),
        telemetry=telemetry,
        locator=locator,
    )
