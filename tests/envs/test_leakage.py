"""Related files share a split, and a run recognizes what it has seen in any encoding."""

import json
import logging
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image, ImageEnhance
from stable_baselines3 import A2C

import egoview
from egoview.core.data.fingerprints import IMAGE_KIND
from egoview.core.data.leakage import (
    describe_clips_content,
    describe_world_content,
    find_seen_frames,
    find_seen_scenes,
)
from egoview.core.data.neighbor_search import find_close_pairs
from egoview.core.data.relations import merge_hashes
from egoview.core.training.run_directory import FINGERPRINTS_FILENAME
from egoview.envs.video.data_source import get_stored_options
from egoview.envs.worlds.cross_validation import make_fold_worlds
from egoview.representations.encoders.provenance import collect_encoder_seen_data


def create_image(seed, size=(128, 64), cell_counts=(4, 8)):
    pixels = np.random.default_rng(seed).integers(0, 256, (*cell_counts, 3), np.uint8)
    return Image.fromarray(pixels).resize(size, Image.BICUBIC)


def write_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def write_dataset(directory, count, transform=lambda image: image, suffix=".png"):
    for index in range(count):
        path = directory / "ab"[index % 2] / f"p{index * 37}{suffix}"
        write_image(transform(create_image(index)), path)
    return directory


def create_drive(seed, frame_count=60):
    strip = create_image(seed, (32 + frame_count, 32), (4, 12))
    return [strip.crop((index, 0, index + 32, 32)) for index in range(frame_count)]


def write_frames(frames, directory, suffix=".png"):
    for index, frame in enumerate(frames):
        write_image(frame, directory / f"{index:04}{suffix}")


PANORAMA_TRANSFORMS = {
    "resized": lambda image: image.resize((64, 32)),
    "rotated": lambda image: Image.fromarray(np.roll(image, 37, axis=1)),
    "mirrored": lambda image: image.transpose(Image.FLIP_LEFT_RIGHT),
    "dimmed": lambda image: ImageEnhance.Brightness(image).enhance(0.8),
}


@pytest.mark.parametrize("transform", PANORAMA_TRANSFORMS.values(), ids=PANORAMA_TRANSFORMS)
def test_panorama_copies_share_split_and_fold(tmp_path, transform):
    write_dataset(tmp_path, 16)
    write_dataset(tmp_path, 16, transform, "_copy.jpg")
    world = egoview.open_world(tmp_path)
    originals = [name.removesuffix("_copy") for name in world.names]
    assert len(set(world.scene_index.split_groups)) == 16
    for split_world in (world, *make_fold_worlds(world, 3)):
        assert len(set(zip(originals, split_world.splits, strict=True))) == 16


def test_training_copy_of_test_image_becomes_twin(tmp_path):
    write_dataset(tmp_path / "train", 8)
    write_dataset(tmp_path / "test", 2, lambda image: image.resize((50, 50)), ".jpg")
    clips = egoview.open_clips(tmp_path, kind="pictures")
    twins = {name for name, split in zip(clips.names, clips.splits, strict=True) if split == "twin"}
    assert twins == {"train/a/p0", "train/b/p37"}


def test_featureless_panoramas_are_not_grouped(hint_panorama_directory):
    assert not egoview.open_world(hint_panorama_directory).scene_index.relations


def test_dataset_of_one_group_per_class_explains_empty_split():
    image = np.asarray(create_image(0))
    world = egoview.world_from_arrays([np.roll(image, 9 * i, 1) for i in range(6)], ["a"] * 6)
    with pytest.raises(egoview.DataError, match="related files stay in one split"):
        egoview.open_world(world, "test")


def test_inspect_reports_groups_by_reason(tmp_path):
    write_dataset(tmp_path, 6)
    write_dataset(tmp_path, 1, PANORAMA_TRANSFORMS["rotated"], "_copy.jpg")
    assert egoview.inspect(tmp_path)["grouping"] == [
        {
            "reason": "near-duplicate content",
            "groups": 1,
            "scenes": 2,
            "examples": [["a/p0", "a/p0_copy"]],
        }
    ]


def test_view_set_is_recognized_after_reencoding(tmp_path):
    for index, azimuth in np.ndindex(6, 4):
        image, name = create_image([index, azimuth], (48, 48)), f"cup{index}-090-{90 * azimuth:03}"
        write_image(image, tmp_path / "old" / f"{name}.png")
        write_image(image.resize((32, 32)), tmp_path / "new" / f"{name}.jpg")
    seen = describe_world_content(egoview.open_world(tmp_path / "old").select([1, 4]))
    is_seen = find_seen_scenes(egoview.open_world(tmp_path / "new"), seen)
    assert np.flatnonzero(is_seen).tolist() == [1, 4]


