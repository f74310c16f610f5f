"""Every limit is swept across its edge. benchmarks/mutation.py checks that these tests can fail."""

from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from connectors.settings import Place
from gateway.core.calls import Caller
from gateway.core.clock import Instant
from gateway.core.identity import Identity
from gateway.core.message import Origin
from gateway.writes.journal.memory import MOST_STEPS, TargetPast
from gateway.writes.operation import Member, Operation
from gateway.writes.rules import guard
from gateway.writes.rules.compare import distance
from gateway.writes.rules.guard import Case, Move
from gateway.writes.settings import Interlock, Limits, ReadBack
from support.write_cases import NOW, ago, caller, change, codes, pending, sample, standing, write


def limits(**more):
    return Limits.model_validate({"min": 150, "max": 220} | more)


USUAL = limits()


def move(value=185, current=180, limits=USUAL, tag="sp", read_back=None, **past):
    """Without limits it is a pushbutton, and without a tag a request."""
    return Move(change(value, current, tag), limits and Member(tag, limits, read_back), **past)


def case(*moves, proposal=None, facts=None, readings=None, function=None, **more):
    """`proposal`, `facts` and `function` change the write, its standing and its operation."""
    moves = moves or [move()]
    held = {each.change.tag: sample(each.change.before) for each in moves}
    return Case(
        write(changes=tuple(each.change for each in moves), **proposal or {}),
        Operation("set", None, **{"operator_pause": 600} | (function or {})),
        standing(**facts or {}),
        moves,
        held | {tag: sample(value) for tag, value in (readings or {}).items()},
        **more,
    )


def code(*moves, **changed):
    return next(iter(codes(guard.objections(case(*moves, **changed)))), None)


def interlocked(*conditions, **more):
    return {"interlocks": [Interlock.model_validate(each) for each in conditions], **more}


REVERT = {"proposal": {"reverts": "w-0"}, "facts": {"agreed": ago(600)}}
ASKING = {"mode": "approval"}


def test_an_ordinary_write_passes():
    assert code() is None


def test_the_stop_switch_and_a_shutdown_refuse_even_a_revert():
    for why in ("is_stopped", "is_closing"):
        assert code(facts={why: True}) == code(**REVERT | {"facts": {"agreed": NOW, why: True}}) == "STOPPED"


def test_what_has_lapsed_is_refused():
    assert code(facts={"binding": None}) == "RECONFIGURED"


def test_a_run_can_grow_too_old_while_it_waits_its_turn_but_not_while_it_waits_for_a_person():
    late = {"caller": caller(age=301)}
    assert (code(proposal=late), code(proposal=late, facts={"agreed": NOW})) == ("STALE", None)


def test_a_connection_that_is_not_live_takes_nothing():
    assert code(not_live=["plc is not live"]) == "LINK_DOWN"


def test_a_place_that_is_written_under_two_urls_is_refused():
    assert code(move(alias="other")) == "ALIASED"


def test_a_locked_target_names_the_write_to_settle():
    [refusal] = guard.objections(case(move(held_by="w-1")))
    assert (refusal.code, refusal.message) == ("LOCKED", "sp is locked until write w-1 is settled")


@pytest.mark.parametrize("value", [150, 150.0, 185.5, 220])
def test_the_range_includes_its_ends(value):
    assert code(move(value=value)) is None


@pytest.mark.parametrize("value", [149.999999, 220.000001, -185, 10**400, "185", None, [185], float("nan")])
def test_anything_else_is_out_of_range(value):
    assert code(move(value=value)) == "LIMIT"


@pytest.mark.parametrize("one_end", [{"min": 0}, {"max": 5}])
def test_true_is_not_a_number_at_either_end(one_end):
    assert code(move(value=True, limits=Limits(values=[True], **one_end))) == "LIMIT"


@pytest.mark.parametrize(
    ("allowed", "value", "expected"),
    [
        ([1, 2], 2.0, None),
        ([1, 2], 2.5, "LIMIT"),
        ([1, 2], True, "LIMIT"),
        ([True], 1, "LIMIT"),
        ([True], False, "LIMIT"),
        ([False], False, None),
        (["A", "B"], "B", None),
        (["1"], 1, "LIMIT"),
    ],
)
def test_listed_values_match_by_type_too(allowed, value, expected):
    assert code(move(value=value, limits=Limits(values=allowed))) == expected


def test_a_tag_needs_a_current_value_but_a_request_has_none():
    assert code(move(current=None)) == "BAD_QUALITY"
    assert code(move(current=None, limits=None, tag=None, value={"any": "thing"})) is None


