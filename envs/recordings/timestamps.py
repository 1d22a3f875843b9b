"""Parsing timestamps in logs and file names to integer nanoseconds, as floats would lose digits."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.envs.formats.csv_reader import CsvTable
from egoview.envs.formats.number_parsing import is_number, normalize_number, parse_number
from egoview.envs.formats.videos import NANOSECONDS_PER_SECOND
from egoview.envs.recordings.dates import (
    NANOSECONDS_PER_DAY,
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
    TIME_OF_DAY_PATTERN,
    TIME_SUFFIX_PATTERN,
    YEAR_FIRST_DATE_PATTERN,
    DateAndTime,
    list_date_readings,
    parse_fraction_ns,
    split_date_and_time,
)

NANOSECONDS_PER_HOUR = SECONDS_PER_HOUR * NANOSECONDS_PER_SECOND
MINUTES_SECONDS_PATTERN = re.compile(r"(\d{1,4}):([0-5]\d)[.,](\d{1,9})")
"""The format of a stopwatch, and of Excel for any time with fractional seconds."""
DECIMAL_SECONDS_PATTERN = re.compile(r"(?:t|time)?[_-]?(\d{1,9}\.\d+)s?")
UNIX_TIME_PATTERN = re.compile(r"(?<![\d.])[12]\d{9}(?:\.\d+|\d{3}|\d{6}|\d{9})?(?!\d)")
SERIAL_DATES_OF_1970 = (Decimal("2440587.5"), Decimal(719529), Decimal(25569))
"""The Julian date, and the serial dates of MATLAB and of spreadsheets."""
SERIAL_DATE_RESOLUTION_NS = 100_000
"""The 15 digits of a serial date are exact only to about 10 microseconds."""
MAX_ROLLOVER_FRACTION = 1 / 24
"""A clock has rolled over if a time precedes the previous one by a period, less at most this."""


class TimeColumn(NamedTuple):
    """The times of a log's rows, and how its dates were read.

    Attributes:
        times: (R,) int64 nanoseconds.
        days_by_date: The days since 1970 for the text of each date.
    """

    times: NDArray
    days_by_date: dict[str, int]


def infer_unix_time_unit(value: float) -> float | None:
    """Return the unit, in seconds, in which `value` is a Unix time from 2001 to 2065, if any."""
    return next((unit for unit in (1, 1e-3, 1e-6, 1e-9) if 1e9 <= value * unit < 3e9), None)


def _parse_duration(text: str, unit_seconds: float) -> int | None:
    """Return the nanoseconds of a number of units or of minutes:seconds, or else None."""
    value = parse_number(text)
    if math.isnan(value):
        if match := MINUTES_SECONDS_PATTERN.fullmatch(text):
            seconds = 60 * int(match[1]) + int(match[2])
            return seconds * NANOSECONDS_PER_SECOND + parse_fraction_ns(match[3])
        return None
    is_serial_date = unit_seconds == SECONDS_PER_DAY
    epoch = Decimal(0)
    if is_serial_date:
        epoch = next((days for days in SERIAL_DATES_OF_1970 if value >= days), epoch)
    if not abs((value - float(epoch)) * unit_seconds) < 2**62 / NANOSECONDS_PER_SECOND:
        return None
    if value == 0:  # `Decimal` raises for a zero with a huge exponent.
        return 0
    unit_ns = round(unit_seconds * NANOSECONDS_PER_SECOND)
    time_ns = (Decimal(normalize_number(text)) - epoch) * unit_ns
    if is_serial_date:
        return round(time_ns / SERIAL_DATE_RESOLUTION_NS) * SERIAL_DATE_RESOLUTION_NS
    return int(time_ns)


def parse_time(text: str, unit_seconds: float, column: TimeColumn | None = None) -> int | None:
    """Return the nanoseconds of a date, a time or a number of units, or None if it is invalid.

    Where the date is missing or ambiguous, it is taken from the first row of `column`.
    """
    if (duration := _parse_duration(text, unit_seconds)) is not None or is_number(text):
        return duration
    if (parts := split_date_and_time(text)) is None:
        return None
    first_time = int(column.times[0]) if column else 0
    if column and parts.date_text in column.days_by_date and parts.date_text:
        candidates = [column.days_by_date[parts.date_text]]
    elif parts.date_text:
        candidates = [days[parts.date_text] for days in list_date_readings([parts.date_text])]
    else:
        day_offsets = (-1, 0, 1) if column else (0,)
        candidates = [first_time // NANOSECONDS_PER_DAY + offset for offset in day_offsets]
    times = (days * NANOSECONDS_PER_DAY + parts.time_of_day for days in candidates)
    return min(times, key=lambda time_ns: abs(time_ns - first_time), default=None)


def parse_time_column(table: CsvTable, cells: Sequence[str], unit_seconds: float) -> NDArray:
    """Return ascending int64 nanoseconds from `cells`, which has one for each row of `table`."""
    times = parse_unordered_times(table, cells, unit_seconds).times
    validate_time_order(table, times)
    return times


def parse_unordered_times(
    table: CsvTable,
    cells: Sequence[str],
    unit_seconds: float,
    related_cells: Sequence[str] = (),
    reference_time: int | None = None,
) -> TimeColumn:
    """Return the times of `cells`, which has one for each row of `table`.

    Args:
        table: The rows, for error messages.
        cells: Numbers, times of day, or dates with times.
        unit_seconds: The unit of numbers.
        related_cells: Other times from the same file, whose dates may show the order of fields.
        reference_time: Of equally good readings of the dates, the nearest to this one is used.
    """
    table.validate_separators(cells)
    is_duration = is_number(cells[0]) or MINUTES_SECONDS_PATTERN.fullmatch(cells[0])
    if is_duration:
        parsed_times = [_parse_duration(cell, unit_seconds) for cell in cells]
        times = np.array(_require_valid_times(table, cells, parsed_times), np.int64)
        if unit_seconds == SECONDS_PER_DAY and is_number(cells[0]):
            times = _undo_rollovers(times, NANOSECONDS_PER_DAY)
        elif not is_number(cells[0]):
            times = _undo_rollovers(times, NANOSECONDS_PER_HOUR)
        return TimeColumn(times, {})
    parts = _require_valid_times(table, cells, list(map(split_date_and_time, cells)))
    return _combine_dates_and_times(table, cells, parts, related_cells, reference_time)


def _require_valid_times[T](
    table: CsvTable, cells: Sequence[str], values: Sequence[T | None]
) -> list[T]:
    valid_values = [value for value in values if value is not None]
    if len(valid_values) < len(values):
        raise _make_invalid_time_error(table, cells, values.index(None))
    return valid_values


def _make_invalid_time_error(table: CsvTable, cells: Sequence[str], row_index: int) -> Exception:
    return table.make_error(
        row_index,
        f"time must be a number or like 2024-01-31 13:45:07.25, got {cells[row_index]!r}",
    )


def _find_rollovers(times: NDArray, period: int) -> NDArray:
    """Return whether a clock with this period in nanoseconds restarts at each of `times`."""
    intervals = np.diff(times, prepend=times[0])
    return (intervals > -period) & (intervals < -period * (1 - MAX_ROLLOVER_FRACTION))


def _undo_rollovers(times: NDArray, period: int) -> NDArray:
    if not 0 <= times.min() <= times.max() < period:
        return times
    return times + period * np.cumsum(_find_rollovers(times, period))


def _combine_dates_and_times(
    table: CsvTable,
    cells: Sequence[str],
    parts: list[DateAndTime],
    related_cells: Sequence[str],
    reference_time: int | None,
) -> TimeColumn:
    """Return local times, on the clock of the first row. See `parse_unordered_times`."""
    date_texts = [part.date_text for part in parts]
    times_of_day = np.array([part.time_of_day for part in parts], np.int64)
    is_midnight = _find_rollovers(times_of_day, NANOSECONDS_PER_DAY)
    utc_offsets = np.array([part.utc_offset for part in parts], np.int64)
    times_of_day -= utc_offsets - utc_offsets[0]

    def apply_reading(days_by_date: dict[str, int]) -> TimeColumn:
        days = np.array([days_by_date[text] for text in date_texts], np.int64)
        return TimeColumn(days * NANOSECONDS_PER_DAY + times_of_day, days_by_date)

    readings = list_date_readings(set(date_texts))
    if not readings:
        # A missing or unknown date does not matter, as long as it changes only at midnight.
        days = np.cumsum(is_midnight)
        for row_index in range(1, len(parts)):
            if date_texts[row_index] != date_texts[row_index - 1] and not is_midnight[row_index]:
                raise _make_invalid_time_error(table, cells, row_index)
        days_by_date = dict(zip(date_texts, days.tolist(), strict=True))
        return TimeColumn(days * NANOSECONDS_PER_DAY + times_of_day, days_by_date)
    columns = list(map(apply_reading, readings))
    if len(columns) > 1:
        columns = [column for column in columns if (np.diff(column.times) >= 0).all()] or columns[
            :1
        ]
    if _have_different_intervals(columns):
        columns = [
            column
            for column in columns
            if is_midnight.any()
            and (np.diff(column.times)[is_midnight[1:]] < NANOSECONDS_PER_DAY).all()
        ] or columns
    if _have_different_intervals(columns):
        related_dates = {part.date_text for part in map(split_date_and_time, related_cells) if part}
        columns = (
            list(map(apply_reading, list_date_readings({*date_texts, *related_dates}))) or columns
        )
    if _have_different_intervals(columns):
        row_index = next(index for index, text in enumerate(date_texts) if text != date_texts[0])
        raise table.make_error(
            row_index,
            f"does the day or the month come first in {cells[row_index]!r}? "
            "Save the dates with the year first, as in 2024-01-31 13:45:07.25.",
        )
    if reference_time is None:
        return columns[0]
    return min(columns, key=lambda column: abs(int(column.times[0]) - reference_time))


def _have_different_intervals(columns: Sequence[TimeColumn]) -> bool:
    return any(np.ptp(column.times - columns[0].times) for column in columns[1:])


def validate_time_order(table: CsvTable, times: NDArray) -> None:
    """Raise `DataError` if the times of a table's rows ever decrease, or mostly repeat."""
    intervals = np.diff(times)
    if (intervals < 0).any():
        index = int((intervals < 0).argmax())
        raise table.make_error(
            index + 1,
            "the times are out of order: this one is "
            f"{-intervals[index] / NANOSECONDS_PER_SECOND:g} s before the previous one. "
            "If the log holds several clips, add a column clip.",
        )
    is_repeated = intervals == 0
    if 2 * is_repeated.sum() > len(intervals):
        raise table.make_error(
            int(is_repeated.argmax()) + 1,
            "most times equal the previous one. Did a spreadsheet round them?",
        )


