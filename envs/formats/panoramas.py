"""Decoding full, partial, stereo, Radiance and cubemap panoramas to equirectangular images."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.formatting import format_option
from egoview.envs.formats.cubemap_seams import arrange_cube_faces
from egoview.envs.formats.fisheye_detection import DUAL_FISHEYE, detect_fisheye
from egoview.envs.formats.gpano import EQUIRECTANGULAR, GPanoTags, PanoramaCrop, read_gpano_tags
from egoview.envs.formats.images import (
    convert_to_rgb,
    decode_image,
    estimate_image_memory,
    open_image,
    read_image_size,
)
from egoview.envs.formats.panorama_content import (
    STEREO_ASPECT_RATIOS,
    TOP_BOTTOM,
    detect_stereo_layout,
    has_aspect_ratio,
    is_equirectangular,
    split_eyes,
)
from egoview.envs.formats.panorama_rotation import level_panorama
from egoview.envs.formats.radiance import (
    RADIANCE_MAGIC,
    RADIANCE_SUFFIX,
    decode_radiance,
    read_radiance_size,
)
from egoview.envs.rendering.cubemap import cubemap_to_equirectangular
from egoview.envs.rendering.mipmaps import resize_panorama

MAX_PADDED_WIDTH = 16384
"""A partial panorama is downscaled if the full image would be wider."""
MAX_CUBE_FACE_SIZE = 2048
"""Larger cubemap faces are downscaled."""
LEVELING_OVERSAMPLING = 2
"""A panorama is leveled at this multiple of the required width, so that it stays sharp."""


class PanoramaSize(NamedTuple):
    """The width in pixels of a decoded panorama, and the peak bytes that decoding takes."""

    width: int
    memory_bytes: int


def has_panorama_header(path: Path) -> bool | None:
    """Return whether an image's header describes a panorama, or None if it is unreadable."""
    if path.suffix.lower() == RADIANCE_SUFFIX:
        return True
    size = read_image_size(path)
    if size is None:
        return None
    if has_aspect_ratio(*size, 2):
        return True
    tags = _read_header_tags(path)
    return tags.crop is not None or tags.projection == EQUIRECTANGULAR


def estimate_panorama_size(files: Sequence[Path]) -> PanoramaSize:
    """Return the size of the panorama in one file or six cubemap faces, from their headers."""
    first_file = files[0]
    if first_file.suffix.lower() == RADIANCE_SUFFIX:
        width, height = read_radiance_size(first_file)
        return PanoramaSize(width, 90 * width * height)
    width, _ = read_image_size(first_file) or (0, 0)
    decoding_bytes = sum(map(estimate_image_memory, files))
    if len(files) > 1:
        width = 4 * min(width, MAX_CUBE_FACE_SIZE)
        return PanoramaSize(width, decoding_bytes + 48 * width**2)
    if crop := _read_header_tags(first_file).crop:
        width = _estimate_padded_width(width, crop)
        return PanoramaSize(width, decoding_bytes + 3 * width**2)
    return PanoramaSize(width, decoding_bytes)


