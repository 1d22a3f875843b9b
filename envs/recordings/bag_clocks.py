"""Putting the series of a bag on one clock: that of a camera's stamps, where they are usable."""

from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.frames import GAP_INTERVAL_COUNT, compute_median_interval
from egoview.envs.formats.videos import NANOSECONDS_PER_SECOND
from egoview.envs.recordings.bag_index import Series

MAX_LATENCY = NANOSECONDS_PER_SECOND
"""Stamps that differ from the receive times by more than this are on another clock."""
OFFSET_QUANTILE = 0.9
MAX_RATE_DEVIATION = 0.2
"""A bag was recorded live if its receive times and stamps span durations this close."""


class CameraClock(NamedTuple):
    """The times of a camera's N messages.

    Attributes:
        times: (N,) int64 nanoseconds.
        offset: The nanoseconds by which `times` are ahead of the receive times.
        is_live: Whether the receive times are those of the capture, and not of a later conversion.
    """

    times: NDArray
    offset: int
    is_live: bool


def create_camera_clock(images: Series) -> CameraClock:
    """Return the clock of a camera's stamps, or of its receive times if the stamps are unusable."""
    times, offset = _complete_stamps(images)
    duration = float(np.ptp(times))
    is_live = abs(float(np.ptp(images.receive_times)) - duration) <= MAX_RATE_DEVIATION * duration
    return CameraClock(times, offset, is_live)


def get_sample_times(series: Series, clock: CameraClock) -> NDArray:
    """Return the int64 nanoseconds (N,) of the samples on `clock`."""
    times, offset = _complete_stamps(series)
    if abs(offset - clock.offset) <= MAX_LATENCY:
        return times
    if not clock.is_live and _ranges_overlap(times, clock.times):
        return times
    # A small offset is the camera's latency, which the other topics do not share.
    return series.receive_times + (clock.offset if abs(clock.offset) > MAX_LATENCY else 0)


def get_ascending_indices(times: NDArray, is_valid: NDArray) -> NDArray:
    """Return the indices of the valid samples in time order, with the first of equal times."""
    valid_indices = np.flatnonzero(is_valid)
    return valid_indices[np.unique(times[valid_indices], return_index=True)[1]]


def find_neighbors(row_times: NDArray, times: NDArray) -> NDArray:
    """Return the indices (2, T) of the rows before and after each time, of at least 2 rows."""
    next_indices = np.searchsorted(row_times, times).clip(1, len(row_times) - 1)
    return np.stack([next_indices - 1, next_indices])


def get_coverage_mask(row_times: NDArray, times: NDArray, frame_times: NDArray) -> NDArray:
    """Return which `times` lie at a row, or between two rows that have no gap between them.

    A gap is several times as long as the median interval of the rows, and as that of the frames.
    """
    start_times, end_times = row_times[find_neighbors(row_times, times)]
    median_interval = max(map(compute_median_interval, (row_times, frame_times)))
    is_inside = (start_times <= times) & (times <= end_times)
    is_gap = end_times - start_times > GAP_INTERVAL_COUNT * median_interval
    return (times == start_times) | (times == end_times) | (is_inside & ~is_gap)


def _ranges_overlap(times: NDArray, other_times: NDArray) -> bool:
    return bool(times.min() <= other_times.max() and other_times.min() <= times.max())


def _complete_stamps(series: Series) -> tuple[NDArray, int]:
    """Return a time for each sample, and their offset from the receive times."""
    has_stamp = series.stamps > 0
    stamps = series.stamps[has_stamp]
    receive_times = series.receive_times[has_stamp]
    is_stalled = 2 * len(np.unique(stamps)) <= len(np.unique(series.receive_times))
    if is_stalled or len(stamps) == 0 or _has_clock_reset(stamps, receive_times):
        return series.receive_times, 0
    # The messages that arrive soonest show the offset between the clocks best.
    offset = int(np.quantile(stamps - receive_times, OFFSET_QUANTILE, method="lower"))
    return np.where(has_stamp, series.stamps, series.receive_times + offset), offset


def _has_clock_reset(stamps: NDArray, receive_times: NDArray) -> bool:
    """Return whether the stamps step back once and for all, unlike those of late messages."""
    stamps = stamps[np.argsort(receive_times, kind="stable")]
    is_behind = stamps < np.maximum.accumulate(stamps) - MAX_LATENCY
    step_count = np.count_nonzero(np.diff(stamps) < 0)
    return bool(np.count_nonzero(is_behind) > 4 * step_count)
