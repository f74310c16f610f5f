"""`check` refuses a trigger that the config shows could never fire."""

import pytest

from gateway.config.load import load
from gateway.config.problems import ConfigError
from support.gateway import write_config
from support.virtual_gateway import PLANT, pipeline

TAGS = """\
  line.jam: {connection: plc, address: "nsu=urn:line;s=Word", bit: 2}
  line.speed: {connection: plc, address: "nsu=urn:line;s=Speed"}
  door: {connection: broker, address: door, fields: {open: {path: o, dataType: boolean}, swings: n}}
  recipe: {connection: broker, address: recipe, dataType: text}
"""


def check(folder, trigger):
    return load(write_config(folder, PLANT + TAGS + pipeline(trigger)))


@pytest.mark.parametrize(
    ("trigger", "text"),
    [
        ("{type: threshold, tags: line.jam, above: 1}", "line.jam: it gives booleans.*`above: 0`"),
        ("{type: threshold, tags: door.open, below: 0}", "door.open: it gives booleans"),
        ("{type: threshold, tags: recipe, above: 1}", "recipe: it gives text"),
        ("{type: threshold, tags: alarms, above: 1}", "alarms: it gives events"),
        ("{type: anomaly, tags: [line.speed, line.jam]}", "line.jam: it gives booleans"),
        ("{type: event, tags: word}", "word: it gives values and no events"),
    ],
)
def test_refused(tmp_path, trigger, text):
    with pytest.raises(ConfigError, match=f"could never fire for {text}"):
        check(tmp_path, trigger)


@pytest.mark.parametrize(
    "trigger",
    [
        "{type: threshold, tags: line.jam, above: 0}",
        "{type: threshold, tags: ['line.*', door], above: 5}",
        "{type: threshold, if: '$tags.recipe.value == \"rye\"'}",
        "{type: event, tags: [alarms, plain]}",
    ],
)
def test_accepted(tmp_path, trigger):
    assert "p" in check(tmp_path, trigger).pipelines


def test_a_deadband_on_nothing_but_text_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="deadband: its tags give text, so it would hold nothing back"):
        check(tmp_path, "{type: onChange, tags: recipe, deadband: 1}")
    assert check(tmp_path, "{type: onChange, tags: [recipe, line.speed], deadband: 1}")
