"""The rows of a CSV log, with access to its columns by role."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Literal, Self

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.geometry.pose_conversion import MAX_MAGNITUDE
from egoview.envs.formats.csv_reader import CsvTable, parse_table
from egoview.envs.formats.images import IMAGE_SUFFIXES
from egoview.envs.formats.label_values import normalize_labels
from egoview.envs.formats.number_parsing import is_number, parse_number
from egoview.envs.formats.split_names import UnknownSplitError, is_split_column, parse_split_values
from egoview.envs.formats.table_files import read_table_text
from egoview.envs.formats.videos import VIDEO_SUFFIXES
from egoview.envs.recordings.axes_candidates import AxesCandidates
from egoview.envs.recordings.column_mapping import (
    LogColumn,
    assign_roles,
    find_log_header,
    infer_roles,
    is_motion_log,
    parse_column_name,
)
from egoview.envs.recordings.dates import list_date_readings, split_date_and_time
from egoview.envs.recordings.options import ParsedLogOptions
from egoview.envs.recordings.time_units import MIN_SERIAL_DATE, infer_time_unit
from egoview.envs.recordings.units import UNITS_BY_NAME, Quantity

type ClipValueRole = Literal["label", "split", "group"]

CLIP_VALUE_ROLES: tuple[ClipValueRole, ...] = ("label", "split", "group")
"""The roles whose columns have one value for each clip."""


class LogTable:
    """All rows of a CSV log, or those of one of its clips.

    Attributes:
        table: The rows.
        columns: The columns by role.
        options: The user's options.
        full_log: All rows of the file. Units and axes are inferred from it, so that they are the
            same for all of its clips.
        cached_axes: The possible axes, once `log_poses.parse_cameras` has inferred them.
    """

    def __init__(
        self,
        table: CsvTable,
        columns: dict[str, LogColumn],
        options: ParsedLogOptions,
        full_log: Self | None = None,
    ) -> None:
        self.table = table
        self.columns = columns
        self.options = options
        self.full_log = full_log or self
        self.cached_axes: AxesCandidates | None = None
        self._spellings_by_role: dict[str, dict[str, str]] = {}
        self._values_by_role: dict[str, NDArray] = {}

    @classmethod
    def read_file(cls, path: Path, options: ParsedLogOptions) -> Self:
        """Return all rows of the log at `path`."""
        text = read_table_text(path, lambda sheet: is_log_sheet(sheet, options))
        header = find_log_header(text, options)
        if header is None:
            raise DataError(f"{path}: found no rows of numbers in this log")
        table = _merge_unit_row(_drop_total_row(parse_table(path, text, header)))
        columns = {
            role: column
            for role, column in assign_roles(path, table.header, options).items()
            if any(table.get_column(column.column_index))
        }
        # In some logs, the column "frame" holds file names.
        if "frame" in columns and not is_number(table.get_column(columns["frame"].column_index)[0]):
            columns.setdefault("file", columns.pop("frame"))
        log = cls(table, columns, options)
        is_split_inferred = "split" in columns and "split" not in options.columns
        if is_split_inferred and not is_split_column(columns["split"].name, log.get_cells("split")):
            del columns["split"]
        if "date" in columns and "time" not in columns:
            date_column = columns.pop("date")
            if _are_distinct_times(table.get_column(date_column.column_index)):
                columns["time"] = date_column
        return log

    @property
    def path(self) -> Path:
        """The log file."""
        return self.table.path

    @property
    def lists_images(self) -> bool:
        """Whether the log has a file column that names images, and not videos."""
        if "file" not in self.columns:
            return False
        first_filename = self.table.select_rows([0]).get_column(self.columns["file"].column_index)[
            0
        ]
        return not first_filename.lower().endswith(VIDEO_SUFFIXES)

    @property
    def side_camera_columns(self) -> dict[str, int]:
        """The indices of the columns left and right, if they name images beside a column center."""
        if parse_column_name(self.columns["file"].name).name not in ("center", "centre"):
            return {}
        names_and_cells = zip(self.table.header, self.table.rows[0], strict=False)
        return {
            name.lower(): index
            for index, (name, cell) in enumerate(names_and_cells)
            if name.lower() in ("left", "right") and cell.lower().endswith(IMAGE_SUFFIXES)
        }

    @cached_property
    def time_cells(self) -> list[str]:
        """The time of each row, preceded by its date if that has a separate column."""
        cells = self.get_cells("time")
        if "date" not in self.columns:
            return cells
        dates = [cell.removesuffix(" 00:00:00") for cell in self.get_cells("date")]
        first_time = split_date_and_time(cells[0])
        if not first_time or first_time.date_text or not list_date_readings(set(dates)):
            return cells
        return [f"{date} {cell}" for date, cell in zip(dates, cells, strict=True)]

    @cached_property
    def time_unit(self) -> float:
        """The unit of numeric times, in seconds."""
        if unit_seconds := self.get_unit_scale("time", "time"):
            return unit_seconds
        values = np.array([parse_number(cell) for cell in self.get_cells("time")])
        return infer_time_unit(self.path, values[np.abs(values) < MAX_MAGNITUDE])

    def group_by_clip(self) -> dict[str, Self]:
        """Return the rows of each clip, keyed by the clip column, or else by the other keys."""
        if "clip" in self.columns:
            return self.group_by("clip")
        roles = [role for role in CLIP_VALUE_ROLES if role in self.columns]
        columns = [self._get_clip_values(role) for role in roles]
        varying_columns = [column for column in columns if len(set(column)) > 1] or columns[:1]
        if not varying_columns:
            return self._group_rows([""] * len(self.table.rows))
        return self._group_rows(
            [" ".join(filter(None, row)) for row in zip(*varying_columns, strict=True)]
        )

    def group_by(self, role: str) -> dict[str, Self]:
        """Return the rows for each distinct value of a column."""
        return self._group_rows(self.get_cells(role))

    def _group_rows(self, keys: list[str]) -> dict[str, Self]:
        row_indices_by_key = defaultdict(list)
        for row_index, key in enumerate(keys):
            row_indices_by_key[key].append(row_index)
        return {key: self.select_rows(indices) for key, indices in row_indices_by_key.items()}

    def select_rows(self, row_indices: list[int]) -> Self:
        """Return a part of the log, with only these rows."""
        table = self.table.select_rows(row_indices)
        return type(self)(table, self.columns, self.options, self.full_log)

    def get_cells(self, role: str) -> list[str]:
        """Return a column's cells, which are empty if the log has no such column."""
        if role not in self.columns:
            return [""] * len(self.table.rows)
        return self.table.get_column(self.columns[role].column_index)

    def get_values(self, role: str) -> NDArray:
        """Return a column as float64 (rows,), or zeros if the log has no such column."""
        if role not in self.columns:
            return np.zeros(len(self.table.rows))
        if role not in self._values_by_role:
            column = self.columns[role]
            values = self.table.parse_column(column.column_index, column.name)
            self._values_by_role[role] = column.sign * values
        return self._values_by_role[role]

    def get_unit_scale(self, role: str, quantity: Quantity) -> float | None:
        """Return the size of a column's unit from the options, or else the header, or None."""
        if scale := self.options.unit_scales.get(quantity):
            return scale
        unit = self.columns[role].unit if role in self.columns else None
        return unit.scale if unit and unit.quantity == quantity else None

    def get_clip_value(self, role: ClipValueRole) -> str:
        """Return the label, split or group that these rows agree on, or "" if they give none."""
        values = self._get_clip_values(role)
        last_rows = {value: index for index, value in enumerate(values) if value}
        if len(last_rows) > 1:
            raise self.table.make_error(
                max(last_rows.values()),
                f"one clip has several {role}s. Does the log need a column clip?",
            )
        return next(iter(last_rows), "")

    def _get_clip_values(self, role: ClipValueRole) -> list[str]:
        """Return a column's cells, each in the spelling that the full log uses for its value."""
        spellings = self.full_log._spellings_by_role
        if role not in spellings:
            spellings[role] = self.full_log._unify_spellings(role)
        return [spellings[role][cell] for cell in self.get_cells(role)]

    def _unify_spellings(self, role: ClipValueRole) -> dict[str, str]:
        cells = self.get_cells(role)
        if role != "split":
            return dict(zip(cells, normalize_labels(cells), strict=True))
        try:
            return parse_split_values(cells)
        except UnknownSplitError as error:
            raise self.table.make_error(cells.index(error.values[0]), error) from None


