import pytest

from gateway.core.calls import Caller
from gateway.core.identity import Identity, RoleSettings
from gateway.core.message import Origin
from gateway.writes.operation import NodeRights, Setup
from gateway.writes.rules import authority
from gateway.writes.settings import Approval
from support.write_cases import NOW, ago, before_a_reboot, caller, change, codes, pending, standing, write

REQUIRED = Approval(required=True)


@pytest.mark.parametrize(
    ("who", "approval", "mode", "expected"),
    [
        (caller("allow"), Approval(), "allow", []),
        (caller("allow"), REQUIRED, "approval", []),
        (caller("allow"), Approval(count=2), "approval", []),
        (caller("shadow"), REQUIRED, "shadow", []),
        (caller("deny"), REQUIRED, "deny", ["DENIED"]),
        (caller("allow", ceiling="deny"), Approval(), "deny", ["DENIED"]),
        (caller("approval", age=300), Approval(), "approval", []),
        (caller("approval", age=301), Approval(), "approval", ["STALE"]),
        (caller("allow", replayed=True), Approval(), "allow", ["REPLAYED"]),
        (caller("allow", replayed=True), REQUIRED, "approval", []),
    ],
)
def test_who_may_propose(who, approval, mode, expected):
    assert authority.mode_for(who, approval) == mode
    assert codes(authority.to_caller(write(caller=who, mode=mode), NOW)) == expected


@pytest.mark.parametrize(
    ("pipeline", "node", "expected"),
    [
        ("p", NodeRights("Auto", "approval"), []),
        ("p", NodeRights("Auto", "allow"), []),
        ("p", NodeRights("Auto", "shadow"), ["RECONFIGURED"]),
        ("p", NodeRights("Other", "approval"), ["RECONFIGURED"]),
        ("p", NodeRights(None, "approval"), ["RECONFIGURED"]),
        ("p", None, ["RECONFIGURED"]),
        (None, None, []),
    ],
)
def test_a_reload_reaches_a_node_in_mid_run(pipeline, node, expected):
    roles = {"Auto": RoleSettings(), "Other": RoleSettings()}
    running = Caller(Identity.holding("p", ["Auto"], roles), "approval", Origin(NOW), None, pipeline, "n")
    setup = Setup(roles=roles, nodes={"p.n": node} if node else {})
    assert codes(authority.to_running_node(running, setup)) == expected


@pytest.mark.parametrize(
    ("proposal", "facts", "expected"),
    [
        (write(), {"moved_by_other": {"sp": NOW}}, []),
        (pending(created=ago(3599)), {"agreed": ago(5), "moved_by_other": {"sp": ago(6)}}, []),
        (pending(created=ago(3600)), {}, ["EXPIRED"]),
        (pending(created=before_a_reboot(surely=1, by_the_wall=3600)), {}, ["EXPIRED"]),
        (pending(), {"binding": "another"}, ["RECONFIGURED"]),
        (pending(), {"binding": None}, ["RECONFIGURED"]),
        (pending(), {"agreed": ago(5), "moved_by_other": {"sp": ago(4)}}, ["MOVED"]),
    ],
)
def test_what_lapses(proposal, facts, expected):
    assert codes(authority.lapses(proposal, standing(**facts))) == expected


@pytest.mark.parametrize(
    ("agreed", "resolved", "expected"),
    [
        (pending(), change(), []),
        (pending(), change(value=185.00001), ["READDRESSED"]),
        (pending(), change(address="elsewhere"), ["READDRESSED"]),
        (write(reverts="w-0"), change(value=185.0), []),
        (write(reverts="w-0"), change(endpoint="elsewhere"), ["READDRESSED"]),
    ],
)
def test_an_agreement_is_for_one_address(agreed, resolved, expected):
    assert codes(authority.to_new_address(agreed, write(changes=(resolved,)))) == expected


@pytest.mark.parametrize(
    ("facts", "checked", "expected"),
    [
        ({"is_closing": True}, ago(1), []),
        ({"is_stopped": True}, NOW, ["STOPPED"]),
        ({"binding": None}, NOW, ["RECONFIGURED"]),
        ({}, ago(1.01), ["STALE"]),
        ({}, before_a_reboot(surely=0, by_the_wall=2), ["STALE"]),
    ],
)
def test_what_keeps_the_bytes_in(facts, checked, expected):
    assert codes(authority.at_departure(write(), standing(**facts), checked, 1.0)) == expected


@pytest.mark.parametrize(
    ("mode", "expected"), [("allow", ["SILENT"]), ("shadow", ["SILENT"]), ("approval", [])]
)
def test_only_a_person_may_act_on_values_that_are_in_doubt(mode, expected):
    who = Caller(Identity("p"), mode, Origin(NOW, doubt="broker did not answer"))
    assert codes(authority.to_caller(write(caller=who, mode=mode), NOW)) == expected
