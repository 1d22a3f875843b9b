"""An encoder that wraps a NumPy function."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from egoview.core.arrays import NDArray


class FunctionEncoder(nn.Module):
    """Calls `function` on the CPU with the images as uint8. It passes no gradient."""

    def __init__(self, function: Callable[[NDArray], NDArray]) -> None:
        super().__init__()
        self.function = function

    def forward(self, images: Tensor) -> Tensor:
        pixels = (images * 255).round().clamp(0, 255).byte().permute(0, 2, 3, 1)
        features = np.array(self.function(pixels.contiguous().cpu().numpy()), np.float32)
        return torch.from_numpy(features).to(images.device)


def from_function(function: Callable[[NDArray], NDArray]) -> nn.Module:
    """Wrap a NumPy function as a frozen encoder.

    Args:
        function: Maps uint8 RGB images (N, H, W, 3) to features (N, D).

    Returns:
        A module that maps float images (N, 3, H, W) in [0, 1] to float32 features (N, D).
    """
    return FunctionEncoder(function)
