import pickle
from collections import Counter

import cv2
import gymnasium as gym
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import egoview
from egoview.core.geometry.cameras import compute_relative_motion
from egoview.envs.interiors.generator import generate_room
from egoview.envs.interiors.room_types import ROOM_TYPES
from egoview.envs.worlds.rooms import RoomAssets

CHARACTERISTIC_OBJECTS = {
    "bathroom": {"bathtub", "toilet", "sink"},
    "bedroom": {"bed", "wardrobe"},
    "classroom": {"blackboard", "school desk"},
    "dining room": {"table", "place setting"},
    "gym": {"treadmill", "dumbbell rack"},
    "kitchen": {"stove", "kitchen sink"},
    "laundry": {"washing machine", "basket"},
    "library": {"bookshelf"},
    "living room": {"sofa", "television"},
    "office": {"desk", "monitor"},
}
EYE_HEIGHT = 1.4
WALL_MARGIN = 0.35


def sample_scenes_and_poses(world, sample_count, seed=0):
    rng = np.random.default_rng(seed)
    scenes = rng.integers(len(world), size=sample_count)
    return scenes, world.start(scenes, rng.random((sample_count, 2)))


@pytest.mark.parametrize("room_type", ROOM_TYPES)
def test_generate_room_places_characteristic_objects_without_intersections(room_type):
    complete_room_count = 0
    for seed in range(30):
        plan = generate_room(room_type, str(seed)).plan
        object_names = set(plan.builder.object_names)
        assert {"door", "window", "ceiling lamp"} <= object_names
        complete_room_count += CHARACTERISTIC_OBJECTS[room_type] <= object_names
        if seed < 3:
            mesh = plan.builder.build_mesh()
            parallelogram_count = (mesh.faces[:, 3] != mesh.faces[:, 0]).sum()
            assert 1200 < len(mesh.faces) + parallelogram_count < 6000
            assert (np.abs(mesh.positions[:, [0, 2]]) < np.array(plan.size[::2]) / 2 + 0.12).all()
        minima, maxima = np.array(plan.obstacles).reshape(-1, 3, 2).transpose(2, 0, 1)
        overlaps = np.minimum(maxima[:, None], maxima) - np.maximum(minima[:, None], minima)
        # Only a seat that is pushed under its table intersects another object.
        assert np.triu(overlaps.min(axis=2), 1).max() < 0.2
    assert complete_room_count >= 28


def test_generate_room_samples_size_palette_and_lighting_independently_of_type():
    reference, *other_rooms = (generate_room(room_type, "7") for room_type in ROOM_TYPES)
    for room in other_rooms:
        assert room.plan.size == reference.plan.size
        assert room.plan.builder.palette == reference.plan.builder.palette
        assert (room.exposure == reference.exposure).all()
        assert (room.lights.sun == reference.lights.sun).all()


def test_generate_room_shares_most_furniture_between_types():
    room_type_counts = Counter()
    for room_type in ROOM_TYPES:
        plans = (generate_room(room_type, str(seed)).plan for seed in range(15))
        room_type_counts.update({name for plan in plans for name in plan.builder.object_names})
    assert np.mean([count > 1 for count in room_type_counts.values()]) > 0.55


def test_rooms_depend_on_seed_but_not_on_count(room_world):
    smaller_world = egoview.open_world("rooms", count=12)
    reseeded_world = egoview.open_world("rooms", count=3, seed=1)
    assert smaller_world.hashes == room_world.hashes[:12]
    assert (smaller_world.splits == room_world.splits[:12]).all()
    assert not set(reseeded_world.hashes) & set(room_world.hashes)
    # These worlds share a disk cache, so the model is built again to bypass it.
    first_model, second_model = (
        RoomAssets(0, room_count, None).build_assets(11, "model")["model"]
        for room_count in (12, 30)
    )
    assert (first_model == second_model).all()
    poses = [(0, 0, 40, -15)]
    assert (reseeded_world.render([2], poses) != room_world.render([2], poses)).any()
    unpickled_world = pickle.loads(pickle.dumps(room_world))
    assert (unpickled_world.render([2], poses) == smaller_world.render([2], poses)).all()


def test_room_splits_are_balanced_and_shared_with_room_panoramas():
    for split, rooms_per_type in (("train", 7), ("val", 1), ("test", 2)):
        world = egoview.open_world("rooms", split, count=100)
        assert np.bincount(world.labels).tolist() == [rooms_per_type] * 10
        assert egoview.open_world("room-panoramas", split, count=100).hashes == world.hashes


