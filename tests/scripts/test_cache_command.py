"""`egoview cache`."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import egoview
from egoview.core.cache.blob_store import DATA_FILENAME, BlobStore
from egoview.core.cache.directories import CacheDirectory
from egoview.core.cache.row_cache import RowCache
from egoview.core.cache.usage_lock import MARKER_FILENAME
from egoview.core.hashing import compute_hash
from egoview.core.jit import compile_kernel
from egoview.scripts.cli import main


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("EGOVIEW_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def datasets(tmp_path, write_noise_image):
    """A directory with two view sets, "first" and "second"."""
    for name in ("first", "second"):
        for azimuth in range(0, 360, 90):
            write_noise_image(tmp_path / "sets" / name / f"obj1__{azimuth}.png", (16, 16))
    return tmp_path / "sets"


def list_files(directory):
    return {path for path in directory.rglob("*") if path.is_file()}


def clear_caches():
    """Clear all caches, and return for each whether it was deleted."""
    return [info["cleared"] for info in egoview.cache(clear=True)["caches"]]


@contextmanager
def pause_subprocess(code, *arguments):
    """Run `code` until it prints "ready". After the block, send it a line and expect "done"."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process
            assert process.communicate(b"\n", timeout=120)[0] == b"done\n"
        finally:
            process.kill()


def test_cache_lists_datasets_and_disk_usage(cache_root, datasets, capsys):
    world = egoview.open_world(datasets / "first")
    row_cache = RowCache((1000, 10**5), np.uint8, compute_hash("rows"), "rows", world.title)
    row_cache.get_rows(np.arange(10), lambda positions: np.ones((len(positions), 10**5)))
    del row_cache
    main(["cache", "--json"])
    report = json.loads(capsys.readouterr().out)
    caches = {info["kind"]: info for info in report["caches"]}
    assert list(report) == ["folder", "caches", "bytes", "cleared_bytes"]
    assert report["folder"] == str(cache_root)
    assert report["cleared_bytes"] is None
    assert caches["frames"]["data"] == caches["tables"]["data"] == [str(datasets / "first")]
    assert caches["frames"]["in_use"]
    assert not caches["tables"]["in_use"]
    assert 10**6 <= caches["tables"]["bytes"] < 10**7
    main(["cache", str(datasets), "--clear"])
    output = capsys.readouterr().out
    for expected in ("in use", "Kept", str(datasets / "first")):
        assert expected in output


def test_clear_selects_by_dataset_or_kind(cache_root, datasets):
    def list_caches():
        return {(info["kind"], Path(*info["data"]).name) for info in egoview.cache()["caches"]}

    for name in ("first", "second"):
        egoview.inspect(datasets / name)
    BlobStore("toys", 0)
    second_caches = {(kind, "second") for kind in ("frames", "digests", "sheets")}
    (datasets / "first").rename(datasets / "moved")
    assert egoview.cache(datasets / "first", clear=True)["cleared_bytes"] > 0
    assert list_caches() == second_caches | {("toys", "toys")}
    egoview.cache("toys", clear=True)
    egoview.cache(kind="sheets", clear=True)
    assert list_caches() == second_caches - {("sheets", "second")}
    egoview.cache(clear=True)
    assert not list(cache_root.glob("*/*"))
    for invalid_arguments in ({"kind": ".."}, {"data": ""}):
        with pytest.raises(egoview.EgoviewError, match="must be"):
            egoview.cache(clear=True, **invalid_arguments)


def test_clear_keeps_user_files_and_follows_no_symlink(cache_root, datasets, tmp_path):
    egoview.open_world(datasets / "first")
    (store_directory,) = cache_root.glob("frames/*")
    key, outside = compute_hash("the user's"), tmp_path / "outside"
    user_files = [
        cache_root / "notes.txt",
        cache_root / "frames" / "0001.png",
        cache_root / "frames" / key / "index",
        cache_root / "tables" / key,
        store_directory / "mine",
        store_directory / "nested" / DATA_FILENAME,
        store_directory.with_suffix(".txt"),
        outside / key / DATA_FILENAME,
        outside / DATA_FILENAME,
    ]
    for path in user_files:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    marker = (store_directory / MARKER_FILENAME).read_bytes()
    for directory in (outside, outside / key):
        (directory / MARKER_FILENAME).write_bytes(marker)
    (cache_root / "meshes").symlink_to(outside)
    (cache_root / "rooms").mkdir()
    (cache_root / "rooms" / key).symlink_to(outside)
    egoview.cache(clear=True)
    assert not (store_directory / DATA_FILENAME).exists()
    assert all(path.read_text() == "mine" for path in user_files)


