"""Facts for the rules of writing, each as an ordinary write has them unless a test says otherwise."""

from connectors.contract import Location, Sample, Tag
from gateway.core.calls import Caller
from gateway.core.clock import Instant
from gateway.core.identity import Identity
from gateway.core.message import Origin
from gateway.writes.record import Change, Write
from gateway.writes.rules.authority import Standing

NOW = Instant(1_800_000_000.0, 10_000.0)


def ago(seconds):
    return NOW.after(-seconds)


def before_a_reboot(surely, by_the_wall):
    return Instant(NOW.wall - by_the_wall, NOW.steady - surely, boot=-1)


def sample(value, name="sp", **more):
    return Sample(Tag(name, name), value, "bad" if value is None else "good", 0, 0, **more)


def at(address="sp", *part, endpoint="opc.tcp://oven", server="10.0.0.5:4840"):
    return Location(endpoint, server, address, part)


def caller(mode="allow", age=0, **origin):
    return Caller(Identity("p"), mode, Origin(ago(age), **origin), max_age=300)


def change(value=185, before=180, tag="sp", **more):
    return Change(
        **{"tag": tag, "endpoint": "plc", "address": tag or "topic", "value": value, "before": before} | more
    )


def write(**changed):
    usual = {"id": "w-1", "function": "set", "arguments": {}, "value": 185, "reason": "", "caller": caller()}
    usual |= {"mode": "allow", "created": NOW, "binding": "b", "config": "", "changes": (change(),)}
    return Write(**usual | changed)


def pending(**changed):
    return write(**{"state": "pending", "mode": "approval", "expires_in": 3600, "revision": 1} | changed)


def standing(**changed):
    usual = {"now": NOW, "is_stopped": False, "is_closing": False, "binding": "b", "agreed": None}
    return Standing(**usual | {"moved_by_other": {}} | changed)


def codes(objections):
    return [objection.code for objection in objections]
