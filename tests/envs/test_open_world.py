import copy
import os
import pickle
import shutil

import numpy as np
import pytest
import trimesh

import egoview
from egoview.envs.formats import filesystem
from egoview.envs.worlds.options import DataOptions
from egoview.envs.worlds.registry import BUILT_IN_NAMES, get_built_in_version

MANIFEST = "file,label,split\nin/a.png,café,train\nin/b.png,NA,train\nin/c.png,café,test\n"


def write_box_mesh(path):
    """Write a box whose size depends on `path`, so that files are not duplicates."""
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.creation.box((1, 2, 3 + sum(str(path).encode()) / 1000)).export(path)


def get_labels_by_name(world):
    return {
        name: world.classes[label] if label >= 0 else None
        for name, label in zip(world.names, world.labels, strict=True)
    }


@pytest.mark.parametrize(
    "layout", ["{split}/{label}", "{label}/{split}", "set/{split}/{label}/day"]
)
def test_open_world_infers_labels_and_splits_from_directories(tmp_path, write_noise_image, layout):
    for split, count in (("Train", 10), ("test", 2)):
        for label in ("hall", "yard"):
            for index in range(count):
                write_noise_image(
                    tmp_path / layout.format(split=split, label=label) / f"{index}.JPG"
                )
    for split, count in (("train", 18), ("val", 2), ("test", 4), ("all", 24)):
        world = egoview.open_world(tmp_path, split)
        assert (len(world), world.classes) == (count, ["hall", "yard"])
        assert all(label in name for name, label in get_labels_by_name(world).items())
    assert all("test" in name for name in egoview.open_world(tmp_path, "test").names)


def test_train_split_excludes_duplicates_of_test_scenes(tmp_path, write_noise_image):
    for name in ("train/a/1", "train/b/2", "test/a/3"):
        write_noise_image(tmp_path / f"{name}.png")
    shutil.copy(tmp_path / "test/a/3.png", tmp_path / "train/b/4.png")
    assert egoview.open_world(tmp_path, "train").names == ["train/a/1", "train/b/2"]
    test_world = egoview.open_world(tmp_path, "test")
    assert (test_world.names, test_world.classes) == (["test/a/3"], ["a", "b"])


def test_splits_are_independent_of_the_dataset_path(hint_panorama_directory, tmp_path):
    copied_directory = shutil.copytree(hint_panorama_directory, tmp_path / "copy")
    expected = egoview.open_world(hint_panorama_directory, "test").names
    assert egoview.open_world(copied_directory, "test").names == expected


def test_split_renders_the_same_scenes_as_the_full_world(hint_panorama_directory):
    full_world = egoview.open_world(hint_panorama_directory)
    test_world = egoview.open_world(hint_panorama_directory, "test")
    poses = np.zeros((len(test_world), 2))
    expected = full_world.render([full_world.names.index(name) for name in test_world.names], poses)
    np.testing.assert_array_equal(test_world.render(range(len(test_world)), poses), expected)


def test_unlabeled_scenes_are_in_natural_order(tmp_path, write_noise_image):
    for name in ("IMG_10", "IMG_9", "PANO_1", "PANO_2"):
        write_noise_image(tmp_path / f"{name}.png")
    (tmp_path / "._IMG_9.png").write_text("macOS metadata")
    write_noise_image(tmp_path / "__MACOSX" / "a.png")
    (tmp_path / "loop").symlink_to(tmp_path)
    world = egoview.open_world(tmp_path)
    assert world.names == ["IMG_9", "IMG_10", "PANO_1", "PANO_2"]
    assert (world.classes, world.labels.tolist(), world.skipped) == ([], [-1] * 4, [])


