"""`make test-gpu` runs these tests on a GPU, and `make test` runs them on a fake device.

They need their own process, because neither the fake device nor Numba's simulator can be unloaded.
"""

import contextlib
import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from egoview.core.runtime import cuda_graphs, devices

USES_FAKE_DEVICE = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
if USES_FAKE_DEVICE:
    fake_device = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("fake_device.py"))))


def _to_numpy(value):
    if torch.is_tensor(value):
        return fake_device.unwrap_tensor(value).contiguous().numpy()
    return value


def _launch_in_simulator(kernel, grid_size, block_size, *arguments):
    kernel[grid_size, block_size](*map(_to_numpy, arguments))


def _launch_cpu_equivalent(kernel, grid_size, block_size, *arguments):
    """Fill the kernel's outputs with its CPU version. The simulator is too slow for training."""
    from egoview.envs.rendering import collision, panorama, rasterizer

    def sample_panoramas(buffer, mip_offsets, poses, focal_length, images):
        size = images.shape[1:3]
        fov = np.degrees(2 * np.arctan(size[1] / 2 / focal_length))
        images[:] = panorama.sample_panoramas(buffer.view("u4"), mip_offsets, poses, size, fov)

    def rasterize_models(buffer, _, textures, model_offsets, lod, cameras, *other_arguments):
        buffer, textures = buffer.view("u4"), textures.view("u4")
        buffer.flags.writeable = textures.flags.writeable = False
        rasterizer._rasterize_kernel(
            buffer, textures, model_offsets, lod, cameras.astype(float), *other_arguments
        )

    def move_bodies(buffer, map_offsets, poses, moves, next_poses):
        next_poses[:] = collision.move_with_collisions(buffer, map_offsets, poses, moves)

    cpu_function = {
        "_sample_kernel": sample_panoramas,
        "_rasterize_kernel": rasterize_models,
        "_move_kernel": move_bodies,
    }[kernel.__name__]
    fake_device.record_operation(lambda: cpu_function(*map(_to_numpy, arguments)))
    cpu_function(*map(_to_numpy, arguments))


@pytest.fixture
def device(monkeypatch, request):
    if not USES_FAKE_DEVICE:
        gpu = devices.select_device("cuda")
        assert devices.supports_cuda_kernels(gpu), "numba-cuda cannot use the GPU"
        yield gpu
        return
    is_simulated = request.node.get_closest_marker("simulated")
    launch_kernel = _launch_in_simulator if is_simulated else _launch_cpu_equivalent
    monkeypatch.setattr("egoview.envs.rendering.cuda.launch.launch_kernel", launch_kernel)
    for module, name in (
        (devices, "supports_cuda_kernels"),
        (devices, "fits_on_device"),
        (cuda_graphs, "supports_cuda_graphs"),
    ):
        monkeypatch.setattr(module, name, lambda device, *_: device == fake_device.DEVICE)
    fake_torch = SimpleNamespace(
        cuda=fake_device.CUDA_MODULE, OutOfMemoryError=torch.OutOfMemoryError
    )
    monkeypatch.setattr(cuda_graphs, "torch", fake_torch)
    with fake_device.FakeDeviceMode():
        yield fake_device.DEVICE


@pytest.fixture
def assert_no_host_sync():
    """A context manager that fails if the host reads from the device or waits for it."""

    @contextlib.contextmanager
    def forbid_host_sync():
        if USES_FAKE_DEVICE:
            sync_count = len(fake_device.host_syncs)
            yield
            assert not fake_device.host_syncs[sync_count:]
            return
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    return forbid_host_sync


@pytest.fixture(params=["full support", "no kernels", "no memory"])
def device_support(request, device, monkeypatch):
    """Run with full GPU support, without numba-cuda, and without memory for the scenes."""
    if request.param == "no kernels":
        monkeypatch.setattr(devices, "supports_cuda_kernels", lambda _: False)
    if request.param == "no memory":
        monkeypatch.setattr(devices, "fits_on_device", lambda *_: False)
    return request.param


@pytest.fixture
def is_real_gpu():
    return not USES_FAKE_DEVICE
