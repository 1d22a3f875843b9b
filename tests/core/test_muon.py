"""The Muon optimizer."""

import pytest
import torch

from egoview.core.training.muon import Muon, orthogonalize


def test_orthogonalize_keeps_singular_vectors_and_equalizes_singular_values():
    torch.manual_seed(0)
    matrix = torch.randn(48, 16) * torch.linspace(0.2, 2, 16)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    projected = left.T @ orthogonalize(matrix) @ right.T
    singular_values = projected.diag()
    torch.testing.assert_close(projected, singular_values.diag(), atol=1e-4, rtol=0)
    assert singular_values.min() > 0.6
    assert singular_values.max() < 1.3


def test_muon_fits_convolution_weight():
    torch.manual_seed(0)
    weight, target = torch.zeros(8, 4, 3, 3, requires_grad=True), torch.randn(8, 4, 3, 3) / 6
    optimizer = Muon([{"params": [weight], "lr": 0.02, "weight_decay": 0}])
    for _ in range(150):
        optimizer.zero_grad()
        (weight - target).square().sum().backward()
        optimizer.step()
    assert (weight - target).norm() < 0.1 * target.norm()


@pytest.mark.parametrize("rank", [1, 8, 64])
def test_orthogonalize_in_bfloat16_matches_scalar_iteration(rank):
    torch.manual_seed(0)
    matrix = torch.randn(64, rank) @ torch.randn(rank, 500) + 0.1 * torch.randn(64, 500)
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(4):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = left * values @ right
    assert (orthogonalize(matrix.bfloat16(), 0.5) * 2 - expected).norm() < 0.15 * expected.norm()
