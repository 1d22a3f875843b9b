"""Resampling a log's poses and commands at the times of a recording's frames."""

from dataclasses import dataclass, replace

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.frames import GAP_INTERVAL_COUNT, compute_median_interval
from egoview.core.errors import DataError
from egoview.core.formatting import format_option
from egoview.core.geometry.pose_conversion import interpolate_cameras
from egoview.envs.formats.videos import NANOSECONDS_PER_SECOND
from egoview.envs.recordings.options import ParsedLogOptions
from egoview.envs.recordings.recording import GENERIC_KINDS, VIDEO_KIND, MotionLog, Recording

DISPLACEMENT_COMMANDS = ("step", "turn", "tilt", "azimuth", "elevation")
"""Commands that give a displacement until the next row. All others are rates or efforts."""
MAX_FRAME_NUMBER_RANGE = 10**9
"""Numbers in file names that span more than this are timestamps in an unknown unit."""
MAX_EXTRAPOLATED_INTERVALS = 0.999
"""How far a log covers frames before its first row and after its last, in row intervals."""


@dataclass(frozen=True)
class AlignedClip:
    """The time, pose and commands of each of a recording's F frames.

    Attributes:
        times: (F,) seconds since the first frame, or frame counts if not `is_timed`.
        cameras: (F, 4, 4) camera-to-world matrices, NaN where unknown.
        commands: (F,) values for each command name, NaN where unknown.
        gaps: (F,) bool, true after a pause in the frames or in the log.
        is_timed: Whether `times` are seconds.
        is_logged: (F,) bool, whether the log covers each frame.
    """

    times: NDArray
    cameras: NDArray
    commands: dict[str, NDArray]
    gaps: NDArray
    is_timed: bool
    is_logged: NDArray

    def select_frames(self, frame_indices: NDArray) -> "AlignedClip":
        """Return only these frames. A dropped frame's commands are added to the previous frame."""
        times = self.times[frame_indices]
        segment_ids = np.cumsum(self.gaps)[frame_indices]
        is_pause = np.diff(times) > _compute_max_interval(compute_median_interval(self.times))
        commands = {}
        for name, values in self.commands.items():
            sums = np.add.reduceat(np.nan_to_num(values[: frame_indices[-1] + 1]), frame_indices)
            commands[name] = np.where(np.isnan(values[frame_indices]), np.nan, sums)
        return AlignedClip(
            times=times - times[0],
            cameras=self.cameras[frame_indices],
            commands=commands,
            gaps=np.r_[False, is_pause | (np.diff(segment_ids) > 0)],
            is_timed=self.is_timed,
            is_logged=self.is_logged[frame_indices],
        )


@dataclass(frozen=True)
class _FrameTimeline:
    """The number and the int64 nanoseconds of each frame. Unless `is_timed`, the rate is 1 fps."""

    numbers: NDArray
    times: NDArray
    is_timed: bool

    def to_relative_seconds(self, times: NDArray) -> NDArray:
        """Convert nanoseconds to seconds since the first frame."""
        return (times - self.times[0]) / NANOSECONDS_PER_SECOND


def align_recording(
    recording: Recording, video_times: NDArray | None, options: ParsedLogOptions
) -> AlignedClip:
    """Return the pose and commands at every frame of `recording`, including missing images.

    `video_times` are the nanoseconds of a video's frames, or None for an image sequence.
    """
    timeline = _build_timeline(recording, video_times, options.fps)
    log = recording.log
    if log is None:
        return _create_gapless_clip(timeline, cameras=None, commands={}, is_logged=False)

    row_times = log.times
    row_numbers = _match_rows_to_frames(log, recording, timeline)
    if row_numbers is not None:
        row_indices = np.searchsorted(row_numbers, timeline.numbers).clip(max=len(row_numbers) - 1)
        has_row_for_each_frame = (row_numbers[row_indices] == timeline.numbers).all()
        if log.times is not None and (has_row_for_each_frame or len(row_numbers) > 1):
            frame_times = _interpolate_times(timeline.numbers, row_numbers, log.times)
            timeline = _FrameTimeline(timeline.numbers, frame_times, is_timed=True)
        else:
            row_times = _interpolate_times(row_numbers, timeline.numbers, timeline.times)
        if has_row_for_each_frame and not options.lag:
            cameras = None if log.cameras is None else log.cameras[row_indices]
            commands = {
                name: np.add.reduceat(values[: row_indices[-1] + 1], row_indices)
                for name, values in log.commands.items()
            }
            return _create_gapless_clip(timeline, cameras, commands, is_logged=True)
    if options.lag and not timeline.is_timed:
        raise DataError(
            f"{log.table.path}: has no times, so a lag in seconds needs {format_option('fps')} too"
        )
    assert row_times is not None
    extrapolated_intervals = 0 if recording.is_excerpt else MAX_EXTRAPOLATED_INTERVALS
    aligned = _resample_log(log, row_times, timeline, options.lag, extrapolated_intervals)
    if log.command_log is None:
        return aligned
    command_recording = replace(recording, log=log.command_log)
    commands = align_recording(command_recording, video_times, options).commands
    return replace(aligned, commands=commands)


