"""Running evaluation episodes in the public vector environment, from shared initial states."""

from collections.abc import Mapping
from inspect import signature
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from egoview.agents.agent import Agent
from egoview.agents.evaluation.episode_results import EpisodeResults
from egoview.agents.evaluation.move_overrides import MoveOverride
from egoview.agents.evaluation.predictor import Predictor, is_sb3_model
from egoview.agents.evaluation.provenance import get_action_meanings
from egoview.core.arrays import NDArray
from egoview.core.data.class_names import match_classes
from egoview.core.data.world import World
from egoview.core.errors import UsageError
from egoview.core.runtime.progress import track_progress
from egoview.core.validation import validate_image_size
from egoview.envs.adapters.gymnasium_envs import RecognitionVectorEnv
from egoview.envs.sensors.camera_sensor import MAX_BATCH_PIXELS
from egoview.envs.tasks.recognition import RecognitionTask
from egoview.envs.tasks.recognition_config import DEFAULT_SIZE, RecognitionConfig

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

ENVIRONMENT_ID = "egoview/ObjectRecognition-v0"
"""Given a world, all the recognition environments are the same."""
MIN_BATCH_SIZE = 64
MAX_BATCH_SIZE = 1024
MAX_PROBABILITY = 1 + 1e-3
"""The highest accepted belief, which allows for rounding."""


class EvaluationStarts(NamedTuple):
    """The scene indices (E,) and the initial poses (E, P) of the episodes that all agents run."""

    scenes: NDArray
    poses: NDArray


class ClassAlignment(NamedTuple):
    """An agent's classes, reordered to start with those of a world, in the world's order.

    Attributes:
        agent_indices: The agent's index of each class.
        names: The name of each class.
    """

    agent_indices: NDArray
    names: list[str]


def sample_evaluation_starts(
    world: World, config: RecognitionConfig, starts_per_scene: int, seed: int
) -> EvaluationStarts:
    """Return up to `starts_per_scene` distinct initial poses for every labeled scene."""
    task = RecognitionTask(world, config)
    rng = np.random.default_rng(seed)
    world.prepare()
    poses_by_scene = [
        task.motion_model.sample_distinct_poses(scene, starts_per_scene, rng)
        for scene in task.labeled_scene_indices
    ]
    scenes = task.labeled_scene_indices.repeat([len(poses) for poses in poses_by_scene])
    return EvaluationStarts(scenes, np.concatenate(poses_by_scene))


def align_classes(agent: Predictor, world: World) -> ClassAlignment:
    """Match the classes of `agent` to those of `world` by name."""
    agent_classes = [str(name) for name in get_action_meanings(agent, "classes", world.classes)]
    matched_indices = match_classes(agent_classes, [str(name) for name in world.classes])
    extra_indices = sorted(set(range(len(agent_classes))) - set(matched_indices))
    names = world.classes + [agent_classes[index] for index in extra_indices]
    return ClassAlignment(np.array(matched_indices + extra_indices), names)


