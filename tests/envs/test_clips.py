"""Clips from arrays, from scripted trajectories and from recorded rollouts."""

import csv
import json
import pickle
from dataclasses import dataclass

import av
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import egoview
from egoview import Clips
from egoview.envs.video.data_source import get_stored_options
from egoview.envs.video.options import ClipOptions

VIDEO_ENV_ID = "egoview/EgoVideo-v0"


def make_numbered_frames(count, first=0):
    """Return frames of one pixel, whose gray level is the frame's number."""
    return np.arange(first, first + count, dtype=np.uint8)[:, None, None, None].repeat(3, axis=3)


def test_motion_and_commands_match_hand_computed_values():
    frames = make_numbered_frames(3)
    poses = [(0, 0, 0, 90, 0, 0), (2, 0, 0, 90, 0, 0), (2, -1, -3, 100, 0, 0)]
    clips = Clips.from_arrays(frames, poses, [(1, 10), (2, 20)], command_names=["a", "b"])
    assert np.allclose(clips.motion(0, 1), [0, 0, 2, 0, 0, 0])
    assert np.allclose(clips.motion([1], 2), [[3, -1, 0, np.radians(10), 0, 0]])
    assert clips.commands([0, 2, 1], [2, 1, 1]).tolist() == [[3, 30], [-2, -20], [0, 0]]
    assert np.allclose(Clips.from_arrays(frames, clips.cameras).motion(0, 2), clips.motion(0, 2))


def test_frame_indices_span_clips_and_motion_rejects_clip_or_gap_crossings():
    frames = [make_numbered_frames(5), make_numbered_frames(3, first=5)]
    times = [[0, 1, 2, 9, 10], [5, 6, 7]]
    poses = [np.zeros((5, 2)), np.zeros((3, 2))]
    clips = Clips.from_arrays(frames, poses, times=times, labels=["b", "a"])
    assert (len(clips), clips.frames.shape, clips.labels.tolist()) == (2, (8, 1, 1, 3), [1, 0])
    assert clips.frames[6].shape == (1, 1, 3)
    assert clips.frames[[[6, -1]], 0, 0, 0].tolist() == [[6, 7]]
    assert (np.asarray(clips.frames) == np.array(list(clips.frames))).all()
    assert clips.pairs()[0].tolist() == [0, 1, 3, 5, 6]
    invalid_pairs = (4, 5, "two clips"), (1, 4, "gap"), (0, 8, "0 to 7"), (0.0, 1, "integer")
    for first, second, message in invalid_pairs:
        with pytest.raises(ValueError, match=message):
            clips.motion(first, second)
    with pytest.raises(ValueError, match="no motor commands"):
        clips.commands(0, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frames": np.zeros((3, 4, 4, 3))}, "uint8"),
        ({"poses": np.zeros((2, 6))}, "3 frames, got 2"),
        ({"poses": [(0, 0), (np.nan, 0), (0, 0)]}, "row 1"),
        ({"poses": np.ones((3, 4, 4))}, "not a rotation"),
        ({"times": [0, 2, 1]}, "row 2"),
    ],
)
def test_from_arrays_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        Clips.from_arrays(**{"frames": make_numbered_frames(3), **arguments})


def test_single_recording_is_split_into_separated_blocks():
    clips = Clips.from_arrays(make_numbered_frames(200))
    train, val, test = (
        egoview.open_clips(clips, split).frames[:, 0, 0, 0].astype(int)
        for split in ("train", "val", "test")
    )
    assert test.tolist() == list(range(160, 200))
    assert train.tolist() == list(range(len(train)))
    assert len(train) > 110
    assert min(val[0] - train[-1], test[0] - val[-1]) > 10


@pytest.mark.parametrize("kind", ["rooms", "panoramas", "meshes", "views"])
def test_scripted_clips_match_world_move_smoothly_and_keep_splits(
    kind, room_world, hint_panorama_directory, view_set_directory
):
    data = {
        "rooms": room_world,
        "panoramas": hint_panorama_directory,
        "meshes": "toys",
        "views": view_set_directory,
    }[kind]
    all_clips, test_clips = (
        egoview.open_clips(data, split, size=12, length=20) for split in ("all", "test")
    )
    test_world = egoview.open_world(data, "test")
    assert test_clips.hashes == test_world.hashes
    assert (egoview.open_clips(all_clips, "test").cameras == test_clips.cameras).all()
    assert (pickle.loads(pickle.dumps(test_clips)).frames[:40] == test_clips.frames[:40]).all()
    layout = test_world.embodiment.layout
    commands = test_clips.commands(*test_clips.pairs()).reshape(len(test_clips), 19, -1)
    assert (np.abs(commands[..., layout.turn_column]).sum(axis=1) > 20).all()
    if kind != "views":
        assert np.abs(np.diff(commands, axis=1)[..., layout.rotation_columns]).max() < 10
    if kind in ("panoramas", "meshes"):
        optical_axes = test_clips.cameras[:20, :3, 2]
        x, y, z = optical_axes.T * (1 if kind == "panoramas" else [[-1], [-1], [1]])
        poses = np.degrees(np.c_[np.arctan2(x, z), np.arcsin(-y)])
        expected_frames = test_world.render([0] * 20, poses, 12)
        assert np.abs(test_clips.frames[:20].astype(int) - expected_frames).mean() < 0.1


