"""Temporal coherence: frames that are close in time have similar features."""

from torch import Tensor

from egoview.representations.objectives.base import Objective
from egoview.representations.objectives.batch import Batch
from egoview.representations.objectives.contrastive import compute_pair_loss


class DrLIM(Objective):
    """The contrastive loss, with temporal neighbors as the positive pairs.

    Hadsell, Chopra and LeCun, "Dimensionality Reduction by Learning an Invariant Mapping"
    (CVPR 2006).

    Attributes:
        negative_weight: The weight of the negatives in the contrastive loss.
        norm_order: The order of the norm that measures distances.
    """

    seconds = 2.4
    negative_weight = 4.0
    norm_order = 2

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        first, second = batch.features.unbind(1)
        loss = compute_pair_loss(first, second, batch.far, self.negative_weight, self.norm_order)
        return {"slow": loss}


class TemporalCoherence(DrLIM):
    """`DrLIM` with the L1 distance.

    Mobahi, Collobert and Weston, "Deep Learning from Temporal Coherence in Video" (ICML 2009).
    """

    norm_order = 1
