"""Entry points of the registered environments, which load the worlds and networks named in them."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from egoview.core.data.world import World
from egoview.core.errors import UsageError
from egoview.core.runtime.process import limit_threads_after_fork
from egoview.core.validation import require_extra
from egoview.envs.adapters.gymnasium_base import (
    SimulatorAdapter,
    SimulatorVectorEnv,
    validate_num_envs,
)
from egoview.envs.adapters.gymnasium_envs import (
    RecognitionEnv,
    RecognitionVectorEnv,
    VideoEnv,
    VideoVectorEnv,
)
from egoview.envs.worlds.loading import open_world
from egoview.envs.worlds.options import WorldOrPath

if TYPE_CHECKING:
    from egoview.envs.adapters.sb3_vec_env import SimulatorVecEnv


def load_networks(settings: Mapping[str, Any], world: World) -> dict[str, Any]:
    """Return `settings` with an `encoder` or `classifier` name or path replaced by its module.

    torch is imported only if there is one to load.
    """
    settings = dict(settings)
    if isinstance(settings.get("encoder"), str | os.PathLike):
        import torch

        from egoview.representations.loading import load_encoder

        with torch.random.fork_rng(devices=[]):
            # An untrained network gets the same weights in every environment that names it.
            torch.default_generator.manual_seed(0)
            settings["encoder"] = load_encoder(settings["encoder"])
    if isinstance(settings.get("classifier"), str | os.PathLike):
        from egoview.agents.agent import ViewClassifier
        from egoview.agents.loading import load_agent

        settings["classifier"] = ViewClassifier(load_agent(settings["classifier"]), world.classes)
    return settings


def _resolve_env_arguments(
    env_class: type[SimulatorAdapter[Any]],
    world: WorldOrPath,
    split: str | None = None,
    count: int | None = None,
    furniture: WorldOrPath | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Convert the keywords of `gymnasium.make` to those of an environment's constructor."""
    # A single environment has a more specific error for `device`.
    env_class.validate_setting_names(settings.keys() - {"device"}, _resolve_env_arguments)
    # The workers of an AsyncVectorEnv are forked, and then build their encoders here.
    limit_threads_after_fork()
    split = split or ("all" if isinstance(world, World) else "train")
    world = open_world(world, split, count=count, furniture=furniture)
    return {"world": world, **load_networks(settings, world)}


def make_env(**arguments: Any) -> RecognitionEnv:
    """Create a recognition environment for `gymnasium.make`."""
    return RecognitionEnv(**_resolve_env_arguments(RecognitionEnv, **arguments))


def make_vector_env(num_envs: int, **arguments: Any) -> RecognitionVectorEnv:
    """Create a vectorized recognition environment for `gymnasium.make_vec`."""
    return RecognitionVectorEnv(
        validate_num_envs(num_envs), **_resolve_env_arguments(RecognitionVectorEnv, **arguments)
    )


def make_video_env(**arguments: Any) -> VideoEnv:
    """Create `EgoVideo-v0` for `gymnasium.make`."""
    return VideoEnv(**_resolve_env_arguments(VideoEnv, **arguments))


def make_video_vector_env(num_envs: int, **arguments: Any) -> VideoVectorEnv:
    """Create a vectorized `EgoVideo-v0` for `gymnasium.make_vec`."""
    return VideoVectorEnv(
        validate_num_envs(num_envs), **_resolve_env_arguments(VideoVectorEnv, **arguments)
    )


def make_sb3_env(
    id: str, num_envs: int = 8, *, seed: int | None = None, **settings: Any
) -> "SimulatorVecEnv":
    """Create one of egoview's environments as a batched Stable-Baselines3 `VecEnv`.

    Args:
        id: The environment's id, such as "egoview/ObjectRecognition-v0".
        num_envs: The number of sub-environments.
        seed: The seed of the first reset. An algorithm's `seed` overrides it.
        **settings: The environment's settings, as for `gymnasium.make`.

    Returns:
        A `VecEnv` that reports episode statistics as `VecMonitor` does.

    Raises:
        UsageError: `id` is not one of egoview's environments, or `settings` has a `device`.
    """
    require_extra("sb3", "stable_baselines3", "make_sb3_env")
    from egoview.envs.adapters.sb3_vec_env import SimulatorVecEnv

    if "device" in settings:
        raise UsageError("Stable-Baselines3 takes NumPy arrays. Pass device= to the algorithm.")
    if isinstance(settings.get("world"), World):
        settings["world"] = settings["world"].to(None)
    vector_env = gym.make_vec(id, num_envs, **settings)
    if not isinstance(vector_env, SimulatorVectorEnv):
        raise UsageError(f"id must be one of egoview's own environments, got {id!r}")
    vec_env = SimulatorVecEnv(vector_env)
    if seed is not None:
        vec_env.seed(seed)
    return vec_env


# Gymnasium reads the render modes from the entry point, before it creates the environment.
make_env.metadata = RecognitionEnv.metadata  # type: ignore[attr-defined]
make_video_env.metadata = VideoEnv.metadata  # type: ignore[attr-defined]
