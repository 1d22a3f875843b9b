"""Rendering on two threads against one, and against two processes, the hardware limit."""

import os
from functools import partial

import numpy as np
from timing import Comparison, MultiprocessWorkload, measure_throughputs

import egoview

SIZE_AND_BATCH_BY_WORLD = {
    "room-panoramas": (64, 2048),
    "toys": (64, 512),
    "rooms": ((120, 160), 256),
}


def make_render_workload(name, threads):
    os.environ["EGOVIEW_THREADS"] = str(threads)
    world, rng = egoview.open_world(name, "val"), np.random.default_rng(0)
    size, count = SIZE_AND_BATCH_BY_WORLD[name]
    scenes = rng.integers(len(world), size=count)
    poses = world.start(scenes, rng.random((count, 2)))
    return lambda: sum(len(world.render(scenes, poses, size)) for _ in range(4))


def run_benchmark():
    for name in SIZE_AND_BATCH_BY_WORLD:
        workloads = {
            title: MultiprocessWorkload(partial(make_render_workload, name, threads), processes)
            for title, threads, processes in (
                ("two threads", 2, 1),
                ("one thread", 1, 1),
                ("two processes", 1, 2),
            )
        }
        try:
            throughputs = measure_throughputs(workloads)
        finally:
            for workload in workloads.values():
                workload.close()
        throughput = throughputs.pop("two threads")
        yield from (
            Comparison(f"Views of `{name}`", "two threads", throughput, *baseline)
            for baseline in throughputs.items()
        )
