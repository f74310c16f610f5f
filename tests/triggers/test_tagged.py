import pytest

from gateway.triggers.catalog import TRIGGER_TYPES
from gateway.triggers.tagged import LEAD_UP_POINTS
from support.virtual_host import trigger_settings, triggered


@pytest.mark.parametrize("name", TRIGGER_TYPES)
def test_every_type_is_named_as_listed_and_documents_its_fields(name):
    properties = TRIGGER_TYPES[name].model_json_schema()["properties"]
    assert properties.pop("type")["const"] == name
    assert all(field.get("description") for field in properties.values())


def test_sample_passes_everything_with_its_marks():
    host = triggered({"type": "sample", "tags": "t"})
    host.send("t", 1, retained=True)
    host.feed("t", [1, 1, None])
    assert [message.origin.retained for message in host.messages] == [True, False, False, False]


def test_manual_wants_no_tags_and_never_fires():
    host = triggered({"type": "manual"})
    host.advance(86_400)
    assert not host.messages
    assert not trigger_settings({"type": "manual"}).selectors()


def test_the_lead_up_ends_with_the_event():
    host = triggered({"type": "onChange", "tags": "t", "deadband": 50, "leadUp": "3s"})
    host.feed("t", [1, 2, 3, 4, None])
    assert host.take()[-1]["leadUp"] == {"t": [[-3, 2], [-2, 3], [-1, 4], [0, None]]}


def test_the_lead_up_is_bounded_in_a_flood():
    host = triggered({"type": "threshold", "tags": "t", "above": 5, "leadUp": "10s"})
    host.feed("t", [1] * 3000 + [9], every=0.01)
    trend = host.take()[0]["leadUp"]["t"]
    assert len(trend) <= LEAD_UP_POINTS
    assert trend[0][0] < -9.5
    assert trend[-1] == [0, 9]


def test_the_lead_up_to_silence_is_what_came_before_it():
    host = triggered({"type": "silence", "tags": "t", "for": "60s", "leadUp": "1s"})
    host.feed("t", [1, 2, 3])
    host.advance(60)
    assert host.take()[0]["leadUp"] == {"t": [[-61, 2], [-60, 3]]}


def test_the_lead_up_of_an_expression_covers_its_tags():
    host = triggered({"type": "threshold", "if": "$tags.a.value > $tags.b.value", "leadUp": "1m"})
    host.send("b", 1)
    host.send("a", 2)
    assert host.take()[0]["leadUp"] == {"a": [[0, 2]], "b": [[0, 1]]}


@pytest.mark.parametrize(
    ("config", "most"),
    [
        ({"type": "onChange", "tags": "*"}, None),
        ({"type": "manual"}, 0),
        ({"type": "threshold", "tags": "*", "above": 1}, None),
        ({"type": "threshold", "tags": "*", "above": 1, "onDelay": "1m", "send": "raised"}, 180),
        ({"type": "threshold", "if": "$tags.a.value", "offDelay": "1m", "repeat": "30m"}, 122),
        ({"type": "silence", "tags": "*", "for": "10m"}, 36),
        ({"type": "schedule", "every": "15m"}, 4),
        ({"type": "schedule", "cron": "*/10 6 * * *"}, 6),
    ],
)
def test_most_per_hour(config, most):
    assert trigger_settings(config).most_per_hour(3) == most
