"""ROS bags and MCAP files, written with the writers of rosbags, and compared with geometry."""

import base64
import io
import json
import os
import sqlite3
import struct
from contextlib import closing
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

import egoview
from egoview.core.errors import UsageError
from egoview.envs.formats.ros_images import EncodedImage, convert_image_to_rgb, count_sample_bits
from egoview.envs.recordings import bag_frames, bag_index
from egoview.envs.recordings.discovery import find_recordings
from egoview.envs.recordings.options import LogOptions

rosbag1 = pytest.importorskip("rosbags.rosbag1")
rosbag2 = pytest.importorskip("rosbags.rosbag2")
typesys = pytest.importorskip("rosbags.typesys")

RANDOM_EXAMPLE_COUNT = int(os.environ.get("EGOVIEW_FUZZ", 0))
SECOND = 10**9
START_TIME = 1_700_000_000 * SECOND
FRAME_COUNT = 12
FRAME_TIMES = START_TIME + np.arange(FRAME_COUNT) * SECOND // 10
POSE_TIMES = START_TIME + np.arange(-1, 3 * FRAME_COUNT) * SECOND // 30 + 7_000_000
FRAMES = np.random.default_rng(0).integers(256, size=(FRAME_COUNT, 16, 16, 3), dtype=np.uint8)
CONTAINERS = (
    "ros1",
    "ros1-bz2",
    "ros1-lz4",
    "sqlite3",
    "sqlite3-file",
    "sqlite3-message",
    "mcap",
    "mcap-file",
    "mcap-message",
    "mcap-storage",
)
EXTRA_TYPES = {
    "tf2_msgs/msg/TFMessage": "geometry_msgs/TransformStamped[] transforms",
    "ackermann_msgs/msg/AckermannDrive": "float32 steering_angle\nfloat32 steering_angle_velocity\n"
    "float32 speed\nfloat32 acceleration\nfloat32 jerk",
    "ackermann_msgs/msg/AckermannDriveStamped": "std_msgs/Header header\nAckermannDrive drive",
    "custom_msgs/msg/Battery": "float32 charge",
}


class Message(NamedTuple):
    topic: str
    type_name: str
    receive_time: int
    fields: dict


def make_pose(position=(0, 0, 0), yaw=0, pitch=0, roll=0):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("ZYX", [yaw, pitch, roll], degrees=True).as_matrix()
    pose[:3, 3] = position
    return pose


OPTICAL_TO_LINK = make_pose(yaw=-90, roll=-90)
LINK_TO_BASE = make_pose((0.3, 0.1, 0.5), yaw=40, pitch=15)


def get_base_pose(time):
    """Return a pose that is linear in time, so that interpolation is accurate."""
    seconds = (time - START_TIME) / SECOND
    return make_pose((seconds, 0.3 * seconds, 0), yaw=35 * seconds)


def compute_expected_cameras(mount=LINK_TO_BASE):
    return np.array([get_base_pose(time) @ mount @ OPTICAL_TO_LINK for time in FRAME_TIMES])


@cache
def create_typestore(is_ros1):
    stores = typesys.Stores
    typestore = typesys.get_typestore(stores.ROS1_NOETIC if is_ros1 else stores.ROS2_JAZZY)
    for name, definition in EXTRA_TYPES.items():
        if name not in typestore.types:
            typestore.register(typesys.get_types_from_msg(definition, name))
    return typestore


def build_message(typestore, type_name, fields):
    """Return a message from nested dicts, with zeros for the fields that they omit."""
    values = {}
    for name, (node_type, details) in typestore.fielddefs[type_name][1]:
        value = fields.get(name)
        if node_type.name == "NAME":
            value = build_message(typestore, details, value or {})
        elif node_type.name == "BASE":
            value = value or ("" if details[0] == "string" else 0)
        elif node_type.name == "ARRAY":
            value = np.zeros(details[1])
        elif isinstance(value, list):
            value = [build_message(typestore, details[0][1], item) for item in value]
        else:
            value = np.frombuffer(value, np.uint8)
        values[name] = value
    return typestore.types[type_name](**values)


