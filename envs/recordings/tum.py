"""The reader of TUM RGB-D (Sturm et al., 2012), whose poses have other times than its images."""

from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.geometry.pose_conversion import convert_quaternions_to_cameras
from egoview.envs.formats.csv_reader import CsvTable, read_whitespace_table
from egoview.envs.formats.filesystem import find_referenced_file
from egoview.envs.recordings.image_lookup import ImageLocator, list_images
from egoview.envs.recordings.recording import MotionLog, Recording
from egoview.envs.recordings.timestamps import parse_filename_times, parse_time_column


def read_tum_sequence(image_list_path: Path) -> list[Recording]:
    """Return the sequence of `rgb.txt`, with the poses in `groundtruth.txt` if that exists."""
    directory = image_list_path.parent
    if not (directory / "rgb").exists() and not find_referenced_file(directory, "groundtruth.txt"):
        return []
    table = read_whitespace_table(image_list_path, 2)
    files = ImageLocator(directory).resolve_paths([" ".join(row[1:]) for row in table.rows])
    times = _parse_times(table)
    return [Recording("tum", directory, files, times, log=_read_tum_poses(directory))]


def read_unlisted_tum_sequence(ground_truth_path: Path) -> list[Recording]:
    """Return the sequence of `groundtruth.txt` if it has no `rgb.txt`, timed by its file names."""
    directory = ground_truth_path.parent
    files = list_images(directory / "rgb")
    if find_referenced_file(directory, "rgb.txt") or (times := parse_filename_times(files)) is None:
        return []
    files = [files[index] for index in times.argsort()]
    return [Recording("tum", directory, files, np.sort(times), log=_read_tum_poses(directory))]


def _parse_times(table: CsvTable) -> NDArray:
    return parse_time_column(table, table.get_column(0), unit_seconds=1)


def _read_tum_poses(directory: Path) -> MotionLog | None:
    """Return the log of `groundtruth.txt`, which has camera poses with quaternions x y z w."""
    path = find_referenced_file(directory, "groundtruth.txt")
    if path is None:
        return None
    table = read_whitespace_table(path, 8)
    poses = table.parse_columns(1, 7, "pose")
    cameras = convert_quaternions_to_cameras(poses[:, :3], poses[:, 3:], "camera", table.make_error)
    return MotionLog(table, _parse_times(table), cameras=cameras)
