"""The table that lists a dataset's scenes or views, with labels, splits, groups and viewpoints."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from egoview.core.errors import DataError
from egoview.envs.formats.csv_reader import Cells, CsvRow, CsvTable, find_row, parse_table
from egoview.envs.formats.label_values import GROUP_COLUMN_NAMES, normalize_labels
from egoview.envs.formats.number_parsing import parse_number
from egoview.envs.formats.split_names import (
    SPLIT_COLUMN_NAMES,
    UnknownSplitError,
    find_split_names,
    is_split_column,
    parse_split_values,
    resolve_held_out,
)
from egoview.envs.formats.table_files import read_tables

KEY_COLUMNS = ("file", "scene")
ANGLE_COLUMNS = ("azimuth", "elevation")
OPTIONAL_COLUMNS = ("label", "split", "group", *ANGLE_COLUMNS)
MANIFEST_COLUMNS = (*KEY_COLUMNS, *OPTIONAL_COLUMNS)
OTHER_SPLIT_COLUMN_NAMES = (
    "dataset",
    "datasplit",
    "splitname",
    "settype",
    "traintest",
    "usage",
    "phase",
    "stage",
    "mode",
    "fold",
    "group",
)
"""Columns that often mean something else, and are the split only if all their values name one."""
COLUMN_ALIASES = {
    "filename": "file",
    "file name": "file",
    "file_name": "file",
    "path": "file",
    "image": "file",
    "class": "label",
}
DEGREES_SUFFIX_PATTERN = re.compile(r"[ _(\[]+(deg|degrees|°)[)\]]?$")


@dataclass
class ManifestRow:
    """One row of the manifest at `path`. Absent values are "", or None for `pose`.

    `pose` is (azimuth, elevation) in degrees.
    """

    path: Path
    sheet_name: str
    line_number: int
    file: str
    scene: str
    label: str
    split: str
    group: str
    pose: tuple[float, float] | None

    @property
    def table_name(self) -> str:
        """The name of the file, and of the sheet if it has several."""
        return f"{self.path.name}, sheet {self.sheet_name}" if self.sheet_name else self.path.name

    def agrees_with(self, other: "ManifestRow") -> bool:
        """Return whether both rows give the same scene, label, split, group and pose."""
        values = (self.scene, self.label, self.split, self.group, self.pose)
        return values == (other.scene, other.label, other.split, other.group, other.pose)

    def format_locations(self, other: "ManifestRow") -> str:
        """Return the start of a message about both rows, such as "a.csv: lines 2 and 5"."""
        if self.table_name == other.table_name:
            table_path = self.path.parent / self.table_name
            return f"{table_path}: lines {self.line_number} and {other.line_number}"
        return (
            f"{self.path.parent}: line {self.line_number} of {self.table_name} "
            f"and line {other.line_number} of {other.table_name}"
        )


def read_manifests(splits_by_path: Mapping[Path, str]) -> list[ManifestRow]:
    """Return the validated rows of all sheets of some manifests, each of which has at least one.

    A row without a split gets the one that its sheet's name gives, or else that of its file.
    """
    rows = []
    for path, file_split in splits_by_path.items():
        sheets = read_tables(path, find_manifest_header)
        if not sheets:
            raise DataError(
                f"{path}: found no header row. Expected the column file or scene, "
                f"and those of {', '.join(OPTIONAL_COLUMNS)} that apply."
            )
        split_names = find_split_names(sheets) if len(sheets) > 1 else {}
        splits = resolve_held_out([name.split for name in split_names.values()])
        splits_by_sheet = dict(zip(split_names, splits, strict=True))
        for name, text in sheets.items():
            split = splits_by_sheet.get(name, file_split)
            rows += _parse_rows(path, name if len(sheets) > 1 else "", text, split)
    if other_row := next((row for row in rows if bool(row.file) != bool(rows[0].file)), None):
        raise DataError(
            f"{rows[0].format_locations(other_row)} must both have the column file, or neither"
        )
    # Without files, a scene's name must keep its spelling to identify it.
    for column_name in ("label", "group", "scene") if rows and rows[0].file else ("label", "group"):
        cells = [getattr(row, column_name) for row in rows]
        for row, cell in zip(rows, normalize_labels(cells), strict=True):
            setattr(row, column_name, cell)
    return rows


def _parse_rows(path: Path, sheet_name: str, text: str, default_split: str) -> list[ManifestRow]:
    header = find_manifest_header(text)
    assert header is not None
    table_path = Path(f"{path}, sheet {sheet_name}") if sheet_name else path
    column_names = _normalize_column_names(header.cells)
    _validate_column_names(column_names, f"{table_path}, line {header.last_line_number}")
    table = parse_table(table_path, text, header)
    splits = [""] * len(table.rows)
    if (split_index := _find_split_column(table, column_names)) is not None:
        splits = _parse_splits(table, split_index)
        column_names[split_index] = ""
    if group_indices := _find_columns(column_names, GROUP_COLUMN_NAMES):
        column_names[group_indices[0]] = "group"
    key_column = "file" if "file" in column_names else "scene"
    padding = [""] * len(column_names)
    rows = []
    for row_index, row_cells in enumerate(table.rows):
        cells = dict(zip(column_names, row_cells + padding, strict=False))
        if not cells[key_column]:
            raise table.make_error(row_index, f"the column {key_column} is empty")
        try:
            pose = _parse_pose(cells)
        except ValueError as error:
            raise table.make_error(row_index, error) from None
        rows.append(
            ManifestRow(
                path,
                sheet_name,
                table.line_numbers[row_index],
                file=cells.get("file", ""),
                scene=cells.get("scene", ""),
                label=cells.get("label", ""),
                split=splits[row_index] or default_split,
                group=cells.get("group", ""),
                pose=pose,
            )
        )
    return rows


def _find_columns(column_names: list[str], synonyms: tuple[str, ...]) -> list[int]:
    """Return the indices of the columns with these names, ignoring separators, in their order."""
    names = [re.sub("[ _./-]", "", name) for name in column_names]
    return [names.index(synonym) for synonym in synonyms if synonym in names]


def _find_split_column(table: CsvTable, column_names: list[str]) -> int | None:
    for index in _find_columns(column_names, SPLIT_COLUMN_NAMES):
        if is_split_column(column_names[index], table.get_column(index)):
            return index
    for index in _find_columns(column_names, OTHER_SPLIT_COLUMN_NAMES):
        with suppress(UnknownSplitError):
            if any(parse_split_values(table.get_column(index)).values()):
                return index
    return None


def _parse_splits(table: CsvTable, column_index: int) -> list[str]:
    cells = table.get_column(column_index)
    try:
        splits_by_cell = parse_split_values(cells)
    except UnknownSplitError as error:
        reason = f"{error} in the column {table.header[column_index]}"
        raise table.make_error(cells.index(error.values[0]), reason) from None
    return [splits_by_cell[cell] for cell in cells]


def _normalize_column_names(cells: Cells) -> list[str]:
    """Return lowercase names without units, resolving each alias whose column is absent."""
    names = [DEGREES_SUFFIX_PATTERN.sub("", " ".join(cell.lower().split())) for cell in cells]
    aliases = {alias: name for alias, name in COLUMN_ALIASES.items() if name not in names}
    return [aliases.get(name, name) for name in names]


def _validate_column_names(column_names: list[str], location: str) -> None:
    for name in MANIFEST_COLUMNS:
        if column_names.count(name) > 1:
            raise DataError(f"{location}: the column {name} appears twice")
    for name in column_names:
        if name.startswith(ANGLE_COLUMNS) and name not in ANGLE_COLUMNS:
            raise DataError(
                f"{location}: the column {name!r} is not recognized. "
                "Angles go in the columns azimuth and elevation, in degrees."
            )


def find_manifest_header(text: str) -> CsvRow | None:
    """Return the header of the manifest in `text`, or None if it is not one."""

    def has_manifest_columns(cells: Cells) -> bool:
        names = _normalize_column_names(cells)
        if set(names).isdisjoint(KEY_COLUMNS):
            return False
        synonyms = (*MANIFEST_COLUMNS, *SPLIT_COLUMN_NAMES, *GROUP_COLUMN_NAMES)
        return len(set(_find_columns(names, synonyms))) > 1

    def has_only_file_column(cells: Cells) -> bool:
        return _normalize_column_names(cells) == ["file"] and cells[0].lower().startswith("file")

    header = find_row(text, has_manifest_columns)
    return header or find_row(text, has_only_file_column, max_line_number=1)


def _parse_pose(cells: dict[str, str]) -> tuple[float, float] | None:
    if "azimuth" not in cells and "elevation" not in cells:
        return None
    azimuth = _parse_degrees(cells, "azimuth")
    elevation = _parse_degrees(cells, "elevation")
    if abs(elevation) > 90:
        raise ValueError(f"elevation must be from -90 to 90 degrees, got {elevation:g}")
    return azimuth, elevation


def _parse_degrees(cells: dict[str, str], column_name: str) -> float:
    text = cells.get(column_name, "0")
    degrees = parse_number(text)
    if not math.isfinite(degrees):
        raise ValueError(f"{column_name} must be a number of degrees, got {text!r}")
    return degrees
