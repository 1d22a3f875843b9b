"""Jayaraman and Grauman, "Slow and Steady Feature Analysis" (CVPR 2016)."""

import torch
from torch import Tensor

from egoview.representations.objectives.base import Objective
from egoview.representations.objectives.batch import Batch
from egoview.representations.objectives.contrastive import compute_pair_loss


class SlowAndSteady(Objective):
    """The paper's R2 + λ' R3, which penalize the features' first and second differences in time.

    R3 compares z_l - z_m with z_m - z_n, which is equivalent to comparing 2 z_m - z_l with z_n. In
    a negative triplet, frame n is from a distant sample.

    Attributes:
        negative_weight: The weight of the negatives in both contrastive losses.
        steadiness_weight: λ', the weight of R3.
    """

    sample = "triplet"
    seconds = 1.2
    negative_weight = 5.0
    steadiness_weight = 0.3

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        first, second, third = batch.features.unbind(1)
        pair_losses = [
            compute_pair_loss(anchors, positives, batch.far, self.negative_weight)
            for anchors, positives in ((first, second), (second, third), (third, first))
        ]
        slowness_loss = torch.stack(pair_losses).mean()
        extrapolated = 2 * second - first
        steadiness_loss = compute_pair_loss(extrapolated, third, batch.far, self.negative_weight)
        return {"slow": slowness_loss, "steady": self.steadiness_weight * steadiness_loss}
