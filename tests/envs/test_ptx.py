"""The CUDA kernels compile without a GPU. tests/gpu runs them."""

import re
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from numba.types import float32, float64, int32, int64, uint8

pytest.importorskip("numba_cuda")

INT_BUFFER = int32[::1]
FLOAT_BUFFER = float32[::1]
OFFSETS = int64[::1]
FLOAT64_MATRIX = float64[:, ::1]
FLOAT32_MATRICES = float32[:, :, ::1]
IMAGES = uint8[:, :, :, ::1]
MASKS = uint8[:, :, ::1]
KERNEL_SIGNATURES = {
    "panorama._sample_kernel": (INT_BUFFER, OFFSETS, FLOAT64_MATRIX, float64, IMAGES),
    "collision._move_kernel": (FLOAT_BUFFER, OFFSETS, *[FLOAT64_MATRIX] * 3),
    "rasterizer._rasterize_kernel": (
        *(INT_BUFFER, FLOAT_BUFFER, INT_BUFFER, OFFSETS, int64, FLOAT32_MATRICES, float64),
        *(IMAGES, FLOAT32_MATRICES, MASKS),
    ),
}
H100_COMPUTE_CAPABILITY = (9, 0)


@pytest.mark.parametrize("kernel_path", KERNEL_SIGNATURES)
def test_cuda_kernel_compiles_to_ptx_without_reference_counting(kernel_path, monkeypatch):
    from numba import cuda

    device = SimpleNamespace(compute_capability=H100_COMPUTE_CAPABILITY)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    module_name, kernel_name = kernel_path.split(".")
    kernel = getattr(import_module(f"egoview.envs.rendering.cuda.{module_name}"), kernel_name)
    signature = KERNEL_SIGNATURES[kernel_path]
    ptx, _ = cuda.compile_ptx(kernel.py_func, signature, cc=H100_COMPUTE_CAPABILITY)
    assert ".entry" in ptx
    assert "NRT_" not in ptx
    if module_name == "rasterizer":  # Most GPUs are 64 times slower in float64 than in float32.
        assert len(re.findall(r"\b(?:add|sub|mul|fma|div|min|max)[.\w]*\.f64", ptx)) < 8


def test_cuda_launch_import_leaves_numpy_unmodified():
    from egoview.envs.rendering.cuda import launch

    # A placeholder left by the import itself would be a function of this package.
    row_stack = vars(np).get("row_stack")
    assert row_stack is None or row_stack.__module__.startswith("numpy")
    launch._import_array_overloads()
    assert vars(np).get("row_stack") is row_stack
