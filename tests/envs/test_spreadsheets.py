"""Tests of reading workbooks, which openpyxl writes."""

import io
import zipfile
from contextlib import suppress
from datetime import datetime, time

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import egoview
from egoview.envs.formats.manifest_search import read_dataset_tables
from egoview.envs.formats.spreadsheets import read_sheets
from egoview.envs.formats.table_files import read_table_text

HEADER = ["file", "label"]


def create_workbook(**rows_by_sheet):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


def read_manifest_values(directory):
    return [(row.file, row.label, row.split) for row in read_dataset_tables(directory).rows]


def test_workbook_labels_a_world(tmp_path, write_noise_image):
    for name in "1234":
        write_noise_image(tmp_path / f"{name}.png")
    rows = [["My rooms"], [], HEADER, [1, 7], [2, "7"], [3, "tea, room"], [4, "#N/A"]]
    create_workbook(Notes=[["Taken in May"]], Data=rows).save(tmp_path / "labels.xlsx")
    for path in (tmp_path, tmp_path / "labels.xlsx"):
        world = egoview.open_world(path)
        assert (world.classes, world.labels.tolist()) == (["7", "tea, room"], [0, 0, 1, -1])
        assert world.skipped == []


def test_visible_sheets_are_combined_and_name_splits(tmp_path):
    sheets = {"Train": [HEADER, ["a", "x"]], "Test": [HEADER, ["b", "y"]], "Old": [HEADER, ["c"]]}
    workbook = create_workbook(**sheets)
    workbook["Old"].sheet_state = "hidden"
    workbook.save(tmp_path / "labels.xlsx")
    assert read_manifest_values(tmp_path) == [("a", "x", "train"), ("b", "y", "test")]
    with pytest.raises(egoview.DataError, match=r"which sheet.*Train.*Test"):
        read_table_text(tmp_path / "labels.xlsx", bool)


def test_merged_label_applies_to_each_row(tmp_path):
    workbook = create_workbook(Data=[HEADER, ["a", "x"], ["b"], ["c", "y"]])
    workbook["Data"].merge_cells("B2:B3")
    workbook.save(tmp_path / "labels.xlsx")
    assert [label for _, label, _ in read_manifest_values(tmp_path)] == ["x", "x", "y"]


def test_error_names_the_sheet_and_the_row(tmp_path):
    rows = [[], ["file", "split"], ["a\nb", "train"], ["c", "trian"]]
    create_workbook(One=rows[:3], Two=rows).save(tmp_path / "labels.xlsx")
    with pytest.raises(egoview.DataError, match=r"labels\.xlsx, sheet Two, line 4.*'trian'"):
        read_dataset_tables(tmp_path)


def test_date_cells_are_iso_text(tmp_path):
    cells = [datetime(2024, 3, 4, 23, 59, 59, 250000), datetime(2024, 3, 5), time(1, 2, 3), 0.125]
    create_workbook(Log=[cells]).save(tmp_path / "log.xlsx")
    expected = "2024-03-04 23:59:59.250000,2024-03-05 00:00:00,01:02:03,0.125\r\n"
    assert read_sheets(tmp_path / "log.xlsx") == {"Log": expected}


@pytest.mark.parametrize("first_cell", ["A1", "XFD1048576"])
def test_huge_sheet_raises(tmp_path, first_cell):
    workbook = create_workbook(Data=[])
    workbook["Data"][first_cell] = workbook["Data"]["XFD1048576"] = 1
    workbook.save(tmp_path / "labels.xlsx")
    with pytest.raises(egoview.DataError, match="limit"):
        read_sheets(tmp_path / "labels.xlsx")


@pytest.fixture(scope="module")
def workbook_members():
    workbook = create_workbook(Data=[HEADER, ["a", datetime(2024, 3, 4)], ["b", 1.5], ["c"]])
    workbook["Data"].merge_cells("B3:B4")
    workbook.save(content := io.BytesIO())
    with zipfile.ZipFile(content) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    name=st.sampled_from(["xl/worksheets/sheet1.xml", "xl/workbook.xml"]),
    position=st.integers(0, 900),
    replacement=st.sampled_from([b"", b"0", b"99999", b"-1", b"Z", b"<", b'"', b"\xff", b"e999"]),
)
def test_corrupt_workbook_gives_rows_or_data_error(
    tmp_path_factory, workbook_members, name, position, replacement
):
    content = workbook_members[name]
    members = {**workbook_members, name: content[:position] + replacement + content[position + 1 :]}
    path = tmp_path_factory.mktemp("workbook") / "labels.xlsx"
    with zipfile.ZipFile(path, "w") as archive:
        for member_name, data in members.items():
            archive.writestr(member_name, data)
    with suppress(egoview.DataError):
        assert read_dataset_tables(path).rows
