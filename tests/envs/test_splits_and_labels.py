"""Tests of a dataset's own splits, its groups of related scenes, and the spelling of labels."""

import unicodedata
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import egoview
from egoview.core.data.class_names import match_classes
from egoview.core.data.scene_splits import assign_splits
from egoview.envs.formats.dataset_index import build_dataset_index
from egoview.envs.formats.label_values import normalize_labels
from egoview.envs.formats.manifest_search import find_held_out_split
from egoview.envs.formats.videos import write_video
from egoview.envs.recordings.clip_labels import label_recordings
from egoview.envs.recordings.discovered import DiscoveredRecordings
from egoview.envs.recordings.recording import Recording


def write_files(root, names, **texts):
    """Create empty files, and a text file for each keyword: train_csv is train.csv."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    for name, text in texts.items():
        (root / ".".join(name.rsplit("_", 1))).write_text(text, "utf-8")


def index_images(root, names=(), **texts):
    write_files(root, names, **texts)
    return build_dataset_index(root, "pictures")


def label_videos(root, names, **texts):
    write_files(root, [], **texts)
    recordings = [Recording("video", root / name, [root / f"{name}.mp4"]) for name in names]
    return label_recordings(DiscoveredRecordings(root, recordings), recordings)


def get_groups(scenes):
    """Return the names in each group of several scenes."""
    keys = dict.fromkeys(scene.group_key for scene in scenes)
    groups = [[scene.name for scene in scenes if scene.group_key == key] for key in keys]
    return [group for group in groups if len(group) > 1]


def get_values(scenes):
    return {scene.name: (scene.label, scene.split) for scene in scenes}


@pytest.mark.parametrize(
    "layout",
    [
        "{label}/{room}",
        "data/{label}/{room}/images",
        "{label}/images/{room}",
        "{label}/house/{room}",
        "{label}/{room}/{shot}_camera",
        "train/{label}/{room}",
        "{label}/train/{room}",
        "{label}/{room}/train",
    ],
)
def test_instance_subdirectory_is_one_group(tmp_path, layout):
    rooms = {
        f"{layout.format(label=label, room=room, shot=shot)}/{shot}": (label, room)
        for label, room, shot in product(("bath", "hall"), ("r1", "r2"), "xy")
    }
    scenes = index_images(tmp_path, [f"{name}.jpg" for name in rooms]).scenes
    assert [len({rooms[name] for name in group}) for group in get_groups(scenes)] == [1] * 4
    assert {scene.group_reason for scene in scenes} == {"instance subdirectory"}
    assert {scene.label for scene in scenes} == {"bath", "hall"}


@pytest.mark.parametrize(
    "directories",
    [
        ["a/images", "b/images"],
        ["a/jpg", "a/png", "b"],
        ["a/only", "b/sole/deeper"],
        ["a/train", "a/test", "b/train", "b/test"],
        ["train/a/001", "test/a/001", "train/b/001", "test/b/001"],
    ],
)
def test_generic_or_sole_subdirectory_is_not_a_group(tmp_path, directories):
    names = [f"{directory}/{shot}.jpg" for directory in directories for shot in "xyz"]
    assert get_groups(index_images(tmp_path, names).scenes) == []


def test_directory_with_several_manifest_labels_is_not_a_group(tmp_path):
    labels = {f"{shard}/{name}.jpg": name[0] for shard in "01" for name in ("a1", "a2", "b1")}
    text = "file,label\n" + "".join(f"{name},{label}\n" for name, label in labels.items())
    assert get_groups(index_images(tmp_path, labels, labels_csv=text).scenes) == []


def test_room_directory_with_one_manifest_label_is_a_group(tmp_path):
    rooms = list(product(("house1", "house2"), ("bath", "hall")))
    labels = {f"{house}/{room}/{shot}.jpg": room for house, room in rooms for shot in "xy"}
    text = "file,label\n" + "".join(f"{name},{label}\n" for name, label in labels.items())
    groups = get_groups(index_images(tmp_path, labels, labels_csv=text).scenes)
    assert groups == [[f"{house}/{room}/{shot}" for shot in "xy"] for house, room in rooms]


@pytest.mark.parametrize("column", ["group", "Group ID", "instance_id", "Subject", "patient"])
def test_group_column_groups_scenes(tmp_path, column):
    cells = {"a": "1", "b": "1.0", "c": "N/A", "d": "N/A", "e": "Flat", "f": "flat "}
    text = f"file,{column}\n" + "".join(f"{name}.jpg,{cell}\n" for name, cell in cells.items())
    scenes = index_images(tmp_path, [f"{name}.jpg" for name in cells], labels_csv=text).scenes
    assert get_groups(scenes) == [["a", "b"], ["e", "f"]]
    assert [scene.group_reason for scene in scenes[1:3]] == ["group column", ""]


def test_scene_in_several_spellings_is_one_group(tmp_path):
    decomposed = unicodedata.normalize("NFD", "CAFÉ")
    text = f"file,scene\na.jpg,café\nb.jpg,{decomposed}\nc.jpg,hall\n"
    scenes = index_images(tmp_path, ["a.jpg", "b.jpg", "c.jpg"], labels_csv=text).scenes
    assert get_groups(scenes) == [["a.jpg", "b.jpg"]]


@pytest.mark.parametrize(
    "parts",
    [
        ["drive1/part1", "drive1/part2"],
        ["morning_part1", "Morning Part 2"],
        ["drive1", "drive1_part2"],
        ["drive1_001", "drive1_002"],
        ["tour (1 of 2)", "tour (2 of 2)"],
        ["GOPR0042", "GP010042"],
        ["GX010042", "GX020042"],
        ["DJI_0042_001", "DJI_0042_002"],
        ["drive1/part1/video", "drive1/part2/video"],
    ],
)
def test_parts_of_a_drive_are_one_group(tmp_path, parts):
    others = ["drive2", "drive3", "GX010043", "party1", "party2", "walk_01", "walk_02"]
    assert get_groups(label_videos(tmp_path, parts + others)) == [parts]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["drive1/a", "drive1/b", "drive2/a", "drive2/b"], [""] * 4),
        (["north/part1", "north/part2", "south/part1", "south/part2"], [""] * 4),
        (["wet/x/a", "wet/x/b", "wet/y/a", "wet/y/b", "dry/a"], ["wet"] * 4 + ["dry"]),
    ],
)
def test_drive_directory_is_a_group_and_not_a_class(tmp_path, names, labels):
    scenes = label_videos(tmp_path, names)
    assert get_groups(scenes) == [names[:2], names[2:4]]
    assert [scene.label for scene in scenes] == labels


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["train", "test"], ["train", "test"]),
        (["seg_train/a", "seg_test/a"], ["train", "test"]),
        (["test", "walk"], ["", ""]),
        (["test1", "test2"], ["", ""]),
    ],
)
def test_recordings_named_after_splits_keep_them(tmp_path, names, splits):
    assert [scene.split for scene in label_videos(tmp_path, names)] == splits


@pytest.mark.parametrize(
    "splits",
    [
        {"train_set": "train", "test_set": "test"},
        {"seg_train/seg_train": "train", "seg_test/seg_test": "test"},
        {"Training Data": "train", "Validation Data": "val", "TestData": "test"},
        {"train2017": "train", "val2017": "val"},
        {"trainset": "train", "test1": "test"},
        {"cars_train": "train", "cars_test": "test"},
        {"train": "train", "dev": "val", "eval": "test"},
        {"train": "train", "eval": "val", "test": "test"},
        {"trainval": "train", "hold-out": "test"},
    ],
)
@pytest.mark.parametrize("layout", ["{split}/{label}", "{label}/{split}"])
def test_split_directories_are_splits_and_not_classes(tmp_path, splits, layout):
    expected = {
        f"{layout.format(split=name, label=label)}/x": (label, split)
        for (name, split), label in product(splits.items(), ("car", "train", "test_tube"))
    }
    assert (
        get_values(index_images(tmp_path, [f"{name}.jpg" for name in expected]).scenes) == expected
    )


@pytest.mark.parametrize(
    "classes",
    [
        ["bus", "car", "train"],
        ["train_station", "test_tube"],
        ["bullet_train", "train", "valley", "contest"],
        ["valid", "invalid"],
        ["train1", "train2", "car1"],
    ],
)
def test_classes_that_resemble_splits_stay_classes(tmp_path, classes):
    scenes = index_images(tmp_path, [f"{name}/x.jpg" for name in classes]).scenes
    assert get_values(scenes) == {f"{name}/x": (name, "") for name in classes}


def test_train_class_with_instances_stays_a_class(tmp_path):
    scenes = index_images(tmp_path, ["bus/x.jpg", "car/x.jpg", "train/steam/x.jpg"]).scenes
    assert list(get_values(scenes).values()) == [("bus", ""), ("car", ""), ("train", "")]


@pytest.mark.parametrize("opened_directory", ["", "Box"])
def test_gltf_variants_are_one_scene(tmp_path, opened_directory):
    write_files(tmp_path, ["Box/glTF/Box.gltf", "Box/glTF-Binary/Box.glb"])
    (scene,) = build_dataset_index(tmp_path / opened_directory, "meshes").scenes
    assert (scene.name, scene.label, scene.files[0].name) == ("Box", "", "Box.gltf")


def test_qualifier_of_split_directories_is_the_class(tmp_path):
    names = [f"{label}_{split}/x.jpg" for label in ("cat", "dog") for split in ("train", "test")]
    values = get_values(index_images(tmp_path, names).scenes).values()
    assert set(values) == set(product(("cat", "dog"), ("train", "test")))


def test_held_out_name_that_holds_everything_is_no_split(tmp_path):
    names = ["test_dataset/a/x.jpg", "test_dataset/b/x.jpg"]
    scenes = index_images(tmp_path, names).scenes
    assert list(get_values(scenes).values()) == [("a", ""), ("b", "")]


def test_sole_test_table_is_unsplit_and_evaluated_whole(tmp_path):
    write_files(tmp_path, ["a.jpg"], test_csv="file,label\na,x\n")
    assert build_dataset_index(tmp_path / "test.csv", "pictures").scenes[0].split == ""
    assert find_held_out_split(tmp_path / "test.csv") == "all"


def test_prediction_directory_is_not_a_class(tmp_path):
    names = ["seg_train/a/x.jpg", "seg_test/b/x.jpg", "seg_pred/seg_pred/x.jpg"]
    assert {scene.label for scene in index_images(tmp_path, names).scenes} == {"a", "b", ""}


@pytest.mark.parametrize("column", ["set", "Subset", "partition", "Usage", "data set"])
def test_split_column_synonyms_give_splits(tmp_path, column):
    text = f"file,label,{column}\na,x,Training\nb,y,dev\nc,x,test_set\nd,y,N/A\n"
    scenes = index_images(tmp_path, [f"{name}.jpg" for name in "abcd"], labels_csv=text).scenes
    assert [scene.split for scene in scenes] == ["train", "val", "test", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,set\na,train\nb,tset\nc,query\n", "line 3.*'tset'.*'query'"),
        ("file,partition\na,0\nb,1\nc,2\n", "line 2.*'0'.*partition"),
    ],
)
def test_unknown_split_values_raise(tmp_path, text, message):
    with pytest.raises(egoview.DataError, match=message):
        index_images(tmp_path, ["a.jpg", "b.jpg", "c.jpg"], labels_csv=text)


def test_subset_column_without_split_names_is_ignored(tmp_path):
    text = "file,label,subset\na,x,indoor\nb,y,outdoor\n"
    scenes = index_images(tmp_path, ["a.jpg", "b.jpg"], labels_csv=text).scenes
    assert get_values(scenes) == {"a": ("x", ""), "b": ("y", "")}


SPLIT_FILE_LAYOUTS = {
    "tables": ("{}.csv", "file,label\n", "images/{name}.jpg,{label}\n"),
    "bare names": ("{}_labels.tsv", "file\tlabel\n", "{name}.jpg\t{label}\n"),
    "no header": ("{}.csv", "", "{name}.jpg,{label}\n"),
    "lists": ("{}.txt", "", "/home/ann/images/{name}.jpg {label}\n"),
    "nested lists": ("meta/shapes_{}.txt", "", "{name} {label}\r\n"),
}


@pytest.mark.parametrize("layout", SPLIT_FILE_LAYOUTS)
def test_split_files_define_the_splits(tmp_path, layout):
    filename, header, line = SPLIT_FILE_LAYOUTS[layout]
    expected = {}
    for split in ("train", "val", "test"):
        labels = {f"{split[:2]}{label}": label for label in "xy"}
        expected |= {f"images/{name}": (label, split) for name, label in labels.items()}
        write_files(tmp_path, [filename.format(split), *(f"images/{name}.jpg" for name in labels)])
        lines = [line.format(name=name, label=label) for name, label in labels.items()]
        (tmp_path / filename.format(split)).write_text(header + "".join(lines))
    index = build_dataset_index(tmp_path, "pictures")
    assert (get_values(index.scenes), index.skipped, index.excluded_split) == (expected, [], "")
    index = build_dataset_index(tmp_path / filename.format("train"), "pictures")
    assert (get_values(index.scenes), index.excluded_split) == (expected, "test")
    index = build_dataset_index(tmp_path / filename.format("test"), "pictures")
    assert list(get_values(index.scenes).values()) == [("x", "test"), ("y", "test")]
    assert find_held_out_split(tmp_path / filename.format("val")) == "val"


def test_unlabeled_test_table_is_skipped(tmp_path):
    index = index_images(
        tmp_path,
        ["train/a.jpg", "train/b.jpg", "test/c.jpg"],
        train_csv="file,label\na,x\nb,y\n",
        test_csv="file\nc\n",
        sample_submission_csv="file,label\nc,x\n",
    )
    assert get_values(index.scenes) == {"train/a": ("x", "train"), "train/b": ("y", "train")}
    assert [entry.file for entry in index.skipped] == ["sample_submission.csv", "test.csv"]


def test_split_tables_without_labels_combine_with_a_manifest(tmp_path):
    texts = {"train_csv": "file\na\n", "test_csv": "file\nb\n", "all_csv": "file,label\na,x\nb,y\n"}
    scenes = index_images(tmp_path, ["a.jpg", "b.jpg"], **texts).scenes
    assert get_values(scenes) == {"a": ("x", "train"), "b": ("y", "test")}


@pytest.mark.parametrize(("suffix", "header"), [("csv", "file\n"), ("txt", "")])
def test_scene_in_two_split_files_raises(tmp_path, suffix, header):
    texts = {f"{split}_{suffix}": f"{header}a.jpg\n" for split in ("train", "test")}
    with pytest.raises(egoview.DataError, match=rf"test\.{suffix}.*train\.{suffix}"):
        index_images(tmp_path, ["a.jpg"], **texts)


def test_split_lists_name_instances_and_report_the_rest(tmp_path):
    names = [f"{label}/{label}{room}/x.jpg" for label in "ab" for room in "123"]
    index = index_images(tmp_path, names, train_txt="a1\nb1\nb3\nb4\n", test_txt="a2\nb/b2/\n")
    assert [scene.split for scene in index.scenes] == ["train", "test", "train", "test", "train"]
    assert [entry.file for entry in index.skipped] == ["b4", "a/a3/x.jpg"]


def test_split_files_apply_to_recordings(tmp_path):
    texts = {"train_csv": "file,label\na.mp4,x\n", "test_csv": "file,label\nb.mp4,y\n"}
    scenes = label_videos(tmp_path, ["a", "b"], **texts)
    assert get_values(scenes) == {"a": ("x", "train"), "b": ("y", "test")}


@pytest.mark.parametrize(
    "spelling",
    [
        "tea\xa0room",
        "tea\troom",
        " Tea  room",
        "tea \u200broom\ufeff",
        "tea room\x07",
        "\uff54ea room",
    ],
)
def test_label_spacing_makes_no_new_class(spelling):
    assert normalize_labels([spelling, "tea room", "tea room"]) == ["tea room"] * 3
    assert match_classes(["hall", "tea room"], [spelling]) == [1]


@pytest.mark.parametrize(
    "cell", ["N/A", "NA", "n.a.", "null", "NaN", "#N/A", "<NA>", "-", "\u200b"]
)
def test_missing_value_is_no_label(cell):
    assert normalize_labels(["cat", "dog", cell]) == ["cat", "dog", ""]


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "01", "1.1", "1.10", "10"],
        ["none", "a", "b"],
        ["+", "-"],
        ["NA", "SA", "EU", "AS", "AF"],
    ],
)
def test_distinct_labels_stay_distinct(cells):
    assert normalize_labels(cells) == cells


def test_integer_saved_as_float_makes_no_new_class():
    assert normalize_labels(["1.0", "1.0", "1", "1,00"]) == ["1"] * 4


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_manifest_with_nul_characters_raises(tmp_path, encoding):
    (tmp_path / "labels.csv").write_text("file,label\na.jpg,x\n", encoding)
    with pytest.raises(egoview.DataError, match=r"labels\.csv.*Save the file as UTF-8"):
        index_images(tmp_path, ["a.jpg"])


def test_unused_metadata_is_listed_as_skipped(tmp_path):
    unused_names = ["a/poses.json", "broken.xlsx", "notes.csv", "train.txt"]
    boxes = [f"boxes/{number:02}.xml" for number in range(30)]
    ignored_names = ["README.txt", "LICENSE.txt", "~$broken.xlsx", "a/Thumbs.db"]
    index = index_images(tmp_path, ["a/x.jpg", "b/x.jpg", *unused_names, *boxes, *ignored_names])
    assert sorted(entry.file for entry in index.skipped) == sorted([*unused_names, boxes[0]])


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.text('ab./\\ ,;"\t\n\0é1', max_size=12), min_size=2, max_size=2))
def test_corrupt_split_lists_give_scenes_or_data_error(tmp_path_factory, texts):
    root = Path(tmp_path_factory.mktemp("lists"))
    write_files(root, ["a/a.jpg", "b/1.jpg"], train_txt=texts[0], test_txt=texts[1])
    for path in (root, root / "test.txt"):
        try:
            assert build_dataset_index(path, "pictures").scenes
        except egoview.DataError:
            continue


@pytest.mark.parametrize("kind", ["panoramas", "pictures", "recordings"])
def test_opened_split_file_gives_only_its_own_scenes(tmp_path, write_noise_image, kind):
    suffix = ".mp4" if kind == "recordings" else ".png"
    for split, numbers in (("train", range(10)), ("test", range(10, 13))):
        for number in numbers:
            path = tmp_path / f"p{37 * number}{suffix}"
            if kind == "recordings":
                frames = np.random.default_rng(number).integers(0, 256, (2, 16, 16, 3), np.uint8)
                write_video(path, frames, (16, 16), 10)
            else:
                write_noise_image(path)
        rows = [f"p{37 * number}{suffix},{'ab'[number % 2]}\n" for number in numbers]
        (tmp_path / f"{split}.csv").write_text("file,label\n" + "".join(rows))

    def count_scenes(filename, split):
        if kind == "panoramas":
            return len(egoview.open_world(tmp_path / filename, split))
        clip_kind = kind if kind == "pictures" else None
        return len(egoview.open_clips(tmp_path / filename, split, kind=clip_kind, size=16))

    assert count_scenes("train.csv", "all") == 10
    assert count_scenes("train.csv", "train") + count_scenes("train.csv", "val") == 10
    assert [count_scenes(name, "test") for name in ("", "train.csv", "test.csv")] == [3] * 3


@pytest.mark.parametrize("cameras", [("cam_a", "cam_b"), ("camera1", "left_cam", "cam_left_wrist")])
def test_camera_directories_are_not_classes(tmp_path, cameras):
    objects = ("cup1", "cup2", "pear1", "pear2")
    names = [
        f"{camera}/{name}_00{view}.png" for camera, name, view in product(cameras, objects, "01")
    ]
    write_files(tmp_path, names)
    scenes = build_dataset_index(tmp_path, "views").scenes
    assert {scene.label for scene in scenes} == {"cup", "pear"}
    assert sorted(map(sorted, get_groups(scenes))) == [
        sorted(f"{camera}/{name}" for camera in cameras) for name in objects
    ]


@pytest.mark.parametrize(
    "classes",
    [
        ("film_camera", "web_cam"),
        ("development", "farm", "forest"),
        ("admin", "dev", "sales"),
        ("ball", "doll", "train_set"),
    ],
)
def test_class_that_resembles_camera_or_split_is_kept(tmp_path, classes):
    scenes = index_images(tmp_path, [f"{name}/0.png" for name in classes]).scenes
    assert get_values(scenes) == {f"{name}/0": (name, "") for name in classes}


def test_dev_directory_above_same_classes_is_split(tmp_path):
    scenes = index_images(tmp_path, ["cat/0.png", "dog/0.png", "dev/cat/1.png"]).scenes
    assert get_values(scenes)["dev/cat/1"] == ("cat", "val")


def test_manifests_in_split_directories_are_read(tmp_path):
    write_files(tmp_path, ["train/0.png", "train/1.png", "eval/0.png", "eval/1.png"])
    (tmp_path / "train/metadata.csv").write_text("file_name,label\n0.png,cat\n1.png,dog\n")
    (tmp_path / "eval/labels.csv").write_text("file,label\neval/0.png,dog\neval/1.png,cat\n")
    index = index_images(tmp_path)
    assert not index.skipped
    assert get_values(index.scenes) == {
        "train/0": ("cat", "train"),
        "train/1": ("dog", "train"),
        "eval/0": ("dog", "test"),
        "eval/1": ("cat", "test"),
    }


@pytest.mark.parametrize("rows", ["cat/0.png,ear\ncat/0.png,paw", "missing.png,ear"])
def test_other_table_in_split_directory_is_named_as_unused(tmp_path, rows):
    write_files(tmp_path, ["train/cat/0.png", "train/dog/0.png"])
    (tmp_path / "train/boxes.csv").write_text(f"filename,class\n{rows}\n")
    index = index_images(tmp_path)
    assert [scene.label for scene in index.scenes] == ["cat", "dog"]
    assert [entry.file for entry in index.skipped] == ["train/boxes.csv"]


def test_only_instance_of_class_is_one_group(tmp_path):
    rooms = ("attic/r1", "bath/r1", "bath/r2", "hall/r1", "hall/r2")
    names = [f"house/{room}/{shot}.png" for room in (*rooms, "yard") for shot in "xy"]
    groups = get_groups(index_images(tmp_path, names).scenes)
    assert groups == [[f"house/{room}/x", f"house/{room}/y"] for room in rooms]


@pytest.mark.parametrize("rare_subject", range(5))
def test_group_that_spans_classes_leaves_each_class_in_train(rare_subject):
    subjects = [*"0123401234", str(rare_subject)]
    splits = assign_splits(subjects, [*"aaaaabbbbb", "rare"])
    assert splits[-1] == "train"
    assert set(splits) == {"train", "val", "test"}
