"""Runs on the fake device with the restrictions that torch's source gives for Apple's MPS."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import egoview
from egoview.core import tensors
from egoview.core.runtime import cuda_graphs, devices


class MpsRestrictions(TorchDispatchMode):
    """Rejects float64 results, and multi-tensor and fused optimizer kernels, on the device."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if op.__name__.startswith(("_foreach", "_fused_adam")):
            assert args[0][0].is_cpu, f"{op} ran on the device"
        if isinstance(result, torch.Tensor) and not result.is_cpu:
            assert result.dtype not in (torch.float64, torch.complex128), f"{op} returned float64"
        return result


@pytest.fixture
def mps_device(device, is_real_gpu, monkeypatch):
    if is_real_gpu:
        pytest.skip("only the fake device can stand in for MPS")
    monkeypatch.setattr(tensors, "supports_float64", lambda target: target.type == "cpu")
    monkeypatch.setattr(devices, "supports_cuda_kernels", lambda _: False)
    monkeypatch.setattr(devices, "fits_on_device", lambda *_: False)
    monkeypatch.setattr(cuda_graphs, "supports_cuda_graphs", lambda _: False)
    with MpsRestrictions():
        yield device


def test_capability_checks_exclude_mps():
    mps = torch.device("mps")
    assert not tensors.supports_float64(mps)
    assert not devices.supports_fused_optimizers(mps)
    assert not devices.supports_cuda_kernels(mps)
    assert not devices.fits_on_device(mps, 1)
    with devices.use_mixed_precision(mps):
        assert not torch.is_autocast_enabled("mps")


@pytest.mark.parametrize("env_id", ["egoview/ObjectRecognition-v0", "egoview/EgoVideo-v0"])
def test_vector_environment_on_mps_matches_cpu(mps_device, env_id):
    results = []
    for device in (mps_device, "cpu"):
        envs = gym.make_vec(env_id, 2, world="toys", size=8, device=device)
        envs.action_space.seed(0)
        envs.reset(seed=0)
        observation, _, _, _, info = envs.step(envs.action_space.sample())
        results.append([observation["image"].cpu(), info["pose"].cpu()])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_train_and_evaluate_run_on_mps(mps_device, hint_panorama_directory, tmp_path):
    options = {"steps": 2, "batch": 8, "size": 8, "grid": "4x1", "window": "3x1"}
    run = egoview.train(hint_panorama_directory, tmp_path, device=mps_device, **options)
    assert egoview.evaluate(run, device=mps_device, starts=1)["policies"]


def test_pretrain_runs_on_mps(mps_device, hint_panorama_directory, tmp_path):
    clips = egoview.open_clips(hint_panorama_directory, "all", size=8, length=12)
    options = {"steps": 2, "batch": 16, "size": 8, "report": False}
    assert egoview.pretrain(clips, tmp_path, device=mps_device, **options).config["training"]