@pytest.mark.parametrize(("current", "expected"), [(False, None), (True, "NOT_OFF"), (0, "NOT_OFF")])
def test_a_button_must_be_off(current, expected):
    assert code(move(value=True, current=current, limits=None)) == expected


@pytest.mark.parametrize(
    ("value", "expected"), [(190, None), (170, None), (190.01, "STEP"), (169.99, "STEP")]
)
def test_the_step_is_limited_both_ways(value, expected):
    assert code(move(value=value, limits=limits(maxStep=10))) == expected


def test_a_step_is_measured_as_written_and_not_in_binary():
    fine = limits(min=0, maxStep=0.3, maxMovement={"total": 0.6, "within": "1h"})
    for value, current in [(0.4, 0.1), (0.1, 0.4)]:
        assert code(move(value=value, current=current, limits=fine, steps=[(ago(1), 0.1)] * 3)) is None


@pytest.mark.parametrize("limit", [{"maxStep": 10}, {"maxMovement": {"total": 20, "within": "1h"}}])
def test_a_step_that_cannot_be_measured_is_refused(limit):
    assert code(move(current="off", limits=limits(**limit))) == "STEP"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([], None),
        ([(ago(10), 10), (ago(20), 5)], None),
        ([(ago(10), 10), (ago(20), 5.01)], "MOVEMENT"),
        ([(ago(3599.9), 16)], "MOVEMENT"),
        ([(ago(3600), 16)], None),
    ],
)
def test_movement_is_summed_within_its_period(steps, expected):
    capped = limits(maxStep=10, maxMovement={"total": 20, "within": "1h"})
    assert code(move(limits=capped, steps=steps)) == expected


@pytest.mark.parametrize(
    ("last", "expected"), [(None, None), (ago(59.9), "INTERVAL"), (ago(60), None), (ago(61), None)]
)
def test_the_interval(last, expected):
    assert code(move(limits=limits(minInterval="60s"), last_sent=last)) == expected
    for each in (move(last_sent=last), move(last_sent=last, limits=None, tag=None)):
        assert code(each, function={"min_interval": 60}) == expected


def test_a_step_of_the_wall_clock_lifts_no_limit():
    a_year_back_by_the_wall = Instant(NOW.wall - 3e7, NOW.steady - 1, boot=-1)
    assert code(move(limits=limits(minInterval="60s"), last_sent=a_year_back_by_the_wall)) == "INTERVAL"
    capped = limits(maxMovement={"total": 20, "within": "1h"})
    assert code(move(limits=capped, steps=[(a_year_back_by_the_wall, 16)])) == "MOVEMENT"


def test_a_revert_skips_only_the_step_the_interval_and_the_movement():
    tight = {
        "limits": limits(maxStep=1, minInterval="60s", maxMovement={"total": 1, "within": "1h"}),
        "last_sent": ago(1),
    }
    assert code(move(**tight), **REVERT) is None
    assert code(move(149, **tight), **REVERT) == "LIMIT"
    assert code(move(held_by="w-1", **tight), **REVERT) == "LOCKED"
    assert code(move(**tight), **REVERT, function=interlocked("false")) == "INTERLOCK"


@pytest.mark.parametrize(("in_force", "expected"), [(174.7, None), (174.6, "STEP"), (None, None)])
def test_a_step_is_also_measured_from_the_value_in_force(in_force, expected):
    shown = move(limits=limits(maxStep=10), read_back=ReadBack(tag="active", tolerance=0.3))
    assert code(shown, readings={"active": in_force}) == expected


def test_the_tolerance_of_a_read_back_is_no_licence_for_a_longer_step():
    assert code(move(190.1, limits=limits(maxStep=10), read_back=ReadBack(tolerance=1))) == "STEP"


def test_a_value_without_step_limits_need_not_be_a_number():
    assert code(move("A", "B", Limits(values=["A"]))) is None


@pytest.mark.parametrize(("now", "expected"), [(180.1, None), (180.2, "MOVED")])
def test_an_agreement_holds_from_the_value_that_it_was_made_at(now, expected):
    assert code(move(tolerance=0.1), readings={"sp": now}) == expected


def test_without_a_tolerance_any_change_is_a_move():
    assert code(readings={"sp": 180.001}) == "MOVED"


def test_every_member_of_a_group_is_checked():
    assert code(move(), move(tag="other", value=221)) == "LIMIT"


