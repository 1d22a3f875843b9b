"""The reader of COLMAP's sparse models, in text or binary form."""

import os
import re
import struct
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.geometry.pose_conversion import MAX_MAGNITUDE, convert_quaternions_to_cameras
from egoview.envs.formats.csv_reader import CsvTable
from egoview.envs.formats.filesystem import find_referenced_file, open_file
from egoview.envs.formats.number_parsing import is_number
from egoview.envs.formats.text_files import read_text
from egoview.envs.recordings.image_lookup import ImageLocator
from egoview.envs.recordings.marker_files import COLMAP_FILENAMES
from egoview.envs.recordings.posed_images import PosedImages, create_posed_recordings
from egoview.envs.recordings.recording import BinaryTable, Recording

MODEL_DIRECTORIES_PATTERN = re.compile(
    r"(/(sparse|colmap|dense|(un)?distorted)([_-](te?xt|bin|sparse|model|out(put)?))?"
    r"(/(\d+|te?xt|bin))*)+$",
    re.IGNORECASE,
)
"""Matches the directories between a project and its models, such as /colmap/sparse/0."""
IMAGE_DIRECTORY_NAMES = ("images", "images_2", "images_4", "images_8")
MAX_MODEL_DEPTH = 3
COUNT_STRUCT = struct.Struct("<Q")
IMAGE_STRUCT = struct.Struct("<I7dI")
"""An image's id, quaternion, translation and camera id."""
POINT_BYTES = 24
MAX_NAME_BYTES = 1024
TEXT_FIELD_COUNT = 10


class _ImageList(NamedTuple):
    """The N images of a model. `poses` (N, 7) are world-to-camera: w x y z, then a translation."""

    table: CsvTable | BinaryTable
    poses: NDArray
    camera_ids: list[int]
    names: list[str]


def is_colmap_model(path: Path) -> bool:
    """Return whether `path` is the `images.txt` or `images.bin` of a model."""
    is_image_list = path.name.lower() in COLMAP_FILENAMES
    return is_image_list and find_referenced_file(path.parent, f"cameras{path.suffix}") is not None


def find_project_directory(model_path: Path) -> Path:
    """Return the directory that holds all models of the scene, also the undistorted ones."""
    directory = (_find_image_directory(model_path) or model_path).parent
    return Path(MODEL_DIRECTORIES_PATTERN.sub("", directory.as_posix()) or directory)


def read_colmap_model(path: Path) -> list[Recording]:
    """Return the recordings of `images.txt` or `images.bin`: one for each camera of a rig."""
    if not is_colmap_model(path):
        return []
    images = read_colmap_images(path)
    image_directory = _find_image_directory(path)
    source_path = image_directory.parent if image_directory else find_project_directory(path)
    recordings = create_posed_recordings("colmap", source_path, images)
    for recording in recordings:
        recording.group_key = str(source_path)
    return recordings


def read_colmap_images(path: Path) -> PosedImages:
    """Return the images of a model. At least one of them exists."""
    is_binary = path.suffix.lower() == ".bin"
    table, poses, camera_ids, names = (_read_binary_list if is_binary else _read_text_list)(path)
    if not names:
        raise DataError(f"{path}: lists no images")
    world_to_camera = convert_quaternions_to_cameras(
        poses[:, 4:], poses[:, [1, 2, 3, 0]], "camera", table.make_error
    )
    directories = [_find_image_directory(path) or path.parent, find_project_directory(path)]
    for directory in dict.fromkeys(directories):
        files = ImageLocator(directory).resolve_paths(names)
        if any(map(os.path.isfile, files)):
            return PosedImages(table, files, np.linalg.inv(world_to_camera), camera_ids)
    raise DataError(
        f"{path}: matches no frame. None of the {len(names):,} listed images exists, such as "
        f"{names[0]!r}. They belong in a directory named images, beside the model."
    )


def _find_image_directory(model_path: Path) -> Path | None:
    """Return the nearest directory of images above a model, at the highest resolution."""
    model_directories = MODEL_DIRECTORIES_PATTERN.search(model_path.parent.as_posix())
    depth = model_directories[0].count("/") + 1 if model_directories else 0
    candidates = (
        directory / name
        for directory in model_path.parents[: max(depth, MAX_MODEL_DEPTH)]
        for name in IMAGE_DIRECTORY_NAMES
    )
    return next(filter(Path.is_dir, candidates), None)


def _read_text_list(path: Path) -> _ImageList:
    line_numbers, rows = [], []
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        # Each image has a second line of 2D points, which has only numbers and may be empty.
        words = line.rsplit(maxsplit=1)
        if not words or line.lstrip().startswith("#"):
            continue
        if not is_number(words[-1]):
            line_numbers.append(line_number)
            rows.append(line.split())
    table = CsvTable(path, [], line_numbers, rows)
    for row_index, row in enumerate(rows):
        if len(row) < TEXT_FIELD_COUNT:
            raise table.make_error(row_index, f"has {len(row)} values, expected {TEXT_FIELD_COUNT}")
    camera_ids = list(map(int, table.parse_column(8, "camera id")))
    names = [" ".join(row[9:]) for row in rows]
    return _ImageList(table, table.parse_columns(1, 7, "pose"), camera_ids, names)


def _read_binary_list(path: Path) -> _ImageList:
    try:
        with open_file(path) as file:
            records = _read_binary_records(file)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    table = BinaryTable(path, len(records), "image")
    poses = np.array([fields[1:8] for fields, _ in records]).reshape(-1, 7)
    is_finite = (np.abs(poses) < MAX_MAGNITUDE).all(axis=1)
    if not is_finite.all():
        raise table.make_error(int(is_finite.argmin()), "the pose must hold finite numbers")
    camera_ids = [int(fields[8]) for fields, _ in records]
    return _ImageList(table, poses, camera_ids, [name for _, name in records])


def _read_binary_records(file: IO[bytes]) -> list[tuple[tuple[float, ...], str]]:
    """Return the fields of `IMAGE_STRUCT` and the name of each image, skipping its 2D points."""
    byte_count = os.fstat(file.fileno()).st_size
    error = DataError("is a truncated or corrupt COLMAP model")
    records = []
    try:
        (image_count,) = COUNT_STRUCT.unpack(file.read(COUNT_STRUCT.size))
        if image_count * IMAGE_STRUCT.size > byte_count:
            raise error
        offset = COUNT_STRUCT.size
        for _ in range(image_count):
            file.seek(offset)
            data = file.read(IMAGE_STRUCT.size + MAX_NAME_BYTES + COUNT_STRUCT.size)
            name_end = data.index(b"\0", IMAGE_STRUCT.size)
            (point_count,) = COUNT_STRUCT.unpack_from(data, name_end + 1)
            offset += name_end + 1 + COUNT_STRUCT.size + point_count * POINT_BYTES
            if offset > byte_count or name_end == IMAGE_STRUCT.size:
                raise error
            name = os.fsdecode(data[IMAGE_STRUCT.size : name_end])
            records.append((IMAGE_STRUCT.unpack_from(data), name))
    except struct.error, ValueError:
        raise error from None
    return records
