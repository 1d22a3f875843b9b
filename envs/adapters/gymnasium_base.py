"""Gymnasium's `Env` and `VectorEnv` interfaces to a batched simulator."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from egoview.core.arrays import Array, NDArray, copy_array, get_array_namespace, to_numpy
from egoview.core.data.world import World
from egoview.core.errors import UsageError
from egoview.core.validation import validate_choice, validate_int
from egoview.envs.simulators.base import UNSEEDED, BatchedSimulator, Observation

if TYPE_CHECKING:
    import torch

type Info = dict[str, Any]

MAX_NUM_ENVS = 2**20
RESET_REQUIRED_MESSAGE = 'an episode has ended; call reset(options={"reset_mask": ...}) first'


def validate_num_envs(num_envs: int) -> int:
    return validate_int("num_envs", num_envs, maximum=MAX_NUM_ENVS)


class SimulatorAdapter[SimulatorT: BatchedSimulator[Any]]:
    """Construction, seeding and rendering, which single and vector environments share.

    A subclass implements `_create_simulator`.

    Attributes:
        world: The world in which episodes take place.
        classes: Its class names.
        simulator: Holds the state of all sub-environments.
        sensor: The simulator's camera.
    """

    render_mode: str | None
    np_random: np.random.Generator
    setting_consumers: ClassVar[tuple[Callable[..., object], ...]]
    """The functions to which the constructor passes its `**settings`."""

    @classmethod
    def validate_setting_names(
        cls, names: Iterable[str], *other_consumers: Callable[..., object]
    ) -> None:
        """Raise UsageError for a name that neither this class nor `other_consumers` takes."""
        valid_names = {
            parameter.name
            for consumer in (cls.__init__, *cls.setting_consumers, *other_consumers)
            for parameter in signature(consumer).parameters.values()
            if parameter.default is not Parameter.empty or parameter.name == "world"
        }
        if unknown_names := set(names) - valid_names:
            raise UsageError(
                f"there is no setting {min(unknown_names)}; "
                f"expected one of {', '.join(sorted(valid_names))}"
            )

    def _create_simulator(self, num_envs: int, world: World, **settings: Any) -> SimulatorT:
        raise NotImplementedError

    def _initialize(
        self, num_envs: int, world: World, render_mode: str | None, **settings: Any
    ) -> None:
        self.validate_setting_names(settings)
        if render_mode is not None:
            validate_choice("render_mode", render_mode, ["rgb_array"])
        self.render_mode = render_mode
        self.world = world
        self.classes = world.classes
        self.simulator = self._create_simulator(num_envs, world, **settings)
        self.sensor = self.simulator.sensor

    def _generate_seeds(self, base_seed: int | None) -> NDArray | None:
        """Return the int64 seed `base_seed + i` for each sub-environment i.

        Without a `base_seed`, the first reset uses a random one, and later resets return None.
        """
        if base_seed is None and self.simulator.state is not None:
            return None
        first_seed = self.np_random.integers(2**62) if base_seed is None else base_seed % 2**63
        return (first_seed + np.arange(self.simulator.num_envs)) & 2**63 - 1

    def _render_frames(self) -> Sequence[NDArray | None]:
        self.simulator.get_state()  # Raises before the first reset.
        if self.render_mode is None:
            gym.logger.warn('Make the environment with render_mode="rgb_array" to render it.')
            return [None] * self.simulator.num_envs
        return self.simulator.render_frames()


class SimulatorEnv[SimulatorT: BatchedSimulator[Any]](
    SimulatorAdapter[SimulatorT], gym.Env[Observation, Any]
):
    """A Gymnasium `Env` over a simulator with one sub-environment. It uses NumPy arrays.

    Args:
        world: The world in which episodes take place.
        render_mode: "rgb_array" or None.
        **settings: The settings of the environment, which the subclass documents.
    """

    def __init__(self, world: World, render_mode: str | None = None, **settings: Any) -> None:
        if "device" in settings:
            raise UsageError("a single Env returns NumPy arrays. For device=, use make_vec.")
        self._initialize(1, world.to(None), render_mode, **settings)
        self.observation_space = self.simulator.create_observation_space()
        self.action_space = self.simulator.create_action_space()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        """Start an episode.

        Args:
            seed: Restarts the random stream. With None, the stream continues.
            options: "scene" (an index) and "pose" replace the randomly sampled ones.

        Returns:
            The first observation, and `info`.

        Raises:
            UsageError: An option is unknown or invalid.
        """
        super().reset(seed=seed)
        self.simulator.reset(self._generate_seeds(seed), options or {})
        return self._observe()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, Info]:
        """Execute one action.

        Args:
            action: An element of `action_space`.

        Returns:
            The observation, the reward, `terminated`, `truncated` and `info`.

        Raises:
            UsageError: `action` is invalid, or no episode is in progress.
        """
        simulator = self.simulator
        if simulator.get_state().done[0]:
            raise UsageError("the episode has ended; call reset() before the next step")
        reward = float(simulator.step(to_numpy(action)[None])[0])
        observation, info = self._observe()
        assert simulator.state is not None
        done, truncates = bool(simulator.state.done[0]), simulator.truncates
        return observation, reward, done and not truncates, done and truncates, info

    def render(self) -> Any:
        """Return an RGB uint8 frame (height, width, 3), or None without a `render_mode`."""
        return self._render_frames()[0]

    def _observe(self) -> tuple[Observation, Info]:
        observation, info = self.simulator.observe(), self.simulator.get_info()
        return (
            {name: value[0] for name, value in observation.items()},
            {name: value.item() if value.ndim == 1 else value[0] for name, value in info.items()},
        )


class SimulatorVectorEnv[SimulatorT: BatchedSimulator[Any]](
    SimulatorAdapter[SimulatorT], VectorEnv
):
    """A Gymnasium `VectorEnv` over a batched simulator.

    With the seed s, sub-environment i reproduces a single environment with the seed s + i.

    Args:
        num_envs: The number of sub-environments.
        world: The world in which episodes take place.
        render_mode: "rgb_array" or None.
        autoreset_mode: Any of Gymnasium's three modes. In the default one, the step after an
            episode ends ignores its action and only resets.
        device: Take and return torch tensors on this device. By default the world's, if it has one.
        **settings: The settings of the environment, which the subclass documents.
    """

    def __init__(
        self,
        num_envs: int,
        world: World,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        device: "str | torch.device | None" = None,
        **settings: Any,
    ) -> None:
        self.num_envs = validate_num_envs(num_envs)
        self._autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**self.metadata, "autoreset_mode": self._autoreset_mode}
        if device is not None:
            world = world.to(device)
        self.device = world.output_device
        self._explain_out_of_memory: Callable[[], AbstractContextManager[None]] = nullcontext
        if self.device is not None:
            from egoview.core.runtime.devices import explain_out_of_memory

            self._explain_out_of_memory = partial(explain_out_of_memory, "num_envs or size")
        with self._explain_out_of_memory():
            self._initialize(self.num_envs, world, render_mode, **settings)
        self.single_observation_space = self.simulator.create_observation_space()
        self.single_action_space = self.simulator.create_action_space()
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @cached_property
    def observation_space(self) -> gym.Space[Any]:  # type: ignore[override]
        """Created lazily, because its bounds take four times the memory of a batch of images."""
        return batch_space(self.single_observation_space, self.num_envs)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Observation, Info]:
        """Start an episode in every sub-environment, or in those of `options["reset_mask"]`.

        Args:
            seed: An integer seeds sub-environment i with `seed + i`. A sequence has one seed per
                sub-environment. None, alone or in a sequence, continues the random stream.
            options: "scene" and "pose" replace the randomly sampled ones, as one value for all
                sub-environments or one for each. "reset_mask" is a bool array (num_envs,).

        Returns:
            The batched observation, and `info`, whose `_key` masks mark the rows that were reset.

        Raises:
            UsageError: `seed` has the wrong length, or an option is unknown or invalid.
        """
        options = dict(options or {})
        env_mask = options.pop("reset_mask", None)
        if env_mask is not None:
            env_mask = self._validate_reset_mask(env_mask)
        if seed is None or isinstance(seed, int | np.integer):
            base_seed = None if seed is None else int(seed)
            super().reset(seed=base_seed)
            seeds = self._generate_seeds(base_seed)
        else:
            seeds = self._resolve_seed_list(seed)
        with self._explain_out_of_memory():
            self.simulator.reset(seeds, options, env_mask)
            if env_mask is None:
                return self._observe()
            return self._observe(self.simulator.to_state_array(env_mask))

    def step(self, actions: Any) -> tuple[Observation, Array, Array, Array, Info]:
        """Execute one action in each sub-environment, and reset as `autoreset_mode` specifies.

        Args:
            actions: An element of `action_space`, as an array or a tensor.

        Returns:
            The batched observation; rewards, `terminated` and `truncated` of shape (num_envs,);
            and `info`.

        Raises:
            UsageError: An action is invalid, or a sub-environment must be reset first. For tensors
                on a GPU, an invalid value triggers a device assertion instead.
        """
        if self.device is None:
            return self._step(actions)
        with self._explain_out_of_memory():
            observation, *results, info = self._step(actions)
            rewards, terminated, truncated = map(self.simulator.to_output_array, results)
        return observation, rewards.float(), terminated, truncated, info

    def render(self) -> Any:
        """Return a tuple with each sub-environment's RGB frame, or None without a `render_mode`."""
        return tuple(self._render_frames())

    def _validate_reset_mask(self, reset_mask: object) -> Array:
        env_mask = self.simulator.from_input_array(reset_mask)
        is_bool = env_mask.dtype == get_array_namespace(env_mask).bool
        if env_mask.shape != (self.num_envs,) or not is_bool:
            raise UsageError(
                f"reset_mask must be a bool array of shape ({self.num_envs},), "
                f"got {env_mask.dtype} of shape {tuple(env_mask.shape)}"
            )
        return env_mask

    def _resolve_seed_list(self, seeds: Sequence[int | None]) -> NDArray:
        """Return one int64 seed per sub-environment.

        A `None` entry becomes a random seed on the first reset, and `UNSEEDED` afterwards,
        which continues that sub-environment's random stream.
        """
        if len(seeds) != self.num_envs:
            raise UsageError(
                f"seed must be an int or a sequence of length num_envs={self.num_envs}, "
                f"got length {len(seeds)}"
            )
        resolved_seeds = self._generate_seeds(base_seed=None)
        if resolved_seeds is None:
            resolved_seeds = np.full(self.num_envs, UNSEEDED)
        for env_index, seed in enumerate(seeds):
            if seed is not None:
                valid_seed = validate_int(f"seed[{env_index}]", seed, minimum=0, maximum=2**64)
                resolved_seeds[env_index] = valid_seed % 2**63
        return resolved_seeds

    def _step(self, actions: Any) -> tuple[Observation, Array, Array, Array, Info]:
        simulator, mode = self.simulator, self._autoreset_mode
        was_done = simulator.get_state().done
        if mode is AutoresetMode.DISABLED:
            simulator.raise_if_any(was_done, RESET_REQUIRED_MESSAGE)
        rewards = simulator.step(simulator.from_input_array(actions))
        if mode is AutoresetMode.NEXT_STEP and simulator.may_contain_true(was_done):
            simulator.restart_episodes(was_done)
        assert simulator.state is not None
        done = copy_array(simulator.state.done)
        final_info = {}
        if mode is AutoresetMode.SAME_STEP and (self.device is not None or done.any()):
            final_info = self._create_final_info(done)
            simulator.restart_episodes(done)
        observation, info = self._observe()
        xp = get_array_namespace(done)
        never = xp.zeros_like(done)
        terminated, truncated = (never, done) if simulator.truncates else (done, never)
        return observation, xp.astype(rewards, xp.float64), terminated, truncated, info | final_info

    def _observe(self, info_mask: Array | None = None) -> tuple[Observation, Info]:
        """Return the observation and `info`, whose `_key` masks are `info_mask` or all True."""
        simulator = self.simulator
        observation, info = simulator.observe(), simulator.get_info()
        if info_mask is None:
            info_mask = simulator.get_state().done | True
        info |= {f"_{name}": copy_array(info_mask) for name in info}
        if self.device is None:
            return observation, info
        to_output = simulator.to_output_array
        return (
            {name: to_output(value) for name, value in observation.items()},
            {name: to_output(value) for name, value in info.items()},
        )

    def _create_final_info(self, done: Array) -> Info:
        """Return `final_obs` and `final_info` in the format of Gymnasium's `SyncVectorEnv`.

        With a `device`, `final_obs` stays one batched observation.
        """
        observation, info = self._observe(done)
        final_observation: Observation | NDArray = observation
        if self.device is None:
            rows = np.full(self.num_envs, None, object)
            for env_index in np.flatnonzero(done):
                rows[env_index] = {name: value[env_index] for name, value in observation.items()}
            final_observation = rows
        return {
            "final_obs": final_observation,
            "final_info": info,
            "_final_obs": self.simulator.to_output_array(copy_array(done)),
            "_final_info": self.simulator.to_output_array(copy_array(done)),
        }
