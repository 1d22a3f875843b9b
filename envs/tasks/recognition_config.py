"""The resolved settings of a recognition episode, with their viewpoint grid and move table."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from egoview.core.arrays import Array, NDArray, copy_array, get_array_namespace
from egoview.core.data.world import World
from egoview.core.errors import UsageError
from egoview.core.geometry.cameras import wrap_degrees
from egoview.core.geometry.pose_layout import ROTATION_LAYOUT, PoseLayout, get_pose_layout
from egoview.core.validation import (
    Size,
    validate_choice,
    validate_fov,
    validate_image_size,
    validate_int,
    validate_positive_float,
)
from egoview.envs.tasks.recognition_options import DEFAULT_GLIMPSE_COUNT

type Limits = tuple[float, float]

DEFAULT_SIZE = 64
DEFAULT_FOV = 60.0
DEFAULT_ROW_SPACING = 30.0
"""Degrees between the rows of a grid that has no elevation limits."""
MAX_VIEWPOINT_COUNT = 4096
MAX_GLIMPSE_COUNT = 1000
MAX_MAGNITUDE = 10**6
"""Upper bound of a stride, a command or a noise level. Without it a pose could overflow to NaN."""
ANGLE_TOLERANCE = 1e-4
"""Two angles that differ by fewer degrees than this are equal."""
WALKING_AZIMUTH_LIMITS_MESSAGE = (
    "azimuth_limits is not supported for an embodiment that walks, which can face any direction"
)


@dataclass(frozen=True)
class RecognitionConfig:
    """Validated settings of a recognition episode, with the world's defaults filled in.

    This is `agent.settings`, and its fields are stored in a run's config.json. Create it with
    `resolve` or `from_json`.

    Attributes:
        glimpses: Number of glimpses per episode.
        size: (height, width) of a glimpse in pixels.
        fov: Horizontal field of view in degrees.
        grid: Number of (azimuths, elevations) in the viewpoint grid.
        window: Number of (azimuths, elevations) that one move can reach. Both are odd.
        azimuth_limits: (low, high) in degrees, or None if azimuth wraps around.
        elevation_limits: Elevations of the lowest and the highest row, in degrees.
        reward: "final" rewards only the last answer, and "each" rewards every answer.
        stride: Length of a walking step in meters, or None if the embodiment cannot walk.
    """

    glimpses: int
    size: tuple[int, int]
    fov: float
    grid: tuple[int, int]
    window: tuple[int, int]
    azimuth_limits: Limits | None
    elevation_limits: Limits
    reward: str
    stride: float | None

    @classmethod
    def resolve(
        cls,
        world: World,
        *,
        glimpses: int | None = None,
        size: Size | None = None,
        fov: float | None = None,
        grid: str | tuple[int, int] | None = None,
        window: str | tuple[int, int] | None = None,
        azimuth_limits: Limits | None = None,
        elevation_limits: Limits | None = None,
        reward: str | None = None,
        stride: float | None = None,
        **unknown_settings: object,
    ) -> Self:
        """Validate an environment's settings, and replace each None by its default in `world`.

        Raises:
            UsageError: A setting is unknown or invalid, or the settings allow no move.
        """
        if unknown_settings:
            setting_names = ", ".join(field.name for field in fields(cls))
            raise UsageError(
                f"there is no setting {min(unknown_settings)}; expected one of {setting_names}"
            )
        embodiment = world.embodiment
        reward = "final" if reward is None else reward
        validate_choice("reward", reward, ("final", "each"))
        grid_shape = _parse_grid_shape("grid", embodiment.default_grid if grid is None else grid)
        column_count, row_count = grid_shape
        validate_int(
            "the number of viewpoints in grid", column_count * row_count, 2, MAX_VIEWPOINT_COUNT
        )
        window_shape = _parse_grid_shape(
            "window", embodiment.default_window if window is None else window
        )
        if any(side % 2 == 0 for side in window_shape):
            raise UsageError(f"window must be two odd numbers, such as 5x3, got {window!r}")
        config = cls(
            elevation_limits=_resolve_elevation_limits(world, elevation_limits, row_count),
            azimuth_limits=_resolve_azimuth_limits(world, azimuth_limits),
            glimpses=validate_int(
                "glimpses",
                DEFAULT_GLIMPSE_COUNT if glimpses is None else glimpses,
                maximum=MAX_GLIMPSE_COUNT,
            ),
            size=validate_image_size(DEFAULT_SIZE if size is None else size),
            fov=validate_fov(DEFAULT_FOV if fov is None else fov),
            grid=grid_shape,
            window=window_shape,
            reward=reward,
            stride=_resolve_stride(world, stride),
        )
        if not len(config.moves):
            raise UsageError(f"grid={grid_shape} with window={window_shape} allows no move")
        return config

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the config that a run's config.json stores under "environment"."""
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in stored.items()
        }
        return cls(**values)

    @property
    def layout(self) -> PoseLayout:
        """The columns of this config's poses and moves."""
        return get_pose_layout(can_walk=self.stride is not None)

    @property
    def spacing(self) -> tuple[float, float]:
        """Degrees between the grid's columns, and between its rows."""
        column_count, row_count = self.grid
        if self.azimuth_limits:
            column_spacing = np.ptp(self.azimuth_limits) / max(column_count - 1, 1)
        else:
            column_spacing = 360 / column_count
        row_spacing = np.ptp(self.elevation_limits) / max(row_count - 1, 1)
        return float(column_spacing), float(row_spacing)

    @property
    def viewpoints(self) -> NDArray:
        """The grid's (azimuth, elevation) pairs (V, 2) in degrees, row by row from the lowest."""
        column_count, row_count = self.grid
        if self.azimuth_limits:
            azimuths = _space_evenly(self.azimuth_limits, column_count)
        else:
            azimuths = np.arange(column_count) * 360 / column_count
        elevations = _space_evenly(self.elevation_limits, row_count)
        return np.stack(np.meshgrid(azimuths, elevations), axis=-1).reshape(-1, 2)

    @property
    def moves(self) -> NDArray:
        """The move table (M, action_width): every rotation within the window, except the null move.

        An embodiment that walks has each rotation twice, first without a step and then with one.
        """
        rotations = []
        for count, window, spacing in zip(self.grid, self.window, self.spacing, strict=True):
            max_offset = min(window // 2, count - 1) if spacing else 0
            rotations.append(np.arange(-max_offset, max_offset + 1) * spacing)
        turns, tilts = rotations
        if not self.azimuth_limits:
            turns = turns[(turns > -180 + ANGLE_TOLERANCE) & (turns < 180 + ANGLE_TOLERANCE)]
        steps = [0.0] if self.stride is None else [0.0, self.stride]
        step, tilt, turn = (
            values.ravel() for values in np.meshgrid(steps, tilts, turns, indexing="ij")
        )
        moves = self.layout.make_actions(turn=turn, tilt=tilt, step=step)
        return moves[moves.any(axis=1)]

    @property
    def sweep_move_indices(self) -> tuple[int, int]:
        """Indices of the pure turn that is closest to 360 / glimpses degrees, and of its inverse.

        If no move turns, a pure tilt is used, and if none tilts either, a pure step.
        """
        moves, layout = self.moves, self.layout
        columns = (layout.turn_column, layout.tilt_column, layout.step_column)
        amounts = next(moves[:, column] for column in columns if moves[:, column].any())
        candidates = np.flatnonzero(((moves != 0).sum(axis=1) == 1) & (amounts > 0))
        forward = candidates[np.abs(amounts[candidates] - 360 / self.glimpses).argmin()]
        backward = np.abs(moves + moves[forward]).sum(axis=1).argmin()
        return int(forward), int(backward)

    def unwrap_azimuths(self, azimuths: Array) -> Array:
        """Return equivalent azimuths in [0, 360), or centered on `azimuth_limits` if it is set."""
        if not self.azimuth_limits:
            return azimuths % 360
        center = sum(self.azimuth_limits) / 2
        return center + wrap_degrees(azimuths - center)

    def compute_moves(
        self,
        poses: Array,
        next_poses: Array,
        compute_wrapped_moves: Callable[[Array, Array], Array] | None = None,
    ) -> Array:
        """Return the moves (N, action_width) that lead from `poses` to `next_poses`.

        With `azimuth_limits` a turn never wraps around, even if that would be shorter. Otherwise
        the result is that of `compute_wrapped_moves`, by default the layout's `compute_actions`.
        """
        if self.azimuth_limits:
            return next_poses - poses
        return (compute_wrapped_moves or self.layout.compute_actions)(poses, next_poses)

    def compute_elevation_mask(self, elevations: Array, moves: Array) -> Array:
        """Return bool (N, M): whether each move ends within half a row of `elevation_limits`."""
        targets = elevations[:, None] + moves[:, self.layout.tilt_column]
        _, row_spacing = self.spacing
        return _is_within_limits(targets, self.elevation_limits, row_spacing / 2)

    def compute_move_mask(
        self, poses: Array, moves: Array, layout: PoseLayout | None = None
    ) -> Array:
        """Return bool (N, M): whether each move stays within the azimuth and elevation limits.

        Pass the world's `layout` if there is one, since a custom world may have more pose columns.
        """
        layout = layout or self.layout
        mask = self.compute_elevation_mask(poses[:, layout.elevation_column], moves)
        if self.azimuth_limits:
            targets = poses[:, layout.azimuth_column, None] + moves[:, layout.turn_column]
            column_spacing, _ = self.spacing
            mask &= _is_within_limits(targets, self.azimuth_limits, column_spacing / 2)
        return mask

    def clip_angles(self, angles: Array) -> Array:
        """Return a copy of (azimuth, elevation) pairs (N, 2), clipped to the limits."""
        return self.clip_poses(angles, ROTATION_LAYOUT)

    def clip_poses(self, poses: Array, layout: PoseLayout | None = None) -> Array:
        """Return a copy of `poses`, by default in this config's layout, clipped to the limits."""
        xp, layout = get_array_namespace(poses), layout or self.layout
        clipped = copy_array(poses)
        elevations = poses[:, layout.elevation_column]
        clipped[:, layout.elevation_column] = xp.clip(elevations, *self.elevation_limits)
        if self.azimuth_limits:
            azimuths = poses[:, layout.azimuth_column]
            clipped[:, layout.azimuth_column] = xp.clip(azimuths, *self.azimuth_limits)
        return clipped


def validate_magnitude(name: str, value: object, allow_zero: bool = False) -> float:
    """Return `value` as a positive float of at most `MAX_MAGNITUDE`, or raise UsageError."""
    magnitude = validate_positive_float(name, value, allow_zero)
    if magnitude > MAX_MAGNITUDE:
        raise UsageError(f"{name} must be at most {MAX_MAGNITUDE:,}, got {magnitude:g}")
    return magnitude


def validate_limits(name: str, value: Any, bound: float) -> Limits | None:
    """Return `value` as (low, high) within [-bound, bound], or raise UsageError. None passes."""
    if value is None:
        return None
    try:
        low, high = map(float, value)
    except TypeError, ValueError:
        low = high = np.nan
    if not -bound <= low <= high <= bound:
        raise UsageError(f"{name} must be (low, high) from -{bound} to {bound}, got {value!r}")
    return low, high


def _resolve_elevation_limits(world: World, limits: Limits | None, row_count: int) -> Limits:
    embodiment = world.embodiment
    half_span = DEFAULT_ROW_SPACING * (row_count - 1) / 2
    center = sum(embodiment.tilt_range) / 2
    return (
        validate_limits("elevation_limits", limits, 90)
        or embodiment.elevation_range
        or (max(center - half_span, -90.0), min(center + half_span, 90.0))
    )


def _resolve_azimuth_limits(world: World, limits: Limits | None) -> Limits | None:
    limits = validate_limits("azimuth_limits", limits, 360)
    if limits and world.embodiment.layout.can_walk:
        raise UsageError(WALKING_AZIMUTH_LIMITS_MESSAGE)
    limits = limits or world.embodiment.azimuth_range
    if limits and limits[1] - limits[0] >= 360:
        raise UsageError(f"azimuth_limits must span less than 360 degrees, got {limits}")
    return limits


def _resolve_stride(world: World, stride: float | None) -> float | None:
    default_stride = world.embodiment.default_stride
    if default_stride is not None:
        return validate_magnitude("stride", default_stride if stride is None else stride)
    if stride is not None:
        raise UsageError(
            f"stride is for an embodiment that walks, and that of {world.title} cannot walk"
        )
    return None


def _is_within_limits(angles: Array, limits: Limits, margin: float) -> Array:
    low, high = limits
    margin = max(margin - ANGLE_TOLERANCE, ANGLE_TOLERANCE)
    return (angles > low - margin) & (angles < high + margin)


def _space_evenly(limits: Limits, count: int) -> NDArray:
    return np.linspace(*limits, count) if count > 1 else np.mean(limits, keepdims=True)


def _parse_grid_shape(name: str, value: object) -> tuple[int, int]:
    """Return (azimuth count, elevation count) from a pair, or from a string such as "5x3"."""
    pattern = r"\s*(\d+)\s*[xX,]\s*(\d+)\s*"
    match = re.fullmatch(pattern, value) if isinstance(value, str) else None
    shape = [int(number) for number in match.groups()] if match else value
    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise UsageError(f"{name} must be azimuths by elevations, such as 5x3, got {value!r}")
    return validate_int(name, shape[0]), validate_int(name, shape[1])
