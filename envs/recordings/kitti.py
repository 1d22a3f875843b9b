"""Readers of KITTI's odometry sequences and raw drives (Geiger et al., 2012 and 2013)."""

import re
from bisect import bisect_left
from functools import partial
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.geometry.pose_conversion import (
    AXIS_CONVENTIONS,
    assemble_cameras,
    convert_matrices_to_cameras,
    import_rotation_class,
)
from egoview.envs.formats.csv_reader import CsvTable, read_whitespace_table
from egoview.envs.formats.filesystem import find_referenced_file, join_ignoring_case
from egoview.envs.formats.number_parsing import parse_number
from egoview.envs.formats.text_files import read_text
from egoview.envs.recordings.camera_tracks import read_default_camera
from egoview.envs.recordings.image_lookup import contains_images, list_images
from egoview.envs.recordings.recording import MotionLog, Recording
from egoview.envs.recordings.timestamps import (
    parse_filename_numbers,
    parse_time_column,
    parse_unordered_times,
    validate_time_order,
)

CAMERA_PREFERENCE = (2, 0, 3, 1)
"""The first camera that is present is used: left before right, then color before grayscale."""
RIGHT_CAMERAS = (1, 3)
FRAME_RATE = 10
EARTH_RADIUS_METERS = 6378137.0
CALIBRATION_FILENAMES = ("calib_imu_to_velo.txt", "calib_velo_to_cam.txt", "calib_cam_to_cam.txt")


def read_odometry_sequence(times_path: Path) -> list[Recording]:
    """Return the sequence of `sequences/NN/times.txt`, at `FRAME_RATE` if that file is missing."""
    image_directories = (times_path.parent / f"image_{camera}" for camera in CAMERA_PREFERENCE)
    readers = {
        directory.name: partial(_read_odometry_camera, times_path, directory)
        for directory in filter(contains_images, image_directories)
    }
    return [read_default_camera(readers)] if readers else []


def _read_odometry_camera(times_path: Path, image_directory: Path) -> Recording:
    """Return one camera. The poses are those of camera 0, which is next to camera 2."""
    directory = times_path.parent
    if times_path.is_file():
        time_table = read_whitespace_table(times_path, 1)
    else:
        time_table = _generate_time_table(times_path, image_directory)
    times = parse_time_column(time_table, time_table.get_column(0), unit_seconds=1)
    files = _list_frame_files(image_directory, time_table)
    recording = Recording("kitti-odometry", directory, files, times, camera=image_directory.name)
    if poses_path := _find_poses_file(directory):
        pose_table = read_whitespace_table(poses_path, 12)
        if not times_path.is_file():
            pose_table = pose_table.select_rows(range(min(len(times), len(pose_table.rows))))
        if len(pose_table.rows) != len(times):
            raise DataError(
                f"{poses_path}: has {len(pose_table.rows):,} poses, "
                f"but {times_path} has {len(times):,} times"
            )
        matrices = pose_table.parse_columns(0, 12, "pose").reshape(-1, 3, 4)
        cameras = convert_matrices_to_cameras(matrices, pose_table.make_error)
        cameras = cameras @ _read_stereo_offset(image_directory)
        recording.log = MotionLog(pose_table, frames=np.arange(len(times)), cameras=cameras)
    return recording


def _read_stereo_offset(image_directory: Path) -> NDArray:
    """Return the pose (4, 4) of a right camera relative to camera 0, or else the identity."""
    camera = int(image_directory.name[-1])
    path = find_referenced_file(image_directory.parent, "calib.txt")
    offset = np.eye(4)
    if path and camera in RIGHT_CAMERAS:
        offset[:3, 3] = -_read_baseline(path, f"P{camera}")
    return offset


def read_untimed_odometry_sequence(first_image: Path) -> list[Recording]:
    """Return the sequence of `NN/image_N/000000.png`, if it has no `times.txt`."""
    directory = first_image.parent.parent
    match = re.fullmatch(r"\d\d/image_(\d)", "/".join(first_image.parts[-3:-1]))
    cameras = (camera for camera in CAMERA_PREFERENCE if (directory / f"image_{camera}").is_dir())
    is_preferred_camera = match is not None and match[1] == str(next(cameras, None))
    if not is_preferred_camera or find_referenced_file(directory, "times.txt"):
        return []
    return read_odometry_sequence(directory / "times.txt")


