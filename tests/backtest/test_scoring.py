import pytest

from gateway.backtest.scoring import LabelledFault, Labels, Score, score

FAULTS = [LabelledFault(10, 20, 25), LabelledFault(23, 30, 35)]


@pytest.mark.parametrize(
    ("firings", "expected"),
    [
        ([], Score([], 2, 0)),
        ([9, 36], Score([], 2, 2)),
        ([10, 30], Score([0, 7], 0, 0)),
        ([12, 15, 21, 35], Score([2], 1, 0)),
        ([24], Score([1], 1, 0)),
    ],
)
def test_caught_missed_false_and_delay(firings, expected):
    assert score(firings, FAULTS) == expected


def test_each_stretch_of_labels_is_a_fault_with_rows_of_grace():
    labels = Labels(grace_rows=2)
    for row, mark in enumerate("0110000101"):
        labels.add(10 * row, mark == "1")
    assert labels.faults == [LabelledFault(10, 20, 40), LabelledFault(70, 70, 80), LabelledFault(90, 90, 90)]
