"""robomimic and LIBERO files, written with h5py as their documentation describes."""

import json
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import egoview

h5py = pytest.importorskip("h5py")

RANDOM_EXAMPLE_COUNT = int(os.environ.get("EGOVIEW_FUZZ", 0))
STEP_COUNT = 10
DEMO_NUMBERS = (0, 1, 2, 10)
RANDOM = np.random.default_rng(0)
FRAMES = RANDOM.integers(256, size=(len(DEMO_NUMBERS), STEP_COUNT, 16, 16, 3), dtype=np.uint8)
ACTIONS = RANDOM.uniform(-1, 1, (STEP_COUNT, 7))
GRIP_POSITIONS = np.linspace([0, 0, 1], [0.1, 0, 0.9], STEP_COUNT)
DOWNWARD_HAND = Rotation.from_euler("x", np.full((STEP_COUNT, 1), 180), degrees=True)
MODEL_XML = """<mujoco><worldbody><body name="robot0_right_hand" pos="0 0 0.1">
<camera name="robot0_eye_in_hand" pos="0.08 0 0" quat="0 0.707108 0.707108 0"/>
<body name="gripper0_right_gripper" quat="0.707107 0 0 -0.707107"><body pos="0 0 0.2">
<site name="gripper0_grip_site"/></body></body></body></worldbody></mujoco>"""


def write_file(path, is_libero=False, robot="Panda", model_xml=None, has_images=True):
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 10, "robots": [robot]}})
        if is_libero:
            data.attrs["macros_image_convention"] = "opengl"
        for number, frames in zip(DEMO_NUMBERS, FRAMES, strict=True):
            demo = data.create_group(f"demo_{number}")
            demo["actions"] = ACTIONS
            if model_xml:
                demo.attrs["model_file"] = model_xml
            if is_libero:
                demo["obs/ee_pos"] = GRIP_POSITIONS
                demo["obs/ee_ori"] = DOWNWARD_HAND.as_rotvec()
                demo["obs/eye_in_hand_rgb"] = frames[:, ::-1]
                continue
            demo["obs/robot0_eef_pos"] = GRIP_POSITIONS
            demo["obs/robot0_eef_quat"] = DOWNWARD_HAND.as_quat()
            if has_images:
                demo["obs/robot0_eye_in_hand_image"] = frames
                demo["obs/agentview_image"] = frames[[0] * STEP_COUNT]
                demo["obs/agentview_depth"] = frames[..., :1]
        file["mask/train"] = np.array(["demo_0", "demo_1", "demo_10"], "S")
        file["mask/valid"] = np.array(["demo_2"], "S")
    return path


def open_clips(path, split="all", **options):
    return egoview.open_clips(path, split=split, size=16, **options)


@pytest.mark.parametrize("is_libero", [False, True])
def test_open_clips_reads_demonstrations_upright(tmp_path, is_libero):
    path = write_file(tmp_path / "lift.hdf5", is_libero)
    for clips in (open_clips(path), open_clips(tmp_path)):
        assert clips.names == [f"lift/demo_{number}" for number in DEMO_NUMBERS]
        assert (clips.classes, clips.skipped) == ([], [])
        np.testing.assert_array_equal(clips.frames[:], np.concatenate(FRAMES))
        np.testing.assert_allclose(clips.times[:STEP_COUNT], np.arange(STEP_COUNT) / 10)
        indices = np.arange(STEP_COUNT - 1)
        np.testing.assert_allclose(clips.commands(indices, indices + 1), ACTIONS[:-1], atol=1e-5)
    assert open_clips(path, "val").names == ["lift/demo_2"]


@pytest.mark.parametrize(
    ("options", "offset"),
    [
        ({}, (0.05, 0, 0.097)),
        ({"is_libero": True}, (0.05, 0, 0.097)),
        ({"robot": "Sawyer", "model_xml": MODEL_XML}, (0.08, 0, 0.2)),
    ],
)
def test_wrist_camera_looks_along_the_gripper(tmp_path, options, offset):
    cameras = open_clips(write_file(tmp_path / "lift.hdf5", **options)).cameras[:STEP_COUNT]
    np.testing.assert_allclose(cameras[:, :3, 3], GRIP_POSITIONS + offset, atol=1e-5)
    # It looks down, and the fingers are at the bottom of its image.
    np.testing.assert_allclose(cameras[0, :3, 1:3].T, [[-1, 0, 0], [0, 0, -1]], atol=1e-5)


