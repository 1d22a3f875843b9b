"""Reading the GPano XMP tags of a panorama, from Google's Photo Sphere specification."""

import re
from contextlib import suppress
from typing import NamedTuple

from PIL import Image

from egoview.core.errors import DataError

EQUIRECTANGULAR = "equirectangular"
CROP_TAGS = (
    "FullPanoWidthPixels",
    "CroppedAreaLeftPixels",
    "CroppedAreaTopPixels",
    "CroppedAreaImageWidthPixels",
    "CroppedAreaImageHeightPixels",
)
"""The tags of the fields of `PanoramaCrop`."""
PREFIX_PATTERN = re.compile(
    r"""xmlns:([\w.-]{1,64})\s*=\s*["']https?://ns\.google\.com/photos/1\.0/panorama/?["']"""
)
MAX_TAG_MAGNITUDE = 1e9


class PanoramaCrop(NamedTuple):
    """The rectangle that a partial panorama covers in the full one, in pixels."""

    full_width: int
    left: int
    top: int
    width: int
    height: int


class GPanoTags(NamedTuple):
    """An image's GPano tags.

    Attributes:
        projection: The projection type in lower case, or "" if it is not given.
        crop: None unless the image has all `CROP_TAGS`.
        pitch: The elevation of the full panorama's center above the horizon, in degrees.
        roll: The counterclockwise rotation of the horizon in the image, in degrees.
    """

    projection: str = ""
    crop: PanoramaCrop | None = None
    pitch: float = 0.0
    roll: float = 0.0


def read_gpano_tags(image: Image.Image) -> GPanoTags:
    """Return the tags of `image`. A PNG's XMP that follows its pixels is seen only once loaded.

    Raises:
        DataError: A pose angle is not a finite number.
    """
    xmp = _get_xmp_text(image)
    prefixes = "|".join(map(re.escape, {"GPano", *PREFIX_PATTERN.findall(xmp)}))
    # A property is an attribute or an element.
    value_pattern = r"""(?:\s*=\s*["']|(?:\s[^<>]{0,256})?>)([^"'<]*)"""
    pattern = rf"(?<![\w/])(?:{prefixes}):(\w+){value_pattern}"
    tags = {name: value.strip() for name, value in reversed(re.findall(pattern, xmp))}
    return GPanoTags(
        tags.get("ProjectionType", "").lower(),
        _parse_crop(tags),
        _parse_angle(tags, "PosePitchDegrees"),
        _parse_angle(tags, "PoseRollDegrees"),
    )


def _parse_crop(tags: dict[str, str]) -> PanoramaCrop | None:
    """Return the crop, if `tags` has a number for each of `CROP_TAGS`."""
    values = [_parse_number(tags.get(name, "")) for name in CROP_TAGS]
    integers = [round(value) for value in values if value is not None]
    return PanoramaCrop(*integers) if len(integers) == len(CROP_TAGS) else None


def _parse_number(text: str) -> float | None:
    with suppress(ValueError, ZeroDivisionError):
        # Some writers use the rational form of EXIF, or their locale's decimal comma.
        numerator, _, denominator = text.replace(",", ".").partition("/")
        value = float(numerator) / float(denominator or 1)
        if abs(value) < MAX_TAG_MAGNITUDE:
            return value
    return None


def _parse_angle(tags: dict[str, str], name: str) -> float:
    angle = _parse_number(tags.get(name) or "0")
    if angle is None:
        raise DataError(f"has GPano:{name} {tags[name][:20]!r}, but expected a number of degrees")
    return angle


def _get_xmp_text(image: Image.Image) -> str:
    xmp = image.info.get("xmp") or image.info.get("XML:com.adobe.xmp") or b""
    if not xmp and (profile := image.info.get("Raw profile type xmp")):
        # ImageMagick writes a PNG's XMP as its name, its length and hexadecimal digits.
        with suppress(ValueError):
            xmp = bytes.fromhex("".join(profile.split()[2:]))
    if isinstance(xmp, tuple) and len(xmp) == 1:  # A TIFF tag of type UNDEFINED.
        (xmp,) = xmp
    if isinstance(xmp, bytes):
        return xmp.decode(errors="replace")
    return xmp if isinstance(xmp, str) else ""
