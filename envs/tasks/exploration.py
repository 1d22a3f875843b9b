"""The task of `EgoVideo-v0`, as pure functions of a batched state that never branch on the data."""

import copy
from typing import NamedTuple, Self

from egoview.core.arrays import Array, ceil_divide, get_array_namespace
from egoview.core.data.world import World
from egoview.core.geometry.cameras import compute_relative_motion
from egoview.envs.tasks.counter_rng import (
    sample_integer_pair,
    sample_normal,
    scale_to_range,
    split_into_unit_pair,
)
from egoview.envs.tasks.state_tree import merge_states

BITS_PER_WORD = 64
MOTION_WIDTH = 6
"""A camera motion is (x, y, z, yaw, pitch, roll)."""
COLLISION_TOLERANCE = 1e-6
"""A step that falls short by more than this many meters has collided."""
UNLIMITED_STEPS = 2**62


class ExplorationState(NamedTuple):
    """The state of N episodes. Each array has N rows.

    Attributes:
        stream: The hashed seed of each sub-environment.
        episode: The number of episodes started since that seed, not counting this one.
        scene: The scene index.
        step_count: The number of steps taken.
        done: True after an episode's last step.
        pose: The true pose.
        camera: The true camera-to-world matrix (4, 4).
        visited_cells: A bitset in int64 words, with one bit per cell of the embodiment.
        command: The last command, before actuation noise.
        move: The last executed move, with odometry noise.
        motion: The last camera motion, with odometry noise.
        collided: Whether an obstacle shortened the last step.
    """

    stream: Array
    episode: Array
    scene: Array
    step_count: Array
    done: Array
    pose: Array
    camera: Array
    visited_cells: Array
    command: Array
    move: Array
    motion: Array
    collided: Array


class ExplorationTask:
    """Follow continuous commands, with a reward for entering each new cell. See `VideoEnv`."""

    def __init__(
        self,
        world: World,
        elevation_limits: tuple[float, float],
        actuation_noise: float = 0,
        odometry_noise: float = 0,
        max_episode_steps: int = UNLIMITED_STEPS,
    ) -> None:
        self.elevation_limits = elevation_limits
        self.actuation_noise = actuation_noise
        self.odometry_noise = odometry_noise
        self.max_episode_steps = max_episode_steps
        self._scene_count = len(world)
        self._embodiment = world.embodiment
        self._layout = world.embodiment.layout

    def with_device_world(self, device_world: World) -> Self:
        """Return a copy that computes on the GPU of `device_world`, a copy of this task's world."""
        task = copy.copy(self)
        task._embodiment = device_world.embodiment
        return task

    def sample_starts(
        self, streams: Array, episodes: Array, scenes: Array | None = None
    ) -> tuple[Array, Array]:
        """Return each episode's scene, sampled unless `scenes` is given, and initial pose."""
        xp = get_array_namespace(streams)
        scene_integers, pose_integers = sample_integer_pair(streams, episodes)
        if scenes is None:
            scenes = scale_to_range(scene_integers, self._scene_count)
        poses = self._embodiment.sample_initial_poses(scenes, split_into_unit_pair(pose_integers))
        # A null command clips the elevation to its limits.
        null_commands = xp.zeros_like(poses[:, : self._layout.action_width])
        return scenes, self._apply_commands(xp, scenes, poses, null_commands)

    def create_state(
        self, streams: Array, episodes: Array, scenes: Array, poses: Array
    ) -> ExplorationState:
        """Return the state before the first step."""
        xp, embodiment = get_array_namespace(poses), self._embodiment
        zeros = xp.zeros_like(scenes)
        cameras = embodiment.get_cameras(scenes, poses)
        null_moves = embodiment.compute_actions(poses, poses)
        word_count = ceil_divide(embodiment.cell_count, BITS_PER_WORD)
        return ExplorationState(
            stream=streams,
            episode=episodes,
            scene=scenes,
            step_count=zeros,
            done=zeros > 0,
            pose=poses,
            camera=cameras,
            visited_cells=self._encode_cells(xp, poses, word_count),
            command=null_moves,
            move=null_moves,
            motion=0 * compute_relative_motion(cameras, cameras),
            collided=zeros > 0,
        )

    def step(self, state: ExplorationState, commands: Array) -> tuple[ExplorationState, Array]:
        """Return the next state, and bool rewards (N,): whether each pose is in a new cell."""
        xp, embodiment, layout = get_array_namespace(commands), self._embodiment, self._layout
        width = layout.action_width
        actions = commands
        if self.actuation_noise or self.odometry_noise:
            # The columns are the noise of the command, of the reported move, and of the motion.
            noise_width = 2 * width + MOTION_WIDTH
            noise = sample_normal(state.stream, state.episode, state.step_count, noise_width)
            actions = commands * (1 + self.actuation_noise * noise[:, :width])
        poses = self._apply_commands(xp, state.scene, state.pose, actions)
        cameras = embodiment.get_cameras(state.scene, poses)
        moves = embodiment.compute_actions(state.pose, poses)
        motions = compute_relative_motion(state.camera, cameras)
        collided = state.collided  # Stays False unless the embodiment walks.
        if layout.can_walk:
            shortfalls = actions[:, layout.step_column] - moves[:, layout.step_column]
            collided = xp.abs(shortfalls) > COLLISION_TOLERANCE
        if self.odometry_noise:
            moves = moves * (1 + self.odometry_noise * noise[:, width : 2 * width])
            motions = motions * (1 + self.odometry_noise * noise[:, 2 * width :])
        word_count = state.visited_cells.shape[1]
        visited_cells = state.visited_cells | self._encode_cells(xp, poses, word_count)
        step_count = state.step_count + 1
        next_state = ExplorationState(
            state.stream,
            state.episode,
            state.scene,
            step_count,
            step_count == self.max_episode_steps,
            poses,
            cameras,
            visited_cells,
            commands,
            moves,
            motions,
            collided,
        )
        return next_state, (visited_cells != state.visited_cells).any(1) & ~state.done

    def restart_episodes(self, state: ExplorationState, env_mask: Array) -> ExplorationState:
        """Start the next episode in each sub-environment where `env_mask` is True."""
        episodes = state.episode + env_mask
        starts = self.sample_starts(state.stream, episodes)
        return merge_states(env_mask, self.create_state(state.stream, episodes, *starts), state)

    def _apply_commands(self, xp: Array, scenes: Array, poses: Array, commands: Array) -> Array:
        """Return the poses after `commands`, whose tilts are first clipped to the limits."""
        low, high = self.elevation_limits
        layout = self._layout
        elevations, tilts = poses[:, layout.elevation_column], commands[:, layout.tilt_column]
        actions = commands + 0  # The fastest way to copy both an array and a tensor.
        actions[:, layout.tilt_column] = xp.minimum(
            xp.maximum(tilts, low - elevations), high - elevations
        )
        return self._embodiment.apply_action(scenes, poses, actions)

    def _encode_cells(self, xp: Array, poses: Array, word_count: int) -> Array:
        """Return int64 bitsets (N, word_count), each with only the bit of its pose's cell set."""
        cells = self._embodiment.get_cell_indices(poses)[:, None]
        word_indices = xp.arange(word_count, device=poses.device)
        return (word_indices == cells // BITS_PER_WORD) * (1 << cells % BITS_PER_WORD)
