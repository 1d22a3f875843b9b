"""A corrupted file gives usable data or a DataError that names its path, and never a crash.

EGOVIEW_FUZZ=1000 runs that many new random examples for each format, instead of a few fixed ones.
"""

import io
import json
import os
import re
import struct

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import egoview
from egoview.envs.formats.videos import write_video

RANDOM_EXAMPLE_COUNT = int(os.environ.get("EGOVIEW_FUZZ", 0))
TOKENS = [
    *b"0 1 -1 2 7 0.5 1,5 1e-320 1e29 -1e29 1e300 1e999 nan 4294967296 9007199254740992".split(),
    *b'99999999999999999999 0e9999999999999999999999 " , ; # / \\ .. [] {} null true :'.split(),
    *b"x file frame time clip label split yaw qw pan test 23:59:61 1700000000 0.png v.mp4".split(),
    *(b"", b" ", b"\n", b"\r", b"\0", b"\xff", b"\xff\xff\xff\x7f", "é²".encode(), b"9" * 300),
]
OPERATIONS = [
    *["replace_token"] * 5,
    "insert_token",
    "overwrite_bytes",
    "replace_column",
    "delete_line",
    "repeat_line",
    "truncate",
]
EDIT_LISTS = st.lists(
    st.tuples(
        st.sampled_from(OPERATIONS),
        st.integers(0, 9999),
        st.sampled_from(TOKENS),
    ),
    min_size=1,
    max_size=3,
)


def apply_edit(data, operation, position, token):
    """Return `data` with one corruption. `position` wraps around to select what is edited."""
    if operation in ("replace_token", "insert_token"):
        pieces = re.split(rb"([-+.\w]+)", data + b" ")
        index = (2 * position + 1) % max(len(pieces) - 1, 1)
        pieces[index] = token + pieces[index] if operation == "insert_token" else token
        return b"".join(pieces)[:-1]
    if operation == "replace_column":
        pattern = rb"(?m)^((?:[^,\s]+[, ]){%d})[\d.]+" % (position % 8)
        return re.sub(pattern, lambda match: match[1] + token, data)
    if operation in ("delete_line", "repeat_line"):
        lines = data.splitlines(keepends=True) or [b""]
        index = position % len(lines)
        lines[index] = 2 * lines[index] if operation == "repeat_line" else b""
        return b"".join(lines)
    offset = position % (len(data) + 1)
    if operation == "truncate":
        return data[:offset]
    return data[:offset] + token[:4] + data[offset + len(token[:4]) :]


def make_rows(row_template, header=""):
    return (header + "".join(row_template.format(i=index) + "\n" for index in range(4))).encode()


def encode_image(image_format, **save_options):
    pixels = np.random.default_rng(0).integers(256, size=(4, 8, 3), dtype=np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, **save_options)
    return buffer.getvalue()


def make_image_files(path_template):
    return {path_template.format(i=index): encode_image("png") for index in range(4)}


def encode_norb_matrix(array):
    dimensions = [*array.shape, 1, 1][: max(array.ndim, 3)]
    magic = 0x1E3D4C55 if array.dtype == np.uint8 else 0x1E3D4C54
    return struct.pack(f"<{2 + len(dimensions)}i", magic, array.ndim, *dimensions) + array.tobytes()


def encode_view_grid():
    buffer = io.BytesIO()
    np.savez(buffer, x=np.zeros((2, 1, 2, 1, 2, 2)), labels=[0, 1], azimuths=[0, 9])
    return buffer.getvalue()


def write_black_video(path):
    write_video(path, np.zeros((4, 16, 16, 3), np.uint8), (16, 16), 10)


def encode_parquet(**columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, compression="none", store_schema=False)
    return buffer.getvalue()


def encode_lerobot_info(version, dtype):
    features = {
        "action": {"dtype": "float32", "names": ["a", "b"]},
        "camera_pose": {"dtype": "float32", "names": ["x", "y", "z", "roll", "pitch", "yaw"]},
        "top": {"dtype": dtype},
    }
    fields = {"fps": 10, "chunks_size": 9, "splits": {"test": "0:1"}, "features": features}
    return json.dumps({"codebase_version": version, **fields}).encode()


