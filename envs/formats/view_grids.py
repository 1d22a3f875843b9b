"""The common interface of files that hold many views: smallNORB, HDF5 and NPZ."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.envs.formats.array_grids import (
    ARRAY_SUFFIXES,
    estimate_array_memory,
    read_array_scenes,
    read_array_views,
)
from egoview.envs.formats.filesystem import stat_file
from egoview.envs.formats.scene_record import SceneRecord
from egoview.envs.formats.small_norb import is_norb_file, read_norb_scenes, read_norb_views
from egoview.envs.formats.split_names import SPLIT_WORDS


def is_view_grid(path: Path) -> bool:
    """Return whether `path` is named like a view grid file."""
    return path.suffix.lower() in ARRAY_SUFFIXES or is_norb_file(path)


def read_grid_scenes(root: Path, file: Path) -> list[SceneRecord]:
    """Return the scenes in `root / file`, whose `frame_indices` index `read_grid_views`.

    Their split is the last one that a word of the relative path `file` names. It may be
    `HELD_OUT`.
    """
    path = root / file
    stat_file(path)
    with _convert_errors():
        if is_norb_file(file):
            scenes = read_norb_scenes(path)
        else:
            scenes = read_array_scenes(path, name_prefix=file.with_suffix("").as_posix())
    words = re.findall("[a-z]+", file.as_posix().lower())
    splits = [SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS]
    for scene in scenes:
        scene.files = [file] * len(scene.frame_indices)
        scene.split = splits[-1] if splits else ""
    return scenes


def read_grid_views(path: Path) -> Iterator[NDArray]:
    """Yield every view in a file as RGB uint8 (H, W, 3)."""
    with _convert_errors():
        yield from read_norb_views(path) if is_norb_file(path) else read_array_views(path)


def estimate_grid_memory(path: Path) -> int:
    """Return the peak bytes that `read_grid_views` holds."""
    if is_norb_file(path):
        return 0
    with _convert_errors():
        return estimate_array_memory(path)


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # A corrupt header can even make NumPy raise MemoryError.
        raise DataError(f"cannot be read as a view grid ({error})") from None
