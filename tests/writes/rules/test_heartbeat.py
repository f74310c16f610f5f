import pytest

from gateway.writes.rules import heartbeat
from support.write_cases import at, codes


@pytest.mark.parametrize(
    ("guarded", "not_live", "is_stopped", "expected"),
    [
        (at("sp"), [], False, []),
        (at("sp"), [], True, ["STOPPED"]),
        (at("sp"), ["in STOP"], False, ["LINK_DOWN"]),
        (at("alive", endpoint="another name"), [], False, ["ALIASED"]),
        (None, [], False, ["ALIASED"]),
    ],
)
def test_what_stops_a_beat(guarded, not_live, is_stopped, expected):
    assert (
        codes(heartbeat.objections(at("alive"), [("sp", guarded)], not_live, is_stopped=is_stopped))
        == expected
    )
