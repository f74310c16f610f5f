"""Payloads that hold lists, or name their own tags."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.mqtt import decoders
from connectors.settings import Place
from gateway.config.tag_directory import TagDirectory
from support.payloads import Decoding, decoding

T = 1_700_000_000
KEYED = {"each": "rows", "keyPath": "id", "valuePath": "v"}


def rows(*items):
    return {"rows": [dict(zip(("id", "v", "t", "q"), item, strict=False)) for item in items]}


def test_each_key_is_a_tag_wherever_it_stands_in_the_list():
    kiln = decoding(**KEYED, timePath="t", qualityPath="q")
    kiln.hear(rows(("Kiln.Temp", 910, T * 1000, True), ("Kiln.Fan", 30, T * 1000 + 500, True)))
    kiln.hear(rows(("Kiln.Fan", 31, T * 1000 + 900, False)))
    assert (kiln.values("x.Kiln.Temp"), kiln.values("x.Kiln.Fan")) == ([910], [30, None])
    assert kiln.times == [T, T + 0.5, T + 0.9]
    assert len(kiln.items[0]) == 2, "tags of one message change together"


def test_samples_of_one_tag_come_oldest_first_and_each_time_is_a_step():
    kiln = decoding(**KEYED, timePath="t")
    kiln.hear(rows(("a", 3, T + 2), ("a", 2, T + 1), ("a", 1, T), ("b", 7, T + 1)), retain=True)
    first, second, third = kiln.items
    assert (first.value, [each.value for each in second], third.value) == (1, [2, 7], 3)
    assert all(sample.retained for sample in kiln.samples)


@pytest.mark.parametrize(
    ("tag", "payload", "expected"),
    [
        ({"each": "$"}, [1, 9, 2], [("x", 1), ("x", 9), ("x", 2)]),
        ({"each": "$", "valuePath": "v"}, {"v": 1}, [("x", 1)]),
        ({"each": "$", "valuePath": "$.v"}, [], []),
        (
            {"each": "d", "valuePath": "[1]", "timePath": "[0]"},
            {"d": [[T + 1, 6], [T, 5]]},
            [("x", 5), ("x", 6)],
        ),
        ({"each": "$", "fields": {"a": "a", "b": "b"}}, [{"a": 1}, {"b": 2}], [("x.a", 1), ("x.b", 2)]),
        ({"keyPath": "id", "valuePath": "v"}, {"id": 7, "v": 1}, [("x.7", 1)]),
        ({"keyPath": "id"}, {"id": 7.0}, [("x.7", {"id": 7.0})]),
        ({"keyPath": ["m", "id"], "fields": {"a": "a"}}, {"m": "k", "id": 0, "a": 1}, [("x.k.0.a", 1)]),
        ({"each": "s", "keyPath": "$key"}, {"s": {"a": 1, "b": [2]}}, [("x.a", 1), ("x.b", [2])]),
        ({"each": "$", "keyPath": "$key", "valuePath": "v"}, {"a": {"v": 1}}, [("x.a", 1)]),
        (
            {"each": "$", "keyPath": "$key", "valuePath": "v"},
            {"a": [{"v": 1}, {"v": 2}]},
            [("x.a", 1), ("x.a", 2)],
        ),
        (
            {"each": "s[*]", "keyPath": "id", "valuePath": "v"},
            {"s": {"n": {"id": "a", "v": 1}}},
            [("x.a", 1)],
        ),
        (
            {"each": "m[*].p", "keyPath": "$key"},
            {"m": [{"p": {"a": 1}}, {"p": {"b": 2}}]},
            [("x.a", 1), ("x.b", 2)],
        ),
        ({**KEYED, "keyPath": ["$root.dev", "id"]}, {"dev": "d", **rows(("a", 1))}, [("x.d.a", 1)]),
        (
            {"each": "m[*].values", "keyPath": "$key"},
            {"m": [{"values": {"a": 1}, "errors": {}}]},
            [("x.a", 1)],
        ),
        ({"valuePath": "rows[-1].v"}, rows(("a", 1), ("b", 2)), [("x", 2)]),
        ({"valuePath": "rows[?@.id=='a'].v"}, rows(("a", 1), ("b", 2), ("a", 3)), [("x", 1), ("x", 3)]),
        ({"valuePath": "rows[?@.id=='a'].v"}, rows(("b", 2)), []),
        ({"valuePath": "rows[?@.id=='a'].v"}, rows(("a",)), [("x", None)]),
        ({"valuePath": "[?@.id==7].v"}, {"id": 7, "v": 1}, [("x", 1)]),
        ({"valuePath": "[?@.id==7].v"}, {"id": 8, "v": 1}, []),
        (
            {"fields": {"a": "rows[?@.id=='a'].v", "n": "n"}},
            {"n": 4, **rows(("a", 1))},
            [("x.a", 1), ("x.n", 4)],
        ),
        ({"fields": {"a": "rows[?@.id=='a'].v", "n": "n"}}, rows(("b", 1)), []),
    ],
)
def test_shapes(tag, payload, expected):
    heard = decoding(**tag)
    assert (heard.hear(payload), heard.drops) == (expected, {})


def test_a_time_may_be_the_payloads_or_the_picked_items():
    picked = "rows[?@.id=='a']"
    heard = Decoding(
        {
            "whole": {**KEYED, "timePath": "$root.at"},
            "outer": {"valuePath": f"{picked}.v", "timePath": "at"},
            "inner": {"fields": {"a": {"path": f"{picked}.v", "timePath": f"{picked}.t"}}},
        }
    )
    heard.hear({"at": T, **rows(("b", 0, T + 9), ("a", 1, T + 5))})
    times = {sample.tag.name: sample.time for sample in heard.samples}
    assert times == {"whole.a": T, "whole.b": T, "outer": T, "inner.a": T + 5}


def test_one_key_on_two_topics_is_two_tags():
    fields = {"kw": {"path": "v", "unit": "kW"}}
    sites = decoding(address="site/{site}", each="rows", keyPath="id", fields=fields)
    assert sites.hear(rows(("m.1", 1)), "site/a") == [("site/a.m.1.kw", 1)]
    assert sites.hear(rows(("m.1", 2)), "site/b") == [("site/b.m.1.kw", 2)]
    live, made = sites.samples[1].tag, sites.entries["x"].tag_named("x", "site/b.m.1.kw")
    assert (live.unit, live.labels) == (made.unit, made.labels) == ("kW", {"site": "b"})
    assert (sites.hear(rows(("1", 3)), "site/a.m"), sites.drops) == ([], {"unreadable item": 1})


@pytest.mark.parametrize(
    "key", [None, True, [], {}, "", "a\nb", "\x1b[2J", "a\u202e", "k" * 2000], ids=range(9)
)
def test_a_bad_item_costs_only_itself(key):
    heard = decoding(**KEYED)
    payload = {"rows": [{"id": 1, "v": 1}, {"id": key, "v": 2}, {"v": 3}, 4, {"id": "b", "v": 5}]}
    assert (heard.hear(payload), heard.drops) == ([("x.1", 1), ("x.b", 5)], {"unreadable item": 3})


def test_an_item_without_a_readable_value_is_bad():
    deep = "[" * 70 + "]" * 70
    payload = f'{{"rows": [{{"id": "a"}}, {{"id": "b", "v": nan}}, {{"id": "c", "v": {deep}}}, {{"id": "d", "v": 1}}]}}'  # noqa: E501
    assert decoding(**KEYED).hear(payload) == [("x.a", None), ("x.b", None), ("x.c", None), ("x.d", 1)]


@pytest.mark.parametrize("tag", [{"each": "row", "valuePath": "v"}, {"each": "rows", "valuePath": "w"}])
def test_a_wrong_path_is_told(tag):
    heard = decoding(**tag)
    assert (heard.hear(rows(("a", 1))), heard.drops) == ([], {"path not found": 1})


def test_a_payload_gives_only_so_many_items(monkeypatch):
    monkeypatch.setattr(decoders, "MAX_VALUES", 2)
    heard, lines = (
        decoding(**KEYED, errorPath="limited"),
        decoding(format="lineProtocol", valuePath="limited"),
    )
    assert (len(lines.hear("m limited=1\n" * 5)), lines.drops) == (2, {"unreadable item": 1})
    assert (len(heard.hear(rows(*[(n, n) for n in range(5)]))), heard.drops) == (2, {"unreadable item": 1})


def test_a_name_has_one_owner_in_the_config_and_on_the_wire():
    tags = {
        "all": {"address": "#"},
        "x": KEYED,
        "x.sub": {**KEYED, "address": "u"},
        "x.own": {"address": "w"},
    }
    heard = Decoding(tags)
    assert heard.hear("1", "x.a") == []
    assert heard.hear(rows(("a", 1), ("own", 2), ("sub.b", 3)))[0:-1] == [("x.a", 1)]
    names = ["x.a", "x.own", "x.sub.b", "y.a"]
    assert list(map(TagDirectory(heard.entries).entry_of, names)) == ["x", "x.own", "x.sub", "all"]


def test_forgotten_keys_and_topics_without_keys_are_let_go():
    heard = Decoding({"x": {**KEYED, "address": "#"}}, maxTagsPerFamily=100)
    heard.holds = lambda tag: tag.name == "t.kept"
    heard.hear(rows(("kept", 1)))
    for number in range(500):
        heard.hear(rows((number, 1)))
        heard.hear(rows(), f"empty/{number}")
    assert len(heard.router.decoders) < 15
    assert heard.router.directory.origin("t.7") is None
    heard.hear(rows(("kept", 2), (7, 2)))
    assert heard.samples[-2].tag is heard.samples[0].tag
    assert heard.samples[-1].tag is not heard.samples[8].tag


def test_a_key_and_a_filter_are_one_place():
    tags = {"x": KEYED, "a": {"valuePath": "rows[?@.id==7].v"}, "any": {"each": "rows", "valuePath": "v"}}
    heard = Decoding(tags)
    keyed, picked, mixed = heard.entries.values()
    assert keyed.place("x", "x.7") == picked.place("a", "a") == Place("t", ("rows", "v", "id=7"))
    assert not keyed.place("x", "x.8").overlaps(picked.place("a", "a"))
    assert mixed.place("any", "any").overlaps(keyed.place("x", "x.8"))
    heard.hear(rows((7, 1)))
    assert heard.router.directory.origin("x.7") == (keyed, "t", "7")
    assert keyed.names_fed_by("x", "t", ["x.7", "a"]) == ["x.7"]
    assert keyed.names_fed_by("x", "other", ["x.7"]) == []


SCALARS = st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3)
ITEMS = st.dictionaries(st.sampled_from(["id", "v", "t", "q"]), SCALARS | st.lists(SCALARS, max_size=1))


@given(st.lists(ITEMS | SCALARS, max_size=4))
def test_the_fast_way_and_the_general_way_agree(items):
    fast, general = (decoding(**{**KEYED, "each": each}, qualityPath="q") for each in ("rows", "rows[*]"))
    assert fast.hear({"rows": items}) == general.hear({"rows": items})
    assert (fast.qualities, fast.drops) == (general.qualities, general.drops)
    assert json.dumps([sample.value for sample in fast.samples], allow_nan=False)
