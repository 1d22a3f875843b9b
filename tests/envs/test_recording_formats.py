"""One known trajectory, written in each dataset's layout and conventions, must read the same."""

import json
import struct
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

import egoview
from egoview.envs.recordings.colmap import read_colmap_model

FRAME_COUNT = 12
FRAME_INTERVAL = 0.1
FRAME_TIMES = [index * FRAME_INTERVAL for index in range(FRAME_COUNT)]
TUM_START_SECONDS = 1305031229


def make_transform(rotation, position):
    return np.block([[np.asarray(rotation), np.c_[position]], [np.eye(4)[3]]])


CAMERA_TO_BODY = make_transform(
    Rotation.from_euler("xyz", [-80, 5, -95], degrees=True).as_matrix(), [0.3, -0.1, 0.2]
)
BODY_TO_CAMERA = np.linalg.inv(CAMERA_TO_BODY)


def compute_camera_pose(seconds):
    """Return camera-to-world at constant linear and angular velocity, so interpolation is exact."""
    angular_velocity = np.array([0.1, 0.6, -0.2])
    rotation = Rotation.from_rotvec(seconds * angular_velocity) * Rotation.from_rotvec([1, 2, 0])
    return make_transform(rotation.as_matrix(), np.array([1, -0.5, 3]) * seconds)


def to_quaternion(pose, scalar_first=False):
    return Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=scalar_first)