@pytest.mark.parametrize("suffix", [".obj", ".stl", ".glb"])
def test_mesh_is_recognized_after_export(tmp_path, suffix):
    rng = np.random.default_rng(0)
    for directory in ("old", "new"):
        (tmp_path / directory).mkdir()
    for index in range(5):
        mesh = trimesh.creation.box((1, 2, 3 + 0.1 * index))
        mesh.export(tmp_path / "old" / f"box{index * 37}.off")
        mesh = mesh.subdivide()
        copy = trimesh.Trimesh(7 * mesh.vertices + 3, rng.permutation(mesh.faces))
        copy.export(tmp_path / "new" / f"box{index * 37}{suffix}")
    seen = describe_world_content(egoview.open_world(tmp_path / "old").select([1, 3]))
    is_seen = find_seen_scenes(egoview.open_world(tmp_path / "new"), seen)
    assert np.flatnonzero(is_seen).tolist() == [1, 3]


def test_meshes_of_one_shape_in_different_colors_are_distinct(tmp_path):
    for name, color in {"red": (255, 0, 0), "blue": (0, 0, 255)}.items():
        mesh = trimesh.creation.box()
        mesh.visual.vertex_colors = color
        mesh.export(tmp_path / f"{name}.ply")
    assert not egoview.open_world(tmp_path).scene_index.relations


@pytest.mark.parametrize("second_start", [30, 22], ids=["consecutive", "overlapping"])
def test_parts_of_one_drive_share_split(tmp_path, second_start):
    for drive, name in enumerate("abcde"):
        frames = create_drive(drive)
        write_frames(frames[:30], tmp_path / f"{name}_morning")
        write_frames(frames[second_start:], tmp_path / f"{name}_later", ".jpg")
    clips = egoview.open_clips(tmp_path, size=16)
    assert {(first[0], second[0]) for _, first, second in clips.identity.relations} == {
        (name, name) for name in "abcde"
    }
    drives = [clips.names[index][0] for index in clips.clip]
    assert len(set(zip(drives, clips.splits, strict=True))) == 5


def test_single_drive_in_parts_holds_out_only_its_end(tmp_path):
    frames = create_drive(0)
    for name, start in {"north": 0, "east": 20, "south": 40}.items():
        write_frames(frames[start : start + 20], tmp_path / "train" / name)
    whole = egoview.open_clips(egoview.Clips.from_arrays(np.array(frames)), "train")
    clips = egoview.open_clips(tmp_path, size=32)
    test_frames = clips.frames[clips.splits == "test"]
    assert np.array_equal(test_frames, frames[48:])
    assert (clips.splits == "train").sum() == len(whole.frames)


@pytest.mark.parametrize("shared_count", [0, 8])
def test_own_split_of_single_drive_loses_only_shared_frames(tmp_path, shared_count):
    frames = create_drive(0)
    write_frames(frames[: 40 + shared_count], tmp_path / "train")
    write_frames(frames[40:], tmp_path / "test", ".jpg")
    splits = egoview.open_clips(tmp_path, size=16).splits.tolist()
    assert (splits.count("test"), splits.count("twin")) == (20, shared_count)
    assert "train" in splits


def test_trimmed_reencoded_frames_are_recognized(tmp_path):
    frames = create_drive(0)
    write_frames(frames[:40], tmp_path / "old")
    write_frames([frame.resize((64, 64)) for frame in frames[20:]], tmp_path / "new", ".jpg")
    seen = describe_clips_content(egoview.open_clips(tmp_path / "old", size=16))
    is_seen = find_seen_frames(egoview.open_clips(tmp_path / "new", size=(12, 20)), seen)
    assert is_seen[:20].all() and not is_seen[23:].any()


def test_tree_search_finds_planted_pairs():
    rng = np.random.default_rng(0)
    originals = rng.normal(0, 26, (4000, 96))
    vectors = np.vstack([originals, originals[:200] + rng.normal(0, 2, (200, 96))])
    pairs = find_close_pairs(vectors.clip(-127, 127).astype(np.int8), np.arange(4200), IMAGE_KIND)
    assert pairs.first.tolist() == [*range(200), *range(4000, 4200)]
    assert (abs(pairs.first - pairs.second) == 4000).all()


def test_merge_hashes_returns_smallest_connected_hash():
    assert merge_hashes(list("dccbaz"), [(0, 1), (2, 3)]) == list("bbbbaz")


def test_stored_options_keep_disabled_crop():
    assert get_stored_options({"source": {"crop": False, "up": None}}) == {"crop": False}


@pytest.fixture(scope="module")
def reencoded_run(tmp_path_factory):
    """A run, the splits that it had by name, and its dataset, since resized and re-encoded."""
    directory = tmp_path_factory.mktemp("reencoded")
    data = write_dataset(directory / "data", 40)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "egoview.scripts.reporting.evaluation_report.write_report", lambda *_, **__: None
        )
        run = egoview.train(
            data, directory / "run", steps=2, encoder="color-histogram", size=8, agent="random"
        )
    world = egoview.open_world(data)
    shutil.rmtree(data)
    write_dataset(data, 40, PANORAMA_TRANSFORMS["resized"], ".jpg")
    return run, dict(zip(world.names, world.splits, strict=True)), data