def _estimate_padded_width(image_width: int, crop: PanoramaCrop) -> int:
    """Return the width in pixels of the full panorama around an image that covers `crop`."""
    return min(max(crop.full_width, 0) * image_width // max(crop.width, 1), MAX_PADDED_WIDTH)


def decode_panorama(
    file_contents: Sequence[bytes], required_width: int = MAX_PADDED_WIDTH, is_skybox: bool = False
) -> NDArray:
    """Return level equirectangular RGB uint8 (H, 2H, 3). Of a stereo pair, it is the first eye.

    Args:
        file_contents: One file, or six cubemap faces.
        required_width: A wider panorama may be downscaled, but not to below this many pixels.
        is_skybox: Whether the faces' names imply no arrangement, so that their seams must match.
    """
    if len(file_contents) > 1:
        return _decode_cubemap(file_contents, is_skybox)
    (data,) = file_contents
    if data.startswith(RADIANCE_MAGIC):
        image, tags = decode_radiance(data), GPanoTags()
    else:
        with open_image(data) as image_file:
            image, tags = convert_to_rgb(image_file), read_gpano_tags(image_file)
    if tags.projection not in ("", EQUIRECTANGULAR):
        raise DataError(describe_unsupported_projection(repr(tags.projection[:40])))
    if not _is_partial(image, tags.crop):
        eye = _extract_equirectangular_eye(image, has_crop=tags.crop is not None)
        if eye is not image:
            image, tags = eye, tags._replace(crop=None)
    return apply_gpano_tags(image, tags, required_width)


def apply_gpano_tags(image: NDArray, tags: GPanoTags, required_width: int) -> NDArray:
    """Return RGB uint8 `image` padded to a full panorama, and leveled. See `decode_panorama`."""
    if tags.crop:
        image = _pad_partial_panorama(image, tags.crop)
    if not tags.pitch and not tags.roll:
        return image
    if image.shape[1] > LEVELING_OVERSAMPLING * required_width:
        image = resize_panorama(image, LEVELING_OVERSAMPLING * required_width)
    return level_panorama(image, tags.pitch, tags.roll)


def describe_unsupported_projection(name: str) -> str:
    """Return why a file in the projection `name` is skipped."""
    return f"has the {name} projection, which is not supported; export it as {EQUIRECTANGULAR}"


def stretch_image(image: NDArray, aspect_ratio: float) -> NDArray:
    """Return RGB uint8 `image` with its height resized, so that it has `aspect_ratio`."""
    import cv2

    height, width = image.shape[:2]
    if has_aspect_ratio(width, height, aspect_ratio):
        return image
    size = (width, max(round(width / aspect_ratio), 1))
    return cv2.resize(np.ascontiguousarray(image), size, interpolation=cv2.INTER_AREA)


def _is_partial(image: NDArray, crop: PanoramaCrop | None) -> bool:
    """Return whether `crop` describes this image as less than a full sphere."""
    if crop is None or crop.height <= 0 or crop.width <= 0:
        return False
    is_full = crop.width >= crop.full_width and 2 * crop.height + 2 >= crop.full_width
    height, width = image.shape[:2]
    return not is_full and has_aspect_ratio(width, height, crop.width / crop.height)


def _extract_equirectangular_eye(image: NDArray, has_crop: bool) -> NDArray:
    """Return `image` itself, or the first eye of a stereo panorama.

    Raises:
        DataError: It is neither. With `has_crop`, the aspect ratio is left to the crop's check.
    """
    height, width = image.shape[:2]
    if fisheye := detect_fisheye(image):
        remedy = "stitch" if fisheye == DUAL_FISHEYE else "reproject"
        raise DataError(
            f"is a {fisheye} image; {remedy} it into an equirectangular panorama. To use it as a "
            f"photograph, pass {format_option('kind', 'pictures')} to pretrain or open_clips"
        )
    if layout := detect_stereo_layout(image):
        eye, _ = split_eyes(image, layout)
        is_squeezed = layout == TOP_BOTTOM and is_equirectangular(eye)
        if is_squeezed or has_aspect_ratio(width, height, STEREO_ASPECT_RATIOS[layout]):
            return stretch_image(eye, 2)
        raise DataError(
            f"is a {layout} stereo pair whose eyes may not be full panoramas, as in VR180; crop "
            "it to one eye, and give that GPano tags"
        )
    if has_crop or has_aspect_ratio(width, height, 2):
        return image
    message = (
        f"is {width} x {height}, but an equirectangular panorama is twice as wide as it is high"
    )
    for layout, aspect_ratio in STEREO_ASPECT_RATIOS.items():
        if has_aspect_ratio(width, height, aspect_ratio):
            message += f", and its halves do not match as those of a {layout} stereo panorama do"
    raise DataError(message)


def _decode_cubemap(file_contents: Sequence[bytes], is_skybox: bool) -> NDArray:
    import cv2

    faces = [decode_image(data) for data in file_contents]
    if len({side for face in faces for side in face.shape[:2]}) > 1:
        name = "skybox" if is_skybox else "cubemap"
        raise DataError(f"is part of a {name} whose six faces are not squares of equal size")
    side = min(len(faces[0]), MAX_CUBE_FACE_SIZE)
    resized_faces = [cv2.resize(face, (side, side), interpolation=cv2.INTER_AREA) for face in faces]
    return cubemap_to_equirectangular(arrange_cube_faces(np.stack(resized_faces), is_skybox))


def _read_header_tags(path: Path) -> GPanoTags:
    """Return an image's tags, or none if it is unreadable, which decoding it will report."""
    try:
        with open_image(path) as image:
            return read_gpano_tags(image)
    except DataError:
        return GPanoTags()


def _pad_partial_panorama(image: NDArray, crop: PanoramaCrop) -> NDArray:
    """Return a full panorama that is black outside `crop`.

    `image` may have been resized since it was tagged.
    """
    import cv2

    image_height, image_width = image.shape[:2]
    is_crop_valid = (
        0 < crop.width <= crop.full_width
        and crop.height > 0
        and 0 <= crop.top <= crop.full_width / 2 + 2 - crop.height
        and has_aspect_ratio(image_width, image_height, crop.width / crop.height)
    )
    if not is_crop_valid:
        raise DataError(
            f"is {image_width} x {image_height}, which does not match its GPano tags: "
            f"{crop.width} x {crop.height}, at {crop.top} pixels from the top of a panorama "
            f"of width {crop.full_width}"
        )
    full_width = min(crop.full_width * image_width / crop.width, MAX_PADDED_WIDTH)
    full_height = max(round(full_width / 2), 2)
    scale = 2 * full_height / crop.full_width
    width = max(round(crop.width * scale), 1)
    height = min(max(round(crop.height * scale), 1), full_height)
    top = min(round(crop.top * scale), full_height - height)
    panorama = np.zeros((full_height, 2 * full_height, 3), np.uint8)
    panorama[top : top + height, :width] = cv2.resize(
        image, (width, height), interpolation=cv2.INTER_AREA
    )
    return np.roll(panorama, round(crop.left * scale), axis=1)
