"""LeRobot datasets, written here as the format's specification describes them."""

import io
import json
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import egoview
from egoview.core.errors import UsageError
from egoview.envs.formats.videos import write_video
from egoview.representations.motion.clip_motion import ClipMotion

FPS = 30
FIXED_CAMERA = "observation.images.a"
MOVING_CAMERA = "observation.images.b"
TEXTURE = np.random.default_rng(0).integers(256, size=(8, 64, 3), dtype=np.uint8)
TEXTURE = TEXTURE.repeat(4, axis=0).repeat(4, axis=1)


def make_frame(camera, index):
    """Return a frame whose top rows have `index` as five black or white bits."""
    offset = 0 if camera == FIXED_CAMERA else 4 * index
    frame = TEXTURE[:, offset : offset + 32].copy()
    frame[:6, :30] = 255 * (index >> np.arange(5) & 1).repeat(6)[:, None]
    return frame


def read_frame_indices(clips):
    bits = clips.frames[:][:, 2, 3:30:6].mean(axis=2) > 128
    return (bits @ 2 ** np.arange(5)).tolist()


def encode_png(frame):
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "png")
    return buffer.getvalue()


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)


def write_dataset(
    root,
    version="v2.1",
    lengths=(6, 8, 7),
    dtype="video",
    cameras=(FIXED_CAMERA, MOVING_CAMERA),
    tasks=(0, 0, 0, 0),
    get_extra_columns=lambda index: {},
    features=(),
    **info_fields,
):
    """Write a dataset in which the action at frame `i`, counted over all episodes, is (i, -i)."""
    bounds = np.r_[0, np.cumsum(lengths)].tolist()
    rows = [
        {
            "action": [float(index), -float(index)],
            "timestamp": float(np.float32((index - bounds[episode]) / FPS)),
            "frame_index": index - bounds[episode],
            "episode_index": episode,
            "task_index": tasks[episode],
            **get_extra_columns(index),
        }
        for episode in range(len(lengths))
        for index in range(bounds[episode], bounds[episode + 1])
    ]
    if dtype == "image":
        for index, row in enumerate(rows):
            for camera in cameras:
                row[camera] = {"bytes": encode_png(make_frame(camera, index)), "path": "a.png"}
    (root / "meta").mkdir(parents=True)
    task_rows = [{"task_index": 0, "task": "push"}, {"task_index": 1, "task": "pull"}]
    if version == "v3.0":
        parts = {("chunk-000/file-000", "{}/chunk-000/file-000"): range(len(rows))}
        episode_rows = [{"episode_index": episode} for episode in range(len(lengths))]
        for row, start in zip(episode_rows, bounds, strict=False):
            for camera in cameras:
                location = {"chunk_index": 0, "file_index": 0, "from_timestamp": start / FPS}
                location["to_timestamp"] = bounds[row["episode_index"] + 1] / FPS
                row |= {f"videos/{camera}/{key}": value for key, value in location.items()}
        write_table(root / "meta/episodes/chunk-000/file-000.parquet", episode_rows)
        write_table(root / "meta/tasks.parquet", task_rows)
    else:
        parts = {
            (f"chunk-000/episode_{episode:06}", f"chunk-000/{{}}/episode_{episode:06}"): range(
                *bounds[episode : episode + 2]
            )
            for episode in range(len(lengths))
        }
        (root / "meta/tasks.jsonl").write_text("\n".join(map(json.dumps, task_rows)))
    for (data_name, video_name), indices in parts.items():
        write_table(root / f"data/{data_name}.parquet", [rows[index] for index in indices])
        for camera in cameras if dtype == "video" else ():
            path = root / f"videos/{video_name.format(camera)}.mp4"
            path.parent.mkdir(parents=True, exist_ok=True)
            write_video(path, [make_frame(camera, index) for index in indices], (32, 32), FPS)
    all_features = {
        "action": {"dtype": "float32", "shape": [2], "names": ["pan", "lift"]},
        **{camera: {"dtype": dtype} for camera in cameras},
        **dict(features),
    }
    info = {"codebase_version": version, "fps": FPS, "features": all_features, **info_fields}
    (root / "meta/info.json").write_text(json.dumps(info))


def open_dataset(path, **options):
    return egoview.open_clips(path, size=32, **options)


@pytest.mark.parametrize("dtype", ["video", "image"])
@pytest.mark.parametrize("version", ["v2.0", "v3.0"])
def test_lerobot_aligns_frames_of_moving_camera_with_actions(tmp_path, version, dtype):
    write_dataset(tmp_path, version, dtype=dtype)
    clips = open_dataset(tmp_path)
    assert clips.names == ["episode_000000", "episode_000001", "episode_000002"]
    assert (clips.classes, clips.skipped, clips.command_names) == ([], [], ["pan", "lift"])
    assert read_frame_indices(clips) == list(range(21))
    assert np.abs(clips.frames[9] - make_frame(MOVING_CAMERA, 9).astype(int)).mean() < 20
    first, second = clips.pairs()
    np.testing.assert_array_equal(clips.commands(first, second), np.c_[first, -first])
    np.testing.assert_allclose(clips.times[6:14], np.arange(8) / FPS, atol=1e-8)

    fixed_clips = open_dataset(tmp_path, camera="a")
    assert np.abs(fixed_clips.frames[9] - make_frame(FIXED_CAMERA, 9).astype(int)).mean() < 20
    assert fixed_clips.source["camera"] == "a"
    assert fixed_clips.splits.tolist() == clips.splits.tolist()
    assert fixed_clips.get_seen_mask(clips.get_content_hashes()).all()