def _compute_max_interval(median_interval: float) -> float:
    """Return the longest interval that is not a gap, with a margin for rounding errors."""
    return GAP_INTERVAL_COUNT * median_interval * (1 + 1e-9)


def _build_timeline(
    recording: Recording, video_times: NDArray | None, fps: float | None
) -> _FrameTimeline:
    times = recording.times if video_times is None else video_times - video_times[0]
    frame_count = len(recording.files if times is None else times)
    numbers = recording.frame_numbers
    if numbers is None:
        numbers = np.arange(frame_count)
    is_timed = times is not None or fps is not None
    if times is None:
        are_frame_counts = np.ptp(numbers) < MAX_FRAME_NUMBER_RANGE
        offsets = numbers - numbers[0] if are_frame_counts else np.arange(frame_count)
        times = np.rint(offsets * (NANOSECONDS_PER_SECOND / (fps or 1))).astype(np.int64)
    if recording.log and recording.log.start_time is not None and recording.times is None:
        if not is_timed:
            raise DataError(
                f"{recording.source_path}: what is the frame rate? Pass {format_option('fps')}."
            )
        times = times + recording.log.start_time
    return _FrameTimeline(numbers, times, is_timed)


def _create_gapless_clip(
    timeline: _FrameTimeline, cameras: NDArray | None, commands: dict[str, NDArray], is_logged: bool
) -> AlignedClip:
    frame_count = len(timeline.times)
    return AlignedClip(
        times=timeline.to_relative_seconds(timeline.times),
        cameras=np.full((frame_count, 4, 4), np.nan) if cameras is None else cameras,
        commands=commands,
        gaps=np.zeros(frame_count, bool),
        is_timed=timeline.is_timed,
        is_logged=np.full(frame_count, is_logged),
    )


def _interpolate_times(numbers: NDArray, known_numbers: NDArray, known_times: NDArray) -> NDArray:
    """Return the nanoseconds at frame `numbers`, extrapolating at the median frame rate."""
    interval = compute_median_interval(known_times) / (compute_median_interval(known_numbers) or 1)
    frames_outside = numbers - numbers.clip(known_numbers[0], known_numbers[-1])
    offsets = np.interp(numbers, known_numbers, known_times - known_times[0])
    return known_times[0] + np.rint(offsets + frames_outside * interval).astype(int)


def _match_rows_to_frames(
    log: MotionLog, recording: Recording, timeline: _FrameTimeline
) -> NDArray | None:
    """Return the frame number of each row, or None if rows and frames are matched by time."""
    numbers, times = timeline.numbers, timeline.times
    row_count = len(log.table.rows)
    if log.frames is not None:
        if log.has_frame_numbers:
            return _align_frame_numbers(log, log.frames, recording, numbers)
        return numbers[log.frames]
    if log.times is not None and timeline.is_timed:
        if recording.kind not in GENERIC_KINDS or log.start_time is not None:
            return None
        # Without a common clock, a log with as many rows as frames has one row per frame.
        has_common_clock = recording.times is not None
        times_overlap = log.times[0] <= times[-1] and log.times[-1] >= times[0]
        if times_overlap and (has_common_clock or row_count != len(numbers)):
            return None
    if row_count == len(numbers):
        return numbers
    step = int(compute_median_interval(numbers)) or 1
    if row_count == (numbers[-1] - numbers[0]) // step + 1:
        return numbers[0] + step * np.arange(row_count)

    if log.times is None:
        advice = "Add a column frame, file or time, to identify the frame of each row."
    elif not timeline.is_timed:
        advice = f"What is the frame rate? Pass {format_option('fps')}."
    else:
        advice = (
            f"The log runs {_format_time_range(log.times)}, and the frames "
            f"{_format_time_range(times)}. At what time of the log is the first frame? Pass "
            f"{format_option('start')}, or {format_option('start', 'first')} if that is its "
            "first row."
        )
    raise log.table.make_error(
        0,
        f"its {row_count:,} rows match no frame of {recording.source_path.name}, "
        f"which has {len(numbers):,} frames. {advice}",
    )


def _format_time_range(times: NDArray) -> str:
    start_seconds, end_seconds = times[[0, -1]] / NANOSECONDS_PER_SECOND
    return f"from {start_seconds:.3f} to {end_seconds:.3f} s"