@pytest.mark.parametrize(
    "filenames",
    [
        ["model.obj", "model_collision_0.obj", "model_collision_1.obj"],
        ["meshes/model.obj", "collision/0.stl", "collision/1.stl"],
        ["google_16k/textured.obj", "google_16k/nontextured.stl", "google_16k/textured_vhacd.obj"],
        ["thing.obj", "hull_0.obj"],
    ],
)
def test_scan_directory_is_one_scene(tmp_path, filenames):
    for directory in ("fruit/apple", "fruit/pear", "tool/saw"):
        for name in filenames:
            write_box_mesh(tmp_path / directory / name)
    world = egoview.open_world(tmp_path)
    assert get_labels_by_name(world) == {
        "fruit/apple": "fruit",
        "fruit/pear": "fruit",
        "tool/saw": "tool",
    }
    assert sorted(entry.file for entry in world.skipped if "saw" in entry.file) == sorted(
        f"tool/saw/{name}" for name in filenames[1:]
    )


@pytest.mark.parametrize(
    "names",
    [
        ["boat/hull.obj", "boat/yacht.obj", "boat/canoe.obj", "car/van.obj"],
        ["convex/a.obj", "convex/b.obj", "concave/c.obj", "concave/d.obj"],
        ["boat/model.obj", "boat/model_2.obj", "car/model.obj", "car/model_2.obj"],
        ["boat/boat.obj", "boat/raft.obj", "car/1.obj"],
    ],
)
def test_class_directories_are_not_detected_as_scans(tmp_path, names):
    for name in names:
        write_box_mesh(tmp_path / name)
    assert get_labels_by_name(egoview.open_world(tmp_path)) == {
        name[:-4]: name.split("/")[0] for name in names
    }


@pytest.mark.parametrize(
    "text",
    [
        MANIFEST,
        MANIFEST.replace("café,test", "CAFE\u0301,test"),
        MANIFEST.replace("in/", "D:\\photos\\in\\"),
        "\ufeff" + MANIFEST.replace("\n", "\r\n").replace(",", ";").replace("/", "\\"),
        "My rooms,,\n\n"
        + MANIFEST.replace("file,label", " File , LABEL").replace("train", "Train")
        + ",,\n",
        MANIFEST.replace(",", "\t").replace("a.png", "A.PNG"),
        MANIFEST.replace("café", '"café"').replace("\n", "\r"),
    ],
)
def test_manifest_accepts_csv_dialects(tmp_path, write_noise_image, text):
    for name in "abcd":
        write_noise_image(tmp_path / "in" / f"{name}.png")
    (tmp_path / "scenes.csv").write_bytes(text.encode())
    for path in (tmp_path, tmp_path / "scenes.csv"):
        world = egoview.open_world(path)
        assert get_labels_by_name(world) == {"in/a": "café", "in/b": "NA", "in/c": "café"}
        assert world.splits.tolist() == ["train", "train", "test"]


def test_manifest_labels_scenes_by_name(tmp_path):
    for name in ("apple", "saw"):
        write_box_mesh(tmp_path / name / "textured.obj")
    (tmp_path / "labels.csv").write_text("scene,label\nsaw,tool\napple,fruit\n")
    assert get_labels_by_name(egoview.open_world(tmp_path)) == {"apple": "fruit", "saw": "tool"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"file,split\na.png,trian\n", "line 2.*'trian'"),
        (b"file,azimuth\na.png,north\n", "line 2.*'north'"),
        (b"file,azimuth,elevation\na.png,0\n", "line 2.*elevation"),
        (b"file,azimuth,elevation\na.png,0,120\n", "line 2.*-90 to 90"),
        (b"file,azimuth\na.png,22,5\n", "line 2.*3 cells"),
        (b"file,label\na.png,x\na.png,y\n", "lines 2 and 3"),
        (b"file,label\nb.png,x\n", "none of its 1 files"),
        (b"file,label\n", "no rows"),
        (b"file,label,azimuth (rad)\na.png,x,1\n", "line 1.*in degrees"),
        (b"a.png,x\n", "no header"),
        ("file,label\na.png,é\n".encode("cp1252"), "line 2.*UTF-8"),
        (b'file,label\na.png,"x\nb.png,y\n', "line 2.*never closed"),
    ],
)
def test_invalid_manifest_error_names_the_line(tmp_path, write_noise_image, data, message):
    write_noise_image(tmp_path / "a.png")
    (tmp_path / "list.csv").write_bytes(data)
    with pytest.raises(egoview.DataError, match=f"list.csv.*{message}"):
        egoview.open_world(tmp_path / "list.csv")


