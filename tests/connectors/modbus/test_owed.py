from collections import deque

from hypothesis import given
from hypothesis import strategies as st

from connectors.modbus.owed import OwedReplies

ACTS = st.lists(st.sampled_from([1, 3, 3, 3, 4, 6, "answer", "answer", "lose"]), max_size=60)


@given(ACTS)
def test_however_late_a_unit_answers_no_reply_is_mistaken_and_it_is_soon_asked_again(acts):
    """The unit keeps its requests in order, and answers or loses each at any time."""
    owed, waiting, awaited = OwedReplies(longest=1), deque(), None
    for number, act in enumerate(acts):
        if isinstance(act, int):
            first = owed.to_ask_first(1, act, now=0)
            owed.sent(1, first or act, now=0)
            waiting.append((first or act, number))
            awaited = None if first else (act, number)
        elif waiting:
            function, answers = waiting.popleft()
            if act == "answer":
                owed.answered(1, function)
                assert not awaited or awaited[0] != function or awaited[1] == answers
    for _ in range(len(acts)):
        if first := owed.to_ask_first(1, 3, now=0):
            owed.sent(1, first, now=0)
            owed.answered(1, first)
    assert owed.to_ask_first(1, 3, now=0) is None


def test_a_reply_is_given_up_in_the_end_and_units_owe_apart():
    owed = OwedReplies(longest=30)
    owed.sent(1, 3, now=0)
    assert [owed.to_ask_first(*asked) for asked in ((2, 3, 1), (1, 3, 29), (1, 3, 30))] == [None, 4, None]
