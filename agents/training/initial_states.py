"""Sampling the scenes and the locations at which training episodes start."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from egoview.core.arrays import Array, convert_like, to_numpy
from egoview.envs.tasks.counter_rng import RANDOM_BIT_COUNT, hash_splitmix64, sample_integer_pair
from egoview.envs.tasks.recognition import RecognitionTask


class InitialStates(NamedTuple):
    """Where N episodes start.

    Attributes:
        scenes: (N,) scene indices.
        locations: (N,) viewpoint indices on a grid, and otherwise poses (N, P).
    """

    scenes: Array
    locations: Array


class InitialStateSampler:
    """Samples class-balanced batches of initial states, in the array type of `task`.

    A batch depends only on `seed` and the step, so there is no state to checkpoint.
    """

    def __init__(self, task: RecognitionTask, batch_size: int, seed: int) -> None:
        self._task = task
        self._streams = convert_like(hash_splitmix64(seed + np.arange(batch_size)), task.labels)
        labels = to_numpy(task.labels[task.labeled_scene_indices])
        cumulative_weights = np.cumsum(1 / np.bincount(labels)[labels])
        thresholds = np.ceil(cumulative_weights / cumulative_weights[-1] * 2**RANDOM_BIT_COUNT)
        self._scene_thresholds = convert_like(thresholds.astype(np.int64), task.labels)

    def sample(self, step: int | Tensor) -> InitialStates:
        """Return the batch of `step`."""
        task = self._task
        episodes = task.xp.zeros_like(self._streams) + step
        random_integers, _ = sample_integer_pair(self._streams, episodes, draw_index=1)
        indices = task.xp.searchsorted(self._scene_thresholds, random_integers, side="right")
        scenes = task.labeled_scene_indices[indices]
        return InitialStates(*task.sample_starts(self._streams, episodes, scenes))
