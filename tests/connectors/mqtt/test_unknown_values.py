"""A value that is not known is bad, and a number is one however it is spelled."""

from types import SimpleNamespace

import pytest
from mqtt5 import PublishPacket

from support.payloads import Decoding, decoding

KEYED = {"each": "rows", "keyPath": "id", "valuePath": "v"}


@pytest.mark.parametrize(
    "broken", [b'{"v": 9', b"\xff", b"", b'{"v":' + b"[" * 5000, b" " * 20_001], ids=range(5)
)
@pytest.mark.parametrize(
    ("tag", "payload", "names"),
    [
        ({}, "1", ["x"]),
        ({"valuePath": "v"}, {"v": 1}, ["x"]),
        ({"fields": {"a": "a", "b": "b"}}, {"a": 1, "b": 1}, ["x.a", "x.b"]),
        ({"address": "+", "valuePath": "v"}, {"v": 1}, ["t"]),
        (KEYED, {"rows": [{"id": "a", "v": 1}, {"id": "b", "v": 1}]}, ["x.a", "x.b"]),
    ],
)
def test_a_payload_that_cannot_be_read_makes_its_tags_bad_until_the_next(tag, payload, names, broken):
    heard = Decoding({"x": tag, "other": {"address": "u"}}, maxPayloadBytes=20_000)
    heard.hear("1", topic="u")
    for _ in range(2):
        assert heard.hear(payload) == [(name, 1) for name in names]
        assert heard.hear(broken) == [(name, None) for name in names]
        assert heard.samples[-1].cause.startswith("its latest message cannot be read: ")
    assert heard.drops


def test_so_does_a_line_that_was_cut_short():
    heard = decoding(format="lineProtocol", valuePath="v")
    assert heard.hear("m v=1") + heard.hear("m v=") == [("x", 1), ("x", None)]


def test_an_entry_that_can_read_the_payload_is_spared():
    heard = Decoding({"text": {"dataType": "text"}, "x": {"valuePath": "v"}})
    heard.hear({"v": 1})
    assert heard.hear("offline") == [("text", "offline"), ("x", None)]


def test_a_family_gains_no_member_from_a_topic_that_it_could_never_read():
    heard = decoding(address="+", valuePath="v")
    heard.holds = lambda tag: bool(heard.values(tag.name))
    assert heard.hear("online") == []


def test_a_message_that_the_link_skips_makes_its_tags_bad():
    heard = decoding()
    heard.hear("1")
    heard.intake.unreadable(None, None, "payload too large", "t", 10**9)
    assert heard.values("x") == [1, None]


def test_a_member_that_is_new_in_the_same_batch_turns_bad_too():
    heard = decoding(address="+", valuePath="v")
    heard.holds = lambda tag: bool(heard.values(tag.name))
    messages = [PublishPacket("t", payload) for payload in (b'{"v": 1}', b'{"v": 9')]
    heard.intake.receive(SimpleNamespace(session_present=False), messages)
    assert heard.values("t") == [1, None]


def test_broken_payloads_cost_a_keyed_family_one_sample_a_member():
    heard = decoding(**KEYED)
    heard.hear({"rows": [{"id": "a", "v": 1}]})
    heard.router.decoders.clear()  # as a reload does
    assert heard.hear("{") + heard.hear("{") == [("x.a", None)]


def test_a_message_about_other_things_changes_nothing():
    heard = decoding(valuePath="v")
    assert heard.hear({"v": 1}) + heard.hear({"w": 2}) == [("x", 1)]


@pytest.mark.parametrize(
    ("text", "settings", "value"),
    [
        ("20", {}, 20),
        ("-412.25", {}, -412.25),
        ("0042", {}, "0042"),
        ("1E2", {}, "1E2"),
        ("open", {}, "open"),
        ("20", {"dataType": "text"}, "20"),
        ("0042", {"unit": "l"}, 42),
        ("unavailable", {"unit": "°C"}, None),
        ("21,7", {"range": [0, 50]}, None),
    ],
)
def test_text_that_is_a_number_is_one_and_other_text_is_no_measurement(text, settings, value):
    heard = [
        *decoding(valuePath="v", **settings).hear({"v": text}),
        *decoding(fields={"v": {"path": "v", **settings}}).hear({"v": text}),
        *decoding(**KEYED, **settings).hear({"rows": [{"id": "a", "v": text}]}),
        *decoding(**settings).hear(text if settings.get("dataType") else f'"{text}"'),
    ]
    assert [(each, type(each)) for _, each in heard] == [(value, type(value))] * 4
