"""Records a policy's rollout in any of egoview's environments as clips."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from egoview.core.arrays import NDArray, to_numpy
from egoview.core.data.clips import Clips
from egoview.core.errors import UsageError
from egoview.envs.sensors.camera_sensor import CameraSensor
from egoview.envs.video.clip_rendering import render_clips

type AnyEnv = gym.Env[Any, Any] | VectorEnv


class _StepInfo(NamedTuple):
    """The recorded entries of `info`, with one row per sub-environment."""

    scenes: NDArray
    poses: NDArray
    commands: NDArray | None


@dataclass
class _RecordedEpisode:
    env_index: int
    scene: int
    poses: list[NDArray]
    commands: list[NDArray] = field(default_factory=list)


class _EpisodeRecorder:
    """Accumulates the poses and commands of every sub-environment's episodes."""

    def __init__(self, is_vector_env: bool) -> None:
        self._is_vector_env = is_vector_env
        self._episodes: list[_RecordedEpisode] = []
        self._current_episodes: dict[int, _RecordedEpisode] = {}

    def start_episodes(self, info: Mapping[str, Any], env_mask: NDArray) -> None:
        step = self._parse_info(info)
        for env_index in np.flatnonzero(env_mask).tolist():
            episode = _RecordedEpisode(env_index, step.scenes[env_index], [step.poses[env_index]])
            self._current_episodes[env_index] = episode
            self._episodes.append(episode)

    def append_step(self, info: Mapping[str, Any], env_mask: NDArray) -> None:
        step = self._parse_info(info)
        for env_index in np.flatnonzero(env_mask).tolist():
            episode = self._current_episodes[env_index]
            episode.poses.append(step.poses[env_index])
            if step.commands is not None:
                episode.commands.append(step.commands[env_index])

    def create_clips(self, sensor: CameraSensor) -> Clips:
        """Return a clip per episode, except for episodes of one frame, which have no motion."""
        episodes = [episode for episode in self._episodes if len(episode.poses) > 1]
        if not episodes:
            raise UsageError("no episode had two frames; use more steps or more glimpses")
        episodes.sort(key=lambda episode: episode.env_index)
        commands = []
        for episode in episodes:
            if episode.commands:
                # No command follows a clip's last frame.
                commands += [*episode.commands, 0 * episode.commands[0]]
        return render_clips(
            sensor.world,
            np.array([episode.scene for episode in episodes]),
            [np.array(episode.poses) for episode in episodes],
            sensor.size,
            sensor.fov,
            np.array(commands) if commands else None,
        )

    def _parse_info(self, info: Mapping[str, Any]) -> _StepInfo:
        def get_rows(name: str) -> NDArray:
            array = to_numpy(info[name])
            return array if self._is_vector_env else array[None]

        commands = get_rows("command") if "command" in info else None
        return _StepInfo(get_rows("scene"), get_rows("pose"), commands)


def record_rollout(envs: AnyEnv, policy: Any, steps: int, seed: int) -> Clips:
    """Run `policy`, and return each episode as a clip with its true poses and its commands.

    Args:
        envs: One of egoview's environments, single or vectorized, and possibly wrapped.
        policy: A function from observation to action, an object with Stable-Baselines3's
            `predict`, or None for random actions.
        steps: The number of calls to `envs.step`.
        seed: Seeds the environment and the random actions.

    Raises:
        UsageError: `envs` or `policy` is of another type, or no episode has two frames.
    """
    sensor = _find_sensor(envs)
    has_predict = hasattr(policy, "predict")
    if not (policy is None or callable(policy) or has_predict):
        raise UsageError(
            f"policy must be a function of the observation or have a predict method, got {policy!r}"
        )
    is_vector_env = isinstance(envs, VectorEnv)
    mode = AutoresetMode(envs.metadata["autoreset_mode"]) if is_vector_env else None
    observation, info = envs.reset(seed=seed)
    envs.action_space.seed(seed)
    is_first_frame = np.ones(envs.num_envs if isinstance(envs, VectorEnv) else 1, bool)
    is_reset_step = ~is_first_frame
    policy_state = None
    recorder = _EpisodeRecorder(is_vector_env)
    recorder.start_episodes(info, is_first_frame)
    for _ in range(steps):
        if has_predict:
            action, policy_state = policy.predict(
                observation, policy_state, is_first_frame, deterministic=True
            )
        else:
            action = envs.action_space.sample() if policy is None else policy(observation)
        observation, _, terminated, truncated, info = envs.step(action)
        terminated = np.atleast_1d(to_numpy(terminated))
        done = terminated | np.atleast_1d(to_numpy(truncated))
        # The step that terminates a recognition episode only answers, and brings no new frame.
        has_new_frame = ~terminated & ~is_reset_step
        if mode is AutoresetMode.NEXT_STEP:
            recorder.append_step(info, has_new_frame)
            is_first_frame, is_reset_step = is_reset_step, done
        elif mode is AutoresetMode.SAME_STEP:
            if done.any():
                recorder.append_step(info["final_info"], has_new_frame & done)
            recorder.append_step(info, ~done)
            is_first_frame = done
        else:
            recorder.append_step(info, has_new_frame)
            if done.any():
                reset_options = {"reset_mask": done} if is_vector_env else None
                observation, info = envs.reset(options=reset_options)
            is_first_frame = done
        recorder.start_episodes(info, is_first_frame)
    return recorder.create_clips(sensor)


def _find_sensor(envs: AnyEnv) -> CameraSensor:
    unwrapped = envs.unwrapped
    if isinstance(unwrapped, SyncVectorEnv | AsyncVectorEnv):
        return unwrapped.get_attr("sensor")[0]
    sensor = getattr(unwrapped, "sensor", None)
    if not isinstance(sensor, CameraSensor):
        raise UsageError(f"record needs one of egoview's environments, got {unwrapped}")
    return sensor
