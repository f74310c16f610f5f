from gateway.api.pace import usual_pace


def test_the_usual_pace_needs_a_few_samples_and_forgives_one_long_gap():
    assert usual_pace([0, 5, 10]) is None
    assert usual_pace([0, 5, 10, 15, 900, 905, 910]) == 5
    assert usual_pace([0, 1, 2, 60, 61, 62, 120, 121, 122, 180]) == 58, "bursts are its way"
