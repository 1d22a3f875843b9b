"""Caches that are corrupt, or on a disk that is full or read-only."""

import errno
import os
import pickle
import re
from importlib import import_module
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import egoview
from egoview.core.cache.blob_store import DATA_FILENAME, INDEX_FILENAME, BlobStore
from egoview.core.cache.directories import get_cache_root
from egoview.core.cache.row_cache import ROWS_FILENAME, RowCache
from egoview.core.cache.usage_lock import MARKER_FILENAME
from egoview.core.jit import compile_kernel
from egoview.envs.formats.videos import write_video


def flip_bits(path):
    """Flip one bit in every 300 bytes, so that most of the file still parses."""
    data = np.fromfile(path, np.uint8)
    data[len(data) // 2 % 300 :: 300] ^= 1
    data.tofile(path)


CORRUPTIONS = {
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "bits-flipped": flip_bits,
    "deleted": Path.unlink,
}
parametrize_corruption = pytest.mark.parametrize(
    "corrupt_file", CORRUPTIONS.values(), ids=CORRUPTIONS
)


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    """An empty cache root. The kernels are imported first, so they stay in the shared cache."""
    for module in ("panorama", "rasterizer"):
        import_module(f"egoview.envs.rendering.{module}")
    monkeypatch.setenv("EGOVIEW_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module", params=["meshes", "panoramas", "views"])
def dataset(request, tmp_path_factory, write_noise_image):
    directory, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for class_name, number in product(("cup", "pear"), (1, 2)):
        class_directory = directory / class_name
        class_directory.mkdir(exist_ok=True)
        if request.param == "meshes":
            vertices = "\n".join(f"{x} {y} {z}" for x, y, z in rng.random((4, 3)))
            mesh = f"OFF\n4 2 0\n{vertices}\n3 0 1 2\n3 1 2 3\n"
            (class_directory / f"{class_name}_{number}.off").write_text(mesh)
        elif request.param == "panoramas":
            write_noise_image(class_directory / f"{number}.png")
        else:
            for azimuth in range(0, 360, 90):
                write_noise_image(class_directory / f"obj{number}__{azimuth}.png", (16, 16))
    return directory


def render_images(world):
    """Return direct renders, and observations that pass through the view cache."""
    envs = gym.make_vec("egoview/ObjectRecognition-v0", 16, world=world, size=16, grid="4x1")
    return np.r_[world.render([0, 1], [(20, 10)] * 2, 16), envs.reset(seed=0)[0]["image"]]


@parametrize_corruption
def test_world_renders_identically_after_any_cache_file_is_corrupted(
    cache_root, dataset, corrupt_file
):
    expected = render_images(egoview.open_world(dataset))
    for pattern in (DATA_FILENAME, INDEX_FILENAME, ROWS_FILENAME, "*.lock", MARKER_FILENAME):
        paths = list(cache_root.rglob(pattern))
        assert paths
        for path in paths:
            corrupt_file(path)
        np.testing.assert_array_equal(render_images(egoview.open_world(dataset)), expected)


def test_file_hash_cache_ignores_corrupt_hash(cache_root, dataset, monkeypatch):
    monkeypatch.setattr("egoview.envs.formats.filesystem.MIN_STABLE_AGE_NS", -(10**9))
    expected = egoview.open_world(dataset).hashes
    (path,) = cache_root.glob("digests/*/*.json")
    corrupted, count = re.subn(rb'\], "[0-9a-f]{4}', b'], "0000', path.read_bytes())
    assert count
    path.write_bytes(corrupted)
    assert egoview.open_world(dataset).hashes == expected


def test_corrupt_video_timestamps_are_decoded_again(cache_root, tmp_path):
    write_video(tmp_path / "a.mp4", [np.zeros((16, 16, 3), np.uint8)] * 5, (16, 16), 10)
    expected = egoview.open_clips(tmp_path / "a.mp4", "all").times
    (path,) = (cache_root / "frames").rglob(DATA_FILENAME)
    CORRUPTIONS["zeroed"](path)
    np.testing.assert_array_equal(egoview.open_clips(tmp_path / "a.mp4", "all").times, expected)


def test_unpickled_world_repairs_its_cache(cache_root, dataset):
    expected = render_images(egoview.open_world(dataset))
    (path,) = cache_root.rglob(DATA_FILENAME)
    flip_bits(path)
    world_copy = pickle.loads(pickle.dumps(egoview.open_world(dataset)))
    np.testing.assert_array_equal(render_images(world_copy), expected)


def test_row_cache_recomputes_only_corrupt_rows(cache_root):
    indices, values, computed_indices = np.arange(50)[::-1], np.arange(150).reshape(50, 3), []

    def compute_rows(positions):
        computed_indices.extend(indices[positions])
        return values[indices[positions]]

    def read_all_rows():
        return RowCache((50, 3), np.float32, "key", "rows").get_rows(indices, compute_rows)

    read_all_rows()
    (path,) = cache_root.rglob(ROWS_FILENAME)
    with path.open("r+b") as file:
        file.seek(-13, os.SEEK_END)
        file.write(b"?!")
    for _ in range(2):
        assert (read_all_rows() == values[indices]).all()
    assert computed_indices[50:] == [48, 49]


def double_number(number):
    return 2 * number


@parametrize_corruption
def test_corrupt_kernel_is_recompiled_once(cache_root, corrupt_file):
    def count_compilations():
        kernel = compile_kernel(double_number)
        assert kernel(21) == 42
        return len(kernel.stats.cache_misses)

    assert count_compilations() == 1
    for path in cache_root.rglob("*.nbc"):
        corrupt_file(path)
    assert [count_compilations(), count_compilations()] == [1, 0]


def test_row_cache_reports_full_disk_and_recovers(cache_root, monkeypatch):
    original_pwrite, write_limits = os.pwrite, [5, 5]

    def write_until_full(descriptor, data, offset):
        if not write_limits:
            raise OSError(errno.ENOSPC, "full")
        return original_pwrite(descriptor, data[: write_limits.pop()], offset)

    def read_all_rows():
        return cache.get_rows(np.arange(4), lambda positions: np.ones((len(positions), 8)))

    cache = RowCache((4, 8), np.uint8, "key", "rows")
    with monkeypatch.context() as patch, pytest.raises(egoview.EgoviewError, match="no space"):
        patch.setattr(os, "pwrite", write_until_full)
        read_all_rows()
    assert read_all_rows().all()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_blob_store_reports_full_disk_and_recovers(cache_root):
    def add_blob():
        return store.add_missing(["a"], lambda _: {"a": np.full(3, 7, np.uint32)}, "items")

    store = BlobStore("toys")
    data_path = store.path / DATA_FILENAME
    data_path.unlink()
    data_path.symlink_to("/dev/full")
    with pytest.raises(egoview.EgoviewError, match="no space"):
        add_blob()
    data_path.unlink()
    assert add_blob() == {}
    assert store.buffer.tolist() == [7] * 3


def test_unwritable_cache_root_falls_back_to_temporary_directory(cache_root, dataset, caplog):
    cache_root.touch()
    assert render_images(egoview.open_world(dataset)).any()
    assert caplog.text.count("is not writable") == 1
    assert list(get_cache_root().glob("tables/*"))
    assert os.environ["EGOVIEW_CACHE"] == str(cache_root)
