"""The kinds of file-based datasets, and detecting a dataset's kind from its files."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError, UnrecognizedDataError
from egoview.core.formatting import format_count, format_option, format_truncated_list
from egoview.envs.formats.fisheye_detection import DUAL_FISHEYE, detect_fisheye
from egoview.envs.formats.images import convert_to_rgb, open_image, read_image_size
from egoview.envs.formats.panorama_content import (
    STEREO_ASPECT_RATIOS,
    detect_stereo_layout,
    has_aspect_ratio,
)
from egoview.envs.formats.panoramas import has_panorama_header
from egoview.envs.formats.videos import is_video
from egoview.envs.formats.view_filenames import (
    ETH80_PATTERN,
    NUMBERED_OBJECT_PATTERN,
    is_mask_file,
    parse_view_filenames,
)

WORLD_DATASET_KINDS = ("panoramas", "meshes", "views")
IMAGE_FOLDER_KIND = "pictures"
"""Unrelated images, grouped by class. They are not a world, but can serve as labeled data."""
SUPPORTED_DATASETS_DESCRIPTION = (
    "equirectangular panoramas (twice as wide as high) or 360-degree videos, "
    "meshes (OFF, OBJ, PLY, STL, glTF or GLB), "
    "or views of objects (named as in ETH-80, COIL or MVCNN, listed in a CSV file, or in "
    "smallNORB, HDF5 or NPZ files)"
)
MAX_SAMPLED_IMAGE_COUNT = 32
MAX_DECODED_IMAGE_COUNT = 5
DRAFT_SIZE = (256, 256)
"""Formats that can be decoded at a reduced size are, down to this one."""
MAX_TEXTURES_PER_MESH = 4


def detect_dataset_kind(
    path: Path,
    root: Path,
    files: list[Path],
    image_files: list[Path],
    mesh_files: list[Path],
    spherical_videos: Sequence[Path],
) -> str:
    """Return one of `WORLD_DATASET_KINDS`, from file names and a sample of the images.

    Args:
        path: The dataset path, for error messages.
        root: The directory that the files are relative to.
        files: All files, including `image_files`, `mesh_files` and `spherical_videos`.

    Raises:
        UnrecognizedDataError: The files match no kind.
    """
    if mesh_files and (
        len(image_files) <= MAX_TEXTURES_PER_MESH * len(mesh_files)
        or any(file.suffix.lower() == ".mtl" for file in files)
    ):
        return "meshes"
    sampled_files = image_files[:: len(image_files) // MAX_SAMPLED_IMAGE_COUNT + 1]
    header_results = Counter(has_panorama_header(root / file) for file in sampled_files)
    panorama_count = header_results[True]
    if panorama_count and panorama_count >= header_results[False]:
        return "panoramas"
    if parse_view_filenames([file for file in image_files if not is_mask_file(file)]):
        # Names such as house1_02 are common among panoramas too.
        is_ambiguous = NUMBERED_OBJECT_PATTERN.fullmatch(sampled_files[0].stem) and not (
            ETH80_PATTERN.fullmatch(sampled_files[0].stem)
        )
        if is_ambiguous and _match_sampled_images(root, sampled_files, _is_two_lens_panorama):
            return "panoramas"
        return "views"
    if mesh_files:
        return "meshes"
    if spherical_videos:
        return "panoramas"
    image_sizes = {file: size for file in sampled_files if (size := read_image_size(root / file))}
    # If no image is readable, decoding them as panoramas reports the reason for each.
    if panorama_count or (image_files and not image_sizes):
        return "panoramas"
    # Fisheye images are rejected by name when they are decoded as panoramas.
    if _match_sampled_images(root, list(image_sizes), _is_fisheye_or_stereo_panorama):
        return "panoramas"
    message = f"{path}: found {format_suffix_counts(files)}"
    if image_sizes:
        file, (width, height) = next(iter(image_sizes.items()))
        message += f", and {file.as_posix()} is {width} x {height}, which is not a panorama"
    message += f". Expected {SUPPORTED_DATASETS_DESCRIPTION}."
    if any(map(is_video, files)):
        message += (
            " Video is for pretrain and open_clips, unless it has a log of pan and tilt. "
            f"If it is equirectangular, pass {format_option('kind', 'panoramas')}."
        )
    raise UnrecognizedDataError(message)


def _match_sampled_images(
    root: Path, files: Sequence[Path], predicate: Callable[[NDArray], bool]
) -> bool:
    """Return whether `predicate` holds for most of a few of `files`, as RGB uint8 (H, W, 3)."""
    sampled_files = files[:: max(len(files) // MAX_DECODED_IMAGE_COUNT, 1)]
    sampled_files = sampled_files[:MAX_DECODED_IMAGE_COUNT]
    results: Counter[bool] = Counter()
    for file in sampled_files:
        with suppress(DataError), open_image(root / file) as image:
            image.draft(None, DRAFT_SIZE)
            results[predicate(convert_to_rgb(image))] += 1
        if 2 * max(results.values(), default=0) > len(sampled_files):
            break
    return results[True] >= max(results[False], 1)


def _is_fisheye_or_stereo_panorama(image: NDArray) -> bool:
    return detect_fisheye(image) is not None or _is_stereo_panorama(image)


def _is_two_lens_panorama(image: NDArray) -> bool:
    """Unlike a circular fisheye image, neither of these resembles a view of a round object."""
    return detect_fisheye(image) == DUAL_FISHEYE or _is_stereo_panorama(image)


def _is_stereo_panorama(image: NDArray) -> bool:
    height, width = image.shape[:2]
    layout = detect_stereo_layout(image)
    return layout is not None and has_aspect_ratio(width, height, STEREO_ASPECT_RATIOS[layout])


def format_suffix_counts(files: list[Path]) -> str:
    """Return a summary such as "3 files (2 .png, 1 .txt)"."""
    if not files:
        return "no files"
    suffix_counts = Counter(file.suffix.lower() or "no suffix" for file in files).most_common()
    details = format_truncated_list([f"{count:,} {suffix}" for suffix, count in suffix_counts])
    return f"{format_count(len(files), 'file')} ({details})"
