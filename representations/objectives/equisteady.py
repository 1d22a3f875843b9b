"""egoview's own method: some features are invariant along a clip, and the rest equivariant."""

import torch
from torch import Tensor
from torch.nn import functional

from egoview.core.runtime.logging_setup import get_logger
from egoview.representations.encoders.motion_models import RotationMotionModel, rotate_feature_pairs
from egoview.representations.encoders.pretrained import PretrainedEncoder
from egoview.representations.motion.clip_motion import ClipMotion
from egoview.representations.objectives.base import Objective
from egoview.representations.objectives.batch import Batch

logger = get_logger(__name__)

MAX_INITIAL_RATE_STD = 0.15
"""The largest standard deviation of a plane's initial rotation rate, in radians per frame."""
CROP_GAIN = 10.0
"""Scales the crop parameters, which are so small that their rates would be learned slowly."""
CROP_PARAMETER_COUNT = 3


class EquiSteady(Objective):
    """Two contrastive losses (InfoNCE; van den Oord et al., 2018), on two parts of the features.

    The invariant part discriminates the frames of its own window from those of other scenes. Its
    high temperature lets similar scenes stay close. The equivariant part is rotated by a
    `RotationMotionModel`, and must then discriminate the frame that the motion leads to from the
    same scene at other poses. The random crop is modeled as additional motion, so that augmentation
    does not make the features invariant to pose.

    Frames with no poses or commands train only the invariant part.

    Attributes:
        equivariant_norm: The L2 norm of the equivariant part. That of the invariant part is 1.
        invariant_temperature: The InfoNCE temperature of the invariant part.
        equivariant_temperature: The InfoNCE temperature of the equivariant part.
        decorrelation_weight: The weight of the variance and covariance terms of VICReg (Bardes et
            al., 2022), on the invariant part.
        maps: The motion model of the ego-motion, which the encoder keeps.
        crops: The motion model of the crop parameters, which only training uses.
    """

    sample = "window"
    window = 6
    equivariant_norm = 0.5
    invariant_temperature = 0.4
    equivariant_temperature = 0.1
    decorrelation_weight = 0.1

    def __init__(self, encoder: PretrainedEncoder, video: ClipMotion) -> None:
        longest_segment_length = video.ahead.max() + 1
        self.window = int(min(self.window, max(longest_segment_length, 2)))
        super().__init__(encoder, video)
        # Set after the sampler is built, so that windows also cover frames with unknown motion.
        self.motion = bool(video.motion_names)
        if not self.motion:
            logger.warning(
                "There are no poses or commands, so only invariant features are learned."
            )
            encoder.split_features({"invariant": (encoder.dim, 1.0)})
            return
        video.require_motion(encoder.method)
        plane_count = encoder.dim // 8
        equivariant_dim = 2 * plane_count
        encoder.split_features(
            {
                "invariant": (encoder.dim - equivariant_dim, 1.0),
                "equivariant": (equivariant_dim, self.equivariant_norm),
            }
        )
        self.maps = RotationMotionModel(equivariant_dim, len(video.scale))
        rate_stds = MAX_INITIAL_RATE_STD * torch.logspace(-1, 0, plane_count)
        with torch.no_grad():
            self.maps.rates.normal_().mul_(rate_stds)
        self.crops = RotationMotionModel(equivariant_dim, CROP_PARAMETER_COUNT)
        encoder.set_motion_model(self.maps, video.motion_names, video.scale)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        part_dims = [columns.stop - columns.start for columns in self.encoder.parts.values()]
        parts = dict(zip(self.encoder.parts, batch.features.split(part_dims, dim=2), strict=True))
        # These matrix products are too small to repay the conversion to bfloat16.
        with torch.autocast(batch.far.device.type, enabled=False):
            return self._compute_losses(parts, batch)

    def _compute_losses(self, parts: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
        invariant_features = parts["invariant"]
        losses = {"invariant": self.compute_invariance_loss(invariant_features, batch.far)}
        decorrelation_loss = compute_decorrelation_loss(invariant_features.flatten(0, 1))
        losses["decorrelation"] = self.decorrelation_weight * decorrelation_loss
        if batch.motion is not None:
            # (B, T, K) the motion from each window's first frame.
            poses = functional.pad(batch.motion.cumsum(dim=1), (0, 0, 1, 0))
            motion_angles = self.maps.compute_angles(poses)
            angles = motion_angles + self.crops.compute_angles(CROP_GAIN * batch.crops)
            unit_features = parts["equivariant"] / self.equivariant_norm
            losses["equivariant"] = self.compute_equivariance_loss(
                unit_features, angles, batch.known
            )
        return losses

    def compute_invariance_loss(self, features: Tensor, negative_mask: Tensor) -> Tensor:
        """Return InfoNCE with a window's other frames as positives, and far windows as negatives.

        Args:
            features: (B, T, D) of unit norm.
            negative_mask: (B, B) bool.
        """
        batch_size, length, _ = features.shape
        scaled_features = features / self.invariant_temperature
        positive_logits = scaled_features @ features.mT
        all_logits = scaled_features.flatten(0, 1) @ features.flatten(0, 1).T
        # The logits are scaled cosines, so their exponentials cannot overflow.
        window_sums = all_logits.exp().view(batch_size, length, batch_size, length).sum(dim=3)
        negative_logsumexp = ((window_sums * negative_mask[:, None]).sum(dim=2) + 1e-12).log()
        losses = functional.softplus(negative_logsumexp[..., None] - positive_logits)
        return _average_off_diagonal(losses)

    def compute_equivariance_loss(
        self, features: Tensor, angles: Tensor, is_motion_known: Tensor
    ) -> Tensor:
        """Return InfoNCE of each frame's prediction of another, against the rest of its window.

        Args:
            features: (B, T, D) of unit norm.
            angles: (B, T, D / 2) the rotation of each frame's pose, in radians.
            is_motion_known: (B,) bool. The other windows contribute zero.
        """
        batch_size, length, _ = features.shape
        # predictions[b, i, j] predicts frame j from frame i, and is compared with each frame k.
        predictions = rotate_feature_pairs(
            features[:, :, None], angles[:, None] - angles[:, :, None]
        )
        logits = predictions.flatten(1, 2) @ features.mT / self.equivariant_temperature
        log_probabilities = logits.view(batch_size, length, length, length).log_softmax(dim=3)
        losses = -log_probabilities.diagonal(dim1=2, dim2=3)
        return _average_off_diagonal(losses * is_motion_known[:, None, None])


def compute_decorrelation_loss(features: Tensor) -> Tensor:
    """Return VICReg's covariance term plus its variance term, for unit-norm `features` (N, D)."""
    centered = (features - features.mean(dim=0)) * features.shape[1] ** 0.5
    covariance = centered.T @ centered / len(centered)
    variances = covariance.diagonal()
    covariance_loss = (covariance.square().sum() - variances.square().sum()) / len(variances)
    variance_loss = (1 - (variances + 1e-4).sqrt()).relu().mean()
    return covariance_loss + variance_loss


def _average_off_diagonal(losses: Tensor) -> Tensor:
    """Return the mean of `losses` (B, T, T) over all pairs of different frames."""
    batch_size, length, _ = losses.shape
    total = losses.sum() - losses.diagonal(dim1=1, dim2=2).sum()
    return total / (batch_size * length * (length - 1))
