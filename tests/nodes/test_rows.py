"""Which time a sample's row gets."""

from collections import defaultdict
from types import SimpleNamespace

import pytest

from connectors.contract import Sample, Tag
from gateway.core.clock import Instant
from gateway.core.failure import Failure
from gateway.core.message import TRIGGER, Message, Origin
from gateway.nodes.rows import RowMaker

TAG, NOW = Tag("t", "t"), Instant(1000.0, 0.0)


def times(*results, metadata=None):
    rows = []
    outlet = SimpleNamespace(keep=lambda row, size: rows.append(row), note_series=lambda row: None)
    outlet.latest = defaultdict(dict)
    maker = RowMaker(None, outlet, SimpleNamespace(pipeline="log", name="out", tag=lambda name: None))
    for result in results:
        maker.add(Message(TRIGGER, result, Origin(NOW), metadata=metadata).then("condition", result), NOW)
    return [row.time for row in rows]


def sample(time, value=1.0, **flags):
    return Sample(TAG, value, "good", time, NOW.wall, **flags)


def test_a_state_that_is_found_or_repeated_is_logged_now_and_a_backlog_at_its_own_time():
    assert times(sample(5.0, initial=True)) == [1_000_000_000]
    assert times(sample(5.0), metadata={"heartbeat": True}) == [1_000_000_000]
    assert times(sample(5.0, initial=True, replayed=True)) == [5_000_000]


def test_a_row_that_was_moved_is_not_replaced_by_the_next_and_a_late_one_is_not_moved():
    crowd = [sample(5.0, float(value)) for value in range(3)]
    assert times(*crowd, sample(5.000001), sample(4.0)) == [
        5_000_000,
        5_000_001,
        5_000_002,
        5_000_003,
        4_000_000,
    ]


@pytest.mark.parametrize("result", [sample(1e30), "text", {"tag": "t", "value": 1}, {"closedBy": "me"}])
def test_what_is_no_sample_fails_the_node_and_never_reaches_the_outbox(result):
    with pytest.raises(Failure, match=r"only samples and summaries|outside the calendar"):
        times(result)
