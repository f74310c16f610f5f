"""Compares what a broker granted with what was asked, since it may give less without refusing."""

from connectors.mqtt.link import BrokerLink
from connectors.mqtt.subscriptions import Subscriptions


def shortfalls(link: BrokerLink, subscriptions: Subscriptions) -> dict[str, str | None]:
    """For each term, how it falls short, or None."""
    qos = expiry = None
    if lowered := subscriptions.at_qos_0:
        qos = (
            f"the broker granted QoS 0 for {len(lowered)} of {len(subscriptions.filters)} subscriptions, "
            f"such as {min(lowered)}, so their messages can be lost; allow QoS 1 there, or set qos: 0"
        )
    if (granted := link.session_expiry) < link.options.session_expiry:
        expiry = (
            f"the broker keeps messages for {granted:,} s while the gateway is away, not for "
            f"{link.options.session_expiry:,} s; raise its limit, or set sessionExpiry: {granted}s"
        )
    return {"qos": qos, "session expiry": expiry}
