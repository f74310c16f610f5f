"""The protocols, by the `type` that a connection names."""

from collections.abc import Mapping

from connectors.influx.settings import InfluxConnection
from connectors.modbus.settings import ModbusConnection
from connectors.mqtt.settings import MqttConnection
from connectors.opcua.settings import OpcUaConnection
from connectors.s7.settings import S7Connection
from connectors.settings import ConnectionSettings
from connectors.sql.settings import SqlConnection

CONNECTION_TYPES: Mapping[str, type[ConnectionSettings]] = {
    "mqtt": MqttConnection,
    "opcua": OpcUaConnection,
    "modbus": ModbusConnection,
    "s7": S7Connection,
    "sql": SqlConnection,
    "influx": InfluxConnection,
}