def test_room_is_watertight_and_floor_depth_matches_eye_height(room_world):
    scenes, poses = sample_scenes_and_poses(room_world, 60)
    poses[:, 3] = np.linspace(-90, 90, 60)
    layers = room_world.render_layers(scenes, poses, (30, 50), 110)
    assert (layers["depth"] > 0).all()
    assert (layers["image"] == room_world.render(scenes, poses, (30, 50), 110)).all()
    y, x = np.mgrid[:30, :50] + 0.5
    focal_length = 25 / np.tan(np.radians(55))
    rays = np.stack([x - 25, y - 15, np.full_like(x, focal_length)], -1) / focal_length
    ray_y = np.einsum("ni,hwi->nhw", room_world.cameras(scenes, poses)[:, 1, :3], rays)
    assert room_world.objects(0)[1] == "floor"
    heights_above_floor = (ray_y * layers["depth"])[layers["masks"] == 1]
    assert np.quantile(np.abs(heights_above_floor - EYE_HEIGHT), 0.8) < 1e-3


@pytest.mark.parametrize("world_name", ["rooms", "toys"])
def test_depth_and_motion_warp_previous_frame_onto_next(world_name, room_world):
    world, size = room_world if world_name == "rooms" else "toys", 128
    envs = gym.make_vec("egoview/EgoVideo-v0", 24, world=world, size=size, depth=True)
    previous, _ = envs.reset(seed=0)
    envs.action_space.seed(0)
    current = envs.step(envs.action_space.sample() * 0.6)[0]
    focal_length = size / 2 / np.tan(np.radians(30))
    y, x = np.mgrid[:size, :size] + 0.5 - size / 2
    rays = np.stack([x, y, np.full_like(x, focal_length)], -1) / focal_length

    def compute_warp_errors(env_index, motion):
        """Return the mean color error and the median depth error."""
        depth = current["depth"][env_index]
        rotation = Rotation.from_euler("YXZ", motion[3:]).as_matrix()
        points = (rays * depth[..., None]) @ rotation.T + motion[:3]
        pixels = points[..., :2] / points[..., 2:].clip(1e-6) * focal_length + size / 2 - 0.5
        pixels = pixels.astype(np.float32)
        warped_image, warped_depth = (
            cv2.remap(previous[key][env_index], pixels, None, cv2.INTER_LINEAR)
            for key in ("image", "depth")
        )
        is_valid = (depth > 0) & (np.abs(pixels - size / 2) < size / 2 - 2).all(axis=2)
        color_errors = np.abs(warped_image.astype(int) - current["image"][env_index]).mean(axis=2)
        depth_errors = np.abs(warped_depth - points[..., 2])
        return color_errors[is_valid].mean(), np.median(depth_errors[is_valid])

    def compute_mean_errors(motions):
        errors = [compute_warp_errors(index, motion) for index, motion in enumerate(motions)]
        return np.mean(errors, axis=0)

    color_error, depth_error = compute_mean_errors(current["motion"])
    rotation_only_color_error, _ = compute_mean_errors(current["motion"] * [0, 0, 0, 1, 1, 1])
    assert depth_error < 1e-3
    assert color_error < rotation_only_color_error / 2
    # A mesh's lights are attached to the camera, so its colors change as the camera moves.
    assert color_error < (3 if world_name == "rooms" else 25)


@given(st.integers(0, 2**32), st.floats(0.05, 3))
def test_move_never_penetrates_walls_or_obstacles(room_world, seed, max_step):
    rng = np.random.default_rng(seed)
    scenes, poses = sample_scenes_and_poses(room_world, 16, seed)
    for _ in range(8):
        moves = rng.uniform([-max_step, -180, 0], [max_step, 180, 0], (16, 3))
        previous_poses, poses = poses, room_world.move(scenes, poses, moves)
        actual_moves = room_world.moved(previous_poses, poses)
        step_fractions = actual_moves[:, 0] / moves[:, 0]
        assert ((step_fractions > -1e-9) & (step_fractions < 1 + 1e-9)).all()
        assert np.allclose(room_world.move(scenes, previous_poses, actual_moves), poses, atol=2e-4)
    # In all four directions, nothing at eye height is within 5 cm.
    view_poses = np.c_[poses[:, :2].repeat(4, 0), np.tile([0, 90, 180, 270], 16), np.zeros(64)]
    assert room_world.render_layers(scenes.repeat(4), view_poses, (1, 16), 90)["depth"].min() > 0.05