def test_scripted_walk_keeps_moving_and_rarely_collides(room_world):
    clips = egoview.open_clips(room_world, size=1, length=150)
    step_column = room_world.embodiment.layout.step_column
    steps = clips.commands(*clips.pairs())[:, step_column].reshape(len(room_world), -1)
    assert steps[:, -50:].sum(axis=1).min() > 0.5
    assert (np.diff(steps) < -0.06).mean() < 0.002


def test_clip_options_override_stored_options_only_where_given():
    @dataclass(frozen=True, kw_only=True)
    class CommandOptions(ClipOptions):
        steps: int = 1

    data_config = {
        "source": {"data": "/dataset", "split_by": "view", "fov": 90, "up": None},
        "options": {"length": 12},
    }
    stored_options = get_stored_options(data_config)
    assert stored_options == {"split_by": "view", "fov": 90, "length": 12}
    assert CommandOptions().get_given_kwargs() == {}
    given_options = CommandOptions(split_by="scene", fps=10, crop=False).get_given_kwargs()
    assert given_options == {"split_by": "scene", "fps": 10, "crop": False}


@pytest.mark.parametrize("mode", [*AutoresetMode, "single", "sync"])
def test_recorded_rollout_matches_policy_observations(room_world, mode):
    settings = {"world": room_world, "size": 8, "max_episode_steps": 4, "actuation_noise": 0.3}
    if mode == "single":
        envs = gym.make(VIDEO_ENV_ID, **settings)
    elif mode == "sync":
        envs = gym.make_vec(VIDEO_ENV_ID, 2, "sync", **settings)
    else:
        envs = gym.make_vec(VIDEO_ENV_ID, 2, autoreset_mode=mode, **settings)
    observed_images = []

    def choose_action(observation):
        observed_images.append(observation["image"].reshape(-1, 8, 8, 3)[0])
        return np.broadcast_to([0.1, 10, 0], envs.action_space.shape)

    clips = egoview.record(envs, policy=choose_action, steps=7)
    resets_on_next_step = mode in (AutoresetMode.NEXT_STEP, "sync")
    assert np.diff(clips.bounds).tolist()[:2] == [5, 3 if resets_on_next_step else 4]
    assert len(clips) == (2 if mode == "single" else 4)
    observed_frames = [0, 1, 2, 3, 4, 5, 6] if resets_on_next_step else [0, 1, 2, 3, 5, 6, 7]
    assert (clips.frames[observed_frames] == observed_images).all()
    assert np.allclose(clips.commands(*clips.pairs()), [0.1, 10, 0])
    assert np.degrees(clips.motion(*clips.pairs())[:, 3]).std() > 1


def test_record_stores_agent_glimpses_as_clips(trained_run, hint_panorama_directory):
    envs = gym.make_vec(
        "egoview/PanoramaRecognition-v0", 4, world=hint_panorama_directory, size=8, grid="8x3"
    )
    clips = egoview.record(envs, policy=egoview.load_agent(trained_run), steps=7)
    assert np.diff(clips.bounds).tolist() == [3] * 8
    assert (clips.commands(*clips.pairs())[:, 0] % 45 == 0).all()


@pytest.mark.parametrize("world_name", ["rooms", "toys"])
def test_record_writes_browser_compatible_video_that_round_trips(tmp_path, room_world, world_name):
    world, output_directory = room_world if world_name == "rooms" else world_name, tmp_path / "out"
    recorded = egoview.record(world, output_directory, clips=24, steps=9, size=(48, 64))
    loaded = egoview.open_clips(output_directory, size=(48, 64))
    assert (loaded.names, loaded.hashes) == (recorded.names, recorded.hashes)
    assert loaded.classes == recorded.classes
    assert (loaded.labels == recorded.labels).all()
    assert (loaded.splits[recorded.splits == "test"] == "test").all()
    assert loaded.command_names == recorded.command_names
    pairs = recorded.pairs(3)
    assert np.allclose(loaded.motion(*pairs), recorded.motion(*pairs), atol=1e-5)
    assert np.allclose(loaded.commands(*pairs), recorded.commands(*pairs), atol=1e-5)
    assert np.abs(loaded.frames[:].astype(int) - recorded.frames[:]).mean() < 4

    video_path = next(output_directory.glob("01-*.mp4"))
    with av.open(video_path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    assert video_path.read_bytes().index(b"moov") < video_path.read_bytes().index(b"mdat")
    first_motion = egoview.open_clips(video_path).motion(0, 9)
    assert np.allclose(first_motion, recorded.motion(0, 9), atol=1e-5)
    with pytest.raises(ValueError, match="never overwritten"):
        egoview.record(world, output_directory)


def test_recording_log_is_numeric_and_newer_format_is_rejected(tmp_path, write_noise_image):
    input_directory, output_directory = tmp_path / "in", tmp_path / "out"
    write_noise_image(input_directory / "=cmd()" / "@a b.png")
    egoview.record(input_directory, output_directory, steps=3, size=16)
    (log_path,) = output_directory.glob("*.csv")
    _, *rows = csv.reader(log_path.read_text().splitlines())
    assert np.array(rows, float).shape == (4, 10)
    assert egoview.open_clips(output_directory).classes == ["=cmd()"]
    manifest_path = output_directory / "egoview-recording.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"format": 2}))
    with pytest.raises(egoview.DataError, match="Upgrade"):
        egoview.open_clips(output_directory)