def write_bag(path, messages, container="ros1"):
    """Write the messages in order of their receive times, and return the file or directory."""
    storage, _, compression = container.upper().partition("-")
    is_ros1 = storage == "ROS1"
    typestore = create_typestore(is_ros1)
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_ros1:
        path = path.with_suffix(".bag")
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 4096
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
        if compression:
            mode = rosbag2.CompressionMode[compression]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    serialize = typestore.serialize_ros1 if is_ros1 else typestore.serialize_cdr
    connections = {}
    with writer:
        for topic, type_name, time, fields in sorted(messages, key=lambda message: message[2]):
            type_name = type_name.replace("/", "/msg/")
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, type_name, typestore=typestore)
            data = serialize(build_message(typestore, type_name, fields), type_name)
            writer.write(connections[topic], int(time), data)
    return path


def make_header(stamp, frame=""):
    seconds, nanoseconds = divmod(int(stamp), SECOND)
    return {"stamp": {"sec": seconds, "nanosec": nanoseconds}, "frame_id": frame}


def encode_png(frame):
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "PNG")
    return buffer.getvalue()


def make_images(
    frames=FRAMES,
    stamps=FRAME_TIMES,
    receive_times=None,
    topic="/camera/image_raw",
    frame_id="camera_optical",
    encoding="rgb8",
):
    messages = []
    receive_times = stamps if receive_times is None else receive_times
    for frame, stamp, time in zip(frames, stamps, receive_times, strict=True):
        fields = {"header": make_header(stamp, frame_id)}
        if encoding in ("png", "h264"):
            fields |= {"format": encoding, "data": encode_png(frame)}
            messages.append(Message(topic, "sensor_msgs/CompressedImage", time, fields))
        else:
            fields |= {"height": len(frame), "width": frame.shape[1], "step": frame[0].nbytes}
            fields |= {"encoding": encoding, "data": frame.tobytes()}
            messages.append(Message(topic, "sensor_msgs/Image", time, fields))
    return messages


def make_pose_fields(pose, type_name, stamp, frame, child_frame):
    position = dict(zip("xyz", pose[:3, 3], strict=True))
    rotation = dict(zip("xyzw", Rotation.from_matrix(pose[:3, :3]).as_quat(), strict=True))
    pose_fields = {"position": position, "orientation": rotation}
    fields = {
        "header": make_header(stamp, frame),
        "child_frame_id": child_frame,
        "transform": {"translation": position, "rotation": rotation},
        "pose": pose_fields if type_name.endswith("/PoseStamped") else {"pose": pose_fields},
    }
    return {"transforms": [fields]} if type_name == "tf2_msgs/TFMessage" else fields


def make_poses(
    type_name="nav_msgs/Odometry",
    topic="/odom",
    frame="odom",
    child_frame="base_link",
    get_pose=get_base_pose,
    times=POSE_TIMES,
    clock_offset=0,
):
    return [
        Message(
            "/tf" if type_name == "tf2_msgs/TFMessage" and topic == "/odom" else topic,
            type_name,
            time,
            make_pose_fields(get_pose(time), type_name, time + clock_offset, frame, child_frame),
        )
        for time in times
    ]


def make_static_tf(frame, child_frame, pose, time=START_TIME):
    type_name = "tf2_msgs/TFMessage"
    return make_poses(type_name, "/tf_static", frame, child_frame, lambda _: pose, [time])


def make_mount(optical_frame="camera_optical"):
    return make_static_tf("/base_link", "/camera_link", LINK_TO_BASE) + make_static_tf(
        "camera_link", optical_frame, OPTICAL_TO_LINK
    )


def make_twists(times=POSE_TIMES, topic="/cmd_vel", speed=0.5):
    fields = {"linear": {"x": speed}, "angular": {"z": -0.25}}
    return [Message(topic, "geometry_msgs/Twist", time, fields) for time in times]


def make_drive():
    return make_images() + make_poses() + make_mount() + make_twists()


def open_clips(path, **options):
    return egoview.open_clips(path, split="all", size=16, **options)


def get_commands(clips):
    return clips.commands(*clips.pairs())


def check_drive(clips, expected_cameras=None):
    np.testing.assert_array_equal(clips.frames[:], FRAMES)
    np.testing.assert_allclose(clips.times, np.arange(FRAME_COUNT) / 10, atol=1e-6)
    if expected_cameras is None:
        expected_cameras = compute_expected_cameras()
    np.testing.assert_allclose(clips.cameras, expected_cameras, atol=1e-4)


