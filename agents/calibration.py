"""Temperature scaling of beliefs, and the confidence threshold for ending an episode early."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from egoview.core.arrays import NDArray

CANDIDATE_TEMPERATURES = np.geomspace(0.2, 5, 65)
CONFIDENCE_THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.99)
MIN_FITTED_THRESHOLD = 0.7
MAX_ACCURACY_LOSS = 0.002
"""The fitted threshold is the lowest that loses at most this much validation accuracy."""


def find_stopping_indices(confidences: NDArray, threshold: float | NDArray) -> NDArray:
    """Return the index (E,) of each episode's first glimpse that reaches `threshold`, or its last.

    Args:
        confidences: (E, T) the highest class probability after each glimpse.
        threshold: One value, or (E, 1).
    """
    can_stop = confidences >= threshold
    can_stop[:, -1] = True
    return can_stop.argmax(axis=1)


@dataclass(frozen=True)
class Calibration:
    """Temperature scaling (Guo and others, ICML 2017), with one temperature per glimpse count.

    The field names are keys of config.json.

    Attributes:
        temperatures: The temperature after each glimpse. Later glimpses use the last one.
        confidence: The probability at which an episode can end early, or None if not fitted.
    """

    temperatures: Sequence[float] = (1.0,)
    confidence: float | None = None

    def compute_beliefs(self, logits: Tensor, glimpse_counts: Tensor) -> Tensor:
        """Return calibrated probabilities (N, C) from `logits` after `glimpse_counts` (N,)."""
        temperatures = logits.new_tensor(self.temperatures)
        indices = glimpse_counts.long().clamp(1, len(temperatures)) - 1
        return (logits / temperatures[indices][:, None]).softmax(dim=1)

    @classmethod
    def fit(cls, logits: Tensor, labels: Tensor, scene_count: int) -> Self:
        """Fit the temperatures and the confidence threshold to held-out episodes.

        Args:
            logits: (T, N, C) after each glimpse.
            labels: (N,) the true classes.
            scene_count: The number of distinct scenes that the episodes come from.
        """
        # A few scenes that are all classified correctly do not justify certainty (Platt, 1999).
        label_smoothing = 1 / (scene_count + 2)
        temperatures = [
            _fit_temperature(glimpse_logits, labels, label_smoothing) for glimpse_logits in logits
        ]
        beliefs = (logits / logits.new_tensor(temperatures)[:, None, None]).softmax(dim=2)
        confidences = beliefs.amax(dim=2).T.cpu().numpy()
        is_correct = (logits.argmax(dim=2) == labels).T.cpu().numpy()
        return cls(temperatures, _fit_confidence_threshold(confidences, is_correct))


def _fit_temperature(logits: Tensor, labels: Tensor, label_smoothing: float) -> float:
    losses = [
        functional.cross_entropy(logits / temperature, labels, label_smoothing=label_smoothing)
        for temperature in CANDIDATE_TEMPERATURES
    ]
    return round(float(CANDIDATE_TEMPERATURES[int(torch.stack(losses).argmin())]), 3)


def _fit_confidence_threshold(confidences: NDArray, is_correct: NDArray) -> float:
    """Return the lowest threshold within `MAX_ACCURACY_LOSS`, or else the highest candidate."""
    min_accuracy = is_correct[:, -1].mean() - MAX_ACCURACY_LOSS
    for threshold in CONFIDENCE_THRESHOLDS[CONFIDENCE_THRESHOLDS.index(MIN_FITTED_THRESHOLD) :]:
        stopping_indices = find_stopping_indices(confidences, threshold)
        if is_correct[np.arange(len(is_correct)), stopping_indices].mean() >= min_accuracy:
            return threshold
    return CONFIDENCE_THRESHOLDS[-1]
