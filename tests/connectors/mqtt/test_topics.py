import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from connectors.mqtt import topics

TOPICS = ["/".join(levels) for n in range(1, 5) for levels in itertools.product(["a", "b", "$s"], repeat=n)]
filters = st.builds(
    lambda levels, tail: "/".join(levels + tail) or "#",
    st.lists(st.sampled_from(["a", "b", "$s", "+"]), max_size=3),
    st.sampled_from([[], ["#"]]),
)


def matched(topic_filter):
    return {topic for topic in TOPICS if topic_matches_sub(topic_filter, topic)}


@given(filters, filters)
def test_matching_and_overlap_agree_with_paho(first, second):
    assert {topic for topic in TOPICS if topics.matches(first, topic)} == matched(first)
    assert topics.overlaps(first, second) == bool(matched(first) & matched(second))


@given(st.lists(filters, max_size=6))
def test_disjoint_filters_cover_every_topic_exactly_once(wanted):
    chosen = topics.disjoint(wanted)
    for topic in set().union(*map(matched, wanted)):
        assert sum(topics.matches(each, topic) for each in chosen) == 1


@given(st.lists(filters, max_size=6, unique=True), filters)
def test_the_tree_finds_what_a_scan_would(kept, query):
    tree = topics.FilterTree()
    for each in kept:
        tree.add(each, each)
    assert sorted(tree.overlapping(query)) == sorted(each for each in kept if topics.overlaps(each, query))


@given(st.lists(filters, max_size=6, unique=True), st.sampled_from(sorted(TOPICS)))
def test_the_tree_finds_the_filters_of_a_topic(kept, topic):
    found = topics.tree_of(kept).overlapping(topic)
    assert sorted(found) == sorted(each for each in kept if topics.matches(each, topic))


@pytest.mark.parametrize(
    "topic",
    ["", "a/+", "a#", "a\0", "a\n", "a\x85", "\ud800", "a\uffff", "é" * 40_000, "a/" * 200],
    ids=range(10),
)
def test_topics_that_would_end_the_link_are_refused(topic):
    assert topics.publish_objection(topic)


def test_ordinary_topics_pass():
    assert topics.publish_objection("/Öfen 1//°C") is None
