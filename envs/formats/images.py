"""Decoding image files to RGB arrays within size limits, and resizing them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.envs.formats.filesystem import open_file
from egoview.envs.formats.heif_images import open_heif_image
from egoview.envs.formats.pillow_warnings import ignore_decompression_bomb_warning

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".png",
    ".webp",
    ".avif",
    ".heic",
    ".heif",
    ".hif",
    ".bmp",
    ".tif",
    ".tiff",
    ".tga",
    ".ppm",
    ".pgm",
)
MAX_IMAGE_PIXELS = 178_956_970
"""The pixel count above which Pillow raises `DecompressionBombError`."""
MAX_PIXELS_PER_BYTE = {"JPEG": 512, "MPO": 512, "PNG": 8256, "Radiance": 16}
"""The highest compression ratio of each format that has such a bound."""
DEFAULT_MAX_PIXELS_PER_BYTE = 2**16
"""The highest compression ratio that is accepted from any other format."""
MAX_DEFLATE_RATIO = 1100
"""An upper bound on the bytes that one byte of a DEFLATE stream can encode."""
TRANSPOSING_EXIF_ORIENTATIONS = (5, 6, 7, 8)
BUFFERED_FORMATS = ("WEBP", "AVIF", "HEIF")
"""Their decoders hold copies of the whole image."""


def validate_declared_size(image_format: str, size: tuple[int, int], byte_count: int) -> None:
    """Raise `DataError` if `size` (width, height) exceeds the limit, or cannot fit in the file."""
    width, height = size
    if width * height > MAX_IMAGE_PIXELS:
        raise DataError(f"is {width} x {height}; the limit is {MAX_IMAGE_PIXELS:,} pixels")
    pixels_per_byte = MAX_PIXELS_PER_BYTE.get(image_format, DEFAULT_MAX_PIXELS_PER_BYTE)
    if width * height > pixels_per_byte * byte_count:
        raise DataError(
            f"declares a size of {width} x {height}, which {byte_count:,} bytes cannot hold"
        )


@contextmanager
def open_image(source: Path | bytes) -> Iterator[Image.Image]:
    """Open an image lazily, after validating its header.

    Errors from decoding it inside the block are also converted to `DataError`.
    """
    with open_file(source) if isinstance(source, Path) else io.BytesIO(source) as file:
        byte_count = file.seek(0, io.SEEK_END)
        try:
            with (
                ignore_decompression_bomb_warning(),
                open_heif_image(file) or Image.open(file) as image,
            ):
                validate_declared_size(image.format or "", image.size, byte_count)
                yield image
        except DataError, MemoryError:
            raise
        except Image.UnidentifiedImageError:
            raise DataError("is not a readable image") from None
        except Image.DecompressionBombError:
            raise DataError(f"has more pixels than the limit of {MAX_IMAGE_PIXELS:,}") from None
        except Exception as error:  # Pillow's parsers raise arbitrary exception types.
            raise DataError(f"cannot be read as an image ({error})") from None


def convert_to_rgb(image: Image.Image, ignore_alpha: bool = False) -> NDArray:
    """Return `image` as RGB uint8 (H, W, 3), with its EXIF orientation applied.

    Unless `ignore_alpha` is true, it is composited over white, the background of rendered meshes.
    """
    # Parse the EXIF tags and drop the raw block. Otherwise Pillow serializes them again after
    # transposing, which fails on the proprietary tags of many cameras.
    image.getexif()
    image.info.pop("exif", None)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        image = Image.fromarray(convert_to_uint8(np.asarray(image)))
    if image.has_transparency_data and not ignore_alpha:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def convert_to_uint8(values: NDArray) -> NDArray:
    """Return uint8 intensities from `values` in the range [0, 1] or [0, 255]."""
    values = np.nan_to_num(values).clip(0, 255)
    return (values * (255 if values.max() <= 1 else 1)).round().astype(np.uint8)


def encode_srgb(linear: NDArray) -> NDArray:
    """Return uint8 sRGB values from linear intensities in the range [0, 1]."""
    linear = linear.clip(0, 1)
    encoded = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (255 * encoded + 0.5).astype(np.uint8)


def decode_image(data: bytes) -> NDArray:
    """Return the contents of an image file as RGB uint8 (H, W, 3)."""
    with open_image(data) as image:
        return convert_to_rgb(image)


def read_image_size(path: Path) -> tuple[int, int] | None:
    """Return the displayed (width, height) from an image's header, or None if it is unreadable."""
    try:
        with open_image(path) as image:
            if "exif" in image.info:
                orientation = image.getexif().get(ExifTags.Base.Orientation)
                if orientation in TRANSPOSING_EXIF_ORIENTATIONS:
                    return image.height, image.width
            return image.size
    except DataError:
        return None


def estimate_image_memory(path: Path) -> int:
    """Return the peak bytes that reading and decoding an image take, from its header."""
    with open_image(path) as image:
        needs_extra_copies = (
            image.mode not in ("RGB", "L")
            or image.has_transparency_data
            or image.format in BUFFERED_FORMATS
        )
        bytes_per_pixel = 24 if needs_extra_copies else 12
        return path.stat().st_size + bytes_per_pixel * image.width * image.height


def resize_image(image: NDArray, size: tuple[int, int], crop: bool = True) -> NDArray:
    """Return `image` (H, W, C) resized to `size` (height, width).

    If the aspect ratios differ, it is center-cropped first, or stretched if `crop` is false.
    """
    import cv2

    height, width = size
    scale = min(image.shape[0] / height, image.shape[1] / width)
    if crop:
        crop_height = max(round(height * scale), 1)
        crop_width = max(round(width * scale), 1)
        top = (image.shape[0] - crop_height) // 2
        left = (image.shape[1] - crop_width) // 2
        image = image[top : top + crop_height, left : left + crop_width]
    interpolation = cv2.INTER_AREA if scale >= 1 else cv2.INTER_LINEAR
    return cv2.resize(np.ascontiguousarray(image), (width, height), interpolation=interpolation)
