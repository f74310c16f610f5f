from itertools import product
from typing import get_args

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from gateway.writes.rules import states

ALL = get_args(states.State)
OUTCOMES = {"confirmed", "accepted", "mismatch", "failed", "unknown", "partial"}
NEVER_SENT = {"refused", "shadow", "rejected", "expired", "superseded", "void"}


def test_the_states_are_all_accounted_for():
    assert set(ALL) == OUTCOMES | NEVER_SENT | set(states.UNDECIDED)
    assert set(states.LOCKING) == OUTCOMES - {"failed", *states.SUCCEEDED}


def test_every_step_and_no_other():
    allowed = {(old, new) for old, new in product([None, *ALL], ALL) if states.may_follow(old, new)}
    assert allowed == {
        *product([None], ["refused", "shadow", "pending", "sending"]),
        *product(["pending"], NEVER_SENT - {"shadow"} | {"sending"}),
        *product(["sending"], OUTCOMES),
        *product(["unknown"], ["confirmed", "failed"]),
    }


@pytest.mark.parametrize("only", sorted(OUTCOMES - {"partial"}))
def test_a_single_write_has_its_own_outcome(only):
    assert states.of_group([only]) == only


@pytest.mark.parametrize(
    ("parts", "outcome"),
    [
        (["confirmed", "confirmed"], "confirmed"),
        (["confirmed", "accepted"], "accepted"),
        (["failed", None], "failed"),
        (["confirmed", "failed"], "partial"),
        (["confirmed", "confirmed", None], "partial"),
        (["confirmed", "mismatch"], "partial"),
        (["unknown", None], "partial"),
    ],
)
def test_half_a_recipe_is_partial(parts, outcome):
    assert states.of_group(parts) == outcome


class Life(RuleBasedStateMachine):
    """Every step is tried on one write, in any order."""

    def __init__(self):
        super().__init__()
        self.path = [None]

    @rule(attempts=st.permutations(ALL))
    def step(self, attempts):
        self.path += [new for new in attempts if states.may_follow(self.path[-1], new)][:1]

    @invariant()
    def it_is_sent_at_most_once(self):
        assert self.path.count("sending") <= 1

    @invariant()
    def an_outcome_follows_only_a_send(self):
        assert "sending" in self.path or not OUTCOMES.intersection(self.path)

    @invariant()
    def what_was_turned_away_is_never_sent(self):
        assert not ("sending" in self.path and NEVER_SENT.intersection(self.path))


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=60, stateful_step_count=6)
