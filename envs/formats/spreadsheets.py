"""Converting the sheets of Excel and OpenDocument workbooks to CSV text."""

import csv
import io
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import IO, TYPE_CHECKING

from egoview.core.errors import DataError
from egoview.envs.formats.filesystem import open_file

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_CELL_COUNT = 2 * 10**7
DURATION_ORIGIN = datetime(1970, 1, 1)


def read_sheets(path: Path) -> dict[str, str]:
    """Return the CSV text of each visible sheet that has cells, by name. Line n holds row n."""
    try:
        with open_file(path) as file:
            return _convert_workbook(file)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def _convert_workbook(file: IO[bytes]) -> dict[str, str]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_filelike(file) as workbook:
            texts = {
                sheet.name: _convert_sheet(workbook, sheet.name)
                for sheet in workbook.sheets_metadata
                if (sheet.visible, sheet.typ) == (SheetVisibleEnum.Visible, SheetTypeEnum.WorkSheet)
            }
    except DataError, KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # A panic in the Rust library is not an `Exception`.
        raise DataError(f"cannot be read as a spreadsheet ({error})") from None
    return {name: text for name, text in texts.items() if text}


def _convert_sheet(workbook: "CalamineWorkbook", name: str) -> str:
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        merged_ranges = []
    last_row, last_column = sheet.end or (0, 0)
    if (cell_count := (last_row + 1) * (last_column + 1)) > MAX_CELL_COUNT:
        raise DataError(
            f"its sheet {sheet.name} spans {cell_count:,} cells; the limit is {MAX_CELL_COUNT:,}"
        )
    rows = sheet.to_python(skip_empty_area=False)
    # A value that is merged over several rows, such as a label, applies to each of them.
    for (start_row, column), (end_row, _) in merged_ranges:
        for cells in rows[start_row + 1 : end_row + 1] if column <= last_column else ():
            cells[column] = rows[start_row][column]
    text = io.StringIO()
    csv.writer(text).writerows(map(_format_cell, cells) for cells in rows)
    return text.getvalue()


def _format_cell(value: object) -> str:
    """Return a cell on one line: whole numbers without decimals, and dates as in ISO 8601."""
    match value:
        case float() if value.is_integer():
            return str(int(value))
        case timedelta():
            return str(DURATION_ORIGIN + value)
        case date() if not isinstance(value, datetime):  # The time is midnight.
            return str(datetime.combine(value, time()))
    return " ".join(str(value).splitlines())
