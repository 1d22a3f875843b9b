"""The part of a world that defines poses, actions and cameras."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from egoview.core.arrays import Array, NDArray, get_array_namespace
from egoview.core.data.renderer import AssetBuffers
from egoview.core.data.scene_index import EMPTY_SCENE_INDEX, SceneIndex
from egoview.core.geometry.cameras import make_orbit_cameras, make_pan_tilt_cameras
from egoview.core.geometry.pose_layout import ROTATION_LAYOUT, PoseLayout

ORBIT_DISTANCE = 2.0
"""From this distance, an object of radius 1 exactly fills a field of view of 60 degrees."""
CELL_DEGREES = 30
CELL_COLUMN_COUNT = 360 // CELL_DEGREES
CELL_ROW_COUNT = 180 // CELL_DEGREES


class ViewpointSets(NamedTuple):
    """The finite sets of poses that a camera can occupy.

    Attributes:
        pose_sets: The distinct sets, each (V, 2).
        set_indices: For each scene id, the index of its set.
    """

    pose_sets: list[NDArray]
    set_indices: NDArray


def sample_sphere_angles(uniform_samples: Array) -> Array:
    """Map `uniform_samples` (N, 2) in [0, 1) to azimuths and elevations uniform on the sphere."""
    xp = get_array_namespace(uniform_samples)
    elevations = xp.asin(2 * uniform_samples[:, 1] - 1) * (180 / np.pi)
    return xp.stack([360 * uniform_samples[:, 0], elevations], axis=-1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Embodiment:
    """How a camera moves. In this base class, it orbits the origin and looks at it.

    Methods are batched, and take NumPy arrays or torch tensors. `scene_indices` (N,) are rows of
    `scene_index`. Poses are (N, P) and actions (N, A), with the columns that `layout` names.

    Attributes:
        layout: The fields of poses and actions, and the encoding of actions for networks.
        scene_index: The scenes of the world that this embodiment belongs to. `World` sets it.
        max_command: The largest magnitude of each action field between two frames of video.
        cell_count: The number of values that `get_cell_indices` can return.
        default_grid: The default numbers of azimuths and elevations in a recognition task.
        default_window: The default block of that grid that one action can reach.
        default_stride: The default step between glimpses in meters, or None if it cannot walk.
        tilt_range: The default limits of the elevation. The camera rests at their midpoint.
        azimuth_range: The azimuths that exist, or None if all do.
        elevation_range: The elevations that exist, or None if all do.
    """

    layout: PoseLayout = ROTATION_LAYOUT
    scene_index: SceneIndex = EMPTY_SCENE_INDEX
    max_command: tuple[float, ...] = (30.0, 30.0)
    cell_count: int = CELL_ROW_COUNT * CELL_COLUMN_COUNT
    default_grid: tuple[int, int] = (12, 7)
    default_window: tuple[int, int] = (5, 5)
    default_stride: float | None = None
    tilt_range: tuple[float, float] = (-90.0, 90.0)
    azimuth_range: tuple[float, float] | None = None
    elevation_range: tuple[float, float] | None = None

    def sample_initial_poses(self, scene_indices: Array, uniform_samples: Array) -> Array:
        """Return valid initial poses, determined by `uniform_samples` (N, 2) in [0, 1)."""
        poses = sample_sphere_angles(uniform_samples)
        return self.apply_action(scene_indices, poses, get_array_namespace(poses).zeros_like(poses))

    def apply_action(self, scene_indices: Array, poses: Array, actions: Array) -> Array:
        """Return the poses that `actions` lead to. Azimuth wraps, and elevation is clipped."""
        xp = get_array_namespace(poses)
        targets = poses + actions
        azimuths = targets[:, self.layout.azimuth_column] % 360
        elevations = xp.clip(targets[:, self.layout.elevation_column], -90, 90)
        return xp.stack([azimuths, elevations], axis=-1)

    def compute_actions(self, poses: Array, next_poses: Array) -> Array:
        """Return the actions that lead from `poses` to `next_poses`."""
        return self.layout.compute_actions(poses, next_poses)

    def get_cameras(self, scene_indices: Array, poses: Array) -> Array:
        """Return camera-to-world matrices (N, 4, 4) in OpenCV's axes."""
        return make_orbit_cameras(poses, ORBIT_DISTANCE)

    def get_cell_indices(self, poses: Array) -> Array:
        """Return the int64 index (N,) of each pose's cell, by which novelty is rewarded."""
        xp = get_array_namespace(poses)
        elevations = poses[:, self.layout.elevation_column]
        rows = xp.clip((elevations + 90) // CELL_DEGREES, 0, CELL_ROW_COUNT - 1)
        columns = poses[:, self.layout.azimuth_column] // CELL_DEGREES % CELL_COLUMN_COUNT
        return xp.astype(rows * CELL_COLUMN_COUNT + columns, xp.int64)

    def get_viewpoints(self, grid: NDArray) -> ViewpointSets | None:
        """Return the poses available to a task with this `grid` (V, 2), or None if any pose is."""
        return ViewpointSets([grid], np.zeros(self.scene_index.total_scene_count, np.int64))

    def with_buffers(self, buffers: AssetBuffers) -> Self:
        """Return an embodiment that reads any scene assets, such as obstacles, from `buffers`."""
        return self


class PanTiltEmbodiment(Embodiment):
    """A camera that rotates in place. Azimuth grows to the right, and elevation upward."""

    def get_cameras(self, scene_indices: Array, poses: Array) -> Array:
        return make_pan_tilt_cameras(poses)


class MotionHooks(Protocol):
    """The methods that a subclass of `World` overrides to define its motion."""

    def start(self, scenes: Array, draws: Array, /) -> Array: ...

    def move(self, scenes: Array, poses: Array, moves: Array, /) -> Array: ...

    def moved(self, before: Array, after: Array, /) -> Array: ...

    def cameras(self, scenes: Array, poses: Array, /) -> Array: ...

    def places(self, poses: Array, /) -> Array: ...

    def viewpoints(self, grid: NDArray, /) -> tuple[list[NDArray], NDArray] | None: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class HookEmbodiment(Embodiment):
    """The embodiment of a subclass of `World`, which forwards to that subclass's methods."""

    hooks: MotionHooks

    def sample_initial_poses(self, scene_indices: Array, uniform_samples: Array) -> Array:
        return self.hooks.start(scene_indices, uniform_samples)

    def apply_action(self, scene_indices: Array, poses: Array, actions: Array) -> Array:
        return self.hooks.move(scene_indices, poses, actions)

    def compute_actions(self, poses: Array, next_poses: Array) -> Array:
        return self.hooks.moved(poses, next_poses)

    def get_cameras(self, scene_indices: Array, poses: Array) -> Array:
        return self.hooks.cameras(scene_indices, poses)

    def get_cell_indices(self, poses: Array) -> Array:
        return self.hooks.places(poses)

    def get_viewpoints(self, grid: NDArray) -> ViewpointSets | None:
        viewpoints = self.hooks.viewpoints(grid)
        return None if viewpoints is None else ViewpointSets(*viewpoints)
