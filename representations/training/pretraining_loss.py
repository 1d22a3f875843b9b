"""The module that the training loop optimizes: an objective, and an optional classifier."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from egoview.core.errors import UsageError
from egoview.core.tensors import copy_to_device
from egoview.core.training.optimization import Losses
from egoview.representations.encoders.finetuning import set_frozen_layers_to_eval
from egoview.representations.objectives.base import Objective
from egoview.representations.objectives.batch import Batch
from egoview.representations.objectives.window_sampler import compute_negative_mask
from egoview.representations.training.batch_sampler import PretrainingBatch
from egoview.representations.training.collapse import (
    FeatureDiversity,
    measure_feature_diversity,
    require_no_collapse,
)


class PretrainingLoss(nn.Module):
    """Computes the objective's losses on the video frames, and the classifier's on labeled images.

    Both kinds of image go through the encoder in one batch. Otherwise its BatchNorm statistics
    would fit neither.
    """

    def __init__(self, objective: Objective) -> None:
        super().__init__()
        self.objective = objective
        self._images = torch.zeros(0)
        self._cached_features: Tensor | None = None
        self._initial_diversity: FeatureDiversity | None = None

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        set_frozen_layers_to_eval(self.objective.encoder)
        return self

    def get_extra_state(self) -> tuple[float, ...] | None:
        # A plain tuple, because checkpoints are loaded with `weights_only`.
        return None if self._initial_diversity is None else tuple(self._initial_diversity)

    def set_extra_state(self, state: tuple[float, ...] | None) -> None:
        self._initial_diversity = FeatureDiversity(*state) if state else None

    def forward(self, batch: PretrainingBatch) -> Losses:
        encoder = self.objective.encoder
        self._images = batch.images
        self._cached_features = None
        video_frame_count = batch.frame_indices.size
        terms = self._compute_objective_losses(batch) if video_frame_count else {}
        metrics = {}
        if encoder.classifier and len(batch.labels):
            logits = encoder.classify(self._encode_batch()[video_frame_count:])
            label_loss = self.objective.label_loss(logits, batch.labels)
            terms["class"] = self.objective.label_weight * label_loss
            metrics["accuracy"] = (logits.argmax(dim=1) == batch.labels).float().mean()
        if self._initial_diversity is None and self.objective.may_collapse:
            self._initial_diversity = self._measure_diversity()
        return Losses(terms, metrics)

    def check_collapse(self) -> dict[str, float]:
        """Return the last batch's effective rank as a metric, or raise `TrainingError`."""
        assert self._initial_diversity is not None
        diversity = self._measure_diversity()
        require_no_collapse(self._initial_diversity, diversity)
        return {"effective_rank": diversity.effective_rank}

    def _encode_batch(self) -> Tensor:
        """Return the features of the current batch. The encoder runs at most once per step."""
        if self._cached_features is None:
            self._cached_features = self.objective.encoder(self._images)
        return self._cached_features

    def _measure_diversity(self) -> FeatureDiversity:
        with torch.no_grad():
            # Early in training, BatchNorm's running statistics would make any features look alike.
            self.train()
            features = self._encode_batch()
        return measure_feature_diversity(features)

    def _compute_objective_losses(self, batch: PretrainingBatch) -> dict[str, Tensor]:
        terms = self.objective(self._build_objective_batch(batch))
        values = terms.values() if isinstance(terms, Mapping) else ()
        if not values or not all(isinstance(value, Tensor) and value.ndim == 0 for value in values):
            raise UsageError(
                f"{type(self.objective).__name__}.forward must return its loss terms by name, "
                'each a scalar tensor, as in {"slow": loss}'
            )
        return dict(terms)

    def _build_objective_batch(self, batch: PretrainingBatch) -> Batch:
        video = self.objective.video
        windows = batch.frame_indices
        device = batch.images.device

        def group_by_window(values: Tensor) -> Tensor:
            """Drop the labeled images' rows, and reshape (B * T, ...) to (B, T, ...)."""
            return values[: windows.size].unflatten(0, windows.shape)

        is_known = video.known[windows].all(axis=1)
        motion = None
        if self.objective.motion:
            batch_size, length = windows.shape
            scaled_motion = np.zeros((batch_size, length - 1, len(video.scale)), np.float32)
            known_motion = video.motion(windows[is_known, :-1], windows[is_known, 1:])
            scaled_motion[is_known] = known_motion / video.scale
            motion = copy_to_device(scaled_motion, device)
        return Batch(
            images=group_by_window(batch.images),
            frames=windows,
            motion=motion,
            known=copy_to_device(is_known, device),
            crops=group_by_window(batch.crops),
            far=copy_to_device(compute_negative_mask(video, windows, self.objective.gap), device),
            _compute_features=lambda: group_by_window(self._encode_batch()),
        )
