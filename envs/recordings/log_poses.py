"""Converting the pose columns of a CSV log to camera matrices, inferring units and axes."""

from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.formatting import format_option
from egoview.core.geometry.cameras import RADIANS_PER_DEGREE, make_pan_tilt_cameras
from egoview.core.geometry.pose_conversion import (
    AXIS_CONVENTIONS,
    convert_euler_to_cameras,
    convert_quaternions_to_cameras,
)
from egoview.envs.recordings.axes_candidates import AxesCandidates, AxesHypotheses
from egoview.envs.recordings.column_mapping import ROS_PREFIX_PATTERN, parse_column_name
from egoview.envs.recordings.log_table import LogTable

MIN_FORWARD_FRACTION = 0.7
"""In the correct axes, a camera travels at least this fraction of its path straight ahead."""
FULL_ORIENTATION_ROLES = {"qw", "yaw", "heading"}
UDACITY_ROVER_COLUMNS = {"steerangle", "xposition", "yposition", "yaw"}
TUM_POSITION_COLUMNS = {"tx", "ty", "tz"}


def has_pan_tilt_poses(log: LogTable) -> bool:
    """Return whether pan or tilt is the only orientation in a log."""
    roles = log.columns.keys()
    return bool(roles & {"pan", "tilt"}) and not roles & FULL_ORIENTATION_ROLES


def parse_cameras(log: LogTable) -> tuple[NDArray | None, AxesHypotheses | None]:
    """Return camera-to-world matrices (rows, 4, 4), or None if the log has no orientation.

    If the log leaves its axes open, they are provisional, and the alternatives are also returned.
    """
    roles = log.columns.keys()
    if has_pan_tilt_poses(log):
        return make_pan_tilt_cameras(_parse_angles(log, "pan", "tilt") / RADIANS_PER_DEGREE), None
    if "qw" in roles and not roles >= {"qx", "qy", "qz"}:
        raise DataError(f"{log.path}: a quaternion needs the columns qx, qy, qz and qw")
    if not roles & FULL_ORIENTATION_ROLES:
        return None, None
    if log.full_log.cached_axes is None:
        log.full_log.cached_axes = _infer_axes(log.full_log)
    candidates = log.full_log.cached_axes
    cameras = _convert_poses(log, candidates.names[0])
    if len(candidates.names) == 1:
        return cameras, None
    return cameras, AxesHypotheses(candidates, lambda axes: _convert_poses(log, axes))


def make_axes_error(path: Path, reason: str = "") -> DataError:
    """Return the error that asks for the option `axes`. `reason` is a sentence, or empty."""
    return DataError(
        f"{path}: in which axes are its poses? {reason + ' ' if reason else ''}"
        f"Pass {format_option('axes', 'camera')} "
        '(x right, y down, z forward, positive yaw to the right), "robot" (x forward, y left, '
        'z up, positive yaw to the left), "ned" (x forward, y right, z down, positive yaw to the '
        'right), "compass" (x east, y north, z up, yaw clockwise from north) or "opengl" '
        "(x right, y up, z back)."
    )


def _get_column_names(log: LogTable) -> set[str]:
    return {parse_column_name(cell).name for cell in log.table.header}


def _is_udacity_rover(log: LogTable) -> bool:
    return _get_column_names(log) >= UDACITY_ROVER_COLUMNS


def _parse_angles(log: LogTable, *roles: str) -> NDArray:
    """Return radians (rows, len(roles)).

    A column without a unit is in degrees, but is an error if its values could all be radians.
    """
    scales = {role: log.get_unit_scale(role, "angle") for role in roles}
    unitless_roles = [role for role in roles if role in log.columns and not scales[role]]
    max_angle = max(
        (np.abs(log.full_log.get_values(role)).max() for role in unitless_roles), default=0
    )
    stated_scales = set(scales.values()) - {None}
    implies_degrees = _is_udacity_rover(log) or stated_scales == {RADIANS_PER_DEGREE}
    if 0 < max_angle <= 2 * np.pi + 0.01 and not implies_degrees:
        raise DataError(
            f"{log.path}: is {log.columns[unitless_roles[0]].name} in degrees or in radians? "
            f"Its magnitude is at most {max_angle:.2f}. "
            f"Pass {format_option('units', 'deg')} or {format_option('units', 'rad')}."
        )
    angles = [log.get_values(role) * (scales[role] or RADIANS_PER_DEGREE) for role in roles]
    return np.stack(angles, axis=1)


def _parse_positions(log: LogTable, axes: str) -> NDArray:
    """Return meters (rows, 3), in the world axes of the convention `axes`."""

    def get_meters(role: str) -> NDArray:
        return log.get_values(role) * (log.get_unit_scale(role, "length") or 1)

    if "east" in log.columns:
        up = -get_meters("down") if "down" in log.columns else get_meters("up")
        positions = np.column_stack([get_meters("east"), get_meters("north"), up])
    else:
        positions = np.column_stack([get_meters(axis) for axis in "xyz"])
    if "east" in log.columns or axes == "compass":
        return positions @ AXIS_CONVENTIONS[axes].east_north_up_to_world.T
    return positions


