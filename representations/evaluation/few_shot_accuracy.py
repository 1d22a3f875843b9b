"""Few-shot accuracy of a linear probe and of a nearest-neighbor classifier on frozen features."""

from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional

from egoview.core.arrays import NDArray

INVERSE_REGULARIZATION = 10.0
"""scikit-learn's C, for unit-length features. It is the same for every encoder, because tuning it
would take more labels than the few that are given."""


class FewShotAccuracy(NamedTuple):
    """The accuracies for one draw of labels."""

    linear_top1: float
    linear_top5: float
    nearest_neighbor: float


def compute_few_shot_accuracy(
    train_features: Tensor,
    train_labels: NDArray,
    test_features: Tensor,
    test_labels: NDArray,
    class_count: int,
) -> FewShotAccuracy:
    """Fit both classifiers on `train_features` (K, D), and score `test_features` (N, D)."""
    # Centering and normalizing makes the result independent of an encoder's scale.
    mean = train_features.mean(dim=0)
    train_features = functional.normalize(train_features - mean, dim=1)
    test_features = functional.normalize(test_features - mean, dim=1)
    logits = _compute_linear_probe_logits(train_features, train_labels, test_features, class_count)
    nearest_labels = train_labels[(test_features @ train_features.T).argmax(dim=1).numpy()]
    return FewShotAccuracy(
        compute_top_k_accuracy(logits, test_labels),
        compute_top_k_accuracy(logits, test_labels, k=5),
        np.mean(nearest_labels == test_labels),
    )


def compute_top_k_accuracy(logits: Tensor, labels: NDArray, k: int = 1) -> float:
    """Return the expected top-k accuracy under random tie-breaking. A logit of -inf is wrong."""
    true_logits = logits[np.arange(len(labels)), labels][:, None]
    higher_counts = (logits > true_logits).sum(dim=1)
    tie_counts = (logits == true_logits).sum(dim=1)
    probabilities = ((k - higher_counts) / tie_counts).clamp(0, 1)
    return float((probabilities * true_logits[:, 0].isfinite()).mean())


def _compute_linear_probe_logits(
    train_features: Tensor, train_labels: NDArray, test_features: Tensor, class_count: int
) -> Tensor:
    """Return a logistic regression's logits (N, class_count), with -inf for an unseen class."""
    # Scaling the inputs is equivalent to setting C, which scikit-learn 1.10 deprecates.
    scale = INVERSE_REGULARIZATION**0.5
    model = LogisticRegression(max_iter=300)
    model.fit(scale * train_features.double().numpy(), train_labels)
    weight = torch.from_numpy(model.coef_).float()
    bias = torch.from_numpy(model.intercept_).float()
    model_logits = scale * test_features @ weight.T + bias
    if len(weight) == 1:  # For two classes, scikit-learn fits one logit.
        model_logits = torch.cat([-model_logits, model_logits], dim=1)
    logits = torch.full((len(test_features), class_count), -torch.inf)
    logits[:, model.classes_] = model_logits
    return logits
