import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerastrain.spreadsheet import csv_rows, inert, restore

RISKY = st.text("=+-@'\";,\t\r\n a1＝", max_size=8)


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "＝1"])
def test_a_formula_gets_an_apostrophe(text):
    assert inert(text) == f"'{text}"


@pytest.mark.parametrize("text", ["cat", "T-shirt/top", "a=b.jpg", "-1", "'tis", "007", ""])
def test_other_text_is_unchanged(text):
    assert inert(text) == text


@given(RISKY)
def test_no_choice_of_separator_uncovers_a_formula(text):
    for cell in re.split("[;\t\r\n]", inert(text)):
        assert cell.strip('" ')[:1] not in tuple("=+-@＝") or re.fullmatch("-1+", text)


@given(RISKY | st.text())
def test_text_can_be_restored(text):
    assert restore(inert(text)) == text


def test_a_csv_reader_gets_each_cell_back(tmp_path):
    with csv_rows(tmp_path / "rows.csv", "abcde") as write:
        write(['a,"b"\r\nc', "=猫", "caf\udce9", -1 / 3, None])
    with (tmp_path / "rows.csv").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file))[1] == ['a,"b"\r\nc', "'=猫", "caf\\udce9", "-0.3333333", ""]
