"""The generalized distance transform, which places a part relative to its parent.

Felzenszwalb and Huttenlocher, "Pictorial Structures for Object Recognition" (IJCV 2005).
"""

import torch
from torch import Tensor


def compute_distance_transform(
    scores: Tensor, anchors: tuple[Tensor, Tensor], stiffness: Tensor
) -> Tensor:
    """Return, for each parent position, the maximum of a part's score minus its deformation cost.

    The quadratic cost is separable, so rows and columns are searched in turn. On maps this small,
    exhaustive search is faster than the lower-envelope algorithm, and vectorizes over the batch.

    Args:
        scores: (K, H, W, N) score maps of K parts in N images. The batch axis is last so that the
            inner loops vectorize over it.
        anchors: (K, Y) and (K, X), the row and the column at which a part has zero deformation
            cost, for each row and each column of the parent.
        stiffness: (K, 2) the cost per squared cell of vertical and of horizontal displacement.

    Returns:
        (K, Y, X, N) the best score of each part at each parent position.
    """
    for axis, (axis_anchors, axis_stiffness) in enumerate(
        zip(anchors, stiffness.T, strict=True), start=1
    ):
        coordinates = torch.arange(scores.shape[axis], device=scores.device)[:, None, None]
        costs = axis_stiffness[:, None] * (coordinates - axis_anchors) ** 2
        costs = costs[..., None].unsqueeze(4 - axis)
        score_slices = scores.split(1, dim=axis)
        scores = score_slices[0] - costs[0]
        for score_slice, cost in zip(score_slices[1:], costs[1:], strict=True):
            scores = torch.maximum(scores, score_slice - cost)
    return scores