@pytest.mark.parametrize(
    ("readings", "expected"),
    [({}, []), ({"sp": 185}, []), ({"fan": 181}, ["MOVED"]), ({"auto": False}, ["INTERLOCK"])],
)
def test_a_later_part_needs_its_own_value_and_the_interlocks_to_stand(readings, expected):
    group = case(move(), move(tag="fan"), function={"interlocks": [AUTO]}, readings={"auto": True} | readings)
    assert codes(guard.to_later_part(group, group.moves[1])) == expected


def test_an_interlock_sees_the_value_and_the_current_one():
    assert code(function=interlocked("$value == 185 and $current == 180")) is None
    by_tag = interlocked('$value["fan"] == 2 and $current["fan"] == 170', is_group=True)
    assert code(move(), move(tag="fan", current=170), proposal={"value": {"fan": 2}}, function=by_tag) is None


@pytest.mark.parametrize(
    ("message", "auto", "said"),
    [
        ("The oven is in manual", False, "The oven is in manual"),
        (None, False, '$tags["auto"].value is not true'),
        (
            "The oven is in manual",
            None,
            "an interlock cannot be checked: auto has no fresh value of good quality",
        ),
    ],
)
def test_an_interlock_says_only_what_is_known(message, auto, said):
    function = interlocked("true", {"if": '$tags["auto"].value', "message": message})
    assert list(guard.objections(case(function=function, readings={"auto": auto}))) == [("INTERLOCK", said)]


def test_the_operator_pauses_only_unattended_writes():
    assert code(facts={"moved_by_other": {"sp": ago(599)}}) == "OPERATOR"
    assert code(facts={"moved_by_other": {"sp": ago(600)}}) is None
    assert code(facts={"moved_by_other": {"sp": ago(1)}}, proposal=ASKING) is None


def test_a_decision_from_before_the_operators_move_does_not_outwait_a_short_pause():
    def decided(seconds_ago, pause):
        proposal = {"caller": Caller(Identity("p"), "allow", Origin(ago(seconds_ago)))}
        moved = {"moved_by_other": {"sp": ago(20)}}
        return code(facts=moved, proposal=proposal, function={"operator_pause": pause})

    assert decided(21, pause=10) == "OPERATOR"
    assert decided(20, pause=10) is decided(21, pause=0) is None


def test_a_loop_needs_a_person():
    assert code(set_off_by=["plc sp"]) == "LOOP"
    assert code(set_off_by=["plc fan"]) is code(set_off_by=["plc sp"], proposal=ASKING) is None


def test_a_model_does_not_begin_to_answer_an_alarm_that_is_over():
    by_model = {"caller": Caller(Identity("p"), "allow", Origin(NOW), rests_on_a_model=True)}
    late = {"is_outdated": True, "proposal": by_model, "function": {"supersedes": True}}
    assert code(**late) == "OUTDATED"
    for but in ({"proposal": {}}, {"proposal": by_model | ASKING}, {"has_begun": True}, {"function": {}}):
        assert code(**late | but) is None
    assert code(proposal=by_model, function={"supersedes": True}) is None


def test_what_was_turned_down_is_held_off_unless_it_is_agreed_already():
    assert code(turned_down=ago(599), proposal=ASKING) == "TURNED_DOWN"
    assert code(turned_down=ago(600)) is code(turned_down=NOW, facts={"agreed": NOW}) is None


@pytest.mark.parametrize(
    ("decided", "expected"),
    [((49, 9), None), ((50, 2), None), ((50, 3), "OVERTAKEN"), ((51, 1), "OVERTAKEN")],
)
def test_an_older_decision_never_follows_a_newer_one(decided, expected):
    older = {"caller": caller(event=(50, 2))}
    assert (
        code(move(decided=decided), proposal=older)
        == code(move(decided=decided), proposal=older | ASKING)
        == expected
    )
    assert code(move(decided=decided), proposal=older | ASKING, joins=pending()) is None


def test_the_queue_is_bounded():
    assert [code(others_pending=[pending()] * count, proposal=ASKING) for count in (199, 200)] == [
        None,
        "TOO_MANY",
    ]
    assert code(others_pending=[pending()] * 200) is None


def test_a_long_history_is_merged_without_losing_movement():
    past = TargetPast()
    for second in range(2 * MOST_STEPS):
        past = past.after(NOW.after(second), 1.0, horizon=86_400)
    assert len(past.steps) == MOST_STEPS
    assert sum(far for _, far in past.steps) == 2 * MOST_STEPS