def _align_frame_numbers(
    log: MotionLog, row_numbers: NDArray, recording: Recording, frame_numbers: NDArray
) -> NDArray:
    """Return `row_numbers`, shifted if they start at 0 and `frame_numbers` at 1, or vice versa."""
    ranges_text = (
        f"The log has frames {row_numbers[0]} to {row_numbers[-1]}, and "
        f"{recording.source_path.name} has {frame_numbers[0]} to {frame_numbers[-1]}."
    )
    if {row_numbers[0], frame_numbers[0]} == {0, 1} and row_numbers[-1] != frame_numbers[-1]:
        if np.ptp(row_numbers) != np.ptp(frame_numbers):
            raise log.table.make_error(
                0,
                f"which frame is frame {row_numbers[0]}? {ranges_text} "
                "Start both at the same number.",
            )
        row_numbers = row_numbers + frame_numbers[0] - row_numbers[0]
    # A directory may hold only some of the logged frames, but a video has all of them.
    exceeds_video = recording.kind == VIDEO_KIND and row_numbers[-1] > 1.1 * frame_numbers[-1] + 2
    if exceeds_video or not np.isin(row_numbers, frame_numbers).any():
        row_index = int((row_numbers > frame_numbers[-1]).argmax())
        raise log.table.make_error(
            row_index, f"frame {row_numbers[row_index]} matches no frame. {ranges_text}"
        )
    return row_numbers


def _resample_log(
    log: MotionLog,
    row_times_ns: NDArray,
    timeline: _FrameTimeline,
    lag: float,
    extrapolated_intervals: float,
) -> AlignedClip:
    """Interpolate the log at `lag` seconds before each frame, but never across a gap in it.

    Beyond the ends of the log, frames are covered within `extrapolated_intervals` row intervals.
    """
    row_times = timeline.to_relative_seconds(row_times_ns)
    frame_times = timeline.to_relative_seconds(timeline.times)
    query_times = frame_times - lag
    row_interval = compute_median_interval(row_times)
    frame_interval = compute_median_interval(frame_times)
    max_interval = _compute_max_interval(max(row_interval, frame_interval))
    segment_ids = np.cumsum(np.diff(row_times, prepend=row_times[0]) > max_interval)

    last_row = len(row_times) - 1
    next_rows = np.searchsorted(row_times, query_times).clip(min(1, last_row), last_row)
    previous_rows = (next_rows - 1).clip(0)
    previous_times = row_times[previous_rows]
    next_times = row_times[next_rows]
    is_previous_nearer = query_times - previous_times < next_times - query_times
    nearest_rows = np.where(is_previous_nearer, previous_rows, next_rows)
    distances = np.abs(row_times[nearest_rows] - query_times)
    is_in_one_segment = segment_ids[previous_rows] == segment_ids[next_rows]
    is_between_rows = (previous_times <= query_times) & (query_times <= next_times)
    is_in_range = is_between_rows | (distances < extrapolated_intervals * row_interval)
    is_logged = (distances < 1e-6) | (is_in_one_segment & is_in_range)
    if not is_logged.any():
        raise log.table.make_error(
            0,
            f"the log matches no frame. It starts {row_times[0] - query_times[0]:,.2f} s and ends "
            f"{row_times[-1] - query_times[0]:,.2f} s after the first frame, and the frames span "
            f"{frame_times[-1]:,.2f} s.",
        )

    cameras = np.full((len(frame_times), 4, 4), np.nan)
    if log.cameras is not None:
        spans = next_times - previous_times
        fractions = np.divide(
            query_times - previous_times, spans, np.zeros(len(spans)), where=spans > 0
        )
        interpolated = interpolate_cameras(
            log.cameras[previous_rows], log.cameras[next_rows], fractions
        )
        cameras[is_logged] = interpolated[is_logged]

    end_times = query_times + np.diff(frame_times, append=np.inf).clip(1e-6, None)
    end_times[-1] = query_times[-1] + max(frame_interval, 1e-6)
    commands = {}
    for name, values in log.commands.items():
        if name in DISPLACEMENT_COMMANDS:
            resampled = _sum_displacements(values, row_times, row_interval, query_times, end_times)
        else:
            resampled = _average_held_values(values, row_times, query_times, end_times)
        commands[name] = np.where(is_logged, resampled, np.nan)
    gaps = np.diff(np.where(is_logged, segment_ids[nearest_rows], -1), prepend=-2) != 0
    return AlignedClip(frame_times, cameras, commands, gaps, timeline.is_timed, is_logged)


def _sum_displacements(
    values: NDArray,
    row_times: NDArray,
    row_interval: float,
    start_times: NDArray,
    end_times: NDArray,
) -> NDArray:
    """Return the displacement in each interval, with each row's spread evenly until the next."""
    knots = np.r_[row_times, row_times[-1] + row_interval]
    totals = np.r_[0, np.cumsum(values)]
    return np.interp(end_times, knots, totals) - np.interp(start_times, knots, totals)


def _average_held_values(
    values: NDArray, row_times: NDArray, start_times: NDArray, end_times: NDArray
) -> NDArray:
    """Return the mean value in each interval, with each row's value held until the next row."""
    knots = np.r_[
        min(start_times[0], row_times[0]) - 1, row_times[1:], max(end_times[-1], row_times[-1]) + 1
    ]
    totals = np.r_[0, np.cumsum(values * np.diff(knots))]
    integrals = np.interp(end_times, knots, totals) - np.interp(start_times, knots, totals)
    return integrals / (end_times - start_times)
