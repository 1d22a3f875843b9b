"""Cameras in plain directories, faulty recordings among good ones, and unused files."""

import numpy as np
import pytest

import egoview
from egoview.core.errors import UsageError
from egoview.envs.formats.videos import write_video
from egoview.envs.recordings.camera_measurements import THUMBNAIL_SIDE, compute_changed_fraction

LOG = "frame,steering\n" + "".join(f"{index},{index}\n" for index in range(6))


def make_frames(seed, is_moving, frame_count=6, side=32):
    """Return a camera that pans over a texture, or a fixed one in front of which a bar moves."""
    texture = np.random.default_rng(seed).integers(256, size=(side // 4, 64, 3), dtype=np.uint8)
    texture = texture.repeat(4, axis=0).repeat(4, axis=1)
    frames = np.array(
        [texture[:, 4 * index * is_moving :][:, :side] for index in range(frame_count)]
    )
    for index, frame in enumerate(frames):
        frame[:12, 2 * index : 2 * index + 6] = 255
    return frames


@pytest.fixture
def write_recording(save_image):
    """Write a video, or a directory of images if the path has no suffix."""

    def write(path, seed=0, is_moving=True, frame_count=6):
        frames = make_frames(seed, is_moving, frame_count)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix:
            write_video(path, frames, (32, 32), 10)
        else:
            for index, frame in enumerate(frames):
                save_image(path / f"{index}.png", frame)

    return write


def open_recordings(path, **options):
    return egoview.open_clips(path, size=32, **options)


@pytest.mark.parametrize(
    ("template", "log_template", "fixed_name", "moving_name"),
    [
        ("run{run}/{camera}.mp4", "run{run}/log.csv", "wrist", "front"),
        ("run{run}/{camera}.mp4", None, "front", "top"),
        ("run{run}_{camera}.mp4", "run{run}.csv", "cam0", "cam1"),
        ("{camera}/run{run}.mp4", "run{run}.csv", "cam_left", "cam_right"),
        ("{camera}/run{run}.mp4", None, "front", "side"),
        ("{camera}/run{run}.mp4", "{camera}/run{run}.csv", "top", "wrist"),
        ("run{run}/{camera}", "run{run}/log.csv", "left", "right"),
        ("run{run}/{camera}.mp4", None, "agentview", "robot0_eye_in_hand"),
        ("{camera}/run{run}.mp4", None, "cam_a", "cam_b"),
        ("run{run}/{camera}/rgb", None, "cam_high", "cam_low"),
    ],
)
def test_cameras_are_not_classes_and_moving_one_is_default(
    tmp_path, write_recording, template, log_template, fixed_name, moving_name
):
    for run in range(3):
        for camera in (fixed_name, moving_name):
            path = tmp_path / template.format(run=run, camera=camera)
            write_recording(path, run, is_moving=camera == moving_name)
            if log_template:
                (tmp_path / log_template.format(run=run, camera=camera)).write_text(LOG)
    splits = set()
    for camera in (None, fixed_name.upper()):
        clips = open_recordings(tmp_path, camera=camera, kind="recordings")
        assert (len(clips), clips.classes, clips.skipped) == (3, [], [])
        assert clips.commanded.all() == bool(log_template)
        expected = make_frames(0, is_moving=camera is None).astype(int)
        assert np.abs(clips.frames[:6] - expected).mean() < 20
        splits.add(tuple(clips.splits))
    assert len(splits) == 1


@pytest.mark.parametrize(
    "names",
    [
        ["left/1", "left/2", "right/1", "right/2"],
        ["camera/1", "hand/1", "mug/1", "mug/2"],
        ["dashcam_1", "dashcam_2", "video1", "video2"],
        ["video_001_front", "video_002_front", "front_1", "front_2"],
    ],
)
def test_classes_and_takes_are_not_cameras(tmp_path, write_recording, names):
    for seed, name in enumerate(names):
        write_recording(tmp_path / f"{name}.mp4", seed)
    assert sorted(open_recordings(tmp_path).names) == sorted(names)


def test_videos_of_different_lengths_are_not_cameras(tmp_path, write_recording):
    write_recording(tmp_path / "front.mp4", 0)
    write_recording(tmp_path / "side.mp4", 1, frame_count=9)
    assert open_recordings(tmp_path).names == ["front", "side"]
    with pytest.raises(UsageError, match="has no named cameras"):
        open_recordings(tmp_path, camera="front")


def test_camera_names_break_ties_and_are_reported(tmp_path, write_recording):
    for seed, name in enumerate(["cam_right", "cam_left"]):
        write_recording(tmp_path / f"{name}.mp4", seed)
    summary = egoview.inspect(tmp_path)
    assert (summary["camera"], summary["cameras"]) == ("cam_left", ["cam_left", "cam_right"])
    for camera, problem in (("top", "no camera"), ("cam", "several cameras")):
        with pytest.raises(UsageError, match=f"{problem}.*cam_left, cam_right"):
            open_recordings(tmp_path, camera=camera)


def test_changed_fraction_ignores_exposure_and_noise():
    generator = np.random.default_rng(0)
    fixed_frames = make_frames(0, False, side=THUMBNAIL_SIDE) * generator.uniform(
        0.5, 1, (6, 1, 1, 1)
    )
    fixed_frames[:, 24:] = 100
    fixed_frames += generator.normal(0, 4, fixed_frames.shape)
    assert compute_changed_fraction(fixed_frames) < 0.4
    assert compute_changed_fraction(make_frames(0, True, side=THUMBNAIL_SIDE)) > 0.9


@pytest.mark.parametrize(
    ("faulty_log", "reason"),
    [(LOG.replace("3,3", "3,left"), "line 5"), (LOG + "900,0\n", "line 8")],
)
@pytest.mark.parametrize("suffix", [".mp4", ""])
def test_faulty_log_skips_only_its_recording(tmp_path, write_recording, suffix, faulty_log, reason):
    if not suffix and "900" in faulty_log:
        faulty_log, reason = "frame,steering\n70,0\n80,0\n", "line 2"
    for seed, (name, log) in enumerate({"a": LOG, "b": faulty_log}.items()):
        write_recording(tmp_path / name / f"run{suffix}", seed)
        (tmp_path / name / "log.csv").write_text(log)
    clips = open_recordings(tmp_path)
    assert clips.names == ["a/run"]
    assert [entry.file for entry in clips.skipped] == ["b/log.csv"]
    assert clips.skipped[0].reason.startswith(reason)
    with pytest.raises(egoview.DataError, match=f"log.csv, {reason}"):
        open_recordings(tmp_path / "b")


def test_unused_logs_and_metadata_are_named(tmp_path, write_recording):
    write_recording(tmp_path / "a.mp4", 0)
    write_recording(tmp_path / "b.mp4", 1)
    contents = {"a.csv": LOG, "b.csv": "", "imu.json": "{}", "gps.gpx": "", "README.txt": "Notes"}
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    clips = open_recordings(tmp_path)
    assert clips.names == ["a", "b"]
    assert sorted(entry.file for entry in clips.skipped) == ["b.csv", "gps.gpx", "imu.json"]


def test_faulty_listing_log_is_not_read_as_manifest(tmp_path, write_recording):
    for seed, name in enumerate("ab"):
        write_recording(tmp_path / name, seed)
        rows = [f"{name}/{index}.png,{index}" for index in range(6)]
        rows[3] += "x" * seed
        (tmp_path / f"{name}.csv").write_text("\n".join(["file,steering", *rows]))
    clips = open_recordings(tmp_path)
    assert (clips.names, [entry.file for entry in clips.skipped]) == (["a"], ["b.csv"])


def test_corrupt_model_skips_only_its_images(tmp_path, write_recording):
    write_recording(tmp_path / "images")
    (tmp_path / "transforms.json").write_text("{")
    with pytest.raises(egoview.DataError, match=r"transforms\.json"):
        open_recordings(tmp_path)
    write_recording(tmp_path / "walk.mp4", 1)
    clips = open_recordings(tmp_path)
    assert (clips.names, [entry.file for entry in clips.skipped]) == (["walk"], ["transforms.json"])
