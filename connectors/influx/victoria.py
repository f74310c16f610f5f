"""Finds the rows that VictoriaMetrics would throw away while answering that all is well."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

from connectors.contract import Row
from connectors.influx.client import Reply

LONGEST_LABEL = 4096
"""Bytes. Older releases cut a longer one, and newer ones drop its row."""
MOST_LABELS = 25
"""It keeps 30 of a series, and five may be the gateway's own."""
_LABELS_OF_A_SUMMARY = 4
_DAY = 86_400
_NO_LIMIT = 1e12
_SECONDS = {"h": 3600, "d": _DAY, "w": 7 * _DAY, "M": 31 * _DAY, "": 31 * _DAY, "y": 365 * _DAY}


def is_victoria(reply: Reply) -> bool:
    """Every program of that family names its host in each reply, and no InfluxDB does."""
    return "X-Server-Hostname" in reply.headers


class VictoriaLimits:
    """The span of time that a VictoriaMetrics server stores, by its own flags and its own clock."""

    def __init__(self, metrics: Reply) -> None:
        """`metrics` is its /metrics page, which lists its flags. A proxy or a cluster may not show them."""
        retention = _flag_seconds(metrics.text, "retentionPeriod")
        self._retention = retention or _NO_LIMIT
        self._future = _flag_seconds(metrics.text, "futureRetention") or (
            2 * _DAY if retention else _NO_LIMIT
        )
        self._server_time = time.time()
        self.set_clock(metrics)

    def set_clock(self, reply: Reply) -> None:
        """Go by the server's clock, as it does: this machine's may be what is wrong."""
        with suppress(ValueError):
            self._server_time = parsedate_to_datetime(reply.headers.get("Date", "")).timestamp()

    @property
    def span(self) -> tuple[int, int]:
        """The times that it stores, in epoch microseconds. It takes the epoch itself for the present."""
        earliest, latest = max(self._server_time - self._retention, 1), self._server_time + self._future
        return round(earliest * 1e6), round(latest * 1e6)


def label_objection(row: Row) -> str | None:
    if type(row.value) is str and len(row.value.encode()) > LONGEST_LABEL:
        return f"VictoriaMetrics keeps text only as a label, of up to {LONGEST_LABEL:,} bytes"
    if len(row.labels) > (room := MOST_LABELS - (_LABELS_OF_A_SUMMARY if row.summary else 0)):
        return f"VictoriaMetrics has room for {room} labels"
    return None


def _flag_seconds(metrics: str, name: str) -> float | None:
    found = re.search(rf'^flag{{name="{name}", value="(\d+(?:\.\d+)?)([hdwMy]?)"', metrics, re.MULTILINE)
    return float(found[1]) * _SECONDS[found[2]] if found else None
