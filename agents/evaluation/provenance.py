"""The data and the settings that an evaluated agent was trained with."""

from dataclasses import asdict
from typing import Any

from torch import nn

from egoview.agents.agent import Agent
from egoview.agents.evaluation.predictor import Predictor, get_training_env_attribute, is_sb3_model
from egoview.core.data.leakage import describe_world_content
from egoview.core.data.seen_data import SeenData
from egoview.core.data.world import World
from egoview.core.training.run_directory import Run
from egoview.envs.tasks.recognition_config import RecognitionConfig
from egoview.representations.encoders.provenance import (
    collect_encoder_seen_data,
)


def get_action_meanings[Value](agent: Predictor, name: str, default: Value) -> Value:
    """Return the `classes` or the `moves`, by `name`, that the agent's action indices stand for."""
    value = (
        getattr(agent, name) if hasattr(agent, name) else get_training_env_attribute(agent, name)
    )
    return default if value is None else value


def get_training_settings(agent: Predictor) -> dict[str, Any]:
    """Return the environment keywords that `agent` was trained with, as far as they are known."""
    if isinstance(agent, Agent):
        return asdict(agent.settings)
    config = get_training_env_attribute(agent, "settings")
    if not is_sb3_model(agent) or not isinstance(config, RecognitionConfig):
        return {}
    observation_space: Any = agent.observation_space
    return asdict(config) | {"history": len(observation_space["body"].shape) == 2}


def collect_seen_data(model: object) -> SeenData:
    """Return all the data that an agent, encoder or classifier is known to have seen."""
    seen_data = SeenData()
    network = model.policy if is_sb3_model(model) else model
    if isinstance(network, nn.Module):
        seen_data |= collect_encoder_seen_data(network)
    run = getattr(model, "run", None)
    if isinstance(run, Run):
        seen_data |= run.load_seen_data()
    world = get_training_env_attribute(model, "world")
    if isinstance(world, World):
        seen_data |= SeenData(describe_world_content(world))
    return seen_data