class Setpoint(RuleBasedStateMachine):
    """Anything is proposed, at any time. The oracle keeps its own books, in whole tenths."""

    LIMITS = limits(maxStep=10, minInterval="60s", maxMovement={"total": 25, "within": "10m"})

    def __init__(self):
        super().__init__()
        self.now, self.tenths, self.past = NOW, 1800, TargetPast()
        self.auto, self.stopped, self.moved = True, False, None
        self.landed = []

    @rule(seconds=st.sampled_from([0, 1, 59, 60, 119, 120, 599, 600]), wall_step=st.integers(-(10**8), 10**8))
    def time_passes(self, seconds, wall_step):
        self.now = Instant(self.now.wall + wall_step, self.now.steady + seconds)

    @rule(
        auto=st.sampled_from([True, True, True, False, None]), stopped=st.sampled_from([False] * 4 + [True])
    )
    def switches_move(self, auto, stopped):
        self.auto, self.stopped = auto, stopped

    @rule(tenths=st.sampled_from([1450, 1550, 2150, 2250]))
    def an_operator_moves_it(self, tenths):
        self.tenths, self.moved = tenths, self.now

    @rule(step=st.sampled_from([-101, -100, -50, 1, 50, 51, 100, 101]), wait=st.sampled_from([0, 60, 120]))
    def something_is_proposed(self, step, wait):
        self.now, tenths = self.now.after(wait), self.tenths + step
        value, current = (float(Decimal(each) / 10) for each in (tenths, self.tenths))
        verdict = code(
            move(value, current, self.LIMITS, last_sent=self.past.last_sent, steps=self.past.steps),
            proposal={"caller": Caller(Identity("p"), "allow", Origin(self.now))},
            facts={
                "now": self.now,
                "is_stopped": self.stopped,
                "moved_by_other": {"sp": self.moved} if self.moved else {},
            },
            function={"interlocks": [AUTO], "operator_pause": 120},
            readings={"auto": self.auto},
        )
        at = self.now.steady
        should_pass = (
            not self.stopped
            and self.auto is True
            and 1500 <= tenths <= 2200
            and abs(step) <= 100
            and all(at - then >= 60 for then, _ in self.landed)
            and abs(step) + sum(far for then, far in self.landed if at - then < 600) <= 250
            and (self.moved is None or at - self.moved.steady >= 120)
        )
        assert (verdict is None) == should_pass, verdict
        if verdict is None:
            self.past = self.past.after(self.now, float(distance(value, current)), 86_400)
            self.tenths = tenths
            self.landed.append((at, abs(step)))

    @invariant()
    def no_period_holds_too_much_movement(self):
        for start, _ in self.landed:
            assert sum(far for then, far in self.landed if start <= then < start + 600) <= 250


AUTO = Interlock.model_validate('$tags["auto"].value == true')
TestSetpoint = Setpoint.TestCase
TestSetpoint.settings = settings(max_examples=40, stateful_step_count=30)


def array(value, current=(180, 180), limits=USUAL, second=None, **past):
    """A move of a whole array. `second` is the past of its second element."""
    whole = change(value, list(current) if isinstance(current, tuple) else current)
    elements = [Move(each, **(second or {}) if at == 1 else {}) for at, each in enumerate(whole.elements)]
    return Move(whole, Member("sp", limits, None), elements=elements, **past)


def test_each_element_of_an_array_is_held_to_the_limits():
    assert [code(array(value)) for value in ([150, 220], [149, 220], [150, 221], [], [180, [180]])] == [
        *(None, "LIMIT", "LIMIT", "LIMIT", "LIMIT")
    ]
    assert [code(array([180, to], limits=limits(maxStep=5))) for to in (185, 186)] == [None, "STEP"]
    capped = {"limits": limits(maxMovement={"total": 5, "within": "1h"}), "second": {"steps": [(ago(1), 3)]}}
    assert [code(array(value, **capped)) for value in ([185, 182], [180, 183])] == [None, "MOVEMENT"]


@pytest.mark.parametrize("current", [(180,), (180, 180, 180), 180, "ab"])
def test_an_array_keeps_its_length(current):
    assert code(array([180, 181], current)) == "UNSUITABLE"
    assert code(array([180], 180)) == "UNSUITABLE"


@pytest.mark.parametrize(
    ("other", "past", "expected"),
    [
        ({"max": 185}, {}, None),
        ({"max": 184}, {}, "LIMIT"),
        ({"maxStep": 5}, {}, None),
        ({"maxStep": 4.5}, {}, "STEP"),
        ({"maxMovement": {"total": 5, "within": "1h"}}, {"steps": [(ago(1), 1)]}, "MOVEMENT"),
        ({"minInterval": "10s"}, {"last_sent": ago(9)}, "INTERVAL"),
    ],
)
def test_an_element_that_changes_keeps_to_the_limits_of_a_function_on_the_other_side(other, past, expected):
    shared = {"shared_limits": {"other": limits(**other)}} | past
    assert code(move(**shared)) == code(array([180, 185], second=shared)) == expected
    assert code(array([185, 200], (180, 200), second=shared)) is None
    assert code(move(**past, shared_limits={"other": limits(**other), "wide": USUAL})) is None
    assert code(move(**shared), **REVERT) is None


