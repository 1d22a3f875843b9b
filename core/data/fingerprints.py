"""Perceptual fingerprints: short vectors that change little when a file is re-encoded or resized.

Runs store them, so a change to their values needs a new `FingerprintKind.name`.
"""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.frames import Frames

THUMBNAIL_SIZE = (16, 16)
PANORAMA_THUMBNAIL_SIZE = (20, 64)
POLAR_ROW_COUNT = 2
"""These rows at each pole are ignored, because filtering and tripod logos alter them."""
MIN_IMAGE_SIDE = 8
"""A smaller image has too few pixels to tell a copy from a coincidence."""
MAX_AREA_RESIZE_SIDE = 128
"""A longer side is halved first, which is several times faster than area averaging."""
FINGERPRINT_LENGTH = 96
UNIT_LENGTH = 254
"""The norm of an image's fingerprint, before its elements are clipped to int8."""
CHROMA_COEFFICIENT_COUNT = 10
LUMA_COEFFICIENT_COUNT = FINGERPRINT_LENGTH - 2 * CHROMA_COEFFICIENT_COUNT - 1
"""The last element is not a coefficient: it marks a featureless image."""
MIN_TEXTURE_AMPLITUDE = 0.5
"""In gray levels. An image is featureless if it varies less than this along either axis."""
BATCH_SIZE = 4096
RGB_TO_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32
)


class FingerprintKind(NamedTuple):
    """A family of fingerprints that can be compared with each other.

    Attributes:
        name: Its key in a run's file of fingerprints.
        max_distance: The largest Euclidean distance between two copies.
        min_distance: If given, a match beyond this distance must also stand out from the other
            neighbors, which scenes that merely look alike do not.
        max_neighbor_ratio: A match stands out if it is within this fraction of the distance to
            the neighbor of rank `NEIGHBOR_RANK`.
        optional_length: The number of trailing elements that count only if both fingerprints have
            them. They are all 0 where they are absent.
    """

    name: str
    max_distance: float
    min_distance: float | None = None
    max_neighbor_ratio: float = 0.35
    optional_length: int = 0


PANORAMA_KIND = FingerprintKind("panoramas", 0.2 * UNIT_LENGTH, min_distance=0.07 * UNIT_LENGTH)
IMAGE_KIND = FingerprintKind("images", 0.25 * UNIT_LENGTH, min_distance=0.07 * UNIT_LENGTH)
FRAME_KIND = FingerprintKind(IMAGE_KIND.name, 0.16 * UNIT_LENGTH)
VIEW_KIND = FingerprintKind(IMAGE_KIND.name, 0.1 * UNIT_LENGTH)
"""Stricter, because similar objects are photographed from equal poses before one backdrop."""


class Fingerprints(NamedTuple):
    """The fingerprints of some scenes. A view set has one for each view.

    Attributes:
        kind: Their kind.
        vectors: (M, D) integers.
        scene_indices: (M,) the scene of each vector, in ascending order.
    """

    kind: FingerprintKind
    vectors: NDArray
    scene_indices: NDArray


type FingerprintReader = Callable[[NDArray], Fingerprints]
"""Returns the fingerprints of the scenes with these ids (N,), indexed from 0 to N - 1."""


def create_thumbnail(image: NDArray, size: tuple[int, int] = THUMBNAIL_SIZE) -> NDArray:
    """Return a whole uint8 RGB image, stretched to `size` (height, width).

    For an image under `MIN_IMAGE_SIDE`, return featureless stripes that hash its pixels.
    """
    import cv2

    image = np.ascontiguousarray(image)
    if min(image.shape[:2]) < MIN_IMAGE_SIDE:
        digest = hashlib.shake_128(image.tobytes()).digest(3 * size[1])
        return np.tile(np.frombuffer(digest, np.uint8).reshape(-1, 3), (size[0], 1, 1))
    while min(image.shape[:2]) > MAX_AREA_RESIZE_SIDE:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA)


def compute_image_fingerprints(thumbnails: NDArray | Frames) -> NDArray:
    """Return int8 (N, D): the low DCT coefficients of `thumbnails`, at a fixed contrast.

    `thumbnails` is (N, *THUMBNAIL_SIZE, 3), and may be lazy: it is read in batches.
    """
    basis = _make_dct_basis(THUMBNAIL_SIZE[0])
    rows, columns = np.indices(THUMBNAIL_SIZE)

    def compute_batch(batch: NDArray) -> NDArray:
        spectra = basis @ _convert_to_ycbcr(batch) @ basis.T
        return _quantize_spectra(spectra, np.hypot(rows, columns), batch)

    return _map_batches(compute_batch, thumbnails)


