"""Evaluating agents and their baselines, all on the same initial states."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from egoview.agents.agent import Agent
from egoview.agents.env_factories import load_networks
from egoview.agents.evaluation.episode_results import EpisodeResults
from egoview.agents.evaluation.move_overrides import (
    MoveOverride,
    RandomMoveOverride,
    SweepMoveOverride,
)
from egoview.agents.evaluation.predictor import Predictor
from egoview.agents.evaluation.provenance import collect_seen_data, get_training_settings
from egoview.agents.evaluation.results import AgentGroups, EvaluatedAgent, Evaluation
from egoview.agents.evaluation.rollout_runner import (
    EvaluationStarts,
    RolloutRunner,
    sample_evaluation_starts,
)
from egoview.agents.evaluation.upper_bounds import UPPER_BOUNDS, evaluate_upper_bound
from egoview.core.data.leakage import find_seen_scenes
from egoview.core.data.seen_data import SeenData
from egoview.core.data.world import World
from egoview.core.errors import DataError, UsageError
from egoview.core.formatting import format_count, format_option
from egoview.core.hashing import compute_hash
from egoview.core.runtime.devices import explain_out_of_memory
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.validation import validate_fraction, validate_image_size, validate_int
from egoview.envs.tasks.recognition_config import RecognitionConfig
from egoview.representations.encoders.config import has_custom_network

logger = get_logger(__name__)

DEFAULT_STARTS_PER_SCENE = 24
OBSERVATION_SETTINGS = ("encoder", "classifier", "history", "depth", "masks")
"""The environment's keywords that change its observations, and are not in `RecognitionConfig`."""


def run_evaluation(
    agent: Predictor,
    world: World,
    split: str,
    baseline: Predictor | None = None,
    bounds: bool = False,
    **options: Any,
) -> Evaluation:
    """Evaluate `agent` with its own moves, with random moves, and with a sweep.

    Args:
        agent: Any object with `predict`.
        world: The scenes to evaluate on.
        split: The name of their split.
        baseline: Another agent to compare with.
        bounds: Also evaluate the upper bounds of the agent's recognizer.
        options: Keywords of `evaluate_agent_groups`.

    Raises:
        UsageError: `bounds` is requested for an object that is not an `Agent`.
    """
    agent_groups = {"agent": [EvaluatedAgent(agent)]}
    for name in ("random-moves", "sweep"):
        agent_groups[name] = [EvaluatedAgent(agent, name)]
    if baseline is not None:
        agent_groups["baseline"] = [EvaluatedAgent(baseline)]
    if bounds:
        if not isinstance(agent, Agent):
            raise UsageError(
                f"{format_option('bounds', True)} needs the recognizer of a run, "
                f"got {type(agent).__name__}"
            )
        # all-views sums single-view logits, which an agent that was trained with PPO lacks.
        for name in UPPER_BOUNDS if agent.recogniser.has_view_classifier else ["oracle"]:
            agent_groups[name] = [EvaluatedAgent(agent, name)]
    return evaluate_agent_groups(agent_groups, world, split, **options)


@explain_out_of_memory(lambda: f"the size of the glimpses, or use {format_option('device', 'cpu')}")
def evaluate_agent_groups(
    agent_groups: AgentGroups,
    world: World,
    split: str,
    starts: int = DEFAULT_STARTS_PER_SCENE,
    seed: int = 0,
    confidence: float | None = None,
    **settings: Any,
) -> Evaluation:
    """Evaluate every agent from the same initial states, on the first agent's viewpoint grid.

    Args:
        agent_groups: The agents, grouped by the row of the results table.
        world: The scenes to evaluate on. Unless `split` is "train", the scenes that any of the
            agents was trained on are excluded. Unless it is "val", so are those of their val.
        split: The name of the split that `world` is.
        starts: The number of episodes for each scene, from distinct viewpoints.
        seed: Seeds the initial states and the random moves.
        confidence: The early-stopping threshold to report, in place of each agent's own.
        settings: Keywords of the environment, where None means not given. An `Agent` runs with its
            training settings. These override them only if the first agent is an `Agent` too, and
            otherwise describe the environment of that first agent.

    Raises:
        UsageError: An agent or a setting is not valid, or they do not fit each other.
        DataError: Every scene was seen in training.
    """
    agents = [member.agent for group in agent_groups.values() for member in group]
    for agent in agents:
        if not hasattr(agent, "predict"):
            raise UsageError(f"expected a run directory or an agent with predict, got {agent!r}")
    settings = {name: value for name, value in settings.items() if value is not None}
    models: list[object] = list(agents)
    if not all(isinstance(agent, Agent) for agent in agents):
        settings = load_networks(settings, world)
        models += [settings.get("encoder"), settings.get("classifier")]
    elif "classifier" in settings:
        raise UsageError("a run answers with its own recognizer, so it takes no classifier")
    unseen_world = world if split == "train" else _exclude_seen_scenes(world, split, models)

    primary_settings = get_training_settings(agents[0]) | settings
    config = RecognitionConfig.resolve(unseen_world, **_drop_observation_settings(primary_settings))
    agent_overrides = _drop_observation_settings(settings) if isinstance(agents[0], Agent) else {}
    agent_overrides["glimpses"] = config.glimpses
    seed = validate_int("seed", seed, minimum=0)
    if confidence is not None:
        confidence = validate_fraction("confidence", confidence)
    initial_states = sample_evaluation_starts(
        unseen_world, config, validate_int("starts", starts), seed
    )

    episode_results: dict[str, list[EpisodeResults]] = {name: [] for name in agent_groups}
    for seed_index in range(max(map(len, agent_groups.values()))):
        # Each seed has its own encoders, so its runners and their caches are then released.
        runners = _RunnerPool(unseen_world, initial_states, primary_settings, agent_overrides)
        for name, group in agent_groups.items():
            if seed_index >= len(group):
                continue
            member = group[seed_index]
            results = _run_agent(member, runners.get_runner(member.agent), name, seed + seed_index)
            threshold = confidence
            if threshold is None:
                threshold = getattr(member.agent, "confidence", None)
            episode_results[name].append(replace(results, confidence_threshold=threshold))
    excluded_count = len(world) - len(unseen_world)
    return Evaluation(unseen_world, split, config, agent_groups, episode_results, excluded_count)


