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
