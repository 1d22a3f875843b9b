"""View grids that are stored as one six-dimensional array in an HDF5 or NPZ file."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.formatting import format_truncated_list
from egoview.envs.formats.images import MAX_DEFLATE_RATIO, MAX_IMAGE_PIXELS
from egoview.envs.formats.scene_record import SceneRecord
from egoview.envs.formats.videos import MAX_FRAME_COUNT

if TYPE_CHECKING:
    import h5py

ARRAY_SUFFIXES = (".h5", ".hdf5", ".npz")
GRID_AXES = "(scenes, elevations, azimuths, C, H, W)"
LABEL_KEYS = ("labels", "label", "labs", "y")
CLASS_NAME_KEYS = ("classes", "class_names")
DEFAULT_ELEVATION_STEP = 30

type StoredArray = NDArray | h5py.Dataset


def read_array_scenes(path: Path, name_prefix: str) -> list[SceneRecord]:
    """Return one scene for each index of the grid's first axis, named `name_prefix`/index."""
    with _open_arrays(path) as arrays:
        scene_count, elevation_count, azimuth_count = _get_grid(arrays).shape[:3]
        labels = _read_vector(arrays, LABEL_KEYS, scene_count)
        class_names = _read_vector(arrays, CLASS_NAME_KEYS, None)
        azimuths = _read_vector(arrays, ("azimuths",), azimuth_count)
        elevations = _read_vector(arrays, ("elevations",), elevation_count)
    if azimuths is None:
        azimuths = np.arange(azimuth_count) * 360 / azimuth_count
    if elevations is None:
        max_elevation = min(DEFAULT_ELEVATION_STEP * (elevation_count - 1) / 2, 90)
        elevations = np.linspace(-max_elevation, max_elevation, elevation_count)
    poses = _make_poses(azimuths.astype(float), elevations.astype(float))
    label_names = [""] * scene_count if labels is None else _get_label_names(labels, class_names)
    view_count = len(poses)
    return [
        SceneRecord(
            name=f"{name_prefix}/{index}",
            group_key=f"{name_prefix}/{index}",
            poses=poses,
            frame_indices=list(range(index * view_count, (index + 1) * view_count)),
            label=label,
        )
        for index, label in enumerate(label_names)
    ]


def read_array_views(path: Path) -> Iterator[NDArray]:
    """Yield every view as RGB uint8 (H, W, 3), in the order of the grid's axes."""
    with _open_arrays(path) as arrays:
        grid = _get_grid(arrays)
        is_uint8 = grid.dtype == np.uint8
        scale = 1 if is_uint8 else _compute_intensity_scale(grid)
        for scene_views in grid:
            for view in np.moveaxis(scene_views.reshape(-1, *grid.shape[3:]), 1, 3):
                image = view if is_uint8 else (view * scale).round().astype(np.uint8)
                yield np.broadcast_to(image, (*image.shape[:2], 3))


def estimate_array_memory(path: Path) -> int:
    """Return the peak bytes of `read_array_views`: a whole NPZ file, or one scene of HDF5."""
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    with _open_arrays(path) as arrays:
        grid = _get_grid(arrays)
        return 2 * grid.nbytes // len(grid)


@contextmanager
def _open_arrays(path: Path) -> Iterator[Mapping[str, StoredArray]]:
    """Open a file's arrays, keyed by lowercase name. HDF5 is read lazily, and NPZ at once."""
    if path.suffix.lower() == ".npz":
        with np.load(path, allow_pickle=False) as archive:
            yield {name.lower(): archive[name] for name in archive}
        return
    try:
        import h5py
    except ImportError:
        raise DataError("is HDF5, which needs h5py: pip install h5py") from None
    with h5py.File(path, "r") as file:
        yield {name.lower(): item for name, item in file.items() if isinstance(item, h5py.Dataset)}


def _get_grid(arrays: Mapping[str, StoredArray]) -> StoredArray:
    """Return the only six-dimensional array, after validating its shape and dtype."""
    grids = [array for array in arrays.values() if array.ndim == 6]
    if len(grids) != 1 or grids[0].shape[3] not in (1, 3) or not grids[0].size:
        shapes = format_truncated_list([f"{name} {array.shape}" for name, array in arrays.items()])
        raise DataError(
            f"must contain one array of shape {GRID_AXES} with C of 1 or 3, "
            f"got {shapes or 'no arrays'}"
        )
    (grid,) = grids
    if grid.dtype.kind not in "biuf":
        raise DataError(f"must have views of a numeric dtype, got {grid.dtype}")
    if math.prod(grid.shape[:3]) > MAX_FRAME_COUNT or math.prod(grid.shape[4:]) > MAX_IMAGE_PIXELS:
        raise DataError(
            f"has shape {grid.shape}; "
            f"the limit is {MAX_FRAME_COUNT:,} views of {MAX_IMAGE_PIXELS:,} pixels"
        )
    # HDF5 returns fill values for chunks that were never written, so any shape can be declared.
    if not isinstance(grid, np.ndarray) and not grid.is_virtual:
        stored_bytes = grid.id.get_storage_size()
        if grid.nbytes > MAX_DEFLATE_RATIO * stored_bytes:
            raise DataError(
                f"declares the shape {grid.shape}, which {stored_bytes:,} bytes cannot hold"
            )
    return grid


def _compute_intensity_scale(grid: StoredArray) -> int:
    """Return the factor that maps the grid's values to the range [0, 255]."""
    ranges = np.array([(scene_views.min(), scene_views.max()) for scene_views in grid], float)
    minimum, maximum = ranges.min(), ranges.max()
    if not 0 <= minimum <= maximum <= 255:
        raise DataError(f"has values from {minimum:g} to {maximum:g}, expected 0 to 1 or 0 to 255")
    return 255 if maximum <= 1 else 1


def _read_vector(
    arrays: Mapping[str, StoredArray], keys: tuple[str, ...], expected_size: int | None
) -> NDArray | None:
    """Return the first array that has one of `keys`, flattened, or None if there is none.

    Without an `expected_size`, any size up to `MAX_FRAME_COUNT` is valid.
    """
    array = next((arrays[key] for key in keys if key in arrays), None)
    if array is None:
        return None
    expected_size = expected_size or min(array.size, MAX_FRAME_COUNT)
    if array.size != expected_size:
        raise DataError(f"has {array.size:,} {keys[0]}, expected {expected_size:,}")
    return np.ravel(array)


def _make_poses(azimuths: NDArray, elevations: NDArray) -> list[tuple[float, float]]:
    if not (np.isfinite(azimuths).all() and (np.abs(elevations) <= 90).all()):
        raise DataError("must have finite azimuths, and elevations from -90 to 90, in degrees")
    angle_pairs = product(elevations.tolist(), azimuths.tolist())
    return [(azimuth % 360, elevation) for elevation, azimuth in angle_pairs]


def _get_label_names(labels: NDArray, class_names: NDArray | None) -> list[str]:
    """Return each label as a string. Numeric labels index `class_names`, if there are any."""
    if class_names is not None and labels.dtype.kind in "iuf":
        if not np.isin(labels, range(len(class_names))).all():
            raise DataError(
                f"has {len(class_names)} classes, so its labels must be indices that start at 0"
            )
        labels = class_names[labels.astype(int)]
    return [_format_label(label) for label in labels.tolist()]


def _format_label(label: object) -> str:
    if isinstance(label, bytes):
        return label.decode()
    if isinstance(label, float):
        return f"{label:.0f}" if label.is_integer() else f"{label:g}"
    return str(label)