def test_an_array_and_its_element_cannot_differ_in_lease_or_scale_or_be_in_one_recipe():
    assert (code(move(leased_by="w-0")), code(move(scaled_unlike="other"))) == ("LOCKED", "ALIASED")

    def element(index):
        return Move(
            change(tag=f"e{index}", place=Place("sp", (str(index),))), Member(f"e{index}", USUAL, None)
        )

    assert code(element(0), element(1)) is None
    assert code(array([180, 180]), element(1)) == "UNSUITABLE"


def test_a_command_need_not_have_the_shape_of_the_state_that_its_topic_reports():
    assert code(move(current=[180, 180])) is None


def test_one_recipe_cannot_write_the_same_memory_twice():
    def stretch(tag, *span):
        return Move(change(tag=tag, place=Place("memory", span=span)), Member(tag, USUAL, None))

    wide = stretch("wide", 0, 32)
    assert code(wide, stretch("next", 32, 48)) is code(stretch("a", 3, 4), stretch("b", 4, 5)) is None
    assert code(wide, stretch("half", 16, 48)) == code(wide, stretch("bit", 31, 32)) == "UNSUITABLE"
    assert code(wide, stretch("half", 16, 48), stretch("apart", 64, 80)) == "UNSUITABLE"
    assert code(move(tag="a"), Move(change(tag="b", address="a"), Member("b", USUAL, None))) is None


def test_a_listed_value_may_be_held_otherwise():
    listed = Member("sp", Limits(values=[40]), None)
    held_as = ((40, 39.9993), (41, 41.001))
    assert code(Move(change(39.9993, 0, held_as=held_as), listed)) is None
    assert code(Move(change(41.001, 0, held_as=held_as), listed)) == "LIMIT"


@pytest.mark.parametrize(
    ("value", "before", "interlock", "more", "expected"),
    [
        (185, 180, "true", {}, []),
        (185, 0, "true", {}, ["LIMIT"]),
        (185, 0, "true", {"extends_lease": True}, []),
        (185, None, "true", {}, ["BAD_QUALITY"]),
        ([185, 185], [180, 180], "true", {}, []),
        ([185, 185], [180, 0], "true", {}, ["LIMIT"]),
        (185, 180, "$value > $current", {}, ["INTERLOCK"]),
        (185, 180, "$value + $current == 365", {}, []),
        (185, 180, "$tags.sp.value == 180", {}, ["INTERLOCK"]),
        (185, 180, "$value > $current or $tags.cold.value", {"readings": {"cold": False}}, []),
    ],
)
def test_a_lease_must_have_a_way_back(value, before, interlock, more, expected):
    leased = move(value, before)
    leased = replace(leased, elements=[Move(each) for each in leased.change.elements])
    function = interlocked(interlock, members=[leased.member])
    leasing = case(leased, proposal={"revert_after": 60}, function=function, **more)
    assert codes(guard.objections(leasing)) == expected


def test_shadow_gives_way_to_an_operator_only_in_a_backtest_of_allow():
    after_a_move = {"proposal": {"mode": "shadow"}, "facts": {"moved_by_other": {"sp": ago(5)}}}
    assert (code(**after_a_move), code(**after_a_move, stands_for_allow=True)) == (None, "OPERATOR")


@pytest.mark.parametrize(
    ("raw_step", "allowed", "refused"),
    [
        (0.0, 10, 10.000001),
        (0.1, 10.00001, 10.000011),
        (0.003, 10.002, 10.0021),
        (0.3, 10.00001, 10.2),
        (0.67, 10.05, 10.06),
        (0.6701, 10.00001, 10.0515),
    ],
)
def test_a_step_may_be_rounded_up_to_a_fine_raw_step(raw_step, allowed, refused):
    assert code(move(190.000001, limits=limits(maxStep=10))) == "STEP"
    for limit, name in (
        ({"maxStep": 10}, "STEP"),
        ({"maxMovement": {"total": 10, "within": "1m"}}, "MOVEMENT"),
    ):
        steps = [
            move(round(180 + far, 9), limits=limits(**limit), raw_step=raw_step) for far in (allowed, refused)
        ]
        assert [code(each) for each in steps] == [None, name]
