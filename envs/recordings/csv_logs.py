"""Parsing the rows of a CSV log to times, frame numbers, camera poses and motor commands."""

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.formatting import format_option
from egoview.envs.formats.number_parsing import is_number
from egoview.envs.recordings.column_mapping import (
    COMMAND_ROLE_PREFIX,
    GEOGRAPHIC_ROLES,
    NON_COMMAND_ROLES,
)
from egoview.envs.recordings.log_poses import has_pan_tilt_poses, parse_cameras
from egoview.envs.recordings.log_table import LogTable
from egoview.envs.recordings.recording import MotionLog
from egoview.envs.recordings.timestamps import (
    parse_time,
    parse_unordered_times,
    validate_time_order,
)

POSITION_ROLES = {"x", "y", "z", *GEOGRAPHIC_ROLES}


def parse_motion_log(
    log: LogTable, recording_log: LogTable | None = None, frame_times: NDArray | None = None
) -> MotionLog:
    """Return the parsed rows of one clip. `frames` is None unless the log has frame numbers.

    If the clip is part of a longer recording, `recording_log` has all rows of that recording.
    The int64 nanoseconds `frame_times` of its images settle dates such as 01/02/2024.
    """
    times = start_time = frame_numbers = None
    if "time" in log.columns:
        times, start_time = _parse_times(log, recording_log or log, frame_times)
    if "frame" in log.columns and not log.lists_images:
        frame_numbers = _parse_frame_numbers(log)
    commands = {
        role.removeprefix(COMMAND_ROLE_PREFIX): log.get_values(role)
        for role in log.columns
        if role not in NON_COMMAND_ROLES
    }
    cameras, axes_hypotheses = parse_cameras(log)
    unused_columns = _find_unused_columns(log, has_poses=cameras is not None)
    if cameras is None:
        _validate_log_without_poses(log, bool(commands), unused_columns)
    return MotionLog(
        log.table,
        times=times,
        frames=frame_numbers,
        cameras=cameras,
        commands=commands,
        has_frame_numbers=frame_numbers is not None,
        start_time=start_time,
        is_pan_tilt=has_pan_tilt_poses(log),
        column_names_by_role={
            role.removeprefix(COMMAND_ROLE_PREFIX): column.name
            for role, column in log.columns.items()
        },
        unused_columns=unused_columns,
        axes_hypotheses=axes_hypotheses,
    )


def _parse_times(
    log: LogTable, recording_log: LogTable, frame_times: NDArray | None
) -> tuple[NDArray, int | None]:
    """Return the nanoseconds of each row, and those of the option `start` if it is set."""
    unit_seconds = log.full_log.time_unit
    start = log.options.start
    if frame_times is None:
        reference_time = None if start is None else parse_time(start, unit_seconds)
    else:
        reference_time = int(frame_times[0])
    column = parse_unordered_times(
        log.table, log.time_cells, unit_seconds, log.full_log.time_cells, reference_time
    )
    validate_time_order(log.table, column.times)
    if start is None:
        return column.times, None
    if start.lower() == "first":
        start = recording_log.time_cells[0]
    start_time = parse_time(start, unit_seconds, column)
    if start_time is None:
        raise DataError(f"{log.path}: {format_option('start', start)} is not a valid time")
    return column.times, start_time


def _parse_frame_numbers(log: LogTable) -> NDArray:
    numbers = log.get_values("frame")
    is_invalid = (numbers % 1 != 0) | (np.diff(numbers, prepend=-1) <= 0) | (numbers > 2**53)
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        raise log.table.make_error(
            row_index,
            "frame numbers must be non-negative integers in increasing order, "
            f"got {log.get_cells('frame')[row_index]!r}",
        )
    return numbers.astype(np.int64)


def _find_unused_columns(log: LogTable, has_poses: bool) -> list[str]:
    """Return the numeric columns that have no role, or are a position without an orientation."""
    used_indices = {
        column.column_index
        for role, column in log.columns.items()
        if has_poses or role not in POSITION_ROLES
    }
    names_and_cells = zip(log.table.header, log.table.rows[0], strict=False)
    return [
        name
        for index, (name, cell) in enumerate(names_and_cells)
        if name and index not in used_indices and is_number(cell)
    ]


def _validate_log_without_poses(
    log: LogTable, has_commands: bool, unused_columns: list[str]
) -> None:
    """Raise `DataError` if the log seems to hold poses or commands that were not recognized."""
    user_columns = log.options.columns
    if user_columns.keys() & POSITION_ROLES:
        raise DataError(f"{log.path}: a position needs a yaw or a quaternion with it")
    has_positions = log.columns.keys() >= {"x", "y"}
    if (has_positions or not has_commands) and unused_columns and not user_columns:
        raise DataError(
            f"{log.path}: which of {', '.join(unused_columns)} hold the poses or the motor "
            f"commands? Name the yaw of a pose, as in {format_option('columns', 'yaw=psi')}, "
            f"or the commands, as in {format_option('columns', 'steering=servo,throttle=pwm')}."
        )