@pytest.mark.parametrize("container", CONTAINERS)
def test_open_clips_reads_each_container(tmp_path, container):
    battery = Message("/battery", "custom_msgs/Battery", START_TIME, {})
    clips = open_clips(write_bag(tmp_path / "drive", [*make_drive(), battery], container))
    check_drive(clips)
    assert (clips.names, clips.skipped) == (["drive"], [])
    assert clips.command_names == ["linear_x", "angular_z"]
    np.testing.assert_allclose(get_commands(clips), [[0.5, -0.25]] * (FRAME_COUNT - 1))


@pytest.mark.parametrize("container", ["sqlite3", "mcap", "mcap-file", "sqlite3-message"])
def test_open_clips_needs_no_metadata_or_type_definitions(tmp_path, container):
    directory = write_bag(tmp_path / "drive", make_drive(), container)
    check_drive(open_clips(directory / "metadata.yaml"))
    (directory / "metadata.yaml").unlink()
    (path,) = directory.iterdir()
    if path.suffix == ".db3":
        with closing(sqlite3.connect(path)) as database:
            database.executescript("DROP TABLE message_definitions; DROP TABLE schema;")
    check_drive(open_clips(path))
    check_drive(open_clips(tmp_path))


@pytest.mark.parametrize("has_mount", [True, False])
@pytest.mark.parametrize(
    "type_name",
    [
        "nav_msgs/Odometry",
        "geometry_msgs/PoseStamped",
        "geometry_msgs/PoseWithCovarianceStamped",
        "geometry_msgs/TransformStamped",
        "tf2_msgs/TFMessage",
    ],
)
def test_poses_are_moved_to_the_optical_frame(tmp_path, type_name, has_mount):
    messages = make_images() + make_poses(type_name) + (make_mount() if has_mount else [])
    expected_cameras = compute_expected_cameras(LINK_TO_BASE if has_mount else np.eye(4))
    check_drive(open_clips(write_bag(tmp_path / "drive", messages)), expected_cameras)


@pytest.mark.parametrize(
    ("image_frame", "mount"),
    [
        ("camera_link", make_mount()),
        ("camera_link", make_mount()[:1]),
        ("cam0", make_mount("cam0")),
        ("head_link", make_mount("head_link")),
        ("camera", make_static_tf("base_link", "camera", LINK_TO_BASE)),
    ],
)
def test_camera_axes_are_inferred_for_other_frame_names(tmp_path, image_frame, mount):
    messages = make_images(frame_id=image_frame) + make_poses() + mount
    check_drive(open_clips(write_bag(tmp_path / "drive", messages)))


def test_unlinked_optical_poses_are_not_rotated(tmp_path):
    poses = make_poses(
        "geometry_msgs/PoseStamped",
        "/slam/pose",
        get_pose=lambda time: get_base_pose(time) @ LINK_TO_BASE @ OPTICAL_TO_LINK,
        times=FRAME_TIMES,
    )
    check_drive(open_clips(write_bag(tmp_path / "drive", make_images() + poses)))


def test_axes_option_replaces_the_inferred_axes(tmp_path):
    poses = make_poses(get_pose=lambda time: get_base_pose(time) @ make_pose(roll=180))
    clips = open_clips(write_bag(tmp_path / "drive", make_images() + poses), axes="ned")
    check_drive(clips, compute_expected_cameras(np.eye(4)))


def test_poses_include_moving_joints_and_exclude_map_corrections(tmp_path):
    def get_pan_pose(time):
        return make_pose(yaw=-50 * (time - START_TIME) / SECOND)

    tf = "tf2_msgs/TFMessage"
    messages = make_images() + make_poses(tf) + make_mount()[1:]
    messages += make_poses(tf, "/tf", "base_link", "camera_link", get_pan_pose, FRAME_TIMES)
    messages += make_poses(tf, "/tf", "map", "odom", get_pan_pose)
    expected = [get_base_pose(time) @ get_pan_pose(time) @ OPTICAL_TO_LINK for time in FRAME_TIMES]
    check_drive(open_clips(write_bag(tmp_path / "drive", messages)), expected)


