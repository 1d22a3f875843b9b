"""Sparse-coding dictionaries, which represent an image as a sum of a few atoms."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from egoview.core.arrays import ceil_divide
from egoview.core.runtime.devices import use_mixed_precision
from egoview.representations.encoders.base import (
    ActivationMaps,
    BuiltInEncoder,
    ImageSize,
    LayerActivations,
)
from egoview.representations.image_filters import LocalContrastNorm, NormalizedMaps, pool_to_grid

LIPSCHITZ_SAFETY_FACTOR = 1.1
"""Power iteration approaches the largest eigenvalue from below, so its estimate is inflated."""


def run_fista(
    gradient_step: Callable[[Tensor], Tensor], codes: Tensor, threshold: float, iteration_count: int
) -> Tensor:
    """Minimize a smooth function plus an L1 penalty by iterative shrinkage-thresholding.

    The momentum is that of Beck and Teboulle (SIAM Journal on Imaging Sciences, 2009).

    Args:
        gradient_step: Takes one gradient descent step on the smooth function.
        codes: The initial solution.
        threshold: The step size times the weight of the L1 penalty.
        iteration_count: The number of iterations.
    """
    extrapolated_codes = codes
    for iteration in range(iteration_count):
        previous_codes = codes
        codes = functional.softshrink(gradient_step(extrapolated_codes), threshold)
        extrapolated_codes = torch.lerp(codes, previous_codes, -iteration / (iteration + 3))
    return codes


class PatchDictionary(BuiltInEncoder):
    """Sparse coding of image patches.

    Each patch x of the contrast-normalized image has the code z that minimizes
    ½ |x - D z|² + l1_weight |z|₁. The features are the square roots of the mean |z| on a grid.

    Olshausen and Field, "Emergence of Simple-Cell Receptive Field Properties by Learning a Sparse
    Code for Natural Images" (Nature, 1996).

    Attributes:
        dictionary: (atom_count, 3, atom_size, atom_size) the atoms D, each of unit norm.
        curvature: () the Lipschitz constant, which is the largest eigenvalue of DᵀD. Its inverse
            is the largest stable step size.
        direction: The power-iteration estimate of that eigenvalue's eigenvector.
    """

    name = "patch-dictionary"
    min_input_side = 16
    atom_count = 128
    atom_size = 8
    pooling_grid_size = 4
    l1_weight = 0.7
    iteration_count = 16
    curvature: Tensor
    direction: Tensor

    def __init__(self, size: ImageSize = (32, 32)) -> None:
        super().__init__(size)
        self.dim = self.atom_count * self.pooling_grid_size**2
        self.contrast = LocalContrastNorm(self.input_size)
        self.dictionary = nn.Parameter(
            torch.randn(self.atom_count, 3, self.atom_size, self.atom_size)
        )
        self.register_buffer("curvature", torch.ones(()))
        self.register_buffer("direction", torch.randn(1, self.atom_count, 6, 6))
        with torch.no_grad():
            self.normalize_dictionary(power_iteration_count=30)

    @property
    def encoding_stride(self) -> int:
        """The stride of the patches from which the features are computed."""
        return min(ceil_divide(min(self.input_size) - self.atom_size, 8), self.atom_size)

    @property
    def synthesis_stride(self) -> int:
        """The stride at which the weighted atoms sum to the image."""
        return self.atom_size

    def get_nondifferentiable_parameters(self) -> list[Tensor]:
        return [self.dictionary]

    def normalize_dictionary(self, power_iteration_count: int = 2) -> None:
        """Rescale the atoms to unit norm after an update, and re-estimate `curvature`."""
        unit_atoms = functional.normalize(self.dictionary.flatten(1))
        self.dictionary.copy_(unit_atoms.view_as(self.dictionary))
        apply_gram = self.build_gram_operator()
        for _ in range(power_iteration_count):
            product = apply_gram(self.direction)
            self.curvature.copy_(LIPSCHITZ_SAFETY_FACTOR * product.norm() / self.direction.norm())
            self.direction.copy_(product / product.norm())

    def build_gram_operator(self) -> Callable[[Tensor], Tensor]:
        """Return a function that multiplies codes (N, atom_count, rows, columns) by DᵀD.

        It is one convolution, whose kernel is the inner product of each two atoms at each shift.
        """
        stride = self.synthesis_stride
        overlap = self.atom_size - stride
        kernel = functional.conv2d(self.dictionary, self.dictionary, stride=stride, padding=overlap)
        kernel = kernel.contiguous(memory_format=torch.channels_last)
        return lambda codes: functional.conv2d(codes, kernel, padding=overlap // stride)

    def synthesize_signal(self, codes: Tensor, stride: int) -> Tensor:
        """Return D z, the signal (N, 3, H, W) that codes (N, atom_count, rows, columns) encode."""
        return functional.conv_transpose2d(codes, self.dictionary, stride=stride)

    @torch.no_grad()
    def solve_lasso(self, signal: Tensor, stride: int, prior: Tensor | None = None) -> Tensor:
        """Return the optimal codes (N, atom_count, rows, columns) of `signal` (N, 3, H, W).

        With a `prior`, the term ½ |z - prior|² is added to the cost.
        """
        signal = signal.contiguous(memory_format=torch.channels_last)
        apply_gram = self.build_gram_operator()
        prior_weight = float(prior is not None)
        correlations = functional.conv2d(signal, self.dictionary, stride=stride)
        if prior is not None:
            correlations = correlations + prior
        step_size = 1 / (self.curvature + prior_weight)
        # The iteration runs in units of the threshold, because `softshrink` takes no tensor.
        correlations = correlations / self.l1_weight
        decay = 1 - prior_weight * step_size
        negative_step_size = -step_size

        def gradient_step(codes: Tensor) -> Tensor:
            update = torch.addcmul(correlations, apply_gram(codes), negative_step_size)
            return update.add_(codes) if prior is None else update.addcmul_(codes, decay)

        threshold = self.l1_weight * step_size
        initial_codes = torch.zeros_like(correlations) if prior is None else prior / threshold
        return run_fista(gradient_step, initial_codes, 1.0, self.iteration_count).mul_(threshold)

    def infer_codes(self, signal: Tensor) -> Tensor:
        """Return the codes from which the features of `signal` (N, 3, H, W) are computed."""
        return self.solve_lasso(signal, self.encoding_stride)

    def encode_images(self, images: Tensor) -> tuple[Tensor, NormalizedMaps]:
        """Return codes that cover the whole images, and the images' contrast normalization."""
        with use_mixed_precision(images.device, enabled=False):
            contrast = self.contrast(self.resize_images(images))
            bottom_padding, right_padding = (
                (self.atom_size - side) % self.encoding_stride for side in self.input_size
            )
            signal = functional.pad(contrast.normalized, (0, right_padding, 0, bottom_padding))
            return self.infer_codes(signal), contrast

    def forward(self, images: Tensor) -> Tensor:
        codes, _ = self.encode_images(images)
        return pool_to_grid(codes.abs(), self.pooling_grid_size).add(1e-6).sqrt()

    def reconstruct(self, images: Tensor) -> Tensor:
        """Return the images synthesized from their codes, with their local mean and contrast."""
        codes, (_, mean, scale) = self.encode_images(images)
        stride = self.encoding_stride
        signal = self.synthesize_signal(codes, stride)
        if stride != self.synthesis_stride:
            patches_per_pixel = functional.conv_transpose2d(
                torch.ones_like(codes[:1, :1]),
                signal.new_ones(1, 1, self.atom_size, self.atom_size),
                stride=stride,
            )
            signal = signal / patches_per_pixel
        return mean + scale * signal[:, :, : mean.shape[2], : mean.shape[3]]

    def get_filter_images(self) -> dict[str, Tensor]:
        return {"Dictionary atoms": self.dictionary}

    def compute_activation_maps(self, images: Tensor) -> ActivationMaps:
        codes, _ = self.encode_images(images)
        return {"atoms": LayerActivations(codes, self.atom_size, self.atom_size / 2)}


