import csv

import pytest

from egoview.core.data.class_names import encode_labels, match_classes
from egoview.core.errors import DataError
from egoview.scripts.reporting.table_export import escape_latex, write_csv


def test_encode_labels_orders_numerically_equal_names_deterministically():
    names = ["0" * zero_count + "1" for zero_count in range(12)]
    classes, _ = encode_labels([*names, "10", "2"])
    assert classes == [*names[::-1], "2", "10"]


def test_match_classes_prefers_exact_matches_and_then_ignores_case():
    assert match_classes(["Cup", "cup", "PEAR"], ["pear", "cup", "Cup"]) == [2, 1, 0]


@pytest.mark.parametrize(
    ("agent_classes", "data_classes"),
    [(["Cup", "cup"], ["CUP"]), (["cup", "pear"], ["Cup", "cup"])],
)
def test_match_classes_rejects_ambiguous_matches(agent_classes, data_classes):
    with pytest.raises(DataError, match="one to one"):
        match_classes(agent_classes, data_classes)


def test_class_names_are_escaped_in_csv_and_latex(tmp_path):
    formulas = ["=A1", "+1", "-1", "@x", " =A1", "\n=A1", "\tx"]
    write_csv(tmp_path / "a.csv", [[*formulas, "a=b", -1.5]])
    with (tmp_path / "a.csv").open(newline="") as file:
        (row,) = csv.reader(file)
    assert row == [*(f"'{formula}" for formula in formulas), "a=b", "-1.5"]
    assert escape_latex("a\r\r\f---b%") == r"a   -{}-{}-b\%"