LEROBOT_COLUMNS = {
    "action": [[0.5, 1]] * 4,
    "camera_pose": [[0.5] * 6] * 4,
    "timestamp": [0, 0.1, 0, 0.1],
    "frame_index": [0, 1, 0, 1],
    "episode_index": [0, 0, 1, 1],
    "task_index": [0] * 4,
}
DONKEY_RECORD = (
    '{{"_index": {i}, "_timestamp_ms": {i}0, "cam/image_array": "{i}.png", "user/angle": 0.{i}}}'
)
GPANO_XMP = (
    b'GPano:FullPanoWidthPixels="32" GPano:CroppedAreaLeftPixels="3" GPano:CroppedAreaTopPixels="2"'
    b' GPano:CroppedAreaImageWidthPixels="8" GPano:CroppedAreaImageHeightPixels="4"'
)
IDENTITY_ROTATION = "1 0 0 0 1 0 0 0 1"
POSE_PREFIX = "1 0 0 0 0 1 0 0 0 0 1"
"""A 3 x 4 identity pose without its last number."""
BOX_MESH = trimesh.creation.box()
NERF_FRAMES = [{"file_path": f"{i}", "transform_matrix": np.eye(4).tolist()} for i in range(2)]
MANIFEST_ENTRY = {"file": "v", "name": "a", "label": "b", "split": "train", "scene": "c"}
# For each format: the files to corrupt, and the other files that they need.
WORLD_FORMATS = {
    "off": (
        {"a.off": b"COFF\n4 2 0\n" + make_rows("{i} {i}e{i} 0 9 9 {i}") + b"3 0 1 2\n4 0 1 2 3\n"},
        {},
    ),
    "obj": (
        {
            "a.obj": make_rows("v {i} 0 1\nv 0 {i} 0\nvt 0 {i}", "mtllib a.mtl\n")
            + b"usemtl m\nf 1/1 -2/2 -1/-1\n",
            "a.mtl": b"newmtl m\nKd 1 0 0\nmap_Kd -s 1 1 1 0.png\n",
        },
        {"0.png": encode_image("png")},
    ),
    "ply": ({"a.ply": BOX_MESH.export(file_type="ply", encoding="ascii")}, {}),
    "stl": ({"a.stl": BOX_MESH.export(file_type="stl")}, {}),
    "glb": ({"a.glb": BOX_MESH.export(file_type="glb")}, {}),
    "gpano": ({"a.tif": encode_image("tiff", tiffinfo={700: GPANO_XMP})}, {}),
    "jpeg": ({"a.jpg": encode_image("jpeg", xmp=GPANO_XMP)}, {}),
    "radiance": ({"a.hdr": cv2.imencode(".hdr", np.ones((4, 8, 3), "f4"))[1].tobytes()}, {}),
    "npz": ({"a.npz": encode_view_grid()}, {}),
    "norb": (
        {
            "a-dat.mat": encode_norb_matrix(np.zeros((2, 2, 2, 2), np.uint8)),
            "a-cat.mat": encode_norb_matrix(np.zeros(2, "<i4")),
            "a-info.mat": encode_norb_matrix(np.eye(2, 4, dtype="<i4")),
        },
        {},
    ),
    "view manifest": (
        {
            "a.csv": make_rows(
                "{i}.png,s,x,train,{i}0,5", "file,scene,label,split,azimuth,elevation\n"
            )
        },
        make_image_files("{i}.png"),
    ),
    "label manifest": (
        {"a.csv": make_rows("{i},x{i},test", "scene,label,split\n")},
        make_image_files("{i}.png"),
    ),
}
RECORDING_FORMATS = {
    "log": (
        {"a.csv": make_rows("{i}.png,0.{i},{i},0,1{i},0.5,a", "file,time,x,y,yaw,steering,clip\n")},
        make_image_files("{i}.png"),
    ),
    "video log": (
        {"v.csv": make_rows("0.{i}5,{i}0,0,1", "time,pan,tilt,step\n")},
        {"v.mp4": write_black_video},
    ),
    "numbered log": (
        {"a.csv": make_rows("{i},2024-01-31 13:45:0{i}.5,{i}0,a", "frame,time,yaw,label\n")},
        make_image_files("{i}.png"),
    ),
    "simulator": (
        {"a.csv": make_rows("C:\\x\\{i}.png,l.png,r.png,0,1,0,3")},
        make_image_files("x/{i}.png"),
    ),
    "video": ({"v.mp4": write_black_video}, {}),
    "recording manifest": (
        {
            "egoview-recording.json": json.dumps({"format": 1, "clips": [MANIFEST_ENTRY]}).encode(),
            "v.csv": make_rows("{i},0.{i},{i}0,1", "frame,time_s,camera_yaw_deg,command_turn\n"),
        },
        {"v.mp4": write_black_video},
    ),
    "kitti-odometry": (
        {"times.txt": make_rows("0.{i}"), "poses.txt": make_rows(POSE_PREFIX + " {i}")},
        make_image_files("image_0/00000{i}.png"),
    ),
    "kitti-raw": (
        {
            "image_02/timestamps.txt": make_rows("2011-09-26 13:04:32.{i}"),
            "oxts/data/0000000001.txt": b"49 8 100 0 0 1",
            "calib_imu_to_velo.txt": f"R: {IDENTITY_ROTATION}\nT: 0 0 1\n".encode(),
            "calib_cam_to_cam.txt": (
                f"R_rect_00: {IDENTITY_ROTATION}\nP_rect_02: {POSE_PREFIX} 0".encode()
            ),
        },
        {
            "oxts/data/0000000000.txt": b"49 8 100 0 0 0",
            "calib_velo_to_cam.txt": f"R: {IDENTITY_ROTATION}\nT: 0 0 1\n".encode(),
            **make_image_files("image_02/data/{i}.png"),
        },
    ),
    "tum": (
        {
            "rgb.txt": make_rows("1.{i} rgb/{i}.png"),
            "groundtruth.txt": make_rows("1.{i}5 {i} 0 0 0 0 0 1"),
        },
        make_image_files("rgb/{i}.png"),
    ),
    "euroc": (
        {
            "cam0/data.csv": make_rows("1{i}00000000,{i}.png", "#timestamp [ns],filename\n"),
            "cam0/sensor.yaml": f"T_BS:\n  data: {np.eye(4).ravel().tolist()}".encode(),
            "mocap0/data.csv": make_rows(
                "1{i}50000000,{i},0,0,1,0,0,0", "#timestamp,a,b,c,d,e,f,g\n"
            ),
        },
        make_image_files("cam0/data/{i}.png"),
    ),
    "colmap": (
        {"images.txt": make_rows("{i} 1 0 0 0 {i} 0 0 1 {i}.png\n1.5 2 -1")},
        {"cameras.txt": b"", **make_image_files("images/{i}.png")},
    ),
    "lerobot_videos": (
        {
            "meta/info.json": encode_lerobot_info("v3.0", "video"),
            "meta/tasks.parquet": encode_parquet(task_index=[0], task=["push"]),
            "meta/episodes/0.parquet": encode_parquet(
                episode_index=[0, 1],
                **{f"videos/top/{name}_index": [0, 0] for name in ("chunk", "file")},
                **{"videos/top/from_timestamp": [0, 0.2]},
            ),
            "data/0.parquet": encode_parquet(**LEROBOT_COLUMNS),
        },
        {"videos/top/chunk-000/file-000.mp4": write_black_video},
    ),
    "lerobot_images": (
        {
            "meta/info.json": encode_lerobot_info("v2.1", "image"),
            "meta/tasks.jsonl": b'{"task_index": 0, "task": "push"}',
            "data/0.parquet": encode_parquet(
                top=[{"bytes": encode_image("png")}] * 4, **LEROBOT_COLUMNS
            ),
        },
        {},
    ),
    "donkey": (
        {
            "catalog_0.catalog": make_rows(DONKEY_RECORD),
            "manifest.json": b'{"deleted_indexes": [1]}',
        },
        make_image_files("images/{i}.png"),
    ),
    "donkey_legacy": (
        {f"record_{i}.json": DONKEY_RECORD.format(i=i).encode() for i in range(1, 4)},
        make_image_files("{i}.png"),
    ),
    "nerf": (
        {"transforms.json": json.dumps({"frames": NERF_FRAMES}).encode()},
        make_image_files("{i}.png"),
    ),
}


