"""Every type of function, by the name that the config gives it."""

from connectors.lazy_catalog import LazyCatalog
from gateway.functions.base import FunctionSettings

FUNCTION_TYPES = LazyCatalog[FunctionSettings](
    {
        "read": "gateway.functions.reading:ReadSettings",
        "write": "gateway.functions.setpoints:WriteSettings",
        "writeGroup": "gateway.functions.setpoints:WriteGroupSettings",
        "pulse": "gateway.functions.setpoints:PulseSettings",
        "publish": "gateway.functions.publish:PublishSettings",
        "invoke": "gateway.functions.invoke:InvokeSettings",
        "http": "gateway.functions.http:HttpSettings",
        "command": "gateway.functions.command:CommandSettings",
        "sql": "gateway.functions.sql:SqlSettings",
        "heartbeat": "gateway.functions.heartbeat:HeartbeatSettings",
    }
)
