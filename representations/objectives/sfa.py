"""Wiskott and Sejnowski, "Slow Feature Analysis" (Neural Computation, 2002)."""

import torch

from egoview.representations.objectives.base import Objective

MAX_PAIR_COUNT = 20_000
SINGULAR_VALUE_TOLERANCE = 1e-4
"""A direction whose singular value is below this fraction of the largest is rounding error."""


class LinearSFA(Objective):
    """Finds the slowest uncorrelated, unit-variance linear functions of the network's features.

    The network is not trained, and by default it is the raw pixels. The generalized eigenproblem
    is solved by whitening first.

    Attributes:
        component_count: Only this many principal components are whitened, because among thousands
            of pixels some noise is always slow by chance.
    """

    default_encoder = "pixels"
    component_count = 256
    dim = 32

    def solve(self) -> bool:
        encoder = self.encoder
        first, second = self.network_features(MAX_PAIR_COUNT).unbind(1)
        mean = (first.mean(dim=0) + second.mean(dim=0)) / 2
        centered = torch.cat([first, second]).sub_(mean)
        rank = min(self.component_count, *centered.shape)
        _, singular_values, axes = torch.svd_lowrank(centered, rank, niter=3)
        keep_mask = singular_values > SINGULAR_VALUE_TOLERANCE * singular_values[0]
        whitening = axes[:, keep_mask] / singular_values[keep_mask] * len(centered) ** 0.5
        differences = ((second - first) @ whitening).double()
        _, eigenvectors = torch.linalg.eigh(differences.T @ differences)
        slowest_axes = eigenvectors[:, : encoder.dim].float()
        weight = torch.zeros(encoder.dim, len(mean))
        weight[: slowest_axes.shape[1]] = (whitening @ slowest_axes).T
        encoder.head.load_state_dict({"weight": weight, "bias": -weight @ mean})
        return True
