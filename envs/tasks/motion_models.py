"""Motion models: where a move leads, from a transition table on a grid or computed at each step.

A *location* identifies where the camera is. It is a viewpoint index (N,) in a discrete model, and
a pose (N, pose_width) in a continuous one. A *move index* selects a row of `config.moves`, and the
index one past the last row means "stay".
"""

import copy
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np

from egoview.core.arrays import Array, NDArray, convert_like, copy_array, get_array_namespace
from egoview.core.data.embodiment import Embodiment, ViewpointSets
from egoview.core.data.world import World
from egoview.core.errors import UsageError
from egoview.core.geometry.cameras import compute_relative_motion, find_nearest_in_sets
from egoview.core.geometry.pose_layout import ROTATION_LAYOUT
from egoview.envs.tasks.counter_rng import scale_to_range, split_into_unit_pair
from egoview.envs.tasks.recognition_config import ANGLE_TOLERANCE, RecognitionConfig

type ArrayConverter = Callable[[NDArray], Array]

MOTION_EPSILON = 1e-9
"""A smaller component of a camera motion is rounding error, and is reported as 0."""
STEP_TOLERANCE = 1e-4
"""A step that falls short by this many meters or more is blocked."""


class Transition(NamedTuple):
    """The result of a batch of moves.

    Attributes:
        location: The new locations.
        pose: (N, pose_width) the new poses.
        move: float32 (N, action_width) the moves as executed, after limits and collisions.
        motion: float32 (N, 6) each new camera in the previous camera's axes.
    """

    location: Array
    pose: Array
    move: Array
    motion: Array


class ViewGroups(NamedTuple):
    """The views available to a batch of N episodes, in G groups that episodes may share.

    Attributes:
        scenes: (G,) the scene of each group.
        view_counts: (G,) the number of views in each group.
        locations: The locations of all groups' views, concatenated.
        group_indices: (N,) the group of each episode.
    """

    scenes: NDArray
    view_counts: NDArray
    locations: NDArray
    group_indices: NDArray


class MotionModel(Protocol):
    """Batched kinematics of the recognition task.

    Methods annotated with `NDArray` run on the host only, before `convert_arrays`.
    """

    @property
    def is_discrete(self) -> bool:
        """Whether locations are indices into a finite set of viewpoints."""

    @property
    def view_count(self) -> float:
        """The number of distinct views in all scenes, which is infinite in a continuous model."""

    def as_grid(self) -> "GridMotionModel":
        """Return this model with access to its tables. Raises TypeError unless `is_discrete`."""

    def convert_arrays(self, to_array: ArrayConverter, device_world: World | None = None) -> Self:
        """Return a copy for another array type, such as tensors on the GPU of `device_world`."""

    def get_poses(self, locations: Array) -> Array:
        """Return the poses (N, pose_width) of `locations`."""

    def find_nearest_locations(self, scenes: NDArray, poses: NDArray) -> NDArray:
        """Return the location in each scene that is nearest to each pose."""

    def list_all_views(self, scenes: NDArray, locations: NDArray) -> ViewGroups:
        """Return every view that each episode could reach without walking."""

    def sample_distinct_poses(self, scene: int, count: int, rng: np.random.Generator) -> NDArray:
        """Return up to `count` distinct initial poses in `scene`."""

    def sample_locations(self, scenes: Array, random_integers: Array) -> Array:
        """Return an initial location in each scene, from an output of `sample_integer_pair`."""

    def apply_action(
        self, xp: Array, scenes: Array, locations: Array, move_indices: Array
    ) -> Transition:
        """Execute one move from each location. `xp` is the arguments' array namespace."""

    def compute_move_mask(self, scenes: Array, locations: Array) -> Array:
        """Return bool (N, M): whether each move is cut short by neither a limit nor an obstacle."""


