import pytest

from gateway.writes.rules.verdict import Objection, Verdict, verdict_on

PASSING = ["STOPPED", "LINK_DOWN", "BAD_QUALITY", "INTERLOCK", "LOCKED", "INTERVAL", "MOVEMENT"]


def action(*codes, is_pending):
    return verdict_on([Objection(code, "") for code in codes], is_pending=is_pending).action


@pytest.mark.parametrize("is_pending", [True, False])
def test_only_a_write_without_objections_proceeds(is_pending):
    assert action(is_pending=is_pending) == "proceed"
    assert action("A_CODE_OF_TOMORROW", is_pending=is_pending) == "refused"


@pytest.mark.parametrize(
    ("code", "expected"),
    [(code, "hold") for code in PASSING]
    + [
        ("MOVED", "void"),
        ("RECONFIGURED", "void"),
        ("READDRESSED", "void"),
        ("WITHDRAWN", "void"),
        ("EXPIRED", "expired"),
    ],
)
def test_what_an_objection_does_to_a_pending_write_and_to_a_new_one(code, expected):
    assert (action(code, is_pending=True), action(code, is_pending=False)) == (expected, "refused")


def test_the_first_objection_that_ends_it_comes_before_any_that_holds_it():
    objections = [Objection("STOPPED", "a"), Objection("MOVED", "b"), Objection("LIMIT", "c")]
    assert verdict_on(objections, is_pending=True) == Verdict("void", "MOVED", "b")
    assert verdict_on(objections, is_pending=False) == Verdict("refused", "STOPPED", "a")
