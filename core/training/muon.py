"""The Muon optimizer (Jordan et al., 2024): momentum with an orthogonalized update for matrices.

`torch.optim.Muon` rejects convolution weights, and uses bfloat16 even on CPUs that emulate it.
"""

import torch
from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
MIN_MATRIX_SIDE = 64
"""Narrower matrices, such as a first layer or a classifier, train better with AdamW."""


def is_muon_parameter(parameter: Tensor) -> bool:
    """Return whether `parameter`, flattened to a matrix, is large enough for Muon."""
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= MIN_MATRIX_SIDE


def _compute_iteration_matrix(gram: Tensor) -> Tensor:
    """Return aI + bG + cG², by which one Newton-Schulz iteration multiplies X, for G = X Xᵀ."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    iteration_matrix = torch.addmm(gram, gram, gram, beta=b, alpha=c)
    iteration_matrix.diagonal().add_(a)
    return iteration_matrix


def orthogonalize(matrix: Tensor, singular_value: float | Tensor = 1.0) -> Tensor:
    """Return `matrix` with all but its smallest singular values moved near `singular_value`.

    It runs four Newton-Schulz iterations in two pairs. Each pair is combined on the small Gram
    matrix, which halves the large products. Longer groups would amplify bfloat16 rounding errors.
    """
    if len(matrix) > matrix.shape[1]:
        return orthogonalize(matrix.T, singular_value).T
    for is_first_pair in (True, False):
        gram = matrix @ matrix.T
        scale = singular_value
        if is_first_pair:
            squared_norm = gram.diagonal().float().sum() + 1e-14
            gram = gram / squared_norm
            scale = squared_norm.rsqrt()
        first_iteration = _compute_iteration_matrix(gram)
        second_iteration = _compute_iteration_matrix(first_iteration @ gram @ first_iteration)
        matrix = (second_iteration @ first_iteration * scale) @ matrix
    return matrix


class Muon(torch.optim.Optimizer):
    """Muon with Nesterov momentum and decoupled weight decay. Call `step` under autocast for speed.

    Args:
        param_groups: Each has "params", "weight_decay" and "lr", which may be a tensor.
    """

    def __init__(self, param_groups: list[dict[str, object]]) -> None:
        super().__init__(param_groups, {})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                # In the channels-last layout, flattening a convolution's weight copies nothing.
                direction = weight.grad.lerp(momentum, MOMENTUM).movedim(1, -1)
                matrix = direction.flatten(1)
                if torch.is_autocast_enabled(matrix.device.type):  # Cast once, not per product.
                    matrix = matrix.to(torch.get_autocast_dtype(matrix.device.type))
                update = orthogonalize(matrix, group["lr"]).reshape(direction.shape).movedim(-1, 1)
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update)
