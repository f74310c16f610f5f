"""The saved clocks stay bounded."""

from connectors.contract import Sample, Tag
from connectors.mqtt.tag_settings import MqttTag
from gateway.tags import clocks as module
from gateway.tags.clocks import Clocks, ClockSaver
from support.virtual_host import VirtualHost

DATED = MqttTag.model_validate({"connection": "b", "address": "#", "valuePath": "v", "timePath": "t"})


def started(after=None):
    host, clocks = VirtualHost(), Clocks(lambda name: DATED)
    return host.host(ClockSaver(clocks, host), after=after), clocks


def test_the_clocks_of_forgotten_and_of_long_silent_tags_leave_the_disk(monkeypatch):
    monkeypatch.setattr(module, "MOST_UNCLAIMED", 2)
    before, clocks = started()
    for name in "dcba":
        before.advance(1)
        now = before.now
        clocks.of(name).lateness(Sample(Tag(name, "f"), 1, "good", now.wall - 90, now.wall), now)
    before.commit()
    clocks.forget("b", before.now)
    after, clocks = started(before)
    after.commit()
    assert sorted(after.disk) == ["a", "c"]
    assert (clocks.of("a").is_known, clocks.of("a").lag, clocks.of("d").is_known) == (True, 90, False)
