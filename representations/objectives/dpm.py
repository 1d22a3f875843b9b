"""Supervised training of deformable part models."""

import torch
from torch import Tensor
from torch.nn import functional

from egoview.core.errors import UsageError
from egoview.core.formatting import format_option
from egoview.representations.encoders.base import ImageSize
from egoview.representations.encoders.pretrained import PretrainedEncoder
from egoview.representations.loading import EncoderLike
from egoview.representations.models.deformable_parts import FEATURES_PER_CLASS, DeformablePartModel
from egoview.representations.motion.clip_motion import ClipMotion
from egoview.representations.objectives.base import StartingPoint
from egoview.representations.objectives.model_specific import ModelSpecificObjective


class DPM(ModelSpecificObjective[DeformablePartModel]):
    """A latent SVM, whose filters and deformation costs are trained by subgradient descent.

    The true class's best configuration must outscore that of every other class by a margin.
    """

    model_class = DeformablePartModel
    sample = None
    rate = 3e-3
    weight_decay = 0.5

    @classmethod
    def starting_point(
        cls, encoder: EncoderLike | None, size: ImageSize, class_count: int
    ) -> StartingPoint:
        if encoder is not None:
            raise UsageError(
                f"dpm trains a part model for each class, so omit {format_option('encoder')}"
            )
        return StartingPoint(DeformablePartModel(size, class_count), None)

    def __init__(self, encoder: PretrainedEncoder, video: ClipMotion) -> None:
        super().__init__(encoder, video)
        assert encoder.classifier is not None
        # The classifier only sums each class's own root and part scores, and learns a bias.
        sum_matrix = torch.eye(len(encoder.classes)).repeat_interleave(FEATURES_PER_CLASS, dim=1)
        encoder.classifier.weight.requires_grad_(False).copy_(sum_matrix)

    def label_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the multiclass hinge loss with a margin of 1."""
        scores_with_margin = 1 - functional.one_hot(labels, logits.shape[1]) + logits.float()
        return (scores_with_margin.amax(dim=1) - logits.gather(1, labels[:, None])[:, 0]).mean()
