"""Bootstrap confidence intervals and the expected calibration error.

The episodes of one scene are not independent, so the bootstrap resamples scenes.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray

RESAMPLE_COUNT = 2000
CONFIDENCE_LEVEL = 0.95
CALIBRATION_BIN_COUNT = 15


class BootstrapEstimate(NamedTuple):
    """Estimates of K means over scenes.

    Attributes:
        seed_means: (seeds, K) the means of each seed.
        resampled_means: (resamples, K) the means over scenes and seeds in each resample.
    """

    seed_means: NDArray
    resampled_means: NDArray

    @property
    def mean(self) -> list[float]:
        """The K means over all seeds."""
        return self.seed_means.mean(axis=0).tolist()

    @property
    def interval(self) -> list[list[float]]:
        """The K percentile intervals, as [low, high]."""
        quantiles = [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2]
        return np.quantile(self.resampled_means, quantiles, axis=0).T.tolist()

    def subtract(self, other: "BootstrapEstimate") -> "BootstrapEstimate":
        """Return the paired difference from `other`, which must be from the same bootstrap."""
        return BootstrapEstimate(
            self.seed_means - other.seed_means.mean(axis=0),
            self.resampled_means - other.resampled_means,
        )


def compute_group_means(values: NDArray, groups: NDArray) -> NDArray:
    """Return the mean (G, ...) of `values` (N, ...) in each of the G sorted distinct `groups`."""
    _, group_indices, counts = np.unique(groups, return_inverse=True, return_counts=True)
    sums = [np.bincount(group_indices, column) for column in values.reshape(len(values), -1).T]
    return (np.stack(sums, axis=1) / counts[:, None]).reshape(-1, *values.shape[1:])


def compute_bootstrap_estimates[Key: Hashable](
    values: Mapping[Key, NDArray], scenes: NDArray
) -> dict[Key, BootstrapEstimate]:
    """Run a percentile bootstrap over scenes and seeds, in which every scene has the same weight.

    All entries get the same resamples of the scenes, and entries with the same number of seeds get
    the same resamples of the seeds, so their differences are paired.

    Args:
        values: Arrays (episodes, seeds, K). `seeds` and K can differ between entries.
        scenes: (episodes,) the scene of each episode.
    """
    scene_means = [compute_group_means(entry, scenes) for entry in values.values()]
    scene_count = len(scene_means[0])
    table = np.hstack([means.reshape(scene_count, -1) for means in scene_means])
    scene_rng = np.random.default_rng(0)

    def resample_table() -> NDArray:
        sampled_scenes = scene_rng.integers(scene_count, size=scene_count)
        return np.bincount(sampled_scenes, minlength=scene_count) / scene_count @ table

    resampled_table = np.array([resample_table() for _ in range(RESAMPLE_COUNT)])
    entry_ends = np.cumsum([means[0].size for means in scene_means])
    resampled_entries = np.split(resampled_table, entry_ends[:-1], axis=1)
    estimates = {}
    for key, means, resampled in zip(values, scene_means, resampled_entries, strict=True):
        seed_count = means.shape[1]
        seed_rng = np.random.default_rng(1)
        sampled_seeds = seed_rng.integers(seed_count, size=(RESAMPLE_COUNT, seed_count, 1))
        resampled = resampled.reshape(RESAMPLE_COUNT, seed_count, -1)
        resampled = np.take_along_axis(resampled, sampled_seeds, axis=1)
        estimates[key] = BootstrapEstimate(means.mean(axis=0), resampled.mean(axis=1))
    return estimates


def compute_reliability_bins(confidences: NDArray, is_correct: NDArray) -> NDArray:
    """Return a row of (mean confidence, accuracy, fraction of predictions) per non-empty bin."""
    bin_indices = (confidences * CALIBRATION_BIN_COUNT).astype(int)
    bin_indices = bin_indices.clip(max=CALIBRATION_BIN_COUNT - 1)
    counts = np.bincount(bin_indices)
    is_occupied = counts > 0
    sums = np.c_[np.bincount(bin_indices, confidences), np.bincount(bin_indices, is_correct)]
    means = sums[is_occupied] / counts[is_occupied, None]
    return np.c_[means, counts[is_occupied] / len(bin_indices)]


def compute_calibration_error(confidences: NDArray, is_correct: NDArray) -> float:
    """Return the expected calibration error (Naeini, Cooper and Hauskrecht, AAAI 2015)."""
    mean_confidences, accuracies, fractions = compute_reliability_bins(confidences, is_correct).T
    return float(fractions @ np.abs(mean_confidences - accuracies))