class _RunnerPool:
    """Gives agents with equal settings and encoders one runner, so each view is encoded once.

    Args:
        world: The scenes to evaluate on.
        starts: The initial states.
        default_settings: The environment's keywords for an object that is not an `Agent`.
        agent_overrides: The keywords that replace an `Agent`'s training settings.
    """

    def __init__(
        self,
        world: World,
        starts: EvaluationStarts,
        default_settings: Mapping[str, Any],
        agent_overrides: dict[str, Any],
    ) -> None:
        self._world = world
        self._starts = starts
        self._default_settings = default_settings
        self._agent_overrides = agent_overrides
        self._runners: dict[Hashable, RolloutRunner] = {}

    def get_runner(self, agent: Predictor) -> RolloutRunner:
        settings = dict(self._default_settings)
        key = None
        if isinstance(agent, Agent):
            settings = asdict(agent.settings) | self._agent_overrides
            key = (repr(settings), _compute_encoder_key(agent))
        if key not in self._runners:
            if isinstance(agent, Agent):
                size = validate_image_size(settings["size"])
                settings["encoder"] = agent.create_frozen_encoder(size)
            self._runners[key] = RolloutRunner(self._world, self._starts, settings)
        return self._runners[key]


def _compute_encoder_key(agent: Agent) -> Hashable:
    """Return a value that is equal for agents whose encoders are known to be the same function."""
    if agent.run is None or has_custom_network(agent.run.config["encoder"]):
        return id(agent.encoder)
    weights = (tensor.cpu().numpy() for tensor in agent.encoder.state_dict().values())
    return compute_hash(agent.run.config["encoder"], repr(agent.encoder), *weights)


def _drop_observation_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in OBSERVATION_SETTINGS}


def _run_agent(
    member: EvaluatedAgent, runner: RolloutRunner, name: str, seed: int
) -> EpisodeResults:
    agent, action_override = member
    if action_override in UPPER_BOUNDS:
        assert isinstance(agent, Agent)
        return evaluate_upper_bound(action_override, agent, runner)
    move_override: MoveOverride | None = None
    if action_override == "random-moves":
        move_override = RandomMoveOverride(seed)
    elif action_override == "sweep":
        move_override = SweepMoveOverride(runner.envs.settings)
    elif action_override is not None:
        raise ValueError(f"unknown action_override {action_override!r}")
    return runner.run_episodes(agent, name, seed, move_override)


def _exclude_seen_scenes(world: World, split: str, models: Sequence[object]) -> World:
    """Return `world` without the scenes that any of `models` has seen, or their copies."""
    distinct_models = {id(model): model for model in models}.values()
    seen_data = SeenData()
    for model in distinct_models:
        seen_data |= collect_seen_data(model)
    seen_data.warn_about_unmatched_runs(world.title, set(world.scene_index.dataset_hashes))
    unseen_scenes = np.flatnonzero(~find_seen_scenes(world, seen_data.get_excluded_content(split)))
    if len(unseen_scenes) == len(world):
        return world
    if len(unseen_scenes) == 0:
        raise DataError(
            f"{world.title}: all {len(world):,} of these scenes were seen in training. "
            f"To evaluate on training scenes, pass {format_option('split', 'train')}."
        )
    excluded_count = len(world) - len(unseen_scenes)
    logger.warning("Left out %s seen in training.", format_count(excluded_count, "scene"))
    return world.select(unseen_scenes)
