"""Panorama glimpses per second at random scenes and continuous poses, against other libraries.

Every library gets decoded panoramas in its fastest input format, and all cores. Only egoview
anti-aliases.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import py360convert
import pytorch360convert
import torch
from equilib import equi2pers
from timing import Comparison, find_dataset, measure_throughputs

import egoview
from egoview.core.runtime.thread_pool import get_thread_count

FOV = 60
SCENE_COUNT = 64
BATCH_SIZE = 1024
rng = np.random.default_rng(0)
threads = ThreadPoolExecutor(get_thread_count())


def sample_views(count):
    poses = np.c_[rng.uniform(-180, 180, count), rng.uniform(-90, 90, count)]
    return rng.integers(SCENE_COUNT, size=count), poses


def make_loop_workloads(render_glimpse, count):
    """Return two workloads that call `render_glimpse`: a single loop, and one loop per core."""

    def run(scenes, poses):
        for scene, (azimuth, elevation) in zip(scenes.tolist(), poses.tolist(), strict=True):
            render_glimpse(scene, azimuth, elevation)
        return count

    def run_threaded():
        jobs = [threads.submit(run, *sample_views(count)) for _ in range(get_thread_count())]
        return sum(job.result() for job in jobs)

    return [lambda: run(*sample_views(count)), run_threaded]


def make_remap_renderer(panoramas, size, mirrored):
    """Return a glimpse function that is a minimal, optimized use of cv2.remap.

    It precomputes rays, and uses float32, OpenCV's fast arctangent, and horizontally duplicated
    panoramas that need no wrapping. Without roll, the left half of each map mirrors the right.
    Using that saves arithmetic but adds calls, so both variants are timed.
    """
    height, width = panoramas[0].shape[:2]
    doubled = [np.hstack([panorama, panorama]) for panorama in panoramas]
    ray_offsets = np.float32(
        (np.arange(size) + 0.5 - size / 2) * 2 * math.tan(math.radians(FOV / 2)) / size
    )
    x, y = np.meshgrid(ray_offsets[size // 2 :] if mirrored else ray_offsets, ray_offsets)
    columns_per_radian, rows_per_radian = width / (2 * math.pi), height / math.pi

    def scale_and_offset(array, factor, offset):
        return cv2.addWeighted(array, factor, array, 0, offset)

    def render_glimpse(scene, azimuth, elevation):
        sin, cos = math.sin(math.radians(elevation)), math.cos(math.radians(elevation))
        horizontal_length, longitude = cv2.cartToPolar(scale_and_offset(y, sin, cos), x)
        rows = scale_and_offset(
            cv2.phase(scale_and_offset(y, -cos, sin), horizontal_length), rows_per_radian, -0.5
        )
        center = ((azimuth / 360 + 0.5 * (not mirrored)) % 1 + 0.5 * mirrored) * width - 0.5
        columns = scale_and_offset(longitude, columns_per_radian, center)
        if mirrored:
            columns = cv2.hconcat(
                [cv2.flip(scale_and_offset(longitude, -columns_per_radian, center), 1), columns]
            )
            rows = cv2.hconcat([cv2.flip(rows, 1), rows])
        return cv2.remap(doubled[scene], columns, rows, cv2.INTER_LINEAR)

    return render_glimpse


def measure_libraries(world, panoramas, size):
    planes = [np.ascontiguousarray(panorama.transpose(2, 0, 1)) for panorama in panoramas]
    tensors = [torch.from_numpy(panorama).float() for panorama in planes]
    shape = (size, size)

    def make_equilib_workloads(images):
        def render_glimpse(scene, azimuth, elevation):
            rotation = {"roll": 0.0, "pitch": math.radians(elevation), "yaw": math.radians(azimuth)}
            return equi2pers(images[scene], rotation, size, size, FOV)

        return make_loop_workloads(render_glimpse, 4)

    remaps = [make_remap_renderer(panoramas, size, mirrored) for mirrored in (False, True)]
    expected = world.render([0], [(100, 20)], size, FOV)[0].astype(int)
    for remap in remaps:
        assert np.abs(remap(0, 100, 20) - expected).mean() < 12, (
            "the remap loop differs from egoview"
        )
    variants = {
        "egoview": [lambda: len(world.render(*sample_views(BATCH_SIZE * 32 // size), size, FOV))],
        "egoview, batch 1": [lambda: len(world.render(*sample_views(1), size, FOV))],
        "py360convert": make_loop_workloads(
            lambda scene, *pose: py360convert.e2p(panoramas[scene], FOV, *pose, shape), 8
        ),
        "pyequilib": make_equilib_workloads(planes) + make_equilib_workloads(tensors),
        "pytorch360convert": make_loop_workloads(
            lambda scene, *pose: pytorch360convert.e2p(tensors[scene], FOV, *pose, shape), 4
        ),
        "cv2.remap": [run for remap in remaps for run in make_loop_workloads(remap, 128)],
    }
    throughputs = measure_throughputs(
        {(name, index): run for name, runs in variants.items() for index, run in enumerate(runs)}
    )
    return {
        name: max(throughputs[name, index] for index in range(len(variants[name])))
        for name in variants
    }


def run_benchmark():
    directory = find_dataset("sun360-rooms")
    full_world = egoview.open_world(directory)
    world = full_world.select(np.arange(SCENE_COUNT) % len(full_world))
    files = {
        str(file.relative_to(directory).with_suffix("")): file for file in directory.rglob("*.*")
    }
    panoramas = [cv2.imread(str(files[name]), cv2.IMREAD_COLOR_RGB) for name in world.names]
    for size in (32, 64, 224):
        best, benchmark = measure_libraries(world, panoramas, size), f"Panorama glimpses, {size} px"
        library = max(("py360convert", "pyequilib", "pytorch360convert"), key=best.get)
        yield Comparison(benchmark, "`render`", best["egoview"], library, best[library])
        for api, name in (("`render`", "egoview"), ("`render`, batch 1", "egoview, batch 1")):
            yield Comparison(
                benchmark, api, best[name], "optimized `cv2.remap` loop", best["cv2.remap"]
            )
