"""Tests that run if EGOVIEW_DATA is a directory of the datasets in docs/results.md."""

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import egoview


@pytest.mark.parametrize(
    ("name", "kind", "scene_count", "class_count", "test_count"),
    [
        ("ModelNet10", "meshes", 4827, 10, 899),
        ("sun360-rooms", "panoramas", 396, 2, 134),
        ("eth80", "views", 80, 8, 16),
        ("samples/meshes", "meshes", 8, 0, 2),
        ("samples/ycb", "meshes", 6, 0, 1),
        ("samples/rendered-views", "views", 4, 2, 2),
    ],
)
def test_open_world_reads_every_scene(
    real_data_directory, name, kind, scene_count, class_count, test_count
):
    world = egoview.open_world(real_data_directory / name)
    assert (world.kind, len(world), len(world.classes)) == (kind, scene_count, class_count)
    assert world.skipped == []
    assert len(egoview.open_world(world, "test")) == test_count


@pytest.mark.parametrize(("name", "azimuth_step"), [("eth80", 22), ("samples/coil-100", 5)])
def test_increasing_azimuth_orbits_to_the_right(real_data_directory, name, azimuth_step):
    """The near side of an object, which is low in a view from above, then moves to the left."""
    world = egoview.open_world(real_data_directory / name)
    horizontal_flows = []
    for scene in range(len(world)):
        images = world.render([scene] * 2, [(0, 0), (azimuth_step, 0)], 128)[..., 1].copy()
        flow = cv2.calcOpticalFlowFarneback(*images, None, 0.5, 3, 15, 3, 5, 1.2, 0)
        horizontal_flows.append(flow[64:104, 48:80, 0].mean())
    assert np.mean(np.array(horizontal_flows) < 0) > 0.7


@pytest.mark.parametrize(
    ("name", "clip_count", "frame_count", "lag_frames"),
    [
        ("kitti-odometry", 5, 1756, 0),
        ("kitti-raw", 1, 154, 0),
        ("tum-rpy", 1, 723, 0),
        ("euroc-mh01", 1, 600, 0),
        ("robot-car", 1, 6000, 4),
        ("samples/driving-log", 1, 120, 0),
        ("samples/rover", 1, 283, 0),
        ("samples/capture-colmap", 1, 111, 0),
        ("samples/capture-nerf", 1, 111, 0),
    ],
)
def test_logged_yaw_correlates_with_optical_flow(
    real_data_directory, name, clip_count, frame_count, lag_frames
):
    summary = egoview.inspect(real_data_directory / name)
    assert (summary["clips"], summary["frames"]) == (clip_count, frame_count)
    assert summary["skipped"] == []
    assert summary["turning"]["best_correlation"] > 0.8
    assert summary["turning"]["lag_frames"] == lag_frames


def test_kitti_odometry_motions_compose_to_the_last_pose(real_data_directory):
    clips = egoview.open_clips(real_data_directory / "kitti-odometry/sequences/09")
    pose = np.eye(4)
    for motion in clips.motion(*clips.pairs()):
        transform = np.eye(4)
        transform[:3] = np.c_[Rotation.from_euler("YXZ", motion[3:]).as_matrix(), motion[:3]]
        pose = pose @ transform
    expected = np.loadtxt(real_data_directory / "kitti-odometry/poses/09.txt")[-1]
    assert np.allclose(pose[:3].ravel(), expected, atol=1e-3)


def test_kitti_raw_motions_match_the_logged_speed_and_heading(real_data_directory):
    clips = egoview.open_clips(real_data_directory / "kitti-raw")
    oxts_paths = sorted(real_data_directory.glob("kitti-raw/*/*/oxts/data/*"))
    oxts = np.array([np.loadtxt(path) for path in oxts_paths])
    headings, speeds = np.unwrap(oxts[:, 5]), oxts[:, 8]
    motions = clips.motion(*clips.pairs())
    assert motions[:, 2].sum() == pytest.approx(np.trapezoid(speeds, clips.times), rel=0.04)
    assert np.allclose(-motions[:, 3].cumsum(), headings[1:] - headings[0], atol=0.01)


def test_colmap_and_nerf_versions_of_a_capture_have_similar_rotations(real_data_directory):
    def read_rotations(format_name):
        clips = egoview.open_clips(real_data_directory / f"samples/capture-{format_name}")
        return Rotation.from_euler("YXZ", clips.motion(*clips.pairs(20))[:, 3:])

    # They are separate reconstructions, with focal lengths of 802 and 569 pixels.
    colmap, nerf = read_rotations("colmap"), read_rotations("nerf")
    assert np.allclose(colmap.magnitude(), nerf.magnitude(), rtol=0.08)
    assert ((colmap.inv() * nerf).magnitude() < 0.2 * colmap.magnitude()).all()


def test_cubemap_renders_like_its_equirectangular_source(real_data_directory):
    def render_sample(name):
        world = egoview.open_world(real_data_directory / "samples" / name)
        return world.render([0] * 4, [(0, 0), (90, 30), (200, -60), (300, 80)], 32).astype(int)

    assert np.abs(render_sample("cube-map") - render_sample("panoramas/examplepano.jpg")).mean() < 3