def test_ground_truth_is_preferred_and_named(tmp_path):
    def get_wrong_pose(time):
        return get_base_pose(2 * time - START_TIME)

    messages = make_images() + make_mount() + make_poses(topic="/ground_truth/state")
    messages += make_poses(get_pose=get_wrong_pose)
    messages += make_poses("geometry_msgs/PoseStamped", "/gt/goal", get_pose=get_wrong_pose)
    path = write_bag(tmp_path / "drive", messages)
    check_drive(open_clips(path))
    report = json.dumps(egoview.inspect(path, out=tmp_path / "overview.png"))
    assert "Poses are from /ground_truth/state" in report
    assert "Not used: /odom" in report


def test_fixed_camera_does_not_get_the_robots_poses(tmp_path):
    messages = make_images() + make_poses() + make_poses("tf2_msgs/TFMessage")
    messages += make_static_tf("odom", "camera_optical", OPTICAL_TO_LINK)
    assert not open_clips(write_bag(tmp_path / "drive", messages)).posed.any()


@pytest.mark.parametrize(
    ("stamps", "pose_offset"),
    [
        (FRAME_TIMES * 0, 0),
        (FRAME_TIMES * 0 + START_TIME, 0),
        (FRAME_TIMES - START_TIME + 50 * SECOND, 0),
        (FRAME_TIMES, -3600 * SECOND),
        (np.where(np.arange(FRAME_COUNT) == 3, 0, FRAME_TIMES), 0),
        (FRAME_TIMES - (np.arange(FRAME_COUNT) > 4) * 60 * SECOND, 0),
    ],
    ids=["zero", "constant", "camera_uptime", "pose_clock", "one_zero", "clock_reset"],
)
def test_unusable_stamps_fall_back_to_receive_times(tmp_path, stamps, pose_offset):
    messages = make_images(stamps=stamps, receive_times=FRAME_TIMES) + make_mount()
    messages += make_poses(clock_offset=pose_offset)
    check_drive(open_clips(write_bag(tmp_path / "drive", messages)))


