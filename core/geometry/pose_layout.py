"""The named columns of pose and action arrays."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from egoview.core.arrays import Array, NDArray, get_array_namespace, to_numpy
from egoview.core.errors import UsageError
from egoview.core.geometry.cameras import RADIANS_PER_DEGREE, wrap_degrees

ANGLE_COUNT = 2
"""Poses have an azimuth and an elevation, and actions a turn and a tilt."""
MAX_STEP = 1e3
MAX_TURN = 360.0
MAX_TILT = 180.0


@dataclass(frozen=True, kw_only=True)
class PoseLayout:
    """The column of each field in poses (..., P) and actions (..., A).

    Angles are in degrees and lengths in meters. This is the only module that knows the order of
    the columns, so a new field is an attribute here. A layout is a small value that needs no world,
    which lets a loaded agent use it.

    Attributes:
        pose_names: The name of each pose column.
        action_names: The name of each action column.
        pose_width: P, the number of pose columns.
        action_width: A, the number of action columns.
        azimuth_column: The pose column of the azimuth.
        elevation_column: The pose column of the elevation.
        angle_columns: Both of those, in that order.
        position_columns: The pose columns of x and z. Empty if the embodiment cannot walk.
        turn_column: The action column of the change in azimuth.
        tilt_column: The action column of the change in elevation.
        rotation_columns: Both of those, in that order.
        step_column: The action column of the step along the new heading, or None.
        translation_columns: The step as a slice, which is empty if the embodiment cannot walk.
        can_walk: Whether actions have a step.
    """

    pose_names: tuple[str, ...]
    action_names: tuple[str, ...]
    pose_width: int
    action_width: int
    azimuth_column: int
    elevation_column: int
    angle_columns: slice
    position_columns: slice
    turn_column: int
    tilt_column: int
    rotation_columns: slice
    step_column: int | None
    translation_columns: slice
    can_walk: bool

    @classmethod
    def from_names(cls, pose_names: tuple[str, ...], action_names: tuple[str, ...]) -> Self:
        """Return the layout in which the position or the step precedes the two angles.

        Raises:
            UsageError: There are fewer than two `pose_names` or `action_names`.
        """
        if min(len(pose_names), len(action_names)) < ANGLE_COUNT:
            raise UsageError(
                "pose_names and move_names must each end with a horizontal and a vertical angle, "
                f"got {pose_names} and {action_names}"
            )
        azimuth_column = len(pose_names) - ANGLE_COUNT
        turn_column = len(action_names) - ANGLE_COUNT
        can_walk = turn_column > 0
        return cls(
            pose_names=pose_names,
            action_names=action_names,
            pose_width=len(pose_names),
            action_width=len(action_names),
            azimuth_column=azimuth_column,
            elevation_column=azimuth_column + 1,
            angle_columns=slice(azimuth_column, azimuth_column + ANGLE_COUNT),
            position_columns=slice(0, azimuth_column),
            turn_column=turn_column,
            tilt_column=turn_column + 1,
            rotation_columns=slice(turn_column, turn_column + ANGLE_COUNT),
            step_column=0 if can_walk else None,
            translation_columns=slice(0, turn_column),
            can_walk=can_walk,
        )

    @property
    def action_bounds(self) -> NDArray:
        """The largest magnitude (A,) that each column of an observed action can have."""
        return self.make_actions(turn=MAX_TURN, tilt=MAX_TILT, step=MAX_STEP)

    def make_actions(self, *, turn: ArrayLike, tilt: ArrayLike, step: ArrayLike = 0.0) -> NDArray:
        """Return float64 actions (..., A) from fields that broadcast together.

        `step` is ignored if the embodiment cannot walk.
        """
        actions = np.empty((*np.broadcast(turn, tilt, step).shape, self.action_width))
        actions[..., self.translation_columns] = np.asarray(step)[..., None]
        actions[..., self.turn_column] = turn
        actions[..., self.tilt_column] = tilt
        return actions

    def get_steps(self, actions: Array) -> Array:
        """Return the step (...) of each action, which is zero if the embodiment cannot walk."""
        return actions[..., self.translation_columns].sum(-1)

    def compute_actions(self, poses: Array, next_poses: Array) -> Array:
        """Return the actions (N, A) that lead from `poses` to `next_poses`, both (N, P).

        A turn takes the shorter direction. A step is the displacement along the new heading.
        """
        deltas = next_poses - poses
        deltas[:, self.azimuth_column] = wrap_degrees(deltas[:, self.azimuth_column])
        if not self.can_walk:
            return deltas
        xp = get_array_namespace(next_poses)
        headings = next_poses[:, self.azimuth_column] * RADIANS_PER_DEGREE
        x_column = self.position_columns.start
        z_column = x_column + 1
        # The step overwrites z, so that the actions are a view and need no allocation.
        steps = deltas[:, x_column] * xp.sin(headings) + deltas[:, z_column] * xp.cos(headings)
        deltas[:, z_column] = steps
        return deltas[:, z_column:]

    def encode_actions(self, actions: Array, *extra_angles: Array) -> Array:
        """Return a network input: the sines, then the cosines, of turn, tilt and `extra_angles`.

        A step scales up the sine and cosine of the turn, so the width is the same with or without.

        Args:
            actions: (..., A), as a NumPy array or a torch tensor.
            extra_angles: Arrays (..., K) of further angles, in degrees.

        Returns:
            An array (..., `get_encoding_width(total K)`).
        """
        xp = _get_native_namespace(actions)
        degrees = xp.concatenate([actions[..., self.rotation_columns], *extra_angles], axis=-1)
        radians = degrees * RADIANS_PER_DEGREE
        magnitudes = xp.ones_like(radians)
        magnitudes[..., 0] += self.get_steps(actions)
        return xp.concatenate([magnitudes * xp.sin(radians), magnitudes * xp.cos(radians)], axis=-1)

    def get_encoding_width(self, extra_angle_count: int = 0) -> int:
        """Return the width of `encode_actions` with this many columns of `extra_angles`."""
        return 2 * (ANGLE_COUNT + extra_angle_count)

    def validate_poses(self, poses: ArrayLike, count: int) -> NDArray:
        """Return `poses` as float64, after checking that they are finite and (`count`, P)."""
        return _validate_rows("poses", poses, count, self.pose_names)

    def validate_actions(self, actions: ArrayLike, count: int) -> NDArray:
        """Return `actions` as float64, after checking that they are finite and (`count`, A)."""
        return _validate_rows("moves", actions, count, self.action_names)


ROTATION_LAYOUT = PoseLayout.from_names(("azimuth", "elevation"), ("azimuth", "elevation"))
"""The layout of a camera that orbits an object, or pans and tilts in place."""
WALKING_LAYOUT = PoseLayout.from_names(("x", "z", "azimuth", "elevation"), ("step", "turn", "tilt"))
"""The layout of a camera that walks on a floor."""
_LAYOUTS_BY_ACTION_WIDTH = {
    layout.action_width: layout for layout in (ROTATION_LAYOUT, WALKING_LAYOUT)
}


def get_pose_layout(*, can_walk: bool) -> PoseLayout:
    """Return the standard layout for a run's stored settings, where there is no world."""
    return WALKING_LAYOUT if can_walk else ROTATION_LAYOUT


def get_pose_layout_for_action_width(width: int) -> PoseLayout:
    """Return the standard layout whose actions have `width` columns, as in an observation space."""
    try:
        return _LAYOUTS_BY_ACTION_WIDTH[width]
    except KeyError:
        raise UsageError(
            f"the width of a move must be one of {list(_LAYOUTS_BY_ACTION_WIDTH)}, got {width}"
        ) from None


def _get_native_namespace(array: Array) -> Any:
    """Return NumPy or torch itself, which is faster than the array API wrapper around torch."""
    if isinstance(array, np.ndarray):
        return np
    import torch

    return torch


def _validate_rows(
    name: str, values: ArrayLike, row_count: int, column_names: tuple[str, ...]
) -> NDArray:
    rows = to_numpy(values).astype(np.float64, copy=False)
    expected_shape = (row_count, len(column_names))
    if rows.shape != expected_shape:
        raise UsageError(
            f"{name} must have shape {expected_shape}, with a row of {', '.join(column_names)} "
            f"for each scene, got {rows.shape}"
        )
    if not np.isfinite(rows).all():
        raise UsageError(f"{name} must be finite, got NaN or infinity")
    return rows
