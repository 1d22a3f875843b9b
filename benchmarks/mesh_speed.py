"""Mesh views per second at random continuous poses, against MuJoCo's OSMesa renderer.

egoview takes 2 x 2 samples per pixel, so MuJoCo renders at twice the size, with no shadows,
reflections, skybox or multisampling. MuJoCo's set-up is not timed, and neither is its scene
update: only the camera moves between its frames. It runs as one process that may use every core,
and as one single-threaded process on each core, and the faster is reported.
"""

import multiprocessing
import os

import numpy as np
from timing import Comparison, find_dataset, measure_throughputs

import egoview
from egoview.core.runtime.thread_pool import get_thread_count
from egoview.envs.formats.off import decode_off

MESH_COUNT = 200
rng = np.random.default_rng(0)


def run_mujoco_worker(pipe, files, size, threads):
    """Render one view of every mesh for each request on `pipe`."""
    os.environ |= {"MUJOCO_GL": "osmesa", **({"LP_NUM_THREADS": threads} if threads else {})}
    import mujoco

    spec = mujoco.MjSpec()
    spec.visual.quality.offsamples = spec.visual.quality.shadowsize = 0
    spec.visual.global_.fovy = 60
    spec.visual.global_.offwidth = spec.visual.global_.offheight = 2 * size
    for index, file in enumerate(files):
        mesh = decode_off(file.read_bytes())
        points = mesh.vertices - (mesh.vertices.min(0) + mesh.vertices.max(0)) / 2
        points /= np.linalg.norm(points, axis=1).max()
        mesh_spec = spec.add_mesh(
            name=str(index), uservert=points.ravel(), userface=mesh.faces.ravel()
        )
        mesh_spec.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
        spec.worldbody.add_geom(
            type=mujoco.mjtGeom.mjGEOM_MESH, meshname=str(index), contype=0, conaffinity=0
        )
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    renderer = mujoco.Renderer(model, 2 * size, 2 * size)
    camera, scenes = mujoco.MjvCamera(), []
    camera.distance = 2
    for index in range(len(files)):
        model.geom_group[:] = 5
        model.geom_group[index] = 0
        scene = mujoco.MjvScene(model, 4)
        mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, camera, 7, scene)
        scene.flags[:] = 0
        scenes.append(scene)
    view, context = mujoco.MjrRect(0, 0, 2 * size, 2 * size), renderer._mjr_context
    images = np.zeros((len(files), 2 * size, 2 * size, 3), np.uint8)
    renderer.render()
    while pipe.recv():
        for scene, image in zip(scenes, images, strict=True):
            camera.azimuth, camera.elevation = rng.uniform(0, 360), rng.uniform(-89, 89)
            mujoco.mjv_updateCamera(model, data, camera, scene)
            mujoco.mjr_render(view, scene, context)
            mujoco.mjr_readPixels(image, None, view, context)
        pipe.send((len(images), float(images.any(axis=3).mean())))
    renderer.close()


def start_mujoco_workload(files, size, process_count, pipes):
    worker_pipes = []
    for _ in range(process_count):
        parent_end, child_end = multiprocessing.Pipe()
        arguments = (child_end, files, size, "0" if process_count > 1 else "")
        multiprocessing.get_context("spawn").Process(
            target=run_mujoco_worker, args=arguments
        ).start()
        child_end.close()
        worker_pipes.append(parent_end)
    pipes += worker_pipes

    def workload():
        for pipe in worker_pipes:
            pipe.send(True)
        counts, coverage = zip(*(pipe.recv() for pipe in worker_pipes), strict=True)
        assert 0.1 < min(coverage) < 0.7, "MuJoCo did not render the meshes"
        return sum(counts)

    return workload


def run_benchmark():
    directory = find_dataset("ModelNet10")
    full_world = egoview.open_world(directory)
    world = full_world.select(
        rng.choice(len(full_world), min(MESH_COUNT, len(full_world)), replace=False)
    )
    files = [directory / f"{name}.off" for name in world.names]

    def make_egoview_workload(world, size, count):
        def workload():
            scenes = rng.integers(len(world), size=count)
            return len(world.render(scenes, world.start(scenes, rng.random((count, 2))), size))

        return workload

    for size in (32, 224):
        workloads = {
            "`render`": make_egoview_workload(world, size, 1024),
            "`render`, batch 1": make_egoview_workload(world, size, 1),
        }
        pipes = []
        try:
            peers = {
                count: start_mujoco_workload(files, size, count, pipes)
                for count in {1, get_thread_count()}
            }
            throughputs = measure_throughputs(workloads | peers)
        finally:
            for pipe in pipes:
                pipe.send(False)
        best = max(throughputs[count] for count in peers)
        for name in workloads:
            yield Comparison(
                f"Mesh views, {size} px", name, throughputs[name], "MuJoCo on OSMesa", best
            )