def write_rows(path, rows, delimiter=" ", header=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(header + "".join(delimiter.join(map(str, row)) + "\n" for row in rows))


# Each of these writes a layout's metadata files, and returns the paths of its images.


def write_kitti_odometry(root):
    write_rows(root / "sequences/07/times.txt", [[f"{seconds:e}"] for seconds in FRAME_TIMES])
    poses = [compute_camera_pose(seconds)[:3].ravel() for seconds in FRAME_TIMES]
    write_rows(root / "poses/07.txt", poses)
    return [root / f"sequences/07/image_0/{index:06}.png" for index in range(FRAME_COUNT)]


def write_kitti_raw(root, suffix="sync", imu_times=None, clock_errors=0):
    drive_directory = root / f"2011_09_26/2011_09_26_drive_0001_{suffix}"
    start_time = datetime(2011, 9, 26, 13, 59, 59)
    if imu_times is None:
        imu_times = np.add(FRAME_TIMES, 0.004)
    for sensor, sensor_times in (("image_02", FRAME_TIMES), ("oxts", imu_times + clock_errors)):
        times = (start_time + timedelta(seconds=seconds) for seconds in sensor_times)
        rows = [[f"{time:%Y-%m-%d %H:%M:%S.%f}000"] for time in times]
        write_rows(drive_directory / sensor / "timestamps.txt", rows)
    for name, transform in (("imu_to_velo", np.eye(4)), ("velo_to_cam", BODY_TO_CAMERA)):
        rows = [["R:", *transform[:3, :3].ravel()], ["T:", *transform[:3, 3]]]
        path = drive_directory.parent / f"calib_{name}.txt"
        write_rows(path, rows, header="calib_time: 15-Mar-2012\n")
    rows = [["R_rect_00:", *np.eye(3).ravel()], ["P_rect_02:", *np.eye(4)[:3].ravel()]]
    write_rows(drive_directory.parent / "calib_cam_to_cam.txt", rows)
    meters_per_degree = 6378137 * np.pi / 180
    for index, seconds in enumerate(imu_times):
        imu_pose = compute_camera_pose(seconds) @ BODY_TO_CAMERA
        east, north, up = imu_pose[:3, 3]
        yaw, pitch, roll = Rotation.from_matrix(imu_pose[:3, :3]).as_euler("ZYX")
        latitude = 49 + north / meters_per_degree
        longitude = 8 + east / meters_per_degree / np.cos(np.radians(49))
        packet = [latitude, longitude, 100 + up, roll, pitch, yaw, *[0] * 24]
        write_rows(drive_directory / f"oxts/data/{index:010}.txt", [packet])
    return [drive_directory / f"image_02/data/{index:010}.png" for index in range(FRAME_COUNT)]


def write_tum(root):
    stems = [f"{TUM_START_SECONDS + seconds:.6f}" for seconds in FRAME_TIMES]
    write_rows(root / "rgb.txt", [[stem, f"rgb/{stem}.png"] for stem in stems], header="# images\n")
    rows = []
    for seconds in np.arange(-0.2, 1.4, 0.03):
        pose = compute_camera_pose(seconds)
        rows.append([f"{TUM_START_SECONDS + seconds:.6f}", *pose[:3, 3], *to_quaternion(pose)])
    write_rows(root / "groundtruth.txt", rows, header="# timestamp tx ty tz qx qy qz qw\n")
    return [root / f"rgb/{stem}.png" for stem in stems]


def write_euroc(root):
    start_ns = 1403636584763555584
    timestamps = [start_ns + round(seconds * 1e9) for seconds in FRAME_TIMES]
    rows = [[timestamp, f"{timestamp}.png"] for timestamp in timestamps]
    write_rows(root / "mav0/cam0/data.csv", rows, ",", "#timestamp [ns],filename\n")
    sensor_yaml = f"%YAML:1.0\nT_BS:\n  cols: 4\n  data: {CAMERA_TO_BODY.ravel().tolist()}\n"
    (root / "mav0/cam0/sensor.yaml").write_text(sensor_yaml)
    rows = []
    for seconds in np.arange(-0.1, 1.3, 0.007):
        pose = compute_camera_pose(seconds) @ BODY_TO_CAMERA
        quaternion = to_quaternion(pose, scalar_first=True)
        rows.append([start_ns + round(seconds * 1e9), *pose[:3, 3], *quaternion])
    path = root / "mav0/state_groundtruth_estimate0/data.csv"
    write_rows(path, rows, ",", "#timestamp,a,b,c,d,e,f,g\n")
    return [root / f"mav0/cam0/data/{timestamp}.png" for timestamp in timestamps]


def write_colmap(root):
    rows = []
    for index in np.random.default_rng(0).permutation(FRAME_COUNT):
        world_to_camera = np.linalg.inv(compute_camera_pose(FRAME_TIMES[index]))
        quaternion = to_quaternion(world_to_camera, scalar_first=True)
        rows.append([index, *quaternion, *world_to_camera[:3, 3], 1, f"my shot {index}.png"])
        rows.append([1.5, 2, -1] * (index % 5))  # The image's 2D points, of which some have none.
    write_rows(root / "sparse/0/images.txt", rows, header="# Image list\n")
    write_rows(root / "sparse/0/cameras.txt", [[1, "PINHOLE", 8, 8, 9, 9, 4, 4]])
    return [root / f"images/my shot {index}.png" for index in range(FRAME_COUNT)]


def write_nerf(root):
    frames = [
        {
            "file_path": f"./r/r_{index}",
            "transform_matrix": (compute_camera_pose(FRAME_TIMES[index]) * [1, -1, -1, 1]).tolist(),
        }
        for index in reversed(range(FRAME_COUNT))
    ]
    (root / "transforms.json").write_text(json.dumps({"frames": frames}))
    return [root / f"r/r_{index}.png" for index in range(FRAME_COUNT)]


LAYOUT_WRITERS = {
    "kitti-odometry": write_kitti_odometry,
    "kitti-raw": write_kitti_raw,
    "tum": write_tum,
    "euroc": write_euroc,
    "colmap": write_colmap,
    "nerf": write_nerf,
}


@pytest.fixture
def write_dataset(tmp_path, save_image):
    """A function that writes a layout, in which image i has intensity i, and returns the images."""

    def write_layout(layout):
        paths = LAYOUT_WRITERS[layout](tmp_path)
        return [save_image(path, np.full((8, 8, 3), index)) for index, path in enumerate(paths)]

    return write_layout


@pytest.mark.parametrize("layout", LAYOUT_WRITERS)
def test_layout_gives_true_motion_despite_missing_frames(tmp_path, write_dataset, layout):
    image_paths = write_dataset(layout)
    image_paths[3].unlink()
    image_paths[7].write_bytes(b"not an image")
    clips = egoview.open_clips(tmp_path, size=8)
    frame_ids = clips.frames[:, 0, 0, 0].tolist()
    assert frame_ids == [index for index in range(FRAME_COUNT) if index not in (3, 7)]
    assert (clips.kind, len(clips), len(clips.skipped)) == (layout, 1, 2)
    assert (clips.classes, clips.metric) == ([], layout not in ("colmap", "nerf"))
    world_to_first_camera = np.linalg.inv(compute_camera_pose(0))
    for frame_index, frame_id in enumerate(frame_ids):
        relative_pose = world_to_first_camera @ compute_camera_pose(FRAME_TIMES[frame_id])
        angles = Rotation.from_matrix(relative_pose[:3, :3]).as_euler("YXZ")
        expected_motion = [*relative_pose[:3, 3], *angles]
        assert np.allclose(clips.motion(0, frame_index), expected_motion, atol=2e-4)


@pytest.mark.parametrize(
    ("layout", "file", "line_number", "edit_row", "message"),
    [
        ("kitti-odometry", "07.txt", 4, lambda row: ["nan", *row[1:]], "07.txt, line 4.*finite"),
        ("kitti-odometry", "07.txt", 4, lambda row: row[1:], "07.txt, line 4: has 11"),
        ("kitti-odometry", "07.txt", 4, lambda row: [], "11 poses.*12 times"),
        ("kitti-odometry", "07.txt", 4, lambda row: ["0"] * 12, "line 4.*not a rotation"),
        ("kitti-odometry", "times.txt", 6, lambda row: ["0.1"], "line 6.*out of order"),
        ("tum", "groundtruth.txt", 5, lambda row: [*row[:4], *"0000"], "line 5.*quaternion"),
        ("tum", "rgb.txt", 5, lambda row: ["5", row[1]], "rgb.txt, line 5.*out of order"),
        ("colmap", "images.txt", 2, lambda row: [row[0], "nan", *row[2:]], "images.txt, line 2"),
    ],
)
def test_invalid_row_error_names_line(
    tmp_path, write_dataset, layout, file, line_number, edit_row, message
):
    write_dataset(layout)
    (path,) = tmp_path.rglob(file)
    lines = path.read_text().splitlines()
    lines[line_number - 1] = " ".join(edit_row(lines[line_number - 1].split()))
    path.write_text("\n".join(lines))
    with pytest.raises(egoview.DataError, match=message):
        egoview.open_clips(tmp_path)


@pytest.mark.parametrize(
    ("layout", "file"),
    [("kitti-odometry", "times.txt"), ("kitti-raw", "oxts/timestamps.txt"), ("tum", "rgb.txt")],
)
def test_layout_without_timestamp_file_keeps_poses(tmp_path, write_dataset, layout, file):
    write_dataset(layout)
    expected_motion = egoview.open_clips(tmp_path).motion(1, 9)
    next(tmp_path.rglob(file)).unlink()
    assert np.allclose(egoview.open_clips(tmp_path).motion(1, 9), expected_motion, atol=0.02)


@pytest.mark.parametrize("layout", LAYOUT_WRITERS)
def test_layout_with_uppercase_suffixes_keeps_poses(tmp_path, write_dataset, layout):
    write_dataset(layout)
    expected_motion = egoview.open_clips(tmp_path).motion(1, 9)
    for file in filter(Path.is_file, list(tmp_path.rglob("*"))):
        file.rename(file.with_suffix(file.suffix.upper()))
    assert np.allclose(egoview.open_clips(tmp_path).motion(1, 9), expected_motion)


def test_nerf_test_images_are_excluded_from_train(tmp_path, write_dataset):
    write_dataset("nerf")
    frames = json.loads((tmp_path / "transforms.json").read_text())["frames"]
    for split, split_frames in (("train", frames), ("test", frames[:3])):
        (tmp_path / f"transforms_{split}.json").write_text(json.dumps({"frames": split_frames}))
    clips = egoview.open_clips(tmp_path)
    assert len(clips.frames) == FRAME_COUNT
    assert clips.frames[clips.splits == "test", 0, 0, 0].tolist() == [9, 10, 11]


def test_poses_are_not_interpolated_across_log_gap(tmp_path, write_dataset):
    write_dataset("tum")
    path = tmp_path / "groundtruth.txt"
    _, *lines = path.read_text().splitlines()
    lines = [line for line in lines if not 0.25 < float(line.split()[0]) - TUM_START_SECONDS < 0.85]
    path.write_text("\n".join(lines))
    clips = egoview.open_clips(tmp_path)
    assert np.flatnonzero(~clips.posed).tolist() == [3, 4, 5, 6, 7, 8]
    for first, second, message in ((2, 9, "gap"), (2, 3, "gap"), (4, 5, "no camera pose")):
        with pytest.raises(ValueError, match=message):
            clips.motion(first, second)


def test_log_with_disjoint_times_raises(tmp_path, write_dataset):
    write_dataset("tum")
    path = tmp_path / "groundtruth.txt"
    path.write_text(path.read_text().replace("13050312", "13050399"))
    with pytest.raises(egoview.DataError, match=r"groundtruth\.txt, line 2: the log matches no"):
        egoview.open_clips(tmp_path)


def test_kitti_sequence_opens_alone_and_can_be_held_out(tmp_path, save_image):
    staging_directory = tmp_path / "staging"
    root = tmp_path / "kitti"
    for intensity, name in enumerate(("07", "08", "09")):
        for path in write_kitti_odometry(staging_directory):
            save_image(path, np.full((8, 8, 3), intensity))
        for template in ("sequences/{}", "poses/{}.txt"):
            destination = root / template.format(name)
            destination.parent.mkdir(parents=True, exist_ok=True)
            (staging_directory / template.format("07")).rename(destination)
    assert egoview.open_clips(root / "sequences/08").posed.all()
    for name in ("07", "09"):
        assert egoview.open_clips(root, "test", hold_out=name).names == [f"sequences/{name}"]


def assert_true_motion(clips, camera_offset=None):
    """Check frames whose intensities are their indices in `FRAME_TIMES`, modulo 100."""
    offset = np.eye(4) if camera_offset is None else camera_offset
    poses = [
        compute_camera_pose(FRAME_TIMES[index % 100]) @ offset for index in get_frame_ids(clips)
    ]
    expected_poses = np.linalg.inv(poses[0]) @ poses
    assert np.allclose(np.linalg.inv(clips.cameras[0]) @ clips.cameras, expected_poses, atol=1e-3)


def get_frame_ids(clips):
    return clips.frames[:, 0, 0, 0].tolist()


@pytest.fixture
def write_images(save_image):
    """A function that writes images whose intensities count up from `first_id`."""

    def write_files(paths, first_id=0):
        for frame_id, path in enumerate(paths, first_id):
            save_image(path, np.full((8, 8, 3), frame_id))

    return write_files


def encode_binary_model(images):
    """Return `images.bin` for (frame index, camera id, name), as COLMAP's manual lays it out."""
    data = struct.pack("<Q", len(images))
    for image_id, (index, camera_id, name) in enumerate(images, 1):
        pose = np.linalg.inv(compute_camera_pose(FRAME_TIMES[index]))
        data += struct.pack("<I7dI", image_id, *to_quaternion(pose, True), *pose[:3, 3], camera_id)
        data += (
            name.encode() + b"\0" + struct.pack("<Q", index) + index * struct.pack("<2dq", 1, 2, -1)
        )
    return data


def write_binary_model(directory, images):
    directory.mkdir(parents=True)
    (directory / "cameras.bin").write_bytes(struct.pack("<QIi2Q3d", 1, 1, 0, 8, 8, 9, 4, 4))
    (directory / "images.bin").write_bytes(encode_binary_model(images))


def test_largest_colmap_model_is_used_and_others_are_named(tmp_path, write_images):
    images = [(index, index, f"é {index}.png") for index in range(FRAME_COUNT)]
    write_images(tmp_path / "images" / name for *_, name in images)
    write_images(tmp_path / "dense/0/images" / name for *_, name in images)
    for name, part in (
        ("sparse/0", images[:2]),
        ("sparse/1", images[2:]),
        ("dense/0/sparse", images[2:]),
    ):
        write_binary_model(tmp_path / name, part)
    clips = egoview.open_clips(tmp_path)
    assert get_frame_ids(clips) == list(range(2, FRAME_COUNT))
    assert_true_motion(clips)
    assert {entry.file for entry in clips.skipped} == {
        "sparse/0/images.bin",
        "dense/0/sparse/images.bin",
    }
    assert get_frame_ids(egoview.open_clips(tmp_path / "sparse/0")) == [0, 1]


@pytest.mark.parametrize(
    ("template", "second_camera"),
    [
        ("cam{}/{}.png", "cam2"),
        ("s{}/{}.png", "s2"),
        ("{1}_{0}{0}.png", "2"),
        ("camera{:06}_frame{:06}.png", "camera000002"),
    ],
)
def test_colmap_rig_gives_one_camera_per_clip(tmp_path, write_images, template, second_camera):
    images = []
    for camera_id in (1, 2):
        names = [template.format(camera_id, index) for index in range(6)]
        write_images((tmp_path / "images" / name for name in names), 100 * (camera_id - 1))
        images += [(index, camera_id, name) for index, name in enumerate(names)]
    write_binary_model(tmp_path / "sparse/0", images)
    clips = egoview.open_clips(tmp_path)
    assert (get_frame_ids(clips), clips.classes) == (list(range(6)), [])
    clips = egoview.open_clips(tmp_path, camera=second_camera)
    assert get_frame_ids(clips) == list(range(100, 106))
    assert_true_motion(clips)


def test_colmap_passes_of_one_camera_are_separate_clips(tmp_path, write_images):
    images = [(index, 1, f"video{index // 6}/{index % 6}.png") for index in range(FRAME_COUNT)]
    write_images(tmp_path / "images" / name for *_, name in images)
    write_binary_model(tmp_path / "sparse/0", images)
    clips = egoview.open_clips(tmp_path)
    assert (clips.bounds.tolist(), clips.classes) == ([0, 6, 12], [])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 300), st.binary(max_size=8), st.booleans())
