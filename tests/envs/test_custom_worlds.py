import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import egoview
from egoview.core.geometry.cameras import make_pan_tilt_cameras
from egoview.envs.worlds.cross_validation import make_fold_worlds

ENV_ID = "egoview/ObjectRecognition-v0"
VIEWS = np.random.default_rng(0).integers(256, size=(4, 3, 6, 6, 3), dtype=np.uint8)


class GrayWorld(egoview.World):
    """A minimal subclass. Each scene is a uniform gray whose value is its id."""

    def __init__(self):
        super().__init__([f"scene {index}" for index in range(20)], ["a", "b"], [0, 1] * 10)

    def draw(self, ids, poses, size, fov):
        return np.tile(np.uint8(ids)[:, None, None, None], (1, *size, 3))


class WalkingWorld(GrayWorld):
    """A subclass that overrides every motion hook. Scene `i` starts at x = `i`."""

    kind = "plain"
    pose_names = ("east", "north", "heading", "pitch")
    move_names = ("forward", "yaw", "nod")
    fastest = (0.5, 90.0, 10.0)
    default_grid = (4, 1)
    default_window = (3, 1)
    default_stride = 0.5

    def start(self, scenes, draws):
        zeros = np.zeros(len(scenes))
        return np.c_[self.ids[scenes], zeros, zeros, zeros]

    def move(self, scenes, poses, moves):
        headings = (poses[:, 2] + moves[:, 1]) % 360
        directions = np.c_[np.sin(np.radians(headings)), np.cos(np.radians(headings))]
        return np.c_[poses[:, :2] + moves[:, :1] * directions, headings, poses[:, 3] + moves[:, 2]]

    def cameras(self, scenes, poses):
        cameras = make_pan_tilt_cameras(poses[:, 2:])
        cameras[:, [0, 2], 3] = poses[:, :2]
        return cameras

    def places(self, poses):
        return np.round(poses[:, 0]).astype(np.int64) % self.place_count

    def viewpoints(self, grid):
        return None

    def draw_layers(self, ids, poses, size, fov):
        masks = np.ones((len(ids), *size), np.uint8)
        image = self.draw(ids, poses, size, fov)
        return {"image": image, "depth": np.float32(2 * masks), "masks": masks}

    def objects(self, scene):
        return ["sky", "ground"]


def test_world_from_arrays_keeps_poses_and_labels():
    poses = [(-90, 30), (0, 0), (90, 0)]
    world = egoview.world_from_arrays(VIEWS, ["b", None, "a", "b"], poses)
    assert (world.classes, world.labels.tolist()) == (["a", "b"], [1, -1, 0, 1])
    np.testing.assert_array_equal(world.render([2] * 3, poses, 6), VIEWS[2])
    downsampled = VIEWS[2].reshape(3, 3, 2, 3, 2, 3).mean(axis=(2, 4))
    np.testing.assert_allclose(world.render([2] * 3, poses, 3), downsampled, atol=1)
    assert egoview.world_from_arrays(VIEWS, [10, 2, -1, 2]).classes == ["2", "10"]


def test_panorama_array_renders_like_the_same_file(make_pixel_directions, save_image, tmp_path):
    image = (127 + 127 * make_pixel_directions(128)).astype(np.uint8)
    array_world = egoview.world_from_arrays(image[None], ["a"])
    file_world = egoview.open_world(save_image(tmp_path / "a.png", image))
    np.testing.assert_array_equal(
        array_world.render([0], [(200, 40)]), file_world.render([0], [(200, 40)])
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((VIEWS / 255, range(4)), "must be uint8"),
        ((VIEWS.transpose(0, 1, 4, 2, 3), range(4)), r"\(4, views, H, W, 3\)"),
        ((VIEWS, range(3)), "for 3 labels"),
        ((VIEWS, [0.5] * 4), "class name or an integer"),
        ((VIEWS, range(4), [(0, 0)] * 2), r"shape \(3, 2\)"),
        ((VIEWS, range(4), [(0, 100)] * 3), "from -90 to 90"),
    ],
)
def test_world_from_arrays_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        egoview.world_from_arrays(*arguments)


@pytest.mark.parametrize(
    ("render", "message"),
    [
        (lambda scenes, poses, size, fov: np.zeros((2, *size, 3)), "got float64"),
        (lambda scenes, poses, size, fov: np.zeros((2, 3, *size), np.uint8), r"\(2, 3, "),
        (lambda scenes, poses, size, fov: torch.zeros(2, *size, 3), "got Tensor"),
        (lambda scenes, poses: None, "it raised"),
    ],
)
def test_invalid_render_output_is_rejected_at_construction(render, message):
    with pytest.raises(ValueError, match=f"must draw a NumPy array of uint8.*{message}"):
        egoview.world_from_function(render, ["a", "b"])
    for attributes in ({}, {"kind": "meshes"}):
        subclass = type("Subclass", (egoview.World,), {"draw": staticmethod(render), **attributes})
        with pytest.raises(ValueError, match=message):
            gym.make(ENV_ID, world=subclass(["0", "1"], ["a", "b"], [0, 1]))


def test_subclass_without_draw_is_rejected():
    with pytest.raises(ValueError, match="must implement draw"):
        gym.make(ENV_ID, world=egoview.World(["0", "1"], ["a", "b"], [0, 1]))


