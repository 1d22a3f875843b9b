"""The binary matrix files of smallNORB (LeCun et al., 2004), which may be gzipped."""

import gzip
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.envs.formats.filesystem import join_ignoring_case
from egoview.envs.formats.images import MAX_DEFLATE_RATIO
from egoview.envs.formats.scene_record import SceneRecord
from egoview.envs.formats.videos import MAX_FRAME_COUNT

IMAGE_FILENAME_PATTERN = re.compile(r"(.*)-dat(\.mat(?:\.gz)?)", re.IGNORECASE)
CLASS_NAMES = ("animal", "human", "airplane", "truck", "car")
ELEVATION_COUNT = 9
HEADER_DTYPE = np.dtype("<i4")
DTYPES_BY_MAGIC: dict[int, np.dtype] = {0x1E3D4C55: np.dtype("u1"), 0x1E3D4C54: np.dtype("<i4")}


@dataclass(frozen=True)
class _MatrixFile:
    """An open file that is positioned after its header, with its matrix's dtype and shape."""

    file: BufferedIOBase
    dtype: np.dtype
    shape: tuple[int, ...]


def is_norb_file(path: Path) -> bool:
    """Return whether `path` is named like one of smallNORB's image files."""
    return IMAGE_FILENAME_PATTERN.fullmatch(path.name) is not None


def is_norb_companion(path: Path) -> bool:
    """Return whether `path` is named like the labels or the poses of a smallNORB image file."""
    return path.name.lower().endswith(("-cat.mat", "-info.mat"))


def read_norb_scenes(path: Path) -> list[SceneRecord]:
    """Return one scene for each object and lighting condition in an image file.

    All scenes of an object have the same `group_key`, so they share a split.
    """
    with _open_matrix(path) as images:
        if len(images.shape) != 4 or images.dtype != np.uint8:
            raise ValueError(
                f"expected stereo pairs of uint8 images, got {images.dtype} of shape {images.shape}"
            )
    image_count = images.shape[0]
    class_indices = _read_metadata(path, "cat", (image_count,)).tolist()
    view_parameters = _read_metadata(path, "info", (image_count, 4)).tolist()
    poses_by_scene: dict[tuple[str, int, int], dict[int, tuple[float, float]]] = defaultdict(dict)
    for frame_index, class_index in enumerate(class_indices):
        instance, elevation_index, azimuth_index, lighting = view_parameters[frame_index]
        if not (0 <= class_index < len(CLASS_NAMES) and 0 <= elevation_index < ELEVATION_COUNT):
            raise ValueError(
                f"image {frame_index} has class index {class_index} "
                f"and elevation index {elevation_index}"
            )
        pose = (10.0 * azimuth_index % 360, 30.0 + 5 * elevation_index)
        poses_by_scene[CLASS_NAMES[class_index], instance, lighting][frame_index] = pose
    return [
        SceneRecord(
            name=f"{label} {instance}, light {lighting}",
            group_key=f"{label} {instance}",
            group_reason="smallNORB object",
            poses=list(poses_by_frame.values()),
            frame_indices=list(poses_by_frame),
            label=label,
        )
        for (label, instance, lighting), poses_by_frame in poses_by_scene.items()
    ]


def read_norb_views(path: Path) -> Iterator[NDArray]:
    """Yield the first image of each stereo pair as RGB uint8 (H, W, 3)."""
    with _open_matrix(path) as images:
        for _ in range(images.shape[0]):
            stereo_pair = _read_array(images.file, images.dtype, images.shape[1:])
            yield stereo_pair[0, ..., None].repeat(3, axis=2)


def _read_metadata(image_path: Path, file_type: str, expected_shape: tuple[int, ...]) -> NDArray:
    """Return the matrix in the "cat" or "info" file that accompanies an image file."""
    filename = IMAGE_FILENAME_PATTERN.sub(rf"\1-{file_type}\2", image_path.name)
    path = join_ignoring_case(image_path.parent, filename)
    if not path.exists():
        raise DataError(f"needs {path.name} in the same directory")
    with _open_matrix(path) as matrix:
        if matrix.shape != expected_shape:
            raise ValueError(f"{path.name} has shape {matrix.shape}, expected {expected_shape}")
        return _read_array(matrix.file, matrix.dtype, matrix.shape)


@contextmanager
def _open_matrix(path: Path) -> Iterator[_MatrixFile]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        magic, ndim = _read_array(file, HEADER_DTYPE, (2,)).tolist()
        if magic not in DTYPES_BY_MAGIC or not 0 < ndim <= 4:
            raise ValueError(f"{path.name} has no smallNORB header")
        # The header always stores at least three dimensions.
        shape = tuple(_read_array(file, HEADER_DTYPE, (max(ndim, 3),))[:ndim].tolist())
        max_element_count = MAX_DEFLATE_RATIO * path.stat().st_size
        if min(shape) < 1 or shape[0] > MAX_FRAME_COUNT or math.prod(shape) > max_element_count:
            raise ValueError(f"{path.name} declares the invalid shape {shape}")
        yield _MatrixFile(file, DTYPES_BY_MAGIC[magic], shape)


def _read_array(file: BufferedIOBase, dtype: np.dtype, shape: tuple[int, ...]) -> NDArray:
    byte_count = math.prod(shape) * dtype.itemsize
    data = file.read(byte_count)
    if len(data) < byte_count:
        raise ValueError("the file is shorter than its header declares")
    return np.frombuffer(data, dtype).reshape(shape)
