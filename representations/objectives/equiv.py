"""Ego-motion equivariance with one affine map per motion pattern.

Jayaraman and Grauman, "Learning Image Representations Tied to Ego-Motion" (ICCV 2015).
"""

import numpy as np
from torch import Tensor

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.formatting import format_option
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.tensors import copy_to_device
from egoview.representations.encoders.motion_models import AffineMotionModel
from egoview.representations.encoders.pretrained import PretrainedEncoder
from egoview.representations.motion.clip_motion import ClipMotion
from egoview.representations.motion.motion_patterns import find_motion_patterns, format_motion
from egoview.representations.objectives.base import Objective
from egoview.representations.objectives.batch import Batch
from egoview.representations.objectives.contrastive import (
    compute_contrastive_loss,
    compute_pair_loss,
)

logger = get_logger(__name__)


class Equiv(Objective):
    """Learns an affine map M_g for each motion pattern g, such that z(gx) is close to M_g z(x).

    For each map, the pairs that match its pattern are positives, and all others are negatives.

    Attributes:
        negative_weight: The weight of the negatives in the contrastive loss.
        matched_fraction: The fraction of a batch that is sampled from the pairs that match a
            pattern. The rest is sampled from all pairs.
        maps: The maps M_g, which only training uses.
    """

    motion = True
    negative_weight = 3.0
    matched_fraction = 0.75

    def __init__(self, encoder: PretrainedEncoder, video: ClipMotion) -> None:
        super().__init__(encoder, video)
        self.patterns, pairs, _ = find_motion_patterns(video)
        if not len(self.patterns):
            raise DataError(
                f"{video.clips.title}: its motions cancel out, so they form no pattern. Set "
                f"{format_option('patterns')}, or use {format_option('method', 'equisteady')}, "
                "which needs none."
            )
        descriptions = [format_motion(motion, video) for motion in self.patterns.motions]
        logger.info("Patterns: %s", "; ".join(descriptions))
        pattern_indices, _ = self.patterns.match_motions(pairs.motions)
        self._matched_pairs = np.c_[pairs.first, pairs.second][pattern_indices >= 0]
        self.maps = AffineMotionModel(encoder.dim, len(video.scale), len(self.patterns))

    def draw(self, rng: np.random.Generator, count: int) -> NDArray:
        matched_pairs = rng.choice(self._matched_pairs, round(self.matched_fraction * count))
        return np.vstack([matched_pairs, super().draw(rng, count - len(matched_pairs))])

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        first, second = batch.features.unbind(1)
        pattern_indices, _ = self.patterns.match_motions(self.video.motion(*batch.frames.T))
        # (patterns, B), as are the distances.
        is_positive = pattern_indices == np.arange(len(self.patterns))[:, None]
        positive_indices = copy_to_device(np.flatnonzero(is_positive), first.device)
        negative_mask = copy_to_device(~is_positive, first.device)
        distances = (self.maps.apply_all_patterns(first) - second).norm(dim=2)
        loss = compute_contrastive_loss(
            distances.flatten()[positive_indices], distances, negative_mask, self.negative_weight
        )
        return {"equivariant": loss}


class EquivDrLIM(Equiv):
    """`Equiv`, plus DrLIM's slowness loss on the same pairs.

    Attributes:
        slowness_weight: The weight of the slowness loss. With a larger one the features become
            DrLIM's, and the maps only translate them by the margin.
        slowness_negative_weight: The weight of the negatives within the slowness loss.
    """

    seconds = 2.4
    negative_weight = 1.0
    slowness_weight = 1.0
    slowness_negative_weight = 3.0

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        first, second = batch.features.unbind(1)
        slowness_loss = compute_pair_loss(first, second, batch.far, self.slowness_negative_weight)
        return {**super().forward(batch), "slow": self.slowness_weight * slowness_loss}