def test_fixed_camera_and_unknown_mount_have_no_poses(tmp_path):
    assert not open_clips(write_file(tmp_path / "lift.hdf5"), camera="agentview").posed.any()
    assert not open_clips(write_file(tmp_path / "other.hdf5", robot="Custom")).posed.any()


def test_file_without_images_is_refused_with_advice(tmp_path):
    path = write_file(tmp_path / "low_dim.hdf5", has_images=False)
    with pytest.raises(egoview.DataError, match=r"low_dim\.hdf5.*no images.*states_to_obs"):
        open_clips(path)


def test_faulty_demonstration_is_skipped_and_named(tmp_path):
    path = write_file(tmp_path / "lift.hdf5")
    with h5py.File(path, "r+") as file:
        file["data/demo_1/actions"][3] = np.nan
        del file["data/demo_2/obs/agentview_image"]
        file.create_dataset("data/demo_2/obs/agentview_image", (10, 4000, 4000, 3), "u1")
    clips = open_clips(path)
    assert clips.names == ["lift/demo_0", "lift/demo_10"]
    assert [skipped.reason.split()[0] for skipped in clips.skipped] == ["demo_1", "demo_2"]


def test_view_grid_still_opens_as_a_world(tmp_path):
    with h5py.File(tmp_path / "grid.h5", "w") as file:
        file["data"] = np.moveaxis(FRAMES, 4, 2).reshape(4, 2, 5, 3, 16, 16)
    world = egoview.open_world(tmp_path, split="all")
    assert (len(world), list(world.skipped)) == (4, [])


def test_second_open_does_not_parse_the_file(tmp_path, monkeypatch):
    path = write_file(tmp_path / "lift.hdf5")
    open_clips(path)
    monkeypatch.setattr(h5py, "File", None)
    np.testing.assert_array_equal(open_clips(path).frames[:], np.concatenate(FRAMES))


def test_corrupted_file_is_usable_or_raises_data_error(tmp_path):
    path = tmp_path / "lift.hdf5"
    names = ["mask/train", "data/demo_0", "data/demo_0/actions", "data/demo_0/obs"]
    names += [f"data/demo_0/obs/robot0_{key}" for key in ("eef_pos", "eef_quat")]
    names += ["data/demo_0/obs/robot0_eye_in_hand_image"]
    shapes = [(), (0,), (10,), (10, 3), (10, 4), (9, 7), (10, 3, 8, 8), (11, 8, 8, 1), (0, 8, 8, 3)]
    values = [np.uint8(7), 0.0, 0.5, np.nan, 1e300, -1, b"text"]

    @settings(max_examples=RANDOM_EXAMPLE_COUNT or 20, derandomize=not RANDOM_EXAMPLE_COUNT)
    @given(*map(st.sampled_from, (names, shapes, values)), st.sampled_from([None] * 5 + [900]))
    def check_corrupted_file(name, shape, value, length):
        with h5py.File(write_file(path), "r+") as file:
            del file[name]
            file[name] = np.full(shape, value)
        path.write_bytes(path.read_bytes()[:length])
        try:
            clips = open_clips(path)
        except egoview.DataError as error:
            assert str(tmp_path) in str(error)
            return
        assert np.isfinite(clips.cameras[clips.posed]).all()

    check_corrupted_file()


def test_open_clips_detects_absolute_actions(tmp_path):
    assert open_clips(write_file(tmp_path / "delta.hdf5")).target_command_names == []
    path = write_file(tmp_path / "absolute.hdf5")
    with h5py.File(path, "r+") as file:
        for demo in file["data"].values():
            demo["actions"][:, :3] = GRIP_POSITIONS + 0.01
    clips = open_clips(path)
    assert clips.target_command_names == clips.command_names