def compute_panorama_fingerprints(thumbnails: NDArray | Frames) -> NDArray:
    """Return int8 (N, D) for equirectangular `thumbnails` (N, *PANORAMA_THUMBNAIL_SIZE, 3).

    They hold magnitudes of the Fourier transform along the longitude, which neither a yaw
    rotation nor mirroring changes.
    """
    height, width = PANORAMA_THUMBNAIL_SIZE
    basis = _make_dct_basis(height - 2 * POLAR_ROW_COUNT)
    rows, columns = np.indices((len(basis), width // 2 + 1))

    def compute_batch(batch: NDArray) -> NDArray:
        pixels = _convert_to_ycbcr(batch[:, POLAR_ROW_COUNT:-POLAR_ROW_COUNT])
        coefficients = np.fft.rfft(basis @ pixels, norm="forward")
        spectra = np.where(columns == 0, coefficients.real, np.abs(coefficients))
        return _quantize_spectra(spectra, np.hypot(rows, columns), batch)

    return _map_batches(compute_batch, thumbnails)


def is_featureless(vectors: NDArray) -> NDArray:
    """Return whether each image fingerprint (N, D) matches only identical thumbnails."""
    return np.asarray(vectors[:, -1] != 0)


def _map_batches(
    compute_batch: Callable[[NDArray], NDArray], thumbnails: NDArray | Frames
) -> NDArray:
    vectors = np.zeros((len(thumbnails), FINGERPRINT_LENGTH), np.int8)
    for start in range(0, len(thumbnails), BATCH_SIZE):
        vectors[start : start + BATCH_SIZE] = compute_batch(thumbnails[start : start + BATCH_SIZE])
    return vectors


def _make_dct_basis(length: int) -> NDArray:
    """Return the DCT-II matrix (frequencies, samples), whose first row computes the mean."""
    angles = np.pi * np.outer(np.arange(length), np.arange(length) + 0.5) / length
    basis = np.sqrt(2) * np.cos(angles) / length
    basis[0] = 1 / length
    return basis.astype(np.float32)


def _convert_to_ycbcr(images: NDArray) -> NDArray:
    """Return float32 (N, 3, H, W) for RGB (N, H, W, 3)."""
    pixels = images.reshape(-1, 3).astype(np.float32) @ RGB_TO_YCBCR.T
    return np.ascontiguousarray(np.moveaxis(pixels.reshape(images.shape), 3, 1))


def _quantize_spectra(spectra: NDArray, frequencies: NDArray, thumbnails: NDArray) -> NDArray:
    """Return the fingerprints of YCbCr `spectra` (N, 3, H, W), with `frequencies` (H, W)."""
    order = np.argsort(frequencies.round(6), axis=None, kind="stable")
    luma_indices = order[1 : 1 + LUMA_COEFFICIENT_COUNT]  # The mean brightness is left out.
    chroma_indices = order[:CHROMA_COEFFICIENT_COUNT]
    flat_spectra = spectra.reshape(len(spectra), 3, -1)
    # The amplitudes of natural images fall as 1 / frequency, which these weights undo.
    weights = np.maximum(frequencies.ravel(), 1)
    chroma = flat_spectra[:, 1:, chroma_indices] * weights[chroma_indices]
    luma = flat_spectra[:, 0, luma_indices] * weights[luma_indices]
    features = np.c_[luma, chroma.reshape(len(spectra), -1), np.zeros(len(spectra))]
    norms = np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-6)
    vectors = np.rint(UNIT_LENGTH * features / norms).clip(-127, 127).astype(np.int8)

    # Flat images, gradients and stripes resemble each other without being copies.
    textures = np.linalg.norm(spectra[:, :, 1:6, 1:6].reshape(len(spectra), -1), axis=1)
    for index in np.flatnonzero(textures < MIN_TEXTURE_AMPLITUDE):
        digest = hashlib.shake_128(thumbnails[index].tobytes()).digest(FINGERPRINT_LENGTH - 1)
        vectors[index] = np.r_[np.frombuffer(digest, np.int8), 1]
    return vectors