def test_lerobot_decodes_av1(tmp_path):
    write_dataset(tmp_path, lengths=[6], cameras=[MOVING_CAMERA])
    with av.open(str(next(tmp_path.rglob("*.mp4"))), "w") as container:
        stream = container.add_stream("libsvtav1", FPS, {"crf": "5"}, width=64, height=64)
        for index in range(6):
            frame = make_frame(MOVING_CAMERA, index).repeat(2, axis=0).repeat(2, axis=1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    assert read_frame_indices(open_dataset(tmp_path)) == list(range(6))


def test_lerobot_names_incomplete_episodes_and_reads_others(tmp_path):
    write_dataset(tmp_path, lengths=(4, 4, 4, 4), total_episodes=50)
    (tmp_path / "data/chunk-000/episode_000000.parquet").write_text("version https://git-lfs")
    (tmp_path / f"videos/chunk-000/{MOVING_CAMERA}/episode_000002.mp4").unlink()
    (tmp_path / "notes.csv").write_text("")
    clips = open_dataset(tmp_path)
    assert read_frame_indices(clips) == [4, 5, 6, 7, 12, 13, 14, 15]
    reasons = {entry.file: entry.reason for entry in clips.skipped}
    assert "Git LFS" in reasons["data/chunk-000/episode_000000.parquet"]
    assert MOVING_CAMERA in reasons["episode_000002"]
    assert "notes.csv" in reasons


def test_lerobot_skips_episode_beyond_end_of_video(tmp_path):
    write_dataset(tmp_path, "v3.0", cameras=[MOVING_CAMERA])
    frames = [make_frame(MOVING_CAMERA, index) for index in range(17)]
    write_video(next(tmp_path.rglob("*.mp4")), frames, (32, 32), FPS)
    clips = open_dataset(tmp_path)
    assert read_frame_indices(clips) == list(range(14))
    assert "has no frame at 0.567 s" in clips.skipped[0].reason


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobot_drops_rows_after_last_frame_of_episode(tmp_path, version):
    write_dataset(tmp_path, version, lengths=(6, 8), cameras=[MOVING_CAMERA])
    path = min(tmp_path.glob("data/*/*.parquet"))
    rows = pq.read_table(path).to_pylist()
    extra_rows = [rows[0] | {"frame_index": index, "timestamp": index / FPS} for index in (6, 7)]
    write_table(path, rows + extra_rows)
    clips = open_dataset(tmp_path)
    assert read_frame_indices(clips) == list(range(14))
    first, second = clips.pairs()
    np.testing.assert_array_equal(clips.commands(first, second), np.c_[first, -first])
    assert [item.reason for item in clips.skipped] == [
        "lacks 2 frames at the end of episode_000000"
    ]


@pytest.mark.parametrize(
    ("names", "state_offset", "expected_targets"),
    [
        (["elbow.pos", "x.vel"], None, ["elbow.pos"]),
        (["elbow", "x.vel"], 0.01, ["elbow"]),
        (None, 0.01, ["action_0", "action_1"]),
        (None, 50, []),
        (["delta_pos", "steering"], 0.01, []),
    ],
)
def test_clip_motion_uses_change_of_position_targets(
    tmp_path, names, state_offset, expected_targets
):
    def get_columns(index):
        action = np.array([(2.6 + 0.1 * index + np.pi) % (2 * np.pi) - np.pi, 0.5])
        return {"action": action.tolist(), "state": (action + (state_offset or 0)).tolist()}

    feature = {"dtype": "float32", "shape": [2], "names": names}
    features = {"action": feature} | ({"state": feature} if state_offset else {})
    write_dataset(tmp_path, "v3.0", (9, 5), "image", [MOVING_CAMERA], (0, 0), get_columns, features)
    clips = open_dataset(tmp_path)
    clips = clips.select(np.ones(14, bool))
    assert clips.target_command_names == expected_targets
    first, second = np.array([1, 8, 9]), np.array([8, 1, 12])
    expected = clips.commands(first, second)
    np.testing.assert_allclose(expected[:, 1], [3.5, -3.5, 1.5])
    # The angle wraps around at frame 6, and an episode's first target has no predecessor.
    changes = np.c_[[0.7, -0.7, 0.2], np.zeros(3)]
    expected[:, : len(expected_targets)] = changes[:, : len(expected_targets)]
    np.testing.assert_allclose(ClipMotion(clips).motion(first, second), expected, atol=1e-9)


def test_lerobot_keeps_converted_copies_of_episode_in_one_split(tmp_path):
    lengths = (4, 5, 6, 5, 4)
    for name, version in (("pick_old", "v2.1"), ("pick", "v3.0")):
        write_dataset(tmp_path / name, version, lengths, "image", [MOVING_CAMERA], [0] * 5)
    copy_splits, original_splits = open_dataset(tmp_path).splits.reshape(2, -1).tolist()
    assert copy_splits == original_splits
    assert {"train", "val", "test"} <= set(copy_splits)


def test_lerobot_keeps_clock_timestamps_without_shifting_frames(tmp_path):
    write_dataset(tmp_path, "v3.0", get_extra_columns=lambda index: {"timestamp": 7 + index / 21})
    clips = open_dataset(tmp_path)
    assert read_frame_indices(clips) == list(range(21))
    np.testing.assert_allclose(clips.times[6:9], np.arange(3) / 21, atol=1e-8)


def test_lerobot_uses_own_splits_and_recurring_tasks(tmp_path):
    splits = {"train": "0:2", "validation": "2:3", "test": "3:4"}
    write_dataset(tmp_path, "v3.0", (4, 4, 4, 4), tasks=(0, 1, 1, 0), splits=splits)
    clips = open_dataset(tmp_path)
    assert clips.splits[::4].tolist() == ["train", "train", "val", "test"]
    assert [clips.classes[label] for label in clips.labels] == ["push", "pull", "pull", "push"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (None, ["action_0", "action_1"]),
        (["actions"], ["action_0", "action_1"]),
        ({"motors": ["u", "v"]}, ["u", "v"]),
        ({"v": 1, "u": 0}, ["u", "v"]),
    ],
)
def test_lerobot_names_commands(tmp_path, names, expected):
    features = {"action": {"dtype": "float32", "names": names}}
    write_dataset(tmp_path, lengths=[2], dtype="image", features=features)
    assert open_dataset(tmp_path).command_names == expected


