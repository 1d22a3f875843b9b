"""The handcrafted descriptors, against reference implementations and known values."""

import cv2
import numpy as np
import pytest
import reference_descriptors
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import data as sample_images

import egoview
from egoview.core.training.frozen_encoder import to_encoder_input
from egoview.representations.handcrafted.sift import DenseSIFT


def load_photographs(size):
    height, width = size
    originals = (sample_images.astronaut(), sample_images.chelsea(), sample_images.coffee())
    return np.stack(
        [cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA) for image in originals]
    )


def encode_images(encoder_name, images):
    encoder = egoview.load_encoder(encoder_name, size=images.shape[1:3])
    return encoder(to_encoder_input(torch.tensor(images))).numpy()


@pytest.mark.parametrize("size", [(32, 32), (64, 64), (43, 70)])
def test_hog_matches_scikit_image(size):
    # With integer pixels, channels tie for the strongest gradient, and rounding breaks the tie.
    images = load_photographs(size) / 255.5 + np.random.default_rng(0).random((3, *size, 3)) / 512
    expected = list(map(reference_descriptors.compute_hog, images))
    encoder = egoview.load_encoder("hog", size=size)
    actual = encoder(torch.tensor(images).float().permute(0, 3, 1, 2))
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_color_histogram_matches_opencv():
    images = np.random.default_rng(0).integers(256, size=(3, 40, 50, 3), dtype=np.uint8)
    expected_counts = list(map(reference_descriptors.compute_color_histogram, images))
    actual_counts = encode_images("color-histogram", images) * (40 * 50)
    np.testing.assert_allclose(actual_counts, np.reshape(expected_counts, (3, -1)), atol=1e-3)


@given(st.integers(0, 100))
def test_color_invariant_ignores_shading_but_not_hue(seed):
    images = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(seed))
    shaded = images * (0.05 + 0.95 * images[:, :1].flip(3))
    tinted = images * torch.tensor([1, 0.5, 1])[:, None, None]
    invariant, rgb_histogram = map(egoview.load_encoder, ("color-invariant", "color-histogram"))
    assert (invariant(shaded) - invariant(images)).abs().sum() < 0.01
    assert (rgb_histogram(shaded) - rgb_histogram(images)).abs().sum() > 1
    assert (invariant(tinted) - invariant(images)).any()


def test_color_invariant_bins_match_known_values():
    # arctan of 2, 1/2 and 1/4 are 63, 27 and 14 degrees, in bins of 12.9. Black is gray: 45.
    images = np.array([[[[200, 100, 50], [0, 0, 0]]]], np.uint8)
    occupied_bins = np.argwhere(encode_images("color-invariant", images).reshape(7, 7, 7))
    assert occupied_bins.tolist() == [[3, 3, 3], [4, 2, 1]]


def test_gabor_matches_opencv():
    images = load_photographs((48, 72))
    expected = list(map(reference_descriptors.compute_gabor, images))
    np.testing.assert_allclose(encode_images("gabor", images), expected, atol=1e-3)


@pytest.mark.parametrize("size", [(32, 32), (64, 80)])
def test_dense_sift_matches_opencv(size):
    gray_images = load_photographs(size)[..., :1].repeat(3, axis=3)
    sift = DenseSIFT(size)
    compute_reference = reference_descriptors.make_dense_sift_function(sift)
    expected = np.concatenate(list(map(compute_reference, gray_images)))
    actual = 512 * sift(to_encoder_input(torch.tensor(gray_images))).reshape(-1, 128).numpy()
    is_textured = np.linalg.norm(actual, axis=1) > 511
    assert is_textured.mean() > 0.9
    np.testing.assert_allclose(actual[is_textured].clip(0, 255), expected[is_textured], atol=1.5)


@pytest.mark.parametrize("name", ["color-histogram", "color-invariant", "hog", "gabor"])
def test_descriptor_handles_flat_images_and_autocast_without_modifying_input(name):
    encoder = egoview.load_encoder(name)
    images = to_encoder_input(torch.tensor(load_photographs((32, 32))))
    images[0], images[1] = 0, 1
    original_images = images.clone()
    expected = encoder(images)
    with torch.autocast("cpu"):
        torch.testing.assert_close(encoder(images), expected)
    assert expected.isfinite().all()
    assert torch.equal(images, original_images)