def read_raw_drive(timestamps_path: Path) -> list[Recording]:
    """Return the drive of `image_0N/timestamps.txt`, if N is the preferred camera."""
    if not re.fullmatch(r"image_0\d", timestamps_path.parent.name):
        return []
    drive_directory = timestamps_path.parent.parent
    readers = {
        name: partial(_read_raw_camera, drive_directory / name)
        for name in (f"image_0{camera}" for camera in CAMERA_PREFERENCE)
        if contains_images(drive_directory / name / "data")
    }
    is_preferred_camera = timestamps_path.parent.name == next(iter(readers), None)
    return [read_default_camera(readers)] if is_preferred_camera else []


def _read_raw_camera(camera_directory: Path) -> Recording:
    drive_directory = camera_directory.parent
    table, times = _read_timestamps(join_ignoring_case(camera_directory, "timestamps.txt"))
    validate_time_order(table, times)
    files = _list_frame_files(camera_directory / "data", table)
    group_key = re.sub("_(sync|extract)$", "", drive_directory.name)
    recording = Recording("kitti-raw", drive_directory, files, times, group_key=group_key)
    recording.camera = camera_directory.name
    if (drive_directory / "oxts" / "data").is_dir():
        recording.related_paths = (drive_directory / "oxts",)
        recording.log = _read_oxts_log(camera_directory, table, times)
    return recording


def _generate_time_table(times_path: Path, image_directory: Path) -> CsvTable:
    stems = [file.stem for file in list_images(image_directory)]
    frame_count = 1 + max((int(stem) for stem in stems if re.fullmatch(r"\d{6}", stem)), default=0)
    rows = [[str(index / FRAME_RATE)] for index in range(frame_count)]
    return CsvTable(times_path, header=[], line_numbers=[0] * frame_count, rows=rows)


def _list_frame_files(image_directory: Path, table: CsvTable) -> list[Path]:
    """Return the image of each row, matched by number so that a missing one shifts no other."""
    files = list_images(image_directory)
    numbers = parse_filename_numbers(files)
    if numbers is None or numbers.max() >= len(table.rows):
        raise DataError(
            f"{table.path}: its {len(table.rows):,} rows do not match the images in "
            f"{image_directory}, which end with {files[-1].name} and must be numbered from 0"
        )
    files_by_number = dict(zip(numbers.tolist(), files, strict=True))
    digit_count = len(files[0].stem)
    return [
        files_by_number.get(number, files[0].with_stem(f"{number:0{digit_count}}"))
        for number in range(len(table.rows))
    ]


def _find_poses_file(sequence_directory: Path) -> Path | None:
    filename = f"{sequence_directory.name}.txt"
    candidates = [
        sequence_directory.parent.parent / "poses" / filename,
        sequence_directory.parent / "poses" / filename,
    ]
    if len(sequence_directory.parents) > 3:
        # If KITTI's archives are extracted separately, each has its own top-level directory.
        download_directory = sequence_directory.parents[3]
        candidates.append(download_directory / "data_odometry_poses/dataset/poses" / filename)
    candidates += [sequence_directory / filename, sequence_directory / "poses.txt"]
    return next(
        filter(None, (find_referenced_file(path.parent, path.name) for path in candidates)), None
    )


def _read_timestamps(path: Path) -> tuple[CsvTable, NDArray]:
    table = read_whitespace_table(path, 2)
    return table, parse_unordered_times(table, [" ".join(row) for row in table.rows], 1).times


def _find_increasing_rows(times: NDArray) -> list[int]:
    """Return the indices of a longest subsequence of `times` that strictly increases."""
    tail_times: list[int] = []
    lengths = []
    for time_ns in times.tolist():
        length = bisect_left(tail_times, time_ns)
        tail_times[length : length + 1] = [time_ns]
        lengths.append(length)
    indices: list[int] = []
    for index in reversed(range(len(times))):
        if lengths[index] == len(tail_times) - len(indices) - 1:
            indices.append(index)
    return indices[::-1]