def test_corrupt_binary_colmap_model_never_crashes(tmp_path_factory, offset, patch, truncate):
    directory = tmp_path_factory.mktemp("colmap")
    write_binary_model(directory / "sparse", [(index, 1, f"{index}.png") for index in range(3)])
    (directory / "0.png").touch()
    path = directory / "sparse/images.bin"
    data = path.read_bytes()
    path.write_bytes(data[:offset] + patch + (b"" if truncate else data[offset + len(patch) :]))
    with suppress(egoview.DataError):
        read_colmap_model(path)


@pytest.mark.parametrize("model", ["small", "truncated", "without images"])
def test_stray_colmap_model_does_not_replace_transforms(tmp_path, write_dataset, model):
    write_dataset("nerf")
    name = "gone.png" if model == "without images" else "r/r_0.png"
    pose = [1, 0] if model == "truncated" else [1, 0, 0, 0, 0, 0, 0]
    write_rows(tmp_path / "colmap_text/images.txt", [[1, *pose, 1, name]])
    (tmp_path / "colmap_text/cameras.txt").touch()
    clips = egoview.open_clips(tmp_path)
    assert (clips.kind, len(clips.frames)) == ("nerf", FRAME_COUNT)
    assert [entry.file for entry in clips.skipped] == ["colmap_text/images.txt"]


