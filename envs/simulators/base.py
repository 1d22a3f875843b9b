"""The base class of the batched simulators, which the Gymnasium and SB3 adapters wrap."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from egoview.core.arrays import Array, NDArray, copy_array, to_numpy
from egoview.core.data.world import World
from egoview.core.errors import UsageError
from egoview.envs.sensors.camera_sensor import CameraSensor
from egoview.envs.tasks.counter_rng import hash_splitmix64
from egoview.envs.tasks.exploration import ExplorationState
from egoview.envs.tasks.recognition import RecognitionState
from egoview.envs.tasks.state_tree import map_state

type TaskState = RecognitionState | ExplorationState
type Observation = dict[str, Array]

MOTION_BOUNDS = np.array([1e3] * 3 + [3.1416] * 3, np.float32)
"""Bounds of the `motion` observation: three translations, then three angles in radians."""
UNSEEDED = -1
"""The seed of a sub-environment that continues its random stream with the next episode."""


class ResetRequest(NamedTuple):
    """The validated arguments of a reset, as NumPy arrays with one row per sub-environment.

    Attributes:
        streams: The hashed seeds.
        episodes: The episode numbers.
        scenes: The scene indices, or None to sample them.
        poses: The initial poses, or None to sample them.
        env_mask: Which sub-environments to reset, or None for all.
    """

    streams: NDArray
    episodes: NDArray
    scenes: NDArray | None
    poses: NDArray | None
    env_mask: NDArray | None


def create_float_box(low: ArrayLike, high: ArrayLike) -> spaces.Box:
    return spaces.Box(np.array(low, np.float32), np.array(high, np.float32))


class BatchedSimulator[StateT: TaskState](ABC):
    """Holds a task's batched state, validates user input, and produces observations.

    Attributes:
        state: None before the first reset.
        is_on_device: Whether the state is on the world's GPU. A step then copies nothing to the
            host. A reset with seeds or options is still computed on the host.
    """

    sensor: CameraSensor
    truncates = False
    """Whether episodes end by truncation (a time limit) instead of termination."""

    def __init__(self, num_envs: int, world: World, is_on_device: bool) -> None:
        self.num_envs = num_envs
        self.world = world
        self.is_on_device = is_on_device
        self.state: StateT | None = None
        self._output_device = world.output_device
        self._layout = world.embodiment.layout
        self._labels = self.to_state_array(world.labels)

    def to_output_array(self, array: Array) -> Array:
        """Return `array` as users receive it: as a tensor if the world has an output device."""
        if self._output_device is None:
            return array
        from egoview.core.tensors import copy_to_device

        return copy_to_device(array, self._output_device)

    def to_state_array(self, array: Array) -> Array:
        """Return `array` on the state's device."""
        return self.to_output_array(array) if self.is_on_device else array

    def from_input_array(self, values: Any) -> Array:
        """Return user input as a NumPy array, or as a tensor if it is on the state's GPU."""
        if self.is_on_device and getattr(values, "device", None) == self._output_device:
            return values.detach()
        return to_numpy(values)

    def may_contain_true(self, mask: Array) -> bool:
        """Return `mask.any()`. On a GPU return True, which costs less than synchronizing."""
        return self.is_on_device or mask.any()

    @staticmethod
    def raise_if_any(is_invalid: Array, message: str) -> None:
        """Raise UsageError if any element is True.

        For a tensor this is an asynchronous device assertion, which leaves the GPU unusable.
        """
        if not isinstance(is_invalid, np.ndarray):
            from egoview.core.runtime.torch_compat import assert_on_device

            assert_on_device(~is_invalid.any(), message)
        elif is_invalid.any():
            raise UsageError(message)

    def get_state(self) -> StateT:
        """Return the state, or raise UsageError before the first reset."""
        if self.state is None:
            raise UsageError("call reset() first")
        return self.state

    def reset(
        self, seeds: NDArray | None, options: Mapping[str, Any], env_mask: Array | None = None
    ) -> None:
        """Start new episodes.

        Args:
            seeds: int64 (num_envs,), in which entries may be `UNSEEDED`. None means that all are.
            options: May contain "scene" and "pose", as one value or one per sub-environment.
            env_mask: bool (num_envs,) which sub-environments to reset. By default all.
        """
        if unknown_names := set(options) - {"scene", "pose"}:
            raise UsageError(f"reset takes the options scene and pose, got {min(unknown_names)}")
        if self.is_on_device and seeds is None and env_mask is not None and not options:
            self.restart_episodes(self.to_state_array(env_mask))
            return
        if seeds is None:
            seeds = np.full(self.num_envs, UNSEEDED)
        streams, episodes = hash_splitmix64(seeds), np.zeros(self.num_envs, np.int64)
        is_unseeded = seeds == UNSEEDED
        if is_unseeded.any():
            state = self.get_state()
            streams[is_unseeded] = to_numpy(state.stream)[is_unseeded]
            episodes[is_unseeded] = to_numpy(state.episode)[is_unseeded] + 1
        scenes, poses = options.get("scene"), options.get("pose")
        if scenes is not None:
            scenes = self._broadcast_option("scene", scenes, ())
            scenes = self.world.validate_scene_indices(scenes).copy()
        if poses is not None:
            poses = self._broadcast_option("pose", poses, (self._layout.pose_width,))
            poses = self._layout.validate_poses(poses, self.num_envs)
        if env_mask is not None:
            env_mask = to_numpy(env_mask)
        request = ResetRequest(streams, episodes, scenes, poses, env_mask)
        self.state = map_state(self.to_state_array, self._create_reset_state(request))

    def get_info(self) -> dict[str, Array]:
        """Return new arrays with the ground truth of each sub-environment."""
        scenes = self.get_state().scene
        return {
            "label": self._labels[scenes],
            "scene": copy_array(scenes),
            "pose": copy_array(self.poses),
        }

    @property
    @abstractmethod
    def poses(self) -> Array:
        """The current poses (num_envs, pose_width)."""

    @abstractmethod
    def step(self, actions: Array) -> Array:
        """Validate and execute a batch of actions, and return bool rewards (num_envs,)."""

    @abstractmethod
    def restart_episodes(self, env_mask: Array) -> None:
        """Start the next episode in each sub-environment where `env_mask` is True."""

    @abstractmethod
    def observe(self) -> Observation:
        """Return new arrays with the current observation. Repeated calls return equal values."""

    @abstractmethod
    def render_frames(self) -> Sequence[NDArray]:
        """Return the `rgb_array` frame of each sub-environment."""

    @abstractmethod
    def create_action_space(self) -> spaces.Space[Any]:
        """Return the action space of one sub-environment."""

    @abstractmethod
    def create_observation_space(self) -> spaces.Space[Any]:
        """Return the observation space of one sub-environment."""

    @abstractmethod
    def _create_reset_state(self, request: ResetRequest) -> StateT:
        """Return the state after a reset, as NumPy arrays."""

    def _get_host_state(self) -> StateT:
        return map_state(to_numpy, self.get_state())

    def _broadcast_option(self, name: str, value: ArrayLike, shape: tuple[int, ...]) -> NDArray:
        array, batch_shape = to_numpy(value), (self.num_envs, *shape)
        if array.shape not in (shape, batch_shape):
            raise UsageError(
                f"the option {name} must have shape {shape} or {batch_shape}, got {array.shape}"
            )
        return np.broadcast_to(array, batch_shape)

    def _project_poses(self, scenes: NDArray, poses: NDArray) -> NDArray:
        """Return the valid poses that are nearest to user-supplied `poses`."""
        null_actions = np.zeros((self.num_envs, self._layout.action_width))
        return self.world.embodiment.apply_action(scenes, poses, null_actions)

    def _create_odometry_spaces(self) -> dict[str, spaces.Box]:
        move_bounds = self._layout.action_bounds
        return {
            "move": create_float_box(-move_bounds, move_bounds),
            "motion": create_float_box(-MOTION_BOUNDS, MOTION_BOUNDS),
        }

    def _describe_actions(self, actions: Array) -> str:
        """Describe `actions` for an error, without the batch axis that a single `Env` added."""
        shape = actions.shape[1:] if self.num_envs == 1 else actions.shape
        return f"{actions.dtype} of shape {tuple(shape)}"