def check_world(directory):
    world = egoview.open_world(directory)
    scene_indices = np.arange(len(world))
    poses = world.start(scene_indices, np.full((len(world), 2), 0.5))
    assert world.render(scene_indices, poses, 8).shape == (len(world), 8, 8, 3)


def check_clips(directory):
    clips = egoview.open_clips(directory, size=8, kind="recordings")
    assert len(clips.frames[:]) == len(clips.times)
    first, second = clips.pairs()
    assert (clips.times[first] <= clips.times[second]).all()
    for is_known, get_signal in ((clips.posed, clips.motion), (clips.commanded, clips.commands)):
        pair_mask = is_known[first]
        assert np.isfinite(get_signal(first[pair_mask], second[pair_mask])).all()


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")
@pytest.mark.parametrize("format_name", WORLD_FORMATS | RECORDING_FORMATS)
def test_corrupted_file_is_usable_or_raises_data_error(tmp_path, format_name):
    target_files, other_files = (WORLD_FORMATS | RECORDING_FORMATS)[format_name]
    for name, contents in (target_files | other_files).items():
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if callable(contents):
            contents(path)
        else:
            path.write_bytes(contents)
    check_dataset = check_world if format_name in WORLD_FORMATS else check_clips
    check_dataset(tmp_path)

    @settings(max_examples=RANDOM_EXAMPLE_COUNT or 20, derandomize=not RANDOM_EXAMPLE_COUNT)
    @given(st.sampled_from(sorted(target_files)), EDIT_LISTS)
    def check_corrupted_file(name, edits):
        path = tmp_path / name
        original_data = corrupted_data = path.read_bytes()
        for edit in edits:
            corrupted_data = apply_edit(corrupted_data, *edit)
        path.write_bytes(corrupted_data)
        try:
            check_dataset(tmp_path)
        except egoview.DataError as error:
            assert str(tmp_path) in str(error)
        finally:
            path.write_bytes(original_data)

    check_corrupted_file()
