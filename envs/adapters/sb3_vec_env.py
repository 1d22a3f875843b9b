"""Stable-Baselines3's `VecEnv` interface to a batched simulator."""

import time
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from egoview.core.arrays import NDArray
from egoview.core.errors import UsageError
from egoview.envs.adapters.gymnasium_base import Info, SimulatorVectorEnv
from egoview.envs.simulators.base import Observation


def _unbatch_dict(
    batch: dict[str, NDArray], env_indices: NDArray | slice = slice(None)
) -> list[dict[str, Any]]:
    """Return one dict per sub-environment, in which scalars are Python numbers."""
    columns = [
        array[env_indices].tolist() if array.ndim == 1 else array[env_indices]
        for array in batch.values()
    ]
    # Nested `map` calls run no Python code per sub-environment, unlike a comprehension.
    return list(map(dict, map(zip, repeat(tuple(batch)), zip(*columns, strict=True))))


class SimulatorVecEnv(VecEnv):
    """A `VecEnv` that steps all sub-environments in one batch.

    A finished episode is reset in the same step. Its last `info` has `terminal_observation`, and
    `episode` as from `VecMonitor`.

    Args:
        vector_env: One of egoview's vector environments, without a `device`.

    Attributes:
        vector: `vector_env`, which owns the simulator and has `moves` and `classes`.
    """

    def __init__(self, vector_env: SimulatorVectorEnv[Any]) -> None:
        self.vector = vector_env
        self._start_time = time.time()
        num_envs = vector_env.num_envs
        super().__init__(
            num_envs, vector_env.single_observation_space, vector_env.single_action_space
        )
        self.metadata["render_fps"] = vector_env.metadata["render_fps"]
        self._episode_returns = np.zeros(num_envs)
        self._episode_lengths = np.zeros(num_envs, np.int64)

    def reset(self) -> Observation:
        """Reset all sub-environments, using the last `seed` and `set_options` calls.

        Returns:
            The batched observation.

        Raises:
            UsageError: The sub-environments' options have different keys.
        """
        if len({frozenset(env_options) for env_options in self._options}) > 1:
            raise UsageError("the options of all the environments must have the same keys")
        options = {
            name: [env_options[name] for env_options in self._options] for name in self._options[0]
        }
        observation, _ = self.vector.reset(seed=self._seeds[0], options=options)
        self._reset_seeds()
        self._reset_options()
        self._episode_returns[:] = 0
        self._episode_lengths[:] = 0
        self.reset_infos = _unbatch_dict(self.vector.simulator.get_info())
        return observation

    def step_async(self, actions: NDArray) -> None:
        """Store the actions for `step_wait`.

        Args:
            actions: One action per sub-environment.
        """
        self._actions = np.asarray(actions)

    def step_wait(self) -> tuple[Any, NDArray, NDArray, list[Info]]:
        """Execute the actions of `step_async`.

        Returns:
            The batched observation, float32 rewards, bool `done` flags, and a list of infos.
        """
        simulator = self.vector.simulator
        rewards = simulator.step(self._actions).astype(np.float32)
        done = simulator.state.done.copy()
        self._episode_returns += rewards
        self._episode_lengths += 1
        truncated = done & simulator.truncates
        infos = _unbatch_dict({**simulator.get_info(), "TimeLimit.truncated": truncated})
        if done.any():
            self._finish_episodes(done, infos)
        return simulator.observe(), rewards, done, infos

    def close(self) -> None:
        """Close the wrapped vector environment."""
        self.vector.close()

    def get_images(self) -> Sequence[NDArray | None]:
        """Return each sub-environment's RGB frame, or None without a `render_mode`."""
        return self.vector.render()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return an attribute once per sub-environment. All sub-environments share its value.

        Args:
            attr_name: An attribute of `vector`. The spaces are those of one sub-environment.
            indices: The sub-environments. By default all.
        """
        owner = self if attr_name in ("observation_space", "action_space") else self.vector
        value = getattr(owner, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Raise UsageError, because settings cannot change after construction.

        Args:
            attr_name: The attribute, for the error message.
            value: Ignored.
            indices: Ignored.
        """
        raise UsageError(
            f"{attr_name} cannot be set after construction. Pass settings to make_sb3_env."
        )

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call a batched method once, and return its result for each sub-environment.

        Args:
            method_name: "action_masks" or "render".
            *method_args: Positional arguments of the method.
            indices: The sub-environments. By default all.
            **kwargs: Keyword arguments of the method.

        Raises:
            UsageError: `method_name` is any other name.
        """
        if method_name not in ("action_masks", "render"):
            raise UsageError(
                "the environments are one batch, so method_name must be action_masks or render, "
                f"got {method_name!r}"
            )
        results = getattr(self.vector, method_name)(*method_args, **kwargs)
        return [results[env_index] for env_index in self._get_indices(indices)]

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        """Return True for `Monitor` only, which tells `evaluate_policy` that infos have `episode`.

        Args:
            wrapper_class: The wrapper to test for.
            indices: The sub-environments. By default all.
        """
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _finish_episodes(self, done: NDArray, infos: list[Info]) -> None:
        """Add the results of the finished episodes to `infos`, and start the next episodes."""
        simulator, env_indices = self.vector.simulator, np.flatnonzero(done)
        elapsed_seconds = np.full(self.num_envs, round(time.time() - self._start_time, 6))
        statistics = {"r": self._episode_returns, "l": self._episode_lengths, "t": elapsed_seconds}
        episodes = _unbatch_dict(statistics, env_indices)
        terminal_observations = _unbatch_dict(simulator.observe(), env_indices)
        simulator.restart_episodes(done)
        self._episode_returns[env_indices] = 0
        self._episode_lengths[env_indices] = 0
        reset_infos = _unbatch_dict(simulator.get_info(), env_indices)
        for env_index, episode, observation, reset_info in zip(
            env_indices, episodes, terminal_observations, reset_infos, strict=True
        ):
            infos[env_index].update(episode=episode, terminal_observation=observation)
            self.reset_infos[env_index] = reset_info