def test_move_stops_at_margin_from_rendered_wall(room_world):
    scenes, poses = sample_scenes_and_poses(room_world, 200)
    poses[:, 2:] = 0
    depths = room_world.render_layers(scenes, poses, 1, 0.1)["depth"].ravel()
    next_poses = room_world.move(scenes, poses, np.tile([9.0, 0, 0], (200, 1)))
    remaining_distances = depths - room_world.moved(poses, next_poses)[:, 0]
    assert remaining_distances.min() > 0.1
    assert np.isclose(remaining_distances, WALL_MARGIN, atol=0.01).mean() > 0.1


def test_move_turns_then_steps_in_opencv_axes(room_world):
    scenes = np.zeros(1, int)
    poses = room_world.start(scenes, np.zeros((1, 2))) * [1, 1, 1, 0]
    next_poses = room_world.move(scenes, poses, np.array([[0.1, 30, 10]]))
    (motion,) = compute_relative_motion(
        room_world.cameras(scenes, poses), room_world.cameras(scenes, next_poses)
    )
    assert np.allclose(motion, [0.05, 0, 0.1 * 0.75**0.5, np.pi / 6, np.pi / 18, 0])


@given(st.floats(-1e300, 1e300), st.floats(-1e6, 1e6), st.floats(0.1, 179.9), st.integers(1, 70))
def test_render_layers_accepts_any_finite_pose(room_world, extreme, angle, fov, width):
    poses = [(extreme, 0, angle, angle), (0.1, extreme, 0, 90), (0, 0, extreme, -extreme)]
    layers = room_world.render_layers([0, 1, 2], poses, (5, width), fov)
    assert np.isfinite(layers["depth"]).all()
    assert layers["masks"][2].max() < len(room_world.objects(2))


def test_room_panorama_matches_room_from_central_spawn_point(room_world):
    panorama_world = egoview.open_world("room-panoramas", count=30)
    position = room_world.start(np.array([4]), np.zeros((1, 2)))[0, :2]
    image = panorama_world.render([4], [(0, -20)], 32)[0].astype(int)
    poses = [(*position, azimuth, -20) for azimuth in np.arange(0, 360, 0.5)]
    errors = np.abs(room_world.render([4] * len(poses), poses, 32) - image).mean(axis=(1, 2, 3))
    assert errors.min() < 6 < 12 < np.median(errors)


def test_mean_color_barely_predicts_room_type():
    world = egoview.open_world("rooms", count=300, seed=3)
    scenes, poses = sample_scenes_and_poses(world, 6000)
    colors = world.render(scenes, poses, 8).mean(axis=(1, 2)) / 255
    features, labels = np.c_[colors, colors**2, np.ones(6000)], world.labels[scenes]
    is_train = scenes < 200
    weights = np.linalg.lstsq(features[is_train], np.eye(10)[labels[is_train]])[0]
    assert ((features[~is_train] @ weights).argmax(1) == labels[~is_train]).mean() < 0.18


def test_custom_furniture_replaces_matching_objects_within_its_split(tmp_path):
    split_colors = {"train": (255, 0, 255, 255), "test": (0, 255, 0, 255)}
    for split, color in split_colors.items():
        for class_name in ("Beds", "robot"):
            sphere = trimesh.creation.icosphere(4 if class_name == "robot" else 1)
            sphere.visual.vertex_colors = color
            (tmp_path / class_name / split).mkdir(parents=True)
            sphere.export(tmp_path / class_name / split / "a.ply")
    world = egoview.open_world("rooms", count=20, furniture=tmp_path)
    assert not set(world.hashes) & set(egoview.open_world("rooms", count=20).hashes)
    for bedroom_index in (1, 11):
        scenes = np.full(48, bedroom_index)
        poses = world.start(scenes, np.random.default_rng(0).random((48, 2)))
        layers = world.render_layers(scenes, poses, 48, 90)
        expected = [value > 0 for value in split_colors[world.splits[bedroom_index]][:3]]
        for object_name in ("bed", "robot"):
            instance_id = world.objects(bedroom_index).index(object_name)
            pixels = layers["image"][layers["masks"] == instance_id]
            assert (np.median(pixels, axis=0) > 30).tolist() == expected


def test_room_options_and_layers_are_rejected_for_other_worlds(hint_panorama_directory):
    with pytest.raises(ValueError, match="count and furniture are for rooms"):
        egoview.open_world("toys", count=5)
    with pytest.raises(ValueError, match="furniture must be meshes"):
        egoview.open_world("rooms", furniture=hint_panorama_directory)
    with pytest.raises(ValueError, match="no depth or masks"):
        egoview.open_world(hint_panorama_directory).render_layers([0], [(0, 0)])
