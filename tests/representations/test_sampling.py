"""Sampling of frame windows, motion patterns, augmentations and few-shot labels."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import egoview
from egoview.representations.few_shot import LabeledFrames, get_frame_labels
from egoview.representations.motion.clip_motion import ClipMotion
from egoview.representations.motion.motion_patterns import MotionPatterns, find_motion_patterns
from egoview.representations.objectives.window_sampler import WindowSampler, compute_negative_mask
from egoview.representations.training.augmentation import augment_frames

CPU = torch.device("cpu")


def make_blank_clips(*lengths, **options):
    videos = [np.full((length, 2, 2, 3), index, np.uint8) for index, length in enumerate(lengths)]
    return egoview.Clips.from_arrays(videos, **options)


def make_constant_command_clips(*commands):
    """Return one clip of 30 frames for each (pan, tilt) command."""
    return make_blank_clips(
        *[30] * len(commands),
        commands=[np.tile(command, (30, 1)) for command in commands],
        command_names=["pan", "tilt"],
    )


def sample_windows(clips, count, *, length, max_gap, evenly_spaced=False, needs_motion=False):
    sampler = WindowSampler(ClipMotion(clips), length, max_gap, evenly_spaced, needs_motion)
    return sampler.sample_windows(np.random.default_rng(0), count)


@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=5),
    st.integers(1, 5),
    st.integers(1, 12),
    st.booleans(),
)
def test_window_sampler_keeps_frames_ordered_within_one_segment(
    clip_lengths, length, max_gap, evenly_spaced
):
    clips = make_blank_clips(*clip_lengths, 12)
    clips = clips.select(np.arange(len(clips.frames)) != len(clips.frames) - 7)
    windows = sample_windows(
        clips, 200, length=length, max_gap=max_gap, evenly_spaced=evenly_spaced
    )
    gaps = np.diff(windows, axis=1)
    assert windows.shape == (200, length)
    assert (clips.stretch[windows] == clips.stretch[windows[:, :1]]).all()
    assert ((gaps >= 1) & (gaps <= max_gap)).all()
    assert not evenly_spaced or (gaps == gaps[:, :1]).all()


def test_window_sampler_covers_every_pair():
    pairs = sample_windows(make_blank_clips(5), 2000, length=2, max_gap=3)
    assert set(map(tuple, pairs)) == {(i, j) for i in range(5) for j in range(5) if 0 < j - i <= 3}


def test_window_sampler_avoids_unknown_motion_if_motion_is_needed():
    clips = make_blank_clips(20, poses=[np.c_[np.arange(20), np.zeros(20)]])
    clips.cameras[8:10] = np.nan
    pairs = sample_windows(clips, 500, length=2, max_gap=6, needs_motion=True)
    assert ((pairs < 8).all(axis=1) | (pairs >= 10).all(axis=1)).all()


def test_negative_mask_excludes_nearby_windows_of_same_clip():
    windows = np.array([[0, 4], [6, 8], [40, 44], [100, 101]])
    mask = compute_negative_mask(ClipMotion(make_blank_clips(100, 10)), windows, max_gap=4)
    assert mask.astype(int).tolist() == [[0, 0, 1, 1], [0, 0, 1, 1], [1, 1, 0, 1], [1, 1, 1, 0]]


def test_convert_seconds_to_frames_uses_frame_rate():
    timed_clips = make_blank_clips(50, times=[np.arange(50) / 30])
    assert ClipMotion(timed_clips).convert_seconds_to_frames(0.8) == 24
    assert ClipMotion(make_blank_clips(50)).convert_seconds_to_frames(0.8) == 8


def test_clip_motion_prefers_commands_unless_all_zero():
    poses = [np.c_[3.0 * np.arange(9), np.zeros(9)]]
    first, second = np.array([0]), np.array([4])
    commanded = ClipMotion(make_blank_clips(9, poses=poses, commands=[np.full(9, 0.5)]))
    assert commanded.motion(first, second).tolist() == [[2.0]]
    carried = ClipMotion(make_blank_clips(9, poses=poses, commands=[np.zeros(9)]))
    yaw = carried.motion(first, second)[0, carried.motion_names.index("yaw")]
    assert yaw == pytest.approx(np.radians(12))


def test_pattern_clustering_keeps_largest_motions():
    clips = make_constant_command_clips([10, 0], [-10, 0], [0, 7], [0.5, 0], [0, 0.5], [0, 0])
    patterns, _, _ = find_motion_patterns(ClipMotion(clips, gap=1))
    assert sorted(patterns.motions.round(6).tolist()) == [[-10, 0], [0, 7], [10, 0]]
    pattern_indices, _ = patterns.match_motions(np.array([[9, 1], [0.5, 0]]))
    assert pattern_indices.tolist() == [patterns.motions[:, 0].argmax(), -1]


def test_composite_patterns_exclude_sums_that_cancel():
    patterns = MotionPatterns(np.array([[10.0, 0], [-10, 0], [0, 10]]), np.ones(2))
    sums = patterns.build_composites().motions
    assert sorted(sums.tolist()) == [[-20, 0], [-10, 10], [0, 20], [10, 10], [20, 0]]


@pytest.mark.parametrize("value", ["10,0; 0,7", " 10 0;0, 7;", [[10, 0], [0, 7]]])
def test_patterns_option_accepts_text_and_rows(value):
    video = ClipMotion(make_constant_command_clips([10, 0], [0, 7]), patterns=value)
    patterns, _, _ = find_motion_patterns(video)
    assert patterns.motions.tolist() == [[10, 0], [0, 7]]


def test_patterns_option_reads_camera_angles_in_degrees():
    clips = make_blank_clips(30, poses=[np.c_[5.0 * np.arange(30), np.zeros(30)]])
    video = ClipMotion(clips, patterns="0,0,0,10,0,0")
    patterns, _, _ = find_motion_patterns(video)
    assert patterns.motions[0, video.motion_names.index("yaw")] == pytest.approx(np.radians(10))


@pytest.mark.parametrize(
    ("value", "message"),
    [("10", "2 numbers .pan, tilt"), ("left", "2 numbers"), ("-10,0", "no pair .* pan -10")],
)
def test_patterns_option_rejects_invalid_value(value, message):
    video = ClipMotion(make_constant_command_clips([10, 0], [0, 7]), patterns=value)
    with pytest.raises(egoview.EgoviewError, match=message):
        find_motion_patterns(video)


def test_augmentation_of_zero_strength_only_mirrors():
    frames = np.random.default_rng(0).integers(256, size=(4, 6, 9, 3), dtype=np.uint8)
    images = augment_frames(frames, np.random.default_rng(0), 0, False, CPU).images
    assert np.allclose(images.permute(0, 2, 3, 1) * 255, frames, atol=1e-3)
    copies = augment_frames(frames.repeat(20, 0), np.random.default_rng(0), 0, True, CPU).images
    is_flipped = {torch.allclose(image, images[0].flip(2), atol=1e-5) for image in copies[:20]}
    assert is_flipped == {True, False}


def test_augmentation_reports_its_crops_and_changes_colors_affinely():
    frames = np.random.default_rng(0).integers(100, 156, size=(8, 10, 14, 1), dtype=np.uint8)
    images, crops = augment_frames(frames.repeat(3, 3), np.random.default_rng(1), 1, False, CPU)
    theta = torch.zeros(8, 2, 3)
    theta[:, 0, 0] = theta[:, 1, 1] = crops[:, 2].exp()
    theta[:, :, 2] = 2 * crops[:, :2]
    grid = functional.affine_grid(theta, [8, 1, 10, 14], align_corners=False)
    source = torch.tensor(frames).permute(0, 3, 1, 2).float()
    expected = functional.grid_sample(source, grid, padding_mode="border", align_corners=False)
    assert crops.abs().min() > 0
    for image, expected_image in zip(images, expected, strict=True):
        assert np.corrcoef(image[1].ravel(), expected_image.ravel())[0, 1] > 0.9999


def test_few_shot_sampling_uses_as_many_clips_as_possible():
    clips = make_blank_clips(*[10] * 7, labels=["a", "a", "a", "a", "b", "b", ""])
    labeled_frames = LabeledFrames.from_clips(clips)
    frame_indices = labeled_frames.sample_few_shot(4, seed=3).frame_indices
    assert get_frame_labels(clips, frame_indices).tolist() == [0] * 4 + [1] * 4
    assert np.bincount(clips.clip[frame_indices]).tolist() == [1, 1, 1, 1, 2, 2]
    assert len(set(frame_indices)) == 8
    assert np.array_equal(frame_indices, labeled_frames.sample_few_shot(4, seed=3).frame_indices)
    assert not np.array_equal(
        frame_indices, labeled_frames.sample_few_shot(4, seed=4).frame_indices
    )


def test_labeled_frames_count_repeated_viewpoint_once(view_set_directory):
    clips = egoview.open_clips(view_set_directory, "train", size=8)
    assert max(map(len, LabeledFrames.from_clips(clips).indices_by_class)) <= 3 * 13