def _read_oxts_log(camera_directory: Path, table: CsvTable, times: NDArray) -> MotionLog:
    """Return a raw drive's GPS/IMU poses. The camera's `table` and `times` are the fallback."""
    drive_directory = camera_directory.parent
    timestamps_path = join_ignoring_case(drive_directory / "oxts", "timestamps.txt")
    # In an unsynchronized ("extract") drive, the packets never have the camera's times.
    if timestamps_path.is_file() or drive_directory.name.endswith("extract"):
        table, times = _read_timestamps(timestamps_path)
    packet_directory = drive_directory / "oxts" / "data"
    # The clock of the 100 Hz packets sometimes steps back, or repeats a time.
    ordered_rows = _find_increasing_rows(times)
    if 2 * len(ordered_rows) < len(times):
        validate_time_order(table, times)
    files = {row: join_ignoring_case(packet_directory, f"{row:010}.txt") for row in ordered_rows}
    row_indices = [index for index, file in files.items() if file.is_file()]
    if not row_indices:
        raise DataError(f"{table.path}: none of its rows has a file in {packet_directory}")
    packets = np.vstack(
        [
            read_whitespace_table(files[index], 6).parse_columns(0, 6, "pose")[0]
            for index in row_indices
        ]
    )
    imu_to_world = _convert_oxts_packets(packets)
    camera_to_imu = _read_camera_to_imu(drive_directory, camera_id=camera_directory.name[-2:])
    return MotionLog(table, times[row_indices], cameras=imu_to_world @ camera_to_imu)


def _convert_oxts_packets(packets: NDArray) -> NDArray:
    """Return IMU-to-world matrices (N, 4, 4) in east-north-up axes, by Mercator projection.

    `packets` (N, 6) are latitude, longitude, altitude, roll, pitch and yaw.
    """
    latitude, longitude = np.radians(packets[:, :2].T)
    scale = EARTH_RADIUS_METERS * np.cos(latitude[0])
    positions = np.c_[scale * longitude, scale * np.arcsinh(np.tan(latitude)), packets[:, 2]]
    rotations = import_rotation_class().from_euler("xyz", packets[:, 3:]).as_matrix()
    return assemble_cameras(rotations, positions - positions[0])


def _read_camera_to_imu(drive_directory: Path, camera_id: str) -> NDArray:
    """Return the (4, 4) extrinsics. Without calibration files, the camera looks straight ahead."""
    directories = [
        directory
        for directory in (drive_directory.parent, drive_directory)
        if all(find_referenced_file(directory, filename) for filename in CALIBRATION_FILENAMES)
    ]
    if not directories:
        return assemble_cameras(AXIS_CONVENTIONS["robot"].camera_to_body, np.zeros((1, 3)))[0]
    imu_to_lidar_path, lidar_to_camera_path, cameras_path = (
        join_ignoring_case(directories[0], filename) for filename in CALIBRATION_FILENAMES
    )
    is_rectified = not drive_directory.name.endswith("extract")
    if is_rectified or f"\nR_{camera_id}:" not in read_text(cameras_path):
        baseline = _read_baseline(cameras_path, f"P_rect_{camera_id}")
        imu_to_camera = _read_rigid_transform(cameras_path, "R_rect_00", baseline)
    else:
        translation = _read_calibration_values(cameras_path, f"T_{camera_id}", 3)
        imu_to_camera = _read_rigid_transform(cameras_path, f"R_{camera_id}", translation)
    for path in (lidar_to_camera_path, imu_to_lidar_path):
        translation = _read_calibration_values(path, "T", 3)
        imu_to_camera = imu_to_camera @ _read_rigid_transform(path, "R", translation)
    return np.linalg.inv(imu_to_camera)


def _read_baseline(path: Path, key: str) -> NDArray:
    """Return the translation (3,) from camera 0 to the camera of a rectified projection matrix."""
    projection = _read_calibration_values(path, key, 12).reshape(3, 4)
    if np.linalg.matrix_rank(projection[:, :3]) < 3:
        raise DataError(f"{path}: {key} is not a camera projection matrix")
    return np.linalg.solve(projection[:, :3], projection[:, 3])


def _read_rigid_transform(path: Path, rotation_key: str, translation: NDArray) -> NDArray:
    matrix = np.c_[_read_calibration_values(path, rotation_key, 9).reshape(3, 3), translation]
    return convert_matrices_to_cameras(
        matrix[None], lambda _, reason: DataError(f"{path}, {rotation_key}: {reason}")
    )[0]


def _read_calibration_values(path: Path, key: str, value_count: int) -> NDArray:
    match = re.search(rf"^{key}:(.*)", read_text(path).replace("\r", "\n"), re.MULTILINE)
    values = np.array([parse_number(text) for text in match[1].split()] if match else [])
    if len(values) != value_count or not np.isfinite(values).all():
        raise DataError(f"{path}: expected a line '{key}:' with {value_count} finite numbers")
    return values
