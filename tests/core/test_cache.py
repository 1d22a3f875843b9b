"""The blob store, the asset cache and the row cache."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from egoview.core.cache.asset_cache import AssetCache
from egoview.core.cache.blob_store import DATA_FILENAME, INDEX_FILENAME, BlobStore
from egoview.core.cache.row_cache import RowCache
from egoview.core.errors import DataError, UsageError


class RecordingBuilder:
    """Builds blob i as i + 1 copies of i, and records the positions that it was called with."""

    def __init__(self, keys, crash_position=None):
        self.keys = keys
        self.crash_position = crash_position
        self.calls = []

    def __call__(self, position):
        self.calls.append(position)
        if position == self.crash_position:
            raise RuntimeError("killed")
        if self.keys[position] == "unreadable":
            raise DataError("is unreadable")
        return {self.keys[position]: np.full(position + 1, position, np.uint32)}


def has_expected_blobs(store, keys):
    spans = [store.spans[key] for key in keys]
    actual = [store.buffer[span.start : span.end].tolist() for span in spans]
    return actual == [[position] * (position + 1) for position in range(len(keys))]


def test_blob_store_resumes_interrupted_build(tmp_path):
    keys = [f"k{index}" for index in range(50)]
    crashing_builder = RecordingBuilder(keys, crash_position=30)
    with pytest.raises(RuntimeError):
        BlobStore("test", str(tmp_path)).add_missing(keys, crashing_builder, "items")
    store, builder = BlobStore("test", str(tmp_path)), RecordingBuilder(keys)
    assert store.add_missing(keys, builder, "items") == {}
    assert sorted(builder.calls) == list(range(30, 50))
    assert has_expected_blobs(store, keys)


@pytest.mark.parametrize("filename", [DATA_FILENAME, INDEX_FILENAME])
def test_blob_store_truncated_at_any_byte_is_repaired_once(tmp_path, filename):
    """The blobs are rebuilt in a different order from that of their stale index lines."""
    keys, original = list("abc"), BlobStore("test", str(tmp_path))
    original.add_missing(keys, RecordingBuilder(keys), "items")
    contents = {path: path.read_bytes() for path in original.path.iterdir()}
    for length in range(len(contents[original.path / filename])):
        for path, data in contents.items():
            path.write_bytes(data[:length] if path.name == filename else data)
        store = BlobStore("test", str(tmp_path))
        store.add_missing(["c"], lambda _: RecordingBuilder(keys)(2), "items")
        for builder in (RecordingBuilder(keys), RecordingBuilder(keys)):
            store = BlobStore("test", str(tmp_path))
            store.add_missing(keys, builder, "items", verify=True)
            assert has_expected_blobs(store, keys)
        assert not builder.calls


def test_blob_store_reports_error_for_every_duplicate_key(tmp_path):
    keys = ["a", "unreadable", "b", "unreadable"]
    errors = BlobStore("test", str(tmp_path)).add_missing(keys, RecordingBuilder(keys), "items")
    assert sorted(errors) == [1, 3]


def test_blob_store_sees_blobs_added_by_another_instance(tmp_path):
    keys = list("abcdef")
    first, second = BlobStore("test", str(tmp_path)), BlobStore("test", str(tmp_path))
    builder = RecordingBuilder(keys)
    for store, key_count in ((first, 2), (second, 4), (first, 5), (second, 6), (first, 6)):
        store.add_missing(keys[:key_count], builder, "items")
        assert has_expected_blobs(store, keys[:key_count])
    assert sorted(builder.calls) == list(range(6))


def test_blob_store_builds_each_item_once_across_concurrent_processes(tmp_path):
    code = """if True:
        import pathlib, sys, time, numpy as np
        from egoview.core.cache.blob_store import BlobStore
        barrier_directory, keys = pathlib.Path(sys.argv[1]), list("abcdef")
        store = BlobStore("frames", str(barrier_directory))
        (barrier_directory / sys.argv[2]).touch()
        while len(list(barrier_directory.iterdir())) < 2:
            time.sleep(0.01)
        def build_blobs(position):
            sys.stdout.write(keys[position])
            time.sleep(0.05)
            return {keys[position]: np.full(3, position, np.uint32)}
        store.add_missing(keys, build_blobs, "items")
        assert [store.buffer[store.spans[key].start] for key in keys] == list(range(6))
    """
    command = [sys.executable, "-c", code, tmp_path]
    processes = [
        subprocess.Popen([*command, name], stdout=subprocess.PIPE, text=True) for name in "12"
    ]
    built_keys = "".join(process.communicate(timeout=60)[0] for process in processes)
    assert sorted(built_keys) == list("abcdef")
    assert [process.returncode for process in processes] == [0, 0]


def test_asset_cache_reports_errors_of_estimating_and_of_building_by_item_index(tmp_path):
    class NumberCache(AssetCache):
        def estimate_memory(self, index, variant):
            if self.hashes[index] == "bad-header":
                raise DataError("has a bad header")
            return 1

        def build_assets(self, index, variant):
            if self.hashes[index] == "bad-body":
                raise DataError("has a bad body")
            return {variant: np.full(variant, index, np.uint32)}

    hashes = ["a", "bad-header", "b", "bad-body"]
    assets = NumberCache(hashes, BlobStore("test", str(tmp_path)), "numbers")
    errors = assets.build_missing([3, 2, 1], variant=2)
    assert {index: str(error) for index, error in errors.items()} == {
        1: "has a bad header",
        3: "has a bad body",
    }
    assert [blob.tolist() for blob in assets.get_blobs(np.array([2, 0]), 2)] == [[2, 2], [0, 0]]
    with pytest.raises(DataError, match="one of the numbers: has a bad header"):
        assets.get_offsets(np.array([1]), 2)


def test_row_cache_computes_each_row_once_and_shares_it(tmp_path):
    computed_indices = []

    def get_rows(cache, indices):
        def compute_rows(positions):
            computed_indices.extend(indices[positions].tolist())
            return indices[positions, None] * [1, 10]

        return cache.get_rows(indices, compute_rows).tolist()

    assert not RowCache.exists_on_disk(str(tmp_path))
    cache = RowCache((9, 2), np.int64, str(tmp_path), "rows")
    assert RowCache.exists_on_disk(str(tmp_path))
    assert get_rows(cache, np.array([7, 2, 7])) == [[7, 70], [2, 20], [7, 70]]
    assert get_rows(pickle.loads(pickle.dumps(cache)), np.array([2, 3])) == [[2, 20], [3, 30]]
    assert computed_indices == [2, 7, 3]


def test_row_cache_larger_than_disk_is_refused(tmp_path):
    row_count = shutil.disk_usage(tmp_path).total // 1000 + 10**9
    with pytest.raises(UsageError, match="GB free"):
        RowCache((row_count, 1000), np.uint8, "huge", "rows")


def test_row_cache_computes_rows_in_bounded_chunks(monkeypatch):
    monkeypatch.setattr("egoview.core.cache.row_cache.MAX_COMPUTE_BYTES", 24)
    indices, chunk_sizes = np.array([6, 0, 3, 6, 1, 2, 5, 4]), []

    def compute_rows(positions):
        chunk_sizes.append(len(positions))
        return indices[positions, None]

    rows = RowCache((9, 1), np.int64, None, "rows").get_rows(indices, compute_rows)
    assert (rows[:, 0] == indices).all()
    assert chunk_sizes == [3, 3, 1]
