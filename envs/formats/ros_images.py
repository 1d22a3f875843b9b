"""Converting the raw and compressed images of ROS and Foxglove messages to RGB."""

import re
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.envs.formats.images import MAX_IMAGE_PIXELS, decode_image, open_image


class PixelFormat(NamedTuple):
    """A raw encoding's samples per pixel and bytes per sample, and OpenCV's conversion to RGB."""

    channel_count: int
    sample_bytes: int
    conversion: str | None


COLOR_LAYOUTS = {
    "rgb": (3, None),
    "bgr": (3, "BGR2RGB"),
    "rgba": (4, "RGBA2RGB"),
    "bgra": (4, "BGRA2RGB"),
    "mono": (1, "GRAY2RGB"),
    "bayer_rggb": (1, "BayerRGGB2RGB"),
    "bayer_bggr": (1, "BayerBGGR2RGB"),
    "bayer_gbrg": (1, "BayerGBRG2RGB"),
    "bayer_grbg": (1, "BayerGRBG2RGB"),
}
PIXEL_FORMATS = {
    **{
        f"{name}{8 * sample_bytes}": PixelFormat(channel_count, sample_bytes, conversion)
        for name, (channel_count, conversion) in COLOR_LAYOUTS.items()
        for sample_bytes in (1, 2)
    },
    "8uc1": PixelFormat(1, 1, "GRAY2RGB"),
    "8uc3": PixelFormat(3, 1, "BGR2RGB"),
    "8uc4": PixelFormat(4, 1, "BGRA2RGB"),
    **dict.fromkeys(("yuv422", "uyvy"), PixelFormat(2, 1, "YUV2RGB_UYVY")),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), PixelFormat(2, 1, "YUV2RGB_YUY2")),
    "nv12": PixelFormat(1, 1, "YUV2RGB_NV12"),
    "nv21": PixelFormat(1, 1, "YUV2RGB_NV21"),
}
MEASUREMENT_ENCODING_PATTERN = re.compile(r"(?:16[us]|32[fs]|64f)c\d?|compresseddepth")
"""Matches the encodings of depth, disparity and label images."""
VIDEO_CODEC_PATTERN = re.compile(r"h\.?26[45]|hevc|vp[89]|av1|theora")


class EncodedImage(NamedTuple):
    """The pixels of an image message.

    Attributes:
        encoding: The lowercase encoding of a raw image, or the format of a compressed one.
        data: The bytes.
        size: The (width, height) of a raw image, or None for a compressed one.
        row_bytes: The distance between the rows of a raw image.
        is_big_endian: The byte order of a raw image's 16-bit samples.
    """

    encoding: str
    data: bytes
    size: tuple[int, int] | None = None
    row_bytes: int = 0
    is_big_endian: bool = False

    @property
    def is_measurement(self) -> bool:
        """Whether the pixels are depths or labels, and not intensities."""
        return MEASUREMENT_ENCODING_PATTERN.search(self.encoding) is not None


def validate_image(image: EncodedImage) -> None:
    """Raise `DataError` unless the encoding is supported and agrees with the image's header."""
    if image.size is None:
        if VIDEO_CODEC_PATTERN.search(image.encoding):
            raise DataError(f"has the video format {image.encoding}, expected JPEG or PNG")
        with open_image(image.data):
            return
    if image.encoding not in PIXEL_FORMATS:
        raise DataError(f"has the unsupported encoding {image.encoding!r}")
    width, height = image.size
    row_count, pixel_bytes, row_bytes = _get_row_layout(image)
    is_complete = pixel_bytes <= row_bytes and row_count * row_bytes <= len(image.data)
    if not (is_complete and min(width, height) > 0 and width * height <= MAX_IMAGE_PIXELS):
        raise DataError(
            f"declares {width} x {height} pixels of {image.encoding} in {len(image.data):,} bytes"
        )


def _get_row_layout(image: EncodedImage) -> tuple[int, int, int]:
    """Return a raw image's row count, and the bytes of a row without and with its padding."""
    assert image.size is not None
    width, height = image.size
    channel_count, sample_bytes, _ = PIXEL_FORMATS[image.encoding]
    row_count = height * 3 // 2 if image.encoding.startswith("nv") else height
    pixel_bytes = width * channel_count * sample_bytes
    # Some publishers leave the step at 0, or count it in pixels.
    is_packed = len(image.data) == row_count * pixel_bytes
    return row_count, pixel_bytes, pixel_bytes if is_packed else image.row_bytes


def _read_samples(image: EncodedImage) -> NDArray:
    """Return a raw image's uint8 or uint16 samples (rows, width, channels)."""
    channel_count, sample_bytes, _ = PIXEL_FORMATS[image.encoding]
    row_count, pixel_bytes, row_bytes = _get_row_layout(image)
    rows = np.frombuffer(image.data, np.uint8, row_count * row_bytes).reshape(row_count, -1)
    dtype = f"{'>' if image.is_big_endian else '<'}u{sample_bytes}"
    samples = np.ascontiguousarray(rows[:, :pixel_bytes]).view(dtype)
    return samples.reshape(row_count, -1, channel_count)


def count_sample_bits(image: EncodedImage) -> int:
    """Return the sensor's bit depth, 8, 10, 12, 14 or 16, that a valid image's samples need."""
    if image.size is None:
        return 8
    if PIXEL_FORMATS[image.encoding].sample_bytes == 1:
        return 8
    bit_count = int(_read_samples(image).max()).bit_length()
    return max(8, bit_count + bit_count % 2)


def convert_image_to_rgb(image: EncodedImage, bit_depth: int) -> NDArray:
    """Return RGB uint8 (H, W, 3). 16-bit samples are taken to have `bit_depth` significant bits."""
    import cv2

    if image.size is None:
        pixels = decode_image(image.data)
        # image_transport compresses a Bayer mosaic as a gray image, and names it in the format.
        source_encoding, _, target_format = image.encoding.partition(";")
        is_mosaic = source_encoding.startswith("bayer") and "bgr" not in target_format
        if not is_mosaic or source_encoding not in PIXEL_FORMATS:
            return pixels
        conversion = PIXEL_FORMATS[source_encoding].conversion
        pixels = np.ascontiguousarray(pixels[..., 0])
    else:
        validate_image(image)
        conversion = PIXEL_FORMATS[image.encoding].conversion
        pixels = _read_samples(image)
        if pixels.itemsize > 1:
            pixels = (pixels >> (bit_depth - 8)).astype(np.uint8)
    if conversion is None:
        return pixels
    try:
        return cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{conversion}"))
    except cv2.error:
        raise DataError(f"has a size that {image.encoding} does not allow") from None