def parse_filename_times(files: Sequence[Path]) -> NDArray | None:
    """Return int64 nanoseconds if every file name has a timestamp and most of them differ."""
    times = []
    for file in files:
        time_ns = _parse_stem_time(file.stem)
        if time_ns is None:
            return None
        times.append(time_ns)
    return np.array(times, np.int64) if 2 * len(set(times)) > len(times) else None


def _parse_stem_time(stem: str) -> int | None:
    time_ns = None
    if date_match := YEAR_FIRST_DATE_PATTERN.search(stem):
        time_match = TIME_OF_DAY_PATTERN.match(stem, date_match.end())
        suffix_match = time_match and TIME_SUFFIX_PATTERN.match(stem, time_match.end())
        if suffix_match:
            time_ns = parse_time(stem[date_match.start() : suffix_match.end()], 1)
    elif ":" in stem and stem[0].isdecimal():
        time_ns = parse_time(stem, 1)
    if time_ns is None and (match := UNIX_TIME_PATTERN.search(stem)):
        time_ns = parse_time(match[0], infer_unix_time_unit(float(match[0])) or 1)
    if time_ns is None and (match := DECIMAL_SECONDS_PATTERN.fullmatch(stem)):
        time_ns = parse_time(match[1], 1)
    return time_ns


def parse_filename_numbers(files: Sequence[Path]) -> NDArray | None:
    """Return the last number in the file names that is unique to each file, if there is one."""
    digit_groups = [re.findall(r"(?<!\d)\d{1,18}(?!\d)", file.stem)[::-1] for file in files]
    for position in range(min(map(len, digit_groups), default=0)):
        numbers = np.array([int(groups[position]) for groups in digit_groups])
        if len(np.unique(numbers)) == len(files):
            return numbers
    return None
