"""MLP, LeNet and AlexNet, sized for small glimpses."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from egoview.representations.encoders.base import BuiltInEncoder, ImageSize


class MLP(BuiltInEncoder):
    """Fully connected layers on the pixels, with batch normalization and ReLU.

    Rumelhart, Hinton and Williams (Nature, 1986).

    Attributes:
        widths: The number of features of the input and of each layer.
    """

    name = "mlp"

    def __init__(self, size: ImageSize = (32, 32)) -> None:
        super().__init__(size)
        self.widths = [3 * self.input_pixels, 512, 256]
        self.dim = self.widths[-1]
        self.blocks = nn.Sequential(
            *(
                nn.Sequential(
                    nn.Linear(in_features, out_features, bias=False),
                    nn.BatchNorm1d(out_features),
                    nn.ReLU(),
                )
                for in_features, out_features in pairwise(self.widths)
            )
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.blocks((self.resize_images(images) - 0.5).flatten(1))


class _SequentialConvNet(BuiltInEncoder):
    """Applies `blocks` to images that are normalized to [-2, 2], in channels-last format."""

    blocks: nn.Sequential

    def forward(self, images: Tensor) -> Tensor:
        inputs = 4 * (self.resize_images(images) - 0.5)
        return self.blocks(inputs.contiguous(memory_format=torch.channels_last))


class LeNet(_SequentialConvNet):
    """LeNet-5, with every pair of feature maps connected, and adaptive pooling for larger images.

    LeCun, Bottou, Bengio and Haffner, "Gradient-Based Learning Applied to Document Recognition"
    (1998).
    """

    name = "lenet"
    min_input_side = 32
    dim = 84

    def __init__(self, size: ImageSize = (32, 32)) -> None:
        super().__init__(size)
        self.blocks = nn.Sequential(
            nn.Sequential(nn.Conv2d(3, 6, 5), nn.Tanh(), nn.AvgPool2d(2)),
            nn.Sequential(nn.Conv2d(6, 16, 5), nn.Tanh(), nn.AdaptiveAvgPool2d(5)),
            nn.Sequential(nn.Flatten(), nn.Linear(16 * 5 * 5, 120), nn.Tanh()),
            nn.Sequential(nn.Linear(120, self.dim), nn.Tanh()),
        )


def _build_conv_block(
    in_channels: int, out_channels: int, *, kernel_size: int = 3, stride: int = 1, max_pool: bool
) -> nn.Module:
    block = nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )
    if max_pool:
        block.append(nn.MaxPool2d(kernel_size=3, stride=2, padding=1))
    return block


class AlexNet(_SequentialConvNet):
    """Five convolutions with overlapping pooling, and two fully connected layers with dropout.

    Krizhevsky, Sutskever and Hinton (NeurIPS 2012). This one is a quarter as wide or less, has
    smaller kernels, and uses batch normalization in place of local response normalization.
    """

    name = "alexnet"
    min_input_side = 16
    dim = 256

    def __init__(self, size: ImageSize = (32, 32)) -> None:
        super().__init__(size)
        self.blocks = nn.Sequential(
            _build_conv_block(3, 32, kernel_size=5, stride=2, max_pool=True),
            _build_conv_block(32, 64, max_pool=True),
            _build_conv_block(64, 96, max_pool=False),
            _build_conv_block(96, 96, max_pool=False),
            _build_conv_block(96, 64, max_pool=True),
            nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten()),
            nn.Sequential(nn.Dropout(0.1), nn.Linear(64 * 2 * 2, 512), nn.ReLU()),
            nn.Sequential(nn.Dropout(0.1), nn.Linear(512, self.dim), nn.ReLU()),
        )
