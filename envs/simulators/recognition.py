"""The batched simulator of the recognition environments."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from egoview.core.arrays import Array, NDArray, copy_array, get_array_namespace, to_numpy
from egoview.core.data.world import World
from egoview.core.errors import UsageError
from egoview.core.geometry.cameras import wrap_degrees
from egoview.envs.sensors.camera_sensor import CameraSensor, freeze_module
from egoview.envs.sensors.view_cache import ViewCache
from egoview.envs.sensors.view_cache_factory import open_view_cache
from egoview.envs.simulators.base import (
    BatchedSimulator,
    Observation,
    ResetRequest,
    create_float_box,
)
from egoview.envs.simulators.episode_visualization import render_episode
from egoview.envs.tasks.recognition import RecognitionState, RecognitionTask
from egoview.envs.tasks.recognition_config import ANGLE_TOLERANCE, RecognitionConfig
from egoview.envs.tasks.state_tree import merge_states

if TYPE_CHECKING:
    from torch import nn


class RecognitionSimulator(BatchedSimulator[RecognitionState]):
    """Simulates `RecognitionTask`. `RecognitionEnv` documents the settings.

    Args:
        record_poses: Keep each episode's poses, which `render_frames` needs.

    Attributes:
        task: The task of the current episodes, on the state's device. After a reset to a pose
            that is off the grid, it has a continuous motion model until the next full reset.
        view_cache: The images or features at the task's locations.
    """

    def __init__(
        self,
        num_envs: int,
        world: World,
        record_poses: bool,
        encoder: "nn.Module | None" = None,
        classifier: "nn.Module | None" = None,
        history: bool = False,
        depth: bool = False,
        masks: bool = False,
        **settings: Any,
    ) -> None:
        self.config = config = RecognitionConfig.resolve(world, **settings)
        self._record_poses = record_poses
        self._stack_history = history
        self._host_task = RecognitionTask(world, config)
        motion_model, class_count = self._host_task.motion_model, len(world.classes)
        frozen_encoder = freeze_module(encoder, world, config.size, "encoder")
        self.sensor = CameraSensor(
            world, config.size, config.fov, frozen_encoder, depth=depth, masks=masks
        )
        self.view_cache = open_view_cache(world, config, motion_model, frozen_encoder)
        super().__init__(num_envs, world, self.view_cache.is_on_device)
        self.task = self._default_task = self._to_state_device(self._host_task)
        self._logit_cache = None
        if frozen_classifier := freeze_module(classifier, world, config.size, "classifier"):
            self._logit_cache = open_view_cache(world, config, motion_model, frozen_classifier)
            if frozen_classifier.dim != class_count:
                raise UsageError(
                    f"the classifier returns {frozen_classifier.dim} scores, "
                    f"but the world has {class_count} classes"
                )
        # An initial pose may lie outside a default limit, but not outside one that the user set.
        layout = self._layout
        self._has_explicit_limits = np.zeros(layout.pose_width, bool)
        for column, name in (
            (layout.azimuth_column, "azimuth_limits"),
            (layout.elevation_column, "elevation_limits"),
        ):
            self._has_explicit_limits[column] = settings.get(name) is not None
        self._action_counts = self.task.stay_move_index, class_count
        self._history_buffers: dict[str, Array] = {}
        self._env_indices = self.to_state_array(np.arange(num_envs))
        self._summed_logits = self.to_state_array(np.zeros((num_envs, class_count), np.float32))

    @property
    def poses(self) -> Array:
        return self.get_state().transition.pose

    def use_view_cache(self, view_cache: ViewCache) -> None:
        """Read views from an existing cache for the same world, config, encoder and device."""
        self.view_cache = view_cache

    def set_start_scenes(self, scene_indices: NDArray) -> None:
        """Sample episodes uniformly from `scene_indices`. Call this before the first reset."""
        self._host_task = self._host_task.with_scenes(scene_indices)
        self.task = self._default_task = self._to_state_device(self._host_task)

    def create_action_space(self) -> spaces.Space[Any]:
        if self._logit_cache:
            return spaces.Discrete(self.task.stay_move_index)
        return spaces.MultiDiscrete(list(self._action_counts))

    def create_observation_space(self) -> spaces.Space[Any]:
        glimpse_count = self.config.glimpses
        subspaces: dict[str, spaces.Space[Any]] = {
            **self.sensor.create_spaces(),
            **self._create_odometry_spaces(),
            "body": create_float_box([-90, 0], [90, glimpse_count]),
        }
        if self._stack_history:
            subspaces = {
                name: batch_space(space, glimpse_count) for name, space in subspaces.items()
            }
        if self._logit_cache:
            subspaces["belief"] = spaces.Box(0, 1, self._logit_cache.sensor.shape, np.float32)
        return spaces.Dict(subspaces)

    def step(self, actions: Array) -> Array:
        state, xp = self.get_state(), get_array_namespace(actions)
        expected_shape = (self.num_envs,) if self._logit_cache else (self.num_envs, 2)
        if actions.shape != expected_shape or not xp.isdtype(actions.dtype, "integral"):
            expected = "an integer move" if self._logit_cache else "the integers (move, answer)"
            raise UsageError(
                f"an action must be {expected}, for each of {self.num_envs} environments, "
                f"got {self._describe_actions(actions)}"
            )
        actions = xp.astype(actions, xp.int64, copy=False).reshape(self.num_envs, -1)
        columns = zip(("move", "answer"), actions.T, self._action_counts, strict=False)
        for name, indices, count in columns:
            if xp is not np:
                is_invalid = (indices < 0) | (indices >= count)
                self.raise_if_any(is_invalid, f"the action's {name} must be 0 to {count - 1}")
            # As uint64, a negative index is very large, so one comparison checks both bounds.
            elif indices.view(np.uint64).max() >= count:
                actual = indices[indices.view(np.uint64).argmax()]
                raise UsageError(f"the action's {name} must be 0 to {count - 1}, got {actual}")
        if self.is_on_device:
            actions = self.to_state_array(actions)
        answers = self._summed_logits.argmax(1) if self._logit_cache else actions[:, 1]
        self.state, rewards = self.task.step(state, actions[:, 0], answers)
        return rewards

    def restart_episodes(self, env_mask: Array) -> None:
        self.state = self.task.restart_episodes(self.get_state(), env_mask)

    def observe(self) -> Observation:
        state, sensor = self.get_state(), self.sensor
        transition = state.transition
        if self._record_poses:
            self._update_history("pose", transition.pose, state)
        if sensor.layers:
            camera_observation = sensor.observe(state.scene, transition.pose)
        else:
            camera_observation = {sensor.observation_key: self._get_views(self.view_cache, state)}
        observation = {
            "body": self.task.observe_body(state),
            **camera_observation,
            "motion": copy_array(transition.motion),
            "move": copy_array(transition.move),
        }
        if self._stack_history:
            observation = {
                name: copy_array(self._update_history(name, values, state))
                for name, values in observation.items()
            }
        if self._logit_cache:
            xp, logits = self.task.xp, self._get_views(self._logit_cache, state)
            # Softmax ignores the constant that log_softmax subtracts, so raw logits can be summed.
            logits = self._summed_logits = self._update_history("logits", logits, state).sum(axis=1)
            odds = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
            observation["belief"] = odds / odds.sum(axis=1, keepdims=True)
        return observation

    def compute_action_masks(self) -> Array:
        """Return MaskablePPO's bool masks: one column per move, then one per possible answer."""
        state, xp = self.get_state(), self.task.xp
        motion_model = self.task.motion_model
        move_masks = motion_model.compute_move_mask(state.scene, state.transition.location)
        shape = self.num_envs, 0 if self._logit_cache else len(self.world.classes)
        answer_masks = xp.ones(shape, dtype=xp.bool, device=move_masks.device)
        return xp.concat([move_masks, answer_masks], axis=1)

    def render_frames(self) -> Sequence[NDArray]:
        state = self._get_host_state()
        trajectories = to_numpy(self._history_buffers["pose"])
        episodes = zip(state.scene, trajectories, state.glimpse_count, strict=True)
        return [
            render_episode(self.world, self.config, scene, poses[:glimpse_count])
            for scene, poses, glimpse_count in episodes
        ]

    def _create_reset_state(self, request: ResetRequest) -> RecognitionState:
        task, motion_model = self._host_task, self._host_task.motion_model
        scenes, locations = task.sample_starts(request.streams, request.episodes, request.scenes)
        if request.poses is None:
            poses = motion_model.get_poses(locations)
        else:
            poses = self._validate_initial_poses(self._project_poses(scenes, request.poses))
            locations = motion_model.find_nearest_locations(scenes, poses)
        pose_errors = np.abs(wrap_degrees(motion_model.get_poses(locations) - poses))
        keeps_off_grid_episodes = (
            request.env_mask is not None and self.task is not self._default_task
        )
        is_off_grid = motion_model.is_discrete and (
            pose_errors.max() > ANGLE_TOLERANCE or keeps_off_grid_episodes
        )
        if is_off_grid:
            task, locations = task.with_continuous_motion(self.world), poses
        state = task.create_state(request.streams, request.episodes, scenes, locations)
        if request.env_mask is not None:
            previous_state = self._get_host_state()
            if is_off_grid:
                transition = previous_state.transition
                transition = transition._replace(location=transition.pose)
                previous_state = previous_state._replace(transition=transition)
            state = merge_states(request.env_mask, state, previous_state)
        self.task = self._to_state_device(task) if is_off_grid else self._default_task
        return state

    def _to_state_device(self, task: RecognitionTask) -> RecognitionTask:
        if not self.is_on_device:
            return task
        return task.convert_arrays(self.to_state_array, self.sensor.device_world)

    def _validate_initial_poses(self, poses: NDArray) -> NDArray:
        """Unwrap the azimuths of `poses` in place, and check them against the explicit limits."""
        config, azimuth_column = self.config, self._layout.azimuth_column
        poses[:, azimuth_column] = config.unwrap_azimuths(poses[:, azimuth_column])
        excess = np.abs(config.clip_poses(poses, self._layout) - poses) * self._has_explicit_limits
        is_outside = excess.max(axis=1) > ANGLE_TOLERANCE
        if is_outside.any():
            raise UsageError(
                f"the pose {poses[is_outside][0].tolist()} is outside the limits: "
                f"azimuth_limits={config.azimuth_limits}, "
                f"elevation_limits={config.elevation_limits}"
            )
        return poses

    def _get_views(self, cache: ViewCache, state: RecognitionState) -> Array:
        """Return `cache`'s current views. Poses that are off the grid bypass it."""
        if self.task is self._default_task:
            return cache.get_views(state.scene, state.transition.location)
        return cache.sensor.capture(state.scene, state.transition.pose)

    def _update_history(self, name: str, values: Array, state: RecognitionState) -> Array:
        """Record `values`, and return each episode's values (N, glimpses, ...), zero-padded."""
        if name not in self._history_buffers:
            # An episode's last step brings no glimpse, and writes to an extra, hidden column.
            shape = (self.num_envs, self.config.glimpses + 1, *values.shape[1:])
            self._history_buffers[name] = self.task.xp.zeros(
                shape, dtype=values.dtype, device=values.device
            )
        buffer = self._history_buffers[name]
        buffer[(state.glimpse_count == 1) & ~state.done] = 0
        buffer[self._env_indices, state.glimpse_count - 1 + state.done] = values
        return buffer[:, :-1]