class GridMotionModel:
    """A `MotionModel` on a finite set of viewpoints, where a step is a few table lookups.

    Scenes with the same viewpoints share their locations.

    Attributes:
        viewpoint_sets: The dataset's distinct sets of poses, restricted to the config's limits.
        poses: (locations, 2) the pose of each location.
        first_locations: (scenes,) the first of each scene's consecutive locations.
        view_counts: (scenes,) the number of locations in each scene.
    """

    is_discrete = True

    def __init__(
        self, world: World, config: RecognitionConfig, viewpoint_sets: ViewpointSets
    ) -> None:
        pose_sets = [_keep_within_limits(config, poses) for poses in viewpoint_sets.pose_sets]
        self.viewpoint_sets = ViewpointSets(pose_sets, viewpoint_sets.set_indices)
        self._scene_set_indices = viewpoint_sets.set_indices[world.ids]
        used_sets, example_scenes, used_set_of_scene = np.unique(
            self._scene_set_indices, return_index=True, return_inverse=True
        )
        set_sizes = np.array([len(pose_sets[set_index]) for set_index in used_sets])
        if not set_sizes.all():
            scene_name = world.names[example_scenes[set_sizes.argmin()]]
            raise UsageError(
                f"the scene {scene_name!r} has no view within the limits: "
                f"azimuth_limits={config.azimuth_limits}, "
                f"elevation_limits={config.elevation_limits}"
            )
        self.first_locations = (set_sizes.cumsum() - set_sizes)[used_set_of_scene]
        self.view_counts = set_sizes[used_set_of_scene]
        self.poses = np.concatenate([pose_sets[set_index] for set_index in used_sets])
        self._move_masks = config.compute_move_mask(self.poses, config.moves)

        # The transition tables have one row for each (location, move index) pair.
        moves = _append_stay_move(config.moves)
        self._move_count = len(moves)
        scenes = example_scenes.repeat(set_sizes * len(moves))
        poses = self.poses.repeat(len(moves), axis=0)
        targets = _compute_next_poses(
            world.embodiment, config, scenes, poses, np.tile(moves, (len(self.poses), 1))
        )
        self._next_locations = self.find_nearest_locations(scenes, targets)
        self._executed_moves, self._motions = _compute_odometry(
            world.embodiment, config, scenes, poses, self.poses[self._next_locations]
        )

    @property
    def view_count(self) -> float:
        return float(self.view_counts.sum())

    @property
    def view_offsets(self) -> NDArray:
        """(scenes,) the offset from a location to its row in `enumerate_views`."""
        return self.view_counts.cumsum() - self.view_counts - self.first_locations

    def enumerate_views(self) -> tuple[NDArray, NDArray]:
        """Return the scene and the location of every view, ordered by scene."""
        scenes = np.arange(len(self.view_counts)).repeat(self.view_counts)
        return scenes, np.arange(len(scenes)) - self.view_offsets[scenes]

    def get_neighbors(self, locations: Array) -> Array:
        """Return (N, M) the location that each move except "stay" leads to."""
        return self._next_locations.reshape(-1, self._move_count)[locations, :-1]

    def as_grid(self) -> Self:
        return self

    def convert_arrays(self, to_array: ArrayConverter, device_world: World | None = None) -> Self:
        model = copy.copy(self)
        model.first_locations = to_array(self.first_locations)
        model.view_counts = to_array(self.view_counts)
        model.poses = to_array(self.poses)
        model._move_masks = to_array(self._move_masks)
        model._next_locations = to_array(self._next_locations)
        model._executed_moves = to_array(self._executed_moves)
        model._motions = to_array(self._motions)
        return model

    def get_poses(self, locations: Array) -> Array:
        return self.poses[locations]

    def find_nearest_locations(self, scenes: NDArray, poses: NDArray) -> NDArray:
        get_pose_set = self.viewpoint_sets.pose_sets.__getitem__
        indices_in_set = find_nearest_in_sets(poses, self._scene_set_indices[scenes], get_pose_set)
        return self.first_locations[scenes] + indices_in_set

    def list_all_views(self, scenes: NDArray, locations: NDArray) -> ViewGroups:
        unique_scenes, group_indices = np.unique(scenes, return_inverse=True)
        all_locations = np.concatenate([self._list_locations(scene) for scene in unique_scenes])
        return ViewGroups(
            unique_scenes, self.view_counts[unique_scenes], all_locations, group_indices
        )

    def sample_distinct_poses(self, scene: int, count: int, rng: np.random.Generator) -> NDArray:
        return rng.permutation(self.poses[self._list_locations(scene)])[:count]

    def sample_locations(self, scenes: Array, random_integers: Array) -> Array:
        indices_in_set = scale_to_range(random_integers, self.view_counts[scenes])
        return self.first_locations[scenes] + indices_in_set

    def apply_action(
        self, xp: Array, scenes: Array, locations: Array, move_indices: Array
    ) -> Transition:
        rows = locations * self._move_count + move_indices
        next_locations = self._next_locations[rows]
        return Transition(
            next_locations,
            xp.take(self.poses, next_locations, axis=0),
            xp.take(self._executed_moves, rows, axis=0),
            xp.take(self._motions, rows, axis=0),
        )

    def compute_move_mask(self, scenes: Array, locations: Array) -> Array:
        return self._move_masks[locations]

    def _list_locations(self, scene: int) -> NDArray:
        return self.first_locations[scene] + np.arange(self.view_counts[scene])