@pytest.mark.parametrize(
    ("key", "rotation_names", "encode_rotation"),
    [
        ("observation.camera_pose", "qw qx qy qz", lambda value: value.as_quat(scalar_first=True)),
        ("camera_extrinsics.wrist", "roll pitch yaw", lambda value: value.as_euler("xyz")),
        ("observation.state", "axis_angle1 axis_angle2 axis_angle3", Rotation.as_rotvec),
    ],
)
def test_lerobot_gives_poses_only_to_their_camera(tmp_path, key, rotation_names, encode_rotation):
    rotations = Rotation.random(6, rng=0)
    write_dataset(
        tmp_path,
        lengths=[6],
        dtype="image",
        cameras=[FIXED_CAMERA, "observation.images.wrist"],
        get_extra_columns=lambda index: {key: [index, 1, 2, *encode_rotation(rotations[index])]},
        features={key: {"dtype": "float32", "names": ["x", "y", "z", *rotation_names.split()]}},
    )
    cameras = open_dataset(tmp_path).cameras
    np.testing.assert_allclose(cameras[:, :3, :3], rotations.as_matrix(), atol=1e-9)
    np.testing.assert_allclose(cameras[4, :3, 3], [4, 1, 2])
    assert not open_dataset(tmp_path, camera=FIXED_CAMERA).posed.any()


def test_lerobot_refuses_world_old_version_and_missing_data(tmp_path):
    write_dataset(tmp_path / "new")
    with pytest.raises(egoview.DataError, match="open_clips"):
        egoview.open_world(tmp_path / "new")
    shutil.rmtree(tmp_path / "new/data")
    with pytest.raises(egoview.DataError, match="LeRobot dataset has no Parquet files"):
        open_dataset(tmp_path / "new")
    write_dataset(tmp_path / "old", "v1.6")
    with pytest.raises(egoview.DataError, match=r"LeRobot dataset of version v1\.6"):
        open_dataset(tmp_path / "old")


def test_lerobot_without_extra_is_named_and_spares_other_recordings(tmp_path, monkeypatch):
    write_dataset(tmp_path / "arm")
    monkeypatch.setattr("egoview.core.validation.find_spec", lambda module: None)
    with pytest.raises(UsageError, match=r"\[lerobot\]"):
        open_dataset(tmp_path)
    write_video(tmp_path / "walk.mp4", [make_frame(MOVING_CAMERA, 0)] * 3, (32, 32), FPS)
    clips = open_dataset(tmp_path)
    assert (clips.names, clips.skipped[0].file) == (["walk"], "arm/meta/info.json")


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_real_lerobot_commands_equal_actions(real_data_directory, version):
    root = real_data_directory / "robot-datasets" / f"lerobot-{version}"
    clips = egoview.open_clips(root)
    tables = [pq.read_table(path) for path in sorted(root.glob("data/*/*.parquet"))]
    actions = np.vstack([table[0].to_pylist() for table in tables])
    first, second = clips.pairs()
    assert (len(clips), len(clips.frames), clips.skipped) == (len(tables), len(actions), [])
    np.testing.assert_allclose(clips.commands(first, second), actions[first], atol=1e-6)
