"""Effective rank: the number of dimensions that features use (Roy and Vetterli, 2007)."""

import torch
from torch import Tensor


def compute_effective_rank(features: Tensor) -> float:
    """Return exp(entropy) of the normalized singular values of the centered `features` (N, D).

    Constant features have an effective rank of 0.
    """
    features = features.cpu().double()
    singular_values = torch.linalg.svdvals(features - features.mean(dim=0))
    if singular_values[0] <= 1e-6 * features.norm():
        return 0.0
    return float(torch.special.entr(singular_values / singular_values.sum()).sum().exp())
