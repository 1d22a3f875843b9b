"""A log's axes are settled by its geometry and the optical flow, or else asked for."""

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import egoview
from egoview.envs.recordings import axes_resolution
from egoview.envs.recordings.turn_direction import measure_image_shift

FRAME_COUNT = 16
FRAME_SIDE = 32
PIXELS_PER_DEGREE = 0.5
HEADINGS = 20 + np.cumsum(np.linspace(2, 8, FRAME_COUNT))
"""Degrees clockwise from north, so the camera turns right."""
NORTH = np.r_[0, np.cos(np.radians(HEADINGS[:-1])).cumsum()]
EAST = np.r_[0, np.sin(np.radians(HEADINGS[:-1])).cumsum()]
ZEROS = np.zeros(FRAME_COUNT)
CLIMB = np.arange(FRAME_COUNT) / 10
QUATERNIONS = Rotation.from_euler("z", HEADINGS[:, None], degrees=True).as_quat().T
TEXTURE = cv2.resize(
    np.random.default_rng(0).integers(0, 256, (20, 60, 3), np.uint8),
    (360, 120),
    interpolation=cv2.INTER_CUBIC,
)


def write_frames(directory, headings=HEADINGS, elevations=ZEROS):
    directory.mkdir(exist_ok=True)
    for index, (heading, elevation) in enumerate(zip(headings, elevations, strict=True)):
        center = (60 + PIXELS_PER_DEGREE * heading, 60 - PIXELS_PER_DEGREE * elevation)
        frame = cv2.getRectSubPix(TEXTURE, (FRAME_SIDE, FRAME_SIDE), center)
        Image.fromarray(frame).save(directory / f"{index}.png")


def write_log(directory, header, columns):
    rows = [
        ",".join(map(str, [f"{index}.png", *row]))
        for index, row in enumerate(np.transpose(columns))
    ]
    (directory / "log.csv").write_text("\n".join([f"file,{header}", *rows]))


def get_motions(directory, **options):
    clips = egoview.open_clips(directory, **options)
    return clips.motion(*clips.pairs())


def compute_expected_motions(forward=1.0, down=0.0):
    return [[0, down, forward, turn, 0, 0] for turn in np.radians(np.diff(HEADINGS))]


@pytest.mark.parametrize(
    ("header", "columns", "forward", "down"),
    [
        ("x,y,z,yaw", [NORTH, EAST, ZEROS, HEADINGS], 1, 0),
        ("x,y,z,yaw", [EAST, NORTH, ZEROS, 90 - HEADINGS], 1, 0),
        ("x,y,z,yaw", [NORTH, EAST, -CLIMB, HEADINGS], 1, -0.1),
        ("x,y,z,yaw", [EAST, NORTH, CLIMB, 90 - HEADINGS], 1, -0.1),
        ("x,y,z,qx,qy,qz,qw", [NORTH, EAST, ZEROS, *QUATERNIONS], 1, 0),
        ("x,y,heading", [NORTH, EAST, HEADINGS], 1, 0),
        ("x,y,z,heading", [EAST, NORTH, CLIMB, HEADINGS], 1, -0.1),
        ("x,y,yaw", [EAST, NORTH, HEADINGS], 1, 0),
        ("north,east,down,yaw", [NORTH, EAST, -CLIMB, HEADINGS], 1, -0.1),
        ("Easting (m),Northing (m),altitude,yaw", [EAST, NORTH, CLIMB, 90 - HEADINGS], 1, -0.1),
        ("compass", [HEADINGS], 0, 0),
        ("yaw", [-HEADINGS], 0, 0),
    ],
)
def test_open_clips_gives_true_motion_in_any_axes(tmp_path, header, columns, forward, down):
    write_frames(tmp_path)
    write_log(tmp_path, header, columns)
    assert np.allclose(get_motions(tmp_path, size=8), compute_expected_motions(forward, down))


@pytest.mark.parametrize("pitch_sign", [1, -1])
def test_open_clips_settles_pitch_of_counterclockwise_yaw(tmp_path, pitch_sign):
    elevations = 3.0 * np.arange(FRAME_COUNT) - 20
    write_frames(tmp_path, elevations=elevations)
    write_log(tmp_path, "yaw,pitch", [-HEADINGS, pitch_sign * elevations])
    assert (get_motions(tmp_path)[:, 3:5] > 0).all()


def test_explicit_axes_overrule_optical_flow(tmp_path):
    write_frames(tmp_path)
    write_log(tmp_path, "x,y,z,yaw", [NORTH, EAST, ZEROS, HEADINGS])
    assert (get_motions(tmp_path, axes="robot")[:, 3] < 0).all()


def test_turning_log_without_flow_requires_axes(tmp_path):
    write_frames(tmp_path, ZEROS)
    write_log(tmp_path, "x,y,z,yaw", [EAST, NORTH, ZEROS, HEADINGS])
    with pytest.raises(egoview.DataError, match=r"log\.csv: in which axes.*axes="):
        egoview.open_clips(tmp_path)
    assert np.allclose(get_motions(tmp_path, axes="compass"), compute_expected_motions())


def test_log_that_disagrees_with_flow_in_both_signs_requires_axes(tmp_path):
    write_frames(tmp_path, 8 * (np.arange(FRAME_COUNT) % 2))
    write_log(tmp_path, "yaw", [HEADINGS])
    with pytest.raises(egoview.DataError, match="does not show in which direction"):
        egoview.open_clips(tmp_path)


def test_straight_flat_log_opens_without_flow(tmp_path):
    write_frames(tmp_path, ZEROS)
    write_log(tmp_path, "x,y,z,yaw", [np.arange(FRAME_COUNT), ZEROS, ZEROS, ZEROS])
    assert np.allclose(get_motions(tmp_path), [0, 0, 1, 0, 0, 0])


def test_log_without_flow_follows_logs_with_same_columns(tmp_path):
    for name, headings in (("run1", HEADINGS), ("run2", ZEROS)):
        write_frames(tmp_path / name, headings)
        write_log(tmp_path / name, "x,y,z,yaw", [NORTH, EAST, ZEROS, HEADINGS])
    assert np.allclose(get_motions(tmp_path), 2 * compute_expected_motions())


def test_verdict_is_cached_until_log_changes(tmp_path, monkeypatch):
    write_frames(tmp_path)
    for sign in (1, -1):
        write_log(tmp_path, "yaw", [sign * HEADINGS])
        egoview.open_clips(tmp_path)
        with monkeypatch.context() as patch:
            patch.setattr(axes_resolution, "check_turn_direction", None)
            assert np.allclose(get_motions(tmp_path), compute_expected_motions(forward=0))


def test_measure_image_shift_follows_smooth_gradient():
    image = np.tile(np.linspace(0, 255, 80)[:, None], (64, 1, 3)).astype(np.uint8)
    x_shift, y_shift = measure_image_shift(image[:, :64], image[:, 4:68])
    assert np.allclose([64 * x_shift, 64 * y_shift], [-4, 0], atol=0.3)
