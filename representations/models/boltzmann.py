"""Boltzmann machines with Gaussian visible units (the pixels) and binary hidden units."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from egoview.representations.encoders.base import BuiltInEncoder, ImageSize

HIDDEN_DIMS = (512, 256)
MEAN_FIELD_ITERATIONS = 8


def sample_bernoulli(probabilities: Tensor) -> Tensor:
    """Return binary samples with the shape and dtype of `probabilities`."""
    uniform = torch.rand_like(probabilities, dtype=torch.float32)
    return (uniform < probabilities).to(probabilities.dtype)


class RBM(nn.Module):
    """Smolensky's restricted Boltzmann machine, with the energy -vᵀWh - aᵀv - bᵀh.

    Gaussian visible units have variance 1, and add ½ |v|² to the energy.

    Attributes:
        up: The visible-to-hidden layer. It holds the weights W and the hidden bias b.
        visible_bias: (visible_dim,) the bias a.
    """

    def __init__(self, visible_dim: int, hidden_dim: int, is_gaussian: bool) -> None:
        super().__init__()
        self.is_gaussian = is_gaussian
        self.up = nn.Linear(visible_dim, hidden_dim)
        self.visible_bias = nn.Parameter(torch.zeros(visible_dim))
        nn.init.normal_(self.up.weight, std=0.5 / visible_dim**0.5)
        nn.init.constant_(self.up.bias, -1.0)

    def forward(self, visible: Tensor) -> Tensor:
        """Return the activation probability of each hidden unit, (N, hidden_dim)."""
        return self.up(visible).sigmoid()

    def compute_visible_mean(self, hidden: Tensor) -> Tensor:
        """Return the conditional mean of each visible unit, (N, visible_dim)."""
        preactivation = hidden @ self.up.weight + self.visible_bias
        return preactivation if self.is_gaussian else preactivation.sigmoid()

    def compute_energy(self, visible: Tensor, hidden: Tensor) -> Tensor:
        """Return the energy (N,) of states, or the mean energy of independent units' means."""
        interaction = (self.up(visible).float() * hidden).sum(dim=1)
        return self._compute_visible_energy(visible) - interaction

    def compute_free_energy(self, visible: Tensor) -> Tensor:
        """Return -log of the sum of exp(-energy) over all hidden states, (N,)."""
        visible_energy = self._compute_visible_energy(visible)
        return visible_energy - functional.softplus(self.up(visible).float()).sum(dim=1)

    def _compute_visible_energy(self, visible: Tensor) -> Tensor:
        visible = visible.float()
        return (visible * (self.is_gaussian * visible / 2 - self.visible_bias)).sum(dim=1)


class DeepBeliefNetwork(BuiltInEncoder):
    """A stack of RBMs, whose features are the top layer's probabilities after one upward pass.

    Hinton, Osindero and Teh, "A Fast Learning Algorithm for Deep Belief Nets" (2006).

    Attributes:
        layer_dims: The number of units in each layer, starting with the pixels.
        rbms: The RBMs from bottom to top. `blocks` registers them as submodules.
        mean: (3 * H * W,) the mean of each pixel value.
        spread: () the standard deviation of the centered pixel values.
    """

    name = "belief-network"
    dim = HIDDEN_DIMS[-1]
    mean: Tensor
    spread: Tensor

    def __init__(self, size: ImageSize = (32, 32)) -> None:
        super().__init__(size)
        self.layer_dims = [3 * self.input_pixels, *HIDDEN_DIMS]
        self.rbms = [
            RBM(visible_dim, hidden_dim, is_gaussian=depth == 0)
            for depth, (visible_dim, hidden_dim) in enumerate(pairwise(self.layer_dims))
        ]
        self.blocks = nn.Sequential(*self.rbms)
        self.register_buffer("mean", torch.full(self.layer_dims[:1], 0.5))
        self.register_buffer("spread", torch.tensor(0.25))

    def fit_normalization(self, images: Tensor) -> None:
        """Set `mean` and `spread` from a sample of images (N, 3, H, W)."""
        pixels = self.resize_images(images).flatten(1)
        self.mean.copy_(pixels.mean(dim=0))
        self.spread.copy_((pixels - self.mean).std().clamp_min(1 / 255))

    def convert_to_visible(self, images: Tensor) -> Tensor:
        """Return the standardized pixels (N, 3 * H * W) that are the visible units' states."""
        return (self.resize_images(images).flatten(1) - self.mean) / self.spread

    def convert_to_images(self, visible: Tensor) -> Tensor:
        """Invert `convert_to_visible`."""
        return (self.mean + self.spread * visible).unflatten(1, (3, *self.input_size))

    def forward(self, images: Tensor) -> Tensor:
        return self.blocks(self.convert_to_visible(images))

    def reconstruct(self, images: Tensor) -> Tensor:
        """Return the images (N, 3, H, W) after one upward and one downward pass."""
        activations = self(images)
        for rbm in reversed(self.rbms):
            activations = rbm.compute_visible_mean(activations)
        return self.convert_to_images(activations)


class DeepBoltzmannMachine(DeepBeliefNetwork):
    """Two RBMs whose energies are summed, so the middle layer gets input from both sides.

    The features are the means of both hidden layers, by mean-field inference.
    Salakhutdinov and Hinton, "Deep Boltzmann Machines" (AISTATS 2009).

    Attributes:
        needs_bias_correction: Whether the RBMs were trained separately, so that the middle
            layer's bias must be corrected before joint training.
    """

    name = "deep-boltzmann-machine"
    dim = sum(HIDDEN_DIMS)
    needs_bias_correction = False

    def compute_middle_probabilities(self, bottom_up_input: Tensor, top: Tensor) -> Tensor:
        """Return the middle layer's probabilities, given its inputs from below and above."""
        upper_rbm = self.rbms[1]
        return (bottom_up_input + top @ upper_rbm.up.weight + upper_rbm.visible_bias).sigmoid()

    def infer_mean_field(
        self, visible: Tensor, iteration_count: int = MEAN_FIELD_ITERATIONS
    ) -> tuple[Tensor, Tensor]:
        """Return the approximate posterior means of the middle layer and the top layer."""
        lower_rbm, upper_rbm = self.rbms
        bottom_up_input = lower_rbm.up(visible)
        middle = bottom_up_input.sigmoid()
        top = upper_rbm(middle)
        for _ in range(iteration_count):
            middle = self.compute_middle_probabilities(bottom_up_input, top)
            top = upper_rbm(middle)
        return middle, top

    def compute_energy(self, visible: Tensor, middle: Tensor, top: Tensor) -> Tensor:
        """Return the energy (N,) of a joint state of the three layers."""
        lower_rbm, upper_rbm = self.rbms
        return lower_rbm.compute_energy(visible, middle) + upper_rbm.compute_energy(middle, top)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.infer_mean_field(self.convert_to_visible(images)), dim=1)

    def reconstruct(self, images: Tensor) -> Tensor:
        """Return the images (N, 3, H, W) that the middle layer's posterior mean generates."""
        middle, _ = self.infer_mean_field(self.convert_to_visible(images))
        return self.convert_to_images(self.rbms[0].compute_visible_mean(middle))