class PredictiveDictionary(PatchDictionary):
    """Predictive sparse decomposition: g tanh(W x + b) approximates the code without iterating.

    Kavukcuoglu, Ranzato and LeCun, "Fast Inference in Sparse Coding Algorithms with Applications
    to Object Recognition" (2008).

    Attributes:
        filters: The predictor's weights W and bias b.
        gain: (atom_count,) the predictor's gain g.
    """

    name = "predictive-dictionary"
    iteration_count = 8

    def __init__(self, size: ImageSize = (32, 32)) -> None:
        super().__init__(size)
        self.filters = nn.Conv2d(3, self.atom_count, self.atom_size)
        nn.init.normal_(self.filters.weight, std=0.005)
        nn.init.zeros_(cast(Tensor, self.filters.bias))
        self.gain = nn.Parameter(torch.full((self.atom_count,), 4.0))

    def predict_codes(self, signal: Tensor, stride: int) -> Tensor:
        """Return the predicted codes (N, atom_count, rows, columns) of `signal` (N, 3, H, W)."""
        signal = signal.contiguous(memory_format=torch.channels_last)
        preactivation = functional.conv2d(signal, self.filters.weight, self.filters.bias, stride)
        return preactivation.tanh() * self.gain[:, None, None]

    def infer_codes(self, signal: Tensor) -> Tensor:
        return self.predict_codes(signal, self.encoding_stride)

    def get_filter_images(self) -> dict[str, Tensor]:
        return {**super().get_filter_images(), "Predictor filters": self.filters.weight}


class ConvolutionalDictionary(PatchDictionary):
    """Convolutional sparse coding: a deconvolutional network with one layer.

    Overlapping atoms sum to the whole image, so neighboring codes explain each other away and no
    atom needs to be a shifted copy of another.

    Zeiler, Krishnan, Taylor and Fergus, "Deconvolutional Networks" (CVPR 2010).
    """

    name = "convolutional-dictionary"
    atom_count = 32
    atom_size = 6
    pooling_grid_size = 6
    l1_weight = 1.0
    iteration_count = 12
    encoding_stride = 2
    synthesis_stride = 2
