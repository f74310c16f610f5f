import jsonpath_rfc9535
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.json_paths import Filter, follow, format_path, parse_path, select

DOCUMENT = {
    "list": [
        {"id": "a", "v": 1, "at": {"x y": 2}},
        {"id": 1, "v": 2},
        {"id": True, "v": 3},
        {"id": "a", "v": 4},
        {"id": "it's ] && \"", "v": 5},
        {"id": None},
        ["a", 6],
        7,
    ],
    "map": {"m": {"id": "a", "v": 8}, "n": {"id": "b", "v": 9}},
}


@pytest.mark.parametrize(
    "path",
    [
        "$.list[-1]",
        "$.list[-9]",
        "$['list'][0][\"at\"]",
        "$.list[*].v",
        "$.map[*].v",
        '$.list[?@.id=="a"].v',
        "$.list[?(@.id == 'a')].v",
        "$.list[?@.id==1].v",
        "$.list[?@.id==1.0].v",
        "$.list[?@.id==true].v",
        "$.list[?@.id==null]",
        "$.list[?@==7]",
        "$.list[?@[0]=='a'][1]",
        "$.list[?@.id=='a' && @.at['x y']==2].v",
        "$.list[?@.id=='it\\'s ] && \"'].v",
        "$.map[?@.id=='b'].v",
    ],
)
def test_a_path_selects_what_an_implementation_of_rfc_9535_does(path):
    steps = parse_path(path)
    assert select(DOCUMENT, steps) == jsonpath_rfc9535.find(path, DOCUMENT).values()
    assert parse_path(format_path(steps)) == steps


@pytest.mark.parametrize(
    "path",
    [
        "",
        "$..v",
        "a[1:2]",
        "a[?@.v>1]",
        "a[?@.id==Temp]",
        "a[?match(@.id, 'a*')]",
        "a[?@.b[?@.c==1]==1]",
        "a[",
    ],
)
def test_what_is_not_supported_is_refused_with_examples(path):
    with pytest.raises(ValueError, match="is not a path; write it like"):
        parse_path(path)


def test_keys_need_no_quotes_where_the_rfc_wants_them():
    assert follow({"Motor speed": {"1st-stage": [5]}}, parse_path("Motor speed.1st-stage.0")) == 5


def test_following_a_filter_gives_the_last_match_and_a_wildcard_gives_all():
    assert follow(DOCUMENT, parse_path("list[?@.id=='a'].v")) == 4
    assert follow(DOCUMENT, parse_path("map[*].v")) == [8, 9]
    with pytest.raises(LookupError):
        follow(DOCUMENT, parse_path("list[?@.id=='z'].v"))


PLAIN = st.text(max_size=4) | st.integers(-9, 9)
FILTERS = st.tuples(st.tuples(PLAIN), PLAIN).map(lambda condition: Filter((condition,)))


@given(st.lists(PLAIN | FILTERS, min_size=1, max_size=3).map(tuple))
def test_every_place_has_a_path(steps):
    assert parse_path(format_path(steps)) == steps
