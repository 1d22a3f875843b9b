import shutil

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

import egoview

ENV_ID = "egoview/ObjectRecognition-v0"


def get_viewpoints(world, scene=0):
    pose_sets, set_indices = world.embodiment.get_viewpoints(None)
    return pose_sets[set_indices[world.ids[scene]]].tolist()


def test_view_set_parses_eth80_filenames(view_set_directory):
    world = egoview.open_world(view_set_directory)
    assert (world.kind, world.classes, world.names[5]) == ("views", ["cup", "pear"], "pear1")
    expected = np.asarray(Image.open(view_set_directory / "pear1" / "pear1-045-270.png"))
    np.testing.assert_array_equal(world.render([5], [(-80, 50)], 16)[0], expected)


def test_view_set_ignores_mask_files(tmp_path, write_noise_image):
    for azimuth in (0, 90):
        write_noise_image(tmp_path / "cup1" / f"cup1-090-{azimuth:03}.png", (8, 8))
        write_noise_image(tmp_path / "cup1" / "maps" / f"cup1-090-{azimuth:03}-map.png", (8, 8))
    world = egoview.open_world(tmp_path)
    assert (len(world), get_viewpoints(world), world.skipped) == (1, [[0, 0], [90, 0]], [])


@pytest.mark.parametrize(
    ("pattern", "view_numbers", "elevation"),
    [
        ("obj{0}__{1}.png", range(0, 360, 30), 0),
        ("obj{0}__{1}.png", range(12), 0),
        ("bed/train/bed_000{0}.obj.shaded_v{1:03}.png", range(1, 13), 30),
        ("bed/test/bed_000{0}.obj_whiteshaded_v{1:04}.png", range(12), 30),
        ("bed/bed_000{0}_{1:03}.png", range(1, 13), 30),
        ("bed/{0}/view_{1}.png", range(12), 30),
    ],
)
def test_numbered_views_are_evenly_spaced_in_azimuth(
    tmp_path, save_image, pattern, view_numbers, elevation
):
    for object_number in (1, 2):
        for index, view_number in enumerate(view_numbers):
            image = np.full((8, 8, 3), (index, object_number, 0))
            save_image(tmp_path / pattern.format(object_number, view_number), image)
    world = egoview.open_world(tmp_path)
    assert get_viewpoints(world) == [[30 * index, elevation] for index in range(12)]
    colors = world.render([1] * 12, get_viewpoints(world), 4)[:, 0, 0]
    assert colors.tolist() == [[index, 2, 0] for index in range(12)]


def test_step_snaps_to_the_nearest_view_and_reports_the_actual_move(tmp_path, write_noise_image):
    rows = ["file;scene;label;Azimuth (deg);elevation"]
    for scene, azimuths in (("a", ("0", "22,5", "100", "-40")), ("b", ("0", "180"))):
        for azimuth in azimuths:
            path = write_noise_image(tmp_path / f"{len(rows)}.png", (8, 8))
            rows.append(f"{path.name};{scene};{scene};{azimuth};0")
    (tmp_path / "views.csv").write_text("\n".join(rows))
    env = gym.make(ENV_ID, world=egoview.open_world(tmp_path), grid="12x1", size=8)
    turn_right, turn_left = (env.unwrapped.moves.tolist().index([turn, 0]) for turn in (30, -60))
    env.reset(options={"scene": 0, "pose": (3, 0)})
    observation, *_, info = env.step((turn_right, 0))
    assert info["pose"].tolist() == observation["move"].tolist() == [22.5, 0]
    assert observation["motion"][3] == pytest.approx(-np.radians(22.5))
    np.testing.assert_array_equal(observation["image"], Image.open(tmp_path / "2.png"))
    assert env.step((turn_left, 0))[0]["move"].tolist() == [-62.5, 0]
    env.reset(options={"scene": 1, "pose": (0, 0)})
    assert not env.step((turn_right, 0))[0]["motion"].any()


def test_split_by_view_partitions_the_views_of_single_object_classes(tmp_path, write_noise_image):
    for object_number in (1, 2, 10):
        for azimuth in range(0, 360, 10):
            write_noise_image(tmp_path / f"obj{object_number}__{azimuth}.png", (8, 8))
    assert egoview.open_world(tmp_path).classes == ["obj1", "obj2", "obj10"]
    with pytest.raises(egoview.DataError, match='split_by="view"'):
        egoview.open_world(tmp_path, "train")
    worlds = [
        egoview.open_world(tmp_path, split, split_by="view") for split in ("train", "val", "test")
    ]
    assert [len(get_viewpoints(world, 2)) for world in worlds] == [26, 3, 7]
    poses = np.c_[np.arange(360), np.zeros(360)]
    image_sets = [
        {image.tobytes() for image in world.render([2] * 360, poses, 8)} for world in worlds
    ]
    assert len(set.union(*image_sets)) == sum(map(len, image_sets)) == 36


def test_view_spacing_is_inferred_for_mixed_view_counts_and_a_missing_view(
    tmp_path, write_noise_image
):
    for object_number, view_count in {1: 8, 2: 8, 3: 4, 4: 4, 5: 7}.items():
        for index in range(view_count):
            write_noise_image(tmp_path / "coil" / f"obj{object_number}__{index}.png", (8, 8))
    world = egoview.open_world(tmp_path)
    assert [get_viewpoints(world, scene)[1][0] for scene in range(5)] == [45, 45, 90, 90, 45]
    assert len(world.classes) == 5


def test_seen_mask_recognizes_an_object_with_an_added_view(
    view_set_directory, write_noise_image, tmp_path
):
    (training_hashes,) = egoview.open_world(view_set_directory).select([0]).get_scene_hashes()
    extended_directory = shutil.copytree(view_set_directory, tmp_path / "extended")
    write_noise_image(extended_directory / "cup1" / "cup1-045-045.png", (16, 16))
    is_seen = egoview.open_world(extended_directory).get_seen_mask(set(training_hashes))
    assert is_seen.tolist() == [True] + [False] * 9
