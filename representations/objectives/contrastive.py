"""The contrastive loss of Hadsell, Chopra and LeCun (CVPR 2006), in its unsquared form."""

import torch
from torch import Tensor

MARGIN = 1.0
NEGATIVE_COUNT = 4
"""The number of other samples in the batch that are candidate negatives of each anchor."""


def compute_contrastive_loss(
    positive_distances: Tensor,
    negative_distances: Tensor,
    negative_mask: Tensor,
    negative_weight: float,
) -> Tensor:
    """Return the mean positive distance plus the weighted mean of max(MARGIN - negative, 0).

    Only the `negative_distances` at which the bool `negative_mask` is true are counted.
    """
    hinge_losses = (MARGIN - negative_distances).relu() * negative_mask
    positive_loss = positive_distances.mean()
    return positive_loss + negative_weight * hinge_losses.sum() / negative_mask.sum().clamp_min(1)


def compute_pair_loss(
    anchors: Tensor,
    positives: Tensor,
    negative_mask: Tensor,
    negative_weight: float,
    norm_order: int = 2,
) -> Tensor:
    """Return the contrastive loss of paired features, with other pairs' positives as negatives.

    Args:
        anchors: (B, D).
        positives: (B, D) the features that each anchor should be close to.
        negative_mask: (B, B) bool, whether two samples may be negatives: `Batch.far`.
        negative_weight: The weight of the negatives' hinge loss.
        norm_order: 2 for the Euclidean distance, or 1 for the L1 distance.
    """
    batch_size, dim = anchors.shape
    anchor_indices = torch.arange(batch_size, device=anchors.device)
    # Shift 0 pairs each anchor with its positive, and the other shifts with its negatives.
    shifts = torch.arange(NEGATIVE_COUNT + 1, device=anchors.device)
    partner_indices = (anchor_indices + shifts[:, None]) % batch_size
    partners = torch.stack([positives.roll(-shift, 0) for shift in range(NEGATIVE_COUNT + 1)])
    distances = torch.linalg.vector_norm(anchors - partners, norm_order, dim=2)
    # L1 distances grow faster with the dimension, and one margin must suit both norms.
    distances = distances * dim ** (1 / 2 - 1 / norm_order)
    is_negative = negative_mask[anchor_indices, partner_indices[1:]]
    return compute_contrastive_loss(distances[0], distances[1:], is_negative, negative_weight)