def update_transforms(directory, **entries):
    path = directory / "transforms.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def test_nerfstudio_lists_are_splits(tmp_path, write_dataset):
    write_dataset("nerf")
    update_transforms(
        tmp_path,
        test_filenames=["r/r_0.png", ".\\r\\r_6"],
        val_filenames=["r/r_0.png", "r/r_1.png", "r/r_2.png"],
    )
    assert get_frame_ids(egoview.open_clips(tmp_path, "test")) == [0, 6]
    assert get_frame_ids(egoview.open_clips(tmp_path, "val")) == [1, 2]
    assert get_frame_ids(egoview.open_clips(tmp_path, "train")) == [3, 4, 5, *range(7, FRAME_COUNT)]
    update_transforms(tmp_path, test_filenames=["other.png"])
    with pytest.raises(egoview.DataError, match="test_filenames"):
        egoview.open_clips(tmp_path)


def test_nerfstudio_fisheye_keeps_poses_and_stereo_is_rejected(tmp_path, write_dataset):
    write_dataset("nerf")
    update_transforms(tmp_path, camera_model="OPENCV_FISHEYE")
    assert_true_motion(egoview.open_clips(tmp_path))
    update_transforms(tmp_path, camera_model="OMNIDIRECTIONALSTEREO_L")
    with pytest.raises(egoview.DataError, match="OMNIDIRECTIONALSTEREO_L"):
        egoview.open_clips(tmp_path)