class ContinuousMotionModel:
    """A `MotionModel` that allows any pose. Episodes start on `start_grid` if one is given.

    Without a `device_world`, a call with tensors copies them to the host and back.
    """

    is_discrete = False
    view_count = np.inf

    def __init__(
        self, world: World, config: RecognitionConfig, start_grid: GridMotionModel | None = None
    ) -> None:
        self._embodiment = world.embodiment
        self._config = config
        self._start_grid = start_grid
        self._moves = _append_stay_move(config.moves)

    def as_grid(self) -> GridMotionModel:
        raise TypeError("a continuous motion model has no viewpoint grid; check is_discrete first")

    def convert_arrays(self, to_array: ArrayConverter, device_world: World | None = None) -> Self:
        model = copy.copy(self)
        if device_world is not None:
            model._embodiment = device_world.embodiment
            model._moves = to_array(self._moves)
            if self._start_grid is not None:
                model._start_grid = self._start_grid.convert_arrays(to_array)
        return model

    def get_poses(self, locations: Array) -> Array:
        return locations

    def find_nearest_locations(self, scenes: NDArray, poses: NDArray) -> NDArray:
        return poses

    def list_all_views(self, scenes: NDArray, locations: NDArray) -> ViewGroups:
        viewpoints, episode_count = self._config.viewpoints, len(scenes)
        poses = locations.repeat(len(viewpoints), axis=0)
        poses[:, self._embodiment.layout.angle_columns] = np.tile(viewpoints, (episode_count, 1))
        view_counts = np.full(episode_count, len(viewpoints))
        return ViewGroups(scenes, view_counts, poses, np.arange(episode_count))

    def sample_distinct_poses(self, scene: int, count: int, rng: np.random.Generator) -> NDArray:
        poses = self._embodiment.sample_initial_poses(np.full(count, scene), rng.random((count, 2)))
        return self._config.clip_poses(poses, self._embodiment.layout)

    def sample_locations(self, scenes: Array, random_integers: Array) -> Array:
        world_scenes, random_integers = self._to_world_arrays(scenes, random_integers)
        if self._start_grid is not None:
            grid_locations = self._start_grid.sample_locations(world_scenes, random_integers)
            return convert_like(self._start_grid.get_poses(grid_locations), scenes)
        uniform_samples = split_into_unit_pair(random_integers)
        poses = self._embodiment.sample_initial_poses(world_scenes, uniform_samples)
        return convert_like(self._config.clip_poses(poses, self._embodiment.layout), scenes)

    def apply_action(
        self, xp: Array, scenes: Array, locations: Array, move_indices: Array
    ) -> Transition:
        embodiment, config = self._embodiment, self._config
        world_scenes, poses, move_indices = self._to_world_arrays(scenes, locations, move_indices)
        moves = self._moves[move_indices]
        next_poses = _compute_next_poses(embodiment, config, world_scenes, poses, moves)
        moves, motions = _compute_odometry(embodiment, config, world_scenes, poses, next_poses)
        next_poses = convert_like(next_poses, scenes)
        return Transition(
            next_poses, next_poses, convert_like(moves, scenes), convert_like(motions, scenes)
        )

    def compute_move_mask(self, scenes: Array, locations: Array) -> Array:
        embodiment, moves = self._embodiment, self._moves[:-1]
        world_scenes, poses = self._to_world_arrays(scenes, locations)
        mask = self._config.compute_move_mask(poses, moves, embodiment.layout)
        if embodiment.layout.can_walk:
            xp, step_column = get_array_namespace(poses), embodiment.layout.step_column
            all_moves = xp.tile(moves, (len(poses), 1))
            poses = xp.repeat(poses, len(moves), axis=0)
            next_poses = embodiment.apply_action(
                xp.repeat(world_scenes, len(moves)), poses, all_moves
            )
            executed_moves = embodiment.compute_actions(poses, next_poses)
            shortfalls = all_moves[:, step_column] - executed_moves[:, step_column]
            mask &= shortfalls.reshape(mask.shape) < STEP_TOLERANCE
        return convert_like(mask, scenes)

    def _to_world_arrays(self, *arrays: Array) -> list[Array]:
        """Convert `arrays` to the type and device on which the embodiment computes."""
        return [convert_like(array, self._moves) for array in arrays]


