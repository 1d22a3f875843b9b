"""Reading a table as delimited text, whether it is saved as text or as a spreadsheet."""

from collections.abc import Callable
from pathlib import Path

from egoview.core.errors import DataError
from egoview.core.formatting import format_truncated_list
from egoview.envs.formats.csv_reader import CSV_SUFFIXES
from egoview.envs.formats.spreadsheets import SPREADSHEET_SUFFIXES, read_sheets
from egoview.envs.formats.text_files import read_text, read_text_preview

TABLE_SUFFIXES = (*CSV_SUFFIXES, *SPREADSHEET_SUFFIXES)

type TablePredicate = Callable[[str], object]
"""Returns a true value for the text of a table that the caller can use."""


def is_table_file(path: Path) -> bool:
    """Return whether `path` is named like a CSV file or a spreadsheet."""
    return path.suffix.lower() in TABLE_SUFFIXES


def read_tables(path: Path, is_usable: TablePredicate) -> dict[str, str]:
    """Return the text of each usable sheet by its name. A text file is one sheet, named ""."""
    if path.suffix.lower() in SPREADSHEET_SUFFIXES:
        sheets = read_sheets(path)
    else:
        sheets = {"": read_text(path)}
    return {name: text for name, text in sheets.items() if is_usable(text)}


def read_table_text(path: Path, is_usable: TablePredicate) -> str:
    """Return a text file, or the only usable sheet of a workbook, or "" if it has none.

    Raises:
        DataError: The file is unreadable, or has several usable sheets.
    """
    if path.suffix.lower() not in SPREADSHEET_SUFFIXES:
        return read_text(path)
    sheets = read_tables(path, is_usable)
    if len(sheets) > 1:
        raise DataError(
            f"{path}: which sheet is the table, of {format_truncated_list(list(sheets))}? "
            "Hide the others, or save each sheet as a file."
        )
    return next(iter(sheets.values()), "")


def read_table_preview(path: Path, is_usable: TablePredicate) -> str:
    """Return the start of a text file, or the first usable sheet of a readable workbook, or ""."""
    if path.suffix.lower() not in SPREADSHEET_SUFFIXES:
        return read_text_preview(path)
    try:
        return next(iter(read_tables(path, is_usable).values()), "")
    except DataError:
        return ""