def test_cache_command_creates_no_directory_and_imports_no_heavy_library(cache_root):
    code = "from egoview.scripts.cli import main; main(['cache', '--clear']); import sys;"
    code += "assert not {'torch', 'numba', 'cv2', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not cache_root.exists()


OPEN_ENVIRONMENT = """
import sys, egoview, gymnasium as gym
import egoview.envs.rendering.panorama  # Opens the kernel cache without loading a kernel.

def render_images(world, env):
    env.reset(seed=0)
    return [world.render([0], [(10, 20)], 200).tobytes(), env.step([3, 0])[0]["image"].tobytes()]

def open_world_and_env():
    world = egoview.open_world(sys.argv[1])
    return world, gym.make("egoview/PanoramaRecognition-v0", world=world, size=8)

opened_before_clear = open_world_and_env()
print("ready", flush=True)
input()
assert render_images(*opened_before_clear) == render_images(*open_world_and_env())
print("done")
"""


def test_open_environment_builds_new_assets_and_kernels_after_clear(
    cache_root, hint_panorama_directory
):
    with pause_subprocess(OPEN_ENVIRONMENT, hint_panorama_directory):
        caches = egoview.cache(clear=True)["caches"]
        remaining_kinds = {info["kind"] for info in caches if not info["cleared"]}
        assert remaining_kinds == {"panoramas", "tables", "kernels"}
    assert list(cache_root.glob("kernels/*/*.nbc"))
    egoview.cache(clear=True)
    assert not list_files(cache_root)


COPY_WORLD = """
import os, pickle, sys, egoview

world = egoview.open_world(sys.argv[1])
expected = world.render([0], [(0, 0)])
if sys.argv[2] == "pickle":
    world = pickle.loads(pickle.dumps(world))
    print("ready", flush=True)
elif os.fork():
    del world
    print("ready", flush=True)
    sys.exit(os.wait()[1])
input()
assert (world.render([0], [(0, 0)]) == expected).all() and world.render([0], [(0, 0)], 9).any()
print("done")
"""


@pytest.mark.parametrize("copy_method", ["pickle", "fork"])
def test_world_copy_keeps_cache_in_use_after_original_is_deleted(cache_root, datasets, copy_method):
    with pause_subprocess(COPY_WORLD, datasets / "first", copy_method):
        (frames,) = egoview.cache(kind="frames", clear=True)["caches"]
        assert frames["in_use"]
        assert not frames["cleared"]


BUILD_STORE = """
import numpy as np
from egoview.core.cache.blob_store import BlobStore

def build_blobs(position):
    if position == 5:
        print("ready", flush=True)
        input()
    return {str(position): np.full(3, position, np.uint32)}

store, keys = BlobStore("toys", "building"), [str(position) for position in range(9)]
store.add_missing(keys, build_blobs, "items")
assert [store.buffer[store.spans[key].start] for key in keys] == list(range(9))
print("done")
"""


def test_cache_being_built_is_in_use_until_its_process_exits_or_is_killed(cache_root):
    with pause_subprocess(BUILD_STORE):
        assert clear_caches() == [False]
    assert clear_caches() == [True]
    with pytest.raises(InterruptedError), pause_subprocess(BUILD_STORE) as process:
        process.kill()
        raise InterruptedError
    assert clear_caches() == [True]


def test_opening_cache_succeeds_during_concurrent_clearing(cache_root, datasets):
    code = "import egoview, select; print('ready', flush=True)\n"
    code += "while not select.select([0], [], [], 0)[0]: egoview.cache(clear=True)\nprint('done')"
    expected = egoview.open_world(datasets / "first").render([0], [(90, 0)])
    with pause_subprocess(code):
        for _ in range(60):
            assert (egoview.open_world(datasets / "first").render([0], [(90, 0)]) == expected).all()
            assert RowCache((4, 2), np.uint8, compute_hash("raced"), "rows").rows.shape == (4, 2)


def test_cache_directory_is_in_use_while_object_lives(cache_root):
    directory = CacheDirectory("sheets", "key")
    directory.register_file("sheet.png").touch()
    assert clear_caches() == [False]
    del directory
    assert clear_caches() == [True]
    assert not list_files(cache_root)


def test_kernel_directory_stays_in_use_after_kernel_is_deleted(cache_root):
    directory = Path(compile_kernel(lambda: 0).stats.cache_path)
    assert clear_caches() == [False]
    assert directory.is_dir()
