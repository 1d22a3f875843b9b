"""Readers of EuRoC (Burri et al., 2016) and TUM-VI (Schubert et al., 2018).

Both log the poses of the IMU, at other times than the images. TUM-VI comes in EuRoC's layout, with
a copy in DSO's layout that holds the calibration.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.class_names import get_natural_sort_key
from egoview.core.errors import DataError
from egoview.core.geometry.pose_conversion import (
    convert_matrices_to_cameras,
    convert_quaternions_to_cameras,
)
from egoview.envs.formats.csv_reader import CsvTable, find_row, parse_table, read_whitespace_table
from egoview.envs.formats.filesystem import find_referenced_file
from egoview.envs.formats.number_parsing import parse_number
from egoview.envs.formats.text_files import read_text
from egoview.envs.recordings.camera_tracks import read_default_camera
from egoview.envs.recordings.image_lookup import ImageLocator
from egoview.envs.recordings.marker_files import CAMERA_CHAIN_FILENAME
from egoview.envs.recordings.recording import MotionLog, Recording
from egoview.envs.recordings.timestamps import parse_time_column

TIME_UNIT_SECONDS = 1e-9
CAMERA_NAME_PATTERN = re.compile(r"cam\d+")
GROUND_TRUTH_FILES = (
    "state_groundtruth_estimate0/data.csv",
    "mocap0/data.csv",
    "gt_imu.csv",
    "../dso/gt_imu.csv",
)
"""Relative to the directory that holds the cameras' directories, in order of preference."""


def read_euroc_sequence(image_list_path: Path) -> list[Recording]:
    """Return the sequence of `camN/data.csv` if N is its first camera, with any ground truth."""
    camera_directory = image_list_path.parent
    if not CAMERA_NAME_PATTERN.fullmatch(camera_directory.name):
        return []
    directories = _list_camera_directories(camera_directory.parent, "data.csv", "data")
    if directories[:1] != [camera_directory]:
        return []
    return [_read_rig(directories, _read_euroc_camera)]


def read_dso_sequence(camera_chain_path: Path) -> list[Recording]:
    """Return the sequence of `camchain.yaml`, beside `camN/times.txt` and `camN/images`."""
    directories = _list_camera_directories(camera_chain_path.parent, "times.txt", "images")
    return [_read_rig(directories, _read_dso_camera)] if directories else []


def _list_camera_directories(directory: Path, list_name: str, images_name: str) -> list[Path]:
    camera_directories = [
        path
        for path in directory.glob("cam*")
        if CAMERA_NAME_PATTERN.fullmatch(path.name)
        and (path / images_name).is_dir()
        and find_referenced_file(path, list_name)
    ]
    return sorted(camera_directories, key=lambda path: get_natural_sort_key(path.name))


def _read_rig(directories: list[Path], read_camera: Callable[[Path], Recording]) -> Recording:
    return read_default_camera({path.name: partial(read_camera, path) for path in directories})


def _read_euroc_camera(camera_directory: Path) -> Recording:
    table = _read_table(find_referenced_file(camera_directory, "data.csv") or camera_directory)
    files = ImageLocator(camera_directory / "data").resolve_paths(table.get_column(1))
    times = parse_time_column(table, table.get_column(0), TIME_UNIT_SECONDS)
    return _create_recording(camera_directory, files, times)


def _read_dso_camera(camera_directory: Path) -> Recording:
    """Return the images of `times.txt`, whose rows have a file's stem and its time in seconds."""
    path = find_referenced_file(camera_directory, "times.txt") or camera_directory
    table = read_whitespace_table(path, 2)
    files = ImageLocator(camera_directory / "images").resolve_paths(table.get_column(0))
    times = parse_time_column(table, table.get_column(1), unit_seconds=1)
    return _create_recording(camera_directory, files, times)


def _create_recording(camera_directory: Path, files: list[Path], times: NDArray) -> Recording:
    body_directory = source_path = camera_directory.parent
    if body_directory.name in ("mav0", "dso"):
        source_path = body_directory.parent
    camera_chain_path = _find_camera_chain(body_directory, source_path)
    related_paths = [source_path / "dso", *body_directory.glob("cam*"), body_directory / "imu.txt"]
    is_tum_vi = camera_chain_path and not find_referenced_file(camera_directory, "sensor.yaml")
    return Recording(
        "tum-vi" if is_tum_vi else "euroc",
        source_path,
        files,
        times,
        log=_read_poses(camera_directory, camera_chain_path),
        camera=camera_directory.name,
        related_paths=tuple(filter(None, [*related_paths, camera_chain_path])),
    )


def _find_camera_chain(body_directory: Path, source_path: Path) -> Path | None:
    """Return Kalibr's file of extrinsics, which TUM-VI keeps in `dso`."""
    for directory in (source_path / "dso", body_directory, source_path):
        if paths := sorted(directory.glob("*camchain*.yaml", case_sensitive=False), reverse=True):
            return paths[0]
    return None


def _read_poses(camera_directory: Path, camera_chain_path: Path | None) -> MotionLog | None:
    """Return the camera's poses, from a file of body poses with quaternions w x y z."""
    paths = (find_referenced_file(camera_directory.parent, name) for name in GROUND_TRUTH_FILES)
    path = next(filter(None, paths), None)
    if path is None:
        return None
    table = _read_table(path)
    poses = table.parse_columns(1, 7, "pose")
    body_to_world = convert_quaternions_to_cameras(
        poses[:, :3], poses[:, [4, 5, 6, 3]], "camera", table.make_error
    )
    if sensor_path := find_referenced_file(camera_directory, "sensor.yaml"):
        camera_to_body = _read_matrix(sensor_path, r"T_BS:.*?data:\s*\[(.*?)\]", "T_BS")
    elif camera_chain_path:
        # The camera's block ends at the next line that is not indented.
        name = camera_directory.name
        pattern = rf"^{name}:(?:(?!^\w).)*?T_cam_imu:(.*?)(?:\w+:|\Z)"
        camera_to_body = np.linalg.inv(
            _read_matrix(camera_chain_path, pattern, f"T_cam_imu of {name}")
        )
    else:
        raise DataError(
            f"{camera_directory}: has no sensor.yaml, and there is no dso/{CAMERA_CHAIN_FILENAME}. "
            f"One of them must give the camera's pose on the body that {path.parent.name} tracks."
        )
    times = parse_time_column(table, table.get_column(0), TIME_UNIT_SECONDS)
    return MotionLog(table, times, cameras=body_to_world @ camera_to_body)


def _read_table(path: Path) -> CsvTable:
    text = read_text(path)
    header = find_row(text, lambda cells: len(cells) > 1 and "timestamp" in cells[0].lower())
    if header is None:
        raise DataError(f"{path}: expected a header that starts with #timestamp")
    return parse_table(path, text, header)


def _read_matrix(path: Path, pattern: str, name: str) -> NDArray:
    """Return the rigid transform (4, 4) in the YAML sequence that the group of `pattern` holds."""
    match = re.search(pattern, re.sub("#.*", "", read_text(path)), re.DOTALL | re.MULTILINE)
    words = re.findall(r"[^\s,\[\]]+", match[1]) if match else []
    values = np.array([parse_number(word) for word in words if word != "-"])
    if len(values) != 16 or not np.isfinite(values).all():
        raise DataError(f"{path}: expected {name} with 16 finite numbers")
    return convert_matrices_to_cameras(
        values.reshape(1, 4, 4), lambda _, reason: DataError(f"{path}: {reason}")
    )[0]
