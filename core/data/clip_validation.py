"""Validation and conversion of the arguments of `Clips.from_arrays`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from egoview.core.arrays import NDArray
from egoview.core.errors import UsageError
from egoview.core.geometry.cameras import make_pan_tilt_cameras
from egoview.core.geometry.pose_conversion import (
    convert_euler_to_cameras,
    convert_matrices_to_cameras,
)


def validate_videos(videos: Any) -> list[NDArray]:
    """Return a sequence of videos as uint8 arrays (T, H, W, 3), which must all have one size."""
    arrays = [np.asarray(video) for video in videos]
    expected_frame_shape = (*arrays[0].shape[1:3], 3)
    for array in arrays:
        has_valid_shape = array.ndim == 4 and array.size and array.shape[1:] == expected_frame_shape
        if not has_valid_shape or array.dtype != np.uint8:
            raise UsageError(
                "frames must be RGB uint8 (T, H, W, 3), all of one size, "
                f"got {array.dtype} {array.shape}"
            )
    return arrays


def split_by_clip(name: str, argument: Any, clip_count: int, is_single_value: bool) -> list[Any]:
    """Return an argument's value for each clip, which is None if the argument is."""
    if argument is None:
        return [None] * clip_count
    values = [argument] if is_single_value else list(argument)
    if len(values) != clip_count:
        raise UsageError(
            f"{name} must have one entry for each of the {clip_count} clips, got {len(values)}"
        )
    return values


def validate_times(times: ArrayLike | None, frame_count: int) -> NDArray:
    """Return one clip's increasing times (T,), starting at 0. The default is the frame numbers."""
    values = _validate_rows(
        "times", np.arange(frame_count) if times is None else times, frame_count
    )
    if values.ndim != 1:
        raise UsageError(f"times must have one number for each frame, got shape {values.shape}")
    is_increasing = np.diff(values) > 0
    if not is_increasing.all():
        row = is_increasing.argmin()
        raise UsageError(f"times must increase, but row {row + 1} is not after row {row}")
    return values - values[0]


def validate_commands(commands: ArrayLike | None, frame_count: int) -> NDArray:
    """Return one clip's commands (T, K). A missing last row becomes zeros."""
    if commands is None:
        return np.zeros((frame_count, 0))
    values = _validate_rows("commands", commands, frame_count, allow_missing_last_row=True)
    if values.ndim == 1:
        values = values[:, None]
    return np.pad(values, ((0, frame_count - len(values)), (0, 0)))


def convert_poses_to_cameras(poses: ArrayLike | None, frame_count: int) -> NDArray:
    """Return one clip's camera-to-world matrices (T, 4, 4), which are NaN if `poses` is None."""
    if poses is None:
        return np.full((frame_count, 4, 4), np.nan)
    values = _validate_rows("poses", poses, frame_count)
    match values.shape[1:]:
        case (2,):
            return make_pan_tilt_cameras(values)
        case (6,):
            return convert_euler_to_cameras(values[:, :3], np.radians(values[:, 3:]), "camera")
        case (4, 4) | (3, 4):
            return convert_matrices_to_cameras(
                values, lambda row, problem: UsageError(f"poses, row {row}: {problem}")
            )
    raise UsageError(
        f"a pose must be a 4 x 4 matrix, 6 numbers or 2 numbers, got shape {values.shape[1:]}"
    )


def _validate_rows(
    name: str, argument: ArrayLike, frame_count: int, allow_missing_last_row: bool = False
) -> NDArray:
    values = np.array(argument, float, ndmin=1)
    min_row_count = frame_count - 1 if allow_missing_last_row else frame_count
    if not min_row_count <= len(values) <= frame_count:
        raise UsageError(
            f"{name} must have one row for each of the clip's {frame_count} frames, "
            f"got {len(values)}"
        )
    non_finite_indices = np.argwhere(~np.isfinite(values))
    if len(non_finite_indices):
        raise UsageError(f"{name} must be finite, but row {non_finite_indices[0, 0]} is not")
    return values