@pytest.mark.parametrize("layouts", [("mav0",), ("dso",), ("mav0", "dso")])
def test_tum_vi_gives_true_motion_of_each_camera(tmp_path, layouts):
    stems = [path.stem for path in write_euroc(tmp_path / "euroc")]
    (tmp_path / "euroc/mav0/cam0/sensor.yaml").unlink()
    ground_truth = (tmp_path / "euroc/mav0/state_groundtruth_estimate0/data.csv").read_text()
    root = tmp_path / "room1"
    offsets = [np.eye(4), make_transform(np.eye(3), [0.1, 0, 0])]
    camera_chain = []
    for number, offset in enumerate(offsets):
        rows = np.linalg.inv(CAMERA_TO_BODY @ offset).tolist()
        camera_chain += [[f"cam{number}:"], ["  T_cam_imu:"], *(["  -", row] for row in rows)]
        camera_chain.append(["  cam_overlaps: [1]"])
        for layout in layouts:
            directory = root / layout / f"cam{number}"
            if layout == "dso":
                rows = [[stem, f"{stem[:-9]}.{stem[-9:]}", 5.0] for stem in stems]
                write_rows(directory / "times.txt", rows, header="# filename timestamp exposure\n")
            else:
                rows = [[stem, f"{stem}.png"] for stem in stems]
                write_rows(directory / "data.csv", rows, ",", "#timestamp [ns],filename\n")
            directory /= "images" if layout == "dso" else "data"
            directory.mkdir()
            for frame_id, stem in enumerate(stems, 100 * number):
                image = Image.fromarray(np.full((8, 8), 257 * frame_id, np.uint16))
                image.save(directory / f"{stem}.png")
            pose_file = "dso/gt_imu.csv" if layout == "dso" else "mav0/mocap0/data.csv"
            write_rows(root / pose_file, [], header=ground_truth)
    write_rows(root / "dso/camchain.yaml", camera_chain)
    for number, camera in enumerate([None, "cam1"]):
        clips = egoview.open_clips(root, camera=camera)
        assert (clips.kind, clips.skipped) == ("tum-vi", [])
        assert get_frame_ids(clips) == [100 * number + index for index in range(FRAME_COUNT)]
        assert_true_motion(clips, offsets[number])