def _get_yaw_role(log: LogTable) -> str:
    return "yaw" if "yaw" in log.columns else "heading"


def _convert_poses(log: LogTable, axes: str) -> NDArray:
    """Return camera matrices (rows, 4, 4), assuming that the log uses the convention `axes`."""
    positions = _parse_positions(log, axes)
    if "qw" in log.columns:
        quaternions = np.column_stack([log.get_values(f"q{axis}") for axis in "xyzw"])
        return convert_quaternions_to_cameras(positions, quaternions, axes, log.table.make_error)
    angles = _parse_angles(log, _get_yaw_role(log), "pitch", "roll")
    # The rover is simulated in Unity, whose roll has the opposite sign.
    roll_sign = -1 if _is_udacity_rover(log) else 1
    return convert_euler_to_cameras(positions, angles * [1, 1, roll_sign], axes)


def _compute_forward_fraction(log: LogTable, axes: str) -> float:
    """Return the fraction of its path that the camera travels straight ahead in `axes`."""
    cameras = _convert_poses(log, axes)
    displacements = np.diff(cameras[:, :3, 3], axis=0)
    view_directions = cameras[:, :3, 2]
    forward_length = (displacements * (view_directions[1:] + view_directions[:-1]) / 2).sum()
    return float(forward_length / (np.linalg.norm(displacements, axis=1).sum() or 1))


def _infer_axes(log: LogTable) -> AxesCandidates:
    """Return the axes from the options or the column names, or in which the camera advances."""
    if log.options.axes:
        return AxesCandidates((log.options.axes,))
    if _is_udacity_rover(log):
        return AxesCandidates(("robot",))
    if "camerayaw" in _get_column_names(log):
        return AxesCandidates(("camera",))
    is_stationary = not np.ptp(_parse_positions(log, "robot"), axis=0).any()
    if is_stationary and "qw" not in log.columns:
        candidates = AxesCandidates(("camera", "robot", "opengl"), has_default=True)
    elif "east" in log.columns:
        candidates = _infer_geographic_axes(log)
    else:
        candidates = _infer_cartesian_axes(log)
    yaw_column = log.columns.get(_get_yaw_role(log))
    if yaw_column and yaw_column.sign < 0 and not candidates.requires_turn:
        return AxesCandidates(candidates.names[:1])  # The user has chosen the sign.
    return candidates


def _infer_geographic_axes(log: LogTable) -> AxesCandidates:
    """Return the axes for east and north columns, which leave only the orientation open."""
    names = ("compass", "robot")
    forward_names = tuple(
        axes for axes in names if _compute_forward_fraction(log, axes) > MIN_FORWARD_FRACTION
    )
    if "qw" in log.columns and not forward_names:
        raise make_axes_error(log.path)
    if len(forward_names) == 1:
        return AxesCandidates(forward_names)
    return AxesCandidates(names, has_default="heading" in log.columns)


def _infer_cartesian_axes(log: LogTable) -> AxesCandidates:
    """Return the axes for x, y and z. A path fits "robot" exactly if it fits "ned"."""
    fractions = {
        axes: _compute_forward_fraction(log, axes) for axes in ("camera", "robot", "compass")
    }
    forward_names = {axes for axes in fractions if fractions[axes] > MIN_FORWARD_FRACTION}
    has_tum_columns = _get_column_names(log) >= TUM_POSITION_COLUMNS
    if "robot" not in forward_names and ("camera" in forward_names or has_tum_columns):
        return AxesCandidates(("camera",))
    if not forward_names or "camera" in forward_names or has_tum_columns:
        raise make_axes_error(log.path)
    is_flat = not np.ptp(log.get_values("z"))
    names = ["robot", "ned"] if "robot" in forward_names else []
    if "compass" in forward_names:
        is_best_fit = fractions["compass"] > fractions["robot"] + 1e-6
        names.insert(0 if is_best_fit else len(names), "compass")
    if names == ["compass"]:
        # Its mirror image has no name, so the flow can only confirm or contradict it.
        has_heading = "heading" in log.columns
        return AxesCandidates(("compass", ""), has_heading, requires_turn=not has_heading)
    # A planar pose is counterclockwise in mathematics, as any pose is in ROS.
    is_planar = "z" not in log.columns and "heading" not in log.columns
    is_ros = any(map(ROS_PREFIX_PATTERN.match, log.table.header))
    return AxesCandidates(
        tuple(names),
        has_default=is_flat and names[0] == "robot" and (is_planar or is_ros),
        requires_turn=not is_flat,
    )
