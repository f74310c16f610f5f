"""A template that is remembered for each tag must give what filling it in afresh would."""

import pytest

from connectors.contract import Sample, Tag
from gateway.core.clock import Instant
from gateway.core.expressions import Expression, Template
from gateway.core.failure import Failure
from gateway.core.message import TRIGGER, Message, Origin, plain
from gateway.nodes.message_text import MessageText

LABELS = {"line": "1", "fitted": "1970-01-01T00:00:00Z"}
FLOW, LEVEL = Tag("flow", "flow", "l/s", LABELS), Tag("level", "level", "m", LABELS)
EDITED_FLOW = Tag("flow", "flow", "m³/h", LABELS | {"line": "2"})


def message(tag, second=0, form=lambda sample: sample):
    sample, now = Sample(tag, second, "good", second, second), Instant(second, second)
    return Message(TRIGGER, form(sample), Origin(now)).then("doubled", 2 * second), now


@pytest.mark.parametrize(
    "template",
    [
        Template("out/fixed"),
        Template("trigger.tag"),
        Template("out/{{ trigger.tag }}"),
        Template(" $SYS }} {{trigger.tag}}/°C # "),
        Template("out/ {{- trigger.tag }}"),
        Template("out\r\n{{ trigger.tag }}\n"),
        Template("{# {{ trigger.tag }} #}"),
        Template("{{ trigger.tag }}/{{ trigger.tag }}"),
        Expression(" trigger.tag"),
        Template("out/{{ trigger.tag }}/{{ trigger.unit }}"),
        Template("{{ trigger.tag }}/{{ trigger.value }}"),
        Template("{{ trigger.tag }}/{{ doubled }}"),
        Template("{{ trigger.tag }}/{{ trigger['val' ~ 'ue'] }}"),
        Expression("trigger['labels'].line | int + 1"),
        Expression("trigger.labels.fitted | age"),
        Expression("'1970-01-01T00:00:00Z' | age"),
        Expression("$now"),
    ],
)
@pytest.mark.parametrize("form", [lambda sample: sample, plain])
def test_each_message_gets_its_own_text(template, form):
    text = MessageText(template, {}.get)
    for second, tag in enumerate([FLOW, LEVEL, FLOW, EDITED_FLOW, LEVEL]):
        each, now = message(tag, second, form)
        assert text.of(each, now) == template.text(each, {}.get, now=now)


@pytest.mark.parametrize("pick", ["range(9999) | random", "[range(9999)] | map('random') | first"])
def test_a_random_pick_is_made_again_for_each_message(pick):
    text = MessageText(Template(f"{{{{ trigger.tag }}}}/{{{{ {pick} }}}}"), {}.get)
    assert len({text.of(*message(FLOW)) for _ in range(20)}) > 1


def test_an_error_is_raised_for_each_message():
    text = MessageText(Template("{{ trigger.labels.hall }}"), {}.get)
    for _ in range(2):
        with pytest.raises(Failure, match="there is no field 'hall'"):
            text.of(*message(FLOW))