def test_kitti_odometry_right_camera_is_offset_by_baseline(tmp_path, write_dataset, write_images):
    paths = write_dataset("kitti-odometry")
    directory = paths[0].parent.parent
    write_images((directory / "image_1" / path.name for path in paths), 100)
    write_rows(directory / "calib.txt", [["P1:", 700, 0, 600, -378, 0, 700, 180, 0, 0, 0, 1, 0]])
    assert get_frame_ids(egoview.open_clips(tmp_path))[0] == 0
    clips = egoview.open_clips(tmp_path, camera="image_1")
    assert get_frame_ids(clips)[0] == 100
    assert_true_motion(clips, make_transform(np.eye(3), [0.54, 0, 0]))


def test_kitti_extract_drive_ignores_packets_that_are_out_of_order(tmp_path, write_images):
    imu_times = np.arange(-0.05, 1.2, 0.01)
    clock_errors = np.zeros(len(imu_times))
    clock_errors[[20, 50, 51, 52, 90]] = -0.01, -0.2, -0.2, -0.2, 0.3
    paths = write_kitti_raw(tmp_path, "extract", imu_times, clock_errors)
    write_images(paths)
    assert_true_motion(egoview.open_clips(tmp_path))


def test_nerf_split_of_interleaved_views_keeps_train_frames(tmp_path, save_image):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 12, 3), np.uint8)
    scene = np.asarray(Image.fromarray(pixels).resize((1024, 512), Image.BICUBIC))
    names = [f"{index}.png" for index in range(48)]
    for index, name in enumerate(names):
        save_image(tmp_path / name, scene[::16, 3 * index : 3 * index + 512 : 16])
    frames = [{"file_path": name, "transform_matrix": np.eye(4).tolist()} for name in names]
    (tmp_path / "transforms.json").write_text(json.dumps({"frames": frames}))
    update_transforms(tmp_path, test_filenames=names[::4], val_filenames=names[1:3])
    assert len(egoview.open_clips(tmp_path, "train").frames) == 34