def test_evaluate_excludes_reencoded_train_and_val_scenes(reencoded_run, no_reports, caplog):
    run, old_splits, data = reencoded_run
    with caplog.at_level(logging.WARNING):
        summary = egoview.evaluate(run, split="all", starts=1)
    assert summary["left_out"] == sum(split != "test" for split in old_splits.values())
    assert "its files have changed" in caplog.text
    world = egoview.open_world(data)
    val_world = world.select(np.flatnonzero([old_splits[name] == "val" for name in world.names]))
    val_world = val_world.with_splits(np.full(len(val_world), "val"))
    assert egoview.evaluate(run, val_world, starts=1)["left_out"] == 0


def test_encoder_of_run_carries_its_fingerprints(reencoded_run):
    run, old_splits, data = reencoded_run
    seen_data = collect_encoder_seen_data(egoview.load_encoder(run))
    clips = egoview.open_clips(data, length=2, size=8)
    is_seen = find_seen_frames(clips, seen_data.get_excluded_content("test"))
    assert is_seen[::2].tolist() == [old_splits[name] != "test" for name in clips.names]


def test_run_without_fingerprints_warns_of_unmatched_hashes(
    reencoded_run, tmp_path, no_reports, caplog
):
    run = shutil.copytree(reencoded_run[0], tmp_path / "run")
    (run / FINGERPRINTS_FILENAME).unlink()
    config = json.loads((run / "config.json").read_text())
    del config["seen"]["validation"]
    (run / "config.json").write_text(json.dumps(config))
    with caplog.at_level(logging.WARNING):
        egoview.evaluate(run, starts=1)
    assert "has no perceptual fingerprints" in caplog.text


def test_run_on_encoder_without_fingerprints_warns(reencoded_run, tmp_path, no_reports, caplog):
    run, _, data = reencoded_run
    old_run = shutil.copytree(run, tmp_path / "old_run")
    (old_run / FINGERPRINTS_FILENAME).unlink()
    new_run = egoview.train(data, tmp_path / "new_run", steps=2, encoder=old_run, agent="random")
    caplog.clear()
    egoview.evaluate(new_run, starts=1)
    assert f"{old_run} is in {data}, and the run has no perceptual fingerprints" in caplog.text


def test_compare_excludes_reencoded_scenes(reencoded_run, tmp_path, no_reports):
    run, old_splits, data = reencoded_run
    summary = egoview.compare(data, runs=[run], out=tmp_path / "comparison", split="all", starts=1)
    assert summary["left_out"] == sum(split != "test" for split in old_splits.values())


@pytest.mark.parametrize("source", ["environment", "classifier"])
def test_sb3_evaluation_excludes_reencoded_scenes(reencoded_run, tmp_path, no_reports, source):
    run, old_splits, data = reencoded_run
    if source == "environment":
        world = egoview.open_world(write_dataset(tmp_path, 10))
        keywords, expected_count = {}, 10
    else:
        images = [np.asarray(create_image(seed)) for seed in (100, 101)]
        world = egoview.world_from_arrays(images, ["a", "b"])
        keywords = {"classifier": run}
        expected_count = sum(split != "test" for split in old_splits.values())
    envs = egoview.make_sb3_env("egoview/PanoramaRecognition-v0", world=world, size=8, **keywords)
    policy_kwargs = {"features_extractor_class": egoview.GlimpseExtractor}
    model = A2C("MultiInputPolicy", envs, policy_kwargs=policy_kwargs, device="cpu").learn(1)
    summary = egoview.evaluate(model, data, split="all", starts=1, **keywords)
    assert summary["left_out"] == expected_count


def test_numbered_frames_of_cameras_open_as_episodes(tmp_path):
    for episode, camera in np.ndindex(3, 2):
        for index, frame in enumerate(create_drive([episode, camera], 8)):
            write_image(frame, tmp_path / f"cam_{'ab'[camera]}" / f"ep{episode}_{index:03}.png")
    clips = egoview.open_clips(tmp_path, size=16)
    assert (len(clips), len(clips.frames), clips.classes) == (3, 24, [])
    with pytest.raises(egoview.DataError, match="not a panorama"):
        egoview.open_world(tmp_path)


def test_grouping_warns_of_incomplete_splits(tmp_path, caplog):
    rooms = ["bath/r1", "bath/r2", "hall/r1", "hall/r2"]
    for index in range(16):
        write_image(create_image(index), tmp_path / rooms[index % 4] / f"p{index * 37}.png")
    for index in range(3):
        write_image(create_image(99), tmp_path / "attic" / f"p{index * 37}.png")
    egoview.open_world(tmp_path)
    assert "val is empty and test has no scene of attic" in caplog.text
