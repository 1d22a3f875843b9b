"""View grids in single files, and partial, cubemap and Radiance panoramas."""

import gzip
import struct
from itertools import product

import cv2
import h5py
import numpy as np
import py360convert
import pytest
from PIL import Image

import egoview

TEST_POSES = [(0, 0), (50, 20), (135, 80), (200, -45), (300, -88)]


def render_first_pixel(world, scene_index, pose):
    return world.render([scene_index], [pose], 4)[0, 0, 0].tolist()


def write_small_norb(directory, split_name, instances, compress=False):
    """Write smallNORB's three files, with pixel values that encode each image's parameters."""
    rows = np.array(list(product(range(5), instances, (0, 8), (0, 2, 34), (0, 1))), "<i4")
    class_index, instance, elevation, azimuth, lighting = rows.T
    intensities = np.c_[50 * class_index + azimuth + elevation + 5 * lighting, instance]
    images = intensities.astype("u1")[:, :, None, None].repeat(4, 2).repeat(4, 3)
    images[:, 0, 3, 3] = instance
    for file_type, array in (("dat", images), ("cat", class_index), ("info", rows[:, 1:])):
        dimensions = [*array.shape, 1, 1][: max(array.ndim, 3)]
        magic = 0x1E3D4C55 if file_type == "dat" else 0x1E3D4C54
        header = struct.pack(f"<{2 + len(dimensions)}i", magic, array.ndim, *dimensions)
        data = header + array.tobytes()
        filename = f"smallnorb-5x46789-{split_name}-{file_type}.mat"
        if compress:
            (directory / f"{filename}.gz").write_bytes(gzip.compress(data))
        else:
            (directory / filename).write_bytes(data)


def test_small_norb_gives_splits_and_poses_and_rejects_truncation(tmp_path):
    write_small_norb(tmp_path, "training", (4, 6, 7))
    write_small_norb(tmp_path, "testing", (0,), compress=True)
    test, train, val = (egoview.open_world(tmp_path, split) for split in ("test", "train", "val"))
    assert test.classes == ["airplane", "animal", "car", "human", "truck"]
    assert (len(test), len(train), len(val)) == (10, 20, 10)
    train_objects = {name.split(",")[0] for name in train.names}
    assert train_objects.isdisjoint(name.split(",")[0] for name in val.names)
    scene_index = test.names.index("truck 0, light 1")
    assert render_first_pixel(test, scene_index, (340, 70)) == [150 + 34 + 8 + 5] * 3
    path = tmp_path / "smallnorb-5x46789-training-dat.mat"
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(egoview.DataError, match=r"training-dat\.mat.*shorter than its header"):
        egoview.open_world(path)


def make_view_grid(scene_count=6):
    """Return views whose RGB values are 10 times their scene, elevation and azimuth indices."""
    views = np.zeros((scene_count, 3, 4, 3, 4, 4), np.uint8)
    for channel, indices in enumerate(np.indices((scene_count, 3, 4))):
        views[:, :, :, channel] = 10 * indices[..., None, None]
    return views


@pytest.mark.parametrize("suffix", [".npz", ".H5"])
@pytest.mark.parametrize("scale", [np.uint8(1), 1 / 255, 1.0])
def test_view_grid_gives_labels_and_default_poses(tmp_path, suffix, scale):
    path = tmp_path / f"a{suffix}"
    arrays = {
        "ims": make_view_grid() * scale,
        "labels": np.arange(6) % 2,
        "classes": np.array([b"x", b"y"]),
    }
    if suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    world = egoview.open_world(path)
    assert (world.kind, world.classes, world.labels.tolist()) == ("views", ["x", "y"], [0, 1] * 3)
    assert render_first_pixel(world, 5, (270, 30)) == [50, 20, 30]
    assert render_first_pixel(world, 1, (90, -30)) == [10, 0, 10]


def test_view_grid_keeps_large_float_labels_distinct(tmp_path):
    np.savez(tmp_path / "a.npz", x=make_view_grid(2), labels=[3001627.0, 3001628.0])
    assert egoview.open_world(tmp_path).classes == ["3001627", "3001628"]


