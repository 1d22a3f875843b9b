"""The default encoder: a small convolutional network that trains from scratch on a laptop."""

import torch
from torch import Tensor, nn

from egoview.representations.encoders.base import BuiltInEncoder, ImageSize

STAGE_CHANNELS = (32, 64, 128)
"""The channels of the stem and of each later stage. Further stages repeat the last value."""
FINAL_FEATURE_MAP_SIDE = 4


def _build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class SmallCNN(BuiltInEncoder):
    """Strided convolutions down to a 4 x 4 feature map, followed by a linear layer.

    There is no global pooling, because the position of things in a glimpse is what tells a policy
    where to look next.
    """

    name = "cnn"
    min_input_side = 8
    dim = 256

    def __init__(self, size: ImageSize = (32, 32)) -> None:
        super().__init__(size)
        channels = STAGE_CHANNELS[0]
        blocks = [_build_conv_block(3, channels, kernel_size=4, stride=2)]
        height, width = (side // 2 for side in self.input_size)
        stage_index = 0
        while max(height, width) > 1.5 * FINAL_FEATURE_MAP_SIDE:
            stage_index = min(stage_index + 1, len(STAGE_CHANNELS) - 1)
            out_channels = STAGE_CHANNELS[stage_index]
            blocks.append(_build_conv_block(channels, out_channels, stride=2))
            blocks.append(_build_conv_block(out_channels, out_channels))
            channels = out_channels
            height, width = (height + 1) // 2, (width + 1) // 2
        self.blocks = nn.Sequential(*blocks)
        self.head = nn.Sequential(
            nn.Linear(channels * height * width, self.dim, bias=False),
            nn.BatchNorm1d(self.dim),
            nn.ReLU(),
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        inputs = (self.resize_images(images) - 0.5).contiguous(memory_format=torch.channels_last)
        return self.head(self.blocks(inputs).permute(0, 2, 3, 1).flatten(1))
