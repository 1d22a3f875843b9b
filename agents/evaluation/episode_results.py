"""The record of one agent's evaluation episodes."""

from dataclasses import dataclass

import numpy as np

from egoview.core.arrays import NDArray


@dataclass(frozen=True)
class EpisodeResults:
    """E episodes of T glimpses.

    Attributes:
        scenes: (E,) scene indices in the evaluated world.
        labels: (E,) the true classes, as indices into `classes`.
        poses: (E, T, P) the pose of each glimpse.
        answers: (E, T) the predicted class after each glimpse, as an index into `classes`.
        classes: The world's class names, followed by any others that the agent has.
        beliefs: (E, T, classes) the class probabilities, or None if the agent has none.
        confidence_threshold: The probability at which the agent would stop early, as one value or
            (E,), or None if it has no threshold.
    """

    scenes: NDArray
    labels: NDArray
    poses: NDArray
    answers: NDArray
    classes: list[str]
    beliefs: NDArray | None = None
    confidence_threshold: float | NDArray | None = None

    @property
    def is_correct(self) -> NDArray:
        """bool (E, T) whether each answer is the true class."""
        return self.answers == self.labels[:, None]

    @property
    def confidences(self) -> NDArray:
        """(E, T) the highest class probability. It needs `beliefs`."""
        assert self.beliefs is not None
        return self.beliefs.max(axis=2)

    @property
    def true_class_probabilities(self) -> NDArray:
        """(E, T) the probability of the true class. It needs `beliefs`."""
        assert self.beliefs is not None
        return self.beliefs[np.arange(len(self.labels)), :, self.labels]
