"""Tag entries for the Sparkplug messages overheard while browsing."""

from collections.abc import Iterator

from connectors.contract import Found
from connectors.mqtt.payloads import Dropped
from connectors.mqtt.sparkplug import codec


def describe(topic: str, payload: bytes, max_bytes: int) -> Iterator[Found]:
    """Metrics that are named. Data by alias alone shows only its sender, as a family."""
    parsed = codec.parse_topic(topic)
    if parsed is None or parsed[1] == "DEATH":
        return
    address = str(parsed[0])
    path = tuple(address.split("/"))
    try:
        named = list(codec.members(codec.parse(payload, max_bytes).metrics))
    except Dropped:
        return
    if not named:
        yield Found(path, {"address": address}, data_type="Sparkplug metrics")
    for labels, metric in named:
        if not codec.is_control(name := codec.full_name(labels)):
            value, unit = codec.value_of(metric, metric.datatype), codec.unit_of(metric)
            entry = {"address": address, "metric": name}
            yield Found((*path, name), entry, value, codec.type_name(metric.datatype), unit)
