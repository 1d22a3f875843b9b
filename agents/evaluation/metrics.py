"""Accuracy, calibration and early-stopping metrics of agents that share their initial states."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from egoview.agents.calibration import CONFIDENCE_THRESHOLDS, find_stopping_indices
from egoview.agents.evaluation.episode_results import EpisodeResults
from egoview.agents.evaluation.statistics import (
    BootstrapEstimate,
    compute_bootstrap_estimates,
    compute_calibration_error,
    compute_group_means,
    compute_reliability_bins,
)
from egoview.agents.evaluation.summary import (
    AccuracyDifference,
    CalibrationSummary,
    FinalAccuracyDifference,
    PolicyMetrics,
    StoppingPoint,
    StoppingSummary,
)
from egoview.core.arrays import NDArray

MIN_PROBABILITY = 1e-12
"""Keeps the log loss finite."""


class ComparisonMetrics(NamedTuple):
    """The metrics of several agents. `EvaluationSummary` documents the fields."""

    policies: dict[str, PolicyMetrics]
    differences: dict[str, AccuracyDifference]
    pairs: dict[str, dict[str, FinalAccuracyDifference]]


def compute_metrics(
    episode_results: Mapping[str, Sequence[EpisodeResults]], classes: Sequence[str]
) -> ComparisonMetrics:
    """Return each agent's metrics, and the paired differences between their accuracies.

    Args:
        episode_results: For each agent's name, the results of each of its seeds.
        classes: The class names that the labels index.
    """
    estimates = _bootstrap_results(episode_results)
    policies: dict[str, PolicyMetrics] = {}
    for name, seed_results in episode_results.items():
        accuracy = estimates[name, "accuracy"]
        policies[name] = {
            "accuracy": accuracy.mean,
            "interval": accuracy.interval,
            "seeds": accuracy.seed_means.tolist(),
            "per_class": _compute_class_accuracies(seed_results, classes),
            "calibration": None,
            "stopping": None,
        }
        if all(results.beliefs is not None for results in seed_results):
            policies[name]["calibration"] = _summarize_calibration(seed_results)
            stopping_estimate = estimates.get((name, "stopping"))
            policies[name]["stopping"] = _summarize_stopping(seed_results, stopping_estimate)

    first_name = next(iter(episode_results))
    differences: dict[str, AccuracyDifference] = {}
    pairs: dict[str, dict[str, FinalAccuracyDifference]] = {name: {} for name in episode_results}
    for name, other_name in permutations(episode_results, 2):
        difference = estimates[name, "accuracy"].subtract(estimates[other_name, "accuracy"])
        means, intervals = difference.mean, difference.interval
        pairs[name][other_name] = {"difference": means[-1], "interval": intervals[-1]}
        if name == first_name:
            differences[other_name] = {"difference": means, "interval": intervals}
    return ComparisonMetrics(policies, differences, pairs)


def _bootstrap_results(
    episode_results: Mapping[str, Sequence[EpisodeResults]],
) -> dict[tuple[str, str], BootstrapEstimate]:
    """Return estimates under (name, "accuracy") and, given a threshold, (name, "stopping")."""
    values = {}
    for name, seed_results in episode_results.items():
        values[name, "accuracy"] = np.stack([results.is_correct for results in seed_results], 1)
        stopping_outcomes = [
            _simulate_stopping(results, results.confidence_threshold)
            for results in seed_results
            if results.beliefs is not None and results.confidence_threshold is not None
        ]
        if len(stopping_outcomes) == len(seed_results):
            values[name, "stopping"] = np.stack(stopping_outcomes, axis=1)
    scenes = next(iter(episode_results.values()))[0].scenes
    return compute_bootstrap_estimates(values, scenes)


def _compute_class_accuracies(
    seed_results: Sequence[EpisodeResults], classes: Sequence[str]
) -> dict[str, float]:
    """Return the accuracy after the last glimpse, for each class that has scenes."""
    episode_accuracies = np.mean([results.is_correct[:, -1] for results in seed_results], axis=0)
    scene_accuracies, scene_labels = compute_group_means(
        np.c_[episode_accuracies, seed_results[0].labels], seed_results[0].scenes
    ).T
    class_accuracies = compute_group_means(scene_accuracies, scene_labels).tolist()
    class_names = [classes[int(label)] for label in np.unique(scene_labels)]
    return dict(zip(class_names, class_accuracies, strict=True))


def _summarize_calibration(seed_results: Sequence[EpisodeResults]) -> CalibrationSummary:
    errors = [
        [
            compute_calibration_error(confidences, is_correct)
            for confidences, is_correct in zip(
                results.confidences.T, results.is_correct.T, strict=True
            )
        ]
        for results in seed_results
    ]
    log_losses = [
        -np.log(results.true_class_probabilities.clip(MIN_PROBABILITY)).mean(axis=0)
        for results in seed_results
    ]
    final_confidences, final_is_correct = np.hstack(
        [[results.confidences[:, -1], results.is_correct[:, -1]] for results in seed_results]
    )
    return {
        "error": np.mean(errors, axis=0).tolist(),
        "log_loss": np.mean(log_losses, axis=0, dtype=float).tolist(),
        "bins": compute_reliability_bins(final_confidences, final_is_correct).tolist(),
    }


def _simulate_stopping(results: EpisodeResults, threshold: float | NDArray) -> NDArray:
    """Return (E, 4): each episode's values of the fields of `StoppingPoint`, in their order."""
    thresholds = np.broadcast_to(threshold, len(results.scenes))
    stopping_indices = find_stopping_indices(results.confidences, thresholds[:, None])
    is_correct = results.is_correct
    accuracies = is_correct[np.arange(len(is_correct)), stopping_indices].astype(float)
    return np.c_[thresholds, stopping_indices + 1, accuracies, accuracies - is_correct[:, -1]]


def _create_stopping_point(values: Sequence[float]) -> StoppingPoint:
    threshold, glimpse_count, accuracy, accuracy_change = values
    return {
        "confidence": threshold,
        "glimpses": glimpse_count,
        "accuracy": accuracy,
        "change": accuracy_change,
    }


def _summarize_stopping(
    seed_results: Sequence[EpisodeResults], threshold_estimate: BootstrapEstimate | None
) -> StoppingSummary:
    """Return the curve over all thresholds, with the estimate at the agent's threshold, if any."""
    curve = []
    for threshold in CONFIDENCE_THRESHOLDS:
        outcomes = [_simulate_stopping(results, threshold) for results in seed_results]
        scene_means = compute_group_means(np.mean(outcomes, axis=0), seed_results[0].scenes)
        curve.append(_create_stopping_point(scene_means.mean(axis=0).round(9).tolist()))
    if threshold_estimate is None:
        return {"curve": curve, "own": None}
    point = _create_stopping_point(threshold_estimate.mean)
    return {"curve": curve, "own": {**point, "change_interval": threshold_estimate.interval[-1]}}
