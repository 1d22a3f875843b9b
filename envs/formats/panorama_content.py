"""Recognizing equirectangular and stereo panoramas from their pixels."""

import numpy as np
from PIL import Image

from egoview.core.arrays import NDArray

ASPECT_RATIO_TOLERANCE = 0.02
TOP_BOTTOM = "top-bottom"
SIDE_BY_SIDE = "side-by-side"
STEREO_ASPECT_RATIOS = {TOP_BOTTOM: 1, SIDE_BY_SIDE: 4}
"""The aspect ratio of two full equirectangular images in each stereo layout."""
MIN_ANALYZED_SIDE = 32
SEAM_THUMBNAIL_SIZE = (256, 128)
SEAM_DISTANCES = (8, 12, 16, 24, 32)
"""The offsets, in thumbnail columns, of the unrelated columns that the seam is compared with."""
MIN_CONTRAST = 1.0
"""In intensity levels. Less variation than this is no evidence of anything."""
MAX_SEAM_RATIO = 0.6
"""The difference across the seam, relative to that between unrelated columns."""
MAX_SEAM_STEP_RATIO = 3.0
"""The difference across the seam, relative to that between nearby columns on either side."""
MAX_POLE_RATIO = 0.4
"""The variation along the first and last rows, relative to that along the rows at the horizon."""
STEREO_THUMBNAIL_SIZE = (128, 48)
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
GRADIENT_RADIUS = 3
MAX_DISPARITY = 3
"""These two are in thumbnail columns."""
MIN_STEREO_CORRELATION = 0.6
MIN_CORRELATION_MARGIN = 0.4
"""By how much the eyes must correlate more than other offsets do, unlike in a periodic pattern."""
MIN_DETAILED_COLUMN_FRACTION = 0.4


def has_aspect_ratio(width: float, height: float, aspect_ratio: float) -> bool:
    """Return whether `width` / `height` is within `ASPECT_RATIO_TOLERANCE` of `aspect_ratio`."""
    return abs(width / height / aspect_ratio - 1) <= ASPECT_RATIO_TOLERANCE


def split_eyes(image: NDArray, stereo_layout: str) -> tuple[NDArray, NDArray]:
    """Return the top and bottom halves of a `TOP_BOTTOM` image, or else the left and right ones."""
    height, width = image.shape[0] // 2, image.shape[1] // 2
    if stereo_layout == TOP_BOTTOM:
        return image[:height], image[-height:]
    return image[:, :width], image[:, -width:]


def is_equirectangular(image: NDArray) -> bool:
    """Return whether an RGB uint8 (H, W, 3) image has converging poles and a continuous seam.

    Both must be evident, so the result is false for an image without detail near its seam.
    """
    if min(image.shape[:2]) < MIN_ANALYZED_SIDE:
        return False
    thumbnail_width = min(SEAM_THUMBNAIL_SIZE[0], image.shape[1])
    pixels = _make_thumbnail(image, (thumbnail_width, SEAM_THUMBNAIL_SIZE[1]))
    channels = np.ascontiguousarray(pixels.transpose(0, 2, 1))
    row_variations = np.abs(channels - channels.mean(axis=2, keepdims=True)).mean(axis=(1, 2))
    if row_variations[[0, -1]].max() > MAX_POLE_RATIO * row_variations.max():
        return False

    def compare_columns(first: int, second: int) -> float:
        return float(np.abs(pixels[:, first] - pixels[:, second]).mean())

    distances = [
        distance * thumbnail_width // SEAM_THUMBNAIL_SIZE[0] for distance in SEAM_DISTANCES
    ]
    left_contrast = np.mean([compare_columns(0, distance) for distance in distances])
    right_contrast = np.mean([compare_columns(-1, -1 - distance) for distance in distances])
    # Adjacent columns may share their chroma samples.
    adjacent_difference = max(compare_columns(0, 2), compare_columns(-1, -3))
    seam_difference = compare_columns(0, -1)
    return bool(
        min(left_contrast, right_contrast) > MIN_CONTRAST
        and seam_difference < MAX_SEAM_RATIO * (left_contrast + right_contrast) / 2
        and seam_difference < MAX_SEAM_STEP_RATIO * adjacent_difference + MIN_CONTRAST
    )


def detect_stereo_layout(image: NDArray) -> str | None:
    """Return `TOP_BOTTOM` or `SIDE_BY_SIDE` if two halves of an RGB uint8 image are two eyes."""
    height, width = image.shape[:2]
    if min(height, width) < MIN_ANALYZED_SIDE:
        return None
    for layout, aspect_ratio in STEREO_ASPECT_RATIOS.items():
        eyes = split_eyes(image, layout)
        if has_aspect_ratio(width, height, aspect_ratio) and all(map(is_equirectangular, eyes)):
            return layout
    # Horizontal gradients discard the shading from sky to ground, which any two halves share.
    pixels = _make_thumbnail(image, STEREO_THUMBNAIL_SIZE) @ LUMA_WEIGHTS
    gradients = np.roll(pixels, -GRADIENT_RADIUS, axis=1) - np.roll(pixels, GRADIENT_RADIUS, axis=1)
    column_contrasts = np.abs(gradients).max(axis=0)
    if (column_contrasts > 4 * MIN_CONTRAST).mean() < MIN_DETAILED_COLUMN_FRACTION:
        return None
    # Compress the range, so that a few strong edges do not decide the result.
    gradients = np.sign(gradients) * np.sqrt(np.abs(gradients))
    correlations = np.fft.irfft2(np.abs(np.fft.rfft2(gradients)) ** 2)
    correlations /= correlations[0, 0]
    row_count, column_count = correlations.shape
    disparities = np.arange(-MAX_DISPARITY, MAX_DISPARITY + 1)
    candidates = {
        TOP_BOTTOM: (
            correlations[row_count // 2, disparities],
            correlations[row_count // 6 : row_count // 3 + 1, 0],
        ),
        SIDE_BY_SIDE: (
            correlations[0, column_count // 2 + disparities],
            correlations[0, column_count // 8 : 3 * column_count // 8 + 1],
        ),
    }
    for layout, (eye_correlations, unrelated_correlations) in candidates.items():
        correlation = eye_correlations.max()
        margin = correlation - np.abs(unrelated_correlations).max()
        if correlation > MIN_STEREO_CORRELATION and margin > MIN_CORRELATION_MARGIN:
            return layout
    return None


def _make_thumbnail(image: NDArray, size: tuple[int, int]) -> NDArray:
    """Return float32 (height, width, 3) of `size` (width, height), averaged from a subsample."""
    row_step = max(image.shape[0] // (2 * size[1]), 1)
    column_step = max(image.shape[1] // (2 * size[0]), 1)
    subsample = image[row_step // 2 :: row_step].take(
        np.arange(column_step // 2, image.shape[1], column_step), axis=1
    )
    return np.asarray(Image.fromarray(subsample).resize(size, Image.Resampling.BOX), np.float32)
