"""Inferring the unit of a log's numeric times."""

from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.formatting import format_option
from egoview.envs.recordings.dates import SECONDS_PER_DAY
from egoview.envs.recordings.timestamps import infer_unix_time_unit

MIN_SERIAL_DATE = 32874
MAX_SERIAL_DATE = 62093
"""The serial dates of 1990 and 2070 in a spreadsheet."""
MIN_SECONDS_INTERVAL = 4e-5
"""No log of motion has a rate of over 25 kHz, so a shorter interval is in days."""
MIN_USUAL_SECONDS_INTERVAL = 8e-4
TIME_LAPSE_MINUTES = (2, 3, 5, 10, 15, 20, 30, 60)
"""As fractions of a day, these intervals are also plausible in seconds."""


def infer_time_unit(path: Path, values: NDArray) -> float:
    """Return the unit in seconds of the times `values` (R,) in the log at `path`.

    Raises:
        DataError: Several units are plausible.
    """
    if len(values) == 0:
        return 1
    if unit_seconds := infer_unix_time_unit(values[0]):
        return unit_seconds
    intervals = np.diff(values)
    if not (intervals > 0).any():
        return 1
    interval = float(np.median(intervals))
    if interval >= 1:
        raise DataError(
            f"{path}: in what unit is the time, which increases by about {interval:g} per row? "
            f'Pass {format_option("units", "ms")}, "us", "ns" or "s".'
        )
    interval = float(np.median(intervals[intervals > 0]))
    is_short = interval < MIN_USUAL_SECONDS_INTERVAL
    could_be_time_of_day = 0 <= values.min() <= values.max() < 1
    if interval < MIN_SECONDS_INTERVAL or (is_short and could_be_time_of_day):
        return SECONDS_PER_DAY
    if not MIN_SERIAL_DATE <= values[0] <= MAX_SERIAL_DATE:
        return 1
    seconds_if_days = interval * SECONDS_PER_DAY
    if is_short and abs(seconds_if_days - round(seconds_if_days)) < 0.05:
        return SECONDS_PER_DAY
    if is_short or np.isclose(seconds_if_days / 60, TIME_LAPSE_MINUTES, rtol=2e-3).any():
        raise DataError(
            f"{path}: is the time {values[0]} a spreadsheet's serial date, or in seconds? "
            f"Pass {format_option('units', 'days')} or {format_option('units', 's')}."
        )
    return 1