def test_unreadable_files_are_skipped_and_reported(tmp_path, write_noise_image, save_image, caplog):
    for index in range(6):
        write_noise_image(tmp_path / "a" / f"{index}.jpg", (64, 128))
    (tmp_path / "a" / "1.jpg").write_bytes((tmp_path / "a" / "1.jpg").read_bytes()[:2000])
    (tmp_path / "a" / "gone.jpg").symlink_to("nowhere")
    write_noise_image(tmp_path / "b" / "square.png", (20, 20))
    y, x = np.mgrid[:64, :128] + 0.5
    save_image(tmp_path / "b" / "fisheye.png", 200 * (np.hypot(x % 64 - 32, y - 32) < 32))
    world = egoview.open_world(tmp_path)
    reasons = {entry.file: entry.reason for entry in world.skipped}
    assert sorted(reasons) == ["a/1.jpg", "a/gone.jpg", "b/fisheye.png", "b/square.png"]
    assert "20 x 20" in reasons["b/square.png"] and "fisheye" in reasons["b/fisheye.png"]
    assert world.names == ["a/0", "a/2", "a/3", "a/4", "a/5"]
    assert "Skipped 4" in caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "found no files. Expected equirectangular"),
        (["notes.txt"], r"1 file \(1 .txt\). Expected"),
        (
            ["cat/img_001.png", "cat/img_002.png", "dog/img_001.png"],
            "30 x 20, which is not a panorama",
        ),
    ],
)
def test_unrecognized_directory_error_describes_its_files(
    tmp_path, write_noise_image, names, message
):
    for name in names:
        if name.endswith("png"):
            write_noise_image(tmp_path / name, (20, 30))
        else:
            (tmp_path / name).touch()
    with pytest.raises(egoview.DataError, match=message):
        egoview.open_world(tmp_path)


def test_modified_file_with_same_size_and_mtime_is_decoded_again(tmp_path, save_image, monkeypatch):
    monkeypatch.setattr(filesystem, "MIN_STABLE_AGE_NS", -(10**18))
    for gray in (10, 200):
        path = save_image(tmp_path / "a.bmp", np.full((16, 32, 3), gray))
        os.utime(path, (1, 1))
        assert (egoview.open_world(tmp_path).render([0], [(0, 0)]) == gray).all()


def test_file_modified_after_opening_is_not_cached(tmp_path, write_noise_image):
    world = egoview.open_world(write_noise_image(tmp_path / "a.png"))
    write_noise_image(tmp_path / "a.png")
    with pytest.raises(egoview.DataError, match=r"a.png: has changed"):
        world.render([0], [(0, 0)], 256)


def test_world_is_copied_and_pickled_without_its_pixels(
    hint_panorama_directory, view_set_directory
):
    for data in (hint_panorama_directory, view_set_directory, "toys"):
        world = egoview.open_world(data, "val")
        expected = world.render([1], [(30, 20)])
        pickled = pickle.dumps(world)
        assert len(pickled) < 1000 + 2000 * world.scene_index.total_scene_count
        assert copy.deepcopy(world) is world
        np.testing.assert_array_equal(pickle.loads(pickled).render([1], [(30, 20)]), expected)


def test_class_directory_with_one_mesh_is_not_a_scan(tmp_path):
    for name in (
        "train/boat/0",
        "train/boat/1",
        "train/car/0",
        "train/car/1",
        "test/boat/0",
        "test/car/0",
    ):
        write_box_mesh(tmp_path / f"{name}.obj")
    write_box_mesh(tmp_path / "train/car/0_collision.obj")
    assert get_labels_by_name(egoview.open_world(tmp_path, "test")) == {
        "test/boat/0": "boat",
        "test/car/0": "car",
    }
    assert len(egoview.open_world(tmp_path)) == 6


def test_images_of_one_scene_stay_in_one_split(tmp_path, write_noise_image):
    rows = []
    for index in range(60):
        path = write_noise_image(tmp_path / f"{index}.png")
        rows.append(f"{path.name},room {index // 3},{index // 30}")
    (tmp_path / "scenes.csv").write_text("\n".join(["file,scene,label", *rows]))
    splits = egoview.open_world(tmp_path).splits.reshape(20, 3)
    assert (splits == splits[:, :1]).all()
    assert set(splits[:, 0]) == {"train", "val", "test"}