class RolloutRunner:
    """Runs agents from fixed initial states, in one vector environment that they share.

    Args:
        world: The scenes to evaluate on.
        starts: The initial states.
        env_settings: Keywords of the environment.
    """

    def __init__(
        self, world: World, starts: EvaluationStarts, env_settings: Mapping[str, Any]
    ) -> None:
        self.world = world
        self.starts = starts
        height, width = validate_image_size(env_settings.get("size", DEFAULT_SIZE))
        batch_size = min(max(MAX_BATCH_PIXELS // (height * width), MIN_BATCH_SIZE), MAX_BATCH_SIZE)
        num_envs = min(len(starts.scenes), batch_size)
        envs = gym.make_vec(ENVIRONMENT_ID, num_envs, world=world.to(None), **env_settings)
        self.envs = cast(RecognitionVectorEnv, envs)

    def run_episodes(
        self, agent: Predictor, name: str, seed: int, move_override: MoveOverride | None = None
    ) -> EpisodeResults:
        """Run one episode from each initial state.

        Args:
            agent: Answers, and moves unless there is a `move_override`.
            name: The agent's name in the progress bar.
            seed: Seeds the moves that an `Agent` samples.
            move_override: Selects the moves in place of the agent.

        Raises:
            UsageError: The agent's actions, observations or beliefs do not fit the environment.
        """
        scenes, poses = self.starts
        alignment = align_classes(agent, self.world)
        self._validate_moves(agent)
        if is_sb3_model(agent):
            self._validate_model_spaces(agent, len(alignment.names))
        if isinstance(agent, Agent):
            agent.set_random_seed(seed)
        episode_count, batch_size = len(scenes), self.envs.num_envs
        batches = []
        with track_progress(f"Evaluating {name}") as update_progress:
            for start in range(0, episode_count, batch_size):
                # The last batch is padded with repeats of the last episode.
                indices = np.arange(start, start + batch_size).clip(max=episode_count - 1)
                starts = EvaluationStarts(scenes[indices], poses[indices])
                batches.append(self._run_batch(agent, alignment, starts, move_override))
                update_progress((start + batch_size) / episode_count)
        visited_poses, answers, beliefs = (
            np.concatenate(arrays)[:episode_count] for arrays in zip(*batches, strict=True)
        )
        return EpisodeResults(
            scenes=scenes,
            labels=self.world.labels[scenes],
            poses=visited_poses,
            answers=answers,
            classes=alignment.names,
            beliefs=beliefs if beliefs.size else None,
        )

    def _validate_moves(self, agent: Predictor) -> None:
        env_moves = self.envs.moves
        agent_moves = get_action_meanings(agent, "moves", env_moves)
        if np.shape(agent_moves) != env_moves.shape or not np.allclose(agent_moves, env_moves):
            raise UsageError(
                f"these settings give {len(env_moves)} moves that differ from the "
                f"{len(agent_moves)} that the agent was trained with. The spacing of its grid and "
                "its window cannot change."
            )

    def _validate_model_spaces(self, model: "BaseAlgorithm", class_count: int) -> None:
        move_count = len(self.envs.moves)
        valid_spaces = spaces.Discrete(move_count), spaces.MultiDiscrete([move_count, class_count])
        if model.action_space not in valid_spaces:
            raise UsageError(
                f"the model's action space is {model.action_space}, but there are {move_count} "
                f"moves and {class_count} classes. Pass the data and the settings that it was "
                "trained with."
            )
        model_shapes = _get_shapes(model.observation_space)
        env_shapes = _get_shapes(self.envs.single_observation_space)
        # The axes are compared in sorted order, because Stable-Baselines3 moves channels first.
        if any(
            sorted(model_shapes.get(key, ())) != sorted(env_shapes.get(key, ()))
            for key in model_shapes | env_shapes
        ):
            raise UsageError(
                f"the model takes observations {model_shapes}, but these settings give "
                f"{env_shapes}. Pass the size, history, encoder and classifier that it was "
                "trained with."
            )

    def _run_batch(
        self,
        agent: Predictor,
        alignment: ClassAlignment,
        starts: EvaluationStarts,
        move_override: MoveOverride | None,
    ) -> list[NDArray]:
        """Return the poses (N, T, P), answers (N, T) and beliefs (N, T, classes or 0) of a batch.

        The agent receives only observations and action masks. `info` is only recorded.
        """
        envs = self.envs
        observation, info = envs.reset(
            seed=0, options={"scene": starts.scenes, "pose": starts.poses}
        )
        if move_override is not None:
            move_override.reset()
        takes_masks = _takes_action_masks(agent)
        normalizer = agent.get_vec_normalize_env() if is_sb3_model(agent) else None
        env_has_classifier = "belief" in observation
        state = None
        records = []
        for glimpse_index in range(envs.settings.glimpses):
            if not np.isfinite(observation.get("features", 0)).all():
                raise UsageError("the encoder returned features that are NaN or infinite")
            episode_start = np.full(envs.num_envs, glimpse_index == 0)
            mask_kwargs = {"action_masks": envs.action_masks()} if takes_masks else {}
            inputs = observation if normalizer is None else normalizer.normalize_obs(observation)
            action, state = agent.predict(
                inputs, state, episode_start, deterministic=True, **mask_kwargs
            )
            if env_has_classifier:
                moves, beliefs = np.asarray(action), observation["belief"]
                answers = beliefs.argmax(axis=1)
            else:
                moves, answers = self._split_action(np.asarray(action), alignment)
                beliefs = self._get_beliefs(agent, state, alignment)
            if not ((beliefs >= 0) & (beliefs <= MAX_PROBABILITY)).all():
                raise UsageError(
                    "beliefs must be probabilities from 0 to 1, "
                    f"got values from {beliefs.min():g} to {beliefs.max():g}"
                )
            records.append((info["pose"], answers, beliefs))
            if move_override is not None:
                moves = move_override.select_moves(envs.action_masks()[:, : len(envs.moves)])
            # The environment rejects an answer outside the world's classes. Clipping it is safe,
            # because accuracy is computed from `records` and not from rewards.
            env_answers = answers.clip(max=len(self.world.classes) - 1)
            env_action = moves if env_has_classifier else np.c_[moves, env_answers]
            observation, _, _, _, info = envs.step(env_action)
        return [np.stack(arrays, axis=1) for arrays in zip(*records, strict=True)]

    def _split_action(self, action: NDArray, alignment: ClassAlignment) -> tuple[NDArray, NDArray]:
        """Return the moves (N,) and the answers (N,), as indices into `alignment.names`."""
        expected_shape = (self.envs.num_envs, 2)
        is_integer_pair = action.shape == expected_shape and action.dtype.kind in "iu"
        if not is_integer_pair or not np.isin(action[:, 1], alignment.agent_indices).all():
            raise UsageError(
                f"predict must return integers of shape {expected_shape}: a move, and an answer "
                f"below {len(alignment.names)}. Got {action.dtype} of shape {action.shape}, "
                f"starting with {action[:1]}."
            )
        moves, agent_answers = action.T
        return moves, np.argsort(alignment.agent_indices)[agent_answers]

    def _get_beliefs(self, agent: Predictor, state: Any, alignment: ClassAlignment) -> NDArray:
        """Return (N, classes) in the order of `alignment`, or (N, 0) if the agent has none."""
        if not hasattr(agent, "belief"):
            return np.zeros((self.envs.num_envs, 0))
        return np.asarray(agent.belief(state))[:, alignment.agent_indices]


def _takes_action_masks(agent: Predictor) -> bool:
    if isinstance(agent, Agent) and not agent.policy.obeys_mask:
        return False
    return "action_masks" in signature(agent.predict).parameters


def _get_shapes(space: spaces.Space[Any]) -> dict[str, tuple[int, ...]]:
    subspaces = space.spaces if isinstance(space, spaces.Dict) else {"": space}
    return {key: subspace.shape or () for key, subspace in subspaces.items()}
