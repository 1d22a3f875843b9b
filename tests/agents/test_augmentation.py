"""The image and odometry augmentation of agent training."""

import numpy as np
import torch

from egoview.agents.training.augmentation import GlimpseAugmentation, shift_images


def test_shift_images_shifts_by_whole_pixels_and_mirrors_even_indices():
    images = np.zeros((200, 16, 16, 3), np.uint8)
    images[:, 8, 4] = (1, 2, 3)
    shifted = shift_images(torch.tensor(images), 1 / 16, mirror=True).numpy()
    _, rows, columns = np.nonzero((shifted == (1, 2, 3)).all(axis=3))
    assert set(rows) == {7, 8, 9}
    assert set(columns[1::2]) == {3, 4, 5}
    assert set(columns[::2]) == {10, 11, 12}


def test_light_and_pose_jitter_span_their_ranges():
    torch.manual_seed(0)
    augmentation = GlimpseAugmentation(light_jitter=0.5, pose_jitter=4)
    gray_images = torch.full((500, 8, 8, 3), 102, dtype=torch.uint8)
    augmented = augmentation.augment_images(gray_images, fov=60, is_single_view=True)
    brightness = augmented.mean(dim=(1, 2, 3))
    assert 0.1 < brightness.min() < 0.25
    assert 0.65 < brightness.max() < 0.87

    first_and_second_glimpses = torch.tensor([[0.0, 1], [0, 2]] * 250)
    move, body = augmentation.augment_odometry(torch.zeros(500, 2), first_and_second_glimpses)
    assert not move[::2].any()
    assert 3.8 < move.abs().max() <= 4
    assert 3.8 < body[:, 0].abs().max() <= 4
