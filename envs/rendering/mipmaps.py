"""Mip levels of an equirectangular panorama: prefiltered copies at widths half an octave apart."""

import math

import numpy as np
from PIL import Image

from egoview.core.arrays import NDArray
from egoview.core.geometry.cameras import compute_focal_length

MIP_WIDTHS = [2 * round(2 ** (half_octave / 2)) for half_octave in range(4, 29)]
LANCZOS = Image.Resampling.LANCZOS
LANCZOS_LOBE_COUNT = 3
STRIP_PIXEL_COUNT = 2**19
"""Images are processed in strips of rows of about this size, to bound the memory used."""
MIN_FILTERED_OVERSAMPLING = 1.5
"""Rows are low-pass filtered where the projection oversamples them by more than this factor."""
POLAR_FILTER_CUTOFF = 0.55
"""In cycles per texel height."""
POLAR_FILTER_ORDER = 6


def select_mip_width(image_width: int, fov: float) -> int:
    """Return the smallest mip width whose texels are no larger than the image's central pixel."""
    min_width = 2 * math.pi * compute_focal_length(image_width, fov)
    return next((width for width in MIP_WIDTHS if width >= min_width), MIP_WIDTHS[-1])


def estimate_mip_memory(width: int) -> int:
    """Return an upper bound on the bytes needed to build a mip level, excluding the source."""
    return 8 * width**2 + 40 * min(width**2 // 2, STRIP_PIXEL_COUNT)


def resize_panorama(image: NDArray, width: int) -> NDArray:
    """Return an RGB uint8 panorama resized to (width / 2, width, 3), filtering across its seam.

    Area averaging would be faster than Lanczos, but passes 1/8 of a fine pattern as moiré.
    """
    source_height, source_width = image.shape[:2]
    padding = math.ceil(LANCZOS_LOBE_COUNT * source_width / width)
    # Resize horizontally and then vertically, as Pillow does, but without copying the whole image.
    resized = Image.new("RGB", (width, source_height))
    for rows in _split_into_strips(image):
        strip = Image.fromarray(_pad_across_seam(image[rows], padding))
        box = (padding, 0, padding + source_width, strip.height)
        resized.paste(strip.resize((width, strip.height), LANCZOS, box), (0, rows.start))
    return np.asarray(resized.resize((width, width // 2), LANCZOS))


def _split_into_strips(image: NDArray) -> list[slice]:
    row_count = max(STRIP_PIXEL_COUNT // image.shape[1], 1)
    return [slice(start, start + row_count) for start in range(0, len(image), row_count)]


def _pad_across_seam(strip: NDArray, padding: int) -> NDArray:
    if padding > strip.shape[1]:
        return np.pad(strip, ((0, 0), (padding, padding), (0, 0)), "wrap")
    return np.hstack([strip[:, -padding:], strip, strip[:, :padding]])


def pack_mip_level(image: NDArray) -> NDArray:
    """Return an RGB uint8 (H, W, 3) panorama as a packed mip level.

    The uint32 result holds W, then (H + 2, W + 2) packed texels. Their border wraps around the
    seam and over the poles, so that bilinear sampling needs no bounds check.
    """
    height, width = image.shape[:2]
    buffer = np.zeros(1 + (height + 2) * (width + 2), np.uint32)
    buffer[0] = width
    padded = buffer[1:].reshape(height + 2, width + 2)
    texels = padded[1:-1, 1:-1]
    texel_bytes = texels.view(np.uint8).reshape(height, width, 4)
    oversampling = 1 / np.sin((np.arange(height) + 0.5) * math.pi / height)
    for rows in _split_into_strips(image):
        strip = _filter_polar_rows(image[rows], oversampling[rows])
        for channel in range(3):  # This is five times faster than one copy of all channels.
            texel_bytes[rows, :, channel] = strip[..., channel]
    padded[[0, -1], 1:-1] = np.roll(texels[[0, -1]], width // 2, axis=1)
    padded[:, 0], padded[:, -1] = padded[:, -2], padded[:, 1]
    return buffer


def unpack_mip_level(buffer: NDArray) -> NDArray:
    """Return the RGB uint8 (H, W, 3) image of the packed mip level at the start of `buffer`."""
    width = int(buffer[0])
    padded = buffer[1 : 1 + (width + 2) * (width // 2 + 2)].view(np.uint8)
    return padded.reshape(-1, width + 2, 4)[1:-1, 1:-1, :3].copy()


def _filter_polar_rows(strip: NDArray, oversampling: NDArray) -> NDArray:
    """Low-pass filter the rows near the poles, to remove detail finer than a texel's height.

    `oversampling` is, for each row, the number of texel widths in one texel height on the sphere.
    """
    from scipy import fft  # SciPy transforms several rows at once, and NumPy one at a time.

    width, is_polar = strip.shape[1], oversampling > MIN_FILTERED_OVERSAMPLING
    frequencies = np.outer(oversampling[is_polar], fft.rfftfreq(width)).astype(np.float32)
    spectra = fft.rfft(strip[is_polar].astype(np.float32), axis=1)
    attenuation = 1 + (frequencies[..., None] / POLAR_FILTER_CUTOFF) ** POLAR_FILTER_ORDER
    filtered_rows = fft.irfft(spectra / attenuation, width, axis=1)
    result = strip.copy()
    result[is_polar] = filtered_rows.round().clip(0, 255)
    return result
