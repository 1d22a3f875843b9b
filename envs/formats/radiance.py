"""Decoding and tone-mapping equirectangular Radiance HDR images."""

import re
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.envs.formats.filesystem import read_bytes, stat_file
from egoview.envs.formats.images import encode_srgb, validate_declared_size

RADIANCE_SUFFIX = ".hdr"
RADIANCE_MAGIC = b"#?"
MAX_HEADER_BYTES = 2**16
RESOLUTION_PATTERN = re.compile(rb"\n-Y\s*\+?(?P<height>\d{1,18})\s*\+X\s*\+?(?P<width>\d{1,18})")
MIDDLE_GRAY = 0.18


def read_radiance_size(path: Path) -> tuple[int, int]:
    """Return the validated (width, height) from the header of a Radiance file."""
    return _parse_size(read_bytes(path, MAX_HEADER_BYTES), stat_file(path).st_size)


def _parse_size(header: bytes, byte_count: int) -> tuple[int, int]:
    match = RESOLUTION_PATTERN.search(header, 0, MAX_HEADER_BYTES)
    if match is None:
        raise DataError("cannot be read as a Radiance image (it has no line '-Y height +X width')")
    size = (int(match["width"]), int(match["height"]))
    validate_declared_size("Radiance", size, byte_count)
    return size


def decode_radiance(data: bytes) -> NDArray:
    """Return a Radiance panorama as sRGB uint8 (H, W, 3).

    The exposure maps the log-average luminance over the sphere to middle gray, and highlights are
    compressed as in Reinhard et al., 2002.
    """
    import cv2

    _parse_size(data, len(data))
    try:
        linear_bgr = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        linear_bgr = None
    if linear_bgr is None:
        raise DataError("cannot be read as a Radiance image")
    linear = linear_bgr.clip(max=1e20)[..., ::-1]
    luminance = linear @ np.array([0.2126, 0.7152, 0.0722], np.float32)
    row_areas = np.sin((np.arange(len(linear)) + 0.5) * np.pi / len(linear))
    row_log_means = np.log(luminance + 1e-3 * np.median(luminance) + 1e-12).mean(axis=1)
    exposure = np.float32(MIDDLE_GRAY / np.exp(np.average(row_log_means, weights=row_areas)))
    return encode_srgb(exposure * linear / (1 + exposure * luminance[..., None]))
