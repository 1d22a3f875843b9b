"""A tolerant reader of delimited text, as people, spreadsheets and loggers save it."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.geometry.pose_conversion import MAX_MAGNITUDE
from egoview.envs.formats.number_parsing import (
    AMBIGUOUS_NUMBER_PATTERN,
    find_ambiguous_separators,
    parse_number,
)
from egoview.envs.formats.text_files import PREVIEW_LENGTH, read_text

CSV_SUFFIXES = (".csv", ".tsv")
DELIMITERS = ",;\t|"
MAX_HEADER_LINE_NUMBER = 20

type Cells = list[str]


class CsvRow(NamedTuple):
    """A row's cells, the delimiter that separates them, and the number of its last line."""

    last_line_number: int
    delimiter: str
    cells: Cells


@dataclass(frozen=True)
class CsvTable:
    """The rows of a text file, with the line numbers that error messages cite.

    Attributes:
        path: The file.
        header: The column names. Empty if the format has none.
        line_numbers: The line on which each row starts, counted from 1.
        rows: The cells of each row.
        ambiguous_separators: Those of "," and "." that may group thousands in this file.
    """

    path: Path
    header: Cells
    line_numbers: list[int]
    rows: list[Cells]
    ambiguous_separators: str = ""

    def select_rows(self, row_indices: Sequence[int]) -> "CsvTable":
        """Return a table of only these rows."""
        return replace(
            self,
            line_numbers=[self.line_numbers[index] for index in row_indices],
            rows=[self.rows[index] for index in row_indices],
        )

    def make_error(self, row_index: int, reason: object) -> DataError:
        """Return an error that names the file and the line of a row."""
        return DataError(f"{self.path}, line {self.line_numbers[row_index]}: {reason}")

    def get_column(self, column_index: int) -> Cells:
        """Return a column's cells, which are empty for rows that end before it."""
        return [cells[column_index] if column_index < len(cells) else "" for cells in self.rows]

    def parse_column(self, column_index: int, name: str) -> NDArray:
        """Return a column as finite float64 values (rows,). Errors refer to it as `name`."""
        cells = self.get_column(column_index)
        values = np.array([parse_number(cell) for cell in cells])
        is_valid = np.abs(values) < MAX_MAGNITUDE
        if not is_valid.all():
            row_index = int(is_valid.argmin())
            raise self.make_error(
                row_index, f"{name} must be a finite number, got {cells[row_index]!r}"
            )
        self.validate_separators(cells)
        return values

    def parse_columns(self, first_index: int, column_count: int, name: str) -> NDArray:
        """Return consecutive columns as finite float64 values (rows, column_count)."""
        column_indices = range(first_index, first_index + column_count)
        return np.stack([self.parse_column(index, name) for index in column_indices], axis=1)

    def validate_separators(self, cells: Sequence[str]) -> None:
        """Raise `DataError` if a column has a number such as 1,500 that could be read two ways."""
        for row_index, match in enumerate(map(AMBIGUOUS_NUMBER_PATTERN.fullmatch, cells)):
            if match and match[1] in self.ambiguous_separators:
                separator_name = "comma" if match[1] == "," else "point"
                raise self.make_error(
                    row_index,
                    f"is the {separator_name} in {match[0]!r} decimal? Save the numbers "
                    "without thousands separators, or with four decimals.",
                )


def _iterate_rows(text: str, delimiter: str) -> Iterator[tuple[int, int, Cells]]:
    """Yield each row's first and last line numbers, and its cells. Quoted cells may span lines."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    first_line_number = 1
    for cells in reader:
        yield first_line_number, reader.line_num, [cell.strip() for cell in cells]
        first_line_number = reader.line_num + 1


def find_row(
    text: str, score_row: Callable[[Cells], float], max_line_number: int = MAX_HEADER_LINE_NUMBER
) -> CsvRow | None:
    """Return the first row with a positive score, split by the delimiter that scores highest.

    Title lines may precede it, but it must start no later than `max_line_number`.
    """
    candidates = []
    for delimiter in DELIMITERS:
        for line_number, last_line_number, cells in _iterate_rows(text[:PREVIEW_LENGTH], delimiter):
            if line_number > max_line_number:
                break
            if (score := score_row(cells)) > 0:
                sort_key = (line_number, -score)
                candidates.append((sort_key, CsvRow(last_line_number, delimiter, cells)))
                break
    return min(candidates, key=itemgetter(0))[1] if candidates else None


def parse_table(path: Path, text: str, header: CsvRow) -> CsvTable:
    """Return the rows of `text` after `header`, except empty rows, dashes and repeated headers."""
    column_count = len(header.cells)
    lowercase_names = [name.lower() for name in header.cells]
    unclosed_quote_reason = "has a quotation mark that is never closed"
    line_numbers, rows = [], []
    line_number = last_line_number = 0
    try:
        # The appended line is a separate row, unless it is inside an unclosed quotation.
        for line_number, last_line_number, cells in _iterate_rows(text + "\n\n", header.delimiter):
            if last_line_number <= header.last_line_number or not "".join(cells).strip("-"):
                continue
            if any(cells[column_count:]):
                raise DataError(
                    f"{path}, line {line_number}: has {len(cells)} cells, "
                    f"but the header has {column_count} columns"
                )
            # Comparing the first cell alone is a shortcut for almost every row.
            is_repeated_header = (
                cells[0].lower() == lowercase_names[0]
                and [cell.lower() for cell in cells] == lowercase_names
            )
            if not is_repeated_header:
                line_numbers.append(line_number)
                rows.append(cells)
    except csv.Error:
        raise DataError(
            f"{path}, line {last_line_number + 1}: {unclosed_quote_reason}, "
            "or a cell that is too long"
        ) from None
    if line_number < last_line_number:
        raise DataError(f"{path}, line {line_number}: {unclosed_quote_reason}")
    if not rows:
        raise DataError(f"{path}: has a header but no rows")
    ambiguous_separators = find_ambiguous_separators(chain.from_iterable(rows), header.delimiter)
    return CsvTable(path, header.cells, line_numbers, rows, ambiguous_separators)


def read_whitespace_table(path: Path, min_column_count: int) -> CsvTable:
    """Return the rows of a file of whitespace-separated values, except blank lines and comments."""
    line_numbers, rows = [], []
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        cells = line.split()
        if not cells or cells[0].startswith("#"):
            continue
        if len(cells) < min_column_count:
            raise DataError(
                f"{path}, line {line_number}: has {len(cells)} values, "
                f"expected at least {min_column_count}"
            )
        line_numbers.append(line_number)
        rows.append(cells)
    if not rows:
        raise DataError(f"{path}: has no rows")
    return CsvTable(path, [], line_numbers, rows)
