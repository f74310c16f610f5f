import pytest

from gateway.core.calls import Caller
from gateway.core.identity import OWNER, Identity
from gateway.core.message import Origin
from gateway.writes.rules import people
from support.write_cases import NOW, codes, pending, write

ANN = Identity("ann", frozenset(["Engineer"]))
EDITED = pending(value=215, edited_from=195, approved_by=("bob",), revision=2)


def test_only_its_audience_decides_and_only_while_it_is_pending():
    assert codes(people.to_deciding(pending(audience=("Engineer",)), ANN)) == []
    assert codes(people.to_deciding(pending(audience=("Operator",)), ANN)) == ["FORBIDDEN"]
    late = [
        *people.to_deciding(write(state="void", detail="sp moved"), ANN),
        *people.to_deciding(write(), ANN),
    ]
    assert [(code, text.split(". ")[1]) for code, text in late] == [
        ("CONFLICT", "It is void: sp moved"),
        ("CONFLICT", "It is refused"),
    ]


@pytest.mark.parametrize(
    ("proposer", "person", "roles", "expected"),
    [
        (OWNER, ANN, [], []),
        (OWNER, ANN, ["Engineer", "Chief"], []),
        (OWNER, OWNER, [], []),
        (ANN, ANN, [], ["FORBIDDEN"]),
        (OWNER, ANN, ["Chief"], ["FORBIDDEN"]),
        (ANN, OWNER, ["Engineer"], ["FORBIDDEN"]),
    ],
)
def test_who_may_approve(proposer, person, roles, expected):
    proposal = pending(caller=Caller(proposer, "approval", Origin(NOW)))
    assert codes(people.to_approving(proposal, person, roles)) == expected


@pytest.mark.parametrize(
    ("proposal", "revision", "gives_value", "said"),
    [
        (pending(), None, False, None),
        (pending(), 1, False, None),
        (EDITED, 2, False, None),
        (EDITED, None, True, None),
        (EDITED, None, False, "bob changed the value to 215; to approve that"),
        (EDITED, 1, True, "bob changed the value to 215 from 195"),
        (pending(revision=2, approved_by=("bob",)), 1, False, "it has been approved"),
    ],
)
def test_nobody_approves_what_they_have_not_seen(proposal, revision, gives_value, said):
    found = [
        (code, said in text) for code, text in people.to_sight(proposal, revision, gives_value=gives_value)
    ]
    assert found == ([("CONFLICT", True)] if said else [])


def test_two_approvals_need_two_people():
    assert codes(people.to_approving_twice(EDITED, ANN)) == []
    assert codes(people.to_approving_twice(EDITED, Identity("bob"))) == ["CONFLICT"]


@pytest.mark.parametrize(
    ("locked", "outcome", "expected"),
    [
        (write(state="mismatch"), None, []),
        (write(state="unknown"), "confirmed", []),
        (write(state="unknown"), "failed", []),
        (write(state="unknown"), "sending", ["INVALID_INPUT"]),
        (write(state="mismatch"), "confirmed", ["INVALID_INPUT"]),
        (write(state="confirmed"), None, ["CONFLICT"]),
        (write(state="unknown", audience=("Operator",)), None, ["FORBIDDEN"]),
    ],
)
def test_what_can_be_settled(locked, outcome, expected):
    assert codes(people.to_settling(locked, ANN, outcome)) == expected


DECIDES = frozenset(["agent_approval:decide"])


@pytest.mark.parametrize(
    ("name", "now", "roles", "lapses"),
    [
        ("ann", Identity("ann", frozenset(["Engineer"]), DECIDES), ["Engineer"], False),
        ("ann", None, [], True),
        ("ann", Identity("ann", frozenset(["Engineer"])), [], True),
        ("ann", Identity("ann", frozenset(["Cook"]), DECIDES), [], True),
        ("ann", Identity("ann", frozenset(["Engineer"]), DECIDES), ["Chief"], True),
        ("bot", Identity("bot", frozenset(["Auto"])), [], False),
        ("bot", Identity("bot", frozenset(["Auto", "Cook"])), [], False),
        ("bot", Identity("bot", frozenset(["Cook"])), [], True),
    ],
)
def test_those_who_proposed_or_approved_must_still_have_the_right(name, now, roles, lapses):
    proposer = Caller(Identity("bot", frozenset(["Auto"])), "approval", Origin(NOW))
    proposal = pending(caller=proposer, approved_by=("ann", OWNER.name), audience=("Engineer",))
    assert proposal.users == ["bot", "ann"]
    assert codes(people.to_earlier_people(proposal, {name: now}, roles)) == ["WITHDRAWN"] * lapses
