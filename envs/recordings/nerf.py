"""The reader of the `transforms.json` of NeRF, Instant NGP and nerfstudio."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.geometry.pose_conversion import convert_matrices_to_cameras
from egoview.envs.formats.split_names import parse_split_name, resolve_held_out
from egoview.envs.formats.text_files import read_json
from egoview.envs.recordings.image_lookup import ImageLocator
from egoview.envs.recordings.posed_images import PosedImages, create_posed_recordings
from egoview.envs.recordings.recording import BinaryTable, Recording

SPLIT_PRIORITIES = {"": 0, "train": 1, "val": 2, "test": 3}
"""An image that several files or lists name belongs to the one with the highest priority."""
PANORAMA_CAMERA_MODEL = "EQUIRECTANGULAR"
UNSUPPORTED_CAMERA_MODEL_PATTERN = re.compile("EQUIRECTANGULAR|STEREO|VR180|ORTHOPHOTO")
"""Matches the models whose images are not the view of one camera along its axis."""

type _Document = dict[str, Any]


class _NerfFrame(NamedTuple):
    """An entry of "frames". `transform_matrix` is unvalidated JSON."""

    file_path: str
    transform_matrix: object
    camera_model: str


def read_nerf_transforms(path: Path) -> list[Recording]:
    """Return the images of `transforms*.json`, which has camera-to-world poses in OpenGL's axes."""
    images = read_nerf_images(path)
    if images is None:
        return []
    splits_by_file = _infer_file_splits(path.parent)
    if len(splits_by_file) < 2:
        return create_posed_recordings("nerf", path.parent, images)
    recordings = create_posed_recordings("nerf", path.with_suffix(""), images)
    for recording in recordings:
        recording.split = recording.split or splits_by_file.get(path, "")
    return recordings


def is_panorama_capture(path: Path) -> bool:
    """Return whether a file lists equirectangular images, which are a world and not a recording."""
    return str(_read_document(path).get("camera_model")).upper() == PANORAMA_CAMERA_MODEL


def read_nerf_images(path: Path) -> PosedImages | None:
    """Return the images that no file of a more held-out split lists, or None if there are none."""
    document = _read_document(path)
    if str(document.get("camera_model")).upper() == PANORAMA_CAMERA_MODEL:
        return None
    splits_by_file = _infer_file_splits(path.parent)
    priority = SPLIT_PRIORITIES[splits_by_file.get(path, "")]
    excluded_paths = {
        frame.file_path
        for file, split in splits_by_file.items()
        if SPLIT_PRIORITIES[split] > priority
        for frame in _list_frames(_read_document(file))
    }
    frames = [frame for frame in _list_frames(document) if frame.file_path not in excluded_paths]
    if not frames:
        return None

    def make_error(frame_index: int, reason: str) -> DataError:
        return DataError(f"{path}, frame {frames[frame_index].file_path}: {reason}")

    matrices = []
    for frame_index, frame in enumerate(frames):
        if UNSUPPORTED_CAMERA_MODEL_PATTERN.search(frame.camera_model.upper()):
            raise make_error(
                frame_index,
                f"the camera_model {frame.camera_model} is not supported in a recording. "
                "Convert the images to perspective views.",
            )
        matrix = _parse_transform_matrix(frame.transform_matrix)
        if matrix is None:
            raise make_error(frame_index, "transform_matrix must be 4 x 4 finite numbers")
        matrices.append(matrix)
    locator = ImageLocator(path.parent)
    files = locator.resolve_paths([frame.file_path for frame in frames])
    return PosedImages(
        BinaryTable(path, len(frames), "frame"),
        files,
        convert_matrices_to_cameras(np.array(matrices), make_error, "opengl"),
        splits=_read_split_lists(path, document, files, locator),
    )


def _read_split_lists(
    path: Path, document: _Document, files: list[Path], locator: ImageLocator
) -> list[str]:
    """Return the split of each of `files` from nerfstudio's lists, or [] if there are none."""
    splits_by_file: dict[Path, str] = {}
    for split in filter(None, SPLIT_PRIORITIES):
        key = f"{split}_filenames"
        names = document.get(key) or []
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise DataError(f"{path}: {key} must be a list of file paths")
        listed_files = locator.resolve_paths(names)
        if names and set(listed_files).isdisjoint(files) and path.stem.lower() == "transforms":
            raise DataError(f"{path}: no frame has a file_path in {key}, such as {names[0]!r}")
        splits_by_file |= dict.fromkeys(listed_files, split)
    if not splits_by_file:
        return []
    default_split = "" if document.get("train_filenames") else "train"
    return [splits_by_file.get(file, default_split) for file in files]


def _infer_file_splits(directory: Path) -> dict[Path, str]:
    """Return the split that the name of each `transforms*.json` ends with, or ""."""
    files = list(directory.glob("transforms*.json", case_sensitive=False))
    names = [parse_split_name(re.split("[_.-]", file.stem)[-1]) for file in files]
    splits = resolve_held_out([name.split if name else "" for name in names])
    return dict(zip(files, splits, strict=True))


def _read_document(path: Path) -> _Document:
    document = read_json(path)
    return document if isinstance(document, dict) else {}


def _list_frames(document: _Document) -> list[_NerfFrame]:
    """Return the frames that name an image. A camera path for rendering has none."""
    entries = document.get("frames")
    if not isinstance(entries, list):
        return []
    return [
        _NerfFrame(
            str(entry["file_path"]),
            entry.get("transform_matrix"),
            str(entry.get("camera_model") or document.get("camera_model") or ""),
        )
        for entry in entries
        if isinstance(entry, dict) and "file_path" in entry
    ]


def _parse_transform_matrix(value: object) -> NDArray | None:
    """Return the top three rows (3, 4) of a matrix, or None if it is invalid."""
    try:
        matrix = np.array(value, float)
    except ValueError, TypeError, OverflowError:
        return None
    return matrix[:3] if matrix.shape in ((3, 4), (4, 4)) and np.isfinite(matrix).all() else None
