"""Augmentation that makes an agent robust to changes in lighting and to pose errors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from egoview.core.geometry.pose_layout import get_pose_layout_for_action_width
from egoview.core.training.frozen_encoder import to_encoder_input
from egoview.envs.tasks.recognition import BODY_ELEVATION_INDEX, BODY_GLIMPSE_COUNT_INDEX

BASE_SHIFT_FRACTION = 1 / 16
"""The maximum shift of a training image without pose jitter, as a fraction of its width."""
MAX_SHIFT_FRACTION = 0.5
CHANNEL_GAIN_SCALE = 0.3
"""The range of each color channel's log gain, as a fraction of `light_jitter`."""
BRIGHTNESS_OFFSET_SCALE = 0.2
"""The range of the offset that is added to all channels, as a fraction of `light_jitter`."""


def shift_images(images: Tensor, max_shift_fraction: float, mirror: bool) -> Tensor:
    """Translate each of uint8 `images` (N, H, W, 3) by random whole pixels, replicating borders.

    Args:
        images: The batch, which is not modified.
        max_shift_fraction: The maximum shift on both axes, as a fraction of the width.
        mirror: Also flip the images at even indices horizontally.
    """
    image_count, height, width, channel_count = images.shape
    device = images.device
    max_shift = max(round(width * max_shift_fraction), 1)
    y_shifts, x_shifts = torch.randint(
        -max_shift, max_shift + 1, (2, image_count, 1), device=device
    )
    rows = (torch.arange(height, device=device) + y_shifts).clamp_(0, height - 1)
    columns = (torch.arange(width, device=device) + x_shifts).clamp_(0, width - 1)
    if mirror:
        columns[::2] = columns[::2].flip(1)
    rows += height * torch.arange(image_count, device=device)[:, None]
    scanlines = images.reshape(image_count * height, -1).index_select(0, rows.flatten())
    byte_indices = channel_count * columns[:, :, None] + torch.arange(channel_count, device=device)
    byte_indices = byte_indices.view(image_count, 1, -1).expand(-1, height, -1)
    return scanlines.view(image_count, height, -1).gather(2, byte_indices).view(images.shape)


@dataclass(frozen=True)
class GlimpseAugmentation:
    """Random changes to the images and the odometry of training glimpses.

    Attributes:
        mirror: Flip every other single view.
        light_jitter: The maximum absolute log gain of the exposure.
        pose_jitter: The maximum pose error, in degrees.
    """

    mirror: bool = True
    light_jitter: float = 0.0
    pose_jitter: float = 0.0

    @property
    def needs_images(self) -> bool:
        """Whether it applies to a frozen encoder's inputs too, so features cannot be cached."""
        return bool(self.light_jitter or self.pose_jitter)

    def augment_images(self, images: Tensor, fov: float, is_single_view: bool) -> Tensor:
        """Return augmented encoder inputs (N, 3, H, W) for uint8 `images` (N, H, W, 3).

        Only single views are mirrored, because the moves of an episode have a direction.
        """
        shift_fraction = min(max(BASE_SHIFT_FRACTION, self.pose_jitter / fov), MAX_SHIFT_FRACTION)
        shifted = shift_images(images, shift_fraction, self.mirror and is_single_view)
        inputs = to_encoder_input(shifted)
        if not self.light_jitter:
            return inputs
        noise = self.light_jitter * (2 * torch.rand(len(inputs), 5, 1, 1, device=images.device) - 1)
        log_exposures, log_channel_gains, offsets = noise.split([1, 3, 1], dim=1)
        gains = (log_exposures + CHANNEL_GAIN_SCALE * log_channel_gains).exp()
        return inputs.mul_(gains).add_(BRIGHTNESS_OFFSET_SCALE * offsets).clamp_(0, 1)

    def augment_odometry(self, move: Tensor, body: Tensor) -> tuple[Tensor, Tensor]:
        """Return an observation's `move` (N, A) and `body` (N, 2) with errors in their angles."""
        if not self.pose_jitter:
            return move, body
        noise = self.pose_jitter * (2 * torch.rand(len(move), 3, device=move.device) - 1)
        rotation_errors, elevation_errors = noise[:, :2], noise[:, 2]
        layout = get_pose_layout_for_action_width(move.shape[-1])
        has_moved = body[:, BODY_GLIMPSE_COUNT_INDEX, None] > 1
        move, body = move.clone(), body.clone()
        move[:, layout.rotation_columns] += rotation_errors * has_moved
        body[:, BODY_ELEVATION_INDEX] += elevation_errors
        return move, body