def test_stamps_order_late_and_repeated_messages(tmp_path):
    latencies = np.random.default_rng(0).integers(0, SECOND // 2, FRAME_COUNT)
    images = make_images(receive_times=FRAME_TIMES + latencies, encoding="png")
    messages = images + images[3:5] + make_poses() + make_mount()
    check_drive(open_clips(write_bag(tmp_path / "drive", messages)))


def test_gaps_of_poses_and_commands_are_independent(tmp_path):
    times = START_TIME + np.arange(40) * SECOND // 10
    messages = make_images(np.resize(FRAMES, (40, 16, 16, 3)), times)
    messages += make_poses(times=np.r_[times[:10], times[20:]]) + make_twists(times[:30])
    clips = open_clips(write_bag(tmp_path / "drive", messages))
    assert np.flatnonzero(~clips.posed).tolist() == list(range(10, 20))
    assert clips.commanded[12:18].all()
    assert not clips.commanded[31:].any()


def test_ackermann_commands_are_preferred_to_measured_velocities(tmp_path):
    messages = make_images() + make_twists(topic="/gps/velocity")
    for time in FRAME_TIMES:
        fields = {"header": make_header(time), "drive": {"steering_angle": 0.25, "speed": 2}}
        messages.append(Message("/drive", "ackermann_msgs/AckermannDriveStamped", time, fields))
    clips = open_clips(write_bag(tmp_path / "drive", messages, "mcap"))
    assert clips.command_names == ["steering_angle", "speed"]
    np.testing.assert_allclose(get_commands(clips), [[0.25, 2]] * (FRAME_COUNT - 1))


def test_depth_and_mask_topics_are_not_cameras(tmp_path):
    messages = make_drive() + make_images(FRAMES[::-1], topic="/rear/image_raw")
    messages += make_images(FRAMES[..., 0].astype(np.uint16), topic="/range", encoding="16UC1")
    messages += make_images(topic="/camera/depth/image") + make_images(topic="/segmentation")
    path = write_bag(tmp_path / "drive", messages)
    np.testing.assert_array_equal(open_clips(path, camera="rear").frames[:], FRAMES[::-1])
    with pytest.raises(UsageError, match=r"of: /camera/image_raw, /rear/image_raw$"):
        open_clips(path, camera="depth")


@pytest.mark.parametrize("container", ["ros1", "sqlite3"])
def test_split_files_are_one_clip(tmp_path, container):
    directory = tmp_path / "drive"
    directory.mkdir()
    for index in range(3):
        messages = [
            message
            for message in make_drive()
            if np.clip((message.receive_time - START_TIME) * 3 // SECOND, 0, 2) == index
        ]
        path = write_bag(tmp_path / f".part_{index}", messages, container)
        path = next(path.glob("*.db3")) if path.is_dir() else path
        path.rename(directory / f"drive_{index + 8}{path.suffix}")
    clips = open_clips(directory)
    check_drive(clips)
    assert clips.skipped == []


def test_directory_has_one_clip_for_each_bag_and_names_the_unusable(tmp_path):
    for index, container in enumerate(("ros1", "ros1", "mcap")):
        images = make_images(FRAMES + index, FRAME_TIMES + index * 60 * SECOND)
        write_bag(tmp_path / f"run_{index}", images, container)
    write_bag(tmp_path / "odometry", make_poses())
    write_bag(tmp_path / "video", make_images(encoding="h264"))
    (tmp_path / "text.bag").write_text("text")
    clips = open_clips(tmp_path)
    assert (clips.names, clips.classes) == (["run_0", "run_1", "run_2"], [])
    reasons = {skipped.file: skipped.reason for skipped in clips.skipped}
    assert "/odom (nav_msgs/Odometry)" in reasons.pop("odometry.bag")
    assert "h264" in reasons.pop("video.bag")
    assert "is not a ROS 1 bag" in reasons.pop("text.bag")
    assert not reasons


@pytest.mark.parametrize("container", ["ros1", "ros1-lz4", "sqlite3"])
def test_truncated_file_keeps_its_first_frames_and_is_named(tmp_path, container):
    frames = np.resize(FRAMES, (200, 16, 16, 3))
    messages = make_images(frames, START_TIME + np.arange(200) * SECOND // 10)
    path = write_bag(tmp_path / "drive", messages, container)
    path = next(path.glob("*.db3")) if path.is_dir() else path
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    clips = open_clips(path)
    assert 50 < len(clips.frames) < 200
    np.testing.assert_array_equal(clips.frames[:], frames[: len(clips.frames)])
    assert [skipped.file for skipped in clips.skipped] == [path.name]


def test_unreadable_image_is_left_out_and_named(tmp_path):
    images = make_images()
    images[4].fields["data"] = b"short"
    clips = open_clips(write_bag(tmp_path / "drive", images + make_poses() + make_mount()))
    np.testing.assert_array_equal(clips.frames[:], np.delete(FRAMES, 4, axis=0))
    expected_cameras = np.delete(compute_expected_cameras(), 4, axis=0)
    np.testing.assert_allclose(clips.cameras, expected_cameras, atol=1e-4)
    assert "1 unusable message in /camera/image_raw" in clips.skipped[0].reason


def test_second_open_does_not_parse_the_bag(tmp_path, monkeypatch):
    path = write_bag(tmp_path / "drive", make_drive())
    open_clips(path)
    for module in (bag_index, bag_frames):
        monkeypatch.setattr(module, "read_serialized_messages", None)
    check_drive(open_clips(path))


@pytest.mark.parametrize(
    ("other_messages", "expected_note"),
    [([], "No commands are read from /teleop"), (make_twists(), "Not used: /teleop")],
)
def test_find_recordings_names_command_topic_with_one_message(
    tmp_path, other_messages, expected_note
):
    path = tmp_path / "drive.bag"
    write_bag(path, make_images() + make_twists(POSE_TIMES[:1], "/teleop") + other_messages)
    assert expected_note in " ".join(find_recordings(path, LogOptions()).notes)


def pack_field(data):
    return struct.pack("<I", len(data)) + data


def pack_mcap(type_name, encoding, payloads, schema=b""):
    """Return an MCAP file without chunks or a summary, as its specification describes."""
    records = [
        (1, pack_field(b"") * 2),
        (3, b"\1\0" + pack_field(type_name) + pack_field(encoding) + pack_field(schema)),
        (4, b"\1\0\1\0" + pack_field(b"/image") + pack_field(encoding) + pack_field(b"")),
        *(
            (5, struct.pack("<HIQQ", 1, 0, time, time) + payload)
            for time, payload in zip(FRAME_TIMES, payloads, strict=True)
        ),
        (15, bytes(4)),
        (2, bytes(20)),
    ]
    data = b"".join(struct.pack("<BQ", opcode, len(body)) + body for opcode, body in records)
    return b"\x89MCAP0\r\n" + data + b"\x89MCAP0\r\n"


def pack_foxglove_json():
    payloads = [
        json.dumps({"format": "png", "data": base64.b64encode(encode_png(frame)).decode()}).encode()
        for frame in FRAMES
    ]
    return pack_mcap(b"foxglove.CompressedImage", b"json", payloads)


def pack_foxglove_protobuf():
    descriptors = pytest.importorskip("google.protobuf.descriptor_pb2")
    field_type = descriptors.FieldDescriptorProto
    fields = [
        {"name": "data", "number": 2, "type": field_type.TYPE_BYTES},
        {"name": "format", "number": 3, "type": field_type.TYPE_STRING},
    ]
    message_types = [{"name": "CompressedImage", "field": fields}]
    file = {"name": "image.proto", "package": "foxglove", "message_type": message_types}
    schema = descriptors.FileDescriptorSet(file=[file]).SerializeToString()
    payloads = [
        bytes([0x12, len(data) & 127 | 128, len(data) >> 7]) + data + b"\x1a\x03png"
        for data in map(encode_png, FRAMES)
    ]
    return pack_mcap(b"foxglove.CompressedImage", b"protobuf", payloads, schema)


def pack_ros1_mcap():
    typestore, type_name = create_typestore(True), "sensor_msgs/msg/Image"
    payloads = [
        bytes(typestore.serialize_ros1(build_message(typestore, type_name, fields), type_name))
        for *_, fields in make_images()
    ]
    return pack_mcap(b"sensor_msgs/Image", b"ros1", payloads)


@pytest.mark.parametrize("pack_file", [pack_foxglove_json, pack_foxglove_protobuf, pack_ros1_mcap])
def test_open_clips_reads_other_mcap_profiles_also_truncated(tmp_path, pack_file):
    path = tmp_path / "camera.mcap"
    path.write_bytes(pack_file())
    check_drive(open_clips(path), np.full((FRAME_COUNT, 4, 4), np.nan))
    path.write_bytes(pack_file()[:-100])
    clips = open_clips(path)
    np.testing.assert_array_equal(clips.frames[:], FRAMES[:-1])
    assert clips.skipped[0].reason == "is truncated"


def test_unsupported_image_type_is_refused_by_name(tmp_path):
    path = tmp_path / "camera.mcap"
    path.write_bytes(pack_mcap(b"foxglove.CompressedVideo", b"protobuf", [b""] * FRAME_COUNT))
    with pytest.raises(egoview.DataError, match=r"camera\.mcap.*foxglove\.CompressedVideo"):
        open_clips(path)


COLOR = {"r": 200, "g": 120, "b": 40, "a": 255}
YUV = {"y": 132, "u": 81, "v": 168}
"""`COLOR` by BT.601, in the limited range."""


@pytest.mark.parametrize("padding", [0, 6])
@pytest.mark.parametrize(
    ("encoding", "tile", "dtype"),
    [
        *((f"{order}8", [order], "u1") for order in ("rgb", "bgr", "rgba", "bgra")),
        ("8uc3", ["bgr"], "u1"),
        ("rgb16", ["rgb"], ">u2"),
        ("bgr16", ["bgr"], "<u2"),
        *(
            (f"bayer_{order}8", [order[:2], order[2:]], "u1")
            for order in ("rggb", "bggr", "gbrg", "grbg")
        ),
        ("bayer_grbg16", ["gr", "bg"], ">u2"),
        ("yuv422", ["uyvy"], "u1"),
        ("yuv422_yuy2", ["yuyv"], "u1"),
    ],
)
def test_convert_image_to_rgb_follows_each_encoding(encoding, tile, dtype, padding):
    samples = np.array([[(COLOR | YUV)[name] for name in row] for row in tile])
    is_two_pixels_wide = encoding.startswith(("bayer", "yuv"))
    rows = np.tile(samples, (4 // len(tile), 3 if is_two_pixels_wide else 6))
    rows = (rows if dtype == "u1" else rows * 256 + 1).astype(dtype).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)))
    image = EncodedImage(encoding, rows.tobytes(), (6, 4), rows.shape[1], dtype[0] == ">")
    pixels = convert_image_to_rgb(image, count_sample_bits(image))
    np.testing.assert_allclose(pixels, np.broadcast_to([200, 120, 40], (4, 6, 3)), atol=4)


@pytest.mark.parametrize(("encoding", "scale"), [("mono8", 1), ("mono16", 257), ("mono16", 16)])
def test_gray_images_keep_their_contrast(tmp_path, encoding, scale):
    gray = FRAMES[..., 0].copy()
    gray[0] //= 32
    frames = gray if encoding == "mono8" else gray.astype("<u2") * scale
    clips = open_clips(write_bag(tmp_path / "drive", make_images(frames, encoding=encoding)))
    np.testing.assert_array_equal(clips.frames[:], gray[..., None].repeat(3, axis=3))


@pytest.mark.parametrize("container", ["ros1", "ros1-bz2", "sqlite3", "mcap", "mcap-file"])
def test_corrupted_bag_is_usable_or_raises_data_error(tmp_path, container):
    path = write_bag(tmp_path / "drive", make_drive()[8:], container)
    path = next(path.glob("drive.*")) if path.is_dir() else path
    original_data = path.read_bytes()
    tokens = st.sampled_from([b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\1", b"\x7f", b"="])
    edits = st.lists(st.tuples(st.integers(0, len(original_data)), tokens), max_size=20)

    @settings(max_examples=RANDOM_EXAMPLE_COUNT or 15, derandomize=not RANDOM_EXAMPLE_COUNT)
    @given(edits, st.none() | st.integers(0, len(original_data)))
    def check_corrupted_file(edit_list, length):
        data = bytearray(original_data)
        for offset, token in edit_list:
            data[offset : offset + len(token)] = token
        path.write_bytes(data[:length])
        try:
            clips = open_clips(path)
        except egoview.DataError as error:
            assert str(tmp_path) in str(error)
            return
        assert clips.frames[:].shape[1:] == (16, 16, 3)
        assert np.isfinite(clips.cameras[clips.posed]).all()

    check_corrupted_file()


def make_tum_messages(directory, type_name, has_mount):
    """Return a TUM sequence's images, and its poses as those of a body that carries the camera."""

    def read_rows(name):
        lines = (directory / name).read_text().splitlines()
        rows = [line.split() for line in lines if not line.startswith("#")]
        return [(round(float(row[0]) * 10**6) * 1000, row[1:]) for row in rows]

    stamps, names = zip(*read_rows("rgb.txt"), strict=True)
    frames = [np.asarray(Image.open(directory / name).convert("RGB")) for (name,) in names]
    messages = make_images(frames, stamps, np.array(stamps) + 30_000_000)
    body_to_camera = np.linalg.inv((LINK_TO_BASE if has_mount else np.eye(4)) @ OPTICAL_TO_LINK)
    poses = {}
    for time, values in read_rows("groundtruth.txt"):
        camera = make_pose(np.array(values[:3], float))
        camera[:3, :3] = Rotation.from_quat(np.array(values[3:], float)).as_matrix()
        poses[time] = camera @ body_to_camera
    messages += make_poses(type_name, get_pose=poses.get, times=list(poses))
    mount = [message._replace(receive_time=stamps[0]) for message in make_mount()]
    return messages + (mount if has_mount else [])


def test_bag_of_tum_sequence_matches_the_tum_reader(tmp_path, real_data_directory):
    directory = next((real_data_directory / "tum-rpy").rglob("rgb.txt")).parent
    messages = make_tum_messages(directory, "tf2_msgs/TFMessage", has_mount=True)
    clips = open_clips(write_bag(tmp_path / "tum", messages, "mcap"))
    expected = open_clips(directory)
    np.testing.assert_array_equal(clips.frames[:], expected.frames[:])
    np.testing.assert_allclose(clips.times, expected.times, atol=1e-5)
    np.testing.assert_allclose(clips.cameras, expected.cameras, atol=1e-4)