def test_unsupported_formats_are_listed_as_skipped(tmp_path, write_noise_image):
    write_noise_image(tmp_path / "a.png")
    (tmp_path / "b.HEIC").touch()
    (tmp_path / "README.txt").touch()
    assert [entry.file for entry in egoview.open_world(tmp_path).skipped] == ["b.HEIC"]


def test_render_raises_after_the_cache_is_deleted(tmp_path, write_noise_image):
    world = egoview.open_world(write_noise_image(tmp_path / "a.png"))
    world.render([0], [(0, 0)], 16)
    shutil.rmtree(world.scene_renderer.assets.store.path)
    with pytest.raises(ValueError, match="cleared"):
        world.render([0], [(0, 0)], 256)


def test_find_referenced_file_scans_a_directory_once(tmp_path, monkeypatch):
    monkeypatch.setattr(filesystem, "MIN_STABLE_AGE_NS", -(10**9))
    (tmp_path / "Wood.png").touch()
    scandir, scanned_paths = os.scandir, []
    monkeypatch.setattr(os, "scandir", lambda path: scanned_paths.append(path) or scandir(path))
    for index in range(9):
        assert filesystem.find_referenced_file(tmp_path, f"{index}.mtl") is None
    assert filesystem.find_referenced_file(tmp_path, "wood.PNG").samefile(tmp_path / "Wood.png")
    assert len(scanned_paths) == 1


@pytest.fixture
def inspect_with_manifest(tmp_path, write_noise_image):
    """A function that writes a manifest for ten numbered panoramas, and inspects the dataset."""
    for index in range(10):
        write_noise_image(tmp_path / f"R00{index}.JPG")

    def write_and_inspect(header, filename_pattern):
        rows = (f"{filename_pattern.format(index)},{'ab'[index % 2]}" for index in range(10))
        (tmp_path / "labels.csv").write_text("\n".join([header, *rows]))
        return egoview.inspect(tmp_path)

    return write_and_inspect


def test_manifest_may_omit_suffixes_and_its_errors_do_not_fall_back_to_video(inspect_with_manifest):
    summary = inspect_with_manifest("file,label", "r00{}")
    assert (summary["kind"], summary["classes"], summary["scenes"]) == ("panoramas", ["a", "b"], 10)
    with pytest.raises(egoview.DataError, match="none of its 10 files"):
        inspect_with_manifest("file,label", "other{}.jpg")


@pytest.mark.parametrize("header", ["file,category", "Filename,Room type", "file,scene"])
def test_csv_without_labels_is_listed_as_skipped(inspect_with_manifest, header):
    summary = inspect_with_manifest(header, "R00{}.JPG")
    assert [entry["file"] for entry in summary["skipped"]] == ["labels.csv"]


def test_duplicate_image_with_conflicting_labels_logs_a_warning(
    tmp_path, write_noise_image, caplog
):
    write_noise_image(tmp_path / "a/1.png")
    write_noise_image(tmp_path / "b/2.png")
    (tmp_path / "b/1.png").write_bytes((tmp_path / "a/1.png").read_bytes())
    egoview.open_world(tmp_path)
    assert "different labels: a/1 and b/1\n" in caplog.text


def test_missing_path_error_lists_the_built_in_worlds(tmp_path):
    with pytest.raises(egoview.DataError, match=r"no such file.*\(toys, rooms, room-panoramas\)"):
        egoview.open_world(tmp_path / "missing")


@pytest.mark.parametrize("name", BUILT_IN_NAMES)
def test_built_in_world_is_reopened_from_its_source(name):
    world = egoview.open_world(name)
    assert world.version == get_built_in_version(name)
    assert egoview.open_world(**world.source).hashes == world.hashes


def test_data_options_keywords_omit_defaults_and_open_the_world():
    assert DataOptions().get_data_keywords() == {}
    keywords = DataOptions(count=3, fps=10).get_data_keywords()
    assert keywords == {"count": 3, "fps": 10}
    assert len(egoview.open_world("rooms", **keywords)) == 3
