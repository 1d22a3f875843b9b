"""Dictionary learning, which alternates solving for the codes with a gradient step on the atoms."""

import numpy as np
import torch
from torch import Tensor

from egoview.core.arrays import NDArray, ceil_divide
from egoview.core.runtime.devices import use_mixed_precision
from egoview.representations.models.sparse_dictionaries import (
    ConvolutionalDictionary,
    PatchDictionary,
    PredictiveDictionary,
)
from egoview.representations.objectives.batch import Batch
from egoview.representations.objectives.model_specific import ModelSpecificObjective

MAX_CROP_SIDE = 24
"""Each step trains on a random crop of at most this many pixels per side."""
BATCH_SIZE_DIVISOR = 4
"""Each image holds many patches, so a step needs fewer images than other methods do."""


class SparseCoding(ModelSpecificObjective[PatchDictionary]):
    """Minimizes the lasso cost of image patches, averaged over the pixel values."""

    model_class = PatchDictionary
    rate = 1e-2

    def draw(self, rng: np.random.Generator, count: int) -> NDArray:
        return super().draw(rng, ceil_divide(count, BATCH_SIZE_DIVISOR))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        model = self.model
        stride = model.synthesis_stride
        with use_mixed_precision(batch.images.device, enabled=False):
            signal = model.contrast(model.resize_images(batch.images[:, 0])).normalized
            for axis in (2, 3):
                crop_side = min(MAX_CROP_SIDE, signal.shape[axis] // stride * stride)
                start = int(torch.randint(signal.shape[axis] - crop_side + 1, ()))
                signal = signal.narrow(axis, start, crop_side)
            codes, extra_losses = self.compute_codes(signal)
            residuals = signal - model.synthesize_signal(codes, stride)
        sparsity_loss = model.l1_weight * codes.abs().sum() / signal.numel()
        return {
            "reconstruction": residuals.square().mean() / 2,
            "sparsity": sparsity_loss,
            **extra_losses,
        }

    def compute_codes(self, signal: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the optimal codes of `signal` (N, 3, H, W), and any additional loss terms."""
        return self.model.solve_lasso(signal, self.model.synthesis_stride), {}

    def after_step(self) -> None:
        self.model.normalize_dictionary()


class PSD(SparseCoding):
    """Predictive sparse decomposition: the codes and a feed-forward prediction of them converge."""

    model_class = PredictiveDictionary
    model: PredictiveDictionary

    def compute_codes(self, signal: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        stride = self.model.synthesis_stride
        predicted_codes = self.model.predict_codes(signal, stride)
        codes = self.model.solve_lasso(signal, stride, prior=predicted_codes.detach())
        return codes, {"prediction": (predicted_codes - codes).square().sum() / 2 / signal.numel()}


class Deconv(SparseCoding):
    """Sparse coding of whole images with a convolutional dictionary."""

    model_class = ConvolutionalDictionary
