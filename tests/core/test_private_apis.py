"""The private attributes of torch and Numba that egoview uses. An upgrade may break any of them."""

from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch

from egoview.core.cache.kernel_cache import enable_disk_cache
from egoview.core.jit import compile_kernel, inline_in_kernels
from egoview.core.runtime import torch_compat


def test_assert_on_device_raises_only_if_false():
    torch_compat.assert_on_device(torch.tensor(True), "unused")
    with pytest.raises(RuntimeError, match="invalid action"):
        torch_compat.assert_on_device(torch.tensor(False), "invalid action")


@pytest.mark.parametrize("register", ["register_forward_hook", "register_forward_pre_hook"])
def test_has_forward_hooks_detects_hook_on_submodule(register):
    module = torch.nn.Sequential(torch.nn.ReLU())
    with getattr(module[0], register)(lambda *_: None):
        assert torch_compat.has_forward_hooks(module)
    assert not torch_compat.has_forward_hooks(module)


def test_is_batch_norm_excludes_other_normalizations():
    nn = torch.nn
    layers = [nn.BatchNorm1d(2), nn.SyncBatchNorm(2), nn.InstanceNorm2d(2), nn.LayerNorm(2)]
    assert list(map(torch_compat.is_batch_norm, layers)) == [True, True, False, False]


@pytest.mark.parametrize("is_supported", [True, False])
def test_supports_bfloat16_falls_back_to_private_function(monkeypatch, is_supported):
    supports_bfloat16, cpu = torch_compat.supports_bfloat16.__wrapped__, torch.device("cpu")
    assert supports_bfloat16(cpu) == torch.cpu._is_avx512_bf16_supported()
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: is_supported)
    assert supports_bfloat16(cpu) == is_supported


def get_first_element(array):
    return array[0]


def test_kernel_is_cached_under_cache_root_for_each_signature(tmp_path, monkeypatch):
    monkeypatch.setenv("EGOVIEW_CACHE", str(tmp_path))
    for expected_hit_count in (0, 2):
        kernel = compile_kernel(get_first_element)
        assert kernel(np.full(2, 3)) == 3
        assert kernel(np.full(2, 0.5)) == 0.5
        assert len(kernel.stats.cache_hits) == expected_hit_count
    assert len(list(tmp_path.glob("kernels/*/*get_first_element*.nbc"))) == 2
    assert Path(kernel.stats.cache_path).parent == tmp_path / "kernels"


def test_cuda_kernel_cache_reads_and_writes_under_cache_root(tmp_path, monkeypatch):
    pytest.importorskip("numba_cuda")
    from numba import cuda
    from numba.cuda.dispatcher import CUDACache

    monkeypatch.setenv("EGOVIEW_CACHE", str(tmp_path))
    cache = enable_disk_cache(cuda.jit(get_first_element), Path(__file__).parent)._cache
    assert isinstance(cache, CUDACache)
    assert Path(cache.cache_path).parent == tmp_path / "kernels"
    # Compiling needs a GPU, so only the serialization of a compiled kernel is replaced.
    monkeypatch.setattr(cache, "_index_key", lambda signature, codegen: signature)
    monkeypatch.setattr(cache._impl, "reduce", lambda kernel: kernel.name)
    monkeypatch.setattr(cache._impl, "rebuild", lambda context, name: name)
    cache.save_overload("signature", SimpleNamespace(name="compiled", codegen=None))
    context = SimpleNamespace(refresh=lambda: None, codegen=lambda: None)
    assert cache.load_overload("signature", context) == "compiled"
    assert len(list(tmp_path.glob("kernels/*/*.nbc"))) == 1


def test_inlined_function_is_compiled_without_reference_counting():
    @inline_in_kernels
    def allocate_and_sum(length):
        return np.ones(length).sum()

    with pytest.raises(numba.NumbaError, match="NRT required"):
        numba.njit(lambda: allocate_and_sum(3))()
