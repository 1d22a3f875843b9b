"""Embodied active vision: environments, self-supervised encoders and next-best-view agents.

Importing this package registers the Gymnasium environments. Public names are imported lazily.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from egoview.agents.env_factories import make_sb3_env
    from egoview.agents.loading import load_agent
    from egoview.agents.policies.base import Policy
    from egoview.agents.sb3.extractor import GlimpseExtractor as GlimpseExtractor
    from egoview.core.data.clips import Clips
    from egoview.core.data.world import World
    from egoview.core.errors import DataError, EgoviewError
    from egoview.envs.video.loading import open_clips
    from egoview.envs.worlds.custom import world_from_arrays, world_from_function
    from egoview.envs.worlds.loading import open_world
    from egoview.representations.encoders.function import from_function
    from egoview.representations.loading import load_encoder
    from egoview.representations.objectives.base import Objective
    from egoview.scripts.commands.cache import cache
    from egoview.scripts.commands.compare import compare
    from egoview.scripts.commands.demo import demo
    from egoview.scripts.commands.evaluate import evaluate
    from egoview.scripts.commands.inspect import inspect
    from egoview.scripts.commands.pretrain import pretrain
    from egoview.scripts.commands.probe import probe
    from egoview.scripts.commands.record import record
    from egoview.scripts.commands.train import train

# GlimpseExtractor is left out, so that `import *` needs no extra.
__all__ = [
    "Clips",
    "DataError",
    "EgoviewError",
    "Objective",
    "Policy",
    "World",
    "cache",
    "compare",
    "demo",
    "evaluate",
    "from_function",
    "inspect",
    "load_agent",
    "load_encoder",
    "make_sb3_env",
    "open_clips",
    "open_world",
    "pretrain",
    "probe",
    "record",
    "train",
    "world_from_arrays",
    "world_from_function",
]

_MODULE_BY_NAME = {
    "Clips": "core.data.clips",
    "DataError": "core.errors",
    "EgoviewError": "core.errors",
    "GlimpseExtractor": "agents.sb3.extractor",
    "Objective": "representations.objectives.base",
    "Policy": "agents.policies.base",
    "World": "core.data.world",
    "cache": "scripts.commands.cache",
    "compare": "scripts.commands.compare",
    "demo": "scripts.commands.demo",
    "evaluate": "scripts.commands.evaluate",
    "from_function": "representations.encoders.function",
    "inspect": "scripts.commands.inspect",
    "load_agent": "agents.loading",
    "load_encoder": "representations.loading",
    "make_sb3_env": "agents.env_factories",
    "open_clips": "envs.video.loading",
    "open_world": "envs.worlds.loading",
    "pretrain": "scripts.commands.pretrain",
    "probe": "scripts.commands.probe",
    "record": "scripts.commands.record",
    "train": "scripts.commands.train",
    "world_from_arrays": "envs.worlds.custom",
    "world_from_function": "envs.worlds.custom",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("egoview")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'egoview' has no attribute {name!r}")
    return getattr(import_module(f"egoview.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__


for _name, _world, _factory, _max_episode_steps in (
    ("PanoramaRecognition-v0", "room-panoramas", "make", None),
    ("ObjectRecognition-v0", "toys", "make", None),
    ("RoomRecognition-v0", "rooms", "make", None),
    ("EgoVideo-v0", "rooms", "make_video", 200),
):
    gymnasium.register(
        f"egoview/{_name}",
        entry_point=f"egoview.agents.env_factories:{_factory}_env",
        vector_entry_point=f"egoview.agents.env_factories:{_factory}_vector_env",
        max_episode_steps=_max_episode_steps,
        kwargs={"world": _world},
    )