def test_view_grids_take_splits_from_filenames_and_exclude_duplicates(tmp_path):
    views = make_view_grid()
    np.savez(tmp_path / "train.npz", x=views[:4], labels=[0, 0, 1, 1], elevations=[60, 0, -10])
    np.savez(tmp_path / "test.npz", x=views[3:], labels=[1, 0, 1], elevations=[60, 0, -10])
    world = egoview.open_world(tmp_path)
    assert world.splits.tolist() == ["test"] * 3 + ["train"] * 3 + ["twin"]
    assert render_first_pixel(world, 0, (0, 60)) == [30, 0, 0]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": make_view_grid()[0]}, "scenes, elevations, azimuths"),
        ({"x": make_view_grid(), "labels": [1]}, "1 labels"),
        ({"x": make_view_grid() - 1.0}, "values from -1"),
        ({"x": make_view_grid(), "labels": np.array([{}] * 6)}, "cannot be read"),
    ],
)
def test_invalid_view_grid_raises(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(egoview.DataError, match=f"a.npz.*{message}"):
        egoview.open_world(tmp_path)


@pytest.fixture
def direction_panorama(make_pixel_directions):
    """An equirectangular image whose colors encode each pixel's direction."""
    return (127.5 + 127 * make_pixel_directions(256)).astype(np.uint8)


@pytest.fixture
def render_reference(tmp_path, save_image, direction_panorama):
    """A function that renders poses in `direction_panorama`."""
    world = egoview.open_world(save_image(tmp_path / "reference" / "a.png", direction_panorama))
    return lambda poses: world.render([0] * len(poses), poses, 16).astype(int)


@pytest.mark.parametrize(
    "face_names",
    [
        "hall_front hall_right hall_back hall_left hall_up hall_down",
        "posz posx negz negx posy negy",
        "F R B L U D",
        "cube0 cube1 cube2 cube3 cube4 cube5",
    ],
)
def test_cubemap_from_py360convert_matches_source_panorama(
    tmp_path, save_image, direction_panorama, render_reference, face_names
):
    faces = py360convert.e2c(direction_panorama, 64, cube_format="list")
    for name, face in zip(face_names.split(), faces, strict=True):
        save_image(tmp_path / "faces" / f"{name}.png", face)
    world = egoview.open_world(tmp_path / "faces")
    assert (world.kind, len(world)) == ("panoramas", 1)
    assert np.abs(world.render([0] * 5, TEST_POSES, 16) - render_reference(TEST_POSES)).max() <= 4


@pytest.mark.parametrize("tag_template", ['GPano:{0}="{1}"', "<GPano:{0}>{1}</GPano:{0}>"])
def test_resized_partial_panorama_is_positioned_by_gpano_tags(
    tmp_path, direction_panorama, render_reference, tag_template
):
    tags = {
        "FullPanoWidthPixels": 1024,
        "CroppedAreaLeftPixels": 448,
        "CroppedAreaTopPixels": 64,
        "CroppedAreaImageWidthPixels": 400,
        "CroppedAreaImageHeightPixels": 256,
    }
    xmp = " ".join(tag_template.format(name, value) for name, value in tags.items()).encode()
    path = tmp_path / "a.jpg"
    Image.fromarray(direction_panorama[16:80, 112:212]).save(path, xmp=xmp, quality=98)
    inside_view, outside_view = egoview.open_world(path).render([0, 0], [(50, 20), (230, 0)], 16)
    assert np.abs(inside_view - render_reference([(50, 20)])[0]).max() <= 4
    assert not outside_view.any()


def test_radiance_tone_mapping_is_independent_of_exposure(tmp_path):
    linear_bgr = np.ones((32, 64, 3), np.float32)
    linear_bgr[12:20, 28:36] = [0, 0, 3]
    for filename, gain in (("dim.hdr", 1 / 64), ("bright.HDR", 512)):
        (tmp_path / filename).write_bytes(cv2.imencode(".hdr", linear_bgr * gain)[1])
    world = egoview.open_world(tmp_path)
    bright_view, dim_view, gray_view = world.render([0, 1, 0], [(0, 0), (0, 0), (180, 0)], 4, 10)
    assert (bright_view == dim_view).all()
    red, _, blue = bright_view[0, 0]
    assert red > 150
    assert blue < 10
    expected_gray = 255 * (1.055 * (0.18 / 1.18) ** (1 / 2.4) - 0.055)
    assert np.abs(gray_view.astype(int) - expected_gray).max() < 3
