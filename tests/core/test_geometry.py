import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from egoview.core.errors import UsageError
from egoview.core.geometry.cameras import (
    compute_relative_motion,
    find_nearest_viewpoints,
    make_orbit_cameras,
    make_pan_tilt_cameras,
)
from egoview.core.geometry.pose_layout import (
    ROTATION_LAYOUT,
    WALKING_LAYOUT,
    PoseLayout,
    get_pose_layout,
    get_pose_layout_for_action_width,
)

POSES = st.tuples(st.floats(-720, 720), st.floats(-90, 90)).map(lambda pose: np.array([pose]))
ARRAY_CONSTRUCTORS = [np.asarray, torch.tensor]


def make_orbit_cameras_at_distance_two(poses):
    return make_orbit_cameras(poses, 2)


@given(POSES)
def test_pan_tilt_cameras_match_scipy(pose):
    expected = Rotation.from_euler("YX", pose, degrees=True).as_matrix()
    np.testing.assert_allclose(make_pan_tilt_cameras(pose)[:, :3, :3], expected, atol=1e-12)


@given(POSES, POSES, st.sampled_from(ARRAY_CONSTRUCTORS))
def test_relative_motion_transforms_one_camera_into_the_next(pose, next_pose, to_array):
    camera = make_orbit_cameras(to_array(pose), 2)
    next_camera = make_orbit_cameras(to_array(next_pose), 2)
    (motion,) = np.asarray(compute_relative_motion(camera, next_camera))
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_euler("YXZ", motion[3:]).as_matrix()
    transform[:3, 3] = motion[:3]
    np.testing.assert_allclose(np.asarray(camera) @ transform, np.asarray(next_camera), atol=1e-5)


@pytest.mark.parametrize(
    ("make_cameras", "pose", "expected"),
    [
        (make_pan_tilt_cameras, (30, 0), (0, 0, 0, np.pi / 6, 0, 0)),
        (make_pan_tilt_cameras, (0, 90), (0, 0, 0, 0, np.pi / 2, 0)),
        (make_orbit_cameras_at_distance_two, (90, 0), (2, 0, 2, -np.pi / 2, 0, 0)),
        (make_orbit_cameras_at_distance_two, (0, 30), (0, -1, 2 - 3**0.5, 0, -np.pi / 6, 0)),
    ],
)
def test_relative_motion_has_the_documented_signs(make_cameras, pose, expected):
    camera, next_camera = make_cameras(np.zeros((1, 2))), make_cameras(np.array([pose], float))
    motion = compute_relative_motion(camera, next_camera)
    np.testing.assert_allclose(motion[0], expected, atol=1e-12)


def test_nearest_viewpoint_wraps_azimuth_and_breaks_ties_at_a_pole():
    viewpoints = np.array([[0.0, 0], [300, 0], [0, 90], [120, 90]])
    poses = np.array([[350.0, 5], [110, 90]])
    assert find_nearest_viewpoints(poses, viewpoints).tolist() == [0, 3]


def test_pose_layout_columns_match_the_field_names():
    layout = WALKING_LAYOUT
    assert layout.pose_names[layout.position_columns] == ("x", "z")
    assert layout.pose_names[layout.angle_columns] == ("azimuth", "elevation")
    assert layout.pose_names[layout.azimuth_column] == "azimuth"
    assert layout.pose_names[layout.elevation_column] == "elevation"
    assert layout.action_names[layout.rotation_columns] == ("turn", "tilt")
    columns = (layout.step_column, layout.turn_column, layout.tilt_column)
    assert [layout.action_names[column] for column in columns] == ["step", "turn", "tilt"]
    assert (ROTATION_LAYOUT.can_walk, ROTATION_LAYOUT.step_column) == (False, None)


def test_pose_layout_is_available_without_a_world():
    for layout in (ROTATION_LAYOUT, WALKING_LAYOUT):
        assert get_pose_layout(can_walk=layout.can_walk) is layout
        assert get_pose_layout_for_action_width(layout.action_width) is layout
    with pytest.raises(UsageError, match=r"one of \[2, 3\], got 5"):
        get_pose_layout_for_action_width(5)


def test_pose_layout_requires_two_angles():
    with pytest.raises(UsageError, match="pose_names and move_names must"):
        PoseLayout.from_names(("azimuth",), ("azimuth",))


def test_make_actions_includes_the_step_only_if_the_layout_can_walk():
    fields = {"turn": [30, 60], "tilt": -15, "step": 0.5}
    assert WALKING_LAYOUT.make_actions(**fields).tolist() == [[0.5, 30, -15], [0.5, 60, -15]]
    assert ROTATION_LAYOUT.make_actions(**fields).tolist() == [[30, -15], [60, -15]]
    assert WALKING_LAYOUT.action_bounds.tolist() == [1000, 360, 180]
    assert ROTATION_LAYOUT.action_bounds.tolist() == [360, 180]


@pytest.mark.parametrize("to_array", ARRAY_CONSTRUCTORS)
def test_compute_actions_takes_the_shorter_turn_and_projects_the_step(to_array):
    poses, next_poses = to_array([[1.0, 1, 350, 0]]), to_array([[3.0, 1, 90, -10]])
    actions = WALKING_LAYOUT.compute_actions(poses, next_poses)
    np.testing.assert_allclose(np.asarray(actions), [[2, 100, -10]], atol=1e-5)


@pytest.mark.parametrize("to_array", ARRAY_CONSTRUCTORS)
@pytest.mark.parametrize(
    ("layout", "action", "turn_sine"),
    [(ROTATION_LAYOUT, [90.0, 0], 1), (WALKING_LAYOUT, [0.5, 90, 0], 1.5)],
)
def test_encode_actions_scales_the_turn_by_the_step(layout, action, turn_sine, to_array):
    encoding = np.asarray(layout.encode_actions(to_array([action]), to_array([[180.0]])))
    assert encoding.shape == (1, layout.get_encoding_width(1))
    np.testing.assert_allclose(encoding, [[turn_sine, 0, 0, 0, 1, -1]], atol=1e-6)
