from hypothesis import given
from hypothesis import strategies as st

from gateway.api.trends import coarse, usual_pace


@given(st.lists(st.none() | st.floats(-100, 100), min_size=1, max_size=200), st.integers(8, 60))
def test_a_coarse_trend_keeps_its_ends_its_extremes_and_a_gap(values, most):
    points = list(enumerate(values))
    kept = coarse(points, most)
    shown = [value for _, value in kept]
    assert len(kept) <= most
    assert [point for point in points if point in kept] == kept
    assert (kept[0], kept[-1]) == (points[0], points[-1])
    assert (None in shown) == (None in values)
    if numbers := [value for value in values if value is not None]:
        assert {min(numbers), max(numbers)} <= set(shown)


def test_the_usual_pace_needs_a_few_samples_and_forgives_one_long_gap():
    def pace_of(*times):
        return usual_pace([(time, 1.0) for time in times])

    assert pace_of(0, 5, 10) is None
    assert pace_of(0, 5, 10, 15, 900, 905, 910) == 5
    assert pace_of(0, 1, 2, 60, 61, 62, 120, 121, 122, 180) == 58, "bursts are its way"
