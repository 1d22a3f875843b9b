"""The memory budget."""

import pickle
import threading
import time
import tracemalloc
from contextlib import closing

import numpy as np
import pytest

import egoview
from egoview.core.cache.row_cache import RowCache
from egoview.core.data.frames import Frames
from egoview.core.errors import UsageError
from egoview.core.runtime import memory_budget
from egoview.core.runtime.memory_budget import get_memory_budget, map_with_memory_budget

THREAD_COUNT = 8
MB = 10**6


@pytest.fixture
def set_budget(monkeypatch):
    """A function that sets the budget in MB, with many threads and no other test's arrays."""
    monkeypatch.setattr(memory_budget, "get_thread_count", lambda: THREAD_COUNT)
    monkeypatch.setattr(memory_budget, "THREAD_OVERHEAD_BYTES", 1)
    monkeypatch.setattr(memory_budget, "_tracked_arrays", type(memory_budget._tracked_arrays)())
    return lambda megabytes: monkeypatch.setenv("EGOVIEW_MEMORY", str(megabytes / 1000))


def test_map_keeps_running_tasks_and_pending_results_within_budget(set_budget):
    set_budget(10)
    megabytes = [3, 1, 4, 25, 2, 2, 9, 1, 1, 3] * 4
    live_megabytes, snapshots = {}, []

    def allocate(index):
        live_megabytes[index] = megabytes[index]
        snapshots.append(list(live_megabytes.values()))
        return index

    def get_size(index):
        return megabytes[index] * MB

    results = map_with_memory_budget(allocate, range(40), get_size, get_size)
    for expected, index in enumerate(results):
        time.sleep(0.002)
        assert index == expected
        assert live_megabytes.pop(index)
    assert all(sum(snapshot) <= 10 or snapshot == [25] for snapshot in snapshots)


def test_map_runs_tasks_that_fit_concurrently(set_budget):
    set_budget(10)
    barrier = threading.Barrier(4, timeout=30)
    results = map_with_memory_budget(
        lambda _: barrier.wait(), range(4), lambda _: 2 * MB, lambda _: 0
    )
    assert sorted(results) == [0, 1, 2, 3]


def test_map_failure_releases_waiting_threads(set_budget):
    set_budget(1)
    initial_threads = set(threading.enumerate())
    results = map_with_memory_budget(
        lambda index: 1 / (index - 2), range(99), lambda _: MB, lambda _: 0
    )
    with pytest.raises(ZeroDivisionError), closing(results):
        list(results)
    for thread in set(threading.enumerate()) - initial_threads:
        thread.join(30)
        assert not thread.is_alive()


def test_map_uses_few_threads_with_small_budget(set_budget, monkeypatch):
    def get_thread_id(_):
        time.sleep(0.002)
        return threading.get_ident()

    set_budget(8)
    monkeypatch.setattr(memory_budget, "THREAD_OVERHEAD_BYTES", MB)
    thread_ids = map_with_memory_budget(get_thread_id, range(40), lambda _: 0, lambda _: 0)
    assert len(set(thread_ids)) <= 2


def write_panoramas(directory, write_noise_image):
    for index in range(THREAD_COUNT):
        write_noise_image(directory / f"{index}.jpg", (1024, 2048))


def write_meshes(directory, write_noise_image):
    rng = np.random.default_rng(0)
    for index in range(THREAD_COUNT):
        lines = [f"{x} {y} {z}" for x, y, z in rng.random((20_000, 3)).round(6)]
        lines += [f"3 {a} {b} {c}" for a, b, c in rng.integers(20_000, size=(40_000, 3))]
        (directory / f"{index}.off").write_text("\n".join(["OFF", "20000 40000 0", *lines]))


@pytest.mark.parametrize("write_dataset", [write_panoramas, write_meshes])
def test_open_world_decodes_within_budget(set_budget, tmp_path, write_noise_image, write_dataset):
    write_dataset(tmp_path, write_noise_image)
    egoview.open_world(next(tmp_path.iterdir()))  # Keeps the imports out of the measurement.
    set_budget(35)
    tracemalloc.start()
    try:
        assert len(egoview.open_world(tmp_path)) == THREAD_COUNT
        assert tracemalloc.get_traced_memory()[1] < 35 * MB
    finally:
        tracemalloc.stop()


def test_row_caches_beyond_half_the_budget_spill_to_disk(set_budget):
    def create_cache():
        tracemalloc.start()
        cache = RowCache((300, 10**4), np.uint8, None, "rows")
        is_in_memory = tracemalloc.get_traced_memory()[0] > MB
        tracemalloc.stop()
        return cache, is_in_memory

    set_budget(10)
    first, is_first_in_memory = create_cache()
    second, is_second_in_memory = create_cache()
    assert is_first_in_memory
    assert not is_second_in_memory
    indices = np.array([299, 5, 299])
    for cache in (first, second, pickle.loads(pickle.dumps(second))):
        rows = cache.get_rows(indices, lambda positions: indices[positions, None] % 256)
        assert (rows[:, -1] == [43, 5, 43]).all()
    del first
    assert create_cache()[1]


@pytest.mark.parametrize(("megabytes", "expected_call_count"), [(10, 1), (1, 2)])
def test_frames_are_cached_only_within_budget(set_budget, megabytes, expected_call_count):
    calls = []

    def make_frames(indices):
        calls.append(indices)
        return np.ones((1, 64, 64, 3))

    set_budget(megabytes)
    frames = Frames.from_cached_function(make_frames, 100, (64, 64))
    for _ in range(2):
        assert frames[7].all()
    assert len(calls) == expected_call_count


@pytest.mark.parametrize("value", ["0", "-1", "nan", "4GB"])
def test_invalid_budget_is_rejected(monkeypatch, value):
    monkeypatch.setenv("EGOVIEW_MEMORY", value)
    with pytest.raises(UsageError, match="EGOVIEW_MEMORY"):
        get_memory_budget()