def is_log_sheet(text: str, options: ParsedLogOptions) -> bool:
    """Return whether the text of a sheet has a header that names a log's columns."""
    header = find_log_header(text, options)
    if header is None:
        return False
    roles = infer_roles(header.cells)
    return is_motion_log(header.cells, options, may_be_world=False) or (
        len(header.cells) > 1 and bool(roles & {"file", "frame", "time"})
    )


def _are_distinct_times(cells: list[str]) -> bool:
    """Return whether a date column also holds times, as text or as fractions of serial dates."""
    is_timestamp = ":" in cells[0] or parse_number(cells[0]) > MIN_SERIAL_DATE
    has_fractions = any(parse_number(cell) % 1 for cell in cells[:2])
    return is_timestamp and has_fractions and 2 * len(set(cells)) > len(cells)


def _drop_total_row(table: CsvTable) -> CsvTable:
    """Return `table` without a spreadsheet's final row of totals."""
    starts_with_total = [cells[0].lower() == "total" for cells in table.rows[-2:]]
    if starts_with_total == [False, True]:
        return table.select_rows(range(len(table.rows) - 1))
    return table


def _merge_unit_row(table: CsvTable) -> CsvTable:
    """Return `table` with its first row merged into the header, if that row holds units."""
    cells = [cell.strip("()[] ").lower() for cell in table.rows[0]]
    is_unit_row = any(cell in UNITS_BY_NAME for cell in cells) and not any(map(is_number, cells))
    if len(table.rows) == 1 or not is_unit_row:
        return table
    header = [
        f"{name} ({unit})" if unit in UNITS_BY_NAME and not parse_column_name(name).unit else name
        for name, unit in zip_longest(table.header, cells, fillvalue="")
    ]
    return replace(table.select_rows(range(1, len(table.rows))), header=header)
