import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.api.spreadsheet import csv_lines, safe_cell, text_of_cell


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("  @SUM(A1)", "'  @SUM(A1)"),
        ("-2+3", "'-2+3"),
        ("＝1+1", "'＝1+1"),
        ("too wet;=1+1", "too wet;'=1+1"),
        ("too wet\n+1", "too wet\n'+1"),
        ("a = b, 3-4", "a = b, 3-4"),
        (-2.5, "-2.5"),
        (True, "true"),
        (None, ""),
        ({"a": [1]}, '{"a":[1]}'),
    ],
)
def test_cells(value, cell):
    assert safe_cell(value) == cell


@given(st.text('=+-@,;\t\r\n" a', max_size=12), st.sampled_from(",;\t"))
def test_no_cell_is_a_formula_whichever_separator_the_spreadsheet_uses(text, separator):
    rows = csv.reader(io.StringIO(csv_lines([["first", text, "last"]]), newline=""), delimiter=separator)
    assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]


@given(st.text("=-,;\t\r\n\"' a", max_size=8))
def test_text_can_be_read_back_exactly(text):
    [[_, cell]] = csv.reader(io.StringIO(csv_lines([["first", text]]), newline=""), skipinitialspace=True)
    assert text_of_cell(cell) == text