def test_subclass_is_split_and_pickled_with_its_scene_ids():
    test_world = pickle.loads(pickle.dumps(egoview.open_world(GrayWorld(), "test")))
    assert isinstance(test_world, GrayWorld)
    assert len(test_world) == 4
    grays = test_world.render(range(4), np.zeros((4, 2)), 1).reshape(4, 3)[:, 0]
    assert [f"scene {gray}" for gray in grays] == test_world.names


def test_subclass_move_override_constrains_initial_poses():
    class HorizonWorld(GrayWorld):
        def move(self, scenes, poses, moves):
            return super().move(scenes, poses, moves) * [1, 0]

    poses = HorizonWorld().embodiment.sample_initial_poses(np.array([0]), np.array([[0.25, 0.9]]))
    assert poses.tolist() == [[90, 0]]


def test_subclass_attributes_survive_selection():
    class ConfiguredWorld(GrayWorld):
        def __init__(self):
            self.renderer = self.device = "defined by the subclass"
            super().__init__()
            self.splits = np.array(["train"] * 17 + ["test"] * 3)
            self.fastest = (5.0, 5.0)

    world = egoview.open_world(ConfiguredWorld(), "test")
    assert world.ids.tolist() == [17, 18, 19]
    assert world.embodiment.max_command == (5, 5)
    assert world.renderer == world.device == "defined by the subclass"
    assert world.render([0], [(0, 0)], 1).item(0) == 17


def test_walking_subclass_drives_the_video_environment():
    world = WalkingWorld().select([7])
    env = gym.make("egoview/EgoVideo-v0", world=world, size=4, depth=True)
    assert env.action_space.high.tolist() == [0.5, 90, 10]
    _, info = env.reset(seed=0)
    assert info["pose"].tolist() == [7, 0, 0, 0]
    env.step(np.float32([0.4, 90, 0]))
    observation, reward, *_, info = env.step(np.float32([0.4, 0, 0]))
    np.testing.assert_allclose(info["pose"], [7.8, 0, 90, 0], atol=1e-6)
    np.testing.assert_allclose(observation["move"], [0.4, 0, 0], atol=1e-6)
    np.testing.assert_allclose(observation["motion"], [0, 0, 0.4, 0, 0, 0], atol=1e-6)
    assert reward > 0
    assert (observation["image"] == 7).all() and (observation["depth"] == 2).all()
    assert (world.kind, world.objects(0)) == ("plain", ["sky", "ground"])


def test_walking_subclass_drives_recognition_and_scripted_clips():
    env = gym.make(ENV_ID, world=WalkingWorld(), size=4)
    env.reset(options={"scene": 3})
    *_, info = env.step((env.unwrapped.moves.tolist().index([0.5, 90, 0]), 0))
    np.testing.assert_allclose(info["pose"], [3.5, 0, 90, 0], atol=1e-6)
    clips = egoview.open_clips(WalkingWorld(), length=5, size=4)
    assert (clips.kind, clips.command_names) == ("plain", ["forward", "yaw", "nod"])
    assert clips.commands(0, 4)[0] > 0


class IntegerEncoder(torch.nn.Module):
    def forward(self, images):
        return images.flatten(1).long()


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(108, 2, device="meta")), "meta"),
        (IntegerEncoder(), "int64"),
        (egoview.from_function(lambda images: ["red"] * len(images)), "it raised"),
    ],
)
def test_encoder_with_wrong_dtype_or_device_is_rejected(encoder, message):
    with pytest.raises(ValueError, match=f"encoder.* must .*{message}"):
        gym.make(ENV_ID, world=egoview.world_from_arrays(VIEWS, range(4)), size=6, encoder=encoder)


@given(st.lists(st.integers(0, 40), min_size=5, unique=True), st.integers(2, 5), st.integers(0, 5))
def test_folds_test_each_scene_once_and_keep_duplicates_together(
    grays, fold_count, duplicate_count
):
    grays = np.array(grays + grays[:duplicate_count], np.uint8)
    images = np.broadcast_to(grays[:, None, None, None, None], (len(grays), 2, 1, 1, 3))
    folds = make_fold_worlds(egoview.world_from_arrays(images, grays % 3), fold_count)
    test_masks = np.array([fold.splits == "test" for fold in folds])
    assert (test_masks.sum(axis=0) == 1).all() and test_masks.any(axis=1).all()
    for fold in folds:
        assert len(set(zip(grays, fold.splits, strict=True))) == len(set(grays))
    for label in range(3):
        test_counts = [len(set(grays[is_test & (grays % 3 == label)])) for is_test in test_masks]
        assert np.ptp(test_counts) <= 1


def test_evaluate_recognizes_reordered_training_scenes_of_a_function_world(tmp_path):
    def make_world(grays):
        def render(scenes, poses, size, fov):
            return np.tile(np.uint8(grays)[scenes, None, None, None], (1, *size, 3))

        return egoview.world_from_function(render, np.array(grays) % 2)

    training_world = make_world([*range(20), 100, 100, 100, 100])
    training_world.splits = np.full(len(training_world), "train")
    run = egoview.train(training_world, tmp_path, steps=2, size=8, grid="4x1", window="3x1")
    # Scenes with identical fingerprints could differ elsewhere, so they count as unseen.
    test_world = make_world([100, 100, *range(25, 14, -1)])
    assert egoview.evaluate(run, test_world, split="all")["scenes"] == 2 + 6
