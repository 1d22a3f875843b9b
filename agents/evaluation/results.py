"""The result of evaluating several agents on the same initial states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from egoview.agents.agent import Agent
from egoview.agents.evaluation.episode_results import EpisodeResults
from egoview.agents.evaluation.metrics import compute_metrics
from egoview.agents.evaluation.predictor import Predictor
from egoview.agents.evaluation.summary import EvaluationSummary, PolicySummary, TrainingCost
from egoview.agents.policies.registry import UPPER_BOUND_NAMES
from egoview.core.arrays import NDArray
from egoview.core.data.world import World
from egoview.core.training.run_directory import Run
from egoview.envs.tasks.recognition_config import RecognitionConfig


class EvaluatedAgent(NamedTuple):
    """An agent to evaluate.

    Attributes:
        agent: Any object with `predict`.
        action_override: What selects the moves in its place: "random-moves", "sweep", or the name
            of an upper bound. With None, the agent selects them.
    """

    agent: Predictor
    action_override: str | None = None

    @property
    def run(self) -> Run | None:
        """The run that the agent came from, if any."""
        return self.agent.run if isinstance(self.agent, Agent) else None


AgentGroups = Mapping[str, Sequence[EvaluatedAgent]]
"""For the name of each row of a results table, its agent of each seed."""


@dataclass(frozen=True)
class Evaluation:
    """The episodes of all the agent groups. The others are compared with the first group.

    Attributes:
        world: The scenes that were evaluated.
        split: The name of their split.
        settings: The settings of the environment, as resolved for the first agent.
        agent_groups: The agents.
        episode_results: For each group's name, the results of each of its agents.
        excluded_scene_count: The number of scenes that were dropped for having been trained on.
    """

    world: World
    split: str
    settings: RecognitionConfig
    agent_groups: AgentGroups
    episode_results: dict[str, list[EpisodeResults]]
    excluded_scene_count: int

    @property
    def primary_results(self) -> EpisodeResults:
        """The results of the first agent of the first group."""
        return next(iter(self.episode_results.values()))[0]

    def summarize(self) -> EvaluationSummary:
        """Return the metrics as the JSON-serializable dictionary that `--json` prints."""
        metrics = compute_metrics(self.episode_results, self.world.classes)
        policies: dict[str, PolicySummary] = {
            name: {
                **metrics.policies[name],
                "bound": group[0].action_override in UPPER_BOUND_NAMES,
                "training": [_get_training_cost(member.run) for member in group if member.run],
            }
            for name, group in self.agent_groups.items()
        }
        scenes = np.unique(self.primary_results.scenes)
        return {
            "data": self.world.source.get("data"),
            "split": self.split,
            "split_by": self.world.source.get("split_by", "scene"),
            "scenes": len(scenes),
            "commonest": float(np.bincount(self.world.labels[scenes]).max() / len(scenes)),
            "episodes": len(self.primary_results.scenes),
            "left_out": self.excluded_scene_count,
            "classes": self.world.classes,
            "policies": policies,
            "differences": metrics.differences,
            "pairs": metrics.pairs,
        }


def _get_training_cost(run: Run) -> TrainingCost:
    training = run.config["training"]
    return {
        "seed": training["seed"],
        "steps": training["steps"],
        "seconds": training["seconds"],
        "pretraining_seconds": training["pretraining_seconds"],
    }


def merge_folds(folds: Sequence[Evaluation], world: World) -> Evaluation:
    """Return one evaluation from `folds`, which evaluated disjoint scenes of `world`."""
    index_by_id = {scene_id: index for index, scene_id in enumerate(world.ids.tolist())}
    scene_index_maps = [
        np.array([index_by_id[scene_id] for scene_id in fold.world.ids.tolist()]) for fold in folds
    ]
    episode_results = {
        name: [
            _concatenate_results(fold_results, scene_index_maps)
            for fold_results in zip(*(fold.episode_results[name] for fold in folds), strict=True)
        ]
        for name in folds[0].episode_results
    }
    return replace(
        folds[0],
        world=world,
        split=f"{len(folds)} folds",
        episode_results=episode_results,
        excluded_scene_count=sum(fold.excluded_scene_count for fold in folds),
    )


def _concatenate_results(
    fold_results: Sequence[EpisodeResults], scene_index_maps: Sequence[NDArray]
) -> EpisodeResults:
    """Concatenate one seed's folds. Each map gives a fold's scenes' indices in the whole world."""
    scenes = [
        index_map[results.scenes]
        for index_map, results in zip(scene_index_maps, fold_results, strict=True)
    ]
    beliefs = [results.beliefs for results in fold_results if results.beliefs is not None]
    thresholds = [
        np.broadcast_to(results.confidence_threshold, len(results.scenes))
        for results in fold_results
        if results.confidence_threshold is not None
    ]
    fold_count = len(fold_results)
    return EpisodeResults(
        scenes=np.concatenate(scenes),
        labels=np.concatenate([results.labels for results in fold_results]),
        poses=np.concatenate([results.poses for results in fold_results]),
        answers=np.concatenate([results.answers for results in fold_results]),
        classes=fold_results[0].classes,
        beliefs=np.concatenate(beliefs) if len(beliefs) == fold_count else None,
        confidence_threshold=np.concatenate(thresholds) if len(thresholds) == fold_count else None,
    )
