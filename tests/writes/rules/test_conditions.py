import pytest

from gateway.core.conditions import judge
from gateway.core.expressions import Expression
from support.write_cases import sample

AUTO = '$tags["auto"].value'
NOT_GOOD = "auto has no fresh value of good quality"


@pytest.mark.parametrize(
    ("condition", "auto", "status", "why"),
    [
        (AUTO, sample(True), "holds", None),
        (AUTO, sample(False), "fails", f"{AUTO} is not true"),
        (AUTO, sample(1), "unknown", f"{AUTO} gives 1, not true or false"),
        (AUTO, sample(0), "unknown", f"{AUTO} gives 0, not true or false"),
        (AUTO, sample("x" * 99), "unknown", f"{AUTO} gives {'x' * 60}, not true or false"),
        (f"true or {AUTO}", None, "unknown", NOT_GOOD),
        (f"true or {AUTO}", sample(None), "unknown", NOT_GOOD),
        (
            f"true or {AUTO}",
            sample(None, cause="the link is down"),
            "unknown",
            f"{NOT_GOOD}: the link is down",
        ),
    ],
)
def test_only_true_on_good_tags_holds(condition, auto, status, why):
    assert judge(Expression(condition), {"auto": auto} if auto else {}) == (status, why)


def test_an_error_is_unknown():
    status, why = judge(Expression(f"{AUTO} > 5"), {"auto": sample("text")})
    assert status == "unknown" and "cannot compare text" in why


@pytest.mark.parametrize(
    ("condition", "door"),
    [
        ('DOOR != "true"', True),
        ('DOOR != "1"', True),
        ('DOOR != "open"', True),
        ('not DOOR == "OPEN"', 3),
        ('DOOR not in ["open", "ajar"]', True),
        ("DOOR not in [1, 2]", "open"),
        ('DOOR != "open"', "OPEN"),
        ('DOOR != "open"', "open "),
        ("DOOR != true", "ON"),
        ("DOOR != true", "open"),
        ("DOOR != true", {"open": True}),
        ("DOOR != 1", [1]),
        ("DOOR is not true", 1),
        ("DOOR is not true", "open"),
        ('DOOR is ne("open")', True),
        ('DOOR is not in(["open"])', True),
        ("DOOR.opne is not true", {"open": True}),
        ("DOOR.fault is not number", {"falut": 3}),
        ("DOOR and true", "open"),
        ('"fault" not in DOOR', "Fault "),
        ("(DOOR or false) and true", {"shut": False}),
        ("true if DOOR else false", "false"),
        ('[DOOR] | select("eq", "open") | length == 0', True),
        ('[DOOR] | select("in", ["open", "ajar"]) | length == 0', 1),
        ('[DOOR] | reject("ne", "open") | length == 0', "OPEN"),
        ('[DOOR] | select("true") | length == 0', "open"),
        ("[DOOR] | select | length == 1", "OFF"),
        ("[DOOR] | reject | length == 0", "open"),
        ('[DOOR] | selectattr("state", "eq", "open") | length == 0', {"state": 1}),
        ('[DOOR] | rejectattr("shut") | length == 0', {"shut": "false"}),
        ('[DOOR] | selectattr("fualt", "number") | length == 0', {"fault": 3}),
    ],
)
def test_a_slip_does_not_let_a_write_through(condition, door):
    expression = Expression(condition.replace("DOOR", '$tags["door"].value'))
    assert judge(expression, {"door": sample(door)})[0] != "holds"


@pytest.mark.parametrize(
    ("condition", "door"),
    [
        ('DOOR == "true"', True),
        ("DOOR == false", "Off"),
        ("DOOR == true", 1),
        ("DOOR is false", 0),
        ('DOOR != "open"', "shut"),
        ("DOOR != 0", "2"),
        ("DOOR != none", "shut"),
        ('DOOR in [0, "shut"]', "shut"),
        ('DOOR not in [1, "open"]', 0),
        ("DOOR not in []", 0),
        ('"open" not in DOOR', "shut"),
        ('"jam" not in DOOR', {"shut": True}),
        ("not DOOR", ""),
        ("not DOOR", []),
        ("DOOR and DOOR > 1", 2),
        ("DOOR.fault is not defined", {}),
        ("DOOR.fault | default(0) == 0", {}),
        ("DOOR == [1, 2]", [1, 2]),
        ('DOOR == "shut" or DOOR == "SHUT"', "SHUT"),
        ("DOOR", "ON"),
        ('[DOOR] | select("eq", "open") | length == 0', "shut"),
        ('[DOOR] | reject("in", [0, "shut"]) | length == 0', 0),
        ('[DOOR, 1] | select("gt", 3) | length == 1', 4),
        ("[DOOR] | select | length == 1", "ON"),
        ('[DOOR] | selectattr("fault", "defined") | length == 0', {}),
        ('[DOOR] | rejectattr("shut", "true") | length == 0', {"shut": 1}),
    ],
)
def test_what_is_plainly_meant_holds(condition, door):
    expression = Expression(condition.replace("DOOR", '$tags["door"].value'))
    assert judge(expression, {"door": sample(door)}) == ("holds", None)


def test_a_misspelt_field_of_a_sample_is_refused_with_the_config():
    with pytest.raises(ValueError, match="a sample has no field 'vaule'"):
        Expression('$tags["door"].vaule is not true')


def test_an_error_is_never_outweighed():
    assert judge(Expression(f"{AUTO} > 5 or true"), {"auto": sample("text")})[0] == "unknown"