def create_motion_model(world: World, config: RecognitionConfig) -> MotionModel:
    """Return a grid model if `world` has a finite set of viewpoints, else a continuous one."""
    viewpoint_sets = world.embodiment.get_viewpoints(config.viewpoints)
    if viewpoint_sets is None:
        return ContinuousMotionModel(world, config)
    return GridMotionModel(world, config, viewpoint_sets)


def _append_stay_move(moves: NDArray) -> NDArray:
    return np.vstack([moves, np.zeros(moves.shape[1])])


def _keep_within_limits(config: RecognitionConfig, viewpoints: NDArray) -> NDArray:
    """Return the viewpoints (V, 2) that are within the limits, with unwrapped azimuths."""
    azimuths = config.unwrap_azimuths(viewpoints[:, ROTATION_LAYOUT.azimuth_column])
    viewpoints = np.c_[azimuths, viewpoints[:, ROTATION_LAYOUT.elevation_column]]
    excess = np.abs(config.clip_angles(viewpoints) - viewpoints).max(axis=1)
    return viewpoints[excess < ANGLE_TOLERANCE]


def _compute_next_poses(
    embodiment: Embodiment, config: RecognitionConfig, scenes: Array, poses: Array, moves: Array
) -> Array:
    """Return the poses after `moves`, whose rotations are first shortened to the limits."""
    xp, layout = get_array_namespace(poses), embodiment.layout
    angles = poses[:, layout.angle_columns]
    target_angles = config.clip_angles(angles + moves[:, layout.rotation_columns])
    allowed_moves = copy_array(moves)
    allowed_moves[:, layout.rotation_columns] = target_angles - angles
    # A camera that started outside the limits must not be pulled further than the move itself.
    zeros = xp.zeros_like(moves)
    allowed_moves = xp.clip(allowed_moves, xp.minimum(moves, zeros), xp.maximum(moves, zeros))
    next_poses = copy_array(embodiment.apply_action(scenes, poses, allowed_moves))
    azimuths = next_poses[:, layout.azimuth_column]
    next_poses[:, layout.azimuth_column] = config.unwrap_azimuths(azimuths)
    return next_poses


def _compute_odometry(
    embodiment: Embodiment,
    config: RecognitionConfig,
    scenes: Array,
    poses: Array,
    next_poses: Array,
) -> tuple[Array, Array]:
    """Return the float32 moves and camera motions that lead from `poses` to `next_poses`."""
    xp = get_array_namespace(poses)
    moves = config.compute_moves(poses, next_poses, embodiment.compute_actions)
    motions = compute_relative_motion(
        embodiment.get_cameras(scenes, poses), embodiment.get_cameras(scenes, next_poses)
    )
    motions = xp.where(xp.abs(motions) < MOTION_EPSILON, xp.zeros_like(motions), motions)
    return xp.astype(moves, xp.float32), xp.astype(motions, xp.float32)
