"""The batched simulator of `EgoVideo-v0`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from egoview.core.arrays import Array, NDArray, copy_array, get_array_namespace, to_numpy
from egoview.core.data.world import World
from egoview.core.errors import UsageError
from egoview.core.validation import Size, validate_fov, validate_image_size, validate_int
from egoview.envs.sensors.camera_sensor import CameraSensor, freeze_module
from egoview.envs.simulators.base import (
    BatchedSimulator,
    Observation,
    ResetRequest,
    create_float_box,
)
from egoview.envs.tasks.exploration import UNLIMITED_STEPS, ExplorationState, ExplorationTask
from egoview.envs.tasks.recognition_config import (
    DEFAULT_FOV,
    DEFAULT_SIZE,
    validate_limits,
    validate_magnitude,
)
from egoview.envs.tasks.state_tree import merge_states

if TYPE_CHECKING:
    from torch import nn

RENDER_SIDE = 256
"""`render_frames` enlarges the camera's image by the largest integer factor that fits this side."""


class ExplorationSimulator(BatchedSimulator[ExplorationState]):
    """Simulates `ExplorationTask`. `VideoEnv` documents the keyword arguments."""

    truncates = True

    def __init__(
        self,
        num_envs: int,
        world: World,
        *,
        size: Size = DEFAULT_SIZE,
        fov: float = DEFAULT_FOV,
        encoder: "nn.Module | None" = None,
        depth: bool = False,
        masks: bool = False,
        fastest: Sequence[float] | None = None,
        elevation_limits: tuple[float, float] | None = None,
        actuation_noise: float = 0,
        odometry_noise: float = 0,
        max_episode_steps: int | None = None,
    ) -> None:
        max_command = _resolve_max_command(world, fastest)
        elevation_limits = validate_limits("elevation_limits", elevation_limits, 90)
        self._host_task = ExplorationTask(
            world,
            elevation_limits or world.embodiment.tilt_range,
            validate_magnitude("actuation_noise", actuation_noise, allow_zero=True),
            validate_magnitude("odometry_noise", odometry_noise, allow_zero=True),
            validate_int("max_episode_steps", max_episode_steps or UNLIMITED_STEPS),
        )
        image_size = validate_image_size(size)
        frozen_encoder = freeze_module(encoder, world, image_size, "encoder")
        self.sensor = CameraSensor(
            world, image_size, validate_fov(fov), frozen_encoder, depth=depth, masks=masks
        )
        device_world = self.sensor.device_world
        super().__init__(num_envs, world, is_on_device=device_world is not None)
        self.task = self._host_task
        if device_world is not None:
            self.task = self._host_task.with_device_world(device_world)
        self._max_command = self.to_state_array(max_command)
        odometry_spaces = self._create_odometry_spaces()
        self._max_move = self.to_state_array(odometry_spaces["move"].high)
        self._max_motion = self.to_state_array(odometry_spaces["motion"].high)
        world.prepare()

    @property
    def poses(self) -> Array:
        return self.get_state().pose

    def create_action_space(self) -> spaces.Space[Any]:
        max_command = to_numpy(self._max_command)
        return create_float_box(-max_command, max_command)

    def create_observation_space(self) -> spaces.Space[Any]:
        body_space = create_float_box([-90, 0], [90, 1])
        return spaces.Dict(
            {**self.sensor.create_spaces(), **self._create_odometry_spaces(), "body": body_space}
        )

    def step(self, actions: Array) -> Array:
        state, xp = self.get_state(), get_array_namespace(actions)
        is_real = xp.isdtype(actions.dtype, ("real floating", "integral"))
        if actions.shape != (self.num_envs, self._layout.action_width) or not is_real:
            raise UsageError(
                f"an action must be the real numbers ({', '.join(self._layout.action_names)}), for "
                f"each of {self.num_envs} environments, got {self._describe_actions(actions)}"
            )
        self.raise_if_any(~xp.isfinite(actions), "an action must be finite, got NaN or infinity")
        commands = _clip_magnitude(self.to_state_array(actions), self._max_command)
        self.state, rewards = self.task.step(state, commands)
        return rewards

    def restart_episodes(self, env_mask: Array) -> None:
        self.state = self.task.restart_episodes(self.get_state(), env_mask)

    def observe(self) -> Observation:
        state = self.get_state()
        xp = get_array_namespace(state.scene)
        body = xp.empty((self.num_envs, 2), dtype=xp.float32, device=state.scene.device)
        body[:, 0], body[:, 1] = state.pose[:, self._layout.elevation_column], state.collided
        moves, motions = xp.astype(state.move, xp.float32), xp.astype(state.motion, xp.float32)
        if self.task.odometry_noise:
            # Noise must not push a value out of the observation space.
            moves = _clip_magnitude(moves, self._max_move)
            motions = _clip_magnitude(motions, self._max_motion)
        camera_observation = self.sensor.observe(state.scene, state.pose)
        return {"body": body, **camera_observation, "motion": motions, "move": moves}

    def get_info(self) -> dict[str, Array]:
        info = super().get_info()
        assert self.state is not None
        return {**info, "command": copy_array(self.state.command)}

    def render_frames(self) -> Sequence[NDArray]:
        height, width = self.sensor.size
        scale = max(RENDER_SIDE // max(height, width), 1)
        scenes, size = to_numpy(self.get_state().scene), (scale * height, scale * width)
        return list(self.world.to(None).render(scenes, self.poses, size, self.sensor.fov))

    def _create_reset_state(self, request: ResetRequest) -> ExplorationState:
        task, streams, episodes = self._host_task, request.streams, request.episodes
        scenes, poses = task.sample_starts(streams, episodes, request.scenes)
        if request.poses is not None:
            low, high = task.elevation_limits
            elevations = request.poses[:, self._layout.elevation_column]
            is_outside = (elevations < low) | (elevations > high)
            if is_outside.any():
                raise UsageError(
                    f"the pose's elevation, {elevations[is_outside][0]:g}, is outside "
                    f"elevation_limits, {low:g} to {high:g}"
                )
            poses = self._project_poses(scenes, request.poses)
        state = task.create_state(streams, episodes, scenes, poses)
        if request.env_mask is None:
            return state
        return merge_states(request.env_mask, state, self._get_host_state())


def _resolve_max_command(world: World, fastest: Sequence[float] | None) -> NDArray:
    embodiment = world.embodiment
    max_command = embodiment.max_command if fastest is None else fastest
    if np.shape(max_command) != (embodiment.layout.action_width,):
        raise UsageError(
            f"fastest must have one number for each of "
            f"{', '.join(embodiment.layout.action_names)}, got {max_command!r}"
        )
    return np.array(
        [validate_magnitude("fastest", value, allow_zero=True) for value in max_command]
    )


def _clip_magnitude(values: Array, max_magnitudes: Array) -> Array:
    xp = get_array_namespace(values)
    return xp.minimum(xp.maximum(values, -max_magnitudes), max_magnitudes)
