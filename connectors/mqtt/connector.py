"""Puts the sides of an MQTT connection together."""

from collections.abc import Mapping
from pathlib import Path

from connectors.contract import Connector
from connectors.mqtt.commands import CommandLine, MqttCommands
from connectors.mqtt.inspector import MqttInspector
from connectors.mqtt.locator import MqttLocator
from connectors.mqtt.routing import Router
from connectors.mqtt.session_files import SessionFiles
from connectors.mqtt.settings import MqttConnection, MqttTag
from connectors.mqtt.source import MqttSource, MqttTelemetry


def build(name: str, settings: MqttConnection, tags: Mapping[str, MqttTag], data_dir: Path) -> Connector:
    router, telemetry, command_line = Router(settings, tags), MqttTelemetry(), CommandLine(settings)
    locator = MqttLocator(settings.endpoint, router.book)
    return Connector(
        source=MqttSource(settings, router, SessionFiles(data_dir, name), telemetry, command_line, locator),
        commands=MqttCommands(settings, tags, command_line, router.sparkplug),
        inspector=MqttInspector(settings, tags),
        telemetry=telemetry,
        locator=locator,
    )
